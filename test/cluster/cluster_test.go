package cluster_test

import (
	"context"
	"crypto/x509"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	tracev1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/pki"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/sim/vcenter"
	"github.com/drover-vm/drover/test/testenv"
)

// collector notes the services that have had a part in each trace.
type collector struct {
	tracev1.UnimplementedTraceServiceServer

	parts sync.Map
}

func (c *collector) Export(_ context.Context, r *tracev1.ExportTraceServiceRequest) (*tracev1.ExportTraceServiceResponse, error) {
	for _, resource := range r.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				c.parts.Store([2]any{string(span.GetTraceId()), strings.Contains(resource.GetResource().String(), "drover-provider")}, span.GetName())
			}
		}
	}
	return &tracev1.ExportTraceServiceResponse{}, nil
}

func (c *collector) followed(method string) (found bool) {
	for key, name := range c.parts.Range {
		_, inManager := c.parts.Load([2]any{key.([2]any)[0], false})
		found = found || inManager && key.([2]any)[1] == true && strings.HasSuffix(name.(string), "/"+method)
	}
	return found
}

func TestAClusterRunsVMsThroughADriversPod(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	s, traces, server := newSite(t), &collector{}, grpc.NewServer()
	listener := check.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	tracev1.RegisterTraceServiceServer(server, traces)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	s.Env = append(s.Env, "OTEL_EXPORTER_OTLP_ENDPOINT=http://"+listener.Addr().String(), "OTEL_BSP_SCHEDULE_DELAY=200")
	s.Aggregate()
	leader := s.StartManager().AwaitLead(t)
	standby := s.StartManager("--listen", testenv.FrontDoor)
	s.furnish("default", inAPod)
	s.create("first-", 2)
	s.settle(2)
	check.Contains(t, s.homePod().Output(), "A session has begun")
	s.until("a trace across gRPC", func() (bool, any) { return traces.followed("Apply"), nil })

	t.Log("Streams go through the standby, the leader and the driver.")
	s.until("the aggregated API", s.driverAnswers)
	s.apply("default", testenv.Manifest("first-0", "guestSecretRef: {name: guest}"), testenv.Login("guest", vcenter.GuestUsername, vcenter.GuestPassword))
	check.Equal(t, s.Do("exec", "first-0", "--", "echo", "hello"), "hello\n")
	check.That(t, !standby.Leads(), "both managers lead")

	t.Log("The dashboard and the alerts ask only for metrics that exist, and no label names a VM.")
	metrics := leader.Metrics()
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		text := string(check.Must(os.ReadFile(host.Repo("charts", "drover", "files", file)))(t))
		for _, name := range regexp.MustCompile(`(drover|workqueue)_\w+`).FindAllString(text, -1) {
			check.Contains(t, metrics, "\n"+name+"{")
		}
	}
	check.Contains(t, metrics, `drover_vms{phase="Running",provider="default/vc",reason="Ready"} 2`)
	check.That(t, !strings.Contains(metrics, "first-"), "a metric names a VM")

	s.midway("driver-killed-", func() { s.homePod().End(syscall.SIGKILL) })
	s.settle(2 + burst)
	s.expireCertificate()
	s.midway("leader-ended-", func() { check.Equal(t, leader.End(syscall.SIGTERM), 0) })
	s.settle(2 + 2*burst)
	s.deleteAFullNamespace()
	for _, m := range []*testenv.Manager{leader, standby} {
		check.That(t, !strings.Contains(m.Output(), "cannot get resource") && !strings.Contains(m.Output(), "cannot list resource"), "a manager lacks a right")
		check.That(t, !strings.Contains(m.Output()+s.homePod().Output(), vcenter.Password), "a password has been logged")
	}
}

// driverAnswers asks it a question through the aggregated API.
func (s *site) driverAnswers() (bool, any) {
	_, stderr, code := s.Try("", "adopt", "vc", "--dry-run")
	return code == 0, stderr
}

// expireCertificate gives the driver one that has run out, as after months without a manager.
func (s *site) expireCertificate() {
	authority, leaf := &corev1.Secret{}, &corev1.Secret{}
	check.OK(s, s.API.Get(s.Context(), client.ObjectKey{Namespace: "default", Name: "drover-provider-vc-ca"}, authority))
	check.OK(s, s.API.Get(s.Context(), client.ObjectKey{Namespace: "default", Name: "drover-provider-vc-tls"}, leaf))
	leaf.Data = check.Must(pki.Files(authority.Data).Issue(pki.DriverHost("default", "vc"), time.Now().Add(-time.Hour), x509.ExtKeyUsageServerAuth))(s)
	p := s.homePod()
	for name, data := range leaf.Data {
		check.OK(s, os.WriteFile(filepath.Join(p.root, "etc/drover/tls", name), data, 0o600))
	}
	p.network.Cut()
	p.network.Mend()
	// This wait lets no kubelet put the good one back.
	check.Eventually(s, "the refusal", func() (bool, any) {
		_, stderr, _ := s.Try("", "adopt", "vc", "--dry-run")
		return strings.Contains(stderr, "expired"), stderr
	})
	check.OK(s, s.API.Update(s.Context(), leaf))
	s.until("a new certificate", s.driverAnswers)
}

func (s *site) deleteAFullNamespace() {
	before := s.v.Operator(s).Leftovers()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team"}}
	check.OK(s, s.API.Create(s.Context(), namespace))
	s.furnish("team", inAPod)
	const own = "providerRef: {name: vc}"
	s.apply("team", testenv.Manifest("a", own+", networks: [{name: lan, networkRef: {name: lan}}]"), testenv.Manifest("at-home", "providerRef: {name: vc, namespace: default}"),
		testenv.Object("VMNetworkAttachment", "lan", "network: {vsphere: {portgroup: VM Network}}"), testenv.Object("VMPlacementPolicy", "p", ""),
		testenv.Object("VMSnapshot", "s", "vmRef: {name: a}"), testenv.Object("VMClone", "c", "source: {vmRef: {name: a}}, target: {name: copy}"),
		testenv.Object("VMSet", "set", "replicas: 2, selector: {matchLabels: {a: b}}, volumeClaimTemplates: [{metadata: {name: d}, spec: {resources: {requests: {storage: 1Gi}}}}], "+
			"template: {metadata: {labels: {a: b}}, spec: {classRef: {name: tiny}, imageRef: {name: tiny}, "+own+"}}"))
	s.until("all of the namespace", func() (bool, any) {
		var vms api.VirtualMachineList
		snapshot := &api.VMSnapshot{}
		check.OK(s, s.API.List(s.Context(), &vms, client.InNamespace("team")))
		check.OK(s, s.API.Get(s.Context(), client.ObjectKey{Namespace: "team", Name: "s"}, snapshot))
		return len(vms.Items) == 5 && snapshot.Status.Phase == "Ready" &&
			!slices.ContainsFunc(vms.Items, func(vm api.VirtualMachine) bool { return vm.Status.ID == "" }), []any{snapshot.Status, vms.Items}
	})
	check.Contains(s, s.pods[client.ObjectKey{Namespace: "team", Name: "drover-provider-vc"}].Output(), "A session has begun")
	check.OK(s, s.API.Delete(s.Context(), namespace))
	s.until("the end of the namespace", func() (bool, any) {
		return apierrors.IsNotFound(s.API.Get(s.Context(), client.ObjectKeyFromObject(namespace), namespace)), namespace.Status
	})
	check.Equal(s, s.v.Operator(s).Leftovers(), before)
}
