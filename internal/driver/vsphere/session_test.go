package vsphere_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
	testclock "k8s.io/utils/clock/testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/sim/vcenter"
)

func withFakeClock(clock **testclock.FakeClock) func(*rig) {
	return func(r *rig) {
		*clock = testclock.NewFakeClock(time.Now())
		r.options.Clock = *clock
	}
}

func TestAWrongConfigOpensNothing(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*driver.Config){
		"https://HOST":          func(c *driver.Config) { c.Endpoint = "http://127.0.0.1:1" },
		"login in the Secret":   func(c *driver.Config) { c.Endpoint = "https://me:hunter2@127.0.0.1:1" },
		"https://HOST/sdk":      func(c *driver.Config) { c.Endpoint = "https://127.0.0.1:1/ui" },
		"Drover's own host":     func(c *driver.Config) { c.HostAccess = false },
		"username and password": func(c *driver.Config) { delete(c.Login, "password") },
		"no certificate":        func(c *driver.Config) { c.CA = []byte("text") },
	} {
		config := configFor(&vcenter.VCenter{URL: "https://127.0.0.1:1"})
		spoil(&config)
		_, err := vsphere.Opener(vsphere.Options{DataDir: t.TempDir()})(t.Context(), config)
		check.Is(t, err, driver.ErrInvalid, want)
		check.That(t, !strings.Contains(err.Error(), "hunter2"), "the error quotes the password: %v", err)
	}
}

func TestANameForLoopbackIsNotDialledForATenant(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.config.HostAccess, r.config.Endpoint = false, strings.Replace(r.v.URL, "127.0.0.1", "localhost", 1)
	})
	check.Is(t, check.Err(r.Describe(t.Context())), driver.ErrUnavailable, "Drover's own host")
	check.Equal(t, r.v.Counts()["Login"], 0)
}

func TestAnUnknownAuthorityIsNamed(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.CA = nil })
	check.Is(t, check.Err(r.Get(t.Context(), r.machine("vm").GetOwner())), driver.ErrUnavailable, "unknown authority", "caBundleRef")
	check.Equal(t, r.v.Counts()["Login"], 0)
	r.config.InsecureSkipVerify = true
	r.reopen()
	check.Must(r.Describe(t.Context()))(t)
}

func TestAWrongPasswordIsTriedOnceInAWhile(t *testing.T) {
	var clock *testclock.FakeClock
	r := newRig(t, withFakeClock(&clock), func(r *rig) { r.v.SetPassword("changed") })
	for range 5 {
		err := check.Err(r.Describe(t.Context()))
		check.Is(t, err, driver.ErrUnauthorized, "refuses the login")
		check.That(t, !strings.Contains(err.Error(), vcenter.Password), "the error quotes the password: %v", err)
		check.Is(t, check.Err(r.submit(r.machine("vm"), create)), driver.ErrUnauthorized)
	}
	check.Equal(t, r.v.Counts()["Login"], 1)
	r.v.SetPassword(vcenter.Password)
	clock.Step(3 * time.Minute)
	check.Eventually(t, "the next login", func() (bool, any) {
		_, err := r.Describe(t.Context())
		return err == nil, err
	})
	check.Equal(t, r.v.Counts()["Login"], 2)
}

func TestAnExpiredSessionCostsOneLoginAndNoCall(t *testing.T) {
	r := newRig(t)
	check.Must(r.Describe(t.Context()))(t)
	check.OK(t, r.v.ExpireSessions())
	var (
		calls sync.WaitGroup
		errs  [6]error
	)
	for i := range errs {
		calls.Go(func() {
			if i == 0 {
				_, errs[i] = r.Describe(t.Context())
			} else {
				errs[i] = r.Delete(t.Context(), r.machine(fmt.Sprint("vm", i)).GetOwner())
			}
		})
	}
	calls.Wait()
	check.OK(t, errors.Join(errs[:]...))
	check.Equal(t, r.v.Counts()["Login"], 2)
	check.Equal(t, len(r.v.Sessions()), 1)
	check.OK(t, r.Close())
	check.Equal(t, len(r.v.Sessions()), 0)
}

