package domain

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// History is the part of a record that snapshots and clones write. Only the definition's is up to date.
type History struct {
	// Snapshots has the oldest first.
	Snapshots  []Snapshot `json:"snapshots,omitempty"`
	Current    string     `json:"current,omitempty"`
	LastRevert string     `json:"lastRevert,omitempty"`
	// Variables are the files that reverts have put in place of the usual ones, by VariablesName.
	Variables map[string]File `json:"variables,omitempty"`
	// Loose are files that are about to be made or removed. No other file is ever removed from a VM that stays, so a
	// definition that comes back from a backup destroys none that it does not know.
	Loose []File `json:"loose,omitempty"`
	Work  *Work  `json:"work,omitempty"`
	// Cloning is set until Cloned is. Until then the domain is no VM to any caller.
	Cloning *Cloning                           `json:"cloning,omitempty"`
	Cloned  driver.Stored[*driverv1.CloneInfo] `json:"cloned,omitzero"`
	// Answers is set while the VM has a disc with Windows' answer file.
	Answers *Answers `json:"answers,omitempty"`
}

// Snapshot is the files of one instant.
type Snapshot struct {
	// Info is without its size.
	Info driver.Stored[*driverv1.Snapshot] `json:"info"`
	// Layers are paths, by Volume.id.
	Layers map[string]string `json:"layers"`
	Firmware
	Memory File `json:"memory,omitzero"`
	// Media are the seed, Ignition config and discs that its memory was saved with.
	Media []File `json:"media,omitempty"`
	// Takes is the space of all but its layers and media.
	Takes uint64 `json:"takes,omitempty"`
}

// Firmware is copies of what a VM keeps beside its disks. A VM that has never run has no files to copy.
type Firmware struct {
	Variables File `json:"variables,omitzero"`
	TPM       File `json:"tpm,omitzero"`
	// TPMVersion is empty if the VM had no TPM, or its state was out of reach.
	TPMVersion string `json:"tpmVersion,omitempty"`
}

// Work is written before a step that a crash could leave half done, and says what to look at afterwards.
type Work struct {
	// Covering are the volumes whose new tops the definition has, and the running guest may not have yet.
	Covering []string `json:"covering,omitempty"`
	// Quiescing and Saving say that libvirt may be freezing the guest, or writing its memory.
	Quiescing bool  `json:"quiescing,omitempty"`
	Saving    bool  `json:"saving,omitempty"`
	Merging   Merge `json:"merging,omitzero"`
	// Restoring says that a guest is being loaded for a revert that has not happened yet, and Resuming that it has.
	Restoring bool `json:"restoring,omitempty"`
	Resuming  bool `json:"resuming,omitempty"`
	// Agent says that the guest that is resuming had one. libvirt shows none while it is paused.
	Agent bool `json:"agent,omitempty"`
	// TPM has the state that the VM's is to be given.
	TPM Firmware `json:"tpm,omitzero"`
}

// Cloning is a clone that is being made.
type Cloning struct {
	// Borrowed are the files that it is copied from, which stay as they are meanwhile.
	Borrowed []File `json:"borrowed,omitempty"`
}

// Answers is the disc with Windows' answer file.
type Answers struct {
	// Given is when the guest was first seen running.
	Given time.Time `json:"given,omitzero"`
}

func (h History) clone() History {
	h.Snapshots, h.Loose, h.Variables = slices.Clone(h.Snapshots), slices.Clone(h.Loose), maps.Clone(h.Variables)
	for i, s := range h.Snapshots {
		h.Snapshots[i].Layers = maps.Clone(s.Layers)
	}
	return h
}

// Snapshot returns the one with an ID, or nil.
func (r *Record) Snapshot(id string) *Snapshot {
	return find(r.Snapshots, func(s Snapshot) bool { return s.Info.Message.GetId() == id })
}

// Drop takes a snapshot out of the tree, and lets go of the files that only it needed.
func (r *Record) Drop(id string) {
	gone := r.Snapshot(id)
	if gone == nil {
		return
	}
	parent := gone.Info.Message.GetParent()
	r.Loose = append(r.Loose, Present(gone.Variables, gone.TPM, gone.Memory)...)
	for _, file := range gone.Media {
		if Maker(file.Path) != "" {
			r.Loose = append(r.Loose, file)
		}
	}
	remove(&r.Snapshots, gone)
	for i, s := range r.Snapshots {
		if s.Info.Message.GetParent() == id {
			info := proto.CloneOf(s.Info.Message)
			info.Parent, r.Snapshots[i].Info.Message = parent, info
		}
	}
	if r.Current == id {
		r.Current = parent
	}
	r.Prune()
}

// Present leaves out the files that are zero.
func Present(files ...File) []File {
	return slices.DeleteFunc(files, func(f File) bool { return f.Path == "" })
}

// Files are those that the record needs, whether or not a definition names them. r may be nil.
func (r *Record) Files() (files []File) {
	if r == nil {
		return nil
	}
	files = r.Stacked()
	for _, d := range r.Disks {
		files = append(files, d.File)
	}
	for _, s := range r.Snapshots {
		files = append(append(files, s.Variables, s.TPM, s.Memory), s.Media...)
	}
	return Present(slices.AppendSeq(files, maps.Values(r.Variables))...)
}

// Keep takes files that the record now needs off its loose ones.
func (r *Record) Keep() {
	needed := r.Files()
	r.Loose = slices.DeleteFunc(r.Loose, func(f File) bool { return slices.Contains(needed, f) })
}

// Listed returns the snapshots as a State has them.
func (r *Record) Listed() (listed []*driverv1.Snapshot) {
	for _, s := range r.Snapshots {
		info := proto.CloneOf(s.Info.Message)
		info.SizeBytes, info.Path = s.Takes, s.Layers[r.Machine.GetDisks()[0].GetId()]
		for id, layer := range s.Layers {
			layers := r.Disks[id].Layers
			for first := true; layer != "" && (first || !r.named(id, layer)); layer, first = layers[layer].Below, false {
				info.SizeBytes += layers[layer].Takes
			}
		}
		listed = append(listed, info)
	}
	return listed
}
