//go:build bench

package bench_test

import (
	"regexp"
	"slices"
	"strconv"
	"testing"

	"k8s.io/client-go/kubernetes"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

var requestCount = regexp.MustCompile(`(?m)^apiserver_request_total\{.*group="infra\.virtrigaud\.io".*resource="(\w+)".*scope=.*verb="(\w+)".*\} (\S+)$`)

// writesTo is the API server's own count of requests to write some of Drover's resources, failed and empty ones included.
func writesTo(t testing.TB, kubeconfig string, counts func(resource string) bool) (total float64) {
	clientset := check.Must(kubernetes.NewForConfig(check.Must(testenv.Config(kubeconfig))(t)))(t)
	matches := requestCount.FindAllStringSubmatch(string(check.Must(clientset.RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context()))(t)), -1)
	check.That(t, len(matches) > 0, "the API server's metrics count no requests")
	for _, match := range matches {
		if counts(match[1]) && slices.Contains([]string{"POST", "PUT", "PATCH", "APPLY", "DELETE"}, match[2]) {
			total += check.Must(strconv.ParseFloat(match[3], 64))(t)
		}
	}
	return total
}

// writes leaves out a Provider's, which tells of its load once a minute whatever else happens.
func writes(t *testing.T, s *testenv.Standalone) float64 {
	return writesTo(t, s.Dir.Kubeconfig(), func(resource string) bool { return resource != "providers" })
}

func providerWrites(t *testing.T, s *testenv.Standalone) float64 {
	return writesTo(t, s.Dir.Kubeconfig(), func(resource string) bool { return resource == "providers" })
}

func vmWrites(t testing.TB, kubeconfig string) float64 {
	return writesTo(t, kubeconfig, func(resource string) bool { return resource == "virtualmachines" })
}
