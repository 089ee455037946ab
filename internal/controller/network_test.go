package controller_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const attachment = "VMNetworkAttachment"

func (w *world) on(network, more string) string {
	return fmt.Sprintf("networks: [{name: a, networkRef: {name: %s, namespace: %s}, %s}]", network, w.home, more)
}

// claims gives the VM for each address that is claimed at home.
func (w *world) claims() map[string]string {
	var list drover.IPClaimList
	check.OK(w, w.api.List(w.ctx(), &list, client.InNamespace(w.home)))
	holders := map[string]string{}
	for _, claim := range list.Items {
		check.That(w, holders[claim.Spec.Address] == "", "%s is claimed twice", claim.Spec.Address)
		holders[claim.Spec.Address] = claim.Spec.VM
	}
	return holders
}

func (w *world) awaitClaims(addresses ...string) {
	w.Helper()
	check.Eventually(w, fmt.Sprint("the claims ", addresses), func() (bool, any) {
		claims := w.claims()
		return slices.Equal(slices.Sorted(maps.Keys(claims)), addresses), claims
	})
}

func (w *world) address(vm client.Object) string {
	return driver.GivenAddresses(w.real(vm).Machine.GetNics()[0])[0]
}

func TestNoAddressIsGivenTwice(t *testing.T) {
	w := newWorld(t)
	const size = 24
	pool := w.create(w.home, "IPPool", "pool", "subnets: [{cidr: 192.0.2.0/24, ranges: [192.0.2.10-192.0.2.34], exclude: [192.0.2.11]}]")
	for _, name := range []string{"even", "odd"} {
		w.create(w.home, attachment, name, "{network: {type: nat}, ipAllocation: {type: Pool, poolConfig: {poolRef: {name: pool}, preferredIP: 192.0.2.20}}}")
	}
	// The first manager dies after it has claimed addresses, and the next finds all the other VMs waiting at once.
	w.inject(failing("Apply", errors.New("cut off")))
	var vms []client.Object
	for i := range size {
		if i == size/3 {
			w.awaitCalls("Apply", size/3)
			w.stop()
			w.inject(nil)
		}
		vms = append(vms, w.vm(w.home, fmt.Sprint("vm", i), w.on([]string{"even", "odd"}[i%2], "")))
	}
	w.start()
	for _, vm := range vms {
		w.await(vm, "Ready")
	}
	got := awaitStatus(w, pool, "a full pool", func(s drover.IPPoolStatus) bool { return s.Allocated == size && s.Free == 0 })
	check.Equal(t, got.Allocations[0], drover.Allocation{IP: "192.0.2.10", VM: w.claims()["192.0.2.10"]})
	given := map[string]string{}
	for _, vm := range vms {
		given[w.address(vm)] = w.home + "/" + vm.GetName()
	}
	check.Equal(t, len(given), size)
	check.Equal(t, w.claims(), given)

	late := w.vm(w.home, "late", w.on("odd", ""))
	w.await(late, "Exhausted", "spec.networks[0]", "no address left in 192.0.2.0/24")
	freed := w.address(vms[0])
	w.remove(vms[0])
	w.await(late, "Ready")
	check.Equal(t, w.address(late), freed)

	w.await(w.create(w.home, "IPPool", "rival", "subnets: [{cidr: 192.0.2.32/28}]"), "Invalid", "spec.subnets[0]", "overlaps the IPPool pool")
	w.await(w.create(w.home, "IPPool", "side", "subnets: [{cidr: 192.0.2.0/24, ranges: [192.0.2.64/26]}]"), "Ready", "64 more")
}

