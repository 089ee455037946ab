package qemu

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/drover-vm/drover/internal/cgroup"
	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/image/tiny"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// ask puts a question to a VM's QEMU in the words of its human monitor.
func (l lab) ask(m *driverv1.Machine, question string) string {
	l.Helper()
	return check.Must(check.Must(l.Driver.(*Driver).find(m.GetOwner()))(l).running().say(l.Context(), "%s", question))(l)
}

func (l lab) awaitLog(m *driverv1.Machine, part string) {
	l.Helper()
	check.Eventually(l, part+" in the log", func() (bool, any) {
		var log strings.Builder
		check.OK(l, l.Driver.(*Driver).Log(l.Context(), m.GetOwner(), false, &log))
		return strings.Contains(log.String(), part), log.String()
	})
}

const (
	loadExtras = `cd /lib/modules/extra; for m in $(cat order); do insmod $m 2>/dev/null || true; done
		mount -t efivarfs e /sys/firmware/efi/efivars 2>/dev/null || true; `
	secureBoot = `od -An -tu1 /sys/firmware/efi/efivars/SecureBoot-* | awk '{print $5}'`
	ourVar     = `/sys/firmware/efi/efivars/Ours-11111111-2222-3333-4444-555555555555`
)

func TestSecureBootAndATPMKeepTheirState(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	m.MemoryMib, m.Platform = 512, &driverv1.Platform{Uefi: true, SecureBoot: true, Tpm: "2.0"}
	id := l.Launch(m).GetId()
	l.AwaitGuest(m)
	check.Equal(t, l.Shell(m, loadExtras+secureBoot+"; cat /sys/class/tpm/tpm0/tpm_version_major"), "1\n2")
	l.Shell(m, `printf '\7\0\0\0kept' >/tmp/v; cat /tmp/v >`+ourVar)
	// TPM2_ReadClock counts, in bytes 27 to 30 of its answer, the times that this TPM has been reset.
	const resets = `exec 3<>/dev/tpm0; printf '\200\1\0\0\0\12\0\0\1\201' >&3; dd bs=64 count=1 <&3 2>/dev/null | head -c30 | tail -c1 | od -An -tu1`
	first := l.Shell(m, resets)

	// A QEMU that is killed while no driver runs takes its swtpm with it.
	l.Reopen(func() {
		for _, pid := range host.QEMUs(t, l.dir) {
			if host.CommandLine(t, pid)[0] == qemuSystem.Name {
				host.Kill(t, pid)
				break
			}
		}
		check.Eventually(t, "swtpm's end", func() (bool, any) { return len(host.QEMUs(t, l.dir)) == 0, nil })
	})
	l.Start(m)
	l.AwaitGuest(m)
	check.Equal(t, l.Shell(m, loadExtras+"cat "+ourVar+" | tail -c4"), "kept")
	check.That(t, l.Shell(m, resets) != first, "the TPM is a new one: it has been reset %s times again", first)
	l.Stop(m)
	check.Equal(t, host.QEMUs(t, l.dir), nil)

	for _, name := range keptFiles(m.GetPlatform()) {
		path := filepath.Join(l.dir, "vms", id, name)
		check.OK(t, os.Rename(path, path+".away"))
		check.Fails(t, check.Err(l.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)), name, "is gone")
		check.OK(t, os.Rename(path+".away", path))
	}
}

func TestOnlySecureBootRefusesAnAlteredLoader(t *testing.T) {
	l := newLab(t)
	raw := filepath.Join(t.TempDir(), "raw")
	check.Must(disk.QemuImg.Run(t.Context(), "", "dd", "-f", "qcow2", "bs=1M", "count=64", "if="+check.Must(tiny.Image(t.Context(), host.TinyCache(t)))(t), "of="+raw))(t)
	// The signature covers this text. The root partition is left off.
	altered := bytes.ReplaceAll(check.Must(os.ReadFile(raw))(t), []byte("This program cannot"), []byte("That program cannot"))
	clear(altered[446+16 : 510])
	m := l.Machine("a", "vm")
	m.MemoryMib, m.Platform, m.Disks[0].ImageId = 512, &driverv1.Platform{Uefi: true, SecureBoot: true}, l.Upload("altered", altered)
	l.Launch(m)
	l.awaitLog(m, "Access Denied")
	m.Platform.SecureBoot = false
	check.Equal(t, l.Update(m).GetRestartFields(), []string{"platform.secure_boot"})
	l.Stop(m)
	l.Start(m)
	l.awaitLog(m, "Welcome to GRUB")
}

