// Package cgroup bounds what a process takes of the host, with either version of Linux's control groups. It imports
// nothing else of Drover's.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// periodMicros is the time over which CPU use is averaged.
const periodMicros = 100_000

// Limits are a group's settings. Zero is unset.
type Limits struct {
	// CPUs is the most processor time, in whole processors.
	CPUs float64
	// Shares is the weight against other groups, where 1024 is ordinary.
	Shares uint64
	// MemoryBytes is the most memory, and ReservedBytes what is reclaimed last.
	MemoryBytes, ReservedBytes uint64
}

// Tree is where this process may make groups.
type Tree struct {
	unified bool
	// cpu and memory are the parents of new groups; in a unified tree, one directory.
	cpu, memory string
}

// Find returns the tree of this process, or why it has none.
func Find() (Tree, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Tree{}, err
	}
	return FindIn("/sys/fs/cgroup", string(own))
}

// FindIn is Find for the hierarchies below mount, and a process that is in the groups that own lists.
func FindIn(mount, own string) (Tree, error) {
	var t Tree
	var unified string
	for line := range strings.Lines(own) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		for _, controller := range strings.Split(controllers, ",") {
			switch controller {
			case "":
				// A group that holds processes can give its controllers to no child, so ours are its siblings.
				unified = filepath.Join(mount, filepath.Dir(path))
			case "cpu":
				t.cpu = filepath.Join(mount, controller, path)
			case "memory":
				t.memory = filepath.Join(mount, controller, path)
			}
		}
	}
	if t.cpu == "" && t.memory == "" {
		t = Tree{unified: true, cpu: unified, memory: unified}
		offered, _ := os.ReadFile(filepath.Join(unified, "cgroup.controllers"))
		if names := strings.Fields(string(offered)); !slices.Contains(names, "cpu") || !slices.Contains(names, "memory") {
			return t, errNotDelegated
		}
	}
	for _, dir := range t.parents() {
		if dir == "" || unix.Access(filepath.Join(dir, "cgroup.procs"), unix.W_OK) != nil {
			return t, errNotDelegated
		}
	}
	return t, nil
}

var errNotDelegated = errors.New("the cpu and memory cgroups are not delegated to Drover; start it under: systemd-run --user --scope")

func (t Tree) parents() []string { return slices.Compact([]string{t.cpu, t.memory}) }

// Confine puts a process, with all its threads, into the group name, and gives that these limits.
func (t Tree) Confine(name string, pid int, limits Limits) error {
	if t.unified {
		if err := write(t.cpu, "cgroup.subtree_control", "+cpu +memory"); err != nil {
			return err
		}
	}
	for _, parent := range t.parents() {
		if err := os.Mkdir(filepath.Join(parent, name), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	var err error
	for _, s := range t.settings(limits) {
		err = errors.Join(err, write(filepath.Join(s.parent, name), s.file, s.value))
	}
	for _, parent := range t.parents() {
		err = errors.Join(err, write(filepath.Join(parent, name), "cgroup.procs", strconv.Itoa(pid)))
	}
	return err
}

type setting struct{ parent, file, value string }

func (t Tree) settings(limits Limits) []setting {
	const leastQuota = 1000
	quota, shares := uint64(0), limits.Shares
	if limits.CPUs > 0 {
		quota = max(uint64(limits.CPUs*periodMicros), leastQuota)
	}
	if shares == 0 {
		shares = 1024
	}
	or := func(value uint64, unset string) string {
		if value == 0 {
			return unset
		}
		return fmt.Sprint(value)
	}
	if t.unified {
		return []setting{
			{t.cpu, "cpu.max", fmt.Sprint(or(quota, "max"), " ", periodMicros)},
			{t.cpu, "cpu.weight", fmt.Sprint(min(max(shares*100/1024, 1), 10_000))},
			// Past memory.high a process is slowed, where past memory.max it would be killed.
			{t.memory, "memory.high", or(limits.MemoryBytes, "max")},
			{t.memory, "memory.low", or(limits.ReservedBytes, "0")},
		}
	}
	return []setting{
		{t.cpu, "cpu.cfs_period_us", fmt.Sprint(periodMicros)},
		{t.cpu, "cpu.cfs_quota_us", or(quota, "-1")},
		{t.cpu, "cpu.shares", fmt.Sprint(min(max(shares, 2), 1<<18))},
		{t.memory, "memory.limit_in_bytes", or(limits.MemoryBytes, "-1")},
		{t.memory, "memory.soft_limit_in_bytes", or(limits.ReservedBytes, "-1")},
	}
}

// Remove removes a group that has no process left. One that stays behind costs next to nothing.
func (t Tree) Remove(name string) {
	for _, parent := range t.parents() {
		_ = unix.Rmdir(filepath.Join(parent, name))
	}
}

func write(dir, file, value string) error {
	return os.WriteFile(filepath.Join(dir, file), []byte(value), 0o600)
}
