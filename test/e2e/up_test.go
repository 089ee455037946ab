package e2e_test

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

func TestUpGuardsItsDirectoryAndPort(t *testing.T) {
	s := testenv.NewStandalone(t, t.TempDir())
	port, free := host.Listen(t)
	check.Contains(t, s.Refuse("up", "--detach", "--port", fmt.Sprint(port)), fmt.Sprintf("port %d is taken", port))
	free()

	foreground := s.Command("up", "--restrict-network", "--port", fmt.Sprint(port))
	out := bufio.NewReader(check.Must(foreground.StdoutPipe())(t))
	check.OK(t, foreground.Start())
	check.Equal(t, check.Must(out.ReadString('\n'))(t), fmt.Sprintf("Drover is up at https://127.0.0.1:%d\n", port))
	check.Equal(t, check.Must(os.Stat(string(s.Dir)))(t).Mode().Perm(), 0o700)
	check.Contains(t, s.Refuse("up"), "already up", fmt.Sprint(foreground.Process.Pid))
	saved := t.TempDir() + "/kubeconfig"
	check.OK(t, os.WriteFile(saved, check.Must(os.ReadFile(s.Dir.Kubeconfig()))(t), 0o600))
	check.OK(t, foreground.Process.Signal(syscall.SIGINT))
	check.OK(t, foreground.Wait())

	check.OK(t, os.WriteFile(s.Dir.Path("format"), []byte("2\n"), 0o600))
	files := host.Files(t, string(s.Dir))
	check.Contains(t, s.Refuse("up", "--detach"), "newer Drover")
	check.Equal(t, host.Files(t, string(s.Dir)), files)
	check.OK(t, os.WriteFile(s.Dir.Path("format"), []byte("1\n"), 0o600))

	// Without QEMU it still comes up, on its old port, and says what is missing.
	s.Env = append(s.Env, "PATH="+t.TempDir())
	check.Contains(t, s.Up(), "apt-get install qemu-system-x86")
	check.Contains(t, s.Refuse("--kubeconfig", saved, "launch", "web"), "qemu-system-x86_64 is not installed")
	check.Equal(t, s.Do("list"), "")
}

func TestAFullDiskStopsALaunchAndNotTheControlPlane(t *testing.T) {
	disk := host.SmallDisk(t, 400)
	s := testenv.NewStandalone(t, disk)
	s.Up()
	s.Feed(testenv.Manifest("early", `powerState: "Off"`), "apply", "--wait", "-f", "-")
	free := host.Fill(t, disk)
	check.Contains(t, s.Refuse("launch", "web"), "is full", "free some space")
	check.That(t, !strings.Contains(s.Do("list"), "web"), "the failed launch left its object")
	s.Do("delete", "early")
	s.AssertEmpty()
	free()
	s.Do("launch", "web")
}
