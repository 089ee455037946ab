package virtualmachine

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	instancetype "github.com/drover-vm/drover/api/instancetype/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/keyring"
	"github.com/drover-vm/drover/internal/controller/ledger"
	"github.com/drover-vm/drover/internal/controller/networks"
	"github.com/drover-vm/drover/internal/controller/quota"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Setup adds the controller to mgr. Everything that a VM can wait for is watched here, so that no wait needs a timer.
func Setup(mgr manager.Manager, resolver refs.Resolver, pool *drivers.Pool, keyring *keyring.Keyring, book *networks.Book, ledger *ledger.Ledger, clock clock.PassiveClock) (Oracle, error) {
	r := &reconciler{
		client: mgr.GetClient(), resolver: resolver, pool: pool, keyring: keyring, book: book, ledger: ledger, events: status.Rationed(mgr.GetEventRecorder("drover"), clock), clock: clock,
	}
	if r.quota = (&quota.Keeper{Client: r.client}); pool.Member() != nil {
		r.quota.Live = mgr.GetAPIReader()
	}
	handedOver := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return !pool.Member().IsMain() && e.ObjectOld.(*api.VirtualMachine).Status.ID != e.ObjectNew.(*api.VirtualMachine).Status.ID
	}}
	edited := builder.WithPredicates(status.Edited)
	return Oracle{r}, builder.ControllerManagedBy(mgr).
		For(&api.VirtualMachine{}, builder.WithPredicates(predicate.Or(vmChanged, handedOver))).
		Watches(&corev1.ResourceQuota{}, handler.EnqueueRequestsFromMapFunc(r.overQuota)).
		Watches(&api.Provider{}, handler.EnqueueRequestsFromMapFunc(r.usersOfProvider), builder.WithPredicates(refs.ProviderChanged)).
		Watches(&api.VMClass{}, r.usersAs(refs.Class), edited).
		Watches(&instancetype.VirtualMachineInstancetype{}, r.usersAs(refs.Instancetype), edited).
		Watches(&instancetype.VirtualMachineClusterInstancetype{}, r.usersAs(refs.Instancetype), edited).
		Watches(&api.VMImage{}, r.usersAs(refs.Image), builder.WithPredicates(imageChanged)).
		Watches(&api.VMNetworkAttachment{}, r.usersAs(refs.Network), builder.WithPredicates(networkChanged)).
		Watches(&api.VMSnapshot{}, handler.EnqueueRequestsFromMapFunc(r.waitingForSnapshot), builder.WithPredicates(refs.SnapshotChanged)).
		Watches(&api.VMPlacementPolicy{}, r.usersAs(refs.Policy), builder.WithPredicates(policyChanged)).
		Watches(&drover.DiskClaim{}, r.usersAs(refs.Claim), edited).
		Watches(&drover.IPPool{}, handler.EnqueueRequestsFromMapFunc(r.onNetworksThatDrawOn), edited).
		Watches(&drover.IPClaim{}, handler.Funcs{DeleteFunc: claimGone}).
		WatchesMetadata(&corev1.Secret{}, r.usersAs(refs.Secret)).
		WatchesMetadata(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.onNetworksThatDrawOn)).
		Watches(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(r.inNamespace), builder.WithPredicates(predicate.LabelChangedPredicate{})).
		WatchesRawSource(pool.Source(r.affectedBy)).
		WatchesRawSource(&r.hooks).
		WatchesRawSource(&r.lanes).
		WatchesRawSource(ledger).
		WithOptions(status.Options(workers)).
		Complete(r)
}

// vmChanged also passes the one status that Drover has not written: VirtRigaud's, as a restore brings it.
var vmChanged = predicate.Or(status.Edited, predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return adoption.ClaimOf(e.ObjectOld.(*api.VirtualMachine)) != adoption.ClaimOf(e.ObjectNew.(*api.VirtualMachine))
}})

