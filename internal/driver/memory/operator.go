package memory

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Discover implements driver.Adoption.
func (d *Driver) Discover(_ context.Context, id string) (all []*driverv1.Found, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, v := range d.others {
		if v.Machine.GetOwner() == nil && (id == "" || id == v.id) {
			found := &driverv1.Found{Id: v.id, Name: v.name, Power: driverv1.Power_POWER_OFF, Machine: v.Machine}
			if all = append(all, found); v.Booted != nil {
				found.Power = driverv1.Power_POWER_ON
			}
		}
	}
	return all, nil
}

// Adopt implements driver.Adoption.
func (d *Driver) Adopt(_ context.Context, id, name string, m *driverv1.Machine) (*driverv1.State, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v, holder := d.byID(id), d.vms[driver.Slot(m.GetOwner())]
	switch {
	case v == nil || v.name != name:
		return nil, driver.Errorf(driver.ErrNotFound, "no VM has the ID %q and the name %q", id, name)
	case proto.Equal(v.Machine.GetOwner(), m.GetOwner()):
		return v.state(), nil
	case v.Machine.GetOwner() != nil || holder != nil:
		return nil, driver.Errorf(driver.ErrNotOurs, "the VM has another owner, or the owner another VM")
	}
	if err := d.idle(m.GetOwner()); err != nil {
		return nil, err
	}
	d.others = slices.DeleteFunc(d.others, func(other *VM) bool { return other == v })
	if v.Machine, v.adopted = m, true; v.Booted != nil {
		v.Booted = m
	}
	d.keepVM(v)
	return d.publish(v), nil
}

func (d *Driver) all() []*VM { return slices.AppendSeq(slices.Clone(d.others), maps.Values(d.vms)) }

func (d *Driver) byID(id string) *VM {
	for _, v := range d.all() {
		if v.id == id {
			return v
		}
	}
	return nil
}

// Operator is someone at the hypervisor, as drivertest.Operator describes.
type Operator struct{ *Driver }

func (o Operator) edit(id string, do func(*VM)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	v := o.byID(id)
	if do(v); o.vms[driver.Slot(v.Machine.GetOwner())] == v {
		o.publish(v)
	}
}

// Add makes a VM of m, which is like a Found's.
func (o Operator) Add(name string, m *driverv1.Machine) (id string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	v := o.newVM(name, m)
	o.others = append(o.others, v)
	return v.id
}

// Create implements drivertest.Operator.
func (o Operator) Create(name string) string {
	return o.Add(name, &driverv1.Machine{
		Cpus: 1, MemoryMib: 256, Disks: []*driverv1.Volume{{SizeBytes: 1 << 30}},
		Nics: []*driverv1.Nic{{Mac: "00:50:56:00:00:01", Network: &driverv1.Network{Existing: "lan"}}},
	})
}

// Copy implements drivertest.Operator.
func (o Operator) Copy(id, name string) string {
	var m *driverv1.Machine
	o.edit(id, func(v *VM) { m = v.Machine })
	return o.Add(name, m)
}

// Rename implements drivertest.Operator.
func (o Operator) Rename(id, name string) { o.edit(id, func(v *VM) { v.name = name }) }

// Write sets what a VM's disks hold.
func (o Operator) Write(id, data string) { o.edit(id, func(v *VM) { v.Data = data }) }

// SetPower implements drivertest.Operator.
func (o Operator) SetPower(id string, on bool) {
	o.edit(id, func(v *VM) {
		if on {
			v.start()
		} else {
			v.Booted = nil
		}
	})
}

// Remove implements drivertest.Operator.
func (o Operator) Remove(id string) {
	o.edit(id, func(v *VM) {
		o.others = slices.DeleteFunc(o.others, func(other *VM) bool { return other == v })
		if slot := driver.Slot(v.Machine.GetOwner()); o.vms[slot] == v {
			delete(o.vms, slot)
			delete(o.pending, slot)
			o.feed.Gone(v.Machine.GetOwner())
		}
	})
}

// AttachDisk implements drivertest.Operator. No disk has data here, so none can lose it.
func (o Operator) AttachDisk(id string) func() bool {
	o.edit(id, func(v *VM) { v.Foreign = append(v.Foreign, "a disk") })
	return func() bool { return true }
}

// Hardware implements drivertest.Operator.
func (o Operator) Hardware(id string) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	v := o.byID(id)
	if v == nil {
		return ""
	}
	m := v.Machine
	text := fmt.Sprint(v.name, m.GetCpus(), m.GetMemoryMib(), len(m.GetDisks()), m.GetCloudInit() != nil, v.Booted != nil, v.Starts)
	for _, nic := range m.GetNics() {
		text += " " + nic.GetMac()
	}
	return text
}

// Leftovers implements drivertest.Operator.
func (o Operator) Leftovers() (names []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, v := range o.all() {
		names = append(names, v.name)
	}
	for _, c := range o.claims {
		names = append(names, c.mark.GetName())
	}
	for _, w := range o.pending {
		names = append(names, w.progress.GetTask())
	}
	return names
}
