package vmset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/rollout"
)

type member struct {
	rollout.Member
	rollout.Health

	// vm must not be changed.
	vm *api.VirtualMachine
}

// isOwn never goes by the selector: labels are anybody's to set.
func (p *pass) isOwn(vm *api.VirtualMachine) bool {
	owner := metav1.GetControllerOf(vm)
	switch {
	case vm.Annotations[api.AnnotationSet] != p.set.Name:
		return false
	case owner == nil:
		return vm.Labels[api.LabelSetID] == p.id() || p.set.Annotations[api.AnnotationReclaim] == "true"
	}
	return owner.UID == p.set.UID || owner.Kind == "VMSet" && owner.Name == p.set.Name && vm.Labels[api.LabelSetID] == p.id()
}

func (p *pass) readMembers(ctx context.Context) error {
	var vms api.VirtualMachineList
	err := p.list(ctx, &vms)
	p.judge(vms.Items)
	return err
}

func (p *pass) readMembersLive(ctx context.Context) error {
	var vms api.VirtualMachineList
	err := p.live.List(ctx, &vms, client.InNamespace(p.set.Namespace), client.MatchingLabels{api.LabelSetID: p.id()})
	if err == nil {
		p.judge(vms.Items)
	}
	return err
}

func (p *pass) judge(vms []api.VirtualMachine) {
	p.members = nil
	for i := range vms {
		vm := &vms[i]
		slot, named := rollout.SlotOf(p.set.Name, vm.Name)
		if !named || !p.isOwn(vm) {
			continue
		}
		m := member{vm: vm, Member: rollout.Member{Slot: slot, Revision: vm.Annotations[api.AnnotationRevision], Going: !vm.DeletionTimestamp.IsZero()}}
		power := vm.Spec.PowerState
		if has := p.history[m.Revision]; has != nil {
			m.InPlace, power = has.inPlace, has.Template.Spec.PowerState
		}
		m.Health = rollout.HealthOf(vm, &p.set.Spec, cmp.Or(power, api.PowerStateOn) == api.PowerStateOn)
		m.Ready = !m.Since.IsZero()
		m.Available = m.Ready && p.untilAvailable(m) <= 0
		p.members = append(p.members, m)
	}
	slices.SortFunc(p.members, func(a, b member) int {
		if a.Extra == b.Extra {
			return cmp.Compare(a.Number, b.Number)
		}
		return cmp.Compare(a.String(), b.String())
	})
}

func (p *pass) untilAvailable(m member) time.Duration {
	if p.set.Spec.MinReadySeconds == 0 {
		return 0
	}
	// A stored time has lost its fraction of a second.
	return m.Since.Add(time.Duration(p.set.Spec.MinReadySeconds+1) * time.Second).Sub(p.clock.Now())
}

// takeBack is for members that a restore, or an earlier set of this name, has left without their owner.
func (p *pass) takeBack(ctx context.Context) error {
	stillThere := sync.OnceValue(func() error { return p.confirmSet(ctx) })
	for _, m := range p.members {
		if !m.Going && (!metav1.IsControlledBy(m.vm, p.set) || m.vm.Labels[api.LabelSetID] != p.id()) {
			if err := stillThere(); err != nil {
				return err
			} else if err := edit(ctx, p, m.vm, func(vm *api.VirtualMachine) { p.own(vm) }); err != nil {
				return err
			}
			p.acted = true
		}
	}
	err := status.EditMetadata(ctx, p.client, p.set, func() { memo.Set(p.set, api.AnnotationReclaim, "") })
	return cmp.Or(err, p.readMembers(ctx))
}

// confirmSet asks the API server, as the cache may not show yet that the set has been deleted with its members left as
// orphans. To own them again would destroy them.
func (p *pass) confirmSet(ctx context.Context) error {
	now := &api.VMSet{}
	if err := p.live.Get(ctx, client.ObjectKeyFromObject(p.set), now); client.IgnoreNotFound(err) != nil {
		return err
	} else if now.UID != p.set.UID || !now.DeletionTimestamp.IsZero() {
		return apierrors.NewConflict(api.GroupVersion.WithResource("vmsets").GroupResource(), p.set.Name, errors.New("it has been deleted"))
	}
	return nil
}

func (p *pass) newMember(from *rollout.Revision, slot rollout.Slot) *api.VirtualMachine {
	vm := from.VM(p.set.Name, slot)
	p.own(vm)
	if vm.Labels[api.LabelOrdinal] = slot.String(); p.set.Spec.NodePool != nil {
		controllerutil.AddFinalizer(vm, api.FinalizerNode)
	}
	return vm
}

