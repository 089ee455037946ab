package migrationplan

import (
	"context"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/hook"
	"github.com/drover-vm/drover/internal/urlguard"
)

const (
	before, after = "before", "after"
	hookTime      = 10 * time.Minute
)

func (m *member) errand(kind string) string { return kind + "/" + m.planned.Name }

func (s *surge) owesHook(kind string, given *drover.WaveHook, m *member) bool {
	_, ended := m.note.Hooks[kind]
	return given != nil && !ended && m.migration.Spec.Target.PowerOn
}

// runHooks starts those that are owed, and says whether all have ended. Only a crash while one runs repeats it.
func (s *surge) runHooks(kind string, given *drover.WaveHook, members []*member) (ended bool) {
	members = slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return !s.owesHook(kind, given, m) })
	plan := client.ObjectKeyFromObject(s.plan)
	for _, m := range members[:min(len(members), int(s.plan.Spec.Limits.Total))] {
		vm := client.ObjectKey{Namespace: plan.Namespace, Name: map[string]string{before: m.Name, after: m.migration.Spec.Target.Name}[kind]}
		h := hook.Hook{LifecycleHandler: api.LifecycleHandler{Exec: given.Exec, HTTPGet: given.HTTPGet}, Guard: urlguard.Guard{Loopback: plan.Namespace == s.Resolver.Home}, Patient: kind == after}
		// Its end brings another pass, in which noteHooks takes the result.
		_, _ = s.hooks.Once(plan, m.errand(kind), string(m.migration.UID), hookTime, func(ctx context.Context) (err error) {
			if h.Target, err = s.Reach(ctx, vm); err != nil {
				return err
			}
			return h.Run(ctx)
		})
	}
	return len(members) == 0
}

// noteHooks records each hook that has ended, even in a wave that is held or paused: a result that stayed in memory would be
// lost to a restart, or fail the wave's next try.
func (s *surge) noteHooks(ctx context.Context) error {
	plan := client.ObjectKeyFromObject(s.plan)
	for _, m := range s.members {
		if m.migration == nil {
			continue
		}
		for _, kind := range []string{before, after} {
			ended, failure := s.hooks.Outcome(plan, m.errand(kind), string(m.migration.UID))
			if !ended {
				continue
			}
			// A retry would clear the failure at once.
			if failure == nil || !s.Retry {
				if err := s.noteHook(ctx, m, kind, failure); err != nil {
					return err
				}
			}
			s.hooks.Drop(plan, m.errand(kind))
		}
	}
	return nil
}

func (s *surge) noteHook(ctx context.Context, m *member, kind string, failure error) error {
	if m.note.Hooks[kind] = ""; failure != nil {
		m.note.Hooks[kind] = fmt.Sprintf("the hook %s it has failed: %.500v", kind, failure)
		m.Phase, m.Message = drover.PlanFailed, m.note.Hooks[kind]
	}
	return s.tell(ctx, m, func(migration *api.VMMigration) { m.note.Note(migration) })
}
