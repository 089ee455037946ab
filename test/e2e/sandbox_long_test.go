//go:build long

package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

func TestLongTheGoSDKRunsUnmodified(t *testing.T) {
	s := testenv.Up(t)
	s.Apply(testenv.Pool("p", 1, "volumeClaimTemplates: [{metadata: {name: app}, spec: {resources: {requests: {storage: 32Mi}}}}], "+testenv.PodOf("tiny", "volumeMounts: [{name: app, mountPath: /app}]")))
	testenv.AwaitReady(t, s.Client(), &ext.SandboxWarmPool{}, "p", testenv.Ready)
	sdk := exec.Command(check.Must(testenv.Build("bin/test/sdk"))(t), "p", strings.TrimSpace(s.Do("sandbox", "access")), s.Token("program", "drover:sandbox"))
	sdk.Env, sdk.Stderr = []string{"KUBECONFIG=" + filepath.Join(t.TempDir(), "kubeconfig")}, t.Output()
	// $KUBECONFIG is a list, and the standalone's path has a colon.
	check.OK(t, os.Symlink(s.Dir.Kubeconfig(), strings.TrimPrefix(sdk.Env[0], "KUBECONFIG=")))
	check.Equal(t, string(check.Must(sdk.Output())(t)), `3 "/app\n" "oops\n"
0 "" ""
precious copy 8 true false
true
0 "precious" ""
`)
	s.Do("pool", "delete", "p")
	noSandboxIsLeft(s)
}

func TestLongAgentSandboxsExamplesAreReadyOrNameAField(t *testing.T) {
	examples, s := host.Shared(t, "data", "agent-sandbox", "examples"), testenv.Up(t)
	c := s.Client()
	apply := func(name string, edits ...string) {
		text := regexp.MustCompile(`(?m)^(\s*image:).*$`).ReplaceAllString(string(check.Must(os.ReadFile(filepath.Join(examples, name+".yaml")))(t)), "$1 tiny")
		s.Apply(strings.NewReplacer(edits...).Replace(text))
	}
	s.Apply("{apiVersion: v1, kind: Namespace, metadata: {name: hermes-demo}}\n" + testenv.SandboxObject("SandboxTemplate", "hermes-agent, namespace: hermes-demo", testenv.PodOf("tiny", "")) +
		"---\n{apiVersion: v1, kind: Secret, metadata: {name: pi-code-agent-api-keys}, stringData: {ANTHROPIC_API_KEY: none}}")
	for _, file := range host.Entries(t, examples) {
		apply(strings.TrimSuffix(file, ".yaml"))
	}
	for name, text := range map[string]string{"sandbox-python-example": testenv.Ready, "pi-code-agent": testenv.Ready, "kata-gke-example": "spec.podTemplate.spec.nodeSelector"} {
		testenv.AwaitReady(t, c, &agents.Sandbox{}, name, text)
	}
	for _, name := range []string{"simple-sandbox-warmpool", "sandboxwarmpool-example", "hermes-demo/hermes-pool"} {
		testenv.AwaitReady(t, c, &ext.SandboxWarmPool{}, name, testenv.Ready)
	}
	for name, text := range map[string]string{"hermes-demo/hermes-alice": testenv.Ready, "hermes-demo/hermes-mallory": "spec.env[0]", "my-secure-sandbox": "spec.volumeClaimTemplates[0].spec.storageClassName"} {
		testenv.AwaitReady(t, c, &ext.SandboxClaim{}, name, text)
	}
	// Two of the templates have one name.
	apply("template-network-policy", "secure-datascience-template", "ruled")
	apply("pool-recreate", "secure-datascience-template", "ruled")
	testenv.AwaitReady(t, c, &ext.SandboxWarmPool{}, "sandboxwarmpool-example", testenv.Ready)
}

func TestLongSandboxesRunWithoutRoot(t *testing.T) {
	s := unprivileged(t)
	check.OK(t, os.WriteFile(s.Program+"-agent", check.Must(os.ReadFile(check.Must(testenv.Build("bin/drover-agent"))(t)))(t), 0o755))
	s.Up()
	check.Equal(t, s.Do("sandbox", "run", "--", "id", "-u"), "0\n")
}

func TestLongANodeWithFirecrackerServesACluster(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	s, c := newSite(t), testenv.NewCluster(t)
	s.Standalone = c.Standalone
	c.Aggregate()
	c.StartManager("--listen", testenv.FrontDoor).AwaitLead(t)
	own := testenv.NewStandalone(t, t.TempDir())
	own.Env = append(own.Env, "PATH="+testenv.Firecracker(t)+":"+os.Getenv("PATH"))
	serve := func() *testenv.Process {
		return testenv.Start(t, own.Command("sandbox", "serve", "--kubeconfig", c.Dir.Kubeconfig(), "--monitor", "firecracker", "--listen", "127.0.0.1:9444", "--router-address", "127.0.0.1:8081"))
	}
	daemon := serve()
	check.Eventually(t, "a sandbox", func() (bool, any) { _, said, code := c.Try("", "sandbox", "create", "first"); return code == 0, said })
	inSandbox(c.Standalone, "first", "echo precious >/file")
	daemon.End(syscall.SIGKILL)
	serve()
	check.Equal(t, c.InSandbox("first", "cat /file"), "precious\n")
	check.Equal(t, inSandbox(c.Standalone, strings.TrimSpace(c.Do("sandbox", "fork", "first")), "cat /file"), "precious")
	check.Contains(t, fmt.Sprint(host.Files(t, own.Dir.Path("sandboxes", "vms"))), "firecracker/vm/root/calls")
	sandboxesObeyTheirRules(s)
}
