package virtualmachine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// finalize lets a deleted object go, but only after its driver has said that the VM and its disks are gone.
func (p *pass) finalize(ctx context.Context) error {
	if !controllerutil.ContainsFinalizer(p.vm, api.FinalizerVirtualMachine) {
		return nil
	}
	if err := p.dispose(ctx); err != nil {
		return err
	}
	return client.IgnoreNotFound(status.EditMetadata(ctx, p.client, p.vm, func() {
		controllerutil.RemoveFinalizer(p.vm, api.FinalizerVirtualMachine)
	}))
}

func (p *pass) dispose(ctx context.Context) error {
	key, given := refs.HostOf(p.vm)
	if given && adoption.IsInherited(p.vm) && p.vm.Spec.DeletionPolicy != api.DeletionPolicyOrphan && p.vm.Annotations[api.AnnotationForceDelete] != "true" {
		// Its VM has no mark yet. One that is gone, or may be another object's, is not this one's to destroy.
		if _, err := p.find(ctx); err != nil && !slices.Contains([]string{api.ReasonLost, api.ReasonConflict}, status.Of(err).Reason) {
			return fmt.Errorf("the VM cannot be found: %w; to leave it where it is, set spec.deletionPolicy to Orphan", err)
		}
	}
	switch {
	case !given || p.owner.GetId() == "" || adoption.IsInherited(p.vm):
		p.warn("Orphaned", "The object has no ID or Provider on record, so no VM is deleted")
		return nil
	case p.vm.Spec.DeletionPolicy == api.DeletionPolicyOrphan:
		p.note("Orphaned", "The VM stays on the Provider %s, with the ID %.64s", key, p.owner.GetId())
		return nil
	case adoption.IsObserved(p.vm) && p.vm.Annotations[api.AnnotationForceDelete] == "true":
		p.warn("Orphaned", "The VM was only observed, and stays on the Provider %s", key)
		return nil
	case adoption.IsObserved(p.vm):
		return status.Stalled(api.ReasonObserved, "the VM is only observed, so it is not destroyed; to destroy it, run `%s`, and to keep it, set spec.deletionPolicy to Orphan",
			status.Accepting("VirtualMachine", p.vm))
	case p.awaitsDrain():
		return status.Waiting("waiting for its Node to be drained; its Events say how that stands")
	}
	err, forced := p.destroy(ctx, key), p.vm.Annotations[api.AnnotationForceDelete] == "true"
	switch {
	case err != nil && (status.Of(err).Reason == api.ReasonShuttingDown || !forced && underWay(status.Of(err))):
		return err
	case err == nil:
		// Only now is it certain that nothing uses its addresses.
		if err := p.book.Release(ctx, client.ObjectKeyFromObject(p.vm), nil); err != nil {
			return err
		}
		p.note("Deleted", "The VM and its disks are gone")
	case errors.Is(err, driver.ErrNotOurs):
		p.warn("Orphaned", "The VM with this name has another ID, and stays")
	case forced && ctx.Err() == nil:
		p.warn("Orphaned", "The VM may still exist: %.900v", err)
	default:
		return fmt.Errorf("the VM cannot be deleted: %w; to give up on it, set the annotation %s to \"true\"", err, api.AnnotationForceDelete)
	}
	return nil
}

// awaitsDrain is true of a node pool's member until the pool has drained its Node, or has given that up.
func (p *pass) awaitsDrain() bool {
	note, _ := memo.NodeOf(p.vm)
	return controllerutil.ContainsFinalizer(p.vm, api.FinalizerNode) && note.Drained.IsZero()
}

// destroy asks for no grant: one that was withdrawn must not trap a VM, and the owner mark keeps to this namespace.
func (p *pass) destroy(ctx context.Context, key client.ObjectKey) error {
	provider := &api.Provider{}
	if err := p.resolver.Get(ctx, "Provider", key, provider); err != nil {
		return err
	}
	h, err := p.open(ctx, provider)
	if err != nil {
		return err
	}
	if p.lifecycle().PreStop != nil {
		// A failed lookup must not pass the hook over, as that may take the VM's last snapshot.
		if state, err := h.driver.Get(ctx, p.owner); err != nil && !errors.Is(err, driver.ErrNotFound) {
			return err
		} else if err == nil && state.GetPower() == driverv1.Power_POWER_ON {
			if p.host, p.state = h, state; p.timeToShutDown() > 0 {
				if err := p.preStop(ctx); err != nil {
					return err
				}
			}
		}
	}
	if err := p.spareSnapshots(ctx); err != nil {
		return err
	}
	return h.driver.Delete(ctx, p.owner)
}
