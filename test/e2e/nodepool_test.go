package e2e_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	deckhouse "github.com/drover-vm/drover/api/deckhouse/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

const pool = `{apiVersion: infra.virtrigaud.io/v1beta1, kind: VMSet, metadata: {name: pool}, spec: {nodePool: {}, selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {classRef: {name: tiny}, imageRef: {name: tiny},
    userData: {cloudInit: {inline: "#!/bin/sh\necho I am $(cat /sys/class/dmi/id/product_uuid) >/dev/console\n"}}}}}}`

// The test is the kubelet, and knows of the guest only what its boot log says.
func TestAnInstanceLeadsToItsGuestsBootLog(t *testing.T) {
	s := testenv.Up(t)
	c, kubectl := s.Client(), check.Must(testenv.Build("bin/test/kubectl"))(t)
	await := func(what string, wanted func(deckhouse.InstanceStatus) bool) (instance deckhouse.Instance) {
		check.Eventually(t, what, func() (bool, any) {
			instance = deckhouse.Instance{}
			check.OK(t, client.IgnoreNotFound(c.Get(t.Context(), client.ObjectKey{Name: "pool-0.default"}, &instance)))
			return wanted(instance.Status), instance.Status
		})
		return instance
	}
	s.Apply(pool)
	log := await("a boot log", func(s deckhouse.InstanceStatus) bool { return s.BootstrapStatus.LogsEndpoint != "" }).Status.BootstrapStatus
	_, command, _ := strings.Cut(log.Description, "run: ")
	check.Contains(t, command, log.LogsEndpoint)
	booting, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	follow := exec.CommandContext(booting, "sh", "-c", "exec "+command)
	follow.Env, follow.Stderr = append(slices.Clone(s.Env), "PATH="+filepath.Dir(kubectl), "KUBECONFIG=kubeconfig"), os.Stderr
	// KUBECONFIG is a list, and the directory's name has a colon.
	follow.Dir = filepath.Dir(s.Dir.Kubeconfig())
	lines := bufio.NewScanner(check.Must(follow.StdoutPipe())(t))
	check.OK(t, follow.Start())
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker"}}
	for node.Status.NodeInfo.SystemUUID == "" && lines.Scan() {
		_, node.Status.NodeInfo.SystemUUID, _ = strings.Cut(strings.TrimSpace(lines.Text()), "I am ")
	}
	_, _ = follow.Process.Kill(), follow.Wait()
	check.That(t, node.Status.NodeInfo.SystemUUID != "", "the log has ended without the guest's line")

	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	check.OK(t, c.Create(t.Context(), node))
	joined := await("the join", func(s deckhouse.InstanceStatus) bool { return s.CurrentStatus.Phase == deckhouse.InstanceRunning }).Status
	check.Equal(t, joined.NodeRef.Name, "worker")
	check.Equal(t, joined.BootstrapStatus, deckhouse.BootstrapStatus{})

	// The pool does without a CRD that is Deckhouse's.
	assertAStartLeaves(s, deckhouse.DefinitionName, `{"heritage": "deckhouse", "app.kubernetes.io/managed-by": null}`)
	c = s.Client()
	check.OK(t, c.DeleteAllOf(t.Context(), &api.VMSet{}, client.InNamespace("default")))
	check.Eventually(t, "the Node's removal", func() (bool, any) {
		var nodes corev1.NodeList
		check.OK(t, c.List(t.Context(), &nodes))
		return len(nodes.Items) == 0, nodes.Items
	})
	s.AssertEmpty()
}

// assertAStartLeaves gives a CRD the labels of another owner, and restarts Drover, which must not write to it.
func assertAStartLeaves(s *testenv.Standalone, name, labels string) {
	s.Helper()
	crd := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}}
	crd.SetName(name)
	check.OK(s, s.Client().Patch(s.Context(), crd, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": `+labels+`}}`))))
	version := crd.GetResourceVersion()
	s.Kill()
	s.Up()
	check.OK(s, s.Client().Get(s.Context(), client.ObjectKeyFromObject(crd), crd))
	check.Equal(s, crd.GetResourceVersion(), version)
}
