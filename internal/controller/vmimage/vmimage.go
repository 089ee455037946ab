// Package vmimage prepares each VMImage on the Providers that its namespace may use, and reports where it is.
package vmimage

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// recheckAfter is how often a file that was refused is looked at again: no event says that it has been replaced.
const recheckAfter = 10 * time.Second

type reconciler struct {
	client   client.Client
	resolver refs.Resolver
	pool     *drivers.Pool
	clock    clock.PassiveClock
}

// Setup adds the controller to mgr.
func Setup(mgr manager.Manager, resolver refs.Resolver, pool *drivers.Pool, clock clock.PassiveClock) error {
	r := &reconciler{client: mgr.GetClient(), resolver: resolver, pool: pool, clock: clock}
	return builder.ControllerManagedBy(mgr).
		For(&api.VMImage{}, builder.WithPredicates(status.Edited)).
		Watches(&api.Provider{}, handler.EnqueueRequestsFromMapFunc(r.allImages), builder.WithPredicates(refs.ProviderChanged)).
		WatchesRawSource(pool.Source(func(_ context.Context, event *driverv1.Event) []reconcile.Request {
			if ref := event.GetImage(); ref != nil {
				return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: ref.GetNamespace(), Name: ref.GetName()}}}
			}
			return nil
		})).
		WithOptions(status.Options(2)).
		Complete(reconcile.AsReconciler(r.client, r))
}

func (r *reconciler) allImages(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
	var images api.VMImageList
	if err := r.client.List(ctx, &images, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list images")
	}
	for i := range images.Items {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&images.Items[i])})
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, image *api.VMImage) (reconcile.Result, error) {
	next := api.VMImageStatus{
		Phase: api.ImagePhasePending, ObservedGeneration: image.Generation,
		Conditions: slices.Clone(image.Status.Conditions), LastPrepareTime: image.Status.LastPrepareTime,
	}
	err := r.prepareEverywhere(ctx, image, &next)
	if status.Moot(ctx, err) {
		return reconcile.Result{}, err
	}
	outcome := status.Of(err)
	switch {
	case outcome == nil:
		next.Ready, next.Phase = true, api.ImagePhaseReady
	case outcome.Reason != api.ReasonWaiting:
		next.Phase = api.ImagePhaseFailed
		if errors.Is(err, driver.ErrInvalid) {
			outcome.After = recheckAfter
		}
	}
	conditions := status.Conditions{List: &next.Conditions, Generation: image.Generation}
	next.Message = conditions.Summarize(outcome, "available on "+strings.Join(next.AvailableOn, ", "))
	return status.Finish(ctx, r.client, image, &image.Status, next, outcome)
}

// prepareEverywhere fills next in, and returns nil if at least one Provider has the image.
func (r *reconciler) prepareEverywhere(ctx context.Context, image *api.VMImage, next *api.VMImageStatus) error {
	wanted, refusals := machine.Image(image)
	if err := refusals.Err(); err != nil {
		return err
	}
	providers, err := r.resolver.Providers(ctx, image.Namespace)
	if err != nil {
		return err
	}
	var errs []error
	for _, provider := range providers {
		d, err := r.pool.Open(ctx, provider)
		if err != nil {
			// The Provider's own status says why, and its recovery is an event.
			continue
		}
		state, err := drivers.PrepareImage(ctx, d, wanted)
		if err == nil && state.GetId() == "" {
			next.Phase, err = api.ImagePhaseImporting, status.Waiting("%s", state.GetActivity())
		}
		name := provider.Name
		if provider.Namespace != image.Namespace {
			name = client.ObjectKeyFromObject(provider).String()
		}
		r.record(next, name, image.Status.ProviderStatus[name], state, err)
		errs = append(errs, err)
	}
	switch {
	case len(next.AvailableOn) > 0:
		return nil
	case len(errs) == 0:
		return status.Waiting("waiting for a working Provider that serves the namespace %s", image.Namespace)
	}
	return errs[0]
}

// record notes one Provider's answer. Times move only when something else has, so that an idle image causes no write.
func (r *reconciler) record(next *api.VMImageStatus, provider string, old api.ProviderImageStatus, state *driverv1.ImageState, err error) {
	entry := api.ProviderImageStatus{Available: err == nil, ID: state.GetId(), LastUpdated: old.LastUpdated}
	if err != nil {
		entry.Message = status.Of(err).Message
	} else {
		entry.Size = resource.NewQuantity(int64(state.GetSizeBytes()), resource.BinarySI)
		next.AvailableOn = append(next.AvailableOn, provider)
		next.Size, next.Checksum, next.Format = entry.Size, state.GetDigest(), api.ImageFormat(state.GetFormat())
	}
	if !equality.Semantic.DeepEqual(entry, old) {
		entry.LastUpdated = &metav1.Time{Time: r.clock.Now()}
		if entry.Available {
			next.LastPrepareTime = entry.LastUpdated
		}
	}
	if next.ProviderStatus == nil {
		next.ProviderStatus = map[string]api.ProviderImageStatus{}
	}
	next.ProviderStatus[provider] = entry
}
