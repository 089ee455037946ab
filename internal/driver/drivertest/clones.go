package drivertest

import (
	"os"
	"slices"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const (
	full    = driverv1.CloneKind_CLONE_KIND_FULL
	linked  = driverv1.CloneKind_CLONE_KIND_LINKED
	instant = driverv1.CloneKind_CLONE_KIND_INSTANT
)

var cloneCases = []feature{
	{"a full one is made once, and outlasts all that is done to its source", canClone, standsAlone(full)},
	{"a linked one is made once, and outlasts all that is done to its source", canClone, standsAlone(linked)},
	{"a running source keeps running, and a kind that cannot be made gives way", canClone, clonesARunningVM},
	{"one of a snapshot has the content of then, and outlasts the snapshot", canClone, clonesASnapshot},
	{"disks are paired by name, and none is smaller than its source", canClone, pairsDisks},
	{"one of an image needs no source", canClone, clonesAnImage},
	{"snapshots are copied in their tree, or that is refused", canClone, copiesSnapshots},
}

// cold is what becomes of a kind if the source has no memory to give.
func (r *Rig) cold(kind driverv1.CloneKind) driverv1.CloneKind {
	if kind == full || !r.Can(canLink) {
		return full
	}
	return linked
}

// clone makes one that must succeed, have its own mark, and own up to a kind other than the one asked for.
func (r *Rig) clone(spec *driverv1.CloneSpec) *driverv1.State {
	r.Helper()
	state := check.Must(r.TryClone(spec))(r)
	check.Equal(r, state.GetOwner(), spec.GetMachine().GetOwner())
	info := state.GetClone()
	kind := info.GetKind()
	check.That(r, kind >= full && kind <= spec.GetKind() && r.hinted(info.GetHints(), "kind") == (kind != spec.GetKind()), "%v was asked for, and gave %v", spec.GetKind(), info)
	check.That(r, (state.GetPower() == on) == (spec.GetStart() || kind == instant) && state.GetLost() == "" && len(state.GetForeign()) == 0, "the clone has the state %v", state)
	return state
}

func standsAlone(kind driverv1.CloneKind) func(*Rig) {
	return func(r *Rig) {
		source := r.withData("source")
		sourceID := r.Create(source).GetId()
		r.scribble(source)
		early := r.Snapshot(source, SnapshotSpec("early")).GetId()
		then := r.scribble(source)
		spec := CloneSpec(source, "clone", kind)
		m, made := spec.GetMachine(), r.clone(spec)
		check.Equal(r, made.GetClone().GetKind(), r.cold(kind))
		check.That(r, made.GetId() != sourceID && tree(made) == "", "the clone of %s has the state %v", sourceID, made)
		r.Await(m, "the clone", func(s *driverv1.State) bool { return s.GetClone() != nil })
		state := r.State(source)
		check.That(r, tree(state) == "*early" && state.GetPower() == off && state.GetClone() == nil, "the source has the state %v", state)
		r.holds(m, then)
		if r.hasData() {
			check.Equal(r, r.sharesFiles(source, m), r.cold(kind) == linked)
		}

		ours := r.scribble(m)
		r.holds(source, then)
		r.scribble(source)
		r.DropSnapshot(source, early)
		r.Reopen()
		check.Equal(r, lasting(r.clone(spec)), lasting(made))
		r.holds(m, ours)

		check.OK(r, r.remove(source))
		check.Equal(r, r.clone(spec).GetId(), made.GetId())
		check.Equal(r, r.Update(m).GetClone(), made.GetClone())
		r.holds(m, ours)
		state = r.Start(m)
		check.That(r, state.GetPower() == on && state.GetLost() == "", "without its source the clone has the state %v", state)
	}
}

// remove is Delete for a VM whose deletion may take its time.
func (r *Rig) remove(m *driverv1.Machine) error {
	r.Helper()
	return check.Err(r.Finish(func() (*driverv1.State, error) { return nil, r.Delete(r.Context(), m.GetOwner()) }))
}

func (r *Rig) sharesFiles(a, b *driverv1.Machine) bool {
	r.Helper()
	theirs := r.layers(b)
	return slices.ContainsFunc(r.layers(a), func(ours layer) bool {
		return slices.ContainsFunc(theirs, func(other layer) bool { return os.SameFile(r.stat(ours), r.stat(other)) })
	})
}

func clonesARunningVM(r *Rig) {
	source := r.withData("source")
	r.Create(source)
	then := r.scribble(source)
	started := r.Start(source)
	mute := r.withoutAgent(source)
	for _, kind := range []driverv1.CloneKind{full, instant} {
		spec := CloneSpec(source, "clone", kind)
		if spec.Start = kind == full; !mute {
			spec.Machine.MemoryMib = 320
		}
		check.Equal(r, r.clone(spec).GetClone().GetKind(), r.cold(kind))
		r.runsOn(source, started)
		r.Stop(spec.GetMachine())
		r.holds(spec.GetMachine(), then)
		check.OK(r, r.remove(spec.GetMachine()))
	}
	r.runsOn(source, started)
	check.Equal(r, tree(r.Stop(source)), "")
	r.holds(source, then)
}

func clonesASnapshot(r *Rig) {
	source := r.withData("source")
	r.Create(source)
	then := r.scribble(source)
	id := r.Snapshot(source, SnapshotSpec("then")).GetId()
	now := r.scribble(source)
	specs := []*driverv1.CloneSpec{CloneSpec(source, "full", full), CloneSpec(source, "instant", instant)}
	for _, spec := range specs {
		spec.Snapshot = id
		check.Equal(r, r.clone(spec).GetClone().GetKind(), r.cold(spec.GetKind()))
	}
	check.Equal(r, tree(r.DropSnapshot(source, id)), "")
	r.holds(source, now)
	for _, spec := range specs {
		r.holds(spec.GetMachine(), then)
	}
}

func pairsDisks(r *Rig) {
	source := r.Machine("a", "source")
	for _, name := range []string{"dropped", "smaller", "larger"} {
		AddDisk(source, name, dataBytes)
	}
	r.Create(source)
	then := r.scribble(source)
	spec := CloneSpec(source, "clone", full)
	m := spec.GetMachine()
	m.Owner.Namespace, m.DisplayName, m.Cpus, m.Disks = "b", "clone.b", 2, m.GetDisks()[:1]
	AddDisk(m, "new", dataBytes)
	AddDisk(m, "larger", 2*dataBytes)
	AddDisk(m, "smaller", dataBytes/2)
	check.Equal(r, r.clone(spec).GetCpus(), 2)
	r.Reopen()
	check.Equal(r, check.Must(r.Check(r.Context(), m))(r).GetRefusals(), nil)
	r.Update(m)
	r.holds(m, then.grown(m))
	check.Equal(r, sizes(r.Snapshot(m, SnapshotSpec("s"))), map[string]uint64{"new": dataBytes, "larger": 2 * dataBytes, "smaller": dataBytes})
}

func clonesAnImage(r *Rig) {
	plain := r.Machine("a", "plain")
	r.Create(plain)
	for _, kind := range []driverv1.CloneKind{full, instant} {
		m := r.withData(strings.ToLower(kind.String()[len("CLONE_KIND_"):]))
		state := r.clone(&driverv1.CloneSpec{Machine: m, Kind: kind})
		check.Equal(r, state.GetClone().GetKind(), r.cold(kind))
		check.Equal(r, state.GetImageName(), r.imageName)
		r.holds(m, contents{"": inert}.grown(m))
		check.That(r, kind != full || !r.sharesFiles(m, plain), "a full clone is built on its image")
	}
}

func copiesSnapshots(r *Rig) {
	source := r.withData("source")
	r.Create(source)
	spec, saved := CloneSpec(source, "clone", full), map[string]contents{}
	take := func(name string, copied bool) string {
		content, id := r.scribble(source), r.Snapshot(source, SnapshotSpec(name)).GetId()
		if copied {
			wanted := &driverv1.SnapshotCopy{From: id, Id: uuid.NewString(), Object: strings.ToUpper(name)}
			spec.Snapshots, saved[wanted.GetId()] = append(spec.Snapshots, wanted), content
		}
		return id
	}
	take("a", true)
	fork := take("b", false)
	take("c", true)
	r.RevertTo(source, fork, false)
	take("d", true)
	now := r.scribble(source)
	m := spec.GetMachine()
	if !r.Can(canCopySnapshots) {
		r.refusesClone(spec, driver.ErrUnsupported)
		return
	}
	for _, bad := range []*driverv1.SnapshotCopy{{From: "absent", Id: "fine"}, {From: fork, Id: "../bad"}} {
		wrong := proto.CloneOf(spec)
		wrong.Snapshots = append(wrong.Snapshots, bad)
		r.refusesClone(wrong, driver.ErrInvalid)
	}
	check.Equal(r, tree(r.clone(spec)), "A C<A *D<A")
	check.Equal(r, tree(r.State(source)), "a b<a c<b *d<b")
	check.OK(r, r.remove(source))
	r.holds(m, now)
	for id, content := range saved {
		check.Equal(r, r.RevertTo(m, id, false).GetOwner(), m.GetOwner())
		r.holds(m, content)
	}
}
