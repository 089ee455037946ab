package drivers

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// firstRetry is the pause after the probe that finds a hypervisor unhealthy. It doubles up to the Provider's interval.
const firstRetry = 500 * time.Millisecond

// Health is the verdict of a Provider's probes.
type Health struct {
	// Err is nil for a healthy hypervisor.
	Err error
	// Info is from the last probe that succeeded.
	Info *driverv1.Info
	// At is the time of the last probe.
	At time.Time

	// against counts the probes in a row that disagree with Err.
	against int
	// hung says that the hypervisor is unhealthy, and let the last probe time out.
	hung bool
}

// after returns the verdict after one more probe. The first one decides alone, and so does a refused login, which is
// no passing fault.
func (h Health) after(info *driverv1.Info, err error, timedOut bool, probe machine.Probe) Health {
	threshold := probe.Failures
	if err == nil {
		h.Info, threshold = info, probe.Successes
	}
	if h.against++; (err == nil) == (h.Err == nil) || h.against >= threshold || h.At.IsZero() || errors.Is(err, driver.ErrUnauthorized) {
		h.Err, h.against = err, 0
	}
	h.hung = h.Err != nil && timedOut
	return h
}

type prober struct {
	driver driver.Driver
	clock  clock.PassiveClock
	// first is closed after the first probe, and edited gets a value when probe has changed.
	first, edited chan struct{}

	mu      sync.Mutex
	probe   machine.Probe
	verdict Health
}

func newProber(d driver.Driver, probe machine.Probe, clock clock.PassiveClock) *prober {
	return &prober{driver: d, probe: probe, clock: clock, first: make(chan struct{}), edited: make(chan struct{}, 1)}
}

func (p *prober) follow(probe machine.Probe) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if probe != p.probe && len(p.edited) == 0 {
		p.edited <- struct{}{}
	}
	p.probe = probe
}

func (p *prober) current() (machine.Probe, Health) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.probe, p.verdict
}

// run gives the first probe of a hypervisor that was healthy before a restart as long as any call has.
func (p *prober) run(ctx context.Context, resumed bool, report func()) {
	endFirst := sync.OnceFunc(func() { close(p.first) })
	defer endFirst()
	for retry := firstRetry; ; {
		probe, verdict := p.current()
		if resumed && verdict.At.IsZero() {
			probe.Timeout = max(probe.Timeout, callLimit)
		}
		probing, cancel := context.WithTimeout(ctx, probe.Timeout)
		info, err := p.driver.Describe(probing)
		timedOut := err != nil && probing.Err() != nil
		if cancel(); ctx.Err() != nil {
			return
		} else if timedOut {
			err = driver.Errorf(driver.ErrUnavailable, "the hypervisor did not answer within the %s that spec.healthCheck.timeout allows", probe.Timeout)
		}
		verdict = verdict.after(info, err, timedOut, probe)
		verdict.At = p.clock.Now()
		p.mu.Lock()
		p.verdict = verdict
		p.mu.Unlock()
		endFirst()
		report()

		var next <-chan time.Time
		if verdict.Err != nil {
			next, retry = time.After(min(retry, probe.Interval)), min(2*retry, probe.Interval)
		} else if retry = firstRetry; probe.Repeat {
			next = time.After(probe.Interval)
		}
		select {
		case <-ctx.Done():
			return
		case <-next:
		case <-p.edited:
		}
	}
}

func (p *prober) health(ctx context.Context) Health {
	select {
	case <-p.first:
	case <-ctx.Done():
	}
	_, verdict := p.current()
	if verdict.At.IsZero() {
		verdict.Err = driver.Errorf(driver.ErrUnavailable, "the hypervisor has not answered yet")
	}
	return verdict
}

// unlessHung spares callers the wait for a hypervisor that answers nothing. Of any other fault the driver knows at once.
func (p *prober) unlessHung(ctx context.Context, _ string, call func(context.Context) error) error {
	if _, verdict := p.current(); verdict.hung {
		return verdict.Err
	}
	return call(ctx)
}
