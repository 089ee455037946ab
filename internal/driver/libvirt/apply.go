package libvirt

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/driver/libvirt/rpc"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Apply implements driver.Driver.
func (d *Driver) Apply(ctx context.Context, m *driverv1.Machine, ifAbsent driverv1.IfAbsent) (state *driverv1.State, _ error) {
	owner := m.GetOwner()
	if _, v, err := d.lookUp(ctx, owner); err == nil && d.upToDate(v, m) {
		return v.state, nil
	} else if err != nil && !mayCreate(err, ifAbsent) {
		return nil, err
	}
	claims := driver.NewClaims(m, nil)
	for _, claim := range claims {
		if err := d.recall(ctx, claim, owner); err != nil {
			return nil, err
		}
	}
	d.awaitCalm(ctx, owner)
	err := d.change(ctx, owner, func(o op) error {
		return driver.TakeClaims(ctx, &d.slots, claims, func() (err error) {
			state, err = o.apply(m, ifAbsent)
			return err
		})
	})
	if err != nil {
		return nil, err
	} else if len(claims) > 0 {
		// They may have come with the layers of another VM's snapshots.
		d.mendAll(ctx, owner)
	}
	return state, nil
}

func mayCreate(lookUp error, ifAbsent driverv1.IfAbsent) bool {
	return errors.Is(lookUp, driver.ErrNotFound) && ifAbsent != driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED
}

func (o op) apply(m *driverv1.Machine, ifAbsent driverv1.IfAbsent) (*driverv1.State, error) {
	o.d.bases.RLock()
	defer o.d.bases.RUnlock()
	if _, err := o.d.cache.find(m.GetOwner()); mayCreate(err, ifAbsent) {
		if err := o.d.jobs.Idle(o.ctx, m.GetOwner()); err != nil {
			return nil, err
		}
		if state, err := o.create(m, ifAbsent == driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START); !errors.Is(err, errExists) {
			return state, err
		}
	}
	return o.edit(m.GetOwner(), func(v *vm) error { return o.update(v, m) })
}

func (d *Driver) upToDate(v *vm, m *driverv1.Machine) bool {
	return v.record.Provider == d.provider() && v.lost == "" && proto.Equal(v.record.Redact(m), v.record.Machine) && !v.behind()
}

var errExists = errors.New("the domain exists after all")

// create makes the volumes and then the domain, with its mark. A crash in between leaves volumes whose names are marks,
// which the next create takes up and Delete removes. The UUID follows from the mark, so no retry makes a second domain.
func (o op) create(m *driverv1.Machine, start bool) (state *driverv1.State, _ error) {
	owner := m.GetOwner()
	id := lv.UUID(driver.UUIDOf(m))
	err := o.d.holding(o.ctx, id, func() error {
		switch v, err := o.refresh(id); {
		case err != nil:
			return err
		case v != nil && v.record != nil && v.record.Cloning != nil:
			return driver.Errorf(driver.ErrBusy, "the VM is a clone that is not finished")
		case v != nil && proto.Equal(v.owner, owner):
			return errExists
		case v != nil:
			return driver.Errorf(driver.ErrNotOurs, "the domain %q has this VM's UUID, and not its mark; adopt it, or remove it", v.handle.Name)
		}
		made, err := o.build(id, m, start)
		if err == nil {
			var v *vm
			if v, err = o.refresh(id); v != nil {
				state = v.state
			} else if err == nil {
				err = driver.Errorf(driver.ErrBusy, "the domain was removed as soon as it was made")
			}
			o.d.release(id, owner)
			return err
		}
		if o.d.release(id, owner); made != nil && !errors.Is(err, driver.ErrUnderWay) && !o.Broken() {
			o.undo(id, owner, made)
		}
		return err
	})
	return state, err
}

// build returns the disks that it has made, which is not nil once it has changed anything.
func (o op) build(id lv.UUID, m *driverv1.Machine, start bool) (made []domain.Disk, _ error) {
	if err := o.facts().unusable; err != nil {
		return nil, err
	}
	blank := &domain.Record{}
	r, err := o.design(id, blank, m)
	if err == nil && start {
		err = o.admitMemory(m)
	}
	if err != nil {
		return nil, err
	}
	def, err := domain.New(r, o.facts().Host)
	if err != nil {
		return nil, err
	}
	if made, err = o.provideStorage(blank, r, m); err != nil {
		return made, err
	}
	if err := cmp.Or(o.provideLogs(), o.wire(id, r, def, true)); err != nil {
		return made, err
	}
	handle, err := o.defineNew(def, r)
	if err == nil && r.Growing() {
		var v *vm
		if v, err = o.read(id); v != nil && v.record != nil {
			err = o.catchUp(v)
		}
	}
	if err != nil || !start {
		return made, err
	}
	return made, o.launch(handle, def)
}

