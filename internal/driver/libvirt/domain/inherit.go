package domain

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Origin is what a clone is made from. The zero value stands for its disks' images.
type Origin struct {
	Record *Record
	// At is the instant that the clone gets. A disk without a layer in it holds nothing but its image.
	At Snapshot
	// Current is the source's snapshot that this instant builds on, and Copies are those that the clone is to have.
	Current string
	Copies  map[string]*driverv1.SnapshotCopy
}

// Origin checks what a spec asks of its source. At is zero unless the spec names a snapshot.
func (r *Record) Origin(spec *driverv1.CloneSpec) (Origin, error) {
	o := Origin{Record: r, Current: cmp.Or(spec.GetSnapshot(), r.Current), Copies: map[string]*driverv1.SnapshotCopy{}}
	if s := r.Snapshot(spec.GetSnapshot()); s != nil {
		o.At = *s
	} else if spec.GetSnapshot() != "" {
		return o, driver.NoSnapshot(spec.GetSnapshot())
	}
	ids := map[string]bool{}
	for _, wanted := range spec.GetSnapshots() {
		if r.Snapshot(wanted.GetFrom()) == nil {
			return o, driver.NoSnapshot(wanted.GetFrom())
		} else if err := driver.CheckSnapshotID(wanted.GetId()); err != nil {
			return o, err
		} else if ids[wanted.GetId()] || o.Copies[wanted.GetFrom()] != nil {
			return o, driver.Errorf(driver.ErrInvalid, "the snapshot %s, or its copy, is named twice", wanted.GetFrom())
		}
		o.Copies[wanted.GetFrom()], ids[wanted.GetId()] = wanted, true
	}
	return o, nil
}

// nearest is the ID of the copy of a snapshot, or else of its closest ancestor that has one.
func (o Origin) nearest(id string) string {
	for id != "" && o.Copies[id] == nil {
		id = o.Record.Snapshot(id).Info.Message.GetParent()
	}
	return o.Copies[id].GetId()
}

// DiskPlan is the files to make for one of a clone's disks, each after those under it.
type DiskPlan struct {
	Volume *driverv1.Volume
	Files  []FilePlan
	// NewKey says that the disk's secret has yet to be made.
	NewKey bool
	// Image has to be whole, unless it is zero.
	Image File
}

// FilePlan is a new file over the chain Onto. It is to show what the chain From does, or else stays blank.
type FilePlan struct {
	Link

	Size       uint64
	From, Onto []Link
	// Upto is the layer of From that shows what Onto does.
	Upto string
}

// Copies says whether any data is written.
func (p DiskPlan) Copies() bool {
	return slices.ContainsFunc(p.Files, func(f FilePlan) bool { return len(f.From) > 0 })
}

// Image is the one under a disk's layers. A disk that is reserved or encrypted is a copy, and has none.
func (d Disk) Image() File {
	if d.Reserved || d.Secret != "" {
		return File{}
	}
	return d.Base
}

// Inherit gives a new clone's record the content of its origin. It returns what is to be made for that: disks, and
// copies of the snapshots' small files, by their targets.
func (r *Record) Inherit(o Origin, link bool) (plans []DiskPlan, firmware map[File]File) {
	firmware, r.Cloning = map[File]File{}, &Cloning{}
	var sources []Snapshot
	for _, s := range cmp.Or(o.Record, &Record{}).Snapshots {
		if o.Copies[s.Info.Message.GetId()] != nil {
			sources, r.Snapshots = append(sources, s), append(r.Snapshots, r.copyOf(s, o, firmware))
		}
	}
	r.Current = o.nearest(o.Current)
	for _, wanted := range r.Machine.GetDisks() {
		if theirs := Counterpart(o.At.Info.Message.GetDisks(), wanted); theirs == nil {
			plans = append(plans, r.fresh(wanted, link))
		} else {
			plans = append(plans, r.inheritDisk(wanted, theirs, o, sources, link))
		}
	}
	return plans, firmware
}

// copyOf returns a snapshot's copy, as yet without disks.
func (r *Record) copyOf(s Snapshot, o Origin, firmware map[File]File) Snapshot {
	info, wanted := proto.CloneOf(s.Info.Message), o.Copies[s.Info.Message.GetId()]
	info.Id, info.NativeId, info.Object, info.Parent, info.Disks = wanted.GetId(), wanted.GetId(), wanted.GetObject(), o.nearest(info.GetParent()), nil
	if s.Memory.Path != "" {
		info.Consistency = driverv1.Consistency_CONSISTENCY_CRASH
	}
	twin := Snapshot{Info: driver.Stored[*driverv1.Snapshot]{Message: info}, Layers: map[string]string{}, Firmware: s.Firmware}
	for kind, file := range map[string]*File{"vars": &twin.Variables, "tpm": &twin.TPM} {
		if from := *file; from.Path != "" {
			*file = r.NewFile(kind)
			firmware[*file] = from
		}
	}
	return twin
}

