package drivertest

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const canClaim = driverv1.Capability_CAPABILITY_CLAIMS

var claimCases = []feature{
	{"a volume outlives its VM, grows for the next, and never shrinks", canClaim, outlivesItsVM},
	{"one VM has it, for as long as its definition or power-on does", canClaim, hasOneHolder},
	{"of parallel creates, one gets it", canClaim, goesToOneOfMany},
	{"another ID touches nothing", canClaim, checksTheClaim},
	{"a snapshot holds it, and it keeps what its VM last saw", canClaim, followsSnapshots},
	{"a clone's copy is the clone's own", canClaim, isCloned},
	{"lost answers leave one volume, with its content", canClaim, survivesLostAnswers},
}

// Claims is the driver's service for claimed volumes.
func (r *Rig) Claims() driver.Claims { return check.Must(driver.Service[driver.Claims](r.Driver))(r) }

// Claim returns a data disk for a new claim, which is deleted at the end of the test.
func (r *Rig) Claim(name string) *driverv1.Volume {
	claim := &driverv1.Owner{Id: uuid.NewString(), Namespace: "a", Name: "claim/" + name}
	r.claims = append(r.claims, claim)
	return &driverv1.Volume{Id: driver.Slot(claim), Name: name, SizeBytes: dataBytes, Claim: claim}
}

// With returns a new Machine that also has copies of these disks.
func (r *Rig) With(name string, disks ...*driverv1.Volume) *driverv1.Machine {
	m := r.Machine("a", name)
	for _, disk := range disks {
		m.Disks = append(m.Disks, proto.CloneOf(disk))
	}
	return m
}

func (r *Rig) dropClaim(ctx context.Context, claim *driverv1.Owner) error {
	r.Helper()
	return check.Err(r.Finish(func() (*driverv1.State, error) { return nil, r.Claims().DeleteClaim(ctx, claim) }))
}

// tryCreate is Create for a VM that may fail, or take its time.
func (r *Rig) tryCreate(m *driverv1.Machine) error {
	r.Helper()
	return check.Err(r.Finish(func() (*driverv1.State, error) { return r.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE) }))
}

// heldBy checks which VM has a claimed disk. m is nil for none.
func (r *Rig) heldBy(disk *driverv1.Volume, m *driverv1.Machine) *driverv1.ClaimState {
	r.Helper()
	state := check.Must(r.Claims().FindClaim(r.Context(), disk.GetClaim()))(r)
	check.Equal(r, state.GetClaim(), disk.GetClaim())
	check.Equal(r, state.GetVm(), m.GetOwner())
	return state
}

// keptFromOthers checks that m's VM has a claimed disk, which therefore neither goes to another nor away.
func (r *Rig) keptFromOthers(disk *driverv1.Volume, m *driverv1.Machine) {
	r.Helper()
	other, before := r.With("other", disk), r.leftovers()
	check.Is(r, r.tryCreate(other), driver.ErrBusy)
	check.Is(r, check.Err(r.Get(r.Context(), other.GetOwner())), driver.ErrNotFound)
	check.Is(r, r.dropClaim(r.Context(), disk.GetClaim()), driver.ErrBusy)
	check.Equal(r, r.leftovers(), before)
	r.heldBy(disk, m)
}

// handOn gives a claimed disk to a new VM, which must find it as it was in then.
func (r *Rig) handOn(name string, disk *driverv1.Volume, then contents) *driverv1.Machine {
	r.Helper()
	m := r.With(name, disk)
	check.OK(r, r.tryCreate(m))
	r.holds(m, contents{"": inert, disk.GetName(): then[disk.GetName()]}.grown(m))
	r.heldBy(disk, m)
	return m
}

