package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	clonev1 "kubevirt.io/api/clone/v1beta1"
	kv "kubevirt.io/api/core/v1"
	exportv1 "kubevirt.io/api/export/v1"
	snapshotv1 "kubevirt.io/api/snapshot/v1beta1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	uploadv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/upload/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/kubeconfig"
	"github.com/drover-vm/drover/internal/urlguard"
)

// errStale is for a write that the cache was too old for.
var errStale = driver.Errorf(driver.ErrBusy, "someone else keeps changing the VM")

// cluster is the way to KubeVirt's.
type cluster struct {
	config          driver.Config
	host, namespace string
	http            *http.Client
	client          client.WithWatch
	throttle        *driver.Throttle
}

// locate returns the cluster that a Provider means, and the namespace in it.
func locate(config driver.Config, own *rest.Config) (*rest.Config, string, error) {
	const field = "spec.credentialSecretRef: "
	data, given := config.Login[kubeconfig.Key]
	switch {
	case given:
		remote, err := kubeconfig.Load(data, urlguard.Guard{Loopback: config.HostAccess})
		if err != nil {
			return nil, "", driver.Errorf(driver.ErrInvalid, field+"%w", err)
		}
		return remote, cmp.Or(config.KubeVirt.Namespace, kubeconfig.Namespace(data), "default"), nil
	case config.Login != nil || own == nil:
		return nil, "", driver.Errorf(driver.ErrInvalid, field+"name a Secret with the key %s", kubeconfig.Key)
	case !config.HostAccess:
		return nil, "", driver.Errorf(driver.ErrInvalid, field+"only a Provider in the home namespace acts with Drover's own rights; name a Secret with the key %s", kubeconfig.Key)
	}
	return rest.CopyConfig(own), cmp.Or(config.KubeVirt.Namespace, config.Namespace), nil
}

// connect asks nothing, so it knows the kinds by itself.
func connect(config driver.Config, own *rest.Config) (*cluster, error) {
	way, namespace, err := locate(config, own)
	if err != nil {
		return nil, err
	}
	config.Connections = cmp.Or(config.Connections, driver.DefaultConnections)
	c, scheme, mapper := &cluster{config: config, host: way.Host, namespace: namespace, throttle: driver.NewThrottle(config.Connections)}, runtime.NewScheme(), meta.NewDefaultRESTMapper(nil)
	err = errors.Join(corev1.AddToScheme(scheme), storagev1.AddToScheme(scheme), kv.AddToScheme(scheme), snapshotv1.AddToScheme(scheme), clonev1.AddToScheme(scheme),
		cdi.AddToScheme(scheme), uploadv1.AddToScheme(scheme), exportv1.AddToScheme(scheme))
	for scope, objects := range map[meta.RESTScope][]client.Object{
		meta.RESTScopeRoot: {&corev1.Node{}, &storagev1.StorageClass{}, &cdi.CDIConfig{}},
		meta.RESTScopeNamespace: {
			&corev1.Secret{}, &corev1.PersistentVolumeClaim{}, &cdi.DataVolume{}, &uploadv1.UploadTokenRequest{}, &kv.VirtualMachine{}, &kv.VirtualMachineInstance{},
			&snapshotv1.VirtualMachineSnapshot{}, &snapshotv1.VirtualMachineRestore{}, &clonev1.VirtualMachineClone{}, &exportv1.VirtualMachineExport{}, &kv.VirtualMachineInstanceMigration{},
		},
	} {
		for _, obj := range objects {
			kind, _ := apiutil.GVKForObject(obj, scheme)
			mapper.Add(kind, scope)
		}
	}
	way.Wrap(func(next http.RoundTripper) http.RoundTripper { return once{next} })
	if way.QPS, way.WarningHandler = -1, (rest.NoWarnings{}); err == nil {
		c.http, err = rest.HTTPClientFor(way)
	}
	if err == nil {
		c.client, err = client.NewWithWatch(way, client.Options{Scheme: scheme, Mapper: mapper, HTTPClient: c.http, FieldValidation: "Strict"})
	}
	return c, err
}

// once keeps client-go from trying a broken connection again, which it would do for ten seconds, or hide in a watch.
type once struct{ http.RoundTripper }

func (o once) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := o.RoundTripper.RoundTrip(r)
	if utilnet.IsConnectionReset(err) || utilnet.IsProbableEOF(err) {
		err = errors.New("it has hung up")
	}
	return response, err
}

