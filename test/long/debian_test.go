//go:build long

package long_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

// The guest has the real cloud-init and sshd, and no agent.
func TestAStockCloudImageIsSetUpAndReached(t *testing.T) {
	s, dir := testenv.NewStandalone(t, t.TempDir()), t.TempDir()
	s.Up()
	server := httptest.NewServer(http.FileServer(http.Dir(host.Repo("bin", "test"))))
	t.Cleanup(server.Close)
	s.Do("image", "pull", server.URL+"/debian.qcow2")

	key := filepath.Join(dir, "key")
	run(t, "", nil, "ssh-keygen", "-t", "ed25519", "-N", "", "-f", key)
	userData := strings.ReplaceAll(fmt.Sprintf(`#cloud-config
# Neither of these lists may displace Drover's own key.
ssh_authorized_keys: [%[1]q]
users:
- {name: alice, ssh_authorized_keys: [%[1]q]}
`, strings.TrimSpace(string(check.Must(os.ReadFile(key+".pub"))(t)))), "\n", "\r\n")
	port, free := host.Listen(t)
	free()
	s.Feed("\ufeff"+userData, "launch", "web", "--image", "debian", "--memory", "1G", "--disk", "5G", "--user-data", "-", "-p", fmt.Sprint(port, ":22"), "--timeout", "15m")
	shell := func(script string) string { return strings.TrimSpace(s.Feed(script, "shell", "web")) }
	check.Equal(t, shell("cloud-init status --wait | tail -n1"), "status: done")
	check.Equal(t, shell("hostname; command -v qemu-ga; df -BG --output=size / | tail -n1 | tr -d ' '"), "web\n5G")
	check.Equal(t, s.Do("exec", "web", "--", "cat", "/var/lib/cloud/instance/user-data.txt"), userData)
	check.Equal(t, run(t, "", nil, "ssh", "-F", "none", "-i", key, "-p", fmt.Sprint(port), "-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile="+filepath.Join(dir, "known"), "-q", "alice@127.0.0.1", "whoami"), "alice")

	// This is more than an agent would carry.
	big := make([]byte, 80<<20)
	check.Must(rand.Read(big))(t)
	check.OK(t, os.WriteFile(filepath.Join(dir, "sent"), big, 0o600))
	s.Do("cp", filepath.Join(dir, "sent"), "web:/srv/copy")
	s.Do("cp", "web:/srv/copy", dir)
	run(t, dir, nil, "cmp", "sent", "copy")

	login := s.Command("shell", "web")
	terminal := check.Must(pty.StartWithSize(login, &pty.Winsize{Rows: 31, Cols: 97}))(t)
	defer terminal.Close()
	check.Must(io.WriteString(terminal, "until [ \"$(stty size)\" = '31 97' ]; do sleep 0.1; done; tty; exit 5\n"))(t)
	shown, _ := io.ReadAll(terminal)
	_ = login.Wait()
	check.Equal(t, login.ProcessState.ExitCode(), 5)
	check.Contains(t, string(shown), "root@web", "/dev/pts/")

	// The keys outlast both a restart of the guest and one of Drover.
	s.Do("down")
	s.Up()
	s.Do("restart", "web")
	check.Equal(t, s.Do("exec", "web", "--", "id", "-un", "alice"), "alice\n")
	s.Do("delete", "web")
	s.AssertEmpty()
}
