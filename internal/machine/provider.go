package machine

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Accelerators pairs the API's explicit accelerators with a driver's.
var Accelerators = map[api.Accelerator]driverv1.Accelerator{
	api.AcceleratorKVM:       driverv1.Accelerator_ACCELERATOR_KVM,
	api.AcceleratorEmulation: driverv1.Accelerator_ACCELERATOR_EMULATION,
}

// ProviderInputs is a Provider and the data of the Secrets that it names.
type ProviderInputs struct {
	Provider  *api.Provider
	Login, CA map[string][]byte
	Home      string
}

// Config returns what a Provider tells its driver.
func Config(in ProviderInputs) (driver.Config, Refusals) {
	provider, spec, r := in.Provider, &in.Provider.Spec, CheckProvider(in.Provider, in.Home)
	defaults := orZero(spec.Defaults)
	config := driver.Config{
		Namespace: provider.Namespace, Name: provider.Name, HostAccess: provider.Namespace == in.Home,
		Endpoint: spec.Endpoint, Login: in.Login, InsecureSkipVerify: spec.InsecureSkipVerify, Connections: connections(spec),
		Defaults: driver.Defaults{
			Datacenter: defaults.Datacenter, Cluster: defaults.Cluster, ResourcePool: defaults.ResourcePool, Folder: defaults.Folder,
			Datastore: defaults.Datastore, StoragePod: defaults.StoragePod, Network: defaults.Network,
		},
		Accelerator: Accelerators[spec.Accelerator], AllowedPaths: spec.AllowedPaths,
	}
	if spec.Type == api.ProviderTypeKubeVirt {
		config.KubeVirt = r.kubeVirt(orZero(spec.KubeVirt))
	}
	if spec.CABundleRef != nil {
		keys := slices.Sorted(maps.Keys(in.CA))
		if config.CA = in.CA["ca.crt"]; len(keys) == 1 {
			config.CA = in.CA[keys[0]]
		}
		if len(config.CA) == 0 {
			r.add(Invalid, "spec.caBundleRef", "the Secret %s has the keys %v; put the certificate under ca.crt", spec.CABundleRef.Name, keys)
		}
	}
	for _, d := range spec.HostDevices {
		pci := strings.ToLower(d.PCI)
		if strings.Count(pci, ":") == 1 {
			pci = "0000:" + pci
		}
		config.HostDevices = append(config.HostDevices, driver.HostDevice{
			Name: d.Name, PCI: pci, USB: strings.ToLower(d.USB), Disk: d.Disk, Resource: d.Resource, Namespaces: append([]string{provider.Namespace}, d.Namespaces...),
		})
	}
	return config, r
}

// Opening is what a driver in another process is told of its Provider. It leaves out what only a manager reads, so that
// neither an edit of that nor a new field there concerns the driver.
func Opening(provider *api.Provider, home string) (*driverv1.OpenRequest, error) {
	spec := provider.Spec
	spec.Runtime, spec.Remote, spec.CredentialSecretRef, spec.CABundleRef = nil, nil, nil, nil
	spec.HealthCheck, spec.AllowedNamespaces, spec.AllHosts, spec.Hosts, spec.SandboxNetworkRef = nil, nil, nil, nil, nil
	text, err := json.Marshal(spec)
	return &driverv1.OpenRequest{Namespace: provider.Namespace, Name: provider.Name, AtHome: provider.Namespace == home, Spec: text}, err
}

// Opened is the other end of Opening, with the data of the Secrets that the driver has been given.
func Opened(request *driverv1.OpenRequest, login, ca map[string][]byte) (api.ProviderType, driver.Config, error) {
	in := ProviderInputs{Provider: &api.Provider{}, Login: login, CA: ca}
	in.Provider.Namespace, in.Provider.Name = request.GetNamespace(), request.GetName()
	// They become the name of a directory.
	if faults := append(validation.IsDNS1123Label(request.GetNamespace()), validation.IsDNS1123Subdomain(request.GetName())...); len(faults) > 0 {
		return "", driver.Config{}, driver.Errorf(driver.ErrInvalid, "the Provider's name: %s", faults[0])
	}
	decoder := json.NewDecoder(bytes.NewReader(request.GetSpec()))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&in.Provider.Spec); err != nil {
		return "", driver.Config{}, driver.Errorf(driver.ErrUnavailable, "the driver is too old for the Provider's spec (%v); upgrade it", err)
	}
	if request.GetAtHome() {
		in.Home = request.GetNamespace()
	}
	if ca != nil {
		in.Provider.Spec.CABundleRef = &api.LocalObjectReference{Name: "of the driver"}
	}
	config, refusals := Config(in)
	if len(refusals) > 0 {
		return "", config, driver.Errorf(driver.ErrInvalid, "%s", refusals.Error())
	}
	return in.Provider.Spec.Type, config, nil
}

// CheckProvider returns what is wrong with a Provider, whatever its Secrets hold.
func CheckProvider(provider *api.Provider, home string) (r Refusals) {
	spec := &provider.Spec
	if u, err := url.Parse(spec.Endpoint); err != nil {
		r.add(Invalid, "spec.endpoint", "it is not a URL")
	} else if _, has := u.User.Password(); has {
		r.add(Invalid, "spec.endpoint", "it holds a password, which all who may list Providers can read; move that to a Secret, and name it in spec.credentialSecretRef")
	}
	if spec.SandboxNetworkRef != nil && provider.Namespace != home {
		r.add(Unsupported, "spec.sandboxNetworkRef", "it holds for the sandboxes of all namespaces, so only a Provider in %s may set it", home)
	}
	if !spec.Type.RunsOnItsHost() {
		return r
	}
	if provider.Namespace != home {
		r.add(Unsupported, "spec.type", "a %s Provider acts on the manager's own host, so it must be in the namespace %s", spec.Type, home)
	}
	if spec.Endpoint != "" {
		r.add(Unsupported, "spec.endpoint", "a %s Provider acts on the host of its driver; for another, run: drover provider enrol", spec.Type)
	}
	return r
}

