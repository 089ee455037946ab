package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/drover-vm/drover/internal/agent/wire"
	"github.com/drover-vm/drover/internal/driver/seriallog"
	"github.com/drover-vm/drover/internal/hostnet/port"
	"github.com/drover-vm/drover/internal/microvm"
	"github.com/drover-vm/drover/internal/process"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// answerTime is how long the agent gets for a question that takes it no work.
	answerTime = 5 * time.Second
	// breath is the least time between two questions, whatever a guest answers.
	breath       = 250 * time.Millisecond
	maxAddresses = 64
)

// instance is one Firecracker process.
type instance struct {
	vm        *microvm.FirecrackerVM
	transport *http.Transport
	// life ends with the process or the driver, and ended is closed once the VM's state says that the process has.
	life  context.Context
	end   context.CancelFunc
	ended chan struct{}
	// told says that we asked for its end, and halted that the guest has powered itself off.
	told, halted atomic.Bool
	// wiring is held while its ports are changed. Once it is unwired they are gone for good.
	wiring  sync.Mutex
	unwired bool
	// pressed is when it was last asked to shut down, and is guarded by the VM's turn.
	pressed time.Time
	// logged is the size of the serial log at the last round.
	logged int64
	// status is guarded by vm.mu.
	status wire.Status
}

func (v *vm) newInstance(started microvm.VM, used bool) *instance {
	run := &instance{vm: started.(*microvm.FirecrackerVM), ended: make(chan struct{})}
	if info, err := os.Stat(filepath.Join(v.dir, serialLog)); err == nil && !used {
		run.logged = info.Size()
	}
	run.life, run.end = context.WithCancel(v.d.life)
	run.transport = wire.Transport(used, func(context.Context) (net.Conn, error) {
		conn, err := started.Dial(run.life)
		if err == nil {
			context.AfterFunc(run.life, func() { _ = conn.Close() })
		}
		return conn, err
	})
	return run
}

func (run *instance) agent() wire.Agent { return wire.Agent{RoundTripper: run.transport} }

func (run *instance) ask(ctx context.Context, path string, argument any) (wire.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	return run.agent().Call(ctx, path, argument)
}

// supervise makes run the VM's instance, and follows it until it ends or the driver closes.
func (v *vm) supervise(run *instance) {
	known := run.status
	v.observe(func() { v.run, v.stopCause = run, "" })
	v.d.life.Go(func() {
		for tick := time.Tick(breath); run.life.Err() == nil; <-tick {
			// The agent answers when something has changed. A failure gives the status of a guest without one.
			if known, _ = run.agent().Call(run.life, wire.PathStatus, known); run.life.Err() == nil {
				v.observe(func() { run.status = known })
			}
		}
	})
	v.d.life.Go(func() {
		defer run.vm.Process().Release()
		defer run.end()
		select {
		case <-run.life.Done():
		case <-run.vm.Process().Exited():
			run.wiring.Lock()
			run.unwired = true
			v.clearAway(v.current())
			run.wiring.Unlock()
			v.observe(func() { v.run, v.stopCause = nil, run.whyEnded() })
			close(run.ended)
		}
	})
}

func (run *instance) whyEnded() string {
	switch {
	case run.told.Load():
		return ""
	case run.halted.Load():
		return "the guest powered itself off"
	}
	return "Firecracker ended, as it does when its guest reboots"
}

// addressesOf takes from a guest only what is an address, of a NIC that it has been given.
func addressesOf(m *driverv1.Machine, status wire.Status) (addresses []string) {
	for _, nic := range m.GetNics() {
		for line := range strings.Lines(status.Addresses) {
			text, ours := strings.CutPrefix(strings.TrimSpace(line), nic.GetMac()+" ")
			if address, err := netip.ParseAddr(text); ours && err == nil && address.IsGlobalUnicast() && len(addresses) < maxAddresses {
				addresses = append(addresses, address.WithZone("").String())
			}
		}
	}
	return addresses
}

