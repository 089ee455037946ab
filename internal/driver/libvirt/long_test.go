//go:build long

package libvirt_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	lv "github.com/digitalocean/go-libvirt"
	"golang.org/x/sync/errgroup"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/lab/libvirtd"
)

func TestLongConformanceOverGRPC(t *testing.T) { drivertest.RunOverGRPC(t, hypervisor) }

// change applies m, and waits until the running VM has all of it.
func change(r *drivertest.Rig, m *driverv1.Machine) *driverv1.State {
	r.Helper()
	r.Update(m)
	return r.Await(m, "the change", func(s *driverv1.State) bool { return len(s.GetRestartFields()) == 0 })
}

func restart(r *drivertest.Rig, m *driverv1.Machine) {
	r.Stop(m)
	r.Start(m)
	r.Await(m, "the agent", (*driverv1.State).GetGuestReady)
}

// ask puts a question to a VM's QEMU in the words of its human monitor.
func (l *lab) ask(state *driverv1.State, question string) string {
	const human = 1
	return check.Must(l.Client().QEMUDomainMonitorCommand(l.Domain(state.GetId()), question, human))(l.t)
}

const loadExtras = `cd /lib/modules/extra; for m in $(cat order); do insmod $m 2>/dev/null || true; done
	mount -t efivarfs e /sys/firmware/efi/efivars 2>/dev/null || true; `

func TestLongSecureBootKeepsItsVariables(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	m := r.Machine("a", "vm")
	m.MemoryMib, m.Platform = 512, &driverv1.Platform{Uefi: true, SecureBoot: true, Tpm: "2.0"}
	r.Launch(m)
	r.AwaitGuest(m)
	const efi = "/sys/firmware/efi/efivars/"
	const variable = efi + "Ours-11111111-2222-3333-4444-555555555555"
	const secure = loadExtras + "od -An -tu1 " + efi + "SecureBoot-* | awk '{print $5}'"
	check.Equal(t, r.Shell(m, secure+"; cat /sys/class/tpm/tpm0/tpm_version_major"), "1\n2")
	r.Shell(m, `printf '\7\0\0\0kept' >/tmp/v; cat /tmp/v >`+variable)
	m.Cpus = 2
	r.Update(m)
	restart(r, m)
	check.Equal(t, r.Shell(m, loadExtras+"cat "+variable+" | tail -c4"), "kept")
	m.Platform.SecureBoot = false
	check.Equal(t, r.Update(m).GetRestartFields(), []string{"platform.secure_boot"})
	restart(r, m)
	check.That(t, r.Shell(m, secure) != "1", "Secure Boot is still on")
	check.Equal(t, len(l.files(".vars")), 2)
	l.deleteAll(r, m)
}

func TestLongAGuestSeesItsPlatform(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.config.Accelerator = driverv1.Accelerator_ACCELERATOR_EMULATION
	r := l.rig()
	m := r.Machine("a", "vm")
	m.Cpus, m.Platform = 2, &driverv1.Platform{Iommu: true, NestedVirtualization: true, HyperThreading: true}
	m.Gpus, m.Ignition = &driverv1.Gpus{Count: 1, Type: "virtio"}, []byte("{\"a\":\r\n1}")
	m.Nics[0].Tuning = &driverv1.NicTuning{Queues: 2, TxMode: "timer", EventIdx: new(false)}
	state := r.Launch(m)
	r.AwaitGuest(m)
	check.Contains(t, r.Shell(m, "ls /sys/firmware/acpi/tables; cat /sys/bus/pci/devices/*/device"), "DMAR", "0x1050")
	check.Equal(t, r.Shell(m, "grep -cwE 'svm|vmx' /proc/cpuinfo; grep -cw avx2 /proc/cpuinfo; hostname"), "2\n2\nguest")
	check.Contains(t, l.ask(state, "info hotpluggable-cpus"), `thread-id: "1"`)
	check.Contains(t, l.ask(state, "info qtree"), `tx = "timer"`, "mq = true", "event_idx = false")
	check.Equal(t, r.Shell(m, loadExtras+"cat /sys/firmware/qemu_fw_cfg/by_name/opt/com.coreos/config/raw"), string(m.GetIgnition()))

	// The log is followed until the VM is gone, and a console ends with its power.
	console := check.Must(driver.Service[driver.Console](r.Driver))(t)
	var log bytes.Buffer
	logged, attached := make(chan error, 1), make(chan error, 1)
	keys, typing := io.Pipe()
	defer func() { _ = typing.Close() }()
	go func() { logged <- console.Log(t.Context(), m.GetOwner(), true, &log) }()
	go func() { attached <- console.Attach(t.Context(), m.GetOwner(), keys, io.Discard) }()
	check.Must(io.WriteString(typing, "\npoweroff\n"))(t)
	check.OK(t, <-attached)
	state = r.Await(m, "the power-off", func(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_OFF })
	check.Equal(t, state.GetPowerCause(), "the guest powered itself off")
	l.deleteAll(r, m)
	check.OK(t, <-logged)
	check.Contains(t, log.String(), "tiny: guest is up")
}

