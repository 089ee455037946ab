// Package engine makes a sandbox's Spec a microVM. One VM boots for each shape, and is saved before any container has
// run in it. All others of that shape are restored from there, and share its memory.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/hostnet"
	"github.com/drover-vm/drover/internal/hostnet/port"
	"github.com/drover-vm/drover/internal/kvm"
	"github.com/drover-vm/drover/internal/microvm"
	"github.com/drover-vm/drover/internal/process"
	"github.com/drover-vm/drover/internal/sandbox/node"
	"github.com/drover-vm/drover/internal/sandbox/rootfs"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Options configure an Engine.
type Options struct {
	Dir, TinyCache string
	Subnet         netip.Prefix
	// Monitor is firecracker or qemu. Otherwise it is the first where this host can run that.
	Monitor         string
	RestrictNetwork bool
}

// Engine implements node.Runtime.
type Engine struct {
	Options

	life    context.Context
	scratch durable.Scratch
	net     *hostnet.Host
	roots   *rootfs.Store

	// setUp guards what the first start finds out.
	setUp   sync.Mutex
	monitor microvm.Monitor
	boot    microvm.Boot

	mu        sync.Mutex
	templates map[string]*template
}

// Open starts no program. Those that it starts for itself end with life.
func Open(life context.Context, o Options) (*Engine, error) {
	e := &Engine{Options: o, life: life, templates: map[string]*template{}}
	scratch, scratchErr := durable.OpenScratch(e.path("scratch"))
	host, err := hostnet.Open(e.path("net"))
	e.scratch, e.net, e.roots = scratch, host, &rootfs.Store{Dir: e.path("images"), Scratch: scratch, InUse: e.imagesInUse}
	// A monitor that has given up root has this for its own, and may use the sockets that are its.
	return e, errors.Join(scratchErr, err, os.Chmod(e.path("net"), 0o711), os.MkdirAll(e.path("vms"), 0o700), os.MkdirAll(e.path("volumes"), 0o700))
}

// Close leaves VMs running.
func (e *Engine) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, t := range e.templates {
		e.dropIfIdle(t)
	}
	e.net.Close()
}

func (e *Engine) path(names ...string) string { return filepath.Join(e.Dir, filepath.Join(names...)) }

func (e *Engine) ready(ctx context.Context) (err error) {
	e.setUp.Lock()
	defer e.setUp.Unlock()
	if e.monitor != nil {
		return nil
	} else if e.boot, err = microvm.Assemble(ctx, e.TinyCache, e.path("boot")); err != nil {
		return err
	}
	var monitor microvm.Monitor
	hasKVM := kvm.Probe(ctx, e.scratch) == nil
	if monitor, err = microvm.NewFirecracker(ctx); e.Monitor == "qemu" || e.Monitor != "firecracker" && (err != nil || !hasKVM) {
		monitor, err = microvm.NewQEMU(ctx, hasKVM)
	}
	if err = cmp.Or(err, ctx.Err()); err == nil {
		e.monitor = monitor
	}
	return err
}

// firstUser is far above those of people and of containers' ranges. Each address has a user of its own from there.
const firstUser = 1_900_000_000

func (e *Engine) portOf(l node.Launch, monitor microvm.Monitor) port.Port {
	ip := l.Address.As4()
	p := port.Port{Owner: &driverv1.Owner{Namespace: l.Namespace, Name: l.ID}, Nic: &driverv1.Nic{
		Mac: net.HardwareAddr{0x52, 0xd0, ip[0], ip[1], ip[2], ip[3]}.String(), Policy: l.Policy,
		Ip:      &driverv1.IpConfig{Addresses: []string{netip.PrefixFrom(l.Address, e.Subnet.Bits()).String()}},
		Network: &driverv1.Network{Name: "sandboxes", Type: port.NAT, Subnets: []string{e.Subnet.String()}, Gateways: []string{e.gateway().String()}},
	}}
	if e.RestrictNetwork {
		p.Nic.Network.Type = port.Isolated
	}
	if _, needsTap := monitor.(*microvm.Firecracker); needsTap {
		p.Nic.Network.Bridge = fmt.Sprintf("drover-%.4x", port.Digest(e.Dir))
	}
	if os.Geteuid() == 0 {
		p.User = firstUser + int(ip[2])<<8 + int(ip[3])
	}
	return p
}

func (e *Engine) gateway() netip.Addr { return e.Subnet.Addr().Next() }

// Recover implements node.Runtime.
func (e *Engine) Recover(ctx context.Context, wanted map[string]node.Launch) (map[string]node.Guest, error) {
	entries, err := os.ReadDir(e.path("vms"))
	found, ports := map[string]node.Guest{}, []port.Port{}
	for _, entry := range entries {
		dir := e.path("vms", entry.Name())
		var monitor microvm.Monitor = &microvm.QEMU{}
		if _, absent := os.Stat(filepath.Join(dir, "firecracker")); absent == nil {
			monitor = &microvm.Firecracker{}
		}
		vm, findErr := monitor.Find(ctx, dir)
		if findErr != nil && !errors.Is(findErr, process.ErrNone) {
			return nil, findErr
		}
		l, known := wanted[entry.Name()]
		if _, half := os.Stat(filepath.Join(dir, startedFile)); vm != nil && known && half == nil {
			g := e.newGuest(l, monitor)
			g.attach(vm, true)
			found[l.ID], ports = g, append(ports, g.port)
			continue
		} else if vm != nil {
			microvm.Kill(vm)
		}
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return found, errors.Join(err, e.net.Resume(ctx, ports))
}

func (e *Engine) imagesInUse() (drives []string) {
	entries, _ := os.ReadDir(e.path("vms"))
	for _, entry := range entries {
		s, _ := readShape(e.path("vms", entry.Name()))
		drives = append(drives, s.Images...)
	}
	return drives
}

// Repair implements node.Runtime.
func (e *Engine) Repair(ctx context.Context) error { return e.net.Repair(ctx) }

// Discard implements node.Runtime.
func (e *Engine) Discard(id string) error {
	if _, err := os.Lstat(e.path("volumes", id)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return e.scratch.Discard(e.path("volumes", id))
}

// Volumes implements node.Runtime.
func (e *Engine) Volumes() (ids []string) {
	entries, _ := os.ReadDir(e.path("volumes"))
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}
