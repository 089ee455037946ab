package e2e_test

import (
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/pki"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

// rack is a QEMU host that can be enrolled.
type rack struct {
	*testenv.Standalone
	address string
	driver  *testenv.Process
}

func newRack(t *testing.T, home string) *rack {
	return &rack{Standalone: testenv.NewStandalone(t, home), address: testenv.FreeAddress(t)}
}

func (r *rack) serve() {
	r.driver = testenv.Start(r, r.Command("provider", "serve", "--restrict-network", "--listen", r.address))
}

func TestAnEnrolledHostRunsVMs(t *testing.T) {
	s, rack := testenv.Up(t), newRack(t, t.TempDir())
	address := rack.address
	check.Contains(t, rack.Refuse("provider", "serve", "--listen", address), "drover provider enrol")
	check.Contains(t, rack.Refuse("provider", "join"), "no ticket")
	check.Contains(t, s.Refuse("provider", "enrol", "local", address), "choose another name")

	rack.Feed(s.Do("provider", "enrol", "other", address), "provider", "join")
	ticket := s.Do("provider", "enrol", "rack", address)
	rack.serve()
	s.Apply(testenv.Object("Provider", "rack", "type: qemu, healthCheck: {interval: 300ms}"))
	awaitProvider(s, "other", "its health", func(p api.ProviderStatus) bool { return p.Healthy })
	check.Contains(t, s.Refuse("adopt", "rack", "--dry-run"), "certificate")
	rack.Feed("\ufeff"+strings.ReplaceAll(ticket, "\n", "\r\n"), "provider", "join")
	check.OK(t, s.Client().Delete(t.Context(), &api.Provider{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "other"}}))
	check.Equal(t, rack.driver.End(syscall.SIGTERM), 0)
	rack.serve()
	awaitProvider(s, "rack", "its health", func(p api.ProviderStatus) bool { return p.Healthy })

	ticket = s.Do("provider", "enrol", "rack", address)
	awaitProvider(s, "rack", "the end of the first ticket", func(p api.ProviderStatus) bool { return !p.Healthy })
	rack.Feed(ticket, "provider", "join")
	awaitProvider(s, "rack", "its health", func(p api.ProviderStatus) bool { return p.Healthy })

	s.Do("launch", "web", "--provider", "rack")
	check.Equal(t, []int{len(s.QEMUs()), len(rack.QEMUs())}, []int{0, 1})
	s.Do("exec", "web", "--", "sh", "-c", "echo precious >file")
	check.Contains(t, s.Do("logs", "web"), "tiny: web is up")
	blank := filepath.Join(t.TempDir(), "blank")
	check.OK(t, os.WriteFile(blank, make([]byte, 3<<20), 0o600))
	s.Do("image", "import", blank, "--format", "raw")
	image := &api.VMImage{}
	check.OK(t, s.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "blank"}, image))
	check.That(t, image.Status.ProviderStatus["rack"].Available, "the image has the status %+v", image.Status)

	// The VM outlives its driver, goes down cleanly with its host, and returns with it.
	rack.driver.End(syscall.SIGKILL)
	s.Await("web", "the doubt", func(vm *api.VirtualMachine) bool { return vm.Status.Phase == api.VirtualMachinePhaseUnknown })
	check.Equal(t, rack.Do("halt"), "default/web has shut down\n")
	check.Equal(t, rack.QEMUs(), nil)
	rack.serve()
	s.Await("web", "its return", hasReason("Ready"))
	check.Equal(t, s.Do("exec", "web", "--", "cat", "file"), "precious\n")
	s.Do("delete", "web")
	check.Equal(t, host.Leftovers(t, rack.Dir.Path("providers", "rack")), nil)
}

