//go:build long

package long_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/sim/vcenter"
	"github.com/drover-vm/drover/test/testenv"
)

func tool(path string) string { return host.Repo("bin", "test", "node", path) }

// dist packs a release, and returns a function that finds the file with an ending.
func dist(t *testing.T) func(string) string {
	dir := t.TempDir()
	check.Must(testenv.Build("bin/drover"))(t)
	run(t, "", nil, host.Repo("hack", "dist.sh"), dir)
	run(t, dir, nil, "sha256sum", "--check", "SHA256SUMS")
	return func(ending string) string { return check.Must(filepath.Glob(filepath.Join(dir, "*"+ending)))(t)[0] }
}

func TestTheDebAndTheArchiveEachLaunchAVM(t *testing.T) {
	file, root, prefix := dist(t), t.TempDir(), t.TempDir()
	check.OK(t, os.MkdirAll(filepath.Join(root, "var/lib/dpkg"), 0o755))
	run(t, "", nil, "fakeroot", "dpkg", "--root", root, "--force-depends", "--force-script-chrootless", "--log", filepath.Join(root, "log"), "--install", file(".deb"))
	run(t, "", nil, "tar", "-C", prefix, "--strip-components=1", "-xf", file(".tar.gz"))
	for _, usr := range []string{filepath.Join(root, "usr"), prefix} {
		s := testenv.NewStandalone(t, t.TempDir())
		s.Program = filepath.Join(usr, "bin", "drover")
		s.Up()
		s.Do("launch", "web")
		check.Equal(t, s.Do("exec", "web", "--", "hostname"), "web\n")
		s.Do("delete", "web")
		s.Do("down")
		check.Contains(t, run(t, "", nil, "bash", "-c", `. "$0/share/bash-completion/completions/drover"; complete -p drover`, usr), "__start_drover")
	}
	check.OK(t, os.CopyFS(filepath.Join(root, "lib/systemd/system"), os.DirFS(tool("debian/lib/systemd/system"))))
	libraries := check.Must(filepath.Glob(tool("debian/usr/lib/*/systemd")))(t)
	check.Equal(t, run(t, "", []string{"LD_LIBRARY_PATH=" + libraries[0]}, tool("debian/usr/bin/systemd-analyze"), "--root", root, "--man=no", "--recursive-errors=no", "verify",
		"drover.service", "drover-provider.service", "drover-halt@drover.service"), "")

	var sbom struct{ Components []struct{ PURL string } }
	check.OK(t, json.Unmarshal(check.Must(os.ReadFile(file(".cdx.json")))(t), &sbom))
	check.Contains(t, fmt.Sprint(sbom), "pkg:golang/k8s.io/kubernetes@v1.", "pkg:deb/debian/qemu-utils@")
}

func TestTheAlertsFireWhenTheyShould(t *testing.T) {
	run(t, "testdata", nil, tool("debian/usr/bin/promtool"), "test", "rules", "alerts_test.yaml")
}

func TestTheChartTakesEachValueAndNoOther(t *testing.T) {
	render := func(values string) (string, error) {
		out, err := exec.Command(tool("conda/bin/helm"), "template", "drover", host.Repo("charts", "drover"), "--set", values).CombinedOutput()
		return string(out), err
	}
	text := check.Must(render("crds.kubevirt=false,allow.runtime=false,allow.kubevirtNamespaces={vms},monitoring.prometheusOperator=true,monitoring.dashboard=true," +
		"networkPolicy.apiServer={192.0.2.1/32},env[0].name=A,env[0].value=b"))(t)
	check.Contains(t, text, "name: instances.deckhouse.io", "--provider-image=\n", `namespace: "vms"`, "alert: DroverVMIsLost", "grafana_dashboard", "192.0.2.1/32", `{"name":"A","value":"b"}`)
	check.That(t, !strings.Contains(text, "name: virtualmachineinstancetypes.") && !strings.Contains(text, "[deployments]"), "a switch has no effect")
	text, err := render("replica=3")
	check.That(t, err != nil && strings.Contains(text, "replica"), "a misspelt value gave %v", err)
}

// startNode returns the path of the administrator's kubeconfig.
func startNode(t *testing.T, images ...string) string {
	if !bytes.Contains(check.Must(os.ReadFile("/proc/self/cgroup"))(t), []byte(":pids:")) {
		t.Skip("needs a host with cgroup v1, where a kubelet can run beside another service manager")
	}
	dir := t.TempDir()
	script := []string{"unshare", "-Cmpf", "--mount-proc", "--kill-child", host.Repo("test", "long", "testdata", "node.sh"), tool("")}
	t.Cleanup(func() {
		run(t, dir, nil, script...)
		if t.Failed() {
			t.Log(run(t, dir, nil, "sh", "-c", "tail -n 5 *.log | cut -c-400"))
		}
	})
	cmd := exec.Command(script[0], append(script[1:], images...)...)
	cmd.Dir = dir
	node := testenv.Start(t, cmd)
	t.Cleanup(func() {
		node.End(syscall.SIGKILL)
		check.Eventually(t, "the node's end", func() (bool, any) {
			sockets := host.Sh(t, "ss -Hltn sport = :6443 or sport = :10250")
			return sockets == "", sockets
		})
	})
	check.Eventually(t, "the node", func() (bool, any) {
		check.That(t, !node.Ended(), "the node has ended")
		_, err := os.Stat(filepath.Join(dir, "kubeconfig"))
		return err == nil, err
	})
	return filepath.Join(dir, "kubeconfig")
}

