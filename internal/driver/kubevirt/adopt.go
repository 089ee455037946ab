package kubevirt

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/kubevirt/manifest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Discover implements driver.Adoption.
func (d *Driver) Discover(ctx context.Context, id string) (found []*driverv1.Found, _ error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	for _, v := range d.all() {
		if v.owner == nil && (id == "" || id == v.Name) {
			found = append(found, d.foundOf(v))
		}
	}
	return found, nil
}

func (d *Driver) foundOf(v *vm) *driverv1.Found {
	f := &driverv1.Found{Id: v.Name, Name: v.Name, Power: driverv1.Power_POWER_OFF, Machine: d.world().Describe(v.VirtualMachine, v.instance)}
	if v.runs() {
		f.Power = driverv1.Power_POWER_ON
	}
	switch {
	case len(v.OwnerReferences) > 0:
		f.Obstacle = "it belongs to the " + v.OwnerReferences[0].Kind + " " + v.OwnerReferences[0].Name
	case len(f.GetMachine().GetDisks()) == 0:
		f.Obstacle = "it has no disk that lasts"
	case f.GetMachine().GetMemoryMib() == 0:
		f.Obstacle = "its size shows only while it runs; start it"
	}
	return f
}

// Adopt implements driver.Adoption.
func (d *Driver) Adopt(ctx context.Context, id, name string, m *driverv1.Machine) (*driverv1.State, error) {
	owner := m.GetOwner()
	if err := d.change(ctx, owner, func() error {
		v, err := d.findAny(owner)
		switch {
		case err == nil && v.Name == id:
			return nil
		case err == nil:
			return driver.Errorf(driver.ErrNotOurs, "the VM %s has this mark already", v.Name)
		case !errors.Is(err, driver.ErrNotFound):
			return err
		}
		switch d.locked(func() { v = d.vms[id] }); {
		case v == nil || name != id:
			return driver.Errorf(driver.ErrNotFound, "the namespace %s has no VM %.200q", d.namespace, name)
		case v.owner != nil:
			return driver.Errorf(driver.ErrNotOurs, "the VM %s belongs to %s/%s already", id, v.owner.GetNamespace(), v.owner.GetName())
		case len(m.GetDisks()) == 0 || len(manifest.Disks(&v.Spec.Template.Spec)) == 0:
			return driver.Errorf(driver.ErrInvalid, "a VM needs a boot disk")
		}
		if obstacle := d.foundOf(v).GetObstacle(); obstacle != "" {
			return driver.Errorf(driver.ErrInvalid, "the VM %s cannot be adopted: %s", id, obstacle)
		}
		marked := v.DeepCopy()
		manifest.Sign(marked, d.world().Adopt(marked, proto.CloneOf(m)))
		return d.patch(ctx, v.VirtualMachine, marked)
	}); err != nil {
		return nil, err
	}
	return d.Get(ctx, owner)
}
