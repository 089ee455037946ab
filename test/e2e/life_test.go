// Package e2e_test drives the built program against real guests.
package e2e_test

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/image/tiny"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

// unprivileged has its own copy of the program and of tiny's packages, and is not root even if the test is.
func unprivileged(t *testing.T) *testenv.Standalone {
	home := t.TempDir()
	s := testenv.NewStandalone(t, home)
	check.OK(t, os.CopyFS(filepath.Join(home, "cache/drover/tiny/packages"), os.DirFS(filepath.Join(host.TinyCache(t), "packages"))))
	check.OK(t, exec.Command("cp", s.Program, home).Run())
	s.Program, s.Env = filepath.Join(home, "drover"), append(s.Env, "XDG_CACHE_HOME="+filepath.Join(home, "cache"), "PATH=/usr/bin:/bin")
	if os.Geteuid() == 0 {
		const nobody = 65534
		s.User = &syscall.Credential{Uid: nobody, Gid: nobody}
		check.OK(t, os.Chmod(filepath.Dir(home), 0o755))
		check.OK(t, exec.Command("chown", "-R", fmt.Sprint(nobody), home).Run())
	}
	return s
}

func hasReason(reason string) func(*api.VirtualMachine) bool {
	return func(vm *api.VirtualMachine) bool {
		return meta.FindStatusCondition(vm.Status.Conditions, api.ConditionReady).Reason == reason
	}
}

func TestALifeFromLaunchToDelete(t *testing.T) {
	s := unprivileged(t)
	s.Up()
	check.Equal(t, s.Do("launch", "web"), "web is running at 10.0.2.15\n")
	s.Do("exec", "web", "--", "sh", "-c", "echo precious >/root/file; echo fleeting >/tmp/file")
	pids, before := s.QEMUs(), s.Await("web", "Ready", hasReason("Ready"))

	s.Do("down")
	check.Is(t, check.Err(os.Stat(s.Dir.Kubeconfig())), fs.ErrNotExist)
	check.Contains(t, s.Refuse("list"), "drover up")
	s.Up()
	check.Equal(t, s.Do("exec", "web", "--", "cat", "/tmp/file"), "fleeting\n")
	check.Equal(t, s.QEMUs(), pids)
	check.Equal(t, s.Await("web", "Ready", hasReason("Ready")).ResourceVersion, before.ResourceVersion)

	check.Equal(t, s.Do("stop", "web"), "web is stopped\n")
	check.Equal(t, s.QEMUs(), nil)
	check.Contains(t, s.Do("logs", "web"), "tiny: web is up", "Power down")
	s.Do("start", "web")
	check.Equal(t, s.Do("exec", "web", "--", "sh", "-c", "cat /root/file; ls /tmp"), "precious\n")

	check.Equal(t, s.Do("delete", "web"), "web is deleted\n")
	s.AssertEmpty()
	s.Do("down")
	check.Contains(t, s.Do("down"), "not up")
}

func TestKill9DuringCreateAndDelete(t *testing.T) {
	s := testenv.Up(t)
	names := []string{"a", "b", "c"}
	// Polling would be too slow: a create takes a few tens of milliseconds.
	spin := func(until func() bool) {
		for deadline := time.Now().Add(time.Minute); !until(); {
			check.That(t, time.Now().Before(deadline), "the moment to crash never came")
		}
	}
	volumes := func() int {
		entries, _ := os.ReadDir(s.Local("volumes"))
		return len(entries)
	}
	s.CrashDuring(names, func(deleting bool) {
		spin(func() bool { return deleting && volumes() < 3*len(names) || !deleting && volumes() > 0 })
	})
	s.CrashDuring(names, func(deleting bool) {
		spin(func() bool { n := len(s.QEMUs()); return deleting && n < len(names) || !deleting && n > 0 })
	})
}

