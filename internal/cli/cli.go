// Package cli is the drover command. Apart from up and down, it is a client of the Kubernetes API and nothing else.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/version"
)

// Standalone runs the control plane. It is passed in, so that this package does not link Kubernetes itself.
type Standalone func(ctx context.Context, dir datadir.Dir, port int, restrictNetwork bool, metricsAddress string, ready func(server, hypervisor string)) error

// app holds the streams and global flags of one run.
type app struct {
	in       io.Reader
	out, err io.Writer

	kubeconfig, namespace, dataDir string
	// inSandbox has the commands for guests mean sandboxes, and container one of theirs.
	inSandbox bool
	container string

	selector    selector
	yes, dryRun bool
	// deeds is told of what a dry run would have done.
	deeds io.Writer
}

// The exit codes, beside 0 and an interrupt's.
const exitFailed, exitUsage, exitDiffers = 1, 2, 3

// exitError ends the program with a code of its own, and a message if it wraps an error.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }
func (e exitError) Unwrap() error { return e.err }

// Main runs a command line, and returns its exit code. more are the commands that are no clients.
func Main(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer, standalone Standalone, more ...*cobra.Command) int {
	a := &app{in: in, out: out, err: errOut}
	root := &cobra.Command{
		Use:           "drover",
		Short:         "Virtual machines from Kubernetes manifests, with or without a cluster",
		Example:       "  drover up --detach\n  drover launch web\n  drover exec web -- uname -a",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.PersistentFlags().StringVar(&a.kubeconfig, "kubeconfig", "", "kubeconfig to use (default: $KUBECONFIG, a running standalone, ~/.kube/config)")
	root.PersistentFlags().StringVarP(&a.namespace, "namespace", "n", "", "namespace to act in (default: the kubeconfig's)")
	root.PersistentFlags().StringVar(&a.dataDir, "data-dir", "", "the standalone's directory (default: $DROVER_DATA_DIR, ~/.local/share/drover)")
	root.AddCommand(a.upCommand(standalone), a.downCommand(), a.launchCommand(), a.applyCommand(), a.listCommand(),
		a.startCommand(), a.stopCommand(), a.restartCommand(), a.deleteCommand(), a.adoptCommand(), a.convertCommand(),
		a.snapshotCommand(), a.cloneCommand(), a.migrateCommand(), a.scaleCommand(), a.rolloutCommand(), a.placeCommand(),
		a.providerCommand(), a.imageCommand(), a.networkCommand(), a.sandboxCommand(), a.poolCommand(),
		a.execCommand(), a.shellCommand(), a.copyCommand(), a.portForwardCommand(), a.vncCommand(),
		a.consoleCommand(), a.logsCommand(), a.versionCommand(),
		a.describeCommand(), a.doctorCommand(), a.diffCommand(), a.validateCommand(), a.topCommand(), a.resizeCommand(), a.uiCommand())
	for _, cmd := range more {
		if group, _, err := root.Find([]string{cmd.Name()}); err == nil && group != root {
			group.AddCommand(cmd.Commands()...)
		} else {
			root.AddCommand(cmd)
		}
	}
	a.unify(root, "")
	if filepath.Base(os.Args[0]) == "kubectl-drover" {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl drover"}
	} else if filepath.Base(os.Args[0]) == "kubectl_complete-drover" {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root.SetIn(in)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{exitUsage, fmt.Errorf("%w; see: %s --help", err, cmd.CommandPath())}
	})
	root.SetArgs(args)
	root.SetOut(out)
	root.SetErr(errOut)

	ran, err := root.ExecuteContextC(ctx)
	exit := exitError{code: exitFailed, err: err}
	if ran.HasSubCommands() && ran.Args == nil || ran.Annotations[isGroup] != "" {
		// Only an unknown verb fails here.
		exit.code = exitUsage
	}
	switch errors.As(err, &exit); {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		return 128 + int(syscall.SIGINT)
	case exit.err != nil:
		for line := range strings.Lines(strings.TrimSpace(explain(exit.err))) {
			fmt.Fprintln(errOut, "drover:", printable(strings.TrimSpace(line)))
		}
	}
	return exit.code
}

func explain(err error) string {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return err.Error() + "; if that is a standalone, start it with: drover up --detach"
	} else if apierrors.IsUnauthorized(err) {
		return "the API server has refused your login, which may have expired; log in again, or renew the kubeconfig"
	}
	return err.Error()
}

// silenceLibraries keeps client-go's logging out of a client's output, where errors are reported once, by Main.
func silenceLibraries() {
	klog.SetLogger(logr.Discard())
	log.SetLogger(logr.Discard())
}

// names accepts from least to most arguments, and otherwise shows the command's form. A negative most is no limit.
func names(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return exitError{exitUsage, fmt.Errorf("usage: %s", cmd.UseLine())}
		}
		return nil
	}
}

const isGroup = "group"

// group is a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, Annotations: map[string]string{isGroup: "true"}, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

func (a *app) versionCommand() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Show the versions of Drover and of the Kubernetes inside it",
		Args:  names(0, 0),
		RunE: func(*cobra.Command, []string) error {
			info := version.Get()
			return output.print(a.out, info, fmt.Sprintf("drover %s, Kubernetes %s, %s\n", info.Drover, info.Kubernetes, info.Go))
		},
	}
	output.addTo(cmd)
	return cmd
}
