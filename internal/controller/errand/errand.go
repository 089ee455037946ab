// Package errand runs what waits on a guest, or copies disks, beside a controller's workers. It knows no controller.
package errand

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Runner is a source of its controller, which it wakes when an errand has ended. How one ended belongs in its object's
// status, so that only a crash while it runs, or just after, repeats it.
type Runner struct {
	mu sync.Mutex
	// life and queue are the controller's.
	life  context.Context
	queue workqueue.TypedRateLimitingInterface[reconcile.Request]
	runs  map[client.ObjectKey]map[string]*run
}

type run struct {
	occasion string
	cancel   context.CancelFunc
	done     chan struct{}
	// ended and err are guarded by Runner.mu.
	ended bool
	err   error
}

// Start implements source.Source.
func (r *Runner) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.life, r.queue, r.runs = ctx, queue, map[client.ObjectKey]map[string]*run{}
	return nil
}

// Once starts an object's errand of one kind unless it has been started on this occasion, and says how it stands.
func (r *Runner) Once(object client.ObjectKey, kind, occasion string, limit time.Duration, do func(context.Context) error) (ended bool, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.runs[object][kind]; last != nil && last.occasion == occasion {
		return last.ended, last.err
	} else if last != nil {
		last.cancel()
	}
	ctx, cancel := context.WithTimeout(r.life, limit)
	own := &run{occasion: occasion, cancel: cancel, done: make(chan struct{})}
	if r.runs[object] == nil {
		r.runs[object] = map[string]*run{}
	}
	r.runs[object][kind] = own
	go func() {
		defer close(own.done)
		defer cancel()
		err := do(ctx)
		r.mu.Lock()
		defer r.mu.Unlock()
		own.ended, own.err = true, err
		r.queue.Add(reconcile.Request{NamespacedName: object})
	}()
	return false, nil
}

// Outcome says how an errand stands, and starts none.
func (r *Runner) Outcome(object client.ObjectKey, kind, occasion string) (ended bool, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.runs[object][kind]; last != nil && last.occasion == occasion {
		return last.ended, last.err
	}
	return false, nil
}

// Drop ends and forgets an object's errands: all, or those of these kinds.
func (r *Runner) Drop(object client.ObjectKey, kinds ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for kind, own := range r.runs[object] {
		if len(kinds) == 0 || slices.Contains(kinds, kind) {
			own.cancel()
			delete(r.runs[object], kind)
		}
	}
	if len(r.runs[object]) == 0 {
		delete(r.runs, object)
	}
}

// End is Drop for all of an object's errands, and returns once they have stopped.
func (r *Runner) End(object client.ObjectKey) {
	r.mu.Lock()
	runs := slices.Collect(maps.Values(r.runs[object]))
	r.mu.Unlock()
	r.Drop(object)
	for _, own := range runs {
		<-own.done
	}
}
