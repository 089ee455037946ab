package proxmox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/proxmox/pve"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// listing is what one list of the cluster leaves for the next.
type listing struct {
	began uint64
	// ended are the tasks that had.
	ended map[pve.UPID]bool
	// taken has the IDs of containers too.
	taken map[pve.Int]bool
}

// makeRounds lists the cluster, and checks on one VM in turn for what no list shows: a device that was added without a
// task, or another address.
func (d *Driver) makeRounds() {
	ticker := d.options.Clock.NewTicker(d.options.Interval)
	defer ticker.Stop()
	_ = d.list(d.life)
	close(d.tried)
	for last := pve.Int(0); ; {
		select {
		case <-d.life.Done():
			return
		case <-ticker.C():
		}
		marked := slices.DeleteFunc(d.cache.all(), func(v *vm) bool { return v.owner == nil || v.away != nil })
		if d.list(d.life) != nil || len(marked) == 0 {
			continue
		}
		next := marked[max(slices.IndexFunc(marked, func(v *vm) bool { return v.VMID > last }), 0)]
		last = next.VMID
		if v, err := d.read(d.life, next.Resource, everything); err == nil {
			d.ask(d.life, v)
		}
	}
}

var listTurn = &driverv1.Owner{Name: "list"}

// list has the cache show every VM that existed when it was called. Calls that wait together share one.
func (d *Driver) list(ctx context.Context) error {
	called := d.tick.Add(1)
	end, err := d.chores.Take(ctx, listTurn)
	if err != nil {
		return driver.Errorf(driver.ErrUnavailable, "%s is slow to list its VMs", d.api.Endpoint)
	}
	defer end()
	if d.listing.began > called {
		return nil
	}
	if err = d.listNow(ctx); err != nil && !errors.Is(err, driver.ErrUnauthorized) && !errors.Is(err, driver.ErrUnavailable) {
		err = driver.Errorf(driver.ErrUnavailable, "the cluster cannot be listed: %v", err)
	}
	if ctx.Err() == nil || d.life.Err() != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.failure = err
	}
	return err
}

