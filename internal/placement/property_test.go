package placement_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/placement"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// The model knows the rules in their plainest form, and looks at every VM for every question.
type (
	modelHost struct {
		provider, name, cluster, zone string
		stores                        []string
		memory                        int64
		tainted, closed               bool
	}
	spot struct {
		*modelHost

		store string
	}
	modelTerm struct {
		app, key string
		apart    bool
	}
	modelPolicy struct {
		zones, excludedHosts, excludedStores []string
		tolerant                             bool
		terms                                []modelTerm
		// most bounds the policy's own VMs for each topology key.
		most map[string]int32
	}
	modelVM struct {
		app, policy string
		memory      int64
		at          spot
	}
	model struct {
		*rapid.T

		scheduler *placement.Scheduler
		providers []string
		hosts     []*modelHost
		policies  map[string]modelPolicy
		compiled  map[string]*placement.Policy
		vms       map[string]modelVM
	}
)

var (
	apps = []string{"web", "db", "cache"}
	keys = []string{placement.KeyHost, placement.KeyCluster, placement.KeyZone, placement.KeyDatastore, placement.KeyProvider}
)

// domain is empty for a place that has none.
func (s spot) domain(key string) string {
	return map[string]string{
		placement.KeyHost: s.provider + " " + s.name, placement.KeyCluster: s.provider + " " + cmp.Or(s.cluster, s.name), placement.KeyZone: s.zone,
		placement.KeyDatastore: s.provider + " " + s.store, placement.KeyProvider: s.provider,
	}[key]
}

func (m *model) allows(vm modelVM, at spot) bool {
	policy, memory := m.policies[vm.policy], vm.memory
	count := func(key string, counts func(modelVM) bool) (n int32) {
		for _, other := range m.vms {
			if counts(other) && (key == "" || at.domain(key) != "" && other.at.domain(key) == at.domain(key)) {
				n++
			}
		}
		return n
	}
	ok := !at.closed && (!at.tainted || policy.tolerant) && (len(policy.zones) == 0 || slices.Contains(policy.zones, at.zone)) &&
		!slices.Contains(policy.excludedHosts, at.name) && !slices.Contains(policy.excludedStores, at.store)
	for key, most := range policy.most {
		ok = ok && at.domain(key) != "" && count(key, func(other modelVM) bool { return other.policy == vm.policy }) < most
	}
	for _, t := range policy.terms {
		selected := func(other modelVM) bool { return other.app == t.app }
		isFirst := count("", selected) == 0 && selected(vm)
		ok = ok && at.domain(t.key) != "" && (t.apart == (count(t.key, selected) == 0) || isFirst)
	}
	for _, other := range m.vms {
		if other.at.modelHost == at.modelHost {
			memory += other.memory
		}
		for _, t := range m.policies[other.policy].terms {
			ok = ok && (!t.apart || t.app != vm.app || at.domain(t.key) == "" || other.at.domain(t.key) != at.domain(t.key))
		}
	}
	return ok && memory <= at.memory
}

func some[T any](m *model, label string, most int, from ...T) []T {
	return rapid.SliceOfN(rapid.SampledFrom(from), 0, most).Draw(m.T, label)
}

func one[T any](m *model, label string, from ...T) T { return rapid.SampledFrom(from).Draw(m.T, label) }

func (m *model) drawProviders() {
	for p := range one(m, "providers", 1, 2, 3) {
		m.providers = append(m.providers, fmt.Sprint("ns/p", p))
		for h := range one(m, "hosts", 1, 2, 4) {
			m.hosts = append(m.hosts, &modelHost{
				provider: m.providers[p], name: fmt.Sprint("h", h), cluster: one(m, "cluster", "", "c1", "c2"), memory: one[int64](m, "memory", 4, 8, 64),
				stores: one(m, "datastores", []string{"d1"}, []string{"d2"}, []string{"d1", "d2"}),
			})
			m.drawTraits(m.hosts[len(m.hosts)-1])
		}
	}
}

