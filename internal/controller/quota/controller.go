package quota

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
)

// recountDelay lets one write cover a burst of VMs.
const recountDelay = 500 * time.Millisecond

// Setup adds the controller that keeps Drover's lines in the status of ResourceQuotas. Kubernetes' own leaves them alone.
func Setup(mgr manager.Manager) error {
	r := reconciler{mgr.GetClient()}
	soon := func(ctx context.Context, obj client.Object, q refs.Queue) {
		var quotas corev1.ResourceQuotaList
		// Reading a cache fails only at shutdown.
		_ = r.List(ctx, &quotas, client.InNamespace(obj.GetNamespace()), client.UnsafeDisableDeepCopy)
		for i := range quotas.Items {
			q.AddAfter(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&quotas.Items[i])}, recountDelay)
		}
	}
	recount := handler.Funcs{
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q refs.Queue) { soon(ctx, e.ObjectNew, q) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q refs.Queue) { soon(ctx, e.Object, q) },
	}
	return builder.ControllerManagedBy(mgr).
		For(&corev1.ResourceQuota{}).
		Watches(&api.VirtualMachine{}, recount).
		Watches(&drover.DiskClaim{}, recount).
		WithOptions(status.Options(1)).
		Complete(reconcile.AsReconciler(r.Client, r))
}

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, quota *corev1.ResourceQuota) (reconcile.Result, error) {
	if !limits(quota) {
		return reconcile.Result{}, nil
	}
	b, err := read(ctx, r, quota.Namespace)
	if err != nil {
		return reconcile.Result{}, err
	}
	next, used := corev1.ResourceQuotaStatus{Hard: corev1.ResourceList{}, Used: corev1.ResourceList{}}, b.with("", nil)
	maps.Copy(next.Hard, quota.Status.Hard)
	maps.Copy(next.Used, quota.Status.Used)
	for _, name := range names {
		delete(next.Hard, name)
		delete(next.Used, name)
		if limit, has := quota.Spec.Hard[name]; has {
			next.Hard[name], next.Used[name] = limit, used[name]
		}
	}
	return status.Finish(ctx, r, quota, &quota.Status, next, nil)
}
