package qemu

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/driver/seriallog"
	"github.com/drover-vm/drover/internal/unixsock"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// drainTime is how long a console stays open after its input has ended.
const drainTime = time.Second

func (d *Driver) findRunning(owner *driverv1.Owner) (*vm, *instance, error) {
	v, err := d.find(owner)
	if err != nil {
		return nil, nil, err
	}
	run := v.running()
	if run == nil {
		return nil, nil, driver.Errorf(driver.ErrUnavailable, "the VM is off; start it first")
	}
	return v, run, nil
}

// Exec implements driver.Guest.
func (d *Driver) Exec(ctx context.Context, owner *driverv1.Owner, command []string, streams driver.Streams) (int, error) {
	v, run, err := d.findRunning(owner)
	if err != nil {
		return 0, err
	}
	return hardware.Exec(ctx, patientAgent{run}, v.observe(nil), command, streams)
}

// Attach implements driver.Console.
func (d *Driver) Attach(ctx context.Context, owner *driverv1.Owner, in io.Reader, out io.Writer) error {
	v, _, err := d.findRunning(owner)
	if err != nil {
		return err
	}
	if !v.console.TryLock() {
		return driver.Errorf(driver.ErrBusy, "someone else is on the console; its log can be read meanwhile")
	}
	defer v.console.Unlock()
	return v.join(ctx, serialSocket, in, out)
}

// Screen implements driver.Console.
func (d *Driver) Screen(ctx context.Context, owner *driverv1.Owner, in io.Reader, out io.Writer) error {
	v, _, err := d.findRunning(owner)
	if err != nil {
		return err
	}
	return v.join(ctx, screenSocket, in, out)
}

func (v *vm) join(ctx context.Context, socket string, in io.Reader, out io.Writer) error {
	conn, err := unixsock.Dial(v.path(socket))
	if err != nil {
		return err
	}
	defer context.AfterFunc(v.d.life, func() { _ = conn.Close() })()
	if err := driver.Splice(ctx, draining{conn.(*net.UnixConn)}, in, out); !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return ctx.Err()
}

// draining ends a while after its input. QEMU hangs up once it has given the guest all that was typed, which is never
// if the guest does not read.
type draining struct{ *net.UnixConn }

func (d draining) CloseWrite() error {
	return errors.Join(d.UnixConn.CloseWrite(), d.SetReadDeadline(time.Now().Add(drainTime)))
}

// Log implements driver.Console.
func (d *Driver) Log(ctx context.Context, owner *driverv1.Owner, follow bool, out io.Writer) error {
	v, err := d.find(owner)
	if err != nil {
		return err
	}
	var gone error
	err = seriallog.Follow(ctx, out, v.path(serialLog), 0, func() bool {
		if follow {
			_, gone = d.find(owner)
		}
		return follow && gone == nil
	})
	if errors.Is(gone, driver.ErrNotFound) {
		return nil
	}
	return cmp.Or(err, gone)
}
