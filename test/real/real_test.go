//go:build real

// Package real_test runs the conformance suite on a hypervisor that someone names.
package real_test

import (
	"cmp"
	"flag"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	"github.com/drover-vm/drover/internal/hypervisors"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/manifest"
	"github.com/drover-vm/drover/test/check"
)

var (
	file      = flag.String("provider", "", "file with a Provider and its Secrets")
	simulated = flag.Bool("simulated", false, "its guests run no programs")
)

func read(t *testing.T) (in machine.ProviderInputs) {
	f := check.Must(os.Open(*file))(t)
	defer f.Close()
	secrets := map[string]map[string][]byte{}
	for _, obj := range check.Must(manifest.Parse(f))(t) {
		var secret corev1.Secret
		switch obj.GetKind() {
		case "Provider":
			in.Provider = &api.Provider{}
			check.OK(t, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, in.Provider))
		case "Secret":
			check.OK(t, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &secret))
			if secrets[secret.Name] = secret.Data; secret.Data == nil {
				secrets[secret.Name] = map[string][]byte{}
			}
			for key, value := range secret.StringData {
				secrets[secret.Name][key] = []byte(value)
			}
		}
	}
	check.That(t, in.Provider != nil, "%s has no Provider", *file)
	if ref := in.Provider.Spec.CredentialSecretRef; ref != nil {
		in.Login = secrets[ref.Name]
	}
	if ref := in.Provider.Spec.CABundleRef; ref != nil {
		in.CA = secrets[ref.Name]
	}
	// Under a name of its own, it removes no image of a Provider that is in use.
	in.Home, in.Provider.Namespace, in.Provider.Name = "a", "a", "drover-conformance"
	return in
}

func TestConformance(t *testing.T) {
	in := read(t)
	config, refusals := machine.Config(in)
	check.OK(t, refusals.Err())
	opener := hypervisors.Openers(datadir.Dir(t.TempDir()), true, nil)[in.Provider.Spec.Type]
	check.That(t, opener != nil, "no driver reaches a hypervisor of the type %q", in.Provider.Spec.Type)
	drivertest.RunDirect(t, func(t *testing.T) drivertest.Hypervisor {
		open := func() driver.Driver { return check.Must(opener(t.Context(), config))(t) }
		check.OK(t, drivertest.Unused(t.Context(), open()))
		h := drivertest.Hypervisor{Open: open, SimulatedGuest: *simulated, Remote: true}
		if in.Provider.Spec.Type == api.ProviderTypeProxmox {
			h.Network = cmp.Or(config.Defaults.Network, "vmbr0")
		}
		return h
	})
}
