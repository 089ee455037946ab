package cluster_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/sandbox"
	"github.com/drover-vm/drover/internal/sandbox/dial"
	"github.com/drover-vm/drover/internal/sandbox/node"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

type (
	box   = agents.Sandbox
	claim = ext.SandboxClaim
	pool  = ext.SandboxWarmPool
)

// yard is a cluster with a manager and two nodes that run no VMs.
type yard struct {
	*testenv.Cluster

	manager *testenv.Manager
	a, b    *testenv.Node
}

func newYard(t *testing.T) *yard {
	y := &yard{Cluster: testenv.NewCluster(t)}
	y.manager = y.StartManager().AwaitLead(t)
	y.a, y.b = y.StartNode("a"), y.StartNode("b")
	return y
}

func (y *yard) patch(obj client.Object, spec string) {
	check.OK(y, y.API.Patch(y.Context(), obj, client.RawPatch(types.MergePatchType, check.Must(yaml.YAMLToJSON([]byte("spec: {"+spec+"}")))(y))))
}

func (y *yard) running() map[string]node.Launch {
	all := y.a.Running()
	maps.Copy(all, y.b.Running())
	return all
}

func (y *yard) nodeOf(b *box) *testenv.Node {
	return map[string]*testenv.Node{"a": y.a, "b": y.b}[b.Annotations[agents.AnnotationNode]]
}

func (y *yard) awaitGone(obj client.Object) {
	y.Helper()
	testenv.AwaitGone(y, y.API, obj)
}

// awaitCurrent waits for the verdict that Flux and Helm do.
func (y *yard) awaitCurrent(obj client.Object) {
	y.Helper()
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(check.Must(y.API.GroupVersionKindFor(obj))(y))
	check.Eventually(y, "a current "+u.GetKind(), func() (bool, any) {
		check.OK(y, y.API.Get(y.Context(), client.ObjectKeyFromObject(obj), u))
		return check.Must(kstatus.Compute(u))(y).Status == kstatus.CurrentStatus, u
	})
}

func (y *yard) claim(name, spec, text string) (*claim, *box) {
	y.Helper()
	y.Apply(testenv.SandboxObject("SandboxClaim", name, spec))
	c, b := testenv.AwaitReady(y, y.API, &claim{}, name, text), &box{}
	if c.Status.Sandbox.Name != "" {
		check.OK(y, y.API.Get(y.Context(), client.ObjectKey{Namespace: "default", Name: c.Status.Sandbox.Name}, b))
	}
	return c, b
}

func reasons(conditions []metav1.Condition) (all []string) {
	for _, c := range conditions {
		all = append(all, fmt.Sprint(c.Type, "=", c.Status, "/", c.Reason))
	}
	return slices.Sorted(slices.Values(all))
}

const volume = "volumeClaimTemplates: [{metadata: {name: work}, spec: {resources: {requests: {storage: 1Gi}}}}]"

func TestSandboxesInACluster(t *testing.T) {
	y := newYard(t)
	for _, part := range []func(*yard){aSandboxLives, claimsFollowTheirTemplate, poolsFollowTheirSpec, leasesNeedNoObject, claimsRaceAcrossCrashes} {
		part(y)
		for _, kind := range []client.Object{&claim{}, &pool{}, &box{}, &corev1.ResourceQuota{}} {
			check.OK(t, y.API.DeleteAllOf(t.Context(), kind, client.InNamespace("default")))
		}
		check.Eventually(t, "the end of all guests", func() (bool, any) {
			// One that was taken for a claim as the manager was killed waits two minutes for its object.
			left := slices.DeleteFunc(slices.Collect(maps.Keys(y.running())), func(name string) bool { return strings.HasPrefix(name, "race-") })
			return len(left)+len(y.a.Volumes())+len(y.b.Volumes()) == 0, left
		})
	}
}

