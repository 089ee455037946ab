package qemu

import (
	"context"
	"io"
	"maps"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/qemu/sealed"
	"github.com/drover-vm/drover/internal/driver/qemu/watchdog"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// moment is one instant of a VM, for a snapshot or a clone.
type moment struct {
	// info has what was found: the time, the consistency, the disks and the platform.
	info *driverv1.Snapshot
	// volumes are by ID, each at a layer that is never written again.
	volumes map[string]*disk.Volume
	state   guestState
}

// capturing says how a moment is taken.
type capturing struct {
	quiesce driverv1.Quiesce
	// memory gets that of a VM that runs, as a sealed file, unless it is nil.
	memory     io.Writer
	passphrase []byte
	compress   bool
	meter      *driver.Meter
	// reuse takes a top that was never written to for the layer below it, so many clones of a VM that is off cost one layer.
	reuse bool
}

// has is the hardware that the VM has now, and run is nil if it is off.
func (v *vm) has() (_ *driverv1.Machine, run *instance) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.run == nil {
		return v.record.Machine.Machine, nil
	}
	return v.record.Boot.Machine.Machine, v.run
}

// capture is part of a job. After a failure the VM must be recovered.
func (v *vm) capture(ctx context.Context, how capturing) (*moment, error) {
	if lost := v.observe(nil).GetLost(); lost != "" {
		return nil, driver.Errorf(driver.ErrInvalid, "%s", lost)
	}
	m, run := v.has()
	open, err := v.settle(ctx)
	if err != nil {
		return nil, err
	}
	if cause := v.silence(); run != nil && how.memory == nil && how.quiesce == driverv1.Quiesce_QUIESCE_MUST && cause != "" {
		return nil, driver.NotQuiesced(cause)
	}
	at := &moment{info: &driverv1.Snapshot{Platform: m.GetPlatform()}, volumes: map[string]*disk.Volume{}}
	var changed []string
	for _, wanted := range m.GetDisks() {
		id, has := wanted.GetId(), proto.CloneOf(wanted)
		volume, err := v.d.volume(v.current(), id)
		if err != nil {
			return nil, err
		}
		if has.SizeBytes, err = disk.VirtualSize(volume.Top()); err != nil {
			return nil, err
		}
		if at.info.Disks = append(at.info.Disks, has); how.reuse && !open.isOpen(id) && volume.Unchanged() {
			volume.Layers = volume.Layers[:len(volume.Layers)-1]
			at.volumes[id] = volume
		} else {
			changed = append(changed, id)
		}
	}
	c, err := v.cover(ctx, open, changed)
	if err != nil {
		return nil, err
	}
	maps.Copy(at.volumes, c.former)
	take := func() (err error) {
		at.info.Taken = timestamppb.Now()
		if err = c.switchOver(ctx); err == nil {
			at.state.Files, err = v.readPlatform(m.GetPlatform())
		}
		return err
	}
	switch {
	case run == nil:
		at.info.Consistency, err = driverv1.Consistency_CONSISTENCY_OFF, take()
	case how.memory != nil:
		at.info.Consistency, err = driverv1.Consistency_CONSISTENCY_MEMORY, v.withMemory(ctx, run, at, how, take)
	case how.quiesce == driverv1.Quiesce_QUIESCE_UNSPECIFIED:
		at.info.Consistency, err = driverv1.Consistency_CONSISTENCY_CRASH, take()
	default:
		err = v.quiesced(ctx, run, at.info, how.quiesce, take)
	}
	if err != nil {
		return nil, err
	}
	return at, c.flush()
}

// withMemory keeps the guest paused throughout. Saving memory that changes would make a file of no bounded size.
func (v *vm) withMemory(ctx context.Context, run *instance, at *moment, how capturing, take func() error) (err error) {
	if at.state.Memory, err = v.describeMemory(ctx, run); err != nil {
		return err
	}
	return v.hold(ctx, run, watchdog.Paused, func() error {
		if err := v.order(ctx, run, "stop", object{}); err != nil {
			return err
		}
		// The disks come first: once the memory is saved, QEMU has let go of them until the guest runs on.
		if err := take(); err != nil {
			return err
		}
		return sealed.Write(how.memory, how.passphrase, how.compress, func(w io.Writer) error { return v.saveMemory(ctx, run, w, how.meter) })
	})
}
