package drivertest

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

var revertCases = []feature{
	{"a revert cuts the power, and happens once for each request", canSnapshot, revertsOnce},
	{"a revert keeps the owner mark and the Machine", canSnapshot, keepsTheMachine},
	{"a revert resumes saved memory with the hardware of that time", canSaveMemory, resumes},
}

func revertsOnce(r *Rig) {
	m := r.withData("vm")
	r.Create(m)
	then := r.scribble(m)
	id := r.Snapshot(m, SnapshotSpec("a")).GetId()
	r.scribble(m)
	r.Start(m)
	request := &driverv1.RevertSpec{Snapshot: id, Request: "a/first", Resume: true}
	state := check.Must(r.TryRevert(m, request))(r)
	check.That(r, state.GetPower() == off && state.GetBootId() == "" && state.GetPowerCause() == "", "after a revert without memory the state is %v", state)
	r.Await(m, "the revert", func(s *driverv1.State) bool { return s.GetLastRevert() == "a/first" && s.GetPower() == off })
	r.holds(m, then)

	since := r.scribble(m)
	started := r.Start(m)
	r.Reopen()
	check.Equal(r, check.Must(r.TryRevert(m, request))(r).GetLastRevert(), "a/first")
	r.runsOn(m, started)
	r.Stop(m)
	r.holds(m, since)

	request.Request = "a/second"
	check.Equal(r, check.Must(r.TryRevert(m, request))(r).GetLastRevert(), "a/second")
	r.holds(m, then)
	r.DropSnapshot(m, id)
	check.Equal(r, check.Must(r.TryRevert(m, request))(r).GetLastRevert(), "a/second")
}

// grow adds to one of m's disks, and says whether it could. Some hypervisors grow no disk that has snapshots or is a
// linked clone's; one whose disks are qcow2 files has no such excuse.
func (r *Rig) grow(m *driverv1.Machine, i int, size uint64) bool {
	r.Helper()
	wanted := proto.CloneOf(m)
	wanted.Disks[i].SizeBytes = size
	if refusals := check.Must(r.Check(r.Context(), wanted))(r).GetRefusals(); len(refusals) > 0 {
		check.That(r, !r.hasData() && refusals[0].GetField() == fmt.Sprintf("disks[%d].size_bytes", i), "the refusals are %v", refusals)
		return false
	}
	m.Disks[i].SizeBytes = size
	r.Update(m)
	return true
}

// sizes gives those of a snapshot's disks, but for the boot disk's, which an image may have decided.
func sizes(s *driverv1.Snapshot) map[string]uint64 {
	byName := map[string]uint64{}
	for _, disk := range s.GetDisks() {
		if disk.GetName() != "" {
			byName[disk.GetName()] = disk.GetSizeBytes()
		}
	}
	return byName
}

func keepsTheMachine(r *Rig) {
	m := r.withData("vm")
	id := r.Create(m).GetId()
	then := r.scribble(m)
	old := r.Snapshot(m, SnapshotSpec("old"))
	m.Cpus = 2
	AddDisk(m, "added", dataBytes)
	r.Update(m)
	if r.grow(m, 1, 2*dataBytes) {
		r.holds(m, then.grown(m))
		r.fill(m, m.GetDisks()[1], 1, dataBytes, cluster)
	}
	then["added"] = r.scribble(m)["added"]

	state := r.RevertTo(m, old.GetId(), false)
	check.Equal(r, state.GetOwner(), m.GetOwner())
	check.That(r, state.GetId() == id && state.GetCpus() == 2 && len(state.GetForeign()) == 0, "after the revert the state is %v", state)
	check.Equal(r, sizes(state.GetSnapshots()[0]), map[string]uint64{"data": dataBytes})
	r.holds(m, then.grown(m))
	r.Reopen()
	check.Equal(r, lasting(r.State(m)), lasting(state))
	check.Equal(r, sizes(r.Snapshot(m, SnapshotSpec("new"))), map[string]uint64{"data": m.GetDisks()[1].GetSizeBytes(), "added": dataBytes})
	check.Equal(r, r.Start(m).GetRestartFields(), nil)
}

func resumes(r *Rig) {
	m := r.withData("vm")
	r.Create(m)
	then := r.scribble(m)
	boots := []string{"", r.Start(m).GetBootId()}
	spec := SnapshotSpec("awake")
	spec.Memory, spec.Compress = true, true
	r.Snapshot(m, spec)
	resume := func(restartFields ...string) {
		r.Helper()
		state := r.RevertTo(m, spec.GetId(), true)
		check.That(r, state.GetPower() == on && !slices.Contains(boots, state.GetBootId()) && state.GetMemoryMib() == 256,
			"after the boots %q the state is %v", boots, state)
		check.Equal(r, state.GetRestartFields(), restartFields)
		boots = append(boots, state.GetBootId())
	}
	resume()

	r.Stop(m)
	m.MemoryMib = 320
	r.Update(m)
	r.scribble(m)
	r.Reopen()
	resume("memory_mib")
	check.Equal(r, r.Stop(m).GetMemoryMib(), 320)
	r.holds(m, then)

	r.scribble(m)
	state := r.RevertTo(m, spec.GetId(), false)
	check.That(r, state.GetPower() == off && state.GetMemoryMib() == 320, "a VM that was not to resume has the state %v", state)
	r.holds(m, then)
	state = r.Start(m)
	check.That(r, state.GetMemoryMib() == 320 && len(state.GetRestartFields()) == 0, "its next start gave %v", state)
}
