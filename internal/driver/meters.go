package driver

import (
	"context"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Meters is the service behind CAPABILITY_METERS.
type Meters interface {
	// Measure reads the counters of a VM that runs.
	Measure(ctx context.Context, owner *driverv1.Owner) (*driverv1.Counters, error)
}

// Total is a counter that sums up.
func Total(sum float64) *driverv1.Counter {
	return &driverv1.Counter{Kind: &driverv1.Counter_Total{Total: sum}}
}

// PerSecond is a counter that the hypervisor has made a rate of.
func PerSecond(rate float64) *driverv1.Counter {
	return &driverv1.Counter{Kind: &driverv1.Counter_PerSecond{PerSecond: rate}}
}
