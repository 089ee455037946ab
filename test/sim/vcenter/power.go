package vcenter

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
	"go.yaml.in/yaml/v3"
)

func (e *extras) PowerOnVMTask(ctx *simulator.Context, req *types.PowerOnVM_Task) soap.HasFault {
	task := e.task(ctx, req.This, "PowerOnVM_Task", "powerOn", func() (any, types.BaseMethodFault) { return nil, e.setPower(ctx, vmAt(ctx, req.This), true) })
	return &methods.PowerOnVM_TaskBody{Res: &types.PowerOnVM_TaskResponse{Returnval: task}}
}

func (e *extras) PowerOffVMTask(ctx *simulator.Context, req *types.PowerOffVM_Task) soap.HasFault {
	task := e.task(ctx, req.This, "PowerOffVM_Task", "powerOff", func() (any, types.BaseMethodFault) { return nil, e.setPower(ctx, vmAt(ctx, req.This), false) })
	return &methods.PowerOffVM_TaskBody{Res: &types.PowerOffVM_TaskResponse{Returnval: task}}
}

func (e *extras) ShutdownGuest(ctx *simulator.Context, req *types.ShutdownGuest) soap.HasFault {
	e.world.Lock()
	defer e.world.Unlock()
	vm := vmAt(ctx, req.This)
	if !isOn(vm) {
		return &methods.ShutdownGuestBody{Fault_: simulator.Fault("", &types.InvalidPowerState{ExistingState: vm.Runtime.PowerState})}
	} else if !hasTools(vm) {
		return &methods.ShutdownGuestBody{Fault_: simulator.Fault("", &types.ToolsUnavailable{})}
	}
	e.later(vm, func() { e.setPower(ctx, vm, false) })
	return &methods.ShutdownGuestBody{Res: &types.ShutdownGuestResponse{}}
}

// later is for what a guest does by itself, unless it has lost its power by then.
func (v *VCenter) later(vm *machine, do func()) {
	boot := vm.Runtime.BootTime
	v.work.Go(func() {
		v.world.Lock()
		defer v.world.Unlock()
		if vm.Runtime.BootTime == boot {
			do()
			v.touch(vm.Self)
		}
	})
}

func hasTools(vm *machine) bool {
	return vm.Guest.ToolsRunningStatus == string(types.VirtualMachineToolsRunningStatusGuestToolsRunning)
}

func (v *VCenter) setPower(ctx *simulator.Context, vm *machine, on bool) (fault types.BaseMethodFault) {
	resumed := isOn(vm)
	switch {
	case vm.Config.Template:
		return &types.NotSupported{}
	case on:
		_, fault = inner(ctx, vm.PowerOnVMTask(ctx, &types.PowerOnVM_Task{This: vm.Self}).(*methods.PowerOnVM_TaskBody).Res.Returnval)
	default:
		_, fault = inner(ctx, vm.PowerOffVMTask(ctx, &types.PowerOffVM_Task{This: vm.Self}).(*methods.PowerOffVM_TaskBody).Res.Returnval)
	}
	if fault != nil || on && resumed {
		return fault
	}
	vm.Runtime.BootTime, vm.Guest.Net, vm.Guest.ToolsRunningStatus = nil, nil, string(types.VirtualMachineToolsRunningStatusGuestToolsNotRunning)
	if on {
		vm.Runtime.BootTime = new(time.Now())
		v.later(vm, func() { boot(vm) })
	}
	return nil
}

