package qemu

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/drover-vm/drover/internal/disk"
)

// commitJob names the one block job that a QEMU has at a time.
const commitJob = "merge"

// merging is a merge that has begun. Until it is Copied no file's header has changed, and it can simply be dropped.
// From then on the record names Lower for Upper, and what lies on Upper is yet to be moved to Lower.
type merging struct {
	Volume string `json:"volume"`
	Lower  string `json:"lower"`
	Upper  string `json:"upper"`
	// Top says that Upper is the volume's top.
	Top    bool `json:"top,omitempty"`
	Copied bool `json:"copied,omitempty"`
}

// merge copies a layer's data down. The next settle does the rest, whatever has become of this.
func (v *vm) merge(ctx context.Context, open chains, t volumeTree, m disk.Merge) error {
	if err := t.volume.Admit(m); err != nil {
		return err
	}
	begun := &merging{Volume: t.id, Lower: m.Lower, Upper: m.Upper, Top: m.Upper == t.volume.TopLayer()}
	if err := v.amend(func(r *record) { r.Merging = begun }); err != nil {
		return err
	}
	if run := v.running(); run != nil && open.has(t.id, m.Upper) {
		return v.commitLive(ctx, run, object{
			"job-id": commitJob, "device": open.root(t.id), "top-node": layerNode(t.id, m.Upper), "base-node": layerNode(t.id, m.Lower),
			// QEMU would point the next layer's header at Lower before it has flushed that, so it is told to keep the name.
			"backing-file": m.Upper, "auto-dismiss": false,
		})
	}
	if err := t.volume.Commit(ctx, m); err != nil {
		return err
	}
	return v.noteCopied()
}

func (v *vm) commitLive(ctx context.Context, run *instance, arguments object) error {
	if err := v.order(ctx, run, "block-commit", arguments); err != nil {
		return err
	}
	failure, err := run.endJobs(ctx, commitJob, false)
	return cmp.Or(err, failure)
}

func (v *vm) noteCopied() error {
	return v.amend(func(r *record) {
		m := *r.Merging
		if m.Top {
			r.Tops[m.Volume] = m.Lower
		}
		for i, s := range r.Snapshots {
			if s.Layers[m.Volume] == m.Upper {
				r.Snapshots[i].Layers = maps.Clone(s.Layers)
				r.Snapshots[i].Layers[m.Volume] = m.Lower
			}
		}
		m.Copied = true
		r.Merging = &m
	})
}

// endMerge finishes a merge whose data is copied, and drops any other. QEMU has no job.
func (v *vm) endMerge(ctx context.Context, run *instance, open chains) error {
	m := v.current().Merging
	if m == nil {
		return nil
	}
	if !m.Copied && open.has(m.Volume, m.Lower) && !open.has(m.Volume, m.Upper) {
		if err := v.flushLower(ctx, run, m); err != nil {
			return err
		}
		if err := v.noteCopied(); err != nil {
			return err
		}
	}
	if v.current().Merging.Copied {
		if err := v.bypassUpper(ctx, run, open, m); err != nil {
			return err
		}
	}
	return v.amend(func(r *record) { r.Merging = nil })
}

// flushLower has QEMU make the layer read-only. Its job does that too, but tells nobody if the flush fails.
func (v *vm) flushLower(ctx context.Context, run *instance, m *merging) error {
	volume, err := v.d.volume(v.current(), m.Volume)
	if err != nil {
		return err
	}
	at := slices.Index(volume.Layers, m.Lower)
	if at < 0 {
		return errors.New("QEMU has merged layers that the VM's record does not lead to; stop the VM")
	}
	if err := v.order(ctx, run, "blockdev-reopen", object{"options": []object{node(m.Volume, volume, at)}}); err != nil {
		return err
	}
	return volume.Flush(m.Lower)
}

func (v *vm) bypassUpper(ctx context.Context, run *instance, open chains, m *merging) error {
	t, err := v.d.tree(v.current(), m.Volume)
	if err != nil {
		return err
	}
	for _, layer := range t.Above(m.Upper) {
		if open.has(t.id, layer) {
			err = v.order(ctx, run, "change-backing-file", object{"device": open.root(t.id), "image-node-name": layerNode(t.id, layer), "backing-file": m.Lower})
		} else {
			err = t.volume.Rebase(ctx, layer, m.Lower)
		}
		if err != nil {
			return err
		}
	}
	// After a crash, some may have been moved and not flushed.
	if t, err = v.d.tree(v.current(), m.Volume); err != nil {
		return err
	}
	for _, layer := range t.Above(m.Lower) {
		if err := t.volume.Flush(layer); err != nil {
			return err
		}
	}
	return t.volume.Drop(m.Upper)
}