func TestABrokenConnectionLeavesNoSessionOrCollectorBehind(t *testing.T) {
	var link *host.Relay
	r := newRig(t, func(r *rig) {
		link = host.NewRelay(t, "tcp", r.v.Address)
		r.config.Endpoint = "https://" + link.Address
	})
	for range 3 {
		check.Eventually(t, "the connection", func() (bool, any) {
			_, err := r.Describe(t.Context())
			return err == nil, err
		})
		check.Equal(t, []int{r.v.Counts()["Login"], r.v.Collectors()}, []int{1, 1})
		link.Cut()
		check.Is(t, check.Err(r.Describe(t.Context())), driver.ErrUnavailable)
		link.Mend()
	}
}

func TestASilentVCenterIsGivenUpAfterTheTimeout(t *testing.T) {
	var link *host.Relay
	r := newRig(t, func(r *rig) {
		link = host.NewRelay(t, "tcp", r.v.Address)
		r.config.Endpoint, r.config.Connections.Timeout = "https://"+link.Address, time.Second
	})
	m := r.machine("vm")
	check.Fails(t, r.awaitError(m, driver.ErrNotFound), "no VM")
	link.Freeze()
	defer link.Cut()
	check.Is(t, check.Err(r.Describe(t.Context())), driver.ErrUnavailable, "cannot be reached")
	check.Is(t, check.Err(r.Get(t.Context(), m.GetOwner())), driver.ErrUnavailable)
}

func TestDescribeGivesHostsAndUsage(t *testing.T) {
	r := newRig(t)
	info := check.Must(r.Describe(t.Context()))(t)
	check.Contains(t, info.GetVersion(), "vCenter Server 8")
	check.Equal(t, info.GetCapabilities(), vsphere.Capabilities())
	check.Equal(t, len(info.GetHosts()), len(vcenter.Hosts))
	usage := info.GetUsage()
	for _, share := range []*driverv1.Share{usage.GetCpuMhz(), usage.GetMemoryBytes(), usage.GetStorageBytes()} {
		check.That(t, share.GetUsed() > 0 && share.GetUsed() <= share.GetTotal(), "the usage is %v", usage)
	}
	r.v.Forget()
	check.Must(r.Describe(t.Context()))(t)
	check.Equal(t, r.v.Counts()["RetrievePropertiesEx"], 1)
}

// asked are the requests but the long poll.
func (r *rig) asked() map[string]int {
	counts := r.v.Counts()
	delete(counts, "WaitForUpdatesEx")
	return counts
}

func TestACreateIsOneCallAndAskingIsNone(t *testing.T) {
	r := newRig(t)
	template := templateImage(vcenter.Template)
	check.Equal(t, r.prepare(template).GetId(), r.image)
	const vms = 8
	r.v.Forget()
	var machines []*driverv1.Machine
	for i := range vms {
		machines = append(machines, r.machine(fmt.Sprint("vm", i)))
		state := r.apply(machines[i], launch)
		check.That(t, state.GetPower() == driverv1.Power_POWER_ON && state.GetLastTask() != "", "after a launch the state is %v", state)
		r.await(machines[i], "the guest", (*driverv1.State).GetGuestReady)
	}
	check.Equal(t, r.asked(), map[string]int{"CloneVM_Task": vms})
	check.That(t, len(r.v.Requests()) <= 6*vms, "%d creates took %v", vms, r.v.Counts())

	r.v.Forget()
	for _, m := range machines {
		check.Must(r.Check(t.Context(), m))(t)
		r.apply(m, launch)
		r.power(m, driverv1.PowerAction_POWER_ACTION_START)
	}
	check.Equal(t, len(check.Must(r.List(t.Context()))(t)), vms)
	check.Equal(t, r.prepare(template).GetId(), r.image)
	check.Equal(t, r.asked(), map[string]int{})
	check.That(t, len(r.v.Requests()) <= 1, "an idle driver sent %v", r.v.Counts())
}

