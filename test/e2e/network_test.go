package e2e_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

// site is a host in a namespace of the test's own. Its uplink leads to one other, "outside", and no further.
type site struct {
	*testenv.Standalone

	t *testing.T
}

const (
	hostAddress, outside, outside6 = "198.51.100.1", "198.51.100.2", "2001:db8:1::2"
	// serve answers on the ports 7000 and 7001.
	serve = `userData: {cloudInit: {inline: "#!/bin/sh\nfor p in 7000 7001; do nc -ll -p $p -e hostname & done\n"}}`
)

// tell answers each connection with the address that it came from.
func tell(t *testing.T, address string) {
	listener := check.Must(net.Listen("tcp", address))(t)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			fmt.Fprintln(conn, conn.RemoteAddr().(*net.TCPAddr).IP)
			_ = conn.Close()
		}
	}()
}

func newSite(t *testing.T) site {
	host.Sh(t, `ip netns add outside; ip link add up0 up type veth peer name eth0 netns outside
		ip addr add %[1]s/24 dev up0; ip addr add 2001:db8:1::1/64 dev up0 nodad; ip route add default via %[2]s
		ip -n outside link set lo up; ip -n outside link set eth0 up; ip -n outside addr add %[2]s/24 dev eth0; ip -n outside addr add %[3]s/64 dev eth0 nodad
		echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding; echo 0 0 >/proc/sys/net/ipv4/ping_group_range
		nft add table inet theirs`, hostAddress, outside, outside6)
	host.On(t, "outside", func() { tell(t, ":80") })
	tell(t, ":8080")
	resolver := &dns.Server{PacketConn: check.Must(net.ListenPacket("udp", "127.0.0.1:53"))(t), Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		answer := new(dns.Msg).SetReply(query)
		if q := query.Question[0]; q.Name != "far.example." {
			answer.Rcode = dns.RcodeNameError
		} else if q.Qtype == dns.TypeA {
			answer.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(outside)}}
		}
		_ = w.WriteMsg(answer)
	})}
	go func() { _ = resolver.ActivateAndServe() }()
	return site{testenv.NewStandalone(t, t.TempDir()), t}
}

func (s site) up() { s.Do("up", "--detach") }

func networkManifest(name, spec string) string {
	return testenv.Object("VMNetworkAttachment", name+", annotations: {"+api.AnnotationAllowedNamespaces+": tenant}", spec)
}

// tenantManifest is the VM guest in the namespace tenant.
func tenantManifest(more string) string {
	return "---\n{apiVersion: v1, kind: Namespace, metadata: {name: tenant}}\n" + strings.NewReplacer("{name: tiny}", "{name: tiny, namespace: default}",
		"{name: guest}", "{name: guest, namespace: tenant}").Replace(testenv.Manifest("guest", more))
}

// in runs a script in a guest, whatever its outcome. ask HOST PORT prints the answer, or "no".
func (s site) in(vm, script string) string {
	s.Helper()
	namespace := map[bool]string{true: "tenant", false: "default"}[vm == "guest"]
	const ask = `ask() { timeout 3 nc $1 $2 -e sh -c 'cat >/tmp/answer' 2>/dev/null && cat /tmp/answer || echo no; }; `
	return strings.Join(strings.Fields(s.Do("exec", "-n", namespace, vm, "--", "sh", "-c", ask+script+"; true")), " ")
}

func (s site) await(vm, script, want string) {
	s.Helper()
	check.Eventually(s.t, fmt.Sprintf("%q from %q in %s", want, script, vm), func() (bool, any) {
		got := s.in(vm, script)
		return got == want, got
	})
}

func (s site) assertClean(links string) {
	s.Helper()
	s.AssertEmpty()
	check.Equal(s, host.Sh(s, "ip -br link | cut -d' ' -f1 | cut -d@ -f1 | xargs; nft list tables"), links+"\ntable inet theirs")
	check.Eventually(s.t, "the end of netd", func() (bool, any) { return len(host.Netds(s, string(s.Dir))) == 0, nil })
}

