// Package vmimage prepares each VMImage on the Providers that its namespace may use, reports where it is, and has
// them remove what nothing needs any more.
package vmimage

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/images"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// progressInterval is how often the status of an import is brought up to date.
const progressInterval = time.Second

var phases = map[driverv1.ImageStage]api.ImagePhase{
	driverv1.ImageStage_IMAGE_STAGE_UNSPECIFIED: api.ImagePhasePending,
	driverv1.ImageStage_IMAGE_STAGE_DOWNLOADING: api.ImagePhaseDownloading,
	driverv1.ImageStage_IMAGE_STAGE_READING:     api.ImagePhaseImporting,
	driverv1.ImageStage_IMAGE_STAGE_SENDING:     api.ImagePhaseImporting,
	driverv1.ImageStage_IMAGE_STAGE_CONVERTING:  api.ImagePhaseConverting,
	driverv1.ImageStage_IMAGE_STAGE_COMPRESSING: api.ImagePhaseOptimizing,
}

type reconciler struct {
	client   client.Client
	resolver refs.Resolver
	pool     *drivers.Pool
	clock    clock.PassiveClock
}

// Setup adds the controller to mgr.
func Setup(mgr manager.Manager, resolver refs.Resolver, pool *drivers.Pool, clock clock.PassiveClock) error {
	r := &reconciler{client: mgr.GetClient(), resolver: resolver, pool: pool, clock: clock}
	if err := setUpCollector(mgr, pool); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).
		For(&api.VMImage{}, builder.WithPredicates(status.Edited)).
		Watches(&api.Provider{}, refs.All(r.client, &api.VMImageList{}, resolver.Nearby), builder.WithPredicates(refs.ProviderChanged)).
		WatchesMetadata(&corev1.Secret{}, refs.All(r.client, &api.VMImageList{}, logsInWith)).
		WatchesRawSource(pool.Source(func(_ context.Context, event *driverv1.Event) []reconcile.Request {
			if ref := event.GetImage(); ref != nil && !ref.GetOfVm() {
				return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: ref.GetNamespace(), Name: ref.GetName()}}}
			}
			return nil
		})).
		WithOptions(status.Options(8)).
		Complete(reconcile.AsReconciler(r.client, r))
}

func logsInWith(image, secret client.Object) bool {
	return image.GetNamespace() == secret.GetNamespace() && slices.Contains(machine.ImageSecrets(image.(*api.VMImage)), secret.GetName())
}

// report is a status in the making.
type report struct {
	api.VMImageStatus

	hints machine.Refusals
	// failures are those of the Providers that do not have the image.
	failures []error
	// connecting says that a Provider has not been asked yet.
	connecting bool
}

func (r *reconciler) Reconcile(ctx context.Context, image *api.VMImage) (reconcile.Result, error) {
	next := report{VMImageStatus: api.VMImageStatus{
		Phase: api.ImagePhasePending, ObservedGeneration: image.Generation,
		Conditions: slices.Clone(image.Status.Conditions), LastPrepareTime: image.Status.LastPrepareTime,
		ProviderStatus: map[string]api.ProviderImageStatus{},
	}}
	conditions := status.Conditions{List: &next.Conditions, Generation: image.Generation}
	if conditions.Observed("VMImage", image, "bring it onto each Provider that lacks it"); adoption.IsObserved(image) {
		conditions.Summarize(status.Of(status.Accepted("VMImage", image)), "")
		kept := *image.Status.DeepCopy()
		kept.Conditions, kept.ObservedGeneration = next.Conditions, image.Generation
		return status.Finish(ctx, r.client, image, &image.Status, kept, nil)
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
	}
	conditions.Flag(api.ConditionHintsIgnored, len(next.hints) > 0, api.ReasonUnsupported, next.hints.Error())
	next.Message = conditions.Summarize(outcome, "available on "+strings.Join(next.AvailableOn, ", "))
	if outcome == nil && len(next.failures) > 0 {
		// The image is ready, and another Provider's trouble still needs looking at again.
		outcome = status.Of(next.trouble())
	}
	if next.ImportProgress != nil || next.connecting {
		outcome = &status.NotReady{After: progressInterval}
	}
	return status.Finish(ctx, r.client, image, &image.Status, next.VMImageStatus, outcome)
}

