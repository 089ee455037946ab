package qemu

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// stripe is what the tests write at a time.
const stripe = 128 << 10

// inert returns a Machine with two blank disks. It boots nothing, so only the test writes to them.
func (l lab) inert(name string) *driverv1.Machine {
	m := l.Machine("a", name)
	m.MemoryMib, m.Nics, m.Disks[0].ImageId, m.Disks[0].SizeBytes = 32, nil, "", 8*stripe
	drivertest.AddDisk(m, "data", 8*stripe)
	return m
}

func (l lab) volume(m *driverv1.Machine, i int) *disk.Volume {
	l.Helper()
	return storedVolume(l.T, l.dir, driver.Slot(m.GetOwner()), m.GetDisks()[i].GetId())
}

// io has a running QEMU do to a disk what qemu-io would, as its guest.
func (l lab) io(m *driverv1.Machine, i int, format string, args ...any) {
	l.Helper()
	for _, command := range []string{fmt.Sprintf(format, args...), "flush"} {
		check.Equal(l, l.ask(m, fmt.Sprintf(`qemu-io -d /machine/peripheral/%s/virtio-backend "%s"`, diskID(m.GetDisks()[i].GetId()), command)), "")
	}
}

// write fills the first stripes of each disk of a running VM, one for each letter. A dot leaves a stripe alone.
func (l lab) write(m *driverv1.Machine, letters string) {
	l.Helper()
	for i := range m.GetDisks() {
		for at, letter := range letters {
			if letter != '.' {
				l.io(m, i, "write -P %d %d %d", letter, at*stripe, stripe)
			}
		}
	}
}

// content reads the files that the stored record names, so it is what a power cut would leave. Blank stripes are dots,
// and those at the end are left out. All disks must be alike.
func (l lab) content(m *driverv1.Machine) string {
	l.Helper()
	var all []string
	for i := range m.GetDisks() {
		raw, letters := filepath.Join(l.TempDir(), "raw"), ""
		check.Must(disk.QemuImg.Run(l.Context(), "", "convert", "-U", "-f", "qcow2", "-O", "raw", l.volume(m, i).Top(), raw))(l)
		for part := range slices.Chunk(check.Must(os.ReadFile(raw))(l), stripe) {
			check.That(l, bytes.Count(part, part[:1]) == stripe, "a stripe of disk %d is mixed", i)
			letters += string(max(part[0], '.'))
		}
		all = append(all, strings.TrimRight(letters, "."))
	}
	check.That(l, len(slices.Compact(slices.Clone(all))) == 1, "the disks hold %q", all)
	return all[0]
}

// layerFiles counts those of the boot disk, in use or not.
func (l lab) layerFiles(m *driverv1.Machine) int {
	l.Helper()
	return len(check.Must(fs.Glob(os.DirFS(filepath.Join(l.dir, "volumes", m.GetDisks()[0].GetId())), "*.qcow2"))(l))
}

func (l lab) take(m *driverv1.Machine) string {
	l.Helper()
	return l.Snapshot(m, drivertest.SnapshotSpec("s")).GetId()
}

func TestLayersAreMergedUnderARunningVM(t *testing.T) {
	l := newLab(t)
	m := l.inert("vm")
	m.Disks[1].Iops, m.Disks[1].Allocation = 100000, driverv1.Allocation_ALLOCATION_RESERVED
	l.Launch(m)
	l.write(m, "aaa")
	root := l.take(m)
	l.write(m, ".bb")
	fork := l.take(m)
	l.write(m, "..c")
	side := l.take(m)
	l.RevertTo(m, fork, false)
	bootID := l.Start(m).GetBootId()

	// The layer that goes has one above it that QEMU has open, and one that it has not.
	l.write(m, "...d")
	l.DropSnapshot(m, root)
	check.Equal(t, l.layerFiles(m), 3)
	l.DropSnapshot(m, fork)
	for range 2 {
		id := l.take(m)
		l.write(m, "e")
		l.DropSnapshot(m, id)
		check.Equal(t, l.layerFiles(m), 4)
	}
	check.Equal(t, l.content(m), "ebbd")
	check.Equal(t, l.State(m).GetBootId(), bootID)
	check.That(t, !strings.Contains(fmt.Sprint(l.openFiles()), "(deleted)"), "QEMU holds on to %q", l.openFiles())

	l.RevertTo(m, side, false)
	check.Equal(t, l.content(m), "abc")
	l.DropSnapshot(m, side)
	check.Equal(t, l.layerFiles(m), 1)
}

// openFiles are the layers that the only QEMU has open.
func (l lab) openFiles() (paths []string) {
	dir := fmt.Sprintf("/proc/%d/fd", l.pid())
	for _, fd := range host.Entries(l, dir) {
		if path, _ := os.Readlink(filepath.Join(dir, fd)); strings.Contains(path, layerSuffix) {
			paths = append(paths, filepath.Base(path))
		}
	}
	return paths
}

