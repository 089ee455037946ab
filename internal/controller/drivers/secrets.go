package drivers

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
)

// SecretsOf returns the keys of the Secrets that a Provider's driver reads.
func SecretsOf(provider *api.Provider) (keys []client.ObjectKey) {
	for _, key := range []client.ObjectKey{loginOf(provider), authorityOf(provider), enrolmentOf(provider)} {
		if key.Name != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

// logsIn says that a Provider's login comes from Secrets.
func logsIn(provider *api.Provider) bool {
	return !provider.Spec.Type.RunsOnItsHost() && provider.Spec.Remote == nil
}

func enrolmentOf(provider *api.Provider) (key client.ObjectKey) {
	if remote := provider.Spec.Remote; remote != nil {
		key = client.ObjectKey{Namespace: provider.Namespace, Name: remote.SecretRef.Name}
	}
	return key
}

func loginOf(provider *api.Provider) (key client.ObjectKey) {
	if ref := provider.Spec.CredentialSecretRef; ref != nil && logsIn(provider) {
		key = refs.Key(ref, provider.Namespace)
	}
	return key
}

func authorityOf(provider *api.Provider) (key client.ObjectKey) {
	if ref := provider.Spec.CABundleRef; ref != nil && logsIn(provider) {
		key = client.ObjectKey{Namespace: provider.Namespace, Name: ref.Name}
	}
	return key
}

// SecretMetadata returns an empty object that a cache fills without a Secret's data.
func SecretMetadata() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
}

// CachedSecrets leaves the kinds of Secret that are nobody's login out of the cache, and of the others keeps what says
// that they have changed and who may use them. An annotation of kubectl's can hold all of a Secret's data.
func CachedSecrets() cache.ByObject {
	var others []fields.Selector
	for _, kind := range []corev1.SecretType{"helm.sh/release.v1", corev1.SecretTypeServiceAccountToken, corev1.SecretTypeBootstrapToken} {
		others = append(others, fields.OneTermNotEqualSelector("type", string(kind)))
	}
	return cache.ByObject{Field: fields.AndSelectors(others...), Transform: func(obj any) (any, error) {
		if secret, is := obj.(*metav1.PartialObjectMetadata); is {
			grant := secret.Annotations[api.AnnotationAllowedNamespaces]
			secret.Annotations, secret.Labels, secret.ManagedFields, secret.OwnerReferences = nil, nil, nil, nil
			memo.Set(secret, api.AnnotationAllowedNamespaces, grant)
		}
		return obj, nil
	}}
}

// secretVersions asks only the cache, so that a reconcile costs no request. retiring says why the Provider should be
// given nothing new, if that is so.
func (p *Pool) secretVersions(ctx context.Context, provider *api.Provider) (versions string, retiring, _ error) {
	if !provider.DeletionTimestamp.IsZero() {
		retiring = status.Waiting("the Provider %s is being deleted; name another", client.ObjectKeyFromObject(provider))
	}
	for _, key := range SecretsOf(provider) {
		secret := SecretMetadata()
		if err := p.options.Cache.Get(ctx, key, secret); client.IgnoreNotFound(err) != nil {
			return "", nil, err
		} else if err != nil {
			return "", nil, status.Waiting("waiting for the Secret %s, which does not exist; create it, or name another", key)
		}
		if err := refs.Granted("Secret", secret, provider.Namespace); err != nil {
			return "", nil, err
		}
		if versions += fmt.Sprint(secret.UID, "/", secret.ResourceVersion, " "); !secret.DeletionTimestamp.IsZero() && retiring == nil {
			retiring = status.Waiting("the Secret %s of the Provider %s is being deleted, and stays only for the VMs that are there; give the Provider another",
				key, provider.Name)
		}
	}
	return versions, retiring, nil
}

func (p *Pool) config(ctx context.Context, provider *api.Provider) (driver.Config, error) {
	var errs []error
	read := func(key client.ObjectKey) map[string][]byte {
		var secret corev1.Secret
		if key.Name != "" {
			errs = append(errs, p.options.Resolver.Get(ctx, "Secret", key, &secret))
		}
		return secret.Data
	}
	config, refusals := machine.Config(machine.ProviderInputs{
		Provider: provider, Login: read(loginOf(provider)), CA: read(authorityOf(provider)), Home: p.options.Resolver.Home,
	})
	return config, cmp.Or(status.All(errs...), curable(provider, refusals))
}
