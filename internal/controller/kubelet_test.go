package controller_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	deckhouse "github.com/drover-vm/drover/api/deckhouse/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/test/check"
)

// This file plays the parts of a cluster that the API server lacks: kubelets, and the controller of disruption budgets.

// orderPool creates the set web as a node pool. At the end of the test, nothing of it may be left.
func (w *world) orderPool(replicas int, settings string) client.Object {
	w.Helper()
	w.Cleanup(func() {
		w.inject(nil)
		check.OK(w, w.api.DeleteAllOf(w.ctx(), &corev1.Pod{}, client.InNamespace(w.tenant), client.GracePeriodSeconds(0)))
		check.OK(w, w.api.DeleteAllOf(w.ctx(), &api.VMSet{}, client.InNamespace(w.home)))
		check.Eventually(w, "the end of the pool", func() (bool, any) {
			var (
				vms       api.VirtualMachineList
				instances deckhouse.InstanceList
			)
			check.OK(w, w.api.DeleteAllOf(w.ctx(), &api.VirtualMachine{}, client.InNamespace(w.home)))
			check.OK(w, w.api.List(w.ctx(), &vms, client.InNamespace(w.home)))
			check.OK(w, w.api.List(w.ctx(), &instances, client.MatchingLabels{deckhouse.LabelNamespace: w.home}))
			return len(vms.Items)+len(instances.Items) == 0, []any{vms.Items, instances.Items}
		})
		check.OK(w, w.api.DeleteAllOf(w.ctx(), &corev1.Node{}))
	})
	return w.orderSet(replicas, "updateStrategy: {rollingUpdate: {podManagementPolicy: Parallel}}", "nodePool: {"+settings+"}")
}

// booted waits for a member that runs, other than one with this UID.
func (w *world) booted(name string, predecessor types.UID) *api.VirtualMachine {
	w.Helper()
	vm := &api.VirtualMachine{}
	check.Eventually(w, "a new "+name, func() (bool, any) {
		err := w.api.Get(w.ctx(), client.ObjectKey{Namespace: w.home, Name: name}, vm)
		return err == nil && vm.UID != predecessor && vm.Status.Phase == api.VirtualMachinePhaseRunning, vm
	})
	return vm
}

// register makes or takes over a Node, as a kubelet on a machine with this UUID does.
func (w *world) register(name, systemUUID string, ready corev1.ConditionStatus) *corev1.Node {
	w.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	check.OK(w, client.IgnoreAlreadyExists(w.api.Create(w.ctx(), node)))
	check.OK(w, w.api.Status().Patch(w.ctx(), node, client.RawPatch(types.MergePatchType, fmt.Appendf(nil,
		`{"status": {"nodeInfo": {"systemUUID": %q}, "conditions": [{"type": "Ready", "status": %q, "lastHeartbeatTime": %q}]}}`,
		systemUUID, ready, w.clock.Now().UTC().Format("2006-01-02T15:04:05Z")))))
	return node
}

func (w *world) heartbeat(member string, ready corev1.ConditionStatus) *corev1.Node {
	w.Helper()
	return w.register(member, w.booted(member, "").Status.Provider[driver.DetailSystemUUID], ready)
}

func (w *world) join(member string) *corev1.Node {
	w.Helper()
	node := w.heartbeat(member, corev1.ConditionTrue)
	w.awaitInstance(member, deckhouse.InstanceRunning)
	return node
}

func (w *world) instanceOf(member string) *deckhouse.Instance {
	return &deckhouse.Instance{ObjectMeta: metav1.ObjectMeta{Name: member + "." + w.home}}
}

// awaitInstance waits for a phase, with every part in the last operation's type, state or description.
func (w *world) awaitInstance(member string, phase deckhouse.InstancePhase, parts ...string) (instance *deckhouse.Instance) {
	w.Helper()
	check.Eventually(w, fmt.Sprint(member, " to be ", phase, parts), func() (bool, any) {
		instance = w.instanceOf(member)
		check.OK(w, client.IgnoreNotFound(w.api.Get(w.ctx(), client.ObjectKeyFromObject(instance), instance)))
		last := instance.Status.LastOperation
		return instance.Status.CurrentStatus.Phase == phase && hasAll(fmt.Sprintf("%s %s: %s", last.Type, last.State, last.Description), parts), instance.Status
	})
	return instance
}

