//go:build bench

package bench_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/placement"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

// placeFleet puts VMs on 1,000 hosts, in 10 Providers and 10 zones. Each 100 have a policy, which needs them on hosts of
// their own and prefers them in different zones.
func placeFleet(t *testing.T, vms int) (seconds float64) {
	scheduler, providers := placement.New(), make([]string, 10)
	for p := range providers {
		info := &driverv1.Info{Datastores: []*driverv1.Datastore{{Name: "one"}, {Name: "two"}}}
		for h := range 100 {
			info.Hosts = append(info.Hosts, &driverv1.Host{Name: fmt.Sprint("host-", h), Cluster: fmt.Sprint(h / 25), Cpus: 64, MemoryMib: 1 << 18, Datastores: []string{"one", "two"}})
		}
		providers[p] = fmt.Sprint("default/p", p)
		scheduler.SetProvider(providers[p], &api.Provider{Spec: api.ProviderSpec{AllHosts: &api.HostTraits{Zone: fmt.Sprint(p)}}}, info, true)
	}
	return timed(func() {
		var policy *placement.Policy
		for i := range vms {
			app := fmt.Sprint("app-", i/100)
			labels := map[string]string{"app": app}
			if i%100 == 0 {
				policy = placement.Compile(&api.VMPlacementPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: app}, Spec: api.VMPlacementPolicySpec{
					AntiAffinity: &api.AntiAffinityRules{
						VMAntiAffinity:   &api.VMAntiAffinity{RequiredDuringScheduling: []api.VMAffinityTerm{{LabelSelector: &metav1.LabelSelector{MatchLabels: labels}, TopologyKey: placement.KeyHost}}},
						ZoneAntiAffinity: &api.ZoneAntiAffinityRule{Enabled: true, Scope: "preferred"},
					},
				}}, nil)
				scheduler.SetPolicy(types.NamespacedName{Namespace: "default", Name: app}, policy)
			}
			vm := placement.VM{Key: types.NamespacedName{Namespace: "default", Name: fmt.Sprint(i)}, Labels: labels, PolicyName: app, Size: placement.Size{CPUs: 2, MemoryMiB: 4096}}
			best := scheduler.Place(placement.Request{VM: vm, Policy: policy, Providers: providers})
			check.That(t, best != nil, "no place for the VM %d", i)
			scheduler.Put(placement.Resident{VM: vm, At: best.Location})
		}
	})
}

func TestPlacement(t *testing.T) {
	s, made := testenv.Up(t), 0
	c := s.Client()
	perWrite := func() float64 {
		const writes = 200
		return timed(func() {
			for range writes {
				made++
				// No controller answers this with a write of its own.
				check.OK(t, c.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("write-", made)}}))
			}
		}) / writes
	}
	compare("placing one of 10,000 VMs on 1,000 hosts / one API write", 0.1, 5, func() float64 { return placeFleet(t, 10_000) / 10_000 }, perWrite)
	compare("placing 10,000 VMs / 1,000", 12, 5, func() float64 { return placeFleet(t, 10_000) }, func() float64 { return placeFleet(t, 1000) })
}
