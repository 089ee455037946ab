package vmmigration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/ledger"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/preflight"
	"github.com/drover-vm/drover/internal/screenshot"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// bootTime is how long a copy runs before its screenshot, if no check and no agent says that it is up.
const bootTime = 2 * time.Minute

func understudyOf(migration *api.VMMigration) client.ObjectKey {
	return client.ObjectKey{Namespace: machine.TargetOf(migration).Namespace, Name: memo.Name(migration.Spec.Target.Name, "test")}
}

func (p *pass) owesRehearsal() bool {
	request := p.migration.Annotations[api.AnnotationRehearse]
	return request != "" && (p.j.Rehearsed == nil || request != p.j.Rehearsed.Request)
}

// understudyOwner is that of a rehearsal's copy. Its ID also serves the snapshot that this is made from.
func (p *pass) understudyOwner() *driverv1.Owner {
	key := understudyOf(p.migration)
	return &driverv1.Owner{Id: driver.Derive(p.targetOwner(), "rehearsal/"+p.j.Rehearsal.Request), Namespace: key.Namespace, Name: key.Name}
}

// understudy is nil if there is none, or a VM only has its name.
func (p *pass) understudy(ctx context.Context) (*api.VirtualMachine, error) {
	vm := &api.VirtualMachine{}
	err := p.client.Get(ctx, understudyOf(p.migration), vm)
	if err != nil || vm.Annotations[memo.MigratedBy] != p.key.String() || vm.Annotations[api.AnnotationID] != p.understudyOwner().GetId() {
		return nil, client.IgnoreNotFound(err)
	}
	return vm, nil
}

// rehearse boots a copy that has disks of its own, so what has arrived for the target stays as it is. What would set a
// migration back is only the rehearsal's verdict.
func (p *pass) rehearse(ctx context.Context) error {
	if p.j.Rehearsal == nil {
		p.j.Rehearsal = &memo.Rehearsal{Request: p.migration.Annotations[api.AnnotationRehearse], Step: memo.Placing, Since: p.Clock.Now()}
		return nil
	}
	r := p.j.Rehearsal
	if r.Step == memo.Undoing {
		return p.endRehearsal(ctx)
	}
	next, err := p.rehearsalStep(ctx)
	if ended := (setback{}); errors.As(err, &ended) {
		next, err, r.Message = memo.Undoing, nil, ended.Message
	} else if limit := map[bool]time.Duration{true: checkTime, false: p.timeout()}[r.Step == memo.Placing]; err != nil && p.Clock.Since(r.Since) > limit {
		next, err, r.Message = memo.Undoing, nil, fmt.Sprintf("it got no further within %s: %.700v", limit, err)
	}
	if err == nil {
		p.work.End(p.key)
		r.Step, r.Since = next, p.Clock.Now()
	}
	return err
}

func (p *pass) rehearsalStep(ctx context.Context) (next memo.Step, _ error) {
	vm, err := p.understudy(ctx)
	switch step := p.j.Rehearsal.Step; {
	case err != nil:
		return "", err
	case vm == nil && step == memo.Placing:
		return "", cmp.Or[error](p.orderUnderstudy(ctx), after(time.Second, "making the copy for a rehearsal"))
	case vm == nil || !vm.DeletionTimestamp.IsZero() || memo.ArrivalOf(vm) == nil:
		return "", giveUp(api.ReasonFailed, "someone has deleted the copy, or taken it over")
	}
	wait := after(time.Second, "rehearsing with the VM %s: %s", vm.Name, vm.Status.Message)
	if trouble, _ := haul.Trouble(vm); trouble != nil {
		return "", giveUp(trouble.Reason, "the VM %s: %s", vm.Name, trouble.Message)
	}
	switch p.j.Rehearsal.Step {
	case memo.Placing:
		at := ledger.Decided(vm)
		if at == nil {
			return "", wait
		}
		return memo.Final, haul.Instruct(ctx, p.client, vm, func(a *memo.Arrival) { a.Datastore = at.Datastore })
	case memo.Final:
		return map[bool]memo.Step{true: memo.Adapting, false: memo.Creating}[p.j.Adapts], p.fillUnderstudy(ctx, vm)
	case memo.Adapting:
		return memo.Creating, p.adapting(ctx, memo.ArrivalOf(vm).Landings(p.understudyOwner()))
	case memo.Creating:
		if err := haul.Instruct(ctx, p.client, vm, func(a *memo.Arrival) { a.Stage, a.Power = memo.Landed, api.PowerStateOn }); err != nil || vm.Status.PowerState == api.PowerStateOn {
			return memo.Checking, err
		}
		return "", wait
	}
	return memo.Undoing, p.judgeUnderstudy(ctx, vm)
}

