// Package ledger is the one record of which VM has which place. It follows the cache, and has a decision from the moment
// that it is made, so VMs that are created at once cannot take the same room. It is rebuilt from the objects at each
// start. It knows placement, and no controller.
package ledger

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/placement"
)

// reviewDelay lets one review cover a burst of changes.
const reviewDelay = 250 * time.Millisecond

// Ledger is safe for concurrent use. Its answers wait until it has every object of the cache.
type Ledger struct {
	cache  client.Reader
	synced []toolscache.DoneChecker
	// due has a value while a review is to come.
	due chan struct{}

	mu        sync.Mutex
	queue     workqueue.TypedRateLimitingInterface[reconcile.Request]
	scheduler *placement.Scheduler
	sites     map[client.ObjectKey]site
	policies  map[client.ObjectKey]*policy
	vms       map[client.ObjectKey]*entry
	// waiting are those of vms that fit nowhere. loosened says that one of them may fit now.
	waiting  map[client.ObjectKey]*entry
	loosened bool
	// probed are the Providers of which something is new since the last review.
	probed map[string]bool
}

// New returns a Ledger that follows mgr's cache.
func New(ctx context.Context, mgr manager.Manager) (*Ledger, error) {
	l := &Ledger{
		cache: mgr.GetCache(), due: make(chan struct{}, 1), scheduler: placement.New(), sites: map[client.ObjectKey]site{},
		policies: map[client.ObjectKey]*policy{}, vms: map[client.ObjectKey]*entry{}, waiting: map[client.ObjectKey]*entry{}, probed: map[string]bool{},
	}
	follow := func(kind client.Object, changed func(obj client.Object, gone bool)) error {
		informer, err := mgr.GetCache().GetInformer(ctx, kind)
		if err != nil {
			return err
		}
		registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { changed(obj.(client.Object), false) },
			UpdateFunc: func(_, obj any) { changed(obj.(client.Object), false) },
			DeleteFunc: func(obj any) {
				if last, missed := obj.(toolscache.DeletedFinalStateUnknown); missed {
					obj = last.Obj
				}
				changed(obj.(client.Object), true)
			},
		})
		if err == nil {
			l.synced = append(l.synced, registration.HasSyncedChecker())
		}
		return err
	}
	// Reading a cache fails only at shutdown.
	return l, errors.Join(
		follow(&api.VirtualMachine{}, func(vm client.Object, gone bool) { l.record(vm.(*api.VirtualMachine), gone) }),
		follow(&api.VMPlacementPolicy{}, func(obj client.Object, _ bool) { l.refresh(ctx, client.ObjectKeyFromObject(obj)) }),
		follow(&corev1.Namespace{}, func(client.Object, bool) { l.refreshCrossing(ctx) }))
}

// lock returns an error only if ctx ends first.
func (l *Ledger) lock(ctx context.Context) error {
	for _, handler := range l.synced {
		select {
		case <-handler.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	l.mu.Lock()
	return nil
}

// Start makes the Ledger a source of requests for the VMs of which it would now say something else.
func (l *Ledger) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = queue
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-l.due:
			}
			if l.lock(ctx) == nil {
				l.admitWaiting()
				l.auditAgain()
				l.mu.Unlock()
			}
			time.Sleep(reviewDelay)
		}
	}()
	return nil
}

// changed asks for a review.
func (l *Ledger) changed() {
	l.loosened = true
	select {
	case l.due <- struct{}{}:
	default:
	}
}

func (l *Ledger) wake(key client.ObjectKey) { l.queue.Add(reconcile.Request{NamespacedName: key}) }