// outlast runs a call whose task is held, until its patience is out.
func (r *rig) outlast(clock *testclock.FakeClock, method string, call func() error) {
	r.Helper()
	ended := make(chan error, 1)
	go func() { ended <- call() }()
	check.Eventually(r.T, method, func() (bool, any) { return r.v.Held() > 0, r.v.Counts() })
	clock.Step(driver.JobPatience)
	check.Is(r, <-ended, driver.ErrUnderWay)
}

func TestASlowCloneIsFoundAgainAfterARestart(t *testing.T) {
	var clock *testclock.FakeClock
	r := newRig(t, withFakeClock(&clock))
	m, release := r.machine("vm"), r.v.Hold("CloneVM_Task")
	r.outlast(clock, "CloneVM_Task", func() error { return check.Err(r.submit(m, launch)) })
	r.catchUp()
	for range 2 {
		// An absence would let the object go, and the VM arrive with nobody to delete it.
		for _, err := range []error{check.Err(r.submit(m, launch)), check.Err(r.Get(t.Context(), m.GetOwner())), r.Delete(t.Context(), m.GetOwner())} {
			check.Is(t, err, driver.ErrUnderWay)
		}
		r.reopen()
	}
	release()
	r.await(m, "the VM", (*driverv1.State).GetGuestReady)
	r.apply(m, launch)
	check.Equal(t, r.v.Counts()["CloneVM_Task"], 1)
}

func TestAVMThatCannotStartIsRemovedEvenAfterItsCallerHasGone(t *testing.T) {
	var clock *testclock.FakeClock
	r := newRig(t, withFakeClock(&clock))
	m, release := r.machine("vm"), r.v.Hold("CloneVM_Task")
	r.v.FailNext("PowerOnVM_Task", &types.InsufficientMemoryResourcesFault{})
	r.outlast(clock, "CloneVM_Task", func() error { return check.Err(r.submit(m, launch)) })
	release()
	var err error
	check.Eventually(t, "the failure", func() (bool, any) {
		check.Equal(t, len(check.Must(r.List(t.Context()))(t)), 0)
		_, err = r.submit(m, existing)
		return !errors.Is(err, driver.ErrUnderWay), err
	})
	check.Is(t, err, driver.ErrExhausted, "create the VM")
	check.Equal(t, r.operator.Leftovers(), nil)
}

func TestASlowReconfigureShowsItsTask(t *testing.T) {
	var clock *testclock.FakeClock
	r := newRig(t, withFakeClock(&clock))
	m := r.machine("vm")
	r.apply(m, create)
	release := r.v.Hold("ReconfigVM_Task")
	m.Cpus = 2
	r.outlast(clock, "ReconfigVM_Task", func() error { return check.Err(r.submit(m, existing)) })
	r.reopen()
	state := r.await(m, "the task", func(s *driverv1.State) bool { return s.GetReconfigureTask() != "" })
	check.Equal(t, state.GetLastTask(), state.GetReconfigureTask())
	release()
	state = r.apply(m, existing)
	check.That(t, state.GetCpus() == 2 && state.GetReconfigureTask() == "", "the state is %v", state)
	check.Equal(t, r.v.Counts()["ReconfigVM_Task"], 1)
}

func TestAMissingPrivilegeIsNamed(t *testing.T) {
	r := newRig(t)
	r.v.FailNext("CloneVM_Task", &types.NoPermission{PrivilegeId: "Datastore.AllocateSpace"})
	check.Fails(t, check.Err(r.submit(r.machine("vm"), create)), "needs the privilege Datastore.AllocateSpace")
}

