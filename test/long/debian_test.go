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
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/lab/libvirtd"
	"github.com/drover-vm/drover/test/testenv"
)

func withDebian(t *testing.T) *testenv.Standalone {
	s := testenv.Up(t)
	server := httptest.NewServer(http.FileServer(http.Dir(host.Repo("bin", "test"))))
	t.Cleanup(server.Close)
	s.Do("image", "pull", server.URL+"/debian.qcow2")
	return s
}

// The guest has the real cloud-init and sshd, and no agent.
func TestAStockCloudImageIsSetUpAndReached(t *testing.T) {
	s, dir := withDebian(t), t.TempDir()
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

func TestACloudImageGetsItsStaticAddress(t *testing.T) {
	s := withDebian(t)
	s.Do("network", "create", "lab", "--subnet", "10.9.0.0/24", "--subnet", "fd09::/64", "--mtu", "1400")
	s.Do("network", "create", "back", "--type", "isolated", "--subnet", "10.8.0.0/24")
	check.Contains(t, s.Do("launch", "web", "--image", "debian", "--memory", "1G", "--disk", "3G", "--network", "lab", "--ip", "10.9.0.50", "--network", "back", "--timeout", "15m"),
		"10.9.0.50, fd09::2, 10.8.0.2")
	// networkctl is asked about one link, as it lists the servers of several in any order.
	const survey = "cloud-init status --wait >/dev/null; ip -o addr; ip link; ip route; ip -6 route; networkctl status --no-pager $(ip route show default | cut -d' ' -f5)"
	// An address from DHCP would be "dynamic".
	check.Contains(t, s.Feed(survey, "shell", "web"), "10.9.0.50/24 brd 10.9.0.255 scope global en0", "fd09::2/64", "mtu 1400", "default via 10.9.0.1", "default via fd09::1",
		"DNS: 10.9.0.1", "default.internal", "10.8.0.2/24", "dynamic")

	vm := s.Await("web", "the VM", func(*api.VirtualMachine) bool { return true })
	check.OK(t, s.Client().Patch(t.Context(), vm, client.RawPatch(types.JSONPatchType, []byte(`[{"op": "replace", "path": "/spec/networks/0/ipAddress", "value": "10.9.0.60"}]`))))
	s.Do("restart", "web", "--timeout", "15m")
	check.Contains(t, s.Feed(survey, "shell", "web", "--timeout", "15m"), "10.9.0.60/24 brd 10.9.0.255 scope global en0", "mtu 1400")

	// Its kernel has VLANs and WireGuard, which this host's may lack.
	program := filepath.Join(t.TempDir(), "hostnet.test")
	run(t, host.Repo(), nil, "go", "test", "-c", "-vet=off", "-tags", "long", "-ldflags=-s -w", "-o", program, "./internal/hostnet")
	s.Do("cp", program, "web:/root")
	check.Contains(t, s.Do("exec", "web", "--", "/root/hostnet.test", "-test.v", "-test.run", "VLAN|WireGuard"),
		"--- PASS: TestVLANsKeepGuestsApart", "--- PASS: TestWireGuardJoinsTwoHosts")
	s.Do("delete", "web")
	s.AssertEmpty()
}

func TestAGuestBootsOnEmulatedDevices(t *testing.T) {
	kvm, s := libvirtd.Start(t), withDebian(t)
	s.Do("provider", "add", "kvm", "--endpoint", kvm.URI())
	s.Feed(testenv.Object("VirtualMachine", "web", "providerRef: {name: local}, classRef: {name: small}, imageRef: {name: debian}"), "apply", "--wait", "--timeout", "15m", "-f", "-")
	s.Feed("cloud-init status --wait; echo precious >/root/file", "shell", "web", "--timeout", "15m")
	s.Do("migrate", "web", "--to", "kvm", "--devices", "Emulated", "--timeout", "15m")
	check.Eventually(t, "a login prompt on libvirt", func() (bool, any) {
		log := s.Do("logs", "web-kvm")
		return strings.Contains(log, "web login:"), log
	})
	s.Do("migrate", "web-kvm", "--to", "local", "--name", "back", "--devices", "Emulated", "--timeout", "15m")
	check.Contains(t, s.Feed("cat /root/file; lsblk -dno TRAN /dev/sda; ls -l /sys/class/net/e*/device/driver", "shell", "back", "--timeout", "15m"), "precious", "sata", "e1000e")
}

func TestACloudImageRunsOnFirecrackersSimulator(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	t.Setenv("PATH", testenv.Firecracker(t)+":"+os.Getenv("PATH"))
	s := withDebian(t)
	s.Do("provider", "add", "micro", "--type", "firecracker")
	s.Do("launch", "web", "--provider", "micro", "--image", "debian", "--memory", "1G", "--disk", "3G", "--timeout", "10m")
	check.Equal(t, s.Do("exec", "web", "--", "sh", "-c", "cloud-init status --wait | tail -n1; hostname; echo precious >/root/file"), "status: done\nweb\n")
	s.Do("restart", "web", "--timeout", "10m")
	check.Equal(t, s.Feed("cat /root/file; journalctl -b -1 | grep -c 'Reached target.*System Reboot'", "shell", "web"), "precious\n1\n")
	s.Do("delete", "web")
}
