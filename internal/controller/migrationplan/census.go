package migrationplan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/fleet"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// survey is a census, with what it takes to adopt its VMs.
type survey struct {
	fleet.Census

	source *api.Provider
	found  map[string]*driverv1.Found
}

// Census describes a Provider's VMs, and another as their target. It changes nothing.
func (o Options) Census(ctx context.Context, from, to client.ObjectKey) (fleet.Census, error) {
	s, err := o.look(ctx, from, to, func(string) bool { return true })
	return s.Census, err
}

// look asks once for all VMs without an object, and once for each object that is wanted.
func (o Options) look(ctx context.Context, from, to client.ObjectKey, wanted func(id string) bool) (s survey, err error) {
	source, err := haul.Open(ctx, o.Resolver.Reader, o.Pool, from, from.Namespace)
	if err != nil {
		return s, err
	}
	var objects api.VirtualMachineList
	if err := cmp.Or(source.CanCopy(ctx), o.Resolver.Reader.List(ctx, &objects, client.InNamespace(from.Namespace), client.UnsafeDisableDeepCopy)); err != nil {
		return s, err
	} else if s.Target, err = o.describeTarget(ctx, to, from.Namespace); err != nil {
		return s, err
	}
	var (
		found []*driverv1.Found
		inUse []string
	)
	if service, lacking := driver.Service[driver.Adoption](source.Session); lacking == nil {
		if found, err = service.Discover(ctx, ""); err != nil && !errors.Is(err, driver.ErrUnsupported) {
			return s, err
		}
	}
	s.source, s.found = source.Provider, map[string]*driverv1.Found{}
	for i := range objects.Items {
		vm := &objects.Items[i]
		inUse = append(inUse, vm.Name)
		if host, _ := refs.HostOf(vm); host != from || vm.Status.ID == "" || !wanted(vm.Status.ID) || memo.ArrivalOf(vm) != nil || meta.IsStatusConditionTrue(vm.Status.Conditions, api.ConditionFenced) {
			continue
		}
		described, err := o.describeObject(ctx, source, vm)
		if err == nil {
			s.VMs = append(s.VMs, described)
		} else if !errors.Is(err, driver.ErrNotFound) {
			return s, fmt.Errorf("the VM %s: %w", vm.Name, err)
		}
	}
	names := map[string]string{}
	for _, vm := range adoption.Describe(source.Provider, found, adoption.Filter{}, nil, inUse).VMs {
		names[vm.Annotations[api.AnnotationAdoptID]] = vm.Name
	}
	for _, f := range found {
		s.found[f.GetId()], s.VMs = f, append(s.VMs, describeFound(f, cmp.Or(names[f.GetId()], memo.Name(f.GetName(), f.GetId()))))
	}
	slices.SortFunc(s.VMs, func(a, b fleet.VM) int { return cmp.Compare(a.Name, b.Name) })
	return s, nil
}

func (o Options) describeTarget(ctx context.Context, key client.ObjectKey, namespace string) (t fleet.Target, err error) {
	var attachments api.VMNetworkAttachmentList
	to, err := haul.Open(ctx, o.Resolver.Reader, o.Pool, key, namespace)
	if err != nil {
		return t, err
	} else if err := cmp.Or(to.CanCopy(ctx), o.Resolver.Reader.List(ctx, &attachments, client.InNamespace(namespace))); err != nil {
		return t, err
	} else if t.Intake.Message, err = to.Disks.Intake(ctx); err != nil {
		return t, err
	}
	t.Type, t.Info.Message, t.Attachments = to.Provider.Spec.Type, to.Health(ctx).Info, map[string]int32{}
	for _, network := range attachments.Items {
		config := network.Spec.Network
		sections := map[api.ProviderType]bool{api.ProviderTypeVSphere: config.VSphere != nil, api.ProviderTypeProxmox: config.Proxmox != nil, api.ProviderTypeKubeVirt: config.KubeVirt != nil}
		_, hasOwn := sections[t.Type]
		if foreign := config.VSphere != nil || config.Proxmox != nil || config.KubeVirt != nil; sections[t.Type] || !hasOwn && (config.Libvirt != nil || !foreign) {
			t.Attachments[network.Name] = *cmp.Or(config.VLAN, cmp.Or(config.Proxmox, &api.ProxmoxNetworkConfig{}).VLANTag, new(int32))
		}
	}
	t.Adaptation, err = to.Adaptation(ctx)
	return t, err
}