func TestAVMKeepsItsAddressUntilItHasLetGo(t *testing.T) {
	w := newWorld(t)
	w.create(w.home, "IPPool", "pool", "subnets: [{cidr: 192.0.2.0/24}]")
	network := w.create(w.home, attachment, "lab", "network: {type: nat, subnets: [192.0.2.0/24]}")
	vm := w.running("web", w.on("lab", "ipAddress: 192.0.2.9"))
	rival := w.vm(w.home, "rival", w.on("lab", "ipAddress: 192.0.2.9"))
	w.await(rival, "Exhausted", "spec.networks[0].ipAddress", "another NIC has the address 192.0.2.9")
	w.remove(rival)
	w.awaitGone(rival)

	// Neither the loss of its claim nor another way of giving addresses moves it.
	w.patch(vm, "spec: {"+w.on("lab", "")+"}")
	w.await(vm, "Ready")
	check.OK(t, w.api.DeleteAllOf(w.ctx(), &drover.IPClaim{}, client.InNamespace(w.home)))
	w.awaitClaims("192.0.2.9")
	claimNamed := func(name string) error {
		return w.api.Get(w.ctx(), client.ObjectKey{Namespace: w.home, Name: name}, &drover.IPClaim{})
	}
	check.OK(t, claimNamed("192.0.2.9.lab"))
	w.patch(network, "spec: {ipAllocation: {type: Pool, poolConfig: {poolRef: {name: pool}, preferredIP: 192.0.2.7}}}")
	awaitStatus(w, w.stock("pool"), "the pool's count", func(s drover.IPPoolStatus) bool { return s.Allocated == 1 })
	w.awaitClaims("192.0.2.9")
	check.OK(t, claimNamed("192.0.2.9"))
	orphan := w.running("orphan", w.on("lab", ""), "deletionPolicy: Orphan")
	check.Equal(t, w.address(orphan), "192.0.2.7")
	w.remove(orphan)
	w.awaitGone(orphan)

	w.patch(vm, "spec: {"+w.on("lab", "ipAddress: 192.0.2.8")+"}")
	w.awaitClaims("192.0.2.7", "192.0.2.8", "192.0.2.9")
	w.patch(vm, "spec: {powerState: 'Off'}")
	w.awaitClaims("192.0.2.7", "192.0.2.8")
	w.remove(vm)
	w.awaitClaims("192.0.2.7")
}

func TestANetworkInUseStays(t *testing.T) {
	w := newWorld(t)
	vm := w.vm(w.tenant, "web", w.on("lab", ""))
	w.await(vm, "Waiting", "VMNetworkAttachment "+w.home+"/lab")
	w.inject(failing("Check", driver.Errorf(driver.ErrUnavailable, "no such bridge")))
	network := w.create(w.home, attachment, "lab", "network: {type: nat, subnets: [192.0.2.0/24]}")
	w.await(network, "Unavailable", "no such bridge")
	got := statusOf[api.VMNetworkAttachmentStatus](w, network)
	check.That(t, got.Phase == "Failed" && got.ProviderStatus["p"].Message == "no such bridge" && got.ConnectedVMs == 0, "the status is %+v", got)
	w.inject(nil)
	w.await(vm, "Forbidden", "drover.dev/allowed-namespaces: "+w.tenant)
	w.annotate(network, api.AnnotationAllowedNamespaces, w.tenant)
	w.await(vm, "Ready")

	got = awaitStatus(w, network, "its VM", func(s api.VMNetworkAttachmentStatus) bool {
		return s.ProviderStatus["p"].State == "Active" && len(s.IPAllocations) == 1
	})
	entry, since := got.ProviderStatus["p"], got.IPAllocations[0].AllocatedAt
	check.That(t, entry.LastUpdated != nil && !since.IsZero(), "a time is missing in %+v", got)
	check.Equal(t, got, api.VMNetworkAttachmentStatus{
		Ready: true, Phase: "Ready", Message: "available on p", AvailableOn: []string{"p"}, Subnets: []string{"192.0.2.0/24"}, ConnectedVMs: 1,
		IPAllocations:  []api.IPAllocation{{VM: w.tenant + "/web", IP: "192.0.2.2", MAC: w.real(vm).Machine.GetNics()[0].GetMac(), AllocatedAt: since}},
		ProviderStatus: map[string]api.ProviderNetworkStatus{"p": {Available: true, ID: w.home + "/lab", State: "Active", LastUpdated: entry.LastUpdated}},
		Conditions:     got.Conditions, ObservedGeneration: 1,
	})

	w.remove(network)
	w.await(network, "InUse", w.tenant+"/web")
	late := w.vm(w.home, "late", w.on("lab", ""))
	w.await(late, "Waiting", "is being deleted")
	w.await(vm, "Ready")
	w.remove(late)
	w.remove(vm)
	w.awaitGone(network)
}

