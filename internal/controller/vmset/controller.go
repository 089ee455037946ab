// Package vmset keeps the members of each VMSet, their DiskClaims, revisions and endpoints. rollout decides the steps.
package vmset

import (
	"cmp"
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/rollout"
)

const (
	workers = 8
	// index finds what names a set in its annotation.
	index = api.AnnotationSet
)

type reconciler struct {
	client client.Client
	// live is for what no cache is trusted with.
	live     client.Client
	resolver refs.Resolver
	events   events.EventRecorder
	clock    clock.PassiveClock
}

// pass is one reconcile. Its steps leave the status as it was read, and put what they learn here.
type pass struct {
	*reconciler

	set   *api.VMSet
	rules rollout.Rules
	hints machine.Refusals
	// history is by name.
	history    map[string]*revision
	collisions int32
	members    []member
	// acted says that members have changed since they were read.
	acted bool
}

// Cached keeps what other controllers have made of these kinds out of the cache.
func Cached() map[client.Object]cache.ByObject {
	marked, _ := labels.Parse(api.LabelSetID)
	return map[client.Object]cache.ByObject{&appsv1.ControllerRevision{}: {Label: marked}, &discoveryv1.EndpointSlice{}: {Label: marked}}
}

// Setup adds the controller to mgr.
func Setup(ctx context.Context, mgr manager.Manager, live client.Client, resolver refs.Resolver, clock clock.PassiveClock) error {
	r := &reconciler{client: mgr.GetClient(), live: live, resolver: resolver, events: mgr.GetEventRecorder("drover"), clock: clock}
	for _, kind := range []client.Object{&api.VirtualMachine{}, &drover.DiskClaim{}} {
		err := mgr.GetFieldIndexer().IndexField(ctx, kind, index, func(obj client.Object) []string { return []string{obj.GetAnnotations()[api.AnnotationSet]} })
		if err != nil {
			return err
		}
	}
	return builder.ControllerManagedBy(mgr).
		For(&api.VMSet{}, builder.WithPredicates(status.Edited)).
		Watches(&api.VirtualMachine{}, r.shortly(func(vm client.Object) []string { return rollout.SetsOf(vm.GetName()) })).
		Watches(&drover.DiskClaim{}, r.shortly(func(claim client.Object) []string { return []string{claim.GetAnnotations()[api.AnnotationSet]} }),
			builder.WithPredicates(status.Edited)).
		Owns(&appsv1.ControllerRevision{}).
		Owns(&discoveryv1.EndpointSlice{}).
		Watches(&corev1.Service{}, refs.All(r.client, &api.VMSetList{}, func(set, service client.Object) bool {
			return set.GetNamespace() == service.GetNamespace() && set.(*api.VMSet).Spec.ServiceName == service.GetName()
		})).
		WithOptions(status.Options(workers)).
		Complete(reconcile.AsReconciler(r.client, r))
}

// shortly queues the sets that an object concerns after a millisecond for each member, so that one pass and one write of
// the status cover a burst.
func (r *reconciler) shortly(sets func(client.Object) []string) handler.EventHandler {
	return refs.OnChange(func(ctx context.Context, obj client.Object, q refs.Queue) {
		for _, name := range sets(obj) {
			key, set := client.ObjectKey{Namespace: obj.GetNamespace(), Name: name}, &api.VMSet{}
			if name != "" && r.client.Get(ctx, key, set, client.UnsafeDisableDeepCopy) == nil {
				size := max(rollout.RulesOf(&set.Spec).Replicas, int(set.Status.Replicas))
				q.AddAfter(reconcile.Request{NamespacedName: key}, time.Duration(20+size)*time.Millisecond)
			}
		}
	})
}

