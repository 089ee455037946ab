package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/pvecluster"
)

var stock = &driverv1.ImageTemplate{Name: pvecluster.Template}

func TestParallelCreatesEachGetAVM(t *testing.T) {
	r := newRig(t)
	errs := make([]error, 20)
	var creates sync.WaitGroup
	for i := range errs {
		m := r.fromTemplate(fmt.Sprint("vm-", i), stock)
		creates.Go(func() { _, errs[i] = r.Finish(func() (*driverv1.State, error) { return nil, r.tryLaunch(m) }) })
		if i%5 == 0 {
			r.c.Create("theirs")
		}
	}
	creates.Wait()
	check.OK(t, errors.Join(errs...))
	check.Equal(t, len(check.Must(r.List(t.Context()))(t)), len(errs))
	check.Equal(t, strings.Count(fmt.Sprint(r.c.Leftovers()), "VM "), len(errs)+4)
}

func TestALockIsWaitedForAndNeverForced(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	id := r.Create(m).GetId()
	r.c.Edit(id, "lock", "backup")
	m.Cpus = 2
	r.c.Requests()
	var update sync.WaitGroup
	update.Go(func() { check.Equal(t, r.Update(m).GetCpus(), 2) })
	tries := 0
	check.Eventually(t, "a second try", func() (bool, any) {
		tries += r.c.Requests()["POST /nodes/{node}/qemu/{vmid}/config"]
		return tries >= 2, tries
	})
	check.Equal(t, r.c.Settings(id)["lock"], "backup")
	r.c.Edit(id, "lock", "")
	update.Wait()
}

func TestAWarningIsASuccessAndAFailureHasItsLog(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	r.Create(m)
	r.c.Set(func(f *pvecluster.Faults) { f.Failing["qmstart"] = "start failed: QEMU exited with code 1" })
	check.Fails(t, check.Err(r.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)), "QEMU exited with code 1", "simulated trouble")
	r.c.Mend()
	r.c.Set(func(f *pvecluster.Faults) { f.Warning["qmstart"] = "no efidisk configured" })
	state := r.Start(m)
	check.Equal(t, state.GetPower(), driverv1.Power_POWER_ON)
	check.Contains(t, state.GetDetails()["warning"], "no efidisk configured")
}

func TestAVMThatANodeLacksIsFoundOnAnother(t *testing.T) {
	r := newRig(t, slowly)
	m := r.Machine("a", "vm")
	id := r.Create(m).GetId()
	r.c.Move(id, "pve3")
	m.Cpus = 2
	state := r.Launch(m)
	check.Equal(t, []string{state.GetId(), state.GetPlacement().GetHost(), r.c.Settings(id)["cores"]}, []string{id, "pve3", "2"})
}

func TestARecycledIDIsNotOurVM(t *testing.T) {
	r := newRig(t, slowly)
	m := r.Machine("a", "vm")
	m.Placement = &driverv1.Placement{Host: "pve1"}
	id := r.Create(m).GetId()
	r.c.Remove(id)
	check.Equal(t, r.c.Create("theirs"), id)
	before := r.c.Hardware(id)
	check.Is(t, check.Err(r.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)), driver.ErrNotFound)
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.Equal(t, r.c.Hardware(id), before)
}

func TestAVMOnANodeThatIsDownIsNotGone(t *testing.T) {
	r := newRig(t)
	m, other := r.Machine("a", "vm"), r.Machine("a", "other")
	m.Placement = &driverv1.Placement{Host: "pve2"}
	id := r.Launch(m).GetId()
	r.c.Set(func(f *pvecluster.Faults) { f.Down["pve2"] = true })
	r.awaitGet(m, func(_ *driverv1.State, err error) bool { return errors.Is(err, driver.ErrUnavailable) })
	// A driver that has never read it knows it by its tag.
	r.Reopen()
	check.Is(t, r.tryLaunch(m), driver.ErrUnavailable, "pve2 is down")
	check.Is(t, r.Delete(t.Context(), m.GetOwner()), driver.ErrUnavailable, "pve2 is down")
	check.OK(t, r.tryLaunch(other))
	r.c.Mend()
	r.awaitGet(m, func(s *driverv1.State, _ error) bool { return s.GetId() == id })
}

