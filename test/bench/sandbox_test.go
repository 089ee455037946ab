//go:build bench

package bench_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	"github.com/drover-vm/drover/internal/sandbox"
	"github.com/drover-vm/drover/internal/sandbox/dial"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

// stall is a cluster whose claims and Sandboxes are watched.
type stall struct {
	*testenv.Cluster

	// events has a channel for each thing that somebody waits to see.
	events sync.Map
}

func newStall(t *testing.T) *stall {
	s := &stall{Cluster: testenv.NewCluster(t)}
	for _, list := range []client.ObjectList{&ext.SandboxClaimList{}, &agents.SandboxList{}} {
		watch := check.Must(s.API.Watch(t.Context(), list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}))(t)
		go func() {
			for event := range watch.ResultChan() {
				if obj, is := event.Object.(client.Object); is {
					if seen, awaited := s.events.LoadAndDelete(eventOf(obj)); awaited {
						close(seen.(chan struct{}))
					}
				}
			}
		}()
	}
	return s
}

func eventOf(obj client.Object) string {
	if claim, is := obj.(*ext.SandboxClaim); is {
		return fmt.Sprint("claim ", obj.GetName(), meta.IsStatusConditionTrue(claim.Status.Conditions, agents.ConditionReady))
	}
	return fmt.Sprint("sandbox ", obj.GetName(), meta.IsStatusConditionTrue(obj.(*agents.Sandbox).Status.Conditions, agents.ConditionReady))
}

// until returns once the watch shows an object like this after write.
func (s *stall) until(like client.Object, write func() error) {
	seen := make(chan struct{})
	s.events.Store(eventOf(like), seen)
	check.OK(s, write())
	<-seen
}

var isReady = []metav1.Condition{{Type: agents.ConditionReady, Status: metav1.ConditionTrue, Reason: testenv.Ready, LastTransitionTime: metav1.Now()}}

func newClaim(pool string) *ext.SandboxClaim {
	claim := &ext.SandboxClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "c" + strings.ToLower(rand.Text())}}
	claim.Spec.WarmPoolRef.Name = pool
	return claim
}

func (s *stall) claim(pool string) {
	claim := newClaim(pool)
	ready := claim.DeepCopy()
	ready.Status.Conditions = isReady
	s.until(ready, func() error { return s.API.Create(s.Context(), claim) })
}

// byScript makes the protocol's four writes.
func (s *stall) byScript() {
	claim, box, ctx := newClaim("p"), &agents.Sandbox{}, s.Context()
	check.OK(s, yaml.Unmarshal([]byte(testenv.PodOf("tiny", "")), &box.Spec))
	box.ObjectMeta = claim.ObjectMeta
	s.until(claim, func() error { return s.API.Create(ctx, claim) })
	s.until(box, func() error { return s.API.Create(ctx, box) })
	box.Status.Conditions, claim.Status.Conditions = isReady, isReady
	s.until(box, func() error { return s.API.Status().Update(ctx, box) })
	s.until(claim, func() error { return s.API.Status().Update(ctx, claim) })
}

// atOnce returns the median time of so many calls, after a pause in which a pool is refilled.
func atOnce(count int, do func()) func() float64 {
	return func() float64 {
		time.Sleep(time.Duration(100+count*50) * time.Millisecond)
		var all sync.WaitGroup
		seconds := make([]float64, count)
		for i := range seconds {
			all.Go(func() { seconds[i] = timed(do) })
		}
		all.Wait()
		return median(seconds)
	}
}

func (s *stall) fill(pool string, replicas int) {
	s.Apply(testenv.Pool(pool, replicas, testenv.PodOf("tiny", "")))
	testenv.AwaitReady(s, s.API, &ext.SandboxWarmPool{}, pool, testenv.Ready)
}

func TestClaims(t *testing.T) {
	ours, large, bare := newStall(t), newStall(t), newStall(t)
	for s, replicas := range map[*stall]int{ours: 20, large: 2000} {
		s.StartManager().AwaitLead(t)
		s.StartNode("a")
		s.fill("p", replicas)
	}
	claim := func() { ours.claim("p") }
	compare("A claim to Ready / the protocol's four writes", 1.3, 41, atOnce(1, claim), atOnce(1, bare.byScript))
	compare("The same with 20 at once", 1.3, 11, atOnce(20, claim), atOnce(20, bare.byScript))
	compare("A claim from a pool of 2,000 / from one of 20", 1.3, 41, atOnce(1, func() { large.claim("p") }), atOnce(1, claim))
}

func TestLeases(t *testing.T) {
	s := newStall(t)
	s.StartManager().AwaitLead(t)
	n := s.StartNode("a")
	s.fill("p", 100)
	node := dial.New(n.Inventory(), nil, s.Token("user", "drover:edit", "drover:sandbox"))
	lease := func() {
		check.Must(node.Lease(t.Context(), types.NamespacedName{Namespace: "default", Name: "p"}, sandbox.Term{}))(t)
	}
	file := check.Must(os.Create(filepath.Join(t.TempDir(), "log")))(t)
	defer file.Close()
	var flushing sync.Mutex
	byHand := func() {
		response, err := (&http.Client{Transport: node.Transport()}).Get("https://" + node.Address + "/healthz")
		check.OK(t, err)
		check.OK(t, errors.Join(check.Err(io.Copy(io.Discard, response.Body)), response.Body.Close()))
		flushing.Lock()
		defer flushing.Unlock()
		check.OK(t, errors.Join(check.Err(file.Write(make([]byte, 512))), file.Sync()))
	}
	compare("A lease / an empty TLS request and an fsync", 1.5, 101, atOnce(1, lease), atOnce(1, byHand))
	flushes := func() int {
		return strings.Count(string(check.Must(os.ReadFile(filepath.Join(n.Dir, "log")))(t)), "\n")
	}
	before := flushes()
	atOnce(50, lease)()
	row("Flushes for each of 50 leases at once", float64(flushes()-before)/50, 0.99, "")
}
