package status

import (
	"sync"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// A namespace gets eventsAtOnce Normal Events, and then eventsPerSecond.
	eventsAtOnce, eventsPerSecond = 1000, 5
	namespacesRemembered          = 4096
)

// Rationed drops a namespace's Normal Events past a rate, and never a Warning. Each Event is a write, and waits for its
// turn in a goroutine: those of a burst would take a quarter of the API server from the objects that they tell of.
func Rationed(recorder events.EventRecorder, clock clock.PassiveClock) events.EventRecorder {
	return &rationed{next: recorder, clock: clock, rations: lru.New(namespacesRemembered)}
}

type rationed struct {
	next  events.EventRecorder
	clock clock.PassiveClock

	mu      sync.Mutex
	rations *lru.Cache
}

func (r *rationed) Eventf(regarding, related runtime.Object, kind, reason, action, note string, args ...any) {
	if kind != corev1.EventTypeNormal || r.allows(regarding.(client.Object).GetNamespace()) {
		r.next.Eventf(regarding, related, kind, reason, action, note, args...)
	}
}

func (r *rationed) allows(namespace string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	ration, known := r.rations.Get(namespace)
	if !known {
		ration = rate.NewLimiter(eventsPerSecond, eventsAtOnce)
		r.rations.Add(namespace, ration)
	}
	return ration.(*rate.Limiter).AllowN(r.clock.Now(), 1)
}
