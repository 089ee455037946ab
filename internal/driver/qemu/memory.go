package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/qemu/sealed"
	"github.com/drover-vm/drover/internal/qmp"
	"github.com/drover-vm/drover/internal/unixsock"
)

// memorySocket carries QEMU's migration stream. It passes through this process, to be compressed and encrypted.
const memorySocket = "memory.sock"

// unlimited is a rate that QEMU never reaches. Its own default is 128 MiB/s.
const unlimited = 1 << 40

// savedMemory is what a QEMU must be started with to take a guest's memory.
type savedMemory struct {
	Boot *boot `json:"boot"`
	// Modules were added while the guest ran.
	Modules []memoryModule `json:"modules,omitempty"`
	// Agent says that the guest's agent answered.
	Agent bool `json:"agent,omitempty"`
}

type memoryModule struct {
	Backend string `json:"memdev"`
	Bytes   uint64 `json:"size"`
	Address uint64 `json:"addr"`
	Slot    int    `json:"slot"`
}

type migration struct {
	Status   string   `json:"status"`
	Error    string   `json:"error-desc"`
	Blockers []string `json:"blocked-reasons"`
	RAM      struct {
		Total     uint64 `json:"total"`
		Remaining uint64 `json:"remaining"`
	} `json:"ram"`
}

// whyNoMemory says why the memory of a VM that runs cannot be saved, if it cannot.
func (v *vm) whyNoMemory(ctx context.Context, run *instance) (cause string, _ error) {
	var m migration
	if err := run.monitor.Run(ctx, "query-migrate", &m); err != nil {
		return "", err
	}
	switch paused := v.observe(nil).GetPowerCause(); {
	case len(v.current().Boot.Devices) > 0:
		return "it has devices of the host", nil
	case len(m.Blockers) > 0:
		return "QEMU cannot save one of its devices, such as an NVMe disk: " + strings.Join(m.Blockers, "; "), nil
	case paused != "":
		return "it is paused: " + paused, nil
	}
	return "", nil
}

func (v *vm) describeMemory(ctx context.Context, run *instance) (*savedMemory, error) {
	var devices []struct {
		Data memoryModule `json:"data"`
	}
	err := run.monitor.Run(ctx, "query-memory-devices", &devices)
	saved := &savedMemory{Boot: v.current().Boot, Agent: v.silence() == ""}
	for _, device := range devices {
		saved.Modules = append(saved.Modules, device.Data)
	}
	return saved, err
}

// saveMemory writes out a guest that is held paused.
func (v *vm) saveMemory(ctx context.Context, run *instance, w io.Writer, meter *driver.Meter) (err error) {
	total := v.current().Boot.Machine.GetMemoryMib() << 20
	meter.Set(driver.MemoryTransfer, 0, total)
	listener, err := v.listen(memorySocket)
	if err != nil {
		return err
	}
	defer os.Remove(v.path(memorySocket))
	ctx, cancel := context.WithCancel(ctx)
	var copyErr error
	copied := make(chan struct{})
	go func() { defer close(copied); copyErr = receive(ctx, listener, w) }()
	defer func() {
		if err != nil {
			cancel()
		}
		// If writing has failed, QEMU knows only that its socket was closed.
		if <-copied; err == nil || !errors.Is(copyErr, net.ErrClosed) {
			err = cmp.Or(copyErr, err)
		}
		cancel()
	}()
	if err := run.monitor.Call(ctx, "migrate-set-parameters", object{"max-bandwidth": unlimited}, nil); err != nil {
		return err
	}
	if err := v.order(ctx, run, "migrate", object{"uri": "unix:" + memorySocket}); err != nil {
		return err
	}
	return run.awaitMigration(ctx, copied, func(m migration) {
		if m.RAM.Total > 0 {
			meter.Set(driver.MemoryTransfer, total-min(m.RAM.Remaining, total), total)
		}
	})
}

func (v *vm) listen(name string) (net.Listener, error) {
	socket, err := unixsock.Listen(v.path(name))
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return net.FileListener(socket)
}

func receive(ctx context.Context, listener net.Listener, w io.Writer) error {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, err = io.CopyBuffer(w, struct{ io.Reader }{conn}, make([]byte, 1<<20))
	return err
}

// loadMemory gives a sealed file to a QEMU that waits for it, and leaves the guest paused.
func (v *vm) loadMemory(ctx context.Context, run *instance, file io.Reader, passphrase []byte) error {
	defer os.Remove(v.path(memorySocket))
	if err := v.order(ctx, run, "migrate-incoming", object{"uri": "unix:" + memorySocket}); err != nil {
		return err
	}
	conn, err := unixsock.Dial(v.path(memorySocket))
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = sealed.Read(conn, file, passphrase)
	if stop() {
		_ = conn.Close()
	}
	if refused := (*net.OpError)(nil); err != nil && !errors.As(err, &refused) {
		return fmt.Errorf("the saved memory cannot be read: %w", err)
	}
	if err = run.awaitMigration(ctx, nil, func(migration) {}); errors.Is(err, qmp.ErrClosed) {
		return fmt.Errorf("QEMU did not take the saved memory: %w", v.lastWords())
	}
	return err
}

// migration fails for one that has.
func (run *instance) migration(ctx context.Context) (m migration, err error) {
	if err = run.monitor.Run(ctx, "query-migrate", &m); m.Status == "failed" || m.Status == "cancelled" {
		err = &qmp.Refusal{Command: "migrate", Desc: cmp.Or(m.Error, m.Status)}
	}
	return m, err
}

func (run *instance) awaitMigration(ctx context.Context, nearEnd <-chan struct{}, report func(migration)) error {
	return poll(ctx, nearEnd, func() (bool, error) {
		m, err := run.migration(ctx)
		report(m)
		return m.Status == "completed", err
	})
}

// poll asks until the answer is yes: often at first, as most work is short, and again so once nearEnd is closed.
func poll(ctx context.Context, nearEnd <-chan struct{}, ask func() (done bool, _ error)) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		if done, err := ask(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-nearEnd:
			nearEnd, pause = nil, time.Millisecond/2
		case <-time.After(pause):
		}
	}
}
