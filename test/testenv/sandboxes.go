package testenv

import (
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	"github.com/drover-vm/drover/internal/pki"
	"github.com/drover-vm/drover/internal/sandbox/node"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/sim/memguest"
)

// Pool is the manifests of a template and its pool.
func Pool(name string, replicas int, template string) string {
	return SandboxObject("SandboxTemplate", name, template) + SandboxObject("SandboxWarmPool", name, fmt.Sprintf("replicas: %d, sandboxTemplateRef: {name: %s}", replicas, name))
}

// PodOf is a Blueprint with one container, and more of that.
func PodOf(image, more string) string {
	return "podTemplate: {spec: {containers: [{name: main, image: " + image + ", " + more + "}]}}"
}

// AwaitReady waits until the Ready condition of a Sandbox, claim or pool has a text in its reason and message.
func AwaitReady[O client.Object](t testing.TB, c client.Client, obj O, name, text string) O {
	t.Helper()
	key := client.ObjectKey{Namespace: "default", Name: name}
	if namespace, rest, has := strings.Cut(name, "/"); has {
		key = client.ObjectKey{Namespace: namespace, Name: rest}
	}
	check.Eventually(t, text+" of "+name, func() (bool, any) {
		var conditions []metav1.Condition
		err := c.Get(t.Context(), key, obj)
		switch obj := any(obj).(type) {
		case *agents.Sandbox:
			conditions = obj.Status.Conditions
		case *ext.SandboxClaim:
			conditions = obj.Status.Conditions
		case *ext.SandboxWarmPool:
			conditions = obj.Status.Conditions
		}
		ready := meta.FindStatusCondition(conditions, agents.ConditionReady)
		return err == nil && ready != nil && ready.ObservedGeneration == obj.GetGeneration() && strings.Contains(ready.Reason+": "+ready.Message, text), []any{err, conditions}
	})
	return obj
}

// Ready is that text of one that is.
const Ready = "DependenciesReady"

// Token is that of a new ServiceAccount, which has these ClusterRoles in the namespace default.
func (s *Standalone) Token(name string, roles ...string) string {
	manifest := "{apiVersion: v1, kind: ServiceAccount, metadata: {name: " + name + "}}\n"
	for i, role := range roles {
		manifest += fmt.Sprintf("---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %s-%d}, roleRef: {kind: ClusterRole, name: '%s'}, subjects: [{kind: ServiceAccount, name: %[1]s, namespace: default}]}\n", name, i, role)
	}
	s.Apply(manifest)
	return tokenOf(s, "default", name)
}

func tokenOf(s *Standalone, namespace, name string) string {
	token := &authenticationv1.TokenRequest{}
	check.OK(s, s.Client().SubResource("token").Create(s.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}, token))
	return token.Status.Token
}

// Node is a sandbox node without VMs, in the test's process, with the chart's rights.
type Node struct {
	*memguest.Runtime
	node.Config

	c *Cluster
	// Stop returns once it has.
	Stop func()
}

// StartNode needs a manager to have started.
func (c *Cluster) StartNode(name string) *Node {
	n := &Node{Runtime: memguest.New(), c: c, Config: NodeConfig(c, name)}
	n.Start()
	c.Cleanup(func() { n.Stop() })
	return n
}

// Start returns once its inventory has its address.
func (n *Node) Start() {
	c, authority, managers := n.c, &corev1.Secret{}, x509.NewCertPool()
	check.OK(c, c.API.Get(c.Context(), client.ObjectKey{Namespace: Release, Name: "drover-manager"}, authority))
	managers.AppendCertsFromPEM(authority.Data[pki.CAFile])
	config := rest.AnonymousClientConfig(check.Must(Config(c.Dir.Kubeconfig()))(c))
	config.BearerToken = tokenOf(c.Standalone, Release, "drover-sandboxes")
	listen := func() net.Listener { return check.Must(net.Listen("tcp", "127.0.0.1:0"))(c) }
	server := &node.Server{
		API: check.Must(node.NewClient(config))(c), TLS: listen(), Plain: listen(), Host: "127.0.0.1", Labels: map[string]string{"rack": n.Name},
		Managers: func(context.Context) *x509.CertPool { return managers },
	}
	n.Stop = ServeNode(c, server, n.Config, n.Runtime)
	check.Eventually(c, "the inventory", func() (bool, any) { return n.Inventory().Address == server.TLS.Addr().String(), nil })
}

// NodeConfig has room for any number of simulated guests.
func NodeConfig(t testing.TB, name string) node.Config {
	return node.Config{Name: name, Dir: t.TempDir(), Subnet: netip.MustParsePrefix("10.213.0.0/16"), MemoryMiB: 1 << 20, Parallel: 8}
}

// ServeNode opens a node, and serves it until stop is called.
func ServeNode(t testing.TB, server *node.Server, config node.Config, guests *memguest.Runtime) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	opened, ended := check.Must(node.Open(ctx, config, guests))(t), make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = server.Serve(ctx, opened), opened.Close()
	}()
	return func() { cancel(); <-ended }
}

// Inventory is empty while there is none.
func (n *Node) Inventory() *ext.NodeInventory {
	inventory := &ext.NodeInventory{}
	check.OK(n.c, client.IgnoreNotFound(n.c.API.Get(n.c.Context(), client.ObjectKey{Name: n.Name}, inventory)))
	return inventory
}

// Firecracker returns a directory with its stand-in, for $PATH.
func Firecracker(t testing.TB) string {
	dir, program := t.TempDir(), check.Must(Build("bin/test/firecracker"))(t)
	for _, name := range []string{"firecracker", "jailer"} {
		check.OK(t, os.Symlink(program, filepath.Join(dir, name)))
	}
	if schema := host.SharedIfThere("data", "firecracker", "firecracker.yaml"); schema != "" {
		check.OK(t, os.Symlink(schema, filepath.Join(dir, "schema")))
	}
	return dir
}

// Route asks a router as the SDKs do, and returns the code and the body. headers are names and values in turn.
func Route(t testing.TB, router, token, sandbox, methodAndPath string, body io.Reader, headers ...string) string {
	t.Helper()
	method, path, _ := strings.Cut(methodAndPath, " ")
	request := check.Must(http.NewRequestWithContext(t.Context(), method, router+path, body))(t)
	for pair := range slices.Chunk(append([]string{"Authorization", "Bearer " + token, "X-Sandbox-ID", sandbox}, headers...), 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	check.OK(t, err)
	defer response.Body.Close()
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(check.Must(io.ReadAll(response.Body))(t))))
}
