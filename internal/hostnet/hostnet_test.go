package hostnet_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/drover-vm/drover/internal/firewall"
	"github.com/drover-vm/drover/internal/hostnet"
	"github.com/drover-vm/drover/internal/hostnet/port"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

var (
	somePorts = rapid.SampledFrom([]uint16{22, 53, 67, 68, 80, 81, 546})
	someCIDRs = rapid.SampledFrom([]string{"192.0.2.0/24", "192.0.2.2/32", "192.0.2.3/32", "203.0.113.0/24", "0.0.0.0/0", "2001:db8::/64", "2001:db8::3/128"})
	maybeCIDR = rapid.OneOf(rapid.Just(""), someCIDRs)

	policies = rapid.Custom(func(t *rapid.T) *driverv1.NicPolicy {
		policy := &driverv1.NicPolicy{AnySource: rapid.Bool().Draw(t, "any"), DefaultVerdict: driverv1.Verdict(rapid.IntRange(0, 3).Draw(t, "default"))}
		if rapid.IntRange(0, 3).Draw(t, "isolated") == 3 {
			policy.OnlyPeers, policy.DeniedPeers = rapid.SliceOfN(someCIDRs, 0, 3).Draw(t, "only"), rapid.SliceOfN(someCIDRs, 0, 1).Draw(t, "denied")
		}
		policy.Dscp = rapid.Ptr(rapid.Uint32Range(0, 63), true).Draw(t, "dscp")
		for range rapid.IntRange(0, 4).Draw(t, "rules") {
			rule := &driverv1.FirewallRule{
				Verdict: driverv1.Verdict(rapid.IntRange(1, 3).Draw(t, "verdict")), In: rapid.Bool().Draw(t, "in"), Out: rapid.Bool().Draw(t, "out"),
				Protocol: rapid.SampledFrom([]string{"", "tcp", "udp", "icmp"}).Draw(t, "protocol"), Source: maybeCIDR.Draw(t, "source"), Destination: maybeCIDR.Draw(t, "destination"),
			}
			if rule.GetProtocol() != "icmp" && rapid.Bool().Draw(t, "ports") {
				rule.FirstPort = uint32(somePorts.Draw(t, "port"))
				rule.LastPort = rule.GetFirstPort() + rapid.Uint32Range(0, 1).Draw(t, "more")
			}
			policy.Rules = append(policy.Rules, rule)
		}
		return policy
	})
)

func drawMessage(t *rapid.T, from, to *guest) message {
	version := rapid.IntRange(0, 1).Draw(t, "version")
	end := func(g *guest) netip.AddrPort {
		own, stranger := g.Addresses()[version].Addr(), netip.MustParseAddr([]string{"203.0.113.9", "2001:db8:1::9"}[version])
		return netip.AddrPortFrom(rapid.SampledFrom([]netip.Addr{own, own, own, own, stranger}).Draw(t, "address"), somePorts.Draw(t, "port"))
	}
	const syn, ack = 2, 16
	m := rapid.SampledFrom([][]message{
		{{protocol: firewall.TCP, kind: syn}, {protocol: firewall.TCP, kind: syn | ack}, {protocol: firewall.UDP}, {protocol: firewall.ICMP, kind: 8}, {protocol: firewall.ICMP}},
		{
			{protocol: firewall.TCP, kind: syn}, {protocol: firewall.TCP, kind: ack}, {protocol: firewall.UDP}, {protocol: firewall.ICMPv6, kind: 128},
			{protocol: firewall.ICMPv6, kind: 129}, {protocol: firewall.ICMPv6, kind: 134}, {protocol: firewall.ICMPv6, kind: 136},
		},
	}[version]).Draw(t, "message")
	m.source, m.destination = end(from), end(to)
	return m
}