// takeUp reads every record, and finds the monitors that run, all at once so that a hung guest delays no other.
func (d *Driver) takeUp(ctx context.Context) error {
	entries, err := os.ReadDir(d.path(VMsDir))
	if err != nil {
		return err
	}
	var looking sync.WaitGroup
	vms, found := make([]*vm, len(entries)), make([]*instance, len(entries))
	for i, entry := range entries {
		v := &vm{d: d, dir: d.path(VMsDir, entry.Name())}
		d.vms.Put(entry.Name(), v)
		if vms[i] = v; v.read() {
			d.numbers[v.record.Number] = true
			looking.Go(func() { found[i] = v.reattach(ctx) })
		}
	}
	looking.Wait()
	var ports []port.Port
	for i, run := range found {
		if v := vms[i]; run != nil {
			ports = append(ports, v.ports(v.record)...)
		}
	}
	// A VM whose network cannot be made whole runs on.
	if err := d.network.Resume(ctx, ports); err != nil {
		klog.ErrorS(err, "Cannot take the networks up again")
	}
	for i, run := range found {
		if v := vms[i]; run != nil {
			v.supervise(run)
		} else if v.broken == nil {
			v.observe(nil)
		}
	}
	return ctx.Err()
}

func (v *vm) read() bool {
	v.record, v.broken = readRecord(v.dir)
	return v.broken == nil
}

// reattach looks at the guest before anyone can ask, so that a restart of Drover shows in no VM's state.
func (v *vm) reattach(ctx context.Context) *instance {
	started, err := new(microvm.Firecracker).Find(ctx, v.dir)
	if _ = v.sweep(); errors.Is(err, process.ErrNone) {
		_, _ = microvm.RemoveJail(v.dir), os.Remove(filepath.Join(v.dir, keyboardPipe))
		return nil
	} else if err != nil {
		v.broken = fmt.Errorf("it is not known whether the VM runs: %w", err)
		return nil
	}
	run := v.newInstance(started, true)
	run.status, _ = run.ask(ctx, wire.PathStatus, wire.Status{})
	return run
}

// lastWords are Linux's, where it cannot switch the machine off.
var lastWords = regexp.MustCompile(`reboot: (System halted|Power down|Power off not available[^\n]*)\s*$`)

// makeRounds watches the serial logs, which alone tell of a guest that has powered off: Firecracker runs on then.
func (d *Driver) makeRounds() {
	for tick, round := time.Tick(time.Second), 1; ; round++ {
		select {
		case <-d.life.Done():
			return
		case <-tick:
		}
		vms, _ := d.vms.Readable()
		for _, v := range vms {
			if run := v.running(); run != nil {
				v.readConsole(run)
			}
			if round%60 == 0 {
				v.observe(nil)
			}
		}
		if round%60 > 0 {
			continue
		} else if err := d.network.Repair(d.life); err != nil && d.life.Err() == nil {
			klog.ErrorS(err, "Cannot repair the networks")
		}
	}
}

func (v *vm) readConsole(run *instance) {
	path := filepath.Join(v.dir, serialLog)
	info, err := os.Stat(path)
	if err != nil || info.Size() == run.logged {
		return
	}
	seriallog.Trim(path)
	var end strings.Builder
	run.logged = info.Size()
	if seriallog.Follow(run.life, &end, path, max(0, info.Size()-100), func() bool { return false }) != nil || !lastWords.MatchString(end.String()) {
		return
	}
	v.d.life.Go(func() {
		// Any program in the guest may have written that.
		if _, err := run.ask(run.life, wire.PathStatus, wire.Status{}); err != nil && run.life.Err() == nil {
			if now, err := os.Stat(path); err == nil && now.Size() == info.Size() {
				run.halted.Store(true)
				_ = run.vm.Process().Signal(syscall.SIGKILL)
			}
		}
	})
}
