// Package node keeps the sandboxes of one host. Its log is the only allocator: a member of a pool has no object, and
// is given out once, to a claim or as a lease. It reads no object of the API, and is told all by the manager.
package node

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/drover-vm/drover/internal/agent/wire"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/sandbox"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Launch is one run of a sandbox.
type Launch struct {
	ID, Namespace, Name, Node string
	Address                   netip.Addr
	Spec                      *sandbox.Spec
	Policy                    *driverv1.NicPolicy
	// Volumes have had data, and must not be made anew.
	Volumes []string
	// Parent is set for a fork.
	Parent Guest
}

// Runtime makes VMs.
type Runtime interface {
	// Start returns once the Pod has been started. After a failure there is no VM.
	Start(ctx context.Context, l Launch) (Guest, wire.Status, error)
	// Recover takes up those of some VMs that still run, by their IDs, and ends all others.
	Recover(ctx context.Context, wanted map[string]Launch) (map[string]Guest, error)
	// Repair puts back rules that someone has removed from the host.
	Repair(ctx context.Context) error
	// Volumes lists the IDs that have any, and Discard destroys those of one.
	Volumes() []string
	Discard(id string) error
}

// Guest is a VM that has started. Either End or Release is its last call.
type Guest interface {
	Agent() wire.Agent
	Ended() <-chan struct{}
	SetPolicy(ctx context.Context, policy *driverv1.NicPolicy) error
	// End leaves only its volumes.
	End()
	// Release leaves it running.
	Release()
}

// Config describes a node.
type Config struct {
	Name, Dir string
	Subnet    netip.Prefix
	// MemoryMiB is what all of its sandboxes may have together.
	MemoryMiB int64
	// Parallel is how many members of one pool are made at once.
	Parallel int
}

// Node is one host's.
type Node struct {
	Config

	runtime Runtime
	log     *journal
	key     []byte
	life    context.Context
	end     context.CancelCauseFunc
	work    sync.WaitGroup
	// wake has the pools looked at, and enforcing is held while rules are applied.
	wake      chan struct{}
	enforcing sync.Mutex
	// storing is held from when a Spec is stored until something names it.
	storing sync.RWMutex

	mu      sync.Mutex
	tenants map[string]*tenant
	// boxes has the members of pools too.
	boxes     map[types.NamespacedName]*box
	addresses map[netip.Addr]bool
	last      netip.Addr
	usedMiB   int64
	// The policy of a box that is unsure may be out of date, and that of one that is selecting depends on others.
	unsure, selecting map[*box]bool
	watchers          map[*watcher]bool
}

var errClosed = errors.New("the node is shutting down")

// Open takes up the sandboxes that have been given out. Members of pools are made anew.
func Open(ctx context.Context, config Config, runtime Runtime) (_ *Node, err error) {
	n := &Node{
		Config: config, runtime: runtime, wake: make(chan struct{}, 1), tenants: map[string]*tenant{}, boxes: map[types.NamespacedName]*box{}, last: config.Subnet.Addr().Next(),
		addresses: map[netip.Addr]bool{}, unsure: map[*box]bool{}, selecting: map[*box]bool{}, watchers: map[*watcher]bool{},
	}
	if err := cmp.Or(os.MkdirAll(n.path("specs"), 0o700), os.MkdirAll(n.path("wishes"), 0o700)); err != nil {
		return nil, err
	} else if n.log, err = openJournal(n.path("log"), len(runtime.Volumes()) == 0); err != nil {
		return nil, err
	} else if n.key, err = durable.Keep(n.path("key"), func() ([]byte, error) { return []byte(rand.Text() + rand.Text()), nil }); err != nil {
		return nil, err
	}
	n.life, n.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := n.recover(ctx); err != nil {
		return nil, err
	}
	n.work.Go(n.tend)
	return n, nil
}

func (n *Node) path(names ...string) string { return filepath.Join(n.Dir, filepath.Join(names...)) }

func readJSON(path string, into any) error {
	text, err := os.ReadFile(path)
	if err == nil && json.Unmarshal(text, into) != nil {
		return fmt.Errorf("%s is damaged", path)
	}
	return err
}

