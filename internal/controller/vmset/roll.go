package vmset

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/rollout"
)

// writers is how many members are written at once.
const writers = 16

func (p *pass) plan() []rollout.Step {
	members := make([]rollout.Member, len(p.members))
	for i, m := range p.members {
		members[i] = m.Member
	}
	return rollout.Plan(p.rules, members)
}

// roll takes the next steps.
func (p *pass) roll(ctx context.Context) error {
	steps, err := rollout.Confirm(p.rules, p.plan(), func() ([]rollout.Step, error) {
		err := p.readMembersLive(ctx)
		return p.plan(), err
	})
	if err != nil || len(steps) == 0 {
		return err
	}
	p.acted = true
	// What the API server refuses for one member it refuses for all, so one goes ahead.
	first := p.take(ctx, steps[0])
	if first != nil && !slices.Contains([]string{api.ReasonConflict, api.ReasonWaiting}, status.Of(first).Reason) {
		return first
	}
	errs := make([]error, len(steps))
	var group errgroup.Group
	group.SetLimit(writers)
	for i := 1; i < len(steps); i++ {
		group.Go(func() error {
			errs[i] = p.take(ctx, steps[i])
			return nil
		})
	}
	errs[0], _ = first, group.Wait()
	return cmp.Or(errs...)
}

func (p *pass) take(ctx context.Context, step rollout.Step) (err error) {
	var m member
	if i := slices.IndexFunc(p.members, func(m member) bool { return m.Slot == step.Slot }); i >= 0 {
		m = p.members[i]
	}
	name := step.In(p.set.Name)
	switch step.Verb {
	case rollout.Create:
		err = p.create(ctx, step)
	case rollout.Change:
		err = p.change(ctx, m)
	case rollout.Replace:
		if err = p.remove(ctx, m.vm); err == nil {
			p.events.Eventf(p.set, m.vm, corev1.EventTypeNormal, "Replacing", "Replacing", "Replacing %s, for the revision %s", name, p.rules.Update)
		}
	case rollout.Remove:
		if err = p.doomClaims(ctx, m); err == nil {
			err = p.remove(ctx, m.vm)
		}
	}
	switch {
	case apierrors.IsInvalid(err):
		return status.Stalled(api.ReasonInvalid, "spec.template: %v", err)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("the member %s: %w", name, err)
	}
	return err
}