func TestPacketsObeyTheGateway(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	s := newSite(t)
	// Drover and its guests run without the capability that the kernel's networks need.
	s.Wrapper = []string{"setpriv", "--bounding-set", "-net_admin,-net_raw,-net_bind_service"}
	s.up()
	check.Contains(t, s.Refuse("network", "create", "x", "--type", "host-only"), "spec.network.type", "CAP_NET_ADMIN")
	s.obey("", "")
}

func (s site) obey(labBridge, backBridge string) {
	t := s.t
	lab := func(more string) string {
		return networkManifest("lab", "network: {type: nat, mtu: 1400, subnets: [10.9.0.0/24, 'fd09::/64']"+labBridge+"}, "+more)
	}
	const onLab = "{name: a, networkRef: {name: lab, namespace: default}"
	webNICs := onLab + ", ports: [{hostPort: 9000, guestPort: 7000}]}"
	s.Feed(lab("ipAllocation: {dhcpConfig: {options: {ntp-server: 10.9.0.123}}}")+networkManifest("back", "network: {type: isolated, subnets: [10.8.0.0/24]"+backBridge+"}")+
		testenv.Manifest("web", "networks: ["+webNICs+"], "+serve), "apply", "--wait", "-f", "-")
	s.Feed(tenantManifest("networks: ["+onLab+", ipAddress: 10.9.0.50}, {name: own}], "+serve), "apply", "--wait", "-f", "-")
	check.Contains(t, s.Feed("#!/bin/sh\nnc -ll -p 7000 -e hostname &\n", "launch", "db", "--network", "back", "--ip", "10.8.0.7", "--user-data", "-"), "db is running at 10.8.0.7")
	check.Contains(t, s.Refuse("launch", "twin", "--network", "back", "--ip", "10.8.0.7"), "another NIC has the address 10.8.0.7")
	check.Contains(t, s.Refuse("network", "delete", "lab"), "used by web, tenant/guest")
	check.Contains(t, s.Do("network", "list"), "10.9.0.0/24,fd09::/64", "isolated")

	// Guests find each other and the outside, by address and by name, and nothing of another network.
	s.await("guest", "ask web.default.internal 7000; ask 10.9.0.2 7000; ask fd09::2 7000", "web web web")
	check.Equal(t, s.in("web", "ask far.example 80; ask "+outside6+" 80; ask guest.tenant.internal 7000; ask web 7000; cat /sys/class/net/eth0/mtu; ping -c1 -W5 "+outside+" | grep -c ttl"),
		hostAddress+" 2001:db8:1::1 guest web 1400 1")
	s.await("web", `printf '#!/bin/sh\necho $ntpsrv\n' >/tmp/show; chmod +x /tmp/show; udhcpc -nq -O ntpsrv -s /tmp/show 2>/dev/null`, "10.9.0.123")
	check.Equal(t, s.in("web", "ask 10.8.0.7 7000; ask db.default.internal 7000"), "no no")
	check.Equal(t, s.in("db", "ask db 7000; ip route add default via 10.8.0.1; ask 10.9.0.2 7000; ask "+outside+" 80; ask 10.8.0.1 8080; ask "+hostAddress+" 8080; nslookup far.example | grep -c 198"),
		"db no no no no 0")
	s.forwards()

	// The host is there for a VM at home, and for no other: neither on the network, nor on that which it has to itself.
	check.That(t, s.in("web", "ask "+hostAddress+" 8080") != "no", "a VM at home cannot reach the host")
	const atHost = "; ask " + hostAddress + " 8080; ask 10.9.0.1 8080; ask 10.0.3.2 8080; ask 2001:db8:1::1 8080; "
	check.Equal(t, s.in("guest", "ask "+outside+" 80"+atHost+"ip route add 198.51.100.0/24 via 10.0.3.2; ask "+outside+" 80"+atHost+"ip route del 198.51.100.0/24"),
		strings.TrimSpace(strings.Repeat(hostAddress+" no no no no ", 2)))

	const spoof = "ip addr add 10.9.0.99/24 dev eth0; ping -c1 -W2 -I 10.9.0.99 10.9.0.2 | grep -c ttl; ip addr del 10.9.0.99/24 dev eth0"
	const flood = "ping -q -c 150 -i 0.01 -s 1300 -W 2 10.9.0.2 | grep -c ' 0% packet loss'"
	check.Equal(t, s.in("guest", spoof), "0")
	s.Apply(lab("security: {antiSpoofing: false}, qos: {dscp: 46}"))
	s.await("guest", spoof, "1")
	s.await("guest", flood, "1")
	s.marks(46)
	s.Apply(lab("qos: {egressLimit: 8000}"))
	s.await("guest", flood, "0")
	s.Apply(lab("security: {isolation: {mode: strict}}"))
	s.await("web", "ask "+outside+" 80; nslookup far.example | grep -c 198; ask 10.9.0.50 7000", "no 0 guest")

	s.Apply(lab(`security: {firewall: {enabled: true, defaultPolicy: DROP, rules: [{name: out, action: ACCEPT, direction: out},
		{name: both, action: ACCEPT, direction: in, protocol: tcp, ports: {start: 7000, end: 7001}, priority: 20},
		{name: but, action: REJECT, direction: in, sourceCIDR: 10.9.0.0/24, ports: {start: 7001}, priority: 10}]}}`))
	const probe, ruled = "ask 10.9.0.2 7000; ask 10.9.0.2 7001; ask fd09::2 7001; ping -c1 -W1 10.9.0.2 | grep -c ttl; ask far.example 80", "web no web 0 " + hostAddress
	s.await("guest", probe, ruled)

	// A NIC comes and goes while the guest runs.
	s.Feed(testenv.Manifest("web", "networks: ["+webNICs+", {name: b, networkRef: {name: back}}], "+serve), "apply", "--wait", "-f", "-")
	s.await("web", "ip link set eth1 up 2>/dev/null && udhcpc -nq -i eth1 -s /etc/tiny/dhcp-event >/dev/null 2>&1; ask 10.8.0.7 7000", "db")
	s.Feed(testenv.Manifest("web", "networks: ["+webNICs+"], "+serve), "apply", "--wait", "-f", "-")
	s.await("web", "ls /sys/class/net", "eth0 lo")
	s.Do("delete", "db")
	s.Do("network", "delete", "back")

	// The rules hold without Drover, and are back after the death of netd, and after that of all that a reboot ends.
	s.Kill()
	s.forwards()
	s.up()
	host.Kill(t, host.Netds(t, string(s.Dir))[0])
	s.await("guest", probe, ruled)
	s.Kill()
	for _, pid := range append(s.QEMUs(), host.Netds(t, string(s.Dir))...) {
		host.Kill(t, pid)
	}
	host.Sh(t, "nft flush ruleset; nft add table inet theirs; for l in $(ip -br link | grep -oE '^(dv|lab)[^@ ]*'); do ip link del $l 2>/dev/null || true; done")
	s.up()
	for vm, namespace := range map[string]string{"web": "default", "guest": "tenant"} {
		s.Do("start", "-n", namespace, vm)
	}
	s.in("web", "for p in 7000 7001; do nc -ll -p $p -e hostname >/dev/null 2>&1 & done")
	s.await("guest", probe, ruled)

	s.Do("delete", "web")
	s.Do("delete", "-n", "tenant", "guest")
	s.Do("network", "delete", "lab")
	s.assertClean("lo up0")
}

func (s site) forwards() {
	s.Helper()
	conn := check.Must(net.Dial("tcp", "127.0.0.1:9000"))(s)
	defer func() { check.OK(s, conn.Close()) }()
	check.Equal(s, string(check.Must(io.ReadAll(conn))(s)), "web\n")
}

// marks looks at a datagram of the VM web as it arrives outside.
func (s site) marks(dscp int) {
	s.Helper()
	host.Sh(s, `ip netns exec outside nft "add table ip spy; add chain ip spy in { type filter hook input priority 0; }; add rule ip spy in udp dport 53 ip dscp %d counter"`, dscp)
	check.Eventually(s.t, "a marked packet", func() (bool, any) {
		s.in("web", "timeout 1 nslookup far.example "+outside)
		return !strings.Contains(host.Sh(s, "ip netns exec outside nft list table ip spy"), "packets 0"), nil
	})
}
