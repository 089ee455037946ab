package refs

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Resolver follows references, within the walls between namespaces.
type Resolver struct {
	Reader client.Reader
	// Home is the namespace whose Providers, classes and images are open to all.
	Home string
}

// Get reads an object, and turns its absence into a wait that names it.
func (r Resolver) Get(ctx context.Context, kind string, key client.ObjectKey, obj client.Object) error {
	err := r.Reader.Get(ctx, key, obj)
	if !apierrors.IsNotFound(err) {
		return err
	}
	fix := "create it, or name another"
	atHome := client.ObjectKey{Namespace: r.Home, Name: key.Name}
	if _, secret := obj.(*corev1.Secret); !secret && key != atHome && r.Reader.Get(ctx, atHome, obj) == nil {
		fix = fmt.Sprintf("create it, or add `namespace: %s` to the reference to use the one there", r.Home)
	}
	return status.Waiting("waiting for the %s %s, which does not exist; %s", kind, key, fix)
}

// Shared reads a class or an image for a user in the namespace from.
func (r Resolver) Shared(ctx context.Context, kind string, ref *api.ObjectRef, from string, obj client.Object) error {
	key := Key(ref, from)
	if err := r.Get(ctx, kind, key, obj); err != nil || key.Namespace == r.Home {
		return err
	}
	return Granted(kind, obj, from)
}

// Granted returns nil if an object is in the namespace from, or lets that use it.
func Granted(kind string, obj client.Object, from string) error {
	if obj.GetNamespace() == from || allows(obj, from) {
		return nil
	}
	return status.Stalled(api.ReasonForbidden, "the %s %s is in another namespace; to allow its use, give it the annotation `%s: %s`",
		kind, client.ObjectKeyFromObject(obj), api.AnnotationAllowedNamespaces, from)
}

func allows(obj client.Object, from string) bool {
	return slices.ContainsFunc(strings.Split(obj.GetAnnotations()[api.AnnotationAllowedNamespaces], ","), func(granted string) bool {
		return strings.TrimSpace(granted) == from || strings.TrimSpace(granted) == "*"
	})
}

// MayCreate returns nil if an object in the namespace from may make one in the namespace in.
func (r Resolver) MayCreate(ctx context.Context, in, from string) error {
	if in == from {
		return nil
	}
	var namespace corev1.Namespace
	if err := r.Reader.Get(ctx, client.ObjectKey{Name: in}, &namespace); client.IgnoreNotFound(err) != nil || allows(&namespace, from) {
		return err
	}
	return status.Stalled(api.ReasonForbidden, "to have a VM made in the namespace %s, it must exist and have the annotation `%s: %s`",
		in, api.AnnotationAllowedNamespaces, from)
}

// MaySupply refuses a pool that would act on Nodes with Drover's own credentials from outside the home namespace.
func (r Resolver) MaySupply(pool *api.NodePool, from string) error {
	if pool == nil || pool.KubeconfigSecretRef != nil || from == r.Home {
		return nil
	}
	return status.Stalled(api.ReasonForbidden,
		"spec.nodePool: only a pool in the namespace %s may supply this cluster with Drover's credentials; give this one a kubeconfigSecretRef", r.Home)
}

// Secrets returns the data of these, by name.
func (r Resolver) Secrets(ctx context.Context, namespace string, names []string) (map[string]map[string][]byte, error) {
	all := map[string]map[string][]byte{}
	var errs []error
	for _, name := range names {
		var secret corev1.Secret
		errs = append(errs, r.Get(ctx, "Secret", client.ObjectKey{Namespace: namespace, Name: name}, &secret))
		all[name] = secret.Data
	}
	return all, status.All(errs...)
}

// MayUse returns nil if a Provider serves the namespace from.
func (r Resolver) MayUse(ctx context.Context, provider *api.Provider, from string) error {
	if provider.Namespace == from || provider.Spec.AllowedNamespaces == nil && provider.Namespace == r.Home {
		return nil
	}
	key := client.ObjectKeyFromObject(provider)
	selector, err := metav1.LabelSelectorAsSelector(provider.Spec.AllowedNamespaces)
	if err != nil {
		return status.Stalled(api.ReasonForbidden, "spec.allowedNamespaces of the Provider %s is wrong: %v", key, err)
	}
	var namespace corev1.Namespace
	if err := r.Reader.Get(ctx, client.ObjectKey{Name: from}, &namespace); err != nil {
		return err
	}
	if selector.Matches(labels.Set(namespace.Labels)) {
		return nil
	}
	return status.Stalled(api.ReasonForbidden,
		"the Provider %s does not serve this namespace; to allow it, give the Provider `allowedNamespaces: {matchLabels: {%s: %s}}`",
		key, corev1.LabelMetadataName, from)
}

