package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/agent/wire"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/hostnet/port"
	"github.com/drover-vm/drover/internal/microvm"
	"github.com/drover-vm/drover/internal/sandbox/node"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// startedFile has the VM's shape, from when its Pod has started.
	scratchFile, startedFile = "scratch", "started"
	startTime                = 2 * time.Minute
)

// guest implements node.Guest.
type guest struct {
	node.Launch

	e       *Engine
	monitor microvm.Monitor
	dir     string
	port    port.Port
	// These are nil until it has them.
	template  *template
	vm        microvm.VM
	transport *http.Transport
}

func (e *Engine) newGuest(l node.Launch, monitor microvm.Monitor) *guest {
	return &guest{Launch: l, e: e, monitor: monitor, dir: e.path("vms", l.ID), port: e.portOf(l, monitor)}
}

func (g *guest) attach(vm microvm.VM, used bool) {
	g.vm, g.transport = vm, wire.Transport(used, vm.Dial)
}

func (g *guest) Agent() wire.Agent { return wire.Agent{RoundTripper: g.transport} }

func (g *guest) Ended() <-chan struct{} { return g.vm.Process().Exited() }

func (g *guest) SetPolicy(ctx context.Context, policy *driverv1.NicPolicy) error {
	p := g.port
	p.Nic = proto.CloneOf(p.Nic)
	p.Nic.Policy = policy
	return g.e.net.Attach(ctx, p)
}

func (g *guest) Release() {
	g.vm.Process().Release()
	g.transport.CloseIdleConnections()
}

func (g *guest) End() {
	if g.vm != nil {
		microvm.Kill(g.vm)
	}
	if g.template != nil {
		g.e.release(g.template)
	}
	// The next start of the node removes what stays.
	_, _ = g.e.net.Detach(context.WithoutCancel(g.e.life), g.port), os.RemoveAll(g.dir)
}

func (g *guest) volume(name string) string { return g.e.path("volumes", g.ID, name) }

func (g *guest) claims() []string { return slices.Sorted(maps.Keys(g.Spec.Claims)) }

func readShape(dir string) (s shape, _ error) {
	text, err := os.ReadFile(filepath.Join(dir, startedFile))
	err = cmp.Or(err, json.Unmarshal(text, &s))
	return s, err
}

// config lacks the drives of the claims.
func (g *guest) config(s shape) microvm.Config {
	c := microvm.Config{
		Dir: g.dir, Boot: g.e.boot, CPUs: s.CPUs, MemoryMiB: s.MemoryMiB, User: g.port.User, Drives: []microvm.Drive{{Path: filepath.Join(g.dir, scratchFile)}},
		NICs: []microvm.NIC{{Port: g.port, NetDir: g.e.path("net"), Tap: g.e.net.Tap(g.port)}},
	}
	for _, image := range s.Images {
		c.Drives = append(c.Drives, microvm.Drive{Path: image, ReadOnly: true})
	}
	return c
}

func (g *guest) launch(ctx context.Context, c microvm.Config, from *microvm.Snapshot) error {
	if err := g.e.net.Attach(ctx, g.port); err != nil {
		return err
	}
	vm, err := g.monitor.Start(ctx, c, from)
	if err == nil {
		g.attach(vm, from != nil && g.template == nil)
	}
	return err
}

// provideVolumes never makes one again that has had data. It returns their sizes, as one keeps the size that it has.
func (g *guest) provideVolumes(ctx context.Context) (sizes []int, _ error) {
	for _, name := range g.claims() {
		info, err := os.Stat(g.volume(name))
		if err != nil && slices.Contains(g.Volumes, name) {
			return nil, driver.Errorf(driver.ErrInvalid, "its volume %s is gone; put %s back, or delete the Sandbox", name, g.volume(name))
		} else if err == nil {
			sizes = append(sizes, int(info.Size()>>20))
			continue
		}
		staged := filepath.Join(g.dir, "volume")
		if err := cmp.Or(os.MkdirAll(g.volume(""), 0o700), durable.Flush(g.e.path("volumes")), format(ctx, staged, g.Spec.Claims[name], true)); err != nil {
			return nil, err
		} else if err := durable.Publish(staged, g.volume(name)); err != nil {
			return nil, err
		}
		sizes = append(sizes, g.Spec.Claims[name])
	}
	return sizes, nil
}