func TestNoSpecGetsRoundANewRule(t *testing.T) {
	w := newWorld(t)
	network := w.create(w.home, attachment, "lab", "{network: {type: nat}, ipAllocation: {type: None}}")
	w.create(w.home, attachment, "other", "network: {type: nat}")
	plain, broken, leaver := w.running("plain", w.on("lab", "")), w.running("broken", w.on("lab", "")), w.running("leaver", w.on("lab", ""))
	w.patch(broken, "spec: {classRef: {name: nonesuch}}")
	w.await(broken, "Waiting")
	w.patch(leaver, "spec: {"+w.on("other", "")+"}")
	w.await(leaver, "Ready")
	stranger := w.running("stranger", w.on("lab", ""))
	w.annotate(stranger, api.AnnotationID, "another")
	w.await(stranger, "Conflict")

	w.patch(network, "spec: {security: {firewall: {enabled: true, defaultPolicy: DROP}}}")
	for _, vm := range []client.Object{plain, broken, leaver, stranger} {
		check.Eventually(t, "the rule on "+vm.GetName(), func() (bool, any) {
			nic := w.real(vm).Booted.GetNics()[0]
			return nic.GetPolicy().GetDefaultVerdict() == driverv1.Verdict_VERDICT_DROP, nic
		})
	}
	w.remove(network)
	w.await(network, "InUse", "broken, leaver, plain, stranger")
}

func TestANewRuleReachesATenantsOwnProvider(t *testing.T) {
	w := newWorld(t)
	network := w.create(w.home, attachment, "lab", "{network: {type: nat}, ipAllocation: {type: None}}")
	w.annotate(network, api.AnnotationAllowedNamespaces, w.tenant)
	w.create(w.tenant, "Provider", "own", "{type: libvirt, endpoint: 'qemu+tcp://own.test/system'}")
	vm := w.vm(w.tenant, "web", "providerRef: {name: own}", w.on("lab", ""))
	w.await(vm, "Ready")
	w.patch(vm, "spec: {classRef: {name: nonesuch}}")
	w.await(vm, "Waiting")
	w.patch(network, "spec: {security: {firewall: {enabled: true, defaultPolicy: DROP}}}")
	check.Eventually(t, "the rule", func() (has bool, _ any) {
		w.hypervisor("own").Tamper(w.tenant, "web", func(v *memory.VM) {
			has = v.Booted.GetNics()[0].GetPolicy().GetDefaultVerdict() == driverv1.Verdict_VERDICT_DROP
		})
		return has, nil
	})
}

func TestAClaimFollowsItsVMsSpec(t *testing.T) {
	w := newWorld(t)
	w.create(w.home, "IPPool", "pool", "subnets: [{cidr: 192.0.2.0/24}]")
	for _, name := range []string{"old", "new"} {
		w.create(w.home, attachment, name, "{network: {type: nat}, ipAllocation: {type: Pool, poolConfig: {poolRef: {name: pool}}}}")
	}
	vm := w.running("web", w.on("old", "ipAddress: 192.0.2.9"))
	w.patch(vm, "spec: {"+w.on("new", "ipAddress: 192.0.2.9")+"}")
	w.await(vm, "Ready")
	w.awaitClaims("192.0.2.9")

	// A spec that never works holds no more than it asks for.
	const greedy = "networks: [{name: a, networkRef: {name: old}, ipAddress: %s}, {name: b, networkRef: {name: old}, ipAddress: 192.0.2.9}]"
	failing := w.vm(w.home, "greedy", fmt.Sprintf(greedy, "192.0.2.2"))
	w.await(failing, "Exhausted")
	w.patch(failing, "spec: {"+fmt.Sprintf(greedy, "192.0.2.3")+"}")
	w.awaitClaims("192.0.2.3", "192.0.2.9")
}
