// Package vmsnapshot takes and removes snapshots, follows their schedules, and applies their retention.
package vmsnapshot

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	workers = 64
	// longestNap bounds a timer, which stands still while the computer sleeps.
	longestNap = 10 * time.Minute
)

type reconciler struct {
	client   client.Client
	resolver refs.Resolver
	pool     *drivers.Pool
	events   events.EventRecorder
	clock    clock.PassiveClock
}

// pass is one reconcile. Its steps leave the status as it was read, and put what they learn here.
type pass struct {
	*reconciler

	object *api.VMSnapshot
	// all are the VMSnapshots that name the VM, and vm is its object, or nil. They must not be changed.
	all []api.VMSnapshot
	vm  *api.VirtualMachine
	tie *memo.Tie
	// state is nil if the VM is gone, and taken until the snapshot is whole.
	session  *drivers.Session
	state    *driverv1.State
	taken    *driverv1.Snapshot
	progress *driverv1.Progress
	// failed says that there is no snapshot and will be none, and unseen that the hypervisor could not be asked.
	failed, unseen bool
	// removal is set for one that has expired.
	expiry, removal, nextRun time.Time
	// wake is when to look again.
	wake time.Time
}

// Setup adds the controller to mgr.
func Setup(mgr manager.Manager, resolver refs.Resolver, pool *drivers.Pool, clock clock.PassiveClock) error {
	r := &reconciler{client: mgr.GetClient(), resolver: resolver, pool: pool, events: mgr.GetEventRecorder("drover"), clock: clock}
	return builder.ControllerManagedBy(mgr).
		For(&api.VMSnapshot{}, builder.WithPredicates(status.Edited)).
		Watches(&api.VMSnapshot{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, other client.Object) []reconcile.Request {
			return r.ofVM(ctx, other.GetNamespace(), other.(*api.VMSnapshot).Spec.VMRef.Name)
		}), builder.WithPredicates(refs.SnapshotChanged)).
		Watches(&api.VirtualMachine{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, vm client.Object) []reconcile.Request {
			return r.ofVM(ctx, vm.GetNamespace(), vm.GetName())
		}), builder.WithPredicates(vmChanged)).
		Watches(&api.Provider{}, refs.All(r.client, &api.VMSnapshotList{}, mayBeOn), builder.WithPredicates(refs.ProviderChanged)).
		WatchesRawSource(pool.Source(func(ctx context.Context, event *driverv1.Event) []reconcile.Request {
			if owner := cmp.Or(event.GetChanged().GetOwner(), event.GetGone()); owner != nil {
				return r.ofVM(ctx, owner.GetNamespace(), owner.GetName())
			}
			return nil
		})).
		WithOptions(status.Options(workers)).
		Complete(reconcile.AsReconciler(r.client, r))
}

var vmChanged = predicate.Or(status.Edited, predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return e.ObjectOld.(*api.VirtualMachine).Status.ID != e.ObjectNew.(*api.VirtualMachine).Status.ID
}})

func (r *reconciler) ofVM(ctx context.Context, namespace, name string) (requests []reconcile.Request) {
	// A cache that has started does not fail.
	objects, _ := refs.SnapshotsOf(ctx, r.client, client.ObjectKey{Namespace: namespace, Name: name})
	for i := range objects {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&objects[i])})
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, object *api.VMSnapshot) (reconcile.Result, error) {
	p := &pass{reconciler: r, object: object, tie: memo.TieOf(object)}
	err := p.read(ctx)
	switch {
	case err != nil:
		return reconcile.Result{}, err
	case !object.DeletionTimestamp.IsZero():
		if err = p.finalize(ctx); err == nil {
			return reconcile.Result{}, nil
		}
	case adoption.IsObserved(object):
		return status.Finish(ctx, r.client, object, &object.Status, p.reportObserved(), nil)
	default:
		err = p.converge(ctx)
	}
	if status.Moot(ctx, err) {
		return reconcile.Result{}, err
	}
	outcome := status.Of(err)
	result, err := status.Finish(ctx, r.client, object, &object.Status, p.report(outcome), outcome)
	if nap := min(max(p.wake.Sub(r.clock.Now()), time.Millisecond), longestNap); !p.wake.IsZero() && err == nil {
		result.RequeueAfter = status.Sooner(result.RequeueAfter, nap)
	}
	return result, err
}

func (p *pass) vmKey() client.ObjectKey {
	return client.ObjectKey{Namespace: p.object.Namespace, Name: p.object.Spec.VMRef.Name}
}

func (p *pass) read(ctx context.Context) (err error) {
	if p.all, err = refs.SnapshotsOf(ctx, p.client, p.vmKey()); err != nil {
		return err
	}
	vm := &api.VirtualMachine{}
	if err = p.client.Get(ctx, p.vmKey(), vm); err == nil {
		p.vm = vm
	}
	return client.IgnoreNotFound(err)
}

func (p *pass) converge(ctx context.Context) error {
	switch {
	case !memo.IsSchedule(p.object):
		err := p.snapshot(ctx)
		return cmp.Or(p.retain(ctx), err)
	case p.tie != nil || p.existingID() != "":
		// It had its snapshot before it got a schedule.
		return status.All(p.snapshot(ctx), p.schedule(ctx))
	}
	return p.schedule(ctx)
}

func (p *pass) note(reason, format string, args ...any) {
	p.events.Eventf(p.object, nil, corev1.EventTypeNormal, reason, reason, format, args...)
}

func (p *pass) warn(reason, format string, args ...any) {
	p.events.Eventf(p.object, nil, corev1.EventTypeWarning, reason, reason, format, args...)
}

// remove deletes a VMSnapshot, unless it has changed since it was read.
func (p *pass) remove(ctx context.Context, object *api.VMSnapshot) error {
	return client.IgnoreNotFound(p.client.Delete(ctx, object.DeepCopy(), client.Preconditions{UID: &object.UID, ResourceVersion: &object.ResourceVersion}))
}

// mayBeOn is also true of a snapshot that has not been given to a Provider yet.
func mayBeOn(snapshot, provider client.Object) bool {
	tie := memo.TieOf(snapshot.(*api.VMSnapshot))
	return tie == nil || refs.ParseKey(tie.Provider) == client.ObjectKeyFromObject(provider)
}
