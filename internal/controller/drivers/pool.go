// Package drivers keeps one open driver, one watch and one health probe for each Provider. It knows the driver
// interface, and no controller.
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
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/driverpod"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/shard"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// callLimit bounds every call. Work that takes longer is a task.
	callLimit = time.Minute
	// recheckAfter is how often a refusal is looked at again: no event says that a datastore or a bridge has come.
	recheckAfter = 10 * time.Second
)

// Options configures a Pool.
type Options struct {
	// Openers has the types of Provider that are served.
	Openers  map[api.ProviderType]driver.Opener
	Resolver refs.Resolver
	// Cache has the metadata of Secrets.
	Cache client.Reader
	Clock clock.PassiveClock
	Pods  *driverpod.Runner
	// Member is nil for a manager that is alone.
	Member *shard.Member
}

// Pool opens a Provider's driver when someone first needs it, so no controller has to wait for another.
type Pool struct {
	options Options

	mu        sync.Mutex
	closed    bool
	places    map[client.ObjectKey]*place
	listeners []func(*driverv1.Event)
	reporters []func(client.ObjectKey)
}

// place is one Provider's. Its lock is held while its driver opens, which delays no other.
type place struct {
	mu         sync.Mutex
	session    *Session
	uid        types.UID
	generation int64
	// secrets are the versions of those that config was made from.
	secrets string
	config  setup
}

// NewPool returns an empty pool.
func NewPool(options Options) *Pool {
	return &Pool{options: options, places: map[client.ObjectKey]*place{}}
}

func (p *Pool) opener(provider *api.Provider) (driver.Opener, error) {
	if open := p.options.Openers[provider.Spec.Type]; open != nil {
		return open, curable(provider, machine.CheckProvider(provider, p.options.Resolver.Home))
	}
	return nil, machine.Refusals{{
		Field: machine.Field{Path: "spec.type"}, Message: fmt.Sprintf("this release has no driver for %q", provider.Spec.Type),
	}}
}

// curable keeps Refusals for a Provider that can have no VM. Another may have many, which a correction brings back.
func curable(provider *api.Provider, refusals machine.Refusals) error {
	if len(refusals) == 0 || provider.Spec.Type.RunsOnItsHost() && provider.Spec.Endpoint == "" {
		return refusals.Err()
	}
	return driver.Errorf(driver.ErrInvalid, "%s", refusals.Error())
}

// Open returns the session for provider's spec and Secrets, and replaces one that was opened for older ones.
func (p *Pool) Open(ctx context.Context, provider *api.Provider) (*Session, error) {
	way, err := p.wayTo(ctx, provider)
	if err != nil {
		return nil, err
	}
	key := client.ObjectKeyFromObject(provider)
	at := p.place(key)
	at.mu.Lock()
	defer at.mu.Unlock()
	if p.isClosed() {
		return nil, driver.Errorf(driver.ErrUnavailable, "Drover is shutting down")
	}
	isOpen := at.session != nil && at.uid == provider.UID
	if isOpen && provider.Generation < at.generation {
		return at.session, nil
	}
	secrets, retiring, err := p.secretVersions(ctx, provider)
	if ctx.Err() != nil {
		// One caller's giving up is no reason to end the work of all.
		return nil, ctx.Err()
	} else if err != nil {
		// A login that has been taken away is not used any longer.
		return nil, errors.Join(err, at.close())
	}
	if !isOpen || provider.Generation > at.generation || secrets != at.secrets || way != at.config.way {
		config, err := p.setUp(ctx, provider, way)
		if err != nil {
			return nil, err
		}
		// A new enrolment ends the connection that the last one let in.
		if !isOpen || !reflect.DeepEqual(config, at.config) || way.kind == onHost && secrets != at.secrets {
			if err := p.reopen(ctx, at, config, provider); err != nil {
				return nil, err
			}
		}
		at.uid, at.generation, at.secrets, at.config = provider.UID, provider.Generation, secrets, config
		at.session.prober.follow(machine.ProbeOf(&provider.Spec))
	}
	at.session.retiring.Store(new(retiring))
	return at.session, nil
}

// OpenFor returns the session of the Provider with this key. With a namespace, the Provider must serve that.
func (p *Pool) OpenFor(ctx context.Context, key client.ObjectKey, namespace string) (*Session, error) {
	provider := &api.Provider{}
	err := p.options.Resolver.Get(ctx, "Provider", key, provider)
	if err == nil && namespace != "" {
		err = p.options.Resolver.MayUse(ctx, provider, namespace)
	}
	if err != nil {
		return nil, err
	}
	session, err := p.Open(ctx, provider)
	if err != nil {
		return nil, fmt.Errorf("the Provider %s cannot be used: %w", key, err)
	}
	return session, nil
}

