//go:build bench

package bench_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/drover-vm/drover/test/check"
)

func TestPlanning(t *testing.T) {
	calls := func(vms int) (count float64) {
		t.Run(fmt.Sprint(vms), func(t *testing.T) {
			s := newVSphereSite(t)
			s.AddProxmox()
			s.v.Operator(t).Populate(vms)
			time.Sleep(settleTime)
			count = s.requestsIn(func() {
				s.Apply(s.Do("migrate", "plan", "--from", "vcenter", "--to", "pve", "--match", "^app-"))
				check.Contains(t, s.Do("migrate", "report", "vcenter-to-pve"), fmt.Sprint(vms, " VMs hold about"))
			}, 0)
		})
		return count
	}
	few, many := calls(30), calls(300)
	row("vSphere calls to plan and preflight 300 VMs / 30", many/few, 2, fmt.Sprintf("%v against %v", many, few))
}

// It needs 13 GiB of free disk.
func TestWave(t *testing.T) {
	const vms, atOnce = 6, 2
	s := withSecondProvider(t)
	for i := range vms {
		withData(s, fmt.Sprint("vm-", i), 1)
	}
	plan := s.Do("migrate", "plan", "--from", "local", "--to", "next", "--name", "out")
	check.Contains(t, plan, "total: 16")
	s.Apply(strings.Replace(plan, "total: 16", fmt.Sprint("total: ", atOnce), 1))
	compare(fmt.Sprintf("wave of %d GiB, %d at once / that at the rate of %[2]d single migrations", vms, atOnce), 1.2, 3, func() float64 {
		defer collect(s)
		defer s.Do("migrate", "rollback", "out", "--wave", "wave-1", "--yes")
		return timed(func() {
			s.Do("migrate", "start", "out", "--no-wait")
			s.Do("migrate", "cutover", "out", "--wave", "wave-1")
		})
	}, func() float64 {
		defer collect(s)
		// It moves them all, as what a write costs the kernel can depend on how much the page cache has grown.
		seconds := timed(func() {
			for first := 0; first < vms; first += atOnce {
				var group sync.WaitGroup
				for i := range atOnce {
					group.Go(func() { s.Do("migrate", fmt.Sprint("vm-", first+i), "--to", "next") })
				}
				group.Wait()
			}
		})
		for i := range vms {
			s.Do("migrate", "rollback", fmt.Sprint("vm-", i), "--yes")
		}
		return seconds
	})
}
