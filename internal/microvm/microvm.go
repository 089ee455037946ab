// Package microvm starts small VMs without firmware, on Firecracker or on QEMU's microvm. They outlive this process,
// and have drover-agent as their first. It knows nothing of what runs in them.
package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-vm/drover/internal/hostnet/port"
	"github.com/drover-vm/drover/internal/process"
	"github.com/drover-vm/drover/internal/tool"
)

// Config is one VM.
type Config struct {
	// Dir is its own, and holds its sockets.
	Dir       string
	Boot      Boot
	Arguments string
	CPUs      int
	MemoryMiB int
	Drives    []Drive
	NICs      []NIC
	// User is who the monitor runs as; zero for this process's.
	User int
	// Console takes the serial port's output. It is nil for a guest that could fill it.
	Console *os.File
	// Keyboard gives the serial port its input. It may be nil.
	Keyboard *os.File
	// Template says that it is started only to be saved, and that others will share its memory.
	Template bool
}

// Drive is a raw file.
type Drive struct {
	Path     string
	ReadOnly bool
	// Precious has the guest's flushes reach the disk.
	Precious bool
	IOPS     uint32
}

// NIC is a port that is attached: in netd's directory for QEMU, and on a tap for Firecracker.
type NIC struct {
	port.Port

	NetDir, Tap string
}

// Snapshot is a VM's memory and devices, without its drives.
type Snapshot struct {
	Dir string
	// memory is that of a template on QEMU.
	memory *os.File
}

// Close lets go of memory that no VM shares.
func (s *Snapshot) Close() { _ = s.memory.Close() }

// Monitor is the program that runs VMs.
type Monitor interface {
	// Name tells its snapshots from another's.
	Name() string
	// Start boots a VM, or resumes one from a snapshot of a VM of the same shape. After a failure there is none.
	Start(ctx context.Context, c Config, from *Snapshot) (VM, error)
	// Find takes up the VM of a directory, and fails with process.ErrNone if none runs.
	Find(ctx context.Context, dir string) (VM, error)
}

// VM is one that has been started.
type VM interface {
	Process() *process.Process
	// Dial returns a stream to the agent. There is one at a time.
	Dial(ctx context.Context) (net.Conn, error)
	// Save pauses the VM, writes a snapshot into dir, and calls paused. A template ends then, and any other goes on.
	Save(ctx context.Context, dir string, paused func() error) (*Snapshot, error)
}

// Kill returns once a VM has ended.
func Kill(vm VM) {
	// The wait ends, as nothing outlasts this signal.
	_ = vm.Process().End(context.Background(), syscall.SIGKILL)
	vm.Process().Release()
}

const monitorLog = "monitor.log"

// detach runs a monitor with nothing that ties it to this process.
func detach(program tool.Program, c Config, dir string, args []string, files ...*os.File) (*process.Process, error) {
	path, err := program.Path()
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(c.Dir, monitorLog))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := &exec.Cmd{Path: path, Args: append([]string{program.Name}, args...), Dir: dir, Env: []string{"LC_ALL=C"}, Stderr: log, ExtraFiles: files, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if c.Console != nil {
		cmd.Stdout = c.Console
	}
	if c.Keyboard != nil {
		cmd.Stdin = c.Keyboard
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", program.Name, err)
	}
	proc, err := process.Open(cmd.Process.Pid)
	if err != nil {
		_ = cmd.Process.Kill()
	}
	// Waiting only after the end holds no thread.
	go func() {
		if own, err := process.Open(cmd.Process.Pid); err == nil {
			<-own.Exited()
			own.Release()
		}
		_ = cmd.Wait()
	}()
	return proc, err
}

// failed ends a VM that did not start, and prefers its monitor's own words.
func failed(vm VM, c Config, err error) error {
	select {
	case <-vm.Process().Exited():
	case <-time.After(100 * time.Millisecond):
	}
	Kill(vm)
	if said, _ := os.ReadFile(filepath.Join(c.Dir, monitorLog)); len(said) > 0 {
		err = fmt.Errorf("%w: %w", err, tool.Failure(said[max(0, len(said)-1024):]))
	}
	return fmt.Errorf("the microVM could not start: %w", err)
}

var errEnded = errors.New("its monitor has ended")

// poll repeats try for as long as a process lives.
func poll(ctx context.Context, proc *process.Process, try func() (done bool, _ error)) error {
	for pause := time.Millisecond; ; pause = min(pause*5/4, 100*time.Millisecond) {
		if done, err := try(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-proc.Exited():
			return errEnded
		case <-time.After(pause):
		}
	}
}

// CopyDrive makes a new file with the content of another, and leaves its holes out. The two share their blocks where the
// file system can do that.
func CopyDrive(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	size, err := in.Seek(0, io.SeekEnd)
	for start, end := int64(0), int64(0); err == nil; {
		if start, err = in.Seek(end, unix.SEEK_DATA); errors.Is(err, syscall.ENXIO) {
			return cmp.Or(out.Truncate(size), out.Close())
		}
		var holeErr error
		end, holeErr = in.Seek(start, unix.SEEK_HOLE)
		_, inErr := in.Seek(start, io.SeekStart)
		_, outErr := out.Seek(start, io.SeekStart)
		if err = cmp.Or(err, holeErr, inErr, outErr); err == nil {
			_, err = io.CopyN(out, in, end-start)
		}
	}
	return cmp.Or(err, out.Close())
}
