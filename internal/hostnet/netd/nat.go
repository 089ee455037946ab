package netd

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/icmp"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/drover-vm/drover/internal/firewall"
	"github.com/drover-vm/drover/internal/hostnet/port"
	"github.com/drover-vm/drover/internal/urlguard"
)

const (
	connectTime = 30 * time.Second
	// A verdict on a destination holds for verdictTime, so that the host's routes are not read for every packet.
	verdictTime, maxVerdicts = time.Second, 1024
)

type reachability map[netip.Addr]verdict

type verdict struct {
	allowed bool
	until   time.Time
}

// mayReach is the gateway's filter.
func (m *member) mayReach(addr netip.Addr) bool {
	known, now := m.cable.reachable, time.Now()
	if v := known[addr]; now.Before(v.until) {
		return v.allowed
	}
	if len(known) >= maxVerdicts {
		clear(known)
	}
	spec := m.settings.Load()
	allowed := spec.Network().GetType() == port.NAT && addr.IsGlobalUnicast() && (urlguard.Guard{}).Check(addr) == nil &&
		!slices.ContainsFunc(m.segment.gateways, func(subnet netip.Prefix) bool { return subnet.Contains(addr) }) && routable(addr, spec.HostAccess)
	known[addr] = verdict{allowed, now.Add(verdictTime)}
	return allowed
}

// routable asks the kernel where it would send a packet, and so knows the host by every address that it has.
func routable(addr netip.Addr, hostAccess bool) bool {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if err != nil || len(routes) == 0 {
		return false
	}
	if routes[0].Type != unix.RTN_UNICAST {
		return hostAccess && routes[0].Type == unix.RTN_LOCAL
	}
	link, err := netlink.LinkByIndex(routes[0].LinkIndex)
	return err == nil && !strings.HasPrefix(link.Attrs().Alias, port.LinkAlias)
}

func addrOf(addr tcpip.Address) netip.Addr {
	converted, _ := netip.AddrFromSlice(addr.AsSlice())
	return converted
}

// outside opens the host's end of a guest's flow, and returns nil if there is to be none. It takes one of the segment's
// flows, which the caller gives back.
func (u *userStack) outside(protocol string, flow stack.TransportEndpointID) net.Conn {
	to := addrOf(flow.LocalAddress)
	if u.segment.isGateway(to) || !to.IsGlobalUnicast() || !u.segment.flows.take() {
		return nil
	}
	dialer := net.Dialer{Timeout: connectTime}
	if from := lookUp(u.segment, u.segment.byAddress, addrOf(flow.RemoteAddress)); from != nil {
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			level, option := unix.SOL_IPV6, unix.IPV6_TCLASS
			if to.Is4() {
				level, option = unix.SOL_IP, unix.IP_TOS
			}
			return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), level, option, from.filter.DSCP()<<2) })
		}
	}
	conn, err := dialer.DialContext(u.life, protocol, netip.AddrPortFrom(to, flow.LocalPort).String())
	if err != nil {
		u.segment.flows.give()
	}
	return conn
}

// relayTCP answers the guest only once the far side has.
func (u *userStack) relayTCP(r *tcp.ForwarderRequest) {
	far := u.outside("tcp", r.ID())
	if far == nil {
		r.Complete(true)
		return
	}
	defer u.segment.flows.give()
	defer func() { _ = far.Close() }()
	defer context.AfterFunc(u.life, func() { _ = far.Close() })()
	var queue waiter.Queue
	endpoint, err := r.CreateEndpoint(&queue)
	if r.Complete(err != nil); err == nil {
		// A guest that is switched off says no goodbye.
		endpoint.SocketOptions().SetKeepAlive(true)
		_, _ = endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(time.Minute))), endpoint.SetSockOpt(new(tcpip.KeepaliveIntervalOption(15*time.Second)))
		join(gonet.NewTCPConn(&queue, endpoint), far)
	}
}

func (u *userStack) relayUDP(flow stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
	far := u.outside("udp", flow)
	if far == nil {
		return false
	}
	return udp.NewForwarder(u.stack, func(r *udp.ForwarderRequest) {
		var queue waiter.Queue
		endpoint, err := r.CreateEndpoint(&queue)
		go func() {
			defer u.segment.flows.give()
			defer func() { _ = far.Close() }()
			if err == nil {
				joinDatagrams(gonet.NewUDPConn(&queue, endpoint), far)
			}
		}()
	}).HandlePacket(flow, packet)
}

// relayPing needs net.ipv4.ping_group_range to include our group, as it does on most hosts.
func (u *userStack) relayPing(p firewall.Packet) {
	if !u.segment.queries.take() {
		return
	}
	go func() {
		defer u.segment.queries.give()
		answer := p.Refusal()
		if conn, err := icmp.ListenPacket(map[bool]string{true: "udp4", false: "udp6"}[p.Kind == firewall.IPv4], ""); err == nil {
			defer func() { _ = conn.Close() }()
			_ = conn.SetDeadline(time.Now().Add(dialTime))
			if _, err = conn.WriteTo(p.Transport, net.UDPAddrFromAddrPort(netip.AddrPortFrom(p.Destination, 0))); err == nil {
				_, _, err = conn.ReadFrom(make([]byte, len(p.Transport)))
			}
			if answer = nil; err == nil {
				answer = p.EchoReply()
			}
		}
		if packet, ok := firewall.Parse(answer); ok {
			u.segment.carry(nil, packet)
		}
	}()
}
