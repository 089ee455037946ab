// Package vmmigration carries out each VMMigration. It orders a VirtualMachine, fills its disks, and tells the
// controllers of both VMs when to stop, make and start them. Each step is noted in a memo.Journey before it is taken,
// and may be repeated.
package vmmigration

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/networks"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/placement"
	"github.com/drover-vm/drover/internal/preflight"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const workers = 32

// Preview is virtualmachine.Preview.
type Preview func(ctx context.Context, vm *api.VirtualMachine, reader client.Reader, most int) (placement.Ranking, error)

// Options are what the controller shares with the others.
type Options struct {
	// Live reads without a cache.
	Live     client.Client
	Resolver refs.Resolver
	Pool     *drivers.Pool
	Book     *networks.Book
	Preview  Preview
	Clock    clock.PassiveClock
	// StagingDir is empty in a cluster.
	StagingDir string
}

type reconciler struct {
	Options

	client client.Client
	events events.EventRecorder
	// started is when this process began. The time that Drover was down is not counted against a migration.
	started time.Time
	work    haul.Runner
	// pauses has the downtime of each live move that has just ended, by its attempt's ID.
	pauses sync.Map
}

// pass is one reconcile. Its steps edit j and next.
type pass struct {
	*reconciler

	migration *api.VMMigration
	key       client.ObjectKey
	options   api.MigrationOptions
	next      api.VMMigrationStatus
	// j is nil until preflight has passed.
	j *memo.Journey
	// source and target are nil if there is none. Once there is a journey, so is one that is not the journey's.
	source, target *api.VirtualMachine
}

// involves indexes the migrations that have more to do by their VMs.
const involves = "drover.dev/involves"

func sourceOf(migration *api.VMMigration) client.ObjectKey {
	return client.ObjectKey{Namespace: migration.Namespace, Name: migration.Spec.Source.VMRef.Name}
}

// Setup adds the controller to mgr.
func Setup(ctx context.Context, mgr manager.Manager, options Options) error {
	r := &reconciler{Options: options, client: mgr.GetClient(), events: mgr.GetEventRecorder("drover"), started: options.Clock.Now()}
	err := mgr.GetFieldIndexer().IndexField(ctx, &api.VMMigration{}, involves, func(obj client.Object) []string {
		if migration := obj.(*api.VMMigration); migration.Status.CompletionTime == nil {
			return []string{sourceOf(migration).String(), machine.TargetOf(migration).String(), understudyOf(migration).String()}
		}
		return nil
	})
	return errors.Join(err, builder.ControllerManagedBy(mgr).
		For(&api.VMMigration{}, builder.WithPredicates(status.Edited)).
		Watches(&api.VirtualMachine{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, vm client.Object) (requests []reconcile.Request) {
			for _, migration := range r.involving(ctx, client.ObjectKeyFromObject(vm)) {
				requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&migration)})
			}
			return requests
		})).
		Watches(&api.Provider{}, refs.All(r.client, &api.VMMigrationList{}, func(migration, _ client.Object) bool {
			return migration.(*api.VMMigration).Status.CompletionTime == nil
		}), builder.WithPredicates(refs.ProviderChanged)).
		WatchesRawSource(&r.work).
		WithOptions(status.Options(workers)).
		Complete(r))
}

