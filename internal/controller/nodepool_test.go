package controller_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	deckhouse "github.com/drover-vm/drover/api/deckhouse/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/crds"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/test/check"
)

const strangersUUID = "0badc0de-0000-4000-8000-000000000001"

func TestAnInstanceFollowsItsMemberAndDeletingItDrains(t *testing.T) {
	w := newWorld(t)
	w.inject(failing("Apply", driver.Errorf(driver.ErrInvalid, "the hypervisor says no")))
	set := w.orderPool(1, "")
	w.awaitInstance("web-0", deckhouse.InstanceCrashLoopBackOff, "Create Failed", "the hypervisor says no")
	w.inject(nil)
	w.skip(time.Second, w.member("web-0"))
	w.awaitInstance("web-0", deckhouse.InstancePending, "Create Processing", "no Node has the system UUID", "20m")

	w.pass(time.Minute)
	node, first := w.join("web-0"), w.member("web-0")
	w.await(set, "Ready")
	instance, now := w.awaitInstance("web-0", deckhouse.InstanceRunning), metav1.NewTime(w.clock.Now().Truncate(time.Second))
	check.Equal(t, instance.Labels[deckhouse.LabelGroup], "web")
	check.Equal(t, instance.Status, deckhouse.InstanceStatus{
		NodeRef:        deckhouse.NodeRef{Name: "web-0"},
		MachineRef:     deckhouse.MachineRef{APIVersion: "infra.virtrigaud.io/v1beta1", Kind: "VirtualMachine", Namespace: w.home, Name: "web-0"},
		ClassReference: deckhouse.ClassReference{Kind: "VMClass", Name: "c"},
		CurrentStatus:  deckhouse.CurrentStatus{Phase: "Running", LastUpdateTime: now},
		LastOperation:  deckhouse.LastOperation{Type: "Create", State: "Successful", Description: "the Node web-0 is ready", LastUpdateTime: now},
	})

	app, guarded := w.pod("web-0", metav1.ObjectMeta{Name: "app"}), w.pod("web-0", metav1.ObjectMeta{Name: "db"})
	bystanders := []client.Object{
		w.pod("elsewhere", metav1.ObjectMeta{Name: "elsewhere"}),
		w.pod("web-0", metav1.ObjectMeta{Name: "static", Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "x"}}),
		// The garbage collector cannot resolve this version, and so leaves the Pod.
		w.pod("web-0", metav1.ObjectMeta{Name: "daemon", OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v0", Kind: "DaemonSet", Name: "d", UID: "d", Controller: new(true)}}}),
	}
	w.budget(guarded, 0)
	w.remove(instance)
	w.awaitInstance("web-0", deckhouse.InstanceTerminating, "Delete Processing", "db cannot be evicted", "keep-db")
	check.That(t, reread(w, node).Spec.Unschedulable, "the Node is not cordoned")
	w.endEvicted(app)
	w.untouched(guarded)

	// The time in which Drover is down is not taken from the drain.
	w.stop()
	w.pass(3 * time.Hour)
	w.start()
	check.Eventually(t, "an eviction", func() (bool, any) {
		// One that the stop has cut short spends the budget, which the cluster then gives back.
		w.budget(guarded, 1)
		return reread(w, guarded).DeletionTimestamp != nil, nil
	})
	w.awaitInstance("web-0", deckhouse.InstanceTerminating, "db has not left")
	check.Equal(t, w.hypervisorIDs()["web-0"], first.Status.ID)
	w.inject(failing("Delete", driver.Errorf(driver.ErrInvalid, "not just now")))
	w.endEvicted(guarded)
	w.awaitInstance("web-0", deckhouse.InstanceTerminating, "waiting for the VM to go", "not just now")
	reread(w, node)
	w.inject(nil)
	w.skip(time.Second, first)
	w.awaitGone(node)
	w.untouched(bystanders...)

	second := w.booted("web-0", first.UID)
	check.Equal(t, w.awaitInstance("web-0", deckhouse.InstancePending).Annotations[deckhouse.AnnotationMemberUID], string(second.UID))
	w.patch(set, "spec: {template: {spec: {powerState: 'Off'}}}")
	w.awaitInstance("web-0", deckhouse.InstanceAvailable)
}

func TestFailedMembersAreReplacedUnlessManyFail(t *testing.T) {
	w := newWorld(t)
	// It has a member's name, and is another machine.
	stranger := w.register("web-2", strangersUUID, corev1.ConditionTrue)
	set := w.orderPool(3, "joinTimeout: 5m, healthTimeout: 2m, drainTimeout: 30m, maxUnhealthy: 1")
	nodes := []*corev1.Node{w.join("web-0"), w.join("web-1")}
	w.awaitInstance("web-2", deckhouse.InstancePending, "no Node has", "5m")
	absent := w.member("web-2")
	w.skip(5*time.Minute, absent)
	w.awaitEvent(set, "MemberFailed", "web-2: no Node has", "after 5m")
	w.register("another-name", w.booted("web-2", absent.UID).Status.Provider[driver.DetailSystemUUID], corev1.ConditionTrue)
	w.awaitInstance("web-2", deckhouse.InstanceRunning, "another-name")
	w.untouched(stranger)

	sick, pod := []client.Object{w.member("web-0"), w.member("web-1")}, w.pod("web-1", metav1.ObjectMeta{Name: "app"})
	for _, member := range sick {
		w.heartbeat(member.GetName(), corev1.ConditionUnknown)
		w.awaitInstance(member.GetName(), deckhouse.InstanceUnknown, "HealthCheck Processing", "not ready")
	}
	check.That(t, memo.Time(w.member("web-0"), memo.NodeReady).IsZero(), "the member still counts as ready")
	w.skip(2*time.Minute, sick...)
	for _, member := range sick {
		w.awaitInstance(member.GetName(), deckhouse.InstanceFailed, "HealthCheck Failed", "after 2m", "2 of 3", "allows 1")
	}
	w.awaitEvent(set, "ReplacementBraked", "2 of 3")

	// One recovers, which releases the brake. No kubelet is there to end the other's Pod, and none is waited for.
	w.join("web-0")
	w.awaitInstance("web-0", deckhouse.InstanceRunning, "HealthCheck Successful")
	w.booted("web-1", sick[1].GetUID())
	w.awaitGone(nodes[1])
	w.endEvicted(pod)

	stubborn, leaving := w.pod("web-0", metav1.ObjectMeta{Name: "db"}), reread(w, sick[0])
	w.budget(stubborn, 0)
	w.remove(leaving)
	w.awaitInstance("web-0", deckhouse.InstanceTerminating, "keep-db", "up to 30m")
	w.pass(30 * time.Minute)
	w.awaitGone(nodes[0])
	w.awaitEvent(leaving, "DrainAbandoned", "keep-db")
	w.untouched(stubborn, stranger)
}

func TestAPoolSuppliesTheClusterOfAKubeconfig(t *testing.T) {
	door := newDoor(t)
	w := newWorld(t)
	secret := w.secret("cluster", map[string]string{"kubeconfig": door.kubeconfig(t, clientcmdapi.AuthInfo{TokenFile: "token"})})
	set := w.orderPool(2, "kubeconfigSecretRef: {name: cluster}, maxUnhealthy: 100%")
	w.awaitEvent(set, "ClusterUnavailable", "Secret cluster", "users[u].tokenFile is not allowed")
	w.patch(secret, fmt.Sprintf("stringData: {kubeconfig: %q}", door.kubeconfig(t, clientcmdapi.AuthInfo{Token: "sesame"})))
	node := w.join("web-0")
	w.join("web-1")
	w.heartbeat("web-1", corev1.ConditionFalse)
	w.awaitInstance("web-1", deckhouse.InstanceUnknown, "not ready")
	check.Equal(t, door.watches.Load(), 1)

	// Neither an outage of the cluster nor one of Drover counts against a member, and a start writes nothing.
	members := []client.Object{w.member("web-0"), w.member("web-1")}
	door.slam()
	w.awaitInstance("web-0", deckhouse.InstanceUnknown, "out of sight")
	w.awaitInstance("web-1", deckhouse.InstanceUnknown, "out of sight")
	w.skip(time.Hour, members...)
	check.That(t, !memo.Time(members[0], memo.NodeReady).IsZero(), "an outage has made a member unready")
	door.shut.Store(false)
	idle := w.awaitInstance("web-1", deckhouse.InstanceUnknown, "not ready")
	w.awaitInstance("web-0", deckhouse.InstanceRunning)
	w.stop()
	w.pass(time.Hour)
	w.heartbeat("web-1", corev1.ConditionFalse)
	w.start()
	w.heartbeat("web-0", corev1.ConditionFalse)
	w.awaitInstance("web-0", deckhouse.InstanceUnknown, "not ready")
	w.join("web-0")
	w.untouched(idle, members[1])

	// The Secret and the set go first.
	pod := w.pod("web-0", metav1.ObjectMeta{Name: "app"})
	w.remove(secret)
	w.remove(set)
	w.awaitGone(set)
	w.remove(members[0])
	w.remove(members[1])
	w.awaitInstance("web-0", deckhouse.InstanceTerminating, "app has not left")
	reread(w, secret)
	w.endEvicted(pod)
	w.awaitGone(node)
	w.awaitGone(secret)
	check.Eventually(t, "the end of the watch", func() (bool, any) { return door.watches.Load() == 0, door.watches.Load() })
}

func TestASuccessorIsNotTakenForItsPredecessor(t *testing.T) {
	door := newDoor(t)
	w := newWorld(t)
	w.secret("cluster", map[string]string{"kubeconfig": door.kubeconfig(t, clientcmdapi.AuthInfo{Token: "sesame"})})
	w.orderPool(1, "kubeconfigSecretRef: {name: cluster}")
	node, first := w.join("web-0"), w.member("web-0")
	w.pod("web-0", metav1.ObjectMeta{Name: "app"})
	w.remove(first)
	w.awaitInstance("web-0", deckhouse.InstanceTerminating, "app has not left")
	door.slam()
	w.awaitInstance("web-0", deckhouse.InstanceTerminating, "Delete Failed", api.AnnotationForceDelete)
	w.annotate(first, api.AnnotationForceDelete, "true")
	w.awaitEvent(first, "NodeLeft", "Delete the Node web-0")
	second := w.booted("web-0", first.UID)
	door.shut.Store(false)
	w.awaitInstance("web-0", deckhouse.InstancePending, "no Node has the system UUID "+second.Status.Provider[driver.DetailSystemUUID])
	check.That(t, reread(w, node).Spec.Unschedulable, "the predecessor's Node is back in service")

	w.join("web-0")
	check.That(t, !reread(w, node).Spec.Unschedulable, "the successor has inherited a cordon")
}

func TestAVMThatLivesOnLeavesItsPoolUnharmed(t *testing.T) {
	w := newWorld(t)
	set := w.orderPool(2, "")
	nodes := []client.Object{w.join("web-0"), w.join("web-1")}
	released := func(name string) {
		w.awaitGone(w.instanceOf(name))
		vm := w.member(name)
		_, noted := memo.NodeOf(vm)
		check.Equal(t, vm.Finalizers, []string{api.FinalizerVirtualMachine})
		check.That(t, !noted && vm.DeletionTimestamp == nil && vm.Annotations[memo.NodeReady] == "", "%s is left with %v", name, vm.ObjectMeta)
	}
	w.patch(set, "spec: {nodePool: null}")
	released("web-0")
	w.patch(set, "spec: {nodePool: {}}")
	w.awaitInstance("web-0", deckhouse.InstanceRunning)
	check.Contains(t, fmt.Sprint(w.member("web-0").Finalizers), api.FinalizerNode)

	kept := w.member("web-1")
	w.patch(kept, "spec: {deletionPolicy: Orphan}")
	w.patch(set, "spec: {replicas: 1}")
	w.awaitGone(kept)

	// What the garbage collector does for `kubectl delete --cascade=orphan`, with an Instance that is left behind.
	w.stop()
	w.patch(w.member("web-0"), "metadata: {ownerReferences: null}")
	w.remove(set)
	stray := w.awaitInstance("web-0", deckhouse.InstanceRunning)
	stray.Name, stray.ResourceVersion, stray.Annotations[deckhouse.AnnotationMember] = "gone."+w.home, "", w.home+"/gone"
	w.add(stray)
	w.start()
	released("web-0")
	w.awaitGone(stray)
	w.untouched(nodes...)
}

func TestOnlyAPoolAtHomeHasDroversReach(t *testing.T) {
	door := newDoor(t)
	w := newWorld(t)
	w.add(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: w.tenant, Name: "cluster"},
		StringData: map[string]string{"kubeconfig": door.kubeconfig(t, clientcmdapi.AuthInfo{Token: "sesame"})},
	})
	set := w.create(w.tenant, "VMSet", "web", fmt.Sprintf(`{selector: {matchLabels: {a: b}}, nodePool: {kubeconfigSecretRef: {name: cluster}},
  template: {metadata: {labels: {a: b}}, spec: {classRef: {name: c, namespace: %[1]s}, imageRef: {name: i, namespace: %[1]s}}}}`, w.home))
	w.awaitEvent(set, "ClusterUnavailable", "Drover's own host")
	w.patch(set, "spec: {nodePool: {kubeconfigSecretRef: null}}")
	w.awaitEvent(set, "ClusterUnavailable", "only a pool in the namespace "+w.home)
	w.await(set, "Forbidden", "kubeconfigSecretRef")

	vm := &api.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: w.tenant, Name: "web-0"}}
	check.Eventually(t, "the VM", func() (bool, any) {
		return w.api.Get(w.ctx(), client.ObjectKeyFromObject(vm), vm) == nil && vm.Status.ID != "", vm
	})
	node := w.register("web-0", vm.Status.Provider[driver.DetailSystemUUID], corev1.ConditionTrue)
	w.made = append(w.made, node)
	w.remove(set)
	w.remove(vm)
	w.awaitGone(vm)
	w.untouched(node)
}

