//go:build bench

package bench_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/pvecluster"
	"github.com/drover-vm/drover/test/testenv"
)

// burstSize VMs are made at once. roundsTime spans a probe, and six lists of a Proxmox VE cluster.
const burstSize, roundsTime = 50, 30 * time.Second

// createBurst returns how many warnings a user would have seen.
func createBurst(s *testenv.Standalone, provider, image, prefix string, count int) (warnings int) {
	var manifests strings.Builder
	for i := range count {
		manifests.WriteString(testenv.ManifestFrom(image, fmt.Sprint(prefix, i), "providerRef: {name: "+provider+"}"))
	}
	s.Feed(manifests.String(), "apply", "--wait", "-f", "-")
	time.Sleep(settleTime)
	var events corev1.EventList
	check.OK(s, s.Client().List(s.Context(), &events, client.MatchingFields{"type": corev1.EventTypeWarning, "involvedObject.kind": "VirtualMachine"}))
	return len(events.Items)
}

func idleRow(name string, requests func() int, grow func()) {
	idle := func() float64 {
		requests()
		time.Sleep(roundsTime)
		return float64(requests())
	}
	few := idle()
	grow()
	many := idle()
	row(fmt.Sprintf("Idle %s requests with %d VMs / with 2", name, burstSize+2), many/few, 1.5, fmt.Sprintf("%g against %g in %s", many, few, roundsTime))
}

func TestProxmox(t *testing.T) {
	s := testenv.Up(t)
	c := s.AddProxmox()
	s.Apply(testenv.Object("VMImage", "template", "source: {proxmox: {templateName: "+pvecluster.Template+"}}"))
	requests := func() (total int) {
		counts := c.Requests()
		t.Log(counts)
		for pattern, count := range counts {
			if !strings.HasSuffix(pattern, "/tasks/{upid}/status") {
				total += count
			}
		}
		return total
	}
	createBurst(s, "pve", "template", "first-", 2)
	idleRow("Proxmox VE", requests, func() {
		warnings := createBurst(s, "pve", "template", "vm-", burstSize)
		total := requests()
		row("Proxmox VE requests for each create of a burst", float64(total)/burstSize, 12, fmt.Sprintf("%d for %d VMs, without task polls", total, burstSize))
		check.Equal(t, []int{strings.Count(fmt.Sprint(c.Leftovers()), "VM "), warnings}, []int{burstSize + 2, 0})
	})
}

func TestKubeVirt(t *testing.T) {
	s := testenv.Up(t)
	k, _ := s.AddKubeVirt()
	createBurst(s, "virt", "tiny", "first-", 2)
	idleRow("KubeVirt", k.Requests, func() { check.Equal(t, createBurst(s, "virt", "tiny", "vm-", burstSize), 0) })
}
