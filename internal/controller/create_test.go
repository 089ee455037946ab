package controller_test

import (
	"bytes"
	"encoding/base64"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/test/check"
)

func TestCreateTakesTwoWritesAndARestartNone(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web", "resources: {cpu: 3}")
	got := w.status(vm)
	check.That(t, meta.IsStatusConditionTrue(got.Conditions, api.ConditionGuestReady), "no GuestReady in %v", got.Conditions)
	check.That(t, got.Provider[driver.DetailSystemUUID] != "", "no UUID in %v", got.Provider)
	got.Conditions, got.Provider = nil, nil
	check.Equal(t, got, api.VirtualMachineStatus{
		ID: "vm-1", HostedBy: w.home + "/p", ConsoleURL: "memory://vm-1", BootID: "vm-1-boot-1", PowerState: "On", Phase: "Running", Message: "the VM is on", ObservedGeneration: 1,
		Placement: &api.PlacementStatus{Host: "memory"}, IPs: []string{"192.0.2.15"}, Charged: &api.Charge{CPU: 3, MemoryMiB: 1024, DisksMiB: map[string]int64{"boot": 1024}}, CurrentResources: &api.VirtualMachineResources{CPU: new(int32(3)), MemoryMiB: new(int64(1024))},
	})
	check.Equal(t, vm.GetFinalizers(), []string{api.FinalizerVirtualMachine})
	check.Equal(t, vm.GetGeneration(), 1)
	w.awaitEvent(vm, "Created")
	awaitStatus(w, w.stock("c"), "the class's count", func(s api.VMClassStatus) bool { return s.UsedByVMs == 1 })
	awaitStatus(w, w.stock("p"), "the Provider's count", func(s api.ProviderStatus) bool { return s.ConnectedVMs == 1 })
	check.Equal(t, w.take(&w.writes, "virtualmachines"), []string{"PATCH virtualmachines/web", "PUT virtualmachines/web/status"})

	w.stop()
	w.take(&w.calls, "")
	w.start()
	w.awaitPasses(vm, 3)
	check.Equal(t, w.take(&w.writes, ""), nil)
	check.Equal(t, w.real(vm).Starts, 1)
}

func TestAVMNamesWhatItWaitsFor(t *testing.T) {
	w := emptyWorld(t)
	vm := w.vm(w.home, "web", "providerRef: {name: p}",
		"userData: {cloudInit: {secretRef: {name: user}}}", "metaData: {cloudInit: {secretRef: {name: meta}}}")
	w.await(vm, "Waiting", "Provider "+w.home+"/p")
	w.create(w.home, "Provider", "p", "type: qemu")
	w.await(vm, "Waiting", "VMClass "+w.home+"/c", "VMImage "+w.home+"/i", "Secret "+w.home+"/user", "Secret "+w.home+"/meta")
	check.Equal(t, w.status(vm).Phase, api.VirtualMachinePhasePending)
	check.Equal(t, vm.GetFinalizers(), nil)
	w.create(w.home, "VMImage", "i", "source: {builtin: tiny}")
	w.create(w.home, "VMClass", "c", "{cpu: 1, memory: 1Gi}")
	w.secret("meta", map[string]string{"anything": "local-hostname: other"})
	user := w.secret("user", map[string]string{"a": "1", "b": "2"})
	w.await(vm, "Invalid", "spec.userData.cloudInit.secretRef", "give it the key userdata")
	check.Equal(t, len(w.vmsOn("p")), 0)

	w.patch(user, `stringData: {user-data: "#!/bin/sh"}`)
	w.await(vm, "Ready")
	seed := w.real(vm).Machine.GetCloudInit()
	check.Equal(t, string(seed.GetUserData()), "#!/bin/sh")
	check.Contains(t, string(seed.GetMetaData()), "local-hostname: other")
}