func TestAGuestSeesItsPlatform(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	m.Cpus, m.Platform = 2, &driverv1.Platform{Iommu: true, NestedVirtualization: true, HyperThreading: true, Tpm: "1.2"}
	m.Gpus, m.Ignition, m.Tags = &driverv1.Gpus{Count: 1, Type: hardware.VirtualGPU, MemoryMib: 128}, []byte("{\"a\":\r\n1}"), []string{"a", "b"}
	if len(check.Must(l.Check(t.Context(), m))(t).GetRefusals()) > 0 {
		t.Skip("needs a KVM that nests, or none")
	}
	state := l.Launch(m)
	check.Equal(t, state.GetGpus(), m.GetGpus())
	check.Equal(t, state.GetDetails()["tags"], "a,b")
	l.AwaitGuest(m)
	check.Contains(t, l.Shell(m, "ls /sys/firmware/acpi/tables; cat /sys/bus/pci/devices/*/device"), "DMAR", "TCPA", "0x1050")
	check.Equal(t, l.Shell(m, "grep -cwE 'svm|vmx' /proc/cpuinfo"), "2")
	check.Contains(t, l.Shell(m, "grep -m1 flags /proc/cpuinfo"), "sse4_2", "popcnt", "avx2")
	check.Contains(t, l.ask(m, "info hotpluggable-cpus"), `thread-id: "1"`)
	check.Equal(t, l.Shell(m, loadExtras+"cat /sys/firmware/qemu_fw_cfg/by_name/opt/com.coreos/config/raw"), string(m.GetIgnition()))
}

// tiny has no driver for SATA, so here it starts from an NVMe disk.
func TestWindowsGetsDevicesThatNeedNoDrivers(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	m.Windows, m.Cdroms = true, []*driverv1.Cdrom{{Name: "setup", ImageName: "setup", ImageId: l.Upload("setup", make([]byte, 1<<20))}}
	drivertest.AddDisk(m, "data", 1<<30)
	l.Launch(m)
	check.Contains(t, l.ask(m, "info qtree"), "dev: ide-hd", "dev: nvme", "dev: ide-cd", "dev: e1000e", "dev: usb-tablet")

	m = l.Machine("a", "nvme")
	m.Windows, m.Disks[0].Medium = true, driverv1.Medium_MEDIUM_NVME
	l.Launch(m)
	l.Await(m, "the agent", (*driverv1.State).GetGuestReady)
	check.Equal(t, l.Shell(m, "ls /sys/block; ls /sys/firmware/acpi/tables | grep -c HPET || true"), "nvme0n1\n0")
}

func TestDisksOfEveryKindAreAttached(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	for i, model := range []string{"pvscsi", "lsilogic", "lsilogic-sas"} {
		drivertest.AddDisk(m, model, 16<<20)
		m.Disks[i+1].Scsi, m.Disks[i+1].Medium = &driverv1.Scsi{Controller: uint32(i), Model: model}, driverv1.Medium_MEDIUM_SSD
	}
	drivertest.AddDisk(m, "secret", 16<<20)
	secret := m.GetDisks()[4]
	secret.KeyProvider, secret.Iops, secret.GrowOnline = "standard", 100, true
	l.Launch(m)
	l.AwaitGuest(m)
	l.AwaitShell(m, "cat /sys/block/sda/queue/rotational", "0")
	check.Contains(t, l.ask(m, "info qtree"), "dev: lsi53c895a", "dev: mptsas1068")
	run := check.Must(l.Driver.(*Driver).find(m.GetOwner()))(t).running()
	var limits map[string]any
	_, throttle := objectIDs(diskID(secret.GetId()))
	check.OK(t, run.monitor.Call(t.Context(), "qom-get", object{"path": throttle, "property": "limits"}, &limits))
	check.Equal[any](t, limits["iops-total"], 100.0)

	l.Shell(m, "yes in-plain-text | head -c 1000000 >/dev/vdb; sync")
	secret.SizeBytes *= 2
	check.Equal(t, l.Update(m).GetRestartFields(), nil)
	l.restart(m)
	check.Equal(t, l.Shell(m, "head -n1 /dev/vdb; blockdev --getsize64 /dev/vdb"), "in-plain-text\n33554432")
	check.That(t, !bytes.Contains(check.Must(os.ReadFile(l.top(m, 4)))(t), []byte("in-plain-text")), "the disk is not encrypted")

	secret.KeyProvider = ""
	check.Is(t, check.Err(l.Submit(m, driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED)), driver.ErrUnsupported, "neither encrypted nor decrypted")
}

func TestALongCopyHoldsNoCall(t *testing.T) {
	l := newLabWith(t, Options{DataDir: host.Dir(t), JobPatience: time.Millisecond}, driver.Config{})
	dropped, kept := l.Machine("a", "dropped"), l.Machine("a", "kept")
	for _, m := range []*driverv1.Machine{dropped, kept} {
		m.Disks[0].KeyProvider = "standard"
		check.Is(t, check.Err(l.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE)), driver.ErrUnderWay)
	}
	check.OK(t, l.Delete(t.Context(), dropped.GetOwner()))
	l.Reopen()
	check.Eventually(t, "the copy", func() (bool, any) {
		_, err := l.Submit(kept, driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START)
		check.That(t, err == nil || errors.Is(err, driver.ErrUnderWay), "the create failed: %v", err)
		return err == nil, err
	})
	l.AwaitGuest(kept)
	check.Equal(t, len(host.Leftovers(t, l.dir)), len([]string{"VM", "volume", "key", "NIC's settings", "its one socket", "its other"}))
}

