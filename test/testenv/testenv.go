// Package testenv builds the programs that tests run, and starts them as child processes: a bare API server, or
// the whole of Drover.
package testenv

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/gofrs/flock"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	deckhouse "github.com/drover-vm/drover/api/deckhouse/v1alpha1"
	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	instancetype "github.com/drover-vm/drover/api/instancetype/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

func init() {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
}

// Build brings one of the Makefile's programs up to date, and returns its path.
func Build(target string) (string, error) {
	if err := os.MkdirAll(host.Repo("bin"), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(host.Repo("bin", ".lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	if out, err := exec.Command("make", "-C", host.Repo(), target).CombinedOutput(); err != nil {
		return "", fmt.Errorf("make %s: %w\n%s", target, err, out)
	}
	return host.Repo(target), nil
}

// WithAPIServer runs a package's tests beside an API server that has the CRDs and none of Drover's controllers.
func WithAPIServer(run func(*rest.Config) int) (code int, err error) {
	dir, err := os.MkdirTemp("", "drover-apiserver")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	return WithAPIServerIn(dir, run)
}

// WithAPIServerIn is WithAPIServer in a data directory that lasts.
func WithAPIServerIn(dir string, run func(*rest.Config) int) (code int, err error) {
	program, err := Build("bin/test/apiserver")
	if err != nil {
		return 0, err
	}
	server := exec.Command(program, dir)
	server.Stderr, server.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := server.Start(); err != nil {
		return 0, err
	}
	ended := make(chan struct{})
	go func() { _ = server.Wait(); close(ended) }()
	defer func() { _ = server.Process.Kill(); <-ended }()

	for {
		config, err := Config(filepath.Join(dir, "kubeconfig"))
		if err == nil {
			return run(config), nil
		} else if !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		select {
		case <-ended:
			return 0, errors.New("the API server ended as it started")
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Config reads a kubeconfig.
func Config(path string) (*rest.Config, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(data)
	if err == nil {
		config.QPS = -1
	}
	return config, err
}

// Client returns a client without a cache, for Kubernetes' kinds and Drover's, that refuses unknown fields.
func Client(t check.T, config *rest.Config) client.WithWatch {
	t.Helper()
	scheme := runtime.NewScheme()
	check.OK(t, errors.Join(clientgoscheme.AddToScheme(scheme), api.AddToScheme(scheme), drover.AddToScheme(scheme), deckhouse.AddToScheme(scheme), instancetype.AddToScheme(scheme),
		agents.AddToScheme(scheme), ext.AddToScheme(scheme)))
	return check.Must(client.NewWithWatch(config, client.Options{Scheme: scheme, FieldValidation: metav1.FieldValidationStrict}))(t)
}

// Grammar holds the conditions of an object, once they are up to date, to the rules that all kinds share.
// It returns Ready, or nil if they are not up to date.
func Grammar(t check.T, obj client.Object, conditions []metav1.Condition) *metav1.Condition {
	t.Helper()
	ready := meta.FindStatusCondition(conditions, api.ConditionReady)
	check.That(t, ready != nil || len(conditions) == 0, "conditions without Ready: %v", conditions)
	if ready == nil || ready.ObservedGeneration != obj.GetGeneration() {
		return nil
	}
	explanations := 0
	for _, kind := range []string{api.ConditionReconciling, api.ConditionStalled} {
		if c := meta.FindStatusCondition(conditions, kind); c != nil {
			explanations++
			check.That(t, c.Status == metav1.ConditionTrue && c.Reason == ready.Reason, "%v disagrees with %v", c, ready)
		}
	}
	want := map[metav1.ConditionStatus]int{metav1.ConditionFalse: 1, metav1.ConditionUnknown: 1}[ready.Status]
	check.That(t, explanations == want && ready.Message != "", "the conditions break the grammar: %v", conditions)
	return ready
}

// AwaitGone waits until the API server has no such object.
func AwaitGone(t testing.TB, c client.Client, obj client.Object) {
	t.Helper()
	check.Eventually(t, "the end of "+obj.GetName(), func() (bool, any) {
		// It also serves in a test's cleanup.
		return apierrors.IsNotFound(c.Get(context.WithoutCancel(t.Context()), client.ObjectKeyFromObject(obj), obj)), obj
	})
}
