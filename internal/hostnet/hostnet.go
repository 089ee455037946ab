// Package hostnet plugs the NICs of VMs on this host into their networks: through the kernel where a network touches
// the host's, and otherwise through netd, which needs no privilege. It knows no hypervisor.
package hostnet

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/drover-vm/drover/internal/hostnet/kernel"
	"github.com/drover-vm/drover/internal/hostnet/netd"
	"github.com/drover-vm/drover/internal/hostnet/port"
)

// Host is one Provider's networks. A network exists for as long as it has a port.
type Host struct {
	kernel *kernel.Host
	netd   *netd.Client
}

// Open returns the Host that keeps its files in dir. Resume comes next.
func Open(dir string) (*Host, error) {
	return &Host{kernel.New(dir), netd.NewClient(dir)}, os.MkdirAll(dir, 0o700)
}

// Close leaves every port working.
func (h *Host) Close() { h.netd.Close() }

// Tap is the interface of a port that is in the kernel.
func (h *Host) Tap(p port.Port) string { return h.kernel.Tap(p) }

func (h *Host) spec(p port.Port) netd.Spec {
	if !p.InKernel() {
		return netd.Spec{Port: p}
	}
	return netd.Spec{Port: p, Bridge: h.kernel.Bridge(p)}
}

// Attach makes a port ready for its guest's first packet, or brings one that is in use up to date. After a failure the
// port must still be detached.
func (h *Host) Attach(ctx context.Context, p port.Port) error {
	if p.InKernel() {
		if err := h.kernel.Attach(ctx, p); err != nil || !p.Managed() {
			return err
		}
	}
	return h.netd.Put(h.spec(p))
}

// Detach removes whatever there is of a port.
func (h *Host) Detach(ctx context.Context, p port.Port) error {
	err := h.netd.Remove(p.ID())
	if p.InKernel() {
		err = errors.Join(err, h.kernel.Detach(ctx, p))
	}
	return err
}

// Resume takes up the ports of the VMs that run, and removes what is left of any other.
func (h *Host) Resume(ctx context.Context, ports []port.Port) error {
	var (
		inKernel []port.Port
		served   []netd.Spec
	)
	for _, p := range ports {
		if p.InKernel() {
			inKernel = append(inKernel, p)
		}
		if p.Managed() {
			served = append(served, h.spec(p))
		}
	}
	return errors.Join(h.kernel.Resume(ctx, inKernel), h.netd.Resume(served))
}

// Repair puts back the rules and interfaces that someone else has removed.
func (h *Host) Repair(ctx context.Context) error {
	repaired, err := h.kernel.Repair(ctx)
	for _, p := range repaired {
		if p.Managed() {
			err = errors.Join(err, h.netd.Reload(p.ID()))
		}
	}
	return err
}

// Dial connects to a TCP port of a guest on a network that Drover makes.
func (h *Host) Dial(ctx context.Context, p port.Port, number uint16) (*net.UnixConn, error) {
	return h.netd.Dial(ctx, p.ID(), number)
}
