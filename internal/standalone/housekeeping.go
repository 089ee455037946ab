package standalone

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/restmapper"
	"k8s.io/controller-manager/pkg/informerfactory"
	"k8s.io/kubernetes/pkg/controller/clusterroleaggregation"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"
	"k8s.io/kubernetes/pkg/controller/namespace"
)

const (
	housekeepingWorkers = 4
	// rediscoverEvery is how soon the garbage collector learns of a kind that a user adds.
	rediscoverEvery = 30 * time.Second
)

// runHousekeeping starts the three controllers of kube-controller-manager that matter without nodes: the garbage
// collector, the deleter of namespaces, and the aggregation of cluster roles.
func (p *controlPlane) runHousekeeping(ctx context.Context, parts *errgroup.Group) error {
	metadataClient, err := metadata.NewForConfig(p.config)
	if err != nil {
		return err
	}
	discovery := p.clientset.Discovery()
	typed := informers.NewSharedInformerFactory(p.clientset, 0)
	all := informerfactory.NewInformerFactory(typed, metadatainformer.NewSharedInformerFactory(metadataClient, 0))
	started := make(chan struct{})
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(discovery))
	collector, err := garbagecollector.NewGarbageCollector(ctx, p.clientset, metadataClient, mapper,
		garbagecollector.DefaultIgnoredResources(), all, started)
	if err != nil {
		return err
	}
	namespaces := namespace.NewNamespaceController(ctx, p.clientset, metadataClient, discovery.ServerPreferredNamespacedResources,
		typed.Core().V1().Namespaces(), 5*time.Minute, corev1.FinalizerKubernetes)
	roles := clusterroleaggregation.NewClusterRoleAggregation(typed.Rbac().V1().ClusterRoles(), p.clientset.RbacV1())
	all.Start(ctx.Done())
	close(started)

	for _, run := range []func(){
		func() { collector.Run(ctx, housekeepingWorkers, rediscoverEvery) },
		func() { collector.Sync(ctx, discovery, rediscoverEvery) },
		func() { namespaces.Run(ctx, housekeepingWorkers) },
		func() { roles.Run(ctx, 1) },
	} {
		parts.Go(func() error {
			run()
			return nil
		})
	}
	return nil
}
