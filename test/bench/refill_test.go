//go:build bench

package bench_test

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	"github.com/drover-vm/drover/internal/agent/wire"
	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/hostnet/port"
	"github.com/drover-vm/drover/internal/image/tiny"
	"github.com/drover-vm/drover/internal/kvm"
	"github.com/drover-vm/drover/internal/microvm"
	"github.com/drover-vm/drover/internal/sandbox"
	"github.com/drover-vm/drover/internal/sandbox/engine"
	"github.com/drover-vm/drover/internal/sandbox/node"
	"github.com/drover-vm/drover/internal/sandbox/podspec"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

// restoring returns what restores a saved tiny guest on QEMU's microvm, and runs a command in it.
func restoring(t *testing.T, spec *sandbox.Spec) func() (seconds float64, _ microvm.VM) {
	ctx, dir := t.Context(), t.TempDir()
	monitor, drive := check.Must(microvm.NewQEMU(ctx, kvm.Probe(ctx, durable.Scratch(dir)) == nil))(t), filepath.Join(dir, "drive")
	boot := check.Must(microvm.Assemble(ctx, host.TinyCache(t), dir))(t)
	check.Must(disk.QemuImg.Run(ctx, "", "convert", "-O", "raw", check.Must(tiny.Image(ctx, host.TinyCache(t)))(t), drive))(t)
	start := func(from *microvm.Snapshot) (float64, microvm.VM) {
		own := t.TempDir()
		c := microvm.Config{
			Dir: own, Boot: boot, Arguments: wire.MachineRole, CPUs: spec.CPUs, MemoryMiB: spec.MemoryMiB, Template: from == nil, Drives: []microvm.Drive{{Path: drive}},
			NICs: []microvm.NIC{{NetDir: own, Port: port.Port{Nic: &driverv1.Nic{Mac: "52:54:00:00:00:01"}}}},
		}
		if from != nil {
			c.Drives[0].Path = filepath.Join(own, "drive")
			check.OK(t, microvm.CopyDrive(drive, c.Drives[0].Path))
		}
		began, vm := time.Now(), check.Must(monitor.Start(ctx, c, from))(t)
		command, transport := []string{"true"}, wire.Transport(false, vm.Dial)
		defer transport.CloseIdleConnections()
		if from == nil {
			command = []string{"sh", "-c", "until pidof sleep; do usleep 200000; done; killall udhcpc; sleep 2"}
		}
		check.Must(wire.Agent{RoundTripper: transport}.Exec(ctx, wire.Command{Words: command}, strings.NewReader(""), io.Discard, io.Discard, nil))(t)
		return time.Since(began).Seconds(), vm
	}
	_, template := start(nil)
	saved := check.Must(template.Save(ctx, dir, func() error { return nil }))(t)
	t.Cleanup(saved.Close)
	return func() (float64, microvm.VM) { return start(saved) }
}

// meanPSS is in MiB, once the guests have come to rest.
func meanPSS(t *testing.T, pids []int) (mib float64) {
	time.Sleep(5 * time.Second)
	for _, pid := range pids {
		mib += float64(check.Must(check.Must(procfs.NewProc(pid))(t).ProcSMapsRollup())(t).Pss) / (1 << 20) / float64(len(pids))
	}
	return mib
}

func TestRefill(t *testing.T) {
	t.Setenv("PATH", filepath.Dir(check.Must(testenv.Build("bin/drover-agent"))(t))+":"+os.Getenv("PATH"))
	var blueprint agents.Blueprint
	check.OK(t, yaml.Unmarshal([]byte(testenv.PodOf("tiny", "resources: {limits: {memory: 256Mi}}")), &blueprint))
	spec, dir, subnet := check.Must(podspec.Resolve(podspec.Inputs{Blueprint: blueprint}))(t).Spec, host.Dir(t), netip.MustParsePrefix("10.213.0.0/24")
	vms := check.Must(engine.Open(t.Context(), engine.Options{Dir: dir, TinyCache: host.TinyCache(t), Subnet: subnet, Monitor: "qemu", RestrictNetwork: true}))(t)
	defer vms.Close()
	n := check.Must(node.Open(t.Context(), node.Config{Name: "n", Dir: dir, Subnet: subnet, MemoryMiB: 8 << 10, Parallel: 2}, vms))(t)
	wish := func(replicas int) {
		check.OK(t, n.Wish("ns", sandbox.Wish{Pools: map[string]sandbox.Pool{"p": {Spec: spec, Replicas: replicas, Patience: time.Hour}}}))
	}
	// refill makes one member, and takes it.
	refill := func() (seconds float64, end func()) {
		var grant sandbox.Grant
		seconds = timed(func() {
			wish(1)
			for err := driver.ErrExhausted; errors.Is(err, driver.ErrExhausted); time.Sleep(time.Millisecond) {
				grant, err = n.Take("ns", "p", sandbox.Take{}, sandbox.Term{})
			}
		})
		wish(0)
		return seconds, func() {
			check.OK(t, n.Delete(t.Context(), types.NamespacedName{Namespace: "ns", Name: grant.Name}, grant.ID))
		}
	}
	_, end := refill()
	end()
	restore := restoring(t, spec)
	compare("A pool's refill / a restore by hand and a command", 1.2, 15, func() float64 {
		time.Sleep(time.Second)
		seconds, end := refill()
		end()
		return seconds
	}, func() float64 {
		time.Sleep(time.Second)
		seconds, vm := restore()
		microvm.Kill(vm)
		return seconds
	})

	const count = 4
	var (
		pids []int
		ends []func()
	)
	endAll := func() {
		for _, end := range ends {
			end()
		}
		pids, ends = nil, nil
	}
	for range count {
		_, vm := restore()
		pids, ends = append(pids, vm.Process().PID), append(ends, func() { microvm.Kill(vm) })
	}
	theirs := meanPSS(t, pids)
	endAll()
	for range count {
		_, end := refill()
		ends = append(ends, end)
	}
	time.Sleep(time.Second)
	files := check.Must(filepath.Glob(filepath.Join(dir, "vms", "*", "pid")))(t)
	for _, file := range files {
		pids = append(pids, check.Must(strconv.Atoi(strings.TrimSpace(string(check.Must(os.ReadFile(file))(t)))))(t))
	}
	check.Equal(t, len(pids), count)
	ours := meanPSS(t, pids)
	row("An idle member's PSS / such a clone's", ours/theirs, 1.1, fmt.Sprintf("%.1f MiB against %.1f MiB, each of %d", ours, theirs, count))
	endAll()
	check.OK(t, n.Close())
}
