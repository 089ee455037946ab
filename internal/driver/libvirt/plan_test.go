package libvirt

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/driver/libvirt/wiring"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func machine() *driverv1.Machine {
	return &driverv1.Machine{
		Owner: &driverv1.Owner{Id: "1", Namespace: "tenant", Name: "vm"}, DisplayName: "vm.tenant", Cpus: 2, MemoryMib: 512,
		Disks: []*driverv1.Volume{{Id: "boot", ImageId: "image"}},
		Nics: []*driverv1.Nic{{
			Name: "a", Mac: "52:54:00:00:00:01", Ip: &driverv1.IpConfig{Addresses: []string{"10.9.0.2/24"}},
			Network: &driverv1.Network{Name: "tenant/n", Type: driverv1.NetworkType_NETWORK_TYPE_NAT, Subnets: []string{"10.9.0.0/24"}, Gateways: []string{"10.9.0.1"}},
		}},
	}
}

func TestWhatLibvirtCannotDoIsNamedByItsField(t *testing.T) {
	type (
		vm  = driverv1.Machine
		nic = driverv1.Nic
	)
	const external = driverv1.NetworkType_NETWORK_TYPE_EXTERNAL
	for _, c := range []struct {
		refusals, hints string
		edit            func(*vm, *nic)
	}{
		{"", "", func(*vm, *nic) {}},
		{"disks[0].key_provider", "", func(m *vm, _ *nic) { m.Disks[0].KeyProvider = "external" }},
		{"placement.cluster", "", func(m *vm, _ *nic) { m.Placement = &driverv1.Placement{Cluster: "c"} }},
		{"nics[0].forwards", "", func(_ *vm, n *nic) { n.Forwards = []*driverv1.PortForward{{HostPort: 8080, GuestPort: 80}} }},
		{"nics[0].network.tunnel", "", func(_ *vm, n *nic) { n.Network.Tunnel = &driverv1.Tunnel{} }},
		{"nics[0].network.vlan", "", func(_ *vm, n *nic) { n.Network.Vlan = 5 }},
		{"nics[0].ip.dhcp_options", "", func(_ *vm, n *nic) { n.Ip.DhcpOptions = map[uint32][]byte{42: {1}} }},
		{"nics[0].filter.parameters", "", func(_ *vm, n *nic) {
			n.Filter = &driverv1.NicFilter{Name: "f", Parameters: map[string]string{"IP": "$(x)"}}
		}},
		{"nics[0].filter", "", func(_ *vm, n *nic) {
			n.Filter, n.Policy = &driverv1.NicFilter{Name: "f"}, &driverv1.NicPolicy{DefaultVerdict: driverv1.Verdict_VERDICT_DROP}
		}},
		// These are for another namespace than the Provider's.
		{"nics[0].network.type", "", func(_ *vm, n *nic) { n.Network.Type = driverv1.NetworkType_NETWORK_TYPE_HOST_ONLY }},
		{"nics[0].network.bridge", "", func(_ *vm, n *nic) { n.Network.Bridge = "br0" }},
		{"nics[0].network.subnets", "", func(_ *vm, n *nic) { n.Network.Subnets = []string{"10.0.0.0/7"} }},
		{"nics[0].network.existing", "", func(_ *vm, n *nic) { n.Network = &driverv1.Network{Existing: "drover-0123"} }},
		{"nics[0].network.uplink nics[0].policy", "", func(_ *vm, n *nic) { n.Network = &driverv1.Network{Type: external, Uplink: "eth0"} }},
		{"", "", func(m *vm, n *nic) {
			m.HostAccess, n.Network, n.Policy = true, &driverv1.Network{Type: external, Uplink: "eth0", HostAccess: true}, &driverv1.NicPolicy{AnySource: true}
		}},
		{"", "disks[0].medium", func(m *vm, _ *nic) { m.Disks[0].Medium = driverv1.Medium_MEDIUM_NVME }},
		{"", "disks[0].allocation", func(m *vm, _ *nic) { m.Disks[0].Allocation = driverv1.Allocation_ALLOCATION_ZEROED }},
		{"", "limits.memory_reservation_mib", func(m *vm, _ *nic) { m.Limits = &driverv1.Limits{MemoryReservationMib: 128} }},
		{"", "nics[0].policy.dscp", func(_ *vm, n *nic) { n.Policy = &driverv1.NicPolicy{Dscp: new(uint32(0))} }},
		{"", "nics[0].ip.dns_servers", func(_ *vm, n *nic) { n.Ip.DnsServers = []string{"10.1.1.1"} }},
		{"", "", func(m *vm, n *nic) {
			n.Ip.DnsServers, m.CloudInit = []string{"10.1.1.1"}, &driverv1.CloudInit{NetworkConfig: []byte("addresses: [10.1.1.1]")}
		}},
	} {
		m := machine()
		c.edit(m, m.GetNics()[0])
		fields := func(findings []*driverv1.Finding) string {
			var all []string
			for _, f := range findings {
				all = append(all, f.GetField())
			}
			return strings.Join(all, " ")
		}
		plan := PlanFor(driver.Config{Namespace: "home"}, m)
		check.Equal(t, [2]string{fields(plan.Findings.GetRefusals()), fields(plan.Findings.GetHints())}, [2]string{c.refusals, c.hints})
		check.Equal(t, plan.Domain == "", c.refusals != "")
	}
	check.Equal(t, InspectImage(&driverv1.Image{Source: &driverv1.Image_Template{Template: &driverv1.ImageTemplate{}}}).GetRefusals()[0].GetField(), "template")
}

