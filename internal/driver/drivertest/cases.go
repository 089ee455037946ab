package drivertest

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"sync"
	"testing/iotest"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const (
	on  = driverv1.Power_POWER_ON
	off = driverv1.Power_POWER_OFF
)

var cases = []struct {
	name string
	run  func(*Rig)
}{
	{"describes itself", describes},
	{"its inventory agrees with itself, and with where VMs go", takesInventory},
	{"an absent VM is not found and not made", absent},
	{"repeated and parallel creates make one VM", createsOnce},
	{"a refused Machine leaves nothing", refuses},
	{"another ID touches nothing", checksTheMark},
	{"one name in two namespaces is two VMs", keepsNamespacesApart},
	{"power actions can be repeated", powers},
	{"changes wait for a restart", defersChanges},
	{"a disk never shrinks", refusesShrinking},
	{"a network's rules change at once, and its addresses are held until a restart", leases},
	{"the watch gives all VMs and then changes", watches},
	{"VMs outlive the driver", outlives},
	{"an image is uploaded, listed and released", keepsImages},
	{"a guest answers and shuts down", runsAGuest},
}

func describes(r *Rig) {
	info := check.Must(r.Describe(r.Context()))(r)
	check.That(r, info.GetVersion() != "" && len(info.GetHosts()) > 0, "no version or no host in %v", info)
	memory := info.GetUsage().GetMemoryBytes()
	check.That(r, memory.GetTotal() > 0 && memory.GetUsed() <= memory.GetTotal(), "the load is %v", info.GetUsage())
	for _, host := range info.GetHosts() {
		check.That(r, host.GetName() != "" && host.GetCpus() > 0 && host.GetMemoryMib() > 0, "the host %v has no capacity", host)
	}
}

func absent(r *Rig) {
	m := r.Machine("a", "vm")
	check.Is(r, check.Err(r.Submit(m, driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED)), driver.ErrNotFound)
	check.Is(r, check.Err(r.SetPower(r.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)), driver.ErrNotFound)
	check.OK(r, r.remove(m))
	check.Equal(r, len(check.Must(r.Check(r.Context(), m))(r).GetRefusals()), 0)
	check.Is(r, check.Err(r.Get(r.Context(), m.GetOwner())), driver.ErrNotFound)

	m.Owner.Id = ""
	check.Is(r, check.Err(r.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE)), driver.ErrInvalid)
}

func createsOnce(r *Rig) {
	m := r.Machine("a", "vm")
	var (
		creates sync.WaitGroup
		errs    [4]error
	)
	for i := range errs {
		creates.Go(func() { errs[i] = r.tryCreate(m) })
	}
	creates.Wait()
	check.OK(r, errors.Join(errs[:]...))
	state := r.State(m)
	check.That(r, state.GetId() != "", "the VM has no ID")
	check.Equal(r, state.GetOwner(), m.GetOwner())
	check.Equal(r, state.GetImageName(), "default/tiny")
	check.Equal(r, state.GetPower(), off)
	check.Equal(r, r.Launch(m), state)
	check.Equal(r, check.Must(r.List(r.Context()))(r), []*driverv1.State{state})
}

func refuses(r *Rig) {
	m := r.Machine("a", "vm")
	m.Cpus = 0
	refusals := check.Must(r.Check(r.Context(), m))(r).GetRefusals()
	check.That(r, len(refusals) == 1 && refusals[0].GetField() == "cpus", "the refusals are %v", refusals)
	check.Is(r, check.Err(r.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START)), driver.ErrUnsupported, "cpus")
	check.Is(r, check.Err(r.Get(r.Context(), m.GetOwner())), driver.ErrNotFound)
}

func checksTheMark(r *Rig) {
	ours, theirs := r.Machine("a", "vm"), r.Machine("a", "vm")
	before := r.Create(theirs)
	ours.Cpus = 2
	for _, err := range r.everyCall(ours) {
		check.Is(r, err, driver.ErrNotOurs, theirs.GetOwner().GetId())
	}
	check.Equal(r, check.Must(r.List(r.Context()))(r), []*driverv1.State{before})
}

