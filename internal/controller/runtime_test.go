package controller_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podsecurity "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/pki"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// podWorld gives Providers Deployments. No Pod runs, and a Service's address leads nowhere: see test/cluster for that.
func podWorld(t *testing.T) *world {
	w := emptyWorld(t)
	w.stop()
	w.image = "example.test/drover:1"
	w.start()
	return w
}

const fullRuntime = `
type: libvirt
endpoint: qemu+tcp://host.example.test/system
credentialSecretRef: {name: login}
runtime:
  image: example.test/theirs:2
  imagePullPolicy: Always
  imagePullSecrets: [{name: pull}]
  replicas: 3
  service: {port: 7001}
  resources: {limits: {memory: 1Gi}}
  nodeSelector: {disk: ssd}
  tolerations: [{key: infra, operator: Exists}]
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack}]}}
  securityContext: {capabilities: {add: [NET_ADMIN]}, runAsUser: 0}
  env: [{name: EXTRA, value: "yes"}]
  livenessProbe: {tcpSocket: {port: 7001, host: node.example.test}, periodSeconds: 41}
  readinessProbe: {exec: {command: [ready]}}
  logFormat: json
  logLevel: debug`

func TestARuntimeShapesItsDeployment(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	const name = "drover-provider-p"
	w := podWorld(t)
	w.secret("login", map[string]string{"username": "u"})
	p := w.create(w.home, "Provider", "p", fullRuntime)
	deployment := awaitObject(w, &appsv1.Deployment{}, w.home, name, nil)
	check.Contains(t, string(check.Must(json.Marshal(deployment.Spec))(t)), `"replicas":3`, `"image":"example.test/theirs:2"`, `"imagePullPolicy":"Always"`,
		`"imagePullSecrets":[{"name":"pull"}]`, `"containerPort":7001`, `"limits":{"memory":"1Gi"}`, `"nodeSelector":{"disk":"ssd"}`, `"key":"infra"`, `"topologyKey":"rack"`,
		`"add":["NET_ADMIN"]`, `{"name":"EXTRA","value":"yes"}`, `"periodSeconds":41`, `"command":["ready"]`, `"DROVER_LOG_FORMAT","value":"json"`,
		`"DROVER_LOG_LEVEL","value":"debug"`, `"secretName":"login"`, `"secretName":"`+name+`-tls"`, `"automountServiceAccountToken":false`)
	service := awaitObject(w, &corev1.Service{}, w.home, name, nil)
	check.Equal(t, service.Spec.Selector, deployment.Spec.Template.Labels)

	want := api.ProviderRuntimeStatus{Mode: "Remote", Endpoint: service.Spec.ClusterIP + ":7001", ServiceRef: &corev1.LocalObjectReference{Name: name}}
	for _, step := range []struct {
		pods    appsv1.DeploymentStatus
		phase   api.ProviderRuntimePhase
		message string
	}{
		{appsv1.DeploymentStatus{}, "Pending", "0 of 3 Pods are ready"},
		{appsv1.DeploymentStatus{Replicas: 3}, "Starting", "0 of 3 Pods are ready"},
		{appsv1.DeploymentStatus{Conditions: []appsv1.DeploymentCondition{{Type: "ReplicaFailure", Status: "True", Message: "no quota"}}}, "Failed", "0 of 3 Pods are ready: no quota"},
		{appsv1.DeploymentStatus{Replicas: 3, ReadyReplicas: 2, AvailableReplicas: 1}, "Running", "2 of 3 Pods are ready"},
	} {
		deployment.Status = step.pods
		check.OK(t, w.api.Status().Update(w.ctx(), deployment))
		want.Phase, want.Message, want.ReadyReplicas, want.AvailableReplicas = step.phase, step.message, step.pods.ReadyReplicas, step.pods.AvailableReplicas
		check.Equal(t, *awaitStatus(w, p, string(step.phase), func(s api.ProviderStatus) bool { return s.Runtime != nil && s.Runtime.Phase == step.phase }).Runtime, want)
	}
	check.Equal(t, w.configs, nil)

	// The driver has its certificate and not the authority's key, and gets another in time.
	leaf := awaitObject(w, &corev1.Secret{}, w.home, name+"-tls", nil)
	first := leaf.Data[pki.CertFile]
	check.Equal(t, leaf.Data[pki.CAKeyFile], nil)
	w.skip(61*24*time.Hour, p)
	awaitObject(w, leaf, w.home, leaf.Name, func(s *corev1.Secret) bool { return !bytes.Equal(s.Data[pki.CertFile], first) })

	for patch, part := range map[string]string{"{enabled: true, secretRef: {name: mine}}": `"secretName":"mine"`, "{enabled: false, secretRef: null}": "DROVER_PLAINTEXT"} {
		w.patch(p, "spec: {runtime: {service: {tls: "+patch+"}}}")
		awaitObject(w, deployment, w.home, name, func(d *appsv1.Deployment) bool {
			return strings.Contains(string(check.Must(json.Marshal(d.Spec))(t)), part)
		})
	}

	w.add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: w.tenant, Name: "login"}})
	tenants := w.create(w.tenant, "Provider", "p", fullRuntime)
	pod := awaitObject(w, &appsv1.Deployment{}, w.tenant, name, nil).Spec.Template
	level := podsecurity.LevelVersion{Level: podsecurity.LevelRestricted, Version: podsecurity.LatestVersion()}
	verdict := policy.AggregateCheckResults(check.Must(policy.NewEvaluator(policy.DefaultChecks(), nil))(t).EvaluatePod(level, &pod.ObjectMeta, &pod.Spec))
	check.That(t, verdict.Allowed && !*pod.Spec.AutomountServiceAccountToken, "a tenant's Pod is not restricted: %s", verdict.ForbiddenDetail())
	awaitStatus(w, tenants, "the hints", func(s api.ProviderStatus) bool {
		text := string(check.Must(json.Marshal(s.Conditions))(t))
		return strings.Contains(text, "spec.runtime.securityContext") && strings.Contains(text, "spec.runtime.livenessProbe")
	})

	w.patch(p, "spec: {runtime: null}")
	w.await(p, "Ready")
	for _, obj := range []client.Object{deployment, service, leaf} {
		w.awaitGone(obj)
	}
}
