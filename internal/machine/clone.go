package machine

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Shape returns what a clone takes over from a VM's spec, with every reference made absolute. It leaves out what is the
// VM's alone, such as addresses and host devices, and user data, which would run a second time.
func Shape(vm *api.VirtualMachine) api.VirtualMachineSpec {
	spec := vm.Spec.DeepCopy()
	shape := api.VirtualMachineSpec{
		ClassRef: spec.ClassRef, Instancetype: spec.Instancetype, Resources: spec.Resources, BootDisk: spec.BootDisk, Disks: spec.Disks,
		CDROMs: spec.CDROMs, BootOrder: spec.BootOrder, Placement: spec.Placement, Tags: spec.Tags, GuestSecretRef: spec.GuestSecretRef,
	}
	if kept := orZero(spec.Identity); kept.Devices != "" || kept.Windows {
		shape.Identity = &api.VMIdentity{Devices: kept.Devices, Windows: kept.Windows}
	}
	for i := range shape.Disks {
		shape.Disks[i].ClaimRef = nil
	}
	for _, nic := range spec.Networks {
		shape.Networks = append(shape.Networks, api.VMNetworkRef{Name: nic.Name, NetworkRef: nic.NetworkRef, DNS: nic.DNS})
	}
	for _, ref := range sharedRefs(&shape) {
		ref.Namespace = cmp.Or(ref.Namespace, vm.Namespace)
	}
	return shape
}

func sharedRefs(spec *api.VirtualMachineSpec) []*api.ObjectRef {
	all := []*api.ObjectRef{spec.ProviderRef, spec.ClassRef, spec.ImageRef}
	for _, drive := range spec.CDROMs {
		all = append(all, drive.ImageRef)
	}
	for _, nic := range spec.Networks {
		all = append(all, nic.NetworkRef)
	}
	return slices.DeleteFunc(all, func(ref *api.ObjectRef) bool { return ref == nil })
}

// CloneSource is what a VMClone's target starts from.
type CloneSource struct {
	// Shape has the Provider too, or else the image.
	Shape api.VirtualMachineSpec
	// Disks are those of a snapshot, which the VM may since have lost or outgrown.
	Disks []*driverv1.Volume
}

// TargetNamespace is where a VMClone makes its VM.
func TargetNamespace(clone *api.VMClone) string {
	return cmp.Or(clone.Spec.Target.Namespace, clone.Namespace)
}

type targetBuilder struct {
	api.VMCloneSpec

	spec     *api.VirtualMachineSpec
	refusals Refusals
}

// CloneTarget returns the VirtualMachine that a VMClone asks for, but for its power.
func CloneTarget(clone *api.VMClone, source CloneSource) (*api.VirtualMachine, Refusals) {
	b := &targetBuilder{VMCloneSpec: *clone.Spec.DeepCopy(), spec: source.Shape.DeepCopy()}
	b.references(clone.Namespace)
	b.disks(source.Disks)
	b.identity()
	b.refusals.reserved(b.Target.Annotations, "clone")
	vm := &api.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{Namespace: TargetNamespace(clone), Name: b.Target.Name, Labels: b.Target.Labels, Annotations: b.Target.Annotations},
		Spec:       *b.spec,
	}
	shortenRefs(vm)
	return vm, b.refusals
}

func shortenRefs(vm *api.VirtualMachine) {
	for _, ref := range sharedRefs(&vm.Spec) {
		if ref.Namespace == vm.Namespace {
			ref.Namespace = ""
		}
	}
}

// reserved keeps whoever orders a VM from giving orders to its controller.
func (r *Refusals) reserved(annotations map[string]string, work string) {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if key != api.AnnotationAllowedNamespaces && (strings.HasPrefix(key, "drover.dev/") || strings.HasPrefix(key, "virtrigaud.io/")) {
			r.add(Invalid, "spec.target.annotations", "%.300s has a meaning to Drover; set it on the VM once the %s has finished", key, work)
		}
	}
}

func (b *targetBuilder) references(namespace string) {
	if wanted := b.Target.ProviderRef; wanted != nil {
		wanted.Namespace = cmp.Or(wanted.Namespace, namespace)
		if has := b.spec.ProviderRef; has != nil && *has != *wanted {
			b.spec.Placement = nil
			dropStorageClasses(b.spec)
		}
		b.spec.ProviderRef = wanted
	}
	if b.Target.ClassRef != nil {
		b.spec.ClassRef, b.spec.Instancetype, b.spec.Resources = b.Target.ClassRef, nil, nil
	} else if b.spec.ImageRef != nil {
		b.refusals.add(Invalid, "spec.target.classRef", "an image has no size; name a VMClass")
	}
	if b.spec.PlacementRef = b.Target.PlacementRef; b.spec.PlacementRef != nil {
		// The source's pins would leave the policy nothing to decide.
		b.spec.Placement = nil
	}
	if len(b.Target.Networks) > 0 {
		b.spec.Networks = b.Target.Networks
	}
}

func (b *targetBuilder) disk(name string) *api.DiskSpec {
	if i := slices.IndexFunc(b.spec.Disks, func(disk api.DiskSpec) bool { return disk.Name == name }); i >= 0 {
		return &b.spec.Disks[i]
	}
	return nil
}

