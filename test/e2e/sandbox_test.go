package e2e_test

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	ociremote "github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	ocitypes "github.com/google/go-containerregistry/pkg/v1/types"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	"github.com/drover-vm/drover/internal/image/tiny"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

func inSandbox(s *testenv.Standalone, name, script string, flags ...string) string {
	s.Helper()
	return strings.Join(strings.Fields(s.Do(slices.Concat([]string{"sandbox", "exec", name}, flags, []string{"--", "sh", "-c", script})...)), " ")
}

func lease(s *testenv.Standalone, pool string) string {
	s.Helper()
	return strings.TrimSpace(s.Do("sandbox", "create", "--pool", pool))
}

func noSandboxIsLeft(s *testenv.Standalone) {
	s.Helper()
	check.Eventually(s, "the end of all microVMs", func() (bool, any) {
		left := slices.Concat(host.Entries(s, s.Dir.Path("sandboxes", "vms")), host.Entries(s, s.Dir.Path("sandboxes", "volumes")))
		return len(left)+len(host.Sandboxes(s, string(s.Dir))) == 0, left
	})
}

func TestSandboxesAreTheirOwnAndAreContained(t *testing.T) {
	s := testenv.Up(t)
	s.Apply(testenv.Pool("p", 1, testenv.PodOf("tiny", "resources: {limits: {ephemeral-storage: 32Mi}}")))
	a, b := lease(s, "p"), lease(s, "p")
	s.Do("pool", "scale", "p", "0")
	const identity = "head -c16 /dev/urandom | md5sum | cut -c-32; hostname; hostname -i; cat /sys/class/net/eth0/address"
	fork := func(of string) string { return strings.TrimSpace(s.Do("sandbox", "fork", of)) }
	seen := strings.Fields(inSandbox(s, a, identity+"; echo precious >/app/file; (sleep 4242 &) >/dev/null 2>&1") + " " + inSandbox(s, b, identity+"; ls /app"))
	twin := fork(a)
	seen = append(seen, strings.Fields(inSandbox(s, twin, identity))...)
	check.Equal(t, len(slices.Compact(slices.Sorted(slices.Values(seen)))), 12)
	check.Equal(t, inSandbox(s, twin, "cat /app/file; rm /app/file; ps | grep -c 'sleep 424[2]'")+" "+inSandbox(s, a, "cat /app/file"), "precious 1 precious")
	now, _ := strconv.ParseInt(inSandbox(s, b, "date +%s"), 10, 64)
	check.That(t, time.Since(time.Unix(now, 0)).Abs() < time.Minute, "the guest's clock says %d", now)
	for _, pid := range host.Sandboxes(t, string(s.Dir)) {
		if status := string(check.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))(t)); strings.Contains(status, "qemu") {
			check.That(t, strings.Contains(status, "Seccomp:\t2") && strings.Contains(status, "CapEff:\t0000000000000000") && !strings.Contains(status, "Uid:\t0"), "QEMU has the status %s", status)
		}
	}

	// Leases outlast a crash, and are listed and deleted as objects would be.
	s.Kill()
	s.Up()
	check.Eventually(t, "the leases", func() (bool, any) { list := s.Do("sandbox", "list"); return strings.Count(list, "Running") == 3, list })
	kubectl := exec.Command(check.Must(testenv.Build("bin/test/kubectl"))(t), "--kubeconfig", s.Dir.Kubeconfig(), "--cache-dir", t.TempDir(), "delete", "sandboxlease", twin)
	check.Contains(t, string(check.Must(kubectl.Output())(t)), twin)
	check.Contains(t, s.Refuse("sandbox", "exec", twin, "--", "true"), "there is no sandbox")
	stdout, _, code := s.Try("tty; exit 3\n", "sandbox", "exec", "-t", a, "--", "sh")
	check.That(t, code == 3 && strings.Contains(stdout, "/dev/pts/0"), "a shell exited with %d: %s", code, stdout)
	dir := t.TempDir()
	s.Do("sandbox", "cp", a+":/app/file", dir)
	s.Do("sandbox", "cp", dir+"/file", b+":/tmp")
	check.Equal(t, inSandbox(s, b, "cat /tmp/file"), "precious")

	router, token, _ := strings.Cut(strings.TrimSpace(s.Do("sandbox", "access", a)), " ")
	ask := func(route string, body io.Reader, headers ...string) string {
		return testenv.Route(t, router, token, a, route, body, headers...)
	}
	run := func(command string, seconds float64) string {
		return ask("POST /execute", bytes.NewReader(check.Must(json.Marshal(map[string]any{"command": command, "timeout_seconds": seconds}))(t)))
	}
	upload := func(name string, size int) string {
		return ask("POST /upload", strings.NewReader("--b\r\nContent-Disposition: form-data; name=file; filename=\""+name+"\"\r\n\r\n"+strings.Repeat("x", size)+"\r\n--b--\r\n"), "Content-Type", "multipart/form-data; boundary=b")
	}
	check.Equal(t, run("ln -s /etc out; mkfifo pipe; echo -n hi; mkdir /www; echo page >/www/index.html; httpd -p 80 -h /www", 0), `200 {"exit_code":0,"stderr":"","stdout":"hi","timed_out":false}`)
	for _, c := range [][2]string{
		{upload("new/dir/a b", 3), "200"}, {ask("GET /download/%2Fnew%2Fdir%2Fa%20b", nil), "200 xxx"}, {ask("GET /list/new", nil), `200 [{"mod_time":`}, {ask("GET /exists/none", nil), `200 {"exists":false`},
		{ask("GET /download/new", nil), "404"}, {ask("GET /download/pipe", nil), "404"}, {ask("GET /list/file", nil), "404"},
		{ask("GET /download/..%2Fetc%2Fpasswd", nil), "403"}, {ask("GET /download/out%2Fpasswd", nil), "403"}, {upload("../x", 1), "403"}, {upload("out/x", 1), "403"},
		{ask("GET /", nil, "X-Sandbox-Port", "80"), "200 page"}, {ask("GET /", nil, "X-Sandbox-Port", "81"), "502"}, {ask("GET /", nil, "X-Sandbox-Port", "x"), "400"},
		{ask("GET /", nil, "X-Sandbox-ID", b), "401"}, {ask("POST /execute", strings.NewReader(`{"command": "sleep 99"}`), "X-Sandbox-Timeout", "0.1"), "504"},
		{run("sleep 99", 0.1), `200 {"exit_code":124`}, {run("cat /dev/zero", 0), `200 {"exit_code":137,"stderr":"\ndrover: the output is cut off`},
		{run("cat /dev/zero >/tmp/all", 0), `200 {"exit_code":1,"stderr":"cat: write error: No space`}, {upload("more", 1<<17), `507 {"message":"the sandbox's disk is full`},
		{run(`rm /tmp/all; dd if=/dev/zero of=/dev/null count=1 bs=$(awk '/MemTotal/ {print $2 - 4096}' /proc/meminfo)k`, 0), `200 {"exit_code":137`},
	} {
		check.That(t, strings.HasPrefix(c[0], c[1]), "wanted %s, and got %.300s", c[1], c[0])
	}
	check.Contains(t, run("while true; do sleep 99 & done", 0), "can't fork")
	check.Contains(t, run("true", 0)+run("sleep 0 | cat | cat", 0)+ask("GET /exists/file", nil), "can't fork", `"exists":true`)
	huge := check.Must(net.Dial("tcp", strings.TrimPrefix(router, "http://")))(t)
	fmt.Fprintf(huge, "POST /upload HTTP/1.1\r\nHost: a\r\nX-Sandbox-ID: %s\r\nContent-Length: %d\r\n\r\n", a, 300<<20)
	check.Contains(t, check.Must(bufio.NewReader(huge).ReadString('\n'))(t), "413")
	check.OK(t, huge.Close())
	s.Do("sandbox", "delete", a, b)
	s.Do("pool", "delete", "p")
	noSandboxIsLeft(s)
}