// orderUnderstudy leaves out all by which others would find the copy, or hear from it.
func (p *pass) orderUnderstudy(ctx context.Context) error {
	vm, isolated := &api.VirtualMachine{Spec: *p.target.Spec.DeepCopy()}, p.options.RehearsalNetworkRef
	vm.Namespace, vm.Name, vm.Spec.Lifecycle, vm.Spec.PlacementRef = p.target.Namespace, understudyOf(p.migration).Name, nil, nil
	if isolated == nil {
		vm.Spec.Disconnected = true
	} else if err := p.needIsolated(ctx, isolated.Name); err != nil {
		return err
	} else if len(vm.Spec.Networks) == 0 {
		vm.Spec.Networks = []api.VMNetworkRef{{Name: "default"}}
	}
	for i := range vm.Spec.Networks {
		if nic := &vm.Spec.Networks[i]; isolated != nil {
			nic.NetworkRef, nic.Ports = &api.ObjectRef{Name: isolated.Name}, nil
		}
	}
	(&memo.Arrival{Stage: memo.Copying, Disks: memo.ArrivalOf(p.target).Disks}).Note(vm)
	memo.Set(vm, api.AnnotationID, p.understudyOwner().GetId())
	memo.Set(vm, memo.MigratedBy, p.key.String())
	err := p.client.Create(ctx, vm)
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		return giveUp(api.ReasonInvalid, "the copy is refused: %v", err)
	} else if apierrors.IsAlreadyExists(err) {
		return after(time.Second, "another VM has the name %s", vm.Name)
	}
	return err
}

// needIsolated refuses what is known to lead somewhere. Of a hypervisor's own network only its user knows.
func (p *pass) needIsolated(ctx context.Context, name string) error {
	key, network := client.ObjectKey{Namespace: p.target.Namespace, Name: name}, &api.VMNetworkAttachment{}
	if err := p.client.Get(ctx, key, network); apierrors.IsNotFound(err) {
		return giveUp(api.ReasonInvalid, "there is no VMNetworkAttachment %s for the rehearsal", name)
	} else if err != nil {
		return err
	}
	inUse := slices.ContainsFunc(slices.Concat(p.target.Spec.Networks, p.source.Spec.Networks), func(nic api.VMNetworkRef) bool {
		return nic.NetworkRef != nil && refs.Key(nic.NetworkRef, key.Namespace) == key
	})
	if kind := network.Spec.Network.Type; inUse || kind == api.NetworkTypeNAT || kind == api.NetworkTypeHostOnly || kind == api.NetworkTypeExternal {
		return giveUp(api.ReasonInvalid, "the network %s is the VM's own, or leads elsewhere; give the rehearsal an isolated one", name)
	}
	return nil
}

// fillUnderstudy copies what has arrived or, for a cold migration, the source.
func (p *pass) fillUnderstudy(ctx context.Context, vm *api.VirtualMachine) error {
	owner := p.understudyOwner()
	running, ended, err := p.work.Carry(p.key, owner.GetId(), func() (*transfer.Round, error) {
		from, to, err := p.sides(ctx)
		if err != nil {
			return nil, err
		}
		round, origins := &transfer.Round{Route: transfer.Route{From: to.Disks, To: to.Disks}}, memo.ArrivalOf(p.target).Landings(p.targetOwner())
		if p.j.Mode == api.MigrationCold {
			spec := &driverv1.SnapshotSpec{Id: owner.GetId(), Object: memo.Name(memo.RehearsalLoan, p.migration.Name), Quiesce: driverv1.Quiesce_QUIESCE_TRY}
			spec.Name, round.From, round.BytesPerSecond = spec.GetObject(), from.Disks, p.bytesPerSecond()
			if err := from.Snapshot(ctx, p.sourceOwner(), spec); err != nil {
				return nil, err
			}
			for i, origin := range origins {
				origins[i] = &driverv1.DiskRef{Owner: p.sourceOwner(), Name: origin.GetName(), Snapshot: spec.GetId()}
			}
		}
		for i, landing := range memo.ArrivalOf(vm).Landings(owner) {
			round.Add(origins[i], landing, transfer.Mark{})
		}
		return round, nil
	})
	if err != nil {
		return judged(err)
	} else if !ended {
		return after(time.Second, "copying the disks for a rehearsal")
	}
	if p.j.Mode == api.MigrationCold {
		p.j.Rehearsal.Rate = haul.Tally(running.Legs()).Rate(time.Since(running.Began))
	}
	return nil
}

