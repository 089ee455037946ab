package qemu

import (
	"context"

	"github.com/prometheus/procfs"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/guest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Measure implements driver.Meters. QEMU counts no traffic, so that is the guest agent's word.
func (d *Driver) Measure(ctx context.Context, owner *driverv1.Owner) (*driverv1.Counters, error) {
	v, run, err := d.findRunning(owner)
	if err != nil {
		return nil, err
	}
	proc, err := procfs.NewProc(run.process.PID)
	if err != nil {
		return nil, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	var disks []struct {
		Stats struct {
			Read    float64 `json:"rd_bytes"`
			Written float64 `json:"wr_bytes"`
		} `json:"stats"`
	}
	if err := run.monitor.Run(ctx, "query-blockstats", &disks); err != nil {
		return nil, err
	}
	var read, written float64
	for _, disk := range disks {
		read, written = read+disk.Stats.Read, written+disk.Stats.Written
	}
	counters := &driverv1.Counters{Cpu: driver.Total(stat.CPUTime()), MemoryBytes: new(uint64(stat.ResidentMemory())), Read: driver.Total(read), Written: driver.Total(written)}
	if boot := v.current().Boot; boot != nil && v.observe(nil).GetGuestReady() {
		if received, sent, err := guest.Traffic(ctx, patientAgent{run}, boot.macs()); err == nil {
			counters.Received, counters.Sent = driver.Total(received), driver.Total(sent)
		}
	}
	return counters, nil
}
