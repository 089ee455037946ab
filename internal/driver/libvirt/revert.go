package libvirt

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"k8s.io/klog/v2"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/guest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// wakeTime is how long a guest that runs on from saved memory gets to open its agent's port again.
const wakeTime = 30 * time.Second

// Revert implements driver.Snapshots.
func (d *Driver) Revert(ctx context.Context, owner *driverv1.Owner, spec *driverv1.RevertSpec) (*driverv1.State, error) {
	done := func(r *domain.Record) bool { return spec.GetRequest() != "" && spec.GetRequest() == r.LastRevert }
	if _, v, err := d.lookUp(ctx, owner); err != nil {
		return nil, err
	} else if done(v.record) && !d.untidy(v) && d.jobs.Progress(owner) == nil {
		return v.state, nil
	}
	return d.perform(ctx, owner, "revert "+spec.GetRequest(), func(t *task) error {
		if !done(t.v.record) {
			if err := t.revert(spec); err != nil {
				return err
			}
		}
		// The branch that was left may have been all that kept a layer apart. The revert stands whatever comes of this.
		if err := t.tidyUp(owner); err != nil {
			klog.ErrorS(err, "Cannot merge a VM's layers", "vm", klog.KRef(owner.GetNamespace(), owner.GetName()))
			d.mend(owner)
		}
		return nil
	})
}

// reversion is the files that a VM gets.
type reversion struct {
	snapshot  domain.Snapshot
	tops      map[string]domain.File
	variables domain.File
}

// revert makes new files beside the old, and then changes to them in one write of the definition.
func (t *task) revert(spec *driverv1.RevertSpec) error {
	found := t.v.record.Snapshot(spec.GetSnapshot())
	if found == nil && driver.FindSnapshot(t.v.theirs, spec.GetSnapshot()) != nil {
		return errTheirs(spec.GetSnapshot())
	} else if found == nil {
		return driver.NoSnapshot(spec.GetSnapshot())
	}
	if err := t.unhindered(); err != nil {
		return err
	}
	rev, err := t.prepareReversion(*found)
	if err != nil {
		return err
	}
	work := &domain.Work{TPM: domain.Firmware{TPM: found.TPM, TPMVersion: found.TPMVersion}}
	if spec.GetResume() && found.Memory.Path != "" {
		work = &domain.Work{Resuming: true}
		err = t.restoreFor(rev, work)
	} else {
		err = t.step(t.stop)
	}
	if err != nil {
		return err
	}
	left := t.v.def
	if err := t.amend(func(r *domain.Record) {
		rev.apply(r, left)
		r.Current, r.LastRevert, r.Work = spec.GetSnapshot(), spec.GetRequest(), work
	}); err != nil {
		return err
	}
	return t.conclude(work)
}

// prepareReversion finds out what is missing while the guest still runs.
func (t *task) prepareReversion(s domain.Snapshot) (reversion, error) {
	rev := reversion{snapshot: s, tops: map[string]domain.File{}}
	for id := range s.Layers {
		rev.tops[id] = t.v.record.NewLayer(id)
	}
	if s.Info.Message.GetPlatform().GetUefi() {
		rev.variables = t.v.record.NewFile("vars")
	}
	if err := t.announce(append(slices.Collect(maps.Values(rev.tops)), rev.variables)...); err != nil {
		return rev, err
	}
	for id, top := range rev.tops {
		d := t.v.record.Disks[id]
		// This follows each header down, and so fails if any layer is gone.
		if err := t.createLayer(domain.Link{File: top, Secret: d.Secret}, rev.size(id, d), d.Layers[s.Layers[id]].File, false); err != nil {
			return rev, err
		}
	}
	if s.TPM.Path != "" {
		if _, err := t.measure(s.TPM); err != nil {
			return rev, err
		}
	}
	// Without a file, libvirt makes the variables anew.
	return rev, t.copySaved(s.Variables, rev.variables)
}

func (rev reversion) size(id string, d domain.Disk) uint64 {
	size := max(d.Bytes, d.Due)
	for _, then := range rev.snapshot.Info.Message.GetDisks() {
		if then.GetId() == id {
			size = max(size, then.GetSizeBytes())
		}
	}
	return size
}

// apply changes a record, whose definition is def.
func (rev reversion) apply(r *domain.Record, def *libvirtxml.Domain) {
	for id, top := range rev.tops {
		d := r.Disks[id]
		r.Loose = append(r.Loose, d.File)
		d.File, d.Below, d.Bytes, d.Due = top, rev.snapshot.Layers[id], rev.size(id, d), 0
		r.Disks[id] = d
	}
	if r.Prune(); rev.variables.Path == "" {
		return
	}
	platform := rev.snapshot.Info.Message.GetPlatform()
	name, old := domain.VariablesName(platform), r.VariablesFor(platform)
	if has := domain.Variables(def); name == domain.VariablesName(r.Machine.GetPlatform()) && has != old.Path && has != "" {
		old = domain.File{Path: has}
	}
	if r.Variables == nil {
		r.Variables = map[string]domain.File{}
	}
	r.Loose, r.Variables[name] = append(r.Loose, old), rev.variables
}

