package machine

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// ImageSecrets returns the names of the Secrets that a VMImage refers to.
func ImageSecrets(image *api.VMImage) []string {
	auth := orZero(orZero(image.Spec.Source.HTTP).Authentication)
	return slices.DeleteFunc([]string{
		orZero(auth.BasicAuth).SecretRef.Name, orZero(auth.Bearer).SecretRef.Name, orZero(auth.ClientCert).SecretRef.Name,
		orZero(orZero(image.Spec.Source.Registry).PullSecretRef).Name,
	}, func(name string) bool { return name == "" })
}

// secret returns one value of a Secret.
func (b *imageBuilder) secret(path string, ref api.LocalObjectReference, key string) []byte {
	data, loaded := b.secrets[ref.Name]
	if loaded && len(data[key]) == 0 {
		b.refusals.add(Invalid, path, "the Secret %s has the keys %v; give it the key %s", ref.Name, slices.Sorted(maps.Keys(data)), key)
	}
	return data[key]
}

// line is secret without the line ending that echo or an editor leaves.
func (b *imageBuilder) line(path string, ref api.LocalObjectReference, key string) string {
	return strings.TrimRight(strings.TrimPrefix(string(b.secret(path, ref, key)), "\ufeff"), "\r\n")
}

func (b *imageBuilder) httpLogin(source *api.HTTPImageSource) {
	const at = "spec.source.http."
	login, auth := &driverv1.ImageLogin{Headers: map[string]string{}}, orZero(source.Authentication)
	b.Image.Login = login
	header := func(path, name, value string) {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			b.refusals.add(Invalid, path, "the header %.100q has a character that HTTP does not allow", name)
		}
		login.Headers[http.CanonicalHeaderKey(name)] = value
	}
	for _, name := range slices.Sorted(maps.Keys(source.Headers)) {
		header(at+"headers", name, source.Headers[name])
	}
	if basic, path := auth.BasicAuth, at+"authentication.basicAuth"; basic != nil {
		pair := b.line(path, basic.SecretRef, cmp.Or(basic.UsernameKey, "username")) + ":" + b.line(path, basic.SecretRef, cmp.Or(basic.PasswordKey, "password"))
		header(path, "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(pair)))
	}
	if bearer, path := auth.Bearer, at+"authentication.bearer"; bearer != nil {
		header(path, "Authorization", "Bearer "+b.line(path, bearer.SecretRef, cmp.Or(bearer.TokenKey, "token")))
	}
	if auth.BasicAuth != nil && auth.Bearer != nil {
		b.refusals.add(Invalid, at+"authentication", "give basicAuth or bearer, not both")
	}
	if cert, path := auth.ClientCert, at+"authentication.clientCert"; cert != nil {
		login.ClientCertificate = b.secret(path, cert.SecretRef, cmp.Or(cert.CertKey, "tls.crt"))
		login.ClientKey = b.secret(path, cert.SecretRef, cmp.Or(cert.KeyKey, "tls.key"))
		login.Ca = b.secrets[cert.SecretRef.Name]["ca.crt"]
	}
}

func (b *imageBuilder) registryLogin(ref *api.LocalObjectReference) {
	if ref != nil {
		b.Image.Login = &driverv1.ImageLogin{RegistryConfig: []byte(b.line("spec.source.registry.pullSecretRef", *ref, ".dockerconfigjson"))}
	}
}
