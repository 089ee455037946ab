package vsphere

import (
	"cmp"
	"context"
	"errors"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/blueprint"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	"github.com/drover-vm/drover/internal/driver/vsphere/record"
	"github.com/drover-vm/drover/internal/driver/vsphere/vim"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const noTools = "VMware Tools are not running in the guest"

// alter is change for a VM that exists, judged from a fresh look.
func (d *Driver) alter(ctx context.Context, owner *driverv1.Owner, call string, work func(context.Context, *link, *inventory.VM) error) (*driverv1.State, error) {
	err := d.change(ctx, owner, call, func(ctx context.Context, l *link) error {
		if err := l.Sync(ctx); err != nil {
			return err
		}
		vm, err := d.whole(ctx, l, owner)
		if err != nil {
			return err
		}
		return work(ctx, l, vm)
	})
	if err != nil {
		return nil, err
	}
	return d.Get(ctx, owner)
}

// CreateSnapshot implements driver.Snapshots. vCenter thaws the guest by itself, whatever becomes of the driver.
func (d *Driver) CreateSnapshot(ctx context.Context, owner *driverv1.Owner, spec *driverv1.SnapshotSpec) (*driverv1.State, error) {
	return d.alter(ctx, owner, "CreateSnapshot "+spec.GetId(), func(ctx context.Context, l *link, vm *inventory.VM) error {
		if vm.Listed(spec.GetId()) != nil {
			return nil
		}
		vm, err := d.tidied(ctx, l, vm)
		if err != nil {
			return err
		} else if why := cmp.Or(blueprint.WhyNoSnapshot(vm), blueprint.WhyNoDelta(vm)); why != "" {
			return driver.Errorf(driver.ErrUnsupported, "%s", why)
		} else if err := driver.AdmitSnapshot(spec, blueprint.Volumes(vm), len(vm.Snapshots)); err != nil {
			return err
		}
		note := record.Snapshot{ID: spec.GetId(), Object: spec.GetObject(), Quiesce: spec.GetQuiesce(), Memory: spec.GetMemory(), Compress: spec.GetCompress()}
		taken, err := l.capture(ctx, vm, cmp.Or(spec.GetName(), spec.GetObject(), spec.GetId()), spec.GetDescription(), note)
		if err == nil && taken.Hidden() {
			return errors.Join(driver.NotQuiesced("vCenter has passed it over"), d.tidy(ctx, l, owner))
		}
		return err
	})
}

// capture takes a snapshot, quiesced as far as the note asks for that.
func (l *link) capture(ctx context.Context, vm *inventory.VM, name, text string, note record.Snapshot) (*inventory.Snapshot, error) {
	if note.Off = vm.Off(); vm.Power != types.VirtualMachinePowerStatePoweredOn || note.Memory {
		note.Quiesce = driverv1.Quiesce_QUIESCE_UNSPECIFIED
	}
	if note.Quiesce != driverv1.Quiesce_QUIESCE_UNSPECIFIED {
		cause := noTools
		if vm.Tools {
			taken, err := l.take(ctx, vm, name, text, note)
			if !failsToQuiesce(err) {
				return taken, err
			}
			cause = errors.Unwrap(err).Error()
		}
		if note.Quiesce == driverv1.Quiesce_QUIESCE_MUST {
			return nil, driver.NotQuiesced(cause)
		}
		note.Quiesce, note.Cause = driverv1.Quiesce_QUIESCE_UNSPECIFIED, cause
	}
	return l.take(ctx, vm, name, text, note)
}

// failsToQuiesce has the generic faults too, which are all that ESXi says of a freeze script that fails.
func failsToQuiesce(err error) bool {
	return vim.Is[*types.ApplicationQuiesceFault](err) || vim.Is[*types.FilesystemQuiesceFault](err) || vim.Is[*types.ToolsUnavailable](err) ||
		vim.Is[*types.GenericVmConfigFault](err) || vim.Is[*types.SnapshotFault](err) || vim.Is[*types.Timedout](err)
}

func (l *link) take(ctx context.Context, vm *inventory.VM, name, text string, note record.Snapshot) (taken *inventory.Snapshot, _ error) {
	short := cut(name, "")
	if short != name {
		note.Name = name
	}
	res, err := methods.CreateSnapshot_Task(ctx, l, &types.CreateSnapshot_Task{
		This: vm.Ref, Name: inventory.Escape(short), Description: note.Describe(text),
		Memory: note.Memory && !note.Off, Quiesce: note.Quiesce != driverv1.Quiesce_QUIESCE_UNSPECIFIED,
	})
	if err == nil {
		err = l.see(ctx, res.Returnval, vm, func(now *inventory.VM) bool { return newSnapshot(vm, now, note.ID) != nil })
	}
	if now := l.VM(vm.Ref.Value); err == nil && now != nil {
		taken = newSnapshot(vm, now, note.ID)
	}
	if err == nil && taken == nil {
		err = errWorking
	}
	return taken, failed("take a snapshot", err)
}

func newSnapshot(before, now *inventory.VM, id string) *inventory.Snapshot {
	return now.Snapshot(func(s *inventory.Snapshot) bool { return s.ID() == id && before.SnapshotAt(s.Ref) == nil })
}

// DeleteSnapshot implements driver.Snapshots. vCenter cannot break off the taking of one, so that is waited for.
func (d *Driver) DeleteSnapshot(ctx context.Context, owner *driverv1.Owner, id string) (*driverv1.State, error) {
	return d.alter(ctx, owner, "DeleteSnapshot "+id, func(ctx context.Context, l *link, vm *inventory.VM) (err error) {
		// A request that has arrived twice has made two.
		for s := vm.Listed(id); s != nil; s = vm.Listed(id) {
			if vm, err = d.drop(ctx, l, vm, s); err != nil {
				return err
			}
		}
		return d.tidy(ctx, l, owner)
	})
}

// drop removes a snapshot, or hides it for as long as it is needed. It returns the VM as it is then.
func (d *Driver) drop(ctx context.Context, l *link, vm *inventory.VM, s *inventory.Snapshot) (_ *inventory.VM, err error) {
	gone := func(now *inventory.VM) bool {
		left := now.SnapshotAt(s.Ref)
		return left == nil || left.Hidden() && left.Note.Revert == nil
	}
	if d.stillNeeded(l, vm)(s) {
		note := record.Snapshot{ID: s.ID(), KeptBy: blueprint.Provider(d.config)}
		if _, err = methods.RenameSnapshot(ctx, l, &types.RenameSnapshot{This: s.Ref, Name: blueprint.KeptPrefix, Description: note.Describe(blueprint.KeptText)}); err == nil {
			err = l.Expect(ctx, func() bool { return gone(cmp.Or(l.VM(vm.Ref.Value), &inventory.VM{})) })
		}
	} else {
		err = l.removeSnapshot(ctx, vm, s)
	}
	if err != nil {
		return nil, failed("delete the snapshot", err)
	} else if vm, err = l.find(vm.Owner); err == nil && !gone(vm) {
		return nil, errWorking
	}
	return vm, err
}

func (l *link) removeSnapshot(ctx context.Context, vm *inventory.VM, s *inventory.Snapshot) error {
	res, err := methods.RemoveSnapshot_Task(ctx, l, &types.RemoveSnapshot_Task{This: s.Ref, Consolidate: new(true)})
	if err == nil {
		err = l.see(ctx, res.Returnval, vm, func(now *inventory.VM) bool { return now.SnapshotAt(s.Ref) == nil })
	}
	if vim.Is[*types.ManagedObjectNotFound](err) {
		return l.Sync(ctx)
	}
	return err
}