func (p *Pool) reopen(ctx context.Context, at *place, config setup, provider *api.Provider) error {
	if err := at.close(); err != nil {
		return err
	}
	opening, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	d, err := p.connect(opening, provider, config)
	if err == nil {
		// After a restart a driver reads its whole inventory before it answers. That must not make every VM Unknown.
		resumed := at.uid == "" && provider.Status.Healthy && provider.Status.ObservedGeneration == provider.Generation
		at.session = p.start(ctx, d, provider, config.way, resumed)
	}
	return err
}

// Try connects once to the hypervisor of a Provider that does not exist yet.
func (p *Pool) Try(ctx context.Context, in machine.ProviderInputs) (*driverv1.Info, error) {
	open, err := p.opener(in.Provider)
	config, refusals := machine.Config(in)
	if err := cmp.Or(err, refusals.Err()); err != nil {
		return nil, err
	}
	// Two drivers must never share a Provider's directory.
	at := p.place(client.ObjectKeyFromObject(in.Provider))
	at.mu.Lock()
	defer at.mu.Unlock()
	if at.session != nil {
		return nil, driver.Errorf(driver.ErrBusy, "there already is a Provider %s", in.Provider.Name)
	}
	d, err := open(ctx, config)
	if err != nil {
		return nil, err
	}
	info, err := driver.Decorate(d, driver.Deadline(machine.ProbeOf(&in.Provider.Spec).Timeout)).Describe(ctx)
	return info, errors.Join(err, d.Close())
}

// Judge returns the hints that a Provider would ignore in a Machine, or why it cannot have it.
func (p *Pool) Judge(ctx context.Context, provider *api.Provider, resolved machine.Resolved) (hints machine.Refusals, _ error) {
	session, err := p.Open(ctx, provider)
	if err != nil {
		return nil, err
	}
	findings, err := session.Check(ctx, resolved.Machine)
	hints = slices.Concat(resolved.Hints, resolved.Explain(findings.GetHints()))
	if refusals := resolved.Explain(findings.GetRefusals()); len(refusals) > 0 && provider.Spec.Type.RunsOnItsHost() {
		return hints, refusals
	} else if len(refusals) > 0 {
		outcome := status.Of(refusals)
		outcome.After = recheckAfter
		return hints, outcome
	}
	return hints, err
}

// Connecting says that a Provider's driver has been opened, and its hypervisor is slow to give a first answer. Whoever
// asks all Providers in turn passes it over, and comes back.
func (p *Pool) Connecting(ctx context.Context, provider *api.Provider) bool {
	const grace = 2 * time.Second
	session, err := p.Open(ctx, provider)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithDeadline(ctx, session.opened.Add(grace))
	defer cancel()
	return session.Health(ctx).At.IsZero()
}

func (p *Pool) place(key client.ObjectKey) *place {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.places[key] == nil {
		p.places[key] = &place{}
	}
	return p.places[key]
}

func (p *Pool) isClosed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closed
}

// Source feeds a controller with the requests that affected gives for each event of any driver.
func (p *Pool) Source(affected func(context.Context, *driverv1.Event) []reconcile.Request) source.Source {
	return subscribe(p, &p.listeners, affected)
}

// Probes feeds a controller with the requests that affected gives for a Provider after each of its probes.
func (p *Pool) Probes(affected func(context.Context, client.ObjectKey) []reconcile.Request) source.Source {
	return subscribe(p, &p.reporters, affected)
}

func subscribe[T any](p *Pool, list *[]func(T), affected func(context.Context, T) []reconcile.Request) source.Source {
	return source.Func(func(ctx context.Context, q refs.Queue) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		*list = append(*list, func(news T) {
			for _, request := range affected(ctx, news) {
				q.Add(request)
			}
		})
		return nil
	})
}

func publish[T any](p *Pool, list *[]func(T), news T) {
	p.mu.Lock()
	subscribers := *list
	p.mu.Unlock()
	for _, tell := range subscribers {
		tell(news)
	}
}

// Release closes the driver of a Provider that no longer exists.
func (p *Pool) Release(key client.ObjectKey) error {
	at := p.place(key)
	at.mu.Lock()
	defer at.mu.Unlock()
	return at.close()
}

// Close closes every driver, for good.
func (p *Pool) Close() error {
	p.mu.Lock()
	p.closed = true
	keys := slices.Collect(maps.Keys(p.places))
	p.mu.Unlock()
	errs := make([]error, len(keys))
	var closing sync.WaitGroup
	for i, key := range keys {
		closing.Go(func() { errs[i] = p.Release(key) })
	}
	closing.Wait()
	return errors.Join(errs...)
}

func (at *place) close() error {
	if at.session == nil {
		return nil
	}
	defer func() { at.session = nil }()
	at.session.end()
	return at.session.Close()
}
