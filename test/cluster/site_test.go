// Package cluster_test runs managers under the chart's ServiceAccount against a real API server, and drivers in other
// processes. The hypervisor is a simulated vCenter. test/long has the same on a real node.
package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/sim/vcenter"
	"github.com/drover-vm/drover/test/testenv"
)

// vCenterAddress is not on loopback, which a tenant's Provider may not reach.
const vCenterAddress = "192.0.2.1:443"

type site struct {
	*testenv.Cluster

	v    *vcenter.VCenter
	pods map[client.ObjectKey]*pod
}

func newSite(t *testing.T) *site {
	host.Sh(t, "ip route add local 10.96.0.0/24 dev lo; ip address add 192.0.2.1 dev lo")
	s := &site{Cluster: testenv.NewCluster(t), v: check.Must(vcenter.Start())(t), pods: map[client.ObjectKey]*pod{}}
	t.Cleanup(s.v.Close)
	host.NewRelayAt(t, vCenterAddress, "tcp", s.v.Address)
	return s
}

func (s *site) apply(namespace string, manifests ...string) {
	s.Helper()
	s.Feed(strings.Join(manifests, ""), "-n", namespace, "apply", "-f", "-")
}

// furnish gives a namespace the Provider vc, and a class and an image called tiny.
func (s *site) furnish(namespace, more string) {
	s.Helper()
	s.apply(namespace, testenv.Login("login", vcenter.Username, vcenter.Password),
		testenv.Object("Provider", "vc", "type: vsphere, endpoint: 'https://"+vCenterAddress+"/sdk', insecureSkipVerify: true, credentialSecretRef: {name: login}, "+more),
		testenv.Object("VMClass", "tiny", "cpu: 1, memory: 256Mi"), testenv.Object("VMImage", "tiny", "source: {vsphere: {templateName: "+vcenter.Template+"}}"))
}

const inAPod = "runtime: {image: 'ghcr.io/projectbeskar/virtrigaud/provider-vsphere:latest'}"

func (s *site) homePod() *pod {
	return s.pods[client.ObjectKey{Namespace: "default", Name: "drover-provider-vc"}]
}

func (s *site) until(what string, try func() (bool, any)) {
	s.Helper()
	check.Eventually(s, what, func() (bool, any) { s.tend(); return try() })
}

func (s *site) awaitProvider(what string, wanted func(*api.Provider) bool) {
	s.Helper()
	s.until(what, func() (bool, any) {
		p := &api.Provider{}
		err := s.API.Get(s.Context(), client.ObjectKey{Namespace: "default", Name: "vc"}, p)
		return err == nil && wanted(p), []any{err, p.Status}
	})
}

func numbered(prefix string, count int) (manifests string) {
	for i := range count {
		manifests += testenv.Manifest(fmt.Sprint(prefix, i), "")
	}
	return manifests
}

func (s *site) create(prefix string, count int) { s.apply("default", numbered(prefix, count)) }

// settle waits until there are this many VMs, and all are Ready. It checks that each was made and started just once.
func (s *site) settle(count int) {
	s.Helper()
	var vms api.VirtualMachineList
	s.until(fmt.Sprint(count, " VMs"), func() (bool, any) {
		err := s.API.List(s.Context(), &vms)
		for _, vm := range vms.Items {
			if !meta.IsStatusConditionTrue(vm.Status.Conditions, api.ConditionReady) {
				return false, vm.Status
			}
		}
		return err == nil && len(vms.Items) == count, []any{err, len(vms.Items)}
	})
	ids := map[string]bool{}
	for _, vm := range vms.Items {
		ids[vm.Status.ID] = s.v.Operator(s).Hardware(vm.Status.ID) != ""
		check.That(s, ids[vm.Status.ID], "%s has no VM", vm.Name)
	}
	there := slices.DeleteFunc(s.v.Operator(s).Leftovers(), func(name string) bool { return !strings.HasPrefix(name, "VM ") })
	check.Equal(s, []int{len(ids), len(there)}, []int{count, count})
	check.Equal(s, len(s.v.Requests("PowerOffVM_Task", "ShutdownGuest", "ResetVM_Task", "Destroy_Task")), 0)
}

// midway creates VMs, and does harm once the first of them are being cloned.
func (s *site) midway(prefix string, harm func()) {
	before := len(s.v.Requests("CloneVM_Task"))
	cmd := s.Command("apply", "-f", "-")
	cmd.Stdin = strings.NewReader(numbered(prefix, burst))
	check.OK(s, cmd.Start())
	s.until("the first clone", func() (bool, any) { return len(s.v.Requests("CloneVM_Task")) > before, nil })
	harm()
	if cmd.Wait() != nil {
		s.create(prefix, burst)
	}
}

const burst = 20
