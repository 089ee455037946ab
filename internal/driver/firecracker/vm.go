package firecracker

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// vm is one VM as this process knows it.
type vm struct {
	d   *Driver
	dir string
	// broken is why nothing is known of it. It is set before the VM is shared.
	broken error
	// console is held by whoever is attached.
	console sync.Mutex

	mu     sync.Mutex
	record *record
	// run is nil while it is off, and stopCause then says why, if nobody asked for that.
	run       *instance
	stopCause string
	gone      bool
}

func (v *vm) file(name string) string { return filepath.Join(v.dir, filesDir, name) }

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
	return v.current().Machine.Message.GetOwner(), nil
}

func (v *vm) running() *instance {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.run
}

// save makes r the record, after the files that it names.
func (v *vm) save(r *record) error {
	err := durable.Flush(v.file(""))
	if err == nil {
		err = r.write(v.dir)
	}
	if err != nil {
		// It may be in place and only not flushed. No file that it names must then pass for garbage.
		if r, _ = readRecord(v.dir); r == nil {
			return err
		}
	}
	v.observe(func() { v.record = r })
	return err
}

// sweep removes the files that the record does not name.
func (v *vm) sweep() (err error) {
	entries, _ := os.ReadDir(v.file(""))
	for names := v.current().names(); len(entries) > 0; entries = entries[1:] {
		if name := entries[0].Name(); !slices.Contains(names, name) {
			err = errors.Join(err, os.RemoveAll(v.file(name)))
		}
	}
	return err
}

// observe runs update, if there is one, and returns the state after it. Watchers get states in the order of updates.
func (v *vm) observe(update func()) *driverv1.State {
	v.mu.Lock()
	defer v.mu.Unlock()
	if update != nil {
		update()
	}
	state := v.state()
	if !v.gone {
		v.d.feed.Changed(state)
	}
	return state
}

func (v *vm) state() *driverv1.State {
	r := v.record
	wanted, booted := r.Machine.Message, r.Boot.Machine.Message
	state := &driverv1.State{
		Owner: wanted.GetOwner(), Id: filepath.Base(v.dir), Power: driverv1.Power_POWER_OFF, PowerCause: v.stopCause, Cpus: wanted.GetCpus(), MemoryMib: wanted.GetMemoryMib(),
		ImageName: wanted.GetDisks()[0].GetImageName(), Lost: v.lost(r), Fence: wanted.GetFence(), Leases: driver.Leases(wanted, nil),
		Placement: &driverv1.Placement{Host: v.d.hostName, Datastore: datastore}, CurrentSnapshot: r.Current, LastRevert: r.LastRevert,
	}
	for _, s := range r.Snapshots {
		state.Snapshots = append(state.Snapshots, s.Info.Message)
	}
	if tags := wanted.GetTags(); len(tags) > 0 {
		state.Details = map[string]string{"tags": strings.Join(tags, ",")}
	}
	if v.run != nil {
		state.Power, state.BootId, state.Cpus, state.MemoryMib = driverv1.Power_POWER_ON, r.Boot.ID, booted.GetCpus(), booted.GetMemoryMib()
		state.RestartFields, state.Leases = driver.RestartFields(booted, wanted), driver.Leases(wanted, booted)
		state.GuestReady, state.Addresses = v.run.status.Ready, addressesOf(booted, v.run.status)
	}
	return state
}

// lost names the first disk that is certainly gone. Any other failure to look proves nothing.
func (v *vm) lost(r *record) string {
	for _, d := range r.Machine.Message.GetDisks() {
		path := v.file(r.Files[d.GetId()])
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return fmt.Sprintf("the VM's file %s is gone; put it back, or delete the VM and create it anew", path)
		}
	}
	return ""
}

// size is that of a volume, and zero if it has none.
func (v *vm) size(r *record, id string) uint64 {
	if info, err := os.Stat(v.file(r.Files[id])); err == nil && info.Mode().IsRegular() {
		return uint64(info.Size())
	}
	return 0
}
