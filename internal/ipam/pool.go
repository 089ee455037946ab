// Package ipam works out which addresses a subnet has to give, and finds a free one. It stores nothing, and imports
// nothing else of Drover's.
package ipam

import (
	"fmt"
	"math/big"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
)

// MaxCount is where counts of addresses stop, so that any JSON reader gets them right.
const MaxCount = 1 << 53

// Pool is the addresses of one subnet that are given out.
type Pool struct {
	Subnet netip.Prefix
	// Gateway is invalid if there is none.
	Gateway netip.Addr
	// Ranges are in order, and do not touch.
	Ranges []netipx.IPRange
}

// ParseAddr takes a plain address of either version.
func ParseAddr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || addr.Zone() != "" || addr.Is4In6() {
		return netip.Addr{}, fmt.Errorf("%.60q is not an IP address", text)
	}
	return addr, nil
}

// ParsePrefix takes a CIDR, or an address that stands for itself. Bits beyond the prefix are dropped.
func ParsePrefix(text string) (netip.Prefix, error) {
	if addr, err := ParseAddr(text); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil || prefix.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%.60q is not a CIDR such as 192.0.2.0/24", text)
	}
	return prefix.Masked(), nil
}

// ParseSubnet is ParsePrefix for a subnet that hosts can be in.
func ParseSubnet(text string) (netip.Prefix, error) {
	subnet, err := ParsePrefix(text)
	if err == nil && (subnet.Bits() < 8 || subnet.Bits() > subnet.Addr().BitLen()-2 || !subnet.Addr().Next().IsGlobalUnicast() || subnet.Addr().AsSlice()[0] == 0) {
		err = fmt.Errorf("%s cannot be a subnet; give one of ordinary addresses, from /8 to /%d", subnet, subnet.Addr().BitLen()-2)
	}
	return subnet, err
}

// ParseRange takes FIRST-LAST, or what ParsePrefix does.
func ParseRange(text string) (netipx.IPRange, error) {
	first, last, found := strings.Cut(text, "-")
	if !found {
		prefix, err := ParsePrefix(text)
		return netipx.RangeOfPrefix(prefix), err
	}
	from, _ := ParseAddr(first)
	to, _ := ParseAddr(last)
	if r := netipx.IPRangeFrom(from, to); r.IsValid() {
		return r, nil
	}
	return netipx.IPRange{}, fmt.Errorf("%.100q is not a range from a lower address to a higher one", text)
}

// Usable returns why no host can have addr in subnet, or nil.
func Usable(subnet netip.Prefix, addr netip.Addr) error {
	switch pointToPoint := subnet.Bits() > addr.BitLen()-2; {
	case !subnet.Contains(addr):
		return fmt.Errorf("%s is outside the subnet %s", addr, subnet)
	case !pointToPoint && (addr == subnet.Addr() || addr.Is4() && addr == netipx.PrefixLastIP(subnet)):
		return fmt.Errorf("%s is the network or broadcast address of %s", addr, subnet)
	}
	return nil
}

// NewPool returns the usable addresses of subnet within ranges, or all if there are none, less the gateway and exclude.
func NewPool(subnet netip.Prefix, gateway netip.Addr, ranges, exclude []netipx.IPRange) Pool {
	var b netipx.IPSetBuilder
	if len(ranges) == 0 {
		b.AddPrefix(subnet)
	}
	for _, r := range ranges {
		b.AddRange(r)
	}
	for _, r := range exclude {
		b.RemoveRange(r)
	}
	for _, addr := range []netip.Addr{subnet.Addr(), netipx.PrefixLastIP(subnet)} {
		if Usable(subnet, addr) != nil {
			b.Remove(addr)
		}
	}
	if gateway.IsValid() {
		b.Remove(gateway)
	}
	// The builder's only errors are for ranges that are not valid, which it leaves out.
	set, _ := b.IPSet()
	return Pool{Subnet: subnet, Gateway: gateway, Ranges: set.Ranges()}
}

// Contains says whether the pool would give addr out.
func (p Pool) Contains(addr netip.Addr) bool {
	return slices.ContainsFunc(p.Ranges, func(r netipx.IPRange) bool { return r.Contains(addr) })
}

// Overlaps says whether two pools share an address.
func (p Pool) Overlaps(other Pool) bool {
	return slices.ContainsFunc(p.Ranges, func(r netipx.IPRange) bool { return slices.ContainsFunc(other.Ranges, r.Overlaps) })
}

// Size is the number of its addresses, up to MaxCount.
func (p Pool) Size() int64 {
	size := big.NewInt(int64(len(p.Ranges)))
	for _, r := range p.Ranges {
		size.Add(size, new(big.Int).SetBytes(r.To().AsSlice())).Sub(size, new(big.Int).SetBytes(r.From().AsSlice()))
	}
	if size.Cmp(big.NewInt(MaxCount)) > 0 {
		return MaxCount
	}
	return size.Int64()
}
