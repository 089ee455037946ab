package proxmox

import (
	"context"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/proxmox/pve"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Measure implements driver.Meters.
func (d *Driver) Measure(ctx context.Context, owner *driverv1.Owner) (*driverv1.Counters, error) {
	v, err := d.running(ctx, owner)
	if err != nil {
		return nil, err
	}
	var now struct {
		// CPU is a share of all its CPUs.
		CPU                                           float64
		CPUs, Mem, DiskRead, DiskWrite, NetIn, NetOut pve.Int
	}
	if err := d.api.Get(ctx, v.Path("status", "current"), nil, &now); err != nil {
		return nil, err
	}
	return &driverv1.Counters{
		Cpu: driver.PerSecond(now.CPU * float64(now.CPUs)), MemoryBytes: new(uint64(now.Mem)), Read: driver.Total(float64(now.DiskRead)), Written: driver.Total(float64(now.DiskWrite)),
		Received: driver.Total(float64(now.NetIn)), Sent: driver.Total(float64(now.NetOut)),
	}, nil
}
