// Package tool runs the host's programs, never through a shell, and turns their failures into one sentence.
// It imports nothing else of Drover's.
package tool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// ErrMissing says that a program is not installed.
var ErrMissing = errors.New("not installed")

// Program is a program and the Debian package that has it.
type Program struct{ Name, Package string }

// Path finds the program in $PATH or, as an ordinary user's lacks it, in /usr/sbin.
func (p Program) Path() (string, error) {
	for _, name := range []string{p.Name, "/usr/sbin/" + p.Name} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w; on Debian or Ubuntu, run: sudo apt-get install %s", p.Name, ErrMissing, p.Package)
}

// Run runs the program in dir, and returns its standard output.
func (p Program) Run(ctx context.Context, dir string, args ...string) ([]byte, error) {
	cmd := p.Command(ctx, args...)
	cmd.Dir = dir
	return Output(cmd)
}

// Command prepares a run that ends with this process, so that none keeps writing behind a restarted one's back.
func (p Program) Command(ctx context.Context, args ...string) *exec.Cmd {
	path, err := p.Path()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Args[0], cmd.Err = p.Name, err
	cmd.Env = Environ()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Environ is our environment, with messages in the language that Failure reads.
func Environ() []string { return append(os.Environ(), "LC_ALL=C") }

// Output runs a Command and returns its standard output.
func Output(cmd *exec.Cmd) ([]byte, error) { return OutputAfter(cmd, func(int) {}) }

// OutputAfter is Output that calls started as soon as there is a process.
func OutputAfter(cmd *exec.Cmd, started func(pid int)) ([]byte, error) {
	var stdout bytes.Buffer
	cmd.Stdout = &stdout
	wait, err := Start(cmd)
	if err != nil {
		return nil, err
	}
	started(cmd.Process.Pid)
	err = wait()
	return stdout.Bytes(), err
}

// Start starts a Command. wait returns once it has ended, with its last words if it failed.
func Start(cmd *exec.Cmd) (wait func() error, _ error) {
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	var stderr lastWords
	cmd.Stderr = &stderr
	return func() error {
		err := cmd.Wait()
		if err != nil && len(stderr) > 0 {
			return Failure(stderr)
		} else if err != nil {
			return fmt.Errorf("%s: %w", cmd.Args[0], err)
		}
		return nil
	}, cmd.Start()
}

// lastWords keeps the end of what is written to it: a damaged image can make a program complain without end.
type lastWords []byte

func (w *lastWords) Write(p []byte) (int, error) {
	const kept = 4 << 10
	*w = append(*w, p...)
	*w = (*w)[max(0, len(*w)-kept):]
	return len(p), nil
}

// Failure is what a program printed as it failed.
type Failure string

// Error returns the last lines as one.
func (f Failure) Error() string {
	lines := strings.FieldsFunc(string(f), func(r rune) bool { return r == '\n' })
	return strings.Join(lines[max(0, len(lines)-3):], "; ")
}

// Is matches an errno by its standard wording, which is the only form in which a program passes one on.
func (f Failure) Is(target error) bool {
	var errno syscall.Errno
	return errors.As(target, &errno) && strings.Contains(strings.ToLower(string(f)), errno.Error())
}