// imageChanged leaves out mere progress, which would wake every VM that waits each second.
var imageChanged = predicate.Or(status.Edited, predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return !equality.Semantic.DeepEqual(e.ObjectOld.(*api.VMImage).Status.ProviderStatus, e.ObjectNew.(*api.VMImage).Status.ProviderStatus)
}})

var networkChanged = predicate.Or(status.Edited, predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return !slices.Equal(e.ObjectOld.(*api.VMNetworkAttachment).Status.AvailableOn, e.ObjectNew.(*api.VMNetworkAttachment).Status.AvailableOn)
}})

// policyChanged also passes the news that another namespace has let a policy see its VMs.
var policyChanged = predicate.Or(status.Edited, predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	isReady := func(obj client.Object) bool {
		return meta.IsStatusConditionTrue(obj.(*api.VMPlacementPolicy).Status.Conditions, api.ConditionReady)
	}
	return isReady(e.ObjectOld) != isReady(e.ObjectNew)
}})

// claimGone lets a VM claim an address again that it still has.
func claimGone(_ context.Context, e event.DeleteEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
	queue.Add(reconcile.Request{NamespacedName: refs.ParseKey(e.Object.(*drover.IPClaim).Spec.VM)})
}

// waitingForSnapshot wakes its VM, whose deletion may wait for it, and any that is to be reverted to it.
func (r *reconciler) waitingForSnapshot(ctx context.Context, snapshot client.Object) []reconcile.Request {
	own := client.ObjectKey{Namespace: snapshot.GetNamespace(), Name: snapshot.(*api.VMSnapshot).Spec.VMRef.Name}
	return append(r.users(ctx, refs.Snapshot, client.ObjectKeyFromObject(snapshot)), reconcile.Request{NamespacedName: own})
}

func (r *reconciler) onNetworksThatDrawOn(ctx context.Context, changed client.Object) (all []reconcile.Request) {
	for _, network := range refs.Requests(ctx, r.client, &api.VMNetworkAttachmentList{}, func(n client.Object) bool { return networks.DrawsOn(n, changed) }) {
		all = append(all, r.users(ctx, refs.Network, network.NamespacedName)...)
	}
	return all
}

func (r *reconciler) affectedBy(ctx context.Context, event *driverv1.Event) []reconcile.Request {
	if image := event.GetImage(); image != nil {
		key := client.ObjectKey{Namespace: image.GetNamespace(), Name: image.GetName()}
		if image.GetOfVm() {
			return []reconcile.Request{{NamespacedName: key}}
		}
		return r.users(ctx, refs.Image, key)
	}
	if owner := cmp.Or(event.GetChanged().GetOwner(), event.GetGone()); owner != nil {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: owner.GetNamespace(), Name: owner.GetName()}}}
	}
	return nil
}

func (r *reconciler) usersAs(role refs.Role) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, obj client.Object) []reconcile.Request {
		return r.users(ctx, role, client.ObjectKeyFromObject(obj))
	})
}

func (r *reconciler) usersOfProvider(ctx context.Context, provider client.Object) []reconcile.Request {
	key := client.ObjectKeyFromObject(provider)
	return slices.Concat(r.users(ctx, refs.Host, key), r.users(ctx, refs.Provider, key), r.users(ctx, refs.Provider, refs.AnyProvider))
}

func (r *reconciler) users(ctx context.Context, role refs.Role, key client.ObjectKey) []reconcile.Request {
	vms, err := refs.Users(ctx, r.client, role, key)
	return requests(ctx, vms, err)
}

func (r *reconciler) inNamespace(ctx context.Context, namespace client.Object) []reconcile.Request {
	var vms api.VirtualMachineList
	err := r.client.List(ctx, &vms, client.InNamespace(namespace.GetName()), client.UnsafeDisableDeepCopy)
	return requests(ctx, vms.Items, err)
}

func requests(ctx context.Context, vms []api.VirtualMachine, err error) []reconcile.Request {
	if err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Cannot list VMs")
	}
	list := make([]reconcile.Request, len(vms))
	for i := range vms {
		list[i].NamespacedName = client.ObjectKeyFromObject(&vms[i])
	}
	return list
}
