package vmmigration

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/ledger"
	"github.com/drover-vm/drover/internal/controller/networks"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/preflight"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// lookAgainAfter is how often a migration that is blocked is judged anew: no event says that a hypervisor has changed.
const lookAgainAfter = 30 * time.Second

// begin starts an attempt, if preflight passes. Until then nothing is changed.
func (p *pass) begin(ctx context.Context) error {
	p.next.Phase = api.MigrationPhaseValidating
	plan, findings, err := p.preflight(ctx)
	if err != nil {
		outcome := status.Of(err)
		outcome.After = cmp.Or(outcome.After, lookAgainAfter)
		return outcome
	}
	if p.next.Findings = findings; findings.Blockers() != "" {
		blocked := status.Stalled(api.ReasonBlocked, "%s", findings.Blockers())
		blocked.After = lookAgainAfter
		return blocked
	} else if p.options.PreflightOnly {
		return &status.NotReady{Reason: api.ReasonPreflightPassed, Message: "nothing stands in its way; to begin, take options.preflightOnly off"}
	}
	plan.Began, plan.Round, plan.Kept = p.Clock.Now(), 1, 1
	if p.j != nil {
		plan.Retries, plan.Staged = p.j.Retries+1, p.j.Staged
	}
	p.j, p.target, p.next.ValidationResults, p.next.DiskInfo = plan, nil, nil, nil
	p.note("Began", "Moving the VM %s to the Provider %s", p.source.Name, p.targetProvider())
	return p.save(ctx, func() {
		// Each attempt has an ID of its own, so that it takes up nothing of the last.
		memo.Set(p.migration, api.AnnotationID, uuid.NewString())
		memo.Claim(p.migration)
		controllerutil.AddFinalizer(p.migration, api.FinalizerMigration)
	})
}

// preflight fails only if it cannot judge.
func (p *pass) preflight(ctx context.Context) (plan *memo.Journey, f preflight.Findings, _ error) {
	spec := &p.migration.Spec
	p.source = &api.VirtualMachine{}
	if err := p.Resolver.Get(ctx, "VirtualMachine", sourceOf(p.migration), p.source); err != nil {
		return nil, nil, err
	}
	host, err := refs.Existing(p.source)
	if err := cmp.Or(err, p.Resolver.MayCreate(ctx, machine.TargetOf(p.migration).Namespace, p.migration.Namespace)); err != nil {
		return nil, nil, err
	}
	if adoption.IsObserved(p.source) {
		return nil, nil, status.Waiting("the VM %s is only observed, and so could not be stopped: %s", p.source.Name, p.source.Status.Message)
	}
	from, to, err := p.sides(ctx)
	if err != nil {
		return nil, nil, err
	}
	state, err := from.Get(ctx, refs.OwnerOf(p.source))
	if err != nil {
		return nil, nil, err
	}
	plan = &memo.Journey{Step: memo.Placing, SourceID: state.GetOwner().GetId(), Provider: host.String(), Mode: p.options.Mode, Moves: preflight.Moves(spec, state)}
	if f = p.judgeSource(ctx, host, state); host == p.targetProvider() {
		return plan, append(f, p.judgeMove(ctx, from, state, plan)...), nil
	}
	if ref := spec.Source.SnapshotRef; ref != nil {
		if plan.Given, err = p.givenSnapshot(ctx, ref.Name, state); err != nil {
			return nil, nil, err
		}
	}
	forGuest, err := p.judgeGuest(ctx, from, to, state, plan)
	if f = append(f, forGuest...); err != nil && !errors.Is(err, driver.ErrUnsupported) {
		return nil, nil, err
	}
	facts, refusals, err := p.survey(ctx, from, to, state, plan)
	if errors.Is(err, driver.ErrUnsupported) {
		f.BlockIf(true, "Transport", "%v", err)
		return plan, f, nil
	} else if err != nil {
		return nil, nil, err
	}
	f.BlockIf(len(refusals) > 0, "Target", "%v", refusals)
	more, err := p.judgeTarget(ctx, &facts, plan)
	last := cmp.Or(p.next.Progress, &api.MigrationProgress{})
	p.next.Progress = &api.MigrationProgress{TotalBytes: int64(preflight.Bytes(facts.Portrait)), CurrentPhase: last.CurrentPhase, PhaseStartTime: last.PhaseStartTime}
	p.next.Transport = p.transport(ctx, from, to, facts)
	return plan, slices.Concat(f, more, preflight.Judge(facts), p.judgeStorage(ctx, from, to)), err
}