// prepareEverywhere fills next in, and returns nil if at least one Provider has the image.
func (r *reconciler) prepareEverywhere(ctx context.Context, image *api.VMImage, next *report) error {
	providers, err := r.resolver.Providers(ctx, image.Namespace)
	if err != nil {
		return err
	}
	if len(providers) == 0 {
		if _, err := images.Load(ctx, r.resolver, image, likeliest(image)); err != nil {
			return err
		}
	}
	for _, provider := range providers {
		name := refs.NameOf(provider, image.Namespace)
		if r.pool.Connecting(ctx, provider) {
			if next.connecting = true; image.Status.ProviderStatus[name].Available {
				next.keep(name, &image.Status)
			}
			continue
		}
		d, err := r.pool.Open(ctx, provider)
		if err != nil || d.Retiring() != nil || adoption.IsObserved(provider) {
			// The Provider's own status says why, and its recovery is an event.
			continue
		}
		var state *driverv1.ImageState
		wanted, err := images.Load(ctx, r.resolver, image, provider)
		if err == nil {
			state, err = wanted.Prepare(ctx, d)
		}
		if progress := state.GetProgress(); progress != nil && next.ImportProgress == nil {
			next.Phase, next.PrepareTaskRef, next.ImportProgress = phases[progress.GetStage()], progress.GetTask(), measure(progress)
		}
		next.hints = append(next.hints, wanted.Explain(state.GetFindings().GetHints())...)
		r.record(next, name, image.Status.ProviderStatus[name], state, err)
	}
	switch {
	case len(next.AvailableOn) > 0:
		return nil
	case len(next.failures) == 0:
		return status.Waiting("waiting for a working Provider that serves the namespace %s", image.Namespace)
	}
	return next.trouble()
}

// trouble is the failure that says most, which is not that of a Provider that the image is not meant for.
func (next *report) trouble() error {
	for _, err := range next.failures {
		if status.Of(err).Reason != api.ReasonUnsupported {
			return err
		}
	}
	return next.failures[0]
}

// likeliest stands in for a Provider while there is none, so that a mistake in the spec shows at once.
func likeliest(image *api.VMImage) *api.Provider {
	provider := &api.Provider{}
	if section := image.Spec.Source.VSphere; section != nil {
		if provider.Spec.Type = api.ProviderTypeVSphere; section.ProviderRef != nil {
			provider.Name = section.ProviderRef.Name
		}
	} else if image.Spec.Source.Proxmox != nil {
		provider.Spec.Type = api.ProviderTypeProxmox
	} else if image.Spec.Source.DataVolume != nil {
		provider.Spec.Type = api.ProviderTypeKubeVirt
	}
	return provider
}

// keep repeats what was last said of a Provider that has the image.
func (next *report) keep(provider string, old *api.VMImageStatus) {
	next.ProviderStatus[provider], next.AvailableOn = old.ProviderStatus[provider], append(next.AvailableOn, provider)
	next.Size, next.Checksum, next.Format = old.Size, old.Checksum, old.Format
}

func measure(progress *driverv1.ImageProgress) *api.ImageImportProgress {
	done, total, rate := int64(progress.GetTransferredBytes()), int64(progress.GetTotalBytes()), int64(progress.GetBytesPerSecond())
	measured := &api.ImageImportProgress{TotalBytes: total, TransferredBytes: done, TransferRate: rate}
	if started := progress.GetStartedUnix(); started != 0 {
		measured.StartTime = &metav1.Time{Time: time.Unix(started, 0)}
	}
	if total > 0 {
		measured.Percentage = int32(min(100*float64(done)/float64(total), 100))
	}
	if rate > 0 && done < total {
		const longest = 1000 * time.Hour / time.Second
		measured.ETA = &metav1.Duration{Duration: min(time.Duration((total-done)/rate+1), longest) * time.Second}
	}
	return measured
}

// record notes one Provider's answer. Times move only when something else has, so that an idle image causes no write.
func (r *reconciler) record(next *report, provider string, old api.ProviderImageStatus, state *driverv1.ImageState, err error) {
	entry := api.ProviderImageStatus{Available: err == nil, ID: state.GetId(), Path: state.GetPath(), LastUpdated: old.LastUpdated}
	if err != nil {
		entry.Message, next.failures = status.Of(err).Message, append(next.failures, err)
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
	next.ProviderStatus[provider] = entry
}
