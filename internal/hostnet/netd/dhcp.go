package netd

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/rfc1035label"
	"go4.org/netipx"

	"github.com/drover-vm/drover/internal/hostnet/port"
)

// leaseTime says only when a guest asks again: its address stays its own.
const (
	dhcpPort  = 67
	leaseTime = 12 * time.Hour
)

var everyone = netip.MustParseAddrPort("255.255.255.255:68")

func (s *segment) serveDHCP(gateway netip.Addr) error {
	conn, err := s.station.listenUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), dhcpPort))
	if err != nil {
		return err
	}
	s.closers = append(s.closers, conn)
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, _, err := conn.ReadFrom(buffer)
			if errors.Is(err, net.ErrClosed) || errors.Is(err, io.EOF) {
				return
			}
			asked, err := dhcpv4.FromBytes(buffer[:n])
			if err != nil || asked.OpCode != dhcpv4.OpcodeBootRequest {
				continue
			}
			if guest := lookUp(s, s.byMAC, string(asked.ClientHWAddr)); guest != nil {
				if answer, to := lease(guest.Spec, asked, gateway.AsSlice()); answer != nil {
					_, _ = conn.WriteTo(answer.ToBytes(), net.UDPAddrFromAddrPort(to))
				}
			}
		}
	}()
	return nil
}

// lease returns the answer to a guest's message and where it goes, or nil.
func lease(spec Spec, asked *dhcpv4.DHCPv4, server net.IP) (*dhcpv4.DHCPv4, netip.AddrPort) {
	i := slices.IndexFunc(spec.Addresses(), func(address netip.Prefix) bool { return address.Addr().Is4() })
	answer, err := dhcpv4.NewReplyFromRequest(asked, dhcpv4.WithOption(dhcpv4.OptServerIdentifier(server)))
	if chosen := asked.ServerIdentifier(); i < 0 || err != nil || chosen != nil && !chosen.Equal(server) {
		return nil, everyone
	}
	own, to := spec.Addresses()[i], everyone
	address := net.IP(own.Addr().AsSlice())
	if asked.ClientIPAddr.Equal(address) {
		answer.ClientIPAddr, to = address, netip.AddrPortFrom(own.Addr(), everyone.Port())
	}
	kind := dhcpv4.MessageTypeAck
	switch asked.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		kind = dhcpv4.MessageTypeOffer
	case dhcpv4.MessageTypeRequest:
		if !asked.RequestedIPAddress().Equal(address) && !asked.ClientIPAddr.Equal(address) {
			answer.UpdateOption(dhcpv4.OptMessageType(dhcpv4.MessageTypeNak))
			return answer, everyone
		}
	case dhcpv4.MessageTypeInform:
	default:
		return nil, everyone
	}
	if answer.UpdateOption(dhcpv4.OptMessageType(kind)); asked.MessageType() != dhcpv4.MessageTypeInform {
		answer.YourIPAddr = address
		answer.UpdateOption(dhcpv4.OptIPAddressLeaseTime(leaseTime))
	}
	for _, option := range options(spec, own) {
		answer.UpdateOption(option)
	}
	return answer, to
}

// Offer returns what a port's guest would be offered, if anything.
func Offer(p port.Port) []byte {
	discover := &dhcpv4.DHCPv4{Options: dhcpv4.OptionsFromList(dhcpv4.OptMessageType(dhcpv4.MessageTypeDiscover))}
	if answer, _ := lease(Spec{Port: p}, discover, net.IPv4zero); answer != nil && p.Managed() {
		return answer.ToBytes()
	}
	return nil
}

func options(spec Spec, own netip.Prefix) []dhcpv4.Option {
	ip := spec.Nic.GetIp()
	all := []dhcpv4.Option{
		dhcpv4.OptSubnetMask(net.CIDRMask(own.Bits(), 32)),
		{Code: dhcpv4.OptionInterfaceMTU, Value: dhcpv4.Uint16(spec.MTU())},
	}
	var (
		routes  []*dhcpv4.Route
		servers []net.IP
		special bool
	)
	for _, route := range ip.GetRoutes() {
		destination, err := netip.ParsePrefix(route.GetDestination())
		if router := net.ParseIP(route.GetGateway()).To4(); err == nil && router != nil {
			routes = append(routes, &dhcpv4.Route{Dest: netipx.PrefixIPNet(destination), Router: router})
			if special = special || destination.Bits() > 0; destination.Bits() == 0 {
				all = append(all, dhcpv4.OptRouter(router))
			}
		}
	}
	if special {
		// A guest that takes these disregards the router, so the default route is among them.
		all = append(all, dhcpv4.OptClasslessStaticRoute(routes...))
	}
	for _, text := range ip.GetDnsServers() {
		if server := net.ParseIP(text).To4(); server != nil {
			servers = append(servers, server)
		}
	}
	if len(servers) > 0 {
		all = append(all, dhcpv4.OptDNS(servers...))
	}
	if domains := ip.GetSearchDomains(); len(domains) > 0 {
		all = append(all, dhcpv4.OptDomainName(domains[0]), dhcpv4.OptDomainSearch(&rfc1035label.Labels{Labels: domains}))
	}
	for code, value := range ip.GetDhcpOptions() {
		all = append(all, dhcpv4.OptGeneric(dhcpv4.GenericOptionCode(code), value))
	}
	return all
}
