// Package vmclass says of each VMClass whether it can be used, and by how many VMs it is.
package vmclass

import (
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/machine"
)

type reconciler struct{ client client.Client }

// Setup adds the controller to mgr.
func Setup(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).
		For(&api.VMClass{}, builder.WithPredicates(status.Edited)).
		Watches(&api.VirtualMachine{}, refs.Recount(refs.Class)).
		WithOptions(status.Options(1)).
		Complete(reconcile.AsReconciler(mgr.GetClient(), reconciler{mgr.GetClient()}))
}

func (r reconciler) Reconcile(ctx context.Context, class *api.VMClass) (reconcile.Result, error) {
	users, err := refs.Users(ctx, r.client, refs.Class, client.ObjectKeyFromObject(class))
	if err != nil {
		return reconcile.Result{}, err
	}
	next := api.VMClassStatus{
		UsedByVMs: int32(len(users)), ObservedGeneration: class.Generation, Conditions: slices.Clone(class.Status.Conditions),
	}
	outcome := status.Of(machine.CheckClass(&class.Spec).Err())
	status.Conditions{List: &next.Conditions, Generation: class.Generation}.Summarize(outcome, "VMs can use the class")
	return status.Finish(ctx, r.client, class, &class.Status, next, outcome)
}
