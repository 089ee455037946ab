package vsphere

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vmware/govmomi/vim25/types"
	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/blueprint"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	"github.com/drover-vm/drover/internal/driver/vsphere/record"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Discover implements driver.Adoption.
func (d *Driver) Discover(ctx context.Context, id string) (found []*driverv1.Found, _ error) {
	l, err := d.linked(ctx)
	if err != nil {
		return nil, err
	}
	vms := []*inventory.VM{l.VM(id)}
	if id == "" {
		vms = l.VMs()
	}
	byRef := map[inventory.Ref]*driverv1.Found{}
	for _, vm := range vms {
		if vm != nil && vm.Owner == nil && !vm.Template && vm.Made == nil {
			power, _ := powerOf(vm)
			found = append(found, &driverv1.Found{Id: vm.Ref.Value, Name: vm.Name, Power: power, Machine: asItIs(l.Site(), vm), Obstacle: obstacle(vm)})
			byRef[vm.Ref] = found[len(found)-1]
		}
	}
	if id != "" {
		return found, nil
	}
	return found, d.surveyAll(ctx, l, byRef)
}

func obstacle(vm *inventory.VM) string {
	switch err := usable([]*inventory.VM{vm}); {
	case err != nil:
		return err.Error()
	case vm.ManagedBy != "":
		return fmt.Sprintf("the extension %.100s manages it", vm.ManagedBy)
	case len(blueprint.Disks(vm.Devices)) == 0:
		return "it has no disk"
	}
	return ""
}

func cardsOf(vm *inventory.VM) (cards []types.BaseVirtualEthernetCard) {
	for _, device := range vm.Devices {
		if card, ok := device.(types.BaseVirtualEthernetCard); ok {
			cards = append(cards, card)
		}
	}
	slices.SortFunc(cards, func(a, b types.BaseVirtualEthernetCard) int {
		return int(a.GetVirtualEthernetCard().Key - b.GetVirtualEthernetCard().Key)
	})
	return cards
}

func allocationOf(disk *types.VirtualDisk) driverv1.Allocation {
	switch backing, _ := disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo); {
	case backing == nil || backing.ThinProvisioned != nil && *backing.ThinProvisioned:
		return driverv1.Allocation_ALLOCATION_UNSPECIFIED
	case backing.EagerlyScrub != nil && *backing.EagerlyScrub:
		return driverv1.Allocation_ALLOCATION_ZEROED
	}
	return driverv1.Allocation_ALLOCATION_RESERVED
}

func asItIs(site inventory.Site, vm *inventory.VM) *driverv1.Machine {
	m := &driverv1.Machine{Cpus: uint32(vm.CPUs), MemoryMib: uint64(vm.MemoryMiB), Platform: blueprint.PlatformOf(vm)}
	for _, disk := range blueprint.Disks(vm.Devices) {
		m.Disks = append(m.Disks, &driverv1.Volume{SizeBytes: blueprint.Size(disk), Allocation: allocationOf(disk)})
	}
	for _, card := range cardsOf(vm) {
		nic := &driverv1.Nic{Mac: blueprint.MAC(card), Model: blueprint.NICModel(card)}
		if network := blueprint.NetworkOf(site, card); network != nil {
			nic.Network = &driverv1.Network{Existing: network.Name}
			if dvs := blueprint.SwitchOf(site, network); dvs != nil {
				nic.Network.PortGroup = &driverv1.PortGroup{SwitchName: dvs.Name}
			}
		}
		m.Nics = append(m.Nics, nic)
	}
	return m
}

// Adopt implements driver.Adoption. It writes two advanced settings, which a guest cannot read.
func (d *Driver) Adopt(ctx context.Context, id, name string, m *driverv1.Machine) (*driverv1.State, error) {
	owner := m.GetOwner()
	err := d.change(ctx, owner, "Adopt", func(ctx context.Context, l *link) error {
		if err := l.Sync(ctx); err != nil {
			return err
		}
		vm := l.VM(id)
		if vm == nil || vm.Name != name || vm.Template || vm.Made != nil {
			return driver.Errorf(driver.ErrNotFound, "vCenter has no VM with both the ID %.80q and the name %.80q", id, name)
		} else if vm.Owner != nil && !proto.Equal(vm.Owner, owner) {
			return driver.Errorf(driver.ErrNotOurs, "the VM %.80q has another owner mark", name)
		}
		switch has, err := l.find(owner); {
		case has != nil && has.Ref != vm.Ref && err == nil:
			return driver.Errorf(driver.ErrNotOurs, "the VM %.80q is already %s/%s", has.Name, owner.GetNamespace(), owner.GetName())
		case !errors.Is(err, driver.ErrNotFound):
			return err
		case !vm.Readable():
			return usable([]*inventory.VM{vm})
		}
		r, err := recordOf(vm, m)
		if err != nil {
			return err
		}
		mark := &types.OptionValue{Key: record.OwnerKey, Value: record.Mark(owner)}
		return l.reconfigure(ctx, vm, types.VirtualMachineConfigSpec{ExtraConfig: []types.BaseOptionValue{mark}}, r)
	})
	if err != nil {
		return nil, err
	}
	return d.Get(ctx, owner)
}

func recordOf(vm *inventory.VM, m *driverv1.Machine) (*record.Record, error) {
	disks, cards := blueprint.Disks(vm.Devices), cardsOf(vm)
	if why := obstacle(vm); why != "" {
		return nil, driver.Errorf(driver.ErrInvalid, "the VM %.80q cannot be adopted: %s", vm.Name, why)
	} else if len(m.GetDisks()) == 0 || len(m.GetDisks()) > len(disks) || len(m.GetNics()) > len(cards) {
		return nil, driver.Errorf(driver.ErrInvalid, "the VM %.80q has %d disks and %d NICs, and is described with %d and %d",
			vm.Name, len(disks), len(cards), len(m.GetDisks()), len(m.GetNics()))
	}
	r := (&record.Record{Wanted: driver.Sealed(m), Applied: driver.Sealed(m), Adopted: true, EFI: vm.EFI}).Clone()
	for i, v := range m.GetDisks() {
		r.Disks[v.GetId()] = record.Disk{
			Slot: blueprint.Slot(vm.Devices, disks[i]), Identity: blueprint.Identity(disks[i]),
			Allocation: v.GetAllocation(), Class: v.GetStorageClass(), Encrypted: v.GetKeyProvider() != "",
		}
	}
	for i, nic := range m.GetNics() {
		r.NICs[nic.GetName()] = blueprint.MAC(cards[i])
	}
	for _, device := range vm.Devices {
		switch device.(type) {
		case *types.VirtualDisk, types.BaseVirtualEthernetCard:
		default:
			if blueprint.Notable(device) {
				r.Inherited = append(r.Inherited, device.GetVirtualDevice().Key)
			}
		}
	}
	return r, nil
}
