// Package migrationplan carries out each MigrationPlan. It adopts VMs, makes a VMMigration for each, and tells those
// when to rehearse, cut over and roll back. All that it remembers is in annotations.
package migrationplan

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/errand"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/fleet"
	"github.com/drover-vm/drover/internal/login"
	"github.com/drover-vm/drover/internal/memo"
)

const (
	// A census holds for a plan that is at work for briefly, and for another for longer.
	briefly, longer = 30 * time.Second, 5 * time.Minute
	// reportPause is the least time between two writes of a status that tell only of single VMs.
	reportPause = time.Second
)

// Options are what the controller shares with the others.
type Options struct {
	Resolver refs.Resolver
	Pool     *drivers.Pool
	// Reach returns the way into a VM's guest.
	Reach func(context.Context, client.ObjectKey) (login.Target, error)
	Clock clock.PassiveClock
}

type reconciler struct {
	Options

	client client.Client
	hooks  errand.Runner
	// recent has a *recollection for each plan.
	recent sync.Map
}

// recollection only saves work.
type recollection struct {
	survey

	uid        string
	generation int64
	// asked has the IDs that the census was taken for.
	asked           map[string]bool
	taken, reported time.Time
}

// pass is one reconcile.
type pass struct {
	*reconciler
	*recollection

	plan    *drover.MigrationPlan
	waves   memo.Waves
	members map[string]*member
	next    drover.MigrationPlanStatus
	slots   slots
	// wake is when a cutover falls due, or a wait runs out.
	wake time.Duration
}