// pushImage has two layers, of which the second removes a file of the first.
func pushImage(t *testing.T) string {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	busybox := check.Must(os.ReadFile(filepath.Join(check.Must(tiny.Micro(t.Context(), host.TinyCache(t)))(t), tiny.MicroBusybox)))(t)
	image := check.Must(mutate.Config(empty.Image, ociv1.Config{User: "app", Env: []string{"FROM=image"}, WorkingDir: "/srv", Entrypoint: []string{"sh", "-c"}, Cmd: []string{"exit 1"}}))(t)
	for _, entries := range [][]tar.Header{
		{{Name: "bin/sh", Mode: 0o755}, {Name: "bin/cat", Typeflag: tar.TypeLink, Linkname: "bin/sh"}, {Name: "srv/", Typeflag: tar.TypeDir, Mode: 0o750, Uid: 7}, {Name: "old", Mode: 0o644}},
		{{Name: ".wh.old"}, {Name: "etc/passwd", Mode: 0o644}, {Name: "srv/own", Mode: 0o600, Uid: 7}},
	} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for _, h := range entries {
			content := map[string][]byte{"bin/sh": busybox, "etc/passwd": []byte("app:x:7:8::/home/app:/bin/sh\n")}[h.Name]
			h.Size = int64(len(content))
			check.OK(t, errors.Join(w.WriteHeader(&h), check.Err(w.Write(content))))
		}
		check.OK(t, w.Close())
		image = check.Must(mutate.AppendLayers(image, static.NewLayer(archive.Bytes(), ocitypes.DockerUncompressedLayer)))(t)
	}
	reference := strings.TrimPrefix(server.URL, "http://") + "/app:1"
	check.OK(t, ociremote.Write(check.Must(name.ParseReference(reference))(t), image))
	return reference
}

