package firewall

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/tcpip/checksum"
)

// The types of frame, and of what an IP packet holds.
const (
	ARP  = 0x0806
	IPv4 = 0x0800
	IPv6 = 0x86dd

	ICMP   = 1
	TCP    = 6
	UDP    = 17
	ICMPv6 = 58
)

const (
	ethernetBytes = 14
	fin, syn, rst = 1, 2, 4
	ack           = 16
)

var be = binary.BigEndian

// Packet is what is known of an Ethernet frame.
type Packet struct {
	Frame []byte
	Kind  uint16
	// Source and Destination are an ARP's sender and target too.
	Source, Destination netip.Addr
	Protocol            uint8
	// Later marks a fragment that is not the first, and so has no Transport.
	Later bool
	// Transport begins with the header of Protocol, and holds at least the fixed part of one that is known.
	Transport []byte
}

// Parse fails for a frame that is cut short, or too odd to judge.
func Parse(frame []byte) (p Packet, ok bool) {
	if len(frame) < ethernetBytes {
		return p, false
	}
	p.Frame, p.Kind = frame, be.Uint16(frame[12:])
	switch body := frame[ethernetBytes:]; p.Kind {
	case ARP:
		if len(body) < 28 || string(body[:6]) != "\x00\x01\x08\x00\x06\x04" {
			return p, false
		}
		p.Source, p.Destination = netip.AddrFrom4([4]byte(body[14:])), netip.AddrFrom4([4]byte(body[24:]))
		return p, true
	case IPv4:
		ok = p.parse4(body)
	case IPv6:
		ok = p.parse6(body)
	default:
		return p, true
	}
	return p, ok && (p.Later || len(p.Transport) >= leastBytes(p.Protocol))
}

func leastBytes(protocol uint8) int {
	switch protocol {
	case TCP:
		return 20
	case UDP, ICMP, ICMPv6:
		return 8
	}
	return 0
}

func (p *Packet) parse4(body []byte) bool {
	if len(body) < 20 || body[0]>>4 != 4 {
		return false
	}
	start, end := int(body[0]&15)*4, int(be.Uint16(body[2:]))
	if start < 20 || start > end || end > len(body) {
		return false
	}
	p.Source, p.Destination, p.Protocol = netip.AddrFrom4([4]byte(body[12:])), netip.AddrFrom4([4]byte(body[16:])), body[9]
	if p.Later = be.Uint16(body[6:])&0x1fff != 0; !p.Later {
		p.Transport = body[start:end]
	}
	return true
}

func (p *Packet) parse6(body []byte) bool {
	const hopByHop, routing, fragment, options = 0, 43, 44, 60
	if len(body) < 40 || body[0]>>4 != 6 || 40+int(be.Uint16(body[4:])) > len(body) {
		return false
	}
	p.Source, p.Destination, p.Protocol = netip.AddrFrom16([16]byte(body[8:])), netip.AddrFrom16([16]byte(body[24:])), body[6]
	rest := body[40 : 40+int(be.Uint16(body[4:]))]
	for slices.Contains([]uint8{hopByHop, routing, fragment, options}, p.Protocol) {
		if len(rest) < 8 {
			return false
		}
		length := 8 + 8*int(rest[1])
		if p.Protocol == fragment {
			length, p.Later = 8, be.Uint16(rest[2:])>>3 != 0
		}
		if p.Later || length > len(rest) {
			return p.Later
		}
		p.Protocol, rest = rest[0], rest[length:]
	}
	p.Transport = rest
	// An IPv4 address in this form would match no prefix of either version.
	return !p.Source.Is4In6() && !p.Destination.Is4In6()
}

// Ports are zero unless it is TCP or UDP.
func (p Packet) Ports() (source, destination uint16) {
	if p.Later || p.Protocol != TCP && p.Protocol != UDP {
		return 0, 0
	}
	return be.Uint16(p.Transport), be.Uint16(p.Transport[2:])
}

// IsICMP says whether it is an ICMP message of its own IP version, with a type from first to last.
func (p Packet) IsICMP(kind uint16, first, last uint8) bool {
	return p.Kind == kind && p.isICMP() && !p.Later && p.Transport[0] >= first && p.Transport[0] <= last
}

