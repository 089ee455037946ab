package controller_test

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func (w *world) orderSnapshot(vm client.Object, name, more string) client.Object {
	w.Helper()
	return w.create(vm.GetNamespace(), "VMSnapshot", name, fmt.Sprintf("{vmRef: {name: %s}, %s}", vm.GetName(), more))
}

// snapshot writes name to the VM's disk, and saves that.
func (w *world) snapshot(vm client.Object, name, more string) client.Object {
	w.Helper()
	w.real(vm, writing(name))
	snapshot := w.orderSnapshot(vm, name, more)
	w.await(snapshot, "Ready")
	return snapshot
}

// saved returns the snapshots that the hypervisor has of a VM.
func (w *world) saved(vm client.Object) []*driverv1.Snapshot {
	w.Helper()
	return check.Must(w.hypervisor("p").Get(w.ctx(), w.real(vm).Machine.GetOwner()))(w).GetSnapshots()
}

func (w *world) awaitReverts(vm client.Object, count int, data string) {
	w.Helper()
	check.Eventually(w, fmt.Sprint("revert ", count), func() (bool, any) { return w.real(vm).Reverts >= count, w.status(vm) })
	w.settle(vm)
	w.await(vm, "Ready")
	got := w.real(vm)
	check.That(w, got.Reverts == count && got.Data == data, "there were %d reverts, and the disk has %q", got.Reverts, got.Data)
}

func TestSnapshotsFormATree(t *testing.T) {
	w := newWorld(t)
	early := w.create(w.home, "VMSnapshot", "a", "{vmRef: {name: web}, snapshotConfig: {name: Before_It, description: why}}")
	w.await(early, "Waiting", "VirtualMachine")
	w.inject(losingReply("CreateSnapshot"))
	vm := w.running("web")
	w.await(early, "Ready")
	got, saved := statusOf[api.VMSnapshotStatus](w, early), w.saved(vm)
	check.That(t, len(saved) == 1 && saved[0].GetName() == "Before_It" && got.CreationTime != nil && got.CompletionTime != nil, "%v gave %+v", saved, got)
	check.Equal(t, got, api.VMSnapshotStatus{
		SnapshotID: saved[0].GetNativeId(), Phase: "Ready", Message: "the snapshot is ready", Consistency: "FilesystemConsistent", ObservedGeneration: 1,
		Size: new(resource.MustParse("1Mi")), VirtualSize: new(resource.MustParse("1Gi")),
		CreationTime: got.CreationTime, CompletionTime: got.CompletionTime, Conditions: got.Conditions,
		ProviderStatus: map[string]api.ProviderSnapshotStatus{"p": {
			Available: true, ID: got.SnapshotID, Path: saved[0].GetPath(), State: "Ready", Message: got.Message, LastUpdated: got.CompletionTime,
		}},
	})

	b, c := w.snapshot(vm, "b", ""), w.snapshot(vm, "c", "snapshotConfig: {includeMemory: true}")
	w.patch(vm, "spec: {snapshot: {revertToRef: {name: b}}}")
	w.awaitReverts(vm, 1, "b")
	d := w.snapshot(vm, "d", "")
	ref := func(obj client.Object) api.SnapshotRef {
		return api.SnapshotRef{Name: obj.GetName(), Namespace: w.home, UID: string(obj.GetUID())}
	}
	got = awaitStatus(w, b, "two children", func(s api.VMSnapshotStatus) bool { return len(s.Children) == 2 })
	check.Equal(t, got.Children, []api.SnapshotRef{ref(c), ref(d)})
	check.Equal(t, *got.Parent, ref(early))

	w.remove(b)
	w.awaitGone(b)
	for _, child := range []client.Object{c, d} {
		awaitStatus(w, child, "its new parent", func(s api.VMSnapshotStatus) bool { return s.Parent != nil && *s.Parent == ref(early) })
	}
	listed := awaitStatus(w, vm, "three snapshots", func(s api.VirtualMachineStatus) bool { return len(s.Snapshots) == 3 && s.CurrentSnapshot == "d" }).Snapshots
	check.Equal(t, listed[0], api.VMSnapshotInfo{
		ID: saved[0].GetNativeId(), Name: "a", Description: "why", SizeBytes: 1 << 20, CreationTime: *statusOf[api.VMSnapshotStatus](w, early).CreationTime,
	})
	check.That(t, listed[1].HasMemory, "c has no memory in %+v", listed)

	// Idle snapshots write nothing.
	w.settle(early)
	w.take(&w.writes, "")
	w.settle(early)
	check.Equal(t, w.take(&w.writes, "vmsnapshots"), []string{"PUT vmsnapshots/a/status"})

	w.remove(vm)
	for _, snapshot := range []client.Object{early, c, d} {
		w.awaitGone(snapshot)
	}
}

