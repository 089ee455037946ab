package blueprint

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"
	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// maxDeltas leaves two of the 32 that vSphere supports on a disk: one for a revert's journal, one for a full clone.
const maxDeltas = 30

// WhyNoSnapshot says why a snapshot would not hold all of a VM's disks, or nothing.
func WhyNoSnapshot(vm *inventory.VM) string {
	for _, disk := range Disks(vm.Devices) {
		if controller, ok := vm.Devices.FindByKey(disk.ControllerKey).(types.BaseVirtualSCSIController); ok && shared(controller.(types.BaseVirtualDevice)) {
			return "vSphere takes no snapshot of a VM with a shared SCSI bus"
		}
	}
	for _, disk := range Disks(vm.Devices) {
		if independent(disk) && (vm.Template || vm.Record == nil || !slices.Contains(OwnOf(vm).Foreign, types.BaseVirtualDevice(disk))) {
			return "one of the VM's disks is independent, and vSphere leaves those out of snapshots; change its mode in vCenter"
		}
	}
	return ""
}

// Shared says that other VMs may write to a disk.
func Shared(vm *inventory.VM, disk *types.VirtualDisk) bool {
	flat, _ := disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo)
	controller, scsi := vm.Devices.FindByKey(disk.ControllerKey).(types.BaseVirtualSCSIController)
	return scsi && shared(controller.(types.BaseVirtualDevice)) || flat != nil && flat.Sharing == string(types.VirtualDiskSharingSharingMultiWriter)
}

func independent(disk *types.VirtualDisk) bool {
	switch backing := disk.Backing.(type) {
	case *types.VirtualDiskFlatVer2BackingInfo:
		return strings.HasPrefix(backing.DiskMode, "independent")
	case *types.VirtualDiskSeSparseBackingInfo:
		return strings.HasPrefix(backing.DiskMode, "independent")
	case *types.VirtualDiskRawDiskMappingVer1BackingInfo:
		return strings.HasPrefix(backing.DiskMode, "independent") || backing.CompatibilityMode == string(types.VirtualDiskCompatibilityModePhysicalMode)
	}
	return false
}

// WhyNoDelta says that a VM's disks have no room for another that lasts, or nothing.
func WhyNoDelta(vm *inventory.VM) string {
	depth := len(vm.Lineage(vm.Current))
	for _, disk := range Disks(vm.Devices) {
		depth = max(depth, len(Chain(disk))-1)
	}
	if depth < maxDeltas {
		return ""
	}
	return fmt.Sprintf("the VM's disks are built on %d snapshots and linked clones in a row, which is the limit on vSphere; delete one", depth)
}

// Holds says that a snapshot has the disk with this Identity, or may have.
func Holds(s *inventory.Snapshot, identity string) bool {
	return s.Config == nil || slices.ContainsFunc(Disks(s.Config.Devices), func(disk *types.VirtualDisk) bool { return Identity(disk) == identity })
}

func inSnapshots(vm *inventory.VM, disk *types.VirtualDisk) bool {
	// A disk without a UUID is known by its file, which each snapshot changes.
	return vm.Snapshot(func(s *inventory.Snapshot) bool { return Holds(s, Identity(disk)) || Identity(disk) == File(disk) }) != nil
}

func remedy(vm *inventory.VM) string {
	if vm.Snapshot((*inventory.Snapshot).Hidden) != nil {
		return "remove those first, and the VM's linked clones, for which Drover keeps some"
	}
	return "remove those first"
}

// whyFixed says why a disk cannot grow, or nothing.
func whyFixed(vm *inventory.VM, disk *types.VirtualDisk) string {
	switch files := Chain(disk); {
	case len(files) > 1 && path.Dir(files[len(files)-1]) != path.Dir(files[0]):
		return "vSphere grows no disk of a linked clone; make a full clone of this VM"
	case len(vm.Snapshots) > 0:
		return "vSphere grows no disk of a VM that has snapshots; " + remedy(vm)
	case len(files) > 1:
		return "vSphere grows no disk that has deltas; consolidate the VM's disks in vCenter"
	}
	return ""
}

// postpone leaves out of wanted what was accepted to wait for the next start, and a snapshot has ruled out since.
// Refusing it now would keep the VM from starting.
func postpone(vm *inventory.VM, own Own, wanted *driverv1.Machine) (possible *driverv1.Machine, hints []*driverv1.Finding) {
	if len(vm.Snapshots) == 0 {
		return wanted, nil
	}
	possible = proto.CloneOf(wanted)
	for _, was := range vm.Record.Applied.GetDisks() {
		disk, accepted, v := own.Disks[was.GetId()], diskOf(vm.Record.Wanted, was.GetId()), diskOf(possible, was.GetId())
		switch {
		case disk == nil:
		case v == nil && accepted == nil && inSnapshots(vm, disk):
			possible.Disks = append(possible.Disks, was)
			hints = append(hints, driver.Finding("disks", "the disk %s stays while it is in the VM's snapshots", was.GetName()))
		case v != nil && v.GetSizeBytes() == accepted.GetSizeBytes() && v.GetSizeBytes() != was.GetSizeBytes() && v.GetSizeBytes() > Size(disk):
			v.SizeBytes = was.GetSizeBytes()
			hints = append(hints, driver.Finding(fmt.Sprintf("disks[%d].size_bytes", slices.Index(possible.GetDisks(), v)), "%s", whyFixed(vm, disk)))
		}
	}
	return possible, hints
}

// Volumes returns those of a VM's Machine that it has, with their real sizes.
func Volumes(vm *inventory.VM) (volumes []*driverv1.Volume) {
	own := OwnOf(vm)
	for _, v := range vm.Record.Applied.GetDisks() {
		if disk := own.Disks[v.GetId()]; disk != nil {
			v = proto.CloneOf(v)
			v.SizeBytes = Size(disk)
			volumes = append(volumes, v)
		}
	}
	return volumes
}
