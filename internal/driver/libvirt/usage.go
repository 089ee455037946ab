package libvirt

import (
	lv "github.com/digitalocean/go-libvirt"

	"github.com/drover-vm/drover/internal/driver/libvirt/rpc"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// usage leaves out what libvirt refuses to tell.
func (o op) usage(stores []*driverv1.Datastore) (*driverv1.Usage, error) {
	usage := &driverv1.Usage{StorageBytes: storageOf(stores)}
	for _, fill := range []func(*driverv1.Usage) error{o.processorUsage, o.memoryUsage, o.traffic} {
		if err := fill(usage); err != nil && !rpc.Refused(err) {
			return nil, err
		}
	}
	return usage, nil
}

// processorTime is in nanoseconds since the host started.
type processorTime struct{ busy, all uint64 }

const allCells, statsFields = -1, 4

// processorUsage is the mean since it was last asked for.
func (o op) processorUsage(usage *driverv1.Usage) error {
	stats, _, err := o.NodeGetCPUStats(allCells, statsFields, 0)
	if err != nil {
		return err
	}
	var now processorTime
	for _, stat := range stats {
		if now.all += stat.Value; stat.Field == "kernel" || stat.Field == "user" {
			now.busy += stat.Value
		}
	}
	then := o.s.processor.Swap(&now)
	if then == nil || then.all >= now.all || then.busy > now.busy {
		then = &processorTime{}
	}
	if total := uint64(o.facts().cpus) * uint64(o.facts().MHz); total > 0 && now.all > 0 {
		usage.CpuMhz = &driverv1.Share{Total: total, Used: uint64(float64(total) * min(float64(now.busy-then.busy)/float64(now.all-then.all), 1))}
	}
	return nil
}

func (o op) memoryUsage(usage *driverv1.Usage) error {
	stats, _, err := o.NodeGetMemoryStats(statsFields, allCells, 0)
	kib := map[string]uint64{}
	for _, stat := range stats {
		kib[stat.Field] = stat.Value
	}
	if total := kib["total"]; total > 0 {
		usage.MemoryBytes = &driverv1.Share{Total: total << 10, Used: (total - min(total, kib["free"]+kib["buffers"]+kib["cached"])) << 10}
	}
	return err
}

// storageOf takes pools of one size for directories of one file system, which each report all of it.
func storageOf(stores []*driverv1.Datastore) (sum *driverv1.Share) {
	counted := map[uint64]bool{0: true}
	for _, store := range stores {
		if own := store.GetBytes(); !counted[own.GetTotal()] {
			counted[own.GetTotal()], sum = true, &driverv1.Share{Total: sum.GetTotal() + own.GetTotal(), Used: sum.GetUsed() + own.GetUsed()}
		}
	}
	return sum
}

func (o op) traffic(usage *driverv1.Usage) error {
	sums, err := o.domainStats(nil, lv.DomainStatsInterface)
	if err != nil {
		return err
	}
	usage.Traffic = &driverv1.Traffic{ReceivedBytes: sums["net.rx.bytes"], SentBytes: sums["net.tx.bytes"], ReceivedPackets: sums["net.rx.pkts"], SentPackets: sums["net.tx.pkts"]}
	return nil
}