func TestASnapshotSaysWhatItReached(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	n := 0
	reaches := func(config, consistency, hint string) client.Object {
		t.Helper()
		n++
		snapshot := w.snapshot(vm, fmt.Sprint("s", n), "snapshotConfig: "+config)
		got := statusOf[api.VMSnapshotStatus](w, snapshot)
		check.Equal(t, got.Consistency, consistency)
		if hints := meta.FindStatusCondition(got.Conditions, api.ConditionHintsIgnored); hints != nil || hint != "" {
			check.That(t, hint != "" && hints != nil, "%s has the hints %v", config, hints)
			check.Contains(t, hints.Message, hint)
		}
		return snapshot
	}
	for _, config := range []string{"{quiesce: false}", "{type: Crash}", "{consistencyLevel: CrashConsistent}"} {
		reaches(config, "CrashConsistent", "")
	}
	reaches("{type: Application}", "ApplicationConsistent", "")
	reaches("{includeMemory: true, compression: true}", "WithMemory", "")
	reaches("{compression: true}", "FilesystemConsistent", "spec.snapshotConfig.compression")

	w.real(vm, func(v *memory.VM) { v.NoAgent = true })
	w.awaitEvent(reaches("{}", "CrashConsistent", "does not answer"), "CrashConsistent")
	strict := w.orderSnapshot(vm, "strict", "snapshotConfig: {consistencyLevel: ApplicationConsistent}")
	w.await(strict, "Unsupported", "cannot be quiesced", "nothing was saved")
	check.Equal(t, statusOf[api.VMSnapshotStatus](w, strict).Phase, "Failed")
	// It does not come later, when nobody expects it.
	w.real(vm, func(v *memory.VM) { v.NoAgent = false })
	w.patch(vm, `spec: {powerState: "Off"}`)
	w.await(vm, "Ready", "off")
	reaches("{includeMemory: true}", "PoweredOff", "spec.snapshotConfig.includeMemory")
	check.Equal(t, len(w.saved(vm)), n)

	w.await(w.orderSnapshot(vm, "both", "snapshotConfig: {type: Application, quiesce: false}"), "Invalid", "not to quiesce")
	w.await(w.orderSnapshot(vm, "key", "snapshotConfig: {encryption: {keyRef: {name: k}}}"), "Unsupported", "encryption.keyRef")
	w.await(w.orderSnapshot(vm, "plain", "snapshotConfig: {encryption: {enabled: true}}"), "Unsupported", "encryptionPolicy")
	w.patch(w.stock("c"), "spec: {securityProfile: {encryptionPolicy: {enabled: true}}}")
	w.await(w.stock("c"), "Ready")
	vm = w.running("secret")
	reaches("{encryption: {enabled: true}}", "FilesystemConsistent", "")
	w.await(w.orderSnapshot(vm, "other", "snapshotConfig: {encryption: {enabled: true, keyProvider: hardware}}"), "Unsupported", "hardware")

	w.inject(failing("CreateSnapshot", driver.Errorf(driver.ErrExhausted, "the disk is full")))
	w.await(w.orderSnapshot(vm, "full", ""), "Exhausted", "the disk is full", "nothing was saved")
}

func TestSnapshotsOfOneVMQueueAndShowTheirProgress(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	w.hypervisor("p").Hold(true)
	first := w.orderSnapshot(vm, "first", "")
	got := awaitStatus(w, first, "progress", func(s api.VMSnapshotStatus) bool { return s.Phase == "Creating" })
	check.That(t, got.TaskRef != "" && got.Progress.StartTime != nil && got.Progress.ETA != nil, "the status is %+v", got)
	check.Equal(t, []int64{got.Progress.TotalBytes, got.Progress.CompletedBytes, int64(got.Progress.Percentage)}, []int64{1 << 30, 1 << 29, 50})
	second, third := w.orderSnapshot(vm, "second", ""), w.orderSnapshot(vm, "third", "")
	w.await(second, "Waiting")
	w.stop()
	w.remove(first)
	w.start()
	w.awaitGone(first)
	w.hypervisor("p").Hold(false)
	w.await(second, "Ready")
	w.await(third, "Ready")
	check.Equal(t, len(w.saved(vm)), 2)
}