// Providers returns those that the namespace from can be given without naming one: its own, then those at home that
// serve it, each by name.
func (r Resolver) Providers(ctx context.Context, from string) ([]*api.Provider, error) {
	var providers []*api.Provider
	for _, namespace := range slices.Compact([]string{from, r.Home}) {
		var list api.ProviderList
		if err := r.Reader.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return nil, err
		}
		slices.SortFunc(list.Items, func(a, b api.Provider) int { return cmp.Compare(a.Name, b.Name) })
		for i := range list.Items {
			if err := r.MayUse(ctx, &list.Items[i], from); err == nil {
				providers = append(providers, &list.Items[i])
			} else if !status.Of(err).Stalled {
				return nil, err
			}
		}
	}
	return providers, nil
}

// Nearby says whether Providers may have a Provider for an object's namespace, so that a tenant's wakes no other tenant's objects.
func (r Resolver) Nearby(obj, provider client.Object) bool {
	return provider.GetNamespace() == obj.GetNamespace() || provider.GetNamespace() == r.Home
}

// GuestLogin reads a VM's guestSecretRef; it is nil if there is none.
func (r Resolver) GuestLogin(ctx context.Context, vm *api.VirtualMachine) (*driverv1.GuestLogin, error) {
	ref := vm.Spec.GuestSecretRef
	if ref == nil {
		return nil, nil
	}
	var secret corev1.Secret
	if err := r.Get(ctx, "Secret", client.ObjectKey{Namespace: vm.Namespace, Name: ref.Name}, &secret); err != nil {
		return nil, err
	}
	login := &driverv1.GuestLogin{Username: driver.Secret(secret.Data).Word("username"), Password: string(secret.Data["password"])}
	if login.GetUsername() == "" || !utf8.ValidString(login.GetUsername()+login.GetPassword()) {
		return nil, driver.Errorf(driver.ErrInvalid, "spec.guestSecretRef: the Secret %s needs the keys username and password, in UTF-8", ref.Name)
	}
	return login, nil
}

// Claimants returns the objects that are for an existing VM on a Provider's hypervisor, through whichever Provider, and
// may have it. They must not be changed.
func (r Resolver) Claimants(ctx context.Context, provider *api.Provider) (claimants []*api.VirtualMachine, _ error) {
	var (
		providers api.ProviderList
		vms       api.VirtualMachineList
	)
	if err := cmp.Or(r.Reader.List(ctx, &providers, client.UnsafeDisableDeepCopy), r.Reader.List(ctx, &vms, client.UnsafeDisableDeepCopy)); err != nil {
		return nil, err
	}
	same := map[client.ObjectKey]*api.Provider{}
	for i, other := range providers.Items {
		if other.Spec.Type == provider.Spec.Type && other.Spec.Endpoint == provider.Spec.Endpoint && sameHost(&other, provider) {
			same[client.ObjectKeyFromObject(&other)] = &providers.Items[i]
		}
	}
	for i := range vms.Items {
		vm := &vms.Items[i]
		if id := adoption.ClaimOf(vm); id != "" && vm.Spec.ProviderRef != nil {
			if via := same[Key(vm.Spec.ProviderRef, vm.Namespace)]; via != nil && adoption.MayClaim(vm, via, r.Home, id) {
				claimants = append(claimants, vm)
			}
		}
	}
	return claimants, nil
}

// sameHost is false if one endpoint may mean different hypervisors to the two Providers' drivers.
func sameHost(a, b *api.Provider) bool {
	endpoint, err := url.Parse(a.Spec.Endpoint)
	none := &api.ProviderRemote{}
	return err == nil && endpoint.Host != "" || cmp.Or(a.Spec.Remote, none).Address == cmp.Or(b.Spec.Remote, none).Address
}
