package qemu

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/qemu/watchdog"
	"github.com/drover-vm/drover/internal/guest"
	"github.com/drover-vm/drover/internal/process"
	"github.com/drover-vm/drover/internal/qmp"
	"github.com/drover-vm/drover/internal/unixsock"
)

const (
	// answerTime is how long QEMU and the guest agent get for a question that takes them no work.
	answerTime = 5 * time.Second
	// silentLooks is how many questions in a row an agent may miss, being busy, before it counts as gone.
	silentLooks = 3
	// A guest with no address yet is asked again after firstRetry, then twice as long, up to lastRetry.
	firstRetry, lastRetry = 250 * time.Millisecond, 32 * time.Second
)

// instance is one QEMU process.
type instance struct {
	process *process.Process
	monitor *qmp.Client
	agent   *guest.Channel
	// turn is taken while the guest is held, or a user's command asks the agent.
	turn chan struct{}
	// stale asks for another look at the VM.
	stale chan struct{}
	// ended is closed once the process is gone and the VM's state says so.
	ended chan struct{}
	// told says that we ended the process, and guestQuit that the guest did.
	told, guestQuit atomic.Bool
	// unplugged says that the guest has let go of a device, and plugged that it has heard of a new CPU or more memory.
	unplugged, plugged atomic.Bool
	// wiring is held while its ports are changed. Once it is unwired they are gone for good.
	wiring  sync.Mutex
	unwired bool
	// looking is held by whoever looks, and guards unanswered. Whoever holds the guest has it too, so that no state tells of that.
	looking    sync.Mutex
	unanswered int

	// The rest is guarded by vm.mu.
	pauseCause string
	guestReady bool
	addresses  []string
}

// connect dials a QEMU. The agent's socket is dialled at once, as an agent whose port has no peer sleeps between tries.
func (v *vm) connect(proc *process.Process) *instance {
	run := &instance{process: proc, turn: make(chan struct{}, 1), stale: make(chan struct{}, 1), ended: make(chan struct{})}
	run.agent = guest.NewChannel(v.dial(agentSocket))
	run.monitor = qmp.New(v.dial(monitorSocket), run.onEvent)
	return run
}

// dial gives a closed connection where there is none to be had: to its users, that is a QEMU that has just ended.
func (v *vm) dial(socket string) net.Conn {
	conn, err := unixsock.Dial(v.path(socket))
	if err != nil {
		conn, _ = net.Pipe()
		_ = conn.Close()
	}
	return conn
}

func (run *instance) release() {
	_, _ = run.monitor.Close(), run.agent.Close()
	run.process.Release()
}

func (run *instance) onEvent(event qmp.Event) {
	var data struct {
		Open  bool `json:"open"`
		Guest bool `json:"guest"`
	}
	_ = json.Unmarshal(event.Data, &data)
	switch event.Name {
	case "SHUTDOWN":
		run.guestQuit.Store(data.Guest)
	case "VSERPORT_CHANGE":
		if !data.Open {
			run.agent.Reset()
		}
		run.lookAgain()
	case "DEVICE_DELETED":
		run.unplugged.Store(true)
		run.lookAgain()
	case "ACPI_DEVICE_OST":
		run.plugged.Store(true)
		run.lookAgain()
	case "STOP", "RESUME", "RESET":
		run.lookAgain()
	}
}

func (run *instance) lookAgain() {
	select {
	case run.stale <- struct{}{}:
	default:
	}
}

// supervise makes run the VM's instance, and follows it until it ends or the driver closes.
func (v *vm) supervise(run *instance) {
	v.observe(func() { v.run, v.stopCause = run, "" })
	ctx, cancel := context.WithCancel(v.d.life)
	run.lookAgain()
	v.d.life.Go(func() { v.follow(ctx, run) })
	v.d.life.Go(func() {
		defer run.release()
		defer cancel()
		select {
		case <-ctx.Done():
		case <-run.process.Exited():
			<-run.monitor.Closed()
			removeCgroup(v.current().Machine.GetOwner())
			run.wiring.Lock()
			run.unwired = true
			v.d.detach(v.current().Boot.ports())
			run.wiring.Unlock()
			v.observe(func() { v.run, v.stopCause = nil, v.whyEnded(run) })
			close(run.ended)
		}
	})
}

