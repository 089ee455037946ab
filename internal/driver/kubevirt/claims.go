package kubevirt

import (
	"cmp"
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/kubevirt/manifest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// A claimed volume is a DataVolume that nothing owns, with a name that follows from the claim's.

func (d *Driver) claimed(claim *driverv1.Owner) (manifest.Found, *driverv1.Owner) {
	switch found := d.world().Find(manifest.ClaimName(driver.Slot(claim))); {
	case found.DataVolume != nil:
		return found, cmp.Or(manifest.MarkOf(found.DataVolume), &driverv1.Owner{})
	case found.PVC != nil:
		return found, cmp.Or(manifest.MarkOf(found.PVC), &driverv1.Owner{})
	default:
		return found, nil
	}
}

// holderOf returns the VM that has a claimed volume, or nil.
func (d *Driver) holderOf(claim *driverv1.Owner) *vm {
	pvc := manifest.ClaimName(driver.Slot(claim))
	holds := func(s snapshot) bool {
		return s.note != nil && slices.Contains(slices.Collect(maps.Values(s.note.Volumes)), pvc)
	}
	return cmp.Or(slices.DeleteFunc(d.all(), func(v *vm) bool { return !v.uses(pvc) && !slices.ContainsFunc(v.snapshots, holds) })...)
}

// FindClaim implements driver.Claims.
func (d *Driver) FindClaim(ctx context.Context, claim *driverv1.Owner) (*driverv1.ClaimState, error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	found, mark := d.claimed(claim)
	if mark == nil {
		return nil, driver.CheckClaim(claim, nil)
	}
	state := &driverv1.ClaimState{Claim: mark, Vm: cmp.Or(d.holderOf(claim), &vm{}).owner}
	state.SizeBytes, state.Datastore = found.Size()
	return state, nil
}

// ListClaims implements driver.Claims.
func (d *Driver) ListClaims(ctx context.Context) ([]*driverv1.Owner, error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	marks := map[string]*driverv1.Owner{}
	d.locked(func() {
		for _, objects := range d.objects {
			for name, obj := range objects {
				if mark := manifest.MarkOf(obj); driver.IsClaim(mark) && name == manifest.ClaimName(driver.Slot(mark)) {
					marks[name] = mark
				}
			}
		}
	})
	return slices.Collect(maps.Values(marks)), nil
}

// DeleteClaim implements driver.Claims.
func (d *Driver) DeleteClaim(ctx context.Context, claim *driverv1.Owner) error {
	return d.change(ctx, claim, func() error {
		return driver.TakeClaims(ctx, &d.claims, []*driverv1.Owner{claim}, func() error {
			if err := d.needFree(claim, nil); err != nil {
				return err
			}
			return d.removeVolume(ctx, manifest.ClaimName(driver.Slot(claim)))
		})
	})
}

// needFree is for a caller in the claim's turn. self may be nil.
func (d *Driver) needFree(claim, self *driverv1.Owner) error {
	_, mark := d.claimed(claim)
	switch holder, err := d.holderOf(claim), driver.CheckClaim(claim, cmp.Or(mark, claim)); {
	case err != nil, holder == nil, holder.owner != nil && driver.Slot(holder.owner) == driver.Slot(self):
		return err
	case holder.owner == nil:
		return driver.Errorf(driver.ErrBusy, "the VM %s uses the disk of %s; detach it there", holder.Name, claim.GetName())
	default:
		return driver.Held(claim, holder.owner)
	}
}

// withClaims runs do in the turns of the claims that m has and had lacks, once each has a volume that no other VM has.
func (d *Driver) withClaims(ctx context.Context, m, had *driverv1.Machine, do func() error) error {
	claims := driver.NewClaims(m, had)
	return driver.TakeClaims(ctx, &d.claims, claims, func() error {
		for _, claim := range claims {
			if err := d.needFree(claim, m.GetOwner()); err != nil {
				return err
			}
		}
		for _, claim := range claims {
			if err := d.provide(ctx, m, driver.Named(m.GetDisks(), (*driverv1.Volume).GetId, driver.Slot(claim))); err != nil {
				return err
			}
		}
		return do()
	})
}

func (d *Driver) provide(ctx context.Context, m *driverv1.Machine, disk *driverv1.Volume) error {
	name := manifest.ClaimName(disk.GetId())
	if !d.world().Find(name).Exists() {
		if err := d.create(ctx, &cdi.DataVolume{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{manifest.MarkKey: manifest.Mark(disk.GetClaim())}},
			Spec:       d.world().DataVolume(m, disk, disk.GetSizeBytes()),
		}); err != nil {
			return err
		}
	}
	// Only its PVC says which storage class it has got.
	return d.await(ctx, "CDI has yet to make the PersistentVolumeClaim "+name, func() bool { return d.volume(name).PVC != nil })
}