// Setup adds the controller to mgr.
func Setup(mgr manager.Manager, options Options) error {
	r := &reconciler{Options: options, client: mgr.GetClient()}
	return builder.ControllerManagedBy(mgr).For(&drover.MigrationPlan{}, builder.WithPredicates(status.Edited)).Owns(&api.VMMigration{}).
		WatchesRawSource(&r.hooks).WithOptions(status.Options(2)).Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	p := &pass{reconciler: r, plan: &drover.MigrationPlan{}}
	if err := r.client.Get(ctx, request.NamespacedName, p.plan); err != nil || !p.plan.DeletionTimestamp.IsZero() {
		r.recent.Delete(request.NamespacedName)
		r.hooks.End(request.NamespacedName)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	known, _ := r.recent.LoadOrStore(request.NamespacedName, &recollection{})
	p.recollection, p.next = known.(*recollection), *p.plan.Status.DeepCopy()
	err := p.run(ctx)
	if status.Moot(ctx, err) {
		return reconcile.Result{}, err
	}
	outcome := p.report(err)
	if age := time.Since(p.reported); age < reportPause && p.next.ObservedGeneration == p.plan.Status.ObservedGeneration && samePhases(p.next.Waves, p.plan.Status.Waves) && err == nil {
		return reconcile.Result{RequeueAfter: reportPause - age}, nil
	} else if !equality.Semantic.DeepEqual(p.next, p.plan.Status) {
		p.reported = time.Now()
	}
	return status.Finish(ctx, r.client, p.plan, &p.plan.Status, p.next, outcome)
}

func samePhases(a, b []drover.WaveStatus) bool {
	return slices.EqualFunc(a, b, func(a, b drover.WaveStatus) bool { return a.Phase == b.Phase })
}

// run goes on with the VMs that have begun even if there is no census, so that a rollback needs no second hypervisor.
func (p *pass) run(ctx context.Context) (err error) {
	if p.waves, err = memo.WavesOf(p.plan); err != nil {
		return err
	} else if err := cmp.Or(p.heedRequest(ctx), p.gather(ctx)); err != nil {
		return err
	}
	censusErr := p.takeCensus(ctx)
	p.judge(censusErr == nil)
	var errs []error
	p.next.Waves = nil
	// A wave's cutover comes before the copies of later ones.
	earlier := false
	for _, wave := range p.plan.Spec.Waves {
		state, err := p.advance(ctx, wave, earlier, censusErr == nil)
		earlier = earlier || slices.Contains([]drover.PlanPhase{drover.PlanPending, drover.PlanCopying, drover.PlanRehearsing, drover.PlanStaged, drover.PlanCuttingOver}, state.Phase)
		p.next.Waves, errs = append(p.next.Waves, state), append(errs, err)
	}
	return cmp.Or(errors.Join(errs...), censusErr)
}

func (p *pass) save(ctx context.Context, also ...func()) error {
	return status.EditMetadata(ctx, p.client, p.plan, func() {
		for _, edit := range also {
			edit()
		}
		p.waves.Note(p.plan)
	})
}

// heedRequest also has the next pass take a new census, as its user may have put something right.
func (p *pass) heedRequest(ctx context.Context) error {
	words := strings.Fields(p.plan.Annotations[drover.AnnotationRequest])
	if len(words) == 0 {
		return nil
	}
	for _, wave := range p.plan.Spec.Waves {
		w := p.waves.Of[wave.Name]
		switch verb := words[0]; {
		case !slices.Contains(words[1:], wave.Name), w.Order == memo.RollBack:
			continue
		case verb == "rollback":
			w = memo.Wave{Order: memo.RollBack}
		case verb == "cutover" && w.Order == "":
			w.Order = memo.CutOver
		case verb == "start" || verb == "test" && w.Order != memo.Committed:
			if w.Retry, w.Rehearsal = true, map[bool]string{true: uuid.NewString()}[verb == "test"]; w.Order == memo.RolledBack {
				w.Order = ""
			}
		}
		p.waves.Of[wave.Name] = w
	}
	p.taken = time.Time{}
	// The answer is there by the time that the request has gone: until the status is written, this marks it as old.
	p.plan.Status.ObservedGeneration = 0
	if err := p.client.Status().Update(ctx, p.plan); err != nil {
		return err
	}
	return p.save(ctx, func() { memo.Set(p.plan, drover.AnnotationRequest, "") })
}

func (p *pass) gather(ctx context.Context) error {
	var all api.VMMigrationList
	if err := p.client.List(ctx, &all, client.InNamespace(p.plan.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	p.members, p.slots = map[string]*member{}, slots{limits: p.plan.Spec.Limits, used: map[string]int32{}}
	for _, planned := range p.plan.Spec.VMs {
		p.members[planned.Name] = &member{planned: planned}
	}
	for i := range all.Items {
		migration := &all.Items[i]
		if m := p.members[migration.Spec.Source.VMRef.Name]; m != nil && metav1.IsControlledBy(migration, p.plan) {
			m.migration, m.note = migration, memo.PlannedOf(migration)
		}
	}
	p.next.TransferRate = cmp.Or(p.measuredRate(ctx, all.Items), p.next.TransferRate)
	for _, wave := range p.plan.Spec.Waves {
		for _, name := range wave.VMs {
			m := cmp.Or(p.members[name], &member{planned: drover.PlannedVM{Name: name}})
			if p.members[name] = m; m.Phase == "" && m.look(p.waves.Of[wave.Name], p.Clock.Now()) {
				p.slots.take(m.note)
			}
		}
	}
	return nil
}

func (p *pass) lifetime() time.Duration {
	atWork := p.plan.Spec.Started || slices.ContainsFunc(p.plan.Spec.Waves, func(w drover.Wave) bool { return p.waves.Of[w.Name].Rehearsal != "" })
	return map[bool]time.Duration{true: briefly, false: longer}[atWork]
}

// takeCensus asks the hypervisors only while a VM has yet to begin.
func (p *pass) takeCensus(ctx context.Context) error {
	waiting, fresh := map[string]bool{}, p.uid == string(p.plan.UID) && p.generation == p.plan.Generation && p.Clock.Since(p.taken) < p.lifetime()
	for _, m := range p.members {
		if m.migration == nil && m.Phase != "" {
			waiting[m.planned.ID], fresh = true, fresh && p.asked[m.planned.ID]
		}
	}
	// A VM that has begun changes, so it is asked about anew if it ever waits again.
	if p.asked = waiting; len(waiting) == 0 {
		return nil
	} else if p.soon(p.lifetime()); fresh {
		return nil
	}
	from, to := client.ObjectKey{Namespace: p.plan.Namespace, Name: p.plan.Spec.From}, refs.Key(&p.plan.Spec.To, p.plan.Namespace)
	s, err := p.look(ctx, from, to, func(id string) bool { return waiting[id] })
	if p.taken = (time.Time{}); apierrors.IsNotFound(err) {
		return status.Waiting("%v", err)
	} else if err == nil {
		p.survey, p.uid, p.generation, p.taken = s, string(p.plan.UID), p.plan.Generation, p.Clock.Now()
	}
	return err
}

func (p *pass) soon(wait time.Duration) {
	p.wake = status.Sooner(p.wake, max(wait, time.Millisecond))
}

// judge blocks the VMs that have blockers. Without a census, the last findings stand.
func (p *pass) judge(counted bool) {
	if counted {
		p.next.Findings = fleet.Judge(&p.plan.Spec, p.survey.Census, func(name string) bool { return p.members[name].migration != nil })
	}
	byID := p.ByID()
	for _, m := range p.members {
		if vm, known := byID[m.planned.ID]; known && m.migration == nil {
			m.vm, m.note = vm, memo.Planned{Host: vm.Host, Datastores: vm.Datastores, Bytes: vm.Bytes()}
		}
		m.Name, m.Bytes = m.planned.Name, m.note.Bytes
	}
	for _, f := range p.next.Findings {
		for _, name := range f.VMs {
			if m := p.members[name]; m != nil && f.Severity == api.FindingBlocker && m.migration == nil && m.Phase != drover.PlanBlocked {
				m.Phase, m.Message = drover.PlanBlocked, f.Cause
			}
		}
	}
}
