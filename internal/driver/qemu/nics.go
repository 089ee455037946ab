package qemu

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/hostnet/netd"
	"github.com/drover-vm/drover/internal/hostnet/port"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	virtioNIC = "virtio-net-pci"
	// networkDir is netd's, in the Provider's.
	networkDir = "network"
)

var nicModels = map[string]string{
	"virtio": virtioNIC, "e1000": "e1000", "e1000e": "e1000e", "rtl8139": "rtl8139", "pcnet": "pcnet", "ne2k_pci": "ne2k_pci",
}

func nicModel(m *driverv1.Machine, nic *driverv1.Nic) string {
	if nic.GetModel() == "" && driver.Emulated(m) {
		return "e1000e"
	}
	return nicModels[cmp.Or(nic.GetModel(), "virtio")]
}

// usesSlirp says that a NIC is on QEMU's own user-mode network, which needs no other process and reaches the host's
// loopback.
func usesSlirp(m *driverv1.Machine, nic *driverv1.Nic) bool {
	return nic.GetNetwork() == nil && m.GetHostAccess() && len(nic.GetIp().GetAddresses()) == 0
}

// portOf returns how a NIC that does not use slirp is plugged in. slot is its root port. On the default network it has
// a gateway to itself, with the addresses that slirp would give.
func portOf(m *driverv1.Machine, nic *driverv1.Nic, slot int, restrict bool) port.Port {
	p := port.Port{Owner: m.GetOwner(), HostAccess: m.GetHostAccess(), Nic: proto.CloneOf(nic)}
	nic = p.Nic
	if nic.GetNetwork() == nil {
		nic.Ip = cmp.Or(nic.GetIp(), &driverv1.IpConfig{})
		if len(p.Addresses()) == 0 {
			nic.Ip.Addresses = []string{fmt.Sprintf("10.0.%d.15/24", 2+slot)}
			nic.Ip.Routes = []*driverv1.Route{{Destination: "0.0.0.0/0", Gateway: fmt.Sprintf("10.0.%d.2", 2+slot)}}
		}
		own := p.Addresses()[0]
		gateway := own.Masked().Addr().Next()
		if gateway == own.Addr() {
			gateway = gateway.Next()
		}
		// The colon is in no named network's name.
		nic.Network = &driverv1.Network{Name: "default:" + p.ID(), Type: port.NAT, Subnets: []string{own.Masked().String()}, Gateways: []string{gateway.String()}}
		if routes := nic.GetIp().GetRoutes(); len(routes) > 0 {
			nic.Network.Gateways = []string{routes[0].GetGateway()}
		}
		if len(nic.GetIp().GetDnsServers()) == 0 {
			nic.Ip.DnsServers = nic.GetNetwork().GetGateways()
		}
		// The guest is alone there, and has nobody to pass for.
		nic.Policy = &driverv1.NicPolicy{AnySource: true}
	}
	if restrict && nic.GetNetwork().GetType() == port.NAT {
		nic.Network.Type = port.Isolated
	}
	if nic.GetTuning() != nil && (!p.InKernel() || nicModel(m, nic) != virtioNIC) {
		nic.Tuning.Queues = 0
	}
	return p
}

// portsOf returns those of the NICs that do not use slirp.
func portsOf(m *driverv1.Machine, slots map[string]int, restrict bool) (ports []port.Port) {
	for _, nic := range m.GetNics() {
		if !usesSlirp(m, nic) {
			ports = append(ports, portOf(m, nic, slots[nicKey(nic)], restrict))
		}
	}
	return ports
}

func (l launch) nics(c *commandLine) {
	for i := range l.Machine.GetNics() {
		netdev, device := l.nic(i)
		c.add("-netdev", strings.Join(keyValues("", netdev), ","))
		c.json("-device", device)
	}
}

