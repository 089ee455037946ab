package drivertest

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

var trapCases = []testCase{
	{"a stranger's VM with our name is not touched", anOperator, sparesAStranger},
	{"a renamed VM is found by its mark", anOperator, followsARename},
	{"two VMs with one mark are both left alone", anOperator, haltsOnACopy},
	{"a VM that was removed is gone, and not made again", anOperator, missesARemovedVM},
	{"power that someone else changes is an event", anOperator, hearsOfPower},
	{"someone else's disk is reported and outlives the VM", anOperator, sparesAForeignDisk},
	{"adopting changes nothing", anOperator, adopts},
	{"a hypervisor that is cut off is not taken for an empty one", aLink, survivesACut},
	{"a call to a frozen hypervisor ends with its context", aLink, survivesAFreeze},
	{"a create whose answer is lost makes one VM", aLink, survivesALostAnswer},
}

// everyCall returns the errors of all calls that concern m's VM.
func (r *Rig) everyCall(m *driverv1.Machine) []error {
	return []error{
		check.Err(r.Get(r.Context(), m.GetOwner())),
		check.Err(r.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START)),
		check.Err(r.SetPower(r.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)),
		r.Delete(r.Context(), m.GetOwner()),
	}
}

// awaitGet waits until Get gives an error of this kind, or with nil none.
func (r *Rig) awaitGet(m *driverv1.Machine, kind error) {
	r.Helper()
	check.Eventually(r, "the answer to Get", func() (bool, any) {
		state, err := r.Get(r.Context(), m.GetOwner())
		return errors.Is(err, kind), []any{state, err}
	})
}

func sparesAStranger(r *Rig) {
	operator, m := r.hypervisor.Operator, r.Machine("a", "vm")
	theirs := operator.Create(m.GetDisplayName())
	before, left := operator.Hardware(theirs), operator.Leftovers()
	check.Is(r, check.Err(r.Get(r.Context(), m.GetOwner())), driver.ErrNotFound)
	check.OK(r, r.remove(m))
	check.That(r, r.Create(m).GetId() != theirs, "the stranger's VM was taken for ours")
	check.Equal(r, len(check.Must(r.List(r.Context()))(r)), 1)
	check.OK(r, r.remove(m))
	check.Equal(r, operator.Hardware(theirs), before)
	check.Equal(r, slices.Sorted(slices.Values(operator.Leftovers())), slices.Sorted(slices.Values(left)))
}

func followsARename(r *Rig) {
	if r.hypervisor.FixedNames {
		r.Log("does not apply: this hypervisor renames no VM")
		return
	}
	m := r.Machine("a", "vm")
	id := r.Create(m).GetId()
	r.Reopen(func() { r.hypervisor.Operator.Rename(id, "renamed") })
	m.Cpus = 2
	state := r.Create(m)
	check.That(r, state.GetId() == id && state.GetCpus() == 2, "the VM %s has become %v", id, state)
	r.nothingIsLeft()
}

func haltsOnACopy(r *Rig) {
	operator, m := r.hypervisor.Operator, r.Machine("a", "vm")
	id := r.Create(m).GetId()
	copyID := operator.Copy(id, "copy")
	r.awaitGet(m, driver.ErrDuplicate)
	before := []string{operator.Hardware(id), operator.Hardware(copyID)}
	m.Cpus = 2
	for _, err := range r.everyCall(m) {
		check.Is(r, err, driver.ErrDuplicate, "copy")
	}
	check.Equal(r, []string{operator.Hardware(id), operator.Hardware(copyID)}, before)
	operator.Remove(copyID)
	r.awaitGet(m, nil)
	check.Equal(r, r.State(m).GetId(), id)
}

func missesARemovedVM(r *Rig) {
	m := r.Machine("a", "vm")
	id := r.Create(m).GetId()
	events := r.Events()
	check.Eventually(r, "the start of the watch", func() (bool, any) { return slices.ContainsFunc(events(), (*driverv1.Event).GetSynced), events() })
	r.hypervisor.Operator.Remove(id)
	check.Eventually(r, "the event", func() (bool, any) {
		return slices.ContainsFunc(events(), func(e *driverv1.Event) bool { return proto.Equal(e.GetGone(), m.GetOwner()) }), events()
	})
	left := r.hypervisor.Operator.Leftovers()
	check.Is(r, check.Err(r.Submit(m, driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED)), driver.ErrNotFound)
	check.Equal(r, len(r.hypervisor.Operator.Leftovers()), len(left))
}

func hearsOfPower(r *Rig) {
	m := r.Machine("a", "vm")
	first := r.Launch(m)
	r.hypervisor.Operator.SetPower(first.GetId(), false)
	r.Await(m, "the power-off", func(s *driverv1.State) bool { return s.GetPower() == off && s.GetBootId() == "" })
	r.hypervisor.Operator.SetPower(first.GetId(), true)
	r.Await(m, "the power-on", func(s *driverv1.State) bool {
		return s.GetPower() == on && s.GetBootId() != "" && s.GetBootId() != first.GetBootId()
	})
	r.nothingIsLeft()
}