func describeFound(f *driverv1.Found, name string) fleet.VM {
	vm := fleet.VM{
		Name: name, ID: f.GetId(), Title: f.GetName(), Obstacle: adoption.Obstacle(f), Running: f.GetPower() != driverv1.Power_POWER_OFF,
		Host: f.GetPlacement().GetHost(), Datastores: f.GetDatastores(), Snapshots: int(f.GetSnapshots()),
	}
	nics := f.GetNics()
	if vm.Portrait.Message = f.GetPortrait(); f.GetPortrait() == nil {
		vm.Portrait.Message, nics = &driverv1.Portrait{Platform: f.GetMachine().GetPlatform()}, f.GetMachine().GetNics()
		for _, disk := range f.GetMachine().GetDisks() {
			vm.Portrait.Message.Disks = append(vm.Portrait.Message.Disks, &driverv1.SourceDisk{SizeBytes: disk.GetSizeBytes()})
		}
	}
	for i, given := range nics {
		network := given.GetNetwork()
		nic := fleet.NIC{Name: adoption.NICName(i), Network: cmp.Or(network.GetExisting(), network.GetBridge(), fleet.DefaultNetwork), VLAN: int32(network.GetVlan())}
		nic.MAC, nic.Addresses, nic.DNS = given.GetMac(), given.GetIp().GetAddresses(), given.GetIp().GetDnsServers()
		for _, route := range given.GetIp().GetRoutes() {
			nic.Gateways = append(nic.Gateways, route.GetGateway())
		}
		vm.NICs = append(vm.NICs, nic)
	}
	return vm
}

func (o Options) describeObject(ctx context.Context, source haul.Side, object *api.VirtualMachine) (vm fleet.VM, _ error) {
	state, err := source.Get(ctx, refs.OwnerOf(object))
	if err != nil {
		return vm, err
	}
	vm = fleet.VM{
		Name: object.Name, ID: state.GetId(), Title: cmp.Or(object.Annotations[api.AnnotationAdoptName], object.Name), Adopted: true,
		Running: state.GetPower() != driverv1.Power_POWER_OFF, Host: state.GetPlacement().GetHost(), Snapshots: len(state.GetSnapshots()),
	}
	if store := state.GetPlacement().GetDatastore(); store != "" {
		vm.Datastores = []string{store}
	}
	if vm.Portrait.Message, err = source.Disks.Survey(ctx, state.GetOwner(), ""); err != nil {
		return vm, err
	}
	nics := object.Spec.Networks
	if len(nics) == 0 && len(vm.Portrait.Message.GetMacs()) > 0 {
		nics = []api.VMNetworkRef{{Name: "default"}}
	}
	for _, ref := range nics {
		nic, network := fleet.NIC{Name: ref.Name, Network: fleet.DefaultNetwork}, &api.VMNetworkAttachment{}
		if nic.MAC = vm.Portrait.Message.GetMacs()[ref.Name]; ref.NetworkRef != nil {
			if err := o.Resolver.Reader.Get(ctx, refs.Key(ref.NetworkRef, object.Namespace), network); client.IgnoreNotFound(err) != nil {
				return vm, err
			}
			nic.Network, nic.VLAN = cmp.Or(ownName(network.Spec.Network), ref.NetworkRef.Name), *cmp.Or(network.Spec.Network.VLAN, new(int32))
		}
		vm.NICs = append(vm.NICs, nic)
	}
	return vm, nil
}

// ownName is the one that a network has on its hypervisor, if it is the hypervisor's.
func ownName(config api.NetworkConfig) string {
	switch {
	case config.VSphere != nil:
		return config.VSphere.Portgroup
	case config.Proxmox != nil:
		return config.Proxmox.Bridge
	case config.KubeVirt != nil:
		return config.KubeVirt.NetworkName
	case config.Libvirt != nil:
		return cmp.Or(config.Libvirt.NetworkName, cmp.Or(config.Libvirt.Bridge, &api.BridgeConfig{}).Name)
	}
	return ""
}
