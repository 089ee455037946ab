package controller_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func (g guests) hosts() []*driverv1.Host {
	g.w.mu.Lock()
	defer g.w.mu.Unlock()
	if g.w.hypervisors["p"] != g.Driver {
		return nil
	}
	return g.w.hosts
}

func (g guests) Describe(ctx context.Context) (*driverv1.Info, error) {
	info, err := g.Driver.Describe(ctx)
	if g.w.hypervisor("q") == g.Driver {
		info.Capabilities = append(info.Capabilities, driverv1.Capability_CAPABILITY_GUEST)
	}
	if hosts := g.hosts(); hosts != nil {
		info.Hosts, info.Usage, info.Datastores = hosts, nil, []*driverv1.Datastore{{Name: "shared"}}
		info.Capabilities = append(info.Capabilities, driverv1.Capability_CAPABILITY_LIVE_HOSTS)
	}
	return info, err
}

// Check has the host a refuse more than one CPU, and the cluster east more than two.
func (g guests) Check(ctx context.Context, m *driverv1.Machine) (*driverv1.Findings, error) {
	findings, err := g.Driver.Check(ctx, m)
	if at := m.GetPlacement(); at.GetHost() == "a" && m.GetCpus() > 1 || at.GetCluster() == "east" && m.GetCpus() > 2 {
		findings.Refusals = append(findings.Refusals, driver.Finding("cpus", "too many"))
	}
	return findings, err
}

// newSite gives the Provider p the hosts a and b in the cluster east, and c in west. Each has room for two VMs, and a has the most.
func newSite(t *testing.T) *world {
	w := newWorld(t)
	w.describe("")
	return w
}

// describe has p probed, with one of its hosts closed.
func (w *world) describe(closed string) {
	w.Helper()
	w.mu.Lock()
	w.hosts = nil
	for i, name := range []string{"a", "b", "c"} {
		h := &driverv1.Host{Name: name, Cluster: []string{"east", "east", "west"}[i], Cpus: 8, MemoryMib: uint64(3000 - 300*i), Datastores: []string{"shared"}, Features: []string{"tpm"}}
		if w.hosts = append(w.hosts, h); name == closed {
			h.Closed = "maintenance"
		}
	}
	w.mu.Unlock()
	provider := w.backUp(w.stock("p"))
	w.take(&w.calls, "")
	w.patch(provider, fmt.Sprintf("spec: {healthCheck: {timeout: %ds}, hosts: [{cluster: east, zone: one}, {cluster: west, zone: two}], allHosts: {region: north}}", 10+provider.GetGeneration()))
	w.awaitCalls("Describe", 1)
	w.await(provider, "Ready")
}

const apart = "antiAffinity: {hostAntiAffinity: {enabled: true}}"

func (w *world) policy(name, spec string) client.Object {
	w.Helper()
	return w.create(w.home, "VMPlacementPolicy", name, spec)
}

func under(policy string) string { return "placementRef: {name: " + policy + "}" }

func (w *world) hostOf(vm client.Object) string {
	w.Helper()
	w.await(vm, "Ready")
	return w.status(vm).Placement.Host
}

func (w *world) awaitMisplaced(vm client.Object, want metav1.ConditionStatus, parts ...string) {
	w.Helper()
	var got *metav1.Condition
	awaitStatus(w, vm, "Misplaced="+string(want), func(s api.VirtualMachineStatus) bool {
		got = meta.FindStatusCondition(s.Conditions, api.ConditionMisplaced)
		return got == nil && want == "" || got != nil && got.Status == want
	})
	if got != nil {
		check.Contains(w, got.Message, parts...)
	}
}

