package vsphere_test

import (
	"strings"
	"testing"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/vcenter"
)

func policyOf(profile []types.BaseVirtualMachineProfileSpec) string {
	if len(profile) == 0 {
		return ""
	}
	return profile[0].(*types.VirtualMachineDefinedProfileSpec).ProfileId
}

func TestDisksGoWhereAndAsTheyAreAsked(t *testing.T) {
	r := newRig(t, func(r *rig) {
		check.OK(t, r.v.AddDatastore("fast"))
		r.config.Defaults.Datastore = vcenter.Datastore
	})
	m := r.machine("vm")
	m.Disks[0].SizeBytes, m.Disks[0].Allocation, m.Disks[0].StorageClass = 3*gib, driverv1.Allocation_ALLOCATION_RESERVED, "vSAN Default Storage Policy"
	m.Disks = append(m.Disks,
		&driverv1.Volume{Id: "ssd", SizeBytes: gib, Medium: driverv1.Medium_MEDIUM_SSD, StorageClass: "fast", Allocation: driverv1.Allocation_ALLOCATION_ZEROED},
		&driverv1.Volume{Id: "nvme", SizeBytes: gib, Medium: driverv1.Medium_MEDIUM_NVME},
		&driverv1.Volume{Id: "quorum", SizeBytes: gib, Scsi: &driverv1.Scsi{Controller: 2, Model: "lsilogic-sas", Sharing: "physicalSharing"}},
	)
	id := r.apply(m, launch).GetId()
	boot, ssd, quorum := r.disk(id, 2000), backingOf(r.disk(id, 2001)), backingOf(r.disk(id, 2032))
	check.That(t, boot.CapacityInBytes == 3<<30 && !*backingOf(boot).ThinProvisioned && *backingOf(r.disk(id, 32000)).ThinProvisioned, "the boot disk is %+v", boot)
	check.That(t, *ssd.EagerlyScrub && *quorum.EagerlyScrub, "a disk is not eager-zeroed")
	check.Contains(t, ssd.FileName, "[fast] ")
	check.Equal(t, r.settings(id)["scsi0:1.virtualSSD"], "1")
	check.Equal(t, devicesOf[*types.VirtualLsiLogicSASController](r, id)[0].SharedBus, types.VirtualSCSISharingPhysicalSharing)
	at := r.lastClone().Location
	check.That(t, policyOf(at.Profile) != "" && policyOf(at.Disk[0].Profile) == policyOf(at.Profile), "the clone has no policy: %+v", at)
	r.v.Forget()
	hasFinding(t, check.Must(r.Check(t.Context(), m))(t).GetHints(), "disks[3].allocation", "eager-zeroed")
	check.Equal(t, r.asked(), map[string]int{})

	m.Disks[2].Medium, m.Disks[2].Scsi = driverv1.Medium_MEDIUM_UNSPECIFIED, &driverv1.Scsi{Controller: 1, Model: "pvscsi"}
	file := backingOf(r.disk(id, 32000)).FileName
	check.Equal(t, r.apply(m, existing).GetRestartFields(), []string{"disks"})
	check.Equal(t, r.restart(m).GetLost(), "")
	check.That(t, r.disk(id, 32000).ControllerKey == 1001 && backingOf(r.disk(id, 32000)).FileName == file, "the disk has not moved to the controller")

	m.Disks = append(m.Disks, &driverv1.Volume{Id: "more", SizeBytes: gib, StorageClass: "slow"})
	r.refuses(m, "disks[4].storage_class", `"slow"`, `"fast"`, "vSAN Default")
	m.Disks[4].StorageClass, m.Disks[4].Scsi = "", &driverv1.Scsi{Model: "lsilogic"}
	r.refuses(m, "disks[4].scsi.model", "is a pvscsi")
	m.Disks[4].Scsi = &driverv1.Scsi{Model: "pvscsi", Sharing: "virtualSharing"}
	r.refuses(m, "disks[4].scsi.sharing", "other disks")
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.Equal(t, r.operator.Leftovers(), nil)
}