func TestLongWindowsGetsDevicesThatNeedNoDrivers(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	m := r.Machine("a", "vm")
	m.Windows, m.Cdroms = true, []*driverv1.Cdrom{{Name: "setup", ImageName: "setup", ImageId: r.Upload("setup", make([]byte, 1<<20))}}
	m.BootOrder = []driverv1.BootDevice{driverv1.BootDevice_BOOT_DEVICE_CDROM, driverv1.BootDevice_BOOT_DEVICE_NETWORK, driverv1.BootDevice_BOOT_DEVICE_DISK}
	for i := range 6 {
		drivertest.AddDisk(m, fmt.Sprint("data", i), 1<<30)
	}
	for i, model := range []string{"vmxnet3", "e1000", "rtl8139", "pcnet", "ne2k_pci"} {
		m.Nics = append(m.Nics, &driverv1.Nic{Name: model, Model: model, Mac: fmt.Sprint("52:54:00:00:00:0", i)})
	}
	state := r.Launch(m)
	check.Contains(t, l.ask(state, "info qtree"), "dev: ide-hd", "dev: ide-cd", "dev: e1000e", "dev: usb-tablet", "dev: vmxnet3", "dev: pcnet")
	check.Equal(t, state.GetForeign(), nil)

	check.OK(t, l.Client().DomainSuspend(l.Domain(state.GetId())))
	r.Await(m, "the pause", func(s *driverv1.State) bool {
		return s.GetPower() == driverv1.Power_POWER_PAUSED && s.GetPowerCause() != ""
	})
	check.Equal(t, r.Start(m).GetPower(), driverv1.Power_POWER_ON)
}

func TestLongEncryptedAndReservedDisksHoldTheirData(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	m := r.Machine("a", "vm")
	m.Disks[0].KeyProvider = "standard"
	for _, name := range []string{"secret", "thick", "copy"} {
		drivertest.AddDisk(m, name, 16<<20)
	}
	secret := m.GetDisks()[1]
	secret.KeyProvider, m.Disks[2].Allocation, m.Disks[3].Allocation = "standard", driverv1.Allocation_ALLOCATION_RESERVED, driverv1.Allocation_ALLOCATION_RESERVED
	m.Disks[3].ImageId = r.Upload("text", bytes.Repeat([]byte("content\n"), 1<<17))
	check.Eventually(t, "the disks", func() (bool, any) {
		_, err := r.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START)
		check.That(t, err == nil || errors.Is(err, driver.ErrUnderWay), "the error is %v", err)
		return err == nil, err
	})
	file := func(i int) string { return l.Path(libvirtd.Images + "/" + l.files(m.GetDisks()[i].GetId())[0]) }
	for _, i := range []int{2, 3} {
		taken := check.Must(os.Stat(file(i)))(t).Sys().(*syscall.Stat_t).Blocks * 512
		check.That(t, taken >= 16<<20, "disk %d has taken %d bytes", i, taken)
	}
	r.AwaitGuest(m)
	r.Shell(m, "yes in-plain-text | head -c 1000000 | tee /root/text >/dev/vdb; sync")
	secret.SizeBytes *= 2
	check.Equal(t, r.Update(m).GetRestartFields(), []string{"disks"})
	restart(r, m)
	check.Equal(t, r.Shell(m, "head -qn1 /dev/vdb /dev/vdd; blockdev --getsize64 /dev/vdb; cat /sys/block/vdc/serial"), "in-plain-text\ncontent\n33554432\nthick")
	for i := range 2 {
		check.That(t, !bytes.Contains(check.Must(os.ReadFile(file(i)))(t), []byte("in-plain-text")), "disk %d is not encrypted", i)
	}
	l.deleteAll(r, m)
}

