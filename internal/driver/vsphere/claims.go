package vsphere

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/blueprint"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	"github.com/drover-vm/drover/internal/driver/vsphere/record"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// FindClaim implements driver.Claims.
func (d *Driver) FindClaim(ctx context.Context, claim *driverv1.Owner) (*driverv1.ClaimState, error) {
	l, err := d.linked(ctx)
	if err != nil {
		return nil, err
	}
	id := driver.Slot(claim)
	label, err := l.labelOf(claim)
	if err != nil || label == nil {
		return nil, cmp.Or(err, driver.CheckClaim(claim, nil))
	}
	keeper, err := l.keeperOf(id)
	if err != nil {
		return nil, err
	}
	state := &driverv1.ClaimState{Claim: label.Owner}
	if keeper != nil && blueprint.Has(keeper, id) {
		state.Vm = keeper.Owner
	}
	// The keeper knows better, as the disk may have grown or moved.
	for _, vm := range []*inventory.VM{label, cmp.Or(keeper, label)} {
		file, size := vm.Record.Disks[id].Detached, vm.Record.Disks[id].Bytes
		if disk := blueprint.OwnOf(vm).Disks[id]; disk != nil {
			file, size = blueprint.File(disk), blueprint.Size(disk)
		}
		if datastore := l.Site().DatastoreOf(file, vm.Host); datastore != nil {
			state.Datastore = datastore.Label
		}
		state.SizeBytes = cmp.Or(size, state.GetSizeBytes())
	}
	return state, nil
}

// ListClaims implements driver.Claims.
func (d *Driver) ListClaims(ctx context.Context) (marks []*driverv1.Owner, _ error) {
	l, err := d.linked(ctx)
	if err != nil {
		return nil, err
	}
	for _, vm := range l.VMs() {
		if driver.IsClaim(vm.Owner) {
			marks = append(marks, vm.Owner)
		}
	}
	return marks, nil
}

// DeleteClaim implements driver.Claims.
func (d *Driver) DeleteClaim(ctx context.Context, claim *driverv1.Owner) error {
	return d.run(ctx, claim, "DeleteClaim", func(ctx context.Context, l *link) error {
		if err := d.recall(ctx, l, claim, nil); err != nil {
			return err
		}
		return d.inTurn(ctx, claim, func() error {
			if err := l.needFree(ctx, claim, nil); err != nil {
				return err
			}
			label, err := l.settled(ctx, claim)
			if err == nil {
				return l.remove(ctx, label)
			} else if errors.Is(err, driver.ErrNotFound) {
				return nil
			}
			return err
		})
	})
}

// labelOf goes by a claim's namespace and name, and returns nil if there is certainly none.
func (l *link) labelOf(claim *driverv1.Owner) (*inventory.VM, error) {
	if all := l.InSlot(driver.Slot(claim)); len(all) > 0 {
		claim = all[0].Owner
	}
	label, err := l.find(claim)
	if errors.Is(err, driver.ErrNotFound) {
		return nil, nil
	}
	return label, err
}

func (l *link) claimedDisk(id string) record.Disk {
	if all := l.InSlot(id); len(all) == 1 && all[0].Record != nil {
		return all[0].Record.Disks[id]
	}
	return record.Disk{}
}

// keeperOf returns the VM whose record has or wants a claimed volume, or nil.
func (l *link) keeperOf(id string) (*inventory.VM, error) {
	for _, vm := range l.VMs() {
		if r := vm.Record; r != nil && !r.Label && !vm.Template && vm.Made == nil && (r.Disks[id].Claimed || blueprint.Has(vm, id)) {
			return l.find(vm.Owner)
		}
	}
	return nil, nil
}

// withClaims runs do in a VM's turn, and in those of claims that no other VM has.
func (d *Driver) withClaims(ctx context.Context, l *link, owner *driverv1.Owner, claims []*driverv1.Owner, do func() error) error {
	for _, claim := range claims {
		if err := d.recall(ctx, l, claim, owner); err != nil {
			return err
		}
	}
	return d.inTurn(ctx, owner, func() error {
		return driver.TakeClaims(ctx, &d.turns, claims, func() error {
			for _, claim := range claims {
				if err := l.needFree(ctx, claim, owner); err != nil {
					return err
				}
			}
			return do()
		})
	})
}

// otherKeeper checks a claim's mark, and returns its keeper unless that is the VM self, which may be nil.
func (l *link) otherKeeper(claim, self *driverv1.Owner) (*inventory.VM, error) {
	label, err := l.labelOf(claim)
	if err := cmp.Or(err, driver.CheckClaim(claim, cmp.Or(label, &inventory.VM{Owner: claim}).Owner)); err != nil {
		return nil, err
	}
	keeper, err := l.keeperOf(driver.Slot(claim))
	if err != nil || keeper == nil || driver.Slot(keeper.Owner) == driver.Slot(self) {
		return nil, err
	}
	return keeper, nil
}

// needFree is for a caller in the claim's turn. A task that nobody follows may be attaching the disk, and a VM whose
// configuration vCenter cannot show may have it.
func (l *link) needFree(ctx context.Context, claim, self *driverv1.Owner) error {
	if err := l.Sync(ctx); err != nil {
		return err
	} else if l.inDoubt() {
		return errMaking
	}
	earlier := l.Running((*inventory.Task).Reconfigures)
	if err := l.Await(ctx, func() bool {
		return len(l.Running(func(t *inventory.Task) bool {
			return slices.ContainsFunc(earlier, func(e *inventory.Task) bool { return e.Ref == t.Ref })
		})) == 0
	}); err != nil {
		return err
	}
	if keeper, err := l.otherKeeper(claim, self); err != nil {
		return err
	} else if keeper != nil {
		return driver.Held(claim, keeper.Owner)
	}
	file := l.claimedDisk(driver.Slot(claim)).Detached
	for _, vm := range l.VMs() {
		uses := slices.ContainsFunc(vm.Devices, func(device types.BaseVirtualDevice) bool { return slices.Contains(blueprint.Chain(device), file) })
		if file != "" && uses && (vm.Owner == nil || driver.Slot(vm.Owner) != driver.Slot(self)) {
			return driver.Errorf(driver.ErrBusy, "the VM %.80q uses %s, the disk of %s; detach it there", vm.Name, file, claim.GetName())
		}
	}
	return nil
}