func outlivesItsVM(r *Rig) {
	disk := r.Claim("data")
	check.Is(r, check.Err(r.Claims().FindClaim(r.Context(), disk.GetClaim())), driver.ErrNotFound)
	check.OK(r, r.dropClaim(r.Context(), disk.GetClaim()))
	first := r.handOn("vm", disk, nil)
	then, made := r.scribble(first), r.heldBy(disk, first)
	check.Equal(r, made.GetSizeBytes(), dataBytes)
	stores := datastoresOf(check.Must(r.Describe(r.Context()))(r))
	check.That(r, len(stores) == 0 || slices.Contains(stores, made.GetDatastore()), "the datastore %q is not among %q", made.GetDatastore(), stores)
	check.Equal(r, r.Start(first).GetForeign(), nil)
	check.OK(r, r.remove(first))
	r.Reopen()
	check.Equal(r, r.heldBy(disk, nil).GetDatastore(), made.GetDatastore())
	check.That(r, r.lists(disk.GetClaim()), "the claim is not listed")

	// The disk that comes after the claimed one can be made by no real hypervisor.
	failed := r.With("vm", disk)
	AddDisk(failed, "bad", 0)
	failed.Disks[2].ImageId = "absent"
	r.Log("a create with an absent image gave:", r.tryCreate(failed))
	check.OK(r, r.remove(failed))

	for _, size := range []uint64{2 * dataBytes, dataBytes} {
		disk.SizeBytes = size
		next := r.handOn("vm", disk, then)
		check.Equal(r, check.Must(r.Check(r.Context(), next))(r).GetRefusals(), nil)
		check.Equal(r, r.heldBy(disk, next).GetSizeBytes(), 2*dataBytes)
		then = r.scribble(next)
		check.OK(r, r.remove(next))
	}
	for range 2 {
		check.OK(r, r.dropClaim(r.Context(), disk.GetClaim()))
	}
	check.Is(r, check.Err(r.Claims().FindClaim(r.Context(), disk.GetClaim())), driver.ErrNotFound)
	check.That(r, !r.lists(disk.GetClaim()), "the claim is still listed")
}

func (r *Rig) lists(claim *driverv1.Owner) bool {
	return slices.ContainsFunc(check.Must(r.Claims().ListClaims(r.Context()))(r), func(mark *driverv1.Owner) bool {
		return mark.GetId() == claim.GetId() && (mark.GetName() == "" || driver.Slot(mark) == driver.Slot(claim))
	})
}

func hasOneHolder(r *Rig) {
	disk := r.Claim("data")
	first, second := r.handOn("first", disk, nil), r.Machine("a", "second")
	r.Create(second)
	then := r.scribble(first)
	r.Reopen()
	r.keptFromOthers(disk, first)
	second.Cpus, second.Disks = 2, append(second.Disks, disk)
	check.Is(r, check.Err(r.Submit(second, driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED)), driver.ErrBusy)
	check.Equal(r, r.State(second).GetCpus(), 1)

	r.Start(first)
	first.Disks = first.GetDisks()[:1]
	// Some hypervisors take a disk away without asking its guest.
	if len(r.Update(first).GetRestartFields()) > 0 {
		r.keptFromOthers(disk, first)
	}
	r.Stop(first)
	r.Update(first)
	r.heldBy(disk, nil)
	r.Update(second)
	r.holds(second, contents{"": inert, "data": then["data"]})

	// It can come back, and does not go with a VM that once had it.
	then["data"] = r.scribble(second)["data"]
	first.Disks, second.Disks = append(first.Disks, disk), second.GetDisks()[:1]
	r.Update(second)
	r.Update(first)
	check.OK(r, r.remove(second))
	r.holds(first, then)

	first.Disks = first.GetDisks()[:1]
	r.Update(first)
	check.OK(r, r.dropClaim(r.Context(), disk.GetClaim()))
	check.Equal(r, r.Start(first).GetLost(), "")
}

func goesToOneOfMany(r *Rig) {
	a, b := r.Claim("a"), r.Claim("b")
	machines := []*driverv1.Machine{r.With("one", a, b), r.With("two", b, a), r.With("three", a, b)}
	errs := make([]error, len(machines))
	var creates sync.WaitGroup
	for i, m := range machines {
		creates.Go(func() { errs[i] = r.tryCreate(m) })
	}
	creates.Wait()
	winner := slices.Index(errs, nil)
	check.That(r, winner >= 0, "no create succeeded: %v", errors.Join(errs...))
	for _, err := range slices.Delete(errs, winner, winner+1) {
		check.Is(r, err, driver.ErrBusy)
	}
	check.Equal(r, len(check.Must(r.List(r.Context()))(r)), 1)
	r.heldBy(a, machines[winner])
	r.heldBy(b, machines[winner])
}