func TestLongHardwareChangesWhileTheGuestRuns(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	disc := func(drive, text string) *driverv1.Cdrom {
		return &driverv1.Cdrom{Name: drive, ImageName: text, ImageId: r.Upload(text, bytes.Repeat([]byte(text+"\n"), 1<<16))}
	}
	m := r.Machine("a", "vm")
	m.Platform, m.Cdroms = &driverv1.Platform{CpuHotAdd: true, MemoryHotAdd: true}, []*driverv1.Cdrom{disc("a", "one"), {Name: "b"}}
	for i, model := range []string{"pvscsi", "lsilogic", "lsilogic-sas"} {
		drivertest.AddDisk(m, model, 16<<20)
		m.Disks[i+1].Scsi, m.Disks[i+1].Medium = &driverv1.Scsi{Controller: uint32(i), Model: model}, driverv1.Medium_MEDIUM_SSD
	}
	launched := r.Launch(m)
	r.AwaitGuest(m)
	check.Contains(t, l.ask(launched, "info qtree"), "dev: lsi53c895a", "dev: mptsas1068")
	r.AwaitShell(m, "cat /sys/block/sda/queue/rotational", "0")

	m.Cpus, m.MemoryMib, m.Cdroms = 2, 512, []*driverv1.Cdrom{{Name: "a"}, disc("b", "six")}
	state := change(r, m)
	check.That(t, state.GetCpus() == 2 && state.GetMemoryMib() == 512, "the state is %v", state)
	r.AwaitShell(m, `nproc; awk '/MemTotal/ {print int($2/262144)}' /proc/meminfo`, "2\n1")
	r.AwaitShell(m, `for d in /dev/sr0 /dev/sr1; do head -n1 $d 2>/dev/null || echo none; done | sort`, "none\nsix")

	const sizes = `echo $(for d in /sys/block/[sv]d*; do echo $(($(cat $d/size) >> 21)); done | grep -v '^0$' | sort)`
	drivertest.AddDisk(m, "virtio", 2<<30)
	drivertest.AddDisk(m, "scsi", 3<<30)
	virtio := m.GetDisks()[4]
	m.Disks[5].Scsi, m.Nics = m.GetDisks()[1].GetScsi(), append(m.Nics, &driverv1.Nic{Name: "second", Mac: "52:54:00:00:00:02"})
	change(r, m)
	r.AwaitShell(m, sizes+"; ls /sys/class/net", "1 2 3\neth0\neth1\nlo")
	r.Shell(m, "echo kept >/dev/vdc; sync")
	virtio.SizeBytes, virtio.Iops = 4<<30, 1000
	check.Equal(t, r.Update(m).GetRestartFields(), []string{"disks"})
	m.Disks[0].SizeBytes, m.Disks[0].GrowOnline, virtio.GrowOnline = 5<<30, true, true
	change(r, m)
	r.AwaitShell(m, sizes, "3 4 5")
	check.Contains(t, l.ask(launched, "info block"), "iops=1000")

	m.Disks, m.Nics = m.GetDisks()[:4], m.GetNics()[:1]
	change(r, m)
	r.AwaitShell(m, sizes+"; ls /sys/class/net", "5\neth0\nlo")

	m.Cpus, m.MemoryMib = 1, 600
	state = r.Update(m)
	check.Equal(t, state.GetRestartFields(), []string{"cpus", "memory_mib"})
	check.That(t, state.GetBootId() == launched.GetBootId() && state.GetForeign() == nil, "the state is %v", state)

	// QEMU may hold on to the file of a disk that has left, which then comes back only with a restart.
	m.Disks = append(m.Disks, virtio)
	r.Update(m)
	restart(r, m)
	check.Equal(t, r.Shell(m, "nproc; head -n1 /dev/vdb"), "1\nkept")
	l.deleteAll(r, m)
}

