package libvirt

import (
	"cmp"
	"context"
	"errors"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"

	"github.com/drover-vm/drover/internal/cloudinit"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	full    = driverv1.CloneKind_CLONE_KIND_FULL
	linked  = driverv1.CloneKind_CLONE_KIND_LINKED
	instant = driverv1.CloneKind_CLONE_KIND_INSTANT
)

// Clone implements driver.Clones.
func (d *Driver) Clone(ctx context.Context, spec *driverv1.CloneSpec) (*driverv1.State, error) {
	owner := spec.GetMachine().GetOwner()
	if state, err := d.cloned(ctx, owner); state != nil || err != nil {
		return state, err
	}
	end, err := d.slots.Take(ctx, owner)
	if err != nil {
		return nil, err
	}
	defer end()
	if err := d.jobs.Run(ctx, owner, "clone", func(ctx context.Context, meter *driver.Meter) error {
		if state, err := d.cloned(ctx, owner); state != nil || err != nil {
			return err
		}
		return d.makeClone(ctx, spec, meter)
	}); err != nil {
		return nil, err
	}
	return d.Get(ctx, owner)
}

// cloned returns neither a state nor an error if the clone has yet to be made.
func (d *Driver) cloned(ctx context.Context, owner *driverv1.Owner) (*driverv1.State, error) {
	switch _, v, err := d.lookUp(ctx, owner); {
	case errors.Is(err, driver.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	case v.state.GetClone() == nil:
		return nil, driver.Errorf(driver.ErrInvalid, "the VM exists already, and is no clone")
	default:
		return v.state, nil
	}
}

// cloning is the making of a clone.
type cloning struct {
	*task

	spec *driverv1.CloneSpec
	// m is the spec's Machine, with what it takes over from its source.
	m *driverv1.Machine
	// kind is what can be made, and cause why that is not what was asked for.
	kind  driverv1.CloneKind
	cause string
	hints driver.Checker
	// source is the reading that the clone was planned from; nil for an image.
	source *vm
	plans  []domain.DiskPlan
	memory domain.File
}

// makeClone begins with the domain, whose record holds the source's layers in place and tells Delete what to remove.
// Nobody has seen what an earlier try left, so that goes first.
func (d *Driver) makeClone(ctx context.Context, spec *driverv1.CloneSpec, meter *driver.Meter) error {
	c := &cloning{spec: spec, m: proto.CloneOf(spec.GetMachine()), kind: cmp.Or(spec.GetKind(), full), hints: driver.NewChecker()}
	err := d.do(ctx, func(o op) error {
		c.task = &task{op: o, meter: meter}
		for _, step := range []func() error{c.clear, c.admit, c.define, c.plan, c.copyDisks, c.provide, c.unpin, c.start, c.finish} {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil || ctx.Err() != nil || c.task == nil {
		return err
	}
	if clearErr := d.do(ctx, func(o op) error { c.op = o; return c.clear() }); clearErr != nil {
		klog.ErrorS(clearErr, "Cannot remove a clone that failed", "vm", klog.KRef(c.m.GetOwner().GetNamespace(), c.m.GetOwner().GetName()))
	}
	d.mendAll(ctx, spec.GetSource())
	return err
}

// clear removes a clone that is not finished.
func (c *cloning) clear() error {
	owner := c.m.GetOwner()
	id := lv.UUID(driver.UUIDOf(c.m))
	return c.d.holding(c.ctx, id, func() error {
		if err := c.reread(id); err != nil {
			return err
		}
		if v, err := c.d.cache.findAny(owner); err == nil && v.record.Cloning != nil {
			return c.destroy(owner, v)
		}
		return nil
	})
}

// findSource gives no error that would be taken to be about the clone.
func findSource(err error) error {
	if errors.Is(err, driver.ErrNotFound) || errors.Is(err, driver.ErrNotOurs) {
		return driver.Errorf(driver.ErrInvalid, "the source is not there: %s", err.Error())
	}
	return err
}

// admit refuses what it can before anything is made.
func (c *cloning) admit() (err error) {
	if c.facts().Type == domain.Simulated {
		return driver.Errorf(driver.ErrUnsupported, "libvirt's test driver has no disks to clone")
	}
	if err := driver.AdmitClone(c.m); err != nil {
		return err
	}
	if sysprep := c.spec.GetSysprep(); sysprep != nil {
		if err := cloudinit.CheckSysprep(sysprep); err != nil {
			return driver.Errorf(driver.ErrInvalid, "sysprep: %w", err)
		}
	}
	if c.spec.GetSource() != nil {
		if c.source, err = c.d.cache.find(c.spec.GetSource()); err != nil {
			return findSource(err)
		}
		driver.TakeAfter(c.m, c.source.record.Machine)
		if _, err := c.source.record.Origin(c.spec); err != nil {
			return err
		}
	} else if c.spec.GetSnapshot() != "" || len(c.spec.GetSnapshots()) > 0 {
		return driver.Errorf(driver.ErrInvalid, "an image has no snapshots")
	}
	owned, err := c.owned(c.m.GetOwner(), nil)
	if i := slices.IndexFunc(owned, func(volume lv.StorageVol) bool { return isLayer(volume.Key) }); i >= 0 {
		return driver.Errorf(driver.ErrInvalid, "the VM has had the disk %s already, and a clone overwrites nothing; delete the VM first", owned[i].Key)
	}
	return cmp.Or(err, c.facts().unusable)
}

// define makes the domain, with disks that have no content yet.
func (c *cloning) define() error {
	owner, bare := c.m.GetOwner(), proto.CloneOf(c.m)
	id := lv.UUID(driver.UUIDOf(c.m))
	// A disk that comes from the source needs neither its image nor a size.
	for _, wanted := range bare.GetDisks() {
		if domain.Counterpart(c.sourceDisks(), wanted) != nil {
			wanted.ImageId, wanted.SizeBytes = "", max(wanted.GetSizeBytes(), 512)
		}
	}
	c.d.bases.RLock()
	defer c.d.bases.RUnlock()
	return c.d.holding(c.ctx, id, func() error {
		if taken := c.d.cache.get(id); taken != nil {
			return driver.Errorf(driver.ErrNotOurs, "the domain %q has this VM's UUID; adopt it, or remove it", taken.handle.Name)
		}
		defer c.d.release(id, owner)
		r, err := c.design(id, &domain.Record{}, bare)
		if err != nil {
			return err
		}
		if r.Machine, r.Cloning = new(domain.Record).Redact(c.m), new(domain.Cloning); c.spec.GetSysprep() != nil {
			r.Answers = &domain.Answers{}
		}
		def, err := domain.New(r, c.facts().Host)
		if err == nil {
			_, err = c.defineNew(def, r)
		}
		if err == nil {
			_, err = c.refresh(id)
		}
		if err == nil {
			c.v, err = c.d.cache.findAny(owner)
		}
		return err
	})
}

func (c *cloning) sourceDisks() []*driverv1.Volume {
	if c.source == nil {
		return nil
	} else if s := c.source.record.Snapshot(c.spec.GetSnapshot()); s != nil {
		return s.Info.Message.GetDisks()
	}
	return c.source.attached().GetDisks()
}

// provide makes all that a new VM has besides its disks.
func (c *cloning) provide() error {
	r := c.v.record
	// With its disks given as had, this makes only the rest.
	if _, err := c.provideStorage(&domain.Record{Disks: r.Disks}, r.Clone(), c.m); err != nil {
		return err
	}
	if r.Answers != nil {
		if err := c.provideFile(domain.File{}, r.AnswersDisc(), func() ([]byte, error) { return c.d.answers(c.spec.GetSysprep(), c.m) }); err != nil {
			return err
		}
	}
	return cmp.Or(c.provideLogs(), c.wire(c.v.handle.UUID, r, c.v.def, true))
}

// unpin lets go of the layers that were only copied from, so that the source can merge them again.
func (c *cloning) unpin() error {
	if len(c.v.record.Cloning.Borrowed) > 0 {
		if err := c.amend(func(r *domain.Record) { r.Loose, r.Cloning = append(r.Loose, r.Cloning.Borrowed...), &domain.Cloning{} }); err != nil {
			return err
		}
	}
	if err := c.discard(); err != nil {
		return err
	}
	c.d.mendAll(c.ctx, c.spec.GetSource())
	return nil
}

func (c *cloning) start() error {
	if c.kind == instant {
		cause, err := c.fork()
		if err = cmp.Or(err, c.removeFile(c.memory)); err != nil || cause == "" {
			return err
		}
		if err := c.step(c.stop); err != nil {
			return err
		}
		c.giveWay(linked, cause)
	}
	if !c.spec.GetStart() {
		return nil
	}
	return c.step(c.op.start)
}

func (c *cloning) giveWay(kind driverv1.CloneKind, cause string) {
	if cause != "" && c.kind > kind {
		c.kind, c.cause = kind, cause
	}
}

func (c *cloning) finish() error {
	copying, names := c.spec.GetCopying(), map[driverv1.CloneKind]string{full: "full", linked: "linked", instant: "instant"}
	c.hints.HintIf(c.cause != "", "kind", "the clone is %s, and not %s: %s", names[c.kind], names[c.spec.GetKind()], c.cause)
	c.hints.HintIf(copying.GetPriority() != "", "copying.priority", "libvirt gives a copy no precedence; limit its operations per second instead")
	c.hints.HintIf(copying.GetCompress(), "copying.compress", "libvirt compresses no copy of a disk")
	return c.amend(func(r *domain.Record) {
		r.Cloning, r.Cloned.Message = nil, &driverv1.CloneInfo{Kind: c.kind, Hints: c.hints.Hints}
	})
}
