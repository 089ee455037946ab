package qemu

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/qemu/door"
	"github.com/drover-vm/drover/internal/qmp"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// invitationTime is how long a door waits for its source.
const invitationTime = time.Minute

var machineTypeName = regexp.MustCompile(`^pc-q35-[\w.-]+$`)

func (r *record) hasRun() bool { return r.Boot != nil && !r.Boot.Loading }

// Invite implements driver.Live. A VM that has run gives no key, so nothing overwrites its disks.
func (d *Driver) Invite(ctx context.Context, owner *driverv1.Owner) (key []byte, _ error) {
	err := d.change(ctx, owner, func() error {
		v, err := d.find(owner)
		if key = []byte("{}"); err != nil || v.current().hasRun() {
			return err
		}
		if v.uninvite != nil {
			v.uninvite()
		}
		var serve func(context.Context, func(door.Purpose, *tls.Conn))
		if key, serve, err = door.Open(driver.ReachedAt(ctx)); err != nil {
			return err
		}
		open, shut := context.WithCancel(d.life)
		v.uninvite = shut
		unused := time.AfterFunc(invitationTime, shut)
		d.life.Go(func() {
			serve(open, func(purpose door.Purpose, conn *tls.Conn) {
				if socket := doorSockets[purpose]; socket != "" {
					local := v.dial(socket)
					defer func() { _ = local.Close() }()
					_ = driver.Splice(open, conn, local, local)
				} else if unused.Stop() {
					defer shut()
					d.hear(open, owner, newTalk(conn))
				}
			})
		})
		return nil
	})
	return key, err
}

// hear is the target's side of the talk. If that breaks off, its QEMU is ended.
func (d *Driver) hear(ctx context.Context, owner *driverv1.Owner, t talk) {
	var o offer
	if t.Decode(&o) != nil {
		return
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	remarks := make(chan struct{}, 2)
	go func() {
		for range cap(remarks) {
			if t.Decode(&struct{}{}) != nil {
				hangUp()
				return
			}
			remarks <- struct{}{}
		}
	}()
	next := func(ctx context.Context, run *instance) error {
		if err := t.Encode(answer{}); err != nil {
			return err
		}
		select {
		case <-remarks:
			return nil
		case <-run.ended:
			return qmp.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var last answer
	if err := d.workThrough(ctx, owner, func(ctx context.Context, v *vm) error { return v.arrive(ctx, o, next) }); errors.Is(err, context.Canceled) || errors.Is(err, driver.ErrUnderWay) {
		// To the source this is a break like any other, after which it tries again.
		return
	} else if err != nil {
		last.Refusal = err.Error()
	}
	_ = t.Encode(last)
}

func (v *vm) arrive(ctx context.Context, o offer, next func(context.Context, *instance) error) (err error) {
	saved, err := v.accept(ctx, o)
	if err != nil {
		return err
	}
	v.arriving.Store(true)
	defer func() {
		if errors.Is(err, qmp.ErrClosed) {
			err = fmt.Errorf("its QEMU has ended: %w", v.lastWords())
		}
		if err != nil {
			err = errors.Join(err, v.kill(ctx))
		}
		v.arriving.Store(false)
		v.removeDoorSockets()
	}()
	if err := v.start(ctx, saved); err != nil {
		return err
	}
	run := v.running()
	if run == nil {
		return errStopped
	}
	for _, step := range []func(context.Context, *instance) error{
		func(ctx context.Context, run *instance) error {
			has, err := run.cpuFeatures(ctx)
			return cmp.Or(err, needFeatures(has, o.Features))
		},
		v.export, next, v.unexport, next,
	} {
		if err := step(ctx, run); err != nil {
			return err
		}
	}
	ctx = context.WithoutCancel(ctx)
	if err := v.letRun(ctx, run, func(*record) {}); err != nil {
		return err
	}
	// Switches learn where the guest is now. If this fails they do so from its next packet.
	_ = run.monitor.Call(ctx, "announce-self", object{"initial": 50, "max": 550, "rounds": 5, "step": 100}, nil)
	return nil
}

// accept takes only places and sizes from the other host. All that names a file here is this VM's own.
func (v *vm) accept(ctx context.Context, o offer) (*savedMemory, error) {
	h, err := v.d.probeHost(ctx)
	m, theirs := v.current().Machine.Machine, o.Memory.Boot
	switch {
	case err != nil:
		return nil, err
	case o.Format != handoverFormat || theirs == nil || !machineTypeName.MatchString(o.MachineType):
		return nil, errors.New("it does not understand the source's host; give both the same release")
	case v.current().hasRun():
		return nil, errors.New("its VM has run")
	case h.kvm != theirs.KVM:
		return nil, errors.New("it has another accelerator; move the VM warm")
	}
	if cause := otherHardware(theirs.Machine.Machine, m); cause != "" {
		return nil, errors.New(cause)
	}
	if err := cmp.Or(admit(ctx, m), v.putFirmware(o.Firmware.Message)); err != nil {
		return nil, err
	}
	for _, wanted := range m.GetDisks() {
		volume, err := v.d.volume(v.current(), wanted.GetId())
		if err != nil {
			return nil, err
		}
		if size, err := disk.VirtualSize(volume.Top()); err != nil || size < o.Sizes[wanted.GetName()] {
			return nil, cmp.Or(err, fmt.Errorf("its disk %s is smaller than the source's", wanted.GetName()))
		}
	}
	return v.inherit(m, o.Memory, o.MachineType)
}

// exportName is never empty, unlike a boot disk's name.
func exportName(d *driverv1.Volume) string { return "disk/" + d.GetName() }

func (v *vm) export(ctx context.Context, run *instance) error {
	if err := v.order(ctx, run, "nbd-server-start", object{"addr": object{"type": "unix", "data": object{"path": diskSocket}}}); err != nil {
		return err
	}
	for _, d := range v.current().Machine.GetDisks() {
		volume, err := v.d.volume(v.current(), d.GetId())
		if err != nil {
			return err
		}
		if err := v.order(ctx, run, "block-export-add", object{
			"type": "nbd", "id": diskID(d.GetId()), "name": exportName(d), "node-name": layerNode(d.GetId(), volume.TopLayer()), "writable": true,
		}); err != nil {
			return err
		}
	}
	return v.order(ctx, run, "migrate-incoming", object{"uri": "unix:" + memorySocket})
}

// unexport comes after the source's mirrors have ended, which flushes what they wrote.
func (v *vm) unexport(ctx context.Context, run *instance) error {
	if err := run.awaitMigration(ctx, nil, func(migration) {}); err != nil {
		return err
	}
	return v.order(ctx, run, "nbd-server-stop", object{})
}
