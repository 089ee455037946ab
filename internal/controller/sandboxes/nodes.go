package sandboxes

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/sandbox"
	"github.com/drover-vm/drover/internal/sandbox/dial"
)

const (
	// A node that has not been heard for awayTime is away: its Sandboxes say so, and others take its share of the pools.
	awayTime = 15 * time.Second
	// stockDelay lets one status cover a burst.
	stockDelay = 500 * time.Millisecond
)

var relabelled = predicate.LabelChangedPredicate{}

// feed is a controller's source. What comes before that has started is sent again when its node is next heard in full.
type feed struct{ queue atomic.Pointer[refs.Queue] }

func (f *feed) Start(_ context.Context, q refs.Queue) error {
	f.queue.Store(&q)
	return nil
}

func (f *feed) add(delay time.Duration, requests ...reconcile.Request) {
	for _, request := range requests {
		if q := f.queue.Load(); q != nil {
			(*q).AddAfter(request, delay)
		}
	}
}

// node is one with an inventory. All but its client is under the fleet's lock.
type node struct {
	*dial.Node

	authority string
	stop      func()
	labels    labels.Set
	// lost is when its watch broke, or was first tried. It is zero while that runs.
	lost    time.Time
	states  map[client.ObjectKey]sandbox.State
	stocks  map[string]*sandbox.Stock
	freeMiB int64
}

// all returns the nodes by name, and sees that each is watched.
func (f *Fleet) all(ctx context.Context) ([]*node, error) {
	var list ext.NodeInventoryList
	if !f.served {
		return nil, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.client.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	had := f.nodes
	f.nodes = map[string]*node{}
	for i := range list.Items {
		inventory := &list.Items[i]
		n, authority := had[inventory.Name], inventory.Annotations[agents.AnnotationAuthority]
		if n == nil || n.Address != inventory.Address || n.authority != authority {
			life, stop := context.WithCancel(f.life)
			n = &node{Node: dial.New(inventory, f.Certificate, ""), authority: authority, stop: stop, lost: time.Now()}
			go f.watch(life, n)
		}
		n.labels, f.nodes[n.Name] = inventory.Labels, n
	}
	for name, n := range had {
		if f.nodes[name] != n {
			n.stop()
		}
	}
	return slices.SortedFunc(maps.Values(f.nodes), func(a, b *node) int { return cmp.Compare(a.Name, b.Name) }), nil
}

// named is nil for a node that has no inventory.
func (f *Fleet) named(ctx context.Context, name string) (*node, error) {
	all, err := f.all(ctx)
	if at := slices.IndexFunc(all, func(n *node) bool { return n.Name == name }); at >= 0 {
		return all[at], nil
	}
	return nil, err
}

func (f *Fleet) watch(life context.Context, n *node) {
	defer n.Close()
	everything := func(delay time.Duration) {
		f.sandboxes.add(delay, f.sandboxesIn(life, "")...)
		f.wishes.add(delay, f.namespacesIn(life, "")...)
	}
	for pause, first := 50*time.Millisecond, true; life.Err() == nil; pause, first = min(2*pause, 5*time.Second), false {
		heard := false
		if f.sandboxes.queue.Load() != nil && f.wishes.queue.Load() != nil && f.stocks.queue.Load() != nil {
			_ = n.Watch(life, func(u sandbox.Update) {
				if f.hear(n, u, !heard); !heard {
					everything(0)
				}
				heard, pause = true, 50*time.Millisecond
			})
		}
		if heard || first {
			f.mu.Lock()
			n.lost = time.Now()
			f.mu.Unlock()
			everything(awayTime)
		}
		select {
		case <-life.Done():
		case <-time.After(pause):
		}
	}
}

func (f *Fleet) hear(n *node, u sandbox.Update, first bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n.lost, n.freeMiB = (time.Time{}), u.FreeMiB; first {
		n.states, n.stocks = map[client.ObjectKey]sandbox.State{}, map[string]*sandbox.Stock{}
	}
	for i, state := range slices.Concat(u.Gone, u.Changed) {
		key := client.ObjectKey{Namespace: state.Namespace, Name: state.Name}
		if i >= len(u.Gone) {
			n.states[key] = state
		} else if n.states[key].ID == state.ID {
			delete(n.states, key)
		}
		if !state.Leased() {
			f.sandboxes.add(0, reconcile.Request{NamespacedName: key})
		}
	}
	for namespace, stock := range u.Stocks {
		if n.stocks[namespace] = stock; stock == nil {
			delete(n.stocks, namespace)
		} else if first {
			f.wishes.add(0, whole(namespace))
		}
		f.stocks.add(stockDelay, whole(namespace))
	}
}

func (f *Fleet) isAway(n *node) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !n.lost.IsZero() && time.Since(n.lost) >= awayTime-time.Second
}

// isGreeting says that a node has only just been called, and has not answered yet.
func (f *Fleet) isGreeting() bool {
	const grace = 2 * time.Second
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(f.nodes)), func(n *node) bool { return n.states == nil && time.Since(n.lost) < grace })
}

// fitting are those of some nodes that are not away, and that a Pod may be on.
func (f *Fleet) fitting(nodes []*node, pod *corev1.PodSpec) []*node {
	nodes = slices.DeleteFunc(slices.Clone(nodes), f.isAway)
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(nodes, func(n *node) bool {
		return cmp.Or(pod.NodeName, n.Name) != n.Name || !labels.SelectorFromValidatedSet(pod.NodeSelector).Matches(n.labels)
	})
}

// spares are those of the nodes that have a pool.
func (f *Fleet) spares(ctx context.Context, pool client.ObjectKey) (map[*dial.Node]int, error) {
	nodes, err := f.all(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	spares := map[*dial.Node]int{}
	for _, n := range nodes {
		if state, has := cmp.Or(n.stocks[pool.Namespace], &sandbox.Stock{}).Pools[pool.Name]; has && n.lost.IsZero() {
			spares[n.Node] = state.Ready
		}
	}
	return spares, err
}

// holding returns what each node is known to have under a name.
func (f *Fleet) holding(key client.ObjectKey) map[*node]sandbox.State {
	f.mu.Lock()
	defer f.mu.Unlock()
	found := map[*node]sandbox.State{}
	for _, n := range f.nodes {
		if state, has := n.states[key]; has {
			found[n] = state
		}
	}
	return found
}
