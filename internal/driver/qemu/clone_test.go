package qemu

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// holding lists the Provider's files that have this text.
func (l lab) holding(text string) (names []string) {
	l.Helper()
	for _, name := range host.Files(l, l.dir) {
		// A socket cannot be read, and holds nothing.
		if data, _ := os.ReadFile(filepath.Join(l.dir, name)); bytes.Contains(data, []byte(text)) {
			names = append(names, name)
		}
	}
	return names
}

func TestTheAnswerFileIsStoredOnlyUntilTheFirstStart(t *testing.T) {
	const key = "AAAAA-BBBBB-CCCCC"
	l := newLab(t)
	source := l.inert("source")
	source.Windows, source.Disks = true, source.GetDisks()[:1]
	l.Create(source)
	spec := drivertest.CloneSpec(source, "clone", linked)
	spec.Sysprep, spec.Machine.Windows = &driverv1.Sysprep{ProductKey: key}, false
	m, id := spec.GetMachine(), check.Must(l.TryClone(spec))(t).GetId()
	check.Equal(t, l.holding(key), []string{filepath.Join("vms", id, answersFile)})

	l.Start(m)
	check.Contains(t, l.ask(m, "info block"), answersFile)
	check.Contains(t, l.ask(m, "info qtree"), "dev: ide-hd")
	saved := l.Snapshot(m, drivertest.MemorySpec("s")).GetId()
	check.Equal(t, l.holding(key), nil)
	check.Equal(t, l.RevertTo(m, saved, true).GetPower(), driverv1.Power_POWER_ON)
	l.Stop(m)
	l.Start(m)
	check.That(t, !strings.Contains(l.ask(m, "info block"), "answers"), "the drive is there at a later start")
}

func TestAFullCloneIsCompressedWhereItCanBe(t *testing.T) {
	l := newLab(t)
	source := l.inert("source")
	l.Launch(source)
	l.write(source, "abababab")
	spec := drivertest.CloneSpec(source, "clone", full)
	m := spec.GetMachine()
	spec.Copying, m.Disks[1].Allocation = &driverv1.Copying{Compress: true, Disks: 2, Priority: "low"}, driverv1.Allocation_ALLOCATION_ZEROED
	hints := check.Must(l.TryClone(spec))(t).GetClone().GetHints()
	check.That(t, len(hints) == 1 && hints[0].GetField() == "copying.compress", "the hints are %v", hints)
	check.Equal(t, l.content(m), "abababab")
	takes := func(i int) uint64 { return l.volume(m, i).Takes(l.volume(m, i).TopLayer()) }
	check.That(t, takes(0) < 4*stripe && takes(1) >= 8*stripe, "the disks take %d and %d bytes", takes(0), takes(1))
}

func TestMemoryThatCannotBeSavedOrLoadedIsToldOf(t *testing.T) {
	l := newLab(t)
	m := l.inert("vm")
	slot := l.Launch(m).GetId()
	l.write(m, "a")
	id := l.Snapshot(m, drivertest.MemorySpec("s")).GetId()
	l.write(m, "b")
	check.OK(t, os.Truncate(filepath.Join(l.dir, "vms", slot, snapshotsDir, id, memoryFile), 100<<10))
	request := &driverv1.RevertSpec{Snapshot: id, Request: "1", Resume: true}
	check.Is(t, check.Err(l.TryRevert(m, request)), driver.ErrUnavailable, "did not take the saved memory")
	state := check.Must(l.TryRevert(m, request))(t)
	check.That(t, isOff(state), "the state is %v", state)
	check.Contains(t, state.GetPowerCause(), "could not run on")
	check.Equal(t, l.content(m), "a")

	m.Disks[1].Medium = driverv1.Medium_MEDIUM_NVME
	l.Update(m)
	l.Start(m)
	check.Is(t, check.Err(l.TrySnapshot(m, drivertest.MemorySpec("s"))), driver.ErrUnsupported, "nvme")
}

func TestOnlyTheSameHardwareTakesAnothersMemory(t *testing.T) {
	for want, edit := range map[string]func(*driverv1.Machine){
		"":              func(m *driverv1.Machine) { m.Disks[1].SizeBytes, m.Disks[1].Iops, m.Tags = 1<<40, 100, []string{"a"} },
		"cpus":          func(m *driverv1.Machine) { m.Cpus++ },
		"disks":         func(m *driverv1.Machine) { m.Disks[1].Name = "other" },
		"nics":          func(m *driverv1.Machine) { m.HostAccess = false },
		"platform.uefi": func(m *driverv1.Machine) { m.Platform = &driverv1.Platform{Uefi: true} },
	} {
		clone := drivertest.CloneSpec(stored(t), "clone", instant).GetMachine()
		edit(clone)
		check.Equal(t, otherHardware(stored(t), clone), map[bool]string{true: "its source runs with other hardware: " + want}[want != ""])
	}
	check.Contains(t, unfitNIC(stored(t)), "ports")
}

// The snapshots of a VM stored in format 1 must be found in every later release.
func TestSnapshotsOfFormat1AreRead(t *testing.T) {
	r := check.Must(readRecord("testdata/snapshots1"))(t)
	check.Equal(t, r.Tops, map[string]string{"boot": "0000000c.qcow2"})
	check.Equal(t, r.layersOf("boot"), []string{"0.qcow2", "0000000a.qcow2"})
	state := &driverv1.State{}
	(&vm{d: &Driver{}, record: r}).describeHistory(state)
	check.Equal(t, state, &driverv1.State{
		CurrentSnapshot: "b", LastRevert: "once", Clone: &driverv1.CloneInfo{Kind: linked},
		Snapshots: []*driverv1.Snapshot{
			{Id: "a", NativeId: "a", Path: "boot/0.qcow2", Consistency: driverv1.Consistency_CONSISTENCY_OFF},
			{Id: "b", NativeId: "b", Path: "boot/0000000a.qcow2", Consistency: driverv1.Consistency_CONSISTENCY_MEMORY, Parent: "a", SizeBytes: 512},
		},
	})
}
