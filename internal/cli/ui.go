package cli

import (
	"context"
	"fmt"
	"net"

	"github.com/spf13/cobra"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	"github.com/drover-vm/drover/internal/fleet"
	"github.com/drover-vm/drover/internal/ui"
)

func (a *app) uiCommand() *cobra.Command {
	var port uint16
	cmd := &cobra.Command{Use: "ui", Short: "Serve the web console on this computer, with your own kubeconfig, until interrupted", Args: names(0, 0)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, _ []string) error {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", fmt.Sprint(loopback, ":", port))
		if err != nil {
			return err
		}
		defer func() { _ = listener.Close() }()
		console, err := ui.New(s.config, listener.Addr().String(), ui.Site{Server: s.config.Host, Namespace: s.namespace, Home: s.home(ctx), Confined: a.namespace != ""},
			func(ctx context.Context, r ui.PlanRequest) (*drover.MigrationPlan, error) {
				there := *s
				there.namespace = r.Namespace
				plan, _, err := (&planning{from: r.From, to: r.To, waveSize: usualWaveSize}).propose(ctx, &there, (*fleet.Census).SelectObjects, r.VMs)
				return plan, err
			})
		if err != nil {
			return err
		}
		// No browser is started with it, as other users can read a command line.
		fmt.Fprintln(s.err, "Open this link, which works once. Enter gives another, and Ctrl-C ends the console.")
		fmt.Fprintln(s.out, console.Invite())
		go func() {
			for lines := a.prompter().lines; lines.Scan(); {
				fmt.Fprintln(s.out, console.Invite())
			}
		}()
		return console.Serve(ctx, listener)
	})
	cmd.Flags().Uint16Var(&port, "port", 0, "port to listen on (default: any that is free)")
	return cmd
}
