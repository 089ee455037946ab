package controller_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

var (
	cluster *rest.Config
	worlds  atomic.Int32
)

func TestMain(m *testing.M) {
	code, err := testenv.WithAPIServer(func(config *rest.Config) int {
		cluster = config
		if err := testenv.InstallChart(context.Background(), config, "allow: {runtime: true, nodePools: true, kubevirtNamespaces: []}", "rbac.yaml"); err != nil {
			log.Fatal(err)
		}
		return m.Run()
	})
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

// world is the controllers on a real API server, with the chart's rights and a hypervisor in memory for each Provider.
// Only one runs at a time.
type world struct {
	*testing.T

	api client.Client
	// home and tenant are namespaces of the test's own.
	home, tenant string
	clock        *clocktesting.FakePassiveClock
	// image is Drover's own, from the next start on.
	image string
	// certificate, likewise, has sandboxes served.
	certificate func() (*tls.Certificate, error)
	manager     *controller.Manager
	stop        func()
	made        []client.Object
	// parts are worlds within this one, by their namespaces. Each has hypervisors and faults of its own.
	parts sync.Map
	// lags has the time until which a resource's watch is held back.
	lags sync.Map

	mu          sync.Mutex
	hypervisors map[string]*memory.Driver
	calls       []string
	writes      []string
	// denied are the requests that the API server has forbidden.
	denied []string
	// commands are those that guests were given.
	commands []string
	// configs are those that drivers were opened with.
	configs []driver.Config
	// hosts, if set, are those of the Provider p.
	hosts []*driverv1.Host
	// fault stands between the controllers and every driver.
	fault driver.Interceptor
	// writeFault stands between them and the API server. It is set while nothing uses it.
	writeFault driver.Interceptor
	// spoil, if set, sees each chunk of a disk on its way.
	spoil func(*driverv1.Chunk) error
	// staging is empty, as in a cluster, unless a test sets it before a start.
	staging string
}

// emptyWorld has no objects. At the end of the test it deletes all that were made, which must then go.
func emptyWorld(t *testing.T) *world {
	n := worlds.Add(1)
	w := &world{
		T: t, api: testenv.Client(t, cluster), home: fmt.Sprint("home-", n), tenant: fmt.Sprint("tenant-", n),
		clock: clocktesting.NewFakePassiveClock(time.Now()), hypervisors: map[string]*memory.Driver{},
	}
	for _, name := range []string{w.home, w.tenant} {
		check.OK(t, w.api.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	w.start()
	t.Cleanup(func() {
		defer func() {
			w.stop()
			check.Equal(t, w.take(&w.denied, ""), nil)
		}()
		w.inject(nil)
		for _, obj := range slices.Backward(w.made) {
			w.remove(obj)
		}
		for _, obj := range w.made {
			w.awaitGone(obj)
		}
	})
	return w
}

// newWorld has the Provider p, the class c and the image i at home.
func newWorld(t *testing.T) *world {
	w := emptyWorld(t)
	w.await(w.create(w.home, "Provider", "p", "type: qemu"), "Ready")
	w.await(w.create(w.home, "VMClass", "c", "{cpu: 1, memory: 1Gi}"), "Ready")
	w.await(w.create(w.home, "VMImage", "i", "source: {builtin: tiny}"), "Ready")
	return w
}

func (w *world) ctx() context.Context { return context.WithoutCancel(w.Context()) }

func (w *world) inject(fault driver.Interceptor) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fault = fault
}

func (w *world) note(list *[]string, entry string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*list = append(*list, entry)
}

// take returns the entries of a list that have part in them, and empties it.
func (w *world) take(list *[]string, part string) (entries []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, entry := range *list {
		if strings.Contains(entry, part) {
			entries = append(entries, entry)
		}
	}
	*list = nil
	return entries
}

// awaitCalls waits for this many more calls of a driver's method.
func (w *world) awaitCalls(method string, count int) {
	w.Helper()
	check.Eventually(w, "calls of "+method, func() (bool, any) {
		count -= len(w.take(&w.calls, method))
		return count <= 0, count
	})
}

// awaitPasses waits for this many reconciles of a VM. Each begins only when the last has ended, writes and all.
func (w *world) awaitPasses(vm client.Object, count int) {
	w.Helper()
	for i := range count {
		w.awaitCalls("Apply", 1)
		w.annotate(vm, "example.test/touched", fmt.Sprint(i))
	}
}

func (w *world) hypervisor(provider string) *memory.Driver {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.hypervisors[provider] == nil {
		w.hypervisors[provider] = &memory.Driver{}
	}
	return w.hypervisors[provider]
}

func (w *world) vmsOn(provider string) []*driverv1.State {
	return check.Must(w.hypervisor(provider).List(w.ctx()))(w)
}

// real returns what the Provider p has of a VM, after doing to it what someone at the hypervisor might.
func (w *world) real(vm client.Object, tamper ...func(*memory.VM)) (found memory.VM) {
	w.Helper()
	exists := w.hypervisor("p").Tamper(vm.GetNamespace(), vm.GetName(), func(v *memory.VM) {
		for _, do := range tamper {
			do(v)
		}
		found = *v
	})
	check.That(w, exists, "the hypervisor has no VM %s", vm.GetName())
	return found
}

func writing(data string) func(*memory.VM) { return func(v *memory.VM) { v.Data = data } }

func (w *world) parse(text string) (fields map[string]any) {
	w.Helper()
	check.OK(w, yaml.Unmarshal([]byte(text), &fields))
	return fields
}

func (w *world) add(obj client.Object) client.Object {
	w.Helper()
	check.OK(w, w.api.Create(w.ctx(), obj))
	w.made = append(w.made, obj)
	return obj
}

func (w *world) create(namespace, kind, name, spec string) client.Object {
	w.Helper()
	obj := &unstructured.Unstructured{Object: map[string]any{"spec": w.parse(spec)}}
	if kind == "DiskClaim" {
		delete(obj.Object, "spec")
	}
	if obj.SetGroupVersionKind(api.GroupVersion.WithKind(kind)); kind == "IPPool" || kind == "DiskClaim" || kind == "MigrationPlan" {
		obj.SetGroupVersionKind(drover.GroupVersion.WithKind(kind))
	}
	if kind == "Sandbox" {
		obj.SetAPIVersion("agents.x-k8s.io/v1beta1")
	} else if strings.HasPrefix(kind, "Sandbox") {
		obj.SetAPIVersion("extensions.agents.x-k8s.io/v1beta1")
	}
	obj.SetNamespace(namespace)
	obj.SetName(name)
	return w.add(obj)
}

// vm creates a VM with the class and image at home, and more lines of spec.
func (w *world) vm(namespace, name string, more ...string) client.Object {
	w.Helper()
	spec := fmt.Sprintf("classRef: {name: c, namespace: %[1]s}\nimageRef: {name: i, namespace: %[1]s}\n", w.home)
	return w.create(namespace, "VirtualMachine", name, spec+strings.Join(more, "\n"))
}

func (w *world) running(name string, more ...string) client.Object {
	w.Helper()
	vm := w.vm(w.home, name, more...)
	w.await(vm, "Ready")
	return vm
}

func (w *world) secret(name string, data map[string]string) client.Object {
	return w.add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: w.home, Name: name}, StringData: data})
}