func TestEncryptionIsAskedForTheVMAndEachDisk(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	m.Disks = append(m.Disks, dataDisk("data", gib))
	m.Disks[0].KeyProvider, m.Disks[1].KeyProvider = "standard", "standard"
	r.apply(m, create)
	const encrypting = "4d5f673c-536f-11e6-beb8-9e71128cae77"
	spec := r.lastClone()
	policies := []string{policyOf(spec.Location.Profile), policyOf(spec.Location.Disk[0].Profile)}
	for _, change := range spec.Config.DeviceChange {
		if c := change.GetVirtualDeviceConfigSpec(); c.FileOperation != "" {
			policies = append(policies, policyOf(c.Profile))
		}
	}
	check.Equal(t, policies, []string{encrypting, encrypting, encrypting})
	m.Disks[1].KeyProvider = ""
	r.refuses(m, "disks[1].key_provider", "neither encrypted nor decrypted")
}

func TestADiskThatLeavesKeepsItsDataUntilTheVMGoes(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	m.Disks = append(m.Disks, dataDisk("data", 2*gib))
	id := r.apply(m, launch).GetId()
	file, all := backingOf(r.disk(id, 2001)).FileName, m.GetDisks()
	m.Disks = all[:1]
	check.Equal(t, r.apply(m, existing).GetRestartFields(), []string{"disks"})
	r.restart(m)
	check.That(t, len(devicesOf[*types.VirtualDisk](r, id)) == 1 && r.v.Exists(file), "the disk is still attached, or is gone")

	m.Disks, all[1].SizeBytes = all, gib
	r.refuses(m, "disks[1].size_bytes", "shrink")
	all[1].SizeBytes, all[1].GrowOnline = 3*gib, true
	state := r.apply(m, existing)
	check.That(t, len(state.GetForeign())+len(state.GetRestartFields()) == 0 && state.GetLost() == "", "the state is %v", state)
	check.That(t, backingOf(r.disk(id, 2001)).FileName == file && r.disk(id, 2001).CapacityInBytes == 3<<30, "another disk has come back")

	m.Disks = all[:1]
	r.apply(m, existing)
	r.restart(m)
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.Equal(t, r.operator.Leftovers(), nil)
}

func TestADiskInThePlaceOfOursIsNotOurs(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	m.Disks = append(m.Disks, dataDisk("data", gib))
	id := r.apply(m, create).GetId()
	r.changeDevice(id, types.VirtualDeviceConfigSpecOperationRemove, r.disk(id, 2001))
	exists := r.operator.AttachDisk(id)
	state := r.await(m, "the other disk", func(s *driverv1.State) bool { return len(s.GetForeign()) == 1 })
	check.Contains(t, state.GetLost(), "the disk data", "scsi0:1")
	check.Equal(t, r.apply(m, existing).GetLost(), state.GetLost())
	check.Equal(t, len(devicesOf[*types.VirtualDisk](r, id)), 2)
	check.Is(t, check.Err(r.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)), driver.ErrInvalid, "taken from the VM")
	m.Disks = m.GetDisks()[:1]
	check.Equal(t, r.apply(m, existing).GetLost(), "")
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.That(t, exists(), "the other disk was destroyed")
}

func TestAnotherVMsDiskAsBootDiskAndOursOnAnotherVMAreSpared(t *testing.T) {
	r := newRig(t)
	rescued, lender := r.machine("rescued"), r.machine("lender")
	id, lenderID, theirs := r.apply(rescued, create).GetId(), r.apply(lender, create).GetId(), r.operator.Create("theirs")
	attach := func(to string, disk *types.VirtualDisk, unit int32) string {
		disk.Key, disk.UnitNumber = -1, &unit
		r.changeDevice(to, types.VirtualDeviceConfigSpecOperationAdd, disk)
		return backingOf(disk).FileName
	}
	r.changeDevice(id, types.VirtualDeviceConfigSpecOperationRemove, r.disk(id, 2000))
	files := []string{attach(id, r.disk(theirs, 2000), 0), attach(theirs, r.disk(lenderID, 2000), 1)}
	r.operator.Remove(theirs)
	attach(r.operator.Create("borrower"), r.disk(lenderID, 2000), 1)
	check.OK(t, r.Delete(t.Context(), rescued.GetOwner()))
	check.OK(t, r.Delete(t.Context(), lender.GetOwner()))
	check.That(t, r.v.Exists(files[0]) && r.v.Exists(files[1]), "one of %q was destroyed", files)
}

