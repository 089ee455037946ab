package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kv "kubevirt.io/api/core/v1"
	snapshotv1 "kubevirt.io/api/snapshot/v1beta1"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/kubevirt/manifest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

func vmRef(name string) corev1.TypedLocalObjectReference {
	return corev1.TypedLocalObjectReference{APIGroup: new(kv.SchemeGroupVersion.Group), Kind: "VirtualMachine", Name: name}
}

// settled waits for what KubeVirt is doing to a VM, and ends any revert.
func (d *Driver) settled(ctx context.Context, v *vm) (*vm, error) {
	v, err := d.until(ctx, v, v.busy, func(v *vm) bool { return v.busy == "" })
	if err == nil && v.record.Revert != nil {
		v, err = d.restore(ctx, v)
	}
	return v, err
}

// CreateSnapshot implements driver.Snapshots. KubeVirt freezes the guest, and thaws it by itself at a deadline.
func (d *Driver) CreateSnapshot(ctx context.Context, owner *driverv1.Owner, spec *driverv1.SnapshotSpec) (*driverv1.State, error) {
	return d.alter(ctx, owner, func(v *vm) (err error) {
		name := manifest.SnapshotName(owner, spec.GetId())
		if v.snapshotNamed(name) == nil {
			if v, err = d.take(ctx, v, name, spec); err != nil {
				return err
			}
		}
		if s := v.snapshotNamed(name); s == nil {
			return errStale
		} else if s.failure != nil {
			return cmp.Or(d.remove(ctx, s.VirtualMachineSnapshot), s.failure)
		}
		return nil
	})
}

func (d *Driver) take(ctx context.Context, v *vm, name string, spec *driverv1.SnapshotSpec) (*vm, error) {
	err := driver.AdmitSnapshot(spec, v.record.Wanted.Message.GetDisks(), len(v.state.GetSnapshots()))
	switch {
	case err != nil:
	case spec.GetMemory() && v.runs():
		err = driver.Errorf(driver.ErrUnsupported, "KubeVirt saves no memory in a snapshot; take one of the disks alone")
	case spec.GetQuiesce() == driverv1.Quiesce_QUIESCE_MUST && v.runs() && !v.state.GetGuestReady():
		err = driver.NotQuiesced(noAgent)
	default:
		if v, err = d.filled(ctx, v); err == nil {
			v, err = d.catchUp(ctx, v)
		}
	}
	if err != nil {
		return nil, err
	}
	obj := &snapshotv1.VirtualMachineSnapshot{Spec: snapshotv1.VirtualMachineSnapshotSpec{Source: vmRef(v.Name)}, ObjectMeta: metav1.ObjectMeta{
		Name: name, Annotations: map[string]string{manifest.MarkKey: manifest.Mark(v.owner), manifest.RecordKey: d.noteFor(v, spec).String()},
	}}
	if err := d.create(ctx, obj); err != nil {
		return nil, err
	} else if v, err = d.findAny(v.owner); err != nil {
		return nil, err
	}
	return d.settled(ctx, v)
}

// noteFor tells of the disks that the VM runs with, if it does, as those are what KubeVirt takes.
func (d *Driver) noteFor(v *vm, spec *driverv1.SnapshotSpec) manifest.Note {
	c, m := driver.NewChecker(), v.record.Wanted.Message
	c.HintIf(spec.GetMemory(), "memory", "the VM is off, and has no memory to save")
	c.HintIf(spec.GetCompress(), "compress", "on KubeVirt the storage decides what is compressed")
	info := &driverv1.Snapshot{
		Id: spec.GetId(), Object: spec.GetObject(), Name: spec.GetName(), Description: spec.GetDescription(), Hints: c.Hints,
		Taken: timestamppb.New(d.options.Clock.Now()), Consistency: driverv1.Consistency_CONSISTENCY_OFF,
	}
	if v.instance != nil {
		info.Consistency, m = driverv1.Consistency_CONSISTENCY_CRASH, cmp.Or(v.record.Applied(v.instance.Annotations), m)
	}
	note := manifest.Note{Info: manifest.Packed[*driverv1.Snapshot]{Message: info}, Lineage: v.head(), Quiesce: spec.GetQuiesce(), Volumes: map[string]string{}}
	info.Platform, info.Disks = m.GetPlatform(), proto.CloneOf(m).GetDisks()
	for _, disk := range info.GetDisks() {
		disk.SizeBytes, note.Volumes[v.record.DiskName(disk)] = max(disk.GetSizeBytes(), v.record.Volumes[disk.GetId()].Bytes), v.record.PVC(disk)
	}
	return note
}

// DeleteSnapshot implements driver.Snapshots.
func (d *Driver) DeleteSnapshot(ctx context.Context, owner *driverv1.Owner, id string) (*driverv1.State, error) {
	if err := d.change(ctx, owner, func() error {
		v, err := d.find(owner)
		if err != nil {
			return err
		}
		s := cmp.Or(v.snapshotNamed(manifest.SnapshotName(owner, id)), v.whole(id))
		if s == nil {
			return nil
		} else if s.ended {
			// A revert or a clone may be reading it.
			_, err = d.settled(ctx, v)
		}
		if err == nil {
			err = d.remove(ctx, s.VirtualMachineSnapshot)
		}
		return err
	}); err != nil {
		return nil, err
	}
	return d.Get(ctx, owner)
}

