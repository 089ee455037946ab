package guest

import (
	"context"
	"net/netip"
	"slices"
	"strings"
)

// maxAddressesPerNIC keeps a guest from swelling its object's status.
const maxAddressesPerNIC = 16

// Addresses returns the guest's addresses on each of the NICs with these MACs, sorted, IPv4 first. Matching by MAC
// leaves out the guest's own bridges and tunnels.
func Addresses(ctx context.Context, agent Caller, macs []string) ([][]netip.Addr, error) {
	var interfaces []struct {
		MAC       string `json:"hardware-address"`
		Addresses []struct {
			Address string `json:"ip-address"`
		} `json:"ip-addresses"`
	}
	if err := agent.Call(ctx, "guest-network-get-interfaces", nil, &interfaces); err != nil {
		return nil, err
	}
	byNIC := make([][]netip.Addr, len(macs))
	for _, iface := range interfaces {
		nic := slices.Index(macs, strings.ToLower(iface.MAC))
		if nic < 0 {
			continue
		}
		for _, entry := range iface.Addresses {
			if addr, err := netip.ParseAddr(entry.Address); err == nil && addr.IsGlobalUnicast() {
				byNIC[nic] = append(byNIC[nic], addr.WithZone(""))
			}
		}
	}
	for i, addrs := range byNIC {
		slices.SortFunc(addrs, netip.Addr.Compare)
		addrs = slices.Compact(addrs)
		byNIC[i] = addrs[:min(len(addrs), maxAddressesPerNIC)]
	}
	return byNIC, nil
}
