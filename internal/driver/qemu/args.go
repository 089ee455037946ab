package qemu

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// PCI slots on the root bus. Guests name their devices after these, so they are part of the stored format.
// The seed comes last, so that data disks are vdb, vdc and so on.
const (
	slotBootDisk  = 0x02
	slotSerial    = 0x03
	slotRandom    = 0x04
	slotFirstPort = 0x08
	slotSeedPort  = 0x1d

	portsPerSlot = 8
	maxPorts     = 32
	// maxSerial is the length of a virtio disk's serial number.
	maxSerial = 20
)

// sockets are handed to QEMU already listening, as descriptors 3, 4 and 5. So each can be dialled from the moment
// that the process exists until it ends, and their paths may be of any length.
var sockets = []string{monitorSocket, agentSocket, serialSocket}

// launch is all that a command line depends on.
type launch struct {
	*record

	kvm, restrictNetwork bool
	// tops gives the name of each volume's writable layer.
	tops map[string]string
}

// commandLine collects arguments. Users' text goes in only as a JSON string or escaped; paths are relative to the
// VM's directory and made of our own IDs.
type commandLine []string

type object map[string]any

func (c *commandLine) add(args ...string) { *c = append(*c, args...) }

func (c *commandLine) json(option string, value object) {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	c.add(option, string(text))
}

// args returns QEMU's arguments for a Machine that Check has passed.
func (l launch) args() []string {
	var c commandLine
	l.platform(&c)
	l.channels(&c)
	l.rootPorts(&c)
	l.disks(&c)
	l.nics(&c)
	return c
}

func (l launch) platform(c *commandLine) {
	m := l.Machine
	// The best CPU that the accelerator has: current distributions refuse QEMU's default. Five-level paging only
	// slows emulation, and nested virtualization is for those who ask.
	accel, cpu := "tcg", "max,la57=off,svm=off"
	if l.kvm {
		accel, cpu = "kvm", "host,vmx=off,svm=off"
	}
	c.add("-name", "guest="+strings.ReplaceAll(m.GetDisplayName(), ",", ",,"),
		"-uuid", uuid.MustParse(driver.Derive(m.GetOwner(), "smbios")).String(),
		"-machine", l.MachineType+",sata=off,smbus=off,usb=off,vmport=off,dump-guest-core=off",
		"-accel", accel, "-cpu", cpu,
		"-smp", fmt.Sprintf("%[1]d,sockets=1,cores=%[1]d,threads=1", m.GetCpus()),
		"-m", fmt.Sprintf("%dM", m.GetMemoryMib()),
		"-nodefaults", "-no-user-config", "-display", "none",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-pidfile", pidFile)
	c.json("-device", object{"driver": "virtio-rng-pci", "addr": address(slotRandom, 0)})
}

func (launch) channels(c *commandLine) {
	c.add("-chardev", "socket,id=monitor,fd=3,server=on,wait=off", "-mon", "chardev=monitor,mode=control",
		"-chardev", "socket,id=agent,fd=4,server=on,wait=off",
		"-chardev", "socket,id=serial,fd=5,server=on,wait=off,logappend=on,logfile="+serialLog, "-serial", "chardev:serial")
	c.json("-device", object{"driver": "virtio-serial-pci", "addr": address(slotSerial, 0)})
	c.json("-device", object{"driver": "virtserialport", "id": "agent", "chardev": "agent", "name": "org.qemu.guest_agent.0"})
}

func (l launch) rootPorts(c *commandLine) {
	add := func(id string, chassis, slot, function int) {
		// Devices behind a port need no I/O space, which would run out after a dozen ports.
		c.json("-device", object{
			"driver": "pcie-root-port", "id": id, "chassis": chassis, "addr": address(slot, function),
			"multifunction": function == 0, "io-reserve": 0,
		})
	}
	count := 0
	for _, port := range l.Ports {
		count = max(count, port+1)
	}
	for port := range count {
		add(portID(port), port+1, slotFirstPort+port/portsPerSlot, port%portsPerSlot)
	}
	add("seed-port", maxPorts+1, slotSeedPort, 0)
}

func (l launch) disks(c *commandLine) {
	for i, disk := range l.Machine.GetDisks() {
		node := "disk" + strconv.Itoa(i)
		c.json("-blockdev", object{
			"driver": "qcow2", "node-name": node, "discard": "unmap",
			"file": object{"driver": "file", "filename": path.Join("../../volumes", disk.GetId(), l.tops[disk.GetId()])},
		})
		device := object{"driver": "virtio-blk-pci", "drive": node}
		if i == 0 {
			device["addr"], device["bootindex"] = address(slotBootDisk, 0), 1
		} else {
			device["bus"], device["serial"] = portID(l.Ports[diskKey(disk)]), serial(disk)
		}
		c.json("-device", device)
	}
	c.json("-blockdev", object{"driver": "raw", "node-name": "seed", "read-only": true, "file": object{"driver": "file", "filename": seedFile}})
	c.json("-device", object{"driver": "virtio-blk-pci", "drive": "seed", "bus": "seed-port"})
}

// serial is the disk's name or, if that is too long, its start and enough of the ID to keep two disks apart.
func serial(disk *driverv1.Volume) string {
	if name := disk.GetName(); len(name) > maxSerial {
		return fmt.Sprintf("%.13s-%.6s", name, disk.GetId())
	}
	return disk.GetName()
}

func (l launch) nics(c *commandLine) {
	for _, nic := range l.Machine.GetNics() {
		port := l.Ports[nicKey(nic)]
		id := "net" + strconv.Itoa(port)
		netdev := fmt.Sprintf("user,id=%s,ipv4=on,ipv6=off,net=10.0.%d.0/24", id, 2+port)
		if l.restrictNetwork || !l.Machine.GetHostAccess() {
			netdev += ",restrict=on"
		}
		for _, f := range nic.GetForwards() {
			netdev += fmt.Sprintf(",hostfwd=%s:%s-:%d", network(f), hostAddress(f), f.GetGuestPort())
		}
		c.add("-netdev", netdev)
		c.json("-device", object{"driver": "virtio-net-pci", "netdev": id, "mac": nic.GetMac(), "bus": portID(port), "romfile": ""})
	}
}

func network(f *driverv1.PortForward) string {
	if f.GetProtocol() == driverv1.Protocol_PROTOCOL_UDP {
		return "udp"
	}
	return "tcp"
}

// hostAddress is invalid if the forward's is.
func hostAddress(f *driverv1.PortForward) netip.AddrPort {
	ip, err := netip.ParseAddr(f.GetHostIp())
	if err != nil || !ip.Is4() || !validPort(f.GetHostPort()) {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip, uint16(f.GetHostPort()))
}

func validPort(port uint32) bool { return port > 0 && port < 1<<16 }

func portID(port int) string { return "port" + strconv.Itoa(port) }

func address(slot, function int) string { return fmt.Sprintf("%02x.%d", slot, function) }
