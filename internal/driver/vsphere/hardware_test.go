package vsphere_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vapi/tags"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/record"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/vcenter"
)

func (r *rig) editTemplate(edit func(*types.VirtualMachineConfigInfo)) {
	check.OK(r, vcenter.Edit(r.v, vcenter.Template, func(vm *simulator.VirtualMachine) { edit(vm.Config) }))
}

func TestThePlatformAndLimitsGoIntoTheClone(t *testing.T) {
	r := newRig(t, func(r *rig) { r.editTemplate(func(c *types.VirtualMachineConfigInfo) { c.Version = "vmx-20" }) })
	m := r.machine("vm")
	m.Cpus, m.MemoryMib = 4, 954
	m.Platform = &driverv1.Platform{
		Uefi: true, SecureBoot: true, Tpm: "2.0", Iommu: true, NestedVirtualization: true, Vbs: true, CpuHotAdd: true, MemoryHotAdd: true, HyperThreading: true,
	}
	m.Limits = &driverv1.Limits{CpuLimitMhz: 9000, CpuReservationMhz: 8000, CpuShares: 2048, MemoryLimitMib: 2048}
	m.Tuning = &driverv1.Tuning{LatencySensitivity: "high", GuestTools: "upgrade"}
	m.Gpus, m.ExtraConfig = &driverv1.Gpus{Count: 1, MemoryMib: 4096}, map[string]string{"disk.EnableUUID": "TRUE", "guestinfo.note": "a/b <&>"}
	m.BootOrder = []driverv1.BootDevice{driverv1.BootDevice_BOOT_DEVICE_NETWORK, driverv1.BootDevice_BOOT_DEVICE_DISK}
	state := r.apply(m, launch)
	// Only the boot order, which names the new NIC, is left out of the clone.
	later := last[types.ReconfigVM_Task](r, "ReconfigVM_Task").Spec
	check.Equal(t, later, types.VirtualMachineConfigSpec{ChangeVersion: later.ChangeVersion, BootOptions: later.BootOptions, ExtraConfig: later.ExtraConfig[:1]})
	check.Equal(t, []int{r.asked()["ReconfigVM_Task"], r.asked()["PowerOnVM_Task"]}, []int{1, 1})
	check.Equal(t, state.GetGpus(), &driverv1.Gpus{Count: 1, Type: vcenter.GPUProfile})
	// The guest reads the first three groups backwards.
	seen := regexp.MustCompile(`^(..)(..)(..)(..)-(..)(..)-(..)(..)`).ReplaceAllString(r.operator.Config(state.GetId()).Uuid, "$4$3$2$1-$6$5-$8$7")
	check.Equal(t, state.GetDetails(), map[string]string{"name": "vm.home", "host": vcenter.Hosts[0], "systemUUID": seen})
	check.Equal(t, state.GetForeign(), nil)
	check.Contains(t, state.GetConsoleUrl(), r.v.URL+"/ui/webconsole.html?", "vmId="+state.GetId())

	c := r.operator.Config(state.GetId())
	check.Equal(t, []int32{c.Hardware.NumCPU, c.Hardware.MemoryMB, r.lastClone().Config.SimultaneousThreads}, []int32{4, 956, 2})
	check.Equal(t, []string{c.Firmware, string(c.LatencySensitivity.Level), c.Tools.ToolsUpgradePolicy}, []string{"efi", "high", "upgradeAtPowerCycle"})
	for i, on := range []*bool{
		c.BootOptions.EfiSecureBootEnabled, c.Flags.VvtdEnabled, c.Flags.VbsEnabled, c.NestedHVEnabled, c.CpuHotAddEnabled, c.MemoryHotAddEnabled, c.MemoryReservationLockedToMax,
	} {
		check.That(t, on != nil && *on, "the setting %d is off", i)
	}
	cpu := c.CpuAllocation
	check.Equal(t, []int64{*cpu.Limit, *cpu.Reservation, int64(cpu.Shares.Shares), *c.MemoryAllocation.Limit}, []int64{9000, 8000, 8000, 2048})
	check.Equal(t, c.BootOptions.BootOrder, []types.BaseVirtualMachineBootOptionsBootableDevice{
		&types.VirtualMachineBootOptionsBootableEthernetDevice{DeviceKey: 4000}, &types.VirtualMachineBootOptionsBootableDiskDevice{DeviceKey: 2000},
	})
	check.Equal(t, len(devicesOf[*types.VirtualTPM](r, state.GetId())), 1)
	check.Equal(t, r.settings(state.GetId())["guestinfo.note"], "a/b <&>")

	m.Platform.Tpm = ""
	r.refuses(m, "platform.tpm", "destroys the keys")
	m.Platform.Tpm, m.Gpus = "2.0", &driverv1.Gpus{Count: 1, Type: "other"}
	r.refuses(m, "gpus.type", vcenter.GPUProfile)
	m.Gpus = nil
	check.Equal(t, r.apply(m, existing).GetRestartFields(), []string{"gpus"})
	check.That(t, r.restart(m).GetGpus() == nil && len(devicesOf[*types.VirtualPCIPassthrough](r, state.GetId())) == 0, "the vGPU is still there")
}

