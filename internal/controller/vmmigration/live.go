package vmmigration

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/placement"
	"github.com/drover-vm/drover/internal/preflight"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// judgeMove is preflight for a move between the hosts of one Provider, which makes no new VM. It completes the plan.
func (p *pass) judgeMove(ctx context.Context, side haul.Side, state *driverv1.State, plan *memo.Journey) (f preflight.Findings) {
	spec, at := p.migration.Spec.DeepCopy(), state.GetPlacement().GetHost()
	if state.GetPower() != driverv1.Power_POWER_OFF {
		f = preflight.Live(spec, state)
		f.BlockIf(p.options.Mode != api.MigrationLive, "Mode", "the VM is on this Provider already; to move it to another of its hosts, use the mode Live")
	}
	if !preflight.Has(side.Health(ctx).Info, driverv1.Capability_CAPABILITY_LIVE_HOSTS) {
		f.BlockIf(true, "Target", "the VM is on this Provider already, which has no other host to move it to; name another Provider")
		return f
	}
	host := spec.Target.Host
	spec.Target.Name, spec.Target.Namespace, spec.Target.ProviderRef, spec.Target.Host, spec.Target.PowerOn = "", "", api.ObjectRef{}, "", false
	f.BlockIf(machine.TargetOf(p.migration) != sourceOf(p.migration) || !equality.Semantic.DeepEqual(spec.Target, api.MigrationTarget{}) || spec.Source.DeleteAfterMigration, "Target",
		"within one Provider the VM stays itself; give the target the source's name and at most a host, and leave out deleteAfterMigration")
	f.BlockIf(p.source.Spec.Placement != nil && p.source.Spec.Placement.Host != "", "Target", "the VM's spec.placement.host pins it; take that out")
	f.BlockIf(len(p.source.Spec.HostDevices) > 0, "Passthrough", "the VM has devices of its host; take them out of spec.hostDevices")

	vm := p.source.DeepCopy()
	vm.Spec.ProviderRef, vm.Spec.ProviderSelector, vm.Spec.Identity = &spec.Target.ProviderRef, nil, nil
	vm.Spec.ProviderRef.Namespace, vm.Spec.ProviderRef.Name = side.Provider.Namespace, side.Provider.Name
	for i := range vm.Spec.Disks {
		// They move with it.
		vm.Spec.Disks[i].ClaimRef = nil
	}
	(&memo.Arrival{}).Note(vm)
	ranking, err := p.Preview(ctx, vm, p.client, mostHosts)
	best := slices.IndexFunc(ranking.Best, func(c placement.Candidate) bool {
		return c.Host != at && c.Host != "" && cmp.Or(host, c.Host) == c.Host
	})
	switch {
	case err != nil:
		f.BlockIf(true, "Target", "the VM cannot be placed anew: %v", err)
	case best < 0:
		f.BlockIf(true, "Target", "the VM is on %s, and placement allows %s; see: drover place", cmp.Or(at, "no host"),
			map[bool]string{true: "no other host", false: "no move to " + host}[host == ""])
	default:
		plan.Step, plan.Host, plan.Moves = memo.Moving, ranking.Best[best].Host, false
	}
	p.next.Transport = "the hypervisor's own migration"
	return f
}

// mostHosts bounds the ranking in which a host is looked for.
const mostHosts = 1000

// liveMove returns work that may outlast the pass.
func (p *pass) liveMove(from, to haul.Side) func(context.Context) error {
	request, target := &driverv1.MoveRequest{Owner: p.sourceOwner(), Host: p.j.Host, BytesPerSecond: p.bytesPerSecond()}, p.targetOwner()
	return func(ctx context.Context) error {
		mover, moverErr := driver.Service[driver.Live](from.Session)
		inviter, err := driver.Service[driver.Live](to.Session)
		if err = cmp.Or(moverErr, err); err == nil && request.GetHost() == "" {
			request.Invitation, err = inviter.Invite(ctx, target)
		}
		if err != nil {
			return err
		}
		moved, err := mover.Move(ctx, request)
		if moved.GetDowntimeMs() > 0 {
			p.pauses.Store(target.GetId(), time.Duration(moved.GetDowntimeMs())*time.Millisecond)
		}
		return err
	}
}

func (p *pass) moveLive(ctx context.Context) error {
	from, to, err := p.sides(ctx)
	if err != nil {
		return err
	}
	move, target := p.liveMove(from, to), p.targetOwner()
	ended, err := p.work.Do(p.key, "move", move)
	if p.next.Phase = api.MigrationPhaseTransferring; !ended {
		return status.Waiting("the hypervisor is moving the VM")
	} else if err != nil {
		return judged(err)
	}
	if pause, known := p.pauses.LoadAndDelete(target.GetId()); known {
		p.j.Paused = pause.(time.Duration)
	}
	p.commit()
	if p.j.Step, p.j.Started = memo.Checking, p.Clock.Now(); p.j.Host != "" {
		p.j.Step = memo.Tidying
	}
	return nil
}

// hasMoved is asked before a live move is undone. The hypervisor may have finished it whatever was heard of that, and
// then the target has the only running guest.
func (p *pass) hasMoved(ctx context.Context) (bool, error) {
	if p.j.Mode != api.MigrationLive || p.committed() || p.target == nil || p.source == nil || memo.ArrivalOf(p.target) == nil || memo.ArrivalOf(p.target).Stage != memo.Blank {
		return false, nil
	}
	from, to, err := p.sides(ctx)
	if err != nil {
		return false, err
	}
	target, err := to.Get(ctx, p.targetOwner())
	if errors.Is(err, driver.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	switch source, err := from.Get(ctx, p.sourceOwner()); {
	case err != nil:
		return false, err
	case source.GetPower() == driverv1.Power_POWER_OFF && target.GetPower() != driverv1.Power_POWER_ON:
		return p.hasLeft(ctx, from)
	case source.GetPower() == driverv1.Power_POWER_OFF:
		return true, nil
	case target.GetPower() != driverv1.Power_POWER_OFF:
		return false, after(time.Second, "waiting for the hypervisor to finish the move, or to give it up")
	}
	return false, nil
}

// hasLeft tells a source that is off because it has moved from one that stopped half-way, whose target has only part of
// its disks. In doubt, both VMs are kept.
func (p *pass) hasLeft(ctx context.Context, from haul.Side) (bool, error) {
	mover, err := driver.Service[driver.Live](from.Session)
	if err == nil {
		_, err = mover.Move(ctx, &driverv1.MoveRequest{Owner: p.sourceOwner()})
	}
	if haul.Passing(err) {
		return false, err
	}
	return !errors.Is(err, driver.ErrInvalid), nil
}
