package inventory

import (
	"testing"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/record"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func update(kind types.ObjectUpdateKind, ref Ref, properties map[string]any) []types.ObjectUpdate {
	u := types.ObjectUpdate{Kind: kind, Obj: ref}
	for name, value := range properties {
		u.ChangeSet = append(u.ChangeSet, types.PropertyChange{Name: name, Val: value})
	}
	return []types.ObjectUpdate{u}
}

func TestAMarkOutlastsUnreadableFilesAndANewWatch(t *testing.T) {
	var c Cache
	owner, ref := &driverv1.Owner{Id: "id", Namespace: "a", Name: "vm"}, Ref{Type: vmType, Value: "vm-1"}
	unmarked := marked(owner)
	unmarked["config.extraConfig"] = types.ArrayOfOptionValue{}
	c.apply(update(types.ObjectUpdateKindEnter, ref, marked(owner)), true, "me")
	c.apply(update(types.ObjectUpdateKindEnter, ref, map[string]any{"name": "renamed", "runtime.connectionState": types.VirtualMachineConnectionStateInaccessible}), true, "me")
	vms := c.InSlot(driver.Slot(owner))
	check.That(t, len(vms) == 1 && !vms[0].Readable(), "the slot has %+v", vms)

	change := c.apply(update(types.ObjectUpdateKindModify, ref, unmarked), false, "me")
	check.That(t, change.Slots[driver.Slot(owner)] && len(c.Slots()) == 0 && c.VM("vm-1") != nil, "a mark that was removed is still there, or nobody is told")
	c.apply(nil, true, "me")
	check.Equal(t, len(c.VMs()), 0)
}

func marked(owner *driverv1.Owner) map[string]any {
	return map[string]any{
		"config.changeVersion": "1", "runtime.connectionState": types.VirtualMachineConnectionStateConnected,
		"config.extraConfig": types.ArrayOfOptionValue{OptionValue: []types.BaseOptionValue{&types.OptionValue{Key: record.OwnerKey, Value: record.Mark(owner)}}},
	}
}

func TestAPropertyThatVCenterFailsToReadIsNotUnset(t *testing.T) {
	owner, ref := &driverv1.Owner{Id: "id", Namespace: "a", Name: "vm"}, Ref{Type: vmType, Value: "vm-1"}
	for _, path := range []string{"config.extraConfig", "config.hardware.device", "snapshot", "config.template"} {
		var c Cache
		properties := marked(owner)
		c.apply(update(types.ObjectUpdateKindEnter, ref, properties), true, "me")
		value := properties[path]
		delete(properties, path)
		failing := update(types.ObjectUpdateKindEnter, ref, properties)
		failing[0].MissingSet = []types.MissingProperty{{Path: path}}
		c.apply(failing, true, "me")
		c.apply(update(types.ObjectUpdateKindModify, ref, map[string]any{"config.changeVersion": "2"}), false, "me")
		vms := c.InSlot(driver.Slot(owner))
		check.That(t, len(vms) == 1 && !vms[0].Readable(), "without %s the slot has %+v", path, vms)
		c.apply(update(types.ObjectUpdateKindModify, ref, map[string]any{path: value}), false, "me")
		check.That(t, c.InSlot(driver.Slot(owner))[0].Readable(), "the VM stays unreadable once %s is back", path)
	}
}

// A library item that was made from a VM brings that VM's mark along.
func TestAnUnfinishedTemplateIsNotTheVMWhoseMarkItHas(t *testing.T) {
	var c Cache
	properties := marked(&driverv1.Owner{Id: "id", Namespace: "a", Name: "vm"})
	properties["name"], properties["config.annotation"] = "drover-image-1", record.Made{Name: "drover-image-1"}.Note()
	c.apply(update(types.ObjectUpdateKindEnter, Ref{Type: vmType, Value: "vm-1"}, properties), true, "me")
	check.Equal(t, []int{len(c.Slots()), len(c.Templates())}, []int{0, 1})
}

func TestPortsComingAndGoingAreNoChangeToTheSite(t *testing.T) {
	var c Cache
	host := Ref{Type: Host, Value: "host-1"}
	with := func(vlan int32, ports int) map[string]any {
		group := types.HostPortGroup{Spec: types.HostPortGroupSpec{Name: "lan", VlanId: vlan}, Port: make([]types.HostPortGroupPort, ports)}
		return map[string]any{"config.network.portgroup": types.ArrayOfHostPortGroup{HostPortGroup: []types.HostPortGroup{group}}}
	}
	c.apply(update(types.ObjectUpdateKindEnter, host, with(1, 1)), true, "me")
	before := c.Site()
	check.Equal(t, c.apply(update(types.ObjectUpdateKindModify, host, with(1, 2)), false, "me").Site, false)
	check.Equal(t, c.apply(update(types.ObjectUpdateKindModify, host, with(2, 2)), false, "me").Site, true)
	check.Equal(t, []int32{before[host].PortGroups[0].Spec.VlanId, c.Site()[host].PortGroups[0].Spec.VlanId}, []int32{1, 2})
}
