package qemu

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	"github.com/drover-vm/drover/internal/driver/qemu/watchdog"
	"github.com/drover-vm/drover/internal/qmp"
	"github.com/drover-vm/drover/internal/unixsock"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const victimName = "drover-victim"

// errand is one call to a driver.
type errand struct {
	Owner    driver.Stored[*driverv1.Owner]        `json:",omitzero"`
	Snapshot driver.Stored[*driverv1.SnapshotSpec] `json:",omitzero"`
	Revert   driver.Stored[*driverv1.RevertSpec]   `json:",omitzero"`
	Clone    driver.Stored[*driverv1.CloneSpec]    `json:",omitzero"`
	Move     driver.Stored[*driverv1.MoveRequest]  `json:",omitzero"`
	Drop     string
}

func (e errand) call(ctx context.Context, d *Driver) (*driverv1.State, error) {
	switch owner := e.Owner.Message; {
	case e.Snapshot.Message != nil:
		return d.CreateSnapshot(ctx, owner, e.Snapshot.Message)
	case e.Revert.Message != nil:
		return d.Revert(ctx, owner, e.Revert.Message)
	case e.Clone.Message != nil:
		return d.Clone(ctx, e.Clone.Message)
	case e.Move.Message != nil:
		return nil, check.Err(d.Move(ctx, e.Move.Message))
	default:
		return d.DeleteSnapshot(ctx, owner, e.Drop)
	}
}

// beVictim is a Drover that runs an errand, and is killed after the step with a name or number.
func beVictim(dataDir, fatal string) error {
	var (
		e     errand
		steps atomic.Int64
	)
	if err := json.NewDecoder(os.Stdin).Decode(&e); err != nil {
		return err
	}
	d, err := Open(context.Background(), Options{
		DataDir: dataDir, RestrictNetwork: true, Clock: clocktesting.NewFakeClock(time.Now()), JobPatience: time.Hour,
		afterStep: func(name string) {
			if number := strconv.FormatInt(steps.Add(1), 10); fatal == number || fatal == name {
				fmt.Print(name)
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			}
		},
	}, driver.Config{Name: "local"})
	if err != nil {
		return err
	}
	_, err = e.call(context.Background(), d)
	return errors.Join(err, d.Close())
}

// crash has another process run an errand while the lab's driver is closed, and says whether that came to the fatal
// step. meanwhile runs before there is a driver again.
func (l lab) crash(e errand, fatal string, meanwhile ...func()) (killed bool) {
	l.Helper()
	victim := &exec.Cmd{
		Path: check.Must(os.Executable())(l), Args: []string{victimName, filepath.Dir(filepath.Dir(l.dir)), fatal},
		Stdin: bytes.NewReader(check.Must(json.Marshal(e))(l)),
	}
	var (
		said []byte
		err  error
	)
	l.Reopen(append([]func(){func() { said, err = victim.CombinedOutput() }}, meanwhile...)...)
	killed = err != nil && victim.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
	check.That(l, err == nil || killed, "the errand failed: %v: %s", err, said)
	l.Logf("step %s: %s", fatal, said)
	return killed
}

func snapshotErrand(m *driverv1.Machine, spec *driverv1.SnapshotSpec) (e errand) {
	e.Owner.Message, e.Snapshot.Message = m.GetOwner(), spec
	return e
}

func (l lab) vmDir(m *driverv1.Machine) string {
	return filepath.Join(l.dir, "vms", driver.Slot(m.GetOwner()))
}

// awaitWatchdog waits, with no driver open, until a guest is held no more.
func (l lab) awaitWatchdog(m *driverv1.Machine, hold watchdog.Hold) {
	l.Helper()
	check.Eventually(l, "the watchdog", func() (bool, any) { return !hold.On(l.vmDir(m)), nil })
}

func TestAPausedGuestRunsOnWhenDroverIsKilled(t *testing.T) {
	l := newLab(t)
	m := l.inert("vm")
	l.Launch(m)
	for _, fatal := range []string{"stop", "migrate"} {
		killed := l.crash(snapshotErrand(m, drivertest.MemorySpec("s")), fatal, func() {
			l.awaitWatchdog(m, watchdog.Paused)
			monitor := qmp.New(check.Must(unixsock.Dial(filepath.Join(l.vmDir(m), monitorSocket)))(t), func(qmp.Event) {})
			var vm struct{ Status string }
			check.OK(t, errors.Join(monitor.Run(t.Context(), "qmp_capabilities", nil), monitor.Run(t.Context(), "query-status", &vm), monitor.Close()))
			check.Equal(t, vm.Status, "running")
		})
		check.That(t, killed, "there is no step %s", fatal)
	}

	// If the watchdog is killed too, the next driver does its work.
	l.ask(m, "stop")
	l.Reopen(func() { check.OK(t, os.WriteFile(filepath.Join(l.vmDir(m), string(watchdog.Paused)), nil, 0o600)) })
	check.Equal(t, l.State(m).GetPower(), driverv1.Power_POWER_ON)
}
