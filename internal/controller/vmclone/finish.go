package vmclone

import (
	"cmp"
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/memo"
)

// finish ends a clone for good, and is all that is done for it from then on.
func (p *pass) finish(ctx context.Context, outcome api.ClonePhase, alsoNote ...func()) error {
	if err := p.letGo(ctx, outcome, alsoNote...); err != nil {
		return err
	}
	if outcome != api.ClonePhaseReady {
		return p.lastSetback()
	}
	p.next.TargetRef = &api.LocalObjectReference{Name: p.clone.Spec.Target.Name}
	if p.next.ActualCloneType == "" && p.target != nil && memo.Made(p.clone, p.target) {
		// A crash or a restore has taken the status. A finished clone does not depend on its hypervisor, so this is a try.
		if _, state, err := p.look(ctx); err == nil {
			p.copied(state)
		}
	}
	return p.firstBoot(ctx)
}

// letGo notes the outcome first: from that write on, nothing here deletes the VM.
func (p *pass) letGo(ctx context.Context, outcome api.ClonePhase, alsoNote ...func()) error {
	making := p.isMaking()
	err := status.EditMetadata(ctx, p.client, p.clone, func() {
		if !memo.Claimed(p.clone) {
			memo.Set(p.clone, api.AnnotationID, "")
			memo.Claim(p.clone)
		}
		memo.Set(p.clone, memo.Finished, string(outcome))
		for _, note := range alsoNote {
			note()
		}
	})
	if err != nil {
		return err
	}
	p.next.Phase, p.next.CompletionTime = outcome, cmp.Or(p.next.CompletionTime, status.Time(p.clock.Now()))
	if making {
		p.steps.End(client.ObjectKeyFromObject(p.clone))
		// The VM's status changes all the time, so this patch asks for no version.
		before := p.target.DeepCopy()
		memo.Set(p.target, memo.Cloning, "")
		if memo.Set(p.target, memo.Fetched, ""); p.clone.Annotations[memo.FirstBootDue] != "" {
			memo.Set(p.target, memo.ClonedBy, string(p.clone.UID))
		}
		if err := p.client.Patch(ctx, p.target, client.MergeFrom(before)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return p.release(ctx)
}

func (p *pass) release(ctx context.Context) error {
	return client.IgnoreNotFound(status.EditMetadata(ctx, p.client, p.clone, func() { controllerutil.RemoveFinalizer(p.clone, api.FinalizerClone) }))
}

// finalize lets a deleted VMClone go once its VM is finished, or gone.
func (p *pass) finalize(ctx context.Context) error {
	switch {
	case !controllerutil.ContainsFinalizer(p.clone, api.FinalizerClone):
		return nil
	case memo.Outcome(p.clone) != "" || memo.Restored(p.clone):
		return p.letGo(ctx, cmp.Or(memo.Outcome(p.clone), api.ClonePhaseFailed))
	}
	if gone, err := p.discard(ctx); !gone {
		return cmp.Or(err, error(status.Waiting("waiting for the unfinished VM %s to be deleted", p.target.Name)))
	}
	return p.release(ctx)
}
