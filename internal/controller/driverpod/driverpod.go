// Package driverpod runs a Provider's driver in a Deployment of its own, as spec.runtime asks. It knows no controller.
//
// What it makes has no owner reference. A deletion in the foreground, as Argo CD does it, would take the driver away
// before the Provider's VMs had gone.
package driverpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/pki"
)

const (
	// Label is on all that this package makes. Its value is the Deployment's name.
	Label = "drover.dev/driver"
	// providerNote names the Provider, and digestNote stands for the spec that was last written.
	providerNote, digestNote = "drover.dev/driver-of", "drover.dev/driver-digest"

	virtRigaudImages = "ghcr.io/projectbeskar/virtrigaud/"
)

// Runner makes and removes the Deployments.
type Runner struct {
	// Image is Drover's own. Without one, there are no Deployments.
	Image string
	Home  string
	// Cache has the Namespaces and VMMigrations. Live reads without one.
	Cache client.Reader
	Live  client.Client
	Clock clock.PassiveClock
}

// ProviderOf returns the Provider that an object with Label was made for.
func ProviderOf(obj client.Object) client.ObjectKey {
	return client.ObjectKey{Namespace: obj.GetNamespace(), Name: obj.GetAnnotations()[providerNote]}
}

// WhyNot says why a Provider that has spec.runtime gets no Deployment, or nothing if it does.
func (r *Runner) WhyNot(ctx context.Context, provider *api.Provider) string {
	var namespace corev1.Namespace
	switch {
	case r.Image == "":
		return "the driver runs in the manager's process"
	case provider.Spec.Type.RunsOnItsHost():
		return "VMs would end with the Pod"
	case adoption.IsObserved(provider):
		return "the driver runs in the manager's process until the Provider is accepted"
	case r.isOurs(provider) && r.Cache.Get(ctx, client.ObjectKey{Name: provider.Namespace}, &namespace) == nil && !namespace.DeletionTimestamp.IsZero():
		return "the namespace is being deleted, so the driver runs in the manager's process"
	}
	return ""
}

// Runs says whether a Provider's driver is in a Pod.
func (r *Runner) Runs(ctx context.Context, provider *api.Provider) bool {
	return provider.Spec.Runtime != nil && r.WhyNot(ctx, provider) == ""
}

func (r *Runner) image(provider *api.Provider) string {
	if strings.HasPrefix(provider.Spec.Runtime.Image, virtRigaudImages) {
		return r.Image
	}
	return provider.Spec.Runtime.Image
}

func (r *Runner) isOurs(provider *api.Provider) bool {
	return repository(r.image(provider)) == repository(r.Image)
}

func repository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if i := strings.LastIndexAny(image, ":/"); i >= 0 && image[i] == ':' {
		return image[:i]
	}
	return image
}

// Hints lists the fields of spec.runtime that have no effect.
func (r *Runner) Hints(ctx context.Context, provider *api.Provider) (hints machine.Refusals) {
	hint := func(path, message string) {
		hints = append(hints, machine.Refusal{Field: machine.Field{Path: path}, Message: message})
	}
	if provider.Spec.Runtime == nil {
		return nil
	} else if why := r.WhyNot(ctx, provider); why != "" {
		hint("spec.runtime", why)
		return hints
	}
	_, held := r.deployment(provider)
	for _, path := range held {
		hint(path, "outside the home namespace a driver's Pod is restricted")
	}
	return hints
}

func metaOf(provider *api.Provider, suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: provider.Namespace, Name: pki.DriverName(provider.Name) + suffix}
}

// Sync makes what a Provider's driver needs, or removes it, and returns status.runtime.
func (r *Runner) Sync(ctx context.Context, provider *api.Provider) (*api.ProviderRuntimeStatus, error) {
	if !r.Runs(ctx, provider) {
		if err := r.Remove(ctx, provider); err != nil {
			return provider.Status.Runtime, err
		}
		return nil, nil
	}
	deployment, service := &appsv1.Deployment{ObjectMeta: metaOf(provider, "")}, &corev1.Service{ObjectMeta: metaOf(provider, "")}
	err := r.provide(ctx, provider, deployment, service)
	report := &api.ProviderRuntimeStatus{
		Mode: api.ProviderRuntimeModeRemote, ServiceRef: &corev1.LocalObjectReference{Name: service.Name},
		ReadyReplicas: deployment.Status.ReadyReplicas, AvailableReplicas: deployment.Status.AvailableReplicas,
	}
	if service.Spec.ClusterIP != "" {
		// An address works where the manager has no DNS.
		report.Endpoint = net.JoinHostPort(service.Spec.ClusterIP, fmt.Sprint(portOf(provider)))
	}
	if report.Phase, report.Message = phaseOf(provider, deployment); err != nil {
		report.Phase, report.Message = api.ProviderRuntimePhaseFailed, status.Of(err).Message
	}
	return report, err
}