// fresh is for a disk that starts from its image, or blank.
func (r *Record) fresh(wanted *driverv1.Volume, link bool) DiskPlan {
	d := r.Disks[wanted.GetId()]
	file, image := FilePlan{Link: Link{d.File, d.Secret}, Size: d.Bytes}, d.Base
	if link && d.Image().Path != "" {
		file.Onto = []Link{{File: image}}
	} else if image.Path != "" {
		file.From, d.Base, r.Cloning.Borrowed = []Link{{File: image}}, File{}, append(r.Cloning.Borrowed, image)
	}
	r.Disks[wanted.GetId()] = d
	return DiskPlan{Volume: wanted, Files: []FilePlan{file}, NewKey: d.Secret != "", Image: image}
}

// inheritDisk has r.Snapshots[i] be the copy of sources[i].
func (r *Record) inheritDisk(wanted, theirs *driverv1.Volume, o Origin, sources []Snapshot, link bool) DiskPlan {
	id, from, at := wanted.GetId(), o.Record.Disks[theirs.GetId()], o.At.Layers[theirs.GetId()]
	d := r.Disks[id]
	d.Base, d.Least, d.Bytes = File{}, theirs.GetSizeBytes(), max(wanted.GetSizeBytes(), theirs.GetSizeBytes())
	// sizes are those of the layers that copies of snapshots need.
	sizes := map[string]uint64{}
	for i, s := range sources {
		if layer, has := s.Layers[theirs.GetId()]; has {
			then := proto.CloneOf(wanted)
			then.SizeBytes = Counterpart(s.Info.Message.GetDisks(), theirs).GetSizeBytes()
			sizes[layer], r.Snapshots[i].Layers[id] = then.GetSizeBytes(), layer
			r.Snapshots[i].Info.Message.Disks = append(r.Snapshots[i].Info.Message.Disks, then)
		}
	}
	// Each layer comes after those under it.
	heads := slices.SortedFunc(maps.Keys(sizes), func(a, b string) int { return cmp.Compare(len(from.Chain(a)), len(from.Chain(b))) })
	used := Disk{}
	for _, head := range append(heads, at) {
		for _, l := range from.Chain(head) {
			used = used.With(from.Layers[l.Path])
		}
	}
	shows := func(layer string) []Link {
		if layer == "" && from.Image().Path != "" {
			return []Link{{File: from.Image()}}
		}
		return from.Chain(layer)
	}
	if link {
		d.Base, d.Secret, d.Below, d.Layers = from.Image(), from.Secret, at, used.Layers
		r.Disks[id] = d
		return DiskPlan{Volume: wanted, Files: []FilePlan{{Link: Link{d.File, d.Secret}, Size: d.Bytes, Onto: shows(at)}}}
	}
	for _, layer := range used.Layers {
		r.Cloning.Borrowed = append(r.Cloning.Borrowed, layer.File)
	}
	r.Cloning.Borrowed = append(r.Cloning.Borrowed, Present(from.Image())...)
	plan, copies := DiskPlan{Volume: wanted, NewKey: d.Secret != ""}, map[string]string{}
	// add plans a file that shows what a layer does, and returns the path of the one under it.
	add := func(file File, size uint64, layer string) string {
		f := FilePlan{Link: Link{file, d.Secret}, Size: size, From: shows(layer)}
		if i := slices.IndexFunc(f.From, func(l Link) bool { return copies[l.Path] != "" }); i >= 0 {
			if f.Upto, f.Onto = f.From[i].Path, d.Chain(copies[f.From[i].Path]); i == 0 {
				f.From = nil
			}
		}
		plan.Files = append(plan.Files, f)
		return copies[f.Upto]
	}
	for _, head := range heads {
		file := r.NewLayer(id)
		d = d.With(Layer{File: file, Below: add(file, sizes[head], head)})
		copies[head] = file.Path
	}
	d.Below = add(d.File, d.Bytes, at)
	for _, s := range r.Snapshots {
		if layer, has := s.Layers[id]; has {
			s.Layers[id] = copies[layer]
		}
	}
	r.Disks[id] = d
	return plan
}
