package blueprint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"
	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// fork shapes an instant clone, of which vCenter changes only the NICs and the advanced settings.
func (b *builder) fork(spec *driverv1.CloneSpec, from Origin) {
	why := cmp.Or(from.NotInstant, whyNoFork(spec, from))
	if b.RefuseIf(why != "", "kind", "%s", why); b.refused() {
		return
	}
	b.at.need(func(host *entity) bool { return host.Ref == b.base.Host })
	if b.RefuseIf(len(b.at.hosts) == 0, "kind", "it is placed on another host than its source"); b.refused() {
		return
	}
	own := OwnOf(b.base)
	b.descend()
	b.spec.DeviceChange = nil
	for _, v := range b.is.GetDisks() {
		if disk := b.own.Disks[v.GetId()]; disk != nil {
			b.enter(v, disk, Size(disk))
		}
	}
	for i, nic := range b.is.GetNics() {
		card := amend(b, own.NICs[nic.GetName()].(types.BaseVirtualDevice)).(types.BaseVirtualEthernetCard).GetVirtualEthernetCard()
		card.AddressType, card.MacAddress, card.ExternalId = string(types.VirtualEthernetCardMacTypeManual), nic.GetMac(), ""
		card.Backing = b.connect(fmt.Sprintf("nics[%d].network", i), nic.GetNetwork())
		card.Connectable = &types.VirtualDeviceConnectInfo{StartConnected: true, MigrateConnect: string(types.VirtualDeviceConnectInfoMigrateConnectOpDisconnect)}
		b.set(fmt.Sprintf("ethernet%d.checkMACAddress", card.Key-firstNICKey), "FALSE")
		b.Record.NICs[nic.GetName()] = nic.GetMac()
	}
}

func whyNoFork(spec *driverv1.CloneSpec, from Origin) string {
	vm := from.VM
	switch {
	case vm == nil || vm.Power != types.VirtualMachinePowerStatePoweredOn || vm.Question != "":
		return "its source is not a running VM"
	case vm.Windows || vm.Record.Wanted.GetWindows() || spec.GetSysprep() != nil:
		return "a Windows guest gets a new identity only by booting"
	case !vm.Tools:
		return "VMware Tools are not running in its source"
	case spec.GetLogin() == nil:
		return "its guest gets a new identity through VMware Tools, which need the source's spec.guestSecretRef"
	}
	own := OwnOf(vm)
	if len(own.Foreign) > 0 || len(own.GPUs) > 0 || PlatformOf(vm).GetTpm() != "" {
		return "its source has a vGPU, a TPM or a device that was added in vCenter"
	} else if fields := otherHardware(vm, own, spec.GetMachine()); len(fields) > 0 {
		return "its source has other hardware: " + strings.Join(fields, ", ")
	}
	return cmp.Or(WhyNoSnapshot(vm), WhyNoDelta(vm))
}

// otherHardware lists where m asks for something else than a VM runs with.
func otherHardware(vm *inventory.VM, own Own, m *driverv1.Machine) []string {
	applied := vm.Record.Applied
	has := proto.CloneOf(applied)
	has.Cpus, has.MemoryMib, has.Disks, has.Nics, has.CloudInit = uint32(vm.CPUs), uint64(vm.MemoryMiB), m.GetDisks(), m.GetNics(), m.GetCloudInit()
	fields := RestartFields(has, m)
	if len(applied.GetDisks()) != len(m.GetDisks()) || slices.ContainsFunc(m.GetDisks(), func(v *driverv1.Volume) bool {
		was := driver.Named(applied.GetDisks(), (*driverv1.Volume).GetName, v.GetName())
		return own.Disks[was.GetId()] == nil || !sameSeat(was, v) || was.GetMedium() != v.GetMedium() || was.GetStorageClass() != v.GetStorageClass()
	}) {
		fields = append(fields, "disks")
	}
	if len(own.NICs) != len(m.GetNics()) || slices.ContainsFunc(m.GetNics(), func(nic *driverv1.Nic) bool {
		was := nicOf(applied, nic.GetName())
		return own.NICs[nic.GetName()] == nil || was.GetModel() != nic.GetModel() || was.GetPciSlot() != nic.GetPciSlot()
	}) {
		fields = append(fields, "nics")
	}
	return fields
}

// InstantSpec is the request for an instant clone. config is the Blueprint's, with its Record.
func (b *Blueprint) InstantSpec(name string, config types.VirtualMachineConfigSpec) types.VirtualMachineInstantCloneSpec {
	at := b.Clone.Location
	return types.VirtualMachineInstantCloneSpec{
		Name: name, Config: config.ExtraConfig,
		// Without one it would have its source's.
		BiosUuid: driver.SystemUUID(b.Record.Wanted.GetOwner()).String(),
		Location: types.VirtualMachineRelocateSpec{Folder: at.Folder, Pool: at.Pool, Datastore: at.Datastore, DeviceChange: config.DeviceChange},
	}
}

// Plugged returns the changes that connect a running VM's NICs.
func Plugged(vm *inventory.VM) []types.BaseVirtualDeviceConfigSpec {
	b, own := newBuilder(World{}, vm, nil, nil), OwnOf(vm)
	for _, nic := range vm.Record.Applied.GetNics() {
		if card, ok := own.NICs[nic.GetName()].(types.BaseVirtualDevice); ok {
			amend(b, card).GetVirtualDevice().Connectable = &types.VirtualDeviceConnectInfo{StartConnected: true, AllowGuestControl: true, Connected: true}
		}
	}
	return b.spec.DeviceChange
}
