package qemu

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// The files in a VM's directory.
const (
	recordFile    = "vm.json"
	seedFile      = "seed.iso"
	serialLog     = "serial.log"
	qemuLog       = "qemu.log"
	pidFile       = "qemu.pid"
	monitorSocket = "qmp.sock"
	agentSocket   = "agent.sock"
	serialSocket  = "serial.sock"
	screenSocket  = "vnc.sock"
	ignitionFile  = "ignition.json"
	answersFile   = "unattend.raw"
)

// vm is one VM as this process knows it.
type vm struct {
	d         *Driver
	slot, dir string
	// broken is why nothing is known of the VM. It is set before the VM is shared, and never changes.
	broken error
	// console is held by whoever is attached.
	console sync.Mutex
	// editing is held from reading the record to saving it, by jobs and by what may run beside one.
	editing sync.Mutex
	// uninvite withdraws the last invitation. It is guarded by the VM's turn.
	uninvite func()
	arriving atomic.Bool

	mu sync.Mutex
	// record is replaced, never changed.
	record *record
	// run is nil while the VM is off.
	run *instance
	// stopCause is why it is off, if nobody asked for that.
	stopCause string
	// shown says whether watchers hear of the VM: from the end of its creation to its deletion.
	shown bool
}

func (d *Driver) newVM(slot string) *vm {
	return &vm{d: d, slot: slot, dir: filepath.Join(d.dir, "vms", slot)}
}

func (v *vm) path(name string) string { return filepath.Join(v.dir, name) }

func (v *vm) current() *record {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.record
}

// Mark implements driver.Entry.
func (v *vm) Mark() (*driverv1.Owner, error) {
	if v.broken != nil {
		return nil, v.broken
	}
	return v.current().Machine.GetOwner(), nil
}

func (v *vm) running() *instance {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.run
}

func (v *vm) show() { v.observe(func() { v.shown = true }) }

// save makes r the VM's record, on disk first.
func (v *vm) save(r *record) error {
	v.d.step("before the record")
	if err := r.write(v.dir); err != nil {
		// It may be in place and only not flushed. No layer that it names must then pass for garbage.
		if stored, readErr := readRecord(v.dir); readErr == nil {
			v.observe(func() { v.record = stored })
		}
		return err
	}
	v.d.step("record")
	v.observe(func() { v.record = r })
	return nil
}

// observe runs update, if there is one, and returns the state after it. Watchers get states in the order of updates.
func (v *vm) observe(update func()) *driverv1.State {
	v.mu.Lock()
	defer v.mu.Unlock()
	if update != nil {
		update()
	}
	state := v.state()
	if v.shown {
		v.d.feed.Changed(state)
	}
	return state
}

func (v *vm) state() *driverv1.State {
	wanted := v.record.Machine.Machine
	state := &driverv1.State{
		Owner:      wanted.GetOwner(),
		Id:         v.slot,
		Power:      driverv1.Power_POWER_OFF,
		PowerCause: v.stopCause,
		Cpus:       wanted.GetCpus(),
		MemoryMib:  wanted.GetMemoryMib(),
		ImageName:  wanted.GetDisks()[0].GetImageName(),
		Lost:       v.lost(v.record),
		Details:    map[string]string{"machineType": v.record.MachineType, driver.DetailSystemUUID: driver.UUIDOf(wanted).String()},
		Media:      driver.Media(wanted),
		Fence:      wanted.GetFence(),
		Placement:  &driverv1.Placement{Host: v.d.hostName, Datastore: datastore},
	}
	v.describeHistory(state)
	if tags := wanted.GetTags(); len(tags) > 0 {
		state.Details["tags"] = strings.Join(tags, ",")
	}
	if v.run == nil {
		state.Gpus, state.Leases = hardware.GPUs(wanted), driver.Leases(wanted, nil)
		return state
	}
	boot := v.record.Boot
	state.Power, state.PowerCause, state.BootId = driverv1.Power_POWER_ON, v.run.pauseCause, boot.ID
	if v.run.pauseCause != "" {
		state.Power = driverv1.Power_POWER_PAUSED
	} else if boot.Loading && v.arriving.Load() {
		state.Power, state.PowerCause = driverv1.Power_POWER_PAUSED, "its guest is on its way from another host"
	}
	state.Cpus, state.MemoryMib, state.Gpus = boot.Machine.GetCpus(), boot.Machine.GetMemoryMib(), hardware.GPUs(boot.Machine.Machine)
	state.RestartFields = driver.RestartFields(boot.Machine.Machine, wanted)
	state.GuestReady, state.Addresses, state.Leases = v.run.guestReady, v.run.addresses, driver.Leases(wanted, boot.Machine.Machine)
	if !v.run.guestReady && len(v.run.addresses) == 0 {
		for _, nic := range boot.Machine.GetNics() {
			state.Addresses = append(state.Addresses, driver.GivenAddresses(nic)...)
		}
	}
	state.Details["accelerator"] = "Emulation"
	if boot.KVM {
		state.Details["accelerator"] = "KVM"
	}
	return state
}

// lost names the first file of the VM that is certainly gone. Any other failure to look proves nothing.
func (v *vm) lost(r *record) string {
	_, err := os.Stat(v.path(recordFile))
	for _, d := range r.Machine.GetDisks() {
		if errors.Is(err, fs.ErrNotExist) {
			break
		}
		// Its chain is changing under our eyes.
		if r.Merging != nil && r.Merging.Volume == d.GetId() {
			continue
		}
		volume, openErr := v.d.volume(r, d.GetId())
		if err = openErr; err == nil {
			err = volume.Whole()
		}
	}
	for _, name := range keptFiles(r.Machine.GetPlatform()) {
		if !errors.Is(err, fs.ErrNotExist) && slices.Contains(r.Kept, name) {
			_, err = os.Stat(v.path(name))
		}
	}
	if missing := (*fs.PathError)(nil); errors.Is(err, fs.ErrNotExist) && errors.As(err, &missing) {
		return fmt.Sprintf("the VM's file %s is gone; put it back, or delete the VM and create it anew", missing.Path)
	}
	return ""
}
