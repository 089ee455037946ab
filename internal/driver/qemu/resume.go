package qemu

import (
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/driver/qemu/watchdog"
	"github.com/drover-vm/drover/internal/guest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// admitResume takes the addresses that a guest had, or says why it cannot run on here.
func (d *Driver) admitResume(ctx context.Context, b *boot) error {
	h, err := d.probeHost(ctx)
	if err != nil {
		return err
	}
	if h.kvm != b.KVM {
		return driver.Errorf(driver.ErrUnsupported, "the snapshot's memory was saved under another accelerator; set the Provider's back, or revert a VM that is to stay off")
	}
	if _, err := d.discs(b.Machine.Machine); err != nil {
		return err
	}
	return errors.Join(hardware.AdmitMemory(b.Machine.Machine), d.addresses.take(b.Machine.Machine))
}

// inherit puts the devices of m where another VM's guest has seen its own, and returns that guest's memory as this VM's.
func (v *vm) inherit(m *driverv1.Machine, saved savedMemory, machineType string) (*savedMemory, error) {
	theirs := saved.Boot
	places := placesOf(m, theirs.Machine.Machine, machineType, theirs.Ports, theirs.Units).with(m, nil)
	saved.Boot = &boot{KVM: theirs.KVM, Machine: storedMachine{proto.CloneOf(m)}, Ports: places.Ports, Units: places.Units, Room: theirs.Room, Answers: theirs.Answers}
	return &saved, v.amend(func(r *record) { r.MachineType, r.Ports, r.Units = machineType, places.Ports, places.Units })
}

// resumeSnapshot gives up on memory that does not load, so that the request is not repeated for ever.
func (v *vm) resumeSnapshot(ctx context.Context, s snapshot, saved *savedMemory, file io.Reader, request string) error {
	done := func(r *record) { r.LastRevert = request }
	passphrase, err := v.passphrase(s.Info.Message.GetDisks())
	var run *instance
	if err == nil {
		run, err = v.resume(ctx, saved, file, passphrase, nil, done)
	}
	if err != nil && ctx.Err() == nil {
		v.observe(func() { v.stopCause = "it was reverted, and could not run on from the saved memory: " + err.Error() })
		return errors.Join(err, v.amend(done))
	} else if err != nil {
		return err
	}
	if saved.Agent {
		ctx, cancel := context.WithTimeout(ctx, flushTime)
		defer cancel()
		// An agent may be barred from this, and then the clock is the guest's own affair.
		_ = guest.SetClock(ctx, run.agent)
	}
	v.look(ctx, run)
	return nil
}

// resume runs a guest on from saved memory, and leaves the VM off if it fails. The unplugged netdevs have their
// links down. loaded is stored in the same write as that the guest may run.
func (v *vm) resume(ctx context.Context, saved *savedMemory, file io.Reader, passphrase []byte, unplugged []string, loaded func(*record)) (_ *instance, err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, v.kill(ctx))
		}
	}()
	if err := admit(ctx, saved.Boot.Machine.Machine); err != nil {
		return nil, err
	}
	if err := v.start(ctx, saved); err != nil {
		return nil, err
	}
	run := v.running()
	if run == nil {
		return nil, errStopped
	}
	if err := run.setLinks(ctx, unplugged, false); err != nil {
		return nil, err
	}
	if err := v.loadMemory(ctx, run, file, passphrase); err != nil {
		return nil, err
	}
	// The host's half has stayed down, and the guest's has come with the memory.
	if err := run.setLinks(ctx, unplugged, false); err != nil {
		return nil, err
	}
	return run, v.letRun(ctx, run, loaded)
}

// letRun starts the CPUs of a guest whose memory is loaded. It fails only if they have not run, and will not.
func (v *vm) letRun(ctx context.Context, run *instance, loaded func(*record)) error {
	err := v.hold(ctx, run, watchdog.Paused, func() error {
		return v.amend(func(r *record) { r.Boot.Loading = false; loaded(r) })
	})
	// Once that is on record, someone lets the guest go even if this call could not.
	if v.current().Boot.Loading {
		return err
	}
	return nil
}

func (run *instance) setLinks(ctx context.Context, netdevs []string, up bool) error {
	for _, netdev := range netdevs {
		if err := run.monitor.Call(ctx, "set_link", object{"name": netdev, "up": up}, nil); err != nil {
			return err
		}
	}
	return nil
}
