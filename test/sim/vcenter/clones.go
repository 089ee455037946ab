package vcenter

import (
	"cmp"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// duplicate makes a VM from a configuration. Its disks are copies, or with linked deltas on those of has.
func (v *VCenter) duplicate(ctx *simulator.Context, source *machine, has *types.VirtualMachineConfigInfo, name string, changes *types.VirtualMachineConfigSpec,
	at types.VirtualMachineRelocateSpec, linked bool,
) (*machine, types.BaseMethodFault) {
	at.Pool, at.Datastore = cmp.Or(at.Pool, source.ResourcePool), cmp.Or(at.Datastore, &source.Datastore[0])
	spec := overlay(&types.VirtualMachineConfigSpec{
		Annotation: has.Annotation, GuestId: has.GuestId, Firmware: has.Firmware, NestedHVEnabled: has.NestedHVEnabled,
		NumCPUs: has.Hardware.NumCPU, NumCoresPerSocket: has.Hardware.NumCoresPerSocket, MemoryMB: int64(has.Hardware.MemoryMB),
		CpuHotAddEnabled: has.CpuHotAddEnabled, MemoryHotAddEnabled: has.MemoryHotAddEnabled,
	}, changes)
	spec.Name, spec.Version = name, has.Version
	spec.Files = &types.VirtualMachineFileInfo{VmPathName: "[" + ctx.Map.Get(*at.Datastore).(*simulator.Datastore).Name + "]"}
	theirs, data := flatDisks(deepCopy(has)), map[int32]string{}
	for _, change := range spec.DeviceChange {
		if c := change.GetVirtualDeviceConfigSpec(); c.Operation == types.VirtualDeviceConfigSpecOperationRemove {
			delete(theirs, c.Device.GetVirtualDevice().Key)
		}
	}
	for key, top := range theirs {
		var err error
		if data[key], err = v.readChain(top); err != nil {
			return nil, &types.FileNotFound{FileFault: types.FileFault{File: top.FileName}}
		}
	}
	vm, fault := v.make(ctx, deepCopy(has), *spec, at)
	if fault != nil {
		return nil, fault
	}
	for key, ours := range flatDisks(vm.Config) {
		if top := theirs[key]; top != nil && linked {
			ours.Parent, ours.Uuid = top, top.Uuid
		} else if top != nil {
			_ = v.appendTo(ours.FileName, data[key])
		}
	}
	v.layOut(ctx, vm)
	return vm, nil
}

func (e *extras) CloneVMTask(ctx *simulator.Context, req *types.CloneVM_Task) soap.HasFault {
	task := e.task(ctx, req.This, "CloneVM_Task", "clone", func() (any, types.BaseMethodFault) {
		source, at := vmAt(ctx, req.This), req.Spec.Location
		has, linked := source.Config, at.DiskMoveType == string(types.VirtualMachineRelocateDiskMoveOptionsCreateNewChildDiskBacking)
		if r := req.Spec.Snapshot; r != nil && nodeOf(source, *r) != nil {
			has = &snapshotAt(ctx, *r).Config
		} else if r != nil || linked {
			return nil, &types.InvalidArgument{InvalidProperty: "spec.snapshot"}
		}
		if source.Snapshot != nil && grows(has.Hardware.Device, req.Spec.Config) {
			// Disks with parents cannot be expanded, though the clone's will have none.
			return nil, &types.InvalidDeviceOperation{}
		} else if fault := uncustomizable(has, req.Spec); fault != nil {
			return nil, fault
		}
		at.Folder = &req.Folder
		vm, fault := e.duplicate(ctx, source, has, req.Name, req.Spec.Config, at, linked)
		switch {
		case fault != nil:
			return nil, fault
		case req.Spec.Template:
			vm.MarkAsTemplate(&types.MarkAsTemplate{This: vm.Self})
		case req.Spec.PowerOn:
			if fault = e.nextFault("PowerOnVM_Task"); fault == nil {
				fault = e.setPower(ctx, vm, true)
			}
		}
		return vm.Self, fault
	})
	return &methods.CloneVM_TaskBody{Res: &types.CloneVM_TaskResponse{Returnval: task}}
}

// uncustomizable judges a sysprep. No guest acts on one.
func uncustomizable(has *types.VirtualMachineConfigInfo, spec types.VirtualMachineCloneSpec) types.BaseMethodFault {
	if spec.Customization == nil {
		return nil
	}
	config := cmp.Or(spec.Config, &types.VirtualMachineConfigSpec{})
	cards := len(object.VirtualDeviceList(has.Hardware.Device).SelectByType((*types.VirtualEthernetCard)(nil)))
	for _, change := range config.DeviceChange {
		if _, ok := change.GetVirtualDeviceConfigSpec().Device.(types.BaseVirtualEthernetCard); ok {
			cards += map[types.VirtualDeviceConfigSpecOperation]int{"add": 1, "remove": -1}[change.GetVirtualDeviceConfigSpec().Operation]
		}
	}
	s, ok := spec.Customization.Identity.(*types.CustomizationSysprep)
	switch guest := cmp.Or(config.GuestId, has.GuestId); {
	case !ok || !strings.HasPrefix(guest, "win"):
		return &types.UncustomizableGuest{UncustomizableGuestOS: guest}
	case cards != len(spec.Customization.NicSettingMap):
		return &types.NicSettingMismatch{NumberOfNicsInSpec: int32(len(spec.Customization.NicSettingMap)), NumberOfNicsInVM: int32(cards)}
	case s.UserData.FullName == "" || s.UserData.OrgName == "" || (s.Identification.JoinDomain == "") == (s.Identification.JoinWorkgroup == ""),
		s.GuiUnattended.AutoLogon && s.GuiUnattended.Password == nil:
		return &types.InvalidArgument{InvalidProperty: "spec.identity"}
	}
	return nil
}

// InstantCloneTask gives the source and the clone a new delta each. The clone runs on the source's host, and its guest
// believes that it is the source: it has its addresses and, unless the spec says otherwise, its UUID and connections.
func (e *extras) InstantCloneTask(ctx *simulator.Context, req *types.InstantClone_Task) soap.HasFault {
	task := e.task(ctx, req.This, "InstantClone_Task", "instantClone", func() (any, types.BaseMethodFault) {
		source, at := vmAt(ctx, req.This), req.Spec.Location
		switch {
		case source.Runtime.PowerState != types.VirtualMachinePowerStatePoweredOn:
			return nil, &types.InvalidState{}
		case at.Host != nil || at.DiskMoveType != "" || len(at.Disk) > 0 || len(at.Profile) > 0, slices.ContainsFunc(at.DeviceChange, func(change types.BaseVirtualDeviceConfigSpec) bool {
			_, isCard := change.GetVirtualDeviceConfigSpec().Device.(types.BaseVirtualEthernetCard)
			return !isCard || change.GetVirtualDeviceConfigSpec().Operation != types.VirtualDeviceConfigSpecOperationEdit
		}):
			return nil, &types.InvalidArgument{InvalidProperty: "spec.location"}
		}
		at.Folder, at.Host = cmp.Or(at.Folder, source.Parent), source.Runtime.Host
		vm, fault := e.duplicate(ctx, source, source.Config, req.Spec.Name, &types.VirtualMachineConfigSpec{DeviceChange: at.DeviceChange, ExtraConfig: req.Spec.Config}, at, true)
		if fault != nil {
			return nil, fault
		}
		e.addDeltas(source.Config)
		e.changed(ctx, source)
		if _, fault = inner(ctx, vm.PowerOnVMTask(ctx, &types.PowerOnVM_Task{This: vm.Self}).(*methods.PowerOnVM_TaskBody).Res.Returnval); fault != nil {
			return nil, fault
		}
		vm.Config.Uuid, vm.Guest = cmp.Or(req.Spec.BiosUuid, source.Config.Uuid), deepCopy(source.Guest)
		vm.Runtime.BootTime = source.Runtime.BootTime
		for _, device := range object.VirtualDeviceList(vm.Config.Hardware.Device).SelectByType((*types.VirtualEthernetCard)(nil)) {
			c := device.GetVirtualDevice().Connectable
			c.Connected, c.MigrateConnect = c.MigrateConnect != string(types.VirtualDeviceConnectInfoMigrateConnectOpDisconnect), ""
		}
		return vm.Self, nil
	})
	return &methods.InstantClone_TaskBody{Res: &types.InstantClone_TaskResponse{Returnval: task}}
}

// renew acts out the script that gives a guest a new identity, and returns its exit code. It fails, as the script
// cannot, if the guest has been on the network with the old one.
func renew(vm *machine, settings string) int32 {
	for _, device := range object.VirtualDeviceList(vm.Config.Hardware.Device).SelectByType((*types.VirtualEthernetCard)(nil)) {
		if device.GetVirtualDevice().Connectable.Connected {
			return 1
		}
	}
	vm.Guest.Net = deepCopy(vm.Guest.Net)
	at := -1
	for line := range strings.Lines(settings) {
		switch what, value, _ := strings.Cut(strings.TrimSpace(line), " "); what {
		case "hostname":
			vm.Guest.HostName = value
		case "leave":
			if at = slices.IndexFunc(vm.Guest.Net, func(nic types.GuestNicInfo) bool { return nic.MacAddress == value }); at < 0 {
				return 1
			}
			vm.Guest.Net[at].IpAddress, vm.Guest.Net[at].IpConfig = nil, nil
		case "become":
			vm.Guest.Net[at].MacAddress = value
		case "address":
			address, _, _ := strings.Cut(value, "/")
			vm.Guest.Net[at].IpAddress = append(vm.Guest.Net[at].IpAddress, address)
		case "dhcp":
			vm.Guest.Net[at].IpAddress, vm.Guest.Net[at].IpConfig = []string{leased(vm, at)}, nil
		}
	}
	return 0
}