func sparesAForeignDisk(r *Rig) {
	m := r.Machine("a", "vm")
	exists := r.hypervisor.Operator.AttachDisk(r.Create(m).GetId())
	r.Await(m, "the report of the disk", func(s *driverv1.State) bool { return len(s.GetForeign()) == 1 })
	m.MemoryMib = 320
	AddDisk(m, "data", 1<<30)
	check.Equal(r, len(r.Update(m).GetForeign()), 1)
	check.OK(r, r.remove(m))
	check.That(r, exists(), "the disk was destroyed with the VM")
}

func adopts(r *Rig) {
	check.That(r, r.Can(driverv1.Capability_CAPABILITY_ADOPTION), "the hypervisor has other users, and their VMs cannot be adopted")
	name := "old <db> & 100%"
	if r.hypervisor.FixedNames {
		name = "old-db"
	}
	operator, adoption := r.hypervisor.Operator, check.Must(driver.Service[driver.Adoption](r.Driver))(r)
	ours := r.Machine("a", "ours")
	oursID, id := r.Create(ours).GetId(), operator.Create(name)
	operator.SetPower(id, true)
	var found *driverv1.Found
	check.Eventually(r, "the VM to adopt", func() (bool, any) {
		all := check.Must(adoption.Discover(r.Context(), ""))(r)
		check.That(r, !slices.ContainsFunc(all, func(f *driverv1.Found) bool { return f.GetId() == oursID }), "a VM with a mark is among %v", all)
		if i := slices.IndexFunc(all, func(f *driverv1.Found) bool { return f.GetId() == id }); i >= 0 {
			found = all[i]
		}
		return found.GetPower() == on, all
	})
	// Only the list of all has what a plan needs.
	found.Portrait, found.Placement, found.Datastores, found.Snapshots, found.Nics = nil, nil, nil, 0, nil
	check.Equal(r, check.Must(adoption.Discover(r.Context(), id))(r), []*driverv1.Found{found})
	m := proto.CloneOf(found.GetMachine())
	check.That(r, found.GetName() == name && found.GetObstacle() == "" && m.GetCpus() == 1 && m.GetMemoryMib() == 256 &&
		len(m.GetDisks()) == 1 && m.GetDisks()[0].GetSizeBytes() == 1<<30 && len(m.GetNics()) == 1 && m.GetNics()[0].GetMac() != "", "found %v", found)

	before := operator.Hardware(id)
	m.Owner, m.DisplayName = r.Machine("a", "old").GetOwner(), "old.a"
	m.Disks[0].Id, m.Nics[0].Name = driver.Derive(m.GetOwner(), "boot"), "nic0"
	if network := m.GetNics()[0].GetNetwork(); network != nil {
		network.Name, network.Type, network.HostAccess = "a/n", driverv1.NetworkType_NETWORK_TYPE_BRIDGED, true
	}
	adopt := func(id, name string, owner *driverv1.Owner) (*driverv1.State, error) {
		copied := proto.CloneOf(m)
		copied.Owner = owner
		return adoption.Adopt(r.Context(), id, name, copied)
	}
	check.Is(r, check.Err(adopt(id, "another name", m.GetOwner())), driver.ErrNotFound)
	check.Is(r, check.Err(adopt(id, name, r.Machine("a", "ours").GetOwner())), driver.ErrNotOurs)
	state := check.Must(adopt(id, name, m.GetOwner()))(r)
	check.Equal(r, check.Must(adopt(id, name, m.GetOwner()))(r).GetId(), id)
	check.Is(r, check.Err(adopt(id, name, r.Machine("b", "old").GetOwner())), driver.ErrNotOurs)
	check.Equal(r, len(check.Must(adoption.Discover(r.Context(), id))(r)), 0)

	r.Reopen()
	check.Equal(r, check.Must(r.Check(r.Context(), m))(r).GetRefusals(), nil)
	applied := r.Update(m)
	check.That(r, applied.GetPower() == on && applied.GetBootId() == state.GetBootId() && len(applied.GetRestartFields())+len(applied.GetForeign()) == 0,
		"adopted %v and applied %v", state, applied)
	check.Equal(r, applied.GetAdopted(), m)
	check.Equal(r, operator.Hardware(id), before)

	// From here on it is a VM like any other.
	m.MemoryMib = 512
	check.Equal(r, r.Update(m).GetRestartFields(), []string{"memory_mib"})
	r.Stop(m)
	check.Equal(r, r.Start(m).GetMemoryMib(), 512)
	r.nothingIsLeft()
}
