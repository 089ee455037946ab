package kernel

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// only keeps a socket to one interface, so that other networks and other servers can have the same port.
func only(link string) func(string, string, syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) {
			err = errors.Join(unix.BindToDevice(int(fd), link), unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
		})
		return errors.Join(controlErr, err)
	}
}

// ListenOn is for sockets that hear one interface alone. Their address may be one that is not in use yet.
func ListenOn(link string) *net.ListenConfig {
	return &net.ListenConfig{Control: func(network, address string, raw syscall.RawConn) error {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
		return only(link)(network, address, raw)
	}}
}

// DialOn connects through one interface, and so never to this host.
func DialOn(ctx context.Context, link, protocol string, to netip.AddrPort) (net.Conn, error) {
	if isLocal(to.Addr()) {
		return nil, errors.New(to.Addr().String() + " is the host's own address")
	}
	return (&net.Dialer{Control: only(link)}).DialContext(ctx, protocol, to.String())
}

func isLocal(addr netip.Addr) bool {
	routes, _ := netlink.RouteGet(addr.AsSlice())
	return len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}