// recall has a keeper return a volume that it no longer has. The caller has no turn.
func (d *Driver) recall(ctx context.Context, l *link, claim, self *driverv1.Owner) error {
	id := driver.Slot(claim)
	keeper, err := l.otherKeeper(claim, self)
	if keeper == nil {
		return err
	} else if blueprint.Has(keeper, id) {
		return driver.Held(claim, keeper.Owner)
	}
	return d.inTurn(ctx, keeper.Owner, func() error {
		vm, err := l.current(ctx, keeper.Owner)
		switch {
		case errors.Is(err, driver.ErrNotFound):
			return nil
		case err != nil:
			return err
		case blueprint.Has(vm, id):
			return driver.Held(claim, vm.Owner)
		}
		return l.giveBack(ctx, vm, id)
	})
}

// giveBack tells its label where a detached disk is now, and then has the VM forget it.
func (l *link) giveBack(ctx context.Context, vm *inventory.VM, id string) error {
	entry, known := vm.Record.Disks[id]
	if !known {
		return nil
	}
	entry.Claimed = false
	if labels := l.InSlot(id); entry.Detached != "" && len(labels) > 0 && l.claimedDisk(id) != entry {
		label, err := l.settled(ctx, labels[0].Owner)
		if err != nil {
			return err
		}
		r := label.Record.Clone()
		r.Disks[id] = entry
		if err := l.reconfigure(ctx, label, types.VirtualMachineConfigSpec{}, r); err != nil {
			return err
		}
	}
	r := vm.Record.Clone()
	delete(r.Disks, id)
	return l.reconfigure(ctx, vm, types.VirtualMachineConfigSpec{}, r)
}

// makeLabels makes claimed disks, and leaves each detached.
func (l *link) makeLabels(ctx context.Context, labels []*blueprint.Blueprint) error {
	for _, b := range labels {
		m := b.Record.Wanted
		label, err := l.settled(ctx, m.GetOwner())
		if errors.Is(err, driver.ErrNotFound) {
			label, err = l.make(ctx, m, b)
		}
		if err == nil {
			_, err = l.release(ctx, label)
		}
		if err != nil {
			return failed("make the disk of "+m.GetOwner().GetName(), err)
		}
	}
	return nil
}

func (l *link) release(ctx context.Context, vm *inventory.VM) (*inventory.VM, error) {
	if b := blueprint.Release(vm); !b.Idle {
		return l.after(vm, l.reconfigure(ctx, vm, b.Config, b.Record))
	}
	return vm, nil
}

func claimedIn(vm *inventory.VM) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(vm.Record.Disks)), func(id string) bool { return !vm.Record.Disks[id].Claimed })
}

// holding returns a snapshot that has a claimed disk which is attached, or one which is not; or nil.
func holding(vm *inventory.VM, attached bool) *inventory.Snapshot {
	return vm.Snapshot(func(s *inventory.Snapshot) bool {
		return slices.ContainsFunc(claimedIn(vm), func(id string) bool {
			entry := vm.Record.Disks[id]
			return (entry.Detached == "") == attached && blueprint.Holds(s, entry.Identity)
		})
	})
}

// regainClaims attaches those that a revert has set aside: removing a snapshot spares only what the VM builds on.
func (d *Driver) regainClaims(ctx context.Context, l *link, vm *inventory.VM) (*inventory.VM, error) {
	if holding(vm, false) == nil {
		return vm, nil
	}
	vm, err := l.after(vm, l.powerOff(ctx, vm))
	if err != nil {
		return nil, err
	}
	return d.catchUp(ctx, l, vm)
}

// returnClaims comes before a VM is destroyed, which would take each disk that is attached or in a snapshot.
func (l *link) returnClaims(ctx context.Context, vm *inventory.VM) (_ *inventory.VM, err error) {
	if len(claimedIn(vm)) == 0 {
		return vm, nil
	} else if s := holding(vm, false); s != nil {
		return nil, driver.Errorf(driver.ErrBusy, "a claimed disk is detached from the VM, and is built on its snapshot %.80q; attach it again in vCenter", s.Name)
	}
	vm, err = l.after(vm, l.powerOff(ctx, vm))
	for removed := (inventory.Ref{}); err == nil && holding(vm, true) != nil; {
		s, borrowed := holding(vm, true), l.borrowed(vm)
		if s.Ref == removed {
			return nil, errWorking
		} else if slices.ContainsFunc(s.Files, func(file string) bool { _, used := borrowed[file]; return used }) {
			return nil, driver.Errorf(driver.ErrBusy, "another VM is built on the snapshot %.80q, which has a claimed disk; delete that VM or give it a full copy", s.Name)
		}
		removed = s.Ref
		vm, err = l.after(vm, l.removeSnapshot(ctx, vm, s))
	}
	if err == nil {
		vm, err = l.release(ctx, vm)
	}
	for err == nil && len(claimedIn(vm)) > 0 {
		vm, err = l.after(vm, l.giveBack(ctx, vm, claimedIn(vm)[0]))
	}
	return vm, err
}
