package vmclone

import (
	"cmp"
	"context"
	"slices"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/origin"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/customize"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
)

// begin creates the target's object. What is refused here has made nothing, and an edit can put it right.
func (p *pass) begin(ctx context.Context) error {
	source, sourceErr := p.source(ctx)
	plan, planErr := p.plan(ctx)
	if err := status.All(planErr, p.resolver.MayCreate(ctx, machine.TargetNamespace(p.clone), p.clone.Namespace), sourceErr); err != nil {
		return err
	}
	vm, refusals := machine.CloneTarget(p.clone, source.CloneSource)
	if source.Namespace != vm.Namespace {
		// There the name would stand for someone else's Secret.
		vm.Spec.GuestSecretRef = nil
	}
	if err := cmp.Or(refusals.Err(), p.mayUseSecrets(ctx, vm)); err != nil {
		return err
	}
	if source.Owner != nil && source.Provider() != refs.Key(vm.Spec.ProviderRef, vm.Namespace) {
		if err := p.prepareAbroad(ctx, source, vm); err != nil {
			return err
		}
	}
	if vm.Spec.PowerState = api.PowerStateOff; p.wantsOn() || len(plan.Steps) > 0 {
		vm.Spec.PowerState = api.PowerStateOn
	}
	err := status.EditMetadata(ctx, p.client, p.clone, func() {
		// Each attempt has an ID of its own, so that it takes up nothing of the last.
		memo.Set(p.clone, api.AnnotationID, uuid.NewString())
		memo.Set(p.clone, memo.Finished, "")
		memo.Set(p.clone, memo.FirstBootDue, "")
		memo.Claim(p.clone)
		controllerutil.AddFinalizer(p.clone, api.FinalizerClone)
	})
	if err != nil {
		return err
	}
	memo.Set(vm, api.AnnotationID, p.clone.Annotations[api.AnnotationID])
	memo.Set(vm, memo.Cloning, client.ObjectKeyFromObject(p.clone).String())
	if err := p.client.Create(ctx, vm); apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		return giveUp(api.ReasonInvalid, "spec.target: %v", err)
	} else if err != nil {
		return err
	}
	p.target = vm
	return p.follow(ctx)
}

func (p *pass) source(ctx context.Context) (origin.Source, error) {
	source, err := origin.Of(ctx, p.resolver, p.clone)
	switch {
	case err != nil:
		return source, err
	case source.Going:
		return source, status.Waiting("the source is being deleted")
	case source.Snapshot == "":
		return source, nil
	}
	session, err := p.pool.OpenFor(ctx, source.Provider(), p.clone.Namespace)
	if err != nil {
		return source, err
	}
	state, err := session.Get(ctx, source.Owner)
	source.Disks = driver.FindSnapshot(state.GetSnapshots(), source.Snapshot).GetDisks()
	return source, err
}

// plan also judges the options, which the VM's controller is going to need.
func (p *pass) plan(ctx context.Context) (customize.Plan, error) {
	secrets, err := p.resolver.Secrets(ctx, p.clone.Namespace, machine.CloneSecrets(p.clone))
	if err != nil {
		return customize.Plan{}, err
	}
	plan, ofGuest := customize.New(p.clone.Spec.Customization, secrets)
	_, ofOptions := machine.CloneOptions(p.clone, secrets)
	return plan, slices.Concat(ofOptions, ofGuest).Err()
}

// mayUseSecrets keeps a VMClone from reading another namespace's Secrets through the guest that it makes there.
func (p *pass) mayUseSecrets(ctx context.Context, vm *api.VirtualMachine) error {
	for _, ref := range machine.SecretsOf(vm) {
		secret := &corev1.Secret{}
		err := p.resolver.Get(ctx, "Secret", client.ObjectKey{Namespace: vm.Namespace, Name: ref.Name}, secret)
		if err = cmp.Or(err, refs.Granted("Secret", secret, p.clone.Namespace)); err != nil {
			return err
		}
	}
	return nil
}
