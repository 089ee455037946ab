package qemu

import (
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/drover-vm/drover/internal/driver/seriallog"
)

const (
	// roundInterval is how often the driver checks on what no event reports.
	roundInterval = time.Minute
	// agentsPerRound is the whole budget of an idle Provider for questions to guests, however many there are.
	agentsPerRound = 16
)

// makeRounds notices files that have gone or come back and addresses that have changed, trims serial logs, and
// repairs networks.
func (d *Driver) makeRounds(ticker clock.Ticker) {
	defer ticker.Stop()
	for next := 0; ; {
		select {
		case <-d.life.Done():
			return
		case <-ticker.C():
		}
		if err := d.network.Repair(d.life); err != nil && d.life.Err() == nil {
			klog.ErrorS(err, "Cannot repair the networks")
		}
		var running []*instance
		vms, _ := d.vms.Readable()
		for _, v := range vms {
			v.observe(nil)
			seriallog.Trim(v.path(serialLog))
			if run := v.running(); run != nil {
				running = append(running, run)
			}
		}
		for range min(len(running), agentsPerRound) {
			next = (next + 1) % len(running)
			running[next].lookAgain()
		}
	}
}
