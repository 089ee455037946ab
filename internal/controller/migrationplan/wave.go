package migrationplan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/fleet"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// surge is one wave in a pass.
type surge struct {
	*pass
	memo.Wave

	spec    drover.Wave
	members []*member
}

// advance takes a wave as far as it can go now. earlier says that a wave before it is on its way.
func (p *pass) advance(ctx context.Context, wave drover.Wave, earlier, counted bool) (drover.WaveStatus, error) {
	s := &surge{pass: p, Wave: p.waves.Of[wave.Name], spec: wave}
	for _, name := range wave.VMs {
		s.members = append(s.members, p.members[name])
	}
	err := s.noteHooks(ctx)
	switch {
	case s.Order == memo.RollBack:
		err = errors.Join(err, s.rollBack(ctx))
	case err != nil:
	case s.Retry:
		err = s.clearFailures(ctx)
	case s.Order == memo.RolledBack, p.plan.Spec.Paused:
	default:
		err = cmp.Or(s.cutOver(ctx, earlier), s.stage(ctx, counted))
	}
	return s.status(), err
}

func (s *surge) in(phases ...drover.PlanPhase) []*member {
	return slices.DeleteFunc(slices.Clone(s.members), func(m *member) bool { return !slices.Contains(phases, m.Phase) })
}

func (s *surge) remember(ctx context.Context) error {
	s.waves.Of[s.spec.Name] = s.Wave
	s.soon(0)
	return s.save(ctx)
}

// tell patches no version, as a migration's status changes all the time.
func (s *surge) tell(ctx context.Context, m *member, edit func(*api.VMMigration)) error {
	told := m.migration.DeepCopy()
	edit(told)
	return client.IgnoreNotFound(s.client.Patch(ctx, told, client.MergeFrom(m.migration)))
}

func (s *surge) ask(ctx context.Context, m *member, annotation, value string) error {
	return s.tell(ctx, m, func(migration *api.VMMigration) { memo.Set(migration, annotation, value) })
}

func (s *surge) drop(ctx context.Context, m *member) error {
	return client.IgnoreNotFound(s.client.Delete(ctx, m.migration.DeepCopy(), client.Preconditions{UID: &m.migration.UID}))
}

// stage begins and rehearses as many VMs as the limits allow. No byte of a wave moves while one of its VMs is blocked.
func (s *surge) stage(ctx context.Context, counted bool) (err error) {
	mayBegin := counted && len(s.in(drover.PlanBlocked)) == 0 && (s.plan.Spec.Started || s.Rehearsal != "")
	for _, m := range s.members {
		switch {
		case m.Phase == drover.PlanPending && mayBegin && s.slots.admit(m.note):
			m.Phase, err = drover.PlanCopying, errors.Join(err, s.begin(ctx, m))
		case s.owesRehearsal(m) && s.slots.admit(m.note):
			m.Phase, err = drover.PlanRehearsing, errors.Join(err, s.ask(ctx, m, api.AnnotationRehearse, s.Rehearsal))
		case m.Phase == drover.PlanCopying && m.migration != nil && m.migration.Status.StartTime == nil:
			s.soon(beginTime / 4)
		}
	}
	return err
}

func (s *surge) owesRehearsal(m *member) bool {
	return m.Phase == drover.PlanStaged && s.Rehearsal != "" && m.asked(api.AnnotationRehearse) != s.Rehearsal
}

// begin adopts a VM only now, so that a plan changes nothing before a VM's turn.
func (s *surge) begin(ctx context.Context, m *member) error {
	var objects []client.Object
	if found := s.found[m.planned.ID]; found != nil {
		adopting := adoption.Describe(s.source, []*driverv1.Found{found}, adoption.Filter{}, nil, nil)
		adopting.VMs[0].Name = m.planned.Name
		for _, obj := range adopting.Objects() {
			objects = append(objects, obj)
		}
	}
	migration, networks := fleet.Order(s.plan, m.planned, m.vm, s.Target.Type)
	for _, network := range networks {
		objects = append(objects, network)
	}
	for _, obj := range objects {
		err := s.client.Get(ctx, client.ObjectKeyFromObject(obj), obj)
		if apierrors.IsNotFound(err) {
			err = s.client.Create(ctx, obj)
		}
		if vm, isVM := obj.(*api.VirtualMachine); err == nil && isVM && vm.Status.ID != m.planned.ID && vm.Annotations[api.AnnotationAdoptID] != m.planned.ID {
			err = errors.New("another VM has its name; give it another in the plan")
		}
		if err != nil {
			m.Message = err.Error()
			return fmt.Errorf("the VM %s: %w", m.Name, err)
		}
	}
	m.note.Note(migration)
	memo.Set(migration, api.AnnotationRehearse, s.Rehearsal)
	return s.client.Create(ctx, migration)
}

// isDue says that only its VMs keep a wave from being cut over. One that is held does not hold those after it.
func (s *surge) isDue(earlier bool) bool {
	when := cmp.Or(s.spec.Cutover, &api.MigrationCutover{})
	switch {
	case s.Order != "":
		return true
	case !s.plan.Spec.Started || when.Manual || earlier:
		return false
	case when.At != nil && when.At.After(s.Clock.Now()):
		s.soon(when.At.Sub(s.Clock.Now()))
		return false
	}
	return true
}