func TestALostReplyEndsWithOneVM(t *testing.T) {
	w := newWorld(t)
	w.inject(losingReply("Apply"))
	vm := w.running("web")
	w.awaitEvent(vm, "Unavailable")
	check.Equal(t, len(w.vmsOn("p")), 1)
	check.Equal(t, w.real(vm).Starts, 1)
}

func TestAFailedCreateIsRetried(t *testing.T) {
	w := newWorld(t)
	w.inject(failing("Apply", driver.Errorf(driver.ErrExhausted, "the port is taken")))
	vm := w.vm(w.home, "web")
	w.await(vm, "Exhausted", "the port is taken")
	check.Equal(t, w.status(vm).Phase, api.VirtualMachinePhaseFailed)
	w.inject(nil)
	w.await(vm, "Ready")
}

func TestRefusedFieldsStopAVMAndHintsDoNot(t *testing.T) {
	w := newWorld(t)
	class := w.stock("c")
	verdict := func(valid bool) api.ValidationResult {
		status := awaitStatus(w, class, "the verdict", func(s api.VMClassStatus) bool {
			return s.ObservedGeneration == class.GetGeneration() && s.ValidationResults["p"].Valid == valid
		})
		check.Equal(t, len(status.SupportedProviders) == 1, valid)
		check.That(t, status.ValidationResults["p"].LastValidated != nil, "no time in %+v", status)
		return status.ValidationResults["p"]
	}
	w.patch(class, "spec: {memory: -1Gi}")
	w.await(class, "Invalid", "spec.memory")
	check.Contains(t, verdict(false).Message, "spec.memory")
	vm := w.vm(w.home, "web")
	w.await(vm, "Invalid", "spec.memory of VMClass c")
	check.Equal(t, len(w.vmsOn("p")), 0)

	w.patch(class, "spec: {memory: 1Gi, performanceProfile: {latencySensitivity: high}}")
	check.Contains(t, strings.Join(verdict(true).Warnings, ""), "spec.performanceProfile.latencySensitivity: ")
	w.await(vm, "Ready")
	hints := meta.FindStatusCondition(w.status(vm).Conditions, api.ConditionHintsIgnored)
	check.That(t, hints != nil, "no HintsIgnored")
	check.Contains(t, hints.Message, "spec.performanceProfile.latencySensitivity of VMClass c")
}

func TestAnyNameWorks(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"0", "a.b", strings.Repeat("n", 253)} {
		w.awaitEvent(w.running(name), "Created")
	}
	w.await(w.vm(w.tenant, "0"), "Ready")
	check.Equal(t, len(w.vmsOn("p")), 4)
}

func TestAVMGoesToAProviderThatItsSpecAllows(t *testing.T) {
	w := newWorld(t)
	hostOf := func(vm client.Object) string {
		w.await(vm, "Ready")
		return vm.GetAnnotations()[api.AnnotationProvider]
	}
	q := w.create(w.home, "Provider", "q", "type: qemu")
	check.Equal(t, hostOf(w.vm(w.home, "any")), w.home+"/p")
	check.Equal(t, hostOf(w.vm(w.home, "named", "providerRef: {name: q}")), w.home+"/q")

	selective := w.vm(w.home, "selective", "providerSelector: {matchLabels: {zone: b}}")
	w.await(selective, "Waiting", "zone=b")
	w.patch(q, "metadata: {labels: {zone: b}}")
	check.Equal(t, hostOf(selective), w.home+"/q")

	w.await(w.create(w.tenant, "Provider", "own", "type: libvirt"), "Ready")
	check.Equal(t, hostOf(w.vm(w.tenant, "any")), w.tenant+"/own")
}

