package libvirt

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/driver/libvirt/wiring"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// A claimed volume's files have the claim's prefix, and so go with no VM. While a record has the volume, that says
// which is the top. A VM that lets go leaves no branch but those that clones are built on, so the headers tell.

// labelPrefix has the format as its digit.
const labelPrefix = wiring.Prefix + "claim1-"

// labelOf starts the name of an empty volume that ends in the claim's ID.
func labelOf(claim *driverv1.Owner) string { return labelPrefix + driver.Slot(claim) + "-" }

// claimed is a volume as the host has it.
type claimed struct {
	mark *driverv1.Owner
	disk domain.Disk
	// keeper is the domain whose record has it, or nil.
	keeper *vm
}

// FindClaim implements driver.Claims.
func (d *Driver) FindClaim(ctx context.Context, claim *driverv1.Owner) (state *driverv1.ClaimState, _ error) {
	err := d.do(ctx, func(o op) error {
		found, err := o.findClaim(claim)
		if err != nil || found == nil {
			return cmp.Or(err, driver.CheckClaim(claim, nil))
		}
		state = &driverv1.ClaimState{Claim: found.mark, SizeBytes: found.disk.Bytes, Datastore: found.disk.Pool}
		if found.keeper.holds(driver.Slot(claim)) {
			state.Vm = found.keeper.owner
		}
		return nil
	})
	return state, err
}

// ListClaims implements driver.Claims.
func (d *Driver) ListClaims(ctx context.Context) (marks []*driverv1.Owner, _ error) {
	err := d.do(ctx, func(o op) error {
		pools, err := o.pools()
		if err != nil {
			return err
		}
		volumes, err := o.volumes(pools)
		for _, label := range withPrefix(volumes, labelPrefix) {
			_, id, _ := strings.Cut(strings.TrimPrefix(label.Name, labelPrefix), "-")
			marks = append(marks, &driverv1.Owner{Id: id})
		}
		return err
	})
	return marks, err
}

// DeleteClaim implements driver.Claims.
func (d *Driver) DeleteClaim(ctx context.Context, claim *driverv1.Owner) error {
	if err := d.recall(ctx, claim, nil); err != nil {
		return err
	}
	return d.change(ctx, claim, func(o op) error {
		d.jobs.Abandon(claim)
		if _, err := o.freeClaim(claim); err != nil {
			return err
		}
		if err := o.destroy(claim, nil); err != nil {
			return err
		}
		labels, err := o.labels(claim)
		for _, label := range labels {
			if err == nil && label.Name == labelOf(claim)+claim.GetId() {
				err = o.removeVolume(label)
			}
		}
		return err
	})
}

// labels looks twice before it finds none. A pool that is stopped on purpose is passed over.
func (o op) labels(claim *driverv1.Owner) ([]lv.StorageVol, error) {
	pools, err := o.pools()
	if err != nil {
		return nil, err
	}
	volumes, err := o.volumes(pools)
	if volumes = withPrefix(volumes, labelOf(claim)); err != nil || len(volumes) > 0 {
		return volumes, err
	}
	for _, p := range pools {
		if p.active || !p.takesFiles() {
			continue
		} else if starts, err := o.StoragePoolGetAutostart(p.handle); err != nil || starts != 0 {
			return nil, cmp.Or(err, driver.Errorf(driver.ErrUnavailable, "the storage pool %q may hold the disk of %s, and is not running; start it", p.Pool, claim.GetName()))
		}
	}
	if _, err := o.relistAll(pools); err != nil {
		return nil, err
	}
	volumes, err = o.volumes(pools)
	return withPrefix(volumes, labelOf(claim)), err
}

// findClaim returns nil if there is no volume under a claim's name. A label alone is what a crash has left.
func (o op) findClaim(claim *driverv1.Owner) (*claimed, error) {
	labels, err := o.labels(claim)
	id := driver.Slot(claim)
	for _, label := range labels {
		found := &claimed{mark: &driverv1.Owner{Id: strings.TrimPrefix(label.Name, labelOf(claim)), Namespace: claim.GetNamespace(), Name: claim.GetName()}}
		if found.keeper, err = o.d.cache.keeperOf(found.mark); err != nil {
			return nil, err
		} else if found.keeper != nil {
			found.disk = found.keeper.record.Disks[id]
			return found, nil
		}
		first := fileOf(label).Place().File(wiring.PrefixOf(found.mark)+id+diskSuffix, "qcow2")
		if found.disk, err = o.readChain(first); err != nil || found.disk.Path != "" {
			return found, err
		}
	}
	return nil, err
}

