package controller_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const fromWeb = "source: {vmRef: {name: web}}"

// orderClone creates a VMClone with these lines of spec, and by default a target of its own name.
func (w *world) orderClone(name string, lines ...string) client.Object {
	w.Helper()
	if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "target:") }) {
		lines = append(lines, "target: {name: "+name+"}")
	}
	return w.create(w.home, "VMClone", name, strings.Join(lines, "\n"))
}

func (w *world) cloned(name string, lines ...string) (clone, vm client.Object) {
	w.Helper()
	clone = w.orderClone(name, lines...)
	w.await(clone, "Ready")
	return clone, w.appeared("VirtualMachine", name)
}

func (w *world) cloneStatus(clone client.Object) api.VMCloneStatus {
	w.Helper()
	return statusOf[api.VMCloneStatus](w, clone)
}

// awaitFailure also checks that the hypervisor is left with this many VMs.
func (w *world) awaitFailure(clone client.Object, vms int, reason string, parts ...string) {
	w.Helper()
	awaitStatus(w, clone, "its end", func(s api.VMCloneStatus) bool { return s.Phase == "Failed" && s.CompletionTime != nil })
	w.await(clone, reason, parts...)
	check.Equal(w, len(w.vmsOn("p")), vms)
}

func TestACloneHasItsSourcesDataAndItsOwnIdentity(t *testing.T) {
	w := newWorld(t)
	clone := w.orderClone("copy", fromWeb, "target: {name: copy, labels: {a: b}, annotations: {c: d}}")
	w.await(clone, "Waiting", "VirtualMachine "+w.home+"/web")
	w.hypervisor("p").Hold(true)
	source := w.running("web", "disks: [{name: data, sizeGiB: 3}]", "tags: [t]", "userData: {cloudInit: {inline: format-the-disk}}",
		"networks: [{name: lan, macAddress: '52:54:00:00:00:01', ipAddress: 192.0.2.9, ports: [{hostPort: 8080, guestPort: 80}]}]")
	got := awaitStatus(w, clone, "progress", func(s api.VMCloneStatus) bool { return s.Progress != nil })
	check.That(t, got.Phase == "Cloning" && got.TaskRef != "" && got.Progress.ETA != nil && got.Progress.CurrentDisk.TransferRate > 0, "the status is %+v", got)
	got.Progress.ETA, got.Progress.CurrentDisk.TransferRate = nil, 0
	check.Equal(t, got.Progress, &api.CloneProgress{
		TotalDisks: 2, OverallPercentage: 50, CurrentDisk: &api.DiskCloneProgress{Name: "boot disk", TotalBytes: 1 << 30, CompletedBytes: 1 << 29, Percentage: 50},
	})

	// The source's deletion waits its turn.
	had := w.real(source).Machine
	w.remove(source)
	w.await(source, "Waiting", "VMClone "+w.home+"/copy")
	w.stop()
	w.start()
	w.hypervisor("p").Hold(false)
	w.await(clone, "Ready")
	w.awaitGone(source)
	vm := w.appeared("VirtualMachine", "copy")
	got = w.cloneStatus(clone)
	check.That(t, got.StartTime != nil && got.CompletionTime != nil, "no times in %+v", got)
	check.Equal(t, got, api.VMCloneStatus{
		Phase: "Ready", Message: "the VM copy has been made", TargetRef: &api.LocalObjectReference{Name: "copy"}, TargetVMID: w.status(vm).ID,
		ActualCloneType: "FullClone", Progress: &api.CloneProgress{TotalDisks: 2, CompletedDisks: 2, OverallPercentage: 100},
		StartTime: got.StartTime, CompletionTime: got.CompletionTime, Conditions: got.Conditions, ObservedGeneration: 1,
	})
	made := w.real(vm)
	m, nic := made.Machine, made.Machine.GetNics()[0]
	check.That(t, made.Starts == 0 && m.GetDisks()[1].GetSizeBytes() == 3<<30 && m.GetTags()[0] == "t" && len(m.GetCloudInit().GetUserData()) == 0 &&
		nic.GetName() == "lan" && nic.GetMac() != had.GetNics()[0].GetMac() && nic.GetIp() == nil && nic.GetForwards() == nil, "the clone is %v", m)
	instance := func(m *driverv1.Machine) string { return strings.Fields(string(m.GetCloudInit().GetMetaData()))[1] }
	check.That(t, instance(m) != instance(had) && vm.GetLabels()["a"] == "b" && vm.GetAnnotations()["c"] == "d", "the clone is %v", vm)

	// It is done once, and its VM outlives it.
	backup := w.backUp(clone)
	w.remove(clone)
	w.awaitGone(clone)
	w.settle(vm)
	w.running("web")
	w.remove(vm)
	w.awaitGone(vm)
	w.restore(backup)
	w.await(backup, "Ready")
	check.Equal(t, len(w.vmsOn("p")), 1)
}

