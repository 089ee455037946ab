package firewall

import (
	"bytes"
	"maps"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Filter applies a Policy to frames.
type Filter struct {
	*Policy

	limits [2]*rate.Limiter
	arps   *rate.Limiter

	mu sync.Mutex
	// replies gives the time until which a UDP packet with these ends passes.
	replies map[flow]time.Time
	swept   time.Time
}

type flow struct{ source, destination netip.AddrPort }

// NewFilter returns a filter that has seen no packet.
func NewFilter(p *Policy) *Filter {
	f := &Filter{Policy: p, replies: map[flow]time.Time{}}
	for d, perSecond := range p.bytesPerSecond {
		if perSecond > 0 {
			f.limits[d] = rate.NewLimiter(rate.Limit(perSecond), int(perSecond)+burstBytes)
		}
	}
	if p.bytesPerSecond[Out] > 0 {
		f.arps = rate.NewLimiter(arpsPerSecond, arpsPerSecond)
	}
	return f
}

// Judge returns a packet's fate. It marks one that goes out, in place.
func (f *Filter) Judge(p Packet, d Direction, now time.Time) driverv1.Verdict {
	switch {
	case d == Out && f.forged(p):
		return Drop
	case p.Kind == ARP:
		if len(p.Frame) > maxARPBytes || d == Out && f.arps != nil && !f.arps.AllowN(now, 1) {
			return Drop
		}
		return Accept
	case p.Kind != IPv4 && p.Kind != IPv6:
		if f.ipOnly() {
			return Drop
		}
	case f.baseline(p, d):
	case f.walledOff([...]netip.Addr{Out: p.Destination, In: p.Source}[d]):
		return Drop
	case f.hasFirewall():
		if verdict := f.firewall(p, d, now); verdict != Accept {
			return verdict
		}
	}
	if limit := f.limits[d]; limit != nil && !limit.AllowN(now, len(p.Frame)) {
		return Drop
	}
	if d == Out && f.dscp >= 0 {
		p.mark(f.dscp)
	}
	return Accept
}

func (p *Policy) forged(packet Packet) bool {
	const routerAdvertisement, neighbourAdvertisement, redirect = 134, 136, 137
	foreign := func(sources prefixes, addr netip.Addr) bool { return sources != nil && !sources.has(addr) }
	switch from, to := packet.Ports(); {
	case p.ownMAC && !bytes.Equal(packet.Frame[6:12], p.mac):
		return true
	case !p.guarded:
		return false
	case packet.Kind == ARP:
		return !bytes.Equal(packet.Frame[ethernetBytes+8:][:6], p.mac) || foreign(p.sources4, packet.Source)
	case packet.Kind == IPv4:
		return packet.Protocol == UDP && (from == dhcpServer || to == dhcpClient) || foreign(p.sources4, packet.Source)
	case packet.Protocol == UDP && to == dhcp6Client, packet.IsICMP(IPv6, routerAdvertisement, routerAdvertisement), packet.IsICMP(IPv6, redirect, redirect):
		return true
	case packet.IsICMP(IPv6, neighbourAdvertisement, neighbourAdvertisement) && foreign(p.sources6, packet.Target()):
		return true
	}
	return packet.Kind == IPv6 && foreign(p.sources6, packet.Source)
}

// baseline is what a guest needs to be on the network at all.
func (p *Policy) baseline(packet Packet, d Direction) bool {
	from, to := packet.Ports()
	dhcp, discovery := packet.Kind == IPv4 && packet.Protocol == UDP, packet.IsICMP(IPv6, 130, 143)
	if d == In {
		return dhcp && from == dhcpServer && to == dhcpClient || discovery || from == dnsPort && p.gateways.has(packet.Source)
	}
	toGateway := p.gateways.has(packet.Destination)
	return dhcp && to == dhcpServer && (toGateway || everyone4.Contains(packet.Destination)) ||
		discovery && (p.link == nil || p.link.has(packet.Destination)) || to == dnsPort && toGateway
}

func (p *Policy) walledOff(peer netip.Addr) bool {
	return p.denied.has(peer) || len(p.only) > 0 && !p.only.has(peer)
}

func (f *Filter) firewall(p Packet, d Direction, now time.Time) driverv1.Verdict {
	if p.Later || d == In && (p.IsICMP(IPv4, 3, 3) || p.IsICMP(IPv4, 11, 11) || p.IsICMP(IPv6, 1, 4)) {
		return Accept
	}
	from, to := p.Ports()
	forth := flow{netip.AddrPortFrom(p.Source, from), netip.AddrPortFrom(p.Destination, to)}
	back := flow{forth.destination, forth.source}
	mayBeReply := p.Protocol == TCP && p.Transport[13]&(syn|ack) != syn || p.IsICMP(IPv4, 0, 0) || p.IsICMP(IPv6, 129, 129)
	if mayBeReply && f.verdict(p, d.reverse(), back) == Accept || p.Protocol == UDP && f.expects(forth, now) {
		return Accept
	}
	verdict := f.verdict(p, d, forth)
	if verdict == Accept && p.Protocol == UDP {
		f.expect(back, now)
	}
	return verdict
}

// verdict is that of the rules on a packet of p's protocol, with these ends.
func (p *Policy) verdict(packet Packet, d Direction, ends flow) driverv1.Verdict {
	within := func(prefix netip.Prefix, end netip.AddrPort) bool {
		return !prefix.IsValid() || prefix.Contains(end.Addr())
	}
	for _, r := range p.rules[d] {
		protocol := r.protocol == "" || r.protocol == "tcp" && packet.Protocol == TCP || r.protocol == "udp" && packet.Protocol == UDP ||
			r.protocol == "icmp" && packet.isICMP()
		if port := ends.destination.Port(); protocol && within(r.source, ends.source) && within(r.destination, ends.destination) &&
			(r.first == 0 || port >= r.first && port <= r.last) {
			return r.verdict
		}
	}
	return p.fallback
}

func (f *Filter) expects(reply flow, now time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return now.Before(f.replies[reply])
}

func (f *Filter) expect(reply flow, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now.Sub(f.swept) > 10*time.Second {
		f.swept = now
		maps.DeleteFunc(f.replies, func(_ flow, until time.Time) bool { return until.Before(now) })
	}
	if _, known := f.replies[reply]; known || len(f.replies) < maxFlows {
		f.replies[reply] = now.Add(flowSeconds * time.Second)
	}
}
