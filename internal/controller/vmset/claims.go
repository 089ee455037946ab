package vmset

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/rollout"
)

// A DiskClaim has no owner reference: a set that is restored with a new UID must not have its data collected. Only what
// is here deletes one, and only one that this set has made or taken over from its namesake.

func (p *pass) retention() api.VMSetPersistentVolumeClaimRetentionPolicy {
	return *cmp.Or(p.set.Spec.PersistentVolumeClaimRetentionPolicy, &api.VMSetPersistentVolumeClaimRetentionPolicy{})
}

func (p *pass) newClaim(template api.PersistentVolumeClaimTemplate, slot rollout.Slot) *drover.DiskClaim {
	given := template.Metadata.DeepCopy()
	claim := &drover.DiskClaim{ObjectMeta: metav1.ObjectMeta{
		Name: rollout.ClaimName(template, slot.In(p.set.Name)), Annotations: given.Annotations, Finalizers: given.Finalizers,
		Labels: labels.Merge(given.Labels, labels.Set{api.LabelOrdinal: slot.String()}),
	}}
	p.mark(claim)
	return claim
}

// provideClaims sees to it that an ordinal has those of a revision. leaving names one that has to go first.
func (p *pass) provideClaims(ctx context.Context, reader client.Reader, r *rollout.Revision, slot rollout.Slot) (leaving string, _ error) {
	if slot.Extra {
		return "", nil
	}
	for _, template := range r.Claims {
		claim, wanted := &drover.DiskClaim{}, p.newClaim(template, slot)
		err := reader.Get(ctx, client.ObjectKeyFromObject(wanted), claim)
		switch set := claim.Annotations[api.AnnotationSet]; {
		case apierrors.IsNotFound(err):
			err = client.IgnoreAlreadyExists(p.client.Create(ctx, wanted))
		case !claim.DeletionTimestamp.IsZero():
			leaving = claim.Name
		case set == p.set.Name:
			err = status.EditMetadata(ctx, p.client, claim, func() {
				p.mark(claim)
				memo.Set(claim, memo.ScaledAway, "")
			})
		case set != "":
			err = status.Stalled(api.ReasonConflict, "the DiskClaim %s belongs to the VMSet %s; give the template in spec.volumeClaimTemplates another name", claim.Name, set)
		}
		if err != nil {
			return "", err
		}
	}
	return leaving, nil
}

func (p *pass) ownClaims(ctx context.Context) ([]drover.DiskClaim, error) {
	var list drover.DiskClaimList
	err := p.list(ctx, &list)
	return slices.DeleteFunc(list.Items, func(claim drover.DiskClaim) bool {
		return claim.Labels[api.LabelSetID] != p.id() || !claim.DeletionTimestamp.IsZero()
	}), err
}

// doomClaims comes before a member is scaled away. Only claims with this note go afterwards, so a policy that is
// changed to Delete spares those that were retained before.
func (p *pass) doomClaims(ctx context.Context, m member) error {
	if p.retention().WhenScaled != api.PersistentVolumeClaimRetentionPolicyDelete {
		return nil
	}
	for _, name := range refs.ClaimsOf(m.vm) {
		claim := &drover.DiskClaim{}
		err := p.client.Get(ctx, client.ObjectKey{Namespace: p.set.Namespace, Name: name}, claim)
		if err == nil && claim.Labels[api.LabelSetID] == p.id() && claim.Labels[api.LabelOrdinal] == m.String() {
			err = status.EditMetadata(ctx, p.client, claim, func() { memo.Set(claim, memo.ScaledAway, "true") })
		}
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func (p *pass) tendClaims(ctx context.Context) error {
	present := map[string]bool{}
	for _, m := range p.members {
		present[m.String()] = true
		// Its claim may have been on its way out when it was created.
		if r := p.history[m.Revision]; r != nil && m.vm.Status.ID == "" && !m.Going && p.rules.Wants(m.Slot) && !memo.Restored(m.vm) {
			if _, err := p.provideClaims(ctx, p.client, r.Revision, m.Slot); err != nil {
				return err
			}
		}
	}
	claims, err := p.ownClaims(ctx)
	for i := 0; i < len(claims) && err == nil; i++ {
		claim := &claims[i]
		slot, _ := rollout.SlotOf("", "-"+claim.Labels[api.LabelOrdinal])
		switch {
		case claim.Annotations[memo.ScaledAway] == "":
		case p.rules.Wants(slot) || p.retention().WhenScaled != api.PersistentVolumeClaimRetentionPolicyDelete:
			err = edit(ctx, p, claim, func(claim *drover.DiskClaim) { memo.Set(claim, memo.ScaledAway, "") })
		case !present[slot.String()]:
			err = p.remove(ctx, claim)
		}
	}
	return err
}

// finalize deletes the claims of a set whose policy says so, once its members are gone. A set that is deleted with its
// members left as orphans keeps them.
func (p *pass) finalize(ctx context.Context) error {
	if !controllerutil.ContainsFinalizer(p.set, api.FinalizerSet) {
		return nil
	}
	if err := p.readMembersLive(ctx); err != nil {
		return err
	}
	keep := controllerutil.ContainsFinalizer(p.set, metav1.FinalizerOrphanDependents) || adoption.IsObserved(p.set) ||
		p.retention().WhenDeleted != api.PersistentVolumeClaimRetentionPolicyDelete ||
		slices.ContainsFunc(p.members, func(m member) bool { return !metav1.IsControlledBy(m.vm, p.set) })
	if !keep {
		if done, err := p.destroy(ctx); !done {
			return err
		}
	}
	return client.IgnoreNotFound(status.EditMetadata(ctx, p.client, p.set, func() { controllerutil.RemoveFinalizer(p.set, api.FinalizerSet) }))
}

func (p *pass) destroy(ctx context.Context) (done bool, err error) {
	// The garbage collector would wait for the set to go first.
	for _, m := range p.members {
		if !m.Going {
			err = cmp.Or(err, p.remove(ctx, m.vm))
		}
	}
	if len(p.members) > 0 {
		return false, err
	}
	claims, err := p.ownClaims(ctx)
	for i := range claims {
		err = cmp.Or(err, p.remove(ctx, &claims[i]))
	}
	return err == nil, err
}
