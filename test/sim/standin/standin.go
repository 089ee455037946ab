// Package standin plays KubeVirt and CDI on a real API server: it installs their CRDs, makes their changes of status,
// and serves their subresources. Disks keep what was uploaded, and no guest runs. It shares no code with the driver.
package standin

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	clonev1 "kubevirt.io/api/clone/v1beta1"
	kv "kubevirt.io/api/core/v1"
	exportv1 "kubevirt.io/api/export/v1"
	snapshotv1 "kubevirt.io/api/snapshot/v1beta1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/test/sim/platter"
)

// The storage classes. The first is the default; the second lets no volume grow, takes no snapshot, and is in one zone.
const (
	Standard = "standard"
	Plain    = "plain"
)

// KubeVirt is safe for parallel use.
type KubeVirt struct {
	// Client is the administrator's.
	Client client.Client
	// Address is that of the front, which stands for the API server and for CDI's upload proxy.
	Address string

	front    *httptest.Server
	ca       []byte
	ctx      context.Context
	end      context.CancelFunc
	work     sync.WaitGroup
	platters platter.Store
	// served has the platter.Disk of each exported volume, by the path of its URL.
	served sync.Map

	// mu is held for each pass.
	mu sync.Mutex
	// saved is what each snapshot holds.
	saved      map[types.UID]content
	violations map[string]bool
	serial     int
	// tokens are the Secrets of exports.
	tokens []*corev1.Secret

	requests atomic.Int64
}

// Start needs an administrator's config. crds is a folder with KubeVirt's and CDI's own, or empty; those that it lacks
// are made from their Go types.
func Start(config *rest.Config, crds string) (_ *KubeVirt, err error) {
	k, scheme := &KubeVirt{saved: map[types.UID]content{}, violations: map[string]bool{}}, runtime.NewScheme()
	k.ctx, k.end = context.WithCancel(context.Background())
	err = errors.Join(corev1.AddToScheme(scheme), storagev1.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme), kv.AddToScheme(scheme),
		snapshotv1.AddToScheme(scheme), clonev1.AddToScheme(scheme), exportv1.AddToScheme(scheme), cdi.AddToScheme(scheme))
	if err == nil {
		k.Client, err = client.New(config, client.Options{Scheme: scheme})
	}
	for _, step := range []func() error{
		func() (err error) { k.platters, err = platter.New(); return err },
		func() error { return k.install(crds) }, func() error { return k.serve(config) }, k.furnish, func() error { return k.follow(config, scheme) },
	} {
		if err == nil {
			err = step()
		}
	}
	return k, err
}

// Close leaves the objects.
func (k *KubeVirt) Close() {
	k.end()
	k.front.CloseClientConnections()
	k.front.Close()
	k.work.Wait()
	k.platters.Remove()
}

func (k *KubeVirt) furnish() error {
	objects := []client.Object{
		&storagev1.StorageClass{
			ObjectMeta:  metav1.ObjectMeta{Name: Standard, Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
			Provisioner: "sim.test", AllowVolumeExpansion: new(true),
		},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: Plain}, Provisioner: "sim.test", AllowedTopologies: []corev1.TopologySelectorTerm{{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: corev1.LabelTopologyZone, Values: []string{"zone-1"}}},
		}}},
		&cdi.CDIConfig{ObjectMeta: metav1.ObjectMeta{Name: "config"}, Status: cdi.CDIConfigStatus{UploadProxyURL: &k.Address, UploadProxyCA: new(string(k.ca))}},
	}
	for i := 1; i <= 2; i++ {
		name := fmt.Sprint("node-", i)
		objects = append(objects, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{kv.NodeSchedulable: "true", corev1.LabelHostname: name, corev1.LabelTopologyZone: fmt.Sprint("zone-", i)}},
			Status: corev1.NodeStatus{
				Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("64"), corev1.ResourceMemory: resource.MustParse("512Gi")},
				NodeInfo:    corev1.NodeSystemInfo{KubeletVersion: "(stand-in)"},
			},
		})
	}
	for _, obj := range objects {
		if err := k.Client.Create(k.ctx, obj); err != nil {
			return err
		}
	}
	return nil
}

// follow makes a pass over a namespace whenever something in it has changed.
func (k *KubeVirt) follow(config *rest.Config, scheme *runtime.Scheme) error {
	informers, err := cache.New(config, cache.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	queue := workqueue.NewTyped[string]()
	context.AfterFunc(k.ctx, queue.ShutDown)
	changed := func(obj any) {
		if name, err := toolscache.DeletionHandlingObjectToName(obj); err == nil {
			queue.Add(name.Namespace)
		}
	}
	for _, obj := range append(kinds(), &corev1.PersistentVolumeClaim{}) {
		kind, _ := k.Client.GroupVersionKindFor(obj)
		informer, err := informers.GetInformer(k.ctx, &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind}})
		if err == nil {
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: changed, DeleteFunc: changed, UpdateFunc: func(_, obj any) { changed(obj) }})
		}
		if err != nil {
			return err
		}
	}
	k.work.Go(func() { _ = informers.Start(k.ctx) })
	k.work.Go(func() {
		for namespace, over := queue.Get(); !over; namespace, over = queue.Get() {
			k.mu.Lock()
			k.newPass(namespace).run()
			k.mu.Unlock()
			queue.Done(namespace)
		}
	})
	return nil
}