// design checks m, and returns the record for it, with its addresses and devices claimed.
func (o op) design(id lv.UUID, was *domain.Record, m *driverv1.Machine) (*domain.Record, error) {
	inv, findings, err := o.check(was, m)
	if err := cmp.Or(err, driver.Refuse(findings)); err != nil {
		return nil, err
	}
	r, err := nextRecord(was, m, inv, func(imageID string) (base, error) { return o.d.baseOf(inv, imageID) })
	if err == nil {
		err = o.takeClaims(was, r)
	}
	if err != nil {
		return nil, err
	}
	r.Provider = o.d.provider()
	return r, o.d.claim(id, r)
}

// nextRecord decides where everything that m adds is going to be.
func nextRecord(was *domain.Record, m *driverv1.Machine, inv *inventory, baseOf func(id string) (base, error)) (*domain.Record, error) {
	r := was.Next(m)
	for i, wanted := range r.Machine.GetDisks() {
		if !isNew(was, wanted) {
			continue
		}
		var from base
		if wanted.GetImageId() != "" {
			var err error
			if from, err = baseOf(wanted.GetImageId()); err != nil {
				return nil, err
			}
		} else if wanted.GetSizeBytes() == 0 {
			return nil, driver.Errorf(driver.ErrInvalid, "a new disk needs an image or a size")
		}
		place, _, _ := inv.poolFor(r.Machine, i)
		if r.Disks[wanted.GetId()] = newDisk(driver.OwnerOf(m, wanted), wanted, place, from); i == 0 {
			r.Home = place
		}
	}
	for _, drive := range r.Machine.GetCdroms() {
		if _, known := r.Discs[drive.GetImageId()]; !known && drive.GetImageName() != "" {
			disc, err := baseOf(drive.GetImageId())
			if err != nil {
				return nil, err
			}
			r.Discs[drive.GetImageId()] = disc.File
		}
	}
	return r, nil
}

// defineNew takes the second name if another domain has the first. libvirt refuses a name that another UUID has.
func (o op) defineNew(def *libvirtxml.Domain, r *domain.Record) (handle lv.Domain, err error) {
	r.Into(def)
	for _, def.Name = range domain.Names(r.Machine) {
		if handle, err = o.DomainDefineXML(written(def)); !rpc.Refused(err) {
			break
		}
		if _, lookupErr := o.DomainLookupByName(def.Name); lookupErr != nil {
			break
		}
	}
	return handle, err
}

// undo removes what a failed create made, if it is sure that no guest has run. What it leaves is Delete's to remove.
func (o op) undo(id lv.UUID, owner *driverv1.Owner, made []domain.Disk) {
	// A disk from before this call may hold data, and need its keys, its firmware's state and the files of its snapshots.
	isEarlier := func(volume lv.StorageVol) bool {
		name := strings.TrimSuffix(volume.Name, partSuffix)
		return strings.HasSuffix(name, diskSuffix) && !slices.ContainsFunc(made, func(d domain.Disk) bool { return d.Name() == name })
	}
	owned, listErr := o.owned(owner, nil)
	v, err := o.read(id)
	switch err = cmp.Or(listErr, err); {
	case err != nil:
	case slices.ContainsFunc(owned, isEarlier):
		o.s.changed(id)
		return
	case v != nil && v.live != nil:
		err = errors.New("the domain runs")
	case v != nil:
		err = o.undefine(v, true)
	}
	if err == nil {
		err = o.removeOwned(owner, nil, everything)
	}
	if err != nil {
		o.s.changed(id)
		klog.ErrorS(err, "Cannot undo a failed create", "vm", klog.KRef(owner.GetNamespace(), owner.GetName()))
	}
}

// update stores m for the next start, and gives a running VM what it can take of it.
func (o op) update(v *vm, m *driverv1.Machine) error {
	if v.record.Work != nil {
		return errWorking
	}
	r, err := o.design(v.handle.UUID, v.record, m)
	if err != nil {
		return err
	}
	if err := o.fence(v, r); err != nil {
		return err
	}
	// Disks that a failure leaves are taken up by the next try, or go with the VM.
	if _, err := o.provideStorage(v.record, r, m); err != nil {
		return err
	}
	return o.redefine(v, r)
}

// redefine edits the definition that the domain has at this moment, as writing disks may have taken a while.
func (o op) redefine(was *vm, r *domain.Record) error {
	id := was.handle.UUID
	v, err := o.read(id)
	if err != nil {
		return err
	} else if v == nil || v.record == nil || !proto.Equal(v.record.Machine, was.record.Machine) {
		return driver.Errorf(driver.ErrBusy, "the domain was changed meanwhile")
	}
	def, _ := domain.Parse(v.text)
	if err := domain.Edit(def, v.record, r, o.facts().Host); err != nil {
		return err
	}
	switch same := written(def) == written(v.def); {
	case same && v.record.Metadata() == r.Metadata():
	case same:
		if err = o.wire(id, r, def, false); err == nil {
			err = o.writeRecord(v, r, lv.DomainAffectConfig)
		}
	default:
		r.Into(def)
		if err = domain.Lossless(v.text); err == nil {
			err = o.wire(id, r, def, false)
		}
		if err == nil {
			_, err = o.DomainDefineXML(written(def))
		}
	}
	if err != nil {
		return err
	}
	if v, err = o.read(id); err != nil || v == nil || v.record == nil || !v.behind() {
		return err
	}
	return o.catchUp(v)
}
