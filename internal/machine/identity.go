package machine

import (
	"cmp"
	"fmt"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Ancestor is the owner that a guest's MACs and keys follow from: its VM's own, or that of the first VM that it ran in.
// That is always of the VM's namespace, so nobody gets another's keys by naming it.
func Ancestor(vm *api.VirtualMachine, owner *driverv1.Owner) *driverv1.Owner {
	if origin := orZero(vm.Spec.Identity).Origin; origin != nil {
		return &driverv1.Owner{Id: origin.ID, Namespace: vm.Namespace, Name: origin.Name}
	}
	return owner
}

func instanceID(vm *api.VirtualMachine, owner *driverv1.Owner) string {
	return cmp.Or(orZero(vm.Spec.Identity).InstanceID, driver.Derive(Ancestor(vm, owner), "instance"))
}

func (b *builder) identity() {
	kept, m := orZero(b.VM.Spec.Identity), b.Machine
	if b.Adopted != nil && b.VM.Spec.Identity != nil {
		b.refusals.add(Invalid, "spec.identity", "an adopted VM has its own")
		return
	}
	m.SystemUuid, m.Unseeded, m.Windows = kept.SystemUUID, kept.Unseeded, kept.Windows
	// vSphere has no virtio, and nothing says that such a guest can drive VMware's own devices.
	m.Emulated = kept.Devices == api.DevicesEmulated || kept.Devices == api.DevicesVirtio && b.On == api.ProviderTypeVSphere
	m.Virtio = kept.Windows && kept.Devices == api.DevicesVirtio && !m.GetEmulated()
	b.from("system_uuid", "spec.identity.systemUUID")
	b.from("emulated", "spec.identity.devices")
	for i, disk := range m.GetDisks() {
		disk.Serial = string(kept.DiskSerials[cmp.Or(disk.GetName(), api.BootDiskKey)])
		b.from(fmt.Sprintf("disks[%d].serial", i), "spec.identity.diskSerials")
	}
}
