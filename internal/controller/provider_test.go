package controller_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	"github.com/drover-vm/drover/test/check"
)

// only applies a fault to one Provider.
func only(provider string, fault driver.Interceptor) driver.Interceptor {
	return func(ctx context.Context, method string, call func(context.Context) error) error {
		if configOf(ctx).Name == provider {
			return fault(ctx, method, call)
		}
		return call(ctx)
	}
}

func (w *world) awaitFinalizer(obj client.Object, held bool) {
	w.Helper()
	check.Eventually(w, "the finalizer of "+obj.GetName(), func() (bool, any) {
		check.OK(w, w.api.Get(w.ctx(), client.ObjectKeyFromObject(obj), obj))
		return len(obj.GetFinalizers()) > 0 == held, obj.GetFinalizers()
	})
}

func TestAProviderReportsItsHypervisor(t *testing.T) {
	w := emptyWorld(t)
	w.await(w.create(w.home, "Provider", "v", `{type: proxmox, endpoint: "https://127.0.0.1"}`), "Unsupported", `no driver for "proxmox"`)
	leaky := w.create(w.home, "Provider", "leaky", `{type: libvirt, endpoint: "qemu+ssh://me:hunter2@127.0.0.1/system"}`)
	w.await(leaky, "Invalid", "spec.endpoint", "password")
	check.That(t, !strings.Contains(fmt.Sprint(statusOf[api.ProviderStatus](w, leaky)), "hunter2"), "the status repeats the password")

	w.inject(failing("Describe", driver.Errorf(driver.ErrUnavailable, "QEMU is not installed")))
	p := w.create(w.home, "Provider", "p", "{type: qemu, rateLimit: {}, runtime: {image: theirs}, healthCheck: {interval: 100ms}}")
	w.await(p, "Unavailable", "QEMU is not installed")
	check.Equal(t, statusOf[api.ProviderStatus](w, p).Healthy, false)
	w.inject(nil)
	w.await(p, "Ready")
	got := statusOf[api.ProviderStatus](w, p)
	check.Contains(t, meta.FindStatusCondition(got.Conditions, api.ConditionHintsIgnored).Message, "spec.rateLimit", "spec.runtime: the driver runs in the manager")
	got.Conditions = nil
	first := metav1.NewTime(w.clock.Now().Truncate(time.Second))
	check.Equal(t, got, api.ProviderStatus{
		Healthy: true, Version: "memory", ObservedGeneration: 1, LastHealthCheck: &first,
		Capabilities:  []api.ProviderCapability{"VirtualMachines", "DiskManagement", "NetworkManagement", "Snapshots", "Cloning"},
		ResourceUsage: &api.ProviderResourceUsage{Memory: &api.ResourceUsageStats{Total: 1 << 50, Available: 1 << 50}},
	})

	// Time and load are written once a minute, however often it is probed.
	w.take(&w.writes, "")
	w.pass(59 * time.Second)
	w.awaitCalls("Describe", 3)
	check.Equal(t, w.take(&w.writes, "providers/p"), nil)
	w.pass(time.Second)
	awaitStatus(w, p, "a later check", func(s api.ProviderStatus) bool { return s.LastHealthCheck.Sub(first.Time) == time.Minute })
}

