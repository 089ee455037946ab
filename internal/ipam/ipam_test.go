package ipam_test

import (
	"net/netip"
	"testing"

	"go4.org/netipx"
	"pgregory.net/rapid"

	"github.com/drover-vm/drover/internal/ipam"
	"github.com/drover-vm/drover/test/check"
)

func TestNextGivesEachFreeAddressOnce(t *testing.T) {
	check.Seeded(t, 1)
	rapid.Check(t, func(t *rapid.T) {
		subnet := netip.MustParsePrefix(rapid.SampledFrom([]string{"192.0.2.0/24", "192.0.2.4/30", "2001:db8::100/120", "223.255.255.128/25"}).Draw(t, "subnet"))
		var all []netip.Addr
		for addr := subnet.Addr(); subnet.Contains(addr); addr = addr.Next() {
			all = append(all, addr)
		}
		addresses := rapid.SampledFrom(all)
		ranges := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) netipx.IPRange {
			first := rapid.IntRange(0, len(all)-1).Draw(t, "first")
			return netipx.IPRangeFrom(all[first], all[rapid.IntRange(first, len(all)-1).Draw(t, "last")])
		}), 0, 3)
		gateway, within, excluded := addresses.Draw(t, "gateway"), ranges.Draw(t, "ranges"), ranges.Draw(t, "exclude")
		among := func(addr netip.Addr, ranges []netipx.IPRange) (is bool) {
			for _, r := range ranges {
				is = is || r.Contains(addr)
			}
			return is
		}
		offered := map[netip.Addr]bool{}
		for i, addr := range all {
			if i > 0 && (i < len(all)-1 || addr.Is6()) && addr != gateway && (len(within) == 0 || among(addr, within)) && !among(addr, excluded) {
				offered[addr] = true
			}
		}
		pool, taken, model := ipam.NewPool(subnet, gateway, within, excluded), &ipam.Taken{}, map[netip.Addr]bool{}
		check.Equal(t, int(pool.Size()), len(offered))
		next := func() bool {
			addr, found := taken.Next(pool)
			check.That(t, !found || offered[addr] && !model[addr], "%s is not free", addr)
			model[addr] = true
			return found
		}
		for _, addr := range rapid.SliceOf(addresses).Draw(t, "steps") {
			if next(); model[addr] {
				taken.Remove(addr)
			} else {
				check.Equal(t, taken.Add(addr), true)
			}
			model[addr] = !model[addr]
		}
		for found := true; found; {
			found = next()
		}
		for addr := range offered {
			check.That(t, model[addr], "the pool is said to be full, and %s is free", addr)
		}
	})
}

func TestBadTextIsNamed(t *testing.T) {
	for _, text := range []string{"", "10.0.0.0/33", "10.0.0/24", "10.0.0.1", "10.0.0.0/31", "127.0.0.0/24", "224.0.0.0/24", "169.254.0.0/16", "0.0.0.0/8", "fe80::/64", "::ffff:10.0.0.0/120"} {
		check.Fails(t, check.Err(ipam.ParseSubnet(text)), text)
	}
	check.Fails(t, check.Err(ipam.ParseRange("10.0.0.9-10.0.0.1")), "lower address")
	check.Equal(t, check.Must(ipam.ParseSubnet(" 2001:DB8::1/64"))(t).String(), "2001:db8::/64")
	check.Equal(t, ipam.NewPool(netip.MustParsePrefix("2001:db8::/64"), netip.Addr{}, nil, nil).Size(), ipam.MaxCount)
}
