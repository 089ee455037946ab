//go:build bench

package bench_test

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/drover-vm/drover/internal/guest"
	"github.com/drover-vm/drover/internal/unixsock"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

const (
	// pairs is large because an emulated boot varies by far more than what Drover adds to it.
	pairs   = 21
	creates = 10
	// idleTime spans two of the driver's rounds.
	idleTime = 130 * time.Second
	// settleTime lets the counts on a class and a Provider be written.
	settleTime = 5 * time.Second
)

func TestLaunch(t *testing.T) {
	s := testenv.Up(t)
	s.Do("launch", "model")
	byHand := handRun(t, s)
	s.Do("delete", "model")

	compare("launch to guest answering / QEMU by hand", 1.15, pairs, func() float64 {
		defer s.Do("delete", "timed")
		return timed(func() { s.Do("launch", "timed") })
	}, func() float64 { return byHand().Seconds() })

	var ready []float64
	var mostWrites float64
	for range creates {
		time.Sleep(settleTime)
		before, start := writes(t, s), time.Now()
		s.Feed(testenv.Manifest("counted", ""), "apply", "--wait", "-f", "-")
		ready = append(ready, time.Since(start).Seconds())
		const theUsersOwn = 1
		mostWrites = max(mostWrites, writes(t, s)-before-theUsersOwn)
		s.Do("delete", "counted")
	}

	s.Do("launch", "idle")
	time.Sleep(settleTime)
	before, providerBefore := writes(t, s), providerWrites(t, s)
	time.Sleep(idleTime)
	idleWrites, idleProviderWrites := writes(t, s)-before, providerWrites(t, s)-providerBefore

	row("API writes from create to Ready", mostWrites, 3, fmt.Sprintf("most of %d; `apply --wait` took a median of %.2f s", creates, median(ready)))
	row("API writes with an idle VM", idleWrites, 0, "in "+idleTime.String())
	row("API writes of an idle Provider", idleProviderWrites, math.Ceil(idleTime.Minutes()), "in "+idleTime.String())
}

// handRun copies the command line and seed of the one running VM. Its result runs that command line, unchanged, on a
// disk as new as a launch has, and times it from the start of the process to the agent's first answer.
func handRun(t *testing.T, s *testenv.Standalone) func() time.Duration {
	pid := s.QEMUs()[0]
	command := host.CommandLine(t, pid)
	root := t.TempDir()
	dir := filepath.Join(root, "vms", "by-hand")
	volume := filepath.Join(root, "volumes", check.Must(os.ReadDir(s.Local("volumes")))(t)[0].Name())
	check.OK(t, os.MkdirAll(dir, 0o700))
	check.OK(t, os.MkdirAll(volume, 0o700))
	check.OK(t, os.Symlink(s.Local("images"), filepath.Join(root, "images")))
	for _, name := range []string{"seed.iso", "ignition.json"} {
		check.OK(t, exec.Command("cp", fmt.Sprintf("/proc/%d/cwd/%s", pid, name), dir).Run())
	}
	base := s.Local(check.Must(fs.Glob(os.DirFS(s.Local()), "images/*.qcow2"))(t)[0])

	return func() time.Duration {
		check.OK(t, exec.Command("qemu-img", "create", "-f", "qcow2", "-b", base, "-F", "qcow2", filepath.Join(volume, "0.qcow2")).Run())
		qemu := exec.Command(command[0], command[1:]...)
		qemu.Dir, qemu.Stderr = dir, os.Stderr
		for _, name := range []string{"qmp", "agent", "serial"} {
			socket := check.Must(unixsock.Listen(filepath.Join(dir, name)))(t)
			defer socket.Close()
			qemu.ExtraFiles = append(qemu.ExtraFiles, socket)
		}
		start := time.Now()
		check.OK(t, qemu.Start())
		defer func() { _, _ = qemu.Process.Kill(), qemu.Wait() }()
		agent := guest.NewChannel(check.Must(unixsock.Dial(filepath.Join(dir, "agent")))(t))
		defer func() { check.OK(t, agent.Close()) }()
		check.OK(t, agent.Call(t.Context(), "guest-ping", nil, nil))
		return time.Since(start)
	}
}