// cutOver stops no VM while any of the wave has failed, is not ready, or has a hook yet to end.
func (s *surge) cutOver(ctx context.Context, earlier bool) error {
	ready := len(s.in(drover.PlanStaged, drover.PlanCuttingOver, drover.PlanMoved)) == len(s.members) && !slices.ContainsFunc(s.members, s.owesRehearsal)
	if !s.isDue(earlier) || !ready {
		return nil
	} else if s.Order != memo.Committed {
		s.Order = memo.Committed
		return s.remember(ctx)
	}
	staged := s.in(drover.PlanStaged)
	if ended := s.runHooks(before, s.spec.Before, staged); !ended {
		return nil
	}
	var err error
	for _, m := range staged {
		if s.slots.admit(m.note) {
			m.Phase, err = drover.PlanCuttingOver, errors.Join(err, s.ask(ctx, m, api.AnnotationCutover, "true"))
		}
	}
	if len(s.in(drover.PlanMoved)) == len(s.members) {
		s.runHooks(after, s.spec.After, s.members)
	}
	return err
}

// clearFailures has hooks that failed run again, and VMs begin anew whose targets never took over.
func (s *surge) clearFailures(ctx context.Context) (err error) {
	for _, m := range s.in(drover.PlanFailed) {
		switch state := &m.migration.Status; {
		case state.StartTime == nil, state.Phase == api.MigrationPhaseFailed && (state.CommitTime == nil || m.reason() == api.ReasonRolledBack):
			err = errors.Join(err, s.drop(ctx, m))
		default:
			maps.DeleteFunc(m.note.Hooks, func(_, failure string) bool { return failure != "" })
			err = errors.Join(err, s.tell(ctx, m, func(migration *api.VMMigration) { m.note.Note(migration) }))
		}
		m.Phase = drover.PlanPending
	}
	if err != nil {
		return err
	}
	s.Retry = false
	return s.remember(ctx)
}

// rollBack asks all of a wave at once, whatever the limits. A migration is deleted only once its source is back.
func (s *surge) rollBack(ctx context.Context) (err error) {
	left := slices.DeleteFunc(slices.Clone(s.members), func(m *member) bool { return m.migration == nil })
	for _, m := range left {
		state := &m.migration.Status
		switch refusal := meta.FindStatusCondition(state.Conditions, api.ConditionRollbackRefused); {
		case !m.migration.DeletionTimestamp.IsZero(), m.asked(api.AnnotationRollback) != "":
		case state.CommitTime == nil && m.asked(api.AnnotationCutover) == "", state.Phase == api.MigrationPhaseFailed && m.reason() == api.ReasonRolledBack:
			err = errors.Join(err, s.drop(ctx, m))
		case refusal != nil:
			m.Phase, m.Message = drover.PlanFailed, "it is not rolled back: "+refusal.Message
			continue
		case !m.note.AskedBack:
			err = errors.Join(err, s.tell(ctx, m, func(migration *api.VMMigration) {
				m.note.AskedBack = true
				m.note.Note(migration)
				memo.Set(migration, api.AnnotationRollback, "true")
			}))
		}
		m.Phase, m.Message = drover.PlanRollingBack, ""
	}
	if len(left) > len(s.in(drover.PlanFailed)) || err != nil {
		return err
	}
	s.Order = memo.RolledBack
	return s.remember(ctx)
}

func (s *surge) status() drover.WaveStatus {
	state := drover.WaveStatus{Name: s.spec.Name}
	for _, m := range s.members {
		state.Bytes += m.Bytes
	}
	if rate := s.next.TransferRate; rate > 0 {
		state.Estimate = &metav1.Duration{Duration: time.Duration(state.Bytes/rate+1) * time.Second}
	}
	held, moved := s.in(drover.PlanFailed, drover.PlanBlocked), s.in(drover.PlanMoved)
	switch {
	case s.Order == memo.RollBack:
		state.Phase = drover.PlanRollingBack
	case s.Order == memo.RolledBack && len(moved) == 0:
		state.Phase = drover.PlanRolledBack
	case s.Order == memo.RolledBack:
		state.Phase, state.Message = drover.PlanFailed, fmt.Sprintf("%d could not be rolled back; the VMMigration %s says why", len(moved), moved[0].migration.Name)
	case len(held) > 0:
		state.Phase, state.Message = held[0].Phase, fmt.Sprintf("%d of its VMs hold it; %s: %s", len(held), held[0].Name, held[0].Message)
	case len(moved) == len(s.members) && !slices.ContainsFunc(moved, func(m *member) bool { return s.owesHook(after, s.spec.After, m) }):
		state.Phase = drover.PlanMoved
	case s.Order == memo.Committed:
		state.Phase = drover.PlanCuttingOver
	case len(s.in(drover.PlanPending)) == len(s.members):
		state.Phase = drover.PlanPending
	case len(s.in(drover.PlanRehearsing)) > 0, slices.ContainsFunc(s.members, s.owesRehearsal):
		state.Phase = drover.PlanRehearsing
	case len(s.in(drover.PlanStaged)) == len(s.members) && !s.Retry:
		state.Phase = drover.PlanStaged
	default:
		state.Phase = drover.PlanCopying
	}
	return state
}