func (m *model) drawTraits(changed *modelHost) {
	changed.zone = one(m, "zone", "z1", "z2", "z3", "")
	changed.tainted, changed.closed = one(m, "tainted", false, false, false, true), one(m, "closed", false, false, false, false, true)
	provider, info := &api.Provider{}, &driverv1.Info{Datastores: []*driverv1.Datastore{{Name: "d1"}, {Name: "d2"}}}
	for _, h := range m.hosts {
		if h.provider != changed.provider {
			continue
		}
		entry, host := api.ProviderHost{Name: h.name}, &driverv1.Host{Name: h.name, Cluster: h.cluster, MemoryMib: uint64(h.memory), Datastores: h.stores}
		if entry.Zone = h.zone; h.tainted {
			entry.Taints = []api.HostTaint{{Key: "k", Effect: api.VMTaintEffectNoSchedule}}
		}
		if h.closed {
			host.Closed = "maintenance"
		}
		provider.Spec.Hosts, info.Hosts = append(provider.Spec.Hosts, entry), append(info.Hosts, host)
	}
	m.scheduler.SetProvider(changed.provider, provider, info, true)
}

func (m *model) drawPolicy(name string) {
	p := modelPolicy{
		zones: some(m, "zones", 2, "z1", "z2"), excludedHosts: some(m, "hosts", 1, "h0", "h3"), excludedStores: some(m, "datastores", 1, "d1"),
		tolerant: one(m, "tolerant", true, false), most: map[string]int32{},
	}
	near, far := &api.VMAffinity{}, &api.AntiAffinityRules{VMAntiAffinity: &api.VMAntiAffinity{}}
	for range one(m, "terms", 0, 1, 2) {
		t := modelTerm{one(m, "app", apps...), one(m, "key", keys...), one(m, "apart", true, true, false)}
		list := &near.RequiredDuringScheduling
		if p.terms = append(p.terms, t); t.apart {
			list = &far.VMAntiAffinity.RequiredDuringScheduling
		}
		*list = append(*list, api.VMAffinityTerm{TopologyKey: t.key, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": t.app}}})
	}
	for _, key := range some(m, "spread", 2, keys[:4]...) {
		most := one[int32](m, "most", 1, 2, 3)
		switch p.most[key] = most; key {
		case placement.KeyHost:
			far.HostAntiAffinity = &api.HostAntiAffinityRule{Enabled: true, MaxVMsPerHost: &most}
		case placement.KeyCluster:
			far.ClusterAntiAffinity = &api.ClusterAntiAffinityRule{Enabled: true, MaxVMsPerCluster: &most}
		case placement.KeyZone:
			far.ZoneAntiAffinity = &api.ZoneAntiAffinityRule{Enabled: true, MaxVMsPerZone: &most}
		default:
			far.DatastoreAntiAffinity = &api.DatastoreAntiAffinityRule{Enabled: true, MaxVMsPerDatastore: &most}
		}
	}
	object := &api.VMPlacementPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}, Spec: api.VMPlacementPolicySpec{
		Hard: &api.PlacementConstraints{Zones: p.zones, ExcludedHosts: p.excludedHosts, ExcludedDatastores: p.excludedStores},
		// No preference may win over a rule.
		Soft: &api.PlacementConstraints{Hosts: some(m, "preferred", 1, "h0", "h1")}, Weight: new(int32(100)), Priority: new(one[int32](m, "priority", 0, 1)),
		Affinity: &api.AffinityRules{VMAffinity: near}, AntiAffinity: far,
	}}
	if p.tolerant {
		object.Spec.Hard.Tolerations = []api.VMToleration{{Key: "k"}}
	}
	m.policies[name], m.compiled[name] = p, placement.Compile(object, nil)
	m.scheduler.SetPolicy(types.NamespacedName{Namespace: "ns", Name: name}, m.compiled[name])
}