func (b *targetBuilder) disks(saved []*driverv1.Volume) {
	if len(saved) > 0 {
		var disks []api.DiskSpec
		for _, volume := range saved[1:] {
			disk := orZero(b.disk(volume.GetName()))
			disk.Name, disk.SizeGiB = volume.GetName(), int32(GiB(volume.GetSizeBytes()))
			disks = append(disks, disk)
		}
		b.spec.Disks = disks
	}
	b.storage()
	b.spec.Disks = b.refusals.overlayDisks(b.spec.Disks, b.Target.Disks, "clone")
}

// overlayDisks lays spec.target.disks over the source's.
func (r *Refusals) overlayDisks(disks, wanted []api.DiskSpec, what string) []api.DiskSpec {
	for i, disk := range wanted {
		at := slices.IndexFunc(disks, func(has api.DiskSpec) bool { return has.Name == disk.Name })
		switch path := fmt.Sprintf("spec.target.disks[%d]", i); {
		case disk.ClaimRef != nil:
			r.add(Unsupported, path+".claimRef", "a %s that fails is deleted, so its disks are its own; add this one when it has finished", what)
		case at < 0:
			disks = append(disks, disk)
		case disk.SizeGiB < disks[at].SizeGiB:
			r.add(Invalid, path+".sizeGiB", "the source's disk has %d GiB, and cannot shrink", disks[at].SizeGiB)
		default:
			disks[at] = disk
		}
	}
	return disks
}

func (b *targetBuilder) storage() {
	storage := orZero(orZero(b.Options).Storage)
	if thin := storage.PreferThinProvisioning; thin != nil && !*thin {
		storage.DiskFormat = cmp.Or(storage.DiskFormat, api.DiskTypeThick)
	}
	if storage.DiskFormat != "" || storage.StorageClass != "" {
		boot := orZero(b.spec.BootDisk)
		boot.Type, boot.StorageClass = cmp.Or(storage.DiskFormat, boot.Type), cmp.Or(storage.StorageClass, boot.StorageClass)
		b.spec.BootDisk = &boot
	}
	for i := range b.spec.Disks {
		disk := &b.spec.Disks[i]
		// Only a boot disk can be NVMe.
		if disk.StorageClass = cmp.Or(storage.StorageClass, disk.StorageClass); storage.DiskFormat != api.DiskTypeNVMe {
			disk.Type = cmp.Or(string(storage.DiskFormat), disk.Type)
		}
	}
	if storage.Datastore != "" || storage.Folder != "" {
		placement := orZero(b.spec.Placement)
		placement.Datastore, placement.Folder = cmp.Or(storage.Datastore, placement.Datastore), cmp.Or(storage.Folder, placement.Folder)
		b.spec.Placement = &placement
	}
}

// identity puts into the spec what a guest reads at its first boot.
func (b *targetBuilder) identity() {
	custom := orZero(b.Customization)
	if custom.Domain != "" {
		custom.Domain = b.refusals.domain("spec.customization.domain", custom.Domain)
	}
	if custom.Hostname != "" || custom.Domain != "" {
		name := strings.TrimSuffix(cmp.Or(custom.Hostname, hostname(b.Target.Name))+"."+custom.Domain, ".")
		b.spec.MetaData = &api.MetaData{CloudInit: &api.CloudInitMetaData{Inline: fmt.Sprintf("local-hostname: %q\n", name)}}
	}
	b.spec.UserData = custom.UserData
	for _, tag := range custom.Tags {
		if !slices.Contains(b.spec.Tags, tag) {
			b.spec.Tags = append(b.spec.Tags, tag)
		}
	}
	if len(custom.Networks) > 0 && len(b.spec.Networks) == 0 {
		b.spec.Networks = []api.VMNetworkRef{{Name: "default"}}
	}
	for i, wanted := range custom.Networks {
		b.address(fmt.Sprintf("spec.customization.networks[%d]", i), wanted)
	}
}

func (b *targetBuilder) address(path string, wanted api.NetworkCustomization) {
	var names []string
	for _, nic := range b.spec.Networks {
		names = append(names, nic.Name)
	}
	i := slices.Index(names, wanted.Name)
	if i < 0 {
		b.refusals.add(Invalid, path+".name", "%s", driver.NoSuch("NIC", wanted.Name, names))
		return
	}
	nic := &b.spec.Networks[i]
	if wanted.DHCP {
		if nic.IPAddress, nic.Prefix, nic.Gateway = "", nil, ""; wanted.IPAddress != "" {
			b.refusals.add(Invalid, path+".dhcp", "give dhcp or an ipAddress, not both")
		}
	}
	nic.IPAddress, nic.Gateway = cmp.Or(wanted.IPAddress, nic.IPAddress), cmp.Or(wanted.Gateway, nic.Gateway)
	nic.MACAddress, nic.DNS = cmp.Or(wanted.MACAddress, nic.MACAddress), cmp.Or(strings.Join(wanted.DNS, ","), nic.DNS)
	if wanted.SubnetMask != "" {
		ones, _ := net.IPMask(net.ParseIP(wanted.SubnetMask).To4()).Size()
		if nic.Prefix = new(int32(ones)); ones == 0 {
			b.refusals.add(Invalid, path+".subnetMask", "%s is not a subnet mask", wanted.SubnetMask)
		}
	}
}
