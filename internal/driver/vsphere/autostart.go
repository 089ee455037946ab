package vsphere

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/vmware/govmomi/property"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
)

// suspendAutostart takes a VM that is being fenced off the list of those that start with their host. Its place there is
// noted first, and the fence is recorded last, so a crash repeats what is missing.
func (l *link) suspendAutostart(ctx context.Context, vm *inventory.VM) error {
	return l.editAutostart(ctx, vm, func(entry *types.AutoStartPowerInfo) (bool, error) {
		if strings.EqualFold(entry.StartAction, "none") {
			return false, nil
		}
		err := l.noteAutostart(ctx, vm, new(entry.StartOrder))
		entry.StartAction, entry.StartOrder = "none", -1
		return true, err
	})
}

// resumeAutostart comes before the record says that the fence is lifted.
func (l *link) resumeAutostart(ctx context.Context, vm *inventory.VM) error {
	order := vm.Record.Autostart
	if order == nil {
		return nil
	}
	if err := l.editAutostart(ctx, vm, func(entry *types.AutoStartPowerInfo) (bool, error) {
		entry.StartAction, entry.StartOrder = "powerOn", *order
		return true, nil
	}); err != nil {
		return err
	}
	return l.noteAutostart(ctx, vm, nil)
}

func (l *link) noteAutostart(ctx context.Context, vm *inventory.VM, order *int32) error {
	r := vm.Record.Clone()
	r.Autostart = order
	return l.reconfigure(ctx, vm, types.VirtualMachineConfigSpec{}, r)
}

func (l *link) editAutostart(ctx context.Context, vm *inventory.VM, edit func(*types.AutoStartPowerInfo) (changed bool, _ error)) error {
	var host mo.HostSystem
	if err := property.DefaultCollector(l.Client.Client).RetrieveOne(ctx, vm.Host, []string{"config.autoStart", "configManager.autoStartManager"}, &host); err != nil || host.ConfigManager.AutoStartManager == nil {
		return failed("read the host's autostart", err)
	}
	entries := cmp.Or(cmp.Or(host.Config, &types.HostConfigInfo{}).AutoStart, &types.HostAutoStartManagerConfig{}).PowerInfo
	entry := types.AutoStartPowerInfo{
		Key: vm.Ref, StartAction: "none", StartOrder: -1, StartDelay: -1, StopAction: "systemDefault", StopDelay: -1,
		WaitForHeartbeat: types.AutoStartWaitHeartbeatSettingSystemDefault,
	}
	// A host need not keep an entry that does nothing.
	if i := slices.IndexFunc(entries, func(e types.AutoStartPowerInfo) bool { return inventory.Plain(e.Key) == vm.Ref }); i >= 0 {
		entry = entries[i]
	}
	if changed, err := edit(&entry); err != nil || !changed {
		return err
	}
	// The order may have no gap, and others may have left the list.
	last := int32(0)
	for _, other := range entries {
		last = max(last, other.StartOrder)
	}
	entry.StartOrder = min(entry.StartOrder, last+1)
	_, err := methods.ReconfigureAutostart(ctx, l, &types.ReconfigureAutostart{
		This: *host.ConfigManager.AutoStartManager, Spec: types.HostAutoStartManagerConfig{PowerInfo: []types.AutoStartPowerInfo{entry}},
	})
	return failed("change the VM's autostart", err)
}
