//go:build long

package cluster_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

func TestLongWorkResumesAfterFaultsThatTakeATimeout(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	s := newSite(t)
	leader := s.StartManager().AwaitLead(t)
	standby := s.StartManager()
	s.furnish("default", inAPod)
	s.midway("leader-killed-", func() { leader.End(syscall.SIGKILL) })
	s.settle(burst)

	ends := func() int { return strings.Count(s.homePod().Output(), "The session has ended") }
	before := ends()
	s.midway("driver-cut-off-", s.homePod().network.Freeze)
	s.awaitProvider("its loss", func(p *api.Provider) bool { return !p.Status.Healthy })
	check.That(t, ends() > before, "the driver works on without its manager")
	s.homePod().network.Mend()
	s.settle(2 * burst)

	s.midway("api-stopped-", func() {
		s.StopAPIServer()
		// A leader that cannot renew its Lease ends, and its kubelet starts it again.
		check.Eventually(t, "the leader's end", func() (bool, any) { return standby.Ended(), nil })
		s.StartAPIServer()
	})
	s.StartManager()
	s.settle(3 * burst)
}

func TestLongShardsSplitAFleet(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	s := newSite(t)
	s.Aggregate()
	main := s.StartManager("--listen", testenv.FrontDoor).AwaitLead(t)
	s.furnish("default", "")
	s.create("early-", 2)
	s.settle(2)
	label := func(value string) {
		provider := &api.Provider{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "vc"}}
		check.OK(t, s.API.Patch(t.Context(), provider, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"labels": {%q: %s}}}`, api.LabelShard, value))))
	}
	reconciles := func(m *testenv.Manager) bool {
		return strings.Contains(m.Metrics(), `method="Apply",outcome="ok",provider="default/vc"`)
	}

	label(`"east"`)
	s.awaitProvider("the missing shard", func(p *api.Provider) bool {
		return strings.Contains(fmt.Sprint(p.Status.Conditions), `no manager leads the shard "east"`)
	})
	check.Equal(t, len(s.v.Sessions()), 0)
	east := s.StartManager("--shard", "east")
	s.create("sharded-", burst)
	s.settle(2 + burst)
	check.That(t, reconciles(east) && len(s.v.Sessions()) == 1, "the shard has not made them alone: %v", s.v.Sessions())

	// The other kinds, the streams and the quotas reach across.
	s.Do("snapshot", "create", "early-0", "s")
	s.Do("adopt", "vc", "--dry-run")
	check.OK(t, s.API.Create(t.Context(), &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "q"}, Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{api.QuotaVMs: resource.MustParse("1")}},
	}))
	s.create("refused-", 1)
	s.Await("refused-0", "the quota", func(vm *api.VirtualMachine) bool { return strings.Contains(vm.Status.Message, "ResourceQuota") })
	s.Do("delete", "refused-0")
	check.OK(t, s.API.DeleteAllOf(t.Context(), &corev1.ResourceQuota{}, client.InNamespace("default")))

	s.midway("passed-on-", func() { label("null") })
	s.settle(2 + 2*burst)
	label(`"east"`)
	s.awaitProvider("the shard", func(p *api.Provider) bool { return p.Annotations[api.AnnotationShard] == "east" && p.Status.Healthy })
	s.midway("shard-killed-", func() { east.End(syscall.SIGKILL); label("null") })
	s.settle(2 + 3*burst)
	check.That(t, !main.Ended(), "the main manager has ended")
}
