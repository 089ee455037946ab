package vmimage

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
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
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	soon := func(ctx context.Context, q queue) {
		for _, request := range refs.Requests(ctx, c.cache, &api.ProviderList{}, func(client.Object) bool { return true }) {
			q.AddAfter(request, collectDelay)
		}
	}
	mayFree := handler.Funcs{
		DeleteFunc: func(ctx context.Context, _ event.DeleteEvent, q queue) { soon(ctx, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
			if !equality.Semantic.DeepEqual(holds(e.ObjectOld), holds(e.ObjectNew)) {
				soon(ctx, q)
			}
		},
	}
	return builder.ControllerManagedBy(mgr).Named("image-collector").
		For(&api.Provider{}, builder.WithPredicates(refs.ProviderChanged)).
		Watches(&api.VMImage{}, mayFree).
		Watches(&api.VirtualMachine{}, mayFree).
		WithOptions(status.Options(1)).
		Complete(reconcile.AsReconciler(mgr.GetClient(), c))
}

// holds is something that changes when an object may have let go of content.
func holds(obj client.Object) any {
	if vm, isVM := obj.(*api.VirtualMachine); !isVM {
		return obj.(*api.VMImage).Status.LastPrepareTime
	} else if len(vm.Spec.CDROMs) > 0 || vm.Spec.ImportedDisk != nil {
		return []any{vm.Status.ID, vm.Status.ObservedGeneration, vm.Status.Message}
	}
	return nil
}

func (c collector) Reconcile(ctx context.Context, provider *api.Provider) (reconcile.Result, error) {
	d, err := c.pool.Open(ctx, provider)
	if err != nil {
		// The Provider's own status says why, and its recovery is an event.
		return reconcile.Result{}, nil
	}
	service, err := driver.Service[driver.Images](d)
	if err != nil {
		return reconcile.Result{}, err
	}
	kept, err := service.ListImages(ctx)
	if errors.Is(err, driver.ErrUnsupported) {
		return reconcile.Result{}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}
	var spare []*driverv1.ImageRef
	for _, ref := range kept {
		// A cache may not have heard of a new object yet.
		needed, err := needs(ctx, c.cache, ref)
		if err == nil && !needed {
			needed, err = needs(ctx, c.live, ref)
		}
		if err != nil {
			return reconcile.Result{}, err
		} else if !needed {
			spare = append(spare, ref)
		}
	}
	return reconcile.Result{}, service.ReleaseImages(ctx, spare)
}

// needs says whether an object may still ask for its image. A VM that exists has its disk, which holds the content.
func needs(ctx context.Context, reader client.Reader, ref *driverv1.ImageRef) (bool, error) {
	var (
		vm  api.VirtualMachine
		obj client.Object = &api.VMImage{}
	)
	if ref.GetOfVm() {
		obj = &vm
	}
	err := reader.Get(ctx, client.ObjectKey{Namespace: ref.GetNamespace(), Name: ref.GetName()}, obj)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return vm.Status.ID == "", err
}