// WrappedRoundTripper lets idle connections be closed.
func (o once) WrappedRoundTripper() http.RoundTripper { return o.RoundTripper }

// call makes one request within the Provider's limits.
func (c *cluster) call(ctx context.Context, request func(context.Context) error) error {
	done, err := c.throttle.Admit(ctx)
	if err != nil {
		return err
	}
	defer done()
	ctx, cancel := context.WithTimeout(ctx, c.config.Connections.Timeout)
	defer cancel()
	return c.explain(request(ctx))
}

// explain gives an error its kind. One for an object that is not there has none, and can still be told.
func (c *cluster) explain(err error) error {
	var status apierrors.APIStatus
	switch {
	case err == nil, apierrors.IsNotFound(err):
		return err
	case !errors.As(err, &status):
		return driver.Unreachable(c.host, urlguard.Cause(err))
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return errStale
	}
	kind, said := driver.ErrUnavailable, status.Status().Message
	switch {
	case strings.Contains(said, "exceeded quota"):
		kind = driver.ErrExhausted
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err) && strings.Contains(said, " cannot "):
		kind = driver.ErrUnauthorized
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		kind = driver.ErrUnsupported
	}
	return driver.Errorf(kind, "KubeVirt's cluster says: %.1000s", said)
}

func (c *cluster) read(ctx context.Context, namespace, name string, obj client.Object) error {
	return c.call(ctx, func(ctx context.Context) error {
		return c.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, obj)
	})
}

func (c *cluster) list(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	return c.call(ctx, func(ctx context.Context) error { return c.client.List(ctx, list, options...) })
}

// subresource is the address of one that KubeVirt's own API server has.
func (c *cluster) subresource(plural, name, verb string) string {
	return strings.Join([]string{strings.TrimSuffix(c.host, "/"), "apis/subresources.kubevirt.io/v1/namespaces", c.namespace, plural, name, verb}, "/")
}

// These three return once the cache shows what they have done.

func (d *Driver) create(ctx context.Context, obj client.Object) error {
	obj.SetNamespace(d.namespace)
	err := d.call(ctx, func(ctx context.Context) error { return d.client.Create(ctx, obj) })
	if apierrors.IsNotFound(err) {
		return driver.Errorf(driver.ErrUnavailable, "KubeVirt's cluster says: %v", err)
	} else if err != nil {
		return err
	}
	return d.caughtUp(ctx, obj)
}

// patch fails if the object is no longer as it was read, its mark included.
func (d *Driver) patch(ctx context.Context, old, next client.Object) error {
	err := d.call(ctx, func(ctx context.Context) error {
		return d.client.Patch(ctx, next, client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{}))
	})
	if apierrors.IsNotFound(err) {
		return errStale
	} else if err != nil {
		return err
	}
	return d.caughtUp(ctx, next)
}

// remove never takes a later object of the same name.
func (d *Driver) remove(ctx context.Context, obj client.Object) error {
	err := d.call(ctx, func(ctx context.Context) error {
		return d.client.Delete(ctx, obj.DeepCopyObject().(client.Object), client.Preconditions{UID: new(obj.GetUID())}, client.PropagationPolicy("Background"))
	})
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	return d.await(ctx, obj.GetName()+" is being deleted", func() bool {
		now := d.objects[kindOf(obj)][obj.GetName()]
		return now == nil || now.GetUID() != obj.GetUID()
	})
}

// poll is for the kinds that are too rare to be watched.
func (d *Driver) poll(ctx context.Context, obj client.Object, done func() bool) error {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		if err := d.read(ctx, d.namespace, obj.GetName(), obj); apierrors.IsNotFound(err) {
			return driver.Errorf(driver.ErrBusy, "%s has been deleted", obj.GetName())
		} else if err != nil || done() {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// discard works after ctx has ended. What it fails to delete goes with its VM.
func (d *Driver) discard(ctx context.Context, obj client.Object) {
	obj.SetNamespace(d.namespace)
	_ = d.call(context.WithoutCancel(ctx), func(ctx context.Context) error { return d.client.Delete(ctx, obj) })
}

func (v *vm) asOwner() []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: kv.GroupVersion.String(), Kind: "VirtualMachine", Name: v.Name, UID: v.UID}}
}
