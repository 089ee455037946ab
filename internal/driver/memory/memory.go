// Package memory is a driver for tests, whose VMs are entries in a map. It passes drivertest, lets a test play the
// hypervisor's part, and is in no released program.
package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Driver implements driver.Driver and its Images, Networks, Adoption, Snapshots, Clones, Claims and Disks services. The zero value is an
// empty hypervisor. Close does nothing, so one Driver can stand for the same hypervisor across restarts of its user.
type Driver struct {
	transfer.NoFirmware

	feed driver.Feed

	mu sync.Mutex
	// vms is keyed by driver.Slot. others have no owner mark, or are copies of a VM that has.
	vms    map[string]*VM
	others []*VM
	images map[string]*driverv1.ImageRef
	claims map[string]*Claim
	// landings are by their IDs.
	landings map[string]*landing
	counter  int
	// pending is the work that is held, by driver.Slot.
	pending map[string]*work
	held    bool
}

// VM is one VM, as Tamper shows it.
type VM struct {
	Machine *driverv1.Machine
	// Booted is nil while the VM is off.
	Booted *driverv1.Machine
	// Starts counts power-ons.
	Starts int
	// Deaf makes the guest ignore requests to shut down.
	Deaf bool
	// Paused and Lost are reported as the cause of each, if they are not empty.
	Paused, Lost string

	// MovedTo is where it is, if that is not where its Machine put it.
	MovedTo *driverv1.Placement

	// Foreign are devices that someone has added.
	Foreign []string
	// Reconfiguring is reported as the task that is changing it.
	Reconfiguring string

	// Data stands for the content of its disks: snapshots save it, reverts restore it, and clones copy it.
	Data string
	// Reverts counts those that were carried out.
	Reverts int
	// NoAgent makes the guest one that is never ready, and can be neither quiesced nor cloned instantly.
	NoAgent bool
	// ClonedWith is the request that made the VM, if it is a clone.
	ClonedWith *driverv1.CloneSpec

	id, name string
	// sizes are by Volume.id, and so are floors, the sizes that a clone's disks came with.
	sizes, floors map[string]uint64
	adopted       bool
	arrived       map[string]*landing

	snapshots           []snapshot
	current, lastRevert string
	clone               *driverv1.CloneInfo
}

func (v *VM) state() *driverv1.State {
	state := &driverv1.State{
		Owner: v.Machine.GetOwner(), Id: v.id, Power: driverv1.Power_POWER_OFF, ImageName: v.Machine.GetDisks()[0].GetImageName(), Lost: v.Lost,
		Cpus: v.Machine.GetCpus(), MemoryMib: v.Machine.GetMemoryMib(), Gpus: v.Machine.GetGpus(), Media: driver.Media(v.Machine),
		Leases: driver.Leases(v.Machine, v.Booted), Foreign: v.Foreign, ConsoleUrl: "memory://" + v.id, ReconfigureTask: v.Reconfiguring,
		CurrentSnapshot: v.current, LastRevert: v.lastRevert, Clone: v.clone, Placement: cmp.Or(v.MovedTo, v.Machine.GetPlacement()),
		Details: map[string]string{driver.DetailSystemUUID: driver.UUIDOf(v.Machine).String()}, Fence: v.Machine.GetFence(),
	}
	for _, s := range v.snapshots {
		state.Snapshots = append(state.Snapshots, s.info)
	}
	if v.adopted {
		state.Adopted = v.Machine
	}
	if v.Booted == nil {
		return state
	}
	state.Power, state.BootId = driverv1.Power_POWER_ON, fmt.Sprintf("%s-boot-%d", v.id, v.Starts)
	if v.Paused != "" {
		state.Power, state.PowerCause = driverv1.Power_POWER_PAUSED, v.Paused
	}
	state.Cpus, state.MemoryMib, state.Gpus = v.Booted.GetCpus(), v.Booted.GetMemoryMib(), v.Booted.GetGpus()
	state.RestartFields = driver.RestartFields(v.Booted, v.Machine)
	state.GuestReady, state.Addresses = !v.NoAgent, []string{"192.0.2.15"}
	return state
}

