package testenv

import (
	"fmt"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

// document can be joined to others as it is. name may go on with more metadata.
func document(version fmt.Stringer, kind, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s}}\n", version, kind, name, spec)
}

// Object is a manifest of one of VirtRigaud's kinds.
func Object(kind, name, spec string) string { return document(api.GroupVersion, kind, name, spec) }

// SandboxObject is a manifest of one of agent-sandbox's kinds.
func SandboxObject(kind, name, spec string) string {
	return document(map[bool]fmt.Stringer{true: agents.GroupVersion, false: ext.GroupVersion}[kind == "Sandbox"], kind, name, spec)
}

// Manifest is a VM with the stock image and class, and more of its spec.
func Manifest(name, more string) string { return ManifestFrom("tiny", name, more) }

// ManifestFrom is Manifest with another image.
func ManifestFrom(image, name, more string) string {
	return Object("VirtualMachine", name, "classRef: {name: tiny}, imageRef: {name: "+image+"}, "+more)
}

// Login is the manifest of a Secret with a username and a password.
func Login(name, username, password string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {username: %q, password: %q}}\n", name, username, password)
}