// ProviderHints returns the fields of a Provider that its driver does without.
func ProviderHints(spec *api.ProviderSpec) (hints Refusals) {
	hint := func(set bool, path, message string) {
		if set {
			hints.add(Unsupported, path, "%s", message)
		}
	}
	const noConnection, vSphereOnly = "this Provider connects to nothing", "only vSphere has such a thing"
	local, vSphere, defaults := spec.Type.RunsOnItsHost(), spec.Type == api.ProviderTypeVSphere, orZero(spec.Defaults)
	proxmox, kubeVirt := spec.Type == api.ProviderTypeProxmox, spec.Type == api.ProviderTypeKubeVirt
	const onItsHost = "an enrolled host has its own; see drover provider serve --help"
	hint(!local && spec.Remote != nil && spec.CredentialSecretRef != nil, "spec.credentialSecretRef", onItsHost)
	hint(!local && spec.Remote != nil && spec.CABundleRef != nil, "spec.caBundleRef", onItsHost)
	hint(local && spec.CredentialSecretRef != nil, "spec.credentialSecretRef", noConnection)
	hint(local && spec.CABundleRef != nil, "spec.caBundleRef", noConnection)
	hint(local && spec.InsecureSkipVerify, "spec.insecureSkipVerify", noConnection)
	hint(local && spec.RateLimit != nil, "spec.rateLimit", noConnection)
	hint(local && spec.ConnectionPooling != nil, "spec.connectionPooling", noConnection)
	hint(local && departs(defaults.Datastore, "default"), "spec.defaults.datastore", "this Provider has one, default")
	hint(local && departs(defaults.Network, "default"), "spec.defaults.network", "this Provider has one, default")
	hint(!vSphere && defaults.Datacenter != "", "spec.defaults.datacenter", vSphereOnly)
	hint(!vSphere && defaults.Cluster != "", "spec.defaults.cluster", vSphereOnly)
	hint(!vSphere && !proxmox && defaults.ResourcePool != "", "spec.defaults.resourcePool", "only vSphere and Proxmox VE have pools")
	hint(!vSphere && defaults.Folder != "", "spec.defaults.folder", vSphereOnly)
	hint(!vSphere && defaults.StoragePod != "", "spec.defaults.storagePod", vSphereOnly)
	const pooled = "one connection carries all requests to KubeVirt's cluster"
	hint((vSphere || proxmox || kubeVirt || spec.Type == api.ProviderTypeFirecracker) && departs(spec.Accelerator, api.AcceleratorAuto), "spec.accelerator", "this hypervisor offers no choice")
	hint((vSphere || proxmox || kubeVirt) && len(spec.AllowedPaths) > 0, "spec.allowedPaths", "no field names a file on this hypervisor's hosts")
	hint(kubeVirt && spec.Endpoint != "", "spec.endpoint", "the kubeconfig says where KubeVirt's cluster is")
	hint(kubeVirt && departs(orZero(orZero(spec.ConnectionPooling).MaxIdleConnections), int32(driver.DefaultConnections.MaxIdle)), "spec.connectionPooling.maxIdleConnections", pooled)
	hint(kubeVirt && connections(spec).IdleTimeout != driver.DefaultConnections.IdleTimeout, "spec.connectionPooling.idleTimeout", pooled)
	return hints
}

func connections(spec *api.ProviderSpec) driver.Connections {
	c, pooling := driver.DefaultConnections, orZero(spec.ConnectionPooling)
	c.Max, c.MaxIdle = countOr(pooling.MaxConnections, c.Max), countOr(pooling.MaxIdleConnections, c.MaxIdle)
	c.Timeout, c.IdleTimeout = durationOr(pooling.ConnectionTimeout, c.Timeout), durationOr(pooling.IdleTimeout, c.IdleTimeout)
	if limit := spec.RateLimit; limit != nil {
		c.QPS, c.Burst = countOr(limit.QPS, 10), countOr(limit.Burst, 20)
	}
	return c
}

// Probe is a Provider's healthCheck, with every default filled in.
type Probe struct {
	// Without Repeat, the first success is the last probe.
	Repeat              bool
	Interval, Timeout   time.Duration
	Failures, Successes int
}

// minProbeInterval keeps a slip of the unit from flooding a hypervisor.
const minProbeInterval = 100 * time.Millisecond

// ProbeOf returns how a Provider's hypervisor is probed.
func ProbeOf(spec *api.ProviderSpec) Probe {
	check := orZero(spec.HealthCheck)
	return Probe{
		Repeat:   check.Enabled == nil || *check.Enabled,
		Interval: max(durationOr(check.Interval, 30*time.Second), minProbeInterval), Timeout: durationOr(check.Timeout, 10*time.Second),
		Failures: countOr(check.FailureThreshold, 3), Successes: countOr(check.SuccessThreshold, 1),
	}
}

func countOr(given *int32, byDefault int) int { return cmp.Or(int(orZero(given)), byDefault) }

func durationOr(given *metav1.Duration, byDefault time.Duration) time.Duration {
	return cmp.Or(orZero(given).Duration, byDefault)
}
