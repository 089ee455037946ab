// Package adoption describes VMs that were found on a hypervisor as API objects: machine's work, the other way round.
// It is pure, and imports the API, proto and machine.
package adoption

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Plan is the objects for the VMs of one Provider, all in its namespace.
type Plan struct {
	Classes  []*api.VMClass             `json:"classes,omitempty"`
	Networks []*api.VMNetworkAttachment `json:"networks,omitempty"`
	VMs      []*api.VirtualMachine      `json:"vms,omitempty"`
	// Skipped says of each other VM that the filter takes why it has no object.
	Skipped []string `json:"skipped,omitempty"`
}

// Object is one that a client can create.
type Object interface {
	metav1.Object
	runtime.Object
}

// Objects returns all that are planned, each after those that it refers to.
func (p Plan) Objects() (all []Object) {
	for _, class := range p.Classes {
		all = append(all, class)
	}
	for _, network := range p.Networks {
		all = append(all, network)
	}
	for _, vm := range p.VMs {
		all = append(all, vm)
	}
	return all
}

// Describe plans the objects for the VMs that filter takes and that none of claimants is for. They get none of the
// names in use.
func Describe(provider *api.Provider, found []*driverv1.Found, filter Filter, claimants []*api.VirtualMachine, inUse []string) Plan {
	taken, claimed := map[string]bool{}, map[string][]*api.VirtualMachine{}
	for _, name := range inUse {
		taken[name] = true
	}
	for _, vm := range claimants {
		claimed[ClaimOf(vm)] = append(claimed[ClaimOf(vm)], vm)
	}
	var plan Plan
	byName := func(a, b *driverv1.Found) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetId(), b.GetId()))
	}
	for _, f := range slices.SortedFunc(slices.Values(found), byName) {
		claims := func(vm *api.VirtualMachine) bool { return HasName(vm, f) }
		if !filter.takes(f) || slices.ContainsFunc(slices.Concat(claimed[f.GetId()], claimed[f.GetAlias()]), claims) {
			continue
		}
		if why := Obstacle(f); why != "" {
			plan.Skipped = append(plan.Skipped, fmt.Sprintf("%.100q: %s", f.GetName(), why))
			continue
		}
		name := label(f.GetName())
		if name == "" || taken[name] {
			name = suffixed(cmp.Or(name, "vm"), provider.Name, f.GetId())
		}
		taken[name] = true
		plan.add(provider, name, f)
	}
	return plan
}

// NICName is that of an adopted VM's NIC.
func NICName(i int) string { return fmt.Sprint("nic", i) }

// Obstacle adds the limits of a VirtualMachine's spec to the driver's word.
func Obstacle(f *driverv1.Found) string {
	switch m := f.GetMachine(); {
	case f.GetObstacle() != "":
		return f.GetObstacle()
	case len(m.GetDisks()) == 0:
		return "it has no disk"
	case len(m.GetDisks()) > 21 || len(m.GetNics()) > 10:
		return "a VirtualMachine has at most 21 disks and 10 NICs"
	case m.GetCpus() > 128 || m.GetMemoryMib() < 128 || m.GetMemoryMib() > 1<<20:
		return "a VirtualMachine has at most 128 CPUs, and from 128 MiB to 1 TiB of memory"
	}
	return ""
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// label makes a DNS label of a name, or nothing.
func label(name string) string {
	name = strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(name), "-"), "-")
	return strings.TrimRight(name[:min(len(name), 63)], "-")
}

func suffixed(name string, parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%s-%x", strings.TrimRight(name[:min(len(name), 54)], "-"), sum[:4])
}

func powerOf(f *driverv1.Found) api.PowerState {
	if f.GetPower() == driverv1.Power_POWER_OFF {
		return api.PowerStateOff
	}
	return api.PowerStateOn
}

func header(kind, namespace, name string) (metav1.TypeMeta, metav1.ObjectMeta) {
	return metav1.TypeMeta{APIVersion: api.GroupVersion.String(), Kind: kind},
		metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{api.LabelAdopted: "true"}}
}

var diskTypes = map[driverv1.Allocation]api.DiskType{
	driverv1.Allocation_ALLOCATION_RESERVED: api.DiskTypeThick, driverv1.Allocation_ALLOCATION_ZEROED: api.DiskTypeEagerZeroedThick,
}

func (p *Plan) add(provider *api.Provider, name string, f *driverv1.Found) {
	m := f.GetMachine()
	sizeOf := func(disk *driverv1.Volume) int32 { return int32(max(machine.GiB(disk.GetSizeBytes()), 1)) }
	vm := &api.VirtualMachine{Spec: api.VirtualMachineSpec{
		ProviderRef: &api.ObjectRef{Name: provider.Name}, ClassRef: p.class(provider.Namespace, m.GetPlatform()),
		Resources:  &api.VirtualMachineResources{CPU: new(int32(m.GetCpus())), MemoryMiB: new(int64(m.GetMemoryMib()))},
		BootDisk:   &api.BootDisk{SizeGiB: new(sizeOf(m.GetDisks()[0]))},
		PowerState: powerOf(f), DeletionPolicy: api.DeletionPolicyOrphan,
	}}
	vm.TypeMeta, vm.ObjectMeta = header("VirtualMachine", provider.Namespace, name)
	vm.Annotations = map[string]string{api.AnnotationAdoptID: f.GetId(), api.AnnotationAdoptName: f.GetName()}
	for i, disk := range m.GetDisks()[1:] {
		vm.Spec.Disks = append(vm.Spec.Disks, api.DiskSpec{Name: fmt.Sprint("disk", i+1), SizeGiB: sizeOf(disk), Type: string(diskTypes[disk.GetAllocation()])})
	}
	for i, nic := range m.GetNics() {
		vm.Spec.Networks = append(vm.Spec.Networks, api.VMNetworkRef{Name: NICName(i), MACAddress: nic.GetMac(), NetworkRef: p.network(provider, nic)})
	}
	p.VMs = append(p.VMs, vm)
}

