package vcenter

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/simulator/esx"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

type (
	machine       = simulator.VirtualMachine
	networkObject = mo.Network
)

// plain keeps from the simulator the characters for which it adds each device twice.
var plain = strings.NewReplacer("%", "_", "/", "_", `\`, "_")

// vmAt is nil for a VM that has just been destroyed, on which no task runs.
func vmAt(ctx *simulator.Context, r ref) *machine {
	vm, _ := ctx.Map.Get(r).(*machine)
	return vm
}

func isOn(vm *machine) bool { return vm.Runtime.PowerState != types.VirtualMachinePowerStatePoweredOff }

// settle fills in the parts of a spec that vCenter merges with what a VM has, and takes its advanced settings out.
func settle(has *types.VirtualMachineConfigInfo, spec *types.VirtualMachineConfigSpec) (options []types.BaseOptionValue) {
	spec.Flags, spec.BootOptions, spec.Tools = overlay(&has.Flags, spec.Flags), overlay(has.BootOptions, spec.BootOptions), overlay(has.Tools, spec.Tools)
	spec.CpuAllocation, spec.MemoryAllocation = overlay(has.CpuAllocation, spec.CpuAllocation), overlay(has.MemoryAllocation, spec.MemoryAllocation)
	options, spec.ExtraConfig = mergeOptions(has.ExtraConfig, spec.ExtraConfig), nil
	return options
}

// make is the end of a clone or a create. base stands for the template, and is changed.
func (v *VCenter) make(ctx *simulator.Context, base *types.VirtualMachineConfigInfo, spec types.VirtualMachineConfigSpec, at types.VirtualMachineRelocateSpec) (*machine, types.BaseMethodFault) {
	folder := ctx.Map.Get(*at.Folder).(*simulator.Folder)
	if other := ctx.Map.FindByName(spec.Name, folder.ChildEntity); other != nil {
		return nil, &types.DuplicateName{Name: spec.Name, Object: other.Reference()}
	} else if at.Pool == nil || spec.MemoryMB%4 != 0 {
		return nil, &types.InvalidArgument{InvalidProperty: "spec"}
	}
	devices, fault := rearrange(ctx, base.Hardware.Device, spec.DeviceChange)
	if fault != nil {
		return nil, fault
	} else if badBootOrder(devices, spec.BootOptions) {
		return nil, &types.InvalidArgument{InvalidProperty: "configSpec.bootOptions.bootOrder"}
	}
	options, vApp := settle(base, &spec), base.VAppConfig
	if spec.VAppConfigRemoved != nil && *spec.VAppConfigRemoved {
		vApp = nil
	}
	name := spec.Name
	spec.Name, spec.DeviceChange, spec.Uuid, spec.InstanceUuid = plain.Replace(name), nil, cmp.Or(spec.Uuid, uuid.NewString()), uuid.NewString()
	slices.SortFunc(devices, func(a, b types.BaseVirtualDevice) int {
		return cmp.Compare(a.GetVirtualDevice().Key, b.GetVirtualDevice().Key)
	})
	for _, device := range devices {
		if isBuiltIn(device) {
			continue
		}
		change := &types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationAdd, Device: device}
		if disk, ok := device.(*types.VirtualDisk); ok {
			change.FileOperation = types.VirtualDeviceConfigSpecFileOperationCreate
			relocate(ctx, disk, at)
		}
		spec.DeviceChange = append(spec.DeviceChange, change)
	}
	made, fault := inner(ctx, folder.CreateVMTask(ctx, &types.CreateVM_Task{Config: spec, Pool: *at.Pool, Host: at.Host}).(*methods.CreateVM_TaskBody).Res.Returnval)
	if fault != nil {
		return nil, fault
	}
	vm := vmAt(ctx, made.(ref))
	vm.Name, vm.Config.ExtraConfig, vm.Config.VAppConfig, vm.Guest.Net = name, options, vApp, nil
	for _, top := range flatDisks(vm.Config) {
		delete(v.chains, top.FileName)
	}
	return vm, nil
}

// isBuiltIn says that the simulator gives every VM this device by itself.
func isBuiltIn(device types.BaseVirtualDevice) bool {
	devices := object.VirtualDeviceList(esx.VirtualDevice)
	same := devices.FindByKey(device.GetVirtualDevice().Key)
	return same != nil && devices.TypeName(same) == devices.TypeName(device)
}

// relocate makes a template's disk a new one, where and as the spec says.
func relocate(ctx *simulator.Context, disk *types.VirtualDisk, at types.VirtualMachineRelocateSpec) {
	backing := disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo)
	if strings.HasSuffix(backing.FileName, ".vmdk") {
		backing.FileName, backing.Uuid, backing.Parent = "", "", nil
	}
	for _, locator := range at.Disk {
		if locator.DiskId != disk.Key {
			continue
		}
		if locator.Datastore != *at.Datastore {
			backing.FileName = "[" + ctx.Map.Get(locator.Datastore).(*simulator.Datastore).Name + "]"
		}
		if asked, ok := locator.DiskBackingInfo.(*types.VirtualDiskFlatVer2BackingInfo); ok {
			backing.ThinProvisioned, backing.EagerlyScrub = asked.ThinProvisioned, asked.EagerlyScrub
		}
	}
}

func (e *extras) CreateVMTask(ctx *simulator.Context, req *types.CreateVM_Task) soap.HasFault {
	task := e.task(ctx, req.This, "CreateVM_Task", "createVm", func() (any, types.BaseMethodFault) {
		base := &types.VirtualMachineConfigInfo{Hardware: types.VirtualHardware{Device: deepCopy(esx.VirtualDevice)}}
		vm, fault := e.make(ctx, base, req.Config, types.VirtualMachineRelocateSpec{Folder: &req.This, Pool: &req.Pool, Host: req.Host})
		if fault != nil {
			return nil, fault
		}
		return vm.Self, nil
	})
	return &methods.CreateVM_TaskBody{Res: &types.CreateVM_TaskResponse{Returnval: task}}
}

func (e *extras) ReconfigVMTask(ctx *simulator.Context, req *types.ReconfigVM_Task) soap.HasFault {
	task := e.task(ctx, req.This, "ReconfigVM_Task", "reconfigure", func() (any, types.BaseMethodFault) {
		vm, spec := vmAt(ctx, req.This), &req.Spec
		before, reported := deepCopy(vm.Config), deepCopy(vm.Guest.Net)
		devices, fault := rearrange(ctx, before.Hardware.Device, spec.DeviceChange)
		switch {
		case spec.ChangeVersion != "" && spec.ChangeVersion != before.ChangeVersion:
			return nil, &types.ConcurrentAccess{}
		case fault != nil:
			return nil, fault
		case spec.MemoryMB%4 != 0 || badBootOrder(devices, spec.BootOptions):
			return nil, &types.InvalidArgument{InvalidProperty: "configSpec"}
		case grows(fixedDisks(vm), spec):
			return nil, &types.InvalidDeviceOperation{}
		case isOn(vm) && coldOnly(before, spec):
			return nil, &types.InvalidPowerState{ExistingState: vm.Runtime.PowerState}
		}
		options := before.ExtraConfig
		if !before.Template {
			options = settle(before, spec)
		}
		// The simulator would take a delta's size from its parent's first descriptor, and knows no chain by its file.
		for _, top := range flatDisks(before) {
			e.chains[top.FileName] = top
		}
		for _, change := range spec.DeviceChange {
			if top, ok := change.GetVirtualDeviceConfigSpec().Device.GetVirtualDevice().Backing.(*flat); ok {
				top.Parent = nil
			}
		}
		if _, fault = inner(ctx, vm.ReconfigVMTask(ctx, req).(*methods.ReconfigVM_TaskBody).Res.Returnval); fault != nil {
			vm.Config, options = before, before.ExtraConfig
		}
		vm.Config.ExtraConfig, vm.Guest.Net = options, reported
		for _, top := range flatDisks(vm.Config) {
			if known := e.chains[top.FileName]; known != nil {
				top.Parent, top.Uuid = deepCopy(known.Parent), known.Uuid
			}
			delete(e.chains, top.FileName)
		}
		e.layOut(ctx, vm)
		return nil, fault
	})
	return &methods.ReconfigVM_TaskBody{Res: &types.ReconfigVM_TaskResponse{Returnval: task}}
}

func (e *extras) UpgradeVMTask(ctx *simulator.Context, req *types.UpgradeVM_Task) soap.HasFault {
	task := e.task(ctx, req.This, "UpgradeVM_Task", "upgradeVirtualHardware", func() (any, types.BaseMethodFault) {
		vm := vmAt(ctx, req.This)
		if version, err := types.ParseHardwareVersion(req.Version); err != nil || version > types.VMX21 || isOn(vm) {
			return nil, &types.NotSupported{}
		}
		vm.Config.Version, vm.Config.ChangeVersion = req.Version, fmt.Sprint(time.Now().UnixNano())
		return nil, nil
	})
	return &methods.UpgradeVM_TaskBody{Res: &types.UpgradeVM_TaskResponse{Returnval: task}}
}

func (e *extras) MarkAsTemplate(ctx *simulator.Context, req *types.MarkAsTemplate) soap.HasFault {
	e.world.Lock()
	defer e.world.Unlock()
	defer e.touch(req.This)
	return vmAt(ctx, req.This).MarkAsTemplate(req)
}

func (e *extras) MarkAsVirtualMachine(ctx *simulator.Context, req *types.MarkAsVirtualMachine) soap.HasFault {
	e.world.Lock()
	defer e.world.Unlock()
	defer e.touch(req.This)
	vm := vmAt(ctx, req.This)
	vm.Config.Template, vm.Summary.Config.Template, vm.ResourcePool = false, false, &req.Pool
	return &methods.MarkAsVirtualMachineBody{Res: &types.MarkAsVirtualMachineResponse{}}
}

// UnregisterVM is the simulator's, which tells of a removal before it has made it.
func (e *extras) UnregisterVM(ctx *simulator.Context, req *types.UnregisterVM) soap.HasFault {
	e.world.Lock()
	defer e.world.Unlock()
	return vmAt(ctx, req.This).UnregisterVM(ctx, req)
}

func (e *extras) DestroyTask(ctx *simulator.Context, req *types.Destroy_Task) soap.HasFault {
	task := e.task(ctx, req.This, "Destroy_Task", "destroy", func() (any, types.BaseMethodFault) {
		if req.This.Type != "VirtualMachine" {
			return nil, e.destroyGroup(ctx, req)
		}
		return nil, e.destroy(ctx, vmAt(ctx, req.This))
	})
	return &methods.Destroy_TaskBody{Res: &types.Destroy_TaskResponse{Returnval: task}}
}

// destroy takes every disk that is attached or in a snapshot, wherever it is, with the parents beside it, even those
// of other VMs. It leaves the other files in the VM's directory. The simulator does the opposite.
func (v *VCenter) destroy(ctx *simulator.Context, vm *machine) types.BaseMethodFault {
	if fault := vm.UnregisterVM(ctx, &types.UnregisterVM{This: vm.Self}).Fault(); fault != nil {
		return fault.VimFault().(types.BaseMethodFault)
	}
	vmx := v.localPath(vm.Config.Files.VmPathName)
	files := []string{vmx, strings.TrimSuffix(vmx, ".vmx") + ".nvram", filepath.Join(filepath.Dir(vmx), "vmware.log")}
	configs := configsOf(ctx, vm)
	for _, n := range nodes(vm) {
		files = append(files, v.localPath(stateFile(vm, n.Snapshot)))
		ctx.Map.Remove(ctx, n.Snapshot)
	}
	vm.Config.Hardware.Device, vm.Snapshot, configs[0] = nil, nil, deepCopy(vm.Config)
	for _, config := range configs {
		v.discardUnused(ctx, vm, config)
	}
	for _, disk := range object.VirtualDeviceList(configs[0].Hardware.Device).SelectByType((*types.VirtualDisk)(nil)) {
		v.removeDisk(fileOf(disk))
	}
	for _, file := range files {
		_ = os.Remove(file)
		_ = os.Remove(filepath.Dir(file))
	}
	return nil
}

func fileOf(device types.BaseVirtualDevice) string {
	return device.GetVirtualDevice().Backing.(types.BaseVirtualDeviceFileBackingInfo).GetVirtualDeviceFileBackingInfo().FileName
}

// ImportVApp is the simulator's, kept apart from all other changes: it locks the pool and then the folder, and a create
// locks them the other way round.
func (e *extras) ImportVApp(ctx *simulator.Context, req *types.ImportVApp) (res soap.HasFault) {
	if spec, ok := req.Spec.(*types.VirtualMachineImportSpec); ok {
		spec.ConfigSpec.ExtraConfig = mergeOptions(nil, spec.ConfigSpec.ExtraConfig)
	}
	e.world.Lock()
	defer e.world.Unlock()
	pool, ok := ctx.Map.Get(req.This).(*simulator.ResourcePool)
	if !ok {
		return &methods.ImportVAppBody{Fault_: simulator.Fault("", &types.ManagedObjectNotFound{Obj: req.This})}
	}
	ctx.WithLock(pool, func() { res = pool.ImportVApp(ctx, req) })
	// Its task has the pool until it ends.
	ctx.Map.WithLock(&simulator.Context{}, pool, func() {})
	return res
}

// HttpNfcLeaseAbort removes what was being imported, as vCenter does.
func (e *extras) HttpNfcLeaseAbort(ctx *simulator.Context, req *types.HttpNfcLeaseAbort) soap.HasFault { //nolint:revive // The API names it.
	e.world.Lock()
	defer e.world.Unlock()
	lease := ctx.Session.Get(req.This).(*simulator.HttpNfcLease)
	if _, exporting := e.exports[req.This.Value]; exporting {
		delete(e.exports, req.This.Value)
	} else if lease.Info != nil && vmAt(ctx, lease.Info.Entity) != nil {
		e.destroy(ctx, vmAt(ctx, lease.Info.Entity))
	}
	return lease.HttpNfcLeaseAbort(ctx, req)
}
