package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// Standalone drives the built program as a user would, in a home directory of the test's own.
type Standalone struct {
	testing.TB

	Program string
	Dir     datadir.Dir
	Env     []string
	// User is who runs the program, if not the test's own.
	User *syscall.Credential
	// Wrapper is a command that runs it, if any.
	Wrapper []string
}

// NewStandalone starts nothing yet. At the end of the test it ends the control plane and any VMs that are left.
func NewStandalone(t testing.TB, home string) *Standalone {
	s := &Standalone{
		TB: t, Program: check.Must(Build("bin/drover"))(t),
		// This is too long for a socket's address, and full of what options and URLs give a meaning.
		Dir: datadir.Dir(filepath.Join(home, "my data,a=b: 100% é#?", strings.Repeat("long", 30))),
	}
	s.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, datadir.Variable + "=" + string(s.Dir),
		"XDG_CACHE_HOME=" + filepath.Join(host.TinyCache(t), "../.."),
	}
	t.Cleanup(func() {
		if _, err := s.Dir.Holder(); err == nil {
			s.Kill()
		}
		for _, pid := range slices.Concat(s.QEMUs(), host.Netds(t, string(s.Dir)), host.Sandboxes(t, string(s.Dir))) {
			host.Kill(t, pid)
		}
	})
	return s
}

// Up is a new standalone that has been started.
func Up(t testing.TB) *Standalone {
	t.Helper()
	s := NewStandalone(t, t.TempDir())
	s.Up()
	return s
}

// Command prepares a run of the program.
func (s *Standalone) Command(args ...string) *exec.Cmd {
	args = slices.Concat(s.Wrapper, []string{s.Program}, args)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env, cmd.Dir, cmd.SysProcAttr = s.Env, "/", &syscall.SysProcAttr{Credential: s.User}
	return cmd
}

// Try runs the program.
func (s *Standalone) Try(stdin string, args ...string) (stdout, stderr string, code int) {
	s.Helper()
	var out, errOut strings.Builder
	cmd := s.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &errOut
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		check.OK(s, err)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

// Feed runs the program, which must succeed, and returns its output.
func (s *Standalone) Feed(stdin string, args ...string) string {
	s.Helper()
	stdout, stderr, code := s.Try(stdin, args...)
	check.That(s, code == 0, "drover %q exited with %d:\n%s%s", args, code, stdout, stderr)
	return stdout
}

// Do is Feed without input.
func (s *Standalone) Do(args ...string) string {
	s.Helper()
	return s.Feed("", args...)
}

// Refuse runs the program, which must fail with one line, and returns that.
func (s *Standalone) Refuse(args ...string) string {
	s.Helper()
	stdout, stderr, code := s.Try("", args...)
	_, line, _ := strings.Cut("\n"+stderr, "\ndrover: ")
	check.That(s, code != 0 && strings.Count(line, "\n") == 1, "drover %q exited with %d:\n%s%s", args, code, stdout, stderr)
	return line
}

// Up starts the control plane, with no way out for its guests.
func (s *Standalone) Up(args ...string) string {
	s.Helper()
	return s.Do(append([]string{"up", "--detach", "--restrict-network"}, args...)...)
}

// Kill is kill -9 of the control plane.
func (s *Standalone) Kill() {
	s.Helper()
	holder := check.Must(s.Dir.Holder())(s)
	defer holder.Release()
	check.OK(s, holder.End(context.Background(), syscall.SIGKILL))
}

// Client returns the administrator's client.
func (s *Standalone) Client() client.WithWatch {
	return Client(s, check.Must(Config(s.Dir.Kubeconfig()))(s))
}

// Local is a path within the directory of the Provider local.
func (s *Standalone) Local(names ...string) string {
	return s.Dir.Path("providers", "local", filepath.Join(names...))
}

// QEMUs returns the processes of this standalone's VMs.
func (s *Standalone) QEMUs() []int { return host.QEMUs(s, string(s.Dir)) }

// Await waits for a VM in the home namespace to be as wanted.
func (s *Standalone) Await(name, what string, wanted func(*api.VirtualMachine) bool) *api.VirtualMachine {
	s.Helper()
	c, vm := s.Client(), &api.VirtualMachine{}
	check.Eventually(s, what, func() (bool, any) {
		check.OK(s, c.Get(s.Context(), client.ObjectKey{Namespace: "default", Name: name}, vm))
		return Grammar(s, vm, vm.Status.Conditions) != nil && wanted(vm), vm.Status
	})
	return vm
}

// AssertEmpty checks that no process or file of any VM is left.
func (s *Standalone) AssertEmpty() {
	s.Helper()
	check.Equal(s, s.QEMUs(), nil)
	check.Equal(s, host.Leftovers(s, s.Local()), nil)
}

// Apply creates or updates objects, and waits for nothing.
func (s *Standalone) Apply(manifests ...string) {
	s.Helper()
	s.Feed(strings.Join(manifests, "\n"), "apply", "-f", "-")
}

// InGuest waits until a script succeeds in a guest, and returns its output.
func (s *Standalone) InGuest(vm, script string) string {
	s.Helper()
	return s.succeed("exec", vm, "--", "sh", "-ec", script)
}

// InSandbox is InGuest for a sandbox.
func (s *Standalone) InSandbox(name, script string) string {
	s.Helper()
	return s.succeed("sandbox", "exec", name, "--", "sh", "-ec", script)
}

func (s *Standalone) succeed(args ...string) (stdout string) {
	s.Helper()
	check.Eventually(s, fmt.Sprint(args), func() (bool, any) {
		out, stderr, code := s.Try("", args...)
		stdout = out
		return code == 0, stderr
	})
	return stdout
}

// CrashDuring creates VMs and then deletes them, kills the control plane in the middle of each, when crashNow
// returns, and checks that its next run ends with exactly what is wanted.
func (s *Standalone) CrashDuring(names []string, crashNow func(deleting bool)) {
	s.Helper()
	crash := func(deleting bool, stdin string, args ...string) {
		cmd := s.Command(args...)
		cmd.Stdin = strings.NewReader(stdin)
		check.OK(s, cmd.Start())
		crashNow(deleting)
		s.Kill()
		_ = cmd.Wait()
		s.Up()
	}
	var manifests string
	for _, name := range names {
		manifests += Manifest(name, "disks: [{name: a, sizeGiB: 1}, {name: b, sizeGiB: 1}]")
	}
	crash(false, manifests, "apply", "-f", "-")
	s.Feed(manifests, "apply", "--wait", "-f", "-")
	check.Equal(s, len(s.QEMUs()), len(names))
	const directoriesPerVM = 4
	check.Equal(s, len(host.Leftovers(s, s.Local())), directoriesPerVM*len(names))

	crash(true, "", append([]string{"delete", "--no-wait"}, names...)...)
	c := s.Client()
	check.OK(s, c.DeleteAllOf(s.Context(), &api.VirtualMachine{}, client.InNamespace("default")))
	check.Eventually(s, "the deletions", func() (bool, any) {
		var vms api.VirtualMachineList
		check.OK(s, c.List(s.Context(), &vms))
		return len(vms.Items) == 0, vms.Items
	})
	s.AssertEmpty()
}