func (p *pass) create(ctx context.Context, step rollout.Step) error {
	from := p.history[step.Revision].Revision
	vm, existing := p.newMember(from, step.Slot), &api.VirtualMachine{}
	if p.client.Get(ctx, client.ObjectKeyFromObject(vm), existing) == nil && !p.isOwn(existing) {
		return p.obstacle(existing)
	}
	// The cache may show that a member has gone before it shows that its claim goes too.
	if leaving, err := p.provideClaims(ctx, p.live, from, step.Slot); err != nil {
		return err
	} else if leaving != "" {
		// The member has its predecessor's name, so the claim would wait for it, and it for the claim. The watch knows
		// nothing of a claim that a user has made.
		wait := status.Waiting("waiting for the DiskClaim %s to be deleted, so that %s gets a new one", leaving, vm.Name)
		wait.After = time.Second
		return wait
	}
	vm.Annotations[api.AnnotationRevision] = step.Revision
	return client.IgnoreAlreadyExists(p.client.Create(ctx, vm))
}

// rehearse asks the API server whether it would take what a new template makes, before any member is given up for it.
func (p *pass) rehearse(ctx context.Context, r *rollout.Revision) error {
	slot := rollout.Slot{Number: p.rules.Start}
	try := func(path string, obj client.Object) error {
		err := p.live.Create(ctx, obj, client.DryRunAll)
		switch {
		case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
			return status.Stalled(api.ReasonInvalid, "%s: %v", path, err)
		case apierrors.IsAlreadyExists(err), apierrors.IsForbidden(err):
			// The name is taken, and a quota may be full, only until the old member has gone.
			return nil
		}
		return err
	}
	err := try("spec.template", p.newMember(r, slot))
	for i := 0; i < len(r.Claims) && err == nil; i++ {
		err = try(fmt.Sprintf("spec.volumeClaimTemplates[%d]", i), p.newClaim(r.Claims[i], slot))
	}
	return err
}

func (p *pass) obstacle(vm *api.VirtualMachine) error {
	earlier := vm.Annotations[api.AnnotationSet] == p.set.Name
	switch {
	case !vm.DeletionTimestamp.IsZero() || earlier && metav1.GetControllerOf(vm) != nil:
		return status.Waiting("waiting for an earlier VM %s to be deleted", vm.Name)
	case earlier:
		return status.Stalled(api.ReasonConflict, "the VM %s is from an earlier VMSet of this name; to take such members over, give this one the annotation `%s: \"true\"`",
			vm.Name, api.AnnotationReclaim)
	}
	return status.Stalled(api.ReasonConflict, "there already is a VM %s, which is not this set's and is left alone; delete it, or change spec.ordinals.start", vm.Name)
}

// change keeps the member out of service until finishChanges has seen it take effect.
func (p *pass) change(ctx context.Context, m member) error {
	wanted := p.history[p.rules.Update].VM(p.set.Name, m.Slot)
	return edit(ctx, p, m.vm, func(vm *api.VirtualMachine) {
		if at := wanted.Annotations[api.AnnotationRestartedAt]; at != "" && at != vm.Annotations[api.AnnotationRestartedAt] && p.set.Spec.NodePool == nil {
			memo.Set(vm, api.AnnotationRestart, vm.Status.BootID)
		}
		rollout.Resize(vm, wanted)
		memo.Set(vm, api.AnnotationRevision, p.rules.Update)
		memo.Set(vm, memo.Updating, cmp.Or(vm.Status.BootID, "off"))
	})
}

// finishChanges restarts each member once whose change waits for that. A Node has to be drained first, which only
// replacing it does.
func (p *pass) finishChanges(ctx context.Context) (err error) {
	for _, m := range p.members {
		before, seen := m.vm.Annotations[memo.Updating], &m.vm.Status
		waits := seen.BootID == before && meta.IsStatusConditionTrue(seen.Conditions, api.ConditionRestartRequired)
		switch {
		case before == "", m.Going, seen.ObservedGeneration != m.vm.Generation, !meta.IsStatusConditionTrue(seen.Conditions, api.ConditionReady):
			continue
		case seen.BootID != "" && m.vm.Annotations[api.AnnotationRestart] == seen.BootID:
			continue
		case waits && p.set.Spec.NodePool != nil:
			err = p.remove(ctx, m.vm)
		case waits:
			err = edit(ctx, p, m.vm, func(vm *api.VirtualMachine) { memo.Set(vm, api.AnnotationRestart, before) })
		default:
			err = edit(ctx, p, m.vm, func(vm *api.VirtualMachine) {
				memo.Set(vm, memo.Updating, "")
				memo.SetTime(vm, memo.UpdatedAt, p.clock.Now())
			})
		}
		if p.acted = true; err != nil {
			return err
		}
	}
	return nil
}
