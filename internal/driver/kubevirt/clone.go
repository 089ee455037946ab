package kubevirt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clonev1 "kubevirt.io/api/clone/v1beta1"
	kv "kubevirt.io/api/core/v1"
	snapshotv1 "kubevirt.io/api/snapshot/v1beta1"

	"github.com/drover-vm/drover/internal/cloudinit"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/kubevirt/manifest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// sourceKey names the VM behind a VirtualMachineClone's source, which may be a snapshot.
const sourceKey = "drover.dev/source"

func cloneEnded(order *clonev1.VirtualMachineClone) bool {
	return order.Status.Phase == clonev1.Succeeded || order.Status.Phase == clonev1.Failed
}

// cloneOf returns the VirtualMachineClone that makes an owner's VM, or nil.
func (d *Driver) cloneOf(owner *driverv1.Owner) (order *clonev1.VirtualMachineClone) {
	d.locked(func() { order = cached[*clonev1.VirtualMachineClone](&d.cache, manifest.Name(owner)) })
	if order == nil || !proto.Equal(manifest.MarkOf(order), owner) {
		return nil
	}
	return order
}

// Clone implements driver.Clones.
func (d *Driver) Clone(ctx context.Context, spec *driverv1.CloneSpec) (*driverv1.State, error) {
	owner := spec.GetMachine().GetOwner()
	if err := d.change(ctx, owner, func() error {
		v, err := d.findAny(owner)
		switch {
		case err == nil && v.record.Cloned == nil:
			return driver.Errorf(driver.ErrInvalid, "the VM exists already, and is no clone")
		case err == nil && !v.record.Pending():
			return nil
		case errors.Is(err, driver.ErrNotFound) && d.cloneOf(owner) == nil:
			if err := d.beginClone(ctx, spec); err != nil {
				return err
			}
		case err != nil && !errors.Is(err, driver.ErrNotFound):
			return err
		}
		err = d.finishClone(ctx, spec)
		// A copy that may have taken hours is kept for the next call, unless that would fail too.
		passes := func(kind error) bool { return errors.Is(err, kind) }
		if err != nil && ctx.Err() == nil && !slices.ContainsFunc([]error{driver.ErrBusy, driver.ErrUnderWay, driver.ErrUnavailable, driver.ErrExhausted}, passes) {
			return cmp.Or(d.destroy(ctx, owner), err)
		}
		return err
	}); err != nil {
		return nil, err
	}
	return d.Get(ctx, owner)
}

func (d *Driver) beginClone(ctx context.Context, spec *driverv1.CloneSpec) error {
	m, copying := spec.GetMachine(), spec.GetCopying()
	if err := driver.AdmitClone(m); err != nil {
		return err
	} else if spec.GetSource() == nil && (spec.GetSnapshot() != "" || len(spec.GetSnapshots()) > 0) {
		return driver.Errorf(driver.ErrInvalid, "an image has no snapshots")
	} else if len(spec.GetSnapshots()) > 0 {
		return driver.Errorf(driver.ErrUnsupported, "KubeVirt gives a clone none of its source's snapshots; clone each that you need")
	} else if err := cloudinit.CheckSysprep(spec.GetSysprep()); spec.GetSysprep() != nil && err != nil {
		return driver.Errorf(driver.ErrInvalid, "sysprep: %w", err)
	}
	const ownWay = "on KubeVirt the storage copies disks in its own way"
	hints := driver.NewChecker()
	hints.HintIf(spec.GetKind() > driverv1.CloneKind_CLONE_KIND_FULL, "kind", "KubeVirt makes full clones alone; the storage may share their data by itself")
	hints.HintIf(copying.GetIops() > 0, "copying.iops", ownWay)
	hints.HintIf(copying.GetDisks() > 1, "copying.disks", ownWay)
	hints.HintIf(copying.GetPriority() != "", "copying.priority", ownWay)
	hints.HintIf(copying.GetCompress(), "copying.compress", ownWay)
	cloned := &manifest.Cloned{Hints: hints.ByField(), Pending: true}
	if spec.GetSource() == nil {
		_, err := d.make(ctx, m, false, cloned)
		return err
	} else if driver.Slot(spec.GetSource()) == driver.Slot(m.GetOwner()) {
		return driver.Errorf(driver.ErrInvalid, "a VM cannot be its own source")
	}
	end, err := d.turns.Take(ctx, spec.GetSource())
	if err != nil {
		return err
	}
	defer end()
	return d.orderClone(ctx, spec, cloned)
}

