package driver

import (
	"maps"
	"slices"
	"sync"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Entry is a VM in a Table.
type Entry interface {
	// Mark is the owner in its record, or why that cannot be read.
	Mark() (*driverv1.Owner, error)
}

// Table has the VMs of a driver that keeps their records itself, by their Slot. The zero value is empty.
type Table[V Entry] struct {
	mu  sync.Mutex
	vms map[string]V
}

// Put makes a VM known.
func (t *Table[V]) Put(slot string, v V) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.vms == nil {
		t.vms = map[string]V{}
	}
	t.vms[slot] = v
}

// Remove forgets a VM.
func (t *Table[V]) Remove(slot string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.vms, slot)
}

// Find returns owner's VM, and never one with another mark. One that cannot be read is not taken for absent.
func (t *Table[V]) Find(owner *driverv1.Owner) (none V, _ error) {
	t.mu.Lock()
	v, known := t.vms[Slot(owner)]
	t.mu.Unlock()
	if !known {
		return none, CheckMark(owner, nil)
	} else if mark, err := v.Mark(); err != nil {
		return none, err
	} else if err := CheckMark(owner, mark); err != nil {
		return none, err
	}
	return v, nil
}

// Readable returns the VMs whose records can be read, in a fixed order, and the error of one that is left out.
func (t *Table[V]) Readable() (readable []V, leftOut error) {
	t.mu.Lock()
	vms := maps.Clone(t.vms)
	t.mu.Unlock()
	for _, slot := range slices.Sorted(maps.Keys(vms)) {
		if _, err := vms[slot].Mark(); err != nil {
			leftOut = err
		} else {
			readable = append(readable, vms[slot])
		}
	}
	return readable, leftOut
}
