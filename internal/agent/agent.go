// Package agent is the first process of a microVM. It runs a Pod's containers there, or an operating system, and serves
// its host. Of Drover it imports only wire.
package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-vm/drover/internal/agent/wire"
)

// Run returns only if the guest cannot go on.
func Run() error {
	if os.Args[0] == companionName {
		return accompany()
	} else if os.Getpid() != 1 {
		return errors.New("drover-agent runs only as the first process of a microVM")
	} else if err := boot(); err != nil {
		return err
	} else if slices.Contains(os.Environ(), wire.MachineRole) {
		return bootMachine()
	}
	// Root in a container must not end the guest with a stray kill.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	go reap()
	p := newPod()
	mux := http.NewServeMux()
	mux.Handle(wire.PathPrepare, call(p, p.prepare))
	mux.Handle(wire.PathStart, call(p, p.start))
	mux.Handle(wire.PathStop, call(p, p.stop))
	mux.HandleFunc(wire.PathStatus, p.serveStatus)
	mux.HandleFunc(wire.PathLog, p.serveLog)
	mux.HandleFunc(wire.PathExec, p.serveExec)
	mux.HandleFunc(wire.PathPort, p.servePort)
	return listen(mux)
}

func call[A any](p *pod, do func(A) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var argument A
		err := json.NewDecoder(r.Body).Decode(&argument)
		if err == nil {
			err = do(argument)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		status := p.status()
		_ = json.NewEncoder(w).Encode(status)
	}
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	} else if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func write(file string, value any) error { return os.WriteFile(file, fmt.Append(nil, value), 0o644) }

func boot() error {
	err := errors.Join(mount("dev", "/dev", "devtmpfs", 0, ""), mount("proc", "/proc", "proc", 0, ""), mount("sys", "/sys", "sysfs", 0, ""))
	// Their names begin with their order.
	modules, _ := filepath.Glob("/*modules/*")
	for _, name := range modules {
		module, readErr := os.ReadFile(name)
		// One for hardware that is not there may refuse.
		_ = unix.InitModule(module, "")
		err = errors.Join(err, readErr, os.Remove(name))
	}
	return err
}

func listen(handler http.Handler) error {
	for {
		if drivers, _ := filepath.Glob("/sys/bus/virtio/drivers/vmw_vsock_virtio_transport/virtio*"); len(drivers) > 0 {
			return listenOnVsock(handler)
		}
		names, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
		for _, file := range names {
			if name, _ := os.ReadFile(file); strings.TrimSpace(string(name)) != wire.SerialName {
				continue
			}
			if port, err := os.OpenFile("/dev/"+filepath.Base(filepath.Dir(file)), os.O_RDWR, 0); err == nil {
				return wire.Serve(serial{port}, handler)
			}
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// serial is a port that waits for its host. The kernel tells of one that has gone, and not of the next.
type serial struct{ *os.File }

func (s serial) Read(p []byte) (int, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		if n, err := s.File.Read(p); !errors.Is(err, io.EOF) {
			return n, err
		}
		time.Sleep(pause)
	}
}

func listenOnVsock(handler http.Handler) error {
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	} else if err := errors.Join(unix.Bind(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: wire.VsockPort}), unix.Listen(fd, 4)); err != nil {
		return err
	}
	for {
		accepted, from, err := unix.Accept4(fd, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		if err != nil {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		go func() {
			conn := os.NewFile(uintptr(accepted), "vsock")
			defer conn.Close()
			if peer, is := from.(*unix.SockaddrVM); is && peer.CID == unix.VMADDR_CID_HOST {
				_ = wire.Serve(conn, handler)
			}
		}()
	}
}
