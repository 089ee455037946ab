package netd

import (
	"net"
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"github.com/drover-vm/drover/internal/hostnet/port"
)

const (
	dnsPort = 53
	// ttl is short, as a name goes with its VM.
	ttl = 10
)

func (s *segment) serveDNS(gateway netip.Addr) error {
	at := netip.AddrPortFrom(gateway, dnsPort)
	conn, err := s.station.listenUDP(at)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, conn)
	listener, err := s.station.listenTCP(at)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, listener)
	for _, server := range []*dns.Server{{PacketConn: conn, UDPSize: dns.DefaultMsgSize}, {Listener: listener}} {
		server.Handler = dns.HandlerFunc(s.answerDNS)
		// It ends when its socket is closed.
		go func() { _ = server.ActivateAndServe() }()
	}
	return nil
}

func (s *segment) answerDNS(w dns.ResponseWriter, query *dns.Msg) {
	// A connection that the guest has reset has no address.
	remote := w.RemoteAddr()
	if remote == nil || len(query.Question) != 1 {
		return
	}
	asker, _ := netip.ParseAddrPort(remote.String())
	transport, answer := remote.Network(), new(dns.Msg).SetReply(query)
	answer.RecursionAvailable = true
	switch records, known := s.records(query.Question[0]); {
	case known:
		answer.Authoritative, answer.Answer = true, records
	case !s.mayAskOutside(asker.Addr().Unmap()):
		answer.Rcode = dns.RcodeNameError
	default:
		if outside := s.askOutside(transport, query); outside != nil {
			answer = outside
		} else {
			answer.Rcode = dns.RcodeServerFailure
		}
	}
	answer.Compress = true
	_ = w.WriteMsg(answer)
}

// records are those of the VMs on this segment, and of no other.
func (s *segment) records(q dns.Question) (records []dns.RR, known bool) {
	name, header := strings.ToLower(q.Name), dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: ttl}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, m := range s.byName[name] {
		for _, address := range m.settings.Load().Addresses() {
			if ip := address.Addr(); ip.Is4() && q.Qtype == dns.TypeA {
				records = append(records, &dns.A{Hdr: header, A: ip.AsSlice()})
			} else if ip.Is6() && q.Qtype == dns.TypeAAAA {
				records = append(records, &dns.AAAA{Hdr: header, AAAA: ip.AsSlice()})
			}
		}
	}
	if q.Qtype == dns.TypePTR {
		for address, m := range s.byAddress {
			if reverse, _ := dns.ReverseAddr(address.String()); reverse == name {
				return []dns.RR{&dns.PTR{Hdr: header, Ptr: nameOf(m.settings.Load().Spec)}}, true
			}
		}
	}
	return records, len(s.byName[name]) > 0
}

// mayAskOutside keeps DNS from being a way out for guests that have no other. A sender whose address we did not give
// could be any of them.
func (s *segment) mayAskOutside(asker netip.Addr) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if m := s.byAddress[asker]; m != nil {
		return s.first.Network().GetType() == port.NAT && !m.settings.Load().filter.Confined()
	}
	for _, m := range s.members {
		if m.settings.Load().filter.Confined() {
			return false
		}
	}
	return s.first.Network().GetType() == port.NAT
}

// askOutside passes a query to the host's name servers, and returns nil if none answers.
func (s *segment) askOutside(transport string, query *dns.Msg) *dns.Msg {
	if !s.queries.take() {
		return nil
	}
	defer s.queries.give()
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return nil
	}
	for _, server := range config.Servers {
		if answer, _, err := (&dns.Client{Net: transport}).Exchange(query, net.JoinHostPort(server, config.Port)); err == nil {
			return answer
		}
	}
	return nil
}