func (r *reconciler) involving(ctx context.Context, vm client.ObjectKey) []api.VMMigration {
	var list api.VMMigrationList
	// A cache that has started does not fail.
	_ = r.client.List(ctx, &list, client.MatchingFields{involves: vm.String()}, client.UnsafeDisableDeepCopy)
	return list.Items
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	migration := &api.VMMigration{}
	if err := r.client.Get(ctx, request.NamespacedName, migration); err != nil {
		if apierrors.IsNotFound(err) {
			r.work.End(request.NamespacedName)
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	p := &pass{reconciler: r, migration: migration, key: request.NamespacedName, options: preflight.Options(&migration.Spec), next: *migration.Status.DeepCopy()}
	err := p.load(ctx)
	// Only VirtRigaud's can have finished without a journey.
	inherited := p.j == nil && (p.next.Phase == api.MigrationPhaseReady || p.next.Phase == api.MigrationPhaseFailed)
	switch {
	case err != nil:
	case p.j == nil && p.deleted():
		return reconcile.Result{}, p.release(ctx)
	case adoption.IsObserved(migration) || inherited:
		effect := map[bool]string{true: "change nothing, as it has finished", false: "move the VM"}[inherited]
		p.next.ObservedGeneration = migration.Generation
		p.conditions().Inherited("VMMigration", migration, effect, string(p.next.Phase), p.next.Message)
		return status.Finish(ctx, r.client, migration, &migration.Status, p.next, nil)
	default:
		err = p.travel(ctx)
	}
	if status.Moot(ctx, err) {
		return reconcile.Result{}, err
	}
	outcome := status.Of(err)
	return status.Finish(ctx, r.client, migration, &migration.Status, p.report(outcome), outcome)
}

func (p *pass) load(ctx context.Context) (err error) {
	if p.j, err = memo.JourneyOf(p.migration); err != nil {
		return err
	}
	for vm, key := range map[**api.VirtualMachine]client.ObjectKey{&p.source: sourceOf(p.migration), &p.target: machine.TargetOf(p.migration)} {
		*vm = &api.VirtualMachine{}
		if err := p.client.Get(ctx, key, *vm); apierrors.IsNotFound(err) {
			*vm = nil
		} else if err != nil {
			return err
		}
	}
	p.disown()
	return nil
}

// disown forgets VMs that only have the names. A target's annotation is the proof that its namespace let it be made.
func (p *pass) disown() {
	if p.j == nil {
		return
	}
	if p.source != nil && p.source.Annotations[api.AnnotationID] != p.j.SourceID {
		p.source = nil
	}
	if p.target != nil && (p.target.Annotations[memo.MigratedBy] != p.key.String() || p.target.Annotations[api.AnnotationID] != p.targetOwner().GetId()) {
		p.target = nil
	}
}

func (p *pass) deleted() bool { return !p.migration.DeletionTimestamp.IsZero() }

func (p *pass) sourceOwner() *driverv1.Owner {
	return &driverv1.Owner{Id: p.j.SourceID, Namespace: p.migration.Namespace, Name: p.migration.Spec.Source.VMRef.Name}
}

func (p *pass) targetOwner() *driverv1.Owner {
	key := machine.TargetOf(p.migration)
	return &driverv1.Owner{Id: p.migration.Annotations[api.AnnotationID], Namespace: key.Namespace, Name: key.Name}
}

func (p *pass) targetProvider() client.ObjectKey {
	return refs.Key(&p.migration.Spec.Target.ProviderRef, p.migration.Namespace)
}

// left opens the source's Provider, and reached the target's.
func (p *pass) left(ctx context.Context) (haul.Side, error) {
	host, _ := refs.HostOf(p.source)
	return haul.Open(ctx, p.client, p.Pool, host, p.migration.Namespace)
}

func (p *pass) reached(ctx context.Context) (haul.Side, error) {
	return haul.Open(ctx, p.client, p.Pool, p.targetProvider(), machine.TargetOf(p.migration).Namespace)
}

func (p *pass) sides(ctx context.Context) (from, to haul.Side, err error) {
	if from, err = p.left(ctx); err == nil {
		to, err = p.reached(ctx)
	}
	return from, to, err
}

func (p *pass) save(ctx context.Context, also ...func()) error {
	return status.EditMetadata(ctx, p.client, p.migration, func() {
		for _, edit := range also {
			edit()
		}
		p.j.Note(p.migration)
	})
}

func (p *pass) release(ctx context.Context) error {
	return client.IgnoreNotFound(status.EditMetadata(ctx, p.client, p.migration, func() { controllerutil.RemoveFinalizer(p.migration, api.FinalizerMigration) }))
}

func (p *pass) note(reason, format string, args ...any) {
	p.events.Eventf(p.migration, nil, corev1.EventTypeNormal, reason, reason, format, args...)
}

// after is a wait that no watch ends.
func after(pause time.Duration, format string, args ...any) *status.NotReady {
	wait := status.Waiting(format, args...)
	wait.After = max(pause, time.Millisecond)
	return wait
}
