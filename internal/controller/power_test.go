package controller_test

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver/memory"
	"github.com/drover-vm/drover/test/check"
)

func deaf(v *memory.VM)   { v.Deaf = true }
func killed(v *memory.VM) { v.Booted = nil }

func (w *world) awaitBoot(vm client.Object, bootID string) {
	w.Helper()
	awaitStatus(w, vm, bootID, func(s api.VirtualMachineStatus) bool { return s.BootID == bootID })
}

func TestTheThreePowerStates(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web", `powerState: "Off"`)
	check.Equal(t, w.real(vm).Starts, 0)
	check.Equal(t, w.status(vm).Phase, api.VirtualMachinePhaseStopped)

	for _, step := range []struct {
		spec, want api.PowerState
		deaf       bool
	}{{"On", "On", false}, {"OffGraceful", "Off", false}, {"On", "On", true}, {"Off", "Off", true}} {
		w.real(vm, func(v *memory.VM) { v.Deaf = step.deaf })
		w.patch(vm, `spec: {powerState: "`+string(step.spec)+`"}`)
		w.await(vm, "Ready")
		check.Equal(t, w.status(vm).PowerState, step.want)
		check.Equal(t, w.real(vm).Booted != nil, step.want == "On")
	}
	check.Equal(t, w.status(vm).IPs, nil)

	// Someone starts it at the hypervisor.
	w.real(vm, func(v *memory.VM) { v.Booted = v.Machine })
	check.Eventually(t, "the power to be put back", func() (bool, any) { return w.real(vm).Booted == nil, nil })
}

func TestAGuestGetsItsTimeToShutDownAndNoMore(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web", "lifecycle: {gracefulShutdownTimeout: 5m}")
	w.real(vm, deaf)
	w.patch(vm, "spec: {powerState: OffGraceful}")
	w.await(vm, "ShuttingDown")
	deadline := w.status(vm).ShutdownDeadline

	w.stop()
	w.pass(4 * time.Minute)
	w.take(&w.calls, "")
	w.start()
	w.awaitCalls("SetPower", 2)
	check.That(t, w.real(vm).Booted != nil, "power was cut early")
	check.Equal(t, w.status(vm).ShutdownDeadline, deadline)

	w.pass(time.Minute + time.Second)
	w.await(vm, "Ready")
	check.That(t, w.real(vm).Booted == nil && w.status(vm).ShutdownDeadline == nil, "power was not cut")
	w.awaitEvent(vm, "ShutdownTimedOut")
}

func TestAVMThatKeepsStoppingIsStartedEverMoreSlowly(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	// The VM comes back as it was, even with its class gone.
	w.remove(w.stock("c"))
	w.await(vm, "Waiting", "VMClass")
	w.real(vm, killed)
	w.awaitBoot(vm, "vm-1-boot-2")
	w.awaitEvent(vm, "PowerRestored")

	w.real(vm, killed)
	w.await(vm, "BackOff")
	w.pass(time.Second)
	w.awaitBoot(vm, "vm-1-boot-3")

	w.real(vm, func(v *memory.VM) { v.Paused = "the disk is full" })
	w.await(vm, "BackOff", "the disk is full")
	w.take(&w.calls, "")
	w.pass(time.Second)
	w.awaitCalls("Get", 2)
	check.Equal(t, w.real(vm).Paused, "the disk is full")
	w.pass(time.Second)
	w.await(vm, "Waiting")
	check.That(t, w.real(vm).Paused == "" && w.real(vm).Starts == 3, "the VM was not resumed in place")
}

func TestAChangeWaitsForOneRestart(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	w.patch(w.stock("c"), "spec: {memory: 2Gi}")
	awaitStatus(w, vm, "RestartRequired", func(s api.VirtualMachineStatus) bool {
		return meta.IsStatusConditionTrue(s.Conditions, api.ConditionRestartRequired)
	})
	w.patch(vm, "spec: {resources: {gpu: {count: 1, type: virtio, memory: 512}}}")
	w.await(vm, "Ready")
	got := w.status(vm)
	check.That(t, got.CurrentResources.GPU == nil && got.LastReconfigureTime == nil, "the status is %+v", got)
	check.Contains(t, meta.FindStatusCondition(got.Conditions, api.ConditionRestartRequired).Message, "spec.memory of VMClass c")
	check.Equal(t, *got.CurrentResources.MemoryMiB, 1024)

	w.annotate(vm, api.AnnotationRestart, got.BootID)
	w.awaitBoot(vm, "vm-1-boot-2")
	got = w.status(vm)
	check.Equal(t, *got.CurrentResources.MemoryMiB, 2048)
	check.Equal(t, got.CurrentResources.GPU, &api.GPUConfig{Count: 1, Type: "virtio", Memory: new(int64(512))})
	check.That(t, got.LastReconfigureTime != nil, "no time in %+v", got)
	check.Equal(t, meta.FindStatusCondition(got.Conditions, api.ConditionRestartRequired), nil)

	// A restore from a backup brings the annotation back, and no status.
	check.OK(t, w.api.Status().Patch(w.ctx(), vm, client.RawPatch("application/merge-patch+json", []byte(`{"status":null}`))))
	w.annotate(vm, "example.test/restored", "true")
	w.await(vm, "Ready")
	check.Equal(t, w.real(vm).Starts, 2)
}

func TestARefusedEditChangesNothingButTheVMCanStop(t *testing.T) {
	w := newWorld(t)
	w.create(w.home, "Provider", "q", "type: qemu")
	vm := w.running("web", "providerRef: {name: p}", "disks: [{name: data, sizeGiB: 2}]")
	before := w.real(vm).Machine
	for _, c := range []struct{ edit, undo, reason, path string }{
		{"providerRef: {name: q}", "providerRef: {name: p}", "ProviderChanged", "spec.providerRef"},
		{"imageRef: {name: other}", "imageRef: {name: i}", "ImageChanged", "spec.imageRef"},
		{"disks: [{name: data, sizeGiB: 1}]", "disks: [{name: data, sizeGiB: 2}]", "Unsupported", "spec.disks[0].sizeGiB: the disk has 2048 MiB"},
	} {
		w.patch(vm, `spec: {powerState: "Off", resources: {cpu: 9}, `+c.edit+"}")
		w.await(vm, c.reason, c.path)
		w.patch(vm, `spec: {powerState: "On"}`)
		w.await(vm, c.reason)
		check.That(t, w.real(vm).Booted == nil, "after %s the VM runs", c.edit)
		check.Equal(t, w.real(vm).Machine, before)
		w.patch(vm, "spec: {resources: null, "+c.undo+"}")
		w.await(vm, "Ready")
	}
	check.Equal(t, len(w.vmsOn("q")), 0)
}