func TestARevertHappensOnceForEachRequest(t *testing.T) {
	w := newWorld(t)
	vm, other := w.running("web"), w.running("db")
	w.snapshot(vm, "a", "")
	w.snapshot(vm, "b", "snapshotConfig: {includeMemory: true}")
	w.snapshot(other, "foreign", "")
	to := func(name string) { w.patch(vm, "spec: {snapshot: {revertToRef: {name: "+name+"}}}") }

	w.inject(losingReply("Revert"))
	to("a")
	w.awaitReverts(vm, 1, "a")
	check.Equal(t, w.status(vm).PowerState, "On")
	backup := w.backUp(vm)
	to("b")
	w.awaitReverts(vm, 2, "b")

	// Neither a restart, an older backup, a lost note nor an object from Git is a request.
	w.real(vm, writing("new"))
	w.restore(backup)
	vm = backup
	w.awaitReverts(vm, 2, "new")
	w.patch(vm, "metadata: {annotations: {drover.dev/reverted: null}}")
	w.awaitReverts(vm, 2, "new")
	vm = w.backUp(vm)
	vm.SetAnnotations(map[string]string{api.AnnotationReclaim: "true"})
	vm.SetFinalizers(nil)
	w.restore(vm)
	w.awaitReverts(vm, 2, "new")

	w.patch(vm, "spec: {snapshot: null}")
	w.await(vm, "Ready")
	to("a")
	w.awaitReverts(vm, 3, "a")
	for i := 4; i <= 5; i++ {
		w.real(vm, writing("new"))
		w.annotate(vm, api.AnnotationRevert, fmt.Sprint("b/", i))
		w.awaitReverts(vm, i, "b")
		check.Equal(t, w.status(vm).LastRevertRequest, fmt.Sprint("b/", i))
	}

	to("foreign")
	w.await(vm, "Invalid", "a snapshot of the VM db")
	to("later")
	w.await(vm, "Waiting", "VMSnapshot "+w.home+"/later")
	w.patch(vm, `spec: {powerState: "Off"}`)
	awaitStatus(w, vm, "the stop", func(s api.VirtualMachineStatus) bool { return s.PowerState == "Off" })
	w.snapshot(vm, "later", "")
	w.awaitReverts(vm, 6, "later")
	check.Equal(t, w.status(vm).PowerState, "Off")
}

func TestASnapshotIsNeverTakenTwiceOrTakenFromAnother(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	snapshot := w.snapshot(vm, "a", "")
	id := w.saved(vm)[0].GetId()
	only := func(ids ...string) {
		t.Helper()
		var has []string
		for _, s := range w.saved(vm) {
			has = append(has, s.GetId())
		}
		check.Equal(t, has, ids)
	}

	// A copied manifest is another snapshot.
	copied := w.backUp(snapshot)
	copied.SetName("copy")
	copied.SetResourceVersion("")
	w.await(w.add(copied), "Ready")
	check.Equal(t, len(w.saved(vm)), 2)
	w.remove(copied)
	w.awaitGone(copied)
	only(id)

	snapshot = w.backUp(snapshot)
	w.restore(snapshot)
	w.await(snapshot, "Ready")
	only(id)

	// As after kubectl replace, and after a rebuild from Git.
	w.patch(snapshot, "metadata: {annotations: null}")
	w.settle(snapshot)
	w.await(snapshot, "Ready")
	snapshot = w.backUp(snapshot)
	snapshot.SetAnnotations(nil)
	snapshot.SetFinalizers(nil)
	w.restore(snapshot)
	w.await(snapshot, "Conflict", api.AnnotationReclaim)
	w.annotate(snapshot, api.AnnotationReclaim, "true")
	w.await(snapshot, "Ready")
	only(id)

	w.inject(failing("Get", driver.Errorf(driver.ErrUnavailable, "no route")))
	w.settle(snapshot)
	w.await(snapshot, "Unavailable")
	check.Equal(t, statusOf[api.VMSnapshotStatus](w, snapshot).Phase, "Ready")
	w.inject(nil)

	backup := w.backUp(snapshot)
	check.Must(w.hypervisor("p").DeleteSnapshot(w.ctx(), w.real(vm).Machine.GetOwner(), id))(t)
	w.await(snapshot, "Lost")
	w.restore(backup)
	w.await(backup, "Lost")
	only()
}