// keeperOf returns the domain whose record has a claim's volume, or nil.
func (c *cache) keeperOf(claim *driverv1.Owner) (_ *vm, unknown error) {
	prefix := wiring.PrefixOf(claim)
	for _, v := range c.all() {
		if v.record != nil && domain.Maker(v.record.Disks[driver.Slot(claim)].Path) == prefix {
			return v, nil
		} else if v.owner != nil && v.record == nil && strings.Contains(v.text, prefix) {
			unknown = v.broken
		}
	}
	return nil, unknown
}

// readChain finds the top of a volume that no record has: the one file of it that nothing is built on. It is zero if
// there is none.
func (o op) readChain(first domain.File) (d domain.Disk, _ error) {
	volumes, err := o.layersBeside(first)
	if err != nil {
		return d, err
	}
	var (
		tops   []domain.Disk
		layers = map[string]domain.Layer{}
	)
	for _, volume := range volumes {
		def, err := o.describeVolume(fileOf(volume))
		if err != nil {
			return d, err
		} else if def == nil || def.Capacity == nil {
			continue
		}
		top := domain.Disk{File: first.Place().File(volume.Name, "qcow2"), Bytes: def.Capacity.Value, Claimed: true, Layers: layers}
		if def.BackingStore != nil {
			top.Below = path.Clean(def.BackingStore.Path)
		}
		if def.Target != nil && def.Target.Encryption != nil {
			top.Secret = wiring.UUID(first.Name())
		}
		tops, layers[top.Path] = append(tops, top), domain.Layer{File: top.File, Below: top.Below}
	}
	var stacked []domain.File
	for _, v := range o.d.cache.all() {
		if v.record != nil {
			stacked = append(stacked, v.record.Stacked()...)
		}
	}
	tops = slices.DeleteFunc(tops, func(top domain.Disk) bool {
		return len(domain.Disk{Layers: layers}.Above(top.Path)) > 0 || slices.ContainsFunc(stacked, func(f domain.File) bool { return f.Path == top.Path })
	})
	if len(tops) > 1 {
		return d, driver.Errorf(driver.ErrInvalid, "%s and %s are branches of one claimed disk, and only a lost domain knew which is in use; "+
			"define that again, or move the other file away", tops[0].Path, tops[1].Path)
	} else if len(tops) == 0 {
		return d, nil
	}
	d, d.Layers = tops[0], nil
	for _, link := range tops[0].Chain(d.Below) {
		d = d.With(layers[link.Path])
	}
	return d, nil
}

// holds says that a VM's definition, power-on or snapshots have a volume. v may be nil.
func (v *vm) holds(id string) bool {
	return v != nil && (hardware.DiskIndex(v.record.Machine.GetDisks(), id) >= 0 || v.record.Names(id) ||
		v.record.DiskIn(v.def, id) != nil || v.live != nil && v.record.DiskIn(v.live, id) != nil)
}

// checkedClaim is findClaim for a caller that needs the volume to have the claim's ID.
func (o op) checkedClaim(claim *driverv1.Owner) (*claimed, error) {
	found, err := o.findClaim(claim)
	if err != nil || found == nil {
		return nil, cmp.Or(err, driver.CheckClaim(claim, claim))
	}
	return found, driver.CheckClaim(claim, found.mark)
}

// freeClaim returns a volume that no domain has, which is zero if it has yet to be made. The caller has the claim's turn.
func (o op) freeClaim(claim *driverv1.Owner) (domain.Disk, error) {
	found, err := o.checkedClaim(claim)
	if err != nil || found == nil {
		return domain.Disk{}, err
	} else if found.keeper != nil {
		return domain.Disk{}, driver.Held(claim, found.keeper.owner)
	}
	userOf, err := o.fileUsers(lv.UUID{})
	if err != nil {
		return domain.Disk{}, err
	} else if user := userOf(found.disk.File); user != "" {
		return domain.Disk{}, driver.Errorf(driver.ErrBusy, "the domain %q uses %s, the disk of %s; detach it there", user, found.disk.Path, claim.GetName())
	}
	return found.disk, nil
}