func TestANamespaceIsAWall(t *testing.T) {
	w := newWorld(t)
	w.await(w.create(w.tenant, "Provider", "local", "type: qemu"), "Unsupported", "must be in the namespace "+w.home)

	w.patch(w.stock("p"), "spec: {allowedNamespaces: {matchLabels: {team: a}}}")
	awaitStatus(w, w.stock("p"), "the edit", func(s api.ProviderStatus) bool { return s.ObservedGeneration == 2 })
	vm := w.vm(w.tenant, "web", "providerRef: {name: p, namespace: "+w.home+"}")
	w.await(vm, "Forbidden", "allowedNamespaces: {matchLabels: {kubernetes.io/metadata.name: "+w.tenant+"}}")
	w.patch(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.tenant}}, "metadata: {labels: {team: a}}")
	w.await(vm, "Ready")
	check.Equal(t, w.real(vm).Machine.GetHostAccess(), false)

	private := w.create(w.tenant, "VMClass", "private", "{cpu: 1, memory: 1Gi}")
	borrower := w.create(w.home, "VirtualMachine", "borrower", "{imageRef: {name: i}, classRef: {name: private, namespace: "+w.tenant+"}}")
	w.await(borrower, "Forbidden", api.AnnotationAllowedNamespaces+": "+w.home)
	w.annotate(private, api.AnnotationAllowedNamespaces, "other, "+w.home)
	w.await(borrower, "Ready")
	check.Equal(t, w.real(borrower).Machine.GetHostAccess(), true)

	w.await(w.create(w.tenant, "VirtualMachine", "near", "{imageRef: {name: i}, classRef: {name: private}}"), "Waiting", "add `namespace: "+w.home+"`")

	// A grant that is withdrawn does not trap the VM.
	w.patch(w.stock("p"), "spec: {allowedNamespaces: {matchLabels: {team: b}}}")
	w.await(vm, "Forbidden")
	w.remove(vm)
	w.awaitGone(vm)
	check.Equal(t, len(w.vmsOn("p")), 1)
}

func TestEachVMHasItsOwnLastingLogin(t *testing.T) {
	w := newWorld(t)
	const config = `{"ignition": {"version": "3.4.0"}}`
	w.secret("config", map[string]string{"config.ign": config, "other": ""})
	a, b := w.running("a", "userData: {ignition: {secretRef: {name: config}}}"), w.running("b")
	first := w.real(a).Machine
	check.Contains(t, string(first.GetIgnition()), base64.StdEncoding.EncodeToString([]byte(config)))
	check.That(t, !bytes.Equal(first.GetCloudInit().GetVendorData(), w.real(b).Machine.GetCloudInit().GetVendorData()), "two VMs have one key")

	w.stop()
	w.start()
	w.patch(a, "spec: {tags: [new]}")
	w.await(a, "Ready")
	check.Equal(t, w.real(a).Machine.GetCloudInit(), first.GetCloudInit())
}

func TestAnInstallerNeedsADiskAndItsDisc(t *testing.T) {
	w := newWorld(t)
	vm := w.create(w.home, "VirtualMachine", "new", "{classRef: {name: c}, cdroms: [{name: setup, imageRef: {name: windows}}]}")
	w.await(vm, "Waiting", "VMImage "+w.home+"/windows")
	disc := w.create(w.home, "VMImage", "windows", "{source: {builtin: tiny}, distribution: {family: windows}}")
	w.await(vm, "Invalid", "spec.bootDisk.sizeGiB")
	w.patch(vm, "spec: {bootDisk: {sizeGiB: 64}}")
	w.await(vm, "Ready")
	m := w.real(vm).Machine
	check.That(t, m.GetDisks()[0].GetImageId() == "" && m.GetCdroms()[0].GetImageId() != "", "the Machine is %v", m)

	// The installed system keeps its devices when the disc is gone.
	w.remove(disc)
	w.patch(vm, "spec: {cdroms: [{name: setup}]}")
	w.await(vm, "Ready")
	m = w.real(vm).Machine
	check.That(t, m.GetWindows() && m.GetCdroms()[0].GetImageId() == "", "the Machine is %v", m)
}