func TestPoolsWorkBesideDeckhouse(t *testing.T) {
	w := newWorld(t)
	crd := &unstructured.Unstructured{}
	for _, ours := range check.Must(crds.All())(t) {
		if ours.Name == deckhouse.DefinitionName {
			crd.Object = check.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(ours))(t)
		}
	}
	theirs := w.instanceOf("web-1")
	w.add(theirs)
	set := w.orderPool(2, "")
	node, first := w.join("web-0"), w.member("web-0")
	w.awaitEvent(w.booted("web-1", ""), "NoInstance", "not Drover's")

	// Deckhouse comes, labels the CRD as its own, and deletes the Instances that it does not know.
	w.stop()
	w.patch(crd.DeepCopy(), "metadata: {labels: {heritage: deckhouse}}")
	w.remove(w.instanceOf("web-0"))
	w.start()
	w.awaitGone(w.instanceOf("web-0"))
	w.awaitEvent(set, "NoInstances", "not Drover's")
	second := w.heartbeat("web-1", corev1.ConditionTrue)
	w.await(set, "Ready")
	w.editSet(set, "{replicas: 1}", "Ready")
	w.awaitGone(second)
	w.untouched(theirs, first, node)

	// Instances that go with their CRD take no member with them either.
	w.patch(crd.DeepCopy(), "metadata: {labels: {heritage: null}}")
	w.awaitInstance("web-0", deckhouse.InstanceRunning)
	w.remove(crd)
	w.awaitGone(crd.DeepCopy())
	check.OK(t, w.api.Create(w.ctx(), crd))
	check.Eventually(t, "the CRD", func() (bool, any) {
		err := w.api.List(w.ctx(), &deckhouse.InstanceList{})
		return err == nil, err
	})
	w.awaitInstance("web-0", deckhouse.InstanceRunning)
	w.untouched(first, node)
}
