// Package firewall decides which packets a NIC carries: as rules for nftables, and as a filter for frames that pass
// through a program. Both take the steps that docs/networks.md lists, in that order. Of Drover it imports only proto
// and urlguard.
package firewall

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/drover-vm/drover/internal/urlguard"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Direction is that of a packet, as the guest sees it.
type Direction int

// The directions.
const (
	Out Direction = iota
	In
)

func (d Direction) reverse() Direction { return 1 - d }

func (d Direction) String() string { return [...]string{"out", "in"}[d] }

// The verdicts.
const (
	Accept = driverv1.Verdict_VERDICT_ACCEPT
	Drop   = driverv1.Verdict_VERDICT_DROP
	Reject = driverv1.Verdict_VERDICT_REJECT
)

const (
	dhcpServer, dhcpClient, dhcp6Client, dnsPort = 67, 68, 546, 53
	// ARP passes the other rules, so it gets no room for data and, from a guest with a limit, a limit of its own.
	maxARPBytes, arpsPerSecond = 96, 100
	// A UDP reply passes for flowSeconds after the last packet that it could answer, for up to maxFlows at a time.
	flowSeconds, maxFlows = 180, 16384
	// burstBytes lets a limit pass the largest packet that a guest's offloading makes.
	burstBytes = 128 << 10
)

var (
	linkLocal4 = netip.MustParsePrefix("169.254.0.0/16")
	linkLocal6 = netip.MustParsePrefix("fe80::/10")
	multicast6 = netip.MustParsePrefix("ff02::/16")
	everyone4  = netip.MustParsePrefix("255.255.255.255/32")
	nobody4    = netip.MustParsePrefix("0.0.0.0/32")
	nobody6    = netip.MustParsePrefix("::/128")
)

// prefixes is a set of addresses of both versions.
type prefixes []netip.Prefix

func (p prefixes) has(addr netip.Addr) bool {
	return slices.ContainsFunc(p, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}

func (p prefixes) of(v4 bool) prefixes {
	return slices.DeleteFunc(slices.Clone(p), func(prefix netip.Prefix) bool { return prefix.Addr().Is4() != v4 })
}

// Policy is a NIC's, in a form that holds no text.
type Policy struct {
	mac net.HardwareAddr
	// ownMAC holds the guest to its MAC, and guarded to its addresses and to being no DHCP server or router.
	ownMAC, guarded bool
	// sources4 and sources6 are what the guest may send from; nil for anything.
	sources4, sources6 prefixes
	// link is where neighbour discovery may go; nil for anywhere.
	link                   prefixes
	gateways, only, denied prefixes
	rules                  [2][]rule
	// fallback is unspecified if there is no firewall.
	fallback       driverv1.Verdict
	bytesPerSecond [2]uint64
	// dscp is negative for none.
	dscp int
}

type rule struct {
	verdict  driverv1.Verdict
	protocol string
	// source and destination are invalid for any.
	source, destination netip.Prefix
	first, last         uint16
}

// Compile returns the policy of a NIC. A guest without host access always keeps to its MAC, by which the host knows it,
// and away from clouds' metadata services.
func Compile(nic *driverv1.Nic, hostAccess bool) (*Policy, error) {
	given := nic.GetPolicy()
	mac, err := net.ParseMAC(nic.GetMac())
	parse := func(texts ...string) (all prefixes) {
		for _, text := range texts {
			prefix, parseErr := netip.ParsePrefix(text)
			if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
				prefix, parseErr = addr.Prefix(addr.BitLen())
			}
			if text != "" {
				err = errors.Join(err, parseErr)
			}
			all = append(all, prefix)
		}
		return all
	}
	p := &Policy{
		mac: mac, guarded: !given.GetAnySource(), ownMAC: !given.GetAnySource() || !hostAccess, fallback: given.GetDefaultVerdict(), dscp: -1,
		gateways: parse(nic.GetNetwork().GetGateways()...), only: parse(given.GetOnlyPeers()...), denied: parse(given.GetDeniedPeers()...),
		bytesPerSecond: [2]uint64{Out: given.GetEgressBps() / 8, In: given.GetIngressBps() / 8},
	}
	for _, own := range parse(nic.GetIp().GetAddresses()...) {
		if addr := own.Addr(); p.guarded && addr.Is4() {
			p.sources4 = append(p.sources4, netip.PrefixFrom(addr, 32), nobody4)
		} else if p.guarded {
			p.sources6 = append(p.sources6, netip.PrefixFrom(addr, 128), nobody6, linkLocal6)
		}
	}
	// On a network that Drover makes, nobody else gives addresses of the other version.
	if len(p.gateways) > 0 && len(p.sources4)+len(p.sources6) > 0 {
		p.sources4, p.sources6 = append(p.sources4, nobody4), append(p.sources6, nobody6, linkLocal6)
	}
	if !hostAccess {
		p.denied = append(p.denied, linkLocal4)
		for _, service := range urlguard.MetadataServices {
			p.denied = append(p.denied, netip.PrefixFrom(service, service.BitLen()))
		}
	}
	if subnets := parse(nic.GetNetwork().GetSubnets()...).of(false); len(subnets)+len(p.gateways) > 0 {
		p.link = append(prefixes{linkLocal6, multicast6}, subnets...)
	}
	for _, r := range given.GetRules() {
		ends := parse(r.GetSource(), r.GetDestination())
		if !slices.Contains([]string{"", "tcp", "udp", "icmp"}, r.GetProtocol()) || r.GetFirstPort() > r.GetLastPort() || r.GetLastPort() >= 1<<16 {
			err = errors.Join(err, fmt.Errorf("a rule has the protocol %q and the ports %d to %d", r.GetProtocol(), r.GetFirstPort(), r.GetLastPort()))
		}
		for direction, applies := range [2]bool{Out: r.GetOut(), In: r.GetIn()} {
			if applies {
				p.rules[direction] = append(p.rules[direction],
					rule{r.GetVerdict(), r.GetProtocol(), ends[0], ends[1], uint16(r.GetFirstPort()), uint16(r.GetLastPort())})
			}
		}
	}
	// A priority is sent as the class selector of that number, which queues and switches order packets by.
	if given != nil && given.Dscp != nil {
		p.dscp = int(given.GetDscp() & 63)
	} else if given != nil && given.Priority != nil {
		p.dscp = int(given.GetPriority() & 7 << 3)
	}
	return p, err
}

// DSCP is what the guest's packets are marked with; zero if they keep their own.
func (p *Policy) DSCP() int { return max(p.dscp, 0) }

// Confined says that the guest may not reach just anything, so no name is looked up outside for it either.
func (p *Policy) Confined() bool { return len(p.only) > 0 }

func (p *Policy) hasFirewall() bool { return p.fallback != driverv1.Verdict_VERDICT_UNSPECIFIED }

// ipOnly says that frames which cannot be judged, such as tagged ones, must not pass.
func (p *Policy) ipOnly() bool { return p.guarded || p.hasFirewall() || p.isolated() }

func (p *Policy) isolated() bool { return len(p.only)+len(p.denied) > 0 }