func (r *Runner) provide(ctx context.Context, provider *api.Provider, deployment *appsv1.Deployment, service *corev1.Service) error {
	if ref := provider.Spec.CredentialSecretRef; ref != nil && cmp.Or(ref.Namespace, provider.Namespace) != provider.Namespace {
		return status.Stalled(api.ReasonUnsupported, "spec.credentialSecretRef.namespace: a Pod mounts only the Secrets of its own namespace")
	}
	if err := r.certify(ctx, provider); err != nil {
		return err
	}
	spec, _ := r.deployment(provider)
	if err := r.mountStages(ctx, provider, &spec.Template.Spec); err != nil {
		return err
	}
	return cmp.Or(r.keep(ctx, provider, service, func() error {
		service.Spec.Selector, service.Spec.Ports = spec.Selector.MatchLabels, servicePorts(provider)
		return nil
	}), r.keep(ctx, provider, deployment, func() error {
		// The API server's defaults, and the note of a `kubectl rollout restart`, are no reason to write.
		if digest := digestOf(spec); deployment.Annotations[digestNote] != digest {
			deployment.Spec = spec
			memo.Set(deployment, digestNote, digest)
		}
		return nil
	}))
}

// keep writes obj if edit changes it.
func (r *Runner) keep(ctx context.Context, provider *api.Provider, obj client.Object, edit func() error) error {
	_, err := controllerutil.CreateOrUpdate(ctx, r.Live, obj, func() error {
		if obj.GetUID() == "" {
			obj.SetLabels(map[string]string{Label: pki.DriverName(provider.Name)})
			memo.Set(obj, providerNote, provider.Name)
		} else if ProviderOf(obj).Name != provider.Name {
			kind, _ := r.Live.GroupVersionKindFor(obj)
			return fmt.Errorf("the %s %s is someone else's; delete it, or give the Provider another name", kind.Kind, obj.GetName())
		}
		return edit()
	})
	return err
}

// Remove deletes what Sync has made, if the Provider's status says that there is any, or it is deleted before it has one.
func (r *Runner) Remove(ctx context.Context, provider *api.Provider) (all error) {
	if r.Image == "" || provider.Status.Runtime == nil && (provider.Spec.Runtime == nil || provider.DeletionTimestamp.IsZero()) {
		return nil
	}
	for _, obj := range []client.Object{
		&appsv1.Deployment{ObjectMeta: metaOf(provider, "")}, &corev1.Service{ObjectMeta: metaOf(provider, "")},
		&corev1.Secret{ObjectMeta: metaOf(provider, leafSuffix)}, &corev1.Secret{ObjectMeta: metaOf(provider, authoritySuffix)},
	} {
		err := r.Live.Get(ctx, client.ObjectKeyFromObject(obj), obj)
		if err == nil && ProviderOf(obj).Name == provider.Name {
			err = r.Live.Delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID())})
		}
		all = errors.Join(all, client.IgnoreNotFound(err))
	}
	return all
}

func phaseOf(provider *api.Provider, d *appsv1.Deployment) (api.ProviderRuntimePhase, string) {
	count := fmt.Sprintf("%d of %d Pods are ready", d.Status.ReadyReplicas, *cmp.Or(d.Spec.Replicas, new(int32(1))))
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue || c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse {
			return api.ProviderRuntimePhaseFailed, fmt.Sprintf("%s: %.900s", count, c.Message)
		}
	}
	switch {
	case !provider.DeletionTimestamp.IsZero():
		return api.ProviderRuntimePhaseStopping, count + ", and stay until the Provider's VMs have gone"
	case d.Status.ReadyReplicas > 0:
		return api.ProviderRuntimePhaseRunning, count
	case d.Status.Replicas > 0:
		return api.ProviderRuntimePhaseStarting, count
	}
	return api.ProviderRuntimePhasePending, count
}