func TestVMsThatAreCreatedAtOnceKeepTheirRules(t *testing.T) {
	w := newSite(t)
	var vms []client.Object
	for i := range 8 {
		vms = append(vms, w.vm(w.home, fmt.Sprint("web-", i), under("apart")))
		w.await(vms[i], "Waiting", "the VMPlacementPolicy")
	}
	w.await(w.create(w.home, "Provider", "q", "type: libvirt\nendpoint: qemu:///system"), "Ready")
	// No reply to a create arrives before all have been decided.
	proceed := make(chan struct{})
	w.inject(func(ctx context.Context, method string, call func(context.Context) error) error {
		if method == "Apply" {
			<-proceed
		}
		return call(ctx)
	})
	policy := w.policy("apart", apart)
	awaitStatus(w, policy, "the decisions", func(s api.VMPlacementPolicyStatus) bool {
		return s.PlacementStats != nil && s.PlacementStats.TotalPlacements == 8
	})
	close(proceed)
	got := awaitStatus(w, policy, "the VMs", func(s api.VMPlacementPolicyStatus) bool {
		return s.PlacementStats.PlacementDistribution["q/memory"] == 1
	})
	stats := got.PlacementStats
	check.Equal(t, stats.PlacementDistribution, map[string]int32{"p/a": 1, "p/b": 1, "p/c": 1, "q/memory": 1})
	check.That(t, stats.SuccessfulPlacements == 4 && stats.FailedPlacements == 4 && stats.LastPlacementTime != nil && stats.AveragePlacementTime != nil, "the counts are %+v", stats)
	check.Equal(t, got.UsedByVMs[7], api.LocalObjectReference{Name: "web-7"})

	on := map[string]client.Object{}
	for _, vm := range vms {
		if s := awaitStatus(w, vm, "an outcome", func(s api.VirtualMachineStatus) bool {
			return s.ID != "" || meta.FindStatusCondition(s.Conditions, api.ConditionReady).Reason == api.ReasonUnschedulable
		}); s.ID != "" {
			on[s.Placement.Host] = vm
		} else {
			check.Equal(t, s.Phase, api.VirtualMachinePhasePending)
			check.Contains(t, s.Message, "0 of 4 hosts fit", "4 by spec.antiAffinity.hostAntiAffinity")
		}
	}
	check.Equal(t, slices.Sorted(maps.Keys(on)), []string{"a", "b", "c", "memory"})
	check.Equal(t, w.status(on["c"]).Placement, &api.PlacementStatus{Host: "c", Cluster: "west", Zone: "two", Region: "north", Datastore: "shared"})

	// A restart forgets no place, and the one that comes free goes to one VM.
	w.stop()
	w.take(&w.writes, "")
	w.start()
	w.settle(on["a"])
	check.Equal(t, w.take(&w.writes, "virtualmachines"), []string{"PUT virtualmachines/" + on["a"].GetName() + "/status"})
	w.remove(on["b"])
	w.awaitGone(on["b"])
	check.Eventually(t, "a successor", func() (bool, any) { return len(w.vmsOn("p")) == 3, w.vmsOn("p") })
}

func TestRoomGoesToTheHighestPriority(t *testing.T) {
	w := newSite(t)
	w.policy("low", "hard: {hosts: [c]}")
	w.policy("high", "{hard: {hosts: [c]}, priority: 5}")
	first, second := w.running("first", under("low")), w.running("second", under("low"))
	older := w.vm(w.home, "older", under("low"))
	w.await(older, "Unschedulable", "2 by spec.hard.hosts", "1 by too little free memory")
	urgent := w.vm(w.home, "urgent", under("high"))
	w.await(urgent, "Unschedulable")
	w.remove(first)
	check.Equal(t, w.hostOf(urgent), "c")
	w.settle(older)
	w.await(older, "Unschedulable")

	w.describe("c")
	w.remove(second)
	w.await(older, "Unschedulable", "1 by being closed (maintenance)")
	w.describe("")
	check.Equal(t, w.hostOf(older), "c")
}

