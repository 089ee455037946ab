package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/proxmox/layout"
	"github.com/drover-vm/drover/internal/driver/proxmox/pve"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// A volume goes with the VM whose ID is in its name. So a claimed one is made by a VM of its own that never runs, its
// label, and any other VM only refers to it.

// claimed is layout.World's.
func (d *Driver) claimed(id string) layout.Claimed {
	labels := d.cache.inSlot(id)
	if len(labels) != 1 || labels[0].Record == nil {
		return layout.Claimed{}
	}
	volume := layout.Volume(labels[0].Config, layout.Keys(&labels[0].VM)[id])
	return layout.Claimed{Volume: volume, Store: d.site.Load().Store(labels[0].Node, pve.StorageOf(volume))}
}

func (v *vm) hasClaims() bool {
	return slices.ContainsFunc(v.records(), func(r *layout.Record) bool { return len(driver.NewClaims(r.Applied, nil)) > 0 })
}

// labelOf goes by a claim's namespace and name, and returns nil if there is certainly none.
func (d *Driver) labelOf(claim *driverv1.Owner) (*vm, error) {
	if all := d.cache.inSlot(driver.Slot(claim)); len(all) > 0 {
		claim = all[0].owner
	}
	label, err := d.findAny(claim)
	if errors.Is(err, driver.ErrNotFound) {
		return nil, nil
	} else if err == nil && d.claimed(driver.Slot(claim)).Volume == "" {
		err = fmt.Errorf("the disk of %s has been taken from the VM %d, which stands for it; attach it again", claim.GetName(), label.VMID)
	}
	return label, err
}

// holderOf returns the VM that has a claimed volume, or nil.
func (d *Driver) holderOf(id string) *vm {
	volume := d.claimed(id).Volume
	for _, v := range d.cache.all() {
		if v.Record != nil && v.Record.Label {
			continue
		} else if volume != "" && slices.Contains(layout.Volumes(v.Config), volume) || slices.ContainsFunc(v.records(), func(r *layout.Record) bool {
			return layout.DiskOf(r.Applied, id) != nil || r == v.Record && layout.DiskOf(r.Wanted, id) != nil
		}) {
			return v
		}
	}
	return nil
}

// FindClaim implements driver.Claims.
func (d *Driver) FindClaim(ctx context.Context, claim *driverv1.Owner) (*driverv1.ClaimState, error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	id := driver.Slot(claim)
	label, err := d.labelOf(claim)
	if err != nil || label == nil {
		return nil, cmp.Or(err, driver.CheckClaim(claim, nil))
	}
	var volume struct {
		Size pve.Int `json:"size"`
	}
	claimed := d.claimed(id)
	if err := d.api.Get(ctx, pve.Path("nodes", label.Node, "storage", claimed.Store.Storage, "content", claimed.Volume), nil, &volume); err != nil {
		return nil, err
	}
	return &driverv1.ClaimState{Claim: label.owner, SizeBytes: uint64(volume.Size), Datastore: claimed.Store.Label(), Vm: cmp.Or(d.holderOf(id), &vm{}).owner}, nil
}

// ListClaims implements driver.Claims.
func (d *Driver) ListClaims(ctx context.Context) (marks []*driverv1.Owner, _ error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	for _, v := range d.cache.all() {
		if driver.IsClaim(v.owner) {
			marks = append(marks, v.owner)
		}
	}
	return marks, nil
}

// DeleteClaim implements driver.Claims.
func (d *Driver) DeleteClaim(ctx context.Context, claim *driverv1.Owner) error {
	return d.change(ctx, claim, "delete", func(ctx context.Context, _ *driver.Meter) error {
		// The call that began this job may have left its turn.
		return driver.TakeClaims(ctx, &d.chores, []*driverv1.Owner{claim}, func() error {
			if err := d.needFree(ctx, claim, nil); err != nil {
				return err
			}
			label, err := d.current(ctx, claim)
			if err == nil {
				return d.destroy(ctx, label)
			} else if errors.Is(err, driver.ErrNotFound) {
				return nil
			}
			return err
		})
	})
}

// withClaims runs do in the turns of the claims that m's VM does not have yet, if no other VM has one.
func (d *Driver) withClaims(ctx context.Context, m *driverv1.Machine, do func() error) error {
	var had *driverv1.Machine
	if v, err := d.findAny(m.GetOwner()); err == nil {
		had = v.Record.Wanted
	}
	claims := driver.NewClaims(m, had)
	return driver.TakeClaims(ctx, &d.chores, claims, func() error {
		for _, claim := range claims {
			if err := d.needFree(ctx, claim, m.GetOwner()); err != nil {
				return err
			}
		}
		return do()
	})
}

// needFree is for a caller in the claim's turn. self may be nil.
func (d *Driver) needFree(ctx context.Context, claim, self *driverv1.Owner) (err error) {
	if err := d.list(ctx); err != nil {
		return err
	}
	// A VM whose making nobody follows may turn out to have it.
	d.makings.with(func(all map[string]*making) {
		for _, m := range all {
			if !m.active && !m.stuck {
				err = driver.Errorf(driver.ErrUnderWay, "Proxmox VE is making the VM %d, which may have the disk of %s", m.VMID, claim.GetName())
			}
		}
	})
	label, findErr := d.labelOf(claim)
	if err := cmp.Or(err, findErr, driver.CheckClaim(claim, cmp.Or(label, &vm{owner: claim}).owner)); err != nil {
		return err
	}
	switch holder := d.holderOf(driver.Slot(claim)); {
	case holder == nil, holder.owner != nil && driver.Slot(holder.owner) == driver.Slot(self):
		return nil
	case holder.owner == nil:
		return driver.Errorf(driver.ErrBusy, "the VM %d uses the disk of %s; detach it there", holder.VMID, claim.GetName())
	default:
		return driver.Held(claim, holder.owner)
	}
}

func (d *Driver) makeLabels(ctx context.Context, node string, volumes []*driverv1.Volume) error {
	for _, v := range volumes {
		if _, err := d.current(ctx, v.GetClaim()); !errors.Is(err, driver.ErrNotFound) {
			return cmp.Or(err, driver.Errorf(driver.ErrBusy, "the disk of %s has just appeared, or is gone from the VM that stands for it", v.GetClaim().GetName()))
		}
		c := d.world().LabelFor(node, v)
		form, err := c.Form("This stands for a disk of Drover's, and goes with it. Do not start or remove it.")
		if err := cmp.Or(err, driver.Refuse(c.Findings)); err != nil {
			return err
		}
		if _, err := d.order(ctx, c.Record.Wanted, order{on: node, at: node, storage: v.GetStorageClass(), path: pve.Path("nodes", node, "qemu"), id: "vmid", form: form}); err != nil {
			return err
		}
	}
	return nil
}