func (v *VM) start() {
	if v.Paused = ""; v.Booted == nil {
		v.Booted = v.Machine
		v.Starts++
	}
}

// Tamper runs do on the VM with this namespace and name, as someone at the hypervisor would, and says if there is one.
func (d *Driver) Tamper(namespace, name string, do func(*VM)) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	v := d.vms[driver.Slot(&driverv1.Owner{Namespace: namespace, Name: name})]
	if v != nil {
		do(v)
		d.publish(v)
	}
	return v != nil
}

func (d *Driver) publish(v *VM) *driverv1.State {
	state := v.state()
	d.feed.Changed(state)
	return state
}

func (d *Driver) find(owner *driverv1.Owner) (*VM, error) {
	v := d.vms[driver.Slot(owner)]
	if v == nil {
		return nil, driver.CheckMark(owner, nil)
	}
	if err := driver.CheckMark(owner, v.Machine.GetOwner()); err != nil {
		return nil, err
	}
	for _, other := range d.others {
		if proto.Equal(other.Machine.GetOwner(), owner) {
			return nil, driver.Errorf(driver.ErrDuplicate, "the VMs %q and %q both have the owner mark", v.name, other.name)
		}
	}
	return v, nil
}

// Describe implements driver.Driver.
func (d *Driver) Describe(context.Context) (*driverv1.Info, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	memory := &driverv1.Share{Total: 1 << 50}
	for _, v := range d.vms {
		memory.Used += v.Booted.GetMemoryMib() << 20
	}
	return &driverv1.Info{
		Usage:   &driverv1.Usage{MemoryBytes: memory},
		Version: "memory",
		Capabilities: []driverv1.Capability{
			driverv1.Capability_CAPABILITY_IMAGES, driverv1.Capability_CAPABILITY_NETWORKS, driverv1.Capability_CAPABILITY_ADOPTION,
			driverv1.Capability_CAPABILITY_SNAPSHOTS, driverv1.Capability_CAPABILITY_MEMORY_SNAPSHOTS, driverv1.Capability_CAPABILITY_CLONES,
			driverv1.Capability_CAPABILITY_LINKED_CLONES, driverv1.Capability_CAPABILITY_INSTANT_CLONES, driverv1.Capability_CAPABILITY_SNAPSHOT_COPIES,
			driverv1.Capability_CAPABILITY_CLAIMS, driverv1.Capability_CAPABILITY_DISKS,
		},
		Hosts: []*driverv1.Host{{Name: "memory", Cpus: 1 << 10, MemoryMib: 1 << 30}},
	}, nil
}

// Check implements driver.Driver.
func (d *Driver) Check(_ context.Context, m *driverv1.Machine) (*driverv1.Findings, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.check(m), nil
}

func (d *Driver) check(m *driverv1.Machine) *driverv1.Findings {
	findings := &driverv1.Findings{}
	if m.GetCpus() == 0 {
		findings.Refusals = append(findings.Refusals, driver.Finding("cpus", "a VM needs a CPU"))
	}
	if len(m.GetDisks()) == 0 {
		findings.Refusals = append(findings.Refusals, driver.Finding("disks", "a VM needs a boot disk"))
	}
	if m.GetTuning().GetLatencySensitivity() != "" {
		findings.Hints = append(findings.Hints, driver.Finding("tuning.latency_sensitivity", "nothing runs here"))
	}
	if v, err := d.find(m.GetOwner()); err == nil {
		for i, disk := range m.GetDisks() {
			if size := disk.GetSizeBytes(); size != 0 && disk.GetClaim() == nil && max(size, v.floors[disk.GetId()]) < v.sizes[disk.GetId()] {
				findings.Refusals = append(findings.Refusals, driver.Shrink(i, size, v.sizes[disk.GetId()]))
			}
		}
	}
	return findings
}

