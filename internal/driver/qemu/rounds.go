package qemu

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
)

const (
	// roundInterval is how often the driver checks on what no event reports.
	roundInterval = time.Minute
	// agentsPerRound is the whole budget of an idle Provider for questions to guests, however many there are.
	agentsPerRound = 16
	// keptLogBytes is how much of a serial log survives a round.
	keptLogBytes = 4 << 20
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
		for _, v := range d.all() {
			v.observe(nil)
			trimLog(v.path(serialLog))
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

// trimLog frees all but the end of a log. A hole keeps offsets as they are, so neither QEMU nor a reader notices.
// On a file system without holes the log stays whole.
func trimLog(path string) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.Size() > keptLogBytes {
		_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, info.Size()-keptLogBytes)
	}
}
