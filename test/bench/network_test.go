//go:build bench

package bench_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"testing"

	"github.com/drover-vm/drover/internal/hostnet"
	"github.com/drover-vm/drover/internal/hostnet/port"
	"github.com/drover-vm/drover/internal/ipam"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

func poolOf(cidr string) ipam.Pool {
	return ipam.NewPool(netip.MustParsePrefix(cidr), netip.Addr{}, nil, nil)
}

func TestAddresses(t *testing.T) {
	pool, random := poolOf("10.0.0.0/16"), rand.New(rand.NewPCG(1, 2))
	allocate := func(full float64) func() float64 {
		return func() (seconds float64) {
			for range 20 {
				var taken ipam.Taken
				for addr := pool.Subnet.Addr(); pool.Subnet.Contains(addr); addr = addr.Next() {
					if random.Float64() < full {
						taken.Add(addr)
					}
				}
				seconds += timed(func() {
					for range 1000 {
						if _, found := taken.Next(pool); !found {
							t.Fatal("the pool is full")
						}
					}
				})
			}
			return seconds
		}
	}
	compare("20,000 addresses from a /16 that is 9/10 full, against an empty one", 1.5, 21, allocate(0.9), allocate(0))

	bytes := func(cidr string) float64 {
		const copies = 1000
		var before, after runtime.MemStats
		pools, taken := make([]ipam.Pool, copies), make([]ipam.Taken, copies)
		runtime.GC()
		runtime.ReadMemStats(&before)
		for i := range pools {
			pools[i] = poolOf(cidr)
			for range 200 {
				taken[i].Next(pools[i])
			}
		}
		runtime.GC()
		runtime.ReadMemStats(&after)
		runtime.KeepAlive([]any{pools, taken})
		return float64((after.HeapAlloc - before.HeapAlloc + copies*4) / (copies * 8) * 8)
	}
	wide, narrow := bytes("2001:db8::/64"), bytes("10.0.0.0/24")
	row("memory of a /64 with 200 addresses in use, against a /24", wide/narrow, 1, fmt.Sprintf("%g bytes against %g", wide, narrow))
}

// Each host has a namespace of its own, so that the small one's nftables knows nothing of the large one's rules.
func TestRules(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	for kind, network := range map[string]*driverv1.Network{
		"nftables":    {Name: "ns/lab", Type: port.Bridged, Bridge: "br0"},
		"the gateway": {Name: "ns/lab", Type: port.Isolated, Subnets: []string{"10.0.0.0/16"}, Gateways: []string{"10.0.0.1"}},
	} {
		changer := func(nics int) func() float64 {
			name, dir := fmt.Sprintf("%s-%d", network.GetType(), nics), t.TempDir()
			host.Sh(t, "ip netns add %s; ip -n %[1]s link add br0 up type bridge", name)
			h, version := check.Must(hostnet.Open(dir))(t), uint32(0)
			t.Cleanup(h.Close)
			attach := func(n int) {
				version++
				policy := &driverv1.NicPolicy{DefaultVerdict: driverv1.Verdict_VERDICT_DROP}
				for i := range uint32(10) {
					policy.Rules = append(policy.Rules, &driverv1.FirewallRule{Verdict: driverv1.Verdict_VERDICT_ACCEPT, In: true, Protocol: "tcp", FirstPort: version + i, LastPort: version + i})
				}
				check.OK(t, h.Attach(context.Background(), port.Port{Owner: &driverv1.Owner{Name: fmt.Sprint(n)}, HostAccess: true, Nic: &driverv1.Nic{
					Mac: fmt.Sprintf("52:54:00:00:%02x:%02x", n>>8, n&255), Network: network, Policy: policy,
					Ip: &driverv1.IpConfig{Addresses: []string{fmt.Sprintf("10.0.%d.%d/16", 1+n>>8, n&255)}},
				}}))
			}
			host.On(t, name, func() {
				for n := range nics {
					attach(n)
				}
			})
			return func() (seconds float64) {
				host.On(t, name, func() {
					seconds = timed(func() {
						for n := range 10 {
							attach(n)
						}
					})
				})
				return seconds
			}
		}
		compare("10 changes of one VM's rules in "+kind+", with 1,000 NICs against 10", 2, 11, changer(1000), changer(10))
	}
}
