//go:build long

package qemu

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	"github.com/drover-vm/drover/internal/driver/qemu/watchdog"
	"github.com/drover-vm/drover/internal/guest"
	"github.com/drover-vm/drover/internal/unixsock"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

func TestLongAFrozenGuestIsThawedWhenDroverIsKilled(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	l.Launch(m)
	l.AwaitGuest(m)
	for _, fatal := range []string{"freeze", "transaction"} {
		killed := l.crash(snapshotErrand(m, drivertest.QuiescedSpec("s")), fatal, func() {
			l.awaitWatchdog(m, watchdog.Frozen)
			agent := guest.NewChannel(check.Must(unixsock.Dial(filepath.Join(l.vmDir(m), agentSocket)))(t))
			var status string
			check.OK(t, errors.Join(agent.Call(t.Context(), "guest-fsfreeze-status", nil, &status), agent.Close()))
			check.Equal(t, status, "thawed")
		})
		check.That(t, killed, "there is no step %s", fatal)
		l.AwaitShell(m, "echo written >/root/f; cat /root/f", "written")
	}
}

func TestLongACommandOutlastsTheHoldingOfItsGuest(t *testing.T) {
	var (
		l    lab
		m    *driverv1.Machine
		held = make(chan driverv1.Power, 2)
	)
	l = newLabWith(t, Options{DataDir: host.Dir(t), afterStep: func(name string) {
		if name == "freeze" || name == "migrate" {
			state, _ := l.Get(t.Context(), m.GetOwner())
			held <- state.GetPower()
		}
	}}, driver.Config{})
	m = l.Machine("a", "vm")
	l.Launch(m)
	l.AwaitGuest(m)
	ended := make(chan error)
	go func() {
		_, _, _, err := l.Exec(m, "", "sh", "-c", "touch /tmp/begun; until [ -e /tmp/end ]; do usleep 50000; done")
		ended <- err
	}()
	l.AwaitShell(m, "ls /tmp/begun", "/tmp/begun")
	l.Snapshot(m, drivertest.QuiescedSpec("s"))
	l.Snapshot(m, drivertest.MemorySpec("s"))
	l.Shell(m, "touch /tmp/end")
	check.OK(t, <-ended)
	check.Equal(t, len(held), 2)
	check.Equal(t, []driverv1.Power{<-held, <-held}, []driverv1.Power{driverv1.Power_POWER_ON, driverv1.Power_POWER_ON})
}

func TestLongAGuestResumesWithAllThatWasPluggedIn(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	m.Platform = &driverv1.Platform{CpuHotAdd: true, MemoryHotAdd: true}
	m.Cdroms = []*driverv1.Cdrom{{Name: "cd", ImageName: "disc", ImageId: l.Upload("disc", []byte(strings.Repeat("on the disc....\n", 1<<16)))}}
	drivertest.AddDisk(m, "leaving", 1<<30)
	m.Disks[1].Scsi = &driverv1.Scsi{Model: "pvscsi"}
	l.Launch(m)
	l.AwaitGuest(m)
	l.take(m)
	m.Cpus, m.MemoryMib, m.Disks = 2, 512, m.GetDisks()[:1]
	drivertest.AddDisk(m, "added", 2<<30)
	m.Nics = append(m.Nics, &driverv1.Nic{Name: "added", Mac: "52:54:00:00:00:02", Model: "e1000e"})
	l.change(m)
	const survey = `nproc; awk '/MemTotal/ {print int($2/262144)}' /proc/meminfo; echo 3 >/proc/sys/vm/drop_caches; head -c5 /dev/vdc; head -n1 /dev/sr0`
	l.AwaitShell(m, "ls /dev/vdc", "/dev/vdc")
	l.Shell(m, "echo then >/dev/vdc; sync")
	l.AwaitShell(m, survey, "2\n1\nthen\non the disc....")
	spec := drivertest.MemorySpec("s")
	spec.Compress = true
	compressed, plain := l.Snapshot(m, spec), l.Snapshot(m, drivertest.MemorySpec("s"))
	check.That(t, compressed.GetSizeBytes() < plain.GetSizeBytes()/2, "the sizes are %d and %d", compressed.GetSizeBytes(), plain.GetSizeBytes())

	l.Shell(m, "echo since >/dev/vdc; sync")
	l.Stop(m)
	m.Cpus, m.MemoryMib, m.Disks, m.Nics, m.Cdroms = 1, 256, m.GetDisks()[:1], m.GetNics()[:1], nil
	l.Update(m)
	check.OK(t, l.Images().ReleaseImages(t.Context(), check.Must(l.Images().ListImages(t.Context()))(t)))
	check.Equal(t, l.RevertTo(m, spec.GetId(), true).GetRestartFields(), []string{"cpus", "memory_mib", "disks", "nics", "cdroms"})
	check.Equal(t, l.Shell(m, survey), "2\n1\nthen\non the disc....")
}

