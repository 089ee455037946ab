package qemu

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// history is the part of a record that snapshots and clones change. As it alone says which layer each disk writes to,
// one write of the record moves all disks at once.
type history struct {
	// Tops gives the writable layer of each volume that no longer has the one that it was made with.
	Tops map[string]string `json:"tops,omitempty"`
	// Snapshots has the oldest first.
	Snapshots  []snapshot                         `json:"snapshots,omitempty"`
	Current    string                             `json:"current,omitempty"`
	LastRevert string                             `json:"lastRevert,omitempty"`
	Clone      driver.Stored[*driverv1.CloneInfo] `json:"clone,omitzero"`
	// Lent says that the VM has been cloned, so another's deletion may leave it layers to merge.
	Lent bool `json:"lent,omitempty"`

	// The rest is work that has begun, for whoever comes after a crash.

	// Unfinished marks a clone that nobody has been told of. It is destroyed.
	Unfinished bool `json:"unfinished,omitempty"`
	// Restoring is the snapshot whose UEFI variables and TPM state are yet to be put in place.
	Restoring string   `json:"restoring,omitempty"`
	Merging   *merging `json:"merging,omitempty"`
	// Reclaim says that a snapshot was deleted, which may have been the one under a running VM's top.
	Reclaim bool `json:"reclaim,omitempty"`
}

type snapshot struct {
	Info driver.Stored[*driverv1.Snapshot] `json:"info"`
	// Layers gives each volume's layer.
	Layers map[string]string `json:"layers"`
	// Discs are the images that its saved memory has in CD drives.
	Discs []string `json:"discs,omitempty"`
}

func (s snapshot) id() string { return s.Info.Message.GetId() }

func (s snapshot) hasMemory() bool {
	return s.Info.Message.GetConsistency() == driverv1.Consistency_CONSISTENCY_MEMORY
}

// edit gives s an Info of its own, which may then be changed.
func (s *snapshot) edit() *driverv1.Snapshot {
	s.Info.Message = proto.CloneOf(s.Info.Message)
	return s.Info.Message
}

func (h history) snapshot(id string) (snapshot, error) {
	if i := slices.IndexFunc(h.Snapshots, func(s snapshot) bool { return s.id() == id }); i >= 0 {
		return h.Snapshots[i], nil
	}
	return snapshot{}, driver.NoSnapshot(id)
}

func (h history) has(id string) bool {
	_, err := h.snapshot(id)
	return err == nil
}

// drop takes a snapshot out of the tree.
func (h *history) drop(gone snapshot) {
	parent := gone.Info.Message.GetParent()
	h.Snapshots = slices.DeleteFunc(h.Snapshots, func(s snapshot) bool { return s.id() == gone.id() })
	for i, s := range h.Snapshots {
		if s.Info.Message.GetParent() == gone.id() {
			h.Snapshots[i].edit().Parent = parent
		}
	}
	if h.Current == gone.id() {
		h.Current = parent
	}
}

// layersOf returns the snapshots' layers of one volume.
func (h history) layersOf(volumeID string) (layers []string) {
	for _, s := range h.Snapshots {
		if layer := s.Layers[volumeID]; layer != "" {
			layers = append(layers, layer)
		}
	}
	return layers
}

// amend changes the record from a job, which does not hold the VM's turn. edit may change its history and its Boot,
// and replace the rest.
func (v *vm) amend(edit func(*record)) error {
	v.editing.Lock()
	defer v.editing.Unlock()
	r := *v.current()
	r.Snapshots, r.Tops = slices.Clone(r.Snapshots), map[string]string{}
	maps.Copy(r.Tops, v.current().Tops)
	if r.Boot != nil {
		r.Boot = new(*r.Boot)
	}
	edit(&r)
	return v.save(&r)
}

// volume returns one of r's volumes with its present chain.
func (d *Driver) volume(r *record, id string) (*disk.Volume, error) {
	volume, err := d.openVolume(r.markOf(id), id)
	if err != nil {
		return nil, err
	}
	return volume.At(cmp.Or(r.Tops[id], volume.TopLayer()))
}

// describeHistory adds the snapshots to a state. A path is not stored, as the data directory can be moved.
func (v *vm) describeHistory(state *driverv1.State) {
	r := v.record
	state.CurrentSnapshot, state.LastRevert, state.Clone = r.Current, r.LastRevert, r.Clone.Message
	for _, s := range r.Snapshots {
		info := s.edit()
		bootDisk := r.Machine.GetDisks()[0].GetId()
		info.NativeId, info.Path = info.GetId(), filepath.Join(v.d.volumes.Dir, bootDisk, s.Layers[bootDisk])
		state.Snapshots = append(state.Snapshots, info)
	}
}