func TestWhatTheMachineLeavesOpenStaysAsTheTemplateHasIt(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.editTemplate(func(c *types.VirtualMachineConfigInfo) {
			c.Firmware, c.Hardware.NumCPU, c.Hardware.NumCoresPerSocket = "efi", 4, new(int32(4))
		})
	})
	m := r.machine("vm")
	m.Cpus, m.Platform = 3, &driverv1.Platform{Uefi: true}
	id := r.apply(m, create).GetId()
	m.Platform = nil
	r.apply(m, existing)
	c := r.operator.Config(id)
	check.That(t, c.Firmware == "efi" && *c.Hardware.NumCoresPerSocket == 1, "the VM has %s and %d cores", c.Firmware, *c.Hardware.NumCoresPerSocket)
}

func TestARunningVMTakesWhatItCanAndTheRestAtItsNextStart(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	m.Platform = &driverv1.Platform{CpuHotAdd: true, MemoryHotAdd: true}
	m.Disks = append(m.Disks, dataDisk("online", gib), dataDisk("offline", gib))
	m.Disks[1].GrowOnline = true
	id := r.apply(m, launch).GetId()
	r.operator.Reconfigure(id, setting("theirs", "stays"))

	m.Cpus, m.MemoryMib, m.Limits = 2, 512, &driverv1.Limits{MemoryReservationMib: 128}
	m.Disks[0].SizeBytes, m.Disks[1].SizeBytes, m.Disks[1].Iops = 2*gib, 3*gib, 500
	m.Disks = append(m.Disks, dataDisk("new", 4*gib))
	m.Nics = append(m.Nics, &driverv1.Nic{Name: "second", Mac: "52:54:00:00:00:02", Model: "e1000e", PciSlot: 224})
	state := r.apply(m, existing)
	check.That(t, state.GetCpus() == 2 && state.GetMemoryMib() == 512 && len(state.GetRestartFields())+len(state.GetForeign()) == 0, "the state is %v", state)
	sizes := func() (gibs []int64) {
		for key := range int32(4) {
			gibs = append(gibs, r.disk(id, 2000+key).CapacityInBytes>>30)
		}
		return gibs
	}
	check.Equal(t, sizes(), []int64{2, 3, 1, 4})
	check.Equal(t, []int64{*r.disk(id, 2001).StorageIOAllocation.Limit, *r.operator.Config(id).MemoryAllocation.Reservation}, []int64{500, 128})
	check.Equal(t, devicesOf[*types.VirtualE1000e](r, id)[0].SlotInfo.(*types.VirtualDevicePciBusSlotInfo).PciSlotNumber, 224)

	m.Cpus, m.Disks[2].SizeBytes, m.Nics[0].Model, m.Platform.Uefi = 1, 5*gib, "e1000", true
	m.ExtraConfig, m.Tuning = map[string]string{"vsphere.hardwareVersion": "21", "ctkEnabled": "TRUE"}, &driverv1.Tuning{LatencySensitivity: "low"}
	m.Cdroms, m.CloudInit = []*driverv1.Cdrom{{Name: "cd"}}, &driverv1.CloudInit{UserData: []byte("#cloud-config\n")}
	waiting := []string{"cpus", "disks", "nics", "cloud_init.user_data", "platform.uefi", "cdroms", "extra_config", "tuning.latency_sensitivity"}
	check.Equal(t, r.apply(m, existing).GetRestartFields(), waiting)
	r.reopen()
	r.v.Forget()
	check.Equal(t, r.apply(m, existing).GetRestartFields(), waiting)
	check.Equal(t, r.asked()["ReconfigVM_Task"], 0)

	state = r.restart(m)
	check.That(t, state.GetCpus() == 1 && len(state.GetRestartFields())+len(state.GetForeign()) == 0, "the state is %v", state)
	check.Equal(t, sizes(), []int64{2, 3, 5, 4})
	c, settings := r.operator.Config(id), r.settings(id)
	check.Equal(t, []string{c.Version, c.Firmware, settings["theirs"], settings["ctkEnabled"]}, []string{"vmx-21", "efi", "stays", "TRUE"})
	check.Equal(t, []int{len(devicesOf[*types.VirtualE1000](r, id)), len(devicesOf[*types.VirtualVmxnet3](r, id)), len(devicesOf[*types.VirtualCdrom](r, id))}, []int{1, 0, 1})
}

