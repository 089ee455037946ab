package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/drover-vm/drover/internal/gateway"
)

const (
	// execFailure is the exit code when the command's own is not known, as with ssh.
	execFailure = 255
	// detachKey is Ctrl-].
	detachKey = 0x1d
	// replyTime keeps a console open after piped input has ended, for the guest's answer to it.
	replyTime = 2 * time.Second
)

func (s *session) subresource(name, subresource string, query url.Values) (*rest.Request, error) {
	config := rest.CopyConfig(s.config)
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	c, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	request := c.Get().AbsPath(gateway.Path(s.namespace, name, subresource))
	for key, values := range query {
		for _, value := range values {
			request.Param(key, value)
		}
	}
	return request, nil
}

func (s *session) stream(ctx context.Context, name, subresource string, query url.Values, stdin io.Reader) error {
	query.Set("stdin", fmt.Sprint(stdin != nil))
	request, err := s.subresource(name, subresource, query)
	if err != nil {
		return err
	}
	executor, err := remotecommand.NewWebSocketExecutor(s.config, http.MethodGet, request.URL().String())
	if err != nil {
		return err
	}
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: s.out, Stderr: s.err})
	if refused := (*httpstream.UpgradeFailureError)(nil); errors.As(err, &refused) {
		return refused.Cause
	}
	return err
}

func (a *app) execCommand() *cobra.Command {
	var (
		withInput bool
		p         patience
	)
	cmd := &cobra.Command{
		Use:   "exec NAME -- COMMAND [ARG...]",
		Short: "Run a command in a guest",
		Long: "Run a command as root in a guest, through its agent, once that answers. No shell reads the words.\n" +
			"The output comes when the command ends. The exit code is the command's, or 255 if it is not known.",
		Example: "  drover exec web -- uname -a\n  drover exec -i web -- sh -c 'cat >notes' <notes.txt",
		Args:    names(2, -1),
	}
	run := a.withSession(func(ctx context.Context, s *session, args []string) error {
		vm, err := s.get(ctx, args[0])
		if err == nil {
			_, err = s.await(ctx, p, vm, guestAnswers)
		}
		if err != nil {
			return err
		}
		var stdin io.Reader
		if withInput {
			stdin = s.in
		}
		return s.stream(ctx, args[0], gateway.Exec, url.Values{"command": args[1:]}, stdin)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if exit := (exec.CodeExitError{}); errors.As(err, &exit) {
			return exitError{code: exit.Code}
		} else if err != nil {
			return exitError{code: execFailure, err: err}
		}
		return nil
	}
	cmd.Flags().BoolVarP(&withInput, "stdin", "i", false, "give the command all of standard input")
	p.addTimeoutTo(cmd)
	return cmd
}

func (a *app) consoleCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "console NAME",
		Short: "Join a VM's serial console; Ctrl-] leaves it",
		Args:  names(1, 1),
		RunE: a.withSession(func(ctx context.Context, s *session, args []string) error {
			if _, err := s.get(ctx, args[0]); err != nil {
				return err
			}
			keys := &keyboard{in: s.in, linger: replyTime}
			if fd, isTerminal := terminal(s.in); isTerminal {
				fmt.Fprintf(s.err, "On the console of %s. Press Enter for a prompt, and Ctrl-] to leave.\n", args[0])
				cooked, err := term.MakeRaw(fd)
				if err != nil {
					return err
				}
				defer func() {
					_ = term.Restore(fd, cooked)
					fmt.Fprintln(s.err)
				}()
			}
			return s.stream(ctx, args[0], gateway.Attach, url.Values{}, keys)
		}),
	}
}

// keyboard is input that ends at detachKey, or a while after its source has.
type keyboard struct {
	in       io.Reader
	linger   time.Duration
	detached bool
}

func (k *keyboard) Read(p []byte) (int, error) {
	if k.detached {
		return 0, io.EOF
	}
	n, err := k.in.Read(p)
	if at := bytes.IndexByte(p[:n], detachKey); at >= 0 {
		k.detached = true
		return at, nil
	}
	if n == 0 && errors.Is(err, io.EOF) {
		time.Sleep(k.linger)
	}
	return n, err
}

func (a *app) logsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{Use: "logs NAME", Short: "Show what a VM has written to its serial console", Args: names(1, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		if _, err := s.get(ctx, args[0]); err != nil {
			return err
		}
		request, err := s.subresource(args[0], gateway.Log, url.Values{"follow": {fmt.Sprint(follow)}})
		if err != nil {
			return err
		}
		log, err := request.Stream(ctx)
		if err != nil {
			return err
		}
		defer log.Close()
		out := s.out
		if _, isTerminal := terminal(out); isTerminal {
			out = &plainText{out: out}
		}
		_, err = io.Copy(out, log)
		return err
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep showing what it writes")
	return cmd
}