func TestLongNetworksKeepToTheirRules(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.overSSH()
	r := l.rig()
	web, peer := r.Machine("b", "web"), r.Machine("a", "peer")
	onNetwork(web, "52:54:00:00:00:02", "10.9.0.2/24")
	onNetwork(peer, "52:54:00:00:00:03", "10.9.0.3/24").Filter = &driverv1.NicFilter{Name: "clean-traffic", Parameters: map[string]string{"IP": "10.9.0.3"}}
	for _, m := range []*driverv1.Machine{web, peer} {
		r.Launch(m)
	}
	for _, m := range []*driverv1.Machine{web, peer} {
		check.Equal(t, r.AwaitGuest(m).GetAddresses(), driver.GivenAddresses(m.GetNics()[0]))
		r.Shell(m, "for p in 80 81; do nc -ll -p $p -e echo hi >/dev/null 2>&1 & until netstat -ltn | grep -q :$p; do usleep 20000; done; done")
	}
	check.Contains(t, r.Shell(web, "nslookup -type=a peer.a.internal"), "10.9.0.3")
	// reaches tries ports 80 and 81 at an address, and ping.
	reaches := func(from *driverv1.Machine, address string) string {
		return r.Shell(from, fmt.Sprintf(`echo $(for p in 80 81; do nc -w2 %s $p </dev/null 2>/dev/null || echo no; done; ping -c1 -W2 %[1]s >/dev/null && echo ping || echo no)`, address))
	}
	check.Equal(t, reaches(peer, "10.9.0.2"), "hi hi ping")
	conn := check.Must(check.Must(driver.Service[driver.Guest](r.Driver))(t).Dial(t.Context(), web.GetOwner(), 80))(t)
	check.Equal(t, string(check.Must(io.ReadAll(conn))(t)), "hi\n")
	_ = conn.Close()

	// The host listens on all its addresses, at a low port and at one of those that it connects from.
	l.Sh("for p in 80 40000; do yes hi | nc -lk $p >/dev/null 2>&1 & done >/dev/null 2>&1; until nc -z 10.9.0.1 40000 && nc -z 10.9.0.1 80; do sleep .05; done")
	check.Equal(t, r.Shell(web, "for to in '10.9.0.1 80' '10.9.0.1 40000' '192.168.122.1 80'; do timeout 2 nc $to </dev/null | head -n1; done"), "")

	const spoof = "ip addr add 10.9.0.9/32 dev eth0; ping -c1 -W2 -I 10.9.0.9 10.9.0.3 >/dev/null && echo passes || echo stopped; ip addr del 10.9.0.9/32 dev eth0"
	check.Equal(t, r.Shell(web, spoof), "stopped")
	networks := check.Must(driver.Service[driver.Networks](r.Driver))(t)
	set := func(policy *driverv1.NicPolicy) {
		check.OK(t, networks.SetPolicy(t.Context(), web.GetOwner(), "a/n", policy))
	}
	set(&driverv1.NicPolicy{AnySource: true, IngressBps: 8_000_000, EgressBps: 16_000_000})
	check.Equal(t, r.Shell(web, spoof), "passes")
	check.Contains(t, l.Sh("cat /run/tc.log"), "rate 1000kbps", "police rate 2000kbps")

	set(&driverv1.NicPolicy{DefaultVerdict: driverv1.Verdict_VERDICT_DROP, Rules: []*driverv1.FirewallRule{
		{Verdict: driverv1.Verdict_VERDICT_DROP, Out: true, Protocol: "tcp", FirstPort: 80, LastPort: 80},
		{Verdict: driverv1.Verdict_VERDICT_ACCEPT, In: true, Source: "10.9.0.3/32", FirstPort: 80, LastPort: 80},
		{Verdict: driverv1.Verdict_VERDICT_ACCEPT, Out: true},
	}})
	check.Equal(t, reaches(peer, "10.9.0.2"), "hi no no")
	check.Equal(t, reaches(web, "10.9.0.3"), "no hi ping")
	set(&driverv1.NicPolicy{DeniedPeers: []string{"10.9.0.3/32"}})
	check.Equal(t, reaches(peer, "10.9.0.2"), "no no no")
	set(&driverv1.NicPolicy{OnlyPeers: []string{"10.9.0.3/32"}})
	check.Equal(t, reaches(web, "10.9.0.3")+", "+reaches(web, "10.9.0.1"), "hi hi ping, no no no")

	check.OK(t, r.Delete(t.Context(), peer.GetOwner()))
	check.Equal(t, l.Sh("cat /var/lib/libvirt/dnsmasq/drover-*.hostsfile"), "52:54:00:00:00:02,10.9.0.2,5m")
	l.deleteAll(r, web)
}

