//go:build bench

package bench_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

// dataDiskGiB is the same for any amount of data, and tells the data disk from the boot disk.
const dataDiskGiB = 12

// withData makes a VM that is off and has written this much to a second disk. It returns the files of its disks.
func withData(s *testenv.Standalone, name string, gib int) []string {
	return withDisk(s, name, gib, dataDiskGiB)
}

func withDisk(s *testenv.Standalone, name string, gib int, sizeGiB uint64) (files []string) {
	tops := func() []string { return check.Must(fs.Glob(os.DirFS(s.Local()), "volumes/*/*.qcow2"))(s) }
	others := tops()
	s.Feed(testenv.Manifest(name, fmt.Sprintf(`providerRef: {name: local}, powerState: "Off", disks: [{name: data, sizeGiB: %d}]`, sizeGiB)), "apply", "--wait", "-f", "-")
	for _, top := range tops() {
		if !slices.Contains(others, top) {
			files = append(files, s.Local(top))
		}
	}
	data := slices.IndexFunc(files, func(file string) bool { return check.Must(disk.VirtualSize(file))(s) == sizeGiB<<30 })
	check.That(s, len(files) == 2 && data >= 0, "the disks of %s are %q", name, files)
	const block = 1 << 20
	check.Must(disk.QemuImg.Run(s.Context(), filepath.Dir(files[data]), "bench", "-w", "--pattern", "7", "-s", fmt.Sprint(block), "-c", fmt.Sprint(gib<<30/block),
		"-d", "1", "-f", "qcow2", filepath.Base(files[data])))(s)
	syscall.Sync()
	return files
}

// timeClone times a clone that must be of this kind, and whatever then is to do with it.
func timeClone(s *testenv.Standalone, source, kind string, then ...func()) float64 {
	args := []string{"clone", source, "timed"}
	if kind != "full" {
		args = append(args, "--"+kind)
	}
	defer syscall.Sync()
	defer s.Do("delete", "timed")
	return timed(func() {
		check.Contains(s, s.Do(args...), "("+kind+" clone)")
		for _, do := range then {
			do()
		}
	})
}

// It needs 12 GiB of free disk.
func TestSnapshotAndLinkedClone(t *testing.T) {
	s := testenv.Up(t)
	withData(s, "small", 1)
	withData(s, "large", 10)
	snapshot := func(vm string) func() float64 {
		return func() float64 {
			defer syscall.Sync()
			defer s.Do("snapshot", "delete", vm, "timed")
			return timed(func() { s.Do("snapshot", "create", vm, "timed") })
		}
	}
	linked := func(vm string) func() float64 { return func() float64 { return timeClone(s, vm, "linked") } }
	measure := func(power string) {
		compare("snapshot of a "+power+" VM with 10 GiB of data / with 1 GiB", 1.5, 11, snapshot("large"), snapshot("small"))
		compare("linked clone of a "+power+" VM with 10 GiB of data / with 1 GiB", 1.5, 11, linked("large"), linked("small"))
	}
	measure("stopped")
	for _, vm := range []string{"small", "large"} {
		s.Do("start", vm)
		s.Do("exec", vm, "--", "true")
	}
	measure("running")
}

// It needs 13 GiB of free disk.
func TestFullClone(t *testing.T) {
	s, dir := testenv.Up(t), t.TempDir()
	convert := func(from, to string) {
		check.Must(disk.QemuImg.Run(t.Context(), dir, "convert", "-t", "writeback", "-f", "qcow2", "-O", "qcow2", from, to))(t)
	}
	// The baseline reads copies, as a clone may rearrange its source's files.
	files := withData(s, "source", 4)
	for i, file := range files {
		convert(file, fmt.Sprint("disk-", i))
	}
	compare("full clone of 4 GiB / qemu-img convert", 1.2, 5, func() float64 { return timeClone(s, "source", "full") }, func() (seconds float64) {
		defer syscall.Sync()
		for i := range files {
			seconds += timed(func() { convert(fmt.Sprint("disk-", i), "copy") })
			check.OK(t, os.Remove(filepath.Join(dir, "copy")))
		}
		return seconds
	})
}

func TestInstantClone(t *testing.T) {
	s := testenv.Up(t)
	s.Do("launch", "source")
	answer := func() { check.Equal(t, s.Do("exec", "timed", "--", "hostname"), "timed\n") }
	compare("instant clone to a command's answer / cold boot", 1.0/3, 7, func() float64 { return timeClone(s, "source", "instant", answer) }, func() float64 {
		defer s.Do("delete", "timed")
		return timed(func() {
			s.Do("launch", "timed")
			answer()
		})
	})
}
