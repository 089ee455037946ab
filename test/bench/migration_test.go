//go:build bench

package bench_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

// withSecondProvider starts a standalone with another QEMU Provider, next, on the same disk.
func withSecondProvider(t *testing.T) *testenv.Standalone {
	s := testenv.Up(t)
	s.Apply(testenv.Object("Provider", "next", "type: qemu"))
	check.Eventually(t, "the Provider", func() (bool, any) {
		p := &api.Provider{}
		return s.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "next"}, p) == nil && p.Status.Healthy, p.Status
	})
	return s
}

// undo rolls the latest migration of a VM back, and returns how that had ended.
func undo(s *testenv.Standalone, vm string) api.VMMigrationStatus {
	status := s.AwaitMigration(vm, "its end", testenv.HasEnded)
	check.That(s, status.Phase == api.MigrationPhaseReady && *status.ValidationResults.ChecksumMatch, "the status is %+v", status)
	s.Do("migrate", "rollback", vm, "--yes")
	collect(s)
	return status
}

// collect deletes the migrations, and waits until what they brought to next is gone from the disk.
func collect(s *testenv.Standalone) {
	check.OK(s, s.Client().DeleteAllOf(s.Context(), &api.VMMigration{}, client.InNamespace("default")))
	check.Eventually(s, "the collection", func() (bool, any) {
		// These are tiny and the receipts.
		left := host.Entries(s, s.Dir.Path("providers", "next", "images"))
		return len(left) <= 2, left
	})
	syscall.Sync()
}

func timeCold(s *testenv.Standalone, vm string) func() float64 {
	return func() float64 {
		defer undo(s, vm)
		return timed(func() { s.Do("migrate", vm, "--to", "next") })
	}
}

// It needs 22 GiB of free disk.
func TestColdMigration(t *testing.T) {
	s, copied := withSecondProvider(t), filepath.Join(t.TempDir(), "copy")
	hash := func(file string) { check.OK(t, exec.Command("openssl", "dgst", "-sha256", file).Run()) }
	for _, size := range []struct{ gib, pairs int }{{1, 5}, {10, 3}} {
		files, most := withData(s, "source", size.gib), 0.0
		compare(fmt.Sprintf("cold migration of %d GiB / qemu-img convert and two hashes", size.gib), 1.2, size.pairs, func() float64 {
			defer undo(s, "source")
			growth := watchMemory(t, s)
			defer func() { most = max(most, growth()) }()
			return timed(func() { s.Do("migrate", "source", "--to", "next") })
		}, func() (seconds float64) {
			defer syscall.Sync()
			for _, file := range files {
				seconds += timed(func() {
					check.Must(disk.QemuImg.Run(t.Context(), filepath.Dir(file), "convert", "-t", "writeback", "-f", "qcow2", "-O", "qcow2", file, copied))(t)
					hash(file)
					hash(copied)
				})
				check.OK(t, os.Remove(copied))
			}
			return seconds
		})
		row(fmt.Sprintf("MiB of memory for a cold migration of %d GiB", size.gib), most, 128, "most of all runs")
		s.Do("delete", "source")
	}
}

func TestSparseMigration(t *testing.T) {
	s := withSecondProvider(t)
	withDisk(s, "huge", 1, 1024)
	withDisk(s, "small", 1, 2)
	compare("cold migration of 1 GiB on a disk of 1 TiB / of 2 GiB", 2, 3, timeCold(s, "huge"), timeCold(s, "small"))
}

// It needs 22 GiB of free disk.
func TestWarmDowntime(t *testing.T) {
	s := withSecondProvider(t)
	withData(s, "small", 1)
	withData(s, "large", 10)
	busy := func(vm string) {
		s.Do("start", vm)
		s.InGuest(vm, "true")
		s.StartRecords(vm, "records", 20)
	}
	// Both sides end with the power, as the boot that follows is the same.
	warm := func(vm string) func() float64 {
		return func() float64 {
			defer s.Do("stop", vm, "--force")
			busy(vm)
			s.Do("migrate", vm, "--to", "next", "--warm")
			return undo(s, vm).Downtime.Seconds()
		}
	}
	compare("warm downtime with 10 GiB of data / with 1 GiB", 1.5, 3, warm("large"), warm("small"))
	compare("warm downtime / drover stop and start", 1.5, 5, warm("small"), func() float64 {
		defer s.Do("stop", "small", "--force")
		busy("small")
		return timed(func() {
			s.Do("stop", "small")
			s.Do("start", "small")
		})
	})
}