func (r *reconciler) Reconcile(ctx context.Context, set *api.VMSet) (reconcile.Result, error) {
	p := &pass{reconciler: r, set: set, rules: rollout.RulesOf(&set.Spec), collisions: set.Status.CollisionCount}
	switch {
	case !set.DeletionTimestamp.IsZero():
		return reconcile.Result{}, p.finalize(ctx)
	case adoption.IsObserved(set):
		next := *set.Status.DeepCopy()
		status.Conditions{List: &next.Conditions, Generation: set.Generation}.Inherited("VMSet", set, fmt.Sprintf("create %d VMs", p.rules.Replicas), "", "")
		return status.Finish(ctx, r.client, set, &set.Status, next, nil)
	}
	if err := cmp.Or(p.claim(ctx), p.readHistory(ctx), p.readMembers(ctx)); err != nil {
		return reconcile.Result{}, err
	}
	err := p.converge(ctx)
	if p.acted && !status.Moot(ctx, err) {
		err = cmp.Or(p.readMembers(ctx), err)
	}
	if err = cmp.Or(err, p.publish(ctx)); status.Moot(ctx, err) {
		return reconcile.Result{}, err
	}
	next, outcome := p.report(status.Of(err))
	promoted := set.Status.CurrentRevision != "" && next.CurrentRevision != set.Status.CurrentRevision
	result, err := status.Finish(ctx, r.client, set, &set.Status, next, outcome)
	if err == nil && promoted {
		// The last revision has only now become history, and no event may follow that would have it pruned.
		result.RequeueAfter = time.Millisecond
	}
	return result, err
}

// converge changes no member of a set that is refused.
func (p *pass) converge(ctx context.Context) error {
	var refusals machine.Refusals
	if refusals, p.hints = rollout.Check(p.set); len(refusals) > 0 {
		return refusals
	} else if err := p.resolver.MaySupply(p.set.Spec.NodePool, p.set.Namespace); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{p.takeBack, p.record, p.finishChanges} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return cmp.Or(p.roll(ctx), p.tendClaims(ctx), p.prune(ctx))
}

// claim gives the set an ID, by which it knows its members after a restore has changed its UID.
func (p *pass) claim(ctx context.Context) error {
	return status.EditMetadata(ctx, p.client, p.set, func() {
		if !memo.Claimed(p.set) || p.id() == "" {
			memo.Set(p.set, api.AnnotationID, string(p.set.UID))
		}
		if memo.Claim(p.set); p.retention().WhenDeleted == api.PersistentVolumeClaimRetentionPolicyDelete {
			controllerutil.AddFinalizer(p.set, api.FinalizerSet)
		} else {
			controllerutil.RemoveFinalizer(p.set, api.FinalizerSet)
		}
	})
}

func (p *pass) id() string { return p.set.Annotations[api.AnnotationID] }

// mark says on an object that it is this set's.
func (p *pass) mark(obj client.Object) {
	obj.SetLabels(labels.Merge(obj.GetLabels(), labels.Set{api.LabelSetID: p.id()}))
	obj.SetNamespace(p.set.Namespace)
	memo.Set(obj, api.AnnotationSet, p.set.Name)
}

// own is mark for what goes with the set.
func (p *pass) own(obj client.Object) {
	p.mark(obj)
	// It fails only for an object that another controls, and callers leave those alone.
	_ = controllerutil.SetControllerReference(p.set, obj, p.client.Scheme())
}

func (p *pass) list(ctx context.Context, list client.ObjectList) error {
	return p.client.List(ctx, list, client.InNamespace(p.set.Namespace), client.MatchingFields{index: p.set.Name}, client.UnsafeDisableDeepCopy)
}

// remove deletes an object, unless it has changed since it was read.
func (p *pass) remove(ctx context.Context, obj client.Object) error {
	unchanged := client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}
	return client.IgnoreNotFound(p.client.Delete(ctx, obj.DeepCopyObject().(client.Object), unchanged))
}

// edit patches a copy of an object from the cache.
func edit[O client.Object](ctx context.Context, p *pass, cached O, change func(O)) error {
	obj := cached.DeepCopyObject().(O)
	return status.EditMetadata(ctx, p.client, obj, func() { change(obj) })
}
