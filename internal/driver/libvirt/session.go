package libvirt

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"k8s.io/klog/v2"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/driver/libvirt/rpc"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// The pause before another attempt doubles between these. A refused login has the Doorman's longer ones.
	firstPause, lastPause = 100 * time.Millisecond, 15 * time.Second
	// readers bounds the domains that are read at once, and askers the guests that are asked.
	readers, askers = 4, 4
)

// session is one login, and what is known only as long as that lasts.
type session struct {
	*rpc.Link

	d         *Driver
	host      atomic.Pointer[hostFacts]
	inventory atomic.Pointer[inventory]
	// processor is the last reading of the host's load.
	processor atomic.Pointer[processorTime]
	// These are sets: stale of the domains with an event that has not been looked into, followed of those whose guests are
	// being asked, attached of those with someone on the console, and shelved of the images seen in this round.
	stale, followed, attached, shelved sync.Map
	reading, asking                    *semaphore.Weighted
}

// op is a session with a connection, for one piece of work.
type op struct {
	*rpc.Conn

	ctx context.Context
	d   *Driver
	s   *session
	// idle says that nothing has happened, and no call is to be made that can be spared.
	idle bool
}

func (s *session) do(ctx context.Context, work func(op) error) error {
	return s.Do(ctx, func(c *rpc.Conn) error { return work(op{Conn: c, ctx: ctx, d: s.d, s: s}) })
}

func (d *Driver) do(ctx context.Context, work func(op) error) error {
	s, err := d.connected(ctx)
	if err != nil {
		return err
	}
	return s.do(ctx, work)
}

