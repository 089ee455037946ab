package vsphere

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vmware/govmomi/performance"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	"github.com/drover-vm/drover/internal/driver/vsphere/vim"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// The pause before another attempt to connect doubles between these.
const firstPause, lastPause = 200 * time.Millisecond, 15 * time.Second

// link is one unbroken connection, with a cache that is current.
type link struct {
	*vim.Client
	*inventory.Watch

	// inherited are the tasks that were making a VM when the link began. Nothing says for whom.
	inherited []*inventory.Task
	// claimed has the tasks that were started on this link, and are being waited for.
	claimed sync.Map
	// cloning has a cloneTask for each driver.Slot that one is known for.
	cloning    sync.Map
	statistics atomic.Pointer[performance.Manager]
}

// inDoubt says that a VM may be about to appear that an earlier link or driver has asked for.
func (l *link) inDoubt() bool {
	return slices.ContainsFunc(l.inherited, func(t *inventory.Task) bool {
		now := l.Task(t.Ref)
		return now != nil && !now.Done()
	})
}

// finish waits for a task that has been started on this link.
func (l *link) finish(ctx context.Context, task inventory.Ref) (inventory.Ref, error) {
	l.claimed.Store(task.Value, true)
	defer l.claimed.Delete(task.Value)
	return l.Finish(ctx, task)
}

// bound ends ctx with the link.
func (l *link) bound(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.Life, func() { cancel(context.Cause(l.Life)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// line is the state of the connection.
type line struct {
	mu   sync.Mutex
	link *link
	// failure is why the last attempt failed, and tried is closed when the next has ended.
	failure error
	tried   chan struct{}
	// hurry cuts a pause short.
	hurry chan struct{}
}

func (n *line) state() (*link, <-chan struct{}, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.link == nil {
		return nil, n.tried, n.failure
	} else if n.link.Life.Err() != nil {
		return nil, n.tried, context.Cause(n.link.Life)
	}
	return n.link, nil, nil
}

// linked waits only for the first attempt, and for the login after a session has expired.
func (d *Driver) linked(ctx context.Context) (*link, error) { return d.reach(ctx, false) }

// reach with insist makes an attempt at once if there is no link, and waits for it.
func (d *Driver) reach(ctx context.Context, insist bool) (*link, error) {
	l, tried, err := d.line.state()
	if l != nil || err != nil && !insist && !errors.Is(err, vim.ErrExpired) {
		return l, err
	}
	if err != nil {
		select {
		case d.line.hurry <- struct{}{}:
		default:
		}
	}
	select {
	case <-tried:
		l, _, err = d.line.state()
		return l, err
	case <-d.life.Done():
		return nil, errClosed
	case <-ctx.Done():
		return nil, driver.Errorf(driver.ErrUnavailable, "%s has not answered yet", d.session.Endpoint)
	}
}

// withLink runs do, which must be safe to repeat, and once more if the session had expired.
func (d *Driver) withLink(ctx context.Context, do func(context.Context, *link) error) (err error) {
	for range 2 {
		var l *link
		if l, err = d.linked(ctx); err != nil {
			return err
		}
		bound, release := l.bound(ctx)
		err = do(bound, l)
		if release(); !errors.Is(err, vim.ErrExpired) {
			break
		}
	}
	return err
}

func (d *Driver) stayConnected() {
	var watch *inventory.Watch
	for pause := firstPause; d.life.Err() == nil; pause = min(2*pause, lastPause) {
		l, err := d.connect(&watch)
		if err != nil && !errors.Is(err, driver.ErrUnauthorized) {
			err = driver.Errorf(driver.ErrUnavailable, "%v", err)
		}
		d.line.mu.Lock()
		select {
		case <-d.line.hurry:
		default:
		}
		close(d.line.tried)
		d.line.link, d.line.failure, d.line.tried = l, err, make(chan struct{})
		d.line.mu.Unlock()

		if began := d.clock.Now(); l != nil {
			if l.Run(d.breath, func(change inventory.Change) { d.tell(l, change) }); d.clock.Since(began) > lastPause {
				pause = firstPause
			}
		}
		timer := d.clock.NewTimer(pause)
		select {
		case <-timer.C():
		case <-d.line.hurry:
		case <-d.life.Done():
		}
		timer.Stop()
	}
}

// connect replaces watch, once it has a session.
func (d *Driver) connect(watch **inventory.Watch) (*link, error) {
	client, err := d.session.Connect(d.life)
	if err != nil {
		return nil, err
	}
	var change inventory.Change
	if *watch, change, err = inventory.Start(client, &d.cache, *watch); err != nil {
		client.Break(err)
		return nil, err
	}
	l := &link{Client: client, Watch: *watch, inherited: d.cache.Running((*inventory.Task).Creates)}
	d.tell(l, change)
	return l, nil
}

// Watch implements driver.Driver.
func (d *Driver) Watch(ctx context.Context, send func(*driverv1.Event) error) error {
	l, err := d.linked(ctx)
	if err != nil {
		return err
	}
	ctx, release := l.bound(ctx)
	defer release()
	if err = d.feed.Watch(ctx, send); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