func TestAVMThatCannotBeReadIsNotAbsent(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	id := r.apply(m, create).GetId()
	var config *types.VirtualMachineConfigInfo
	check.OK(t, vcenter.Edit(r.v, id, func(vm *simulator.VirtualMachine) {
		config, vm.Config, vm.Runtime.ConnectionState = vm.Config, nil, types.VirtualMachineConnectionStateInaccessible
	}))
	for range 2 {
		check.Fails(t, r.awaitError(m, driver.ErrUnavailable), "inaccessible")
		check.Is(t, check.Err(r.submit(m, create)), driver.ErrUnavailable)
		check.Is(t, r.Delete(t.Context(), m.GetOwner()), driver.ErrUnavailable)
		r.reopen()
	}
	check.Is(t, check.Err(r.Get(t.Context(), r.machine("other").GetOwner())), driver.ErrNotFound)

	check.OK(t, vcenter.Edit(r.v, id, func(vm *simulator.VirtualMachine) {
		vm.Config, vm.Runtime.ConnectionState = config, types.VirtualMachineConnectionStateDisconnected
	}))
	check.Eventually(t, "the mark", func() (bool, any) {
		states := check.Must(r.List(t.Context()))(t)
		return len(states) == 1 && strings.Contains(states[0].GetDetails()["problem"], "disconnected"), states
	})
	check.Is(t, r.Delete(t.Context(), m.GetOwner()), driver.ErrUnavailable, "disconnected")
	check.OK(t, vcenter.Edit(r.v, id, func(vm *simulator.VirtualMachine) {
		vm.Runtime.ConnectionState = types.VirtualMachineConnectionStateConnected
	}))
	r.await(m, "its return", func(s *driverv1.State) bool { return s.GetId() == id })
}

func TestABlankVMThatCannotStartLeavesNothing(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	m.Disks[0], m.BootOrder = &driverv1.Volume{Id: "boot"}, []driverv1.BootDevice{driverv1.BootDevice_BOOT_DEVICE_NETWORK}
	check.Is(t, check.Err(r.submit(m, launch)), driver.ErrInvalid, "needs a size")
	m.Disks[0].SizeBytes = gib
	r.v.FailNext("PowerOnVM_Task", &types.InsufficientCpuResourcesFault{})
	check.Is(t, check.Err(r.submit(m, launch)), driver.ErrExhausted, "power the VM on")
	check.Equal(t, r.operator.Leftovers(), nil)
}

func TestTheProvidersRateAndTurnsBoundEveryRequestButThePoll(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.Connections.Max = 1 })
	check.Equal(t, r.apply(r.machine("vm"), launch).GetPower(), driverv1.Power_POWER_ON)

	// After the burst there is a request each second, and none is waited for whose turn is beyond its deadline.
	r.config.Connections.QPS, r.config.Connections.Burst = 1, 10
	r.reopen()
	check.Must(r.Describe(t.Context()))(t)
	check.Eventually(t, "the limit", func() (bool, any) {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		_, err := r.Describe(ctx)
		return errors.Is(err, driver.ErrBusy), err
	})
}

// Two managers overlap for a moment when the leader changes, and a request can arrive late.
func TestTwoClonesForOneVMMakeOne(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	other := check.Must(vsphere.Open(t.Context(), vsphere.Options{DataDir: t.TempDir()}, r.config))(t)
	defer func() { check.OK(t, other.Close()) }()
	check.Must(other.Describe(t.Context()))(t)
	r.catchUp()
	release, ended := r.v.Hold("CloneVM_Task"), make(chan error, 2)
	for _, d := range []*vsphere.Driver{r.Driver, other} {
		go func() { ended <- check.Err(d.Apply(t.Context(), m, launch)) }()
	}
	check.Eventually(t, "both requests", func() (bool, any) { return r.v.Counts()["CloneVM_Task"] == 2, r.v.Counts() })
	release()
	check.Is(t, errors.Join(<-ended, <-ended), driver.ErrUnderWay)
	r.await(m, "the VM", (*driverv1.State).GetGuestReady)
	check.Equal(t, r.v.Counts()["CloneVM_Task"], 2)
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.Equal(t, r.operator.Leftovers(), nil)
}
