package qemu

import (
	"context"
	"errors"
	"io/fs"
	"syscall"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Delete implements driver.Driver. The record goes last, so that after a crash the VM is still there to be deleted.
func (d *Driver) Delete(ctx context.Context, owner *driverv1.Owner) error {
	return d.change(ctx, owner, func() error {
		v, err := d.find(owner)
		if errors.Is(err, driver.ErrNotFound) {
			return d.volumes.RemoveOwned(mark(owner))
		} else if err != nil {
			return err
		}
		// Nothing is worth flushing to disks that are about to go.
		if err := v.halt(ctx, syscall.SIGKILL); err != nil {
			return err
		}
		for _, id := range v.current().Volumes {
			// A volume that has lost its mark is still known from the record to be this VM's.
			if _, err := d.openVolume(owner, id); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			if err := d.volumes.Remove(id); err != nil {
				return err
			}
		}
		if err := d.volumes.RemoveOwned(mark(owner)); err != nil {
			return err
		}
		if err := d.scratch.Discard(v.dir); err != nil {
			return err
		}
		d.mu.Lock()
		delete(d.vms, v.slot)
		d.mu.Unlock()
		v.observe(func() { v.shown = false })
		d.feed.Gone(owner)
		return nil
	})
}