// boot reports Tools, and on each NIC the addresses that cloud-init was given or else one from 198.18.0.0/15, which is
// set aside for tests. Like a real guest it also has addresses that are of no use.
func boot(vm *machine) {
	given := givenAddresses(vm)
	vm.Guest.ToolsRunningStatus = string(types.VirtualMachineToolsRunningStatusGuestToolsRunning)
	vm.Guest.GuestFamily = string(types.VirtualMachineGuestOsFamilyLinuxGuest)
	if strings.HasPrefix(vm.Config.GuestId, "win") {
		vm.Guest.GuestFamily = string(types.VirtualMachineGuestOsFamilyWindowsGuest)
	}
	vm.Guest.Net = []types.GuestNicInfo{{MacAddress: "02:42:00:00:00:01", IpAddress: []string{"198.19.255.1"}, DeviceConfigId: -1}}
	for i, device := range object.VirtualDeviceList(vm.Config.Hardware.Device).SelectByType((*types.VirtualEthernetCard)(nil)) {
		card := device.(types.BaseVirtualEthernetCard).GetVirtualEthernetCard()
		addresses := given[card.MacAddress]
		if len(addresses) == 0 {
			addresses = []string{leased(vm, i)}
		}
		config := &types.NetIpConfigInfo{IpAddress: []types.NetIpConfigInfoIpAddress{{IpAddress: "fe80::1", PrefixLength: 64}, {IpAddress: addresses[0], PrefixLength: 16}}}
		vm.Guest.Net = append(vm.Guest.Net, types.GuestNicInfo{
			IpConfig:   config,
			MacAddress: card.MacAddress, IpAddress: append([]string{"fe80::1"}, addresses...), Connected: true, DeviceConfigId: card.Key,
		})
	}
}

func leased(vm *machine, nic int) string {
	number, _ := strconv.Atoi(strings.TrimPrefix(vm.Self.Value, "vm-"))
	n := (number*4 + nic) % (250 * 250)
	return fmt.Sprintf("198.18.%d.%d", n/250, n%250+2)
}

// StopTools ends VMware Tools in a guest.
func (o Operator) StopTools(id string) {
	o.must(ref{}, Edit(o.v, id, func(vm *machine) {
		vm.Guest.ToolsRunningStatus = string(types.VirtualMachineToolsRunningStatusGuestToolsNotRunning)
	}))
}

// givenAddresses reads guestinfo as cloud-init's VMware source does, and returns the addresses by MAC.
func givenAddresses(vm *machine) map[string][]string {
	decode := func(text string, into any) {
		data, _ := base64.StdEncoding.DecodeString(text)
		_ = yaml.Unmarshal(data, into)
	}
	var (
		metadata struct{ Network string }
		network  struct {
			Ethernets map[string]struct {
				Match     struct{ MACAddress string }
				Addresses []string
			}
		}
	)
	decode(object.OptionValueList(vm.Config.ExtraConfig).StringMap()["guestinfo.metadata"], &metadata)
	decode(metadata.Network, &network)
	given := map[string][]string{}
	for _, nic := range network.Ethernets {
		for _, address := range nic.Addresses {
			address, _, _ = strings.Cut(address, "/")
			given[nic.Match.MACAddress] = append(given[nic.Match.MACAddress], address)
		}
	}
	return given
}

// RelocateVMTask is vMotion.
func (e *extras) RelocateVMTask(ctx *simulator.Context, req *types.RelocateVM_Task) soap.HasFault {
	task := e.task(ctx, req.This, "RelocateVM_Task", "relocate", func() (any, types.BaseMethodFault) {
		defer e.touch(req.This)
		return inner(ctx, vmAt(ctx, req.This).RelocateVMTask(ctx, req).(*methods.RelocateVM_TaskBody).Res.Returnval)
	})
	return &methods.RelocateVM_TaskBody{Res: &types.RelocateVM_TaskResponse{Returnval: task}}
}

// Autostart has a VM start with its host. Its result says whether it still would.
func (o Operator) Autostart(id string) (starts func() bool) {
	config := &types.HostAutoStartManagerConfig{PowerInfo: []types.AutoStartPowerInfo{{Key: ref{Type: "VirtualMachine", Value: id}, StartAction: "powerOn"}}}
	o.must(ref{}, Edit(o.v, id, func(vm *machine) {
		host := o.v.registry().Get(*vm.Runtime.Host).(*simulator.HostSystem)
		o.v.autostart, host.Config.AutoStart, host.ConfigManager.AutoStartManager = config, config, &extrasRef
	}))
	return func() bool {
		o.v.world.Lock()
		defer o.v.world.Unlock()
		return config.PowerInfo[0].StartAction != "none"
	}
}

func (e *extras) ReconfigureAutostart(req *types.ReconfigureAutostart) soap.HasFault {
	e.world.Lock()
	defer e.world.Unlock()
	e.autostart.PowerInfo = req.Spec.PowerInfo
	return &methods.ReconfigureAutostartBody{Res: &types.ReconfigureAutostartResponse{}}
}