func aSandboxLives(y *yard) {
	y.Apply(testenv.SandboxObject("Sandbox", "one", "service: true, "+volume+", podTemplate: {spec: {nodeSelector: {rack: b}, serviceAccountName: x, containers: [{name: a, image: tiny, envFrom: [{secretRef: {name: late}}]}]}}"))
	testenv.AwaitReady(y, y.API, &box{}, "one", "containers[0].envFrom[0]: there is no Secret late")
	y.Apply("{apiVersion: v1, kind: Secret, metadata: {name: late}, stringData: {KEY: sesame}}")
	b, slice := testenv.AwaitReady(y, y.API, &box{}, "one", testenv.Ready), &discoveryv1.EndpointSliceList{}
	launch := y.b.Running()["one"]
	check.Equal(y, []string{b.Status.NodeName, b.Status.PodIPs[0], launch.Spec.Programs[0].Env[0].Value, b.Status.Service, b.Status.ServiceFQDN, b.Status.Selector},
		[]string{"b", launch.Address.String(), "sesame", "one", "one.default.svc.cluster.local", "agents.x-k8s.io/sandbox-name-hash=ba2719ef"})
	check.Equal(y, reasons(b.Status.Conditions), []string{"HintsIgnored=True/HintsIgnored", "PodScheduled=True/PodScheduled", "Ready=True/DependenciesReady", "Suspended=False/NotSuspended"})
	check.OK(y, y.API.List(y.Context(), slice, client.MatchingLabels{discoveryv1.LabelServiceName: "one"}))
	check.Equal(y, slice.Items[0].Endpoints[0].Addresses, b.Status.PodIPs)
	check.Fails(y, y.API.Patch(y.Context(), b, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"volumeClaimTemplates": null}}`))), "cannot be changed")

	y.patch(b, "operatingMode: Suspended")
	b = testenv.AwaitReady(y, y.API, &box{}, "one", "SandboxSuspended")
	check.That(y, meta.IsStatusConditionTrue(b.Status.Conditions, "Suspended") && b.Status.PodIPs == nil && len(y.running()) == 0 && len(y.b.Volumes()) == 1, "it is %+v", b.Status)
	y.b.Stop()
	y.b.Start()
	// Without its annotations it must not start blank on the other node.
	annotate := func(node, id, volumes any) {
		text, _ := json.Marshal(map[string]any{"drover.dev/node": node, "drover.dev/id": id, "drover.dev/has-volumes": volumes})
		check.OK(y, y.API.Patch(y.Context(), b, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"annotations": %s}}`, text))))
	}
	annotate(nil, nil, nil)
	y.patch(b, "operatingMode: Running")
	b = testenv.AwaitReady(y, y.API, &box{}, "one", "the node b has volumes under this name")
	annotate("b", launch.ID, nil)
	testenv.AwaitReady(y, y.API, b, "one", testenv.Ready)
	check.Equal(y, y.b.Running()["one"].Volumes, []string{"work"})
	y.b.Crash(launch.ID)
	check.Eventually(y, "another VM", func() (bool, any) { return y.b.Starts(launch.ID) == 3 && len(y.running()) == 1, nil })
	y.b.Finish(launch.ID, true)
	check.Contains(y, fmt.Sprint(reasons(testenv.AwaitReady(y, y.API, b, "one", "PodFailed").Status.Conditions)), "Finished=True/PodFailed")
	y.patch(b, "failedPodPolicy: Recreate")
	check.Contains(y, fmt.Sprint(reasons(testenv.AwaitReady(y, y.API, b, "one", testenv.Ready).Status.Conditions)), "Finished=False/NotFinished")

	y.patch(b, "shutdownTime: '2020-01-01T00:00:00Z'")
	check.Equal(y, testenv.AwaitReady(y, y.API, &box{}, "one", "SandboxExpired").Status.Service, "")
	y.awaitGone(&corev1.Service{ObjectMeta: b.ObjectMeta})
	check.Equal(y, len(y.b.Volumes()), 1)
	y.patch(b, "shutdownPolicy: Delete")
	y.awaitGone(b)

	y.Apply(testenv.SandboxObject("Sandbox", "lost, annotations: {drover.dev/node: gone, drover.dev/has-volumes: 'true'}", volume+", "+testenv.PodOf("tiny", "")),
		testenv.SandboxObject("Sandbox", "nowhere", "podTemplate: {spec: {nodeSelector: {rack: c}, containers: [{name: a, image: tiny}]}}"))
	y.Apply(testenv.SandboxObject("Sandbox", "thief", strings.Replace(volume, "resources:", "dataSourceRef: {kind: PersistentVolumeClaim, name: a, namespace: other}, resources:", 1)+", "+testenv.PodOf("tiny", "")))
	testenv.AwaitReady(y, y.API, &box{}, "thief", "spec.dataSourceRef")
	testenv.AwaitReady(y, y.API, &box{}, "lost", "never made again blank")
	check.Contains(y, fmt.Sprint(reasons(testenv.AwaitReady(y, y.API, &box{}, "nowhere", "nodeSelector").Status.Conditions)), "PodScheduled=False/Unschedulable")
}

