package kernel

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-vm/drover/internal/firewall"
	"github.com/drover-vm/drover/internal/hostnet/port"
)

// rules is what one port asks of the host's own traffic. Each field is whole lines for nft, and the ports of a segment
// ask for the same.
type rules struct {
	// These are the steps of the input hook,
	tunnel, services, closed string
	// those of forwarding,
	into, outOf string
	// and the rest.
	masquerade, walled string
}

// witness is an empty chain. A script that flushes it fails if the table is gone.
const witness = "present"

func dropTable(family, name string) string {
	return fmt.Sprintf("add table %[1]s %[2]s; delete table %[1]s %[2]s\n", family, name)
}

func (h *Host) rulesOf(p port.Port) (r rules) {
	line := func(to *string, format string, args ...any) { *to += fmt.Sprintf(format+"\n", args...) }
	bridge, kind := h.Bridge(p), p.Network().GetType()
	if !p.HostAccess {
		r.walled = fmt.Sprintf("add element inet %s walled { %s }\n", h.table(), p.MAC())
	}
	if !p.Managed() {
		return r
	}
	if wg := h.name(wireGuardLink, p.Segment()); p.Network().GetTunnel() != nil {
		// The kernel takes VXLAN in on every interface.
		ours := fmt.Sprintf("udp dport %d @th,96,24 %d", vxlanPort, vni(p))
		line(&r.tunnel, "iifname %[1]q %[2]s accept\n%[2]s drop\niifname %[1]q drop", wg, ours)
		line(&r.into, "iifname %q drop", wg)
	}
	line(&r.services, "iifname %q udp dport 67 accept", bridge)
	line(&r.into, "iifname %[1]q oifname %[1]q accept", bridge)
	for _, gateway := range p.Gateways() {
		ip, icmp := "ip6", "icmpv6"
		if gateway.Addr().Is4() {
			ip, icmp = "ip", "icmp"
		}
		for _, service := range []string{"udp dport 53", "tcp dport 53", icmp + " type echo-request"} {
			line(&r.services, "iifname %q %s daddr %s %s accept", bridge, ip, gateway.Addr(), service)
		}
		if kind == port.NAT {
			line(&r.outOf, "iifname %q %s saddr %s accept", bridge, ip, gateway.Masked())
			line(&r.masquerade, "%s saddr %s oifname != %q masquerade", ip, gateway.Masked(), bridge)
		}
	}
	switch kind {
	case port.NAT:
		line(&r.into, "oifname %q ct state established,related accept", bridge)
	case port.Isolated:
		line(&r.closed, "iifname %q reject with icmpx type admin-prohibited", bridge)
	default:
	}
	line(&r.into, "oifname %q reject with icmpx type admin-prohibited", bridge)
	line(&r.outOf, "iifname %q reject with icmpx type admin-prohibited", bridge)
	return r
}

// hostRules returns the script that replaces the table for what reaches the host or is routed by it. Its rules speak
// only of our bridges, and of the MACs of guests that have no host access. An accept here ends no other table's say.
func (h *Host) hostRules() string {
	all := map[rules]bool{}
	for _, p := range h.ports {
		all[h.rulesOf(p)] = true
	}
	step := func(of func(rules) string) string {
		lines := map[string]bool{}
		for r := range all {
			lines[of(r)] = true
		}
		return strings.Join(slices.Sorted(maps.Keys(lines)), "")
	}
	const walled = "ether saddr @walled "
	chain := func(hook, kind string, steps ...string) string {
		return fmt.Sprintf("chain %[1]s {\ntype %[2]s hook %[1]s priority 0;\n%[3]s}\n", hook, kind, strings.Join(steps, ""))
	}
	return dropTable("inet", h.table()) + "table inet " + h.table() + " {\nset walled { type ether_addr; }\nchain " + witness + " {\n}\n" +
		chain("input", "filter", step(func(r rules) string { return r.tunnel }),
			"ct direction reply accept\nicmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept\n",
			step(func(r rules) string { return r.services }), step(func(r rules) string { return r.closed }),
			walled+"reject with icmpx type admin-prohibited\n") +
		chain("forward", "filter", walled+"ct status dnat drop\n", step(func(r rules) string { return r.into }), step(func(r rules) string { return r.outOf })) +
		chain("postrouting", "nat", step(func(r rules) string { return r.masquerade })) +
		"}\n" + step(func(r rules) string { return r.walled })
}

// Plan returns the rules for a port that Inspect has passed and, if it is in the kernel, what its interfaces depend on.
func Plan(p port.Port) string {
	h := New("")
	h.ports[h.Tap(p)] = p
	policy, _ := firewall.Compile(p.Nic, p.HostAccess)
	plan, n := policy.Script(h.ruleLink(p))+h.hostRules()+fmt.Sprintln(p.MTU()), p.Network()
	if p.InKernel() {
		plan += fmt.Sprintln(h.Bridge(p), n.GetUplink(), n.GetVlan(), n.GetTunnel().GetHosts(), string(n.GetTunnel().GetSecret()))
	}
	if p.InKernel() && p.Managed() {
		plan += fmt.Sprintln(spanningTree(p))
	}
	return plan
}