func keepsNamespacesApart(r *Rig) {
	// The last two also have one display name.
	machines := []*driverv1.Machine{r.Machine("a", "vm"), r.Machine("b", "vm"), r.Machine("c", "vm.b"), r.Machine("b.c", "vm")}
	ids := map[string]bool{}
	for _, m := range machines {
		ids[r.Create(m).GetId()] = true
	}
	check.Equal(r, len(ids), len(machines))
	check.OK(r, r.remove(machines[0]))
	check.OK(r, r.remove(machines[0]))
	for _, m := range machines[1:] {
		check.Equal(r, r.State(m).GetLost(), "")
	}
}

func powers(r *Rig) {
	m := r.Machine("a", "vm")
	first := r.Launch(m)
	check.That(r, first.GetPower() == on && first.GetBootId() != "", "after a launch the state is %v", first)
	check.Equal(r, r.Start(m).GetBootId(), first.GetBootId())
	for range 2 {
		stopped := r.Stop(m)
		check.That(r, stopped.GetPower() == off && stopped.GetBootId() == "" && stopped.GetPowerCause() == "", "after a stop the state is %v", stopped)
	}
	check.Equal(r, check.Must(r.SetPower(r.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_SHUTDOWN))(r).GetPower(), off)
	second := r.Start(m)
	check.That(r, second.GetPower() == on && second.GetBootId() != first.GetBootId(), "after a second start the state is %v", second)
	check.Is(r, check.Err(r.SetPower(r.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_UNSPECIFIED)), driver.ErrInvalid)
}

func defersChanges(r *Rig) {
	m := r.Machine("a", "vm")
	bootID := r.Launch(m).GetBootId()
	m.MemoryMib = 320
	state := r.Update(m)
	check.Equal(r, state.GetBootId(), bootID)
	check.Equal(r, state.GetMemoryMib(), 256)
	check.Equal(r, state.GetRestartFields(), []string{"memory_mib"})
	r.Stop(m)
	state = r.Start(m)
	check.Equal(r, state.GetMemoryMib(), 320)
	check.Equal(r, len(state.GetRestartFields()), 0)
}

func refusesShrinking(r *Rig) {
	m := r.Machine("a", "vm")
	AddDisk(m, "data", 2<<30)
	r.Create(m)
	m.Disks[1].SizeBytes = 1 << 30
	refusals := check.Must(r.Check(r.Context(), m))(r).GetRefusals()
	check.That(r, len(refusals) == 1 && refusals[0].GetField() == "disks[1].size_bytes", "the refusals are %v", refusals)
	check.Is(r, check.Err(r.Submit(m, driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED)), driver.ErrUnsupported, "shrink")
}

func watches(r *Rig) {
	old, young := r.Machine("a", "old"), r.Machine("a", "young")
	want := []*driverv1.Event{{Kind: &driverv1.Event_Changed{Changed: r.Create(old)}}, {Kind: &driverv1.Event_Synced{Synced: true}}}
	events := r.Events()
	expect := func(more ...*driverv1.Event) {
		r.Helper()
		want = append(want, more...)
		check.Eventually(r, "the events", func() (bool, any) {
			got := slices.DeleteFunc(events(), func(e *driverv1.Event) bool { return e.GetImage() != nil })
			return slices.EqualFunc(got, want, func(a, b *driverv1.Event) bool { return proto.Equal(a, b) }), got
		})
	}
	expect()
	// Neither of these changes anything, so neither may be reported.
	r.Update(old)
	r.Stop(old)
	expect(&driverv1.Event{Kind: &driverv1.Event_Changed{Changed: r.Create(young)}})
	check.OK(r, r.remove(old))
	expect(&driverv1.Event{Kind: &driverv1.Event_Gone{Gone: old.GetOwner()}})
}

func outlives(r *Rig) {
	running, stopped := r.Machine("a", "running"), r.Machine("a", "stopped")
	launched, created := r.Launch(running), r.Create(stopped)
	r.Reopen()
	found := r.State(running)
	check.That(r, found.GetPower() == on && found.GetId() == launched.GetId() && found.GetBootId() == launched.GetBootId(),
		"launched %v and found %v", launched, found)
	check.Equal(r, lasting(r.State(stopped)), lasting(created))
	check.Equal(r, r.Stop(running).GetPower(), off)
}

