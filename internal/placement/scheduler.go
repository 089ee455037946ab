package placement

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Scheduler knows the Providers, the policies and where the VMs are. It keeps counts as these change, so a decision
// costs one look at each host, however many VMs there are. It is for one goroutine at a time.
type Scheduler struct {
	sites     map[string]*site
	residents map[types.NamespacedName]*resident
	policies  map[types.NamespacedName]*Policy
	// labelled has the residents under each of their anchors; terms and tallies are under those of their groups.
	labelled   map[anchor]map[*resident]bool
	terms      map[anchor][]*term
	tallies    map[anchor][]*tally
	talliesBy  map[tallyKey]*tally
	topologies map[string]topology
	domains    map[string]int32
}

// measurementsToBeSeen is two, as the first after a create may have begun before it.
const measurementsToBeSeen = 2

type resident struct {
	Resident

	labels labels.Set
	// host and store are nil while it is not counted.
	host  *host
	store *store
	// unseen is how many more measurements of its Provider may lack it.
	unseen int
}

// New returns a Scheduler that knows nothing.
func New() *Scheduler {
	s := &Scheduler{
		sites: map[string]*site{}, residents: map[types.NamespacedName]*resident{}, policies: map[types.NamespacedName]*Policy{},
		labelled: map[anchor]map[*resident]bool{}, terms: map[anchor][]*term{},
	}
	s.forgetCounts()
	return s
}

// SetProvider takes a Provider and its driver's description, which is nil while there is none. With measured, the load
// in that is newer than the last. Neither may be changed afterwards.
func (s *Scheduler) SetProvider(key string, provider *api.Provider, info *driverv1.Info, measured bool) {
	residents := s.site(key).residents
	s.sites[key] = newSite(key, provider, info)
	s.sites[key].residents = residents
	for r := range residents {
		if s.unseat(r); measured && r.Exists && r.unseen > 0 {
			r.unseen--
		}
		s.seat(r)
	}
}

// RemoveProvider forgets all of a Provider but its residents.
func (s *Scheduler) RemoveProvider(key string) {
	if s.SetProvider(key, &api.Provider{}, nil, false); len(s.sites[key].residents) == 0 {
		delete(s.sites, key)
	}
}

func (s *Scheduler) site(key string) *site {
	if s.sites[key] == nil {
		s.sites[key] = newSite(key, &api.Provider{}, nil)
	}
	return s.sites[key]
}

// SetPolicy has the terms of a policy bind the newcomers beside its VMs. Nil ends that.
func (s *Scheduler) SetPolicy(key types.NamespacedName, p *Policy) {
	if old := s.policies[key]; old != nil {
		for _, a := range old.anchors {
			if s.terms[a] = slices.DeleteFunc(s.terms[a], func(t *term) bool { return t.policy == old }); len(s.terms[a]) == 0 {
				delete(s.terms, a)
			}
		}
	}
	if delete(s.policies, key); p == nil {
		return
	}
	s.policies[key], p.anchors = p, nil
	for _, t := range p.terms {
		if t.amongPeers {
			continue
		}
		for _, a := range s.anchorsOf(t.group) {
			s.terms[a], p.anchors = append(s.terms[a], t), append(p.anchors, a)
		}
	}
}

// Put says where a VM is, and returns whether that, or anything else that rules see of it, is news.
func (s *Scheduler) Put(vm Resident) (changed bool) {
	r, old := &resident{Resident: vm, labels: labelsOf(vm.VM)}, s.residents[vm.Key]
	if !vm.Exists {
		r.unseen = measurementsToBeSeen
	}
	var was resident
	if old != nil {
		was, r.unseen = *old, max(r.unseen, old.unseen)
		s.Remove(vm.Key)
	}
	s.residents[vm.Key], s.site(vm.At.Provider).residents[r] = r, true
	for a := range anchors(vm.Key.Namespace, r.labels) {
		if s.labelled[a] == nil {
			s.labelled[a] = map[*resident]bool{}
		}
		s.labelled[a][r] = true
	}
	s.seat(r)
	return was.host != r.host || was.store != r.store || was.Size != r.Size || !maps.Equal(was.labels, r.labels)
}

// Remove frees a VM's place, and says whether it had one.
func (s *Scheduler) Remove(key types.NamespacedName) bool {
	r := s.residents[key]
	if r == nil {
		return false
	}
	s.unseat(r)
	for a := range anchors(key.Namespace, r.labels) {
		if delete(s.labelled[a], r); len(s.labelled[a]) == 0 {
			delete(s.labelled, a)
		}
	}
	delete(s.sites[r.At.Provider].residents, r)
	delete(s.residents, key)
	return true
}

func (s *Scheduler) seat(r *resident) {
	r.host, r.store = s.sites[r.At.Provider].find(r.At)
	s.count(r, 1)
}

func (s *Scheduler) unseat(r *resident) {
	s.count(r, -1)
	r.host, r.store = nil, nil
}

func (s *Scheduler) count(r *resident, n int64) {
	if r.host.promised.add(r.Size, n); r.unseen > 0 {
		r.host.unseen.add(r.Size, n)
		r.store.unseenMiB += n * r.Size.DiskMiB
	}
	for a := range anchors(r.Key.Namespace, r.labels) {
		for _, t := range s.tallies[a] {
			s.tell(t, r, n)
		}
	}
}

// without keeps a VM from being its own neighbour, until the result is called.
func (s *Scheduler) without(key types.NamespacedName) (restore func()) {
	if len(s.talliesBy) > maxTallies {
		s.forgetCounts()
	}
	r := s.residents[key]
	if r == nil {
		return func() {}
	}
	s.unseat(r)
	return func() { s.seat(r) }
}