// recall has a keeper other than self, which may be nil, forget a volume that it no longer holds. Its caller has no
// turn, as that VM may be asking for one of the caller's.
func (d *Driver) recall(ctx context.Context, claim, self *driverv1.Owner) error {
	if _, err := d.connected(ctx); err != nil {
		return err
	}
	id := driver.Slot(claim)
	keeper, err := d.cache.keeperOf(claim)
	if keeper == nil || driver.Slot(keeper.owner) == driver.Slot(self) {
		return err
	} else if keeper.holds(id) {
		return driver.Held(claim, keeper.owner)
	}
	_, err = d.perform(ctx, keeper.owner, "return "+id, func(t *task) error {
		return t.step(func(v *vm) error {
			if v.holds(id) {
				return driver.Held(claim, v.owner)
			}
			r := v.record.Clone()
			delete(r.Disks, id)
			return t.writeRecord(v, r, lv.DomainAffectConfig)
		})
	})
	if errors.Is(err, driver.ErrNotFound) || errors.Is(err, driver.ErrNotOurs) {
		// The keeper has just been deleted.
		return nil
	}
	return err
}

// takeClaims has r, the next record after was, name the claimed volumes that exist already.
func (o op) takeClaims(was, r *domain.Record) error {
	for _, wanted := range r.Machine.GetDisks() {
		id, claim := wanted.GetId(), wanted.GetClaim()
		if claim == nil {
			continue
		} else if !isNew(was, wanted) {
			if domain.Maker(was.Disks[id].Path) != wiring.PrefixOf(claim) {
				return driver.Errorf(driver.ErrNotOurs, "the VM has the disk of an earlier claim with the name %s", claim.GetName())
			}
			continue
		}
		if err := o.d.jobs.Idle(o.ctx, claim); err != nil {
			return err
		}
		d, err := o.freeClaim(claim)
		switch {
		case err != nil:
			return err
		case d.Path == "":
			continue
		case (d.Secret != "") != (wanted.GetKeyProvider() != ""):
			return driver.Errorf(driver.ErrInvalid, "the disk of %s exists, and is neither encrypted nor decrypted; set the VM's encryption back", claim.GetName())
		}
		if d.Reserved = wanted.GetAllocation() != 0; wanted.GetSizeBytes() > d.Bytes {
			d.Due = wanted.GetSizeBytes()
		}
		r.Disks[id] = d
	}
	return nil
}

// provideClaim makes a claimed volume unless it is there. The label comes first, so that every such file has one.
func (o op) provideClaim(claim *driverv1.Owner, d *domain.Disk) error {
	if _, found, err := o.volume(d.File); found || err != nil {
		return err
	}
	label := d.Place().File(labelOf(claim)+claim.GetId(), "raw")
	_, found, err := o.volume(label)
	if err == nil && !found {
		_, err = o.createVolume(label.Pool, volumeOf(label, 0), 0)
	}
	if err == nil {
		_, err = o.provideDisk(claim, d)
	}
	return err
}

// settleClaims comes before a VM is deleted: amid a merge, the record may not have the file that the guest writes to.
func (o op) settleClaims(owner *driverv1.Owner) error {
	v, err := o.d.cache.find(owner)
	if err != nil || v.record.Work == nil || len(v.record.Outliving()) == 0 {
		return nil
	}
	return (&task{op: o, v: v}).settle()
}

// claimsAsRecorded fails if someone has given a claimed disk another top, which the next VM would not find. v may be nil.
func (v *vm) claimsAsRecorded() error {
	if v == nil {
		return nil
	}
	for id, d := range v.record.Disks {
		if chain := domain.ChainOf(v.record.DiskIn(v.def, id)); d.Claimed && len(chain) > 0 && chain[0] != d.Path {
			return driver.Errorf(driver.ErrBusy, "the VM's claimed disk %s was replaced with %s in libvirt; merge or copy that back", d.Path, chain[0])
		}
	}
	return nil
}
