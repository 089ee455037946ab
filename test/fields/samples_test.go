package fields_test

import "strings"

var sum = strings.Repeat("a", 64)

// samples replace the values that a field's schema suggests, where those would be refused or mean nothing.
var samples = map[string][]any{
	"VMClass spec.extraConfig":                      {map[string]any{"qemu.cpuModel": "EPYC"}},
	"VMImage spec.source.catalog":                   {"debian:13"},
	"VMImage spec.source.http.checksum":             {sum},
	"VMImage spec.source.http.url":                  {"https://example.test/other"},
	"VMImage spec.source.libvirt.checksum":          {sum},
	"VMImage spec.source.upload.checksum":           {strings.Repeat("b", 64)},
	"VirtualMachine spec.bootOrder":                 {[]any{"Network"}},
	"VirtualMachine spec.metaData.cloudInit.inline": {"key: value"},
	"VirtualMachine spec.resources.gpu.type":        {"one"},
	"VirtualMachine spec.userData.ignition.inline":  {`{"ignition": {"version": "3.4.0"}}`},
}

// contexts are parts of a spec without which a field, and all below it, has nothing to act on.
var contexts = map[string]string{
	"VMClass spec.securityProfile.tpmVersion":                   "securityProfile: {tpmEnabled: true}",
	"VMClass spec.securityProfile.encryptionPolicy.keyProvider": "securityProfile: {encryptionPolicy: {enabled: true}}",
	"VMImage spec.prepare.optimization.removeUnusedSpace":       "prepare: {storage: {libvirt: {preallocation: full}}}",
	"VMImage spec.prepare.validateChecksum":                     "source: {libvirt: {path: /base, checksum: " + sum + "}}",
	"VMImage spec.source.http.checksumType":                     "source: {http: {url: 'https://example.test/base', checksum: " + sum[:32] + "}}",
	"VMImage spec.source.libvirt.checksumType":                  "source: {libvirt: {path: /base, checksum: " + sum[:32] + "}}",
	"VMImage spec.source.upload":                                "source: {upload: {checksum: " + sum + "}}",
	"VirtualMachine spec.resources.gpu":                         "resources: {gpu: {count: 1, type: virtio}}",
}
