package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	kv "kubevirt.io/api/core/v1"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/kubevirt/manifest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// classes returns the storage classes by name, and the default one also under the empty name. It returns nil if the
// account may not list them.
func (d *Driver) classes(ctx context.Context) (map[string]*storagev1.StorageClass, error) {
	var list storagev1.StorageClassList
	if err := d.list(ctx, &list); errors.Is(err, driver.ErrUnauthorized) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	classes := map[string]*storagev1.StorageClass{}
	for _, mark := range []string{"storageclass.kubernetes.io/is-default-class", "storageclass.kubevirt.io/is-default-virt-class"} {
		for i, class := range list.Items {
			if classes[class.Name] = &list.Items[i]; class.Annotations[mark] == "true" {
				classes[""] = &list.Items[i]
			}
		}
	}
	return classes, nil
}

// judgeStorage refuses the disks that could not be made or grown. It returns the only region and zone that the boot
// disk's class allows, as labels. v is nil for a new VM.
func (d *Driver) judgeStorage(ctx context.Context, c driver.Checker, v *vm, m *driverv1.Machine) (map[string]string, error) {
	var (
		classes map[string]*storagev1.StorageClass
		err     error
		r       = cmp.Or(v, &vm{record: manifest.NewRecord(nil)}).record
	)
	for i, disk := range m.GetDisks() {
		found := d.world().Find(r.PVC(disk))
		has, name := found.Size()
		grows := found.Exists() && disk.GetSizeBytes() > has
		if !grows && (found.Exists() || r.Volumes[disk.GetId()].PVC != "") {
			continue
		} else if classes == nil {
			if classes, err = d.classes(ctx); classes == nil {
				return nil, err
			}
		}
		if class := classes[name]; grows {
			c.RefuseIf(class != nil && !*cmp.Or(class.AllowVolumeExpansion, new(false)), fmt.Sprintf("disks[%d].size_bytes", i), "the storage class %s lets no volume grow", name)
			continue
		}
		field := "placement.datastore"
		if name = manifest.ClassOf(d.config, m, disk); disk.GetStorageClass() != "" {
			field = fmt.Sprintf("disks[%d].storage_class", i)
		}
		c.RefuseIf(name == "" && classes[name] == nil && i == 0, field, "the cluster has no default storage class; name one, or set the Provider's defaults.datastore")
		c.RefuseIf(name != "" && classes[name] == nil, field, "%s", driver.NoSuch("storage class", name, classNames(classes)))
	}
	return topologyOf(classes[manifest.ClassOf(d.config, m, m.GetDisks()[0])]), nil
}

func classNames(classes map[string]*storagev1.StorageClass) (names []string) {
	for _, class := range classes {
		names = append(names, class.Name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func topologyOf(class *storagev1.StorageClass) map[string]string {
	labels := map[string]string{}
	if class != nil && len(class.AllowedTopologies) == 1 {
		for _, e := range class.AllowedTopologies[0].MatchLabelExpressions {
			if len(e.Values) == 1 && (e.Key == corev1.LabelTopologyRegion || e.Key == corev1.LabelTopologyZone) {
				labels[e.Key] = e.Values[0]
			}
		}
	}
	return labels
}

// grow asks for more of each PVC that is too small. One that is not bound yet cannot grow, and does at a later call.
func (d *Driver) grow(ctx context.Context, v *vm) error {
	for _, disk := range v.record.Wanted.Message.GetDisks() {
		found, size := d.world().Find(v.record.PVC(disk)), max(disk.GetSizeBytes(), v.record.Volumes[disk.GetId()].Bytes)
		if has, _ := found.Size(); has >= size || !found.Filled() || found.PVC.Status.Phase != corev1.ClaimBound || v.instance != nil && !disk.GetGrowOnline() {
			continue
		}
		grown := found.PVC.DeepCopy()
		grown.Spec.Resources.Requests = manifest.Request(size).Requests
		if err := d.patch(ctx, found.PVC, grown); err != nil {
			return err
		}
	}
	return nil
}

// removeVolume takes the DataVolume first, or CDI would make the PVC again.
func (d *Driver) removeVolume(ctx context.Context, name string) error {
	if dv := d.world().Find(name).DataVolume; dv != nil {
		if err := d.remove(ctx, dv); err != nil {
			return err
		}
	}
	if pvc := d.world().Find(name).PVC; pvc != nil {
		return d.remove(ctx, pvc)
	}
	return nil
}

// unmade is for a caller with the lock. It does not ask whether a PVC is filled, as one may wait for its VM's start.
func (d *Driver) unmade(disk kv.Volume) bool { return d.volume(manifest.PVCOf(disk)).PVC == nil }

// filled waits until CDI has filled a VM's disks.
func (d *Driver) filled(ctx context.Context, v *vm) (*vm, error) {
	v, err := d.until(ctx, v, "CDI is filling "+driver.Listing(v.unfilled)+"; with some storage classes that waits for the VM's first start", func(v *vm) bool {
		return len(v.unfilled) == 0 || v.trouble != nil || v.state.GetLost() != ""
	})
	if err == nil && len(v.unfilled) > 0 {
		err = cmp.Or(v.trouble, driver.Errorf(driver.ErrInvalid, "%s", v.state.GetLost()))
	}
	return v, err
}

// sharedBy returns a test for the PVCs that must outlast a VM: claimed ones, and those that another VM has.
func (d *Driver) sharedBy(v *vm) func(pvc string) bool {
	others := slices.DeleteFunc(d.all(), func(other *vm) bool { return other.Name == v.Name })
	return func(pvc string) bool {
		return strings.HasPrefix(pvc, manifest.ClaimName("")) ||
			slices.ContainsFunc(others, func(other *vm) bool { return other.uses(pvc) || other.record != nil && other.record.Owns(pvc) })
	}
}
