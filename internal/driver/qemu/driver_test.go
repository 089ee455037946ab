package qemu

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"github.com/drover-vm/drover/internal/cloudinit"
	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	"github.com/drover-vm/drover/internal/driver/seriallog"
	"github.com/drover-vm/drover/internal/hostnet/netd"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

func TestMain(m *testing.M) {
	netd.Intercept()
	if os.Args[0] == victimName {
		if err := beVictim(os.Args[1], os.Args[2]); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

// lab is a Provider's directory, with a rig on it.
type lab struct {
	*drivertest.Rig

	dir   string
	clock *clocktesting.FakeClock
}

func opener(t *testing.T, options Options, config driver.Config) func() driver.Driver {
	options.TinyCache, options.RestrictNetwork, config.Name = host.TinyCache(t), true, "local"
	t.Cleanup(func() { check.Equal(t, host.Leftovers(t, filepath.Join(options.DataDir, "providers", "local")), nil) })
	return func() driver.Driver { return check.Must(Open(t.Context(), options, config))(t) }
}

func newLabIn(t *testing.T, dataDir string) lab {
	return newLabWith(t, Options{DataDir: dataDir}, driver.Config{})
}

func newLabWith(t *testing.T, options Options, config driver.Config) lab {
	l := lab{dir: filepath.Join(options.DataDir, "providers", "local"), clock: clocktesting.NewFakeClock(time.Now())}
	options.Clock = l.clock
	l.Rig = drivertest.NewRig(t, opener(t, options, config))
	return l
}

// newLab has a path that is too long for a socket, and full of what QEMU's options give a meaning.
func newLab(t *testing.T) lab {
	return newLabIn(t, filepath.Join(host.Dir(t), "a,b=c: 'd' \"é\" [*]", strings.Repeat("long", 40)))
}

func (l lab) pid() int {
	l.Helper()
	pids := host.QEMUs(l, l.dir)
	check.That(l, len(pids) == 1, "the QEMUs are %v, want one", pids)
	return pids[0]
}

func (l lab) top(m *driverv1.Machine, disk int) string {
	return filepath.Join(l.dir, "volumes", m.GetDisks()[disk].GetId(), "0.qcow2")
}

func (l lab) restart(m *driverv1.Machine) {
	l.Helper()
	l.Stop(m)
	l.Start(m)
	l.AwaitGuest(m)
}

func (l lab) awaitAddresses(m *driverv1.Machine, want ...string) {
	l.Helper()
	l.Await(m, fmt.Sprint(want), func(s *driverv1.State) bool { return slices.Equal(s.GetAddresses(), want) })
}

func isOff(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_OFF }

func hypervisor(t *testing.T) drivertest.Hypervisor {
	dataDir := host.Dir(t)
	return drivertest.Hypervisor{
		Open: opener(t, Options{DataDir: dataDir, Clock: clocktesting.NewFakeClock(time.Now())}, driver.Config{}),
		DiskFile: func(state *driverv1.State, volumeID string) string {
			return storedVolume(t, filepath.Join(dataDir, "providers", "local"), state.GetId(), volumeID).Top()
		},
	}
}

// storedVolume reads a volume as a driver would after a restart.
func storedVolume(t *testing.T, dir, slot, id string) *disk.Volume {
	t.Helper()
	r := check.Must(readRecord(filepath.Join(dir, "vms", slot)))(t)
	return check.Must((&Driver{volumes: disk.Store{Dir: filepath.Join(dir, "volumes")}}).volume(r, id))(t)
}

func TestConformance(t *testing.T) {
	drivertest.Run(t, hypervisor)
}

func TestDisksKeepTheirDataAndDevicesTheirPlaces(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	m.Cpus, m.Disks[0].SizeBytes = 2, 3<<30
	drivertest.AddDisk(m, "first", 1<<30)
	drivertest.AddDisk(m, "a-name-that-is-too-long-for-a-serial", 2<<30)
	l.Launch(m)
	l.AwaitGuest(m)
	const survey = `for d in /sys/block/vd[a-c]; do echo $(cat $d/serial) $(($(cat $d/size) >> 21)); done`
	boot, long := m.GetDisks()[0].GetId()[:driver.MaxSerial], "a-name-that-i-"+m.GetDisks()[2].GetId()[:6]
	check.Equal(t, l.Shell(m, survey), boot+" 3\nfirst 1\n"+long+" 2")
	check.Equal(t, l.Shell(m, "nproc"), "2")
	l.Shell(m, "echo on-boot >/root/f; echo on-first >/dev/vdb; echo on-second >/dev/vdc; sync")
	const nicPlace = "readlink -f /sys/class/net/eth0/device/.."
	nic, second := l.Shell(m, nicPlace), l.Shell(m, "readlink -f /sys/block/vdc/device/..")

	first := m.GetDisks()[1]
	m.Disks = slices.Delete(m.GetDisks(), 1, 2)
	m.Disks[1].SizeBytes = 4 << 30
	check.Equal(t, l.Update(m).GetRestartFields(), []string{"disks"})
	l.restart(m)
	check.Equal(t, l.Shell(m, survey), boot+" 3\n"+long+" 4\n0")
	check.Equal(t, l.Shell(m, "cat /root/f; head -n1 /dev/vdb"), "on-boot\non-second")
	check.Equal(t, l.Shell(m, nicPlace), nic)
	check.Equal(t, l.Shell(m, "readlink -f /sys/block/vdb/device/.."), second)

	m.Disks = append(m.Disks, first)
	l.Update(m)
	l.restart(m)
	check.Equal(t, l.Shell(m, "head -n1 /dev/vdb"), "on-first")

	// The lab checks that deleting the VM takes a detached disk too.
	m.Disks = m.GetDisks()[:1]
	l.Update(m)
}

func TestAVMWithEveryPortTakenBoots(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	for i := range 20 {
		drivertest.AddDisk(m, fmt.Sprint("d", i), 1<<30)
	}
	for i := range 11 {
		m.Nics = append(m.Nics, &driverv1.Nic{Name: fmt.Sprint("n", i), Mac: fmt.Sprintf("52:54:00:00:00:%02d", i)})
	}
	l.Launch(m)
	l.Await(m, "an address on each NIC", func(s *driverv1.State) bool { return len(s.GetAddresses()) == 12 })
	check.Equal(t, l.Shell(m, "ls /sys/block | grep -c vd; hostname"), "22\nguest")
}

func TestTinyTakesItsSettingsFromTheSeed(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	m.Nics = append(m.Nics, &driverv1.Nic{Name: "fixed", Mac: "52:54:00:ab:00:02"})
	m.CloudInit.MetaData = []byte("\ufeffinstance-id: 'one'\r\nlocal-hostname: \"seeded\" # a comment\r\n")
	m.CloudInit.NetworkConfig = []byte(`network:
  version: 2
  ethernets:
    b:
      match:
        macaddress: "52:54:00:AB:00:02"
      mtu: 1400
      addresses: [192.0.2.7/24, "192.0.2.6/24"]
      routes:
      - to: 198.51.100.0/24
        via: 192.0.2.1
      nameservers:
        addresses:
          - 192.0.2.53
        search: [example.test]
    a:
      match:
        macaddress: "52:54:00:12:34:56"
      dhcp4: true
`)
	m.CloudInit.UserData = check.Must(cloudinit.UserData(
		[]byte("\ufeff#!/bin/sh\r\necho one >>runs\r\n"), []byte("#cloud-config\n"), []byte("#!/bin/sh\necho two >>runs")))(t)
	l.Launch(m)
	l.awaitAddresses(m, "10.0.2.15", "192.0.2.6", "192.0.2.7")
	check.Equal(t, l.Shell(m, "hostname; cat /sys/class/net/eth1/mtu /root/runs"), "seeded\n1400\none\ntwo")
	check.Contains(t, l.Shell(m, "ip route; cat /etc/resolv.conf"), "198.51.100.0/24 via 192.0.2.1", "nameserver 192.0.2.53", "search example.test")

	l.restart(m)
	check.Equal(t, l.Shell(m, "cat /root/runs"), "one\ntwo")

	// An address on a device of the guest's own is not the VM's, and a changed one is found by the next round.
	l.Shell(m, "ip addr add 203.0.113.1/32 dev lo; ip addr del 192.0.2.6/24 dev eth1")
	l.clock.Step(roundInterval)
	l.awaitAddresses(m, "10.0.2.15", "192.0.2.7")
}

func TestAnAgentThatRunsNoCommandsIsNoWayIn(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	m.CloudInit.UserData = []byte("#!/bin/sh\nmkdir /etc/qemu\nprintf '[general]\\nblock-rpcs=guest-exec\\n' >/etc/qemu/qemu-ga.conf\n")
	l.Launch(m)
	l.AwaitGuest(m)
	_, _, _, err := l.Exec(m, "", "true")
	check.Is(t, err, driver.ErrUnavailable, "disabled")
}

func forward(m *driverv1.Machine, protocol driverv1.Protocol, port int) {
	m.Nics[0].Forwards = append(m.Nics[0].Forwards, &driverv1.PortForward{Protocol: protocol, HostIp: "127.0.0.1", HostPort: uint32(port), GuestPort: 7000})
}

func TestAForwardLeadsInAndNothingLeadsOut(t *testing.T) {
	l := newLab(t)
	hostPort, _ := host.Listen(t)
	for _, hostAccess := range []bool{true, false} {
		port, free := host.Listen(t)
		free()
		m := l.Machine("a", fmt.Sprint(hostAccess))
		m.HostAccess = hostAccess
		forward(m, driverv1.Protocol_PROTOCOL_TCP, port)
		m.CloudInit.UserData = []byte("#!/bin/sh\nnc -ll -p 7000 -e echo from-the-guest &\n")
		l.Launch(m)
		l.AwaitGuest(m)
		check.Eventually(t, "the guest's server", func() (bool, any) {
			conn := check.Must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", port)))(t)
			defer func() { check.OK(t, conn.Close()) }()
			reply, _ := io.ReadAll(conn)
			return string(reply) == "from-the-guest\n", string(reply)
		})
		// 10.0.2.2 is QEMU's name, inside the guest's own network, for the loopback on which this test listens.
		check.Equal(t, l.Shell(m, fmt.Sprintf("timeout 5 nc -w 2 10.0.2.2 %d -e true 2>/dev/null || echo blocked", hostPort)), "blocked")
	}
}

func TestTheAcceleratorIsChosenAndReported(t *testing.T) {
	open := func(accelerator driverv1.Accelerator) *drivertest.Rig {
		options := Options{DataDir: host.Dir(t), Clock: clocktesting.NewFakeClock(time.Now())}
		return drivertest.NewRig(t, opener(t, options, driver.Config{Accelerator: accelerator}))
	}
	emulated := open(driverv1.Accelerator_ACCELERATOR_EMULATION)
	check.Equal(t, emulated.Launch(emulated.Machine("a", "vm")).GetDetails()["accelerator"], "Emulation")

	auto := check.Must(open(driverv1.Accelerator_ACCELERATOR_UNSPECIFIED).Describe(t.Context()))(t).GetHosts()[0]
	_, forcedErr := open(driverv1.Accelerator_ACCELERATOR_KVM).Describe(t.Context())
	if auto.GetAccelerator() == driverv1.Accelerator_ACCELERATOR_KVM {
		check.OK(t, forcedErr)
	} else {
		check.That(t, auto.GetAcceleratorCause() != "", "emulation was chosen without a cause")
		check.Is(t, forcedErr, driver.ErrUnavailable, auto.GetAcceleratorCause())
	}
}

func TestTheSerialLogIsBounded(t *testing.T) {
	l := newLab(t)
	m := l.Machine("a", "vm")
	path := filepath.Join(l.dir, "vms", l.Create(m).GetId(), serialLog)
	check.OK(t, os.WriteFile(path, []byte(strings.Repeat("x", 3*seriallog.KeptBytes)+"end"), 0o600))
	l.clock.Step(roundInterval)
	check.Eventually(t, "the trim", func() (bool, any) {
		blocks := check.Must(os.Stat(path))(t).Sys().(*syscall.Stat_t).Blocks
		return blocks*512 < 2*seriallog.KeptBytes, blocks
	})
	var kept strings.Builder
	check.OK(t, l.Driver.(*Driver).Log(t.Context(), m.GetOwner(), false, &kept))
	check.That(t, kept.String() == strings.Repeat("x", seriallog.KeptBytes-3)+"end", "the log is not its own end")
}