// The two are written apart, so each is a check on the other.
func TestNftablesAndTheGatewayGiveEachPacketTheSameFate(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	check.Seeded(t, 1)
	b := newBench(t)
	var pairs [2][2]*guest
	for i, bridge := range []string{"", "lab0"} {
		for j := range 2 {
			p := portOn(ownNetwork(bridge), 2+j)
			p.Owner.Name += bridge
			pairs[i][j] = b.plug(p)
		}
		pairs[i][0].awaitWire(t, pairs[i][1])
	}
	seen := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		policy := policies.Draw(t, "policy")
		for _, pair := range pairs {
			// Having no firewall in between makes both forget their flows.
			for _, step := range []*driverv1.NicPolicy{nil, policy} {
				pair[0].Nic.Policy = step
				check.OK(t, b.Attach(t.Context(), pair[0].Port))
			}
			pair[1].Nic.Policy = &driverv1.NicPolicy{AnySource: true}
			check.OK(t, b.Attach(t.Context(), pair[1].Port))
		}
		var last message
		for i := range 30 {
			from, m := i%2, last
			if m.source, m.destination = m.destination, m.source; i == 0 || m.protocol != firewall.UDP || rapid.Bool().Draw(t, "new") {
				m = drawMessage(t, pairs[0][from], pairs[0][1-from])
			}
			last = m
			var fates [2][][]byte
			for j, pair := range pairs {
				arrived, returned := pair[from].exchange(t, pair[1-from], m.frame(pair[from].MAC(), pair[1-from].MAC()))
				fates[j] = append(arrived, []byte{byte(len(returned))})
				seen[fmt.Sprint(len(arrived), len(returned))]++
			}
			check.That(t, slices.EqualFunc(fates[0], fates[1], slices.Equal), "%+v from guest %d: the gateway gives %x, and nftables %x", m, from, fates[0], fates[1])
		}
	})
	check.That(t, min(seen["1 0"], seen["0 0"], seen["0 1"]) > 100, "too few packets were passed, dropped or rejected: %v", seen)
}

func TestALimitPassesItsBurstAndNoMore(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	for _, bridge := range []string{"", "lab0"} {
		b := newBench(t)
		limited, other := b.plug(portOn(ownNetwork(bridge), 2)), b.plug(portOn(ownNetwork(bridge), 3))
		limited.awaitWire(t, other)
		count := func(from, to *guest) int {
			arrived, _ := from.exchange(t, to, slices.Repeat([][]byte{datagram(from, to, 1400)}, 200)...)
			return len(arrived)
		}
		for _, c := range []struct {
			policy  *driverv1.NicPolicy
			out, in bool
		}{{nil, false, false}, {&driverv1.NicPolicy{EgressBps: 1000}, true, false}, {&driverv1.NicPolicy{IngressBps: 1000}, false, true}} {
			limited.Nic.Policy = c.policy
			check.OK(t, b.Attach(t.Context(), limited.Port))
			for passed, bites := range map[*int]bool{new(count(limited, other)): c.out, new(count(other, limited)): c.in} {
				check.That(t, bites && *passed > 80 && *passed < 110 || !bites && *passed == 200, "%d of 200 pass with %v on %q", *passed, c.policy, bridge)
			}
		}
	}
}

func TestAGuestIsNoServerAndHidesNothingInARP(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	for _, bridge := range []string{"", "lab0"} {
		b, p := newBench(t), portOn(ownNetwork(bridge), 2)
		p.HostAccess = false
		guest, other := b.plug(p), b.plug(portOn(ownNetwork(bridge), 3))
		guest.awaitWire(t, other)
		for ends, want := range map[[2]string]int{
			{"192.0.2.2:1067", "192.0.2.3:69"}: 1, {"192.0.2.2:1067", "192.0.2.3:68"}: 0, {"[2001:db8::2]:547", "[2001:db8::3]:546"}: 0,
			{"192.0.2.9:1067", "192.0.2.3:69"}: 0, {"192.0.2.2:1067", "169.254.0.9:69"}: 0,
		} {
			m := message{source: netip.MustParseAddrPort(ends[0]), destination: netip.MustParseAddrPort(ends[1]), protocol: firewall.UDP}
			arrived, _ := guest.exchange(t, other, m.frame(guest.MAC(), other.MAC()))
			check.That(t, len(arrived) == want, "%d frames of %v arrive on %q", len(arrived), ends, bridge)
		}
		send := guest.send
		guest.send = func(frame []byte) error { return send(append(frame, make([]byte, 1000)...)) }
		guest.mark(t, other)
		guest.send = send
		arrived, ended := other.hear(guest.MAC(), guest.mark(t, other), time.Minute)
		check.That(t, ended && len(arrived) == 0, "a padded ARP arrives on %q, or the marker does not", bridge)
	}
}

