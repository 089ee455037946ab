//go:build bench

package bench_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/drover-vm/drover/internal/controller/shard"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/vcenter"
	"github.com/drover-vm/drover/test/testenv"
)

// newRemoteSite is newVSphereSite with the driver in another process, behind mutual TLS.
func newRemoteSite(t *testing.T) vSphereSite {
	s, there, address, secrets := testenv.Up(t), testenv.NewStandalone(t, t.TempDir()), testenv.FreeAddress(t), t.TempDir()
	v, _ := s.NewVCenter()
	for name, text := range map[string]string{"username": vcenter.Username, "password": vcenter.Password, "ca.crt": string(v.CA)} {
		check.OK(t, os.WriteFile(filepath.Join(secrets, name), []byte(text), 0o600))
	}
	there.Feed(s.Do("provider", "enrol", "vcenter", address, "--type", "vsphere", "--endpoint", v.URL), "provider", "join")
	testenv.Start(t, there.Command("provider", "serve", "--listen", address, "--credentials-dir", secrets, "--ca-dir", secrets))
	s.Apply(vCenterTemplate)
	time.Sleep(settleTime)
	return vSphereSite{s, v}
}

func TestRemote(t *testing.T) {
	through := func(site func(*testing.T) vSphereSite) func() float64 {
		return func() (seconds float64) {
			t.Run("fleet", func(t *testing.T) {
				s := site(t)
				s.create("first-", 1)
				seconds = s.create("vm-", fleet)
			})
			return seconds
		}
	}
	compare(fmt.Sprint(fleet, " VMs Ready through remote / in process"), 1.15, 5, through(newRemoteSite), through(newVSphereSite))
}

func TestTakeover(t *testing.T) {
	c := testenv.NewCluster(t)
	leader := c.StartManager().AwaitLead(t)
	var seconds []float64
	for range 5 {
		standby := c.StartManager()
		seconds = append(seconds, timed(func() {
			leader.End(syscall.SIGTERM)
			leader = standby.AwaitLead(t)
		}))
	}
	row("A standby's takeover after a clean shutdown / the lease", median(seconds)/shard.LeaseTime.Seconds(), 0.5, fmt.Sprintf("median of %.2f s", seconds))
}