func TestEachSourceAndTypeOfClone(t *testing.T) {
	w := newWorld(t)
	source := w.running("web", "disks: [{name: then, sizeGiB: 1}]")
	w.snapshot(source, "a", "")
	w.snapshot(source, "b", "")
	w.patch(source, "spec: {disks: [{name: now, sizeGiB: 1}]}")
	w.await(source, "Ready")
	w.annotate(source, api.AnnotationRestart, w.status(source).BootID)
	w.awaitBoot(source, "vm-1-boot-2")
	w.real(source, writing("present"))
	for i, c := range []struct{ source, kind, actual, data, disk, power string }{
		{"vmRef: {name: web}", "LinkedClone", "LinkedClone", "present", "now", "Off"},
		{"vmRef: {name: web}", "InstantClone", "InstantClone", "present", "now", "On"},
		{"templateRef: {name: web}", "FullClone", "FullClone", "present", "now", "Off"},
		{"snapshotRef: {name: a}", "InstantClone", "LinkedClone", "a", "then", "On"},
		{"imageRef: {name: i}", "FullClone", "FullClone", "", "", "Off"},
		{"templateRef: {name: i}", "LinkedClone", "LinkedClone", "", "", "Off"},
	} {
		name := fmt.Sprint("c", i)
		clone, vm := w.cloned(name, "source: {"+c.source+"}", "options: {type: "+c.kind+"}", "target: {name: "+name+", classRef: {name: c}}")
		got, made := w.cloneStatus(clone), w.real(vm)
		disks := made.Machine.GetDisks()
		check.Equal(t, []string{string(got.ActualCloneType), made.Data, disks[len(disks)-1].GetName(), string(w.status(vm).PowerState)},
			[]string{c.actual, c.data, c.disk, c.power})
		check.Equal(t, meta.IsStatusConditionTrue(got.Conditions, api.ConditionHintsIgnored), c.kind != c.actual)
	}

	_, vm := w.cloned("all", fromWeb, "options: {includeSnapshots: true, powerOn: true}")
	b := w.appeared("VMSnapshot", "all-b")
	awaitStatus(w, b, "its parent", func(s api.VMSnapshotStatus) bool { return s.Parent != nil && s.Parent.Name == "all-a" })
	w.annotate(vm, api.AnnotationRevert, "all-a/1")
	w.awaitReverts(vm, 1, "a")
	check.Equal(t, len(w.saved(vm)), 2)
}

func TestACloneThatCannotBeIsRefused(t *testing.T) {
	w := newWorld(t)
	source, other := w.running("web", "disks: [{name: data, sizeGiB: 2}]"), w.running("db")
	w.real(other, writing("precious"))
	taken := w.orderClone("db", fromWeb)
	w.awaitFailure(taken, 2, "Conflict", "never overwritten")
	w.remove(taken)
	w.awaitGone(taken)
	check.Equal(t, w.real(other).Data, "precious")

	clone := w.orderClone("x", fromWeb, "target: {name: x, providerRef: {name: q}}")
	w.await(clone, "Waiting", "Provider", "/q")
	w.patch(clone, "spec: {target: {providerRef: {name: p}, disks: [{name: data, sizeGiB: 1}]}}")
	w.await(clone, "Invalid", "spec.target.disks[0].sizeGiB")
	check.Equal(t, len(w.vmsOn("p")), 2)
	w.await(w.orderClone("sizeless", "source: {imageRef: {name: i}}"), "Invalid", "spec.target.classRef")
	w.await(w.create(w.home, "VMImage", "web", "source: {builtin: tiny}"), "Ready")
	w.await(w.orderClone("which", "source: {templateRef: {name: web}}"), "Invalid", "both")

	// What only the driver can refuse leaves nothing, and is not tried again.
	w.inject(failing("Clone", driver.Errorf(driver.ErrUnsupported, "no such thing here")))
	w.awaitFailure(w.orderClone("z", fromWeb), 2, "Unsupported", "no such thing here")
	w.inject(nil)

	// No annotation on a VM gets it a copy.
	forged := w.vm(w.tenant, "x", "providerRef: {name: missing}")
	w.annotate(forged, "drover.dev/cloning", w.home+"/x")
	w.patch(forged, "spec: {providerRef: {name: p, namespace: "+w.home+"}}")
	w.await(forged, "Invalid", "no VMClone")
	check.Equal(t, w.real(source).Starts, 1)
}

