//go:build bench

package bench_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

const providers, writers = 10, 8

var (
	scaleVMs  = flag.Int("scale.vms", 10_000, "in the largest burst; libvirt gets half as many, and vSphere a fifth")
	scaleIdle = flag.Duration("scale.idle", 10*time.Minute, "after the restart")
)

// plant is an API server and, in another process, a manager with ten hypervisors in its memory.
type plant struct {
	*testing.T

	api                 client.WithWatch
	kubeconfig, address string
	pid                 int
}

func withAPIServer(t *testing.T, run func(p *plant)) {
	t.Run("site", func(t *testing.T) {
		dir := t.TempDir()
		check.Must(testenv.WithAPIServerIn(dir, func(config *rest.Config) int {
			run(&plant{T: t, api: testenv.Client(t, config), kubeconfig: filepath.Join(dir, "kubeconfig")})
			return 0
		}))(t)
	})
}

func (p *plant) manage() {
	p.address = testenv.FreeAddress(p)
	manager := exec.Command(check.Must(testenv.Build("bin/test/manager"))(p), p.kubeconfig, p.address)
	manager.Stderr = os.Stderr
	check.OK(p, manager.Start())
	p.Cleanup(func() { _, _ = manager.Process.Kill(), manager.Wait() })
	p.pid = manager.Process.Pid
	p.Log("profiles are at", p.address)
	at := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }
	objects := []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "other"}},
		&api.VMClass{ObjectMeta: at("tiny"), Spec: api.VMClassSpec{CPU: 1, Memory: resource.MustParse("256Mi")}},
		&api.VMImage{ObjectMeta: at("tiny"), Spec: api.VMImageSpec{Source: api.ImageSource{Builtin: "tiny"}}},
	}
	for i := range providers {
		objects = append(objects, &api.Provider{ObjectMeta: at(fmt.Sprint("p", i)), Spec: api.ProviderSpec{Type: api.ProviderTypeLibvirt}})
	}
	for _, obj := range objects {
		check.OK(p, p.api.Create(p.Context(), obj))
	}
	time.Sleep(settleTime)
}

func spread(namespace, prefix string) func(int) *api.VirtualMachine {
	return func(i int) *api.VirtualMachine {
		return newVM(namespace, fmt.Sprint(prefix, i), fmt.Sprint("p", i%providers), "tiny")
	}
}

func (p *plant) create(count int) float64 {
	return burst(p, p.api, writers, count, spread("default", "vm-"), creating(p.api))
}

// singles times one create after another in the namespace other, for as long as more says: until a watch shows it Ready,
// and until that first shows it at all, in which Drover has no part.
func (p *plant) singles(prefix string, more func(done int) bool) (ready, shown []float64) {
	events := check.Must(p.api.Watch(p.Context(), &api.VirtualMachineList{}, client.InNamespace("other")))(p)
	defer events.Stop()
	for ; more(len(ready)); time.Sleep(500 * time.Millisecond) {
		vm, start := spread("other", prefix)(len(ready)), time.Now()
		check.OK(p, p.api.Create(p.Context(), vm))
		for count := len(ready); len(ready) == count; {
			event := <-events.ResultChan()
			seen, is := event.Object.(*api.VirtualMachine)
			if check.That(p, is, "the watch has ended with %v", event); seen.Name != vm.Name {
				continue
			} else if event.Type == watch.Added {
				shown = append(shown, time.Since(start).Seconds())
			} else if meta.IsStatusConditionTrue(seen.Status.Conditions, api.ConditionReady) {
				ready = append(ready, time.Since(start).Seconds())
			}
		}
	}
	return ready, shown
}

// bare makes each VM Ready by hand, with no manager: a create, an annotation, and two statuses.
func (p *plant) bare(count int) float64 {
	time.Sleep(settleTime)
	return burst(p, p.api, writers, count, spread("default", "vm-"), func(ctx context.Context, vm *api.VirtualMachine) error {
		err := p.api.Create(ctx, vm)
		vm.Annotations = map[string]string{api.AnnotationID: vm.Name}
		err = errors.Join(err, p.api.Update(ctx, vm))
		vm.Status.ID = vm.Name
		err = errors.Join(err, p.api.Status().Update(ctx, vm))
		vm.Status.Conditions = []metav1.Condition{{Type: api.ConditionReady, Status: metav1.ConditionTrue, Reason: api.ConditionReady, LastTransitionTime: metav1.Now()}}
		return errors.Join(err, p.api.Status().Update(ctx, vm))
	})
}

func (p *plant) ask(path string) []string {
	response, err := http.Get("http://" + p.address + path)
	check.OK(p, err)
	defer response.Body.Close()
	return strings.Fields(string(check.Must(io.ReadAll(response.Body))(p)))
}

// changed counts the fingerprints that are not in both.
func changed(before, after []string) float64 {
	return float64(sets.New(before...).SymmetricDifference(sets.New(after...)).Len())
}

func TestScale(t *testing.T) {
	count := *scaleVMs
	var bare, small float64
	withAPIServer(t, func(p *plant) { bare = p.bare(count) })
	withAPIServer(t, func(p *plant) { p.manage(); small = p.create(count / 10) })
	withAPIServer(t, func(p *plant) {
		p.manage()
		empty := resident(fmt.Sprint(p.pid))
		quiet, quietShown := p.singles("quiet-", func(done int) bool { return done < 31 })
		var (
			large float64
			over  atomic.Bool
		)
		go func() {
			defer over.Store(true)
			large = p.create(count)
		}()
		busy, busyShown := p.singles("busy-", func(int) bool { return !over.Load() })
		time.Sleep(settleTime)
		full, written, before := resident(fmt.Sprint(p.pid)), vmWrites(p, p.kubeconfig), p.ask("/fingerprint")
		check.Equal(p, len(before), count+len(quiet)+len(busy))
		row(fmt.Sprintf("%d VMs Ready / four bare writes each", count), large/bare, 1.5, fmt.Sprintf("%.3g s against %.3g s", large, bare))
		row(fmt.Sprintf("%d VMs Ready / %d", count, count/10), large/small, 12, fmt.Sprintf("%.3g s against %.3g s", large, small))
		row("The manager's KiB for each VM", (full-empty)*1024/float64(len(before)), 30, fmt.Sprintf("%.0f MiB resident, and %.0f when empty", full, empty))
		row("One create in another namespace during that burst / alone", median(busy)/median(quiet), 5, fmt.Sprintf("median of %d, %.0f ms against %.0f; the API server alone shows it after %.0f against %.1f",
			len(busy), 1000*median(busy), 1000*median(quiet), 1000*median(busyShown), 1000*median(quietShown)))

		p.ask("/restart")
		time.Sleep(*scaleIdle)
		after := fmt.Sprintf("of %d VMs, after a restart and %s", len(before), *scaleIdle)
		row("Writes to idle VMs", vmWrites(p, p.kubeconfig)-written, 0, after)
		row("Changes to them on the hypervisors", changed(before, p.ask("/fingerprint")), 0, after)
		p.singles("later-", func(done int) bool { return done < 1 })
	})
}
