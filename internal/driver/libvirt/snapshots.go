package libvirt

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

func taking(id string) string { return "take " + id }

// CreateSnapshot implements driver.Snapshots.
func (d *Driver) CreateSnapshot(ctx context.Context, owner *driverv1.Owner, spec *driverv1.SnapshotSpec) (*driverv1.State, error) {
	if _, v, err := d.lookUp(ctx, owner); err != nil {
		return nil, err
	} else if v.record.Snapshot(spec.GetId()) != nil {
		return v.state, nil
	}
	return d.perform(ctx, owner, taking(spec.GetId()), func(t *task) error { return t.take(spec) })
}

func (t *task) take(spec *driverv1.SnapshotSpec) error {
	if t.v.record.Snapshot(spec.GetId()) != nil {
		return nil
	}
	if err := driver.AdmitSnapshot(spec, t.v.attached().GetDisks(), len(t.v.record.Snapshots)); err != nil {
		return err
	}
	if err := t.ready(); err != nil {
		return err
	}
	how, firmware := cut{quiesce: spec.GetQuiesce()}, t.firmwareFiles()
	var media []domain.File
	if spec.GetMemory() && t.v.live != nil {
		if why := t.v.whyNotMemory(); why != "" {
			return driver.Errorf(driver.ErrUnsupported, "the VM's memory cannot be saved: %s; take the snapshot without memory", why)
		}
		booted := t.v.booted
		how.memory, media = t.v.record.NewFile("memory"), domain.Present(append(slices.Collect(maps.Values(booted.Discs)), booted.Seed(), booted.Ignition())...)
	}
	firmware, takes, err := t.prepareFiles(firmware, how.memory)
	if err != nil {
		return err
	}
	hints := t.snapshotHints(spec, firmware)
	if _, err := t.cover(how, func(r *domain.Record, s domain.Snapshot) {
		info := s.Info.Message
		info.Id, info.NativeId, info.Object, info.Name, info.Description = spec.GetId(), spec.GetId(), spec.GetObject(), spec.GetName(), spec.GetDescription()
		info.Parent, info.Hints = r.Current, hints
		s.Firmware, s.Media, s.Takes = firmware, media, s.Takes+takes
		r.Snapshots, r.Current = append(r.Snapshots, s), spec.GetId()
	}); err != nil {
		return err
	}
	return t.discard()
}

// ready comes before any work that adds layers. A disk that is due to grow does so first.
func (t *task) ready() error {
	if err := t.unhindered(); err != nil || t.v.live != nil || !t.v.behind() {
		return err
	}
	return t.step(t.catchUp)
}

// prepareFiles makes all of a snapshot but its layers, and says how much space that takes so far.
func (t *task) prepareFiles(firmware domain.Firmware, memory domain.File) (_ domain.Firmware, takes uint64, err error) {
	if len(domain.Present(firmware.Variables, firmware.TPM, memory)) == 0 {
		return firmware, 0, nil
	}
	if err = t.announce(firmware.Variables, firmware.TPM, memory); err == nil && memory.Path != "" {
		if t.v.live == nil {
			return firmware, 0, errPowerChanged
		}
		err = t.prepareMemory(memory)
	}
	if err == nil {
		firmware, err = t.saveFirmware(firmware)
	}
	for _, file := range domain.Present(firmware.Variables, firmware.TPM) {
		if err == nil {
			var e extent
			e, err = t.measure(file)
			takes += e.takes
		}
	}
	return firmware, takes, err
}

func (t *task) snapshotHints(spec *driverv1.SnapshotSpec, firmware domain.Firmware) []*driverv1.Finding {
	c, def := driver.NewChecker(), cmp.Or(t.v.live, t.v.def)
	_, hasTPM := t.tpmOf(def)
	others := t.v.record.OthersDisks(def)
	c.HintIf(spec.GetMemory() && t.v.live == nil, "memory", "the VM is off, and has no memory to save")
	c.HintIf(spec.GetCompress(), "compress", "libvirt compresses no disk's layers, and memory only as snapshot_image_format in the host's qemu.conf says")
	c.HintIf(hasTPM && firmware.TPMVersion == "", "id", tpmOutOfReach)
	c.HintIf(len(others) > 0, "id", "disks that are not the VM's own are left out: %s", driver.Listing(others))
	return c.Hints
}

// DeleteSnapshot implements driver.Snapshots.
func (d *Driver) DeleteSnapshot(ctx context.Context, owner *driverv1.Owner, id string) (*driverv1.State, error) {
	if _, _, err := d.lookUp(ctx, owner); err != nil {
		return nil, err
	}
	end, err := d.slots.Take(ctx, owner)
	if err != nil {
		return nil, err
	}
	d.jobs.Abandon(owner, taking(id))
	end()
	return d.perform(ctx, owner, "drop "+id, func(t *task) error {
		hindrance, ours := t.unhindered(), t.v.record.Snapshot(id) != nil
		switch {
		case !ours && driver.FindSnapshot(t.v.theirs, id) != nil:
			return errTheirs(id)
		case hindrance != nil && (ours || t.Broken()):
			return hindrance
		case hindrance != nil:
			return nil
		case ours:
			if err := t.amend(func(r *domain.Record) { r.Drop(id) }); err != nil {
				return err
			}
		}
		return t.compact()
	})
}

func errTheirs(id string) error {
	return driver.Errorf(driver.ErrUnsupported, "someone took the snapshot %.80q in libvirt, and Drover leaves it alone; use virsh", id)
}

// Progress implements driver.Snapshots.
func (d *Driver) Progress(_ context.Context, owner *driverv1.Owner) (*driverv1.Progress, error) {
	return d.jobs.Progress(owner), nil
}
