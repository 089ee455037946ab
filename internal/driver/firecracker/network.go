package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/hostnet/port"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// Each number has a /30 of 10.214.0.0/16 as its default network, and a user from firstUser on, beyond those of sandboxes.
	numbers   = 1 << 14
	firstUser = 1_900_100_000
)

// ports returns one for each NIC. Firecracker takes only taps, so each network that Drover makes gets a bridge.
func (d *Driver) ports(m *driverv1.Machine, number int, restrict bool) (ports []port.Port) {
	for _, nic := range m.GetNics() {
		p := port.Port{Owner: m.GetOwner(), HostAccess: m.GetHostAccess(), Nic: proto.CloneOf(nic), User: firstUser + number}
		if p.Nic.Tuning = nil; p.Network() == nil {
			subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 214, byte(number >> 6), byte(number << 2)}), 30)
			gateway, ip := subnet.Addr().Next(), cmp.Or(p.Nic.GetIp(), &driverv1.IpConfig{})
			ip.Addresses, ip.Routes = []string{netip.PrefixFrom(gateway.Next(), 30).String()}, []*driverv1.Route{{Destination: "0.0.0.0/0", Gateway: gateway.String()}}
			if len(ip.GetDnsServers()) == 0 {
				ip.DnsServers = []string{gateway.String()}
			}
			// The colon is in no named network's name.
			p.Nic.Ip, p.Nic.Network = ip, &driverv1.Network{Name: "default:" + p.ID(), Type: port.NAT, Subnets: []string{subnet.String()}, Gateways: []string{gateway.String()}}
		}
		network := p.Network()
		if restrict && network.GetType() == port.NAT {
			network.Type = port.Isolated
		}
		if !p.InKernel() {
			network.Bridge = fmt.Sprintf("drover-%.4x", port.Digest(d.dir, p.Segment()))
		}
		ports = append(ports, p)
	}
	return ports
}

// ports are those of the latest start.
func (v *vm) ports(r *record) []port.Port {
	return v.d.ports(r.Boot.Machine.Message, r.Number, r.Boot.Restricted)
}

// attach may be repeated. After a failure, some ports may be attached.
func (v *vm) attach(ctx context.Context, r *record) (err error) {
	for _, p := range v.ports(r) {
		if attachErr := v.d.network.Attach(ctx, p); attachErr != nil {
			err = errors.Join(err, fmt.Errorf("the NIC %s cannot be plugged in: %w", p.Nic.GetName(), attachErr))
		}
	}
	return err
}

// SetPolicy implements driver.Networks.
func (d *Driver) SetPolicy(ctx context.Context, owner *driverv1.Owner, network string, policy *driverv1.NicPolicy) error {
	wanted := func(v *vm) *driverv1.Machine { return driver.WithPolicy(v.current().Machine.Message, network, policy) }
	_, err := d.work(ctx, owner, "policy", func(v *vm) bool { return v.has(wanted(v)) }, func(ctx context.Context, v *vm, _ *driver.Meter) error {
		return v.update(ctx, wanted(v))
	})
	return err
}