// Apply implements driver.Driver.
func (d *Driver) Apply(_ context.Context, m *driverv1.Machine, ifAbsent driverv1.IfAbsent) (*driverv1.State, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v, err := d.find(m.GetOwner())
	absent := errors.Is(err, driver.ErrNotFound) && ifAbsent != driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED
	if err != nil && !absent {
		return nil, err
	}
	if err := cmp.Or(d.idle(m.GetOwner()), driver.Refuse(d.check(m))); err != nil {
		return nil, err
	}
	if err := d.claim(m); err != nil {
		return nil, err
	}
	if absent {
		v = d.newVM(m.GetDisplayName(), m)
		if landed := d.landings[m.GetDisks()[0].GetImageId()]; landed != nil {
			v.Data = strings.TrimRight(string(landed.data), "\x00")
		}
		v.arrived = map[string]*landing{}
		for _, disk := range m.GetDisks() {
			v.arrived[disk.GetId()] = d.landings[disk.GetImageId()]
		}
		d.keepVM(v)
	}
	v.Machine, v.Booted = shared(v.Machine, driver.Inherit(m, v.Machine)), shared(v.Booted, driver.WithPolicies(v.Booted, m))
	for _, disk := range m.GetDisks() {
		v.sizes[disk.GetId()] = max(v.sizes[disk.GetId()], disk.GetSizeBytes())
	}
	if absent && ifAbsent == driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START {
		v.start()
	}
	return d.publish(v), nil
}

// shared keeps one copy of a Machine that has not changed, as benchmarks weigh this driver with the manager.
func shared(old, next *driverv1.Machine) *driverv1.Machine {
	if proto.Equal(old, next) {
		return old
	}
	return next
}

func (d *Driver) newVM(name string, m *driverv1.Machine) *VM {
	d.counter++
	return &VM{id: fmt.Sprint("vm-", d.counter), name: name, Machine: m, sizes: map[string]uint64{}, floors: map[string]uint64{}}
}

func (d *Driver) keepVM(v *VM) {
	if d.vms == nil {
		d.vms = map[string]*VM{}
	}
	d.vms[driver.Slot(v.Machine.GetOwner())] = v
}

// SetPolicy implements driver.Networks.
func (d *Driver) SetPolicy(_ context.Context, owner *driverv1.Owner, network string, policy *driverv1.NicPolicy) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	v, err := d.find(owner)
	if err == nil {
		v.Machine, v.Booted = driver.WithPolicy(v.Machine, network, policy), driver.WithPolicy(v.Booted, network, policy)
	}
	return err
}

// Get implements driver.Driver.
func (d *Driver) Get(_ context.Context, owner *driverv1.Owner) (*driverv1.State, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v, err := d.find(owner)
	if err != nil {
		return nil, err
	}
	return v.state(), nil
}

// List implements driver.Driver.
func (d *Driver) List(context.Context) ([]*driverv1.State, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var states []*driverv1.State
	for _, v := range d.vms {
		states = append(states, v.state())
	}
	return states, nil
}

// Watch implements driver.Driver.
func (d *Driver) Watch(ctx context.Context, send func(*driverv1.Event) error) error {
	return d.feed.Watch(ctx, send)
}

// SetPower implements driver.Driver.
func (d *Driver) SetPower(_ context.Context, owner *driverv1.Owner, action driverv1.PowerAction) (*driverv1.State, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v, err := d.find(owner)
	if err != nil {
		return nil, err
	}
	switch action {
	case driverv1.PowerAction_POWER_ACTION_START:
		v.start()
	case driverv1.PowerAction_POWER_ACTION_STOP:
		v.Booted = nil
	case driverv1.PowerAction_POWER_ACTION_SHUTDOWN:
		if !v.Deaf {
			v.Booted = nil
		}
	default:
		return nil, driver.Errorf(driver.ErrInvalid, "%v is not a power action", action)
	}
	return d.publish(v), nil
}

// Delete implements driver.Driver.
func (d *Driver) Delete(_ context.Context, owner *driverv1.Owner) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, err := d.find(owner); err != nil && !errors.Is(err, driver.ErrNotFound) {
		return err
	}
	if err := d.idle(owner); errors.Is(err, driver.ErrNotOurs) {
		return err
	}
	delete(d.pending, driver.Slot(owner))
	delete(d.vms, driver.Slot(owner))
	d.feed.Gone(owner)
	return nil
}

// Close implements driver.Driver.
func (*Driver) Close() error { return nil }
