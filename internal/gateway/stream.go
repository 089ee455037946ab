package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/coder/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/login"
)

const (
	// maxMessageBytes bounds one message in either direction.
	maxMessageBytes = 1 << 20
	// lastWordTime is how long a client gets to take the final status.
	lastWordTime = 10 * time.Second
	// probePause is the time between a session's empty messages.
	probePause = 30 * time.Second
)

// stream runs a session in the WebSocket protocol of `kubectl exec`, so that every Kubernetes client library speaks
// it: each message starts with its channel's number, and the last is a Status.
func stream(w http.ResponseWriter, r *http.Request, run func(context.Context, driver.Streams, <-chan login.Size) (exitCode int, _ error)) {
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{
		Subprotocols: []string{remotecommand.StreamProtocolV5Name, remotecommand.StreamProtocolV4Name},
	})
	if err != nil {
		// Accept has answered.
		return
	}
	defer func() { _ = conn.Close(websocket.StatusNormalClosure, "") }()
	conn.SetReadLimit(maxMessageBytes + 1)

	ctx, hangUp := context.WithCancel(r.Context())
	defer hangUp()
	in, feed := io.Pipe()
	sizes := make(chan login.Size, 1)
	if !isSet(r, "stdin") {
		_ = feed.Close()
	}
	go func() {
		defer hangUp()
		// This read ends with the connection: cancelling it would cut off the final status.
		feed.CloseWithError(receive(context.WithoutCancel(ctx), conn, feed, sizes))
	}()
	// While a command reads no input, receive is stuck, and only a write shows that the client has gone.
	go func() {
		for tick := time.Tick(probePause); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			if conn.Write(context.WithoutCancel(ctx), websocket.MessageBinary, []byte{remotecommand.StreamStdOut}) != nil {
				hangUp()
			}
		}
	}()
	defer context.AfterFunc(ctx, func() { in.CloseWithError(ctx.Err()) })()

	code, err := run(ctx, driver.Streams{
		In: in, Out: channel(ctx, conn, remotecommand.StreamStdOut), Err: channel(ctx, conn, remotecommand.StreamStdErr),
	}, sizes)
	_ = in.Close()
	if err != nil && r.Context().Err() != nil {
		err = errShutdown
	}
	lastWord, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWordTime)
	defer cancel()
	_ = json.NewEncoder(channel(lastWord, conn, remotecommand.StreamErr)).Encode(outcome(code, err))
}

var errShutdown = driver.Errorf(driver.ErrUnavailable, "Drover is shutting down")

// receive feeds standard input, and keeps the terminal's latest size in sizes, until the client leaves.
func receive(ctx context.Context, conn *websocket.Conn, stdin io.WriteCloser, sizes chan login.Size) error {
	for {
		_, message, err := conn.Read(ctx)
		switch {
		case err != nil:
			// Not wrapped: a broken connection must never read as the end of the input.
			return fmt.Errorf("the client has gone: %s", err.Error())
		case slices.Equal(message, []byte{remotecommand.StreamClose, remotecommand.StreamStdIn}):
			_ = stdin.Close()
		case len(message) > 1 && message[0] == remotecommand.StreamStdIn:
			// Input that nobody reads any more is dropped.
			_, _ = stdin.Write(message[1:])
		case len(message) > 1 && message[0] == remotecommand.StreamResize:
			var size login.Size
			if json.Unmarshal(message[1:], &size) == nil {
				select {
				case <-sizes:
				default:
				}
				sizes <- size
			}
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func channel(ctx context.Context, conn *websocket.Conn, number byte) io.Writer {
	return writerFunc(func(p []byte) (written int, _ error) {
		for chunk := range slices.Chunk(p, maxMessageBytes) {
			if err := conn.Write(ctx, websocket.MessageBinary, append([]byte{number}, chunk...)); err != nil {
				return written, err
			}
			written += len(chunk)
		}
		return written, nil
	})
}

func outcome(exitCode int, err error) metav1.Status {
	switch {
	case err != nil:
		return statusOf(err)
	case exitCode == 0:
		return metav1.Status{Status: metav1.StatusSuccess}
	}
	// Clients read one byte. A larger code, as Windows has, must not wrap round to success.
	if exitCode < 0 || exitCode > 255 {
		exitCode = 255
	}
	return metav1.Status{
		Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason, Message: fmt.Sprint("the command exited with ", exitCode),
		Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(exitCode)}}},
	}
}