func claimsFollowTheirTemplate(y *yard) {
	const from = "warmPoolRef: {name: p}, "
	y.claim("early", from, "WarmPoolNotFound")
	y.Apply(testenv.SandboxObject("SandboxWarmPool", "p", "replicas: 2, sandboxTemplateRef: {name: p}"))
	testenv.AwaitReady(y, y.API, &claim{}, "early", "TemplateNotFound")
	template := func(more string) {
		y.Apply(testenv.SandboxObject("SandboxTemplate", "p", more+"service: true, "+volume+", podTemplate: {metadata: {labels: {app: x}}, spec: {containers: [{name: a, image: tiny, env: [{name: A, value: a}]}]}}"))
	}
	template("")
	testenv.AwaitReady(y, y.API, &claim{}, "early", testenv.Ready)
	testenv.AwaitReady(y, y.API, &pool{}, "p", testenv.Ready)
	c, b := y.claim("warm", from+"additionalPodMetadata: {labels: {sandbox.users.io/me: a}, annotations: {note: b}}", testenv.Ready)
	check.Equal(y, []string{b.Labels[agents.LabelLaunchType], b.Labels[agents.LabelClaimUID], b.Spec.PodTemplate.Metadata.Labels["sandbox.users.io/me"], b.Spec.PodTemplate.Metadata.Annotations["note"], c.Status.Sandbox.ServiceFQDN, c.Status.Sandbox.PodIPs[0]},
		[]string{"warm", string(c.UID), "a", "b", b.Name + ".default.svc.cluster.local", y.running()[b.Name].Address.String()})
	for _, obj := range []client.Object{c, b, &pool{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "p"}}} {
		y.awaitCurrent(obj)
	}
	check.OK(y, y.API.Delete(y.Context(), b))
	check.Eventually(y, "another", func() (bool, any) {
		c := testenv.AwaitReady(y, y.API, &claim{}, "warm", testenv.Ready)
		return c.Status.Sandbox.Name != b.Name, c.Status
	})

	y.claim("label", from+"additionalPodMetadata: {labels: {app: other}}", "InvalidMetadata")
	y.claim("env", from+"env: [{name: A, value: $(B)}]", "EnvVarsInjectionRejected: spec.env[0]: the template allows none")
	y.claim("volume", from+strings.Replace(volume, "1Gi", "2Gi", 1), "VolumeClaimTemplatesError")
	template("envVarsInjectionPolicy: Allowed, volumeClaimTemplatesPolicy: Overrides, ")
	testenv.AwaitReady(y, y.API, &claim{}, "env", "allows no override")
	testenv.AwaitReady(y, y.API, &claim{}, "volume", testenv.Ready)
	template("envVarsInjectionPolicy: Overrides, ")
	testenv.AwaitReady(y, y.API, &claim{}, "env", testenv.Ready)
	check.That(y, y.running()["env"].Spec.Programs[0].Env[0].Value == "$$(B)" && y.running()["volume"].Spec.Claims["work"] == 2048, "they run as %+v", y.running())

	c, b = y.claim("finishing", from+"lifecycle: {ttlSecondsAfterFinished: 0}", testenv.Ready)
	y.nodeOf(b).Finish(b.Annotations[agents.AnnotationID], false)
	check.Equal(y, reasons(testenv.AwaitReady(y, y.API, c, "finishing", "ClaimExpired").Status.Conditions), []string{"Finished=True/PodSucceeded", "Ready=False/ClaimExpired"})
	y.awaitGone(b)
	for _, policy := range []string{"Delete", "DeleteForeground"} {
		c, b = y.claim(strings.ToLower(policy), from, testenv.Ready)
		y.patch(c, "lifecycle: {shutdownTime: '2020-01-01T00:00:00Z', shutdownPolicy: "+policy+"}")
		if y.awaitGone(c); policy == "DeleteForeground" {
			check.That(y, y.running()[b.Name].ID == "", "the claim has gone before its sandbox")
		}
		y.awaitGone(b)
	}
}

