package firecracker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/uuid"

	"github.com/drover-vm/drover/internal/agent/wire"
	"github.com/drover-vm/drover/internal/cloudinit"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/microvm"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const serialLog, keyboardPipe = "serial.log", "serial.in"

// pressPause is the least time between two shutdown requests, as systemd takes a burst of them for an order to reset.
const pressPause = 5 * time.Second

// SetPower implements driver.Driver.
func (d *Driver) SetPower(ctx context.Context, owner *driverv1.Owner, action driverv1.PowerAction) (*driverv1.State, error) {
	if action == driverv1.PowerAction_POWER_ACTION_START {
		return d.work(ctx, owner, "start", func(v *vm) bool { return v.running() != nil }, func(ctx context.Context, v *vm, _ *driver.Meter) error { return v.start(ctx) })
	}
	return d.change(ctx, owner, func() error {
		v, err := d.find(owner)
		switch {
		case err != nil:
			return err
		case action == driverv1.PowerAction_POWER_ACTION_STOP:
			return v.stop(ctx)
		case action != driverv1.PowerAction_POWER_ACTION_SHUTDOWN:
			return driver.Errorf(driver.ErrInvalid, "%v is not a power action", action)
		}
		if run := v.running(); run != nil && time.Since(run.pressed) > pressPause {
			// There is no power button. A guest reboots on these keys, and that ends Firecracker. One that does not hear
			// them is left to the caller's deadline.
			run.told.Store(true)
			run.pressed, _ = time.Now(), run.vm.CtrlAltDel(ctx)
		}
		return ctx.Err()
	})
}

// stop cuts the power. What the guest has written is in the host's cache, and outlasts the monitor.
func (v *vm) stop(ctx context.Context) error {
	run := v.running()
	if run == nil {
		return nil
	}
	run.told.Store(true)
	_ = run.vm.Process().Signal(syscall.SIGKILL)
	select {
	case <-run.ended:
		return nil
	case <-v.d.life.Done():
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// start boots the VM as its record has it.
func (v *vm) start(ctx context.Context) error {
	r := v.current().clone()
	m := r.Machine.Message
	if lost := v.lost(r); lost != "" {
		return driver.Errorf(driver.ErrInvalid, "%s", lost)
	}
	r.Boot, r.Files[seedKey] = boot{Machine: r.Machine, Restricted: v.d.options.RestrictNetwork}, rand.Text()
	if err := cmp.Or(v.growDisks(r), cloudinit.WriteSeed(v.file(r.Files[seedKey]), string(v.d.scratch), m.GetCloudInit())); err != nil {
		return err
	}
	return errors.Join(v.launch(ctx, r, nil), v.sweep())
}

// shape is the part of a Config that m alone decides.
func (v *vm) shape(r *record, m *driverv1.Machine) microvm.Config {
	c := microvm.Config{Dir: v.dir, Arguments: wire.MachineRole, CPUs: int(m.GetCpus()), MemoryMiB: int(m.GetMemoryMib()), User: firstUser + r.Number}
	for _, d := range m.GetDisks() {
		c.Drives = append(c.Drives, microvm.Drive{Path: v.file(r.Files[d.GetId()]), Precious: true, IOPS: d.GetIops()})
	}
	if !m.GetUnseeded() {
		c.Drives = append(c.Drives, microvm.Drive{Path: v.file(r.Files[seedKey]), ReadOnly: true})
	}
	return c
}

// config is that of r's Boot.
func (v *vm) config(r *record) microvm.Config {
	c := v.shape(r, r.Boot.Machine.Message)
	for _, p := range v.ports(r) {
		c.NICs = append(c.NICs, microvm.NIC{Port: p, Tap: v.d.network.Tap(p)})
	}
	return c
}

// launch puts r's Boot on record before it runs that, so that whoever finds the process knows what it is.
func (v *vm) launch(ctx context.Context, r *record, from *microvm.Snapshot) (err error) {
	r.Boot.ID = uuid.NewString()
	monitor, err := v.d.findMonitor(ctx)
	c, pipe := v.config(r), filepath.Join(v.dir, keyboardPipe)
	if err := cmp.Or(err, hardware.AdmitMemory(r.Boot.Machine.Message)); err != nil {
		return err
	} else if c.Boot, err = v.d.findKernel(ctx); err != nil {
		return err
	} else if err := v.save(r); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			v.clearAway(r)
		}
	}()
	if c.Console, err = os.OpenFile(filepath.Join(v.dir, serialLog), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	defer c.Console.Close()
	// The monitor holds both ends, so its input never ends.
	if err := cmp.Or(os.RemoveAll(pipe), syscall.Mkfifo(pipe, 0o600)); err != nil {
		return err
	} else if c.Keyboard, err = os.OpenFile(pipe, os.O_RDWR, 0); err != nil {
		return err
	}
	defer c.Keyboard.Close()
	if err := v.attach(ctx, r); err != nil {
		return err
	}
	started, err := monitor.Start(ctx, c, from)
	if err == nil {
		v.supervise(v.newInstance(started, from != nil))
	}
	return err
}

// clearAway has nobody to tell of a failure. What it leaves goes at the next start, or when the driver is next opened.
func (v *vm) clearAway(r *record) {
	for _, p := range v.ports(r) {
		_ = v.d.network.Detach(context.WithoutCancel(v.d.life), p)
	}
	_, _ = microvm.RemoveJail(v.dir), os.Remove(filepath.Join(v.dir, keyboardPipe))
}