func TestLongNothingOfAnEncryptedVMIsStoredInTheClear(t *testing.T) {
	const secret = "a-secret-in-memory-and-on-disk"
	l := newLab(t)
	m := l.Machine("a", "vm")
	m.Disks[0].KeyProvider = "standard"
	l.Launch(m)
	l.AwaitGuest(m)
	l.Shell(m, "echo "+secret+" | tee /tmp/f >/root/f")
	first := l.take(m)
	l.Shell(m, "echo second >>/root/f")
	saved := l.Snapshot(m, drivertest.MemorySpec("s")).GetId()
	l.Shell(m, "echo third >>/root/f")
	l.DropSnapshot(m, l.take(m))
	forked := l.CloneOf(m, "forked", instant)
	spec := drivertest.CloneSpec(m, "copied", full)
	spec.Snapshots = []*driverv1.SnapshotCopy{{From: first, Id: "first"}, {From: saved, Id: "second"}}
	check.Must(l.TryClone(spec))(t)
	check.Equal(t, l.holding(secret), nil)
	check.Equal(t, l.Shell(forked, "cat /tmp/f"), secret)
	check.OK(t, l.Delete(t.Context(), forked.GetOwner()))

	const read = "echo 3 >/proc/sys/vm/drop_caches; cat /root/f"
	l.DropSnapshot(m, first)
	l.RevertTo(m, saved, true)
	check.Equal(t, l.Shell(m, "cat /tmp/f; "+read), secret+"\n"+secret+"\nsecond")

	// A clone that is not to be encrypted cannot be linked, and is the proof that the search finds the text.
	plain := drivertest.CloneSpec(m, "plain", linked)
	plain.Machine.Disks[0].KeyProvider = ""
	check.Equal(t, check.Must(l.TryClone(plain))(t).GetClone().GetKind(), full)
	check.Equal(t, len(l.holding(secret)), 1)

	check.OK(t, l.Delete(t.Context(), m.GetOwner()))
	copied := spec.GetMachine()
	l.RevertTo(copied, "second", false)
	l.DropSnapshot(copied, "first")
	l.Start(copied)
	l.AwaitGuest(copied)
	check.Equal(t, l.Shell(copied, read), secret+"\nsecond")
}

func TestLongAnInstantCloneIsLetOutOnlyUnderItsOwnName(t *testing.T) {
	for _, hostAccess := range []bool{true, false} {
		l := newLab(t)
		source := l.Machine("a", "source")
		source.HostAccess = hostAccess
		l.Launch(source)
		l.AwaitGuest(source)
		l.Shell(source, "nc -ll -p 7000 -e hostname </dev/null >/dev/null 2>&1 &")
		// This stand-in for NetworkManager notes what the link is like while the guest still has its source's MAC.
		l.Shell(source, `mkdir -p /run/NetworkManager/devices; printf '%s\n' '#!/bin/sh' \
			'case $* in *"managed no") cat /sys/class/net/eth0/carrier >/tmp/carrier;; "connection up"*) udhcpc -b -T 1 -i eth0;; esac' >/bin/nmcli; chmod +x /bin/nmcli`)
		spec := drivertest.CloneSpec(source, "clone", instant)
		m := spec.GetMachine()
		check.Equal(t, check.Must(l.TryClone(spec))(t).GetClone(), &driverv1.CloneInfo{Kind: instant})
		check.Equal(t, l.Shell(m, "cat /tmp/carrier"), "0")
		l.AwaitGuest(m)
		conn := check.Must(l.Driver.(*Driver).Dial(t.Context(), m.GetOwner(), 7000))(t)
		check.Equal(t, string(check.Must(io.ReadAll(conn))(t)), "clone\n")
		check.OK(t, conn.Close())
	}
}

func TestLongAGuestThatTakesNoNewIdentityIsALinkedClone(t *testing.T) {
	l := newLab(t)
	source := l.Machine("a", "source")
	l.Launch(source)
	l.AwaitGuest(source)
	l.Shell(source, "mount -o remount,async /; echo then >/root/f; ip link set eth0 down; ip link set eth0 address 52:54:00:00:00:09")
	spec := drivertest.CloneSpec(source, "clone", instant)
	state := check.Must(l.TryClone(spec))(t)
	check.That(t, isOff(state) && state.GetClone().GetKind() == linked, "the clone has the state %v", state)
	check.Contains(t, state.GetClone().GetHints()[0].GetMessage(), "no interface has the MAC")
	l.Start(spec.GetMachine())
	l.AwaitGuest(spec.GetMachine())
	check.Equal(t, l.Shell(spec.GetMachine(), "hostname; cat /root/f"), "clone\nthen")

	// One whose maker is killed goes with its QEMU.
	var e errand
	e.Clone.Message = drivertest.CloneSpec(source, "unfinished", instant)
	pids, files := host.QEMUs(t, l.dir), host.Leftovers(t, l.dir)
	check.That(t, l.crash(e, "renewal"), "there is no such step")
	check.That(t, slices.Equal(host.QEMUs(t, l.dir), pids), "the QEMUs are %v, and were %v", host.QEMUs(t, l.dir), pids)
	check.Equal(t, host.Leftovers(t, l.dir), files)
}
