package kernel

import (
	"bytes"
	"fmt"
	"os"
	"regexp"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/drover-vm/drover/internal/hostnet/port"
)

// minForwardDelay is the least, in seconds, that Linux allows with STP.
const minForwardDelay = 2

// Finding is a field of a Network that the host cannot honour as it is now.
type Finding struct{ Field, Message string }

func found(field, format string, args ...any) []Finding {
	return []Finding{{field, fmt.Sprintf(format, args...)}}
}

var linkName = regexp.MustCompile(`^\w[\w.-]{0,14}$`)

// ValidName says whether an interface's name is one that needs no quoting anywhere.
func ValidName(name string) bool { return linkName.MatchString(name) }

// Privileged says whether this process, and the programs that it starts, may change the host's network.
func Privileged() bool {
	var sets [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) != nil || sets[0].Effective&(1<<unix.CAP_NET_ADMIN) == 0 {
		return false
	}
	ambient, _ := unix.PrctlRetInt(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_IS_SET, unix.CAP_NET_ADMIN, 0, 0)
	return os.Geteuid() == 0 || ambient == 1
}

// Check says what stands in the way of Attach, and changes nothing.
func (h *Host) Check(p port.Port) []Finding {
	if !Privileged() {
		return found("type", "this network needs the capability CAP_NET_ADMIN, which Drover lacks; run it as root, "+
			"or use a nat or isolated network without a bridge or encryption")
	}
	if _, err := nft.Path(); err != nil {
		return found("type", "%v", err)
	}
	if !p.Managed() {
		return h.checkHostLink(p)
	}
	if bridge, err := netlink.LinkByName(h.Bridge(p)); err == nil && bridge.Attrs().Alias == h.alias(p.Segment()) {
		return nil
	}
	if p.Network().GetTunnel() != nil {
		if _, err := netlink.GenlFamilyGet("wireguard"); err != nil {
			return found("tunnel", "the host's kernel has no WireGuard")
		}
		if _, _, err := ends(p); err != nil {
			return found("tunnel", "%v", err)
		}
	}
	return h.checkOwnBridge(p)
}

func (h *Host) checkHostLink(p port.Port) []Finding {
	field, name := "bridge", p.Network().GetBridge()
	if p.Network().GetType() == port.External {
		field, name = "uplink", p.Network().GetUplink()
	}
	switch link, err := netlink.LinkByName(name); {
	case err != nil:
		return found(field, "the host has no %s %s; create it, or name another", field, name)
	case h.owns(link):
		return found(field, "%s belongs to another network; put the VM on that one", name)
	case field == "bridge" && link.Type() != "bridge":
		return found(field, "%s is not a Linux bridge; to use it as it is, make the network external and name it as the uplink", name)
	case field == "uplink" && link.Attrs().MasterIndex != 0:
		return found(field, "%s is part of a bridge or bond; name that instead", name)
	case link.Attrs().MTU < p.MTU():
		return found("mtu", "%s has the MTU %d, and Drover does not change it", name, link.Attrs().MTU)
	}
	return nil
}

// checkOwnBridge is about a bridge that is still to be made.
func (h *Host) checkOwnBridge(p port.Port) []Finding {
	const inUse = "another network, or this one as it was before an edit; stop the VMs on it, or choose another"
	if link, err := netlink.LinkByName(h.Bridge(p)); err == nil && h.owns(link) && link.Attrs().Alias != "" {
		return found("bridge", "the bridge %s serves %s", h.Bridge(p), inUse)
	} else if err == nil && !h.owns(link) {
		return found("bridge", "the host has an interface %s that Drover did not make; choose another name, or make the network bridged", h.Bridge(p))
	}
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_ALL)
	for _, gateway := range p.Gateways() {
		for _, route := range routes {
			if route.Dst == nil {
				continue
			}
			// A wider route through a router, such as a VPN's to all of 10/8, leaves room for ours.
			taken, _ := netipx.FromStdIPNet(route.Dst)
			if !taken.Overlaps(gateway) || taken.Bits() < gateway.Bits() && (route.Gw != nil || taken.Bits() < 8) {
				continue
			}
			if link, err := netlink.LinkByIndex(route.LinkIndex); err == nil && h.owns(link) {
				return found("subnets", "%s overlaps %s of %s", gateway.Masked(), taken, inUse)
			}
			return found("subnets", "%s overlaps the host's route to %s; choose another subnet", gateway.Masked(), taken)
		}
		setting := map[bool]string{true: "ipv4/ip_forward", false: "ipv6/conf/all/forwarding"}[gateway.Addr().Is4()]
		if on, _ := os.ReadFile("/proc/sys/net/" + setting); p.Network().GetType() == port.NAT && !bytes.HasPrefix(on, []byte("1")) {
			return found("type", "the host does not route, and Drover does not change that; run: sysctl -w net/%s=1", setting)
		}
	}
	return nil
}
