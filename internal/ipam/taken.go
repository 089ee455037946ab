package ipam

import (
	"math"
	"math/bits"
	"net/netip"
)

// Taken is a set of addresses in use, as a sparse bitmap: its size follows the number in it, and not that of any
// subnet, and one look covers 64 addresses. The zero value is empty.
type Taken struct {
	// words is keyed by the first address of each run of 64.
	words map[netip.Addr]uint64
	// last is the latest address that Next gave, for IPv6 and IPv4. The search goes on from there, so it does not cross
	// the full part again, and an address that was given back rests as long as can be.
	last [2]netip.Addr
}

// at returns the address with this place in addr's word.
func at(addr netip.Addr, place int) netip.Addr {
	raw := addr.As16()
	if raw[15] = raw[15]&^63 | byte(place); addr.Is4() {
		return netip.AddrFrom16(raw).Unmap()
	}
	return netip.AddrFrom16(raw)
}

func placeOf(addr netip.Addr) int { return int(addr.As16()[15] & 63) }

// Add puts addr in, and says whether it was free.
func (t *Taken) Add(addr netip.Addr) bool {
	if t.words == nil {
		t.words = map[netip.Addr]uint64{}
	}
	word, bit := t.words[at(addr, 0)], uint64(1)<<placeOf(addr)
	t.words[at(addr, 0)] = word | bit
	return word&bit == 0
}

// Remove takes addr out.
func (t *Taken) Remove(addr netip.Addr) {
	if word := t.words[at(addr, 0)] &^ (1 << placeOf(addr)); word != 0 {
		t.words[at(addr, 0)] = word
	} else {
		delete(t.words, at(addr, 0))
	}
}

// Next adds and returns a free address of pool, if there is one.
func (t *Taken) Next(pool Pool) (netip.Addr, bool) {
	last := &t.last[0]
	if pool.Subnet.Addr().Is4() {
		last = &t.last[1]
	}
	for _, start := range []netip.Addr{last.Next(), {}} {
		for _, r := range pool.Ranges {
			from := r.From()
			if from.Less(start) {
				from = start
			}
			if addr, found := t.search(from, r.To()); found {
				*last = addr
				return addr, t.Add(addr)
			}
		}
	}
	return netip.Addr{}, false
}

func (t *Taken) search(from, to netip.Addr) (netip.Addr, bool) {
	for ; from.IsValid() && !to.Less(from); from = at(from, 63).Next() {
		if free := ^t.words[at(from, 0)] & (math.MaxUint64 << placeOf(from)); free != 0 {
			addr := at(from, bits.TrailingZeros64(free))
			return addr, !to.Less(addr)
		}
	}
	return netip.Addr{}, false
}
