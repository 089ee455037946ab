package memory

import (
	"cmp"
	"context"
	"slices"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Claim is one claimed volume.
type Claim struct {
	// Data stands for its content.
	Data string

	mark      *driverv1.Owner
	size      uint64
	datastore string
}

// TamperClaim runs do on the volume of the DiskClaim with this namespace and name, and says if there is one.
func (d *Driver) TamperClaim(namespace, name string, do func(*Claim)) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.claims[driver.Slot(&driverv1.Owner{Namespace: namespace, Name: "claim/" + name})]
	if c != nil {
		do(c)
	}
	return c != nil
}

func (d *Driver) holder(claim *driverv1.Owner) *driverv1.Owner {
	slot := driver.Slot(claim)
	for _, v := range d.vms {
		disks := slices.Concat(v.Machine.GetDisks(), v.Booted.GetDisks())
		for _, s := range v.snapshots {
			disks = append(disks, s.info.GetDisks()...)
		}
		if slices.ContainsFunc(disks, func(disk *driverv1.Volume) bool { return disk.GetClaim() != nil && disk.GetId() == slot }) {
			return v.Machine.GetOwner()
		}
	}
	return nil
}

// free says why a claim's volume cannot go to a VM or, if that is nil, away.
func (d *Driver) free(claim, vm *driverv1.Owner) error {
	c := d.claims[driver.Slot(claim)]
	if c == nil {
		return nil
	} else if err := driver.CheckMark(claim, c.mark); err != nil {
		return err
	}
	if holder := d.holder(claim); holder != nil && driver.Slot(holder) != driver.Slot(vm) {
		return driver.Errorf(driver.ErrBusy, "the VM %s has the disk", holder.GetName())
	}
	return nil
}

// claim makes the claimed volumes of m, unless one is not free.
func (d *Driver) claim(m *driverv1.Machine) error {
	disks := slices.DeleteFunc(slices.Clone(m.GetDisks()), func(disk *driverv1.Volume) bool { return disk.GetClaim() == nil })
	for _, disk := range disks {
		if err := d.free(disk.GetClaim(), m.GetOwner()); err != nil {
			return err
		}
	}
	if d.claims == nil {
		d.claims = map[string]*Claim{}
	}
	for _, disk := range disks {
		c := cmp.Or(d.claims[disk.GetId()], &Claim{mark: disk.GetClaim(), datastore: m.GetPlacement().GetDatastore()})
		c.size, d.claims[disk.GetId()] = max(c.size, disk.GetSizeBytes()), c
	}
	return nil
}

// FindClaim implements driver.Claims.
func (d *Driver) FindClaim(_ context.Context, claim *driverv1.Owner) (*driverv1.ClaimState, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.claims[driver.Slot(claim)]
	if c == nil {
		return nil, driver.CheckMark(claim, nil)
	}
	return &driverv1.ClaimState{Claim: c.mark, SizeBytes: c.size, Datastore: c.datastore, Vm: d.holder(claim)}, nil
}

// ListClaims implements driver.Claims.
func (d *Driver) ListClaims(context.Context) (marks []*driverv1.Owner, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range d.claims {
		marks = append(marks, c.mark)
	}
	return marks, nil
}

// DeleteClaim implements driver.Claims.
func (d *Driver) DeleteClaim(_ context.Context, claim *driverv1.Owner) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.free(claim, nil)
	if err == nil {
		delete(d.claims, driver.Slot(claim))
	}
	return err
}
