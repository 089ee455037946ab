//go:build bench

package bench_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

// The VMs wait for their class, so that they have a status and need no hypervisor.
func TestManyVMsInTheConsole(t *testing.T) {
	const count = 5000
	s, kubectl := testenv.Up(t), check.Must(testenv.Build("bin/test/kubectl"))(t)
	c, writers := s.Client(), errgroup.Group{}
	writers.SetLimit(8)
	for i := range count {
		writers.Go(func() error {
			vm := &api.VirtualMachine{Spec: api.VirtualMachineSpec{ClassRef: &api.ObjectRef{Name: "absent"}, ImageRef: &api.ObjectRef{Name: "tiny"}}}
			vm.Namespace, vm.Name = "default", fmt.Sprintf("vm-%04d", i)
			return c.Create(t.Context(), vm)
		})
	}
	check.OK(t, writers.Wait())
	for strings.Count(s.Do("list"), ": Waiting: ") < count {
		time.Sleep(5 * time.Second)
	}
	time.Sleep(settleTime)
	get := func() float64 {
		cmd := exec.Command(kubectl, "--kubeconfig", s.Dir.Kubeconfig(), "get", "vm")
		cmd.Env = s.Env
		return timed(func() { check.OK(t, cmd.Run()) })
	}
	get()
	compare("drover list of 5,000 VMs / kubectl get vm", 1.5, 5, func() float64 { return timed(func() { s.Do("list") }) }, get)
	most := 0.0
	compare("the console's table of 5,000 VMs / kubectl get vm", 1.5, 5, func() (seconds float64) {
		var rows float64
		check.Must(fmt.Sscan(s.InBrowser("table.mjs", fmt.Sprint(count), fmt.Sprint("vm-", count-1)), &seconds, &rows))(t)
		most = max(most, rows)
		return seconds
	}, get)
	row("rows of that table in the document", most, 100, "most, at its top and its bottom")
}