func TestAMergeKeepsWhatHasGrownAndFreesWhatWasTrimmed(t *testing.T) {
	l := newLab(t)
	m := l.inert("vm")
	m.Disks = m.GetDisks()[:1]
	l.Launch(m)
	l.write(m, "aaaaaaaa")
	id := l.take(m)
	m.Disks[0].SizeBytes, m.Disks[0].GrowOnline = 256*stripe, true
	check.Equal(t, l.Update(m).GetRestartFields(), nil)
	l.io(m, 0, "write -z -u 0 %d", 256*stripe)
	l.write(m, ".........b")
	l.DropSnapshot(m, id)
	check.Equal(t, l.content(m), ".........b")
	volume := l.volume(m, 0)
	check.That(t, volume.Takes(volume.Layers[0]) < 5*stripe, "one stripe takes %d bytes", volume.Takes(volume.Layers[0]))
}

func TestALayerIsMergedOnlyOnceNoCloneHasIt(t *testing.T) {
	l := newLab(t)
	m := l.inert("vm")
	l.Launch(m)
	l.write(m, "aa")
	id := l.take(m)
	l.write(m, "b")
	l.Stop(m)
	first, second := l.CloneOf(m, "first", linked), l.CloneOf(m, "second", linked)
	l.DropSnapshot(m, id)
	check.OK(t, l.Delete(t.Context(), first.GetOwner()))
	check.Equal(t, l.layerFiles(m), 3)
	check.Equal(t, l.content(second), "ba")
	check.OK(t, l.Delete(t.Context(), second.GetOwner()))
	check.Equal(t, l.layerFiles(m), 1)
	check.Equal(t, l.content(m), "ba")
}

func TestAnOlderRecordDestroysNoLayer(t *testing.T) {
	l := newLab(t)
	m := l.inert("vm")
	path := filepath.Join(l.dir, "vms", l.Launch(m).GetId(), recordFile)
	older := check.Must(os.ReadFile(path))(t)
	l.take(m)
	l.write(m, "a")
	l.Stop(m)
	newer := check.Must(os.ReadFile(path))(t)

	l.Reopen(func() { check.OK(t, os.WriteFile(path, older, 0o600)) })
	for _, err := range []error{
		check.Err(l.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)),
		check.Err(l.TrySnapshot(m, drivertest.SnapshotSpec("s"))),
		check.Err(l.Snapshots().DeleteSnapshot(t.Context(), m.GetOwner(), "any")),
	} {
		check.Fails(t, err, "newer than the VM's record")
	}
	l.Reopen(func() { check.OK(t, os.WriteFile(path, newer, 0o600)) })
	check.Equal(t, l.content(m), "a")
}

func TestAVMWithoutItsRecordStaysForItsClaimsSake(t *testing.T) {
	l := newLab(t)
	m := l.With("vm", l.Claim("data"))
	path := filepath.Join(l.dir, "vms", l.Create(m).GetId(), recordFile)
	l.take(m)
	l.take(m)
	record := check.Must(os.ReadFile(path))(t)
	l.Reopen(func() { check.OK(t, os.Remove(path)) })
	check.Fails(t, l.Delete(t.Context(), m.GetOwner()), "put the latest vm.json back")
	l.Reopen(func() { check.OK(t, os.WriteFile(path, record, 0o600)) })
	check.OK(t, l.Delete(t.Context(), m.GetOwner()))
}

func TestAFullDiskHarmsNoSourceAndLeavesNothing(t *testing.T) {
	small := host.SmallDisk(t, 64)
	l := newLabIn(t, filepath.Join(small, "data"))
	m := l.inert("vm")
	noise := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	m.Disks[1].ImageId = l.Upload("noise", noise)
	bootID := l.Launch(m).GetBootId()
	l.write(m, "aa")
	id := l.take(m)
	l.write(m, "b")
	before := host.Leftovers(t, l.dir)

	free := host.Fill(t, small)
	ballast := filepath.Join(small, "ballast")
	for i, room := range []int64{0, 2 << 20} {
		check.OK(t, os.Truncate(ballast, check.Must(os.Stat(ballast))(t).Size()-room))
		check.Is(t, check.Err(l.TrySnapshot(m, drivertest.MemorySpec("s"))), driver.ErrExhausted, "is full")
		check.Is(t, check.Err(l.TryClone(drivertest.CloneSpec(m, "clone", full))), driver.ErrExhausted, "is full")
		check.Is(t, check.Err(l.TryRevert(m, &driverv1.RevertSpec{Snapshot: id, Request: "1"})), driver.ErrExhausted, "is full")
		if i == 0 {
			check.Is(t, check.Err(l.TrySnapshot(m, drivertest.SnapshotSpec("s"))), driver.ErrExhausted, "is full")
			check.Is(t, check.Err(l.TryClone(drivertest.CloneSpec(m, "clone", linked))), driver.ErrExhausted, "is full")
			check.Equal(t, l.layerFiles(m), 2)
		}
		state := l.State(m)
		check.That(t, state.GetBootId() == bootID && len(state.GetSnapshots()) == 1, "the state is %v", state)
		check.Contains(t, l.ask(m, "info status"), "running")
		check.Equal(t, host.Leftovers(t, l.dir), before)
	}
	free()
	l.write(m, "..c")
	l.DropSnapshot(m, id)
	check.Equal(t, l.layerFiles(m), 2)
	m.Disks = m.GetDisks()[:1]
	check.Equal(t, l.content(m), "bac")
}