func TestLostQuorumSaysSo(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	r.c.Set(func(f *pvecluster.Faults) { f.NoQuorum = true })
	check.Is(t, check.Err(r.Describe(t.Context())), driver.ErrUnavailable, "no quorum")
	check.Is(t, r.tryLaunch(m), driver.ErrUnavailable, "no quorum")
	check.Equal(t, len(r.c.Leftovers()), 0)
}

func TestAMissingPrivilegeIsNamed(t *testing.T) {
	r := newRig(t)
	m, seen := r.fromTemplate("vm", stock), r.Machine("a", "seen")
	r.c.Set(func(f *pvecluster.Faults) { f.Denied["VM.Clone"] = true })
	check.Is(t, r.tryLaunch(m), driver.ErrUnauthorized, "VM.Clone", "/vms/9000", pvecluster.TokenID)
	check.Equal(t, len(r.c.Leftovers()), 0)

	// The list leaves out what the token may not see.
	check.Equal(t, r.Create(seen).GetId() != "", true)
	r.c.Set(func(f *pvecluster.Faults) { f.Denied["VM.Audit"] = true })
	r.awaitGet(seen, func(_ *driverv1.State, err error) bool { return errors.Is(err, driver.ErrUnauthorized) })
	r.Reopen()
	check.Is(t, r.tryLaunch(seen), driver.ErrUnauthorized, "VM.Audit")
}

func TestStorageThatCannotHoldDisksIsRefused(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	m.Disks[0].StorageClass = "local"
	check.Is(t, r.tryLaunch(m), driver.ErrUnsupported, "disks[0].storage_class", "local is not for the content images")
	m.Disks[0].StorageClass, m.Disks[0].SizeBytes = "", 0
	r.c.Set(func(f *pvecluster.Faults) { f.Failing["qmcreate"] = "unable to create image: No space left on device" })
	check.Is(t, r.tryLaunch(m), driver.ErrExhausted)
	check.Equal(t, len(r.c.Leftovers()), 0)
}

func TestACloneInProgressIsNeitherAbsentNorMadeTwice(t *testing.T) {
	r := newRig(t)
	m := r.fromTemplate("vm", stock)
	r.c.Set(func(f *pvecluster.Faults) { f.Held["qmclone"] = true })
	ctx, leave := context.WithCancel(t.Context())
	var first sync.WaitGroup
	first.Go(func() { _, _ = r.Apply(ctx, m, driverv1.IfAbsent_IF_ABSENT_CREATE) })
	check.Eventually(t, "the locked VM", func() (bool, any) { return len(r.c.Leftovers()) > 0, nil })
	leave()
	first.Wait()
	for _, forgetful := range []bool{false, true} {
		if forgetful {
			r.options.DataDir = t.TempDir()
		}
		r.Reopen()
		check.Is(t, check.Err(r.Get(t.Context(), m.GetOwner())), driver.ErrUnderWay)
		check.Is(t, r.tryLaunch(m), driver.ErrUnderWay)
	}
	r.c.Mend()
	state := check.Must(r.Finish(func() (*driverv1.State, error) { return r.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE) }))(t)
	check.Equal(t, r.c.Settings(state.GetId())["serial0"], "socket")
	check.Equal(t, strings.Count(fmt.Sprint(r.c.Leftovers()), "VM "), 1)
}

func TestATicketIsRenewedAndAWrongLoginRefused(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.config.Login = driver.Secret{"username": []byte("drover@pve"), "password": []byte(pvecluster.Password)}
	})
	r.c.ExpireTickets()
	r.Launch(r.Machine("a", "vm"))
	good := r.config.Login
	r.config.Login = driver.Secret{"username": good["username"], "password": []byte("wrong")}
	r.Reopen()
	check.Is(t, check.Err(r.Describe(t.Context())), driver.ErrUnauthorized, "drover@pve")
	r.config.Login = good
}