func TestAPodsFieldsApplyInItsSandbox(t *testing.T) {
	s := testenv.Up(t)
	c := s.Client()
	s.Apply(`{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {key: sesame}}
` + testenv.SandboxObject("Sandbox", "pod", `volumeClaimTemplates: [{metadata: {name: work}, spec: {resources: {requests: {storage: 32Mi}}}}], podTemplate: {metadata: {labels: {app: x}}, spec: {
hostname: inner, hostAliases: [{ip: 192.0.2.9, hostnames: [far]}], dnsConfig: {searches: [lab]}, terminationGracePeriodSeconds: 60, securityContext: {fsGroup: 9, sysctls: [{name: net.core.somaxconn, value: "77"}]},
volumes: [{name: shared, emptyDir: {}}, {name: keys, secret: {secretName: s}}],
initContainers: [{name: first, image: tiny, command: [sh, -c, "echo first >/shared/note"], volumeMounts: [{name: shared, mountPath: /shared}]}],
containers: [{name: app, image: "`+pushImage(t)+`", args: ["trap 'echo ended >>/work/log; exit' TERM; echo said $(B); echo began >>/work/log; sleep 999 & wait"],
  env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: key}}}, {name: B, value: $(A)!}, {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}],
  resources: {limits: {cpu: 500m, memory: 64Mi}}, securityContext: {allowPrivilegeEscalation: false},
  volumeMounts: [{name: work, mountPath: /work}, {name: shared, mountPath: /note, subPath: note, readOnly: true}, {name: keys, mountPath: /keys}]},
 {name: web, image: tiny, command: [httpd, -f, -p, "80", -h, /www], ports: [{name: http, containerPort: 80}], volumeMounts: [{name: shared, mountPath: /www}],
  securityContext: {readOnlyRootFilesystem: true, capabilities: {drop: [ALL], add: [CHOWN]}}, readinessProbe: {httpGet: {port: http, path: /note}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 30},
  livenessProbe: {exec: {command: [test, "!", -e, /www/dead]}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 30}}]}}`))
	b := testenv.AwaitReady(t, c, &agents.Sandbox{}, "pod", testenv.Ready)
	check.Equal(t, inSandbox(s, "pod", `id -u; id -G; pwd; stat -c %u:%a . own; echo $FROM $HOME $IP; hostname; cat /note /keys/key; echo; ls /old /www 2>&1 | wc -l; grep far /etc/hosts; grep lab /etc/resolv.conf
		cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/memory.max /proc/sys/net/core/somaxconn; grep NoNew /proc/self/status; touch /note 2>&1; touch own`),
		"7 8 9 /srv 7:750 7:600 image /home/app "+b.Status.PodIPs[0]+" inner first sesame 2 192.0.2.9 far search lab 50000 100000 67108864 77 NoNewPrivs: 1 touch: /note: Read-only file system")
	check.Equal(t, inSandbox(s, "pod", "grep CapEff /proc/self/status; touch /x 2>&1; mv /www/note /www/away", "-c", "web"), "CapEff: 0000000000000001 touch: /x: Read-only file system")
	check.Equal(t, s.Do("sandbox", "logs", "pod"), "said sesame!\n")
	testenv.AwaitReady(t, c, b, "pod", "the container web: its readiness probe has failed: 404")
	inSandbox(s, "pod", "(sleep 1; touch /www/dead) >/dev/null 2>&1 &", "-c", "web")
	testenv.AwaitReady(t, c, b, "pod", "its liveness probe has failed")
	for _, step := range [][2]string{{"Suspended", "SandboxSuspended"}, {"Running", testenv.Ready}} {
		check.OK(t, c.Patch(t.Context(), b, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"operatingMode": "`+step[0]+`"}}`))))
		testenv.AwaitReady(t, c, b, "pod", step[1])
	}
	check.Equal(t, s.InSandbox("pod", "grep -c began /work/log | grep 2; cat /work/log"), "2\nbegan\nended\nbegan\n")

	s.Apply(testenv.SandboxObject("Sandbox", "job", `podTemplate: {spec: {restartPolicy: Never, containers: [{name: a, image: tiny, command: [sh, -c, "echo why; exit 4"]}]}}`))
	testenv.AwaitReady(t, c, &agents.Sandbox{}, "job", "PodFailed: the container a: it exited with 4: why")
	stdout, _, code := s.Try("in", "sandbox", "run", "-i", "-e", "A=$B", "--", "sh", "-c", "cat; echo $A; exit 5")
	check.That(t, stdout == "in$B\n" && code == 5, "a run exited with %d: %s", code, stdout)
	check.Contains(t, s.Refuse("sandbox", "run", "--", "none"), "none: no such file")
	s.Do("sandbox", "delete", "pod", "job")
	noSandboxIsLeft(s)
}

func TestASandboxReachesOnlyWhatItsRulesAllow(t *testing.T) {
	if host.InNamespace(t) {
		s := newSite(t)
		s.up()
		sandboxesObeyTheirRules(s)
	}
}

func sandboxesObeyTheirRules(s site) {
	const private = "10.77.0.2"
	host.Sh(s.t, "ip -n outside addr add %s/32 dev eth0; ip -n outside addr add 169.254.77.2/32 dev eth0", private)
	const server = `podTemplate: {metadata: {labels: {app: %s}}, spec: {containers: [{name: a, image: tiny, command: [sh, -c, "nc -ll -p 7001 -e echo other & exec nc -ll -p 7000 -e echo served"]}]}}, `
	rules := func(pool, policy string) {
		s.Apply(testenv.Pool(pool, 1, fmt.Sprintf(server, pool)+policy))
	}
	rules("a", "")
	rules("b", "")
	a, b := lease(s.Standalone, "a"), lease(s.Standalone, "b")
	other := inSandbox(s.Standalone, b, "hostname -i")
	reaches := func(want string, ends ...string) {
		s.t.Helper()
		check.Eventually(s.t, want, func() (bool, any) {
			got := inSandbox(s.Standalone, a, `for to in '`+strings.Join(ends, "' '")+`'; do timeout 3 nc $to -e sh -c 'cat >/tmp/answer' 2>/dev/null && cat /tmp/answer || echo no; done`)
			return got == want, got
		})
	}
	everything := []string{"far.example 80", outside + " 80", private + " 80", other + " 7000", other + " 7001", hostAddress + " 8080", "10.213.0.1 8080", "169.254.77.2 80"}
	reaches(hostAddress+" "+hostAddress+" no no no no no no", everything...)
	rules("a", "networkPolicy: {egress: [{}]}")
	reaches(hostAddress+" "+hostAddress+" "+hostAddress+" no no no no no", everything...)
	rules("b", "networkPolicy: {ingress: [{from: [{podSelector: {matchLabels: {app: a}}}], ports: [{port: 7000}]}]}")
	rules("a", "networkPolicy: {egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.99.0.0/16]}}, {podSelector: {matchLabels: {app: b}}}]}]}")
	reaches("no no "+hostAddress+" served no", everything[:5]...)
	// The router's way in is no packet, and so passes any rule.
	rules("a", "networkPolicy: {egress: []}")
	reaches("no no", everything[2:4]...)
	router, token, _ := strings.Cut(strings.TrimSpace(s.Do("sandbox", "access", a)), " ")
	check.Equal(s.t, testenv.Route(s.t, router, token, a, "GET /", nil), `200 {"status":"ok"}`)
}
