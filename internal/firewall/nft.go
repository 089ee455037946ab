package firewall

import (
	"fmt"
	"net/netip"
	"strings"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Link is where a NIC's rules go. All of its names are made by Drover.
//
// The guest's tap is on no bridge. The rules alone carry packets between it and Inner, which leads to the network, so
// without them the guest is cut off and not exposed. Each direction is judged as it enters a device, where it can be
// rejected, and neither needs the kernel's connection tracking for bridges.
type Link struct {
	// Table is of the family netdev.
	Table, Tap, Inner string
}

// script is input for nft, which applies all of it or none.
type script struct {
	strings.Builder
	Link

	chain string
}

func (s *script) line(format string, args ...any) { fmt.Fprintf(s, format+"\n", args...) }

func (s *script) name(parts ...any) string {
	return s.Tap + "-" + strings.ReplaceAll(strings.TrimSpace(fmt.Sprintln(parts...)), " ", "-")
}

func (s *script) open(chain, hook string) {
	s.chain = chain
	s.line("add chain netdev %s %s %s", s.Table, chain, hook)
}

func (s *script) rule(format string, args ...any) {
	s.line("add rule netdev %s %s %s", s.Table, s.chain, fmt.Sprintf(format, args...))
}

// version is the words for one version of IP.
type version struct {
	v4             bool
	ip, icmp, addr string
}

var versions = []version{{true, "ip", "icmp", "ipv4_addr"}, {false, "ip6", "icmpv6", "ipv6_addr"}}

// clear removes a NIC's chains, and its UDP flows unless they are kept. To add a thing first makes deleting it safe.
func (s *script) clear(keepFlows bool) {
	s.line("add table netdev %s", s.Table)
	for _, part := range []string{"", "peers", "reply", "pass"} {
		for _, d := range []Direction{Out, In} {
			s.line("add chain netdev %[1]s %[2]s; flush chain netdev %[1]s %[2]s; delete chain netdev %[1]s %[2]s", s.Table, s.name(d, part))
		}
	}
	for _, v := range versions {
		s.line("add set netdev %s %s { type %[3]s . inet_service . %[3]s . inet_service; flags dynamic, timeout; timeout %ds; size %d; }",
			s.Table, s.name(v.ip), v.addr, flowSeconds, maxFlows)
		if !keepFlows {
			s.line("delete set netdev %s %s", s.Table, s.name(v.ip))
		}
	}
}

// Chains names those that a NIC cannot do without.
func Chains(link Link) []string {
	s := &script{Link: link}
	return []string{s.name(Out), s.name(In)}
}

// Removal returns the nft script that takes a NIC's rules away.
func Removal(link Link) string {
	s := &script{Link: link}
	s.clear(false)
	return s.String()
}

// Script returns the nft script that replaces a NIC's rules, and touches no other NIC's.
func (p *Policy) Script(link Link) string {
	s := &script{Link: link}
	s.clear(p.hasFirewall())
	for d, devices := range [2][2]string{Out: {link.Tap, link.Inner}, In: {link.Inner, link.Tap}} {
		d := Direction(d)
		p.passChain(s, d, devices[1])
		if p.hasFirewall() {
			p.replyChain(s, d)
		}
		if p.isolated() {
			p.peersChain(s, d)
		}
		s.open(s.name(d), fmt.Sprintf("{ type filter hook ingress device %q priority 0; policy drop; }", devices[0]))
		pass := "goto " + s.name(d, "pass")
		if d == Out {
			p.sourceRules(s)
		}
		if p.baselineRules(s, d, pass); p.isolated() {
			s.rule("jump %s", s.name(d, "peers"))
		}
		if p.hasFirewall() {
			p.firewallRules(s, d, pass)
		} else {
			s.rule("%s", pass)
		}
	}
	return s.String()
}

func (p *Policy) passChain(s *script, d Direction, to string) {
	s.open(s.name(d, "pass"), "")
	if rate := p.bytesPerSecond[d]; rate > 0 {
		s.rule("meta protocol != arp limit rate over %d bytes/second burst %d bytes drop", rate, burstBytes)
	}
	if d == Out && p.dscp >= 0 {
		s.rule("ip dscp set %d", p.dscp)
		s.rule("ip6 dscp set %d", p.dscp)
	}
	s.rule("fwd to %q", to)
}

// outside matches what is in none of the prefixes. Sets are avoided, as nft reads all that exist before any change.
func outside(field string, list prefixes) string {
	var match string
	for _, prefix := range list {
		match += fmt.Sprintf("%s != %s ", field, prefix.Masked())
	}
	return match
}

func (p *Policy) sourceRules(s *script) {
	if p.ownMAC {
		s.rule("ether saddr != %s drop", p.mac)
	}
	if !p.guarded {
		return
	}
	s.rule("arp saddr ether != %s drop", p.mac)
	s.rule("meta protocol ip udp sport %d drop", dhcpServer)
	s.rule("meta protocol ip udp dport %d drop", dhcpClient)
	s.rule("meta protocol ip6 udp dport %d drop", dhcp6Client)
	s.rule("icmpv6 type nd-router-advert drop")
	s.rule("icmpv6 type nd-redirect drop")
	if p.sources4 != nil {
		s.rule("%sdrop", outside("arp saddr ip", p.sources4))
		s.rule("%sdrop", outside("ip saddr", p.sources4))
	}
	if p.sources6 != nil {
		s.rule("%sdrop", outside("ip6 saddr", p.sources6))
		// nft has no name for an advertisement's target.
		own, link := p.sources6[0].Addr().As16(), linkLocal6.Addr().As16()
		s.rule("icmpv6 type nd-neighbor-advert @th,64,128 != 0x%x @th,64,16 != 0x%x drop", own, link[:2])
	}
}

func (p *Policy) baselineRules(s *script, d Direction, pass string) {
	if p.ipOnly() {
		s.rule("ether type != ip ether type != ip6 ether type != arp drop")
	}
	// At this point the length is without Ethernet's header.
	s.rule("meta protocol arp meta length > %d drop", maxARPBytes-ethernetBytes)
	if d == Out && p.bytesPerSecond[Out] > 0 {
		s.rule("meta protocol arp limit rate over %d/second burst %[1]d packets drop", arpsPerSecond)
	}
	s.rule("meta protocol arp %s", pass)
	const discovery = "icmpv6 type 130-143"
	if d == In {
		s.rule("meta protocol ip udp sport %d udp dport %d %s", dhcpServer, dhcpClient, pass)
		s.rule("%s %s", discovery, pass)
	} else {
		s.rule("ip daddr %s udp dport %d %s", everyone4, dhcpServer, pass)
		for _, gateway := range p.gateways.of(true) {
			s.rule("ip daddr %s udp dport %d %s", gateway, dhcpServer, pass)
		}
		for _, prefix := range p.link {
			s.rule("ip6 daddr %s %s %s", prefix, discovery, pass)
		}
		if p.link == nil {
			s.rule("%s %s", discovery, pass)
		}
	}
	side := [...]string{Out: "d", In: "s"}[d]
	for _, v := range versions {
		for _, gateway := range p.gateways.of(v.v4) {
			for _, protocol := range []string{"udp", "tcp"} {
				s.rule("%s %saddr %s %s %[2]sport %[5]d %s", v.ip, side, gateway, protocol, dnsPort, pass)
			}
		}
	}
}

func (p *Policy) peersChain(s *script, d Direction) {
	s.open(s.name(d, "peers"), "")
	for _, v := range versions {
		peer := v.ip + [...]string{Out: " daddr", In: " saddr"}[d]
		for _, prefix := range p.denied.of(v.v4) {
			s.rule("%s %s drop", peer, prefix.Masked())
		}
		for _, prefix := range p.only.of(v.v4) {
			s.rule("%s %s return", peer, prefix.Masked())
		}
	}
	if len(p.only) > 0 {
		s.rule("drop")
	}
}

// matches returns a match for each version and protocol that r is about. Reversed, they are for the replies.
func (r rule) matches(reversed bool) (all []string) {
	source, destination, port := "saddr", "daddr", "dport"
	if reversed {
		source, destination, port = "daddr", "saddr", "sport"
	}
	for _, v := range versions {
		match, possible := "meta protocol "+v.ip, true
		for i, prefix := range []netip.Prefix{r.source, r.destination} {
			if prefix.IsValid() {
				match += fmt.Sprintf(" %s %s %s", v.ip, []string{source, destination}[i], prefix.Masked())
				possible = possible && prefix.Addr().Is4() == v.v4
			}
		}
		switch {
		case !possible:
		case r.protocol == "icmp":
			all = append(all, match+" meta l4proto "+v.icmp)
		case r.first == 0 && r.protocol == "":
			all = append(all, match)
		case r.first == 0:
			all = append(all, match+" meta l4proto "+r.protocol)
		default:
			for _, protocol := range []string{"tcp", "udp"} {
				if r.protocol == "" || r.protocol == protocol {
					all = append(all, fmt.Sprintf("%s %s %s >= %d %[2]s %[3]s <= %[5]d", match, protocol, port, r.first, r.last))
				}
			}
		}
	}
	return all
}

// replyChain passes a packet if the one that it would answer is accepted.
func (p *Policy) replyChain(s *script, d Direction) {
	s.open(s.name(d, "reply"), "")
	for _, r := range append(p.rules[d.reverse()], rule{verdict: p.fallback}) {
		for _, match := range r.matches(true) {
			if r.verdict == Accept {
				s.rule("%s goto %s", match, s.name(d, "pass"))
			} else {
				s.rule("%s return", match)
			}
		}
	}
}

func (p *Policy) firewallRules(s *script, d Direction, pass string) {
	s.rule("ip frag-off & 0x1fff != 0 %s", pass)
	s.rule("frag frag-off != 0 %s", pass)
	if d == In {
		s.rule("icmp type destination-unreachable %s", pass)
		s.rule("icmp type time-exceeded %s", pass)
		s.rule("icmpv6 type 1-4 %s", pass)
	}
	for _, reply := range []string{"tcp flags & (syn|ack) != syn", "icmp type echo-reply", "icmpv6 type echo-reply"} {
		s.rule("%s jump %s", reply, s.name(d, "reply"))
	}
	for _, v := range versions {
		s.rule("%[1]s saddr . udp sport . %[1]s daddr . udp dport @%s %s", v.ip, s.name(v.ip), pass)
	}
	for _, r := range append(p.rules[d], rule{verdict: p.fallback}) {
		for _, match := range r.matches(false) {
			r.act(s, match, pass)
		}
	}
}

func (r rule) act(s *script, match, pass string) {
	ip := strings.Fields(match)[2]
	may := func(protocol string) bool {
		return r.protocol == protocol || r.protocol == "" && (r.first == 0 || strings.Contains(match, protocol))
	}
	switch r.verdict {
	case Accept:
		if may("udp") {
			s.rule("%s update @%s { %[3]s daddr . udp dport . %[3]s saddr . udp sport }", match, s.name(ip), ip)
		}
		s.rule("%s %s", match, pass)
	case Reject:
		if may("tcp") {
			s.rule("%s meta l4proto tcp reject with tcp reset", match)
		}
		s.rule("%s reject with icmpx type admin-prohibited", match)
	case Drop, driverv1.Verdict_VERDICT_UNSPECIFIED:
		s.rule("%s drop", match)
	}
}
