package cli

import (
	"bytes"
	"context"
	"encoding/json"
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
	"k8s.io/streaming/pkg/httpstream"

	"github.com/drover-vm/drover/internal/gateway"
)

const (
	// detachKey is Ctrl-].
	detachKey = 0x1d
	// replyTime keeps a console open after piped input has ended, for the guest's answer to it.
	replyTime = 2 * time.Second
)

func (s *session) request(method, path string, query url.Values) (*rest.Request, error) {
	config := rest.CopyConfig(s.config)
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	c, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	request := c.Verb(method).AbsPath(path)
	for key, values := range query {
		for _, value := range values {
			request.Param(key, value)
		}
	}
	return request, nil
}

// post asks the gateway a question, in JSON.
func (s *session) post(ctx context.Context, path string, question, answer any) error {
	body, marshalErr := json.Marshal(question)
	request, err := s.request(http.MethodPost, path, nil)
	if err := errors.Join(marshalErr, err); err != nil {
		return err
	}
	result := request.Body(body).Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ = result.Raw()
	return json.Unmarshal(body, answer)
}

// ask makes a request of the gateway that has no body.
func (s *session) ask(ctx context.Context, method, path string, query map[string][]string) ([]byte, error) {
	request, err := s.request(method, path, query)
	if err != nil {
		return nil, err
	}
	result := request.Do(ctx)
	body, _ := result.Raw()
	return body, result.Error()
}

// stream returns an API status as its error only if the stream never began.
func (s *session) stream(ctx context.Context, name, subresource string, query url.Values, streams remotecommand.StreamOptions) error {
	query.Set("stdin", fmt.Sprint(streams.Stdin != nil))
	path := gateway.Path(s.namespace, name, subresource)
	if s.inSandbox {
		path, query["container"] = gateway.SandboxPath(s.namespace, name, subresource), []string{s.container}
	}
	request, err := s.request(http.MethodGet, path, query)
	if err != nil {
		return err
	}
	executor, err := remotecommand.NewWebSocketExecutor(s.config, http.MethodGet, request.URL().String())
	if err != nil {
		return err
	}
	err = executor.StreamWithContext(ctx, streams)
	if refused := (*httpstream.UpgradeFailureError)(nil); errors.As(err, &refused) {
		return refused.Cause
	}
	return err
}

// raw runs do with the terminal, if there is one, passing every key on.
func (s *session) raw(do func() error) error {
	if fd, isTerminal := terminal(s.in); isTerminal {
		cooked, err := term.MakeRaw(fd)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(fd, cooked) }()
	}
	return do()
}

func (s *session) console(ctx context.Context, name string) error {
	if _, isTerminal := terminal(s.in); isTerminal {
		fmt.Fprintf(s.err, "On the console of %s. Press Enter for a prompt, and Ctrl-] to leave.\n", name)
		defer fmt.Fprintln(s.err)
	}
	return s.raw(func() error {
		keys := &keyboard{in: s.in, linger: replyTime}
		return s.stream(ctx, name, gateway.Attach, url.Values{}, remotecommand.StreamOptions{Stdin: keys, Stdout: s.out, Stderr: s.err})
	})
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
			return s.console(ctx, args[0])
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
		request, err := s.request(http.MethodGet, gateway.Path(s.namespace, args[0], gateway.Log), url.Values{"follow": {fmt.Sprint(follow)}})
		if err != nil {
			return err
		}
		log, err := request.Stream(ctx)
		if err != nil {
			return err
		}
		defer log.Close()
		_, err = io.Copy(s.guestsText(), log)
		return err
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep showing what it writes")
	return cmd
}

// guestsText is standard output, without escape sequences if that is a terminal.
func (s *session) guestsText() io.Writer {
	if _, isTerminal := terminal(s.out); isTerminal {
		return &plainText{out: s.out}
	}
	return s.out
}