func TestVirtRigaudsSnapshotIsTakenOverWhenAccepted(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	w.real(vm, writing("old"))
	check.Must(w.hypervisor("p").CreateSnapshot(w.ctx(), w.real(vm).Machine.GetOwner(), &driverv1.SnapshotSpec{Id: "theirs", Name: "theirs"}))(t)
	w.real(vm, writing("new"))
	w.stop()
	var objects []client.Object
	for name, id := range map[string]string{"there": w.saved(vm)[0].GetNativeId(), "gone": "snapshot-9"} {
		obj := w.inherit(w.home, "VMSnapshot", name, "{vmRef: {name: web}, retentionPolicy: {maxAge: 720h}}", "{phase: Ready, snapshotID: "+id+"}")
		w.annotate(obj, api.AnnotationObserve, "true")
		objects = append(objects, obj)
	}
	w.start()
	w.awaitObserved(w.stock("there"), "take its snapshot over", "spec.retentionPolicy")
	w.accept(objects...)
	awaitStatus(w, w.stock("there"), "the takeover", func(s api.VMSnapshotStatus) bool { return s.CreationTime != nil })
	w.await(w.stock("there"), "Ready")
	w.await(w.stock("gone"), "Lost", "snapshot-9")
	check.Equal(t, len(w.saved(vm)), 1)
	w.annotate(vm, api.AnnotationRevert, "there/1")
	w.awaitReverts(vm, 1, "old")
}

func TestASnapshotCanOutliveItsVM(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web", "disks: [{name: data, sizeGiB: 2}]", "lifecycle: {preStop: {snapshot: {name: Last, description: bye}}, postStart: {snapshot: {name: up, includeMemory: true}}}")
	awaitStatus(w, vm, "the hook", func(s api.VirtualMachineStatus) bool {
		return meta.IsStatusConditionTrue(s.Conditions, api.ConditionPostStart)
	})
	w.stop()
	w.start()
	w.settle(vm)
	hooked := w.saved(vm)
	check.That(t, len(hooked) == 1 && hooked[0].GetConsistency() == driverv1.Consistency_CONSISTENCY_MEMORY, "the hook took %v", hooked)
	check.Contains(t, hooked[0].GetObject(), "web-up-")
	kept := w.snapshot(vm, "kept", "retentionPolicy: {deleteOnVMDelete: false}")
	w.real(vm, writing("last"))

	w.inject(failing("Clone", driver.Errorf(driver.ErrExhausted, "the disk is full")))
	w.remove(vm)
	w.await(kept, "Exhausted", "has not been put aside")
	w.await(vm, "Waiting", "is to outlive the VM")
	last := w.appeared("VMSnapshot", w.saved(vm)[2].GetObject())
	check.Equal(t, w.saved(vm)[2].GetDescription(), "bye")
	w.inject(nil)
	w.awaitGone(vm)
	w.await(kept, "Ready", "kept for clones")
	w.await(last, "Ready", "kept for clones")

	for data, snapshot := range map[string]client.Object{"kept": kept, "last": last} {
		_, made := w.cloned("from-"+data, "source: {snapshotRef: {name: "+snapshot.GetName()+"}}")
		check.That(t, w.real(made).Data == data && w.real(made).Machine.GetDisks()[1].GetSizeBytes() == 2<<30, "the clone is %+v", w.real(made))
		w.remove(made)
		w.awaitGone(made)
	}
	vm = w.running("web")
	w.annotate(vm, api.AnnotationRevert, "kept/1")
	w.await(vm, "Invalid", "an earlier VM")
	w.remove(vm)
	w.awaitGone(vm)

	w.remove(last)
	w.awaitGone(last)
	w.remove(w.stock("p"))
	w.await(w.stock("p"), "InUse", "VMSnapshot "+w.home+"/kept")
	w.remove(kept)
	w.awaitGone(w.stock("p"))
	check.Equal(t, len(w.vmsOn("p")), 0)
}
