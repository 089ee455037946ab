package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// FindClaim implements driver.Claims.
func (d *Driver) FindClaim(_ context.Context, claim *driverv1.Owner) (*driverv1.ClaimState, error) {
	// The keeper comes first: by the time that there is none, the volume has its top.
	id := driver.Slot(claim)
	keeper, unknown := d.keeperOf(id)
	volume, found, err := d.openClaim(claim)
	if err != nil || found == nil {
		return nil, cmp.Or(err, driver.CheckClaim(claim, nil))
	} else if unknown != nil {
		return nil, unknown
	}
	state := &driverv1.ClaimState{Claim: found, Datastore: datastore}
	top := volume.TopLayer()
	if keeper != nil {
		r := keeper.current()
		if top = cmp.Or(r.Tops[id], top); keeper.holds(id) {
			state.Vm = r.Machine.GetOwner()
		}
	}
	if volume, err = volume.At(top); err == nil {
		state.SizeBytes, err = disk.VirtualSize(volume.Top())
	}
	if err != nil {
		return nil, fmt.Errorf("the disk of %s cannot be read: %w", claim.GetName(), err)
	}
	return state, nil
}

// ListClaims implements driver.Claims.
func (d *Driver) ListClaims(context.Context) (claims []*driverv1.Owner, _ error) {
	marks, err := d.volumes.Marks()
	for _, m := range marks {
		if owner := markedAs(m); driver.IsClaim(owner) {
			claims = append(claims, owner)
		}
	}
	return claims, err
}

func markedAs(m disk.Mark) *driverv1.Owner {
	return &driverv1.Owner{Id: m.ID, Namespace: m.Namespace, Name: m.Name}
}

// DeleteClaim implements driver.Claims.
func (d *Driver) DeleteClaim(ctx context.Context, claim *driverv1.Owner) error {
	if err := d.recall(ctx, claim, nil); err != nil {
		return err
	}
	return d.change(ctx, claim, func() error {
		if err := d.needFree(claim, nil); err != nil {
			return err
		}
		d.jobs.Abandon(claim)
		return d.volumes.RemoveOwned(mark(claim))
	})
}

// openClaim returns the volume with a claim's name and its mark, which are nil if there is certainly none.
func (d *Driver) openClaim(claim *driverv1.Owner) (*disk.Volume, *driverv1.Owner, error) {
	id := driver.Slot(claim)
	if _, err := os.Lstat(filepath.Join(d.volumes.Dir, id)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	volume, err := d.volumes.Open(id)
	if err != nil {
		return nil, nil, fmt.Errorf("the disk of %s cannot be read: %w", claim.GetName(), err)
	}
	return volume, markedAs(volume.Owner), nil
}

// keeperOf returns the VM whose record has a claimed volume, or nil.
func (d *Driver) keeperOf(id string) (*vm, error) {
	vms, err := d.vms.Readable()
	for _, v := range vms {
		if _, keeps := v.current().Claims[id]; keeps {
			return v, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("a VM that cannot be read may have the claimed disk: %w", err)
	}
	return nil, nil
}

// holds says that the VM's definition, power-on or snapshots have a volume.
func (v *vm) holds(id string) bool {
	has, _ := v.has()
	r := v.current()
	return hardware.DiskIndex(slices.Concat(has.GetDisks(), r.Machine.GetDisks()), id) >= 0 || len(r.layersOf(id)) > 0
}

// otherKeeper checks a claim's mark, and returns its keeper unless that is the VM self, which may be nil.
func (d *Driver) otherKeeper(claim, self *driverv1.Owner) (*vm, error) {
	_, found, err := d.openClaim(claim)
	if err := cmp.Or(err, driver.CheckClaim(claim, cmp.Or(found, claim))); err != nil {
		return nil, err
	}
	keeper, err := d.keeperOf(driver.Slot(claim))
	if keeper == nil && found == nil || keeper != nil && keeper.slot == driver.Slot(self) {
		return nil, nil
	}
	return keeper, err
}

// needFree is for a caller in the claim's turn.
func (d *Driver) needFree(claim, self *driverv1.Owner) error {
	keeper, err := d.otherKeeper(claim, self)
	if keeper != nil {
		return driver.Held(claim, keeper.current().Machine.GetOwner())
	}
	return err
}

// recall has a keeper that no longer holds a claimed volume return it. Its caller has no turn, as that VM may be
// asking for one of the caller's.
func (d *Driver) recall(ctx context.Context, claim, self *driverv1.Owner) error {
	keeper, err := d.otherKeeper(claim, self)
	if keeper == nil {
		return err
	}
	id, owner := driver.Slot(claim), keeper.current().Machine.GetOwner()
	if keeper.holds(id) {
		return driver.Held(claim, owner)
	}
	returned := func(r *record) bool { return !slices.Contains(r.Volumes, id) }
	_, err = d.work(ctx, owner, "return/"+id, returned, func(ctx context.Context, v *vm, _ *driver.Meter) error {
		open, err := v.settle(ctx)
		if err != nil {
			return err
		} else if v.holds(id) || open.isOpen(id) {
			return driver.Held(claim, owner)
		}
		if err := v.returnClaim(id); err != nil {
			return err
		}
		return v.amend(func(r *record) {
			r.Volumes, r.Claims = slices.DeleteFunc(slices.Clone(r.Volumes), func(other string) bool { return other == id }), maps.Clone(r.Claims)
			delete(r.Claims, id)
			delete(r.Tops, id)
		})
	})
	if errors.Is(err, driver.ErrNotFound) || errors.Is(err, driver.ErrNotOurs) {
		// The keeper has just been deleted.
		return nil
	}
	return err
}

// returnClaim leaves a volume that no QEMU has open, and that no merge is under way on, in need of no record.
func (v *vm) returnClaim(id string) error {
	r := v.current()
	volume, err := v.d.openVolume(r.markOf(id), id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := volume.SetTop(cmp.Or(r.Tops[id], volume.TopLayer())); err != nil {
		return err
	}
	v.d.step("returned")
	// These are branches that only snapshots led to. Where they cannot be told for certain, they go with the volume.
	if tree, err := volume.Tree(nil); err == nil {
		_ = tree.Sweep()
	}
	return nil
}

// needNoRecord fails if a namespace has a claimed disk whose top layer only a lost record names.
func (d *Driver) needNoRecord(ctx context.Context, namespace string) error {
	claims, err := d.ListClaims(ctx)
	for _, claim := range claims {
		if keeper, _ := d.keeperOf(driver.Slot(claim)); keeper != nil || claim.GetNamespace() != namespace {
			continue
		} else if volume, _, _ := d.openClaim(claim); volume != nil {
			err = cmp.Or(err, volume.Current())
		}
	}
	return err
}