func TestACloneCrossesNamespacesOnlyWhereAllowed(t *testing.T) {
	w := newWorld(t)
	source := w.running("web")
	w.real(source, writing("golden"))
	inward := w.create(w.tenant, "VMClone", "in", "{source: {templateRef: {name: web, namespace: "+w.home+"}}, target: {name: in}}")
	w.await(inward, "Forbidden", api.AnnotationAllowedNamespaces)
	w.annotate(source, api.AnnotationAllowedNamespaces, w.tenant)
	w.await(inward, "Ready")

	secret := w.add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: w.tenant, Name: "theirs"}, StringData: map[string]string{"userdata": "x"}})
	outward := w.orderClone("out", fromWeb, "target: {name: out, namespace: "+w.tenant+"}", "customization: {userData: {cloudInit: {secretRef: {name: theirs}}}}")
	w.await(outward, "Forbidden", "namespace "+w.tenant)
	w.annotate(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.tenant}}, api.AnnotationAllowedNamespaces, w.home)
	w.await(outward, "Forbidden", "Secret")
	w.annotate(secret, api.AnnotationAllowedNamespaces, w.home)
	w.await(outward, "Ready")
	for _, name := range []string{"in", "out"} {
		vm := &api.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: w.tenant, Name: name}}
		w.made = append(w.made, vm)
		check.Equal(t, w.real(vm).Data, "golden")
	}
}

func TestACloneEndsWithOneVMOrNone(t *testing.T) {
	w := newWorld(t)
	w.running("web")
	w.inject(losingReply("Clone"))
	w.cloned("once", fromWeb)
	check.Equal(t, len(w.vmsOn("p")), 2)

	midway := func(name string, lines ...string) (clone, vm client.Object) {
		clone = w.orderClone(name, append(lines, fromWeb)...)
		awaitStatus(w, clone, "progress", func(s api.VMCloneStatus) bool { return s.Progress != nil })
		return clone, w.appeared("VirtualMachine", name)
	}
	w.hypervisor("p").Hold(true)
	clone, vm := midway("called-off")
	w.remove(clone)
	w.awaitGone(clone)
	w.awaitGone(vm)

	clone, vm = midway("deleted")
	w.remove(vm)
	w.awaitFailure(clone, 2, "Failed", "was deleted")

	clone, _ = midway("slow", "options: {timeout: 1m, retryPolicy: {maxRetries: 0}}")
	w.pass(2 * time.Minute)
	w.awaitFailure(clone, 2, "Failed", "within 1m0s")

	// A backup from the middle of a clone must not cost the VM that has been in use since.
	clone, vm = midway("backed-up")
	backup := w.backUp(clone)
	w.hypervisor("p").Hold(false)
	w.await(clone, "Ready")
	w.restore(backup, w.backUp(vm))
	w.awaitFailure(backup, 3, "Failed", "does not run again")
	w.remove(backup)
	w.awaitGone(backup)
	w.settle(vm)
	w.await(vm, "Ready")
}

func TestACloneIsRetriedEverLater(t *testing.T) {
	w := newWorld(t)
	w.running("web")
	w.inject(failing("Clone", driver.Errorf(driver.ErrExhausted, "the disk is full")))
	clone := w.orderClone("copy", fromWeb, "options: {retryPolicy: {maxRetries: 2, retryDelay: 10m, backoffMultiplier: 3}}")
	for i, delay := range []time.Duration{10 * time.Minute, 30 * time.Minute} {
		got := awaitStatus(w, clone, "the pause", func(s api.VMCloneStatus) bool {
			return s.NextRetryTime != nil && s.TargetRef == nil && int(s.RetryCount) == i
		})
		check.Contains(t, got.Message, "the disk is full; it is tried again at")
		check.Equal(t, got.NextRetryTime.Unix(), w.clock.Now().Add(delay).Unix())
		w.skip(delay, clone)
	}
	w.awaitFailure(clone, 1, "Exhausted", "the disk is full")
	got := w.cloneStatus(clone)
	check.That(t, got.RetryCount == 2 && got.LastRetryTime.Unix() == w.clock.Now().Unix(), "the status is %+v", got)

	clone = w.orderClone("second", fromWeb)
	w.await(clone, "Exhausted", "tried again")
	w.inject(nil)
	w.skip(5*time.Minute, clone)
	w.await(clone, "Ready")
	w.appeared("VirtualMachine", "second")
}

