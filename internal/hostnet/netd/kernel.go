package netd

import (
	"context"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/drover-vm/drover/internal/hostnet/kernel"
)

// kernelStation is the name of a bridge that has the gateway's addresses.
type kernelStation string

func bridgeIndex(name string) (int, error) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return 0, err
	}
	return link.Attrs().Index, nil
}

func (bridge kernelStation) listenUDP(at netip.AddrPort) (net.PacketConn, error) {
	protocol := "udp6"
	if at.Addr().Is4() {
		protocol = "udp4"
	}
	return kernel.ListenOn(string(bridge)).ListenPacket(context.Background(), protocol, at.String())
}

func (bridge kernelStation) listenTCP(at netip.AddrPort) (net.Listener, error) {
	return kernel.ListenOn(string(bridge)).Listen(context.Background(), "tcp", at.String())
}

func (bridge kernelStation) dial(ctx context.Context, protocol string, to netip.AddrPort) (net.Conn, error) {
	return kernel.DialOn(ctx, string(bridge), protocol, to)
}