func poolsFollowTheirSpec(y *yard) {
	images := func(want string) {
		y.Helper()
		check.Eventually(y, want, func() (bool, any) {
			var all []string
			for _, l := range y.running() {
				all = append(all, l.Spec.Programs[0].Image)
			}
			return strings.Join(slices.Sorted(slices.Values(all)), " ") == want, all
		})
	}
	y.Apply(testenv.Pool("q", 4, testenv.PodOf("one", "")))
	p := testenv.AwaitReady(y, y.API, &pool{}, "q", testenv.Ready)
	check.Equal(y, []any{p.Status.Replicas, p.Status.ReadyReplicas, p.Status.ObservedGeneration, p.Status.Selector, len(y.a.Running())}, []any{int32(4), int32(4), int64(1), "agents.x-k8s.io/warm-pool-sandbox=f40c425c", 2})
	y.Apply(testenv.Pool("q", 2, testenv.PodOf("two", "")))
	testenv.AwaitReady(y, y.API, p, "q", testenv.Ready)
	_, b := y.claim("stale", "warmPoolRef: {name: q}", testenv.Ready)
	check.Contains(y, string(b.Spec.PodTemplate.Spec.Raw), `"one"`)
	images("one one two")
	y.patch(p, "updateStrategy: {type: Recreate}")
	images("one two two")
	y.Apply(testenv.SandboxObject("SandboxTemplate", "q", testenv.PodOf("broken", "")))
	testenv.AwaitReady(y, y.API, p, "q", "0 of 2 are ready: it is broken")
	y.Apply(testenv.SandboxObject("SandboxTemplate", "q", testenv.PodOf("tiny", "lifecycle: {preStop: {}}")))
	testenv.AwaitReady(y, y.API, p, "q", "InvalidConfiguration: spec.podTemplate.spec.containers[0].lifecycle")

	y.Apply(testenv.SandboxObject("SandboxTemplate", "q", "networkPolicyManagement: Unmanaged, "+testenv.PodOf("tiny", "")))
	testenv.AwaitReady(y, y.API, p, "q", "sandboxNetworkRef")
	policy := func(want string) {
		check.Eventually(y, want, func() (bool, any) {
			text := strings.Join(strings.Fields(y.running()[b.Name].Policy.String()), " ")
			return strings.Contains(text, want), text
		})
	}
	policy("only_peers")
	y.Apply(testenv.Object("Provider", "names", "type: qemu, sandboxNetworkRef: {name: lab}"), testenv.Object("VMNetworkAttachment", "lab", "network: {type: nat}, security: {isolation: {deniedNetworks: [192.0.2.0/24]}}"))
	testenv.AwaitReady(y, y.API, p, "q", testenv.Ready)
	policy(`denied_peers:"192.0.2.0/24"`)
}

func leasesNeedNoObject(y *yard) {
	ctx, key := y.Context(), client.ObjectKey{Namespace: "default", Name: "l"}
	awaitUse := func(want int64) {
		check.Eventually(y, "the quota's count", func() (bool, any) {
			quota := &corev1.ResourceQuota{}
			check.OK(y, y.API.Get(ctx, client.ObjectKey{Namespace: "default", Name: "few"}, quota))
			count, has := quota.Status.Used[agents.QuotaSandboxes]
			return has && count.Value() == want, quota.Status
		})
	}
	y.Apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {drover.dev/sandboxes: '3'}}}")
	awaitUse(0)
	y.Apply(testenv.Pool("l", 10, testenv.PodOf("tiny", "")))
	testenv.AwaitReady(y, y.API, &pool{}, "l", "3 of 10 are ready: the namespace has its ResourceQuota's share")
	user, viewer := y.Token("user", "drover:edit", "drover:sandbox"), y.Token("viewer", "drover:view")
	lease := func(token string, seconds int) (sandbox.Grant, error) {
		return dial.Pick(map[*dial.Node]int{dial.New(y.a.Inventory(), nil, token): 0, dial.New(y.b.Inventory(), nil, token): 9}, func(n *dial.Node) (sandbox.Grant, error) {
			return n.Lease(ctx, key, sandbox.Term{Seconds: seconds})
		})
	}
	for _, token := range []string{"", "guess", viewer} {
		check.Is(y, check.Err(lease(token, 0)), driver.ErrUnauthorized)
	}
	check.Is(y, dial.New(y.a.Inventory(), nil, user).Wish(ctx, "default", sandbox.Wish{}), driver.ErrUnauthorized)
	grants := map[string]sandbox.Grant{}
	for range 3 {
		grant := check.Must(lease(user, 0))(y)
		grants[grant.Node] = grant
	}
	check.Is(y, check.Err(lease(user, 0)), driver.ErrExhausted)
	awaitUse(3)

	// A lease outlasts its node's process, and any node's router leads to it.
	mine := grants["b"]
	y.b.Stop()
	y.b.Start()
	inventory := y.b.Inventory()
	check.That(y, inventory.Node == "b" && inventory.Entries[0].Name == "default/"+mine.Name && inventory.Entries[0].Deadline.Time.Equal(mine.Deadline) && inventory.Pools[0].Target == 5, "the inventory is %+v", inventory)
	for token, want := range map[string]string{mine.Token: "200 " + mine.Name, user: "200 " + mine.Name, grants["a"].Token: "401", viewer: "403", "": "401"} {
		check.Eventually(y, want, func() (bool, any) {
			got := testenv.Route(y, y.a.Inventory().Annotations[agents.AnnotationRouter], token, mine.Name, "GET /", nil)
			return strings.HasPrefix(got, want), got
		})
	}
	b := dial.New(inventory, nil, user)
	check.Must(b.Renew(ctx, client.ObjectKey{Namespace: "default", Name: mine.Name}, sandbox.Term{Seconds: 1}))(y)
	check.Eventually(y, "its end", func() (bool, any) { return y.running()[mine.Name].ID == "", nil })
	check.OK(y, y.API.Delete(ctx, &pool{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "l"}}))
	for name := range y.a.Running() {
		check.OK(y, dial.New(y.a.Inventory(), nil, user).Release(ctx, client.ObjectKey{Namespace: "default", Name: name}))
	}
}

