// Package drivers keeps one open driver, and one watch on it, for each Provider. It knows the driver interface, and
// no controller.
package drivers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// callLimit bounds every call. Work that takes longer is a task.
	callLimit = time.Minute
	// rewatchAfter is the pause before a broken watch is made again.
	rewatchAfter = time.Second
)

// Pool opens a Provider's driver when someone first needs it, so no controller has to wait for another.
type Pool struct {
	openers map[api.ProviderType]driver.Opener
	home    string

	mu        sync.Mutex
	closed    bool
	sessions  map[client.ObjectKey]*session
	listeners []func(*driverv1.Event)
}

// session is one Provider's place in the pool. Its lock is held while its driver opens, which delays no other.
type session struct {
	mu         sync.Mutex
	driver     driver.Driver
	config     driver.Config
	uid        types.UID
	generation int64
	stopWatch  func()
}

// NewPool returns a pool that serves the types of Provider that it has openers for.
func NewPool(openers map[api.ProviderType]driver.Opener, home string) *Pool {
	return &Pool{openers: openers, home: home, sessions: map[client.ObjectKey]*session{}}
}

// Open returns the driver for provider's spec, and replaces one that was opened for an older spec.
func (p *Pool) Open(ctx context.Context, provider *api.Provider) (driver.Driver, error) {
	open := p.openers[provider.Spec.Type]
	if open == nil {
		return nil, machine.Refusals{{
			Field: machine.Field{Path: "spec.type"}, Message: fmt.Sprintf("this release has no driver for %q", provider.Spec.Type),
		}}
	}
	config, refusals := machine.Config(provider, p.home)
	if err := refusals.Err(); err != nil {
		return nil, err
	}
	s := p.session(client.ObjectKeyFromObject(provider))
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.isClosed() {
		return nil, driver.Errorf(driver.ErrUnavailable, "Drover is shutting down")
	}
	if s.driver != nil && s.uid == provider.UID && (provider.Generation <= s.generation || reflect.DeepEqual(config, s.config)) {
		return s.driver, nil
	}
	if err := s.close(); err != nil {
		return nil, err
	}
	opening, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	d, err := open(opening, config)
	if err != nil {
		return nil, err
	}
	s.driver, s.config = driver.Decorate(d, driver.Deadline(callLimit)), config
	s.uid, s.generation = provider.UID, provider.Generation
	s.stopWatch = p.watch(ctx, d)
	return s.driver, nil
}

// Describe opens a Provider's driver, and asks it about its hypervisor.
func (p *Pool) Describe(ctx context.Context, provider *api.Provider) (*driverv1.Info, error) {
	d, err := p.Open(ctx, provider)
	if err != nil {
		return nil, err
	}
	return d.Describe(ctx)
}

// Judge returns the hints that a Provider would ignore in a Machine, or why it cannot have it.
func (p *Pool) Judge(ctx context.Context, provider *api.Provider, resolved machine.Resolved) (hints machine.Refusals, _ error) {
	d, err := p.Open(ctx, provider)
	if err != nil {
		return nil, err
	}
	findings, err := d.Check(ctx, resolved.Machine)
	return resolved.Explain(findings.GetHints()), cmp.Or(err, resolved.Explain(findings.GetRefusals()).Err())
}

func (p *Pool) session(key client.ObjectKey) *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sessions[key] == nil {
		p.sessions[key] = &session{}
	}
	return p.sessions[key]
}

func (p *Pool) isClosed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closed
}

// watch passes d's events on until it is stopped. A new watch begins with every VM, so a break loses nothing.
func (p *Pool) watch(ctx context.Context, d driver.Driver) (stop func()) {
	ctx, stop = context.WithCancel(context.WithoutCancel(ctx))
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := d.Watch(ctx, func(event *driverv1.Event) error {
			p.mu.Lock()
			listeners := p.listeners
			p.mu.Unlock()
			for _, listen := range listeners {
				listen(event)
			}
			return nil
		})
		if ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "The watch on the hypervisor broke")
		}
	}, rewatchAfter)
	return stop
}

// Source feeds a controller with the requests that affected gives for each event of any driver.
func (p *Pool) Source(affected func(context.Context, *driverv1.Event) []reconcile.Request) source.Source {
	return source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.listeners = append(p.listeners, func(event *driverv1.Event) {
			for _, request := range affected(ctx, event) {
				queue.Add(request)
			}
		})
		return nil
	})
}

// Release closes the driver of a Provider that no longer exists.
func (p *Pool) Release(key client.ObjectKey) error {
	s := p.session(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.close()
}

// Close closes every driver, for good.
func (p *Pool) Close() error {
	p.mu.Lock()
	p.closed = true
	keys := slices.Collect(maps.Keys(p.sessions))
	p.mu.Unlock()
	var errs []error
	for _, key := range keys {
		errs = append(errs, p.Release(key))
	}
	return errors.Join(errs...)
}

func (s *session) close() error {
	if s.driver == nil {
		return nil
	}
	defer func() { s.driver = nil }()
	s.stopWatch()
	return s.driver.Close()
}