// Start implements node.Runtime.
func (e *Engine) Start(ctx context.Context, l node.Launch) (_ node.Guest, status wire.Status, err error) {
	if err := e.ready(ctx); err != nil {
		return nil, status, err
	} else if durable.Room(e.Dir, 0) != nil {
		return nil, status, driver.Errorf(driver.ErrExhausted, "the node's disk is full")
	}
	g := e.newGuest(l, e.monitor)
	if err = os.Mkdir(g.dir, 0o700); err == nil && l.Parent != nil {
		status, err = g.fork(ctx, l.Parent.(*guest))
	} else if err == nil {
		status, err = g.restore(ctx)
	}
	if err != nil {
		g.End()
		return nil, status, err
	}
	return g, status, nil
}

func (g *guest) restore(ctx context.Context) (status wire.Status, _ error) {
	s, pod, err := g.plan(ctx)
	if err == nil {
		s.ClaimsMiB, err = g.provideVolumes(ctx)
	}
	if err == nil {
		g.template, err = g.e.use(ctx, s, g.Launch)
	}
	if err == nil {
		err = microvm.CopyDrive(filepath.Join(g.template.dir, scratchFile), filepath.Join(g.dir, scratchFile))
	}
	if err != nil {
		return status, err
	}
	return g.begin(ctx, s, g.template.snapshot, pod)
}

func (g *guest) fork(ctx context.Context, parent *guest) (status wire.Status, _ error) {
	s, err := readShape(parent.dir)
	if err != nil {
		return status, err
	} else if parent.monitor.Name() != g.monitor.Name() || durable.Room(g.dir, uint64(s.MemoryMiB)<<20) != nil {
		return status, driver.Errorf(driver.ErrExhausted, "the node's disk has no room for its memory, or the node has another monitor now")
	}
	snapshot, err := parent.vm.Save(ctx, g.dir, func() error {
		err := microvm.CopyDrive(filepath.Join(parent.dir, scratchFile), filepath.Join(g.dir, scratchFile))
		for _, name := range g.claims() {
			err = cmp.Or(err, os.MkdirAll(g.volume(""), 0o700), microvm.CopyDrive(parent.volume(name), g.volume(name)))
		}
		return err
	})
	if err != nil {
		return status, err
	}
	defer os.Remove(filepath.Join(g.dir, "state"))
	return g.begin(ctx, s, snapshot, nil)
}

// begin lets no packet pass before the guest is itself: until then it sends from an address that is not its port's.
func (g *guest) begin(ctx context.Context, s shape, from *microvm.Snapshot, pod *wire.Pod) (status wire.Status, _ error) {
	ctx, cancel := context.WithTimeout(ctx, startTime)
	defer cancel()
	c := g.config(s)
	for _, name := range g.claims() {
		c.Drives = append(c.Drives, microvm.Drive{Path: g.volume(name), Precious: true})
	}
	if err := g.launch(ctx, c, from); err != nil {
		return status, err
	}
	start := wire.Start{
		Entropy: make([]byte, 64), Time: time.Now(), Hostname: cmp.Or(g.Spec.Hostname, fmt.Sprintf("%.63s", g.Name)), MAC: g.port.Nic.GetMac(),
		Address: netip.PrefixFrom(g.Address, g.e.Subnet.Bits()), Gateway: g.e.gateway(), Resolver: g.Spec.Resolver, Pod: pod,
	}
	_, _ = rand.Read(start.Entropy)
	if start.Hosts = fmt.Sprintf("127.0.0.1 localhost\n::1 localhost\n%s %s\n%s", g.Address, start.Hostname, g.Spec.Hosts); !g.Spec.OwnDNS {
		start.Resolver = fmt.Sprintln("nameserver", start.Gateway) + start.Resolver
	}
	status, err := g.Agent().Call(ctx, wire.PathStart, start)
	if err != nil {
		return status, err
	}
	text, _ := json.Marshal(s)
	return status, os.WriteFile(filepath.Join(g.dir, startedFile), text, 0o600)
}
