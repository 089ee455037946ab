package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/cloudinit"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/durable"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	full    = driverv1.CloneKind_CLONE_KIND_FULL
	linked  = driverv1.CloneKind_CLONE_KIND_LINKED
	instant = driverv1.CloneKind_CLONE_KIND_INSTANT
)

// cloning is one try at a clone. The clone's record comes first, marked as unfinished, and nobody hears of the VM until
// that mark goes. A try that is interrupted is destroyed, so no clone has disks of different instants.
type cloning struct {
	driver.Checker

	d     *Driver
	spec  *driverv1.CloneSpec
	m     *driverv1.Machine
	meter *driver.Meter
	kind  driverv1.CloneKind
	// source is nil for a clone of an image.
	source, v *vm
	loan      loan
}

// Clone implements driver.Clones.
func (d *Driver) Clone(ctx context.Context, spec *driverv1.CloneSpec) (*driverv1.State, error) {
	var v *vm
	owner := spec.GetMachine().GetOwner()
	absent := func() (_ bool, err error) {
		if v, err = d.find(owner); errors.Is(err, driver.ErrNotFound) {
			return true, nil
		} else if err == nil && v.current().Clone.Message == nil {
			err = driver.Errorf(driver.ErrInvalid, "the VM exists already, and is no clone")
		}
		return false, err
	}
	err := d.change(ctx, owner, func() error {
		if still, err := absent(); !still {
			return err
		}
		err := d.jobs.Run(ctx, owner, "clone/"+owner.GetId(), func(ctx context.Context, meter *driver.Meter) error {
			// An earlier call's job may have ended a moment ago.
			if _, err := d.find(owner); !errors.Is(err, driver.ErrNotFound) {
				return nil
			}
			c := &cloning{Checker: driver.NewChecker(), d: d, spec: spec, m: proto.CloneOf(spec.GetMachine()), meter: meter, kind: cmp.Or(spec.GetKind(), full)}
			return c.run(ctx)
		})
		if err == nil {
			_, err = absent()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return v.observe(nil), nil
}

func (c *cloning) run(ctx context.Context) (err error) {
	if err := c.admit(ctx); err != nil {
		return err
	}
	defer c.d.images.Pin(discIDs(c.m)...)()
	if err := c.begin(ctx); err != nil {
		return err
	}
	defer func() {
		if c.loan.closeMemory(); err != nil {
			err = errors.Join(err, c.v.kill(ctx), c.d.discardUnfinished(context.WithoutCancel(ctx), c.v.slot, nil))
			c.giveBack(ctx)
		}
	}()
	err = c.borrow(ctx)
	if err == nil {
		err = c.makeDisks(ctx)
	}
	if c.loan.closeDisks(); err != nil {
		return err
	}
	if c.kind == full {
		c.giveBack(ctx)
	}
	for _, step := range []func(context.Context) error{c.furnish, c.switchOn, c.finish} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// admit refuses all that can be refused before anything is made.
func (c *cloning) admit(ctx context.Context) error {
	if err := cmp.Or(driver.AdmitClone(c.m), c.findSource()); err != nil {
		return err
	}
	findings, err := c.d.Check(ctx, c.m)
	if err := errors.Join(err, driver.Refuse(findings)); err != nil {
		return err
	}
	if sysprep := c.spec.GetSysprep(); sysprep != nil {
		if err := cloudinit.CheckSysprep(sysprep); err != nil {
			return driver.Errorf(driver.ErrInvalid, "sysprep: %w", err)
		}
		if c.m.GetWindows() && len(c.m.GetCdroms()) >= hardware.MaxDrives {
			return driver.Errorf(driver.ErrUnsupported, "sysprep: the answer file needs a CD drive, and the VM has all %d", hardware.MaxDrives)
		}
	}
	if c.spec.GetStart() {
		if err := admit(ctx, c.m); err != nil {
			return err
		}
	}
	_, err = c.d.discs(c.m)
	return err
}

func (c *cloning) begin(ctx context.Context) error {
	h, err := c.d.probeHost(ctx)
	if err != nil {
		return err
	}
	c.v = c.d.newVM(driver.Slot(c.m.GetOwner()))
	if err := c.d.discardUnfinished(ctx, c.v.slot, nil); err != nil {
		return err
	}
	// They would be destroyed with a try that fails.
	if owned, err := c.d.volumes.Owned(mark(c.m.GetOwner())); err != nil {
		return err
	} else if len(owned) > 0 {
		return driver.Errorf(driver.ErrInvalid, "the VM has disks already, which no clone has made; delete it and create it anew")
	}
	devices, err := c.d.book(c.m)
	if err == nil {
		first := &record{MachineType: h.machineType}
		if c.source != nil {
			r := c.source.current()
			first = placesOf(c.m, r.Machine.Machine, c.source.current().MachineType, r.Ports, r.Units)
		}
		c.v.record = first.with(c.m, devices)
		c.v.record.Unfinished = true
		err = c.d.scratch.Build(c.v.dir, c.v.record.write)
	}
	if errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("%s appeared while Drover ran; restart Drover to load it", c.v.dir)
	}
	if c.d.step("begun"); err != nil {
		c.d.unbook(c.v.slot)
	}
	return err
}

// placesOf gives the clone's devices the places that the source's have, so that the guest keeps its names for them.
func placesOf(m, source *driverv1.Machine, machineType string, ports, units map[string]int) *record {
	r := &record{MachineType: machineType, Ports: map[string]int{}, Units: map[string]int{}}
	renamed := map[string]string{}
	for _, theirs := range source.GetDisks() {
		if ours := counterpart(m.GetDisks(), theirs); ours != nil {
			renamed[diskKey(theirs)] = diskKey(ours)
			if ours.GetScsi().GetController() == theirs.GetScsi().GetController() {
				renamed[unitKey(theirs)] = unitKey(ours)
			}
		}
	}
	for key, port := range ports {
		r.Ports[cmp.Or(renamed[key], key)] = port
	}
	for key, unit := range units {
		r.Units[cmp.Or(renamed[key], key)] = unit
	}
	return r
}

// furnish gives the clone all that is not on its disks.
func (c *cloning) furnish(context.Context) error {
	if at := c.loan.moment; at != nil {
		if err := c.v.writePlatform(at.info.GetPlatform(), at.state.Files); err != nil {
			return err
		}
	}
	if err := c.copySnapshots(); err != nil || c.spec.GetSysprep() == nil {
		return err
	}
	if err := cloudinit.WriteUnattend(c.v.path(answersFile), string(c.d.scratch), c.spec.GetSysprep(), c.m); err != nil {
		return err
	}
	return durable.Flush(c.v.path(answersFile))
}

func (c *cloning) switchOn(ctx context.Context) error {
	if c.kind == instant {
		cause, err := c.fork(ctx)
		if cause == "" || err != nil {
			return err
		}
		c.giveWay(linked, cause)
	}
	if !c.spec.GetStart() {
		return nil
	}
	return c.v.start(ctx, nil)
}

func (c *cloning) finish(context.Context) error {
	c.hintAtCopying()
	err := c.v.amend(func(r *record) {
		r.Unfinished, r.Clone.Message = false, &driverv1.CloneInfo{Kind: c.kind, Hints: c.Hints}
	})
	if err != nil {
		return err
	}
	c.d.register(c.v)
	return nil
}

// giveWay settles for a simpler kind.
func (c *cloning) giveWay(to driverv1.CloneKind, cause string) {
	names := map[driverv1.CloneKind]string{full: "full", linked: "linked", instant: "instant"}
	c.HintIf(true, "kind", "the clone is not %s: %s", names[c.kind], cause)
	c.kind = to
}

// discardUnfinished destroys what is in a slot if that is an unfinished clone, of owner unless that is nil. No job may be
// making it. The record goes last.
func (d *Driver) discardUnfinished(ctx context.Context, slot string, owner *driverv1.Owner) error {
	v := d.newVM(slot)
	if _, err := os.Stat(v.dir); err != nil {
		return nil
	}
	r, err := readRecord(v.dir)
	if err != nil || !r.Unfinished || owner != nil && !proto.Equal(owner, r.Machine.GetOwner()) {
		return nil
	}
	if err := errors.Join(v.killUnsupervised(ctx), v.awaitTPM(ctx)); err != nil {
		return err
	}
	removeCgroup(r.Machine.GetOwner())
	d.unbook(slot)
	if err := d.volumes.RemoveOwned(mark(r.Machine.GetOwner())); err != nil {
		return err
	}
	return d.scratch.Discard(v.dir)
}
