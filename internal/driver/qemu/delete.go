package qemu

import (
	"context"
	"errors"
	"io/fs"
	"syscall"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/process"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Delete implements driver.Driver. The record goes last, so that after a crash the VM is still there to be deleted.
func (d *Driver) Delete(ctx context.Context, owner *driverv1.Owner) error {
	if err := d.destroy(ctx, owner); err != nil {
		return err
	}
	// A clone that never came to be has left no word of its source.
	vms, _ := d.vms.Readable()
	for _, v := range vms {
		v.takeBack(ctx)
	}
	return nil
}

func (d *Driver) destroy(ctx context.Context, owner *driverv1.Owner) error {
	return d.change(ctx, owner, func() error {
		d.jobs.Abandon(owner)
		v, err := d.find(owner)
		switch {
		case errors.Is(err, driver.ErrNotFound):
			if err := d.discardUnfinished(ctx, driver.Slot(owner), owner); err != nil {
				return err
			}
			return d.volumes.RemoveOwned(mark(owner))
		case errors.Is(err, errNoRecord):
			return d.deleteUnrecorded(ctx, owner, err)
		case err != nil:
			return err
		}
		if err := v.endForGood(ctx); err != nil {
			return err
		}
		if err := v.awaitTPM(ctx); err != nil {
			return err
		}
		removeCgroup(owner)
		if err := v.leaveVolumes(); err != nil {
			return err
		}
		if err := d.volumes.RemoveOwned(mark(owner)); err != nil {
			return err
		}
		if err := d.scratch.Discard(v.dir); err != nil {
			return err
		}
		d.forget(v.slot)
		v.observe(func() { v.shown = false })
		d.feed.Gone(owner)
		return nil
	})
}

// endForGood stops a VM that is being deleted. Only a claimed disk is worth flushing, or finishing a merge on.
func (v *vm) endForGood(ctx context.Context) error {
	r := v.current()
	if len(r.Claims) == 0 {
		return v.halt(ctx, syscall.SIGKILL)
	}
	if err := v.stop(ctx); err != nil || r.Merging == nil {
		return err
	}
	if _, claimed := r.Claims[r.Merging.Volume]; !claimed {
		return nil
	}
	return v.endMerge(ctx, nil, nil)
}

// leaveVolumes removes the VM's own, and returns the claimed ones. The boot disk goes first, so that after a crash
// nobody reverts to a snapshot that has lost layers.
func (v *vm) leaveVolumes() error {
	r := v.current()
	for _, id := range r.Volumes {
		// A volume that has lost its mark is still known from the record to be this VM's.
		_, err := v.d.openVolume(r.markOf(id), id)
		if _, claimed := r.Claims[id]; claimed {
			err = v.returnClaim(id)
		} else if err == nil || errors.Is(err, fs.ErrNotExist) {
			err = v.d.volumes.Remove(id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteUnrecorded deletes a VM that has lost its record, if the mark on a volume proves whose it is. Here the
// volumes go last, as they are the proof.
func (d *Driver) deleteUnrecorded(ctx context.Context, owner *driverv1.Owner, unproven error) error {
	if owned, err := d.volumes.Owned(mark(owner)); err != nil || len(owned) == 0 {
		return errors.Join(unproven, err)
	}
	if err := d.needNoRecord(ctx, owner.GetNamespace()); err != nil {
		return errors.Join(unproven, err)
	}
	v := d.newVM(driver.Slot(owner))
	if err := v.killUnsupervised(ctx); err != nil {
		return err
	}
	if err := d.scratch.Discard(v.dir); err != nil {
		return err
	}
	d.forget(v.slot)
	return d.volumes.RemoveOwned(mark(owner))
}

// killUnsupervised ends any QEMU that runs in the VM's directory.
func (v *vm) killUnsupervised(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, flushTime)
	defer cancel()
	proc, err := v.findQEMU(ctx)
	if errors.Is(err, process.ErrNone) {
		return nil
	} else if err != nil {
		return err
	}
	defer proc.Release()
	return proc.End(ctx, syscall.SIGKILL)
}

func (d *Driver) forget(slot string) {
	d.unbook(slot)
	d.vms.Remove(slot)
}
