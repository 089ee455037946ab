package machine

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// MigrationSource is a VM that is to move, as its object and its driver have it.
type MigrationSource struct {
	VM       *api.VirtualMachine
	State    *driverv1.State
	Portrait *driverv1.Portrait
	// From and To are the types of the two Providers.
	From, To api.ProviderType
	// Moves says that the target takes its place. Otherwise it runs on.
	Moves bool
	// GetsVirtio says that its guest is given those drivers on the way.
	GetsVirtio bool
}

type migrationBuilder struct {
	MigrationSource

	api.VMMigrationSpec
	vm       *api.VirtualMachine
	refusals Refusals
}

// MigrationTarget returns the VirtualMachine that a VMMigration makes: its source, but for what is of the old hypervisor.
func MigrationTarget(migration *api.VMMigration, source MigrationSource) (*api.VirtualMachine, Refusals) {
	b := &migrationBuilder{MigrationSource: source, VMMigrationSpec: *migration.Spec.DeepCopy()}
	target, spec := b.Target, source.VM.Spec.DeepCopy()
	for _, ref := range sharedRefs(spec) {
		ref.Namespace = cmp.Or(ref.Namespace, migration.Namespace)
	}
	b.vm = &api.VirtualMachine{Spec: *spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: cmp.Or(target.Namespace, migration.Namespace), Name: target.Name, Labels: target.Labels, Annotations: target.Annotations,
	}}
	spec = &b.vm.Spec
	b.refusals.reserved(target.Annotations, "migration")
	if target.Labels == nil && source.Moves {
		// Policies and selectors go on finding it. Those of a tool that keeps the source in Git must not, or it would prune it.
		b.vm.Labels = maps.Clone(source.VM.Labels)
		maps.DeleteFunc(b.vm.Labels, func(key, _ string) bool { return keeperLabel.MatchString(key) })
	}
	spec.ProviderRef = &api.ObjectRef{Namespace: cmp.Or(target.ProviderRef.Namespace, migration.Namespace), Name: target.ProviderRef.Name}
	spec.ProviderSelector, spec.Snapshot, spec.Placement, spec.HostDevices, spec.DeletionPolicy = nil, nil, nil, nil, ""
	if spec.PlacementRef = target.PlacementRef; target.Host != "" || target.Datastore != "" {
		spec.Placement = &api.Placement{Host: target.Host, Datastore: target.Datastore}
	}
	if target.ClassRef != nil {
		spec.ClassRef, spec.Instancetype, spec.Resources = &api.ObjectRef{Name: target.ClassRef.Name}, nil, nil
	}
	if spec.ImageRef, spec.ImportedDisk = nil, nil; target.ImageRef != nil {
		spec.ImageRef = &api.ObjectRef{Name: target.ImageRef.Name}
	} else {
		spec.ImportedDisk = &api.ImportedDiskRef{DiskID: target.Name, Source: "migration", MigrationRef: &api.LocalObjectReference{Name: migration.Name}}
	}
	if spec.PowerState, spec.Disconnected = api.PowerStateOffGraceful, spec.Disconnected || !source.Moves; target.PowerOn || orZero(b.Options).Mode == api.MigrationLive {
		spec.PowerState = api.PowerStateOn
	}
	if b.vm.Namespace != migration.Namespace {
		// There the names would stand for someone else's Secrets.
		spec.UserData, spec.MetaData, spec.GuestSecretRef = nil, nil, nil
	}
	b.identity()
	b.disks()
	b.nics()
	shortenRefs(b.vm)
	return b.vm, b.refusals
}

var (
	keeperLabel = regexp.MustCompile(`^(app\.kubernetes\.io/(instance|managed-by)$|([a-z.]+\.)?(fluxcd\.io|argoproj\.io|drover\.dev|helm\.sh)/|applyset\.kubernetes\.io/)`)
	fitSerial   = regexp.MustCompile(`^[a-zA-Z0-9 ._+-]{1,20}$`)
)

// DevicesFor is the kind that a guest is known to be able to drive on another type of hypervisor. It is empty where the
// hypervisor's own will do.
func DevicesFor(source MigrationSource) api.DeviceKind {
	switch known := orZero(source.VM.Spec.Identity).Devices; {
	case known == api.DevicesNative:
		return known
	case source.GetsVirtio || source.Portrait.GetVirtio() || known == api.DevicesVirtio:
		return api.DevicesVirtio
	case source.From == api.ProviderTypeVSphere && source.To == source.From:
		return known
	}
	return api.DevicesEmulated
}