func TestCustomizationFollowsItsSteps(t *testing.T) {
	w := newWorld(t)
	w.running("web")
	ran := func() string { return strings.Join(w.take(&w.commands, "step-"), "; ") }
	clone, vm := w.cloned("copy", fromWeb, `customization: {hostname: h, guestCommands: [{command: step-c, stage: first-boot},
  {command: step-b, arguments: [x]}, {command: step-a, stage: pre-customization}]}`)
	check.Equal(t, ran(), "sh -c step-a; step-b x")
	check.Equal(t, w.cloneStatus(clone).CustomizationStatus, &api.CustomizationStatus{
		Started: true, CompletedSteps: []string{"hostname", "guestCommands[2]", "guest setup", "guestCommands[1]"},
		Message: "the first-boot commands wait for the VM's start; keep this VMClone until then",
	})
	check.Equal(t, w.status(vm).PowerState, "Off")
	w.patch(vm, `spec: {powerState: "On"}`)
	awaitStatus(w, clone, "the first boot", func(s api.VMCloneStatus) bool { return s.CustomizationStatus.Completed })
	w.stop()
	w.start()
	w.settle(clone)
	check.Equal(t, ran(), "sh -c step-c")

	// A VMClone that only says that it has made the VM runs nothing in it.
	w.stop()
	forged := w.orderClone("forged", fromWeb, "target: {name: copy}", "customization: {guestCommands: [{command: step-forged, stage: first-boot}]}")
	w.patch(forged, fmt.Sprintf("metadata: {annotations: {%s: %s, %s: %s/forged/%s, %s: Ready, %s: 'true'}}",
		api.AnnotationID, vm.GetAnnotations()[api.AnnotationID], api.AnnotationObject, w.home, forged.GetUID(), memo.Finished, memo.FirstBootDue))
	w.start()
	got := awaitStatus(w, forged, "an outcome", func(s api.VMCloneStatus) bool { return s.CustomizationStatus != nil })
	check.Contains(t, got.CustomizationStatus.Message, "are not run")
	check.Equal(t, ran(), "")

	const once = "options: {powerOn: true, retryPolicy: {maxRetries: 0}}"
	clone = w.orderClone("bad", fromWeb, once, "customization: {guestCommands: [{command: fail}, {command: step-never}]}")
	w.awaitFailure(clone, 2, "Failed", "guestCommands[0]", "exited with 1")
	check.Equal(t, w.cloneStatus(clone).CustomizationStatus.FailedSteps, []string{"guestCommands[0]"})
	w.awaitFailure(w.orderClone("slow", fromWeb, once, "customization: {guestCommands: [{command: hang, timeout: 1ms}]}"), 2, "Failed", "did not end within 1ms")
	clone = w.orderClone("stuck", fromWeb, once, "customization: {guestCommands: [{command: hang}]}")
	awaitStatus(w, clone, "the step", func(s api.VMCloneStatus) bool {
		return s.Phase == "Customizing" && s.CustomizationStatus.CurrentStep == "guestCommands[0]"
	})
	w.remove(clone)
	w.awaitGone(clone)
	check.Equal(t, len(w.vmsOn("p")), 2)
	check.Equal(t, ran(), "")
}

func TestSysprepsPasswordsReachOnlyTheDriver(t *testing.T) {
	w := newWorld(t)
	w.running("web")
	clone := w.orderClone("win", fromWeb, `customization: {sysprep: {enabled: true, adminPassword: {value: hunter2},
  joinDomain: {domain: corp.test, username: joiner, password: {secretRef: {name: ad}}}}}`)
	w.await(clone, "Waiting", "Secret "+w.home+"/ad")
	w.secret("ad", map[string]string{"password": "hunter3\r\n"})
	w.await(clone, "Ready")
	vm := w.appeared("VirtualMachine", "win")
	sent := w.real(vm).ClonedWith.GetSysprep()
	check.Equal(t, []string{sent.GetAdminPassword(), sent.GetJoin().GetPassword()}, []string{"hunter2", "hunter3"})
	seen := fmt.Sprintf("%+v %+v %v %v", w.cloneStatus(clone), w.cloneStatus(clone).CustomizationStatus, vm, w.real(vm).Machine)
	check.That(t, !strings.Contains(seen, "hunter"), "a password is in %s", seen)
}

func TestAnEditedSnapshotGivesItsCloneNoSecret(t *testing.T) {
	w := newWorld(t)
	snapshot := w.snapshot(w.running("web"), "a", "")
	w.secret("theirs", map[string]string{"metadata": "token: precious"})
	shape := w.backUp(snapshot).GetAnnotations()["drover.dev/vm-shape"]
	w.annotate(snapshot, "drover.dev/vm-shape", `{"metaData": {"cloudInit": {"secretRef": {"name": "theirs"}}}, `+shape[1:])
	w.settle(snapshot)
	_, vm := w.cloned("copy", "source: {snapshotRef: {name: a}}")
	var made api.VirtualMachine
	check.OK(t, w.api.Get(w.ctx(), client.ObjectKeyFromObject(vm), &made))
	check.Equal(t, made.Spec.MetaData, nil)
}
