// Package drivertest is the conformance suite: what every driver must do, called directly and through gRPC.
package drivertest

import (
	"context"
	"errors"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/remote"
	"github.com/drover-vm/drover/test/check"
)

// Hypervisor makes an empty hypervisor for one test, and returns how to open a driver on it, as often as needed.
type Hypervisor func(t *testing.T) (open func() driver.Driver)

// Run runs the suite. The driver must be able to prepare the built-in image tiny.
func Run(t *testing.T, hypervisor Hypervisor) {
	for name, wrap := range map[string]func(*testing.T, driver.Driver) driver.Driver{
		"direct": func(_ *testing.T, d driver.Driver) driver.Driver { return d },
		"grpc":   overGRPC,
	} {
		t.Run(name, func(t *testing.T) {
			for _, c := range cases {
				t.Run(c.name, func(t *testing.T) {
					open := hypervisor(t)
					c.run(NewRig(t, func() driver.Driver { return wrap(t, open()) }))
				})
			}
		})
	}
}

// served is a client whose Close also ends the server and the driver behind it.
type served struct {
	*remote.Client

	server *grpc.Server
	behind driver.Driver
}

func (s served) Close() error {
	err := s.Client.Close()
	s.server.Stop()
	return errors.Join(err, s.behind.Close())
}

func overGRPC(t *testing.T, d driver.Driver) driver.Driver {
	listener, server := bufconn.Listen(1<<20), grpc.NewServer(grpc.WaitForHandlers(true))
	remote.Register(server, d)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient("passthrough:///driver", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	check.OK(t, err)
	return served{Client: remote.NewClient(conn), server: server, behind: d}
}
