package status

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Edited passes every event but the update of a status alone, so that a controller's own report does not wake it.
var Edited = predicate.Or[client.Object](
	predicate.GenerationChangedPredicate{},
	predicate.AnnotationChangedPredicate{},
	predicate.LabelChangedPredicate{},
	predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return e.ObjectOld.GetUID() != e.ObjectNew.GetUID() || !slices.Equal(e.ObjectOld.GetFinalizers(), e.ObjectNew.GetFinalizers())
	}},
)

// Options are those of a controller with this many workers. A failure is retried after half a second, and then ever
// later up to half a minute, so that a cure such as freed disk space is noticed soon.
func Options(workers int) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: workers,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](500*time.Millisecond, 30*time.Second),
	}
}

// EditMetadata patches obj with what edit does to its finalizers and annotations, if that is anything. The patch fails
// if obj is out of date.
func EditMetadata(ctx context.Context, c client.Client, obj client.Object, edit func()) error {
	before := obj.DeepCopyObject().(client.Object)
	if edit(); equality.Semantic.DeepEqual(before, obj) {
		return nil
	}
	return c.Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// Hold keeps an object for as long as it is in use. The finalizer goes on from the start, so that a first user is never
// in a race with it.
func Hold(ctx context.Context, c client.Client, obj client.Object, finalizer string, inUse bool) error {
	return EditMetadata(ctx, c, obj, func() {
		if obj.GetDeletionTimestamp().IsZero() {
			controllerutil.AddFinalizer(obj, finalizer)
		} else if !inUse {
			controllerutil.RemoveFinalizer(obj, finalizer)
		}
	})
}