func claimsRaceAcrossCrashes(y *yard) {
	y.Apply(testenv.Pool("race", 10, testenv.PodOf("tiny", "")))
	testenv.AwaitReady(y, y.API, &pool{}, "race", testenv.Ready)
	var racing sync.WaitGroup
	for i := range 100 {
		racing.Go(func() {
			_ = y.API.Create(y.Context(), &claim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("c", i)}, Spec: ext.SandboxClaimSpec{WarmPoolRef: ext.Reference{Name: "race"}}})
		})
	}
	var boxes agents.SandboxList
	check.Eventually(y, "the first", func() (bool, any) { return y.API.List(y.Context(), &boxes) == nil && len(boxes.Items) > 0, nil })
	y.a.Stop()
	y.manager.End(syscall.SIGKILL)
	check.OK(y, y.API.DeleteAllOf(y.Context(), &coordinationv1.Lease{}, client.InNamespace(testenv.Release)))
	racing.Wait()
	y.a.Start()
	y.manager = y.StartManager()
	names := map[string]bool{}
	for i := range 100 {
		names[testenv.AwaitReady(y, y.API, &claim{}, fmt.Sprint("c", i), testenv.Ready).Status.Sandbox.Name] = true
	}
	check.OK(y, y.API.List(y.Context(), &boxes))
	ids, warm := map[string]bool{}, 0
	for i := range boxes.Items {
		id := boxes.Items[i].Annotations[agents.AnnotationID]
		if ids[id] = true; boxes.Items[i].Labels[agents.LabelLaunchType] == "warm" {
			warm++
			check.Equal(y, y.nodeOf(&boxes.Items[i]).Starts(id), 1)
		}
	}
	check.That(y, len(names) == 100 && len(ids) == 100 && len(boxes.Items) == 100 && warm >= 5, "100 claims have %d names and %d IDs in %d Sandboxes, of which %d were warm", len(names), len(ids), len(boxes.Items), warm)
}

func TestBesideAnotherControllerOnlyOurRuntimeClassIsServed(t *testing.T) {
	y := &yard{Cluster: testenv.NewCluster(t)}
	crd := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": map[string]any{"name": "sandboxes.agents.x-k8s.io"}}}
	check.OK(t, y.API.Patch(t.Context(), crd, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": null}}`))))
	y.StartManager().AwaitLead(t)
	y.a = y.StartNode("a")
	const ours = "podTemplate: {spec: {runtimeClassName: drover, containers: [{name: a, image: tiny}]}}"
	y.Apply(testenv.Pool("theirs", 1, testenv.PodOf("tiny", "")), testenv.SandboxObject("Sandbox", "theirs", testenv.PodOf("tiny", "")),
		testenv.SandboxObject("SandboxClaim", "theirs", "warmPoolRef: {name: theirs}"), testenv.Pool("ours", 0, ours))
	y.claim("ours", "warmPoolRef: {name: ours}", testenv.Ready)
	testenv.AwaitReady(t, y.API, &pool{}, "ours", testenv.Ready)
	for _, obj := range []client.Object{&box{}, &claim{}, &pool{}} {
		check.OK(t, y.API.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "theirs"}, obj))
		check.Equal(t, len(obj.GetManagedFields()), 1)
	}
	check.Equal(t, len(y.a.Running()), 1)
}
