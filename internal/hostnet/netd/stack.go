package netd

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/icmp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/drover-vm/drover/internal/firewall"
)

const onlyNIC = 1

// userStack is a segment's gateway, as gVisor's TCP/IP. It takes packets for any address as its own, and so ends each
// flow that a guest sends outside.
type userStack struct {
	segment *segment
	mac     net.HardwareAddr
	stack   *stack.Stack
	link    *channel.Endpoint
	// life ends with the segment, and all of its flows with it.
	life context.Context
	end  context.CancelFunc
}

func plain(err tcpip.Error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.String())
}

func protocolOf(addr netip.Addr) tcpip.NetworkProtocolNumber {
	if addr.Is4() {
		return ipv4.ProtocolNumber
	}
	return ipv6.ProtocolNumber
}

func fullAddress(at netip.AddrPort) tcpip.FullAddress {
	full := tcpip.FullAddress{NIC: onlyNIC, Port: at.Port()}
	if !at.Addr().IsUnspecified() {
		full.Addr = tcpip.AddrFromSlice(at.Addr().AsSlice())
	}
	return full
}

func newStack(s *segment) (*userStack, error) {
	u := &userStack{segment: s, mac: s.first.GatewayMAC()}
	u.link = channel.New(queuedFrames, uint32(s.first.MTU())+header.EthernetMinimumSize, tcpip.LinkAddress(u.mac))
	u.stack = stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{arp.NewProtocol, ipv4.NewProtocol, ipv6.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol, icmp.NewProtocol4, icmp.NewProtocol6},
	})
	u.life, u.end = context.WithCancel(context.Background())
	const halfOpen = 256
	u.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(u.stack, 0, halfOpen, u.relayTCP).HandlePacket)
	u.stack.SetTransportProtocolHandler(udp.ProtocolNumber, u.relayUDP)
	err := errors.Join(plain(u.stack.CreateNIC(onlyNIC, ethernet.New(u.link))), plain(u.stack.SetPromiscuousMode(onlyNIC, true)),
		plain(u.stack.SetSpoofing(onlyNIC, true)), plain(u.stack.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPSACKEnabled(true)))))
	for _, gateway := range s.gateways {
		address := tcpip.AddressWithPrefix{Address: tcpip.AddrFromSlice(gateway.Addr().AsSlice()), PrefixLen: gateway.Bits()}
		err = errors.Join(err, plain(u.stack.AddProtocolAddress(onlyNIC,
			tcpip.ProtocolAddress{Protocol: protocolOf(gateway.Addr()), AddressWithPrefix: address}, stack.AddressProperties{})))
	}
	if err != nil {
		return nil, errors.Join(err, u.Close())
	}
	u.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: onlyNIC}, {Destination: header.IPv6EmptySubnet, NIC: onlyNIC}})
	return u, nil
}

// run passes the stack's frames to the switch.
func (u *userStack) run() {
	for sent := u.link.ReadContext(u.life); sent != nil; sent = u.link.ReadContext(u.life) {
		whole := sent.ToBuffer()
		frame := whole.Flatten()
		whole.Release()
		sent.DecRef()
		if packet, ok := firewall.Parse(frame); ok {
			u.segment.carry(nil, packet)
		}
	}
}

func (u *userStack) Close() error {
	u.end()
	u.stack.Close()
	u.link.Close()
	return nil
}

// meet tells the stack where a guest's addresses are, so that no other guest can draw their packets to itself.
func (u *userStack) meet(spec Spec) {
	u.link.SetMTU(uint32(spec.MTU()) + header.EthernetMinimumSize)
	for _, address := range spec.Addresses() {
		_ = u.stack.AddStaticNeighbor(onlyNIC, protocolOf(address.Addr()), tcpip.AddrFromSlice(address.Addr().AsSlice()), tcpip.LinkAddress(spec.MAC()))
	}
}

func (u *userStack) inject(frame []byte) {
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame)})
	defer packet.DecRef()
	u.link.InjectInbound(0, packet)
}

// fromGuest is the gate before the stack, which by itself would answer for every address in the world.
func (u *userStack) fromGuest(from *member, p firewall.Packet, unicast bool) {
	const arpReply, solicitation, advertisement = 2, 135, 136
	_, to := p.Ports()
	var pass bool
	switch ours := u.segment.isGateway; {
	case p.Kind == firewall.ARP:
		pass = ours(p.Destination) || unicast && p.Frame[21] == arpReply
	case p.IsICMP(firewall.IPv6, solicitation, solicitation):
		pass = ours(p.Target())
	case !unicast:
		pass = p.Kind == firewall.IPv4 && p.Protocol == firewall.UDP && to == dhcpPort && p.Destination == everyone.Addr()
	case ours(p.Destination), p.IsICMP(firewall.IPv6, advertisement, advertisement):
		pass = true
	case !p.Destination.IsValid():
	case !from.mayReach(p.Destination):
		from.cable.send(p.Refusal())
	case p.Protocol == firewall.TCP, p.Protocol == firewall.UDP, p.Later:
		pass = true
	case p.IsEchoRequest():
		u.relayPing(p)
	}
	if pass {
		u.inject(p.Frame)
	}
}

func (u *userStack) listenUDP(at netip.AddrPort) (net.PacketConn, error) {
	var queue waiter.Queue
	endpoint, err := u.stack.NewEndpoint(udp.ProtocolNumber, protocolOf(at.Addr()), &queue)
	if err != nil {
		return nil, plain(err)
	}
	endpoint.SocketOptions().SetBroadcast(true)
	return gonet.NewUDPConn(&queue, endpoint), plain(endpoint.Bind(fullAddress(at)))
}

func (u *userStack) listenTCP(at netip.AddrPort) (net.Listener, error) {
	return gonet.ListenTCP(u.stack, fullAddress(at), protocolOf(at.Addr()))
}

func (u *userStack) dial(ctx context.Context, protocol string, to netip.AddrPort) (net.Conn, error) {
	if protocol == "udp" {
		return gonet.DialUDP(u.stack, nil, new(fullAddress(to)), protocolOf(to.Addr()))
	}
	return gonet.DialContextTCP(ctx, u.stack, fullAddress(to), protocolOf(to.Addr()))
}
