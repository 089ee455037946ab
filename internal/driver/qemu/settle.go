package qemu

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// idle fails with ErrUnderWay while a job works on the VM. Merging that nobody waits for gives way.
func (d *Driver) idle(ctx context.Context, owner *driverv1.Owner) error {
	d.jobs.Abandon(owner, tidyRequest)
	return d.jobs.Idle(ctx, owner)
}

// work runs a job on owner's VM, unless that is done, and returns the state after it.
func (d *Driver) work(ctx context.Context, owner *driverv1.Owner, request string, done func(*record) bool,
	job func(context.Context, *vm, *driver.Meter) error,
) (*driverv1.State, error) {
	var v *vm
	err := d.change(ctx, owner, func() (err error) {
		if v, err = d.find(owner); err != nil || done(v.current()) {
			return err
		}
		if err := d.idle(ctx, owner); err != nil {
			return err
		}
		return d.jobs.Run(ctx, owner, request, func(ctx context.Context, meter *driver.Meter) error {
			if done(v.current()) {
				return nil
			}
			return job(ctx, v, meter)
		})
	})
	if err != nil {
		return nil, err
	}
	return v.observe(nil), nil
}

// workThrough is work for a job that lasts no longer than its caller waits.
func (d *Driver) workThrough(ctx context.Context, owner *driverv1.Owner, job func(context.Context, *vm) error) error {
	var begun atomic.Bool
	result := make(chan error, 1)
	_, err := d.work(ctx, owner, "through", func(*record) bool { return false }, func(life context.Context, v *vm, _ *driver.Meter) error {
		begun.Store(true)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(life, cancel)()
		result <- d.explain(job(ctx, v))
		return nil
	})
	if !begun.Load() {
		return err
	}
	return <-result
}

// settle finishes or takes back whatever a crash or failure has left half done, and copies no data for that. Then the
// record, the files and QEMU agree. It comes before all else that touches disks, and returns QEMU's chains, if it runs.
func (v *vm) settle(ctx context.Context) (open chains, err error) {
	run := v.running()
	if run != nil {
		if err := v.stay(ctx, run); err != nil {
			return nil, err
		}
		if v.current().Merging != nil {
			if _, err := run.endJobs(ctx, commitJob, true); err != nil {
				return nil, err
			}
		}
		if open, err = run.chains(ctx); err != nil {
			return nil, err
		}
	}
	if err := v.endMerge(ctx, run, open); err != nil {
		return nil, err
	}
	if err := v.uncover(open); err != nil {
		return nil, err
	}
	return open, v.restorePlatform()
}

// recover is settle and sweep after a failure, which may be that ctx has ended. What it leaves, the next job finds.
func (v *vm) recover(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTime)
	defer cancel()
	if _, err := v.settle(ctx); err == nil {
		_, _ = v.sweep()
	}
}

// uncover takes back the new tops that QEMU was never switched to.
func (v *vm) uncover(open chains) error {
	r, former := v.current(), map[string]string{}
	for id, top := range r.Tops {
		if !open.isOpen(id) || open.has(id, top) {
			continue
		}
		volume, err := v.d.volume(r, id)
		if err != nil {
			return err
		}
		own := volume.Own()
		if len(own) < 2 || !open.has(id, own[len(own)-2]) {
			return errors.New("QEMU writes to other files than the VM's record names; put the latest vm.json back and restart Drover")
		}
		former[id] = own[len(own)-2]
	}
	if len(former) == 0 {
		return nil
	}
	return v.setTops(former)
}

// volumeTree is the layers that a VM needs of one volume.
type volumeTree struct {
	*disk.Tree

	id     string
	volume *disk.Volume
}

func (d *Driver) tree(r *record, id string) (t volumeTree, err error) {
	t.id = id
	if t.volume, err = d.volume(r, id); err == nil {
		t.Tree, err = t.volume.Tree(r.layersOf(id))
	}
	return t, err
}

// trees leaves out a detached volume that is gone altogether.
func (d *Driver) trees(r *record) (trees []volumeTree, _ error) {
	for _, id := range r.Volumes {
		if _, err := d.volumes.Open(id); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		t, err := d.tree(r, id)
		if err != nil {
			return nil, err
		}
		trees = append(trees, t)
	}
	return trees, nil
}

// sweep removes the layers and snapshots' files that the record does not lead to. The VM is settled.
func (v *vm) sweep() ([]volumeTree, error) {
	r := v.current()
	trees, err := v.d.trees(r)
	if err != nil {
		return nil, err
	}
	for _, t := range trees {
		if err := t.Sweep(); err != nil {
			return nil, err
		}
	}
	entries, _ := os.ReadDir(v.path(snapshotsDir))
	for _, entry := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return r.has(e.Name()) }) {
		err = errors.Join(err, os.RemoveAll(v.snapshotDir(entry.Name())))
	}
	return trees, err
}
