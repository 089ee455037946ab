package machine

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/cloudinit"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// The keys under which a Secret may hold each document, in order of preference.
var (
	userDataKeys = []string{"userdata", "user-data", "cloud-init", "cloud-config"}
	metaDataKeys = []string{"metadata", "meta-data", "meta_data"}
	ignitionKeys = []string{"ignition", "config.ign", "userdata", "user-data"}
)

// SecretsOf returns every Secret that a VM names.
func SecretsOf(vm *api.VirtualMachine) []*api.LocalObjectReference {
	all := []*api.LocalObjectReference{UserDataSecret(vm), MetaDataSecret(vm), IgnitionSecret(vm), vm.Spec.GuestSecretRef}
	return slices.DeleteFunc(all, func(ref *api.LocalObjectReference) bool { return ref == nil })
}

// UserDataSecret returns the reference to a VM's user data, or nil.
func UserDataSecret(vm *api.VirtualMachine) *api.LocalObjectReference {
	return orZero(orZero(vm.Spec.UserData).CloudInit).SecretRef
}

// MetaDataSecret returns the reference to a VM's metadata, or nil.
func MetaDataSecret(vm *api.VirtualMachine) *api.LocalObjectReference {
	return orZero(orZero(vm.Spec.MetaData).CloudInit).SecretRef
}

// IgnitionSecret returns the reference to a VM's Ignition config, or nil.
func IgnitionSecret(vm *api.VirtualMachine) *api.LocalObjectReference {
	return orZero(orZero(vm.Spec.UserData).Ignition).SecretRef
}

// document is a user's text and the field that gave it.
type document struct {
	path string
	text []byte
}

func (b *builder) cloudInit() {
	const userPath, metaPath = "spec.userData.cloudInit", "spec.metaData.cloudInit"
	b.from("cloud_init.user_data", userPath)
	b.from("cloud_init.meta_data", metaPath)
	user, meta := orZero(orZero(b.VM.Spec.UserData).CloudInit), orZero(orZero(b.VM.Spec.MetaData).CloudInit)

	var parts [][]byte
	for _, doc := range b.documents(userPath, user.Inline, user.SecretRef, b.UserData, userDataKeys) {
		parts = append(parts, doc.text)
	}
	metaData := cloudinit.NewMetaData(instanceID(b.VM, b.Owner), hostname(cmp.Or(orZero(orZero(b.VM.Spec.Identity).Origin).Name, b.VM.Name)))
	for _, doc := range b.documents(metaPath, meta.Inline, meta.SecretRef, b.MetaData, metaDataKeys) {
		if err := metaData.Merge(doc.text); err != nil {
			b.refusals.add(Invalid, doc.path, "%v", err)
		}
	}

	b.Machine.CloudInit = &driverv1.CloudInit{
		UserData:      b.must(userPath)(cloudinit.UserData(parts...)),
		MetaData:      b.must(metaPath)(metaData.Bytes()),
		NetworkConfig: b.must("spec.networks")(cloudinit.NetworkConfig(b.interfaces)),
		VendorData:    b.must(userPath)(cloudinit.VendorData(b.Login)),
	}
	b.ignition(metaData.Hostname())
}

// ignition is given to every guest, as nothing says beforehand which of the two an image reads. But on Proxmox
// VE and KubeVirt both are read from one place, so there it is given only when asked for, as on Firecracker,
// which refuses it.
func (b *builder) ignition(hostname string) {
	const path = "spec.userData.ignition"
	b.from("ignition", path)
	given := orZero(orZero(b.VM.Spec.UserData).Ignition)
	if user := orZero(b.VM.Spec.UserData); b.On == api.ProviderTypeProxmox || b.On == api.ProviderTypeKubeVirt || b.On == api.ProviderTypeFirecracker {
		if user.Ignition == nil {
			return
		} else if user.CloudInit != nil {
			b.refusals.add(Unsupported, path, "on this hypervisor it takes the place of userData.cloudInit; give one of the two")
		}
	}
	var configs [][]byte
	for _, doc := range b.documents(path, given.Inline, given.SecretRef, b.Ignition, ignitionKeys) {
		configs = append(configs, b.must(doc.path)(doc.text, cloudinit.CheckIgnition(doc.text)))
	}
	b.Machine.Ignition = b.must(path)(cloudinit.Ignition(hostname, b.Login, b.interfaces, configs...))
}

// must passes a document on, and blames a field if it could not be made.
func (b *builder) must(path string) func([]byte, error) []byte {
	return func(text []byte, err error) []byte {
		if err != nil {
			b.refusals.add(Invalid, path, "%v", err)
		}
		return text
	}
}

// documents returns the inline text and then the Secret's, each if there is any.
func (b *builder) documents(path, inline string, ref *api.LocalObjectReference, secret map[string][]byte, keys []string) []document {
	docs := []document{{path + ".inline", []byte(inline)}}
	if ref != nil {
		present := slices.Sorted(maps.Keys(secret))
		if len(present) == 1 {
			keys = present
		}
		if i := slices.IndexFunc(keys, func(key string) bool { return slices.Contains(present, key) }); i >= 0 {
			docs = append(docs, document{path + ".secretRef", secret[keys[i]]})
		} else {
			b.refusals.add(Invalid, path+".secretRef", "the Secret %s has the keys %v; give it the key %s", ref.Name, present, keys[0])
		}
	}
	size := 0
	for _, doc := range docs {
		size += len(doc.text)
	}
	if size > cloudinit.MaxDocumentBytes {
		b.refusals.add(Invalid, path, "it has %d bytes, and the limit is %d", size, cloudinit.MaxDocumentBytes)
		return nil
	}
	for i := range docs {
		docs[i].text = cloudinit.Mend(docs[i].text)
	}
	return slices.DeleteFunc(docs, func(doc document) bool { return len(doc.text) == 0 })
}

// hostname makes one DNS label of an object's name.
func hostname(name string) string {
	const maxLabel = 63
	return strings.TrimRight(strings.ReplaceAll(name[:min(len(name), maxLabel)], ".", "-"), "-")
}