func (b *migrationBuilder) identity() {
	owner := b.State.GetOwner()
	first := Ancestor(b.VM, owner)
	kept := &api.VMIdentity{
		Origin: &api.VMOrigin{Name: first.GetName(), ID: first.GetId()}, SystemUUID: b.State.GetDetails()[driver.DetailSystemUUID],
		Unseeded: orZero(b.VM.Spec.Identity).Unseeded || b.State.GetAdopted() != nil, Windows: b.Portrait.GetWindows(),
		Devices: cmp.Or(orZero(b.Options).Devices, DevicesFor(b.MigrationSource)), DiskSerials: map[string]api.DiskSerial{},
	}
	if b.vm.Spec.Identity = kept; instanceID(b.vm, nil) != instanceID(b.VM, owner) {
		kept.InstanceID = instanceID(b.VM, owner)
	}
	for _, disk := range b.Portrait.GetDisks() {
		if serial := cmp.Or(disk.GetSerial(), string(orZero(b.VM.Spec.Identity).DiskSerials[cmp.Or(disk.GetName(), api.BootDiskKey)])); fitSerial.MatchString(serial) && serial != disk.GetName() {
			kept.DiskSerials[cmp.Or(disk.GetName(), api.BootDiskKey)] = api.DiskSerial(serial)
		}
	}
}

func dropStorageClasses(spec *api.VirtualMachineSpec) {
	if spec.BootDisk != nil {
		spec.BootDisk.StorageClass = ""
	}
	for i := range spec.Disks {
		spec.Disks[i].StorageClass = ""
	}
}

func (b *migrationBuilder) disks() {
	spec := &b.vm.Spec
	dropStorageClasses(spec)
	if boot := spec.BootDisk; boot != nil {
		// It comes with its size, which a spec could only round up.
		boot.SizeGiB = nil
	}
	had := spec.Disks
	named := func(disks []api.DiskSpec, name string) int {
		return slices.IndexFunc(disks, func(disk api.DiskSpec) bool { return disk.Name == name })
	}
	spec.Disks = nil
	for _, found := range b.Portrait.GetDisks()[1:] {
		disk := api.DiskSpec{Name: found.GetName()}
		if i := named(had, disk.Name); i >= 0 {
			disk = had[i]
		}
		if disk.ClaimRef, disk.SizeGiB = nil, int32(GiB(found.GetSizeBytes())); b.From != b.To {
			disk.SCSI = nil
		}
		spec.Disks = append(spec.Disks, disk)
	}
	spec.Disks = b.refusals.overlayDisks(spec.Disks, b.Target.Disks, "target")
}

// nics pairs those of the target with the source's by name, or else by place, and gives each its partner's MAC.
func (b *migrationBuilder) nics() {
	spec := &b.vm.Spec
	had := spec.Networks
	if len(had) == 0 {
		had = []api.VMNetworkRef{{Name: "default"}}
	}
	named := func(nics []api.VMNetworkRef, name string) int {
		return slices.IndexFunc(nics, func(nic api.VMNetworkRef) bool { return nic.Name == name })
	}
	if spec.Networks = slices.Clone(had); len(b.Target.Networks) > 0 {
		spec.Networks = b.Target.Networks
	} else if len(b.Portrait.GetMacs()) == 0 && b.State.GetAdopted() != nil {
		spec.Disconnected = true
	}
	for i := range spec.Networks {
		nic, partner := &spec.Networks[i], named(had, spec.Networks[i].Name)
		if partner < 0 && i < len(had) && named(spec.Networks, had[i].Name) < 0 {
			partner = i
		}
		if partner < 0 {
			continue
		}
		was := had[partner]
		if mac := b.Portrait.GetMacs()[was.Name]; nic.MACAddress == "" && mac != defaultMAC(Ancestor(b.vm, nil), nic.Name) {
			nic.MACAddress = mac
		}
		if nic.IPAddress == "" && nic.Prefix == nil && nic.Gateway == "" {
			nic.IPAddress, nic.Prefix, nic.Gateway = was.IPAddress, was.Prefix, was.Gateway
		}
		nic.DNS = cmp.Or(nic.DNS, was.DNS)
	}
	if len(spec.Networks) == 1 && equality.Semantic.DeepEqual(spec.Networks[0], api.VMNetworkRef{Name: "default"}) {
		spec.Networks = nil
	}
}

// PlatformOf is what a class gives its VMs. class may be nil.
func PlatformOf(class *api.VMClass) *driverv1.Platform { return platform(new(orZero(class).Spec)) }

// TargetOf names the VM that a migration makes.
func TargetOf(migration *api.VMMigration) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(migration.Spec.Target.Namespace, migration.Namespace), Name: migration.Spec.Target.Name}
}
