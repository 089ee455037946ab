// Package unixsock reaches Unix sockets in directories of any depth. A socket address holds 107 bytes, so the
// directory is opened and named through /proc. It imports nothing else of Drover's.
package unixsock

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// Address is a short path to the socket name in dir. It holds in this process, while dir stays open.
func Address(dir *os.File, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)
}

// Dial connects to the socket at path.
func Dial(path string) (net.Conn, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return net.Dial("unix", Address(dir, filepath.Base(path)))
}

// Listen replaces path with a listening socket, as a file to hand to a child process.
func Listen(path string) (*os.File, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	l, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: Address(dir, filepath.Base(path))})
	if err != nil {
		return nil, err
	}
	defer func() { _ = l.Close() }()
	l.SetUnlinkOnClose(false)
	return l.File()
}

// Files returns the two ends of a new connection, as files to hand to child processes.
func Files() (a, b *os.File, _ error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

// Pair returns the two ends of a new connection. Unlike those of net.Pipe, each can be closed for writing alone.
func Pair() (a, b *net.UnixConn, _ error) {
	one, other, err := Files()
	if err != nil {
		return nil, nil, err
	}
	defer one.Close()
	defer other.Close()
	first, err := net.FileConn(one)
	if err != nil {
		return nil, nil, err
	}
	second, err := net.FileConn(other)
	if err != nil {
		return nil, nil, errors.Join(err, first.Close())
	}
	return first.(*net.UnixConn), second.(*net.UnixConn), nil
}
