package vmmigration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/images"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// tidy leaves the target to its user, and removes all that was only for the move.
func (p *pass) tidy(ctx context.Context) error {
	if p.source != nil && p.source.Annotations[api.AnnotationFence] == p.key.String() {
		if err := status.EditMetadata(ctx, p.client, p.source, func() { memo.Set(p.source, memo.Leaving, "") }); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if p.target != nil && p.target.DeletionTimestamp.IsZero() {
		if arrival := memo.ArrivalOf(p.target); arrival != nil && p.target.Status.ID == "" && arrival.Stage == memo.Landed {
			return p.awaitTarget()
		} else if err := status.EditMetadata(ctx, p.client, p.target, func() { memo.Set(p.target, memo.Arriving, "") }); err != nil {
			return err
		}
	}
	return p.sweep(ctx)
}

func (p *pass) sweep(ctx context.Context) error {
	if p.j.Rehearsal != nil {
		if err := p.endRehearsal(ctx); err != nil {
			return err
		}
	}
	if err := p.dropSnapshots(ctx, p.j.Round+1); err != nil {
		return err
	}
	if p.j.Host == "" {
		p.releaseLandings(ctx, machine.TargetOf(p.migration))
	}
	if err := p.clearStage(ctx); err != nil {
		return err
	}
	p.j.Step, p.j.Marks, p.j.LastEnd = memo.Ended, nil, p.Clock.Now()
	return nil
}

// releaseLandings spares those of a VM that only has the name. What stays, the Provider's controller collects.
func (p *pass) releaseLandings(ctx context.Context, key client.ObjectKey) {
	vm := &api.VirtualMachine{}
	if err := p.Live.Get(ctx, key, vm); !apierrors.IsNotFound(err) && vm.Annotations[memo.MigratedBy] != p.key.String() {
		return
	}
	if to, err := p.reached(ctx); err == nil {
		_ = images.Release(ctx, to.Session, key)
	}
}

// undo removes the target, and returns the source to what its spec says. A target that has never been on a network is
// not waited for before that, as its hypervisor may be what has failed.
func (p *pass) undo(ctx context.Context) error {
	if moved, err := p.hasMoved(ctx); err != nil {
		return err
	} else if moved {
		p.commit()
		p.j.Step, p.j.RetryAt = memo.Tidying, time.Time{}
		return nil
	}
	if p.target != nil {
		if err := p.discard(ctx); err != nil {
			return err
		}
	}
	if p.source != nil && p.j.Moves {
		if err := p.unfence(ctx); err != nil {
			return err
		}
	}
	if p.target != nil {
		return status.Waiting("%s; waiting for the VM %s to be deleted: %s", p.j.Failure.Message, p.target.Name, p.target.Status.Message)
	}
	return p.sweep(ctx)
}

func (p *pass) discard(ctx context.Context) error {
	if p.committed() {
		if err := p.stopTarget(ctx); err != nil {
			return err
		}
	}
	if !p.target.DeletionTimestamp.IsZero() {
		return nil
	} else if err := haul.Instruct(ctx, p.client, p.target, func(a *memo.Arrival) { a.Stage = memo.Discarded }); err != nil {
		return err
	}
	if p.j.Moves && p.source != nil {
		if err := p.Book.HandOver(ctx, machine.TargetOf(p.migration), sourceOf(p.migration)); err != nil {
			return err
		}
	}
	return client.IgnoreNotFound(p.client.Delete(ctx, p.target, client.Preconditions{UID: &p.target.UID}))
}

func (p *pass) stopTarget(ctx context.Context) error {
	to, err := p.reached(ctx)
	if err := cmp.Or(err, haul.Instruct(ctx, p.client, p.target, func(a *memo.Arrival) { a.Stage = memo.Discarded })); err != nil {
		return err
	}
	switch state, err := to.Get(ctx, p.targetOwner()); {
	case errors.Is(err, driver.ErrNotFound):
	case err != nil:
		return fmt.Errorf("the source is not started while the target may run: %w; if it is certainly off, delete the VM %s with the annotation %s", err, p.target.Name, api.AnnotationForceDelete)
	case state.GetPower() != driverv1.Power_POWER_OFF:
		return status.Waiting("waiting for the VM %s to be stopped", p.target.Name)
	}
	return nil
}

func (p *pass) unfence(ctx context.Context) error {
	asked := p.source.Annotations[api.AnnotationFence]
	if asked == "" {
		// Someone may have taken the annotation off.
		state, err := p.sourceState(ctx)
		if errors.As(err, &setback{}) || p.j.Stopped.IsZero() {
			return nil
		} else if err != nil {
			return err
		}
		asked = state.GetFence()
	}
	switch asked {
	case p.key.String():
		if err := status.EditMetadata(ctx, p.client, p.source, func() {
			memo.Set(p.source, api.AnnotationFence, api.FenceLifted)
			memo.Set(p.source, memo.Leaving, "")
		}); err != nil {
			return err
		}
	case api.FenceLifted:
	default:
		return nil
	}
	return status.Waiting("%s; waiting for the source's fence to be lifted: %s", p.j.Failure.Message, p.source.Status.Message)
}

// heedRollback takes the request off, so that one that is refused does not act later.
func (p *pass) heedRollback(ctx context.Context) error {
	if p.migration.Annotations[api.AnnotationRollback] != "true" || p.deleted() {
		return nil
	}
	why, err := p.whyNoRollback(ctx)
	if err != nil {
		return err
	}
	if p.conditions().Flag(api.ConditionRollbackRefused, why != "", api.ReasonConflict, why); why == "" {
		p.work.End(p.key)
		p.j.Step, p.j.RetryAt = memo.Undoing, time.Time{}
		p.j.Failure = &memo.Failure{Reason: api.ReasonRolledBack, Message: "it has been rolled back"}
	}
	// The answer is there by the time that the request has gone.
	p.migration.Status.Conditions = slices.Clone(p.next.Conditions)
	if err := p.client.Status().Update(ctx, p.migration); err != nil {
		return err
	}
	return p.save(ctx, func() {
		if memo.Set(p.migration, api.AnnotationRollback, ""); why == "" {
			controllerutil.AddFinalizer(p.migration, api.FinalizerMigration)
		}
	})
}

func (p *pass) whyNoRollback(ctx context.Context) (string, error) {
	switch {
	case !p.committed() || p.j.Failure != nil && p.j.Failure.Reason == api.ReasonRolledBack:
		return "", nil
	case p.j.Host != "":
		return "the VM has only changed its host; move it back with another migration", nil
	case p.source == nil || !p.source.DeletionTimestamp.IsZero():
		return "the source is gone, so the target is all that there is", nil
	}
	state, err := p.sourceState(ctx)
	if errors.As(err, &setback{}) || state.GetLost() != "" {
		return "the source is not whole on its hypervisor, so the target may be all that there is", nil
	} else if err != nil || !p.j.Moves {
		return "", err
	}
	if fence := state.GetFence(); fence != "" && fence != p.key.String() {
		return "the source has since been moved by the VMMigration " + fence, nil
	}
	first := machine.Ancestor(p.source, p.sourceOwner())
	for _, namespace := range []string{p.migration.Namespace, machine.TargetOf(p.migration).Namespace} {
		var vms api.VirtualMachineList
		if err := p.client.List(ctx, &vms, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
			return "", err
		}
		for i := range vms.Items {
			vm := &vms.Items[i]
			key, kin := client.ObjectKeyFromObject(vm), machine.Ancestor(vm, refs.OwnerOf(vm)).GetId() == first.GetId()
			if kin && key != sourceOf(p.migration) && key != machine.TargetOf(p.migration) && !vm.Spec.Disconnected && !meta.IsStatusConditionTrue(vm.Status.Conditions, api.ConditionFenced) {
				return fmt.Sprintf("the guest has moved on to the VM %s; roll that migration back first", key), nil
			}
		}
	}
	return "", nil
}
