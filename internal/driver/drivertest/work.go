package drivertest

import (
	"errors"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// Finish repeats a call for as long as its work is under way.
func (r *Rig) Finish(call func() (*driverv1.State, error)) (state *driverv1.State, err error) {
	r.Helper()
	check.Eventually(r, "the work to end", func() (bool, any) {
		state, err = call()
		return !errors.Is(err, driver.ErrUnderWay), err
	})
	return state, err
}

// Snapshots is the driver's snapshot service.
func (r *Rig) Snapshots() driver.Snapshots {
	return check.Must(driver.Service[driver.Snapshots](r.Driver))(r)
}

// SnapshotSpec asks for a new snapshot of the disks alone.
func SnapshotSpec(name string) *driverv1.SnapshotSpec {
	return &driverv1.SnapshotSpec{Id: uuid.NewString(), Object: name, Name: name}
}

// QuiescedSpec is SnapshotSpec for a guest that must be frozen.
func QuiescedSpec(name string) *driverv1.SnapshotSpec {
	spec := SnapshotSpec(name)
	spec.Quiesce = driverv1.Quiesce_QUIESCE_MUST
	return spec
}

// MemorySpec is SnapshotSpec with the memory.
func MemorySpec(name string) *driverv1.SnapshotSpec {
	spec := SnapshotSpec(name)
	spec.Memory = true
	return spec
}

// TrySnapshot takes a snapshot of m.
func (r *Rig) TrySnapshot(m *driverv1.Machine, spec *driverv1.SnapshotSpec) (*driverv1.State, error) {
	r.Helper()
	return r.Finish(func() (*driverv1.State, error) { return r.Snapshots().CreateSnapshot(r.Context(), m.GetOwner(), spec) })
}

// Snapshot is TrySnapshot for one that must succeed.
func (r *Rig) Snapshot(m *driverv1.Machine, spec *driverv1.SnapshotSpec) *driverv1.Snapshot {
	r.Helper()
	state := check.Must(r.TrySnapshot(m, spec))(r)
	taken := driver.FindSnapshot(state.GetSnapshots(), spec.GetId())
	check.That(r, taken != nil, "the new snapshot is not in %v", state)
	return taken
}

// DropSnapshot deletes one of m's.
func (r *Rig) DropSnapshot(m *driverv1.Machine, id string) *driverv1.State {
	r.Helper()
	return check.Must(r.tryDrop(m, id))(r)
}

func (r *Rig) tryDrop(m *driverv1.Machine, id string) (*driverv1.State, error) {
	r.Helper()
	return r.Finish(func() (*driverv1.State, error) { return r.Snapshots().DeleteSnapshot(r.Context(), m.GetOwner(), id) })
}

// TryRevert takes m back.
func (r *Rig) TryRevert(m *driverv1.Machine, spec *driverv1.RevertSpec) (*driverv1.State, error) {
	r.Helper()
	return r.Finish(func() (*driverv1.State, error) { return r.Snapshots().Revert(r.Context(), m.GetOwner(), spec) })
}

// RevertTo is TryRevert for a new request that must succeed.
func (r *Rig) RevertTo(m *driverv1.Machine, id string, resume bool) *driverv1.State {
	r.Helper()
	return check.Must(r.TryRevert(m, &driverv1.RevertSpec{Snapshot: id, Request: uuid.NewString(), Resume: resume}))(r)
}

// CloneSpec asks for a clone with the hardware of source, and its own owner, volumes, MACs and host name.
func CloneSpec(source *driverv1.Machine, name string, kind driverv1.CloneKind) *driverv1.CloneSpec {
	m := proto.CloneOf(source)
	m.Owner = &driverv1.Owner{Id: uuid.NewString(), Namespace: source.GetOwner().GetNamespace(), Name: name}
	m.DisplayName = name + "." + m.GetOwner().GetNamespace()
	m.CloudInit = &driverv1.CloudInit{MetaData: []byte("instance-id: " + m.GetOwner().GetId() + "\nlocal-hostname: " + name + "\n")}
	for _, disk := range m.GetDisks() {
		disk.Id, disk.ImageId, disk.ImageName, disk.Claim = driver.Derive(m.GetOwner(), disk.GetName()), "", "", nil
	}
	for _, nic := range m.GetNics() {
		hex := driver.Derive(m.GetOwner(), "nic/"+nic.GetName())
		nic.Mac = "52:54:00:" + hex[:2] + ":" + hex[2:4] + ":" + hex[4:6]
	}
	return &driverv1.CloneSpec{Machine: m, Source: source.GetOwner(), Kind: kind}
}

func (r *Rig) clones() driver.Clones { return check.Must(driver.Service[driver.Clones](r.Driver))(r) }

// TryClone makes a clone.
func (r *Rig) TryClone(spec *driverv1.CloneSpec) (*driverv1.State, error) {
	r.Helper()
	return r.Finish(func() (*driverv1.State, error) { return r.clones().Clone(r.Context(), proto.CloneOf(spec)) })
}

// CloneOf makes a clone of source as it is now, and returns its Machine.
func (r *Rig) CloneOf(source *driverv1.Machine, name string, kind driverv1.CloneKind) *driverv1.Machine {
	r.Helper()
	spec := CloneSpec(source, name, kind)
	check.Equal(r, check.Must(r.TryClone(spec))(r).GetClone().GetKind(), kind)
	return spec.GetMachine()
}