// reread fails if an object has gone, or another has its name.
func reread[O client.Object](w *world, obj O) O {
	w.Helper()
	now := reflect.New(reflect.TypeOf(obj).Elem()).Interface().(O)
	check.OK(w, w.api.Get(w.ctx(), client.ObjectKeyFromObject(obj), now))
	check.Equal(w, now.GetUID(), obj.GetUID())
	return now
}

func (w *world) untouched(objects ...client.Object) {
	w.Helper()
	for _, obj := range objects {
		check.That(w, reread(w, obj).GetResourceVersion() == obj.GetResourceVersion(), "%s has been changed", obj.GetName())
	}
}

// pod runs a ready Pod on a Node.
func (w *world) pod(node string, meta metav1.ObjectMeta) *corev1.Pod {
	w.Helper()
	meta.Namespace, meta.Labels = w.tenant, map[string]string{"app": meta.Name}
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "c", Image: "i"}}}}
	check.OK(w, w.api.Create(w.ctx(), pod))
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	check.OK(w, w.api.Status().Update(w.ctx(), pod))
	return pod
}

// budget says how many disruptions a Pod's budget allows.
func (w *world) budget(pod *corev1.Pod, allowed int32) {
	w.Helper()
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "keep-" + pod.Name},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
	}
	check.OK(w, client.IgnoreAlreadyExists(w.api.Create(w.ctx(), budget)))
	budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, DisruptionsAllowed: allowed, CurrentHealthy: 1 + allowed, DesiredHealthy: 1}
	check.OK(w, w.api.Status().Patch(w.ctx(), budget, client.Merge))
}

// endEvicted waits for a Pod's eviction, and confirms that it has stopped.
func (w *world) endEvicted(pod *corev1.Pod) {
	w.Helper()
	check.Eventually(w, "the eviction of "+pod.Name, func() (bool, any) {
		pod = reread(w, pod)
		return pod.DeletionTimestamp != nil, pod
	})
	check.That(w, slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == "EvictionByEvictionAPI" }), "%s was not evicted", pod.Name)
	check.OK(w, w.api.Delete(w.ctx(), pod, client.GracePeriodSeconds(0)))
}

// door is another way into the API server, which stands for another cluster, and can be shut.
type door struct {
	*httptest.Server

	shut    atomic.Bool
	watches atomic.Int32
}

// newDoor must come before the world, which needs it to the last.
func newDoor(t *testing.T) *door {
	d, proxy := &door{}, httputil.NewSingleHostReverseProxy(check.Must(url.Parse(cluster.Host))(t))
	proxy.Transport, proxy.ErrorLog = check.Must(rest.TransportFor(cluster))(t), log.New(io.Discard, "", 0)
	d.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if d.shut.Load() || r.Header.Get("Authorization") != "Bearer sesame" {
			http.Error(w, "the door is shut", http.StatusServiceUnavailable)
			return
		}
		if r.Header.Del("Authorization"); r.URL.Query().Has("watch") {
			d.watches.Add(1)
			defer d.watches.Add(-1)
		}
		proxy.ServeHTTP(w, r)
	}))
	d.Config.ErrorLog = proxy.ErrorLog
	d.StartTLS()
	t.Cleanup(d.Close)
	return d
}

func (d *door) slam() {
	d.shut.Store(true)
	d.CloseClientConnections()
}

func (d *door) kubeconfig(t check.T, user clientcmdapi.AuthInfo) string {
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: d.Certificate().Raw})
	return string(check.Must(clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "x", Contexts: map[string]*clientcmdapi.Context{"x": {Cluster: "c", AuthInfo: "u"}},
		Clusters:  map[string]*clientcmdapi.Cluster{"c": {Server: d.URL, CertificateAuthorityData: authority}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"u": &user},
	}))(t))
}
