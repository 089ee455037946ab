package qemu

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/qmp"
	"github.com/drover-vm/drover/internal/tool"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// explain gives a kind and a fix to the faults of the host that any step can meet.
func (d *Driver) explain(err error) error {
	cause := err
	if refusal := (*qmp.Refusal)(nil); errors.As(err, &refusal) {
		cause = tool.Failure(refusal.Desc)
	}
	switch {
	case errors.Is(cause, syscall.ENOSPC), errors.Is(cause, syscall.EDQUOT):
		return driver.Errorf(driver.ErrExhausted, "%s", d.diskFull())
	case errors.Is(err, disk.ErrTooDeep):
		return driver.Errorf(driver.ErrUnsupported, "%w", err)
	case errors.Is(err, tool.ErrMissing):
		return driver.Errorf(driver.ErrUnavailable, "%w", err)
	}
	return err
}

func (d *Driver) diskFull() string {
	return "the disk that holds " + d.dir + " is full; free some space there"
}

// admit returns why the host cannot start m now. QEMU would fail too, but later and less clearly.
func admit(ctx context.Context, m *driverv1.Machine) error {
	if err := hardware.AdmitMemory(m); err != nil {
		return err
	}
	for _, nic := range m.GetNics() {
		for _, forward := range nic.GetForwards() {
			if err := tryPort(ctx, forward); err != nil {
				return err
			}
		}
	}
	return nil
}

func tryPort(ctx context.Context, f *driverv1.PortForward) error {
	var (
		config  net.ListenConfig
		socket  io.Closer
		err     error
		address = hardware.HostAddress(f)
	)
	if network(f) == "udp" {
		socket, err = config.ListenPacket(ctx, "udp4", address.String())
	} else {
		socket, err = config.Listen(ctx, "tcp4", address.String())
	}
	switch {
	case err == nil:
		return socket.Close()
	case errors.Is(err, syscall.EADDRINUSE):
		return driver.Errorf(driver.ErrExhausted, "%s port %s is taken; stop what listens there, or choose another hostPort", network(f), address)
	case errors.Is(err, syscall.EACCES):
		return driver.Errorf(driver.ErrInvalid, "this user may not listen on port %d; choose a hostPort from %d up", address.Port(), hardware.FirstUserPort)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return driver.Errorf(driver.ErrExhausted, "the host does not have the address %s; choose another hostIP", address.Addr())
	}
	return err
}
