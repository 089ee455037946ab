package qemu

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// failsToLaunch also checks that the failure leaves nothing, and that no watcher hears of it and retries at once.
func (l lab) failsToLaunch(m *driverv1.Machine, kind error, parts ...string) {
	l.Helper()
	events := l.Events()
	check.Eventually(l, "the watch", func() (bool, any) { return len(events()) > 0, nil })
	check.Is(l, check.Err(l.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START)), kind, parts...)
	check.Is(l, check.Err(l.Get(l.Context(), m.GetOwner())), driver.ErrNotFound)
	check.Equal(l, host.Leftovers(l, l.dir), nil)
	check.Equal(l, host.QEMUs(l, l.dir), nil)
	for _, event := range events() {
		check.That(l, event.GetChanged() == nil && event.GetGone() == nil, "the watch sent %v", event)
	}
}

// wrapQEMU has a line of shell run before each start of the real QEMU.
func wrapQEMU(t *testing.T, line string) {
	dir := t.TempDir()
	script := "#!/bin/sh\n" + line + "\nexec " + check.Must(exec.LookPath(qemuSystem.Name))(t) + ` "$@"` + "\n"
	check.OK(t, os.WriteFile(filepath.Join(dir, qemuSystem.Name), []byte(script), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestATakenPortIsNamed(t *testing.T) {
	l := newLab(t)
	port, free := host.Listen(t)
	m := l.Machine("a", "vm")
	forward(m, driverv1.Protocol_PROTOCOL_TCP, port)
	forward(m, driverv1.Protocol_PROTOCOL_UDP, port)
	l.failsToLaunch(m, driver.ErrExhausted, "tcp port 127.0.0.1:", "is taken")
	free()
	l.Launch(m)

	// QEMU itself would let two VMs share a UDP port, and give each datagram to one of them.
	other := l.Machine("a", "other")
	forward(other, driverv1.Protocol_PROTOCOL_UDP, port)
	l.Create(other)
	check.Is(t, check.Err(l.SetPower(t.Context(), other.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)), driver.ErrExhausted, "udp port")
	check.Equal(t, l.State(other).GetLost(), "")
}

func TestAGuestThatCannotGetItsMemory(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	m.MemoryMib = 1 << 30
	l.failsToLaunch(m, driver.ErrExhausted, "the host has", "give it less")

	// This is room for QEMU, and not for the guest beside it.
	check.Must(l.Describe(t.Context()))(t)
	wrapQEMU(t, "ulimit -v 2000000")
	m.MemoryMib = 2000
	drivertest.AddDisk(m, "data", 1<<30)
	l.failsToLaunch(m, driver.ErrExhausted, "cannot spare 2000 MiB")
}

func TestWithoutQEMU(t *testing.T) {
	l := newLab(t)
	m, other := l.Machine("a", "vm"), l.Machine("a", "other")
	l.Launch(other)
	path := os.Getenv("PATH")
	t.Setenv("PATH", t.TempDir())
	l.Reopen()
	check.Is(t, check.Err(l.Describe(t.Context())), driver.ErrUnavailable, "apt-get install qemu-system-x86")
	check.OK(t, l.Delete(t.Context(), other.GetOwner()))
	l.failsToLaunch(m, driver.ErrUnavailable, "qemu-system-x86_64 is not installed")
	t.Setenv("PATH", path)
	l.Launch(m)
}

func TestAFullDisk(t *testing.T) {
	disk := host.SmallDisk(t, 96)
	l := newLabIn(t, filepath.Join(disk, "data"))
	m := l.Machine("a", "vm")
	free := host.Fill(t, disk)
	l.failsToLaunch(m, driver.ErrExhausted, "is full", "free some space")
	free()

	// A guest that meets the full disk is paused, and loses no write.
	m.CloudInit.UserData = []byte("#!/bin/sh\n(until [ -e /tmp/stop ]; do seq 20000 >file$((++i)); usleep 300000; done; touch done) &\n")
	l.Launch(m)
	l.AwaitGuest(m)
	free = host.Fill(t, disk)
	paused := l.Await(m, "the pause", func(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_PAUSED })
	check.Contains(t, paused.GetPowerCause(), "is full")
	free()
	l.Start(m)
	l.AwaitGuest(m)
	l.Shell(m, `touch /tmp/stop; until [ -e done ]; do usleep 50000; done
		echo 3 >/proc/sys/vm/drop_caches; for f in file*; do seq 20000 | cmp - $f; done`)

	host.Fill(t, disk)
	check.OK(t, l.Delete(t.Context(), m.GetOwner()))
}

func TestAnEndedQEMUIsNoticedWithItsCause(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	l.Launch(m)
	host.Kill(t, l.pid())
	check.Equal(t, l.Await(m, "the kill", isOff).GetPowerCause(), "QEMU was killed")

	// One that an earlier process started is no child of this one.
	l.Start(m)
	l.Reopen()
	host.Kill(t, l.pid())
	l.Await(m, "the second kill", isOff)

	l.Start(m)
	l.Reopen(func() { host.Kill(t, l.pid()) })
	check.That(t, isOff(l.State(m)), "a VM that ended unseen is %v", l.State(m))

	m.CloudInit.UserData = []byte("#!/bin/sh\npoweroff -f\n")
	l.Update(m)
	l.Start(m)
	check.Equal(t, l.Await(m, "the poweroff", isOff).GetPowerCause(), "the guest powered itself off")
}

func canceled(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}

func TestAHungQEMUIsFoundAndCanBeStopped(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	bootID := l.Launch(m).GetBootId()
	l.Reopen(func() { check.OK(t, syscall.Kill(l.pid(), syscall.SIGSTOP)) })
	check.Equal(t, l.Start(m).GetBootId(), bootID)
	check.OK(t, l.Driver.(*Driver).Attach(t.Context(), m.GetOwner(), strings.NewReader("nobody reads this\n"), io.Discard))

	// In time, the driver's own questions fill the monitor's socket.
	run, expired := check.Must(l.Driver.(*Driver).find(m.GetOwner()))(t).running(), canceled(t)
	for errors.Is(run.monitor.Run(expired, "query-status", nil), context.Canceled) {
		continue
	}
	check.Must(l.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_SHUTDOWN))(t)
	l.Stop(m)
	check.Equal(t, host.QEMUs(t, l.dir), nil)
}

func TestAQEMUThatIsStillStartingIsNotStartedTwice(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	l.Create(m)
	check.Must(l.Describe(t.Context()))(t)
	gate := filepath.Join(t.TempDir(), "gate")
	wrapQEMU(t, "until [ -e "+gate+" ]; do sleep 0.01; done")

	// The driver goes while the process exists and has done nothing yet, as in a crash straight after the fork.
	ctx, crash := context.WithCancel(t.Context())
	started := make(chan error)
	go func() { started <- check.Err(l.SetPower(ctx, m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)) }()
	check.Eventually(t, "the fork", func() (bool, any) { return len(host.QEMUs(t, l.dir)) > 0, nil })
	crash()
	check.Is(t, <-started, context.Canceled)
	l.Reopen(func() { check.OK(t, os.WriteFile(gate, nil, 0o600)) })
	check.Equal(t, l.State(m).GetPower(), driverv1.Power_POWER_ON)
	l.Start(m)
	l.pid()
}

func TestAMissingDiskIsLostAndNeverMadeAgain(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	drivertest.AddDisk(m, "data", 1<<30)
	l.Create(m)
	images := check.Must(fs.Glob(os.DirFS(l.dir), "images/*.qcow2"))(t)
	for _, path := range []string{l.top(m, 0), filepath.Dir(l.top(m, 1)), filepath.Join(l.dir, images[0])} {
		check.OK(t, os.Rename(path, path+".away"))
		l.clock.Step(roundInterval)
		check.Contains(t, l.Await(m, "the loss", func(s *driverv1.State) bool { return s.GetLost() != "" }).GetLost(), path)
		m.Cpus++
		l.Launch(m)
		check.Fails(t, check.Err(l.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)), "is gone")
		check.Is(t, check.Err(os.Stat(path)), fs.ErrNotExist)
		check.OK(t, os.Rename(path+".away", path))
		check.Equal(t, l.State(m).GetLost(), "")
	}
	// What is left of a lost VM can still be deleted.
	check.OK(t, os.Remove(filepath.Join(filepath.Dir(l.top(m, 1)), "volume.json")))
}

func TestVolumesFromAnInterruptedCreateAreTakenUpOrRemoved(t *testing.T) {
	l := newLab(t)
	kept, dropped := l.Machine("a", "kept"), l.Machine("a", "dropped")
	for _, m := range []*driverv1.Machine{kept, dropped} {
		id := l.Create(m).GetId()
		l.Reopen(func() { check.OK(t, os.RemoveAll(filepath.Join(l.dir, "vms", id))) })
	}
	before := check.Must(os.Stat(l.top(kept, 0)))(t)
	id := kept.GetDisks()[0].GetImageId()
	kept.Disks[0].ImageId = l.Upload("other", make([]byte, 512))
	check.Is(t, check.Err(l.Submit(kept, driverv1.IfAbsent_IF_ABSENT_CREATE)), driver.ErrInvalid, "another image")
	kept.Disks[0].ImageId = id
	l.Create(kept)
	check.That(t, os.SameFile(before, check.Must(os.Stat(l.top(kept, 0)))(t)), "the volume was made again")
	check.OK(t, l.Delete(t.Context(), dropped.GetOwner()))
	check.Equal(t, len(host.Leftovers(t, l.dir)), 2)

	thief := l.Machine("b", "thief")
	thief.Disks = append(thief.Disks, kept.GetDisks()[0])
	check.Is(t, check.Err(l.Submit(thief, driverv1.IfAbsent_IF_ABSENT_CREATE)), driver.ErrInvalid, "belongs to another VM")
	check.Equal(t, len(host.Leftovers(t, l.dir)), 2)
}

func TestARecordThatCannotBeReadIsNotAnAbsentVM(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	path := filepath.Join(l.dir, "vms", l.Create(m).GetId(), recordFile)
	good := string(check.Must(os.ReadFile(path))(t))
	newer := strings.Replace(good, `"format": 1`, `"format": 2`, 1)
	for text, cause := range map[string]string{
		good[:len(good)/2]: "damaged",
		newer:              "upgrade Drover",
	} {
		l.Reopen(func() { check.OK(t, os.WriteFile(path, []byte(text), 0o600)) })
		check.Fails(t, check.Err(l.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE)), cause)
		check.Fails(t, l.Delete(t.Context(), l.Machine("a", "vm").GetOwner()), cause)
		check.Equal(t, string(check.Must(os.ReadFile(path))(t)), text)
	}
	l.Reopen(func() { check.OK(t, os.WriteFile(path, []byte(newer), 0o600)) })
	check.Fails(t, l.Delete(t.Context(), m.GetOwner()), "upgrade Drover")
	l.Reopen(func() { check.OK(t, os.WriteFile(path, []byte(good), 0o600)) })
	l.Start(m)

	// Without its record, the VM can still be deleted by the owner of its volumes.
	l.Reopen(func() { check.OK(t, os.Remove(path)) })
	check.OK(t, l.Delete(t.Context(), m.GetOwner()))
	check.Equal(t, host.QEMUs(t, l.dir), nil)
}
