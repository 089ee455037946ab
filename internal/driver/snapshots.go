package driver

import (
	"cmp"
	"regexp"
	"slices"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// MaxSnapshots is the most that one VM has. A hypervisor may allow fewer.
const MaxSnapshots = 200

// MemoryTransfer is the Transfer.name of a guest's memory.
const MemoryTransfer = "memory"

// TransferName is the Transfer.name of a disk.
func TransferName(disk *driverv1.Volume) string { return cmp.Or(disk.GetName(), "boot disk") }

// FindSnapshot returns the one with this ID, or nil.
func FindSnapshot(snapshots []*driverv1.Snapshot, id string) *driverv1.Snapshot {
	return Named(snapshots, (*driverv1.Snapshot).GetId, id)
}

// NoSnapshot is the error for an ID that none of a VM's snapshots has.
func NoSnapshot(id string) error {
	return Errorf(ErrInvalid, "the VM has no snapshot with the ID %.64q", id)
}

var snapshotID = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9-]{0,63}$`)

// CheckSnapshotID refuses an ID that a new snapshot cannot have. One that passes is safe in a file's name.
func CheckSnapshotID(id string) error {
	if !snapshotID.MatchString(id) {
		return Errorf(ErrInvalid, "%.80q is not a snapshot ID", id)
	}
	return nil
}

// AdmitSnapshot says why a VM with these disks and this many snapshots cannot have the one that spec asks for.
func AdmitSnapshot(spec *driverv1.SnapshotSpec, disks []*driverv1.Volume, has int) error {
	if has >= MaxSnapshots {
		return Errorf(ErrUnsupported, "the VM has %d snapshots, which is the limit; delete one", has)
	}
	if wanted := spec.GetKeyProvider(); wanted != "" && slices.ContainsFunc(disks, func(disk *driverv1.Volume) bool { return disk.GetKeyProvider() != wanted }) {
		return Errorf(ErrUnsupported, "a snapshot shares its data with its VM, so it is encrypted only if the VM's disks are, with the key provider %s; "+
			"that takes a VMClass with an encryptionPolicy", wanted)
	}
	return CheckSnapshotID(spec.GetId())
}

// NotQuiesced is the error for a snapshot that had to be.
func NotQuiesced(cause string) error {
	return Errorf(ErrUnsupported, "the guest cannot be quiesced: %s", cause)
}
