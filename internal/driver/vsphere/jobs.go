package vsphere

import (
	"context"
	"sync"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// jobs lets one change at a time at each VM. A change is never broken off for its caller's sake, as its tasks would go
// on in vCenter all the same: it runs to its end, cleaning up included, and keeps a failure for the next such call.
type jobs struct {
	mu     sync.Mutex
	bySlot map[string]*job
}

type job struct {
	// call names the method and the owner's ID.
	call string
	done chan struct{}
	// jobs.mu guards the rest. left says that the caller has gone.
	left, ended bool
	err         error
}

var errWorking = driver.Errorf(driver.ErrUnderWay, "vCenter is still working on the VM")

// change is run for work that has the VM's turn throughout.
func (d *Driver) change(ctx context.Context, owner *driverv1.Owner, method string, work func(context.Context, *link) error) error {
	return d.run(ctx, owner, method, func(ctx context.Context, l *link) error {
		return d.inTurn(ctx, owner, func() error { return work(ctx, l) })
	})
}

// inTurn keeps a VM's own jobs apart from what its clones' jobs do to it. Only a claim's is taken inside another.
func (d *Driver) inTurn(ctx context.Context, owner *driverv1.Owner, do func() error) error {
	end, err := d.turns.Take(ctx, owner)
	if err != nil {
		return context.Cause(ctx)
	}
	defer end()
	return do()
}

// run does work, which must observe before it acts.
func (d *Driver) run(ctx context.Context, owner *driverv1.Owner, method string, work func(context.Context, *link) error) error {
	if _, err := d.linked(ctx); err != nil {
		return err
	}
	patience := d.clock.NewTimer(driver.JobPatience)
	defer patience.Stop()
	for {
		j, own, err := d.join(driver.Slot(owner), method+" "+owner.GetId(), work)
		if err != nil {
			return err
		}
		select {
		case <-j.done:
			if !own {
				continue
			}
		case <-patience.C():
		case <-ctx.Done():
		}
		d.jobs.mu.Lock()
		defer d.jobs.mu.Unlock()
		if own && j.ended {
			return j.err
		}
		j.left = j.left || own
		return errWorking
	}
}

// join begins a job, or returns the one to wait for.
func (d *Driver) join(slot, call string, work func(context.Context, *link) error) (_ *job, own bool, _ error) {
	d.jobs.mu.Lock()
	defer d.jobs.mu.Unlock()
	switch j := d.jobs.bySlot[slot]; {
	case j == nil:
	case !j.ended && j.left:
		return nil, false, errWorking
	case !j.ended:
		return j, false, nil
	case j.call == call:
		delete(d.jobs.bySlot, slot)
		return nil, false, j.err
	}
	j := &job{call: call, done: make(chan struct{})}
	err := d.life.TryGo(func() {
		defer close(j.done)
		err := d.withLink(d.life, work)
		d.jobs.mu.Lock()
		defer d.jobs.mu.Unlock()
		if j.ended, j.err = true, err; err == nil || !j.left {
			delete(d.jobs.bySlot, slot)
		}
	})
	if err != nil {
		return nil, false, err
	}
	if d.jobs.bySlot == nil {
		d.jobs.bySlot = map[string]*job{}
	}
	d.jobs.bySlot[slot] = j
	return j, true, nil
}

// holds keeps port groups and images from being removed while a VM that needs them is on its way.
type holds struct {
	// Mutex is held while one is made, changed or removed.
	sync.Mutex

	count map[string]int
}

func needs(m *driverv1.Machine) (keys []string) {
	for _, nic := range m.GetNics() {
		keys = append(keys, groupKey(nic.GetNetwork().GetExisting()))
	}
	for _, drive := range m.GetCdroms() {
		if drive.GetImageName() != "" {
			keys = append(keys, drive.GetImageId())
		}
	}
	return keys
}

func groupKey(name string) string { return "port group " + name }

func (h *holds) take(keys []string) (release func()) {
	count := func(step int) {
		h.Lock()
		defer h.Unlock()
		if h.count == nil {
			h.count = map[string]int{}
		}
		for _, key := range keys {
			if h.count[key] += step; h.count[key] == 0 {
				delete(h.count, key)
			}
		}
	}
	count(1)
	return func() { count(-1) }
}

func (h *holds) has(key string) bool {
	h.Lock()
	defer h.Unlock()
	return h.count[key] > 0
}

// needed is what the VMs have, wait for or would be reverted to, and what is held. The caller has the lock. With a VM of Drover's whose
// record cannot be read, sure is false.
func (d *Driver) needed() (keys map[string]bool, sure bool) {
	keys, sure = map[string]bool{}, true
	for key := range d.holds.count {
		keys[key] = true
	}
	for _, vm := range d.cache.VMs() {
		if sure = sure && (vm.Owner == nil || vm.Record != nil); vm.Record != nil {
			for _, key := range append(needs(vm.Record.Wanted), needs(vm.Record.Applied)...) {
				keys[key] = true
			}
		}
		for _, s := range vm.Snapshots {
			if s.Config != nil && s.Config.Record != nil && !s.Hidden() && !vm.Record.Kept() {
				for _, key := range needs(s.Config.Record.Applied) {
					keys[key] = true
				}
			}
		}
	}
	return keys, sure
}
