package microvm

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/image/tiny"
)

const agentName = "drover-agent"

// Arguments suit the kernel on either monitor. A panic or a reboot ends the VM.
const Arguments = "quiet panic=-1 reboot=k audit=0 cryptomgr.notests no_timer_check tsc=reliable 8250.nr_uarts=1 rcupdate.rcu_expedited=1 " +
	"transparent_hugepage=never i8042.noaux i8042.nomux i8042.dumbkbd"

// Boot is the files that every microVM starts from.
type Boot struct{ Kernel, Initrd, Busybox string }

// findAgent looks beside this program first, so that the two are of one release.
func findAgent() (string, error) {
	self, _ := os.Executable()
	for _, name := range []string{filepath.Join(filepath.Dir(self), agentName), agentName} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is neither beside drover nor in $PATH; `make build` builds it", agentName)
}

// Assemble writes them into dir, from tiny's cache and the agent. VMs that run keep the files that they have.
func Assemble(ctx context.Context, cache, dir string, moreModules ...string) (Boot, error) {
	agent, err := findAgent()
	if err != nil {
		return Boot{}, err
	}
	parts, err := tiny.Micro(ctx, cache)
	if err != nil {
		return Boot{}, err
	}
	var initrd bytes.Buffer
	addFile := func(name, source string) {
		data, readErr := os.ReadFile(source)
		err = cmp.Or(err, readErr)
		pack(&initrd, name, 0o100700, data)
	}
	addFile("init", agent)
	for _, set := range append([]string{tiny.MicroModules}, moreModules...) {
		pack(&initrd, set, 0o040700, nil)
		modules, _ := fs.Glob(os.DirFS(parts), set+"/*")
		for _, name := range modules {
			addFile(name, filepath.Join(parts, name))
		}
	}
	pack(&initrd, "TRAILER!!!", 0, nil)
	b := Boot{filepath.Join(dir, "vmlinux"), filepath.Join(dir, "initrd"), filepath.Join(parts, tiny.MicroBusybox)}
	kernel, kernelErr := os.ReadFile(filepath.Join(parts, tiny.MicroKernel))
	// A jail gets links to them, which takes one file system, and reads them as another user.
	return b, cmp.Or(err, kernelErr, os.MkdirAll(dir, 0o700), durable.WriteFile(b.Kernel, kernel), durable.WriteFile(b.Initrd, initrd.Bytes()), os.Chmod(b.Kernel, 0o444), os.Chmod(b.Initrd, 0o444))
}

// pack adds an entry in cpio's format newc.
func pack(archive *bytes.Buffer, name string, mode int, data []byte) {
	fmt.Fprintf(archive, "070701%08x%08x%016x%08x%08x%08x%032x%08x%08x", 0, mode, 0, 1, 0, len(data), 0, len(name)+1, 0)
	for _, part := range [][]byte{append([]byte(name), 0), data} {
		archive.Write(part)
		archive.Write(make([]byte, -archive.Len()&3))
	}
}
