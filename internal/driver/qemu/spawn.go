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

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/qemu/qmp"
	"github.com/drover-vm/drover/internal/process"
	"github.com/drover-vm/drover/internal/tool"
	"github.com/drover-vm/drover/internal/unixsock"
)

// spawn starts QEMU and waits until it runs the guest. After an error, the VM is running unless QEMU has ended.
func (v *vm) spawn(ctx context.Context, args []string) error {
	proc, err := v.execQEMU(args)
	if errors.Is(err, process.ErrNone) {
		return v.startFailure()
	} else if err != nil {
		return err
	}
	run := v.connect(proc)
	if err = run.monitor.Run(ctx, "qmp_capabilities", nil); errors.Is(err, qmp.ErrClosed) {
		defer run.release()
		// QEMU is on its way out. Its last words come before its exit, so it gets a moment for them.
		select {
		case <-proc.Exited():
		case <-time.After(answerTime):
		}
		if err := proc.End(context.WithoutCancel(ctx), syscall.SIGKILL); err != nil {
			return err
		}
		return v.startFailure()
	}
	v.supervise(run)
	return err
}

// execQEMU runs QEMU in a session of its own, with nothing that ties it to this process.
func (v *vm) execQEMU(args []string) (*process.Process, error) {
	path, err := qemuSystem.Path()
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(v.path(qemuLog), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := &exec.Cmd{
		Path: path, Args: append([]string{qemuSystem.Name}, args...), Dir: v.dir, Env: tool.Environ(),
		Stdout: log, Stderr: log, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	for _, name := range sockets {
		socket, err := unixsock.Listen(v.path(name))
		if err != nil {
			return nil, err
		}
		defer socket.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, socket)
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start QEMU: %w", err)
	}
	proc, err := process.Open(cmd.Process.Pid)
	if err != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		return nil, err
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
	run := v.connect(proc)
	// A QEMU that does not answer runs all the same, and can be stopped. The first look is taken before anyone can
	// ask, so that a restart of Drover shows in no VM's state.
	if run.monitor.Run(ctx, "qmp_capabilities", nil) == nil {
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
