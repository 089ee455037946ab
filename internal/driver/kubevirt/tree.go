package kubevirt

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	snapshotv1 "kubevirt.io/api/snapshot/v1beta1"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/kubevirt/manifest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

type snapshot struct {
	*snapshotv1.VirtualMachineSnapshot

	// note is nil for one that is not Drover's.
	note *manifest.Note
	// One that has ended has info if it is whole, and otherwise a failure if it is Drover's.
	ended   bool
	info    *driverv1.Snapshot
	failure error
}

func readSnapshot(obj *snapshotv1.VirtualMachineSnapshot, v *vm) snapshot {
	s, status := snapshot{VirtualMachineSnapshot: obj, note: manifest.ReadNote(obj, v.owner)}, cmp.Or(obj.Status, &snapshotv1.VirtualMachineSnapshotStatus{})
	ready := *cmp.Or(status.ReadyToUse, new(false))
	switch s.ended = ready || status.Phase == snapshotv1.Failed || obj.DeletionTimestamp != nil; {
	case !s.ended:
	case !ready || obj.DeletionTimestamp != nil:
		s.failure = fmt.Errorf("KubeVirt could not take the snapshot: %.500s", *cmp.Or(cmp.Or(status.Error, &snapshotv1.Error{}).Message, new("it was not ready in time")))
	case s.note != nil:
		s.info, s.failure = judgeSnapshot(s.note, status)
	case len(obj.OwnerReferences) == 0 && !strings.HasPrefix(obj.Name, "tmp-snapshot-") && *cmp.Or(status.SourceUID, &v.UID) == v.UID:
		s.info = &driverv1.Snapshot{Id: obj.Name, Name: obj.Name, Taken: timestamppb.New(obj.CreationTimestamp.Time)}
	}
	if s.info != nil {
		s.info.NativeId, s.info.Path = obj.Name, obj.Namespace+"/"+obj.Name
	}
	return s
}

// judgeSnapshot looks closer at one that KubeVirt calls ready, as it does even if it has left out every disk.
func judgeSnapshot(note *manifest.Note, status *snapshotv1.VirtualMachineSnapshotStatus) (*driverv1.Snapshot, error) {
	for _, name := range slices.Sorted(maps.Keys(note.Volumes)) {
		if !slices.Contains(cmp.Or(status.SnapshotVolumes, &snapshotv1.SnapshotVolumesLists{}).IncludedVolumes, name) {
			return nil, driver.Errorf(driver.ErrUnsupported, "the storage class of the disk %s has no VolumeSnapshotClass, so a snapshot would not hold it", note.Volumes[name])
		}
	}
	info, signs := proto.CloneOf(note.Info.Message), slices.Clone(status.Indications) //nolint:staticcheck // KubeVirt 1.7 may have only these.
	for _, sign := range status.SourceIndications {
		signs = append(signs, sign.Indication)
	}
	if info.GetConsistency() != driverv1.Consistency_CONSISTENCY_CRASH || note.Quiesce == driverv1.Quiesce_QUIESCE_UNSPECIFIED {
		return info, nil
	}
	switch {
	case slices.ContainsFunc(signs, func(sign snapshotv1.Indication) bool { return strings.HasPrefix(string(sign), "Quiesce") }):
		info.ConsistencyCause = "the guest agent did not freeze its file systems in time"
	case !slices.Contains(signs, snapshotv1.VMSnapshotGuestAgentIndication) || slices.Contains(signs, snapshotv1.VMSnapshotPausedIndication):
		info.ConsistencyCause = noAgent
	default:
		info.Consistency = driverv1.Consistency_CONSISTENCY_QUIESCED
	}
	if info.GetConsistencyCause() != "" && note.Quiesce == driverv1.Quiesce_QUIESCE_MUST {
		return nil, driver.NotQuiesced(info.GetConsistencyCause())
	}
	return info, nil
}

const noAgent = "the guest agent does not answer; the guest must run qemu-guest-agent"

// whole returns the snapshot that a State lists with an ID, or nil.
func (v *vm) whole(id string) *snapshot {
	if i := slices.IndexFunc(v.snapshots, func(s snapshot) bool { return s.info != nil && s.info.GetId() == id }); i >= 0 {
		return &v.snapshots[i]
	}
	return nil
}

func (v *vm) snapshotNamed(name string) *snapshot {
	if i := slices.IndexFunc(v.snapshots, func(s snapshot) bool { return s.Name == name }); i >= 0 {
		return &v.snapshots[i]
	}
	return nil
}

// lineage is what a snapshot or revert that builds on this one starts with.
func (s *snapshot) lineage() []string {
	return append([]string{s.info.GetId()}, cmp.Or(s.note, &manifest.Note{}).Ancestors...)
}

// head is the place of the next snapshot: after the latest one or revert.
func (v *vm) head() manifest.Lineage {
	head := v.record.Reverted.Lineage
	for _, s := range v.snapshots {
		if s.note != nil && s.info != nil && s.note.Sequence > head.Sequence {
			head = manifest.Lineage{Sequence: s.note.Sequence, Ancestors: s.lineage()}
		}
	}
	return manifest.Lineage{Sequence: head.Sequence + 1, Ancestors: v.existing(head.Ancestors)}
}

func (v *vm) existing(ids []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return v.whole(id) == nil })
}

// tree returns the snapshots that are whole, and the ID of the one that the VM builds on.
func tree(v *vm) (listed []*driverv1.Snapshot, current string) {
	for _, s := range v.snapshots {
		if s.info != nil {
			s.info.Parent = cmp.Or(v.existing(s.lineage()[1:])...)
			listed = append(listed, s.info)
		}
	}
	slices.SortFunc(listed, func(a, b *driverv1.Snapshot) int {
		return cmp.Or(a.GetTaken().AsTime().Compare(b.GetTaken().AsTime()), cmp.Compare(a.GetId(), b.GetId()))
	})
	return listed, cmp.Or(v.head().Ancestors...)
}