func TestAHostDeviceGoesToOneVM(t *testing.T) {
	l := newLabWith(t, Options{DataDir: host.Dir(t)}, driver.Config{HostDevices: []driver.HostDevice{{Name: "key", USB: "ffff:fffe", Namespaces: []string{"a"}}}})
	first, second := l.Machine("a", "first"), l.Machine("a", "second")
	first.HostDevices, second.HostDevices = []string{"key"}, []string{"key"}
	l.Create(first)
	l.Reopen()
	check.Is(t, check.Err(l.Submit(second, driverv1.IfAbsent_IF_ABSENT_CREATE)), driver.ErrExhausted, "other VMs hold")
	first.HostDevices = nil
	l.Update(first)
	l.Create(second)
}

func TestLimitsAreSetChangedAndRemoved(t *testing.T) {
	if _, err := cgroup.Find(); err != nil {
		t.Skip("needs the privilege to make cgroups: ", err)
	}
	l := newLab(t)
	m := l.Machine("a", "vm")
	m.Limits = &driverv1.Limits{CpuLimitMhz: 500, MemoryLimitMib: 256}
	l.Launch(m)
	settings := func() (all string) {
		for line := range strings.Lines(string(check.Must(os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", l.pid())))(t))) {
			if parts := strings.Split(strings.TrimSpace(line), ":"); filepath.Base(parts[2]) == cgroupName(m.GetOwner()) {
				for _, name := range []string{"cpu.max", "cpu.cfs_quota_us", "memory.high", "memory.limit_in_bytes"} {
					data, _ := os.ReadFile(filepath.Join("/sys/fs/cgroup", parts[1], parts[2], name))
					all += string(data)
				}
			}
		}
		return all
	}
	kvm := l.State(m).GetDetails()["accelerator"] == "KVM"
	check.Contains(t, settings(), fmt.Sprint(cgroupLimits(m.GetLimits(), kvm, 1).MemoryBytes))
	isUnlimited := func() bool {
		return strings.Contains(settings(), "max 100000\n") || strings.Contains(settings(), "-1\n")
	}
	check.That(t, !isUnlimited(), "there is no CPU limit in %q", settings())
	m.Limits.CpuLimitMhz = 0
	check.Equal(t, l.Update(m).GetRestartFields(), nil)
	check.That(t, isUnlimited(), "there is a CPU limit in %q", settings())

	l.Stop(m)
	check.OK(t, filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		check.That(t, filepath.Base(path) != cgroupName(m.GetOwner()), "%s is left", path)
		return nil
	}))
}

// bootSector is a disk that prints one letter on the serial port.
func bootSector(letter byte) []byte {
	sector := append([]byte{0xba, 0xf8, 0x03, 0xb0, letter, 0xee, 0xb0, '!', 0xee, 0xf4}, make([]byte, 1<<20-10)...)
	copy(sector[510:], "\x55\xaa")
	return sector
}

// bootableDisc has the least of El Torito that a BIOS needs: a boot record, and a catalog with one entry.
func bootableDisc(code []byte) []byte {
	const sector = 2048
	disc := make([]byte, 32*sector)
	copy(disc[17*sector:], "\x00CD001\x01EL TORITO SPECIFICATION")
	disc[17*sector+0x47] = 19
	disc[19*sector] = 1
	copy(disc[19*sector+0x1c:], "\xaa\x55\x55\xaa\x88\x00\x00\x00\x00\x00\x04\x00\x14")
	copy(disc[20*sector:], code[:sector])
	return disc
}

func TestAnInstallerBootsUntilTheDiskCan(t *testing.T) {
	l := newLab(t)
	drives := []*driverv1.Cdrom{{Name: "empty"}, {Name: "setup", ImageName: "setup", ImageId: l.Upload("setup", bootableDisc(bootSector('I')))}}
	blank := l.Machine("a", "blank")
	blank.Cdroms, blank.Disks[0].ImageId, blank.Disks[0].SizeBytes = drives, "", 1<<30
	l.Launch(blank)
	l.awaitLog(blank, "I!")

	installed := l.Machine("a", "installed")
	installed.Cdroms, installed.Disks[0].ImageId = drives, l.Upload("installed", bootSector('D'))
	l.Launch(installed)
	l.awaitLog(installed, "D!")
	installed.BootOrder = []driverv1.BootDevice{driverv1.BootDevice_BOOT_DEVICE_CDROM, driverv1.BootDevice_BOOT_DEVICE_DISK}
	check.Equal(t, l.Update(installed).GetRestartFields(), []string{"boot_order"})
	l.Stop(installed)
	l.Start(installed)
	l.awaitLog(installed, "I!")
}
