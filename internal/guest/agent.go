// Package guest talks to qemu-guest-agent. The guest is not trusted: whatever it sends is bounded and checked.
// It knows no driver.
package guest

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// maxReplyBytes fits both of a command's streams at the agent's own limit, in base64.
	maxReplyBytes = 48 << 20
	// replyTimeout is generous because an emulated guest takes many seconds to encode such a reply.
	replyTimeout = time.Minute
	// delimiter cannot occur in JSON. It resets the agent's parser, and comes before its answer to a sync.
	delimiter = 0xff
)

// Caller sends one command to an agent, and decodes what it returns into result, which may be nil.
type Caller interface {
	Call(ctx context.Context, command string, arguments, result any) error
}

// Refusal is an error that the agent itself returned.
type Refusal struct {
	Class string `json:"class"`
	Desc  string `json:"desc"`
}

// Barred is the Class of a command that the agent's configuration has turned off.
const Barred = "CommandNotFound"

// Error quotes the guest, whose text may hold anything.
func (r *Refusal) Error() string { return fmt.Sprintf("the guest agent said: %.300q", r.Desc) }

// Channel is a Caller on the host's end of the agent's serial port. The port outlives connections and reboots, so
// bytes of an older conversation may be in it at any time.
type Channel struct {
	conn net.Conn
	in   *bufio.Reader
	// turn is held for one call.
	turn   chan struct{}
	synced atomic.Bool
}

// NewChannel takes over conn.
func NewChannel(conn net.Conn) *Channel {
	return &Channel{conn: conn, in: bufio.NewReader(conn), turn: make(chan struct{}, 1)}
}

// Close ends all calls.
func (c *Channel) Close() error { return c.conn.Close() }

// Reset says that the agent has gone or come: a call that waits for the old one fails at once.
func (c *Channel) Reset() {
	c.synced.Store(false)
	c.interrupt()
}

func (c *Channel) interrupt() { _ = c.conn.SetDeadline(time.Unix(1, 0)) }

// Call implements Caller.
func (c *Channel) Call(ctx context.Context, command string, arguments, result any) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := c.conn.SetDeadline(time.Now().Add(replyTimeout)); err != nil {
		return err
	}
	// The interruption must have landed before the turn passes, or it would hit the next caller.
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { c.interrupt(); close(interrupted) })
	defer func() {
		if !stop() {
			<-interrupted
		}
	}()

	err := c.converse(command, arguments, result)
	if refusal := (*Refusal)(nil); err != nil && !errors.As(err, &refusal) {
		c.synced.Store(false)
		return fmt.Errorf("the guest agent gave no answer to %s: %w", command, cmp.Or(ctx.Err(), withoutAddress(err)))
	}
	return err
}

func withoutAddress(err error) error {
	if op := (*net.OpError)(nil); errors.As(err, &op) {
		return op.Err
	}
	return err
}

func (c *Channel) converse(command string, arguments, result any) error {
	if !c.synced.Swap(true) {
		if err := c.sync(); err != nil {
			return err
		}
	}
	if err := c.send(nil, command, arguments); err != nil {
		return err
	}
	line, err := c.readLine()
	if err != nil {
		return err
	}
	reply := struct {
		Return any      `json:"return"`
		Error  *Refusal `json:"error"`
	}{Return: result}
	if err := json.Unmarshal(line, &reply); err != nil {
		return err
	}
	if reply.Error != nil {
		return reply.Error
	}
	return nil
}

// sync skips everything up to the echo of a fresh random number.
func (c *Channel) sync() error {
	id := rand.Int32()
	if err := c.send([]byte{delimiter}, "guest-sync-delimited", map[string]any{"id": id}); err != nil {
		return err
	}
	for {
		line, err := c.readLine()
		if err != nil {
			return err
		}
		var echo struct {
			Return int32 `json:"return"`
		}
		if at := bytes.LastIndexByte(line, delimiter); at >= 0 && json.Unmarshal(line[at+1:], &echo) == nil && echo.Return == id {
			return nil
		}
	}
}

func (c *Channel) send(prefix []byte, command string, arguments any) error {
	request, err := json.Marshal(struct {
		Execute   string `json:"execute"`
		Arguments any    `json:"arguments,omitempty"`
	}{command, arguments})
	if err != nil {
		return err
	}
	_, err = c.conn.Write(slices.Concat(prefix, request, []byte("\n")))
	return err
}

func (c *Channel) readLine() ([]byte, error) {
	var line []byte
	for len(line) <= maxReplyBytes {
		chunk, err := c.in.ReadSlice('\n')
		if line = append(line, chunk...); !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
	return nil, fmt.Errorf("its reply is longer than %d MiB", maxReplyBytes>>20)
}
