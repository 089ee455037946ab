// Package host gives tests what they need of this machine: the checkout, the tiny guest, ports, small disks, and a
// view of the processes that they have left. It imports nothing of Kubernetes.
package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/drover-vm/drover/internal/image/tiny"
	"github.com/drover-vm/drover/internal/process"
	"github.com/drover-vm/drover/test/check"
)

// Repo returns a path within the checkout.
func Repo(names ...string) string {
	_, self, _, _ := runtime.Caller(0)
	return filepath.Join(self, "../../..", filepath.Join(names...))
}

// Shared returns a path within the folder of other projects' data, and skips the test if that is absent.
func Shared(t testing.TB, names ...string) string {
	t.Helper()
	path := Repo("..", "shared", filepath.Join(names...))
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		t.Skipf("needs %s, which is not part of the repository", path)
	}
	return path
}

// TinyCache returns the cache that `make test` has filled, so that no test downloads anything.
func TinyCache(t testing.TB) string {
	t.Helper()
	cache := check.Must(tiny.CacheDir())(t)
	_, err := os.Stat(filepath.Join(cache, "packages"))
	check.That(t, err == nil, "the tiny guest's packages are not there; run: make test-deps")
	return cache
}

// Dir returns a new directory. The test fails if it leaves a QEMU running there, which is then ended.
func Dir(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	reapAfter(t, dir)
	return dir
}

func reapAfter(t testing.TB, dir string) {
	t.Cleanup(func() {
		for _, pid := range QEMUs(t, dir) {
			t.Errorf("QEMU %d was left running in %s", pid, dir)
			Kill(t, pid)
		}
	})
}

// SmallDisk is Dir on a file system of its own with this many MiB. It skips the test without the privilege.
func SmallDisk(t testing.TB, mib int) string {
	t.Helper()
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm", mib)); errors.Is(err, fs.ErrPermission) {
		t.Skip("needs the privilege to mount a tmpfs")
	} else {
		check.OK(t, err)
	}
	t.Cleanup(func() { check.OK(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	reapAfter(t, dir)
	return dir
}

// Fill takes all the room on a SmallDisk, until free is called.
func Fill(t testing.TB, dir string) (free func()) {
	t.Helper()
	f := check.Must(os.Create(filepath.Join(dir, "ballast")))(t)
	defer f.Close()
	var err error
	for block := make([]byte, 1<<20); err == nil; {
		_, err = f.Write(block)
	}
	check.Is(t, err, syscall.ENOSPC)
	return func() { check.OK(t, os.Remove(f.Name())) }
}

// QEMUs returns the IDs of the VMs' processes that work within dir, which must be the test's own.
func QEMUs(t testing.TB, dir string) []int { return workingIn(t, dir, "/vms/") }

// Netds is QEMUs for the processes that serve networks.
func Netds(t testing.TB, dir string) []int { return workingIn(t, dir, "/local/network") }

// Sandboxes is both for those of sandboxes.
func Sandboxes(t testing.TB, dir string) []int { return workingIn(t, dir, "/sandboxes/") }

func workingIn(t testing.TB, dir, part string) (pids []int) {
	t.Helper()
	for _, entry := range check.Must(os.ReadDir("/proc"))(t) {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		cwd, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
		if strings.HasPrefix(cwd, dir+"/") && strings.Contains(cwd, part) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// CommandLine returns the arguments of a process, with the program's name.
func CommandLine(t testing.TB, pid int) []string {
	t.Helper()
	data := check.Must(os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)))(t)
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
}

// Kill ends a process that the test has caused, and waits until it is gone.
func Kill(t testing.TB, pid int) {
	t.Helper()
	p := check.Must(process.Open(pid))(t)
	defer p.Release()
	check.OK(t, p.End(context.Background(), syscall.SIGKILL))
}

// Files lists the files below dir, by their paths from it.
func Files(t testing.TB, dir string) (names []string) {
	t.Helper()
	check.OK(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}

// Entries lists the names in dir.
func Entries(t testing.TB, dir string) (names []string) {
	t.Helper()
	for _, entry := range check.Must(os.ReadDir(dir))(t) {
		names = append(names, entry.Name())
	}
	return names
}

// Leftovers lists what a QEMU Provider's directory holds of VMs: all but its images.
func Leftovers(t testing.TB, providerDir string) (names []string) {
	t.Helper()
	for _, sub := range []string{"vms", "volumes", "keys", "scratch"} {
		for _, name := range Entries(t, filepath.Join(providerDir, sub)) {
			names = append(names, filepath.Join(sub, name))
		}
	}
	for _, name := range Entries(t, filepath.Join(providerDir, "network")) {
		if name != "control.sock" && !strings.HasPrefix(name, "netd.log") {
			names = append(names, filepath.Join("network", name))
		}
	}
	return names
}

// Listen takes a TCP port on loopback until free is called or the test ends. The port is below the range that the
// kernel hands out, so that no other test's connection takes it once it is free.
func Listen(t testing.TB) (port int, free func()) {
	t.Helper()
	for {
		port = 20000 + rand.IntN(12000)
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		}
		check.OK(t, err)
		free = func() { _ = listener.Close() }
		t.Cleanup(free)
		return port, free
	}
}
