package e2e_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

// webServer is user data that serves /root on port 80, and logs each request there.
const webServer = "#!/bin/sh\necho page >index.html\nhttpd -f -vv -h /root 2>>requests &\n"

func TestHooksRunOnceForEachStartAndStop(t *testing.T) {
	s, calls := testenv.Up(t), make(chan string, 10)
	outside := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { calls <- r.RequestURI }))
	t.Cleanup(outside.Close)
	apply := func(command string) {
		s.Apply(testenv.Manifest("web", fmt.Sprintf(`userData: {cloudInit: {inline: %q}}, lifecycle: {
			postStart: {exec: {command: [sh, -c, %q]}, httpGet: {port: 80, path: /index.html}},
			preStop: {exec: {command: [sh, -c, echo stop >>/root/hooks]}, httpGet: {host: 127.0.0.1, port: %d, path: "/drain?vm=web"}}}`,
			webServer, command, outside.Listener.Addr().(*net.TCPAddr).Port)))
	}
	postStart := func(reason string) string {
		var message string
		s.Await("web", "postStart", func(vm *api.VirtualMachine) bool {
			condition := meta.FindStatusCondition(vm.Status.Conditions, api.ConditionPostStart)
			if condition != nil && condition.Reason == reason {
				message = condition.Message
			}
			return message != ""
		})
		return message
	}
	apply("echo start >>/root/hooks")
	postStart("Succeeded")
	s.Kill()
	s.Up()
	s.InGuest("web", "true")
	apply("echo again >>/root/hooks; echo no good; exit 3")
	s.Do("restart", "web")
	check.Equal(t, len(calls), 1)
	check.Equal(t, <-calls, "/drain?vm=web")
	check.Contains(t, postStart("Failed"), "exited with 3", "no good")
	check.Equal(t, s.Do("exec", "web", "--", "sh", "-c", "cat /root/hooks; grep -c url:/index.html /root/requests"), "start\nstop\nagain\n1\n")

	s.Do("delete", "web")
	check.Equal(t, len(calls), 1)
}

// tunnel runs a command that listens until the test ends, and returns its address.
func tunnel(s *testenv.Standalone, args ...string) string {
	cmd := s.Command(args...)
	out := check.Must(cmd.StdoutPipe())(s)
	check.OK(s, cmd.Start())
	s.Cleanup(func() { _, _ = cmd.Process.Signal(os.Interrupt), cmd.Wait() })
	return regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(check.Must(bufio.NewReader(out).ReadString('\n'))(s))
}

func TestALaunchedVMIsReachedThroughItsPortsAndScreen(t *testing.T) {
	s := testenv.Up(t)
	port, free := host.Listen(t)
	free()
	s.Feed("\ufeff"+strings.ReplaceAll(webServer, "\n", "\r\n"),
		"launch", "web", "--cpus", "2", "--memory", "0.5G", "--disk", "3gb", "--user-data", "-", "-p", fmt.Sprint(port, ":80"))
	check.Equal(t, s.Feed("nproc; blockdev --getsize64 /dev/vda; until netstat -ltn | grep -q :80; do usleep 50000; done", "shell", "web"), "2\n3221225472\n")
	check.Equal(t, *s.Await("web", "Ready", hasReason("Ready")).Status.CurrentResources.MemoryMiB, 512)

	forwarded := tunnel(s, "port-forward", "web", ":80")
	for _, address := range []string{fmt.Sprint("127.0.0.1:", port), forwarded, forwarded} {
		page, _ := testenv.Get(address, "/")
		check.Equal(t, page, "page\n")
	}

	screen := check.Must(net.Dial("tcp", tunnel(s, "vnc", "web")))(t)
	check.Equal(t, check.Must(bufio.NewReader(screen).ReadString('\n'))(t), "RFB 003.008\n")
	check.OK(t, screen.Close())
	check.Contains(t, s.Refuse("exec", "-t", "web", "--", "true"), "a terminal needs SSH")
}
