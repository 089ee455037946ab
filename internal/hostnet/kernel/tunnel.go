package kernel

import (
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/drover-vm/drover/internal/hostnet/port"
)

// WireGuard carries IP alone, so frames cross it in VXLAN. What follows from a tunnel's secret and hosts is the same on
// each of them, and must stay so from one release to the next.
const (
	vxlanPort = 61789
	// vxlanOverhead is IPv6, UDP, VXLAN and Ethernet.
	vxlanOverhead = 40 + 8 + 8 + 14
	minIPv6MTU    = 1280
)

// end is one host of a tunnel.
type end struct {
	endpoint netip.AddrPort
	key      wgtypes.Key
	// inner is its address within WireGuard.
	inner netip.Addr
}

func vni(p port.Port) int {
	sum := port.Digest(p.Network().GetName())
	return int(sum[0])<<16 | int(sum[1])<<8 | int(sum[2])
}

// ends returns this host and the others.
func ends(p port.Port) (own end, peers []end, _ error) {
	tunnel, network := p.Network().GetTunnel(), port.Digest(p.Network().GetName())
	for _, text := range tunnel.GetHosts() {
		endpoint, err := netip.ParseAddrPort(text)
		if err != nil {
			return own, nil, err
		}
		key, err := hkdf.Key(sha256.New, tunnel.GetSecret(), network[:], "drover wireguard "+endpoint.String(), wgtypes.KeyLen)
		if err != nil {
			return own, nil, err
		}
		host := port.Digest(endpoint.String())
		e := end{endpoint, wgtypes.Key(key), netip.AddrFrom16([16]byte(slices.Concat([]byte{0xfd}, network[:7], host[:8])))}
		if !own.endpoint.IsValid() && isLocal(endpoint.Addr()) {
			own = e
		} else {
			peers = append(peers, e)
		}
	}
	if !own.endpoint.IsValid() {
		return own, nil, errors.New("none of the hosts in the network's Secret has an address of this host; add it")
	}
	return own, peers, nil
}

func (h *Host) makeTunnel(p port.Port, bridge netlink.Link) ([]netlink.Link, error) {
	if p.Network().GetTunnel() == nil {
		return nil, nil
	}
	own, peers, err := ends(p)
	if err != nil {
		return nil, err
	}
	wg, err := h.ensure(&netlink.Wireguard{LinkAttrs: attrs(h.name(wireGuardLink, p.Segment()), max(p.MTU()+vxlanOverhead, minIPv6MTU))}, p.Segment())
	if err != nil {
		return nil, err
	}
	address := &netlink.Addr{IPNet: &net.IPNet{IP: own.inner.AsSlice(), Mask: net.CIDRMask(64, 128)}, Flags: unix.IFA_F_NODAD}
	if err := errors.Join(sysctl("ipv6", wg.Attrs().Name, "disable_ipv6", "0"), configureWireGuard(wg.Attrs().Name, own, peers), netlink.AddrReplace(wg, address)); err != nil {
		return nil, fmt.Errorf("set WireGuard up on port %d: %w", own.endpoint.Port(), err)
	}
	vxlan, err := h.ensure(&netlink.Vxlan{
		LinkAttrs: attrs(h.name(vxlanLink, p.Segment()), p.MTU()), VxlanId: vni(p), VtepDevIndex: wg.Attrs().Index, SrcAddr: own.inner.AsSlice(),
		Port: vxlanPort, Learning: true,
	}, p.Segment())
	if err != nil {
		return nil, err
	}
	err = netlink.LinkSetMaster(vxlan, bridge)
	// A frame for an unknown MAC goes to every peer. A peer that has left keeps its entry, and WireGuard has no key for it.
	for _, peer := range peers {
		err = errors.Join(err, netlink.NeighAppend(&netlink.Neigh{
			LinkIndex: vxlan.Attrs().Index, Family: unix.AF_BRIDGE, State: netlink.NUD_PERMANENT, Flags: netlink.NTF_SELF,
			IP: peer.inner.AsSlice(), HardwareAddr: make(net.HardwareAddr, 6),
		}))
	}
	return []netlink.Link{wg, vxlan}, err
}

// configureWireGuard leaves the sessions of peers that stay as they are.
func configureWireGuard(name string, own end, peers []end) error {
	control, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer func() { _ = control.Close() }()
	device, err := control.Device(name)
	if err != nil {
		return err
	}
	config := wgtypes.Config{PrivateKey: &own.key, ListenPort: new(int(own.endpoint.Port()))}
	for _, had := range device.Peers {
		if !slices.ContainsFunc(peers, func(peer end) bool { return peer.key.PublicKey() == had.PublicKey }) {
			config.Peers = append(config.Peers, wgtypes.PeerConfig{PublicKey: had.PublicKey, Remove: true})
		}
	}
	for _, peer := range peers {
		config.Peers = append(config.Peers, wgtypes.PeerConfig{
			PublicKey: peer.key.PublicKey(), Endpoint: net.UDPAddrFromAddrPort(peer.endpoint), AllowedIPs: []net.IPNet{*netipx.AddrIPNet(peer.inner)},
		})
	}
	return control.ConfigureDevice(name, config)
}
