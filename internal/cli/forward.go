package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/remotecommand"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/gateway"
)

const loopback = "127.0.0.1"

var portPair = regexp.MustCompile(`(?i)^(?:(?:(\d+\.\d+\.\d+\.\d+):)?(\d{0,5}):)?(\d{1,5})(?:/(tcp|udp))?$`)

// parsePorts reads [[IP:]HOST:]GUEST[/udp]. A host port that is empty or 0 is returned as 0.
func parsePorts(text string) (api.PortForward, error) {
	if match := portPair.FindStringSubmatch(text); match != nil {
		guest, _ := strconv.Atoi(match[3])
		host, _ := strconv.Atoi(match[2])
		if !strings.Contains(text, ":") {
			host = guest
		}
		if guest > 0 && max(guest, host) < 1<<16 {
			return api.PortForward{HostIP: match[1], HostPort: int32(host), GuestPort: int32(guest), Protocol: strings.ToUpper(match[4])}, nil
		}
	}
	return api.PortForward{}, fmt.Errorf("%q is not a port to forward; give it as 8080:80, with ports up to 65535", text)
}

// tunnel is a local address that leads to a stream of a VM.
type tunnel struct {
	address, subresource string
	query                string
	// announcement takes the address that is listened on.
	announcement func(net.Addr) string
}

// serve gives each connection a stream of its own, until ctx ends.
func (s *session) serve(ctx context.Context, p patience, name string, tunnels ...tunnel) error {
	vm, err := s.get(ctx, name)
	if err == nil {
		_, err = s.await(ctx, p, vm, isUp)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	listeners, ctx := errgroup.WithContext(ctx)
	for _, t := range tunnels {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", t.address)
		if err != nil {
			return fmt.Errorf("%w; choose another local port", err)
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		fmt.Fprintln(s.out, t.announcement(listener.Addr()))
		listeners.Go(func() error {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return err
				}
				go s.carry(ctx, name, t, conn)
			}
		})
	}
	return listeners.Wait()
}

func (s *session) carry(ctx context.Context, name string, t tunnel, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	query, err := url.ParseQuery(t.query)
	if err == nil {
		err = s.stream(ctx, name, t.subresource, query, remotecommand.StreamOptions{Stdin: conn, Stdout: conn})
	}
	if err != nil && ctx.Err() == nil {
		fmt.Fprintf(s.err, "%s: %v\n", name, err)
	}
}

func (a *app) portForwardCommand() *cobra.Command {
	var p patience
	cmd := &cobra.Command{
		Use:     "port-forward NAME [LOCAL:]PORT...",
		Short:   "Lead TCP ports of this computer to a guest, until interrupted",
		Example: "  drover port-forward web 8080:80\n  drover port-forward web :80   # any free port",
		Args:    names(2, -1),
	}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		var tunnels []tunnel
		for _, arg := range args[1:] {
			ports, err := parsePorts(arg)
			if err != nil {
				return err
			} else if ports.Protocol == "UDP" {
				return fmt.Errorf("%s: only TCP is carried; for UDP, use the VM's spec.networks[].ports", arg)
			}
			tunnels = append(tunnels, tunnel{
				fmt.Sprint(cmp.Or(ports.HostIP, loopback), ":", ports.HostPort), gateway.PortForward, fmt.Sprint("port=", ports.GuestPort),
				func(address net.Addr) string {
					return fmt.Sprintf("%s leads to port %d of %s", address, ports.GuestPort, args[0])
				},
			})
		}
		return s.serve(ctx, p, args[0], tunnels...)
	})
	p.addTimeoutTo(cmd)
	return cmd
}

func (a *app) vncCommand() *cobra.Command {
	var (
		p    patience
		port uint16
	)
	cmd := &cobra.Command{Use: "vnc NAME", Short: "Offer a VM's screen to a VNC viewer on this computer, until interrupted", Args: names(1, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		return s.serve(ctx, p, args[0], tunnel{
			fmt.Sprint(loopback, ":", port), gateway.Attach, "screen=true",
			func(address net.Addr) string { return fmt.Sprintf("The screen of %s is at vnc://%s", args[0], address) },
		})
	})
	cmd.Flags().Uint16Var(&port, "port", 0, "port to listen on (default: any that is free)")
	p.addTimeoutTo(cmd)
	return cmd
}
