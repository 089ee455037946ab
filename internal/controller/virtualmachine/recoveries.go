package virtualmachine

import (
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	firstRecoveryGap = time.Second
	lastRecoveryGap  = time.Minute
	// stableAfter is how long a VM must go without a recovery for the earlier ones to be forgiven.
	stableAfter = 10 * time.Minute
)

// recoveries spaces out the restarts of VMs that keep stopping. Losing it in a crash only allows one early restart.
type recoveries struct {
	mu     sync.Mutex
	latest map[client.ObjectKey]recovery
}

type recovery struct {
	generation int64
	at         time.Time
	// gap is the time that must pass before the next.
	gap time.Duration
}

// admit counts a recovery now and returns zero, or returns how long to wait. An edit of the spec starts afresh.
func (r *recoveries) admit(key client.ObjectKey, generation int64, now time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.latest[key]
	if last.generation != generation || now.Sub(last.at) > stableAfter {
		last = recovery{}
	}
	if due := last.at.Add(last.gap); now.Before(due) {
		return due.Sub(now)
	}
	if r.latest == nil {
		r.latest = map[client.ObjectKey]recovery{}
	}
	r.latest[key] = recovery{generation: generation, at: now, gap: min(max(2*last.gap, firstRecoveryGap), lastRecoveryGap)}
	return 0
}

func (r *recoveries) forget(key client.ObjectKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.latest, key)
}