func (m *model) subject(name string, vm modelVM) placement.VM {
	return placement.VM{
		Key: types.NamespacedName{Namespace: "ns", Name: name}, Labels: map[string]string{"app": vm.app}, PolicyName: vm.policy, Size: placement.Size{MemoryMiB: vm.memory},
	}
}

func (m *model) put(name string, vm modelVM, exists bool) {
	m.vms[name] = vm
	m.scheduler.Put(placement.Resident{VM: m.subject(name, vm), Exists: exists, At: placement.Location{Provider: vm.at.provider, Host: vm.at.name, Datastore: vm.at.store}})
}

// place may be for a VM that has a place already, which must not count against itself.
func (m *model) place() {
	name := fmt.Sprint("vm", rapid.IntRange(0, 24).Draw(m.T, "name"))
	vm := modelVM{app: one(m, "app", apps...), policy: one(m, "policy", "p1", "p2", "p3"), memory: one[int64](m, "memory", 1, 3)}
	before, had := m.vms[name]
	delete(m.vms, name)
	var allowed []spot
	fit := map[*modelHost]bool{}
	for _, h := range m.hosts {
		for _, store := range h.stores {
			if m.allows(vm, spot{h, store}) {
				allowed, fit[h] = append(allowed, spot{h, store}), true
			}
		}
	}
	request := placement.Request{VM: m.subject(name, vm), Policy: m.compiled[vm.policy], Providers: m.providers}
	ranking, best := m.scheduler.Rank(request, 1), m.scheduler.Place(request)
	counted := ranking.Fit
	for _, o := range ranking.RuledOut {
		counted += o.Hosts
	}
	check.Equal(m, [3]any{ranking.Fit, counted, best != nil}, [3]any{len(fit), len(m.hosts), len(fit) > 0})
	if best == nil {
		if had {
			m.vms[name] = before
		}
		return
	}
	check.Equal(m, ranking.Best[0].Location, best.Location)
	i := slices.IndexFunc(allowed, func(s spot) bool {
		return s.provider == best.Provider && s.name == best.Host && s.store == best.Datastore
	})
	check.That(m, i >= 0, "%+v breaks a rule", best)
	vm.at = allowed[i]
	m.put(name, vm, false)
	check.Equal(m, m.scheduler.Audit(placement.Resident{VM: request.VM, At: best.Location}, request.Policy).Broken, nil)
}

func TestNoPlacementBreaksAHardRule(t *testing.T) {
	check.Seeded(t, 7, "checks=600", "steps=50")
	rapid.Check(t, func(t *rapid.T) {
		m := &model{T: t, scheduler: placement.New(), policies: map[string]modelPolicy{}, compiled: map[string]*placement.Policy{}, vms: map[string]modelVM{}}
		m.drawProviders()
		for _, name := range []string{"p1", "p2", "p3"} {
			m.drawPolicy(name)
		}
		someVM := func() (string, modelVM) {
			if len(m.vms) == 0 {
				t.Skip()
			}
			name := one(m, "vm", slices.Sorted(maps.Keys(m.vms))...)
			return name, m.vms[name]
		}
		t.Repeat(map[string]func(*rapid.T){
			"place":       func(*rapid.T) { m.place() },
			"place again": func(*rapid.T) { m.place(); m.place() },
			"policy":      func(*rapid.T) { m.drawPolicy(one(m, "policy", "p1", "p2", "p3")) },
			"host":        func(*rapid.T) { m.drawTraits(one(m, "host", m.hosts...)) },
			"delete": func(*rapid.T) {
				name, vm := someVM()
				m.scheduler.Remove(m.subject(name, vm).Key)
				delete(m.vms, name)
			},
			"move and relabel": func(*rapid.T) {
				name, vm := someVM()
				vm.at.modelHost, vm.app = one(m, "host", m.hosts...), one(m, "app", apps...)
				vm.at.store = one(m, "datastore", vm.at.stores...)
				m.put(name, vm, true)
			},
		})
	})
}
