package cloudinit

import (
	"fmt"
	"net/netip"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Interface is how a guest is to set one NIC up. Its names are valid in DNS.
type Interface struct {
	MAC string
	// MTU is zero for the guest's own choice.
	MTU uint32
	// DHCP is nil unless the guest asks for its IPv4 address.
	DHCP      *DHCP
	Addresses []netip.Prefix
	Routes    []Route
	DNS       []netip.Addr
	Search    []string
}

// DHCP sets up a client. Unless DUID is set it goes by its MAC, so that clones do not get one another's lease.
type DHCP struct {
	DUID     bool
	Hostname string
	// Metric is that of the routes that it is given; zero for the guest's own choice.
	Metric uint32
}

// Route is one route. A Metric of zero is the guest's own choice.
type Route struct {
	To     netip.Prefix
	Via    netip.Addr
	Metric uint32
}

func put(node *yaml.Node, wanted bool, key string, value *yaml.Node) {
	if wanted {
		node.Content = append(node.Content, plain(key), value)
	}
}

func number(n uint32) *yaml.Node { return plain(fmt.Sprint(n)) }

func sequence[T any](items []T, node func(T) *yaml.Node) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range items {
		list.Content = append(list.Content, node(item))
	}
	return list
}

func text[T any](item T) *yaml.Node { return quoted(fmt.Sprint(item)) }

// NetworkConfig returns a version 2 network configuration, which finds each NIC by its MAC.
func NetworkConfig(interfaces []Interface) ([]byte, error) {
	ethernets := mapping()
	for i, in := range interfaces {
		nic := mapping("match", mapping("macaddress", quoted(in.MAC)), "dhcp4", plain(fmt.Sprint(in.DHCP != nil)))
		put(nic, in.MTU > 0, "mtu", number(in.MTU))
		// netplan gives an MTU to udev in a file that turns its naming off, so from the second boot on the NIC would
		// have the kernel's name. Neither of the two ever chooses one like this.
		put(nic, in.MTU > 0, "set-name", plain(fmt.Sprint("en", i)))
		if in.DHCP != nil {
			overrides := mapping()
			put(overrides, in.DHCP.Hostname != "", "hostname", quoted(in.DHCP.Hostname))
			put(overrides, in.DHCP.Metric > 0, "route-metric", number(in.DHCP.Metric))
			put(overrides, len(in.DNS) > 0, "use-dns", plain("false"))
			put(nic, true, "dhcp-identifier", plain(in.DHCP.identifier()))
			put(nic, len(overrides.Content) > 0, "dhcp4-overrides", overrides)
		}
		put(nic, len(in.Addresses) > 0, "addresses", sequence(in.Addresses, text))
		put(nic, len(in.Routes) > 0, "routes", sequence(in.Routes, func(r Route) *yaml.Node {
			// Not every renderer knows the word "default".
			route := mapping("to", text(r.To), "via", text(r.Via))
			put(route, r.Metric > 0, "metric", number(r.Metric))
			return route
		}))
		resolver := mapping()
		put(resolver, len(in.DNS) > 0, "addresses", sequence(in.DNS, text))
		put(resolver, len(in.Search) > 0, "search", sequence(in.Search, text))
		put(nic, len(resolver.Content) > 0, "nameservers", resolver)
		put(ethernets, true, fmt.Sprint("nic", i), nic)
	}
	return yaml.Marshal(mapping("version", plain("2"), "ethernets", ethernets))
}

func (d *DHCP) identifier() string {
	if d.DUID {
		return "duid"
	}
	return "mac"
}

// networkFiles returns, by path, what tells an Ignition guest the same: a unit for systemd-networkd, as on Flatcar, and
// a keyfile for NetworkManager, as on Fedora CoreOS. Both run DHCP unasked.
func networkFiles(interfaces []Interface) map[string]string {
	files := map[string]string{}
	for i, in := range interfaces {
		if in.DHCP == nil || *in.DHCP != (DHCP{}) || int(in.MTU)+len(in.Addresses)+len(in.DNS)+len(in.Search) > 0 {
			files[fmt.Sprintf("/etc/systemd/network/10-drover-%d.network", i)] = in.networkdUnit()
			files[fmt.Sprintf("/etc/NetworkManager/system-connections/drover-%d.nmconnection", i)] = in.keyfile(i)
		}
	}
	return files
}

type ini struct{ strings.Builder }

func (f *ini) line(wanted bool, format string, args ...any) {
	if wanted {
		fmt.Fprintf(f, format+"\n", args...)
	}
}

func (in Interface) networkdUnit() string {
	var f ini
	f.line(true, "[Match]\nMACAddress=%s", in.MAC)
	f.line(in.MTU > 0, "[Link]\nMTUBytes=%d", in.MTU)
	f.line(true, "[Network]")
	for _, address := range in.Addresses {
		f.line(true, "Address=%s", address)
	}
	for _, server := range in.DNS {
		f.line(true, "DNS=%s", server)
	}
	f.line(len(in.Search) > 0, "Domains=%s", strings.Join(in.Search, " "))
	if dhcp := in.DHCP; dhcp != nil {
		f.line(true, "DHCP=ipv4\n[DHCPv4]\nClientIdentifier=%s\nUseDNS=%t", dhcp.identifier(), len(in.DNS) == 0)
		f.line(dhcp.Hostname != "", "Hostname=%s", dhcp.Hostname)
		f.line(dhcp.Metric > 0, "RouteMetric=%d", dhcp.Metric)
	}
	for _, route := range in.Routes {
		f.line(true, "[Route]\nDestination=%s\nGateway=%s", route.To, route.Via)
		f.line(route.Metric > 0, "Metric=%d", route.Metric)
	}
	return f.String()
}

func (in Interface) keyfile(index int) string {
	var f ini
	f.line(true, "[connection]\nid=drover-%d\ntype=ethernet\n[ethernet]\nmac-address=%s\nmtu=%d", index, in.MAC, in.MTU)
	for _, v4 := range []bool{true, false} {
		f.line(v4, "[ipv4]")
		f.line(!v4, "[ipv6]")
		addresses, routes, servers := 0, 0, ""
		for _, address := range in.Addresses {
			if address.Addr().Is4() == v4 {
				addresses++
				f.line(true, "address%d=%s", addresses, address)
			}
		}
		for _, route := range in.Routes {
			if route.Via.Is4() == v4 {
				routes++
				f.line(true, "route%d=%s,%s,%d", routes, route.To, route.Via, route.Metric)
			}
		}
		for _, server := range in.DNS {
			if server.Is4() == v4 {
				servers += server.String() + ";"
			}
		}
		switch dhcp := in.DHCP; {
		case addresses > 0:
			f.line(true, "method=manual")
		case dhcp == nil:
			// NetworkManager refuses a resolver beside this.
			f.line(true, "method=disabled")
			continue
		case v4:
			f.line(true, "method=auto\ndhcp-client-id=%s\nignore-auto-dns=%t", dhcp.identifier(), len(in.DNS) > 0)
			f.line(dhcp.Hostname != "", "dhcp-hostname=%s", dhcp.Hostname)
			f.line(dhcp.Metric > 0, "route-metric=%d", dhcp.Metric)
		default:
			f.line(true, "method=auto")
		}
		f.line(servers != "", "dns=%s", servers)
		f.line(len(in.Search) > 0, "dns-search=%s;", strings.Join(in.Search, ";"))
	}
	return f.String()
}
