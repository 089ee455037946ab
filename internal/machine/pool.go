package machine

import (
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	"github.com/drover-vm/drover/internal/ipam"
)

// Pools returns the addresses that an IPPool has in each of its subnets.
func Pools(spec *drover.IPPoolSpec) (pools []ipam.Pool, r Refusals) {
	for i, given := range spec.Subnets {
		at := fmt.Sprintf("spec.subnets[%d].", i)
		subnet, err := ipam.ParseSubnet(given.CIDR)
		if r.invalid(at+"cidr", err) {
			continue
		}
		if slices.ContainsFunc(pools, func(other ipam.Pool) bool { return sameVersion(other.Subnet.Addr(), subnet.Addr()) }) {
			r.add(Invalid, at+"cidr", "a pool has one subnet of each IP version")
		}
		ranges := func(field string, texts []string) (all []netipx.IPRange) {
			for j, text := range texts {
				path := fmt.Sprintf("%s%s[%d]", at, field, j)
				if parsed, err := ipam.ParseRange(text); r.invalid(path, err) {
					continue
				} else if all = append(all, parsed); !subnet.Contains(parsed.From()) || !subnet.Contains(parsed.To()) {
					r.add(Invalid, path, "%s is outside the subnet %s", parsed, subnet)
				}
			}
			return all
		}
		pool := ipam.NewPool(subnet, r.addressIn(subnet, at+"gateway", given.Gateway), ranges("ranges", given.Ranges), ranges("exclude", given.Exclude))
		if pools = append(pools, pool); len(pool.Ranges) == 0 {
			r.add(Invalid, at+"exclude", "no address is left to give")
		}
	}
	return pools, r
}

func sameVersion(a, b netip.Addr) bool { return a.Is4() == b.Is4() }

// invalid refuses a field if there is an error, and says whether it did.
func (r *Refusals) invalid(path string, err error) bool {
	if err != nil {
		r.add(Invalid, path, "%v", err)
	}
	return err != nil
}

// addressIn reads an optional address of a host in subnet. It is not valid if it is absent or refused.
func (r *Refusals) addressIn(subnet netip.Prefix, path, text string) netip.Addr {
	if text == "" {
		return netip.Addr{}
	}
	addr, err := ipam.ParseAddr(text)
	if r.invalid(path, err) || r.invalid(path, ipam.Usable(subnet, addr)) {
		return netip.Addr{}
	}
	return addr
}
