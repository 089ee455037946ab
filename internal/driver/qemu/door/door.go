// Package door is the way from one QEMU host to another for a single live move: a port that is open only for that, and
// a key that fits no other. It knows nothing of what goes through.
package door

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/pki"
)

// A door is on the first free one of these ports, so that a firewall can name them.
const firstPort, ports = 9450, 16

const greetingTime = 10 * time.Second

// Purpose is the first byte on a connection.
type Purpose byte

// Key opens one door.
type Key struct {
	Addresses []string  `json:"addresses"`
	Files     pki.Files `json:"files"`
}

// Open listens on an address of this host or, with none, on all. serve must be called. It hands over each
// connection that has the key, and returns once its context has ended and they all have.
func Open(address string) (key []byte, serve func(context.Context, func(Purpose, *tls.Conn)), _ error) {
	authority, err := pki.NewAuthorityFiles()
	if err != nil {
		return nil, nil, err
	}
	// The key is worth nothing once the door is shut, so it need not expire.
	files, err := authority.Issue("door", time.Now().Add(pki.Year), x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
	if err != nil {
		return nil, nil, err
	}
	config, err := files.TLS()
	if err != nil {
		return nil, nil, err
	}
	hosts := []string{address}
	if address == "" {
		name, err := os.Hostname()
		if err != nil {
			return nil, nil, err
		}
		hosts = []string{"127.0.0.1", name}
	}
	listener, port, err := listen(address, config)
	if err != nil {
		return nil, nil, err
	}
	k := Key{Files: files}
	for _, host := range hosts {
		k.Addresses = append(k.Addresses, net.JoinHostPort(host, port))
	}
	key, _ = json.Marshal(k)
	return key, func(ctx context.Context, handle func(Purpose, *tls.Conn)) { accept(ctx, listener, handle) }, nil
}

func listen(address string, config *tls.Config) (listener net.Listener, port string, err error) {
	for n := range ports {
		port = strconv.Itoa(firstPort + n)
		if listener, err = tls.Listen("tcp", net.JoinHostPort(address, port), config); err == nil {
			return listener, port, nil
		}
	}
	return nil, "", driver.Errorf(driver.ErrBusy, "none of the target's ports %d to %s is free: %v", firstPort, port, err)
}

func accept(ctx context.Context, listener net.Listener, handle func(Purpose, *tls.Conn)) {
	var handling sync.WaitGroup
	defer handling.Wait()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		accepted, err := listener.Accept()
		if err != nil {
			return
		}
		conn := accepted.(*tls.Conn)
		handling.Go(func() {
			defer func() { _ = conn.Close() }()
			defer context.AfterFunc(ctx, func() { _ = conn.NetConn().Close() })()
			var purpose [1]byte
			_ = conn.SetDeadline(time.Now().Add(greetingTime))
			if _, err := io.ReadFull(conn, purpose[:]); err == nil && conn.SetDeadline(time.Time{}) == nil {
				handle(Purpose(purpose[0]), conn)
			}
		})
	}
}

// Dial returns a connection that ends with ctx.
func (k Key) Dial(ctx context.Context, purpose Purpose) (*tls.Conn, error) {
	config, err := k.Files.TLS()
	if err != nil {
		return nil, driver.Errorf(driver.ErrInvalid, "the target has not invited the guest: it runs, or is no QEMU host")
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: greetingTime}, Config: config}
	for _, address := range k.Addresses {
		conn, dialErr := dialer.DialContext(ctx, "tcp", address)
		if dialErr == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			_, dialErr = conn.Write([]byte{byte(purpose)})
		}
		if dialErr == nil {
			return conn.(*tls.Conn), nil
		}
		err = errors.Join(err, dialErr)
	}
	return nil, driver.Errorf(driver.ErrUnavailable, "the source's host does not reach the target's: %v; open its ports %d to %d", err, firstPort, firstPort+ports-1)
}