// Without --restrict-network the guest still gets nowhere, as the host has no interface that leads out.
func TestLongEveryKindOfNetworkIsJoined(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Sh("ip link add br0 up type bridge")
	l.options.RestrictNetwork = false
	r := l.rig()
	m := r.Machine("a", "vm")
	nat := onNetwork(m, "52:54:00:00:00:01", "10.9.0.2/24", "fd00:9::2/64").GetNetwork()
	nat.Subnets, nat.Gateways, nat.Mtu = append(nat.Subnets, "fd00:9::/64"), append(nat.Gateways, "fd00:9::1"), 1400
	m.Nics[0].Policy = &driverv1.NicPolicy{DefaultVerdict: driverv1.Verdict_VERDICT_REJECT, OnlyPeers: []string{"fd00:9::/64"}, Rules: []*driverv1.FirewallRule{
		{Verdict: driverv1.Verdict_VERDICT_ACCEPT, Out: true, Protocol: "icmp"},
	}}
	for i, network := range []*driverv1.Network{
		{Type: driverv1.NetworkType_NETWORK_TYPE_BRIDGED, Bridge: "br0"},
		{Existing: libvirtd.Network},
		{Type: driverv1.NetworkType_NETWORK_TYPE_HOST_ONLY, Bridge: "lab0", Stp: true, Subnets: []string{"10.8.0.0/24"}, Gateways: []string{"10.8.0.1"}},
	} {
		network.Name = fmt.Sprint("a/n", i)
		m.Nics = append(m.Nics, &driverv1.Nic{Name: network.GetName(), Mac: fmt.Sprint("52:54:00:00:01:0", i), Network: network})
	}
	r.Launch(m)
	r.Await(m, "the agent", (*driverv1.State).GetGuestReady)
	check.Contains(t, l.Sh("ip -o link; iptables -t nat -S"), "master br0", "master virbr0", "master lab0", "mtu 1400", "-s 10.9.0.0/24 ! -d 10.9.0.0/24 -j MASQUERADE")
	r.AwaitShell(m, "ip addr add fd00:9::2/64 dev eth0 2>/dev/null; ping6 -c1 -W2 fd00:9::1 >/dev/null && echo yes", "yes")
	r.Stop(m)

	// A definition from before --restrict-network does not get round it.
	r.Reopen(func() { l.options.RestrictNetwork = true })
	check.Is(t, check.Err(r.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)), driver.ErrUnsupported, "restrict-network")
	m.Nics = m.GetNics()[:1]
	r.Update(m)
	r.Start(m)
	check.That(t, !strings.Contains(l.Sh("iptables -t nat -S; ip -o link"), "MASQUERADE"), "the network still leads out")
	l.deleteAll(r, m)
}

func TestLongManyVMsShareAPoolAndANetwork(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.overSSH()
	r := l.rig()
	const count = 30
	var machines []*driverv1.Machine
	for i := range count {
		m := r.Machine("a", fmt.Sprint("vm", i))
		m.DisplayName, machines = "same", append(machines, m)
		onNetwork(m, fmt.Sprintf("52:54:00:00:00:%02d", i), fmt.Sprintf("10.9.0.%d/24", i+2))
	}
	each := func(machines []*driverv1.Machine, do func(*driverv1.Machine) error) {
		var all errgroup.Group
		for _, m := range machines {
			all.Go(func() error { return do(m) })
		}
		check.OK(t, all.Wait())
	}
	create := func(m *driverv1.Machine) error { return check.Err(r.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE)) }
	remove := func(m *driverv1.Machine) error { return r.Delete(t.Context(), m.GetOwner()) }
	each(machines[:count/2], create)
	each(machines, func(m *driverv1.Machine) error {
		if slices.Index(machines, m) < count/2 {
			return remove(m)
		}
		return create(m)
	})
	check.Equal(t, len(check.Must(r.List(t.Context()))(t)), count/2)
	check.Equal(t, l.Sh("cat /var/lib/libvirt/dnsmasq/drover-*.hostsfile | wc -l"), fmt.Sprint(count/2))
	each(machines, remove)
	check.Equal(t, l.Leftovers(), nil)
}

func TestLongADomainThatWasMigratedByHandKeepsItsDisks(t *testing.T) {
	t.Parallel()
	here, there := libvirtd.StartPair(t)
	l := labOn(t, here)
	there.AddPool("shared", l.usePool("shared"))
	there.Sh("mkdir -p /var/log/libvirt/qemu/drover")
	r := l.rig()
	m := r.Machine("a", "vm")
	id := r.Launch(m).GetId()
	r.AwaitGuest(m)
	r.Shell(m, "echo precious >/root/file; sync")
	migrate := func(from, to *libvirtd.Host) {
		// libvirt calls it unsafe as it cannot see that both hosts have the pool's directory.
		check.Must(from.Client().DomainMigratePerform3Params(from.Domain(id), lv.OptString{"qemu+unix:///system?socket=" + to.Socket()}, nil, nil,
			lv.MigrateLive|lv.MigratePeer2peer|lv.MigrateUnsafe))(t)
	}

	migrate(here, there)
	r.Await(m, "its leaving", func(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_OFF })
	check.Is(t, r.Delete(t.Context(), m.GetOwner()), driver.ErrInvalid, "migrated to another host")
	check.Is(t, check.Err(r.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)), driver.ErrInvalid, "migrated to another host")

	migrate(there, here)
	r.Await(m, "its return", func(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_ON })
	restart(r, m)
	check.Equal(t, r.Shell(m, "cat /root/file"), "precious")
	l.deleteAll(r, m)
}