func (d *Driver) listNow(ctx context.Context) error {
	var (
		next      = listing{began: d.tick.Add(1), ended: map[pve.UPID]bool{}, taken: map[pve.Int]bool{}}
		tasks     []pve.Task
		resources []pve.Resource
	)
	// Tasks come first: one that ends in between has left its VM.
	if err := d.api.Get(ctx, "/cluster/tasks", nil, &tasks); err != nil {
		return err
	} else if err := d.api.Get(ctx, "/cluster/resources", nil, &resources); err != nil {
		return err
	} else if err := d.survey(ctx, resources, d.listing.began == 0); err != nil {
		return err
	}
	touched, unfollowed := d.sortTasks(tasks, next.ended)
	var reads errgroup.Group
	reads.SetLimit(max(d.api.Max, 1))
	for _, entry := range resources {
		if next.taken[entry.VMID] = true; entry.Type == "qemu" {
			reads.Go(func() error { return d.heed(ctx, entry, touched[entry.VMID], next.began) })
		}
	}
	for _, v := range d.cache.all() {
		if v.began < next.began && !slices.ContainsFunc(resources, func(r pve.Resource) bool { return r.VMID == v.VMID && r.Type == "qemu" }) {
			reads.Go(func() error { return d.confirmGone(ctx, v, next) })
		}
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	d.makings.review(next, unfollowed, d.listing.began == 0, d.cache.get)
	d.cache.mu.Lock()
	maps.DeleteFunc(d.cache.vms, func(_ pve.Int, v *vm) bool { return v.gone && v.began < d.listing.began })
	d.cache.mu.Unlock()
	d.listing = next
	return nil
}

// sortTasks returns the VMs that other people's tasks have just changed, and the tasks of this account that make a VM
// and that no job waits for.
func (d *Driver) sortTasks(tasks []pve.Task, ended map[pve.UPID]bool) (touched map[pve.Int]bool, unfollowed []pve.UPID) {
	touched = map[pve.Int]bool{}
	for _, t := range tasks {
		_, ours := d.started.Load(t.UPID)
		if kind := t.UPID.Part(5); t.End == 0 && !ours && (kind == "qmclone" || kind == "qmcreate") && t.UPID.Part(7) == d.api.User {
			unfollowed = append(unfollowed, t.UPID)
		} else if id, err := strconv.Atoi(t.UPID.Part(6)); t.End != 0 && !ours && !d.listing.ended[t.UPID] && err == nil {
			touched[pve.Int(id)] = true
		}
		ended[t.UPID] = t.End != 0
	}
	for task, since := range d.started.Range {
		if over, listed := ended[task.(pve.UPID)]; (over || !listed) && time.Since(since.(time.Time)) > time.Hour {
			d.started.Delete(task)
		}
	}
	return touched, unfollowed
}

// heed reads a VM if its entry tells of a change.
func (d *Driver) heed(ctx context.Context, entry pve.Resource, touched bool, began uint64) error {
	known := d.cache.get(entry.VMID)
	if known != nil && known.began > began || d.makings.active(entry.VMID) {
		return nil
	}
	away := error(nil)
	switch {
	case !d.site.Load().Nodes[entry.Node].Online():
		away = driver.Errorf(driver.ErrUnavailable, "the node %s is down, so nothing is known of the VM %d", entry.Node, entry.VMID)
	case touched || known == nil || known.away != nil || known.gone || departs(entry, known):
		v, err := d.read(ctx, entry, everything)
		switch {
		case err == nil && known == nil:
			d.ask(ctx, v)
		case errors.Is(err, driver.ErrUnauthorized) && !pve.Refused(err), ctx.Err() != nil:
			return err
		case err != nil:
			// It may have moved or gone since the list. The next one tells.
			away = driver.Errorf(driver.ErrUnavailable, "the VM %d cannot be read: %v", entry.VMID, err)
		}
	case sameEntry(entry, known.Resource):
		d.cache.mu.Lock()
		defer d.cache.mu.Unlock()
		if v := d.cache.vms[entry.VMID]; v == known {
			// Nothing that a State has changes, so this is spared the cost of one.
			v = new(*v)
			v.Uptime = entry.Uptime
			d.cache.vms[entry.VMID] = v
		}
		return nil
	}
	d.update(entry.VMID, func(v *vm) {
		if !v.gone || v.began < began {
			v.Resource, v.away, v.gone = entry, away, false
		}
	})
	return nil
}

func sameEntry(a, b pve.Resource) bool {
	for _, r := range []*pve.Resource{&a, &b} {
		r.Uptime, r.CPU, r.Mem, r.Disk, r.NetIn, r.NetOut = 0, 0, 0, 0, 0, 0
	}
	return a == b
}

// departs says that an entry has news which a reading lacks. Entries lag, so only one that has changed counts.
func departs(entry pve.Resource, v *vm) bool {
	was := v.Resource
	if entry.Node != was.Node || entry.Lock != v.Config["lock"] || entry.Tags != was.Tags && entry.Tags != v.Config["tags"] {
		return true
	} else if entry.Status == "unknown" {
		return false
	}
	runs, compared := entry.Status != "stopped", was.Status != "" && was.Status != "unknown"
	return entry.Name != was.Name && entry.Name != v.Config["name"] || entry.Status != was.Status && (runs != v.Current.Runs() || runs && compared && was.Status != "stopped") ||
		compared && entry.Status == was.Status && (entry.Uptime < was.Uptime || entry.MaxCPU != was.MaxCPU || entry.MaxMem != was.MaxMem || entry.MaxDisk != was.MaxDisk)
}

// confirmGone makes sure of a VM with a mark, as the list also leaves out what the account may no longer see.
func (d *Driver) confirmGone(ctx context.Context, v *vm, l listing) error {
	if v.owner != nil && !l.taken[v.VMID] {
		switch err := d.api.Get(ctx, "/cluster/nextid", pve.Form("vmid", v.VMID), nil); {
		case errors.Is(err, pve.ErrTaken):
			d.update(v.VMID, func(now *vm) {
				if now.began < l.began {
					now.away = driver.Errorf(driver.ErrUnauthorized, "%s lacks the privilege VM.Audit on %s", d.api.User, fmt.Sprint("/vms/", v.VMID))
				}
			})
			return nil
		case err != nil:
			return err
		}
	}
	d.forget(v.VMID, l.began)
	return nil
}

// run is pve.Client.Run for a job.
func (d *Driver) run(ctx context.Context, method, path string, form map[string][]string, started ...func(pve.UPID)) (pve.Outcome, error) {
	var task pve.UPID
	outcome, err := d.api.Run(ctx, method, path, form, func(t pve.UPID) {
		task = t
		d.started.Store(t, time.Now())
		for _, tell := range started {
			tell(t)
		}
	})
	if err != nil && !pve.Refused(err) {
		// Nobody follows it any more.
		d.started.Delete(task)
	}
	return outcome, err
}