// restoreFor loads a snapshot's memory over the new files, and leaves the guest paused. The definition has the old ones
// still, so a QEMU that cannot load it costs the VM only its power.
func (t *task) restoreFor(rev reversion, next *domain.Work) error {
	memory := rev.snapshot.Memory
	if _, err := t.measure(memory); err != nil {
		return err
	}
	text, err := t.DomainSaveImageGetXMLDesc(memory.Path, uint32(lv.DomainSaveImageXMLSecure))
	if err != nil {
		return err
	}
	_, then, markErr := domain.ReadMark(text)
	saved, err := domain.Parse(text)
	if err := cmp.Or(err, markErr, domain.Lossless(text)); err != nil || then == nil {
		return cmp.Or(err, driver.Errorf(driver.ErrUnsupported, "the memory in %s was saved without Drover's mark", memory.Path))
	}
	if saved.Name != t.v.def.Name {
		return driver.Errorf(driver.ErrUnsupported, "libvirt resumes this memory only in a domain called %q; rename the domain back, or revert without resuming", saved.Name)
	}
	next.Agent = then.Boot.Answered
	reverted := t.v.record.Clone()
	rev.apply(reverted, t.v.def)
	booted, err := domain.Resumed(saved, then, reverted, t.d.site, uuid.NewString())
	if err = cmp.Or(err, t.confined(saved), t.admitMemory(then.Machine)); err != nil {
		return err
	}
	if err := t.step(t.stop); err != nil {
		return err
	}
	// The memory brings its TPM's state along, and swtpm stores that at once.
	undo := domain.Firmware{TPMVersion: rev.snapshot.TPMVersion}
	if undo.TPMVersion != "" {
		undo.TPM = t.v.record.NewFile("tpm")
	}
	if undo, _, err = t.prepareFiles(undo, domain.File{}); err != nil {
		return err
	}
	if err := t.amend(func(r *domain.Record) { r.Work = &domain.Work{Restoring: true, TPM: undo} }); err != nil {
		return err
	}
	return t.restore(memory, booted, saved, lv.OptString{written(saved)})
}

// restore starts a guest from a memory file, paused. def is what it is to run with, and booted the record in that.
func (t *task) restore(memory domain.File, booted *domain.Record, def *libvirtxml.Domain, inPlace lv.OptString) error {
	id := t.v.handle.UUID
	// The claim keeps the guest's networks running. The domain's turn is not held for as long as memory takes to read.
	defer t.d.release(id, t.v.owner)
	if err := t.d.claim(id, booted.Clone()); err != nil {
		return err
	}
	if !booted.Adopted {
		if err := t.provideLogs(); err != nil {
			return err
		}
	}
	if err := t.wire(id, booted, def, true); err != nil {
		return err
	}
	if err := t.Within(copyTime, func() error { return t.DomainRestoreFlags(memory.Path, inPlace, uint32(lv.DomainSavePaused)) }); err != nil {
		return err
	}
	return t.look()
}

// wake lets a restored guest run, and sets its clock if it has an agent.
func (t *task) wake(hasAgent bool) error {
	if t.v.live == nil {
		return nil
	}
	if t.v.status == lv.DomainPaused {
		if err := t.DomainResume(t.v.handle); err != nil {
			return err
		}
	}
	if !hasAgent {
		return nil
	}
	if err := t.withAgent(func(ctx context.Context, a agent) error { return guest.SetClock(ctx, a) }); err != nil {
		klog.ErrorS(err, "Cannot set a resumed guest's clock", "vm", klog.KRef(t.v.owner.GetNamespace(), t.v.owner.GetName()))
	}
	// Whoever hears that the revert is done should find the guest ready.
	err := t.look()
	t.s.look(t.v.handle.UUID)
	return err
}

// withAgent repeats a call to a guest that has just been woken until its agent answers.
func (t *task) withAgent(call func(context.Context, agent) error) error {
	waiting, cancel := context.WithTimeout(t.ctx, wakeTime)
	defer cancel()
	for {
		if err := call(t.ctx, agent{t.s, t.v.handle, askTime}); err == nil || errors.As(err, new(*guest.Refusal)) || !sleep(waiting, firstPause/4) {
			return err
		}
	}
}
