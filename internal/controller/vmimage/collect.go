package vmimage

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/images"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/memo"
)

// collectDelay lets one collection cover a burst of deletions.
const collectDelay = 2 * time.Second

// collector tells a Provider which of the objects that it keeps images for are gone. It needs no finalizer, as it also
// runs at every start.
type collector struct {
	cache, live client.Reader
	pool        *drivers.Pool
}

func setUpCollector(mgr manager.Manager, pool *drivers.Pool) error {
	c := collector{cache: mgr.GetClient(), live: mgr.GetAPIReader(), pool: pool}
	soon := func(ctx context.Context, obj client.Object, q refs.Queue) {
		for _, request := range refs.Requests(ctx, c.cache, &api.ProviderList{}, func(provider client.Object) bool { return mayHold(provider, obj) }) {
			q.AddAfter(request, collectDelay)
		}
	}
	mayFree := handler.Funcs{
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q refs.Queue) { soon(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q refs.Queue) {
			if !equality.Semantic.DeepEqual(holds(e.ObjectOld), holds(e.ObjectNew)) {
				soon(ctx, e.ObjectNew, q)
			}
		},
	}
	return builder.ControllerManagedBy(mgr).Named("image-collector").
		For(&api.Provider{}, builder.WithPredicates(refs.ProviderChanged)).
		Watches(&api.VMImage{}, mayFree).
		Watches(&api.VirtualMachine{}, mayFree).
		WithOptions(status.Options(16)).
		Complete(reconcile.AsReconciler(mgr.GetClient(), c))
}

// mayHold spares the other Providers when a VM goes. One with an imported disk may have tried several.
func mayHold(provider, obj client.Object) bool {
	vm, isVM := obj.(*api.VirtualMachine)
	if !isVM || vm.Spec.ImportedDisk != nil || memo.ArrivalOf(vm) != nil {
		return true
	}
	host, given := refs.HostOf(vm)
	return !given || host == client.ObjectKeyFromObject(provider)
}

// holds is something that changes when an object may have let go of content.
func holds(obj client.Object) any {
	if vm, isVM := obj.(*api.VirtualMachine); !isVM {
		return obj.(*api.VMImage).Status.LastPrepareTime
	} else if len(vm.Spec.CDROMs) > 0 || vm.Spec.ImportedDisk != nil {
		return []any{vm.Status.ID, vm.Status.ObservedGeneration, vm.Status.Message, memo.ArrivalOf(vm) != nil}
	} else if memo.ArrivalOf(vm) != nil {
		// Its landings are spare once it has arrived, and whoever sent them may die before releasing them.
		return true
	}
	return nil
}

func (c collector) Reconcile(ctx context.Context, provider *api.Provider) (reconcile.Result, error) {
	d, err := c.pool.Open(ctx, provider)
	if err != nil || d.Health(ctx).Err != nil {
		// The Provider's own status says why, and its recovery is an event.
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, images.Collect(ctx, c.cache, c.live, d)
}