// Nothing here is dialled.
func TestAGuestCannotSteerAConnection(t *testing.T) {
	addrs := func(texts ...string) (all []netip.Addr) {
		for _, text := range texts {
			all = append(all, netip.MustParseAddr(text))
		}
		return all
	}
	chosen := func(n *libvirtxml.Network, trusted bool, given string) (all []string) {
		p := wiring.Port{Nic: &driverv1.Nic{Ip: &driverv1.IpConfig{Addresses: []string{given}}}, Trusted: trusted}
		reported := []string{"127.0.0.1", "10.9.0.1", "10.9.0.7", "10.9.0.8", "198.51.100.1"}
		for _, r := range routesOn(n, p, nil, addrs("127.0.0.1", "10.9.0.8", "10.9.0.9", "198.51.100.1"), reported) {
			all = append(all, r.addr.String())
		}
		return all
	}
	private := &libvirtxml.Network{IPs: []libvirtxml.NetworkIP{{Address: "10.9.0.1", Netmask: "255.255.255.0"}}}
	check.Equal(t, chosen(private, true, "10.9.0.2/24"), []string{"10.9.0.2", "10.9.0.8"})
	check.Equal(t, chosen(private, false, "10.9.0.2/24"), []string{"10.9.0.8"})
	check.Equal(t, chosen(private, true, "10.9.0.1/24"), []string{"10.9.0.8"})
	check.Equal(t, chosen(&libvirtxml.Network{}, false, "10.9.0.2/24"), nil)
	check.Equal(t, chosen(&libvirtxml.Network{}, true, "10.9.0.2/24"), []string{"10.9.0.2", "10.9.0.8", "198.51.100.1"})
}

// Images and networks that an earlier release made are found again only by these.
func TestImageNamesAndNetworkMarksOfFormat1AreKnown(t *testing.T) {
	d := &Driver{site: wiring.Site{Config: driver.Config{Namespace: "default", Name: "kvm"}}}
	check.Equal(t, d.imagePrefix(), "drover-image-2cdbf892-")
	_, inv := imaginedHost(d.site.Config, machine())
	name := d.imagePrefix() + strings.Repeat("a", 64) + ".qcow2"
	b := check.Must(d.baseOf(inv, "default/"+name+"/1024"))(t)
	check.Equal(t, [2]string{b.done().Path, b.id()}, [2]string{"/pools/default/" + name + ".done", "default/" + name + "/1024"})
	check.Is(t, check.Err(d.baseOf(inv, "default/other.qcow2/1024")), driver.ErrInvalid)

	const mark = `<network xmlns="https://drover.dev/libvirt" format="%d" name="a/n" settings="s"/>`
	for format, want := range map[int]string{1: "s", 2: ""} {
		check.Equal(t, wiring.Settings(&libvirtxml.Network{Metadata: &libvirtxml.NetworkMetadata{XML: fmt.Sprintf(mark, format)}}), want)
	}
}

func TestADomainThatHasMigratedAwayIsNotStarted(t *testing.T) {
	v := &vm{record: &domain.Record{}, reason: int32(lv.DomainShutoffMigrated)}
	check.Is(t, op{}.startOrResume(v), driver.ErrInvalid, "migrated")
	v.reason = int32(lv.DomainShutoffShutdown)
	check.OK(t, v.migrated())
}

func TestAClaimsLabelOfFormat1NeverChanges(t *testing.T) {
	check.Equal(t, labelOf(&driverv1.Owner{Id: "id", Namespace: "a", Name: "claim/data"}), "drover-claim1-bea621d5b2ef42a318647c6e4a8951b4-")
}
