package qemu

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/process"
	"github.com/drover-vm/drover/internal/qmp"
	"github.com/drover-vm/drover/internal/tool"
	"github.com/drover-vm/drover/internal/unixsock"
)

// spawn starts QEMU and waits until it runs the guest. After an error, the VM is running unless QEMU has ended.
func (v *vm) spawn(ctx context.Context, args []string) (err error) {
	log, err := os.OpenFile(v.path(qemuLog), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	var tpm *os.File
	if version := v.current().Boot.Machine.GetPlatform().GetTpm(); version != "" {
		var proc *process.Process
		if proc, tpm, err = v.startTPM(version, log); err != nil {
			return err
		}
		defer proc.Release()
		defer func() {
			// It would wait for ever for a QEMU that never spoke to it.
			if v.running() == nil {
				err = errors.Join(err, proc.End(context.WithoutCancel(ctx), syscall.SIGKILL))
			}
		}()
	}
	proc, err := v.execQEMU(args, log, tpm)
	if errors.Is(err, process.ErrNone) {
		return v.startFailure()
	} else if err != nil {
		return err
	}
	run := v.connect(proc)
	if err := v.limit(run); err != nil {
		return errors.Join(err, v.abort(ctx, run, 0))
	}
	if err = run.monitor.Run(ctx, "qmp_capabilities", nil); errors.Is(err, qmp.ErrClosed) {
		// QEMU is on its way out. Its last words come before its exit, so it gets a moment for them.
		if err := v.abort(ctx, run, answerTime); err != nil {
			return err
		}
		return v.startFailure()
	}
	v.supervise(run)
	return err
}

// limit may be repeated. It is, after a restart of Drover, which may have come between QEMU's start and this.
func (v *vm) limit(run *instance) error {
	if boot := v.current().Boot; proto.Size(boot.Machine.GetLimits()) > 0 {
		return confine(run.process.PID, boot.Machine.Machine, boot.KVM)
	}
	return nil
}

// abort ends a QEMU that is not supervised yet.
func (v *vm) abort(ctx context.Context, run *instance, grace time.Duration) error {
	defer run.release()
	defer removeCgroup(v.current().Machine.GetOwner())
	select {
	case <-run.process.Exited():
	case <-time.After(grace):
	}
	return run.process.End(context.WithoutCancel(ctx), syscall.SIGKILL)
}

// execQEMU takes over tpm, which may be nil.
func (v *vm) execQEMU(args []string, log, tpm *os.File) (*process.Process, error) {
	defer tpm.Close()
	var files []*os.File
	for _, name := range sockets {
		socket, err := unixsock.Listen(v.path(name))
		if err != nil {
			return nil, err
		}
		defer socket.Close()
		files = append(files, socket)
	}
	return v.detach(qemuSystem, args, log, append(files, tpm)...)
}

// detach runs a program in a session of its own, with nothing that ties it to this process.
func (v *vm) detach(program tool.Program, args []string, log *os.File, files ...*os.File) (*process.Process, error) {
	path, err := program.Path()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: path, Args: append([]string{program.Name}, args...), Dir: v.dir, Env: tool.Environ(),
		Stdout: log, Stderr: log, ExtraFiles: files, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", program.Name, err)
	}
	proc, err := process.Open(cmd.Process.Pid)
	if err != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		return nil, err
	}
	// Each layer of each disk takes a descriptor, and Go gives its children the low limit that it was started with.
	var openFiles unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &openFiles) == nil {
		_ = unix.Prlimit(proc.PID, unix.RLIMIT_NOFILE, &openFiles, nil)
	}
	// This only reaps the child; its end is learnt from proc, as for one that an earlier process started.
	go func() { _ = cmd.Wait() }()
	return proc, nil
}

func (v *vm) startFailure() error {
	said := v.lastWords()
	switch {
	case errors.Is(said, syscall.ENOMEM):
		return driver.Errorf(driver.ErrExhausted,
			"the host cannot spare %d MiB of memory for the VM; give it less, or stop other VMs", v.current().Machine.GetMemoryMib())
	case said == "":
		return errors.New("QEMU ended as it started, without a message; see the host's kernel log")
	}
	return fmt.Errorf("QEMU could not start: %w", said)
}

// lastWords is the end of what the latest QEMU printed.
func (v *vm) lastWords() tool.Failure {
	data, _ := os.ReadFile(v.path(qemuLog))
	return tool.Failure(data[max(0, len(data)-1024):])
}

// reattach finds the QEMU that an earlier process started, if it still runs.
func (v *vm) reattach(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	proc, err := v.findQEMU(ctx)
	if errors.Is(err, process.ErrNone) {
		return nil
	} else if err != nil {
		return fmt.Errorf("it is not known whether the VM runs: %w", err)
	}
	if v.record.Boot == nil {
		proc.Release()
		return fmt.Errorf("process %d runs in %s and Drover did not start it; end it and restart Drover", proc.PID, v.dir)
	}
	if v.record.Boot.Loading || v.record.Boot.Left {
		defer proc.Release()
		return proc.End(ctx, syscall.SIGKILL)
	}
	run := v.connect(proc)
	// The VM runs on even if its limits cannot be set from where Drover is now.
	_ = v.limit(run)
	// A QEMU that does not answer runs all the same, and can be stopped. The first look is taken before anyone can
	// ask, so that a restart of Drover shows in no VM's state.
	if run.monitor.Run(ctx, "qmp_capabilities", nil) == nil {
		_, _ = v.forgetAnswers(), v.stay(ctx, run)
		v.look(ctx, run)
	}
	v.supervise(run)
	return nil
}

// findQEMU goes by the lock that QEMU holds on its pid file. One that was started an instant before a crash has not
// taken the lock yet, and is known by the sockets that it was born with.
func (v *vm) findQEMU(ctx context.Context) (*process.Process, error) {
	for {
		if proc, err := process.Holding(v.path(pidFile)); !errors.Is(err, process.ErrNone) {
			return proc, err
		}
		conn, err := unixsock.Dial(v.path(serialSocket))
		if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
			return nil, process.ErrNone
		} else if err == nil {
			_ = conn.Close()
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("a process holds the sockets in %s but not the pid file; end it and restart Drover", v.dir)
		case <-time.After(20 * time.Millisecond):
		}
	}
}
