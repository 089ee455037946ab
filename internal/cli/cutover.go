package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
)

// migrationOf takes the name of a VMMigration, or of either of its VMs for the latest that has begun.
func (s *session) migrationOf(ctx context.Context, name string) (found *api.VMMigration, _ error) {
	var all api.VMMigrationList
	err := s.client.List(ctx, &all, s.scope(false))
	for i := range all.Items {
		switch m := &all.Items[i]; {
		case m.Name == name:
			return m, nil
		case m.Status.StartTime == nil || m.Spec.Source.VMRef.Name != name && machine.TargetOf(m) != s.key(name):
		case found == nil || found.Status.StartTime.Before(m.Status.StartTime) || found.Status.StartTime.Equal(m.Status.StartTime) && found.Status.Phase == api.MigrationPhaseFailed:
			found = m
		}
	}
	if found == nil {
		return nil, cmp.Or(err, fmt.Errorf("there is no VMMigration %s in the namespace %s, nor one of a VM of that name", name, s.namespace))
	}
	return found, nil
}

func (s *session) askOf(ctx context.Context, migration *api.VMMigration, annotation string) error {
	before := migration.DeepCopy()
	memo.Set(migration, annotation, "true")
	return s.client.Patch(ctx, migration, client.MergeFrom(before))
}

func (a *app) cutoverCommand() *cobra.Command {
	var (
		e editing
		o steering
	)
	cmd := &cobra.Command{Use: "cutover PLAN|MIGRATION|VM", Short: "Stop the sources of a wave or a migration, copy what is left and start the targets", Args: names(1, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		if plan, err := s.findPlan(ctx, args[0]); err != nil {
			return err
		} else if o.patience = e.patience; plan != nil || len(o.waves) > 0 {
			return o.cutPlanOver(ctx, s, args[0])
		}
		migration, err := s.migrationOf(ctx, args[0])
		if err != nil {
			return err
		} else if options := migration.Spec.Options; options == nil || options.Mode != api.MigrationWarm && options.Cutover == nil || migration.Status.CompletionTime != nil {
			return fmt.Errorf("the VMMigration %s waits for no cutover", migration.Name)
		} else if err := s.askOf(ctx, migration, api.AnnotationCutover); err != nil || e.patience.noWait {
			return err
		}
		waiting, cancel := e.patience.within(ctx)
		defer cancel()
		return s.seeThrough(waiting, migration, e.output)
	})
	o.addWavesTo(cmd, "the next that is not held")
	e.patience.addLongTo(cmd)
	e.output.addTo(cmd)
	return cmd
}

func (a *app) rollbackCommand() *cobra.Command {
	var (
		p patience
		o steering
	)
	cmd := &cobra.Command{Use: "rollback PLAN|MIGRATION|VM", Short: "Destroy the targets of a wave or a migration, and return to the sources", Args: names(1, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		confirm := func() error { return a.insist(ctx, "") }
		if plan, err := s.findPlan(ctx, args[0]); err != nil {
			return err
		} else if o.patience = p; plan != nil || len(o.waves) > 0 {
			return o.rollPlanBack(ctx, s, args[0], confirm)
		}
		migration, err := s.migrationOf(ctx, args[0])
		if err != nil {
			return err
		}
		source, status := migration.Spec.Source.VMRef.Name, &migration.Status
		if status.StartTime == nil {
			return fmt.Errorf("the VMMigration %s has not begun; delete it", migration.Name)
		} else if status.CommitTime != nil && status.TargetVMRef != nil {
			fmt.Fprintf(s.err, "warning: this destroys the VM %s, and all that it has written since %s is lost\n",
				strings.TrimPrefix(machine.TargetOf(migration).String(), s.namespace+"/"), status.CommitTime.Format(time.RFC3339))
			if err := confirm(); err != nil {
				return err
			}
		}
		if err := s.askOf(ctx, migration, api.AnnotationRollback); err != nil || p.noWait {
			return err
		}
		waiting, cancel := p.within(ctx)
		defer cancel()
		if _, err := track(waiting, s, source, migration, &api.VMMigrationList{}, rolledBack); err != nil {
			return err
		}
		_, err = fmt.Fprintf(s.out, "%s is as its spec says again, and %s is gone\n", source, migration.Spec.Target.Name)
		return err
	})
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask")
	o.addWavesTo(cmd, "none")
	p.addTo(cmd)
	return cmd
}

func rolledBack(migration *api.VMMigration, m *meter) (bool, error) {
	conditions := migration.Status.Conditions
	switch refusal, ready := meta.FindStatusCondition(conditions, api.ConditionRollbackRefused), meta.FindStatusCondition(conditions, api.ConditionReady); {
	case migration.Annotations[api.AnnotationRollback] != "":
	case refusal != nil:
		return false, errors.New("it is not rolled back: " + refusal.Message)
	case ready != nil && ready.Reason == api.ReasonRolledBack:
		return true, nil
	case migration.Status.CompletionTime == nil && obstacle(migration, conditions) != nil:
		m.show(migration.Status.Message, nil)
	}
	return false, nil
}
