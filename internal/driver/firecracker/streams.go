package firecracker

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/drover-vm/drover/internal/agent/wire"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/seriallog"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// drainTime is how long a console stays open after its input has ended.
const drainTime = time.Second

func (d *Driver) findRunning(owner *driverv1.Owner) (*vm, *instance, error) {
	v, err := d.find(owner)
	if err != nil {
		return nil, nil, err
	} else if run := v.running(); run != nil {
		return v, run, nil
	}
	return nil, nil, driver.Errorf(driver.ErrUnavailable, "the VM is off; start it first")
}

func (d *Driver) findAgent(owner *driverv1.Owner) (wire.Agent, error) {
	v, run, err := d.findRunning(owner)
	if err != nil {
		return wire.Agent{}, err
	} else if !v.observe(nil).GetGuestReady() {
		return wire.Agent{}, driver.Errorf(driver.ErrUnavailable, "the guest has not come up; its log may say why")
	}
	return run.agent(), nil
}

// Exec implements driver.Guest.
func (d *Driver) Exec(ctx context.Context, owner *driverv1.Owner, command []string, streams driver.Streams) (int, error) {
	agent, err := d.findAgent(owner)
	if err != nil {
		return 0, err
	}
	code, err := agent.Exec(ctx, wire.Command{Words: command}, streams.In, streams.Out, streams.Err, nil)
	if errors.As(err, new(wire.Refusal)) {
		err = driver.Errorf(driver.ErrInvalid, "%w", err)
	}
	return code, err
}

// Dial implements driver.Guest, through the agent.
func (d *Driver) Dial(ctx context.Context, owner *driverv1.Owner, port uint16) (driver.Conn, error) {
	agent, err := d.findAgent(owner)
	if err != nil {
		return nil, err
	}
	conn, err := agent.Dial(ctx, port)
	if err != nil {
		return nil, driver.Errorf(driver.ErrUnavailable, "nothing in the guest answers on port %d: %v", port, err)
	}
	return conn, nil
}

// Attach implements driver.Console.
func (d *Driver) Attach(ctx context.Context, owner *driverv1.Owner, in io.Reader, out io.Writer) error {
	v, run, err := d.findRunning(owner)
	if err != nil {
		return err
	} else if !v.console.TryLock() {
		return driver.Errorf(driver.ErrBusy, "someone else is on the console; its log can be read meanwhile")
	}
	defer v.console.Unlock()
	log, err := os.Stat(filepath.Join(v.dir, serialLog))
	if err != nil {
		return err
	}
	keyboard, err := os.OpenFile(filepath.Join(v.dir, keyboardPipe), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer keyboard.Close()
	var drained atomic.Bool
	go func() {
		_, _ = io.Copy(keyboard, in)
		time.AfterFunc(drainTime, func() { drained.Store(true) })
	}()
	return seriallog.Follow(ctx, out, filepath.Join(v.dir, serialLog), log.Size(), func() bool { return !drained.Load() && run.life.Err() == nil })
}

// Screen implements driver.Console.
func (*Driver) Screen(context.Context, *driverv1.Owner, io.Reader, io.Writer) error {
	return driver.Errorf(driver.ErrUnsupported, "a VM on Firecracker has no screen; use its console")
}

// Log implements driver.Console.
func (d *Driver) Log(ctx context.Context, owner *driverv1.Owner, follow bool, out io.Writer) error {
	v, err := d.find(owner)
	if err != nil {
		return err
	}
	return seriallog.Follow(ctx, out, filepath.Join(v.dir, serialLog), 0, func() bool {
		_, err := d.find(owner)
		return follow && err == nil
	})
}