func keepsImages(r *Rig) {
	content := bytes.Repeat([]byte("sector.\n"), 1<<19)
	image, images := Upload("mine", content), r.Images()
	listed := func() bool {
		return slices.ContainsFunc(check.Must(images.ListImages(r.Context()))(r), func(ref *driverv1.ImageRef) bool { return proto.Equal(ref, image.GetRef()) })
	}
	check.Is(r, images.UploadImage(r.Context(), image, bytes.NewReader(content[512:])), driver.ErrInvalid, "checksum")
	check.Fails(r, images.UploadImage(r.Context(), image, io.MultiReader(bytes.NewReader(content[:1<<20]), iotest.ErrReader(io.ErrClosedPipe))))
	check.Eventually(r, "the end of the broken upload", func() (bool, any) {
		state, err := images.PrepareImage(r.Context(), image)
		return errors.Is(err, driver.ErrNotFound), state
	})
	r.Upload("mine", content)
	check.That(r, listed(), "the image is not listed")

	// A VM keeps its disk when the image that it was made from goes.
	m := r.Machine("a", "vm")
	r.Create(m)
	check.OK(r, images.ReleaseImages(r.Context(), check.Must(images.ListImages(r.Context()))(r)))
	check.That(r, !listed(), "the image is still listed")
	check.Is(r, check.Err(images.PrepareImage(r.Context(), image)), driver.ErrNotFound)
	check.Equal(r, r.Start(m).GetLost(), "")
}

func runsAGuest(r *Rig) {
	m := r.Machine("a", "vm")
	r.Launch(m)
	booted := r.AwaitGuest(m)
	r.Reopen()
	check.Equal(r, lasting(r.State(m)), lasting(booted))

	if r.Can(driverv1.Capability_CAPABILITY_METERS) {
		measures(r, m)
	}
	if !r.hypervisor.SimulatedGuest {
		streams(r, m)
		if id := booted.GetDetails()[driver.DetailSystemUUID]; r.Can(driverv1.Capability_CAPABILITY_GUEST) && !r.hypervisor.NoFirmware {
			check.Equal(r, r.Shell(m, "cat /sys/class/dmi/id/product_uuid"), id)
		}
	}

	// A guest that has only just started may not be listening for the request yet.
	check.Eventually(r, "the shutdown", func() (bool, any) {
		state := check.Must(r.SetPower(r.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_SHUTDOWN))(r)
		return state.GetPower() == off, state
	})
	state := r.State(m)
	check.That(r, !state.GetGuestReady() && len(state.GetAddresses()) == 0, "a VM that is off has the state %v", state)
}

func leases(r *Rig) {
	if !r.Can(driverv1.Capability_CAPABILITY_NETWORKS) {
		return
	}
	m := r.Machine("a", "vm")
	join(m, "192.0.2.2")
	nic := m.GetNics()[0]
	nic.Network.HostAccess = nic.GetNetwork().GetHostAccess() || r.hypervisor.HomeNetworks
	if name := r.hypervisor.Network; name != "" {
		nic.Network.Existing, nic.Network.Gateways = name, nil
	}
	lease := func(address string) *driverv1.Lease {
		return &driverv1.Lease{Nic: "default", Network: "a/n", Addresses: []string{address}}
	}
	check.Equal(r, r.Launch(m).GetLeases(), []*driverv1.Lease{lease("192.0.2.2")})
	nic.Policy = &driverv1.NicPolicy{DefaultVerdict: driverv1.Verdict_VERDICT_DROP}
	check.Equal(r, r.Update(m).GetRestartFields(), nil)
	networks := check.Must(driver.Service[driver.Networks](r.Driver))(r)
	check.OK(r, networks.SetPolicy(r.Context(), m.GetOwner(), "a/n", &driverv1.NicPolicy{EgressBps: 8000}))
	check.Equal(r, r.State(m).GetRestartFields(), nil)
	check.Is(r, networks.SetPolicy(r.Context(), r.Machine("a", "vm").GetOwner(), "a/n", nil), driver.ErrNotOurs)

	nic.Ip.Addresses = []string{"192.0.2.3/24"}
	state := r.Update(m)
	check.Equal(r, state.GetRestartFields(), []string{"nics"})
	check.Equal(r, state.GetLeases(), []*driverv1.Lease{lease("192.0.2.3"), lease("192.0.2.2")})
	check.Equal(r, r.Stop(m).GetLeases(), []*driverv1.Lease{lease("192.0.2.3")})
}

// lasting leaves out what a driver need not remember when it is restarted.
func lasting(state *driverv1.State) *driverv1.State {
	state = proto.CloneOf(state)
	state.LastTask = ""
	return state
}
