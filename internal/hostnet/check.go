package hostnet

import (
	"fmt"

	"github.com/drover-vm/drover/internal/firewall"
	"github.com/drover-vm/drover/internal/hostnet/kernel"
	"github.com/drover-vm/drover/internal/hostnet/port"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Inspect finds what is wrong with a port on any host. Its fields are paths within the NIC.
func Inspect(p port.Port) *driverv1.Findings {
	findings, n := &driverv1.Findings{}, p.Network()
	note := func(list *[]*driverv1.Finding) func(bool, string, string, ...any) {
		return func(holds bool, field, format string, args ...any) {
			if holds {
				*list = append(*list, &driverv1.Finding{Field: field, Message: fmt.Sprintf(format, args...)})
			}
		}
	}
	refuseIf, hintIf := note(&findings.Refusals), note(&findings.Hints)
	kind := n.GetType()
	refuseIf(kind < port.Bridged || kind > port.External, "network.type", "the type is not known")
	refuseIf(p.InKernel() && !n.GetHostAccess(), "network.type",
		"only a network in the home namespace may use the host's interfaces; make it nat or isolated, without a bridge or encryption")
	refuseIf(kind == port.Bridged && n.GetBridge() == "", "network.bridge", "a bridged network needs the name of a bridge on the host; give one, or another type such as nat")
	refuseIf(kind == port.External && n.GetBridge() != "", "network.bridge", "an external network is on its uplink, and has no bridge")
	refuseIf((kind == port.External) != (n.GetUplink() != ""), "network.uplink", "an external network needs one, and no other has one")
	for field, name := range map[string]string{"network.bridge": n.GetBridge(), "network.uplink": n.GetUplink()} {
		refuseIf(name != "" && !kernel.ValidName(name), field, "%q is not the name of an interface: up to 15 letters, digits, dots and hyphens", name)
	}
	refuseIf(n.GetVlan() > 0 && p.Managed(), "network.vlan", "only a bridged or external network has a VLAN")
	refuseIf(n.GetTunnel() != nil && !p.Managed(), "network.tunnel", "only a network that Drover makes can be encrypted")
	refuseIf(p.Managed() && len(p.Gateways()) == 0, "network.subnets", "the network needs a subnet, with a gateway in it")
	refuseIf(len(p.Addresses()) != len(p.Nic.GetIp().GetAddresses()), "ip.addresses", "each address needs its prefix length")
	refuseIf(len(p.Nic.GetForwards()) > 0 && !p.Managed(), "forwards", "a guest on a bridged or external network is reached at its own address")
	refuseIf(kind == port.External && p.Nic.GetPolicy().GetAnySource(), "policy.any_source", "an external network carries each guest's own MAC alone; use a bridged one")
	_, err := firewall.Compile(p.Nic, p.HostAccess)
	refuseIf(err != nil && p.MAC() != nil, "policy", "%v", err)

	const notOurs = "the bridge is the host's, and Drover does not change it"
	hintIf(n.GetStp() && !p.Managed(), "network.stp", notOurs)
	hintIf(n.ForwardDelaySeconds != nil && !p.Managed(), "network.forward_delay_seconds", notOurs)
	hintIf(p.Managed() && n.GetForwardDelaySeconds() > 0 && !n.GetStp(), "network.forward_delay_seconds", "without STP a port forwards at once")
	hintIf(p.Managed() && n.ForwardDelaySeconds != nil && n.GetForwardDelaySeconds() < 2 && n.GetStp(), "network.forward_delay_seconds", "with STP, Linux takes 2 seconds at least")
	policy := p.Nic.GetPolicy()
	hintIf(policy != nil && policy.Priority != nil && policy.Dscp != nil, "policy.priority", "packets have room for one mark, and dscp is it")
	return findings
}

// Check finds what this host lacks for a port that Inspect has passed.
func (h *Host) Check(p port.Port) (refusals []*driverv1.Finding) {
	if p.InKernel() {
		for _, finding := range h.kernel.Check(p) {
			refusals = append(refusals, &driverv1.Finding{Field: "network." + finding.Field, Message: finding.Message})
		}
	}
	return refusals
}
