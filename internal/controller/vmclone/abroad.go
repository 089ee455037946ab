package vmclone

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/images"
	"github.com/drover-vm/drover/internal/controller/ledger"
	"github.com/drover-vm/drover/internal/controller/origin"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/preflight"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// A clone on another Provider is a copy by a migration's means, under a new identity.

func (p *pass) openSide(ctx context.Context, provider client.ObjectKey, namespace string) (haul.Side, error) {
	side, err := haul.Open(ctx, p.client, p.pool, provider, namespace)
	if err != nil {
		return side, err
	}
	return side, side.CanCopy(ctx)
}

func (p *pass) sides(ctx context.Context, source origin.Source, vm *api.VirtualMachine) (from, to haul.Side, err error) {
	if from, err = p.openSide(ctx, source.Provider(), source.Namespace); err == nil {
		to, err = p.openSide(ctx, refs.Key(vm.Spec.ProviderRef, vm.Namespace), vm.Namespace)
	}
	return from, to, err
}

// prepareAbroad makes vm one that waits for its disks.
func (p *pass) prepareAbroad(ctx context.Context, source origin.Source, vm *api.VirtualMachine) error {
	from, to, err := p.sides(ctx, source, vm)
	if err != nil {
		return err
	}
	portrait, surveyErr := from.Disks.Survey(ctx, source.Owner, source.Snapshot)
	intake, intakeErr := to.Disks.Intake(ctx)
	var class *api.VMClass
	if ref := vm.Spec.ClassRef; ref != nil {
		class = &api.VMClass{}
		err = p.resolver.Shared(ctx, "VMClass", ref, vm.Namespace, class)
	}
	if err := cmp.Or(surveyErr, intakeErr, err); err != nil {
		return err
	}
	f := preflight.Firmware(portrait, machine.PlatformOf(class), intake)
	for _, obstacle := range slices.Concat(portrait.GetObstacles(), intake.GetUnreadable()) {
		f.BlockIf(true, "", "%s", obstacle)
	}
	f.BlockIf(source.Snapshot != "" && portrait.GetNoSnapshots() != "", "", "%s", portrait.GetNoSnapshots())
	f.BlockIf(p.options().IncludeSnapshots || p.options().Type == api.CloneTypeInstantClone || cmp.Or(p.clone.Spec.Customization, &api.VMCustomization{}).Sysprep != nil, "",
		"only the disks go there; leave out includeSnapshots, InstantClone and sysprep")
	if f.Blockers() != "" {
		return status.Stalled(api.ReasonUnsupported, "spec.target.providerRef names another Provider than the source's: %s", f.Blockers())
	}
	devices := machine.DevicesFor(machine.MigrationSource{VM: vm, Portrait: portrait, From: from.Provider.Spec.Type, To: to.Provider.Spec.Type})
	vm.Spec.Identity = &api.VMIdentity{Devices: devices, Windows: portrait.GetWindows()}
	memo.ArrivalFor(portrait).Note(vm)
	return nil
}

// loanID is that of the snapshot which this attempt takes of a source that is not one.
func (p *pass) loanID() string {
	return driver.Derive(&driverv1.Owner{Id: p.clone.Annotations[api.AnnotationID]}, "loan")
}

// dropLoan is for a target that is still arriving, or that someone has deleted.
func (p *pass) dropLoan(ctx context.Context) error {
	arriving, deleted := p.isMaking() && memo.ArrivalOf(p.target) != nil, p.target == nil && p.next.TargetRef != nil
	if !arriving && !deleted {
		return nil
	}
	source, err := origin.Of(ctx, p.resolver, p.clone)
	if err != nil || source.Snapshot != "" {
		// A source that is gone has taken its snapshots along. On one that is out of reach, doctor finds it later.
		return nil //nolint:nilerr // See above.
	} else if to := p.clone.Spec.Target.ProviderRef; deleted && (source.Owner == nil || to == nil || refs.Key(to, p.clone.Namespace) == source.Provider()) {
		return nil
	}
	from, err := p.openSide(ctx, source.Provider(), "")
	if err != nil {
		return err
	}
	return from.DropSnapshot(ctx, source.Owner, p.loanID())
}

func setBack(err error) error {
	if err == nil || haul.Passing(err) {
		return err
	}
	return setback{status.Stalled(status.Of(err).Reason, "%v", err), status.Of(err).Stalled}
}

