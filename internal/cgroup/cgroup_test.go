package cgroup_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/drover-vm/drover/internal/cgroup"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// A plain directory stands in for version 2 here. The QEMU driver's tests use whichever version the host has.
func TestVersion2(t *testing.T) {
	mount := t.TempDir()
	const own = "0::/app.slice/drover.scope\n"
	check.Fails(t, check.Err(cgroup.FindIn(mount, own)), "not delegated", "systemd-run")

	slice := filepath.Join(mount, "app.slice")
	check.OK(t, os.Mkdir(slice, 0o700))
	for _, name := range []string{"cgroup.controllers", "cgroup.procs"} {
		check.OK(t, os.WriteFile(filepath.Join(slice, name), []byte("cpu memory pids\n"), 0o600))
	}
	tree, group := check.Must(cgroup.FindIn(mount, own))(t), filepath.Join(slice, "vm")
	confined := func(limits cgroup.Limits) map[string]string {
		check.OK(t, tree.Confine("vm", 42, limits))
		files := map[string]string{}
		for _, name := range host.Files(t, group) {
			files[name] = string(check.Must(os.ReadFile(filepath.Join(group, name)))(t))
		}
		return files
	}
	check.Equal(t, confined(cgroup.Limits{CPUs: 1.5, Shares: 2048, MemoryBytes: 900, ReservedBytes: 100}),
		map[string]string{"cgroup.procs": "42", "cpu.max": "150000 100000", "cpu.weight": "200", "memory.high": "900", "memory.low": "100"})
	check.Equal(t, confined(cgroup.Limits{}),
		map[string]string{"cgroup.procs": "42", "cpu.max": "max 100000", "cpu.weight": "100", "memory.high": "max", "memory.low": "0"})
}
