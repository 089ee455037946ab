package drivertest

import (
	"bytes"
	"maps"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const maxVMs, maxDisks = 4, 3

// steps change a VM and its model alike. One that does not apply does nothing, and one that is repeated is more likely.
var steps = slices.Concat(
	slices.Repeat([]func(*world, *modelVM){(*world).write, (*world).snapshot}, 5),
	slices.Repeat([]func(*world, *modelVM){(*world).revert, (*world).dropSnapshot, (*world).duplicate}, 3),
	slices.Repeat([]func(*world, *modelVM){(*world).enlarge, (*world).start}, 2),
	[]func(*world, *modelVM){(*world).addDisk, (*world).retire, (*world).restartDriver},
)

func (w *world) write(v *modelVM) {
	w.halt(v)
	disk := pick(w, v.GetDisks())
	data := slices.Clone(v.disks[disk.GetName()])
	// Most writes fall in a small area, so that layers overlap. The first sector stays as it is, and so unbootable.
	unit, reach := pick(w, []int{sector, cluster}), pick(w, []int{8 * cluster, 8 * cluster, len(data)})
	offset := unit * (1 + w.random.IntN(reach/unit-1))
	length := min(unit*(1+w.random.IntN(4*cluster/unit)), len(data)-offset)
	value := byte(1 + w.random.IntN(255))
	if w.oneIn(4) {
		value = 0
	}
	w.tell("write %d bytes of %d at %d to %q of %v", length, value, offset, disk.GetName(), v)
	w.fill(v.Machine, disk, value, offset, length)
	copy(data[offset:], bytes.Repeat([]byte{value}, length))
	v.disks[disk.GetName()] = data
}

func (w *world) snapshot(v *modelVM) {
	spec := SnapshotSpec(w.name("s"))
	s := &modelSnapshot{id: spec.GetId(), name: spec.GetObject(), parent: v.current, disks: maps.Clone(v.disks)}
	if spec.Memory = w.oneIn(3) && v.running && w.Can(canSaveMemory); spec.GetMemory() {
		s.awake = proto.CloneOf(v.Machine)
	}
	w.tell("take %s of %v, memory: %t", s.name, v, spec.GetMemory())
	for name, size := range sizes(w.Snapshot(v.Machine, spec)) {
		check.Equal(w, int(size), len(v.disks[name]))
	}
	v.snapshots, v.current = append(v.snapshots, s), s
}

func (w *world) revert(v *modelVM) {
	if len(v.snapshots) == 0 {
		return
	}
	if w.oneIn(2) {
		w.halt(v)
		w.compare(v)
	}
	s := pick(w, v.snapshots)
	// A VM that resumes has the disks of then until it is restarted, which the model does not follow.
	w.revertTo(v, s, proto.Equal(s.awake, v.Machine))
}

func (w *world) revertTo(v *modelVM, s *modelSnapshot, resume bool) {
	w.tell("revert %v to %s, resume: %t", v, s.name, resume)
	w.RevertTo(v.Machine, s.id, resume)
	maps.Copy(v.disks, s.disks)
	v.disks, v.current, v.running = v.disks.grown(v.Machine), s, resume
}

func (w *world) dropSnapshot(v *modelVM) {
	if len(v.snapshots) == 0 {
		return
	}
	gone := pick(w, v.snapshots)
	w.tell("delete %s of %v", gone.name, v)
	w.DropSnapshot(v.Machine, gone.id)
	v.snapshots = slices.DeleteFunc(v.snapshots, func(s *modelSnapshot) bool { return s == gone })
	for _, s := range v.snapshots {
		if s.parent == gone {
			s.parent = gone.parent
		}
	}
	if v.current == gone {
		v.current = gone.parent
	}
}

func (w *world) duplicate(source *modelVM) {
	if len(w.vms) == maxVMs || !w.Can(canClone) {
		return
	}
	spec := CloneSpec(source.Machine, w.name("vm"), pick(w, []driverv1.CloneKind{full, linked, linked}))
	v := &modelVM{Machine: spec.GetMachine(), disks: source.disks}
	base, origin := source.current, "now"
	if len(source.snapshots) > 0 && w.oneIn(2) {
		base = pick(w, source.snapshots)
		spec.Snapshot, v.disks, origin = base.id, base.disks, base.name
	}
	if v.disks = v.disks.grown(v.Machine); w.oneIn(3) && w.Can(canCopySnapshots) {
		spec.Snapshots = w.copySome(source, v, base)
	}
	w.tell("clone %v at %s to %v as %v, with the snapshots %q", source, origin, v, spec.GetKind(), v.tree())
	made := w.clone(spec).GetClone()
	check.That(w, made.GetKind() == w.cold(spec.GetKind()) || !w.hasData() || len(v.snapshots) > 0, "the clone is %v", made)
	w.vms = append(w.vms, v)
	w.compare(v)
}

// copySome gives v, whose disks come from base, some of its source's snapshots.
func (w *world) copySome(source, v *modelVM, base *modelSnapshot) (wanted []*driverv1.SnapshotCopy) {
	// nearest has the copy of each snapshot, or else that of its closest ancestor with one.
	nearest := map[*modelSnapshot]*modelSnapshot{}
	for _, s := range source.snapshots {
		if nearest[s] = nearest[s.parent]; !w.oneIn(3) {
			twin := &modelSnapshot{id: uuid.NewString(), name: s.name, parent: nearest[s.parent], disks: s.disks}
			nearest[s], v.snapshots = twin, append(v.snapshots, twin)
			wanted = append(wanted, &driverv1.SnapshotCopy{From: s.id, Id: twin.id, Object: twin.name})
		}
	}
	v.current = nearest[base]
	return wanted
}

func (w *world) enlarge(v *modelVM) {
	i := w.random.IntN(len(v.GetDisks()))
	if i == 0 && !w.hasData() {
		// Such a hypervisor may have made up the image's size.
		return
	}
	w.halt(v)
	name := v.GetDisks()[i].GetName()
	size := len(v.disks[name]) + 1<<20
	w.tell("grow %q of %v to %d bytes", name, v, size)
	w.grow(v.Machine, i, uint64(size))
	v.disks = v.disks.grown(v.Machine)
}

func (w *world) addDisk(v *modelVM) {
	if len(v.GetDisks()) == maxDisks {
		return
	}
	w.halt(v)
	AddDisk(v.Machine, w.name("d"), dataBytes/2)
	w.tell("add a disk to %v", v)
	w.Update(v.Machine)
	v.disks = v.disks.grown(v.Machine)
}

func (w *world) start(v *modelVM) {
	if !v.running {
		w.tell("start %v", v)
		w.Start(v.Machine)
		v.running = true
	}
}

// retire spares the last VM, whose history is what makes later steps worth taking.
func (w *world) retire(v *modelVM) {
	if len(w.vms) > 1 {
		w.destroy(v)
	}
}

func (w *world) destroy(v *modelVM) {
	w.tell("delete %v", v)
	check.OK(w, w.remove(v.Machine))
	w.vms = slices.DeleteFunc(w.vms, func(other *modelVM) bool { return other == v })
}

func (w *world) restartDriver(*modelVM) {
	w.tell("restart the driver")
	w.Reopen()
}
