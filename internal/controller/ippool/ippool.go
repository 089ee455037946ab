// Package ippool says of each IPPool whether it can be used, and how much of it is.
package ippool

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	"github.com/drover-vm/drover/internal/controller/networks"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/ipam"
)

type reconciler struct{ client client.Client }

// Setup adds the controller to mgr.
func Setup(mgr manager.Manager) error {
	r := reconciler{mgr.GetClient()}
	neighbour := func(pool, changed client.Object) bool { return pool.GetNamespace() == changed.GetNamespace() }
	return builder.ControllerManagedBy(mgr).
		For(&drover.IPPool{}, builder.WithPredicates(status.Edited)).
		Watches(&drover.IPPool{}, refs.All(r.client, &drover.IPPoolList{}, neighbour), builder.WithPredicates(status.Edited)).
		Watches(&drover.IPClaim{}, networks.Recount(func(ctx context.Context, claim *drover.IPClaim) []reconcile.Request {
			return refs.Requests(ctx, r.client, &drover.IPPoolList{}, func(pool client.Object) bool { return claim.Spec.Pooled && neighbour(pool, claim) })
		})).
		WithOptions(status.Options(1)).
		Complete(reconcile.AsReconciler(r.client, r))
}

func (r reconciler) Reconcile(ctx context.Context, pool *drover.IPPool) (reconcile.Result, error) {
	claims, err := networks.Claims(ctx, r.client, networks.Pooled(pool.Namespace))
	if err != nil {
		return reconcile.Result{}, err
	}
	subnets, err := networks.Pools(ctx, r.client, pool)
	next := drover.IPPoolStatus{ObservedGeneration: pool.Generation, Conditions: slices.Clone(pool.Status.Conditions)}
	free := make([]int64, len(subnets))
	for i, subnet := range subnets {
		free[i] = subnet.Size()
	}
	for _, claim := range claims {
		i := slices.IndexFunc(subnets, func(subnet ipam.Pool) bool { return subnet.Contains(networks.AddressOf(claim)) })
		if i < 0 {
			continue
		}
		if next.Allocated++; free[i] < ipam.MaxCount {
			free[i]--
		}
		if len(next.Allocations) < networks.MaxListed {
			next.Allocations = append(next.Allocations, drover.Allocation{IP: claim.Spec.Address, VM: claim.Spec.VM})
		}
	}
	if len(free) > 0 {
		next.Free = slices.Min(free)
	}
	outcome := status.Of(err)
	status.Conditions{List: &next.Conditions, Generation: pool.Generation}.Summarize(outcome, fmt.Sprintf("the pool has room for %d more NICs", next.Free))
	return status.Finish(ctx, r.client, pool, &pool.Status, next, outcome)
}
