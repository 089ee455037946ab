package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/rollout"
)

func (s *session) getSet(ctx context.Context, name string) (*api.VMSet, error) {
	set := &api.VMSet{}
	err := s.client.Get(ctx, s.key(name), set)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no VMSet %s in the namespace %s; see: kubectl get vmsets", name, s.namespace)
	}
	return set, err
}

// editSet stores a change, and follows the set until it has taken effect.
func (s *session) editSet(ctx context.Context, e editing, name string, change func(*api.VMSet) error) error {
	var set *api.VMSet
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		if set, err = s.getSet(ctx, name); err != nil {
			return err
		}
		before := set.DeepCopy()
		if err := change(set); err != nil {
			return err
		}
		return s.client.Patch(ctx, set, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
	if err != nil {
		return err
	}
	return s.showSet(ctx, e, set)
}

func (s *session) showSet(ctx context.Context, e editing, set *api.VMSet) error {
	set, text, err := s.awaitSet(ctx, e.patience, set)
	if err != nil {
		return err
	}
	presentable(set)
	return e.output.print(s.out, set, text)
}

// awaitSet returns a set as it is once ready, and a line that says so.
func (s *session) awaitSet(ctx context.Context, p patience, set *api.VMSet) (_ *api.VMSet, text string, err error) {
	if p.noWait {
		return set, set.Name + ": the request is stored\n", nil
	}
	waiting, cancel := p.within(ctx)
	defer cancel()
	set, err = track(waiting, s, set.Name, set, &api.VMSetList{}, func(set *api.VMSet, m *meter) (bool, error) {
		ready, update := meta.FindStatusCondition(set.Status.Conditions, api.ConditionReady), cmp.Or(set.Status.UpdateStatus, &api.VMSetUpdateStatus{})
		switch {
		case ready == nil || ready.ObservedGeneration != set.Generation:
		case ready.Status == metav1.ConditionTrue:
			if text = ready.Message; update.Phase != api.VMSetUpdatePhaseCompleted {
				text += "; " + update.Message
			}
			return true, nil
		case meta.IsStatusConditionTrue(set.Status.Conditions, api.ConditionStalled):
			return false, errors.New(ready.Message)
		case update.Phase == api.VMSetUpdatePhaseFailed:
			return false, errors.New(update.Message)
		default:
			m.show(ready.Message, nil)
		}
		return false, nil
	})
	s.tellOfHints(set.Name, set.Status.Conditions)
	return set, set.Name + ": " + text + "\n", err
}

func (a *app) setCommand(cmd *cobra.Command, change func(context.Context, *session, *api.VMSet, []string) error) *cobra.Command {
	var e editing
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		return s.editSet(ctx, e, args[0], func(set *api.VMSet) error { return change(ctx, s, set, args[1:]) })
	})
	e.patience.addTo(cmd)
	e.output.addTo(cmd)
	return cmd
}

func (a *app) scaleCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "scale SET REPLICAS", Short: "Give a VMSet more or fewer members", Args: names(2, 2)}
	return a.setCommand(cmd, func(_ context.Context, _ *session, set *api.VMSet, args []string) error {
		replicas, err := strconv.ParseUint(args[0], 10, 31)
		if set.Spec.Replicas = new(int32(replicas)); err != nil {
			return fmt.Errorf("%q is no number of replicas", args[0])
		}
		return nil
	})
}

func (a *app) rolloutCommand() *cobra.Command {
	var to int64
	undo := a.setCommand(&cobra.Command{Use: "undo SET", Short: "Roll back to an earlier template", Args: names(1, 1)},
		func(ctx context.Context, s *session, set *api.VMSet, _ []string) error { return s.undo(ctx, set, to) })
	undo.Flags().Int64Var(&to, "to-revision", 0, "its number in the history (default: the one before this)")
	restart := a.setCommand(&cobra.Command{Use: "restart SET", Short: "Restart the members in turn, within the rollout's budgets", Args: names(1, 1)},
		func(_ context.Context, _ *session, set *api.VMSet, _ []string) error {
			if set.Spec.UpdateStrategy.Type == api.VMSetUpdateStrategyOnDelete {
				return errors.New("a set that updates OnDelete restarts no member by itself; use: drover restart")
			}
			memo.Set(&set.Spec.Template.Metadata, api.AnnotationRestartedAt, time.Now().UTC().Format(time.RFC3339Nano))
			return nil
		})
	return group("rollout", "Follow, undo and restart the rollout of a VMSet", a.rolloutStatusCommand(), a.historyCommand(), undo, restart)
}

func (a *app) rolloutStatusCommand() *cobra.Command {
	var e editing
	cmd := &cobra.Command{Use: "status SET", Short: "Wait until a VMSet's members are as its spec says", Args: names(1, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		set, err := s.getSet(ctx, args[0])
		if err != nil {
			return err
		}
		return s.showSet(ctx, e, set)
	})
	e.patience.addTimeoutTo(cmd)
	e.output.addTo(cmd)
	return cmd
}

// history returns a set's revisions, the oldest first.
func (s *session) history(ctx context.Context, set *api.VMSet) ([]appsv1.ControllerRevision, error) {
	var list appsv1.ControllerRevisionList
	err := s.client.List(ctx, &list, client.InNamespace(set.Namespace), client.HasLabels{api.LabelSetID})
	own := slices.DeleteFunc(list.Items, func(r appsv1.ControllerRevision) bool { return !metav1.IsControlledBy(&r, set) })
	slices.SortFunc(own, func(a, b appsv1.ControllerRevision) int { return cmp.Compare(a.Revision, b.Revision) })
	return own, err
}

func (a *app) historyCommand() *cobra.Command {
	var output format
	cmd := &cobra.Command{Use: "history SET", Short: "List a VMSet's templates; * is the present one", Args: names(1, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		set, err := s.getSet(ctx, args[0])
		if err != nil {
			return err
		}
		revisions, err := s.history(ctx, set)
		if err != nil {
			return err
		}
		members, t := map[string]int{}, newTable(false)
		for _, member := range set.Status.VMStatus {
			members[member.Revision]++
		}
		t.add("", "REVISION", "NAME", "MEMBERS", "AGE", "CAUSE")
		for i := range revisions {
			r := &revisions[i]
			number := fmt.Sprint(r.Revision)
			if r.Name == set.Status.UpdateRevision {
				number += " *"
			}
			t.add("", number, r.Name, fmt.Sprint(members[r.Name]), duration.HumanDuration(time.Since(r.CreationTimestamp.Time)), r.Annotations[api.AnnotationChangeCause])
			presentable(r)
		}
		return output.print(s.out, listOf(revisions), t.String())
	})
	output.addTo(cmd)
	return cmd
}

func (s *session) undo(ctx context.Context, set *api.VMSet, to int64) error {
	revisions, err := s.history(ctx, set)
	if err != nil {
		return err
	}
	for _, r := range slices.Backward(revisions) {
		content, err := rollout.Decode(r.Data.Raw)
		if err != nil {
			return fmt.Errorf("the revision %d is damaged: %w", r.Revision, err)
		}
		if r.Revision == to || to == 0 && !content.Equal(rollout.RevisionOf(&set.Spec)) {
			set.Spec.Template, set.Spec.VolumeClaimTemplates = content.Template, content.Claims
			memo.Set(set, api.AnnotationChangeCause, r.Annotations[api.AnnotationChangeCause])
			return nil
		}
	}
	return fmt.Errorf("%s has no such revision to go back to; see: drover rollout history %[1]s", set.Name)
}