func TestASnapshotWithSomeoneElsesDiskStopsADeletion(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	id := r.apply(m, launch).GetId()
	exists, vm := r.operator.AttachDisk(id), r.operator.VM(id)
	r.snapshot(id)
	check.Is(t, r.Delete(t.Context(), m.GetOwner()), driver.ErrBusy, "snapshot")
	check.Equal(t, check.Must(r.Get(t.Context(), m.GetOwner()))(t).GetPower(), driverv1.Power_POWER_ON)
	m.Disks[0].SizeBytes = 2 * gib
	r.refuses(m, "disks[0].size_bytes", "snapshots")
	check.OK(t, check.Must(vm.RemoveAllSnapshot(t.Context(), nil))(t).Wait(t.Context()))
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.That(t, exists(), "the disk was destroyed")
}

// editDisk changes a disk in ways that the simulator has no call for.
func (r *rig) editDisk(id string, key int32, edit func(*types.VirtualDisk)) {
	check.OK(r, vcenter.Edit(r.v, id, func(vm *simulator.VirtualMachine) {
		edit(object.VirtualDeviceList(vm.Config.Hardware.Device).FindByKey(key).(*types.VirtualDisk))
	}))
}

func (r *rig) snapshot(id string) {
	check.OK(r, check.Must(r.operator.VM(id).CreateSnapshot(r.Context(), "before", "", false, false))(r).Wait(r.Context()))
}

func fileBacking(file string) types.VirtualDeviceFileBackingInfo {
	return types.VirtualDeviceFileBackingInfo{FileName: file}
}

func TestWhatALinkedCloneIsBuiltOnIsNotDestroyed(t *testing.T) {
	r := newRig(t)
	for _, kind := range []string{"sesparse", "snapshot", "branch"} {
		m := r.machine(kind)
		id := r.apply(m, create).GetId()
		base := backingOf(r.disk(id, 2000)).FileName
		r.editDisk(r.operator.Create("clone-"+kind), 2000, func(disk *types.VirtualDisk) {
			disk.Backing = &types.VirtualDiskSeSparseBackingInfo{
				VirtualDeviceFileBackingInfo: fileBacking(backingOf(disk).FileName), Parent: &types.VirtualDiskSeSparseBackingInfo{VirtualDeviceFileBackingInfo: fileBacking(base)},
			}
		})
		if kind == "sesparse" {
			check.OK(t, r.Delete(t.Context(), m.GetOwner()))
			check.That(t, r.v.Exists(base), "the parent was destroyed")
			continue
		}
		// After a snapshot the VM writes to a delta. On another branch, only the snapshot has the clone's parent.
		r.snapshot(id)
		r.editDisk(id, 2000, func(disk *types.VirtualDisk) {
			if backingOf(disk).FileName = strings.TrimSuffix(base, ".vmdk") + "-000001.vmdk"; kind == "snapshot" {
				backingOf(disk).Parent = &types.VirtualDiskFlatVer2BackingInfo{VirtualDeviceFileBackingInfo: fileBacking(base)}
			}
		})
		check.Is(t, r.Delete(t.Context(), m.GetOwner()), driver.ErrBusy, "linked clone")
	}
}

func TestAVMWithSnapshotsOfItsOwnDisksIsDeletedEvenAsALinkedClone(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	id, parent := r.apply(m, create).GetId(), backingOf(r.disk(r.operator.Create("parent"), 2000))
	file := backingOf(r.disk(id, 2000)).FileName
	r.editDisk(id, 2000, func(disk *types.VirtualDisk) { backingOf(disk).Parent = parent })
	r.snapshot(id)
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.That(t, !r.v.Exists(file), "the VM's own disk is left")
}