// connected waits for the first attempt, and for no later one.
func (d *Driver) connected(ctx context.Context) (*session, error) {
	select {
	case <-d.tried:
	case <-ctx.Done():
		return nil, driver.Errorf(driver.ErrUnavailable, "%s has not answered yet: %w", d.dialer.Endpoint, ctx.Err())
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.session != nil && d.session.Life().Err() != nil {
		return nil, context.Cause(d.session.Life())
	}
	return d.session, d.failure
}

func (d *Driver) stayConnected() {
	tried := sync.OnceFunc(func() { close(d.tried) })
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		s, err := d.connect()
		if err != nil && !errors.Is(err, driver.ErrUnauthorized) && !errors.Is(err, driver.ErrUnavailable) {
			err = driver.Errorf(driver.ErrUnavailable, "%s cannot be used: %v", d.dialer.Endpoint, err)
		}
		d.mu.Lock()
		d.session, d.failure = s, err
		d.mu.Unlock()
		if tried(); s != nil {
			<-s.Life().Done()
			pause = firstPause
		}
		if !sleep(d.life, pause) {
			return
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) (slept bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}

// connect subscribes before it lists, so that no change falls between the two.
func (d *Driver) connect() (*session, error) {
	link, err := d.dialer.Connect(d.life)
	if err != nil {
		return nil, err
	}
	s := &session{Link: link, d: d, reading: semaphore.NewWeighted(readers), asking: semaphore.NewWeighted(askers)}
	if err = s.do(s.Life(), op.probeHost); err == nil {
		err = link.Listen(s.changed)
	}
	if err == nil {
		err = s.load()
	}
	if err != nil {
		link.Close(driver.Errorf(driver.ErrUnavailable, "%v", err))
		return nil, err
	}
	return s, nil
}

// load reads every domain before it writes to any, as only then are copies known.
func (s *session) load() error {
	ids := map[lv.UUID]bool{}
	for _, v := range s.d.cache.all() {
		ids[v.handle.UUID] = true
	}
	if err := s.do(s.Life(), func(o op) error {
		listed, _, err := o.ConnectListAllDomains(1, 0)
		for _, handle := range listed {
			ids[handle.UUID] = true
		}
		return err
	}); err != nil {
		return err
	}
	each := func(work func(op, lv.UUID) error) error {
		group, ctx := errgroup.WithContext(s.Life())
		group.SetLimit(readers)
		for id := range ids {
			group.Go(func() error {
				return s.d.holding(ctx, id, func() error { return s.do(ctx, func(o op) error { return work(o, id) }) })
			})
		}
		return group.Wait()
	}
	if err := each(op.reread); err != nil {
		return err
	}
	return each(func(o op, id lv.UUID) error {
		v := s.d.cache.get(id)
		if !s.d.tends(v) {
			return nil
		}
		if v.behind() {
			s.changed(id)
		}
		if s.d.untidy(v) {
			s.d.mend(v.owner)
		}
		if v.live == nil {
			return nil
		}
		// A guest that is still starting is followed, and any other asked once what has changed meanwhile.
		if len(v.booted.Boot.Addresses) == 0 && domain.AgentIsConnected(v.live) {
			s.follow(id)
		} else {
			s.d.life.Go(func() { s.look(id) })
		}
		if v.stamped() {
			return nil
		}
		return errorOf(o.refresh(id))
	})
}

// holding runs do in a domain's turn.
func (d *Driver) holding(ctx context.Context, id lv.UUID, do func() error) error {
	end, err := d.domains.Take(ctx, &driverv1.Owner{Name: uuid.UUID(id).String()})
	if err != nil {
		return err
	}
	defer end()
	return do()
}

// changed has a domain read again. Events that come before that has begun need no further reading.
func (s *session) changed(id lv.UUID) {
	if _, queued := s.stale.LoadOrStore(id, true); queued {
		return
	}
	s.d.life.Go(func() {
		for pause := time.Second; ; pause = min(2*pause, lastPause) {
			err := s.d.holding(s.Life(), id, func() error { return s.heed(id) })
			if err == nil || !sleep(s.Life(), pause) {
				return
			}
			klog.ErrorS(err, "Cannot read a libvirt domain", "uuid", uuid.UUID(id).String())
			if _, queued := s.stale.LoadOrStore(id, true); queued {
				return
			}
		}
	})
}

// heed also finishes what waited for the event, such as growing a disk once its VM is off.
func (s *session) heed(id lv.UUID) error {
	if err := s.reading.Acquire(s.Life(), 1); err != nil {
		return err
	}
	defer s.reading.Release(1)
	s.stale.Delete(id)
	return s.do(s.Life(), func(o op) error {
		v, err := o.refresh(id)
		if err != nil || !s.d.tends(v) || !v.behind() {
			return err
		}
		// The next Apply tries again, and has someone to tell.
		if err := o.catchUp(v); err != nil && !o.Broken() {
			klog.ErrorS(err, "Cannot finish a change to a VM", "vm", klog.KRef(v.owner.GetNamespace(), v.owner.GetName()))
			return nil
		}
		return errorOf(o.refresh(id))
	})
}

// errorOf keeps the error of a call whose result is of no use.
func errorOf[T any](_ T, err error) error { return err }

// change runs do while no other change to the VM in owner's slot does.
func (d *Driver) change(ctx context.Context, owner *driverv1.Owner, do func(op) error) error {
	end, err := d.slots.Take(ctx, owner)
	if err != nil {
		return err
	}
	defer end()
	return d.do(ctx, do)
}

// edit gives do the VM as libvirt has it now, with its mark checked anew, and returns its state afterwards.
func (o op) edit(owner *driverv1.Owner, do func(*vm) error) (*driverv1.State, error) {
	v, err := o.editFound(o.d.cache.find, owner, do)
	if v == nil {
		return nil, err
	}
	return v.state, err
}

func (o op) editFound(find func(*driverv1.Owner) (*vm, error), owner *driverv1.Owner, do func(*vm) error) (after *vm, _ error) {
	cached, err := find(owner)
	if err != nil {
		return nil, err
	}
	id := cached.handle.UUID
	current := func() (*vm, error) {
		if _, err := o.refresh(id); err != nil {
			return nil, err
		}
		v, err := find(owner)
		if err == nil && v.handle.UUID != id {
			return nil, driver.Errorf(driver.ErrBusy, "the VM's domain has just been replaced")
		}
		return v, err
	}
	err = o.d.holding(o.ctx, id, func() error {
		v, err := current()
		if err != nil {
			return err
		}
		defer o.d.release(id, owner)
		failure := do(v)
		if v, err = current(); err == nil {
			after = v
		} else if !errors.Is(err, driver.ErrNotFound) {
			o.s.changed(id)
		}
		return cmp.Or(failure, err)
	})
	return after, err
}

// changeVM is change and edit together.
func (d *Driver) changeVM(ctx context.Context, owner *driverv1.Owner, do func(op, *vm) error) (state *driverv1.State, _ error) {
	err := d.change(ctx, owner, func(o op) (err error) {
		state, err = o.edit(owner, func(v *vm) error { return do(o, v) })
		return err
	})
	if err != nil {
		return nil, err
	}
	return state, nil
}
