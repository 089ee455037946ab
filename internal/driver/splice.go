package driver

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
)

// Splice copies in to conn and conn to out, until the far side has no more to say or ctx ends. It closes conn.
func Splice(ctx context.Context, conn Conn, in io.Reader, out io.Writer) error {
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	go func() {
		_, _ = io.Copy(conn, in)
		_ = conn.CloseWrite()
	}()
	_, err := io.Copy(out, conn)
	if errors.Is(err, net.ErrClosed) || errors.Is(err, syscall.ECONNRESET) {
		return ctx.Err()
	}
	return err
}
