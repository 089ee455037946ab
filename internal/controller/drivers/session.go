package drivers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/telemetry"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// rewatchAfter is the pause before a broken watch is made again.
const rewatchAfter = time.Second

// Session is a Provider's open driver. Its calls have a deadline, and fail at once while the hypervisor hangs.
type Session struct {
	driver.Driver

	opened   time.Time
	prober   *prober
	end      context.CancelFunc
	retiring atomic.Pointer[error]

	mu sync.Mutex
	// slots are those of the VMs that the watch has told of. It is nil until that has once given all.
	slots map[string]bool
}

func (p *Pool) start(ctx context.Context, d driver.Driver, provider *api.Provider, w way, resumed bool) *Session {
	key := client.ObjectKeyFromObject(provider)
	d = driver.Decorate(d, telemetry.Measure(key.String()))
	s := &Session{opened: time.Now(), prober: newProber(d, machine.ProbeOf(&provider.Spec), p.options.Clock)}
	s.Driver = driver.Decorate(driver.Decorate(d, driver.Deadline(callLimit)), s.prober.unlessHung)
	ctx, s.end = context.WithCancel(log.IntoContext(context.WithoutCancel(ctx), log.Log.WithValues("provider", key.String())))
	go s.prober.run(ctx, resumed, func() { publish(p, &p.reporters, key) })
	// Of other shards' Providers, a shard needs only the hosts.
	if w.kind != inShard || p.Member().IsMain() {
		go s.watch(ctx, func(event *driverv1.Event) { publish(p, &p.listeners, event) })
	}
	return s
}

// Unwrap lets driver.Service find the driver's other services.
func (s *Session) Unwrap() driver.Driver { return s.Driver }

// watch passes events on. A new watch begins with every VM, so a break loses nothing.
func (s *Session) watch(ctx context.Context, tell func(*driverv1.Event)) {
	var logged string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		slots := map[string]bool{}
		err := s.Watch(ctx, func(event *driverv1.Event) error {
			s.mu.Lock()
			switch {
			case event.GetChanged() != nil:
				slots[driver.Slot(event.GetChanged().GetOwner())] = true
			case event.GetGone() != nil:
				delete(slots, driver.Slot(event.GetGone()))
			case event.GetSynced():
				s.slots, logged = slots, ""
			}
			s.mu.Unlock()
			tell(event)
			return nil
		})
		if ctx.Err() == nil && err != nil && err.Error() != logged {
			logged = err.Error()
			log.FromContext(ctx).Error(err, "The watch on the hypervisor broke")
		}
	}, rewatchAfter)
}

// DownWithout says that the hypervisor is unhealthy, and had no VM for owner's namespace and name when it was last seen.
func (s *Session) DownWithout(owner *driverv1.Owner) bool {
	_, verdict := s.prober.current()
	s.mu.Lock()
	defer s.mu.Unlock()
	return verdict.Err != nil && s.slots != nil && !s.slots[driver.Slot(owner)]
}

// Retiring says why the Provider should be given nothing new: it, or a Secret that it needs, is being deleted.
func (s *Session) Retiring() error { return *s.retiring.Load() }

// Health waits for the first probe. If ctx ends before, the result has no time.
func (s *Session) Health(ctx context.Context) Health { return s.prober.health(ctx) }
