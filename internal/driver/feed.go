package driver

import (
	"context"
	"sync"

	"google.golang.org/protobuf/proto"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Feed implements Watch for a driver that learns of changes by itself. Telling it never blocks: a watcher that falls
// behind gets the latest event for each VM. The zero value is ready to use.
type Feed struct {
	mu       sync.Mutex
	states   map[string]*driverv1.State
	watchers map[*watcher]struct{}
}

type watcher struct {
	order  []string
	latest map[string]*driverv1.Event
	wake   chan struct{}
}

func (w *watcher) add(key string, event *driverv1.Event) {
	if _, queued := w.latest[key]; !queued {
		w.order = append(w.order, key)
	}
	w.latest[key] = event
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Changed tells watchers of a state, unless it is the one that they have.
func (f *Feed) Changed(state *driverv1.State) {
	f.mu.Lock()
	defer f.mu.Unlock()
	slot := Slot(state.GetOwner())
	if proto.Equal(f.states[slot], state) {
		return
	}
	if f.states == nil {
		f.states = map[string]*driverv1.State{}
	}
	f.states[slot] = state
	f.broadcast(slot, changed(state))
}

// Gone tells watchers that a VM no longer exists.
func (f *Feed) Gone(owner *driverv1.Owner) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if slot := Slot(owner); f.states[slot] != nil {
		delete(f.states, slot)
		f.broadcast(slot, &driverv1.Event{Kind: &driverv1.Event_Gone{Gone: owner}})
	}
}

// Image tells watchers that work on an image has moved on or ended.
func (f *Feed) Image(ref *driverv1.ImageRef) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.broadcast(ImageKey(ref), &driverv1.Event{Kind: &driverv1.Event_Image{Image: ref}})
}

func (f *Feed) broadcast(key string, event *driverv1.Event) {
	for w := range f.watchers {
		w.add(key, event)
	}
}

// Watch is Driver.Watch.
func (f *Feed) Watch(ctx context.Context, send func(*driverv1.Event) error) error {
	w := f.subscribe()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.watchers, w)
	}()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.wake:
		}
		f.mu.Lock()
		order, latest := w.order, w.latest
		w.order, w.latest = nil, map[string]*driverv1.Event{}
		f.mu.Unlock()
		for _, key := range order {
			if err := send(latest[key]); err != nil {
				return err
			}
		}
	}
}

// WatchUntil is Watch for as long as a connection or a driver lives.
func (f *Feed) WatchUntil(ctx, life context.Context, send func(*driverv1.Event) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(life, stop)()
	return f.Watch(ctx, send)
}

func (f *Feed) subscribe() *watcher {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := &watcher{latest: map[string]*driverv1.Event{}, wake: make(chan struct{}, 1)}
	for slot, state := range f.states {
		w.add(slot, changed(state))
	}
	w.add("", &driverv1.Event{Kind: &driverv1.Event_Synced{Synced: true}})
	if f.watchers == nil {
		f.watchers = map[*watcher]struct{}{}
	}
	f.watchers[w] = struct{}{}
	return w
}

func changed(state *driverv1.State) *driverv1.Event {
	return &driverv1.Event{Kind: &driverv1.Event_Changed{Changed: state}}
}
