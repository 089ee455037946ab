//go:build long

// Package long_test holds the tests that take minutes each. Those that clone see the last commit, not the work tree.
package long_test

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

const module = "github.com/drover-vm/drover"

func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	check.That(t, err == nil, "%q: %v\n%s", command, err, out)
	return strings.TrimSpace(string(out))
}

func TestMakeDemoFromAFreshClone(t *testing.T) {
	clone := t.TempDir()
	run(t, "", nil, "git", "clone", host.Repo(), clone)
	s := testenv.NewStandalone(t, t.TempDir())
	env := []string{"DROVER_DATA_DIR=" + string(s.Dir), "KUBECONFIG=/nonexistent"}
	check.Contains(t, run(t, clone, env, "make", "demo"), "Drover is up", "Hello from hello", "Things to try next")
	check.Contains(t, run(t, clone, env, "make", "demo"), "is up already", "Hello from hello")
	s.Do("delete", "hello")
	s.AssertEmpty()
}

func TestAProgramFromGoInstallLaunchesAVM(t *testing.T) {
	bin := t.TempDir()
	commit := run(t, host.Repo(), nil, "git", "rev-parse", "HEAD")
	// Git is told that the module's URL is this checkout, and every other module comes from Go's own cache.
	run(t, bin, []string{
		"GOBIN=" + bin, "GOPRIVATE=" + module, "GONOSUMDB=*", "GOFLAGS=", "CGO_ENABLED=0",
		"GOPROXY=file://" + filepath.Join(run(t, "", nil, "go", "env", "GOMODCACHE"), "cache", "download"),
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + host.Repo() + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}, "go", "install", module+"/cmd/drover@"+commit)

	s := testenv.NewStandalone(t, t.TempDir())
	s.Program = filepath.Join(bin, "drover")
	check.Contains(t, s.Do("version"), commit[:12])
	s.Up()
	s.Do("launch", "web")
	check.Equal(t, s.Do("exec", "web", "--", "hostname"), "web\n")
}

func TestKill9AtManyMoments(t *testing.T) {
	s := testenv.Up(t)
	random := rand.New(rand.NewPCG(1, 2))
	for range 12 {
		s.CrashDuring([]string{"a", "b", "c"}, func(bool) { time.Sleep(time.Duration(50+random.IntN(400)) * time.Millisecond) })
	}
}

// The API server ends most requests after a minute.
func TestStreamsOutlastTheAPIServersTimeout(t *testing.T) {
	s := testenv.Up(t)
	s.Do("launch", "web")
	log := s.Command("logs", "--follow", "web")
	var shown strings.Builder
	log.Stdout = &shown
	check.OK(t, log.Start())
	check.Equal(t, s.Do("exec", "web", "--", "sh", "-c", "sleep 75; echo late | tee /dev/console; sleep 1"), "late\n")
	s.Do("delete", "web")
	check.OK(t, log.Wait())
	check.Contains(t, shown.String(), "late")
}