func TestHealthChangesAtItsThresholds(t *testing.T) {
	w, answers := emptyWorld(t), make(chan error)
	w.inject(func(ctx context.Context, method string, call func(context.Context) error) error {
		if method != "Describe" {
			return call(ctx)
		}
		select {
		case err := <-answers:
			if err != nil {
				return err
			}
			return call(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	p := w.create(w.home, "Provider", "p", "{type: libvirt, healthCheck: {interval: 100ms, timeout: 1h, failureThreshold: 3, successThreshold: 2}}")
	down := driver.Errorf(driver.ErrUnavailable, "no route")
	for i, step := range []struct {
		answer  error
		healthy bool
	}{
		{nil, true}, {down, true}, {down, true}, {nil, true}, {down, true}, {down, true}, {down, false},
		{nil, false}, {down, false}, {nil, false}, {nil, true}, {driver.Errorf(driver.ErrUnauthorized, "wrong password"), false},
	} {
		// With a minute between them, every probe is written.
		w.pass(time.Minute)
		answers <- step.answer
		got := awaitStatus(w, p, "the probe", func(s api.ProviderStatus) bool {
			return s.LastHealthCheck != nil && s.LastHealthCheck.Unix() == w.clock.Now().Unix()
		})
		check.That(t, got.Healthy == step.healthy, "after probe %d the status is %+v", i, got)
	}
	w.await(p, "Unauthorized", "wrong password")

	// Without checks, the first success is the last probe.
	var probes atomic.Int32
	w.inject(only("quiet", func(ctx context.Context, method string, call func(context.Context) error) error {
		if method == "Describe" {
			probes.Add(1)
		}
		return call(ctx)
	}))
	close(answers)
	w.await(w.create(w.home, "Provider", "quiet", "{type: libvirt, healthCheck: {enabled: false, interval: 100ms}}"), "Ready")
	w.take(&w.calls, "")
	w.awaitCalls("Describe", 4)
	check.Equal(t, probes.Load(), 1)
}

func TestALoginRotatesWithoutARestart(t *testing.T) {
	w := newWorld(t)
	w.inject(only("k", func(ctx context.Context, _ string, call func(context.Context) error) error {
		if string(configOf(ctx).Login["password"]) != "new" {
			return driver.Errorf(driver.ErrUnauthorized, "wrong password")
		}
		return call(ctx)
	}))
	k := w.create(w.home, "Provider", "k", `{type: libvirt, endpoint: "qemu+tls://kvm/system", credentialSecretRef: {name: login}, caBundleRef: {name: ca},
		rateLimit: {qps: 7}, connectionPooling: {maxConnections: 3}}`)
	w.await(k, "Waiting", "Secret "+w.home+"/login")
	login := w.secret("login", map[string]string{"password": "old"})
	ca := w.secret("ca", map[string]string{"a": "", "b": ""})
	w.await(k, "Invalid", "spec.caBundleRef", "ca.crt")
	w.patch(ca, "stringData: {ca.crt: pem}")
	w.await(k, "Unauthorized")
	vm := w.vm(w.home, "web", "providerRef: {name: k}")
	w.await(vm, "Unauthorized")
	w.patch(login, "stringData: {password: new}")
	w.await(vm, "Ready")

	// Our own finalizer, or a label, is no reason to log in again.
	w.awaitFinalizer(login, true)
	w.patch(login, "metadata: {labels: {a: b}}")
	w.patch(vm, "spec: {powerState: 'Off'}")
	w.await(vm, "Ready", "off")
	w.mu.Lock()
	configs := w.configs[1:]
	w.mu.Unlock()
	check.Equal(t, len(configs), 2)
	check.Equal(t, configs[1], driver.Config{
		Namespace: w.home, Name: "k", HostAccess: true, Endpoint: "qemu+tls://kvm/system", Login: driver.Secret{"password": []byte("new")}, CA: []byte("pem"),
		Connections: driver.Connections{Max: 3, MaxIdle: 5, Timeout: 30 * time.Second, IdleTimeout: 5 * time.Minute, QPS: 7, Burst: 20},
	})

	// Another namespace's Secret is neither read nor held without a grant.
	theirs := w.add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: w.tenant, Name: "theirs"}, StringData: map[string]string{"password": "new"}})
	w.patch(k, fmt.Sprintf("spec: {credentialSecretRef: {name: theirs, namespace: %s}}", w.tenant))
	w.await(k, "Forbidden", api.AnnotationAllowedNamespaces)
	w.awaitFinalizer(login, false)
	w.awaitFinalizer(theirs, false)
	w.annotate(theirs, api.AnnotationAllowedNamespaces, w.home)
	w.await(k, "Ready")
}

func TestSecretProviderAndVMGoInAnyOrder(t *testing.T) {
	w := newWorld(t)
	orders := []string{"spv", "svp", "psv", "pvs", "vsp", "vps"}
	objects := map[string]map[rune]client.Object{}
	for _, order := range orders {
		objects[order] = map[rune]client.Object{
			's': w.secret(order, map[string]string{"password": "x"}),
			'p': w.create(w.home, "Provider", order, fmt.Sprintf("{type: libvirt, credentialSecretRef: {name: %s}}", order)),
			'v': w.vm(w.home, order, "providerRef: {name: "+order+"}"),
		}
	}
	for _, order := range orders {
		w.await(objects[order]['v'], "Ready")
		w.awaitFinalizer(objects[order]['s'], true)
		w.awaitFinalizer(objects[order]['p'], true)
	}
	for step := range 3 {
		for _, order := range orders {
			w.remove(objects[order][rune(order[step])])
		}
		for _, order := range orders {
			if deleted, own := order[:step+1], objects[order]; strings.Contains(deleted, "v") {
				for _, kind := range deleted {
					w.awaitGone(own[kind])
				}
			} else {
				w.await(own['p'], "InUse")
				w.awaitFinalizer(own['s'], true)
				check.Equal(t, len(w.vmsOn(order)), 1)
			}
		}
	}
	for _, order := range orders {
		check.Equal(t, len(w.vmsOn(order)), 0)
	}
}

func TestAHungProviderDelaysNoOther(t *testing.T) {
	w := newWorld(t)
	slow := w.create(w.home, "Provider", "a-slow", "{type: libvirt, healthCheck: {interval: 1h, timeout: 1h}}")
	old := w.running("old", "providerRef: {name: a-slow}")
	before := w.status(old)

	var stuck atomic.Int32
	released := make(chan struct{})
	w.inject(only("a-slow", func(ctx context.Context, method string, call func(context.Context) error) error {
		switch method {
		case "Get":
			stuck.Add(1)
		case "Check", "Apply":
			// A pass of old's that is past its Get would hold a place uncounted.
			return call(ctx)
		}
		select {
		case <-ctx.Done():
		case <-released:
			if method == "Describe" {
				<-ctx.Done()
			}
		}
		return driver.Errorf(driver.ErrUnavailable, "timed out")
	}))
	var waiting []client.Object
	for i := range 20 {
		waiting = append(waiting, w.vm(w.home, fmt.Sprint("new-", i), "providerRef: {name: a-slow}"))
	}
	check.Eventually(t, "a full lane", func() (bool, any) { return stuck.Load() >= 16, stuck.Load() })
	w.running("beside", "providerRef: {name: p}")
	check.Equal(t, stuck.Load(), 16)

	w.patch(slow, "spec: {healthCheck: {interval: 100ms, timeout: 50ms}}")
	w.await(slow, "Unavailable", "did not answer within the 50ms")
	close(released)
	w.await(old, "Unavailable", "did not answer")
	got := w.status(old)
	check.That(t, got.Phase == api.VirtualMachinePhaseUnknown && got.ID == before.ID && got.BootID == before.BootID &&
		meta.IsStatusConditionPresentAndEqual(got.Conditions, api.ConditionReady, metav1.ConditionUnknown), "the status is %+v", got)

	// It had no such VM when it was last seen, so one that names no Provider goes elsewhere.
	w.running("anywhere")
	check.Equal(t, len(w.vmsOn("p")), 2)

	w.inject(nil)
	w.patch(slow, "spec: {healthCheck: {timeout: 1m}}")
	for _, vm := range append(waiting, old) {
		w.await(vm, "Ready")
	}
	check.Equal(t, w.status(old).BootID, before.BootID)
	check.Equal(t, len(w.vmsOn("a-slow")), 21)
}

func TestACopyOrAForeignDeviceIsReported(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	operator, id := memory.Operator{Driver: w.hypervisor("p")}, w.status(vm).ID
	operator.AttachDisk(id)
	awaitStatus(w, vm, "the foreign disk", func(s api.VirtualMachineStatus) bool {
		return meta.IsStatusConditionTrue(s.Conditions, api.ConditionForeignDevices) && s.ConsoleURL == "memory://"+id
	})
	copyID := operator.Copy(id, "web-copy")
	w.patch(vm, "spec: {powerState: 'Off'}")
	w.await(vm, "Conflict", "web-copy")
	check.That(t, w.real(vm).Booted != nil, "one of the two was stopped")
	operator.Remove(copyID)
	w.annotate(vm, "example.test/look", "again")
	w.await(vm, "Ready", "off")
}

func TestTheStatusNamesAReconfigureWhileItLasts(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	for _, task := range []string{"task-7", ""} {
		w.real(vm, func(v *memory.VM) { v.Reconfiguring = task })
		awaitStatus(w, vm, "the task", func(s api.VirtualMachineStatus) bool { return s.ReconfigureTaskRef == task })
	}
}

func TestADriverThatIsSlowToLoadAfterARestartChangesNoVM(t *testing.T) {
	w := newWorld(t)
	w.patch(w.stock("p"), "spec: {healthCheck: {timeout: 1s}}")
	w.await(w.stock("p"), "Ready")
	vm := w.running("web")
	w.stop()
	loaded := sync.OnceValue(func() time.Time { return time.Now().Add(2 * time.Second) })
	w.inject(func(ctx context.Context, _ string, call func(context.Context) error) error {
		select {
		case <-time.After(time.Until(loaded())):
			return call(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	w.take(&w.writes, "")
	w.take(&w.calls, "")
	w.start()
	w.awaitPasses(vm, 2)
	check.Equal(t, w.take(&w.writes, "virtualmachines"), nil)
}