func TestTheChartOnARealNode(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	file, s := dist(t), testenv.NewStandalone(t, t.TempDir())
	s.Env = append(s.Env, "KUBECONFIG="+startNode(t, file(".oci.tar")))
	kubectl := func(args ...string) string {
		t.Helper()
		return run(t, "", s.Env, append([]string{check.Must(testenv.Build("bin/test/kubectl"))(t), "-n", "drover"}, args...)...)
	}
	helm := func(args ...string) {
		t.Helper()
		run(t, "", s.Env, append([]string{tool("conda/bin/helm"), "-n", "drover", "--wait", "--timeout=3m"}, args...)...)
	}
	defer func() {
		if t.Failed() {
			t.Log(kubectl("get", "pods,providers,vm,vmimages", "-o", "wide"), "\n", kubectl("logs", "-l", "app.kubernetes.io/name=drover", "--tail=8", "--ignore-errors"))
		}
	}()
	kubectl("create", "namespace", "drover")
	kubectl("label", "namespace", "drover", "pod-security.kubernetes.io/enforce=restricted")
	helm("install", "drover", file(".tgz"))

	v := check.Must(vcenter.Start())(t)
	defer v.Close()
	host.NewRelayAt(t, "10.99.0.1:8989", "tcp", v.Address)
	v.Advertise("10.99.0.1:8989")
	objects := testenv.Login("login", vcenter.Username, vcenter.Password) + testenv.Login("guest", vcenter.GuestUsername, vcenter.GuestPassword) +
		testenv.Object("VMImage", "tiny", "source: {builtin: tiny}") + testenv.Object("Provider", "vc", `type: vsphere, endpoint: "https://10.99.0.1:8989/sdk",
  insecureSkipVerify: true, credentialSecretRef: {name: login}, runtime: {image: "localhost/drover:0.1.0", replicas: 2}`)
	s.Feed(objects+testenv.Manifest("web", "guestSecretRef: {name: guest}"), "-n", "drover", "apply", "-f", "-")
	kubectl("wait", "--for=condition=Ready", "--timeout=3m", "vm/web")
	kubectl("wait", "--for=jsonpath={.status.runtime.readyReplicas}=2", "--timeout=1m", "provider/vc")
	check.Contains(t, kubectl("logs", "-l", "drover.dev/driver"), "A session has begun")
	reachable := func() {
		t.Helper()
		check.Eventually(t, "exec", func() (bool, any) {
			stdout, stderr, _ := s.Try("", "-n", "drover", "exec", "web", "--", "echo", "hello")
			return stdout == "hello\n", stderr
		})
	}
	reachable()
	kubectl("create", "namespace", "team")
	check.Contains(t, s.Do("-n", "team", "launch", "theirs"), "theirs is running")
	kubectl("delete", "--timeout=2m", "namespace", "team")
	id := kubectl("get", "vm/web", "-o", "jsonpath={.status.id}")
	before := v.Operator(t).Hardware(id)

	kubectl("delete", "pods", "-l", "drover.dev/driver")
	kubectl("patch", "crd", "vmclasses.infra.virtrigaud.io", "--type=json", "--field-manager=helm", "-p", `[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/status"}]`)
	helm("upgrade", "drover", file(".tgz"), "--set", "shards={east},log.level=debug", "--force-conflicts")
	check.Contains(t, kubectl("get", "crd", "vmclasses.infra.virtrigaud.io", "-o", "yaml"), "observedGeneration")
	kubectl("label", "provider/vc", api.LabelShard+"=east")
	kubectl("wait", `--for=jsonpath={.metadata.annotations.drover\.dev/held-by-shard}=east`, "--timeout=1m", "provider/vc")
	reachable()

	helm("uninstall", "drover")
	check.Contains(t, kubectl("get", "vm/web"), "Running")
	check.Equal(t, v.Operator(t).Hardware(id), before)
	helm("install", "drover", file(".tgz"), "--set", "shards={east}")
	reachable()
	kubectl("delete", "--timeout=2m", "vm/web", "provider/vc")
	check.Equal(t, v.Operator(t).Hardware(id), "")
	check.Equal(t, kubectl("get", "deployments,services,secrets", "-l", "drover.dev/driver", "-o", "name"), "")
}

func TestSandboxesOnARealNode(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	file, s := dist(t), testenv.NewStandalone(t, t.TempDir())
	s.Env = append(s.Env, "KUBECONFIG="+startNode(t, file(".oci.tar"), file(".sandboxes-oci.tar")))
	kubectl := check.Must(testenv.Build("bin/test/kubectl"))(t)
	defer func() {
		if t.Failed() {
			t.Log(run(t, "", s.Env, "sh", "-c", `"$0" -n drover get pods; "$0" -n drover logs --tail=20 ds/drover-sandboxes || true`, kubectl))
		}
	}()
	run(t, "", s.Env, tool("conda/bin/helm"), "-n", "drover", "--create-namespace", "--wait", "--timeout=3m", "install", "drover", file(".tgz"),
		"--set", "sandboxes.enabled=true,sandboxes.hostPath="+t.TempDir())
	check.Eventually(t, "the node's Pod", func() (bool, any) {
		names := run(t, "", s.Env, kubectl, "get", "nodeinventories", "-o", "name")
		return names != "", names
	})
	check.Equal(t, s.Do("-n", "default", "sandbox", "run", "--", "echo", "hello"), "hello\n")
	s.Do("-n", "default", "pool", "create", "warm")
	name := strings.TrimSpace(s.Do("-n", "default", "sandbox", "create", "--pool", "warm"))
	check.Equal(t, s.Do("-n", "default", "sandbox", "exec", name, "--", "hostname"), name+"\n")
}
