package adoption_test

import (
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func anyVM(t *rapid.T, id int, vSphere bool) *driverv1.Found {
	either := func(name string) bool { return rapid.Bool().Draw(t, name) }
	p := &driverv1.Platform{
		Vbs: either("vbs"), Tpm: rapid.SampledFrom([]string{"", "1.2", "2.0"}).Draw(t, "tpm"), CpuHotAdd: either("cpu"), MemoryHotAdd: either("memory"), HyperThreading: either("smt"),
	}
	p.SecureBoot, p.Iommu, p.NestedVirtualization = p.GetVbs() || either("secure"), p.GetVbs() || either("iommu"), p.GetVbs() || either("nested")
	p.Uefi = p.GetSecureBoot() || either("uefi")
	m := &driverv1.Machine{Cpus: rapid.Uint32Range(1, 128).Draw(t, "cpus"), MemoryMib: rapid.Uint64Range(128, 1<<20).Draw(t, "MiB"), Platform: p}
	for range rapid.IntRange(1, 3).Draw(t, "disks") {
		m.Disks = append(m.Disks, &driverv1.Volume{
			SizeBytes: rapid.Uint64Range(1, 1<<32).Draw(t, "sectors") * 512, Allocation: driverv1.Allocation(rapid.Int32Range(0, 2).Draw(t, "allocation")),
		})
	}
	for i := range rapid.IntRange(0, 3).Draw(t, "nics") {
		nic := &driverv1.Nic{Mac: fmt.Sprintf("00:50:56:00:00:%02x", i), Model: rapid.SampledFrom([]string{"", "virtio", "vmxnet3", "e1000", "odd"}).Draw(t, "model")}
		switch name := rapid.SampledFrom([]string{"lan", "LAN", "lan-192.0.2.0/24", "ü"}).Draw(t, "network"); {
		case either("unplugged"):
		case either("plain"):
			nic.Network = &driverv1.Network{Existing: name}
		case vSphere:
			nic.Network = &driverv1.Network{Existing: name, PortGroup: &driverv1.PortGroup{SwitchName: "dvs"}}
		default:
			nic.Network = &driverv1.Network{Bridge: name}
		}
		m.Nics = append(m.Nics, nic)
	}
	name := rapid.OneOf(rapid.SampledFrom([]string{"web", "Web", "web.", "<&%/>"}), rapid.StringN(0, 100, -1)).Draw(t, "name")
	return &driverv1.Found{Id: fmt.Sprint("vm-", id), Name: name, Machine: m}
}

func TestTheObjectsOfAnAdoptedVMAskForNoChange(t *testing.T) {
	check.Seeded(t, 1)
	rapid.Check(t, func(t *rapid.T) {
		provider := &api.Provider{Spec: api.ProviderSpec{Type: rapid.SampledFrom([]api.ProviderType{"libvirt", "vsphere"}).Draw(t, "type")}}
		provider.Namespace, provider.Name = "ns", "p"
		var found []*driverv1.Found
		for i := range 3 {
			found = append(found, anyVM(t, i, provider.Spec.Type == "vsphere"))
		}
		plan := adoption.Describe(provider, found, adoption.Filter{}, nil, nil)
		check.Equal(t, len(plan.VMs), len(found))
		names := map[string]bool{}
		for _, obj := range plan.Objects() {
			name := fmt.Sprintf("%T %s", obj, obj.GetName())
			check.That(t, !names[name] && len(validation.IsDNS1123Subdomain(obj.GetName())) == 0, "the name of %s is taken or wrong", name)
			names[name] = true
		}
		for _, vm := range plan.VMs {
			f := found[slices.IndexFunc(found, func(f *driverv1.Found) bool { return f.GetId() == adoption.ClaimOf(vm) })]
			check.That(t, adoption.HasName(vm, f) && vm.Spec.DeletionPolicy == api.DeletionPolicyOrphan, "the object is %v", vm)
			in := machine.Inputs{VM: vm, Owner: &driverv1.Owner{Id: "id"}, Adopted: f.GetMachine(), Networks: map[string]*machine.Network{}}
			for _, class := range plan.Classes {
				if vm.Spec.ClassRef != nil && vm.Spec.ClassRef.Name == class.Name {
					in.Class = class
				}
			}
			for _, object := range plan.Networks {
				network, refusals := machine.ResolveNetwork(machine.NetworkInputs{Object: object, For: provider.Spec.Type})
				check.OK(t, refusals.Err())
				in.Networks[network.Name()] = network
			}
			in.Adopted = check.Must(machine.Resolve(in))(t).AsFound(f.GetMachine(), provider.Spec.Type)
			check.That(t, len(in.Adopted.GetDisks()) == len(f.GetMachine().GetDisks()) && len(in.Adopted.GetNics()) == len(f.GetMachine().GetNics()), "devices are left out of %v", in.Adopted)
			check.Equal(t, check.Must(machine.Resolve(in))(t).Changes(), nil)
		}
		check.Equal(t, adoption.Describe(provider, found, adoption.Filter{}, plan.VMs, nil).Objects(), nil)
	})
}

func TestAFilterChoosesOrSaysWhyNot(t *testing.T) {
	vm := func(name string, power driverv1.Power, cpus uint32, memory uint64) *driverv1.Found {
		return &driverv1.Found{Id: name, Name: name, Power: power, Machine: &driverv1.Machine{Cpus: cpus, MemoryMib: memory, Disks: []*driverv1.Volume{{}}}}
	}
	found := []*driverv1.Found{vm("big", driverv1.Power_POWER_ON, 8, 8192), vm("small", driverv1.Power_POWER_OFF, 1, 512)}
	for text, want := range map[string][]string{
		" ": {"big", "small"}, `{"namePattern": "^s"}`: {"small"}, `{"powerState": "on"}`: {"big"}, `{"minCPU": 2}`: {"big"}, `{"maxCPU": 1}`: {"small"},
		`{"minMemoryMiB": 513}`: {"big"}, `{"maxMemoryMiB": 512}`: {"small"},
	} {
		var got []string
		for _, vm := range adoption.Describe(&api.Provider{}, found, check.Must(adoption.ParseFilter(text))(t), nil, nil).VMs {
			got = append(got, vm.Name)
		}
		check.Equal(t, got, want)
	}
	for text, cause := range map[string]string{"^prod": "invalid character", `{"name": "a"}`: `"name"`, `{"namePattern": "("}`: "missing closing", `{"powerState": "up"}`: "On or Off", "{} {}": "more"} {
		check.Fails(t, check.Err(adoption.ParseFilter(text)), api.AnnotationAdoptFilter, cause)
	}
}