func TestAStandaloneComesBackFromItsBackup(t *testing.T) {
	s, metrics, files := testenv.NewStandalone(t, t.TempDir()), testenv.FreeAddress(t), t.TempDir()
	objects, whole := filepath.Join(files, "objects"), filepath.Join(files, "whole")
	s.Up("--metrics-address", metrics)
	const secret = "nobody-reads-this"
	s.Feed(testenv.Manifest("web", "")+"---\n{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: "+secret+"}}", "apply", "--wait", "-f", "-")
	s.Do("exec", "web", "--", "sh", "-c", "echo precious >file")
	text, _ := testenv.Get(metrics, "/metrics")
	check.Contains(t, text, `drover_provider_healthy{provider="default/local",type="qemu"} 1`)
	s.Do("backup", objects)
	check.Contains(t, s.Refuse("backup", objects), "exists")
	s.Do("down")
	check.Contains(t, s.Refuse("backup", "--disks", whole), "drover halt")
	check.Contains(t, s.Refuse("restore", objects), "has objects already")
	search := exec.Command("grep", "-rq", secret, s.Dir.Path("etcd"))
	check.That(t, search.Run() != nil && search.ProcessState.ExitCode() == 1, "a search for a Secret in the clear has ended with %v", search.ProcessState)

	// The objects are lost while the VM runs, and its authority is about to expire.
	running := s.QEMUs()
	check.OK(t, os.RemoveAll(s.Dir.Path("etcd")))
	s.Do("restore", objects)
	bundle := check.Must(os.ReadFile(s.Dir.Path("pki", "ca.pem")))(t)
	expiring := check.Must(check.Must(pki.Parse(bundle, bundle))(t).Extended(time.Now().Add(time.Hour)))(t)
	check.OK(t, os.WriteFile(s.Dir.Path("pki", "ca.pem"), expiring.Bundle(), 0o600))
	s.Up()
	s.Await("web", "its state", hasReason("Ready"))
	check.Equal(t, s.QEMUs(), running)
	bundle = check.Must(os.ReadFile(s.Dir.Path("pki", "ca.pem")))(t)
	check.Must(check.Must(pki.Parse(bundle, bundle))(t).TLS.Leaf.Verify(x509.VerifyOptions{
		Roots: check.Must(pki.Parse(bundle, bundle))(t).Pool(), CurrentTime: time.Now().Add(9 * pki.Year),
	}))(t)

	// All of it goes to another host.
	s.Do("down")
	check.Equal(t, s.Do("halt"), "default/web has shut down\n")
	s.Do("backup", "--disks", whole)
	check.OK(t, os.Rename(s.Dir.Path("pki", "encryption.yaml"), filepath.Join(files, "key")))
	check.Contains(t, s.Refuse("up", "--detach"), "encryption.yaml is missing")
	next, content := testenv.NewStandalone(t, t.TempDir()), check.Must(os.ReadFile(whole))(t)
	check.OK(t, os.WriteFile(objects, content[:len(content)-2], 0o600))
	check.Contains(t, next.Refuse("restore", objects), "cannot be restored")
	check.OK(t, os.RemoveAll(string(s.Dir)))
	next.Do("restore", whole)
	next.Up()
	check.Equal(t, next.Do("exec", "web", "--", "cat", "file"), "precious\n")
	stored := &corev1.Secret{}
	check.OK(t, next.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "s"}, stored))
	check.Equal(t, string(stored.Data["a"]), secret)
	next.Do("delete", "web")
	next.AssertEmpty()
}

func TestTheExampleDriverConformsAndRunsAVM(t *testing.T) {
	s, program, address := testenv.NewStandalone(t, t.TempDir()), check.Must(testenv.Build("bin/test/driver"))(t), testenv.FreeAddress(t)
	serve := func(env string) *testenv.Process {
		cmd := exec.Command(program)
		cmd.Env = []string{"DROVER_LISTEN=" + address, env}
		return testenv.Start(t, cmd)
	}
	suite := []string{"provider", "check", address, "--plaintext", "--simulated-guests"}
	check.Contains(t, s.Refuse(suite...), address)
	driver := serve("DROVER_PLAINTEXT=true")
	check.Eventually(t, "the driver", func() (bool, any) {
		_, stderr, code := s.Try("", append(suite, "--run", "describes")...)
		return code == 0, stderr
	})
	check.Contains(t, s.Do(suite...), "--- PASS: Conformance/another_ID_touches_nothing")
	driver.End(syscall.SIGKILL)

	s.Up()
	theirs := datadir.Dir(t.TempDir())
	s.Feed(s.Do("provider", "enrol", "paper", address), "provider", "join", "--data-dir", string(theirs))
	serve("DROVER_TLS_DIR=" + theirs.Path("tls"))
	awaitProvider(s, "paper", "its health", func(p api.ProviderStatus) bool { return p.Healthy })
	check.Contains(t, s.Do("launch", "web", "--provider", "paper"), "web is running")
	s.Do("delete", "web")
}
