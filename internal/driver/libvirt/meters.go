package libvirt

import (
	"context"
	"regexp"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

var deviceNumber = regexp.MustCompile(`\.\d+\.`)

// domainStats sums up those of some domains, or of all. The counter net.0.rx.bytes goes into net.rx.bytes.
func (o op) domainStats(domains []lv.Domain, groups lv.DomainStatsTypes) (map[string]uint64, error) {
	records, err := o.ConnectGetAllDomainStats(domains, uint32(groups), uint32(lv.ConnectGetAllDomainsStatsActive|lv.ConnectGetAllDomainsStatsNowait))
	sums := map[string]uint64{}
	for _, record := range records {
		for _, p := range record.Params {
			if count, ok := p.Value.I.(uint64); ok {
				sums[deviceNumber.ReplaceAllString(p.Field, ".")] += count
			}
		}
	}
	return sums, err
}

// Measure implements driver.Meters.
func (d *Driver) Measure(ctx context.Context, owner *driverv1.Owner) (*driverv1.Counters, error) {
	s, v, err := d.findRunning(ctx, owner)
	if err != nil {
		return nil, err
	}
	var sums map[string]uint64
	if err := s.do(ctx, func(o op) (err error) {
		sums, err = o.domainStats([]lv.Domain{v.handle}, lv.DomainStatsCPUTotal|lv.DomainStatsBalloon|lv.DomainStatsInterface|lv.DomainStatsBlock)
		return err
	}); err != nil {
		return nil, err
	}
	total := func(name string, unit float64) *driverv1.Counter {
		if sum, known := sums[name]; known {
			return driver.Total(float64(sum) * unit)
		}
		return nil
	}
	counters := &driverv1.Counters{
		Cpu: total("cpu.time", 1e-9), Read: total("block.rd.bytes", 1), Written: total("block.wr.bytes", 1), Received: total("net.rx.bytes", 1), Sent: total("net.tx.bytes", 1),
	}
	if kib, known := sums["balloon.rss"]; known {
		counters.MemoryBytes = new(kib << 10)
	}
	return counters, nil
}
