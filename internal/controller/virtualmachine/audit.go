package virtualmachine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/ledger"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/placement"
)

// standing is what is to be said of the place of a VM that exists.
type standing struct {
	place *api.PlacementStatus
	// broken are the rules that it breaks. doubt is why nobody can say.
	broken []string
	doubt  *status.NotReady
	// lasts is for how long a taint is still borne.
	lasts time.Duration
}

// audit judges where the hypervisor has the VM now, which need not be where it was put. It moves nothing.
func (p *pass) audit(ctx context.Context) error {
	policy, policyErr := p.policy(ctx)
	is := p.state.GetPlacement()
	at := placement.Location{
		Provider: p.host.key().String(), Cluster: is.GetCluster(), Host: is.GetHost(), Datastore: is.GetDatastore(), Folder: is.GetFolder(), ResourcePool: is.GetResourcePool(),
	}
	if decided := ledger.Decided(p.vm); is == nil && decided != nil {
		at = *decided
	}
	p.ledger.Observe(p.host.Provider, p.host.driver.Health(ctx))
	a, err := p.ledger.Audit(ctx, p.vm, at, policy)
	if err != nil {
		return err
	}
	s := &standing{broken: a.Broken, doubt: status.Of(policyErr), place: &api.PlacementStatus{
		Host: a.Host, Cluster: a.Cluster, Zone: a.Zone, Region: a.Region, Datastore: a.Datastore, Folder: a.Folder, ResourcePool: a.ResourcePool,
	}}
	switch last := cmp.Or(p.vm.Status.Placement, &api.PlacementStatus{}); {
	case policyErr != nil:
		// Its tolerations are not known either.
		s.broken, s.place.TaintedSince = nil, last.TaintedSince
	case !a.Known && policy != nil:
		s.doubt = &status.NotReady{Reason: api.ReasonUnavailable, Message: "the Provider does not report the VM's host"}
	case a.Taint != "":
		s.place.TaintedSince = cmp.Or(last.TaintedSince, status.Time(p.clock.Now()))
		if s.lasts = a.Grace - p.clock.Since(s.place.TaintedSince.Time); s.lasts <= 0 {
			s.broken, s.lasts = slices.Concat(s.broken, []string{fmt.Sprintf("%s, which it tolerates for %s", a.Taint, a.Grace)}), 0
		}
	}
	if p.standing = s; *s.place == (api.PlacementStatus{}) {
		s.place = nil
	}
	return nil
}

func (p *pass) reportPlace(next *api.VirtualMachineStatus, conditions status.Conditions) {
	s := p.standing
	if next.Placement = s.place; s.doubt != nil {
		conditions.Doubt(api.ConditionMisplaced, s.doubt.Reason, s.doubt.Message)
		return
	}
	message := "where it is, it breaks " + strings.Join(s.broken, "; ") + "; Drover does not move it"
	if conditions.Flag(api.ConditionMisplaced, len(s.broken) > 0, "RuleBroken", message); len(s.broken) > 0 && !meta.IsStatusConditionTrue(p.vm.Status.Conditions, api.ConditionMisplaced) {
		p.warn(api.ConditionMisplaced, "%.1000s", message)
	}
}