func TestWhatSomeoneElseHasSetIsNotReverted(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	m.Disks[0].SizeBytes = 2 * gib
	id := r.apply(m, create).GetId()
	grown := r.disk(id, 2000)
	grown.CapacityInBytes, grown.CapacityInKB = 8<<30, 8<<20
	r.changeDevice(id, types.VirtualDeviceConfigSpecOperationEdit, grown)
	r.operator.Reconfigure(id, types.VirtualMachineConfigSpec{NumCPUs: 8})
	m.MemoryMib = 512
	state := r.apply(m, existing)
	check.That(t, state.GetCpus() == 8 && state.GetMemoryMib() == 512 && r.disk(id, 2000).CapacityInBytes == 8<<30, "the state is %v", state)
	m.Disks[0].SizeBytes = 4 * gib
	r.refuses(m, "disks[0].size_bytes", "8192 MiB")
}

func TestASuspendedVMIsResumedAsItWas(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	first := r.apply(m, launch)
	task := check.Must(r.operator.VM(first.GetId()).Suspend(t.Context()))(t)
	check.OK(t, task.Wait(t.Context()))
	check.Contains(t, r.await(m, "the pause", func(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_PAUSED }).GetPowerCause(), "suspended")
	m.Disks = append(m.Disks, dataDisk("data", gib))
	check.Equal(t, r.apply(m, existing).GetRestartFields(), []string{"disks"})
	state := r.power(m, driverv1.PowerAction_POWER_ACTION_START)
	check.That(t, state.GetPower() == driverv1.Power_POWER_ON && state.GetBootId() == first.GetBootId(), "the state is %v", state)
}

func TestMovingToAnotherHostIsNoBoot(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	m.Placement = &driverv1.Placement{Host: vcenter.Hosts[0]}
	first := r.apply(m, launch)
	var other types.ManagedObjectReference
	check.OK(t, vcenter.Edit(r.v, vcenter.Hosts[1], func(h *simulator.HostSystem) { other = h.Self }))
	check.OK(t, vcenter.Edit(r.v, first.GetId(), func(vm *simulator.VirtualMachine) { vm.Runtime.Host, vm.Runtime.BootTime = &other, nil }))
	moved := r.await(m, "the move", func(s *driverv1.State) bool { return s.GetDetails()["host"] == vcenter.Hosts[1] })
	check.Equal(t, moved.GetBootId(), first.GetBootId())
}

func unpack(t *testing.T, settings map[string]string, key string) string {
	data := check.Must(base64.StdEncoding.DecodeString(settings[key]))(t)
	if settings[key+".encoding"] == "gzip+base64" {
		return string(check.Must(io.ReadAll(check.Must(gzip.NewReader(bytes.NewReader(data)))(t)))(t))
	}
	check.Equal(t, settings[key+".encoding"], "base64")
	return string(data)
}

