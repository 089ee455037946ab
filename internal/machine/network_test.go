package machine_test

import (
	"cmp"
	"encoding/base64"
	"net/netip"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/ipam"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// wiring is a VM in the namespace ns with one NIC on a network.
type wiring struct{ network, pool, nic, namespace, hosts string }

func (w wiring) resolve(t *testing.T) (*driverv1.Machine, error) {
	object, pool := &api.VMNetworkAttachment{}, &drover.IPPoolSpec{}
	object.Namespace, object.Name = cmp.Or(w.namespace, "ns"), "lab"
	check.OK(t, yaml.UnmarshalStrict([]byte(w.network), &object.Spec))
	check.OK(t, yaml.UnmarshalStrict([]byte(w.pool), pool))
	pools, ofPool := machine.Pools(pool)
	key := map[string][]byte{"key": []byte(strings.Repeat("k", 32) + "\r\n"), "hosts": []byte(w.hosts)}
	network, refusals := machine.ResolveNetwork(machine.NetworkInputs{Object: object, Pools: pools, Key: key})
	if err := append(ofPool, refusals...).Err(); err != nil {
		return nil, err
	}
	in := inputs(t, "web", "networks: [{name: a, networkRef: {name: lab, namespace: "+object.Namespace+"}, "+w.nic+"}]")
	in.Networks = map[string]*machine.Network{network.Name(): network}
	resolved, err := machine.Resolve(in)
	if err != nil {
		return nil, err
	}
	var addresses []netip.Addr
	for _, want := range resolved.Wants {
		next, _ := new(ipam.Taken).Next(want.Pool)
		addresses = append(addresses, cmp.Or(want.Fixed, next))
	}
	return resolved.Machine, resolved.Grant(addresses)
}

const (
	nat    = "network: {type: nat, subnets: [192.0.2.0/24]}\n"
	pooled = "network: {type: nat}\nipAllocation: {type: Pool, poolConfig: {poolRef: {name: p}"
)

func TestBadNetworksAreRefusedByName(t *testing.T) {
	for want, w := range map[string]wiring{
		`spec.network.subnets[0]: "10.0.0.0/40" is not a CIDR`:    {network: "network: {subnets: [10.0.0.0/40]}"},
		"spec.network.subnets[1]: the network already has":        {network: "network: {subnets: [10.0.0.0/24, 10.1.0.0/24]}"},
		"spec.network.mtu: IPv6":                                  {network: "network: {subnets: ['fd00::/64'], mtu: 1000}"},
		"staticConfig.gateway: 10.1.0.1 is outside the subnet":    {network: "ipAllocation: {type: Static, staticConfig: {address: 10.0.0.5/24, gateway: 10.1.0.1}}"},
		"staticConfig.address: 10.0.0.1 is the gateway's":         {network: "network: {type: nat}\nipAllocation: {type: Static, staticConfig: {address: 10.0.0.1/24}}"},
		"staticConfig: it is for the type Static":                 {network: "ipAllocation: {staticConfig: {address: 10.0.0.5/24}}"},
		"routes[0].gateway: 10.1.0.1 is outside":                  {network: "ipAllocation: {type: Static, staticConfig: {address: 10.0.0.5/24, routes: [{destination: 10.2.0.0/16, gateway: 10.1.0.1}]}}"},
		"preferredIP: the pool does not give":                     {network: pooled + ", preferredIP: 10.0.0.99}}", pool: "subnets: [{cidr: 10.0.0.0/24, ranges: [10.0.0.2-10.0.0.9]}]"},
		"spec.subnets[0].gateway: 10.1.0.1 is outside":            {pool: "subnets: [{cidr: 10.0.0.0/24, gateway: 10.1.0.1}]"},
		"spec.subnets[0].ranges[0]: 10.0.0.9-10.0.1.9 is outside": {pool: "subnets: [{cidr: 10.0.0.0/24, ranges: [10.0.0.9-10.0.1.9]}]"},
		"no address is left":                                      {pool: "subnets: [{cidr: 10.0.0.0/24, exclude: [10.0.0.0/24]}]"},
		`options: "ntp-server": it takes IPv4 addresses`:          {network: nat + "ipAllocation: {dhcpConfig: {options: {ntp-server: pool}}}"},
		`options: "53": give the number`:                          {network: nat + "ipAllocation: {dhcpConfig: {options: {'53': x}}}"},
		"options: Drover is not the DHCP server":                  {network: "ipAllocation: {dhcpConfig: {options: {wpad: x}}}"},
		"dhcpConfig.hostname":                                     {network: `ipAllocation: {dhcpConfig: {hostname: "a\nb"}}`},
		"searchDomains[0]":                                        {network: "ipAllocation: {dnsConfig: {searchDomains: ['a b']}}"},
		"rules[0].sourceCIDR":                                     {network: "security: {firewall: {rules: [{sourceCIDR: '10.0.0.0/8; flush ruleset'}]}}"},
		"rules[0].ports: ICMP has no ports":                       {network: "security: {firewall: {rules: [{protocol: icmp, ports: {start: 1}}]}}"},
		"isolation.deniedNetworks[0]":                             {network: "security: {isolation: {allowedNetworks: [10.0.0.0/8], deniedNetworks: [lan]}}"},
		"isolation.mode: the network's own addresses":             {network: "security: {isolation: {mode: strict}}"},
		"encryption.protocol: the only one is wireguard":          {network: "security: {encryption: {enabled: true, protocol: ipsec}}", hosts: "10.0.0.1:1"},
		"keyRef: host 2 in the Secret":                            {network: "security: {encryption: {enabled: true}}", hosts: "10.0.0.1:1,10.0.0.2"},
		"another hypervisor alone":                                {network: "network: {proxmox: {}}"},
		"spec.network: it has a section for another":              {network: "network: {vsphere: {portgroup: p}}"},
		"ipAddress: 10.0.0.5 is outside the subnet":               {network: nat, nic: "ipAddress: 10.0.0.5"},
		"ipAddress: 192.0.2.255 is the network or broadcast":      {network: nat, nic: "ipAddress: 192.0.2.255"},
		"ipAddress: 192.0.2.1 is the gateway's":                   {network: nat, nic: "ipAddress: 192.0.2.1"},
		"prefix: the network's subnet is 192.0.2.0/24":            {network: nat, nic: "ipAddress: 192.0.2.5, prefix: 16"},
		"networks[0].gateway: 10.1.0.1 is outside":                {nic: "ipAddress: 10.0.0.5, gateway: 10.1.0.1"},
		"networks[0].gateway: it goes with an ipAddress":          {nic: "gateway: 10.1.0.1"},
		`networks[0].dns: "dns.test" is not`:                      {nic: "dns: '10.0.0.1, dns.test'"},
		"macAddress: a VM does not choose its MAC":                {network: nat, nic: "macAddress: '52:54:00:00:00:01'", namespace: "other"},
		"ipAddress: on another namespace's network":               {network: "network: {subnets: [10.0.0.0/24]}", nic: "ipAddress: 10.0.0.1", namespace: "other"},
	} {
		check.Fails(t, check.Err(w.resolve(t)), want)
	}
}

func TestAGuestIsToldItsAddressesByMAC(t *testing.T) {
	m := check.Must(wiring{
		network: pooled + "}, dnsConfig: {searchDomains: [Example.TEST.]}}",
		pool:    "subnets: [{cidr: 'fd00::/64'}, {cidr: 10.0.0.0/24, gateway: 10.0.0.254, ranges: [10.0.0.10-10.0.0.20], exclude: [10.0.0.10]}]",
	}.resolve(t))(t)
	var got, want any
	check.OK(t, yaml.Unmarshal(m.GetCloudInit().GetNetworkConfig(), &got))
	check.OK(t, yaml.Unmarshal([]byte(`{version: 2, ethernets: {nic0: {match: {macaddress: '`+m.GetNics()[0].GetMac()+`'}, dhcp4: false,
  addresses: [10.0.0.11/24, 'fd00::2/64'], routes: [{to: 0.0.0.0/0, via: 10.0.0.254}, {to: '::/0', via: 'fd00::1'}],
  nameservers: {addresses: [10.0.0.254], search: [example.test, ns.internal]}}}}`), &want))
	check.Equal(t, got, want)
	unit := "[Match]\nMACAddress=" + m.GetNics()[0].GetMac() + "\n[Network]\nAddress=10.0.0.11/24\nAddress=fd00::2/64\nDNS=10.0.0.254\nDomains=example.test ns.internal\n" +
		"[Route]\nDestination=0.0.0.0/0\nGateway=10.0.0.254\n[Route]\nDestination=::/0\nGateway=fd00::1\n"
	check.Contains(t, string(m.GetIgnition()), base64.StdEncoding.EncodeToString([]byte(unit)), "drover-0.nmconnection")
}

func TestANICWithAnMTUIsGivenAName(t *testing.T) {
	m := check.Must(wiring{network: "network: {type: nat, mtu: 1400}"}.resolve(t))(t)
	check.Contains(t, string(m.GetCloudInit().GetNetworkConfig()), "mtu: 1400", "set-name: en0")
}

// If this changed, an upgrade would move the VMs of a network that names no subnet.
func TestANetworksOwnSubnetNeverChanges(t *testing.T) {
	nic := check.Must(wiring{network: "network: {type: isolated}"}.resolve(t))(t).GetNics()[0]
	check.Equal(t, nic.GetNetwork().GetSubnets(), []string{"10.159.169.0/24"})
	check.Equal(t, nic.GetIp().GetRoutes(), nil)
}

func TestRulesGoByPriorityAndPeersByTheMostSpecificCIDR(t *testing.T) {
	policy := func(security string) *driverv1.NicPolicy {
		return check.Must(wiring{network: nat + "security: " + security}.resolve(t))(t).GetNics()[0].GetPolicy()
	}
	var ports []uint32
	for _, rule := range policy("{firewall: {enabled: true, rules: [{ports: {start: 1}}, {ports: {start: 2}, priority: 9}, {ports: {start: 3}, priority: 2}, {ports: {start: 4}}]}}").GetRules() {
		ports = append(ports, rule.GetLastPort())
	}
	check.Equal(t, ports, []uint32{3, 2, 1, 4})
	for isolation, want := range map[string]*driverv1.NicPolicy{
		"{mode: none, deniedNetworks: [10.0.0.0/8]}": {},
		"{mode: strict}":                  {OnlyPeers: []string{"192.0.2.0/24"}},
		"{allowedNetworks: [10.0.0.0/8]}": {OnlyPeers: []string{"10.0.0.0/8", "192.0.2.0/24"}},
		"{deniedNetworks: [10.0.0.0/8], allowedNetworks: [10.0.0.0/9]}":  {DeniedPeers: []string{"10.128.0.0/9"}},
		"{mode: custom, deniedNetworks: [192.0.2.0/23, 192.0.2.128/25]}": {DeniedPeers: []string{"192.0.2.128/25", "192.0.3.0/24"}},
	} {
		check.Equal(t, policy("{isolation: "+isolation+"}"), want)
	}
}

func TestATunnelsHostsAsPeopleSaveThem(t *testing.T) {
	w := wiring{network: nat + "security: {encryption: {enabled: true}}", hosts: "\ufeff[FD00::1]:7\r\n10.0.0.1:7, 10.0.0.1:7\r\n"}
	check.Equal(t, check.Must(w.resolve(t))(t).GetNics()[0].GetNetwork().GetTunnel(),
		&driverv1.Tunnel{Secret: []byte(strings.Repeat("k", 32)), Hosts: []string{"10.0.0.1:7", "[fd00::1]:7"}})
}
