package vsphere_test

import (
	"testing"
	"time"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/sim/vcenter"
)

func TestDiscoveryTellsWhatStandsInAMigrationsWay(t *testing.T) {
	t.Parallel()
	v := startVCenter(t)
	flat := func(disk *types.VirtualDisk) *types.VirtualDiskFlatVer2BackingInfo {
		return disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo)
	}
	for name, edit := range map[string]func(*types.VirtualDisk){
		"plain": func(*types.VirtualDisk) {},
		"independent": func(disk *types.VirtualDisk) {
			flat(disk).DiskMode = string(types.VirtualDiskModeIndependent_persistent)
		},
		"shared": func(disk *types.VirtualDisk) { flat(disk).Sharing = string(types.VirtualDiskSharingSharingMultiWriter) },
		"mapped": func(disk *types.VirtualDisk) {
			disk.Backing = &types.VirtualDiskRawDiskMappingVer1BackingInfo{VirtualDeviceFileBackingInfo: flat(disk).VirtualDeviceFileBackingInfo}
		},
	} {
		check.OK(t, vcenter.Edit(v, v.Operator(t).Create(name), func(vm *simulator.VirtualMachine) {
			edit(object.VirtualDeviceList(vm.Config.Hardware.Device).SelectByType((*types.VirtualDisk)(nil))[0].(*types.VirtualDisk))
		}))
	}
	d := check.Must(vsphere.Opener(vsphere.Options{DataDir: t.TempDir(), TinyCache: host.EmptyTiny(t), Breath: time.Millisecond})(t.Context(), configFor(v)))(t)
	defer func() { check.OK(t, d.Close()) }()
	got := map[string]string{}
	for _, found := range check.Must(check.Must(driver.Service[driver.Adoption](d))(t).Discover(t.Context(), ""))(t) {
		if blockers := found.GetPortrait().GetBlockers(); len(blockers) > 0 {
			got[found.GetName()] = blockers[0].GetField()
		} else if found.GetPortrait().GetNoSnapshots() != "" {
			got[found.GetName()] = "no snapshots"
		}
	}
	check.Equal(t, got, map[string]string{"independent": "no snapshots", "shared": "SharedDisk", "mapped": "RawDeviceMapping"})
}