// orderClone has KubeVirt make a VM that is off, and has the clone's mark from its first moment.
func (d *Driver) orderClone(ctx context.Context, spec *driverv1.CloneSpec, cloned *manifest.Cloned) error {
	source, err := d.find(spec.GetSource())
	if errors.Is(err, driver.ErrNotFound) || errors.Is(err, driver.ErrNotOurs) {
		return driver.Errorf(driver.ErrInvalid, "the source is not there: %v", err)
	}
	for _, step := range []func(context.Context, *vm) (*vm, error){d.settled, d.filled} {
		if err == nil {
			source, err = step(ctx, source)
		}
	}
	if err != nil {
		return err
	}
	m, from := proto.CloneOf(spec.GetMachine()), vmRef(source.Name)
	if s := source.whole(spec.GetSnapshot()); s != nil {
		from = corev1.TypedLocalObjectReference{APIGroup: new(snapshotv1.SchemeGroupVersion.Group), Kind: "VirtualMachineSnapshot", Name: s.Name}
	} else if spec.GetSnapshot() != "" {
		return driver.NoSnapshot(spec.GetSnapshot())
	}
	driver.TakeAfter(m, source.record.Wanted.Message)
	_, findings, err := d.judge(ctx, nil, m)
	if err := cmp.Or(err, driver.Refuse(findings), d.nameIsFree(m.GetOwner())); err != nil {
		return err
	}
	r, name := manifest.NewRecord(driver.Sealed(m)), manifest.Name(m.GetOwner())
	r.Cloned, r.Base, r.Names = cloned, source.record.Base, source.record.Names
	order := &clonev1.VirtualMachineClone{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{manifest.MarkKey: manifest.Mark(m.GetOwner()), sourceKey: source.Name}},
		Spec:       clonev1.VirtualMachineCloneSpec{Source: &from, Target: new(vmRef(name))},
	}
	annotation := func(key string) string { return "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1") }
	for _, patch := range []map[string]any{
		{"op": "add", "path": annotation(manifest.MarkKey), "value": manifest.Mark(m.GetOwner())},
		{"op": "add", "path": annotation(manifest.RecordKey), "value": r.String()},
		{"op": "add", "path": "/spec/runStrategy", "value": kv.RunStrategyHalted},
		// An adopted source may have this, and removing what is not there fails.
		{"op": "add", "path": "/spec/running", "value": false},
		{"op": "remove", "path": "/spec/running"},
	} {
		text, _ := json.Marshal(patch)
		order.Spec.Patches = append(order.Spec.Patches, string(text))
	}
	return d.create(ctx, order)
}

// endClone waits for the VirtualMachineClone of an owner's, if there is one, and removes it. One that has begun to write
// disks is let finish, as only its VM would name them.
func (d *Driver) endClone(ctx context.Context, owner *driverv1.Owner) error {
	order := d.cloneOf(owner)
	if order == nil {
		return nil
	} else if order.Status.Phase != clonev1.SnapshotInProgress {
		if _, err := d.outcome(ctx, order); err != nil {
			return err
		}
	}
	return d.remove(ctx, order)
}

// outcome returns a VirtualMachineClone once it has ended, and the cache has its VM.
func (d *Driver) outcome(ctx context.Context, order *clonev1.VirtualMachineClone) (*clonev1.VirtualMachineClone, error) {
	err := d.await(ctx, "KubeVirt is making the clone", func() bool {
		order = cmp.Or(cached[*clonev1.VirtualMachineClone](&d.cache, order.Name), order)
		return cloneEnded(order)
	})
	var live kv.VirtualMachine
	if err == nil && d.read(ctx, d.namespace, order.Name, &live) == nil {
		err = d.caughtUp(ctx, &live)
	}
	return order, err
}

// inherit notes a new clone's volumes. It does nothing for any other VM.
func (d *Driver) inherit(ctx context.Context, v *vm) (*vm, error) {
	if !v.record.Pending() || len(v.record.Volumes) > 0 {
		return v, nil
	}
	// KubeVirt leaves a disk that it cannot copy as it is, and so the source's.
	shared := d.sharedBy(v)
	return d.note(ctx, v, func(r *manifest.Record) {
		d.world().Inherit(v.VirtualMachine, r)
		for key, volume := range r.Volumes {
			if shared(volume.PVC) {
				r.Volumes[key] = manifest.Volume{}
			}
		}
	})
}

func (d *Driver) finishClone(ctx context.Context, spec *driverv1.CloneSpec) error {
	m := spec.GetMachine()
	if order := d.cloneOf(m.GetOwner()); order != nil {
		order, err := d.outcome(ctx, order)
		if err != nil {
			return err
		} else if order.Status.Phase == clonev1.Failed {
			last := append([]clonev1.Condition{{Reason: "see its Events"}}, order.Status.Conditions...)[len(order.Status.Conditions)]
			return fmt.Errorf("KubeVirt could not make the clone: %.500s", cmp.Or(last.Message, last.Reason))
		} else if err := d.remove(ctx, order); err != nil {
			return err
		}
	}
	v, err := d.findAny(m.GetOwner())
	if err == nil && spec.GetSource() != nil {
		v, err = d.until(ctx, v, "KubeVirt is restoring the disks", func(v *vm) bool {
			return len(v.record.Volumes) > 0 || !slices.ContainsFunc(manifest.Disks(&v.Spec.Template.Spec), d.unmade)
		})
	}
	if err == nil {
		v, err = d.inherit(ctx, v)
	}
	if err == nil && v.record.Owns("") {
		err = driver.Errorf(driver.ErrUnsupported, "KubeVirt has not copied every disk; each one's storage class needs a VolumeSnapshotClass")
	}
	if err == nil {
		v, err = d.edit(ctx, v, m)
	}
	if err == nil && spec.GetSysprep() != nil && v.record.Answers == "" && v.instance == nil {
		v, err = d.answer(ctx, v, spec)
	}
	if err == nil && spec.GetStart() {
		if err = d.start(ctx, v); err == nil {
			v, err = d.findAny(v.owner)
		}
	}
	if err == nil {
		_, err = d.note(ctx, v, func(r *manifest.Record) { r.Cloned.Pending = false })
	}
	return err
}

func (d *Driver) answer(ctx context.Context, v *vm, spec *driverv1.CloneSpec) (*vm, error) {
	r := v.record.Clone()
	r.Answers = fmt.Sprintf("%s-answers-%.8s", v.Name, driver.Derive(v.owner, "answers"))
	file, err := cloudinit.AnswerFile(spec.GetSysprep(), spec.GetMachine())
	if err == nil {
		err = d.sendSecret(ctx, v.owner, r.Answers, map[string][]byte{"autounattend.xml": file, "unattend.xml": file})
	}
	if err != nil {
		return nil, err
	}
	return d.converge(ctx, v, r)
}
