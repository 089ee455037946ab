package vsphere

import (
	"context"

	"github.com/vmware/govmomi/performance"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// sampleSeconds is the period of a host's finest statistics.
const sampleSeconds = 20

// Measure implements driver.Meters. A VM has no sample in its first period.
func (d *Driver) Measure(ctx context.Context, owner *driverv1.Owner) (*driverv1.Counters, error) {
	l, vm, err := d.running(ctx, owner)
	if err != nil {
		return nil, err
	}
	// It keeps the list of counters, which is long.
	l.statistics.CompareAndSwap(nil, performance.NewManager(l.Client.Client))
	const cpu, memory, read, written, received, sent = "cpu.used.summation", "mem.consumed.average", "disk.read.average", "disk.write.average", "net.received.average", "net.transmitted.average"
	// The instance without a name is the sum of all.
	spec := types.PerfQuerySpec{IntervalId: sampleSeconds, MaxSample: 1, MetricId: []types.PerfMetricId{{}}}
	samples, err := l.statistics.Load().SampleByName(ctx, spec, []string{cpu, memory, read, written, received, sent}, []types.ManagedObjectReference{vm.Ref})
	if err != nil {
		return nil, failed("read the VM's statistics", err)
	}
	entities, err := l.statistics.Load().ToMetricSeries(ctx, samples)
	if err != nil || len(entities) == 0 {
		return &driverv1.Counters{}, err
	}
	counters := &driverv1.Counters{}
	rates := map[string]**driverv1.Counter{read: &counters.Read, written: &counters.Written, received: &counters.Received, sent: &counters.Sent}
	for _, series := range entities[0].Value {
		// They are in milliseconds and KiB.
		switch {
		case len(series.Value) == 0 || series.Value[0] < 0:
		case series.Name == cpu:
			counters.Cpu = driver.PerSecond(float64(series.Value[0]) / 1000 / sampleSeconds)
		case series.Name == memory:
			counters.MemoryBytes = new(uint64(series.Value[0]) << 10)
		case rates[series.Name] != nil:
			*rates[series.Name] = driver.PerSecond(float64(series.Value[0] << 10))
		}
	}
	return counters, nil
}
