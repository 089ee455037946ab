package machine

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"go4.org/netipx"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/cloudinit"
	"github.com/drover-vm/drover/internal/ipam"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const minKeyBytes, maxTunnelHosts = 32, 256

var verdicts = map[string]driverv1.Verdict{
	"ACCEPT": driverv1.Verdict_VERDICT_ACCEPT, "DROP": driverv1.Verdict_VERDICT_DROP, "REJECT": driverv1.Verdict_VERDICT_REJECT,
}

func (n *Network) policy(r *Refusals) *driverv1.NicPolicy {
	security, qos := orZero(n.object.Spec.Security), orZero(n.object.Spec.QoS)
	policy := &driverv1.NicPolicy{
		AnySource:  security.AntiSpoofing != nil && !*security.AntiSpoofing,
		IngressBps: uint64(orZero(qos.IngressLimit)), EgressBps: uint64(orZero(qos.EgressLimit)), Dscp: unsigned(qos.DSCP), Priority: unsigned(qos.Priority),
	}
	policy.OnlyPeers, policy.DeniedPeers = n.peers(orZero(security.Isolation), r)
	firewall := orZero(security.Firewall)
	if rules := r.rules(firewall.Rules); firewall.Enabled {
		policy.Rules, policy.DefaultVerdict = rules, verdicts[cmp.Or(firewall.DefaultPolicy, "ACCEPT")]
	}
	return policy
}

// rules are in the order of their priorities.
func (r *Refusals) rules(given []api.FirewallRule) []*driverv1.FirewallRule {
	rules, priorities := make([]*driverv1.FirewallRule, len(given)), map[*driverv1.FirewallRule]int32{}
	for i, rule := range given {
		at := fmt.Sprintf("spec.security.firewall.rules[%d].", i)
		source, destination := r.prefix(at+"sourceCIDR", rule.SourceCIDR), r.prefix(at+"destinationCIDR", rule.DestinationCIDR)
		if source.IsValid() && destination.IsValid() && !sameVersion(source.Addr(), destination.Addr()) {
			r.add(Invalid, at+"destinationCIDR", "it is of another IP version than sourceCIDR, so no packet would match")
		}
		if rule.Ports != nil && rule.Protocol == "icmp" {
			r.add(Invalid, at+"ports", "ICMP has no ports")
		}
		ports := orZero(rule.Ports)
		rules[i] = &driverv1.FirewallRule{
			Verdict: verdicts[rule.Action], In: rule.Direction != "out", Out: rule.Direction != "in", Protocol: strings.TrimPrefix(rule.Protocol, "all"),
			Source: textOf(source), Destination: textOf(destination), FirstPort: uint32(ports.Start), LastPort: uint32(cmp.Or(orZero(ports.End), ports.Start)),
		}
		priorities[rules[i]] = cmp.Or(orZero(rule.Priority), math.MaxInt32)
	}
	slices.SortStableFunc(rules, func(a, b *driverv1.FirewallRule) int { return cmp.Compare(priorities[a], priorities[b]) })
	return rules
}

// prefix reads an optional CIDR.
func (r *Refusals) prefix(path, text string) netip.Prefix {
	if text == "" {
		return netip.Prefix{}
	}
	prefix, err := ipam.ParsePrefix(text)
	r.invalid(path, err)
	return prefix
}

func textOf(prefix netip.Prefix) string {
	if !prefix.IsValid() {
		return ""
	}
	return prefix.String()
}

// peers lets the most specific CIDR decide. The network's own subnets count as allowed.
func (n *Network) peers(isolation api.NetworkIsolationConfig, r *Refusals) (only, denied []string) {
	const at = "spec.security.isolation."
	type entry struct {
		netip.Prefix

		denied bool
	}
	var entries []entry
	for _, s := range n.subnets {
		entries = append(entries, entry{Prefix: s.Subnet})
	}
	for i, text := range slices.Concat(isolation.AllowedNetworks, isolation.DeniedNetworks) {
		path, isDenied := fmt.Sprintf("%sallowedNetworks[%d]", at, i), i >= len(isolation.AllowedNetworks)
		if isDenied {
			path = fmt.Sprintf("%sdeniedNetworks[%d]", at, i-len(isolation.AllowedNetworks))
		}
		if prefix, err := ipam.ParsePrefix(text); !r.invalid(path, err) {
			entries = append(entries, entry{prefix, isDenied})
		}
	}
	if isolation.Mode == "none" {
		return nil, nil
	}
	closed := isolation.Mode == "strict" || len(isolation.AllowedNetworks) > 0 && len(isolation.DeniedNetworks) == 0
	var blocked netipx.IPSetBuilder
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.Bits(), b.Bits()) })
	for _, e := range entries {
		if e.denied {
			blocked.AddPrefix(e.Prefix)
		} else if blocked.RemovePrefix(e.Prefix); closed {
			only = append(only, e.String())
		}
	}
	set, _ := blocked.IPSet()
	for _, prefix := range set.Prefixes() {
		denied = append(denied, prefix.String())
	}
	if closed && len(n.subnets) == 0 && len(only) == 0 {
		r.add(Invalid, at+"mode", "the network's own addresses are not known, so nothing would be reachable; give network.subnets or allowedNetworks")
	}
	return only, denied
}

// tunnel's refusals quote nothing of the Secret.
func (r *Refusals) tunnel(encryption api.NetworkEncryptionConfig, secret map[string][]byte) *driverv1.Tunnel {
	const at = "spec.security.encryption."
	if !encryption.Enabled {
		return nil
	}
	if departs(encryption.Protocol, "wireguard") {
		r.add(Unsupported, at+"protocol", "the only one is wireguard")
	}
	tunnel := &driverv1.Tunnel{Secret: bytes.TrimSpace(secret["key"])}
	for i, text := range strings.FieldsFunc(string(cloudinit.Mend(secret["hosts"])), func(c rune) bool { return c == ',' || unicode.IsSpace(c) }) {
		host, err := netip.ParseAddrPort(text)
		if err != nil || host.Port() == 0 || i >= maxTunnelHosts {
			r.add(Invalid, at+"keyRef", "host %d in the Secret is not ADDRESS:PORT, or there are more than %d", i+1, maxTunnelHosts)
			return nil
		}
		tunnel.Hosts = append(tunnel.Hosts, host.String())
	}
	if tunnel.Hosts = slices.Compact(slices.Sorted(slices.Values(tunnel.GetHosts()))); len(secret["key"]) < minKeyBytes || len(tunnel.GetHosts()) == 0 {
		r.add(Invalid, at+"keyRef", "name a Secret with the keys key, of %d or more random bytes, and hosts, the ADDRESS:PORT of every host", minKeyBytes)
	}
	return tunnel
}
