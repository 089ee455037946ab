package qemu

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/image"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// jobPatience is how long a call waits for work on a disk before it leaves that to go on alone.
const jobPatience = 10 * time.Second

var preallocations = map[driverv1.Allocation]string{
	driverv1.Allocation_ALLOCATION_RESERVED: "falloc", driverv1.Allocation_ALLOCATION_ZEROED: "full",
}

// job is work on one VM's disks, which may take as long as writing them.
type job struct {
	owner  disk.Mark
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

// slowly does work, which must be safe to repeat, after any that an earlier call left for this VM. It fails with
// ErrUnderWay if that takes too long. The caller is inside change.
func (d *Driver) slowly(ctx context.Context, owner *driverv1.Owner, work func(context.Context) error) error {
	slot := driver.Slot(owner)
	for own := false; !own; {
		d.mu.Lock()
		j := d.jobs[slot]
		if own = j == nil; own {
			j = &job{owner: mark(owner), done: make(chan struct{})}
			var life context.Context
			life, j.cancel = context.WithCancel(d.life)
			d.jobs[slot] = j
			d.work.Go(func() {
				defer close(j.done)
				defer j.cancel()
				j.err = work(life)
			})
		}
		d.mu.Unlock()
		// Only the call that begins the work waits for it, so long work holds no caller for long.
		patience := d.options.JobPatience
		if !own {
			patience /= 100
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(patience):
			return driver.Errorf(driver.ErrUnderWay, "the VM's disks are being written")
		case <-j.done:
		}
		if d.dropJob(slot); j.err != nil {
			return j.err
		}
	}
	return nil
}

func (d *Driver) dropJob(slot string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.jobs, slot)
}

// abandonJob ends the work on an owner's disks, and waits until it has stopped.
func (d *Driver) abandonJob(owner *driverv1.Owner) {
	d.mu.Lock()
	j := d.jobs[driver.Slot(owner)]
	d.mu.Unlock()
	if j != nil && j.owner == mark(owner) {
		j.cancel()
		<-j.done
		d.dropJob(driver.Slot(owner))
	}
}

// makeVolumes creates the disks of m that have never existed, and returns their IDs even if it fails.
func (d *Driver) makeVolumes(ctx context.Context, m *driverv1.Machine, known []string) (made []string, _ error) {
	for _, wanted := range m.GetDisks() {
		if slices.Contains(known, wanted.GetId()) {
			continue
		}
		absent := func() (bool, error) {
			volume, err := d.openVolume(m.GetOwner(), wanted.GetId())
			if errors.Is(err, fs.ErrNotExist) {
				return true, nil
			} else if err == nil && image.IDOf(volume.Image) != wanted.GetImageId() {
				err = driver.Errorf(driver.ErrInvalid, "the VM's disk was made from another image already; set the image back, or delete the VM and create it anew")
			}
			return false, err
		}
		isNew, err := absent()
		if err == nil {
			err = d.slowly(ctx, m.GetOwner(), func(ctx context.Context) error {
				if still, err := absent(); !still {
					return err
				}
				return d.makeVolume(ctx, m.GetOwner(), wanted)
			})
		}
		if err != nil {
			return made, err
		} else if isNew {
			made = append(made, wanted.GetId())
		}
	}
	return made, nil
}

func volumeSpec(wanted *driverv1.Volume, path string) disk.Spec {
	return disk.Spec{
		Image: path, Bytes: wanted.GetSizeBytes(), Preallocation: preallocations[wanted.GetAllocation()], Encrypted: wanted.GetKeyProvider() != "",
	}
}

func (d *Driver) makeVolume(ctx context.Context, owner *driverv1.Owner, wanted *driverv1.Volume) (err error) {
	var path string
	if id := wanted.GetImageId(); id != "" {
		defer d.images.Pin(id)()
		if path, err = d.images.Path(id); err != nil {
			return err
		}
	} else if wanted.GetSizeBytes() == 0 {
		return driver.Errorf(driver.ErrInvalid, "a new disk needs an image or a size")
	}
	return d.volumes.Create(ctx, wanted.GetId(), mark(owner), volumeSpec(wanted, path))
}

// openVolume returns a volume only to its owner.
func (d *Driver) openVolume(owner *driverv1.Owner, id string) (*disk.Volume, error) {
	volume, err := d.volumes.Open(id)
	if err == nil && volume.Owner != mark(owner) {
		return nil, driver.Errorf(driver.ErrInvalid, "the volume %s belongs to another VM", id)
	}
	return volume, err
}

// growVolume brings a volume that no QEMU has open to its size.
func (d *Driver) growVolume(ctx context.Context, owner *driverv1.Owner, volume *disk.Volume, size uint64) error {
	return d.slowly(ctx, owner, func(ctx context.Context) error { return volume.Grow(ctx, size) })
}

// undo removes the volumes that a call made before it failed with cause, unless a repeat is going to need them.
func (d *Driver) undo(made []string, cause error) error {
	if errors.Is(cause, driver.ErrUnderWay) {
		return cause
	}
	for _, id := range made {
		cause = errors.Join(cause, d.volumes.Remove(id))
	}
	return cause
}

func mark(owner *driverv1.Owner) disk.Mark {
	return disk.Mark{ID: owner.GetId(), Namespace: owner.GetNamespace(), Name: owner.GetName()}
}
