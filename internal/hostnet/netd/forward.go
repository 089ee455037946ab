package netd

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"syscall"
	"time"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// udpIdleTime ends a flow of datagrams that has had none either way.
const udpIdleTime = 90 * time.Second

type forwardKey struct {
	udp       bool
	address   string
	guestPort uint16
}

// setForwards leaves those that stay, and all connections, as they are.
func (m *member) setForwards(spec Spec) (err error) {
	wanted := map[forwardKey]bool{}
	for _, f := range spec.Nic.GetForwards() {
		address := net.JoinHostPort(f.GetHostIp(), strconv.Itoa(int(f.GetHostPort())))
		wanted[forwardKey{f.GetProtocol() == driverv1.Protocol_PROTOCOL_UDP, address, uint16(f.GetGuestPort())}] = true
	}
	for key, socket := range m.forwards {
		if !wanted[key] {
			_ = socket.Close()
			delete(m.forwards, key)
		}
	}
	for key := range wanted {
		if m.forwards[key] == nil {
			if socket, listenErr := m.listen(key); listenErr == nil {
				m.forwards[key] = socket
			} else {
				err = errors.Join(err, listenErr)
			}
		}
	}
	return err
}

func (m *member) listen(key forwardKey) (io.Closer, error) {
	if key.udp {
		socket, err := net.ListenPacket("udp4", key.address)
		if err == nil {
			go m.forwardUDP(socket.(*net.UDPConn), key.guestPort)
		}
		return socket, err
	}
	listener, err := net.Listen("tcp4", key.address)
	if err != nil {
		return nil, err
	}
	go accept(listener, func(client net.Conn) {
		if !m.segment.flows.take() {
			return
		}
		defer m.segment.flows.give()
		ctx, cancel := context.WithTimeout(context.Background(), connectTime)
		defer cancel()
		if guest, err := m.dial(ctx, "tcp", key.guestPort); err == nil {
			join(client, guest)
		}
	})
	return listener, nil
}

// forwardUDP gives each client a flow of its own, so that replies find their way back.
func (m *member) forwardUDP(socket *net.UDPConn, guestPort uint16) {
	var flows sync.Map
	back := func(guest net.Conn, client netip.AddrPort) {
		defer m.segment.flows.give()
		defer func() { _ = guest.Close() }()
		defer flows.Delete(client)
		pump(guest, func(datagram []byte) { _, _ = socket.WriteToUDPAddrPort(datagram, client) })
	}
	for buffer := make([]byte, maxFrame); ; {
		n, client, err := socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		flow, known := flows.Load(client)
		if err != nil || !known && !m.segment.flows.take() {
			continue
		}
		if !known {
			guest, err := m.dial(context.Background(), "udp", guestPort)
			if err != nil {
				m.segment.flows.give()
				continue
			}
			flow = guest
			flows.Store(client, guest)
			go back(guest, client)
		}
		send(flow.(net.Conn), buffer[:n])
	}
}

// send also keeps the flow alive.
func send(to net.Conn, datagram []byte) {
	_ = to.SetReadDeadline(time.Now().Add(udpIdleTime))
	_, _ = to.Write(datagram)
}

// pump hands on the datagrams of a flow until it is idle or closed.
func pump(from net.Conn, deliver func([]byte)) {
	// A segment's many flows cannot each have room for the largest datagram; this holds that of the largest MTU.
	for buffer := make([]byte, 16<<10); ; {
		_ = from.SetReadDeadline(time.Now().Add(udpIdleTime))
		if n, err := from.Read(buffer); err == nil && n < len(buffer) {
			deliver(buffer[:n])
		} else if err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
			return
		}
	}
}

func joinDatagrams(a, b net.Conn) {
	carry := func(to, from net.Conn) {
		pump(from, func(datagram []byte) { send(to, datagram) })
		_, _ = a.Close(), b.Close()
	}
	go carry(a, b)
	carry(b, a)
}

// join copies each way until both have ended or one has failed, and closes both.
func join(a, b net.Conn) {
	hangUp := func() { _, _ = a.Close(), b.Close() }
	defer hangUp()
	var both sync.WaitGroup
	for _, ends := range [][2]net.Conn{{a, b}, {b, a}} {
		both.Go(func() {
			if _, err := io.Copy(ends[0], ends[1]); err != nil || ends[0].(interface{ CloseWrite() error }).CloseWrite() != nil {
				hangUp()
			}
		})
	}
	both.Wait()
}
