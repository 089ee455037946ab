package qemu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/hostnet/port"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

func (d *Driver) launch(r *record, kvm bool) launch {
	return launch{
		record: r, kvm: kvm, restrictNetwork: d.options.RestrictNetwork, volumes: map[string]*disk.Volume{},
		tap: d.network.Tap, vhost: kvm && unix.Access("/dev/vhost-net", unix.R_OK|unix.W_OK) == nil,
	}
}

// ports are those that a QEMU has, or is about to get.
func (b *boot) ports() []port.Port { return portsOf(b.Machine.Machine, b.Ports, b.Restricted) }

func (b *boot) macs() (macs []string) {
	for _, nic := range b.Machine.GetNics() {
		macs = append(macs, nic.GetMac())
	}
	return macs
}

// attach may be repeated. After a failure, some ports may be attached.
func (d *Driver) attach(ctx context.Context, b *boot) (err error) {
	<-d.resumed
	for _, p := range b.ports() {
		if attachErr := d.network.Attach(ctx, p); attachErr != nil {
			err = errors.Join(err, fmt.Errorf("the NIC %s cannot be plugged in: %w", p.Nic.GetName(), attachErr))
		}
	}
	return err
}

// detach has nobody to tell of a failure. What it leaves carries no packets, and goes when the driver is next opened.
func (d *Driver) detach(ports []port.Port) {
	<-d.resumed
	ctx, cancel := context.WithTimeout(context.WithoutCancel(d.life), flushTime)
	defer cancel()
	for _, p := range ports {
		if err := d.network.Detach(ctx, p); err != nil {
			klog.ErrorS(err, "Cannot unplug a NIC", "vm", klog.KRef(p.Owner.GetNamespace(), p.Owner.GetName()))
		}
	}
}

// resumeNetworks removes the ports of VMs that have stopped meanwhile. A VM whose network cannot be made whole runs on.
func (d *Driver) resumeNetworks() {
	defer close(d.resumed)
	var ports []port.Port
	vms, _ := d.vms.Readable()
	for _, v := range vms {
		if v.running() != nil {
			ports = append(ports, v.current().Boot.ports()...)
		}
	}
	if err := d.network.Resume(d.life, ports); err != nil {
		klog.ErrorS(err, "Cannot take the networks up again")
	}
}

// SetPolicy implements driver.Networks.
func (d *Driver) SetPolicy(ctx context.Context, owner *driverv1.Owner, network string, policy *driverv1.NicPolicy) error {
	return d.change(ctx, owner, func() error {
		v, err := d.find(owner)
		if err != nil {
			return err
		}
		if err := v.storePolicy(network, policy); err != nil {
			return err
		}
		if err := v.catchUp(ctx, false); !errors.Is(err, driver.ErrUnderWay) {
			return err
		}
		// A rule does not wait for work on the disks.
		run := v.running()
		if run == nil {
			return nil
		}
		run.wiring.Lock()
		defer run.wiring.Unlock()
		if run.unwired {
			return nil
		}
		return d.attach(ctx, v.current().Boot)
	})
}

func (v *vm) storePolicy(network string, policy *driverv1.NicPolicy) error {
	v.editing.Lock()
	defer v.editing.Unlock()
	old := v.current()
	next := *old
	next.Machine.Machine = driver.WithPolicy(old.Machine.Machine, network, policy)
	changed := !proto.Equal(next.Machine.Machine, old.Machine.Machine)
	if v.running() != nil {
		next.Boot = new(*old.Boot)
		if next.Boot.Machine.Machine = driver.WithPolicy(old.Boot.Machine.Machine, network, policy); !proto.Equal(next.Boot.Machine.Machine, old.Boot.Machine.Machine) {
			changed, next.Boot.Changing = true, true
		}
	}
	if !changed {
		return nil
	}
	return v.save(&next)
}

// addressBook knows which VM has each MAC and address on a network, so that none is there twice.
type addressBook struct {
	mu sync.Mutex
	// holders gives the slot for each entry, and held the entries for each slot.
	holders map[bookEntry]string
	held    map[string][]bookEntry
}

type bookEntry struct{ segment, what string }

func entriesOf(m *driverv1.Machine) (entries []bookEntry) {
	for _, nic := range m.GetNics() {
		if nic.GetNetwork() == nil {
			continue
		}
		segment := port.Port{Nic: nic}.Segment()
		entries = append(entries, bookEntry{segment, "the MAC " + nic.GetMac()})
		for _, address := range driver.GivenAddresses(nic) {
			entries = append(entries, bookEntry{segment, "the address " + address})
		}
	}
	return entries
}

// take books what m has, besides what its VM holds.
func (b *addressBook) take(m *driverv1.Machine) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	slot, entries := driver.Slot(m.GetOwner()), entriesOf(m)
	for _, entry := range entries {
		if holder, taken := b.holders[entry]; taken && holder != slot {
			return driver.Errorf(driver.ErrExhausted, "another VM on the same network has %s; choose another", entry.what)
		}
	}
	b.hold(slot, slices.Concat(b.held[slot], entries))
	return nil
}

func (b *addressBook) set(slot string, entries []bookEntry) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.hold(slot, entries)
}

func (b *addressBook) hold(slot string, entries []bookEntry) {
	if b.held == nil {
		b.holders, b.held = map[bookEntry]string{}, map[string][]bookEntry{}
	}
	for _, entry := range b.held[slot] {
		delete(b.holders, entry)
	}
	for _, entry := range entries {
		b.holders[entry] = slot
	}
	if b.held[slot] = entries; len(entries) == 0 {
		delete(b.held, slot)
	}
}
