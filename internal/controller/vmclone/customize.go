package vmclone

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/customize"
	"github.com/drover-vm/drover/internal/login"
	"github.com/drover-vm/drover/internal/memo"
)

// customize returns nil once all is done that comes before the clone's finish.
func (p *pass) customize(ctx context.Context, session *drivers.Session, plan customize.Plan) error {
	if len(plan.Documents)+len(plan.Steps)+len(plan.FirstBoot) == 0 {
		return nil
	}
	if p.next.CustomizationStatus == nil {
		p.next.CustomizationStatus = &api.CustomizationStatus{Started: true, CompletedSteps: plan.Documents}
	}
	steps, shown := plan.Steps, p.next.CustomizationStatus
	if p.wantsOn() {
		steps = slices.Concat(steps, plan.FirstBoot)
	}
	p.next.Phase = api.ClonePhaseCustomizing
	if err := p.runSteps(ctx, session, steps); err != nil {
		return err
	}
	switch shown.Completed = len(steps) == len(plan.Steps)+len(plan.FirstBoot); {
	case !shown.Completed:
		shown.Message = "the first-boot commands wait for the VM's start; keep this VMClone until then"
	case len(steps) == 0 && p.next.ActualCloneType != api.CloneTypeInstantClone:
		shown.Message = "the guest is given " + strings.Join(plan.Documents, ", ") + " at its first boot"
	default:
		shown.Message = "all steps are done"
	}
	return nil
}

// runSteps goes through those that the status does not list as completed.
func (p *pass) runSteps(ctx context.Context, session *drivers.Session, steps []customize.Step) error {
	shown := p.next.CustomizationStatus
	for _, step := range steps {
		if slices.Contains(shown.CompletedSteps, step.Name) {
			continue
		}
		target := login.Target{Driver: session, Owner: refs.OwnerOf(p.target)}
		var keysErr, accountErr error
		target.Keys, keysErr = p.keyring.Keys(ctx, target.Owner)
		target.Account, accountErr = p.resolver.GuestLogin(ctx, p.target)
		if err := cmp.Or(keysErr, accountErr); err != nil {
			return err
		}
		ended, err := p.steps.Once(client.ObjectKeyFromObject(p.clone), step.Name, string(p.target.UID), p.timeout(),
			func(ctx context.Context) error { return step.Run(ctx, target) })
		switch shown.CurrentStep = ""; {
		case !ended:
			shown.CurrentStep, shown.Message = step.Name, "waiting for the guest, or for "+step.Name
			return status.Waiting("customizing: %s", shown.Message)
		case err != nil:
			failed := tryAgain(api.ReasonFailed, "spec.customization: %s: %v", step.Name, err)
			shown.FailedSteps, shown.Message = []string{step.Name}, status.Of(failed).Message
			return failed
		}
		shown.CompletedSteps = append(shown.CompletedSteps, step.Name)
	}
	return nil
}

// firstBoot runs the commands that a finished clone has left for its VM's first start. The VM is its user's by now, so
// a failure is only reported.
func (p *pass) firstBoot(ctx context.Context) error {
	if p.clone.Annotations[memo.FirstBootDue] == "" {
		return nil
	}
	shown := cmp.Or(p.next.CustomizationStatus, &api.CustomizationStatus{Started: true})
	p.next.CustomizationStatus = shown
	// Anyone can give a VMClone the ID of a VM, so the VM has to name its clone too.
	switch {
	case memo.Restored(p.clone) || p.target == nil || !memo.Made(p.clone, p.target) || p.target.Annotations[memo.ClonedBy] != string(p.clone.UID):
		shown.Message = "the first-boot commands are not run, as the VM is gone or may have had them"
	case shown.Completed || len(shown.FailedSteps) > 0:
	case p.target.Status.PowerState != api.PowerStateOn:
		return nil
	default:
		plan, planErr := p.plan(ctx)
		session, err := p.open(ctx)
		if err = cmp.Or(planErr, err); err == nil {
			err = p.runSteps(ctx, session, plan.FirstBoot)
		}
		switch {
		case errors.As(err, &setback{}):
			p.warn(api.ReasonFailed, "%s", shown.Message)
		case err != nil:
			return err
		default:
			shown.Completed, shown.Message = true, "all steps are done"
		}
	}
	return status.EditMetadata(ctx, p.client, p.clone, func() { memo.Set(p.clone, memo.FirstBootDue, "") })
}
