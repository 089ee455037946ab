package controller_test

import (
	"context"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	"github.com/drover-vm/drover/test/check"
)

func TestAVMThatIsGoneIsLost(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	w.real(vm, func(v *memory.VM) { v.Lost = "its disk is gone" })
	w.await(vm, "Lost", "its disk is gone")
	check.That(t, w.real(vm).Booted != nil, "a VM that may hold the last copy of its disk was stopped")
	w.real(vm, func(v *memory.VM) { v.Lost = "" })
	w.await(vm, "Ready")

	check.OK(t, w.hypervisor("p").Delete(w.ctx(), w.real(vm).Machine.GetOwner()))
	w.await(vm, "Lost", "not made again blank")
	w.patch(vm, "spec: {resources: {cpu: 2}}")
	w.await(vm, "Lost")
	got := w.status(vm)
	check.That(t, got.Phase == "Failed" && got.ID == "vm-1" && got.IPs == nil && len(w.vmsOn("p")) == 0, "the status is %+v", got)
}

func TestAFailedLookupIsNotAnAbsentVM(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	w.inject(failing("Get", driver.Errorf(driver.ErrUnavailable, "timed out")))
	w.patch(vm, "spec: {resources: {cpu: 2}}")
	w.await(vm, "Unavailable", "timed out")
	check.Equal(t, w.status(vm).Phase, api.VirtualMachinePhaseUnknown)
	w.inject(nil)
	w.await(vm, "Ready")
	check.Equal(t, w.status(vm).BootID, "vm-1-boot-1")
}

func TestAnObjectWithoutItsIDMakesNoSecondVM(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web", "deletionPolicy: Orphan")
	id := vm.GetAnnotations()[api.AnnotationID]
	w.remove(vm)
	w.awaitGone(vm)

	// The Provider that would be chosen first is not the one that has the VM.
	w.await(w.create(w.home, "Provider", "a", "type: qemu"), "Ready")
	again := w.vm(w.home, "web", `powerState: "Off"`)
	w.await(again, "Conflict", id, "drover adopt --reclaim web")
	check.That(t, w.real(again).Booted != nil && len(w.vmsOn("a")) == 0, "the conflict changed a hypervisor")
	w.annotate(again, api.AnnotationReclaim, "true")
	w.await(again, "Ready")
	check.That(t, again.GetAnnotations()[api.AnnotationID] == id && again.GetAnnotations()[api.AnnotationReclaim] == "", "the annotations are %v", again.GetAnnotations())
	check.That(t, w.real(again).Booted == nil && w.status(again).ID == "vm-1", "the VM was not taken over")

	// As after `kubectl replace`. Deleting an object that cannot show the ID leaves the VM.
	w.patch(again, "metadata: {annotations: null}")
	w.await(again, "Conflict", id)
	w.remove(again)
	w.awaitGone(again)
	check.Equal(t, len(w.vmsOn("p")), 1)
}

func TestARestoredObjectFindsItsVMOrIsLost(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web", "deletionPolicy: Orphan")
	backup := vm.DeepCopyObject().(client.Object)
	backup.SetResourceVersion("")
	restore := func(meanwhile func()) {
		w.remove(vm)
		w.awaitGone(vm)
		meanwhile()
		vm = w.add(backup.DeepCopyObject().(client.Object))
	}
	restore(func() {})
	w.await(vm, "Ready")
	check.Equal(t, w.status(vm).BootID, "vm-1-boot-1")

	restore(func() { check.OK(t, w.hypervisor("p").Delete(w.ctx(), w.real(vm).Machine.GetOwner())) })
	w.await(vm, "Lost", api.AnnotationObject)
	check.Equal(t, len(w.vmsOn("p")), 0)
	w.patch(vm, "metadata: {annotations: {"+api.AnnotationObject+": null}}")
	w.await(vm, "Ready")
}

func TestNoVMIsMadeWhileAProviderThatMayHaveItCannotBeAsked(t *testing.T) {
	w := newWorld(t)
	w.await(w.create(w.home, "Provider", "q", "type: qemu"), "Ready")
	w.await(w.create(w.home, "Provider", "a", "type: firecracker"), "Unsupported")
	var lookups atomic.Int32
	// The first lookup, on p, fails. A pass that went on to q would make the VM there.
	w.inject(func(ctx context.Context, method string, call func(context.Context) error) error {
		if method == "Get" && lookups.Add(1) == 1 {
			return driver.Errorf(driver.ErrUnavailable, "timed out")
		}
		return call(ctx)
	})
	vm := w.running("web")
	check.Equal(t, vm.GetAnnotations()[api.AnnotationProvider], w.home+"/p")
	check.Equal(t, len(w.vmsOn("q")), 0)
}

func TestACopiedManifestIsAnotherVM(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	duplicate := vm.DeepCopyObject().(client.Object)
	duplicate.SetName("copy")
	duplicate.SetResourceVersion("")
	w.await(w.add(duplicate), "Ready")
	a, b := w.real(vm).Machine, w.real(duplicate).Machine
	check.That(t, a.GetDisks()[0].GetId() != b.GetDisks()[0].GetId() && a.GetNics()[0].GetMac() != b.GetNics()[0].GetMac(), "%v shares with %v", a, b)
	w.remove(duplicate)
	w.awaitGone(duplicate)
	w.real(vm)
}

func TestAnObjectGoesOnlyAfterItsVM(t *testing.T) {
	w := newWorld(t)
	patient, forced := w.running("patient"), w.running("forced")
	w.inject(failing("Delete", driver.Errorf(driver.ErrUnavailable, "no route")))
	w.remove(w.stock("p"))
	w.await(w.stock("p"), "InUse", "2 VMs")
	w.await(w.vm(w.home, "late"), "Waiting")
	for _, vm := range []client.Object{patient, forced} {
		w.remove(vm)
		w.await(vm, "Unavailable", "no route", api.AnnotationForceDelete)
		check.Equal(t, w.status(vm).Phase, api.VirtualMachinePhaseDeleting)
	}
	w.annotate(forced, api.AnnotationForceDelete, "true")
	w.awaitGone(forced)
	w.inject(nil)
	w.awaitGone(patient)
	w.awaitGone(w.stock("p"))
	check.Equal(t, len(w.vmsOn("p")), 1)
	w.real(forced)
}
