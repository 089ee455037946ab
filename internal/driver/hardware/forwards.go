package hardware

import (
	"fmt"
	"net/netip"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// FirstUserPort is the lowest that takes no privilege.
	FirstUserPort = 1024
	onlyAtHome    = "only a VM in the home namespace may"
)

// InspectForwards judges those of the NIC at field, which lead from this host. seen is shared by all of m's NICs.
func InspectForwards(c driver.Checker, field string, m *driverv1.Machine, nic *driverv1.Nic, seen map[string]bool) {
	for j, f := range nic.GetForwards() {
		field, host := fmt.Sprintf("%s.forwards[%d]", field, j), HostAddress(f)
		key := fmt.Sprint(f.GetProtocol() == driverv1.Protocol_PROTOCOL_UDP, host)
		c.RefuseIf(!host.IsValid() || !validPort(f.GetGuestPort()), field, "a forward needs an IPv4 address and two ports")
		c.RefuseIf(seen[key], field+".host_port", "the VM forwards this port twice")
		if seen[key] = true; !m.GetHostAccess() && host.IsValid() {
			c.RefuseIf(f.GetHostIp() != "127.0.0.1", field+".host_ip", "%s listen beyond 127.0.0.1", onlyAtHome)
			c.RefuseIf(host.Port() < FirstUserPort, field+".host_port", "%s take a port below %d", onlyAtHome, FirstUserPort)
		}
	}
}

// HostAddress is invalid if the forward's is.
func HostAddress(f *driverv1.PortForward) netip.AddrPort {
	ip, err := netip.ParseAddr(f.GetHostIp())
	if err != nil || !ip.Is4() || !validPort(f.GetHostPort()) {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip, uint16(f.GetHostPort()))
}

func validPort(number uint32) bool { return number > 0 && number < 1<<16 }
