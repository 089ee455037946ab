package memory

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

type snapshot struct {
	// info has been handed out in States, so it is replaced and never changed.
	info *driverv1.Snapshot
	data string
	// booted is what the VM ran with, if its memory is saved.
	booted *driverv1.Machine
}

func (v *VM) snapshot(id string) *snapshot {
	if i := slices.IndexFunc(v.snapshots, func(s snapshot) bool { return s.info.GetId() == id }); i >= 0 {
		return &v.snapshots[i]
	}
	return nil
}

// disks are those attached, with their real sizes.
func (v *VM) disks() []*driverv1.Volume {
	disks := proto.CloneOf(cmp.Or(v.Booted, v.Machine)).GetDisks()
	for _, disk := range disks {
		if disk.SizeBytes = max(disk.GetSizeBytes(), v.sizes[disk.GetId()]); disk.GetImageId() != "" {
			disk.SizeBytes = max(disk.GetSizeBytes(), imageBytes)
		}
	}
	return disks
}

// silence says why a running guest's agent does not answer, if it does not.
func (v *VM) silence() string {
	switch {
	case v.Paused != "":
		return "the VM is paused"
	case v.NoAgent:
		return "the guest agent does not answer"
	}
	return ""
}

// CreateSnapshot implements driver.Snapshots.
func (d *Driver) CreateSnapshot(_ context.Context, owner *driverv1.Owner, spec *driverv1.SnapshotSpec) (*driverv1.State, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v, err := d.find(owner)
	if err != nil {
		return nil, err
	}
	if v.snapshot(spec.GetId()) != nil {
		return v.state(), nil
	}
	if err := cmp.Or(d.idle(owner), driver.AdmitSnapshot(spec, v.disks(), len(v.snapshots))); err != nil {
		return nil, err
	}
	s, err := v.capture(spec)
	if err != nil {
		return nil, err
	}
	return d.begin(&work{owner: owner, snapshot: spec.GetId(), finish: func() *driverv1.State {
		v.snapshots, v.current = append(v.snapshots, s), spec.GetId()
		return d.publish(v)
	}}, s.info.GetDisks())
}

func (v *VM) capture(spec *driverv1.SnapshotSpec) (snapshot, error) {
	info := &driverv1.Snapshot{
		Id: spec.GetId(), Object: spec.GetObject(), Name: spec.GetName(), Description: spec.GetDescription(), Parent: v.current,
		Taken: timestamppb.Now(), SizeBytes: 1 << 20, Disks: v.disks(), Platform: cmp.Or(v.Booted, v.Machine).GetPlatform(),
	}
	v.place(info)
	s := snapshot{info: info, data: v.Data}
	switch {
	case v.Booted == nil:
		info.Consistency = driverv1.Consistency_CONSISTENCY_OFF
	case spec.GetMemory():
		info.Consistency, s.booted = driverv1.Consistency_CONSISTENCY_MEMORY, v.Booted
		info.SizeBytes += v.Booted.GetMemoryMib() << 20
	case spec.GetQuiesce() == driverv1.Quiesce_QUIESCE_UNSPECIFIED:
		info.Consistency = driverv1.Consistency_CONSISTENCY_CRASH
	case v.silence() == "":
		info.Consistency = driverv1.Consistency_CONSISTENCY_QUIESCED
	case spec.GetQuiesce() == driverv1.Quiesce_QUIESCE_MUST:
		return snapshot{}, driver.NotQuiesced(v.silence())
	default:
		info.Consistency, info.ConsistencyCause = driverv1.Consistency_CONSISTENCY_CRASH, v.silence()
	}
	c := driver.NewChecker()
	c.HintIf(spec.GetMemory() && v.Booted == nil, "memory", "the VM is off, and has no memory to save")
	c.HintIf(spec.GetCompress() && s.booted == nil, "compress", "only memory is compressed")
	info.Hints = c.Hints
	return s, nil
}

// place says where v keeps a snapshot.
func (v *VM) place(info *driverv1.Snapshot) {
	info.NativeId = v.id + "-" + info.GetId()
	info.Path = "memory://" + v.id + "/" + info.GetId()
}

// DeleteSnapshot implements driver.Snapshots.
func (d *Driver) DeleteSnapshot(_ context.Context, owner *driverv1.Owner, id string) (*driverv1.State, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v, err := d.find(owner)
	if err != nil {
		return nil, err
	}
	if w := d.pending[driver.Slot(owner)]; w != nil && w.snapshot == id {
		delete(d.pending, driver.Slot(owner))
	}
	if err := d.idle(owner); err != nil {
		return nil, err
	}
	v.drop(id)
	return d.publish(v), nil
}

// drop takes a snapshot out of the tree, if it is there.
func (v *VM) drop(id string) {
	gone := v.snapshot(id)
	if gone == nil {
		return
	}
	parent := gone.info.GetParent()
	v.snapshots = slices.DeleteFunc(v.snapshots, func(s snapshot) bool { return s.info.GetId() == id })
	for i, s := range v.snapshots {
		if s.info.GetParent() == id {
			v.snapshots[i].info = proto.CloneOf(s.info)
			v.snapshots[i].info.Parent = parent
		}
	}
	if v.current == id {
		v.current = parent
	}
}

// Revert implements driver.Snapshots.
func (d *Driver) Revert(_ context.Context, owner *driverv1.Owner, spec *driverv1.RevertSpec) (*driverv1.State, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v, err := d.find(owner)
	if err != nil {
		return nil, err
	}
	if spec.GetRequest() != "" && spec.GetRequest() == v.lastRevert {
		return v.state(), nil
	}
	if err := d.idle(owner); err != nil {
		return nil, err
	}
	s := v.snapshot(spec.GetSnapshot())
	if s == nil {
		return nil, driver.NoSnapshot(spec.GetSnapshot())
	}
	v.Data, v.current, v.lastRevert, v.Booted, v.Paused = s.data, spec.GetSnapshot(), spec.GetRequest(), nil, ""
	v.Reverts++
	if spec.GetResume() && s.booted != nil {
		v.Booted = driver.WithPolicies(s.booted, v.Machine)
		v.Starts++
	}
	return d.publish(v), nil
}