func TestAVMGoesWhereItsFieldsCanBeHonoured(t *testing.T) {
	w := newSite(t)
	policy := w.policy("any", "soft: {clusters: [east]}")
	for cpus, host := range []string{1: "a", 2: "b", 3: "c"} {
		if cpus > 0 {
			check.Equal(t, w.hostOf(w.vm(w.home, host, under("any"), fmt.Sprintf("resources: {cpu: %d}", cpus))), host)
		}
	}
	w.patch(policy, "spec: {hard: {zones: [one]}}")
	w.await(policy, "Ready")
	large := w.vm(w.home, "large", under("any"), "resources: {cpu: 3}")
	w.await(large, "Unschedulable", "2 by the Provider p (spec.resources.cpu: too many)", "1 by spec.hard.zones")
	w.patch(policy, "spec: {hard: null}")
	check.Equal(t, w.hostOf(large), "c")
}

func TestADecisionOutlivesACrash(t *testing.T) {
	w := newSite(t)
	policy := w.policy("p", "hard: {hosts: [b]}")
	w.inject(failing("Apply", driver.Errorf(driver.ErrUnderWay, "copying")))
	vm := w.vm(w.home, "web", under("p"))
	w.await(vm, "Waiting", "copying")
	w.stop()
	w.patch(policy, "spec: {hard: {hosts: [c]}}")
	w.inject(nil)
	w.start()
	check.Equal(t, w.hostOf(vm), "b")
	w.awaitMisplaced(vm, metav1.ConditionTrue, "spec.hard.hosts")

	// Of one that has failed, nothing is under way.
	w.inject(failing("Apply", driver.Errorf(driver.ErrInvalid, "no")))
	vm = w.vm(w.home, "db", under("p"))
	w.await(vm, "Invalid")
	w.patch(policy, "spec: {hard: {hosts: [a]}}")
	check.Eventually(t, "a new decision", func() (bool, any) {
		var now api.VirtualMachine
		check.OK(t, w.api.Get(w.ctx(), client.ObjectKeyFromObject(vm), &now))
		decision := memo.DecisionOf(&now)
		return decision != nil && decision.Host == "a", decision
	})
	w.inject(nil)
	w.skip(time.Second, vm)
	check.Equal(t, w.hostOf(vm), "a")
}

func TestAMoveOrATaintIsReported(t *testing.T) {
	w := newSite(t)
	policy := w.policy("p", apart+"\nhard: {tolerations: [{key: repair, tolerationSeconds: 600}]}")
	first, second, plain := w.running("first", under("p")), w.running("second", under("p")), w.running("plain", "placement: {host: b}")
	move := func(to *driverv1.Placement) { w.real(second, func(v *memory.VM) { v.MovedTo = to }) }
	move(&driverv1.Placement{Host: "a", Datastore: "shared", Folder: "f", ResourcePool: "r"})
	w.awaitMisplaced(first, metav1.ConditionTrue, "hostAntiAffinity")
	w.awaitMisplaced(second, metav1.ConditionTrue, "hostAntiAffinity")
	w.awaitEvent(first, "Misplaced")
	check.Equal(t, w.status(second).Placement, &api.PlacementStatus{Host: "a", Cluster: "east", Zone: "one", Region: "north", Datastore: "shared", Folder: "f", ResourcePool: "r"})
	awaitStatus(w, policy, "the count", func(s api.VMPlacementPolicyStatus) bool {
		return s.PlacementStats != nil && s.PlacementStats.ConstraintViolations == 2
	})
	move(nil)
	w.awaitMisplaced(first, "")

	w.patch(w.stock("p"), "spec: {hosts: [{name: b, taints: [{key: repair, effect: NoExecute}]}, {name: typo}]}")
	w.awaitMisplaced(plain, metav1.ConditionTrue, "the taint repair:NoExecute")
	awaitStatus(w, second, "the taint", func(s api.VirtualMachineStatus) bool { return s.Placement.TaintedSince != nil })
	w.awaitMisplaced(second, "")
	w.skip(10*time.Minute, second)
	w.awaitMisplaced(second, metav1.ConditionTrue, "tolerates for 10m")
	awaitStatus(w, w.stock("p"), "the hint", func(s api.ProviderStatus) bool {
		hints := meta.FindStatusCondition(s.Conditions, api.ConditionHintsIgnored)
		return hints != nil && hints.Message == "spec.hosts[1]: the hypervisor has no such host or cluster"
	})

	w.remove(policy)
	w.awaitMisplaced(first, metav1.ConditionUnknown, "does not exist")
	check.Equal(t, w.hostOf(first), "a")
}

