package qemu

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/drover-vm/drover/internal/driver/drivertest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// change applies m, and waits until the running VM has all of it.
func (l lab) change(m *driverv1.Machine) *driverv1.State {
	l.Helper()
	l.Update(m)
	return l.Await(m, "the change", func(s *driverv1.State) bool { return len(s.GetRestartFields()) == 0 })
}

func TestCPUsAndMemoryAreAddedLive(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	m.Platform = &driverv1.Platform{CpuHotAdd: true, MemoryHotAdd: true}
	path := filepath.Join(l.dir, "vms", l.Launch(m).GetId(), recordFile)
	bootID := l.AwaitGuest(m).GetBootId()
	m.Cpus, m.MemoryMib = 2, 512
	before := check.Must(readRecord(filepath.Dir(path)))(t)
	l.change(m)
	const survey = `nproc; awk '/MemTotal/ {print int($2/262144)}' /proc/meminfo`
	l.AwaitShell(m, survey, "2\n1")

	// This is the record after a crash between QEMU's answer and the note of it.
	before.Machine.Cpus, before.Machine.MemoryMib, before.Boot.Changing = 2, 512, true
	l.Reopen(func() { check.OK(t, before.write(filepath.Dir(path))) })
	state := l.change(m)
	check.That(t, state.GetCpus() == 2 && state.GetMemoryMib() == 512 && state.GetBootId() == bootID, "the state is %v", state)
	check.Contains(t, l.ask(m, "info memory_size_summary"), "plugged memory: 268435456")

	m.Cpus, m.MemoryMib = 1, 600
	state = l.Update(m)
	check.Equal(t, state.GetRestartFields(), []string{"cpus", "memory_mib"})
	check.That(t, state.GetCpus() == 2 && state.GetMemoryMib() == 512, "the state is %v", state)
}

func TestDisksComeGrowAndGoLive(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	drivertest.AddDisk(m, "first", 1<<30)
	m.Disks[1].Scsi = &driverv1.Scsi{Model: "pvscsi"}
	l.Launch(m)
	l.AwaitGuest(m)
	const survey = `echo $(for d in /sys/block/[sv]d*; do echo $(($(cat $d/size) >> 21)); done | grep -v '^0$')`
	drivertest.AddDisk(m, "virtio", 2<<30)
	drivertest.AddDisk(m, "scsi", 3<<30)
	virtio, scsi := m.GetDisks()[2], m.GetDisks()[3]
	virtio.KeyProvider, virtio.Iops, scsi.Scsi = "standard", 1000, m.GetDisks()[1].GetScsi()
	l.change(m)
	l.AwaitShell(m, survey, "1 3 1 2")
	l.Shell(m, "echo kept >/dev/vdc; sync")

	virtio.SizeBytes = 4 << 30
	check.Equal(t, l.Update(m).GetRestartFields(), []string{"disks"})
	m.Disks[0].SizeBytes, m.Disks[0].GrowOnline, virtio.GrowOnline = 5<<30, true, true
	l.change(m)
	l.AwaitShell(m, survey, "1 3 5 4")

	m.Disks = m.GetDisks()[:2]
	l.change(m)
	l.AwaitShell(m, survey, "1 5")
	m.Disks = append(m.Disks, virtio)
	l.change(m)
	l.AwaitShell(m, "head -n1 /dev/vdc", "kept")
}

func TestDiscsAreChangedAndEjectedLive(t *testing.T) {
	l := newLab(t)
	disc := func(drive, text string) *driverv1.Cdrom {
		return &driverv1.Cdrom{Name: drive, ImageName: text, ImageId: l.Upload(text, bytes.Repeat([]byte(text+"\n"), 1<<16))}
	}
	m := l.Machine("a", "vm")
	m.Cdroms = []*driverv1.Cdrom{disc("a", "one"), {Name: "b"}}
	l.Launch(m)
	l.AwaitGuest(m)
	const survey = `for d in /dev/sr0 /dev/sr1; do head -n1 $d 2>/dev/null || echo none; done | sort`
	l.AwaitShell(m, survey, "none\none")
	m.Cdroms = []*driverv1.Cdrom{disc("a", "two"), disc("b", "six")}
	check.Equal(t, l.change(m).GetMedia(), map[string]string{"a": "two", "b": "six"})
	l.AwaitShell(m, survey, "six\ntwo")
	m.Cdroms[0] = &driverv1.Cdrom{Name: "a"}
	l.change(m)
	l.AwaitShell(m, survey, "none\nsix")

	// Only the disc that is in a drive outlasts its object.
	check.OK(t, l.Images().ReleaseImages(t.Context(), check.Must(l.Images().ListImages(t.Context()))(t)))
	kept := check.Must(fs.Glob(os.DirFS(l.dir), "images/*.qcow2"))(t)
	check.That(t, len(kept) == 2 && slices.Contains(kept, "images/"+m.GetCdroms()[1].GetImageId()+".qcow2"), "the images are %v", kept)
}
