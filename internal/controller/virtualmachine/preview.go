package virtualmachine

import (
	"cmp"
	"context"
	"slices"

	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/placement"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Oracle says what would become of VMs, with what a reader has for their references. It changes nothing.
type Oracle struct{ r *reconciler }

func (o Oracle) pass(vm *api.VirtualMachine, reader client.Reader) *pass {
	r := o.r
	return &pass{vm: vm, owner: refs.OwnerOf(vm), previewing: true, reconciler: &reconciler{
		resolver: refs.Resolver{Reader: reader, Home: r.resolver.Home}, pool: r.pool, keyring: r.keyring, ledger: r.ledger, clock: r.clock,
	}}
}

// Foresee judges the edit of a VM that exists. What it is and whose is taken from the stored object.
func (o Oracle) Foresee(ctx context.Context, edited *api.VirtualMachine, reader client.Reader) (f machine.Forecast, _ error) {
	stored := &api.VirtualMachine{}
	if err := o.r.client.Get(ctx, client.ObjectKeyFromObject(edited), stored); err != nil {
		return f, err
	}
	memo.Set(stored, api.AnnotationReclaim, "")
	was, is := o.pass(stored, o.r.resolver.Reader), o.pass(stored.DeepCopy(), reader)
	if _, err := was.locate(ctx); err != nil || was.state == nil {
		return f, cmp.Or(err, driver.Errorf(driver.ErrUnavailable, "it is not on a hypervisor yet"))
	}
	is.vm.Spec, is.host, is.state = edited.Spec, was.host, was.state
	next, err := is.vet(ctx)
	if err != nil && status.Of(err).Reason != api.ReasonUnavailable {
		return machine.Forecast{Refused: err.Error()}, nil
	} else if err != nil || was.state.GetPower() == driverv1.Power_POWER_OFF {
		return f, err
	}
	old, err := was.vet(ctx)
	if old.Machine == nil {
		return f, driver.Errorf(driver.ErrUnavailable, "the edit is accepted, and cannot be compared with a spec that is not: %v", err)
	}
	return machine.Foresee(old, next), nil
}

// Preview ranks up to most places for a VM as though it were new.
func (o Oracle) Preview(ctx context.Context, vm *api.VirtualMachine, reader client.Reader, most int) (ranking placement.Ranking, _ error) {
	arrival := memo.ArrivalOf(vm)
	vm = &api.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: vm.Namespace, Name: vm.Name, Labels: vm.Labels}, Spec: vm.Spec}
	p := o.pass(vm, reader)
	p.arrival = arrival
	// No driver is to take it for a VM that has this name now.
	id := uuid.NewString()
	p.owner.Id, p.owner.Name, vm.Annotations = id, id, map[string]string{api.AnnotationID: id}
	hosts, err := p.lookOnCandidates(ctx)
	if err == nil {
		hosts, err = p.readClaims(ctx, hosts)
	}
	if err != nil {
		return ranking, err
	}
	policy, policyErr := p.policy(ctx)
	s, err := p.newSearch(ctx, hosts, policy)
	if err := status.All(err, policyErr); err != nil {
		return ranking, err
	}
	accepted := map[placement.Location]bool{}
	refused := func(c placement.Candidate) bool {
		if c.OnlyHost {
			c.Host = ""
		}
		accepted[c.Location] = accepted[c.Location] || s.try(ctx, c.Location) != nil
		return !accepted[c.Location]
	}
	for {
		if ranking, err = p.ledger.Rank(ctx, s.request, most); err != nil || !slices.ContainsFunc(ranking.Best, refused) {
			return ranking, err
		}
	}
}
