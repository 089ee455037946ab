package fleet

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
)

// MigrationName is that of a planned VM's VMMigration.
func MigrationName(plan *drover.MigrationPlan, vm string) string { return memo.Name(plan.Name, vm) }

// Order returns the VMMigration for a VM, which waits for its cutover, and the networks that the plan makes for it.
func Order(plan *drover.MigrationPlan, planned drover.PlannedVM, vm VM, to api.ProviderType) (*api.VMMigration, []*api.VMNetworkAttachment) {
	spec, mode := plan.Spec.DeepCopy(), cmp.Or(planned.Mode, api.MigrationCold)
	migration := &api.VMMigration{ObjectMeta: metav1.ObjectMeta{
		Namespace: plan.Namespace, Name: MigrationName(plan, planned.Name),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(plan, drover.GroupVersion.WithKind("MigrationPlan"))},
	}}
	migration.Spec = api.VMMigrationSpec{
		Source: api.MigrationSource{VMRef: api.LocalObjectReference{Name: planned.Name}, PowerOffBeforeMigration: mode == api.MigrationCold},
		Target: api.MigrationTarget{Name: memo.Name(planned.Name, spec.To.Name), ProviderRef: spec.To, Datastore: Destination(spec, vm), PowerOn: vm.Running},
		Options: &api.MigrationOptions{
			Mode: mode, Cutover: &api.MigrationCutover{Manual: true}, BandwidthLimit: spec.Limits.Bandwidth, ValidationChecks: spec.Checks,
			RehearsalNetworkRef: spec.RehearsalNetworkRef, RetryPolicy: &api.MigrationRetryPolicy{MaxRetries: new(int32(0))},
		},
	}
	if spec.AdaptGuests {
		migration.Spec.Options.AdaptGuest = &api.GuestAdaptation{NICs: planned.NICs}
	}
	var made []*api.VMNetworkAttachment
	for _, nic := range vm.NICs {
		ref := api.VMNetworkRef{Name: nic.Name}
		switch m := Mapping(spec, nic.Network); {
		case m.NetworkRef != nil:
			ref.NetworkRef = &api.ObjectRef{Name: m.NetworkRef.Name}
			// Its user's network may bind a NIC to its address, and must give that to no other.
			if i := slices.IndexFunc(planned.NICs, func(s api.StaticNIC) bool { return strings.EqualFold(s.MAC, nic.MAC) }); i >= 0 {
				if address, err := netip.ParsePrefix(planned.NICs[i].Addresses[0]); err == nil {
					ref.IPAddress, ref.Prefix = address.Addr().String(), new(int32(address.Bits()))
				}
			}
		case m.Bridge != "":
			made = append(made, attachment(plan.Namespace, m, to))
			ref.NetworkRef = &api.ObjectRef{Name: made[len(made)-1].Name}
		}
		migration.Spec.Target.Networks = append(migration.Spec.Target.Networks, ref)
	}
	return migration, made
}

// attachment outlives the plan, as its VMs do. Like the network that they leave, it binds no guest to an address.
func attachment(namespace string, m drover.NetworkMapping, on api.ProviderType) *api.VMNetworkAttachment {
	network, sum := &api.VMNetworkAttachment{}, sha256.Sum256(fmt.Appendf(nil, "%q %q %d", on, m.Bridge, m.VLAN))
	network.Namespace, network.Name = namespace, memo.Name(fmt.Sprintf("%.40s", m.Bridge), fmt.Sprintf("%.3x", sum))
	config := &network.Spec.Network
	if m.VLAN > 0 {
		config.VLAN, network.Name = &m.VLAN, memo.Name(network.Name, fmt.Sprint("vlan", m.VLAN))
	}
	switch on {
	case api.ProviderTypeVSphere:
		config.VSphere = &api.VSphereNetworkConfig{Portgroup: m.Bridge}
	case api.ProviderTypeProxmox:
		config.Proxmox = &api.ProxmoxNetworkConfig{Bridge: m.Bridge}
	case api.ProviderTypeKubeVirt:
		config.KubeVirt = &api.KubeVirtNetworkConfig{NetworkName: m.Bridge}
	default:
		config.Libvirt = &api.LibvirtNetworkConfig{Bridge: &api.BridgeConfig{Name: m.Bridge}}
	}
	if machine.AnySourceByDefault(on) {
		network.Spec.Security = &api.NetworkSecurityConfig{AntiSpoofing: new(false)}
	}
	return network
}
