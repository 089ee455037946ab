package wiring

import (
	"bytes"
	"cmp"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/firewall"
	"github.com/drover-vm/drover/internal/hostnet/kernel"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

var (
	models = []string{"virtio", "vmxnet3", "e1000", "e1000e", "rtl8139", "pcnet", "ne2k_pci"}
	// These are what libvirt takes in a filter's parameters, and dnsmasq in a name.
	parameterName, parameterValue = regexp.MustCompile(`^\w+$`), regexp.MustCompile(`^[\w.:]+$`)
	hostName                      = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*$`)
	// unrouted are the ranges that hide nothing on the Internet from a host that has them.
	unrouted = parseAll(netip.ParsePrefix, []string{
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "198.18.0.0/15",
		"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "fc00::/7", "2001:db8::/32",
	})
)

// Inspect finds what no libvirt can do for the NIC at field. guestConfig is cloud-init's network configuration.
func (p Port) Inspect(c driver.Checker, field string, guestConfig []byte) {
	nic, at := p.Nic, field+"."
	c.RefuseIf(!slices.Contains(models, p.Model), at+"model", "QEMU has no such NIC")
	c.RefuseIf(len(nic.GetForwards()) > 0, at+"forwards", "libvirt forwards no ports; use drover port-forward, or a bridged network")
	c.HintIf(nic.GetPciSlot() > 0, at+"pci_slot", "libvirt chooses the slot, and keeps it")
	c.HintIf(nic.GetTuning().GetQueues() > 1 && p.Model != "virtio", at+"tuning.queues", "only a virtio NIC has more than one")
	hardware.InspectTuning(c, field, nic.GetTuning(), p.Model == "virtio")
	c.RefuseIf(len(p.Addresses()) != len(nic.GetIp().GetAddresses()), at+"ip.addresses", "each must be an address with its prefix length")
	c.RefuseIf(len(nic.GetIp().GetDhcpOptions()) > 0, at+"ip.dhcp_options", "libvirt's DHCP server takes no further options")
	c.RefuseIf(nic.GetNetwork() == nil && nic.GetPolicy() != nil, at+"policy", "only a named network has one")
	if nic.GetNetwork() != nil {
		p.inspectNetwork(c, at+"network.")
	}
	if p.Made() {
		p.inspectMade(c, at+"network.")
		p.inspectGuest(c, at+"ip.", guestConfig)
	}
	p.InspectPolicy(c, at)
}

func (p Port) trustsNetwork() bool {
	namespace, _, _ := strings.Cut(p.network().GetName(), "/")
	return p.Config.Trusts(namespace, p.network().GetHostAccess())
}

const onlyTrusted = "only a network in the Provider's or the home namespace may"

func (p Port) inspectNetwork(c driver.Checker, at string) {
	n := p.network()
	direct := n.GetExisting() == "" && n.GetType() == external
	c.RefuseIf(n.GetExisting() == "" && (n.GetType() < bridged || n.GetType() > external), at+"type", "the type is not known")
	c.RefuseIf(n.GetTunnel() != nil, at+"tunnel", "libvirt does not encrypt a network; do that on the host, and name its bridge")
	c.RefuseIf(n.GetPortGroup() != nil, at+"port_group", "only vSphere has port groups")
	c.RefuseIf(strings.HasPrefix(n.GetExisting(), Prefix), at+"existing", "Drover made that network; join it through its VMNetworkAttachment")
	c.RefuseIf(n.GetExisting() == "" && n.GetType() == bridged && n.GetBridge() == "", at+"bridge",
		"a bridged network needs the name of a libvirt network or of a bridge on the host; give one, or another type such as nat")
	c.RefuseIf(direct && n.GetBridge() != "", at+"bridge", "an external network is on its uplink, and has no bridge")
	c.RefuseIf(direct != (n.GetUplink() != ""), at+"uplink", "an external network needs one, and no other has one")
	c.RefuseIf(direct && !p.trustsNetwork(), at+"uplink", "%s use an interface of the host", onlyTrusted)
	for _, link := range [][2]string{{"bridge", n.GetBridge()}, {"uplink", n.GetUplink()}} {
		c.RefuseIf(link[1] != "" && !kernel.ValidName(link[1]), at+link[0], "%q is not the name of an interface: up to 15 letters, digits, dots and hyphens", link[1])
		c.RefuseIf(strings.HasPrefix(link[1], bridgePrefix), at+link[0], "names that start with %s are those of Drover's own bridges", bridgePrefix)
	}
	c.RefuseIf(n.GetVlan() > 0 && (p.Made() || direct), at+"vlan", "libvirt tags frames only on a bridge of the host; name the host's VLAN interface or its bridge")
	c.RefuseIf(n.GetVlan() > 0 && !p.Made() && !direct && !p.trustsNetwork(), at+"vlan", "%s choose a VLAN", onlyTrusted)
	c.HintIf(direct && p.setsMTU(), at+"mtu", "the uplink decides")
	const notOurs = "the bridge is the host's, and Drover does not change it"
	c.HintIf(n.GetStp() && !p.Made(), at+"stp", notOurs)
	c.HintIf(n.GetForwardDelaySeconds() > 0 && !p.Made(), at+"forward_delay_seconds", notOurs)
	c.RefuseIf(p.Restrict && p.NetworkName() == "", at+"type", "%s", Restricted)
}

// Restricted is why a network that leads out is refused.
const Restricted = "Drover runs with --restrict-network, which leaves guests no way out; use a nat or isolated network, or a libvirt network that forwards nothing"

func (p Port) inspectMade(c driver.Checker, at string) {
	n, subnets := p.network(), p.subnets()
	c.RefuseIf(n.GetType() == hostOnly && !p.trustsNetwork(), at+"type", "%s reach the host; make it nat or isolated", onlyTrusted)
	c.RefuseIf(n.GetType() == hostOnly && p.Restrict, at+"type", "%s", Restricted)
	c.RefuseIf(n.GetBridge() != "" && !p.trustsNetwork(), at+"bridge", "%s name a bridge to make", onlyTrusted)
	c.RefuseIf(len(p.gateways()) == 0 || len(p.gateways()) != len(n.GetGateways()) ||
		slices.ContainsFunc(p.gateways(), func(gateway netip.Addr) bool { return !p.subnetOf(gateway).IsValid() }),
		at+"subnets", "the network needs a subnet, with a gateway in it")
	c.RefuseIf(!hostName.MatchString(p.domainName()) || !hostName.MatchString(p.Owner.GetName()+"."+p.Owner.GetNamespace()), at+"name",
		"the network's and the VM's names must be fit for DNS")
	c.HintIf(n.GetForwardDelaySeconds() > 0 && !n.GetStp(), at+"forward_delay_seconds", "without STP a port forwards at once")
	for _, subnet := range subnets {
		private := slices.ContainsFunc(unrouted, func(r netip.Prefix) bool { return r.Contains(subnet.Addr()) && r.Bits() <= subnet.Bits() })
		c.RefuseIf(!private && !p.trustsNetwork(), at+"subnets", "the host gets a route to %s, so %s have addresses that are not private", subnet, onlyTrusted)
	}
}

// inspectGuest finds what neither cloud-init nor DHCP would tell the guest. libvirt's server tells all its guests the same.
func (p Port) inspectGuest(c driver.Checker, at string, guestConfig []byte) {
	untold := func(served []string) func(string) bool {
		return func(text string) bool {
			return !slices.Contains(served, text) && !bytes.Contains(guestConfig, []byte(text))
		}
	}
	const same = "libvirt's DHCP server names only itself and the network's own domain; use ipAllocation Static or Pool"
	ip, gateways := p.Nic.GetIp(), p.network().GetGateways()
	c.HintIf(slices.ContainsFunc(ip.GetDnsServers(), untold(gateways)), at+"dns_servers", same)
	c.HintIf(slices.ContainsFunc(ip.GetSearchDomains(), untold([]string{p.domainName()})), at+"search_domains", same)
	c.HintIf(slices.ContainsFunc(ip.GetRoutes(), func(route *driverv1.Route) bool {
		return untold(gateways)(route.GetGateway()) || untold([]string{"0.0.0.0/0", "::/0"})(route.GetDestination())
	}), at+"routes", same)
}

// InspectPolicy judges the NIC's rules and filter, whose paths start with at.
func (p Port) InspectPolicy(c driver.Checker, at string) {
	policy, named := p.Nic.GetPolicy(), p.Nic.GetFilter()
	_, err := firewall.Compile(&driverv1.Nic{Mac: p.bridgeMAC(), Policy: policy}, true)
	texts := slices.Concat(policy.GetOnlyPeers(), policy.GetDeniedPeers())
	for _, rule := range policy.GetRules() {
		texts = append(texts, cmp.Or(rule.GetSource(), "::/0"), cmp.Or(rule.GetDestination(), "::/0"))
		c.RefuseIf(actions[rule.GetVerdict()] == "", at+"policy.rules", "each rule needs a verdict")
	}
	c.RefuseIf(err != nil, at+"policy", "%v", err)
	c.RefuseIf(err == nil && len(parseAll(netip.ParsePrefix, texts)) < len(texts), at+"policy", "each address needs its prefix length")
	if policy != nil {
		c.HintIf(policy.Dscp != nil, at+"policy.dscp", "libvirt marks no packets")
		c.HintIf(policy.Priority != nil, at+"policy.priority", "libvirt marks no packets")
	}
	filter := p.Filter()
	c.RefuseIf(filter != nil && len(filter.Entries) > maxRules, at+"policy", "it makes more than the %d rules that a libvirt filter keeps in order", maxRules)
	c.RefuseIf(p.FilterRef() != nil && p.NetworkName() == "" && p.network().GetType() == external, at+"policy", "%s", Unfiltered)
	versions := len(slices.CompactFunc(slices.SortedFunc(slices.Values(p.Addresses()), netip.Addr.Compare), func(a, b netip.Addr) bool { return a.Is4() == b.Is4() }))
	c.RefuseIf(!policy.GetAnySource() && versions < len(p.Addresses()), at+"ip.addresses", "anti-spoofing takes one address of each IP version here")
	if named == nil {
		return
	}
	c.RefuseIf(named.GetName() == "" || strings.HasPrefix(named.GetName(), Prefix), at+"filter", "name a filter of the host's that is not Drover's own")
	c.RefuseIf(policy.GetDefaultVerdict() != 0, at+"filter", "what the firewall accepts would get round a named filter; use one of the two")
	for _, name := range slices.Sorted(maps.Keys(named.GetParameters())) {
		c.RefuseIf(!parameterName.MatchString(name) || !parameterValue.MatchString(named.GetParameters()[name]), at+"filter.parameters",
			"libvirt takes letters, digits and _ in %.40q, and in its value also . and :", name)
	}
}

// Unfiltered is why a NIC that is on no Linux bridge has no policy.
const Unfiltered = "libvirt filters packets only on a Linux bridge; there, or for a trusted VM with antiSpoofing: false and no rules, this works"