func TestAPolicySaysWhoCanMeetIt(t *testing.T) {
	w := newSite(t)
	w.await(w.create(w.home, "Provider", "q", "type: libvirt\nendpoint: qemu:///system"), "Ready")
	policy := w.policy("web", "hard: {hosts: [a], excludedHosts: [a]}")
	w.await(policy, "Invalid", "spec.hard.excludedHosts")
	vm := w.vm(w.home, "web", under("web"))
	w.await(vm, "Invalid", "spec.hard.excludedHosts of VMPlacementPolicy web")

	const term = "{requiredDuringScheduling: [{topologyKey: kubernetes.io/hostname, labelSelector: {}, namespaces: [%s]}]}"
	w.patch(policy, fmt.Sprintf("spec: {hard: {hosts: null}, resourceConstraints: {requiredFeatures: [tpm], preferredFeatures: [gpu]}, affinity: {vmAffinity: "+term+"}}", w.tenant))
	w.await(vm, "Forbidden", "drover.dev/allowed-namespaces: "+w.home)
	w.annotate(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.tenant}}, api.AnnotationAllowedNamespaces, w.home)
	w.await(vm, "Unschedulable", "2 by spec.affinity.vmAffinity.requiredDuringScheduling[0]")
	w.vm(w.tenant, "friend", "placement: {host: c}")
	check.Equal(t, w.hostOf(vm), "c")

	w.policy("db", fmt.Sprintf("{hard: {hosts: [a]}, affinity: {vmAffinity: "+term+"}}", w.home))
	got := awaitStatus(w, policy, "the conflict", func(s api.VMPlacementPolicyStatus) bool { return len(s.ConflictingPolicies) > 0 })
	check.Equal(t, got.ConflictingPolicies, []api.PolicyConflict{{
		PolicyName: "db", ConflictType: "hard", Severity: "high", ResolutionSuggestion: "allow one in both",
		Description: "spec.affinity.vmAffinity.requiredDuringScheduling[0] of db draws its VMs to those of web, but their spec.hard have no kubernetes.io/hostname in common",
	}})
	p := got.ValidationResults["p"]
	check.That(t, p.Valid && len(p.Warnings) == 1 && p.LastValidated != nil && p.Message == "2 of its 3 hosts meet the hard rules", "the verdict is %+v", p)
	check.Equal(t, [][]string{p.SupportedFeatures, p.UnsupportedFeatures}, [][]string{{"tpm"}, {"gpu"}})
	check.Equal(t, got.ValidationResults["q"].Errors, []string{"spec.resourceConstraints.requiredFeatures (tpm): rules out 1 of 1 hosts"})
}

func TestACloneObeysItsPolicy(t *testing.T) {
	w := newSite(t)
	w.running("source", "placement: {host: a}")
	w.policy("p", "hard: {zones: [two]}")
	w.await(w.create(w.home, "VMClone", "copy", "{source: {vmRef: {name: source}}, target: {name: copy, "+under("p")+"}}"), "Ready")
	check.Equal(t, w.hostOf(w.appeared("VirtualMachine", "copy")), "c")
}

func TestAnAnnotationReservesNoRoom(t *testing.T) {
	w := newSite(t)
	greedy := w.create(w.tenant, "VirtualMachine", "greedy", "{classRef: {name: nonesuch}, imageRef: {name: nonesuch}}")
	w.await(greedy, "Waiting")
	w.patch(greedy, fmt.Sprintf(`metadata: {annotations: {drover.dev/provider: %s/p, drover.dev/object: %s/greedy/, drover.dev/placement: '{"host": "a", "memoryMiB": 1000000}'}}`, w.home, w.tenant))
	w.settle(greedy)
	check.Equal(t, w.hostOf(w.vm(w.home, "web", "placement: {host: a}")), "a")
}