func checksTheClaim(r *Rig) {
	theirs := r.Claim("data")
	m := r.handOn("vm", theirs, nil)
	then, ours := r.scribble(m), proto.CloneOf(theirs)
	check.OK(r, r.remove(m))
	ours.Claim.Id, ours.SizeBytes = uuid.NewString(), 2*dataBytes
	check.Equal(r, check.Must(r.Claims().FindClaim(r.Context(), ours.GetClaim()))(r).GetClaim(), theirs.GetClaim())
	check.Is(r, r.tryCreate(r.With("vm", ours)), driver.ErrNotOurs, theirs.GetClaim().GetId())
	check.Is(r, r.dropClaim(r.Context(), ours.GetClaim()), driver.ErrNotOurs)
	ours.Claim.Namespace = "b"
	check.Is(r, check.Err(r.Claims().FindClaim(r.Context(), ours.GetClaim())), driver.ErrNotFound)
	r.handOn("vm", theirs, then)
}

func followsSnapshots(r *Rig) {
	if !r.Can(canSnapshot) {
		return
	}
	disk := r.Claim("data")
	first := r.handOn("first", disk, nil)
	early := r.scribble(first)
	id := r.Snapshot(first, SnapshotSpec("early")).GetId()
	r.scribble(first)
	r.Snapshot(first, SnapshotSpec("left behind"))
	r.RevertTo(first, id, false)
	r.holds(first, early)
	then := r.scribble(first)
	check.OK(r, r.remove(first))

	second := r.handOn("second", disk, then)
	id = r.Snapshot(second, SnapshotSpec("s")).GetId()
	then = r.scribble(second)
	second.Disks = second.GetDisks()[:1]
	// Some hypervisors detach no disk that a snapshot has.
	if len(check.Must(r.Check(r.Context(), second))(r).GetRefusals()) == 0 {
		r.Update(second)
	}
	r.Reopen()
	r.keptFromOthers(disk, second)
	r.DropSnapshot(second, id)
	r.Update(second)
	third := r.handOn("third", disk, then)
	r.DropSnapshot(second, r.Snapshot(second, SnapshotSpec("without")).GetId())
	check.OK(r, r.remove(second))
	r.holds(third, contents{"": inert, "data": then["data"]})
}

func isCloned(r *Rig) {
	if !r.Can(canClone) {
		return
	}
	disk := r.Claim("data")
	source := r.handOn("source", disk, nil)
	then, claiming := r.scribble(source), CloneSpec(source, "claiming", full)
	claiming.Machine.Disks[1] = r.Claim("more")
	err := check.Err(r.TryClone(claiming))
	check.That(r, errors.Is(err, driver.ErrInvalid) || errors.Is(err, driver.ErrUnsupported), "a clone with a claim gave %v", err)

	goesFirst, goesLast := CloneSpec(source, "first", linked), CloneSpec(source, "last", linked)
	r.clone(goesFirst)
	r.clone(goesLast)
	r.heldBy(disk, source)
	now := r.scribble(source)
	r.scribble(goesFirst.GetMachine())
	check.OK(r, r.remove(source))
	check.OK(r, r.remove(goesFirst.GetMachine()))
	r.heldBy(disk, nil)
	next := r.handOn("next", disk, now)
	r.scribble(next)
	check.OK(r, r.remove(next))
	check.OK(r, r.dropClaim(r.Context(), disk.GetClaim()))
	r.holds(goesLast.GetMachine(), then)
}

func survivesLostAnswers(r *Rig) { losesAClaim(r, func(n int) int { return 4*n + 3 }) }

// losesAClaim loses an answer to each call in the life of a claim, and then the next that is picked.
func losesAClaim(r *Rig, next func(int) int) {
	if r.hypervisor.Link == nil {
		r.Log("does not apply: this hypervisor has no", aLink)
		return
	}
	defer r.hypervisor.Link.Mend()
	disk := r.Claim("data")
	for n, broke := 1, true; broke; n = next(n) {
		r.Log("losing answer", n)
		m := r.With("vm", disk)
		broke = r.loseAnswer(n, func(ctx context.Context) (*driverv1.State, error) {
			return r.Apply(ctx, proto.CloneOf(m), driverv1.IfAbsent_IF_ABSENT_CREATE)
		})
		if r.heldBy(disk, m); r.Can(canSnapshot) {
			r.Snapshot(m, SnapshotSpec("s"))
		}
		then := r.scribble(m)
		broke = r.loseAnswer(n, func(ctx context.Context) (*driverv1.State, error) { return nil, r.Delete(ctx, m.GetOwner()) }) || broke
		check.OK(r, r.remove(r.handOn("next", disk, then)))
		broke = r.loseAnswer(n, func(ctx context.Context) (*driverv1.State, error) {
			return nil, r.Claims().DeleteClaim(ctx, disk.GetClaim())
		}) || broke
		check.Equal(r, r.leftovers(), 0)
	}
}
