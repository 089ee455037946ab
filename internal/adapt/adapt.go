// Package adapt has virt-v2v make a guest fit for virtio, and sees that it keeps its static addresses. It works on qcow2
// files, and knows no driver.
package adapt

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/kvm"
	"github.com/drover-vm/drover/internal/tool"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

var (
	v2v       = tool.Program{Name: "virt-v2v-in-place", Package: "virt-v2v"}
	customize = tool.Program{Name: "virt-customize", Package: "guestfs-tools"}
	nbdkit    = tool.Program{Name: "nbdkit", Package: "nbdkit"}
)

// Available names the first program that is missing.
func Available() error {
	for _, program := range []tool.Program{v2v, customize, nbdkit} {
		if _, err := program.Path(); err != nil {
			return err
		}
	}
	return nil
}

// NoWindowsDrivers is empty if virt-v2v has them.
func NoWindowsDrivers() string {
	const usual = "/usr/share/virtio-win"
	if _, err := os.Stat(usual); err != nil {
		return "unpack the virtio-win drivers in " + usual + ", where the target's driver runs"
	}
	return ""
}

// Run changes the guest on these disks, of which the first boots. dir is for its own files.
func Run(ctx context.Context, dir string, disks []string, windows bool, nics []*driverv1.Nic) error {
	domain := libvirtxml.Domain{Type: "kvm", Name: "guest", Memory: &libvirtxml.DomainMemory{Value: 2, Unit: "GiB"}, Devices: &libvirtxml.DomainDeviceList{}}
	var added []string
	for i, disk := range disks {
		added = append(added, "--add", disk)
		domain.Devices.Disks = append(domain.Devices.Disks, libvirtxml.DomainDisk{
			Device: "disk", Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: "qcow2"}, Source: &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: disk}},
			Target: &libvirtxml.DomainDiskTarget{Dev: fmt.Sprintf("sd%c", 'a'+i), Bus: "scsi"},
		})
	}
	// On Linux the names are in place before the first boot, which then has a network to install the agent from.
	how, name, write := "--run", "drover-names.sh", linuxScript
	if windows {
		how, name, write = "--firstboot", "drover-addresses.bat", windowsScript
	}
	script, scriptErr := write(nics)
	text, err := domain.Marshal()
	if err := cmp.Or(scriptErr, err, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o600), os.WriteFile(filepath.Join(dir, "guest.xml"), []byte(text), 0o600)); err != nil {
		return err
	}
	emulate := kvm.Probe(ctx, durable.Scratch(dir)) != nil
	if err := run(ctx, dir, emulate, customize, slices.Concat([]string{"--format", "qcow2"}, added, []string{"--no-network", "--no-logfile", how, name})...); err != nil {
		return err
	}
	return run(ctx, dir, emulate, v2v, "--root", "first", "-i", "libvirtxml", "guest.xml")
}

// run gives a program no network, as it runs the guest's own programs in a VM that would have the host's.
func run(ctx context.Context, dir string, emulate bool, program tool.Program, args ...string) error {
	cmd := program.Command(ctx, args...)
	cmd.Dir, cmd.Env = dir, append(cmd.Environ(), "LIBGUESTFS_BACKEND=direct", "LIBGUESTFS_TMPDIR="+dir)
	if emulate {
		cmd.Env = append(cmd.Env, "LIBGUESTFS_BACKEND_SETTINGS=force_tcg")
	}
	// With a namespace of its own for processes, all that it has started ends with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
	}
	cmd.Cancel = func() error { return cmd.Process.Kill() }
	if _, err := tool.Output(cmd); err != nil {
		return fmt.Errorf("the guest could not be adapted: %w", err)
	}
	return nil
}