func (p *pass) judgeSource(ctx context.Context, host client.ObjectKey, state *driverv1.State) (f preflight.Findings) {
	vm, named := p.source, p.migration.Spec.Source.ProviderRef
	f.BlockIf(named != nil && refs.Key(named, p.migration.Namespace) != host, "Source", "source.providerRef: the VM is on the Provider %s; name that, or leave the field out", host)
	fence := cmp.Or(state.GetFence(), vm.Annotations[api.AnnotationFence])
	f.BlockIf(fence != "", "Source", "the VM has been fenced by the VMMigration %s; move the VM that took its place", fence)
	f.BlockIf(!vm.DeletionTimestamp.IsZero() || memo.ArrivalOf(vm) != nil || vm.Annotations[memo.Cloning] != "", "Source", "the VM is being made or deleted; wait for that")
	f.BlockIf(state.GetLost() != "", "Source", "%s", state.GetLost())
	// A fence reaches the hypervisor with the rest of the spec.
	f.BlockIf(meta.IsStatusConditionTrue(vm.Status.Conditions, api.ConditionStalled), "Source", "the VM's own spec must be put right first: %s", vm.Status.Message)
	if owner := metav1.GetControllerOf(vm); owner != nil && host != p.targetProvider() {
		f.BlockIf(true, "Source", "the VM belongs to the %s %s, which would make another; change that one's template", owner.Kind, owner.Name)
	}
	for _, other := range p.involving(ctx, sourceOf(p.migration)) {
		if j, _ := memo.JourneyOf(&other); other.UID != p.migration.UID && j != nil && j.Step != memo.Ended && j.SourceID == state.GetOwner().GetId() {
			f.BlockIf(true, "Source", "the VMMigration %s is moving the VM; wait for that, or delete it", other.Name)
		}
	}
	return f
}

func (p *pass) givenSnapshot(ctx context.Context, name string, state *driverv1.State) (string, error) {
	object := &api.VMSnapshot{}
	if err := p.Resolver.Get(ctx, "VMSnapshot", client.ObjectKey{Namespace: p.migration.Namespace, Name: name}, object); err != nil {
		return "", err
	}
	tie, err := refs.Taken(object)
	if err != nil {
		return "", err
	} else if !proto.Equal(tie.VM, state.GetOwner()) || tie.Among(state, object) == nil {
		return "", status.Stalled(api.ReasonInvalid, "source.snapshotRef: the VMSnapshot %s is not one of the VM's", name)
	}
	return tie.ID, nil
}

// survey asks both drivers, and drafts the target.
func (p *pass) survey(ctx context.Context, from, to haul.Side, state *driverv1.State, plan *memo.Journey) (f preflight.Facts, refusals machine.Refusals, err error) {
	f.MigrationSource = machine.MigrationSource{VM: p.source, State: state, From: from.Provider.Spec.Type, To: to.Provider.Spec.Type, Moves: plan.Moves, GetsVirtio: plan.GetsVirtio}
	if err := cmp.Or(from.CanCopy(ctx), to.CanCopy(ctx)); err != nil {
		return f, nil, err
	} else if f.Portrait, err = from.Disks.Survey(ctx, state.GetOwner(), plan.Given); err != nil {
		return f, nil, err
	} else if f.Intake, err = to.Disks.Intake(ctx); err != nil {
		return f, nil, err
	} else if len(f.Portrait.GetDisks()) == 0 {
		return f, nil, driver.Errorf(driver.ErrUnsupported, "the VM has no disk")
	}
	f.Spec, f.Left, f.Reached = p.migration.Spec, from.Health(ctx).Info, to.Health(ctx).Info
	f.Target, refusals = machine.MigrationTarget(p.migration, f.MigrationSource)
	memo.ArrivalFor(f.Portrait).Note(f.Target)
	return f, refusals, nil
}

