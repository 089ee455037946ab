package vmmigration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/preflight"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// checkTime is how long a guest gets to start and be reached.
const checkTime = 10 * time.Minute

// stopSource has the source's controller fence it, and then shut it down unless it is to move live.
func (p *pass) stopSource(ctx context.Context) error {
	if other := p.source.Annotations[api.AnnotationFence]; other != "" && other != p.key.String() {
		return giveUp(api.ReasonConflict, "the VMMigration %s has fenced the source", other)
	}
	live := p.j.Mode == api.MigrationLive
	if p.j.Stopped.IsZero() {
		p.j.Stopped = p.Clock.Now()
	}
	if err := status.EditMetadata(ctx, p.client, p.source, func() {
		if memo.Set(p.source, api.AnnotationFence, p.key.String()); live {
			memo.Set(p.source, memo.Leaving, "true")
		}
	}); err != nil {
		return err
	}
	state, err := p.sourceState(ctx)
	switch {
	case err != nil:
		return err
	case state.GetFence() != p.key.String() || !live && state.GetPower() != driverv1.Power_POWER_OFF:
		return status.Waiting("waiting for the source to be fenced and stopped: %s", p.source.Status.Message)
	case live:
		p.j.Step = memo.Creating
	default:
		p.j.Step = memo.Final
	}
	return nil
}

func (p *pass) sourceState(ctx context.Context) (*driverv1.State, error) {
	from, err := p.left(ctx)
	if err != nil {
		return nil, err
	}
	state, err := from.Get(ctx, p.sourceOwner())
	return state, judged(err)
}

// needSourceHeld fails if someone has undone the fence.
func (p *pass) needSourceHeld(ctx context.Context) error {
	if !p.j.Moves {
		return nil
	}
	state, err := p.sourceState(ctx)
	if err == nil && (state.GetPower() != driverv1.Power_POWER_OFF || state.GetFence() != p.key.String() || p.source.Annotations[api.AnnotationFence] == api.FenceLifted) {
		return giveUp(api.ReasonConflict, "someone has started the source, or lifted its fence, after it was copied")
	}
	return err
}

// create has the target made, off, and proves its disks.
func (p *pass) create(ctx context.Context) error {
	if memo.ArrivalOf(p.target).Stage == memo.Copying && p.j.Moves {
		if err := p.Book.HandOver(ctx, sourceOf(p.migration), machine.TargetOf(p.migration)); err != nil {
			return err
		}
	}
	if err := haul.Instruct(ctx, p.client, p.target, func(a *memo.Arrival) {
		if a.Stage, a.Power = memo.Landed, api.PowerStateOff; p.j.Mode == api.MigrationLive {
			a.Stage, a.Power = memo.Blank, ""
		}
	}); err != nil {
		return err
	}
	from, to, err := p.sides(ctx)
	if err != nil {
		return err
	}
	intake, err := to.Disks.Intake(ctx)
	if p.next.Phase = api.MigrationPhaseCreating; err != nil {
		return judged(err)
	} else if p.target.Status.ID == "" {
		if !intake.GetInPlace() {
			p.next.Phase = api.MigrationPhaseConverting
		}
		return p.awaitTarget()
	} else if p.j.Mode == api.MigrationLive {
		p.j.Step = memo.Moving
		return nil
	}
	if err := p.prove(ctx, to, intake); err != nil {
		return err
	} else if err := to.CopyFirmware(ctx, from, p.sourceOwner(), p.finalSnapshot(), p.targetOwner()); err != nil {
		return judged(err)
	}
	p.j.Step, p.j.Proven = memo.Starting, true
	return nil
}

func (p *pass) results() *api.ValidationResults {
	p.next.ValidationResults = cmp.Or(p.next.ValidationResults, &api.ValidationResults{})
	return p.next.ValidationResults
}

func (p *pass) prove(ctx context.Context, to haul.Side, intake *driverv1.Intake) error {
	made, err := to.Disks.Survey(ctx, p.targetOwner(), "")
	if err != nil {
		return judged(err)
	}
	landings := memo.ArrivalOf(p.target).Landings(p.targetOwner())
	p.reportTarget(made)
	if *p.options.ValidationChecks.CheckDiskSize {
		short := slices.IndexFunc(landings, func(ref *driverv1.DiskRef) bool {
			return driver.Named(made.GetDisks(), (*driverv1.SourceDisk).GetName, ref.GetName()).GetSizeBytes() < ref.GetLandingBytes()
		})
		if p.results().DiskSizeMatch = new(short < 0); short >= 0 {
			return p.disproved(judged(fmt.Errorf("the target's %s is smaller than the source's", transfer.Title(landings[short].GetName()))))
		}
	}
	if !*p.options.VerifyChecksums {
		return nil
	}
	if readBack := to.ReadBack(intake, made, landings); readBack != nil {
		p.next.Phase = api.MigrationPhaseValidatingTarget
		if ended, err := p.work.Do(p.key, "read back", readBack); !ended {
			return status.Waiting("reading the disks back from the target")
		} else if errors.Is(err, transfer.ErrMismatch) {
			p.results().ChecksumMatch = new(false)
			return p.disproved(judged(err))
		} else if err != nil {
			return judged(err)
		}
	}
	return nil
}