// keyValues is for an option that takes no JSON before QEMU 7.2. No value may be a user's text.
func keyValues(prefix string, options object) (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(options)) {
		switch value := options[key].(type) {
		case object:
			pairs = append(pairs, keyValues(key+".", value)...)
		case []object:
			for _, item := range value {
				pairs = append(pairs, fmt.Sprintf("%s=%s", key, item["str"]))
			}
		default:
			pairs = append(pairs, fmt.Sprintf("%s%s=%v", prefix, key, value))
		}
	}
	return pairs
}

// nic returns NIC i's two halves, as the command line and the monitor both take them.
func (l launch) nic(i int) (netdev, device object) {
	m, nic := l.Machine.Machine, l.Machine.GetNics()[i]
	slot, tuning := l.Ports[nicKey(nic)], nic.GetTuning()
	netdev = object{"id": netID(slot)}
	device = l.bootable(object{"driver": nicModel(m, nic), "id": nicID(slot), "netdev": netID(slot), "mac": nic.GetMac(), "bus": portID(slot)},
		driverv1.BootDevice_BOOT_DEVICE_NETWORK, i)
	if device["bootindex"] == nil {
		device["romfile"] = ""
	}
	virtio := device["driver"] == virtioNIC
	switch p := portOf(m, nic, slot, l.restrictNetwork); {
	case usesSlirp(m, nic):
		l.slirp(netdev, nic, slot)
	case p.InKernel():
		netdev["type"], netdev["ifname"], netdev["script"], netdev["downscript"] = "tap", l.tap(p), "no", "no"
		// A way to transmit is a matter for QEMU's own code.
		netdev["vhost"] = l.vhost && virtio && tuning.GetTxMode() == ""
		if queues := p.Nic.GetTuning().GetQueues(); queues > 1 {
			netdev["queues"], device["mq"], device["vectors"] = queues, true, 2*queues+2
		}
	default:
		socket := func(name string) object {
			return object{"type": "unix", "path": path.Join("..", "..", networkDir, name)}
		}
		local, remote := netd.Sockets(p)
		netdev["type"], netdev["local"], netdev["remote"] = "dgram", socket(local), socket(remote)
	}
	if virtio {
		tuneVirtio(device, nic)
	}
	return netdev, device
}

func (l launch) slirp(netdev object, nic *driverv1.Nic, slot int) {
	netdev["type"], netdev["ipv4"], netdev["ipv6"], netdev["restrict"] = "user", true, false, l.restrictNetwork
	netdev["net"] = fmt.Sprintf("10.0.%d.0/24", 2+slot)
	var forwards []object
	for _, f := range nic.GetForwards() {
		forwards = append(forwards, object{"str": fmt.Sprintf("%s:%s-:%d", network(f), hardware.HostAddress(f), f.GetGuestPort())})
	}
	if len(forwards) > 0 {
		netdev["hostfwd"] = forwards
	}
}

func tuneVirtio(device object, nic *driverv1.Nic) {
	if mtu := nic.GetNetwork().GetMtu(); mtu > 0 && mtu != 1500 {
		device["host_mtu"] = mtu
	}
	tuning := cmp.Or(nic.GetTuning(), &driverv1.NicTuning{})
	if mode := tuning.GetTxMode(); mode != "" {
		device["tx"] = txModes[mode]
	}
	if tuning.IoEventFd != nil {
		device["ioeventfd"] = tuning.GetIoEventFd()
	}
	if tuning.EventIdx != nil {
		device["event_idx"] = tuning.GetEventIdx()
	}
}

var txModes = map[string]string{"iothread": "bh", "timer": "timer"}

func network(f *driverv1.PortForward) string {
	if f.GetProtocol() == driverv1.Protocol_PROTOCOL_UDP {
		return "udp"
	}
	return "tcp"
}

func netID(slot int) string { return "net" + strconv.Itoa(slot) }

func nicID(slot int) string { return "nic" + strconv.Itoa(slot) }
