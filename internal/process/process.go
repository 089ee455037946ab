// Package process finds, signals and awaits processes that need not be our children. A process is known by the lock
// that it holds, and then by a pidfd, so a recycled process ID is never taken for it. It imports nothing else of
// Drover's.
package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrNone says that no process holds a lock.
var ErrNone = errors.New("no process holds the lock")

// Process is one process, alive or not.
type Process struct {
	PID    int
	pidfd  *os.File
	exited chan struct{}
}

// Holding returns the process that has a POSIX lock on path. The holder must not ask: closing any descriptor of a
// file drops a process's locks on it.
func Holding(path string) (*Process, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNone
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	pid, err := Holder(f)
	if err != nil {
		return nil, err
	}
	p, err := Open(pid)
	if err != nil {
		return nil, err
	}
	// The ID may have passed to another process between the two calls.
	if again, err := Holder(f); err != nil || again != pid {
		p.Release()
		return nil, ErrNone
	}
	return p, nil
}

// Holder returns the ID of the process that has a POSIX lock on f.
func Holder(f *os.File) (int, error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock); err != nil {
		return 0, fmt.Errorf("ask who locks %s: %w", f.Name(), err)
	}
	if lock.Type == unix.F_UNLCK {
		return 0, ErrNone
	}
	return int(lock.Pid), nil
}

// Open returns the process with an ID that is known not to have been recycled, such as that of an unreaped child.
func Open(pid int) (*Process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil, ErrNone
	} else if err != nil {
		return nil, fmt.Errorf("open process %d: %w", pid, err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	p := &Process{PID: pid, pidfd: os.NewFile(uintptr(fd), "pidfd"), exited: make(chan struct{})}
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, p.pidfd.Close())
	}
	go func() {
		// A pidfd turns readable at exit. Waiting in the runtime's poller holds no thread.
		if raw.Read(readable) == nil {
			close(p.exited)
		}
	}()
	return p, nil
}

func readable(fd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// Exited is closed once the process has ended and let go of its files.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig syscall.Signal) error {
	select {
	case <-p.exited:
		return nil
	default:
	}
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return err
	}
	var sent error
	if err := raw.Control(func(fd uintptr) { sent = unix.PidfdSendSignal(int(fd), sig, nil, 0) }); err != nil {
		return err
	}
	if errors.Is(sent, unix.ESRCH) {
		return nil
	}
	return sent
}

// End sends sig and waits for the process to end.
func (p *Process) End(ctx context.Context, sig syscall.Signal) error {
	if err := p.Signal(sig); err != nil {
		return fmt.Errorf("signal process %d: %w", p.PID, err)
	}
	select {
	case <-p.exited:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for process %d to end: %w", p.PID, ctx.Err())
	}
}

// Release stops watching the process, and leaves it as it is.
func (p *Process) Release() { _ = p.pidfd.Close() }
