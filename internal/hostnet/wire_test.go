package hostnet_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"

	"github.com/drover-vm/drover/internal/firewall"
	"github.com/drover-vm/drover/internal/hostnet"
	"github.com/drover-vm/drover/internal/hostnet/netd"
	"github.com/drover-vm/drover/internal/hostnet/port"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// This file plays guests that send any frame, which no guest's own stack would.

func TestMain(m *testing.M) {
	netd.Intercept()
	m.Run()
}

type bench struct {
	*testing.T
	*hostnet.Host

	dir string
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t, dir: check.Must(os.MkdirTemp("", "net"))(t)} //nolint:usetesting // A socket's path must be short.
	t.Cleanup(func() { check.OK(t, os.RemoveAll(b.dir)) })
	b.Host = check.Must(hostnet.Open(b.dir))(t)
	check.OK(t, b.Resume(t.Context(), nil))
	t.Cleanup(b.Close)
	return b
}

func ownNetwork(bridge string) *driverv1.Network {
	return &driverv1.Network{
		Name: "ns/lab", Type: port.Isolated, Bridge: bridge, HostAccess: true,
		Subnets: []string{"192.0.2.0/24", "2001:db8::/64"}, Gateways: []string{"192.0.2.1", "2001:db8::1"},
	}
}

func portOn(network *driverv1.Network, n int) port.Port {
	return port.Port{Owner: &driverv1.Owner{Namespace: "ns", Name: fmt.Sprint("vm", n)}, HostAccess: true, Nic: &driverv1.Nic{
		Name: "a", Mac: fmt.Sprintf("52:54:00:00:00:%02x", n), Network: network,
		Ip: &driverv1.IpConfig{Addresses: []string{fmt.Sprintf("192.0.2.%d/24", n), fmt.Sprintf("2001:db8::%d/64", n)}},
	}}
}

type guest struct {
	port.Port

	wire interface {
		io.ReadCloser
		SetReadDeadline(time.Time) error
	}
	send func([]byte) error
}

func (b *bench) plug(p port.Port) *guest {
	check.OK(b, b.Attach(b.Context(), p))
	g := &guest{Port: p}
	b.Cleanup(func() {
		check.OK(b, g.wire.Close())
		check.OK(b, b.Detach(context.Background(), p))
	})
	b.connect(g)
	return g
}

func (b *bench) connect(g *guest) {
	p := g.Port
	if !p.InKernel() {
		local, remote := netd.Sockets(p)
		conn := check.Must(net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(b.dir, local)}))(b)
		g.wire, g.send = conn, func(frame []byte) error {
			return check.Err(conn.WriteToUnix(frame, &net.UnixAddr{Net: "unixgram", Name: filepath.Join(b.dir, remote)}))
		}
		return
	}
	fd, request := check.Must(unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))(b), check.Must(unix.NewIfreq(b.Tap(p)))(b)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	check.OK(b, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	tap := os.NewFile(uintptr(fd), "tap")
	g.wire, g.send = tap, func(frame []byte) error { return check.Err(tap.Write(frame)) }
}

// hear returns the frames from one MAC that come before an ARP with this number, and whether that came in time.
func (g *guest) hear(from net.HardwareAddr, number uint32, patience time.Duration) (frames [][]byte, ended bool) {
	_ = g.wire.SetReadDeadline(time.Now().Add(patience))
	for {
		frame := make([]byte, 2048)
		n, err := g.wire.Read(frame)
		if err != nil {
			return frames, false
		}
		packet, _ := firewall.Parse(frame[:n])
		if packet.Kind == firewall.ARP && be.Uint32(frame[32:]) == number {
			return frames, true
		} else if (packet.Kind != firewall.ARP || n > 1000) && slices.Equal(frame[6:12], from) {
			frames = append(frames, frame[:n])
		}
	}
}

var (
	be      = binary.BigEndian
	markers uint32
)

// mark sends an ARP that every policy passes.
func (g *guest) mark(t check.T, to *guest) uint32 {
	markers++
	check.OK(t, g.send(slices.Concat(to.MAC(), g.MAC(), []byte("\x08\x06\x00\x01\x08\x00\x06\x04\x00\x02"), g.MAC(), g.Addresses()[0].Addr().AsSlice(),
		be.AppendUint32(nil, markers), []byte{0, 0}, to.Addresses()[0].Addr().AsSlice())))
	return markers
}

// reaches is for a wire that may still be coming up.
func (g *guest) reaches(t check.T, to *guest) bool {
	_, heard := to.hear(nil, g.mark(t, to), 200*time.Millisecond)
	return heard
}

func (g *guest) awaitWire(t *testing.T, to *guest) {
	t.Helper()
	check.Eventually(t, "the wire", func() (bool, any) { return g.reaches(t, to) && to.reaches(t, g), nil })
}

// exchange sends frames, and returns what arrives and what comes back. Frames keep their order, so a marker ends each wait.
func (g *guest) exchange(t check.T, to *guest, frames ...[]byte) (arrived, returned [][]byte) {
	t.Helper()
	for _, frame := range frames {
		check.OK(t, g.send(frame))
	}
	arrived, there := to.hear(frames[0][6:12], g.mark(t, to), time.Minute)
	returned, back := g.hear(to.MAC(), to.mark(t, g), time.Minute)
	check.That(t, there && back, "a marker was lost")
	return arrived, returned
}

// message is an IP packet. kind is the flags of TCP, or the type of ICMP.
type message struct {
	source, destination netip.AddrPort
	protocol, kind      uint8
	padding             int
}

func (m message) frame(from, to net.HardwareAddr) []byte {
	body := slices.Concat(be.AppendUint16(nil, m.source.Port()), be.AppendUint16(nil, m.destination.Port()), make([]byte, 20+m.padding))
	sumAt := 2
	switch m.protocol {
	case firewall.TCP:
		body[12], body[13], sumAt = 5<<4, m.kind, 16
	case firewall.UDP:
		be.PutUint16(body[4:], uint16(len(body)))
		sumAt = 6
	default:
		copy(body, []byte{m.kind, 0, 0, 0, 0, 0, 0, 0})
		copy(body[8:], m.source.Addr().AsSlice())
	}
	addresses, length, pseudo := slices.Concat(m.source.Addr().AsSlice(), m.destination.Addr().AsSlice()), uint16(len(body)), uint16(0)
	if m.protocol != firewall.ICMP {
		pseudo = checksum.Checksum(be.AppendUint16(slices.Concat(addresses, []byte{0, m.protocol}), length), 0)
	}
	be.PutUint16(body[sumAt:], ^checksum.Checksum(body, pseudo))
	if m.source.Addr().Is6() {
		return slices.Concat(to, from, be.AppendUint16([]byte{0x86, 0xdd, 0x60, 0, 0, 0}, length), []byte{m.protocol, 255}, addresses, body)
	}
	ip := slices.Concat(be.AppendUint16([]byte{0x45, 0}, 20+length), []byte{0, 0, 0, 0, 64, m.protocol, 0, 0}, addresses)
	be.PutUint16(ip[10:], ^checksum.Checksum(ip, 0))
	return slices.Concat(to, from, []byte{8, 0}, ip, body)
}

func datagram(from, to *guest, padding int) []byte {
	return message{netip.AddrPortFrom(from.Addresses()[0].Addr(), 1000), netip.AddrPortFrom(to.Addresses()[0].Addr(), 2000), firewall.UDP, 0, padding}.frame(from.MAC(), to.MAC())
}