// Progress implements driver.Snapshots. KubeVirt counts no bytes.
func (d *Driver) Progress(_ context.Context, owner *driverv1.Owner) (*driverv1.Progress, error) {
	if order := d.cloneOf(owner); order != nil && !cloneEnded(order) {
		return &driverv1.Progress{Task: order.Name}, nil
	} else if v, err := d.find(owner); err == nil {
		if i := slices.IndexFunc(v.snapshots, func(s snapshot) bool { return s.note != nil && !s.ended }); i >= 0 {
			return &driverv1.Progress{Task: v.snapshots[i].Name}, nil
		}
	}
	return nil, nil
}

// Revert implements driver.Snapshots. The record says first that one is under way, so any later call ends it.
func (d *Driver) Revert(ctx context.Context, owner *driverv1.Owner, spec *driverv1.RevertSpec) (*driverv1.State, error) {
	return d.alter(ctx, owner, func(v *vm) (err error) {
		s := v.whole(spec.GetSnapshot())
		if spec.GetRequest() != "" && spec.GetRequest() == v.record.Reverted.Request {
			return nil
		} else if s == nil {
			return driver.NoSnapshot(spec.GetSnapshot())
		}
		// A restore destroys the disks that have a template and that its snapshot lacks.
		if v.state.GetLost() == "" {
			if v, err = d.filled(ctx, v); err == nil {
				v, err = d.catchUp(ctx, v)
			}
		}
		if err == nil {
			v, err = d.note(ctx, v, func(r *manifest.Record) {
				r.Revert = &manifest.Revert{Request: spec.GetRequest(), Snapshot: s.Name, Lineage: manifest.Lineage{Sequence: v.head().Sequence, Ancestors: s.lineage()}}
			})
		}
		if err == nil {
			_, err = d.restore(ctx, v)
		}
		return err
	})
}

func (v *vm) restoreNamed(name string) *snapshotv1.VirtualMachineRestore {
	return cmp.Or(slices.DeleteFunc(slices.Clone(v.restores), func(r *snapshotv1.VirtualMachineRestore) bool { return r.Name != name })...)
}

// outcomeOf says whether a restore has ended, and how.
func outcomeOf(r *snapshotv1.VirtualMachineRestore) (ended bool, _ error) {
	status := cmp.Or(r.Status, &snapshotv1.VirtualMachineRestoreStatus{})
	for _, c := range status.Conditions {
		if c.Type == snapshotv1.ConditionFailure && c.Status == corev1.ConditionTrue {
			return true, fmt.Errorf("KubeVirt could not restore the snapshot: %.500s", cmp.Or(c.Message, c.Reason))
		}
	}
	return *cmp.Or(status.Complete, new(false)), nil
}

// restore carries out the record's revert. Volumes are restored in place, so they keep their names.
func (d *Driver) restore(ctx context.Context, v *vm) (_ *vm, err error) {
	asked := *v.record.Revert
	name := fmt.Sprintf("%s-revert-%.8s", v.Name[:min(len(v.Name), 45)], driver.Derive(v.owner, fmt.Sprint("revert/", asked.Sequence)))
	var failure error
	if v.restoreNamed(name) == nil {
		if v, err = d.stop(ctx, v); err != nil {
			return nil, err
		}
		err = d.create(ctx, &snapshotv1.VirtualMachineRestore{
			ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: v.asOwner()},
			Spec: snapshotv1.VirtualMachineRestoreSpec{
				Target: vmRef(v.Name), VirtualMachineSnapshotName: asked.Snapshot,
				VolumeRestorePolicy: new(snapshotv1.VolumeRestorePolicyInPlace), VolumeOwnershipPolicy: new(snapshotv1.VolumeOwnershipPolicyNone),
			},
		})
		if errors.Is(err, driver.ErrUnsupported) {
			failure, err = err, nil
		}
	}
	if err == nil && failure == nil {
		v, err = d.until(ctx, v, "KubeVirt is restoring the snapshot", func(v *vm) (ended bool) {
			if r := v.restoreNamed(name); r != nil {
				ended, failure = outcomeOf(r)
			}
			return ended
		})
	}
	if err != nil {
		return nil, err
	}
	return d.conclude(ctx, v, name, failure)
}

// conclude gives a VM its Machine again in place of the snapshot's, in the same write that ends the revert.
func (d *Driver) conclude(ctx context.Context, v *vm, name string, failure error) (*vm, error) {
	// The restore's last write to the VM and its volumes may be behind that to its own status.
	var live kv.VirtualMachine
	err := d.read(ctx, d.namespace, v.Name, &live)
	if err == nil {
		err = d.caughtUp(ctx, &live)
	}
	if err == nil {
		v, err = d.findAny(v.owner)
	}
	if err == nil && failure == nil {
		v, err = d.until(ctx, v, "KubeVirt is restoring the disks", func(v *vm) bool {
			return !slices.ContainsFunc(manifest.Disks(&v.Spec.Template.Spec), func(disk kv.Volume) bool { return v.record.Owns(manifest.PVCOf(disk)) && d.unmade(disk) })
		})
	}
	if err != nil {
		return nil, err
	}
	r := v.record.Clone()
	if r.Revert = nil; failure == nil {
		r.Reverted = *v.record.Revert
	}
	if v, err = d.converge(ctx, v, r); err == nil && v.restoreNamed(name) != nil {
		err = d.remove(ctx, v.restoreNamed(name))
	}
	if err := cmp.Or(err, failure); err != nil {
		return nil, err
	}
	return d.findAny(v.owner)
}
