package qemu

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Apply implements driver.Driver.
func (d *Driver) Apply(ctx context.Context, m *driverv1.Machine, ifAbsent driverv1.IfAbsent) (*driverv1.State, error) {
	var v *vm
	err := d.change(ctx, m.GetOwner(), func() (err error) {
		v, err = d.find(m.GetOwner())
		absent := errors.Is(err, driver.ErrNotFound) && ifAbsent != driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED
		if err != nil && !absent {
			return err
		}
		findings, err := d.Check(ctx, m)
		if err := errors.Join(err, driver.Refuse(findings)); err != nil {
			return err
		}
		if absent {
			v, err = d.create(ctx, m, ifAbsent == driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START)
			return err
		}
		return v.update(ctx, m)
	})
	if err != nil {
		return nil, err
	}
	return v.observe(nil), nil
}

// create makes the volumes and then the record. A crash in between leaves marked volumes, which the next create
// takes up and Delete removes; a crash after it leaves a whole VM that is off or on.
func (d *Driver) create(ctx context.Context, m *driverv1.Machine, start bool) (*vm, error) {
	h, err := d.probeHost(ctx)
	if err != nil {
		return nil, err
	}
	if start {
		if err := admit(ctx, m); err != nil {
			return nil, err
		}
	}
	v := d.newVM(driver.Slot(m.GetOwner()))
	v.record = (&record{MachineType: h.machineType}).with(m)

	made, err := d.makeVolumes(ctx, m, nil)
	if err == nil {
		err = d.scratch.Build(v.dir, v.record.write)
		if errors.Is(err, fs.ErrExist) {
			// Someone has put a VM here since Open. It is not this call's to remove.
			return nil, errors.Join(fmt.Errorf("%s appeared while Drover ran; restart Drover to load it", v.dir), d.removeVolumes(made))
		}
	}
	if err == nil && start {
		err = v.start(ctx)
	}
	// With no QEMU left, no guest has run, and there is no data to lose in what this call made.
	if err != nil && v.running() == nil {
		return nil, errors.Join(err, d.scratch.Discard(v.dir), d.removeVolumes(made))
	}
	d.mu.Lock()
	d.vms[v.slot] = v
	d.mu.Unlock()
	v.show()
	return v, err
}

// update stores m for the next start. New disks are made now, so that a lack of space shows at once.
func (v *vm) update(ctx context.Context, m *driverv1.Machine) error {
	old := v.current()
	if m.GetDisks()[0].GetId() != old.Machine.GetDisks()[0].GetId() {
		return driver.Errorf(driver.ErrUnsupported, "a VM's boot disk cannot be exchanged")
	}
	next := old.with(m)
	if proto.Equal(next.Machine.Machine, old.Machine.Machine) {
		return nil
	}
	made, err := v.d.makeVolumes(ctx, m, old.Volumes)
	if err != nil {
		return errors.Join(err, v.d.removeVolumes(made))
	}
	return v.save(next)
}

// makeVolumes creates the disks of m that have never existed, and returns their IDs even if it fails.
func (d *Driver) makeVolumes(ctx context.Context, m *driverv1.Machine, known []string) (made []string, _ error) {
	for _, wanted := range m.GetDisks() {
		if slices.Contains(known, wanted.GetId()) {
			continue
		}
		_, err := d.openVolume(m.GetOwner(), wanted.GetId())
		if errors.Is(err, fs.ErrNotExist) {
			if err = d.makeVolume(ctx, m.GetOwner(), wanted); err == nil {
				made = append(made, wanted.GetId())
			}
		}
		if err != nil {
			return made, err
		}
	}
	return made, nil
}

func (d *Driver) makeVolume(ctx context.Context, owner *driverv1.Owner, wanted *driverv1.Volume) error {
	var base string
	if wanted.GetImageId() != "" {
		path, err := d.images.Path(wanted.GetImageId())
		if err != nil {
			return err
		}
		base = path
	} else if wanted.GetSizeBytes() == 0 {
		return driver.Errorf(driver.ErrInvalid, "a new disk needs an image or a size")
	}
	return d.volumes.Create(ctx, wanted.GetId(), mark(owner), base, wanted.GetSizeBytes())
}

// openVolume returns a volume only to its owner.
func (d *Driver) openVolume(owner *driverv1.Owner, id string) (*disk.Volume, error) {
	volume, err := d.volumes.Open(id)
	if err == nil && volume.Owner != mark(owner) {
		return nil, driver.Errorf(driver.ErrInvalid, "the volume %s belongs to another VM", id)
	}
	return volume, err
}

func (d *Driver) removeVolumes(ids []string) error {
	var errs []error
	for _, id := range ids {
		errs = append(errs, d.volumes.Remove(id))
	}
	return errors.Join(errs...)
}

func mark(owner *driverv1.Owner) disk.Mark {
	return disk.Mark{ID: owner.GetId(), Namespace: owner.GetNamespace(), Name: owner.GetName()}
}
