package libvirt

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/driver/libvirt/rpc"
	"github.com/drover-vm/drover/internal/guest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// settle brings what a failure or a crash left half done to one end or the other, by what libvirt shows.
func (t *task) settle() error {
	if err := t.look(); err != nil {
		return err
	}
	w := t.v.record.Work
	if w == nil {
		return t.discard()
	}
	if w.Saving && t.v.live != nil {
		if err := t.DomainAbortJob(t.v.handle); err != nil && !rpc.Refused(err) {
			return err
		}
	}
	// libvirt carries on with a call whose caller has gone. A write to the domain waits for that.
	if err := t.amend(func(*domain.Record) {}); err != nil {
		return err
	}
	if err := t.conclude(w); err != nil {
		return err
	}
	return t.discard()
}

// conclude ends work that libvirt does nothing more for.
func (t *task) conclude(w *domain.Work) (err error) {
	switch {
	case w.Merging != domain.Merge{}:
		if merged, err := t.endMerge(w.Merging); err != nil {
			return err
		} else if merged {
			return t.finishMerge(w.Merging)
		}
	case w.Quiescing:
		t.thaw()
	case w.Restoring:
		err = t.stop(t.v)
	case w.Resuming:
		err = t.wake(w.Agent)
	}
	if err == nil {
		err = t.putTPM(w.TPM)
	}
	if err != nil {
		return err
	}
	live := t.v.live
	return t.amend(func(r *domain.Record) {
		// A new top that the guest did move to, or may have before it stopped, stays until it is merged.
		for _, id := range w.Covering {
			if live != nil && slices.Index(domain.ChainOf(r.DiskIn(live, id)), r.Disks[id].Below) == 0 {
				r.Uncover(id)
			}
		}
		r.Work = nil
	})
}

// thaw is for a libvirtd that was killed between its freeze and its thaw, or could not thaw.
func (t *task) thaw() {
	if t.v.live == nil || !domain.AgentIsConnected(t.v.live) {
		return
	}
	if err := guest.Thaw(t.ctx, agent{t.s, t.v.handle, commandTime}); err != nil {
		klog.ErrorS(err, "Cannot make sure that a guest is thawed", "vm", klog.KRef(t.v.owner.GetNamespace(), t.v.owner.GetName()))
	}
}

// untidy says that mend has something to do for a VM. It costs no call.
func (d *Driver) untidy(v *vm) bool {
	return d.tends(v) && v.record.Cloning == nil && (v.record.Work != nil || len(v.record.Loose) > 0 || len(d.mergeable(v)) > 0)
}

// mend settles a VM and merges its layers, in the background. The channel is closed after the first try. More follow
// only for work that keeps the VM from being changed: a merge that fails waits for the VM's next snapshot to be deleted.
func (d *Driver) mend(owner *driverv1.Owner) <-chan struct{} {
	tried := make(chan struct{})
	try := func() (again bool) {
		err := d.aside(d.life, owner, func(ctx context.Context) error {
			if v, err := d.cache.find(owner); err != nil || !d.untidy(v) {
				return nil
			}
			return d.do(ctx, func(o op) error { return o.tidyUp(owner) })
		})
		if err == nil || d.life.Err() != nil {
			return false
		}
		klog.ErrorS(err, "Cannot tidy a VM's files", "vm", klog.KRef(owner.GetNamespace(), owner.GetName()))
		v, findErr := d.cache.find(owner)
		return findErr == nil && (v.record.Work != nil || errors.Is(err, driver.ErrUnavailable))
	}
	d.life.Go(func() {
		again := try()
		if close(tried); !again {
			return
		}
		if _, retrying := d.mending.LoadOrStore(driver.Slot(owner), true); retrying {
			return
		}
		defer d.mending.Delete(driver.Slot(owner))
		for pause := time.Second; sleep(d.life, pause) && try(); {
			pause = min(2*pause, lastPause)
		}
	})
	return tried
}

func (o op) tidyUp(owner *driverv1.Owner) error {
	v, err := o.d.cache.find(owner)
	if err != nil {
		return err
	}
	t := &task{op: o, v: v}
	if err := t.settle(); err != nil || t.unhindered() != nil {
		return err
	}
	if err = t.compact(); err != nil && !o.Broken() {
		return errors.Join(err, t.settle())
	}
	return err
}

// mendAll waits as long as a call waits for any job.
func (d *Driver) mendAll(ctx context.Context, owners ...*driverv1.Owner) {
	ctx, cancel := context.WithTimeout(ctx, d.jobs.Patience)
	defer cancel()
	var tries []<-chan struct{}
	for _, owner := range owners {
		if v, err := d.cache.find(owner); err == nil && d.untidy(v) {
			tries = append(tries, d.mend(owner))
		}
	}
	for _, tried := range tries {
		select {
		case <-tried:
		case <-ctx.Done():
		}
	}
}
