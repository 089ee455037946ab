package remote

import (
	"context"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Measure implements driver.Meters.
func (c *Client) Measure(ctx context.Context, owner *driverv1.Owner) (*driverv1.Counters, error) {
	r, err := c.meters.Measure(ctx, &driverv1.MeasureRequest{Owner: owner})
	return r.GetCounters(), fromStatus(err)
}

func (s server) Measure(ctx context.Context, r *driverv1.MeasureRequest) (*driverv1.MeasureResponse, error) {
	counters, err := serve(s, r, func(d driver.Meters) (*driverv1.Counters, error) { return d.Measure(ctx, r.GetOwner()) })
	return &driverv1.MeasureResponse{Counters: counters}, err
}
