package guest

import (
	"context"
	"slices"
	"strings"
)

// Traffic returns the bytes that the guest has counted on the NICs with these MACs.
func Traffic(ctx context.Context, agent Caller, macs []string) (received, sent float64, _ error) {
	var interfaces []struct {
		MAC        string `json:"hardware-address"`
		Statistics struct {
			Received uint64 `json:"rx-bytes"`
			Sent     uint64 `json:"tx-bytes"`
		} `json:"statistics"`
	}
	err := agent.Call(ctx, "guest-network-get-interfaces", nil, &interfaces)
	// A bridge or VLAN has its NIC's MAC, and comes after it.
	left := slices.Clone(macs)
	for _, iface := range interfaces {
		if i := slices.Index(left, strings.ToLower(iface.MAC)); i >= 0 {
			left, received, sent = slices.Delete(left, i, i+1), received+float64(iface.Statistics.Received), sent+float64(iface.Statistics.Sent)
		}
	}
	return received, sent, err
}
