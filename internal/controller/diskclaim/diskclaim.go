// Package diskclaim reports on claimed disks, frees them for the next VM, and destroys each with its object. The
// controller of VMs makes and attaches them.
package diskclaim

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const workers = 16

type reconciler struct {
	client client.Client
	pool   *drivers.Pool
}

// Setup adds the controller to mgr.
func Setup(mgr manager.Manager, pool *drivers.Pool) error {
	r := &reconciler{client: mgr.GetClient(), pool: pool}
	return builder.ControllerManagedBy(mgr).
		For(&drover.DiskClaim{}, builder.WithPredicates(status.Edited)).
		Watches(&api.VirtualMachine{}, handler.EnqueueRequestsFromMapFunc(named), builder.WithPredicates(predicate.Funcs{UpdateFunc: applied})).
		Watches(&api.Provider{}, refs.All(r.client, &drover.DiskClaimList{}, mayBeOn), builder.WithPredicates(refs.ProviderChanged)).
		WithOptions(status.Options(workers)).
		Complete(reconcile.AsReconciler(r.client, r))
}

func mayBeOn(claim, provider client.Object) bool {
	return refs.ParseKey(memo.BindingOf(claim.(*drover.DiskClaim)).Provider) == client.ObjectKeyFromObject(provider)
}

func named(_ context.Context, vm client.Object) (requests []reconcile.Request) {
	for _, name := range refs.ClaimsOf(vm.(*api.VirtualMachine)) {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Namespace: vm.GetNamespace(), Name: name}})
	}
	return requests
}

// applied passes what may have changed a disk, or its holder.
func applied(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*api.VirtualMachine), e.ObjectNew.(*api.VirtualMachine)
	return before.Generation != after.Generation || before.Status.ObservedGeneration != after.Status.ObservedGeneration || before.Status.ID != after.Status.ID
}

func (r *reconciler) Reconcile(ctx context.Context, claim *drover.DiskClaim) (reconcile.Result, error) {
	binding, err := r.release(ctx, claim)
	next := *claim.Status.DeepCopy()
	next.ObservedGeneration = claim.Generation
	switch {
	case err != nil:
	case !claim.DeletionTimestamp.IsZero():
		if err = r.finalize(ctx, claim, binding); err == nil {
			return reconcile.Result{}, nil
		}
	case !binding.Made:
		err = status.Waiting("waiting for a VM that names it in disks[].claimRef to make its disk")
	default:
		err = r.look(ctx, binding, &next)
	}
	if status.Moot(ctx, err) {
		return reconcile.Result{}, err
	}
	outcome, message := status.Of(err), "no VM has the disk"
	if next.VM != "" {
		message = "the VM " + next.VM + " has the disk"
	}
	status.Conditions{List: &next.Conditions, Generation: claim.Generation}.Summarize(outcome, message)
	if outcome == nil && next.VM != binding.Holder {
		// A VM lets go at its next start, or with its snapshots, and no event about this object says so.
		outcome = &status.NotReady{After: 5 * refs.RecountDelay}
	}
	return status.Finish(ctx, r.client, claim, &claim.Status, next, outcome)
}

// release forgets a holder that no longer names the claim. For as long as that VM still has the disk, its driver
// gives it to no other.
func (r *reconciler) release(ctx context.Context, claim *drover.DiskClaim) (memo.Binding, error) {
	binding, vm := memo.BindingOf(claim), &api.VirtualMachine{}
	if binding.Holder == "" {
		return binding, nil
	}
	err := r.client.Get(ctx, client.ObjectKey{Namespace: claim.Namespace, Name: binding.Holder}, vm)
	if client.IgnoreNotFound(err) != nil || slices.Contains(refs.ClaimsOf(vm), claim.Name) {
		return binding, err
	}
	binding.Holder = ""
	return binding, status.EditMetadata(ctx, r.client, claim, func() { binding.Note(claim) })
}

func (r *reconciler) service(ctx context.Context, binding memo.Binding) (driver.Claims, error) {
	session, err := r.pool.OpenFor(ctx, refs.ParseKey(binding.Provider), "")
	if err != nil {
		return nil, err
	}
	return driver.Service[driver.Claims](session)
}

func (r *reconciler) look(ctx context.Context, binding memo.Binding, next *drover.DiskClaimStatus) error {
	var state *driverv1.ClaimState
	claims, err := r.service(ctx, binding)
	if err == nil {
		state, err = claims.FindClaim(ctx, binding.Mark)
	}
	switch {
	case errors.Is(err, driver.ErrNotFound) || err == nil && state.GetClaim().GetId() != binding.Mark.GetId():
		return status.Stalled(api.ReasonLost, "the disk is gone from its hypervisor and is not made again blank; restore it, or delete this object")
	case err == nil:
		next.HostedBy, next.Datastore, next.VM = binding.Provider, state.GetDatastore(), state.GetVm().GetName()
		next.Size = resource.NewQuantity(int64(state.GetSizeBytes()), resource.BinarySI)
	}
	return err
}

// finalize lets a deleted object go, but only after its driver has said that the disk is gone.
func (r *reconciler) finalize(ctx context.Context, claim *drover.DiskClaim, binding memo.Binding) error {
	if !controllerutil.ContainsFinalizer(claim, api.FinalizerDiskClaim) {
		return nil
	} else if binding.Holder != "" {
		return status.Stalled(api.ReasonInUse, "the disk stays until the VM %s is deleted, or no longer names it", binding.Holder)
	}
	if binding.Provider != "" {
		claims, err := r.service(ctx, binding)
		if err == nil {
			err = claims.DeleteClaim(ctx, binding.Mark)
		}
		if err != nil && !errors.Is(err, driver.ErrNotOurs) && (ctx.Err() != nil || claim.Annotations[api.AnnotationForceDelete] != "true") {
			return fmt.Errorf("the disk cannot be deleted yet: %w; to leave it where it is, set the annotation %s to \"true\"", err, api.AnnotationForceDelete)
		}
	}
	return client.IgnoreNotFound(status.EditMetadata(ctx, r.client, claim, func() { controllerutil.RemoveFinalizer(claim, api.FinalizerDiskClaim) }))
}