func TestTheGuestsDocumentsGoIntoGuestinfoAlone(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.editTemplate(func(c *types.VirtualMachineConfigInfo) {
			c.ExtraConfig = object.OptionValueListFromMap(map[string]string{"guestinfo.userdata": "stale", "guestinfo.ignition.config.data": "stale"})
			c.VAppConfig = &types.VmConfigInfo{Property: []types.VAppPropertyInfo{{Id: "user-data"}}}
		})
	})
	m := r.machine("vm")
	m.CloudInit = &driverv1.CloudInit{
		UserData: []byte(strings.Repeat("password: hunter2\n", 2000)), MetaData: []byte("instance-id: \"012\"\n"), VendorData: []byte("key: hunter2\n"),
		NetworkConfig: []byte("ethernets: {a: {match: {macaddress: '52:54:00:12:34:56'}, addresses: [198.18.9.9/24]}}\n"),
	}
	id := r.apply(m, launch).GetId()
	settings := r.settings(id)
	check.Equal(t, unpack(t, settings, "guestinfo.userdata"), string(m.GetCloudInit().GetUserData()))
	check.Equal(t, unpack(t, settings, "guestinfo.vendordata"), "key: hunter2\n")
	_, kept, err := record.Parse(settings[record.OwnerKey], settings[record.RecordKey])
	check.OK(t, err)
	check.That(t, !strings.Contains(fmt.Sprint(kept.Wanted, kept.Applied), "hunter2"), "the record has the secret")
	check.Contains(t, unpack(t, settings, "guestinfo.metadata"), "instance-id: \"012\"\n", "network.encoding: base64")
	check.That(t, settings["guestinfo.ignition.config.data"] == "" && r.operator.Config(id).VAppConfig == nil, "the template's own seed is still there")
	check.Equal(t, r.await(m, "the guest", (*driverv1.State).GetGuestReady).GetAddresses(), []string{"198.18.9.9"})

	m.Ignition = []byte(`{"ignition": {}}`)
	r.apply(m, existing)
	check.Equal(t, unpack(t, r.settings(id), "guestinfo.ignition.config.data"), `{"ignition": {}}`)
}

func TestTagsAndNamesStayText(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	m.DisplayName, m.Tags = `a/b <c> & 100%2f \`, []string{"<prod> & 50%", "team/a"}
	state := r.apply(m, launch)
	check.Equal(t, state.GetDetails()["name"], m.GetDisplayName())
	client := rest.NewClient(r.v.Client.Client)
	check.OK(t, client.Login(t.Context(), r.v.OperatorLogin()))
	manager, vm := tags.NewManager(client), r.operator.VM(state.GetId())
	category := check.Must(manager.CreateCategory(t.Context(), &tags.Category{Name: "backup", Cardinality: "SINGLE"}))(t)
	check.OK(t, manager.AttachTag(t.Context(), check.Must(manager.CreateTag(t.Context(), &tags.Tag{Name: "nightly", CategoryID: category}))(t), vm))
	attached := func() map[string]bool {
		ours := map[string]bool{}
		for _, tag := range check.Must(manager.GetAttachedTags(t.Context(), vm))(t) {
			ours[tag.Name] = tag.CategoryID != category
		}
		return ours
	}
	check.Equal(t, attached(), map[string]bool{"<prod> & 50%": true, "team/a": true, "nightly": false})
	r.reopen()
	m.Tags = []string{"team/a", "new"}
	check.Equal(t, r.apply(m, existing).GetRestartFields(), nil)
	check.Equal(t, attached(), map[string]bool{"new": true, "team/a": true, "nightly": false})

	long := r.machine(strings.Repeat("x", 200))
	check.Equal(t, len(r.apply(long, create).GetDetails()["name"]), 80)
}

func TestALaterFormatIsLeftAlone(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	id := r.apply(m, create).GetId()
	r.operator.Reconfigure(id, setting("drover.owner", strings.Replace(r.settings(id)["drover.owner"], `"format":1`, `"format":2`, 1)))
	before := r.operator.Hardware(id)
	check.Fails(t, r.awaitError(m, driver.ErrUnsupported), "format 2", "upgrade Drover")
	check.Is(t, check.Err(r.submit(m, launch)), driver.ErrUnsupported)
	check.Is(t, r.Delete(t.Context(), m.GetOwner()), driver.ErrUnsupported)
	check.Equal(t, r.operator.Hardware(id), before)
}