// class returns one for a platform other than the plain one. Its name says all that it has, and each VM has its own size.
func (p *Plan) class(namespace string, platform *driverv1.Platform) *api.ObjectRef {
	spec := api.VMClassSpec{CPU: 2, Memory: resource.MustParse("1Gi")}
	var (
		security    api.SecurityProfile
		performance api.PerformanceProfile
		words       []string
	)
	for _, feature := range []struct {
		has  bool
		word string
		set  func()
	}{
		{platform.GetUefi(), "uefi", func() { spec.Firmware = api.FirmwareUEFI }},
		{platform.GetSecureBoot(), "secureboot", func() { security.SecureBoot = true }},
		{platform.GetTpm() != "", "tpm" + platform.GetTpm(), func() { security.TPMEnabled, security.TPMVersion = true, platform.GetTpm() }},
		{platform.GetIommu(), "iommu", func() { security.VTDEnabled = true }},
		{platform.GetNestedVirtualization(), "nested", func() { performance.NestedVirtualization = true }},
		{platform.GetVbs(), "vbs", func() { performance.VirtualizationBasedSecurity = true }},
		{platform.GetCpuHotAdd(), "hotcpu", func() { performance.CPUHotAddEnabled = true }},
		{platform.GetMemoryHotAdd(), "hotmem", func() { performance.MemoryHotAddEnabled = true }},
		{platform.GetHyperThreading(), "smt", func() { performance.HyperThreadingPolicy = "require" }},
	} {
		if feature.has {
			feature.set()
			words = append(words, feature.word)
		}
	}
	if len(words) == 0 {
		return nil
	}
	if security != (api.SecurityProfile{}) {
		spec.SecurityProfile = &security
	}
	if performance != (api.PerformanceProfile{}) {
		spec.PerformanceProfile = &performance
	}
	class := &api.VMClass{Spec: spec}
	class.TypeMeta, class.ObjectMeta = header("VMClass", namespace, "adopted-"+strings.Join(words, "-"))
	p.Classes = once(p.Classes, class)
	return &api.ObjectRef{Name: class.Name}
}

// network returns nil for a NIC that is on nothing with a name.
func (p *Plan) network(provider *api.Provider, nic *driverv1.Nic) *api.ObjectRef {
	on, model := nic.GetNetwork(), nic.GetModel()
	name, dvs := cmp.Or(on.GetExisting(), on.GetBridge()), on.GetPortGroup().GetSwitchName()
	if name == "" {
		return nil
	}
	// A model that the API has no word for stays unsaid, and so unchanged.
	among := func(models ...string) string {
		if !slices.Contains(models, model) {
			model = ""
		}
		return model
	}
	network := &api.VMNetworkAttachment{}
	switch config := &network.Spec.Network; provider.Spec.Type {
	case api.ProviderTypeVSphere:
		if config.VSphere = (&api.VSphereNetworkConfig{Portgroup: name, AdapterType: among("e1000", "e1000e")}); dvs != "" {
			config.VSphere.DistributedSwitch = &api.DistributedSwitchConfig{Name: dvs}
		}
	case api.ProviderTypeProxmox:
		if config.Proxmox = (&api.ProxmoxNetworkConfig{Bridge: name, Model: among("e1000", "rtl8139", "vmxnet3")}); on.GetVlan() > 0 {
			config.Proxmox.VLANTag, dvs = new(int32(on.GetVlan())), fmt.Sprint(on.GetVlan())
		}
	case api.ProviderTypeKubeVirt:
		config.KubeVirt, model = &api.KubeVirtNetworkConfig{NetworkName: name}, ""
	default:
		if config.Libvirt = (&api.LibvirtNetworkConfig{NetworkName: on.GetExisting(), Model: among("e1000", "e1000e", "rtl8139", "pcnet", "ne2k_pci")}); on.GetBridge() != "" {
			config.Libvirt.Bridge = &api.BridgeConfig{Name: on.GetBridge()}
		}
	}
	if machine.AnySourceByDefault(provider.Spec.Type) {
		network.Spec.Security = &api.NetworkSecurityConfig{AntiSpoofing: new(false)}
	}
	network.TypeMeta, network.ObjectMeta = header("VMNetworkAttachment", provider.Namespace,
		suffixed(cmp.Or(label(name), "network"), provider.Name, on.GetExisting(), on.GetBridge(), dvs, model))
	p.Networks = once(p.Networks, network)
	return &api.ObjectRef{Name: network.Name}
}

func once[T metav1.Object](list []T, obj T) []T {
	if slices.ContainsFunc(list, func(other T) bool { return other.GetName() == obj.GetName() }) {
		return list
	}
	return append(list, obj)
}
