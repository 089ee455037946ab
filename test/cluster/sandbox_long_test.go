//go:build long

package cluster_test

import (
	"testing"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

func TestLongAnUnreadyMemberHasItsGracePeriod(t *testing.T) {
	y := newYard(t)
	y.Apply(testenv.SandboxObject("SandboxTemplate", "slow", testenv.PodOf("unready", "")),
		testenv.SandboxObject("SandboxWarmPool", "slow", "replicas: 1, readinessGracePeriodSeconds: 30, sandboxTemplateRef: {name: slow}"))
	seen := map[string]bool{}
	// The default of five minutes is longer than this waits.
	check.Eventually(y, "a second member", func() (bool, any) {
		for _, l := range y.running() {
			if l.Spec.Programs[0].Image == "unready" {
				seen[l.ID] = true
			}
		}
		return len(seen) > 1, seen
	})
}