func TestAKilledVMComesBackAndOneWithoutItsDiskIsLost(t *testing.T) {
	s := testenv.Up(t)
	s.Do("launch", "web")
	s.Do("exec", "web", "--", "sh", "-c", "echo precious >file")
	first := s.Await("web", "Ready", hasReason("Ready")).Status.BootID
	host.Kill(t, s.QEMUs()[0])
	s.Await("web", "the second boot", func(vm *api.VirtualMachine) bool { return vm.Status.BootID != first && vm.Status.BootID != "" })
	check.Equal(t, s.Do("exec", "web", "--", "cat", "file"), "precious\n")

	disk := s.Local(check.Must(fs.Glob(os.DirFS(s.Local()), "volumes/*/0.qcow2"))(t)[0])
	check.OK(t, os.Rename(disk, disk+".away"))
	host.Kill(t, s.QEMUs()[0])
	s.Await("web", "Lost", hasReason("Lost"))
	check.Contains(t, s.Refuse("start", "web"), disk, "is gone")
	check.Equal(t, s.QEMUs(), nil)
	s.Do("delete", "web")
	s.AssertEmpty()
}

func TestAVMStaysWithItsObjectThroughABackupAndAHostRestart(t *testing.T) {
	s := testenv.Up(t)
	s.Apply(testenv.Manifest("web", "deletionPolicy: Orphan"))
	s.Do("exec", "web", "--", "sh", "-c", "echo precious >file")
	backup := s.Do("list", "-o", "yaml")
	s.Do("delete", "web")

	s.Apply(testenv.Manifest("web", ""))
	check.Contains(t, s.Refuse("stop", "web"), "drover adopt --reclaim web")
	check.Contains(t, s.Do("delete", "web"), "stays on the hypervisor")

	key := regexp.MustCompile(`(?m)^(\w+) +local +a running VM +VirtualMachine default/web$`).FindStringSubmatch(s.Do("doctor", "--orphans"))[1]
	s.Apply(testenv.Manifest("web", "deletionPolicy: Orphan"))
	check.Contains(t, s.Refuse("doctor", "--orphans", "--remove", key), "no orphan has the key")
	check.Contains(t, s.Do("adopt", "--reclaim", "web"), "web is running")
	s.Do("delete", "web")

	s.Feed(backup, "apply", "--wait", "-f", "-")
	s.Feed(testenv.Manifest("web", ""), "apply", "--wait", "-f", "-")
	s.Kill()
	host.Kill(t, s.QEMUs()[0])
	s.Up()
	check.Equal(t, s.Do("exec", "web", "--", "cat", "file"), "precious\n")
	s.Apply(testenv.Manifest("web", "deletionPolicy: Orphan"))
	s.Do("delete", "web")
	s.Do("doctor", "--orphans", "--remove", key)
	check.Contains(t, s.Do("doctor", "--orphans"), "no orphans")
	s.AssertEmpty()
}

func TestAProvidersSettingsReachItsDriver(t *testing.T) {
	s := testenv.Up(t)
	outside, content := t.TempDir(), check.Must(os.ReadFile(check.Must(tiny.Image(t.Context(), host.TinyCache(t)))(t)))(t)
	path := filepath.Join(outside, "my image.qcow2")
	check.OK(t, os.WriteFile(path, content, 0o600))
	const head = "apiVersion: infra.virtrigaud.io/v1beta1\n"
	s.Apply(fmt.Sprintf(head+"kind: VMImage\nmetadata: {name: mine}\nspec: {source: {libvirt: {path: %q, checksum: '%X'}}}", path, sha256.Sum256(content)))
	check.Contains(t, s.Refuse("launch", "web", "--image", "mine"), "spec.allowedPaths")
	s.Do("launch", "bystander")
	pids := s.QEMUs()

	s.Apply(fmt.Sprintf(head+"kind: Provider\nmetadata: {name: local}\nspec: {type: qemu, accelerator: Emulation, allowedPaths: [%q]}", outside))
	var local api.Provider
	check.Eventually(t, "the Provider", func() (bool, any) {
		check.OK(t, s.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "local"}, &local))
		return local.Status.ObservedGeneration == local.Generation, local.Status
	})
	check.Equal(t, local.Status.Accelerator, api.AcceleratorEmulation)
	check.Equal(t, s.Do("exec", "bystander", "--", "hostname"), "bystander\n")
	check.Equal(t, s.QEMUs(), pids)

	s.Do("launch", "web", "--image", "mine", "--class", "tiny", "--provider", "local")
	check.Equal(t, s.Await("web", "Ready", hasReason("Ready")).Status.Provider["accelerator"], "Emulation")
}
