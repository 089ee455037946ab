package e2e_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

// The scripts share one standalone, and each keeps to namespaces or names of its own.
func TestScripts(t *testing.T) {
	s := testenv.Up(t)
	kubectl := check.Must(testenv.Build("bin/test/kubectl"))(t)
	taken, _ := host.Listen(t)
	t.Cleanup(s.AssertEmpty)
	testscript.Run(t, testscript.Params{
		Dir:      "testdata",
		Deadline: time.Now().Add(5 * time.Minute),
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, s.Env...)
			env.Setenv("PATH", strings.Join([]string{filepath.Dir(s.Program), filepath.Dir(kubectl), os.Getenv("PATH")}, ":"))
			env.Setenv("ADMIN", s.Dir.Kubeconfig())
			env.Setenv("EXAMPLES", host.Repo("examples"))
			env.Setenv("TAKEN", fmt.Sprint(taken))
			return nil
		},
	})
	t.Run("nobody gets in without credentials", func(t *testing.T) { noWayRound(t, s) })
}

func noWayRound(t *testing.T, s *testenv.Standalone) {
	admin := check.Must(testenv.Config(s.Dir.Kubeconfig()))(t)
	get := func(config *rest.Config, url string) (int, error) {
		request := check.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))(t)
		request.Header.Set(gateway.UserHeader, "drover:admin")
		request.Header.Set(gateway.GroupHeader, "system:masters")
		response, err := check.Must(rest.HTTPClientFor(config))(t).Do(request)
		if err != nil {
			return 0, err
		}
		return response.StatusCode, response.Body.Close()
	}
	for _, path := range []string{"/version", "/healthz", "/api/v1/secrets", gateway.Path("default", "web", gateway.Log)} {
		check.Equal(t, check.Must(get(rest.AnonymousClientConfig(admin), admin.Host+path))(t), http.StatusUnauthorized)
	}

	// The gateway believes those headers, so it must take them from the front proxy alone.
	service := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}}
	check.OK(t, s.Client().Get(t.Context(), client.ObjectKey{Name: "v1alpha1.subresources.drover.dev"}, service))
	port, _, _ := unstructured.NestedInt64(service.Object, "spec", "service", "port")
	for _, config := range []*rest.Config{rest.AnonymousClientConfig(admin), admin} {
		_, err := get(config, fmt.Sprintf("https://127.0.0.1:%d/apis/%s", port, gateway.GroupVersion))
		check.That(t, err != nil && !errors.As(err, new(*tls.CertificateVerificationError)), "the gateway answered with %v", err)
	}
}