// survey leaves out whether an interface has a carrier, which the kernel works out in its own time.
const survey = `ip -o link | sed -E 's/NO-CARRIER,|,LOWER_UP|state \w+//g'; ip -o addr; nft list ruleset`

func TestWhatIsNotOursStaysAndWhatIsComesBack(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	host.Sh(t, `echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6; ip link add br0 type bridge; ip link add up0 mtu 9000 type veth peer name up1 mtu 9000
		ip link set up0 master br0; ip link set br0 up; ip addr add 203.0.113.1/24 dev br0; ip link add dv0123456789abc type bridge
		nft add table inet theirs; nft add chain inet theirs c; nft add rule inet theirs c tcp dport 1 drop`)
	before, b := host.Sh(t, survey), newBench(t)
	for want, network := range map[string]*driverv1.Network{
		"network.bridge: the host has no bridge br9":                        {Type: port.Bridged, Bridge: "br9"},
		"network.bridge: up1 is not a Linux bridge":                         {Type: port.Bridged, Bridge: "up1"},
		"network.uplink: up0 is part of a bridge":                           {Type: port.External, Uplink: "up0"},
		"network.mtu: dv0123456789abc has the MTU 1500":                     {Type: port.Bridged, Bridge: "dv0123456789abc", Mtu: 9000},
		"network.bridge: the host has an interface br0 that Drover did":     ownNetwork("br0"),
		"network.subnets: 203.0.112.0/23 overlaps the host's route":         {Type: port.HostOnly, Subnets: []string{"203.0.112.0/23"}, Gateways: []string{"203.0.112.1"}},
		"network.type: the host does not route, and Drover does not change": {Type: port.NAT, Bridge: "b", Subnets: []string{"192.0.2.0/24"}, Gateways: []string{"192.0.2.1"}},
	} {
		host.Sh(t, "echo 0 >/proc/sys/net/ipv4/ip_forward")
		refusal := b.Check(portOn(network, 2))[0]
		check.Contains(t, refusal.GetField()+": "+refusal.GetMessage(), want)
	}
	check.Fails(t, b.Attach(t.Context(), portOn(ownNetwork("br0"), 2)), "Drover did not make")
	check.OK(t, b.Detach(t.Context(), portOn(ownNetwork("br0"), 2)))
	check.Equal(t, host.Sh(t, survey), before)

	t.Run("in use", func(t *testing.T) {
		b := &bench{t, b.Host, b.dir}
		bridged, own := &driverv1.Network{Type: port.Bridged, Bridge: "br0"}, ownNetwork("lab0")
		own.Stp, own.ForwardDelaySeconds = true, new(uint32(3))
		one, other := b.plug(portOn(bridged, 2)), b.plug(portOn(bridged, 3))
		b.plug(portOn(own, 4))
		one.awaitWire(t, other)
		check.Contains(t, host.Sh(t, "ip -d link show lab0; ip link show br0"), "stp_state 1", "forward_delay 300", "mtu 9000")

		// Without its rules a guest is cut off, and not exposed.
		for _, damage := range []string{"nft flush ruleset", "for l in $(ip -br link show master br0 | grep -o '^dv[^@]*'); do ip link set $l nomaster; done"} {
			host.Sh(t, "%s", damage)
			check.Equal(t, one.reaches(t, other), false)
			// One NIC's edit brings the host's rules with it, and does not hide what the others lack.
			check.OK(t, b.Attach(t.Context(), one.Port))
			host.Sh(t, "nft list tables inet | grep drover")
			check.OK(t, b.Repair(t.Context()))
			one.awaitWire(t, other)
		}
		host.Sh(t, "nft add table inet theirs; nft add chain inet theirs c; nft add rule inet theirs c tcp dport 1 drop")

		// The third guest has stopped while nobody watched.
		b.Close()
		b.Host = check.Must(hostnet.Open(b.dir))(t)
		check.OK(t, b.Resume(t.Context(), []port.Port{one.Port, other.Port}))
		one.awaitWire(t, other)
		check.Equal(t, strings.Contains(host.Sh(t, "ip link; nft list ruleset"), "lab0"), false)
	})
	check.Equal(t, host.Sh(t, survey), before)
}