func (p Packet) isICMP() bool {
	return p.Kind == IPv4 && p.Protocol == ICMP || p.Kind == IPv6 && p.Protocol == ICMPv6
}

// Target is the address that a message of neighbour discovery is about; invalid if it is cut short.
func (p Packet) Target() netip.Addr {
	if len(p.Transport) < 24 {
		return netip.Addr{}
	}
	return netip.AddrFrom16([16]byte(p.Transport[8:]))
}

func (p Packet) mark(dscp int) {
	switch ip := p.Frame[ethernetBytes:]; p.Kind {
	case IPv4:
		ip[1] = byte(dscp<<2) | ip[1]&3
		seal(ip[:ip[0]&15*4], 10, 0)
	case IPv6:
		be.PutUint16(ip, be.Uint16(ip)&0xf03f|uint16(dscp)<<6)
	}
}

// seal writes the checksum of data, and of whatever gave initial, at offset.
func seal(data []byte, offset int, initial uint16) {
	be.PutUint16(data[offset:], 0)
	be.PutUint16(data[offset:], ^checksum.Checksum(data, initial))
}

// Refusal returns the frame that tells p's sender of its rejection, or nil where none may be sent.
func (p Packet) Refusal() []byte {
	const quoted = 512
	isError := p.IsICMP(IPv4, 3, 5) || p.IsICMP(IPv4, 11, 12) || p.IsICMP(IPv6, 0, 127) || p.Protocol == TCP && !p.Later && p.Transport[13]&rst != 0
	if group := p.Frame[0]&1 != 0; group || p.Later || isError {
		return nil
	}
	original := p.Frame[ethernetBytes:min(len(p.Frame), ethernetBytes+quoted)]
	switch {
	case p.Protocol == TCP:
		return p.answer(TCP, reset(p.Transport), 16)
	case p.Kind == IPv4:
		return p.answer(ICMP, slices.Concat([]byte{3, 13, 0, 0, 0, 0, 0, 0}, original), 2)
	}
	return p.answer(ICMPv6, slices.Concat([]byte{1, 1, 0, 0, 0, 0, 0, 0}, original), 2)
}

// IsEchoRequest says whether it is a ping.
func (p Packet) IsEchoRequest() bool { return p.IsICMP(IPv4, 8, 8) || p.IsICMP(IPv6, 128, 128) }

// EchoReply returns the frame that answers a ping.
func (p Packet) EchoReply() []byte {
	message := slices.Clone(p.Transport)
	message[0] = map[uint16]byte{IPv4: 0, IPv6: 129}[p.Kind]
	return p.answer(p.Protocol, message, 2)
}

func reset(segment []byte) []byte {
	reply := slices.Concat(segment[2:4], segment[:2], make([]byte, 16))
	reply[12], reply[13] = 5<<4, rst
	if flags := segment[13]; flags&ack != 0 {
		copy(reply[4:8], segment[8:])
	} else {
		length := len(segment) - int(segment[12]>>4)*4 + int(flags&fin+flags&syn>>1)
		reply[13] |= ack
		be.PutUint32(reply[8:], be.Uint32(segment[4:])+uint32(length))
	}
	return reply
}

// answer wraps a message, whose checksum goes at offset, in a frame back to p's sender.
func (p Packet) answer(protocol uint8, message []byte, offset int) []byte {
	addresses, pseudo := slices.Concat(p.Destination.AsSlice(), p.Source.AsSlice()), uint16(0)
	if protocol != ICMP {
		pseudo = checksum.Checksum(be.AppendUint16(append(slices.Clone(addresses), 0, protocol), uint16(len(message))), 0)
	}
	seal(message, offset, pseudo)
	ip := slices.Concat(be.AppendUint16([]byte{0x60, 0, 0, 0}, uint16(len(message))), []byte{protocol, 64}, addresses)
	if p.Kind == IPv4 {
		ip = slices.Concat(be.AppendUint16([]byte{0x45, 0}, uint16(20+len(message))), []byte{0, 0, 0, 0, 64, protocol, 0, 0}, addresses)
		seal(ip, 10, 0)
	}
	return slices.Concat(p.Frame[6:12], p.Frame[:6], p.Frame[12:14], ip, message)
}