// judgeUnderstudy returns nil once there is a verdict, and a picture.
func (p *pass) judgeUnderstudy(ctx context.Context, vm *api.VirtualMachine) error {
	r, checks := p.j.Rehearsal, p.options.ValidationChecks
	answers, age := meta.IsStatusConditionTrue(vm.Status.Conditions, api.ConditionGuestReady), p.Clock.Since(r.Since)
	switch {
	case checks.CheckBoot && !answers:
		r.Message = "the guest's agent has not answered"
	case checks.CheckConnectivity && vm.Spec.Disconnected:
		r.Message, age = "without a network for the rehearsal, the guest cannot be reached", checkTime
	case checks.CheckConnectivity && !p.reachable(ctx, vm):
		r.Message = "the guest has no address, or answers on neither port 22 nor 3389"
	case checks.CheckConnectivity:
		r.Message, r.Passed = fmt.Sprint("the guest is reached at ", vm.Status.IPs[0]), true
	case answers:
		r.Message, r.Passed = "the guest's agent answers", true
	default:
		r.Message, r.Passed = "the copy runs, and no agent answers; see its screenshot", age >= bootTime
	}
	if !r.Passed && age < checkTime {
		return after(time.Second, "rehearsing: %s", r.Message)
	}
	p.next.Rehearsal = &api.MigrationRehearsal{Request: r.Request, Passed: r.Passed, Message: r.Message, Screenshot: p.picture(ctx, refs.OwnerOf(vm))}
	return nil
}

// picture is nil where there is no screen to be had.
func (p *pass) picture(ctx context.Context, owner *driverv1.Owner) []byte {
	to, err := p.reached(ctx)
	if err != nil || !preflight.Has(to.Health(ctx).Info, driverv1.Capability_CAPABILITY_SCREEN) {
		return nil
	}
	console, err := driver.Service[driver.Console](to.Session)
	if err != nil {
		return nil
	}
	jpeg, _ := screenshot.Take(ctx, func(ctx context.Context, in io.Reader, out io.Writer) error {
		return console.Screen(ctx, owner, in, out)
	})
	return jpeg
}

// endRehearsal returns nil once nothing is left of it.
func (p *pass) endRehearsal(ctx context.Context) error {
	r := p.j.Rehearsal
	if vm, err := p.understudy(ctx); err != nil {
		return err
	} else if vm != nil && memo.ArrivalOf(vm) != nil {
		if vm.DeletionTimestamp.IsZero() {
			err = client.IgnoreNotFound(p.client.Delete(ctx, vm, client.Preconditions{UID: &vm.UID}))
		}
		return cmp.Or[error](err, after(time.Second, "deleting the rehearsal's copy"))
	}
	if p.source != nil && p.j.Mode == api.MigrationCold {
		from, err := p.left(ctx)
		if err == nil {
			err = from.DropSnapshot(ctx, p.sourceOwner(), p.understudyOwner().GetId())
		}
		if err != nil {
			return fmt.Errorf("the rehearsal's snapshot of the source is being removed: %w", err)
		}
	}
	p.releaseLandings(ctx, understudyOf(p.migration))
	p.j.Rehearsal, p.j.Altering, p.j.Rehearsed = nil, false, r
	return nil
}

func (p *pass) reportRehearsal() {
	if r := p.j.Rehearsed; r != nil {
		if p.next.Rehearsal == nil || p.next.Rehearsal.Request != r.Request && p.j.Rehearsal == nil {
			p.next.Rehearsal = &api.MigrationRehearsal{Request: r.Request, Passed: r.Passed, Message: r.Message}
		}
		if p.next.Rehearsal.Request == r.Request {
			p.next.Rehearsal.TransferRate = r.Rate
		}
	}
}