// judgeTarget has the API server, placement and the target's driver try the VM, and completes the facts.
func (p *pass) judgeTarget(ctx context.Context, facts *preflight.Facts, plan *memo.Journey) (f preflight.Findings, _ error) {
	vm := facts.Target
	switch err := p.Live.Create(ctx, vm.DeepCopy(), client.DryRunAll); {
	case apierrors.IsAlreadyExists(err):
		f.BlockIf(true, "Name", "there already is a VM %s, and it is never overwritten; choose another name", client.ObjectKeyFromObject(vm))
	case apierrors.IsInvalid(err) || apierrors.IsForbidden(err):
		f.BlockIf(true, "Target", "the target would be refused: %v", err)
	case err != nil:
		return nil, err
	}
	var class *api.VMClass
	if ref := vm.Spec.ClassRef; ref != nil {
		// Placement tells of one that is missing.
		class = &api.VMClass{}
		_ = p.Resolver.Shared(ctx, "VMClass", ref, vm.Namespace, class)
	}
	facts.Platform = machine.PlatformOf(class)
	ranking, err := p.Preview(ctx, vm, p.client, 1)
	switch {
	case haul.Passing(err):
		return nil, err
	case err != nil:
		f.BlockIf(true, "Target", "the target cannot be made: %v", err)
	case len(ranking.Best) == 0:
		f.BlockIf(true, "Target", "the target has no place: %s", ranking.Complaint())
	default:
		facts.Datastore = cmp.Or(ranking.Best[0].Datastore, facts.Reached.GetDefaults().GetDatastore())
	}
	clashes, err := p.judgeAddresses(ctx, vm, plan.Moves)
	return append(f, clashes...), err
}

func (p *pass) judgeAddresses(ctx context.Context, vm *api.VirtualMachine, moves bool) (f preflight.Findings, _ error) {
	for _, nic := range vm.Spec.Networks {
		if nic.NetworkRef == nil || nic.IPAddress == "" || !moves {
			continue
		}
		claims, err := networks.Claims(ctx, p.client, networks.OnNetwork(refs.Key(nic.NetworkRef, vm.Namespace)))
		if err != nil {
			return nil, err
		}
		f.BlockIf(slices.ContainsFunc(claims, func(claim *drover.IPClaim) bool {
			return claim.Spec.Address == nic.IPAddress && claim.Spec.VM != sourceOf(p.migration).String()
		}), "Address", "another VM has the address %s on the network %s; give the NIC %s another in target.networks", nic.IPAddress, nic.NetworkRef.Name, nic.Name)
	}
	return f, nil
}

// place creates the target's object, which holds its name, place and quota while the disks are copied.
func (p *pass) place(ctx context.Context) error {
	if p.target == nil {
		if err := p.order(ctx); err != nil {
			return err
		}
	}
	at := ledger.Decided(p.target)
	if at == nil {
		return p.awaitTarget()
	}
	if err := haul.Instruct(ctx, p.client, p.target, func(a *memo.Arrival) { a.Datastore = at.Datastore }); err != nil {
		return err
	}
	switch {
	case p.j.Mode == api.MigrationWarm, *p.options.Cutover != api.MigrationCutover{}:
		p.j.Step = memo.Rounds
	case p.j.Moves:
		p.j.Step = memo.Stopping
	default:
		p.j.Step = memo.Final
	}
	return nil
}

func (p *pass) order(ctx context.Context) error {
	from, to, err := p.sides(ctx)
	if err := cmp.Or(err, p.Resolver.MayCreate(ctx, machine.TargetOf(p.migration).Namespace, p.migration.Namespace)); err != nil {
		return err
	}
	state, err := from.Get(ctx, p.sourceOwner())
	if err != nil {
		return judged(err)
	}
	facts, refusals, err := p.survey(ctx, from, to, state, p.j)
	if err := cmp.Or(err, refusals.Err()); err != nil {
		return judged(err)
	}
	memo.Set(facts.Target, api.AnnotationID, p.targetOwner().GetId())
	memo.Set(facts.Target, memo.MigratedBy, p.key.String())
	switch err := p.client.Create(ctx, facts.Target); {
	case apierrors.IsAlreadyExists(err):
		// It may be our own, from a create whose reply was lost.
		if err := p.Live.Get(ctx, machine.TargetOf(p.migration), facts.Target); err != nil {
			return err
		}
	case apierrors.IsInvalid(err) || apierrors.IsForbidden(err):
		return giveUp(api.ReasonInvalid, "spec.target: %v", err)
	case err != nil:
		return err
	}
	p.target = facts.Target
	if p.disown(); p.target == nil {
		return giveUp(api.ReasonConflict, "there already is a VM %s, and it is never overwritten; choose another name", machine.TargetOf(p.migration))
	}
	return nil
}

func (p *pass) awaitTarget() error {
	return status.Waiting("the VM %s: %s", p.target.Name, cmp.Or(p.target.Status.Message, "it is being made"))
}
