package migrationplan

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/fleet"
	"github.com/drover-vm/drover/internal/memo"
)

// beginTime is how long a VM gets to be adopted and to pass its own preflight.
const beginTime = 2 * time.Minute

// member is a planned VM.
type member struct {
	drover.PlannedVMStatus

	planned drover.PlannedVM
	// migration is the cache's own, and is nil until the VM has begun. Until then vm is from the census.
	migration *api.VMMigration
	vm        fleet.VM
	note      memo.Planned
}

func (m *member) asked(annotation string) string { return m.migration.Annotations[annotation] }

func (m *member) reason() string {
	if ready := meta.FindStatusCondition(m.migration.Status.Conditions, api.ConditionReady); ready != nil {
		return ready.Reason
	}
	return ""
}

// look sets the phase, and says whether the VM counts against the limits.
func (m *member) look(wave memo.Wave, now time.Time) (busy bool) {
	if m.Phase = drover.PlanPending; m.migration == nil {
		return false
	}
	s := &m.migration.Status
	rehearsal, failedHook := cmp.Or(s.Rehearsal, &api.MigrationRehearsal{}), cmp.Or(m.note.Hooks[before], m.note.Hooks[after])
	m.Percentage = cmp.Or(s.Progress, &api.MigrationProgress{}).Percentage
	switch request := m.asked(api.AnnotationRehearse); {
	case !m.migration.DeletionTimestamp.IsZero():
		m.Phase = drover.PlanRollingBack
	case s.Phase == api.MigrationPhaseFailed, failedHook != "":
		m.Phase, m.Message = drover.PlanFailed, cmp.Or(failedHook, s.Message)
	case s.Phase == api.MigrationPhaseReady:
		m.Phase, m.Percentage = drover.PlanMoved, 100
	case s.StartTime == nil && (m.reason() == api.ReasonBlocked || now.Sub(m.migration.CreationTimestamp.Time) > beginTime):
		m.Phase, m.Message = drover.PlanFailed, s.Message
	case m.asked(api.AnnotationCutover) != "":
		m.Phase, busy = drover.PlanCuttingOver, true
	case request != "" && (request != rehearsal.Request || !m.isStaged()):
		m.Phase, busy = drover.PlanRehearsing, true
	case !m.isStaged():
		m.Phase, busy = drover.PlanCopying, true
	case wave.Rehearsal != "" && wave.Rehearsal == rehearsal.Request && !rehearsal.Passed:
		m.Phase, m.Message = drover.PlanFailed, "its rehearsal has failed: "+rehearsal.Message
	default:
		m.Phase, m.Message = drover.PlanStaged, rehearsal.Message
	}
	return busy
}

func (m *member) isStaged() bool {
	return meta.IsStatusConditionTrue(m.migration.Status.Conditions, api.ConditionAwaitingCutover)
}

// slots counts the VMs at work, in all and on each host and datastore.
type slots struct {
	limits drover.PlanLimits
	used   map[string]int32
}

func (s slots) of(vm memo.Planned) map[string]int32 {
	limits := map[string]int32{"": s.limits.Total}
	if vm.Host != "" {
		limits["host/"+vm.Host] = s.limits.PerHost
	}
	for _, name := range vm.Datastores {
		limits["datastore/"+name] = s.limits.PerDatastore
	}
	return limits
}

func (s slots) take(vm memo.Planned) {
	for key := range s.of(vm) {
		s.used[key]++
	}
}

// admit takes a VM's slots if all of them are free.
func (s slots) admit(vm memo.Planned) bool {
	for key, limit := range s.of(vm) {
		if s.used[key] >= limit {
			return false
		}
	}
	s.take(vm)
	return true
}
