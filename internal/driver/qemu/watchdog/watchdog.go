// Package watchdog sees to it that a guest which Drover freezes or pauses runs on, even if Drover is killed. A file in
// the VM's directory says that a guest is held. Whoever finds it lets the guest go: the driver that made it, the next
// driver, or a process that waits for the first one's death. It knows QEMU's monitor and the guest agent, and no driver.
package watchdog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/drover-vm/drover/internal/guest"
	"github.com/drover-vm/drover/internal/qmp"
)

// Hold is a way in which a guest is kept from running, and the name of the file that says so.
type Hold string

// Frozen is a guest's file systems, and Paused its CPUs.
const (
	Frozen Hold = "frozen"
	Paused Hold = "paused"
)

func (h Hold) path(dir string) string { return filepath.Join(dir, string(h)) }

// On says whether the guest of the VM in dir may be held in this way.
func (h Hold) On(dir string) bool {
	_, err := os.Stat(h.path(dir))
	return err == nil
}

// Forget is for a guest that is held no more. The file is never flushed, as a power cut ends the guest too.
func (h Hold) Forget(dir string) error {
	if err := os.Remove(h.path(dir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Begin must come before a guest is held. It starts a process that ends with the hold, and that lets the guest go
// through socket once this process has ended or gone is closed.
func (h Hold) Begin(dir, socket string, gone <-chan struct{}) error {
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{programName, string(h), dir, socket}, Dir: "/", SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := os.WriteFile(h.path(dir), nil, 0o600); err != nil {
		return err
	}
	leash, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(fmt.Errorf("start %s: %w", programName, err), h.Forget(dir))
	}
	ended := make(chan struct{})
	go func() { _ = cmd.Wait(); close(ended) }()
	go func() {
		select {
		case <-gone:
			_ = leash.Close()
		case <-ended:
		}
	}()
	return nil
}

// Thaw ends Frozen. A refusal does too, and is returned: the guest has then thawed by itself, or was never frozen.
func Thaw(ctx context.Context, dir string, agent guest.Caller) error {
	if !Frozen.On(dir) {
		return nil
	}
	err := guest.Thaw(ctx, agent)
	if refusal := (*guest.Refusal)(nil); err != nil && !errors.As(err, &refusal) {
		return err
	}
	return errors.Join(err, Frozen.Forget(dir))
}

// Resume ends Paused, and any saving of memory.
func Resume(ctx context.Context, dir string, monitor *qmp.Client) error {
	if !Paused.On(dir) {
		return nil
	} else if err := RunOn(ctx, monitor); err != nil {
		return err
	}
	return Paused.Forget(dir)
}

// RunOn ends any sending of memory, and starts the guest's CPUs.
func RunOn(ctx context.Context, monitor *qmp.Client) error {
	if err := monitor.Run(ctx, "migrate_cancel", nil); err != nil {
		return err
	}
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		var migration, vm struct {
			Status string `json:"status"`
		}
		if err := errors.Join(monitor.Run(ctx, "query-migrate", &migration), monitor.Run(ctx, "query-status", &vm)); err != nil {
			return err
		}
		if slices.Contains([]string{"", "none", "completed", "failed", "cancelled"}, migration.Status) && vm.Status != "finish-migrate" {
			break
		}
		time.Sleep(pause)
	}
	return monitor.Run(ctx, "cont", nil)
}