// appeared waits for an object that a controller makes, and has it deleted at the end.
func (w *world) appeared(kind, name string) client.Object {
	w.Helper()
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(api.GroupVersion.WithKind(kind))
	check.Eventually(w, "the object "+name, func() (bool, any) {
		err := w.api.Get(w.ctx(), client.ObjectKey{Namespace: w.home, Name: name}, obj)
		return err == nil, err
	})
	w.made = append(w.made, obj)
	return obj
}

// stock returns one of newWorld's objects.
func (w *world) stock(name string) client.Object {
	return w.made[slices.IndexFunc(w.made, func(obj client.Object) bool { return obj.GetName() == name })]
}

func (w *world) patch(obj client.Object, text string) {
	w.Helper()
	check.OK(w, w.api.Patch(w.ctx(), obj, client.RawPatch(types.MergePatchType, check.Must(yaml.YAMLToJSON([]byte(text)))(w))))
}

func (w *world) annotate(obj client.Object, key, value string) {
	w.Helper()
	w.patch(obj, fmt.Sprintf("metadata: {annotations: {%q: %q}}", key, value))
}

func (w *world) remove(obj client.Object) {
	w.Helper()
	check.OK(w, client.IgnoreNotFound(w.api.Delete(w.ctx(), obj)))
}

