package vcenter

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/test/check"
)

// Operator works on the VCenter behind a driver's back, as drivertest.Operator says. An id is a managed object ID.
type Operator struct {
	v *VCenter
	t check.T
}

// Operator returns one whose failures are t's.
func (v *VCenter) Operator(t check.T) Operator { return Operator{v, t} }

func (o Operator) must(made ref, err error) string {
	o.t.Helper()
	if err != nil {
		o.t.Fatalf("the operator failed: %v", err)
	}
	return made.Value
}

// VM is for any call of govmomi's.
func (o Operator) VM(id string) *object.VirtualMachine {
	return object.NewVirtualMachine(o.v.Client.Client, ref{Type: "VirtualMachine", Value: id})
}

// Create is VCenter.CreateVM.
func (o Operator) Create(name string) string {
	o.t.Helper()
	return o.must(o.v.CreateVM(name))
}

// Populate makes VMs from app-000 on that run, each with data of its own.
func (o Operator) Populate(count int) (ids []string) {
	for i := range count {
		id := o.Create(fmt.Sprintf("app-%03d", i))
		o.Fill(id, 0, byte(1+i%255), i<<16, 1<<20)
		o.SetPower(id, true)
		ids = append(ids, id)
	}
	return ids
}

// Copy clones a VM, with its advanced settings.
func (o Operator) Copy(id, name string) string {
	spec := types.VirtualMachineCloneSpec{Location: types.VirtualMachineRelocateSpec{Pool: new(o.v.site.pool.Reference())}}
	return o.must(finished(o.VM(id).Clone(context.Background(), o.v.site.folders.VmFolder, escaper.Replace(name), spec)))
}

// Rename leaves the VM's files as they are.
func (o Operator) Rename(id, name string) {
	o.must(finished(o.VM(id).Rename(context.Background(), escaper.Replace(name))))
}

// SetPower does not ask the guest.
func (o Operator) SetPower(id string, on bool) {
	if on {
		o.must(finished(o.VM(id).PowerOn(context.Background())))
	} else {
		o.must(finished(o.VM(id).PowerOff(context.Background())))
	}
}

// Remove unregisters a VM.
func (o Operator) Remove(id string) { o.must(ref{}, o.VM(id).Unregister(context.Background())) }

// Reconfigure changes a VM.
func (o Operator) Reconfigure(id string, spec types.VirtualMachineConfigSpec) {
	o.must(finished(o.VM(id).Reconfigure(context.Background(), spec)))
}

// Config returns a copy of a VM's configuration, or nil if there is no such VM.
func (o Operator) Config(id string) (config *types.VirtualMachineConfigInfo) {
	_ = Edit(o.v, id, func(vm *machine) { config = deepCopy(vm.Config) })
	return config
}

// AttachDisk adds a new disk in the VM's own directory, in the first slot that is free.
func (o Operator) AttachDisk(id string) (exists func() bool) {
	devices := object.VirtualDeviceList(o.Config(id).Hardware.Device)
	controller, disk := devices.PickController((*types.VirtualSCSIController)(nil)), newDisk(0, 0)
	devices.AssignController(disk, controller)
	o.Reconfigure(id, types.VirtualMachineConfigSpec{DeviceChange: []types.BaseVirtualDeviceConfigSpec{&types.VirtualDeviceConfigSpec{
		Operation: types.VirtualDeviceConfigSpecOperationAdd, FileOperation: types.VirtualDeviceConfigSpecFileOperationCreate, Device: disk,
	}}})
	devices = o.Config(id).Hardware.Device
	file := fileOf(devices[len(devices)-1])
	return func() bool { return o.v.Exists(file) }
}

// Hardware describes a VM's power and all its configuration but Drover's own settings.
func (o Operator) Hardware(id string) (text string) {
	_ = Edit(o.v, id, func(vm *machine) {
		config := deepCopy(vm.Config)
		config.ChangeVersion, config.Modified = "", *config.CreateDate
		config.ExtraConfig = slices.DeleteFunc(config.ExtraConfig, func(o types.BaseOptionValue) bool { return strings.HasPrefix(o.GetOptionValue().Key, "drover.") })
		data, _ := json.Marshal([]any{vm.Name, vm.Runtime.PowerState, vm.Runtime.BootTime, config})
		text = string(data)
	})
	return text
}

// Leftovers names each VM, each port group that Drover has made, and each file that is not a template's.
func (o Operator) Leftovers() (left []string) {
	v := o.v
	v.world.Lock()
	defer v.world.Unlock()
	templates := map[string]bool{}
	for lease := range v.exports {
		left = append(left, "lease "+lease)
	}
	for _, e := range v.registry().All("") {
		switch e := e.(type) {
		case *machine:
			if templates[filepath.Dir(v.localPath(e.Config.Files.VmPathName))] = e.Config.Template; !e.Config.Template {
				left = append(left, "VM "+e.Name)
			}
		case *networkObject:
			if len(e.CustomValue) > 0 {
				left = append(left, "port group "+e.Name)
			}
		case *simulator.DistributedVirtualPortgroup:
			if strings.Contains(e.Config.Description, "Drover") {
				left = append(left, "port group "+e.Name)
			}
		}
	}
	o.must(ref{}, filepath.WalkDir(filepath.Join(v.dir, "datastores"), func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !templates[filepath.Dir(file)] {
			left = append(left, strings.TrimPrefix(file, v.dir))
		}
		return err
	}))
	slices.Sort(left)
	return left
}

// Clear removes every VM and every file that is not a template's, so that another test can have the VCenter.
func (o Operator) Clear() {
	for _, e := range o.v.registry().All("VirtualMachine") {
		if vm := e.(*machine); !vm.Config.Template {
			if isOn(vm) {
				o.SetPower(vm.Self.Value, false)
			}
			o.must(finished(o.VM(vm.Self.Value).Destroy(context.Background())))
		}
	}
	for _, file := range o.Leftovers() {
		if strings.HasPrefix(file, "/") {
			_ = os.RemoveAll(filepath.Dir(o.v.dir + file))
		}
	}
}
