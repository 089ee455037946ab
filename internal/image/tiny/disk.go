package tiny

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/drover-vm/drover/internal/tool"
)

// The disk has a FAT partition for the loaders and the kernel, and an ext4 one for the rest.
const (
	sector    = 512
	bootStart = 1 << 20
	rootStart = 64 << 20
	diskSize  = 1 << 30

	bootCode = "/usr/lib/SYSLINUX/mbr.bin"
)

// Everything after panic=1 shortens an emulated boot. The guest has one user, root, so its kernel's own hardening
// protects nothing.
const kernelOptions = "console=ttyS0 quiet panic=1 mitigations=off nokaslr rodata=off init_on_alloc=0 lsm=capability,integrity " +
	"audit=0 cryptomgr.notests no_timer_check tsc=reliable edd=off noreplace-smp 8250.nr_uarts=1 rcupdate.rcu_expedited=1"

var (
	mkfsFAT  = tool.Program{Name: "mkfs.fat", Package: "dosfstools"}
	mcopy    = tool.Program{Name: "mcopy", Package: "mtools"}
	syslinux = tool.Program{Name: "syslinux", Package: "syslinux"}
	mke2fs   = tool.Program{Name: "mke2fs", Package: "e2fsprogs"}
	qemuImg  = tool.Program{Name: "qemu-img", Package: "qemu-utils"}
)

// writeDisk makes an image of dir's initrd and root.
func writeDisk(ctx context.Context, dir string, p parts) (string, error) {
	if _, err := syslinux.Path(); err != nil {
		return "", err
	}
	code, err := os.ReadFile(bootCode)
	if err != nil {
		return "", err
	}
	t := &tree{root: dir}
	t.file("disk.raw", masterBootRecord(code))
	t.add("disk.raw", func(path string) error { return os.Truncate(path, diskSize) })
	t.file("syslinux.cfg", []byte("DEFAULT tiny\nLABEL tiny\nKERNEL /vmlinuz\nINITRD /initrd\nAPPEND "+kernelOptions+"\n"))
	// The distribution's signed loaders let it start under Secure Boot too.
	t.copy("EFI/BOOT/BOOTX64.EFI", p.shim)
	t.copy("EFI/BOOT/grubx64.efi", p.grub)
	t.file("boot/grub/grub.cfg", []byte("linux /vmlinuz "+kernelOptions+"\ninitrd /initrd\nboot\n"))
	t.copy("vmlinuz", p.kernel)
	if t.err != nil {
		return "", t.err
	}
	kib := func(bytes int) string { return strconv.Itoa(bytes >> 10) }
	for _, step := range []struct {
		program tool.Program
		args    []string
	}{
		// Large clusters let syslinux read the kernel in few BIOS calls.
		{mkfsFAT, []string{"-F", "16", "-s", "16", "--offset", strconv.Itoa(bootStart / sector), "disk.raw", kib(rootStart - bootStart)}},
		{mcopy, []string{"-s", "-i", fmt.Sprintf("disk.raw@@%d", bootStart), "vmlinuz", "initrd", "syslinux.cfg", "EFI", "boot", "::"}},
		{syslinux, []string{"--offset", strconv.Itoa(bootStart), "--install", "disk.raw"}},
		// Tables left to the kernel would be zeroed anew into every VM's own layer.
		{mke2fs, []string{"-q", "-F", "-t", "ext4", "-b", "4096", "-L", "tiny", "-d", "root", "-E",
			fmt.Sprintf("offset=%d,nodiscard,root_owner=0:0,lazy_itable_init=0,lazy_journal_init=0", rootStart),
			"disk.raw", kib(diskSize-rootStart) + "k"}},
		{qemuImg, []string{"convert", "-f", "raw", "-O", "qcow2", "disk.raw", "disk.qcow2"}},
	} {
		if _, err := step.program.Run(ctx, dir, step.args...); err != nil {
			return "", err
		}
	}
	return filepath.Join(dir, "disk.qcow2"), nil
}

func masterBootRecord(code []byte) []byte {
	const table, active, fat16, linux = 446, 0x80, 0x0e, 0x83
	mbr := make([]byte, sector)
	copy(mbr[:440], code)
	for i, p := range []struct {
		flags, kind byte
		start, end  uint32
	}{{active, fat16, bootStart, rootStart}, {0, linux, rootStart, diskSize}} {
		entry := mbr[table+16*i:]
		entry[0], entry[4] = p.flags, p.kind
		binary.LittleEndian.PutUint32(entry[8:], p.start/sector)
		binary.LittleEndian.PutUint32(entry[12:], (p.end-p.start)/sector)
	}
	mbr[510], mbr[511] = 0x55, 0xaa
	return mbr
}
