package virtualmachine

import (
	"context"
	"slices"
	"sync"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
)

// The VMs of one Provider can take laneWidth workers, and those of one namespace among them shareWidth. So a burst leaves
// room for other tenants, and fifteen Providers can hang before another notices.
const laneWidth, shareWidth, workers = 20, 16, 320

// lanes keep a slow Provider, or a busy namespace, from taking all workers. A VM that has no place waits here, and holds none.
type lanes struct {
	mu    sync.Mutex
	queue workqueue.TypedRateLimitingInterface[reconcile.Request]
	all   map[client.ObjectKey]*lane
	// parked are the VMs that wait in some lane, and called those that have been given a place in one and are queued.
	parked map[reconcile.Request]bool
	called map[reconcile.Request]client.ObjectKey
}

type lane struct {
	// taken counts places by namespace.
	taken map[string]int
	total int
	// waiting has the VMs of each namespace in turns, which is the order in which those are served.
	waiting map[string][]reconcile.Request
	turns   []string
}

func (l *lane) take(namespace string) bool {
	if l.total == laneWidth || l.taken[namespace] == shareWidth {
		return false
	}
	l.total++
	l.taken[namespace]++
	return true
}

func (l *lane) park(request reconcile.Request) {
	if len(l.waiting[request.Namespace]) == 0 {
		l.turns = append(l.turns, request.Namespace)
	}
	l.waiting[request.Namespace] = append(l.waiting[request.Namespace], request)
}

// pass gives a namespace's place up, and to the next VM that may have it.
func (l *lane) pass(from string) (next reconcile.Request, found bool) {
	l.total--
	if l.taken[from]--; l.taken[from] == 0 {
		delete(l.taken, from)
	}
	at := slices.IndexFunc(l.turns, l.take)
	if at < 0 {
		return next, false
	}
	namespace := l.turns[at]
	next, l.waiting[namespace], l.turns = l.waiting[namespace][0], l.waiting[namespace][1:], slices.Delete(l.turns, at, at+1)
	if len(l.waiting[namespace]) > 0 {
		l.turns = append(l.turns, namespace)
	} else {
		delete(l.waiting, namespace)
	}
	return next, true
}

// Start makes lanes a source of requests.
func (l *lanes) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue, l.all, l.parked, l.called = queue, map[client.ObjectKey]*lane{}, map[reconcile.Request]bool{}, map[reconcile.Request]client.ObjectKey{}
	return nil
}

func laneOf(vm *api.VirtualMachine) client.ObjectKey {
	if key, given := refs.HostOf(vm); given {
		return key
	} else if ref := vm.Spec.ProviderRef; ref != nil {
		return refs.Key(ref, vm.Namespace)
	}
	return refs.AnyProvider
}

// enter returns nil if the request has to wait; it is then queued again in its turn. Every request must come here, also
// that of a VM that has gone, as a place may have been kept for it.
func (l *lanes) enter(request reconcile.Request, key client.ObjectKey) (leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if kept, called := l.called[request]; called {
		delete(l.called, request)
		return func() { l.leave(kept, request.Namespace) }
	}
	if l.parked[request] {
		return nil
	}
	if l.all[key] == nil {
		l.all[key] = &lane{taken: map[string]int{}, waiting: map[string][]reconcile.Request{}}
	}
	if own := l.all[key]; !own.take(request.Namespace) {
		own.park(request)
		l.parked[request] = true
		return nil
	}
	return func() { l.leave(key, request.Namespace) }
}

func (l *lanes) leave(key client.ObjectKey, namespace string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if next, found := l.all[key].pass(namespace); found {
		l.called[next] = key
		delete(l.parked, next)
		l.queue.Add(next)
	} else if l.all[key].total == 0 {
		delete(l.all, key)
	}
}