func TestTheCloneOfATemplateWithASnapshotGrowsBeforeItStarts(t *testing.T) {
	r := newRig(t)
	golden := r.operator.Create("golden")
	r.snapshot(golden)
	check.OK(t, r.operator.VM(golden).MarkAsTemplate(t.Context()))
	r.catchUp()
	r.image = "template:" + golden
	m := r.machine("vm")
	m.Disks[0].SizeBytes = 3 * gib
	state := r.apply(m, launch)
	check.That(t, state.GetPower() == driverv1.Power_POWER_ON && len(state.GetRestartFields()) == 0 && !r.lastClone().PowerOn, "the state is %v", state)
	check.Equal(t, r.disk(state.GetId(), 2000).CapacityInBytes, 3<<30)
}

func TestADiskInASnapshotIsNotOursForHavingTheKeyOfOne(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	id := r.apply(m, create).GetId()
	r.operator.AttachDisk(id)
	r.snapshot(id)
	r.changeDevice(id, types.VirtualDeviceConfigSpecOperationRemove, r.disk(id, 2001))
	r.catchUp()
	m.Disks = append(m.Disks, dataDisk("data", gib))
	r.apply(m, existing)
	r.disk(id, 2001)
	check.Is(t, r.Delete(t.Context(), m.GetOwner()), driver.ErrBusy, "snapshot")
}

func TestASiblingsDiskWithTheUUIDOfOursAndAFirstClassDiskAreSpared(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	m.Disks = append(m.Disks, dataDisk("data", gib))
	id, sibling := r.apply(m, create).GetId(), r.operator.Create("sibling")
	files := []string{backingOf(r.disk(sibling, 2000)).FileName, backingOf(r.disk(id, 2001)).FileName}
	r.changeDevice(sibling, types.VirtualDeviceConfigSpecOperationRemove, r.disk(sibling, 2000))
	r.editDisk(id, 2000, func(disk *types.VirtualDisk) { backingOf(disk).FileName = files[0] })
	r.editDisk(id, 2001, func(disk *types.VirtualDisk) { disk.VDiskId = &types.ID{Id: "volume"} })
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.Equal(t, []bool{r.v.Exists(files[0]), r.v.Exists(files[1])}, []bool{true, true})
}

func TestAVMThatCannotStartLeavesSomeoneElsesDiskBehind(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	m.Disks[0] = &driverv1.Volume{Id: "boot", SizeBytes: gib}
	release, ended := r.v.Hold("PowerOnVM_Task"), make(chan error, 1)
	r.v.FailNext("PowerOnVM_Task", &types.InsufficientCpuResourcesFault{})
	go func() { ended <- check.Err(r.submit(m, launch)) }()
	check.Eventually(t, "the request", func() (bool, any) { return r.v.Counts()["PowerOnVM_Task"] > 0, r.v.Counts() })
	exists := r.operator.AttachDisk(last[types.PowerOnVM_Task](r, "PowerOnVM_Task").This.Value)
	release()
	check.Is(t, <-ended, driver.ErrExhausted)
	check.That(t, exists(), "the disk was destroyed")
}

func TestATemplateMadeFromAVMIsNeitherItNorItsDuplicate(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	id := r.apply(m, create).GetId()
	golden := r.operator.Copy(id, "golden")
	check.OK(t, r.operator.VM(golden).MarkAsTemplate(t.Context()))
	for range 2 {
		check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	}
	check.That(t, r.operator.Config(id) == nil && r.operator.Config(golden) != nil, "the wrong one was destroyed")

	image := templateImage("golden")
	r.image = r.prepare(image).GetId()
	second := r.machine("second")
	check.Equal(t, r.apply(second, create).GetOwner(), second.GetOwner())
	image.Ref.Namespace = "tenant"
	r.refusesImage(image, "template", "another namespace's VM")
}

func TestATemplateMadeFromAVMDoesNotKeepItsClaim(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	claim := &driverv1.Owner{Id: "1", Namespace: m.GetOwner().GetNamespace(), Name: "claim/data"}
	m.Disks = append(m.Disks, &driverv1.Volume{Id: driver.Slot(claim), Name: "data", SizeBytes: 1 << 20, Claim: claim})
	golden := r.operator.Copy(r.apply(m, create).GetId(), "golden")
	check.OK(t, r.operator.VM(golden).MarkAsTemplate(t.Context()))
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.Equal(t, check.Must(r.FindClaim(t.Context(), claim))(t).GetVm(), nil)
}