func (v *vm) whyEnded(run *instance) string {
	switch said := v.lastWords(); {
	case run.told.Load():
		return ""
	case run.guestQuit.Load():
		return "the guest powered itself off"
	case said != "":
		return "QEMU ended: " + said.Error()
	default:
		return "QEMU was killed"
	}
}

// follow looks at the VM when an event says so and, for a while after that, until the guest has its addresses.
func (v *vm) follow(ctx context.Context, run *instance) {
	var retry <-chan time.Time
	for pause := firstRetry; ; pause *= 2 {
		select {
		case <-ctx.Done():
			return
		case <-run.stale:
			pause = firstRetry
		case <-retry:
		}
		retry = nil
		if run.unplugged.Swap(false) {
			// After a failure the record still says that a change is due, and the next Apply reports it.
			err := v.d.change(ctx, v.current().Machine.GetOwner(), func() error {
				if v.running() != run {
					return nil
				}
				return v.catchUp(ctx, true)
			})
			run.unplugged.CompareAndSwap(false, errors.Is(err, driver.ErrUnderWay))
		}
		if settled := v.look(ctx, run); (!settled || run.unplugged.Load()) && pause <= lastRetry {
			retry = time.After(pause)
		}
	}
}

// look reads the VM's run state and its guest's addresses, and says whether asking again soon would be pointless.
func (v *vm) look(ctx context.Context, run *instance) (settled bool) {
	run.looking.Lock()
	defer run.looking.Unlock()
	if v.current().Boot.Loading {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	resumeErr := watchdog.Resume(ctx, v.dir, run.monitor)
	var chardevs []chardev
	if v.readRunState(ctx, run) != nil || run.monitor.Run(ctx, "query-chardev", &chardevs) != nil || resumeErr != nil {
		return false
	}
	if !slices.Contains(chardevs, chardev{Label: "agent", Open: true}) {
		v.observe(func() { run.guestReady, run.addresses = false, nil })
		return true
	}

	// An agent that does not answer this does not answer the next question either, which brings another look.
	_ = watchdog.Thaw(ctx, v.dir, run.agent)
	byNIC, err := guest.Addresses(ctx, run.agent, v.current().Boot.macs())
	if refusal := (*guest.Refusal)(nil); err != nil && !errors.As(err, &refusal) {
		if run.unanswered++; run.unanswered >= silentLooks {
			v.observe(func() { run.guestReady = false })
		}
		return false
	}
	run.unanswered, settled = 0, true
	if run.plugged.Swap(false) {
		// If this look runs out of time, the next one does the rest.
		if guest.BringOnline(ctx, run.agent); ctx.Err() != nil {
			run.plugged.Store(true)
			settled = false
		}
	}
	var addresses []string
	for _, onNIC := range byNIC {
		settled = settled && len(onNIC) > 0
		for _, address := range onNIC {
			addresses = append(addresses, address.String())
		}
	}
	v.observe(func() { run.guestReady, run.addresses = true, addresses })
	return settled
}

type chardev struct {
	Label string `json:"label"`
	// Open says that a program in the guest has the port open.
	Open bool `json:"frontend-open"`
}

func (v *vm) readRunState(ctx context.Context, run *instance) error {
	var status struct {
		Status string `json:"status"`
	}
	if err := run.monitor.Run(ctx, "query-status", &status); err != nil {
		return err
	}
	var cause string
	switch status.Status {
	case "running", "shutdown":
	case "internal-error", "guest-panicked":
		// QEMU lingers in these states, and cannot go on. Ending it makes this a crash like any other.
		return run.process.Signal(syscall.SIGTERM)
	case "io-error":
		// QEMU pauses only for lack of space; the guest sees every other error itself.
		cause = v.d.diskFull()
	default:
		cause = "QEMU says that the VM is " + status.Status
	}
	v.observe(func() { run.pauseCause = cause })
	return nil
}
