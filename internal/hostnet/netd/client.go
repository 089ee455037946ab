package netd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/drover-vm/drover/internal/unixsock"
)

const (
	// answerTime covers the start of a large program on a busy host.
	answerTime   = 30 * time.Second
	restartPause = time.Second
)

// Client starts the netd of one directory when a port needs it, and again if it dies.
type Client struct {
	dir string

	mu     sync.Mutex
	closed bool
	// watch is open while netd is known to run, and ended is closed after it.
	watch net.Conn
	ended chan struct{}
}

// NewClient touches nothing. dir must exist, and be private.
func NewClient(dir string) *Client { return &Client{dir: dir} }

func (c *Client) path(name string) string { return filepath.Join(c.dir, name) }

// Put returns once netd serves the port as spec says.
func (c *Client) Put(spec Spec) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.write(spec); err != nil {
		return err
	}
	return c.load(spec.ID())
}

// Reload has netd look at a port's bridge again.
func (c *Client) Reload(id string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.load(id)
}

// write need not flush, as no port outlives the host.
func (c *Client) write(spec Spec) error {
	data, err := spec.encode()
	if err != nil {
		return err
	}
	if err := os.WriteFile(c.path("staged"), data, 0o600); err != nil {
		return err
	}
	return os.Rename(c.path("staged"), c.path(spec.ID()+specSuffix))
}

// Remove returns once netd has let go of the port and its forwards, and has ended if that was the last.
func (c *Client) Remove(id string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.remove(id)
}

func (c *Client) remove(id string) error {
	err := os.Remove(c.path(id + specSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil && c.watch != nil {
		err = c.load(id)
	}
	_, _ = os.Remove(c.path(id+switchSuffix)), os.Remove(c.path(id+guestSuffix))
	return err
}

// Resume takes up the ports of the VMs that run, and removes any other. It replaces the netd of another release.
func (c *Client) Resume(specs []Spec) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	if running, err := c.follow(); err == nil && running != build() {
		errs = append(errs, c.order(request{Op: "quit"}))
	}
	for _, spec := range specs {
		errs = append(errs, c.write(spec))
	}
	for _, id := range c.ids() {
		if !slices.ContainsFunc(specs, func(spec Spec) bool { return spec.ID() == id }) {
			errs = append(errs, c.remove(id))
		}
	}
	for _, spec := range specs {
		errs = append(errs, c.load(spec.ID()))
	}
	if len(specs) == 0 && c.watch != nil {
		errs = append(errs, c.order(request{Op: "quit"}))
	}
	return errors.Join(errs...)
}

func (c *Client) ids() (ids []string) {
	entries, _ := os.ReadDir(c.dir)
	for _, entry := range entries {
		if id, found := strings.CutSuffix(entry.Name(), specSuffix); found {
			ids = append(ids, id)
		}
	}
	return ids
}

// Close leaves netd running.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed = true; c.watch != nil {
		_ = c.watch.Close()
	}
}

// Dial connects to a TCP port of a guest, from its gateway's address.
func (c *Client) Dial(ctx context.Context, id string, number uint16) (*net.UnixConn, error) {
	conn, answer, err := c.call(ctx, request{Op: "dial", ID: id, Port: number})
	if err == nil && answer.Error != "" {
		return nil, errors.Join(errors.New(answer.Error), conn.Close())
	}
	return conn, err
}

func (c *Client) call(ctx context.Context, r request) (_ *net.UnixConn, answer reply, _ error) {
	conn, err := unixsock.Dial(c.path(controlSocket))
	if err != nil {
		return nil, answer, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = json.NewEncoder(conn).Encode(r)
	// What follows the line is the guest's, so nothing may be read ahead.
	var line []byte
	for next := []byte{0}; err == nil && next[0] != '\n'; line = append(line, next[0]) {
		_, err = conn.Read(next)
	}
	if !keep() {
		err = ctx.Err()
	} else if err == nil {
		err = json.Unmarshal(line, &answer)
	}
	if err != nil {
		_ = conn.Close()
		return nil, answer, fmt.Errorf("%s does not answer (see %s): %w", programName, c.path(logFile), err)
	}
	return conn.(*net.UnixConn), answer, nil
}

func (c *Client) load(id string) error {
	if err := c.ensure(); err != nil {
		return err
	}
	return c.order(request{Op: "load", ID: id})
}

func (c *Client) order(r request) error {
	conn, answer, err := c.call(context.Background(), r)
	if err != nil {
		return err
	}
	if _ = conn.Close(); answer.Leaving {
		<-c.ended
		c.watch = nil
	}
	if answer.Error != "" {
		return errors.New(answer.Error)
	}
	return nil
}

func (c *Client) ensure() error {
	if c.watch != nil {
		select {
		case <-c.ended:
		default:
			return nil
		}
	}
	// One that is alive and does not answer still has the sockets, so it gets no rival.
	if _, err := c.follow(); err == nil || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if err := c.spawn(); err != nil {
		return fmt.Errorf("start %s: %w", programName, err)
	}
	_, err := c.follow()
	return err
}

// spawn hands netd its socket already listening, so that it can be dialled at once.
func (c *Client) spawn() error {
	socket, err := unixsock.Listen(c.path(controlSocket))
	if err != nil {
		return err
	}
	defer socket.Close()
	// The last words of the one before are kept.
	_ = os.Rename(c.path(logFile), c.path(logFile+".1"))
	log, err := os.OpenFile(c.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{programName}, Dir: c.dir, Stdout: log, Stderr: log,
		ExtraFiles: []*os.File{socket}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	return nil
}

// follow watches the netd that runs, and returns its build.
func (c *Client) follow() (string, error) {
	c.watch = nil
	conn, answer, err := c.call(context.Background(), request{Op: "watch"})
	if err != nil {
		return "", err
	}
	ended := make(chan struct{})
	c.watch, c.ended = conn, ended
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
		close(ended)
		for time.Sleep(restartPause); !c.revive(); {
			time.Sleep(restartPause)
		}
	}()
	return answer.Build, nil
}

func (c *Client) revive() (done bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed || len(c.ids()) == 0 || c.ensure() == nil
}