// fetch takes the target from its place to a VM that is off and whose disks are proven.
func (p *pass) fetch(ctx context.Context) error {
	p.next.Phase = api.ClonePhaseCloning
	source, err := origin.Of(ctx, p.resolver, p.clone)
	if err != nil {
		return err
	}
	from, to, err := p.sides(ctx, source, p.target)
	if err != nil {
		return err
	}
	snapshot, owner := source.Snapshot, refs.OwnerOf(p.target)
	// A source whose snapshots cannot be read is copied once it is off.
	if now, err := from.Disks.Survey(ctx, source.Owner, snapshot); err != nil {
		return setBack(err)
	} else if now.GetNoSnapshots() == "" {
		snapshot = cmp.Or(snapshot, p.loanID())
	}
	if memo.ArrivalOf(p.target).Stage == memo.Copying {
		if err := p.copyDisks(ctx, from, to, source, snapshot); err != nil {
			return err
		}
	}
	if p.target.Status.ID == "" {
		return p.awaitTarget()
	}
	made, surveyErr := to.Disks.Survey(ctx, owner, "")
	intake, intakeErr := to.Disks.Intake(ctx)
	if err := cmp.Or(surveyErr, intakeErr); err != nil {
		return setBack(err)
	}
	if readBack := to.ReadBack(intake, made, memo.ArrivalOf(p.target).Landings(owner)); readBack != nil {
		if ended, err := p.steps.Do(client.ObjectKeyFromObject(p.clone), "read back "+owner.GetId(), readBack); !ended || err != nil {
			return cmp.Or(setBack(err), error(status.Waiting("reading the disks back from the target")))
		}
	}
	// After a crash the loan may be gone, and the firmware is then in place.
	if err := to.CopyFirmware(ctx, from, source.Owner, snapshot, owner); err != nil && !errors.Is(err, driver.ErrInvalid) {
		return setBack(err)
	} else if err := p.dropLoan(ctx); err != nil {
		return err
	} else if err := status.EditMetadata(ctx, p.client, p.target, func() { memo.Set(p.target, memo.Arriving, ""); memo.Set(p.target, memo.Fetched, "true") }); err != nil {
		return err
	}
	// What stays here, the Provider's controller collects.
	_ = images.Release(ctx, to.Session, client.ObjectKeyFromObject(p.target))
	return &status.NotReady{Reason: api.ReasonWaiting, Message: "its disks have arrived", After: atOnce}
}

func (p *pass) copyDisks(ctx context.Context, from, to haul.Side, source origin.Source, snapshot string) error {
	owner, datastore := refs.OwnerOf(p.target), ledger.Decided(p.target).Datastore
	if err := haul.Instruct(ctx, p.client, p.target, func(a *memo.Arrival) { a.Datastore = cmp.Or(a.Datastore, datastore) }); err != nil {
		return err
	}
	running, ended, err := p.steps.Carry(client.ObjectKeyFromObject(p.clone), owner.GetId(), func() (*transfer.Round, error) {
		if name := memo.Name(memo.CloneLoan, p.clone.Name); snapshot == p.loanID() {
			if err := from.Snapshot(ctx, source.Owner, &driverv1.SnapshotSpec{Id: snapshot, Object: name, Name: name, Quiesce: driverv1.Quiesce_QUIESCE_TRY}); err != nil {
				return nil, err
			}
		}
		portrait, err := from.Disks.Survey(ctx, source.Owner, snapshot)
		arrival, round := memo.ArrivalOf(p.target), &transfer.Round{Route: transfer.Route{From: from.Disks, To: to.Disks}, Verify: true}
		if err == nil && !slices.Equal(memo.ArrivalFor(portrait).Disks, arrival.Disks) {
			err = errors.New("the source's disks have changed since the clone began")
		} else if portrait.GetServesPeers() && p.next.RetryCount == 0 {
			round.Peer, err = p.pool.Peer(ctx, from.Provider, to.Provider, source.Owner.GetId())
		}
		for _, landing := range arrival.Landings(owner) {
			round.Add(&driverv1.DiskRef{Owner: source.Owner, Name: landing.GetName(), Snapshot: snapshot}, landing, transfer.Mark{})
		}
		return round, err
	})
	if err != nil {
		return setBack(err)
	} else if ended {
		return haul.Instruct(ctx, p.client, p.target, func(a *memo.Arrival) { a.Stage, a.Power = memo.Landed, api.PowerStateOff })
	}
	all := haul.Tally(running.Legs())
	p.next.Progress = &api.CloneProgress{TotalDisks: p.disks(), OverallPercentage: all.Percentage(), ETA: all.ETA(time.Since(running.Began))}
	return &status.NotReady{Reason: api.ReasonWaiting, Message: "copying the disks to the other Provider", After: time.Second}
}

// madeAbroad is what a driver would say of such a clone.
func (p *pass) madeAbroad() *driverv1.CloneInfo {
	c, options := driver.NewChecker(), p.options()
	c.HintIf(options.Type == api.CloneTypeLinkedClone, "kind", "two Providers share no data")
	c.HintIf(options.Performance != nil, "copying", "a copy to another Provider takes all disks at once, and has no limit")
	return &driverv1.CloneInfo{Kind: driverv1.CloneKind_CLONE_KIND_FULL, Hints: c.Hints}
}