func (p *pass) disproved(err error) error {
	p.results().ValidationErrors = []string{err.Error()}
	return err
}

// start gives a target that runs only for its boot check no NICs, so that it can still be undone.
func (p *pass) start(ctx context.Context) error {
	checks, powerOn := p.options.ValidationChecks, p.migration.Spec.Target.PowerOn
	if !powerOn && !checks.CheckBoot && !checks.CheckConnectivity {
		return p.succeed(ctx)
	}
	networked := !p.target.Spec.Disconnected && (powerOn || checks.CheckConnectivity)
	if memo.ArrivalOf(p.target).Power != api.PowerStateOn {
		if err := p.needSourceHeld(ctx); err != nil {
			return err
		} else if networked && !p.committed() {
			p.commit()
			return nil
		}
	}
	if err := haul.Instruct(ctx, p.client, p.target, func(a *memo.Arrival) { a.Power, a.Isolated = api.PowerStateOn, !networked }); err != nil {
		return err
	} else if p.target.Status.PowerState != api.PowerStateOn {
		return p.awaitTarget()
	}
	p.j.Step, p.j.Started = memo.Checking, p.Clock.Now()
	return nil
}

func (p *pass) check(ctx context.Context) error {
	checks, arrival := p.options.ValidationChecks, memo.ArrivalOf(p.target)
	if arrival.Power != api.PowerStateOffGraceful {
		if checks.CheckBoot {
			if err := p.await(&p.results().BootSuccess, meta.IsStatusConditionTrue(p.target.Status.Conditions, api.ConditionGuestReady), "the guest's agent has not answered"); err != nil {
				return err
			}
		}
		if checks.CheckConnectivity {
			if err := p.await(&p.results().ConnectivitySuccess, p.reachable(ctx, p.target), "the guest has no address, or answers on neither port 22 nor 3389"); err != nil {
				return err
			}
		}
	}
	if p.target.Spec.PowerState != api.PowerStateOn {
		if err := haul.Instruct(ctx, p.client, p.target, func(a *memo.Arrival) { a.Power = api.PowerStateOffGraceful }); err != nil {
			return err
		} else if p.target.Status.PowerState != api.PowerStateOff {
			return p.awaitTarget()
		}
	}
	return p.succeed(ctx)
}

// succeed is the commit point of a target that has not run on a network.
func (p *pass) succeed(ctx context.Context) error {
	if !p.committed() {
		if err := p.needSourceHeld(ctx); err != nil {
			return err
		}
	}
	p.commit()
	p.j.Step = memo.Retiring
	return nil
}

// await notes a check that has passed, or has run out of time.
func (p *pass) await(result **bool, passed bool, failure string) error {
	if !passed && p.Clock.Since(p.j.Started) < checkTime {
		return after(time.Second, "%s yet", failure)
	} else if *result = &passed; !passed {
		return p.disproved(giveUp(api.ReasonFailed, "%s within %s", failure, checkTime))
	}
	return nil
}

// reachable goes by the address alone where the driver has no way into the guest.
func (p *pass) reachable(ctx context.Context, vm *api.VirtualMachine) bool {
	to, err := p.reached(ctx)
	if err != nil || len(vm.Status.IPs) == 0 {
		return false
	}
	guest, err := driver.Service[driver.Guest](to.Session)
	if err != nil || !preflight.Has(to.Health(ctx).Info, driverv1.Capability_CAPABILITY_GUEST) {
		return true
	}
	return slices.ContainsFunc([]uint16{22, 3389}, func(port uint16) bool {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		conn, err := guest.Dial(ctx, refs.OwnerOf(vm), port)
		return err == nil && conn.Close() == nil
	})
}

// retire deletes a source only if it still holds just what arrived, whatever has been verified before.
func (p *pass) retire(ctx context.Context) error {
	if !p.migration.Spec.Source.DeleteAfterMigration || !p.j.Moves || p.j.Given != "" || p.source == nil || !p.source.DeletionTimestamp.IsZero() {
		p.j.Step = memo.Tidying
		return nil
	}
	from, to, err := p.sides(ctx)
	if err := cmp.Or(err, p.needSourceHeld(ctx)); err != nil {
		return err
	}
	landings, source := memo.ArrivalOf(p.target).Landings(p.targetOwner()), p.sourceOwner()
	if p.j.Mode == api.MigrationLive {
		landings = nil
	}
	ended, err := p.work.Do(p.key, "compare", func(ctx context.Context) (err error) {
		for _, landing := range landings {
			if err == nil {
				err = transfer.Compare(ctx, from.Disks, to.Disks, &driverv1.DiskRef{Owner: source, Name: landing.GetName()}, landing)
			}
		}
		return err
	})
	if !ended {
		return status.Waiting("comparing the source with what has arrived, before it is deleted")
	} else if err != nil {
		return judged(fmt.Errorf("the source is not deleted, as it may have run after its copy was taken: %w", err))
	}
	p.note("SourceDeleted", "Deleting the VM %s", p.source.Name)
	if err := p.client.Delete(ctx, p.source, client.Preconditions{UID: &p.source.UID}); client.IgnoreNotFound(err) != nil {
		return err
	}
	p.j.Step, p.source = memo.Tidying, nil
	return nil
}