func (w *world) awaitGone(obj client.Object) {
	w.Helper()
	testenv.AwaitGone(w, w.api, obj)
}

// statusOf reads an object again, and returns its status.
func statusOf[S any](w *world, obj client.Object) (status S) {
	w.Helper()
	check.OK(w, w.api.Get(w.ctx(), client.ObjectKeyFromObject(obj), obj))
	fields, _ := obj.(*unstructured.Unstructured).Object["status"].(map[string]any)
	check.OK(w, runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &status))
	return status
}

func awaitStatus[S any](w *world, obj client.Object, what string, wanted func(S) bool) (status S) {
	w.Helper()
	check.Eventually(w, what, func() (bool, any) {
		status = statusOf[S](w, obj)
		return wanted(status), status
	})
	return status
}

type anyStatus struct {
	Conditions []metav1.Condition `json:"conditions"`
}

// await waits until Ready is up to date, has this reason, and has every part in its message.
func (w *world) await(obj client.Object, reason string, parts ...string) {
	w.Helper()
	awaitStatus(w, obj, fmt.Sprint(reason, parts), func(s anyStatus) bool {
		ready := testenv.Grammar(w, obj, s.Conditions)
		return ready != nil && ready.Reason == reason && hasAll(ready.Message, parts)
	})
}

func (w *world) status(vm client.Object) api.VirtualMachineStatus {
	w.Helper()
	return statusOf[api.VirtualMachineStatus](w, vm)
}

func hasAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

func (w *world) awaitEvent(obj client.Object, reason string, parts ...string) {
	w.Helper()
	check.Eventually(w, fmt.Sprint("the Event ", reason, parts), func() (bool, any) {
		var events eventsv1.EventList
		check.OK(w, w.api.List(w.ctx(), &events, client.InNamespace(obj.GetNamespace()), client.MatchingFields{"reason": reason, "regarding.name": obj.GetName()}))
		return slices.ContainsFunc(events.Items, func(e eventsv1.Event) bool { return hasAll(e.Note, parts) }), events.Items
	})
}

func awaitObject[T client.Object](w *world, obj T, namespace, name string, wanted func(T) bool) T {
	w.Helper()
	check.Eventually(w, name, func() (bool, any) {
		err := w.api.Get(w.ctx(), client.ObjectKey{Namespace: namespace, Name: name}, obj)
		return err == nil && (wanted == nil || wanted(obj)), []any{err, obj}
	})
	return obj
}

func (w *world) pass(d time.Duration) { w.clock.SetTime(w.clock.Now().Add(d)) }

// skip lets time pass, and wakes these objects, as their timers would.
func (w *world) skip(d time.Duration, objects ...client.Object) {
	w.Helper()
	w.pass(d)
	for _, obj := range objects {
		w.annotate(obj, "example.test/woken", w.clock.Now().String())
	}
}

// settle returns once a reconcile of obj that began after the call has ended.
func (w *world) settle(obj client.Object) {
	w.Helper()
	field := map[string]string{"VirtualMachine": "{tags: [%q]}"}[obj.GetObjectKind().GroupVersionKind().Kind]
	w.patch(obj, "spec: "+fmt.Sprintf(cmp.Or(field, "{metadata: {tags: {touched: %q}}}"), obj.GetResourceVersion()))
	awaitStatus(w, obj, "a reconcile", func(s struct {
		ObservedGeneration int64 `json:"observedGeneration"`
	},
	) bool {
		return s.ObservedGeneration == obj.GetGeneration()
	})
}

// restore puts an object back as a backup has it, with a new UID and no status, while Drover is not looking.
func (w *world) restore(backups ...client.Object) {
	w.Helper()
	w.stop()
	for _, backup := range backups {
		live := backup.DeepCopyObject().(client.Object)
		if w.api.Get(w.ctx(), client.ObjectKeyFromObject(live), live) == nil {
			w.patch(live, "metadata: {finalizers: null}")
			w.remove(live)
		}
		backup.SetResourceVersion("")
		w.add(backup)
	}
	w.start()
}

func (w *world) backUp(obj client.Object) client.Object {
	w.Helper()
	check.OK(w, w.api.Get(w.ctx(), client.ObjectKeyFromObject(obj), obj))
	return obj.DeepCopyObject().(client.Object)
}

type closer struct{ driver.Conn }

func (closer) Close() error { return nil }
