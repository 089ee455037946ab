//go:build long

package hostnet_test

import (
	"encoding/json"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/drover-vm/drover/internal/hostnet/port"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// Not every host's kernel has VLANs and WireGuard, so test/long runs these inside its Debian guest.

func TestVLANsKeepGuestsApart(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	// A cable leads from the uplink to a bridge, so the two kinds of network must agree on the tag.
	host.Sh(t, "ip link add br0 up type bridge; ip link add up0 up type veth peer name up1; ip link set up1 up master br0")
	b := newBench(t)
	bridged := func(vlan uint32) *driverv1.Network {
		return &driverv1.Network{Type: port.Bridged, Bridge: "br0", Vlan: vlan}
	}
	one, same, other, untagged := b.plug(portOn(bridged(10), 2)), b.plug(portOn(bridged(10), 3)), b.plug(portOn(bridged(20), 4)), b.plug(portOn(bridged(0), 5))
	external := b.plug(portOn(&driverv1.Network{Type: port.External, Uplink: "up0", Vlan: 10}, 6))
	one.awaitWire(t, same)
	one.awaitWire(t, external)
	other.awaitWire(t, b.plug(portOn(bridged(20), 9)))
	untagged.awaitWire(t, b.plug(portOn(bridged(0), 10)))
	check.Equal(t, []bool{one.reaches(t, other), one.reaches(t, untagged), untagged.reaches(t, one), other.reaches(t, external)}, make([]bool, 4))

	host.Sh(t, "ip link add br1 up type bridge vlan_filtering 1")
	filtered := func(vlan uint32) *driverv1.Network {
		return &driverv1.Network{Type: port.Bridged, Bridge: "br1", Vlan: vlan}
	}
	one, other = b.plug(portOn(filtered(10), 7)), b.plug(portOn(filtered(20), 11))
	one.awaitWire(t, b.plug(portOn(filtered(10), 8)))
	other.awaitWire(t, b.plug(portOn(filtered(20), 12)))
	check.Equal(t, one.reaches(t, other), false)
}

func TestWireGuardJoinsTwoHosts(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	host.Sh(t, `ip netns add far; ip link add up0 up type veth peer name up0 netns far; ip addr add 198.51.100.1/24 dev up0
		ip -n far link set lo up; ip -n far link set up0 up; ip -n far addr add 198.51.100.2/24 dev up0`)
	network := func(secret string) *driverv1.Network {
		n := ownNetwork("")
		n.Tunnel = &driverv1.Tunnel{Secret: []byte(secret), Hosts: []string{"198.51.100.1:51900", "198.51.100.2:51900"}}
		return n
	}
	near, farBench := newBench(t).plug(portOn(network("one"), 2)), newBench(t)
	far := &guest{Port: portOn(network("one"), 3)}
	host.On(t, "far", func() {
		check.OK(t, farBench.Attach(t.Context(), far.Port))
		farBench.connect(far)
	})
	defer host.On(t, "far", func() { check.OK(t, farBench.Detach(t.Context(), far.Port)) })
	near.awaitWire(t, far)

	// Only WireGuard crosses the cable, and a frame of the whole MTU gets through.
	host.Sh(t, `nft -f - <<END
table inet spy {
chain out { type filter hook postrouting priority 0; oifname up0 udp dport != 51900 counter; }
}
END`)
	frame := datagram(near, far, 1500-20-24)
	arrived, _ := near.exchange(t, far, frame)
	check.Equal(t, arrived, [][]byte{frame})
	check.Contains(t, host.Sh(t, "nft list table inet spy"), "packets 0")

	// A frame in plain VXLAN is not taken in, and nor is one under another key.
	var links []struct {
		Linkinfo struct {
			Data struct{ ID uint32 } `json:"info_data"`
		}
	}
	check.OK(t, json.Unmarshal([]byte(host.Sh(t, "ip -j -d link show type vxlan")), &links))
	host.Sh(t, "ip addr add 2001:db8:1::1/64 dev up0 nodad; ip -n far addr add 2001:db8:1::2/64 dev up0 nodad; nft add chain inet spy in '{ type filter hook input priority -1; }'; nft add rule inet spy in iifname up0 udp dport 61789 counter")
	host.On(t, "far", func() {
		conn := check.Must(net.Dial("udp", "[2001:db8:1::1]:61789"))(t)
		check.Must(conn.Write(append(be.AppendUint32([]byte{8, 0, 0, 0}, links[0].Linkinfo.Data.ID<<8), datagram(far, near, 0)...)))(t)
	})
	check.Eventually(t, "the plain frame", func() (bool, any) {
		return strings.Contains(host.Sh(t, "nft list chain inet spy in"), "packets 1"), nil
	})
	arrived, marked := near.hear(far.MAC(), far.mark(t, near), time.Minute)
	check.That(t, marked && arrived == nil, "the marker has come: %t; and before it %x", marked, arrived)
	rekey := func(secret string) {
		far.Nic.Network = network(secret)
		host.On(t, "far", func() { check.OK(t, farBench.Attach(t.Context(), far.Port)) })
	}
	rekey("another")
	check.Equal(t, far.reaches(t, near), false)
	rekey("one")
	near.awaitWire(t, far)
}
