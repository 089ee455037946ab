//go:build bench

package bench_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
	"github.com/google/go-cmp/cmp"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/lab/libvirtd"
	"github.com/drover-vm/drover/test/testenv"
)

// estate is a standalone with one Provider, through its real driver.
type estate struct {
	*testenv.Standalone

	vm func(name string) *api.VirtualMachine
	up func()
	// fingerprints differ once anything on the hypervisor has been changed.
	fingerprints func() []string
}

// grow compares a burst with one of a tenth of its size, and then restarts Drover.
func grow(t *testing.T, on string, count int, open func(*testing.T) estate) {
	create := func(e estate, count int) float64 {
		c := e.Client()
		burst(e, c, 1, 1, func(int) *api.VirtualMachine { return e.vm("first") }, creating(c))
		return burst(e, c, writers, count, func(i int) *api.VirtualMachine { return e.vm(fmt.Sprint("vm-", i)) }, creating(c))
	}
	var small float64
	t.Run("small", func(t *testing.T) { small = create(open(t), count/10) })
	e := open(t)
	large := create(e, count)
	row(fmt.Sprintf("%d VMs Ready on %s / %d", count, on, count/10), large/small, 12, fmt.Sprintf("%.3g s against %.3g s", large, small))

	// Guests' addresses are still being written when the last VM is Ready.
	for last, now := -1.0, 0.0; last != now; last, now = now, vmWrites(t, e.Dir.Kubeconfig()) {
		time.Sleep(settleTime)
		t.Log(now, "writes so far")
	}
	before, statuses := e.fingerprints(), e.statuses()
	e.Kill()
	restart := timed(e.up)
	time.Sleep(vSphereIdleTime)
	after := fmt.Sprintf("after a restart of %.0f s, and %s", restart, vSphereIdleTime)
	row("Writes to them", vmWrites(t, e.Dir.Kubeconfig()), 0, after)
	row("Changes to them on "+on, changed(before, e.fingerprints()), 0, after)
	shown := 0
	for name, now := range e.statuses() {
		if diff := cmp.Diff(statuses[name], now); diff != "" && shown < 3 {
			shown++
			t.Logf("the restart has changed %s: %s", name, diff)
		}
	}
}

func (e estate) statuses() map[string]api.VirtualMachineStatus {
	var vms api.VirtualMachineList
	check.OK(e, e.Client().List(e.Context(), &vms))
	all := map[string]api.VirtualMachineStatus{}
	for _, vm := range vms.Items {
		all[vm.Name] = vm.Status
	}
	return all
}

func TestAnEstateOnVSphere(t *testing.T) {
	grow(t, "vSphere", *scaleVMs/5, func(t *testing.T) estate {
		s := newVSphereSite(t)
		return estate{s.Standalone, fleetVM, func() { s.Up() }, func() (tasks []string) {
			for i, request := range s.v.Requests() {
				if strings.HasSuffix(request.Method, "_Task") {
					tasks = append(tasks, fmt.Sprint(i))
				}
			}
			return tasks
		}}
	})
}

func TestAnEstateOnLibvirt(t *testing.T) {
	grow(t, "libvirt's test driver", *scaleVMs/2, func(t *testing.T) estate {
		// The test driver forgets all when its last client has gone. It runs no guest, so its network leads nowhere.
		daemon, s := libvirtd.Start(t), testenv.NewStandalone(t, t.TempDir())
		witness, up := lv.NewWithDialer(dialers.NewLocal(dialers.WithSocket(daemon.Socket()))), func() { s.Do("up", "--detach") }
		check.OK(t, witness.ConnectToURI(lv.TestDefault))
		t.Cleanup(func() { _ = witness.Disconnect() })
		up()
		s.Do("provider", "add", "test", "--type", "libvirt", "--endpoint", daemon.TestURI())
		return estate{s, func(name string) *api.VirtualMachine { return newVM("default", name, "test", "tiny") }, up, func() (all []string) {
			domains, _, err := witness.ConnectListAllDomains(1, 0)
			check.OK(t, err)
			for _, domain := range domains {
				all = append(all, fmt.Sprintf("%x", sha256.Sum256([]byte(check.Must(witness.DomainGetXMLDesc(domain, 0))(t)))))
			}
			return all
		}}
	})
}
