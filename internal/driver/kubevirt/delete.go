package kubevirt

import (
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kv "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/kubevirt/manifest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Delete implements driver.Driver.
func (d *Driver) Delete(ctx context.Context, owner *driverv1.Owner) error {
	return d.change(ctx, owner, func() error { return d.destroy(ctx, owner) })
}

// destroy takes the VM last, as its record says what goes with it.
func (d *Driver) destroy(ctx context.Context, owner *driverv1.Owner) error {
	if _, err := d.findAny(owner); err != nil && !errors.Is(err, driver.ErrNotFound) {
		return err
	} else if err := d.endClone(ctx, owner); err != nil {
		return err
	}
	v, err := d.findAny(owner)
	if errors.Is(err, driver.ErrNotFound) {
		// A create whose answer was lost may not have reached the cache.
		var live kv.VirtualMachine
		if err := client.IgnoreNotFound(d.read(ctx, d.namespace, manifest.Name(owner), &live)); err != nil {
			return err
		} else if proto.Equal(manifest.MarkOf(&live), owner) {
			return errStale
		}
		return d.sweepSecrets(ctx, owner, nil)
	}
	for _, step := range []func(context.Context, *vm) (*vm, error){d.settled, d.inherit, d.stop, d.strip} {
		if err == nil {
			v, err = step(ctx, v)
		}
	}
	if err != nil {
		return err
	}
	shared := d.sharedBy(v)
	for _, volume := range slices.Collect(maps.Values(v.record.Volumes)) {
		if shared(volume.PVC) {
			continue
		} else if err := d.removeVolume(ctx, volume.PVC); err != nil {
			return err
		}
	}
	if err := d.sweepSecrets(ctx, owner, nil); err != nil {
		return err
	}
	return d.remove(ctx, v.VirtualMachine)
}

// strip removes a VM's snapshots, and keeps KubeVirt from making its disks again, and the garbage collector from taking
// anyone else's with it.
func (d *Driver) strip(ctx context.Context, v *vm) (*vm, error) {
	for _, s := range v.snapshots {
		if s.note != nil {
			if err := d.remove(ctx, s.VirtualMachineSnapshot); err != nil {
				return nil, err
			}
		}
	}
	v, err := d.findAny(v.owner)
	if err != nil {
		return nil, err
	}
	next := v.DeepCopy()
	next.Spec.DataVolumeTemplates = nil
	if v, err = d.write(ctx, v, next); err != nil {
		return nil, err
	}
	var owned []client.Object
	shared := d.sharedBy(v)
	isVM := func(ref metav1.OwnerReference) bool { return ref.UID == v.UID }
	d.locked(func() {
		for _, k := range []kind{kindOf(&cdi.DataVolume{}), kindOf(&corev1.PersistentVolumeClaim{})} {
			for name, obj := range d.objects[k] {
				// The label is on KubeVirt's own volume for a TPM and UEFI's variables.
				if slices.ContainsFunc(obj.GetOwnerReferences(), isVM) && (!v.record.Owns(name) || shared(name)) && obj.GetLabels()["persistent-state-for"] == "" {
					owned = append(owned, obj)
				}
			}
		}
	})
	for _, obj := range owned {
		free := obj.DeepCopyObject().(client.Object)
		free.SetOwnerReferences(slices.DeleteFunc(free.GetOwnerReferences(), isVM))
		if err := d.patch(ctx, obj, free); err != nil {
			return nil, err
		}
	}
	return v, nil
}
