package vsphere

import (
	"context"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Move implements driver.Live, with vMotion. The disks stay where they are.
func (d *Driver) Move(ctx context.Context, request *driverv1.MoveRequest) (*driverv1.MoveResponse, error) {
	return &driverv1.MoveResponse{}, d.change(ctx, request.GetOwner(), "Move", func(ctx context.Context, l *link) error {
		vm, err := d.whole(ctx, l, request.GetOwner())
		if err != nil {
			return err
		}
		site := l.Site()
		hosts := site.All(inventory.Host, func(host *inventory.Entity) bool { return site.Label(host.Ref) == request.GetHost() })
		if len(hosts) != 1 {
			return driver.Errorf(driver.ErrInvalid, "vCenter has no host %.200q", request.GetHost())
		} else if hosts[0].Ref == vm.Host {
			return nil
		}
		spec := types.VirtualMachineRelocateSpec{Host: &hosts[0].Ref}
		if compute := site.Above(hosts[0].Ref, inventory.Compute); compute != nil && compute != site.Above(vm.Host, inventory.Compute) {
			spec.Pool = &compute.Root
		}
		res, err := methods.RelocateVM_Task(ctx, l, &types.RelocateVM_Task{This: vm.Ref, Spec: spec})
		if err == nil {
			_, err = l.finish(ctx, res.Returnval)
		}
		if err != nil {
			return failed("move the VM", err)
		}
		return l.Expect(ctx, func() bool { now := l.VM(vm.Ref.Value); return now == nil || now.Host != vm.Host })
	})
}