// store needs storing.
func (n *Node) store(spec *sandbox.Spec) (digest string, err error) {
	digest = spec.Digest()
	_, err = durable.Keep(n.path("specs", digest), func() ([]byte, error) { return json.Marshal(spec) })
	return digest, err
}

func (n *Node) recover(ctx context.Context) error {
	specs, wanted := map[string]*sandbox.Spec{}, map[string]Launch{}
	for _, r := range n.log.live {
		if specs[r.Spec] == nil {
			specs[r.Spec] = &sandbox.Spec{}
			if err := readJSON(n.path("specs", r.Spec), specs[r.Spec]); err != nil {
				return err
			}
		}
		b := &box{record: r, spec: specs[r.Spec]}
		if n.boxes[b.key()] = b; r.Phase.Live() {
			n.hold(b, r.Address)
		}
		if r.Claim != "" && !r.Bound {
			n.tenant(r.Namespace).claims[r.Claim] = b
		}
	}
	for _, b := range n.boxes {
		if b.Phase.Live() {
			wanted[b.ID] = n.launchOf(b)
		}
	}
	guests, err := n.runtime.Recover(ctx, wanted)
	for _, id := range n.runtime.Volumes() {
		if _, known := n.log.live[id]; !known {
			err = cmp.Or(err, n.runtime.Discard(id))
		}
	}
	wishes, listErr := os.ReadDir(n.path("wishes"))
	if err := cmp.Or(err, listErr); err != nil {
		return err
	}
	n.mu.Lock()
	for _, b := range n.boxes {
		if b.Phase.Live() {
			n.begin(b, guests[b.ID], nil)
		}
	}
	n.mu.Unlock()
	for _, file := range wishes {
		// The manager sends again what cannot be read.
		if wish := (sandbox.Wish{}); readJSON(n.path("wishes", file.Name()), &wish) == nil {
			_ = n.Wish(file.Name(), wish)
		}
	}
	return nil
}

// Close ends the members of pools, and leaves all others running.
func (n *Node) Close() error {
	n.mu.Lock()
	n.end(errClosed)
	n.mu.Unlock()
	n.work.Wait()
	return n.log.close()
}

// tokenOf is a sandbox's own.
func (n *Node) tokenOf(id string) string {
	mac := hmac.New(sha256.New, n.key)
	mac.Write([]byte(id))
	return fmt.Sprintf("%s%x", tokenPrefix, mac.Sum(nil))
}

func (n *Node) poke() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

// tend fills pools, and ends what has run out of time.
func (n *Node) tend() {
	seconds, minutes := time.NewTicker(time.Second), time.NewTicker(time.Minute)
	defer seconds.Stop()
	defer minutes.Stop()
	for {
		select {
		case <-n.life.Done():
			return
		case <-n.wake:
		case now := <-seconds.C:
			n.expire(now)
			_ = n.log.add()()
		case <-minutes.C:
			n.collect()
			if err := n.runtime.Repair(n.life); err != nil {
				slog.Warn("The sandboxes' network could not be repaired", "err", err)
			}
		}
		n.fill()
		n.enforce()
	}
}

func (n *Node) expire(now time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, b := range n.boxes {
		if b.Leased() && now.After(b.Deadline) || b.pool != nil && b.Phase == sandbox.Starting && now.Sub(b.since) > b.pool.Patience && b.guest != nil {
			n.discard(b)
		}
	}
}

// collect removes the Specs that nothing names, as they hold secrets.
func (n *Node) collect() {
	n.storing.Lock()
	defer n.storing.Unlock()
	used := map[string]bool{}
	n.mu.Lock()
	for _, b := range n.boxes {
		used[b.Spec] = true
	}
	for _, t := range n.tenants {
		for _, p := range t.pools {
			used[p.digest] = true
		}
	}
	flush := n.log.add()
	n.mu.Unlock()
	files, _ := os.ReadDir(n.path("specs"))
	for _, file := range files {
		if !used[file.Name()] && flush() == nil {
			_ = os.Remove(n.path("specs", file.Name()))
		}
	}
}
