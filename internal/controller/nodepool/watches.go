package nodepool

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	deckhouse "github.com/drover-vm/drover/api/deckhouse/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/memo"
)

// workers are many because one may wait on a cluster that has just stopped answering.
const workers = 16

// The index of VirtualMachines, and how its values begin.
const (
	index = "drover.dev/node-pool"

	inSet, brakedIn, withUUID, withSecret = "set/", "braked/", "uuid/", "secret/"
)

// Setup adds the controller to mgr. logPath is where the API server has a VM's serial log; nil if it has none.
func Setup(ctx context.Context, mgr manager.Manager, resolver refs.Resolver, pool *drivers.Pool, logPath func(client.ObjectKey) string, clock clock.PassiveClock) error {
	live, err := client.NewWithWatch(mgr.GetConfig(), client.Options{Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient()})
	if err != nil {
		return err
	}
	r := &reconciler{
		client: mgr.GetClient(), live: live, drivers: pool, clock: clock, started: clock.Now(), logPath: logPath,
		clusters: &clusters{own: mgr.GetConfig(), resolver: resolver, cache: mgr.GetCache(), clock: clock},
		notices:  &notices{recorder: mgr.GetEventRecorder("drover"), said: map[string]map[string]string{}},
	}
	r.instances = &instances{live: live, cache: mgr.GetCache(), clusters: r.clusters, hurry: make(chan struct{}, 1)}
	r.instances.clock = clock
	return errors.Join(
		mgr.GetFieldIndexer().IndexField(ctx, &api.VirtualMachine{}, index, indexed),
		setUpKeeper(mgr),
		builder.ControllerManagedBy(mgr).Named("nodepool").
			For(&api.VirtualMachine{}, builder.WithPredicates(predicate.NewPredicateFuncs(mayBePooled))).
			Watches(&api.VirtualMachine{}, handler.EnqueueRequestsFromMapFunc(r.brakedBeside)).
			Watches(&api.VMSet{}, handler.EnqueueRequestsFromMapFunc(r.membersOfSet), builder.WithPredicates(status.Edited)).
			Watches(&api.VMSet{}, handler.Funcs{DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ refs.Queue) { r.notices.forget(e.Object) }}).
			WatchesMetadata(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.onSecret)).
			WatchesMetadata(definition(), handler.EnqueueRequestsFromMapFunc(r.onDefinition)).
			WatchesRawSource(r.clusters).
			WatchesRawSource(r.instances).
			WithOptions(status.Options(workers)).
			Complete(r),
	)
}

func mayBePooled(vm client.Object) bool {
	_, noted := memo.NodeOf(vm.(*api.VirtualMachine))
	return noted || setOf(vm) != nil || slices.Contains(vm.GetFinalizers(), api.FinalizerNode) || isDeleted(vm)
}

func indexed(obj client.Object) (values []string) {
	vm := obj.(*api.VirtualMachine)
	note, noted := noteOf(vm)
	if set := setOf(vm); set != nil {
		if values = append(values, inSet+string(set.UID)); note.Braked {
			values = append(values, brakedIn+string(set.UID))
		}
	}
	if id := canonical(note.SystemUUID); noted && id != "" {
		values = append(values, withUUID+id)
	}
	if secret := secretOf(vm.Namespace, &note.Pool); secret.Name != "" {
		values = append(values, withSecret+secret.String())
	}
	return values
}

// members returns a request for each VM that has a value in the index.
func members(ctx context.Context, cache client.Reader, value string) (requests []reconcile.Request) {
	var vms api.VirtualMachineList
	if err := cache.List(ctx, &vms, client.MatchingFields{index: value}, client.UnsafeDisableDeepCopy); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Cannot list the members of node pools")
	}
	for i := range vms.Items {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&vms.Items[i])})
	}
	return requests
}

// brakedBeside wakes those that a member's recovery or end may release from the brake.
func (r *reconciler) brakedBeside(ctx context.Context, vm client.Object) []reconcile.Request {
	if set := setOf(vm); set != nil {
		return members(ctx, r.clusters.cache, brakedIn+string(set.UID))
	}
	return nil
}

func (r *reconciler) membersOfSet(ctx context.Context, set client.Object) []reconcile.Request {
	return members(ctx, r.clusters.cache, inSet+string(set.GetUID()))
}

func (r *reconciler) onSecret(_ context.Context, secret client.Object) []reconcile.Request {
	r.clusters.wake(func(used client.ObjectKey) bool { return used == client.ObjectKeyFromObject(secret) })
	return nil
}

func (r *reconciler) onDefinition(_ context.Context, crd client.Object) []reconcile.Request {
	if crd.GetName() == deckhouse.DefinitionName {
		r.instances.redefined()
	}
	return nil
}
