package controller_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func (w *world) operator() memory.Operator {
	return memory.Operator{Driver: w.hypervisor("p")}
}

// awaitObserved waits until the condition Observed has every part in its message.
func (w *world) awaitObserved(obj client.Object, parts ...string) {
	w.Helper()
	var message string
	awaitStatus(w, obj, fmt.Sprint("Observed", parts), func(s anyStatus) bool {
		if c := meta.FindStatusCondition(s.Conditions, api.ConditionObserved); c != nil {
			message = c.Message
		}
		return message != "" && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(message, part) })
	})
}

func (w *world) accept(objects ...client.Object) {
	w.Helper()
	for _, obj := range objects {
		w.patch(obj, fmt.Sprintf("metadata: {annotations: {%q: null}}", api.AnnotationObserve))
	}
}

func TestAProvidersAnnotationsAdoptItsVMs(t *testing.T) {
	w := emptyWorld(t)
	operator := w.operator()
	db := operator.Add("Prod <DB>", &driverv1.Machine{
		Cpus: 4, MemoryMib: 3000, Platform: &driverv1.Platform{Uefi: true, Tpm: "2.0"},
		Disks: []*driverv1.Volume{{SizeBytes: 21 << 29}, {SizeBytes: 5 << 30, Allocation: driverv1.Allocation_ALLOCATION_RESERVED}},
		Nics:  []*driverv1.Nic{{Mac: "00:50:56:00:00:02", Model: "e1000", Network: &driverv1.Network{Existing: "lan"}}},
	})
	ids := []string{db, operator.Create("prod-web"), operator.Create("test"), operator.Add("prod-pxe", &driverv1.Machine{Cpus: 1, MemoryMib: 256})}
	operator.SetPower(db, true)
	hardware := func() (all []string) {
		for _, id := range ids {
			all = append(all, operator.Hardware(id))
		}
		return all
	}
	before := hardware()

	p := w.create(w.home, "Provider", "p", "type: libvirt")
	w.patch(p, fmt.Sprintf(`metadata: {annotations: {%s: "true", %s: '{"namePatern": "^prod"}'}}`, api.AnnotationAdoptVMs, api.AnnotationAdoptFilter))
	awaitStatus(w, p, "the complaint", func(s api.ProviderStatus) bool {
		return s.Adoption != nil && strings.Contains(s.Adoption.Message, "namePatern")
	})
	w.annotate(p, api.AnnotationAdoptFilter, `{"namePattern": "(?i)^prod"}`)
	got := awaitStatus(w, p, "the count", func(s api.ProviderStatus) bool { return s.Adoption.AdoptedVMs == 2 }).Adoption
	check.That(t, got.DiscoveredVMs == 3 && got.FailedAdoptions == 1 && got.LastDiscoveryTime != nil && strings.Contains(got.Message, "no disk"), "the status is %+v", got)
	vms := []client.Object{w.appeared("VirtualMachine", "prod-db"), w.appeared("VirtualMachine", "prod-web")}
	var networks api.VMNetworkAttachmentList
	check.OK(t, w.api.List(w.ctx(), &networks, client.InNamespace(w.home)))
	for _, network := range networks.Items {
		w.await(w.appeared("VMNetworkAttachment", network.Name), "Ready")
	}
	for i, vm := range vms {
		w.await(vm, "Ready")
		got := w.status(vm)
		check.That(t, got.ID == ids[i] && len(got.Conditions) == 2 && vm.GetLabels()[api.LabelAdopted] == "true", "the status is %+v", got)
	}
	check.Equal(t, hardware(), before)
	check.Equal(t, w.real(vms[0]).Machine.GetDisks()[0].GetSizeBytes(), 21<<29)

	// From here on its spec counts, but the VM outlives its object, and is not adopted again.
	w.patch(vms[1], "spec: {resources: {cpu: 2}}")
	w.await(vms[1], "Ready")
	check.Equal(t, w.real(vms[1]).Machine.GetCpus(), 2)
	w.remove(vms[0])
	w.awaitGone(vms[0])
	awaitStatus(w, p, "the count", func(s api.ProviderStatus) bool { return s.Adoption.AdoptedVMs == 1 && s.Adoption.DiscoveredVMs == 2 })
	check.Equal(t, operator.Hardware(db), before[0])
}

func TestAnObjectAdoptsOnlyTheVMThatItMeans(t *testing.T) {
	w := newWorld(t)
	operator := w.operator()
	id := operator.Create("Old One")
	operator.SetPower(id, true)
	before := operator.Hardware(id)
	adopting := func(namespace, name, id string) client.Object {
		vm := &unstructured.Unstructured{Object: w.parse(fmt.Sprintf(`{metadata: {namespace: %s, name: %s, annotations: {%s: %s}},
			spec: {providerRef: {name: p, namespace: %s}, resources: {cpu: 2, memoryMiB: 256}, powerState: "Off"}}`, namespace, name, api.AnnotationAdoptID, id, w.home))}
		vm.SetGroupVersionKind(api.GroupVersion.WithKind("VirtualMachine"))
		return w.add(vm)
	}
	w.await(adopting(w.tenant, "old-one", id), "Forbidden")
	// An ID that another Provider has given is no title to this one's VM.
	w.await(w.create(w.tenant, "Provider", "own", "type: libvirt"), "Ready")
	forger := w.vm(w.tenant, "forger", "providerRef: {name: own}")
	w.await(forger, "Ready")
	check.Equal(t, w.status(forger).ID, id)
	w.patch(forger, fmt.Sprintf("{metadata: {annotations: {%s: null, %s: %s, %s: Old One}}, spec: {providerRef: {name: p, namespace: %s}}}",
		api.AnnotationProvider, api.AnnotationAdoptID, id, api.AnnotationAdoptName, w.home))
	w.await(forger, "Forbidden")
	w.annotate(forger, api.AnnotationForceDelete, "true")
	w.await(adopting(w.home, "ghost", "vm-99"), "Lost")
	vm := adopting(w.home, "mine", id)
	w.await(vm, "Conflict", "Old One", api.AnnotationAdoptName)
	check.Equal(t, len(w.vmsOn("p")), 0)

	// A crash between the claim and the mark loses nothing. A manifest that is out of date changes nothing.
	w.inject(failing("Adopt", driver.Errorf(driver.ErrUnavailable, "timed out")))
	w.annotate(vm, api.AnnotationAdoptName, "Old One")
	w.await(vm, "Unavailable")
	w.stop()
	w.inject(nil)
	w.start()
	w.awaitObserved(vm, "spec.resources.cpu (from 1 to 2)", "spec.powerState")
	check.Equal(t, operator.Hardware(id), before)
	w.accept(vm)
	w.await(vm, "Ready", "off")
	check.Equal(t, w.real(vm).Machine.GetCpus(), 2)

	// An object that has lost its annotations may never have been accepted. A user's own wish to observe lasts.
	w.patch(vm, "{metadata: {finalizers: null, annotations: null}, spec: {resources: {cpu: 3}}}")
	w.await(vm, "Conflict")
	w.annotate(vm, api.AnnotationReclaim, "true")
	w.awaitObserved(vm, "from 2 to 3")
	w.annotate(vm, api.AnnotationObserve, "true")
	w.patch(vm, "spec: {resources: {cpu: 2}}")
	w.awaitObserved(vm, "change nothing")
	// Only one that is accepted can be cleared away.
	w.accept(vm)
}

// inherit makes an object as VirtRigaud would leave it.
func (w *world) inherit(namespace, kind, name, spec, status string) client.Object {
	w.Helper()
	obj := w.create(namespace, kind, name, spec)
	if kind == "VirtualMachine" {
		w.patch(obj, "metadata: {finalizers: ["+api.FinalizerVirtualMachine+"]}")
	}
	patch := check.Must(yaml.YAMLToJSON([]byte("status: " + status)))(w)
	check.OK(w, w.api.Status().Patch(w.ctx(), obj, client.RawPatch(types.MergePatchType, patch)))
	return obj
}

func TestWhatVirtRigaudLeftIsObservedUntilItIsAccepted(t *testing.T) {
	w := emptyWorld(t)
	w.stop()
	operator := w.operator()
	ids := map[string]string{}
	for _, name := range []string{"web", "twin", "idle"} {
		ids[name] = operator.Create(name)
		operator.SetPower(ids[name], true)
	}
	before := operator.Hardware(ids["web"])
	p := w.inherit(w.home, "Provider", "p", `{type: libvirt, runtime: {image: "ghcr.io/projectbeskar/virtrigaud/provider-libvirt:v0.3.6"}}`, "{healthy: true}")
	w.annotate(p, api.AnnotationAdoptVMs, "true")
	class := w.inherit(w.home, "VMClass", "c", "{cpu: 1, memory: 256Mi, diskDefaults: {size: 2Gi}, performanceProfile: {cpuHotAddEnabled: true}}", "{}")
	image := w.inherit(w.home, "VMImage", "i", "source: {builtin: tiny}", "{ready: true}")
	network := w.inherit(w.home, "VMNetworkAttachment", "lan", "{network: {libvirt: {networkName: lan}}, security: {firewall: {enabled: true, defaultPolicy: DROP}}}", "{}")
	clone := w.inherit(w.home, "VMClone", "done", "{source: {vmRef: {name: web}}, target: {name: twin}}", "{phase: Ready}")
	vm := func(namespace, name, id, more string) client.Object {
		spec := fmt.Sprintf("{providerRef: {name: p, namespace: %[1]s}, classRef: {name: c, namespace: %[1]s}, imageRef: {name: i, namespace: %[1]s}, %s}", w.home, more)
		return w.inherit(namespace, "VirtualMachine", name, spec, fmt.Sprintf("{id: %q}", id))
	}
	web := vm(w.home, "web", ids["web"], "tags: [a], networks: [{name: lan, networkRef: {name: lan}}], disks: [{name: data, sizeGiB: 1}], userData: {cloudInit: {inline: x}}")
	twins := []client.Object{vm(w.home, "twin", ids["twin"], ""), vm(w.tenant, "twin", ids["twin"], "")}
	recycled, unborn := vm(w.home, "gone", ids["idle"], ""), vm(w.home, "unborn", "", "")
	w.start()

	w.await(web, "Ready", "only observed")
	w.awaitObserved(web, "spec.tags", "spec.disks[0] (to be added)", "spec.diskDefaults.size of VMClass c (from 1024Mi to 2048Mi)",
		"cpuHotAddEnabled of VMClass c", "spec.security of VMNetworkAttachment lan")
	for _, twin := range twins {
		w.await(twin, "Conflict", "claims the VM")
	}
	w.await(recycled, "Conflict", `named "idle"`)
	w.await(unborn, "Observed")
	for _, obj := range []client.Object{p, class, image, network, clone} {
		w.awaitObserved(obj, "drover adopt --accept")
	}
	check.Equal(t, statusOf[api.VMCloneStatus](w, clone).Phase, "Ready")
	fresh := w.vm(w.home, "fresh")
	w.await(fresh, "Observed", "vmclass/c")
	for _, method := range []string{"Apply", "SetPower", "SetPolicy", "Delete", "PrepareImage"} {
		w.mu.Lock()
		called := slices.Contains(w.calls, method)
		w.mu.Unlock()
		check.That(t, !called, "%s was called", method)
	}
	check.Equal(t, operator.Hardware(ids["web"]), before)
	check.Equal(t, len(w.vmsOn("p")), 1)

	// A deletion destroys nothing that has not been accepted.
	w.remove(twins[1])
	w.awaitGone(twins[1])
	w.annotate(twins[0], "example.test/look", "again")
	w.await(twins[0], "Ready")
	w.remove(twins[0])
	w.await(twins[0], "Observed", "not destroyed")
	w.accept(twins[0])
	w.awaitGone(twins[0])
	check.Equal(t, operator.Hardware(ids["twin"]), "")

	w.accept(class, network, web)
	awaitStatus(w, web, "the end of the observation", func(s api.VirtualMachineStatus) bool {
		return meta.IsStatusConditionTrue(s.Conditions, api.ConditionRestartRequired) && meta.FindStatusCondition(s.Conditions, api.ConditionObserved) == nil
	})
	got := w.real(web)
	check.That(t, got.Starts == 1 && len(got.Machine.GetDisks()) == 2 && got.Machine.GetNics()[0].GetMac() == "00:50:56:00:00:01" && got.Machine.GetCloudInit() == nil,
		"the VM is %v", got.Machine)
	check.Contains(t, meta.FindStatusCondition(w.status(web).Conditions, api.ConditionHintsIgnored).Message, "spec.userData")

	// What has been accepted stays so.
	w.stop()
	w.start()
	w.accept(image)
	w.await(fresh, "Ready")
}

func TestVirtRigaudsObjectFromABackupMakesNoSecondVM(t *testing.T) {
	w := newWorld(t)
	id := w.operator().Create("web")
	restored := func(name string) client.Object {
		vm := &unstructured.Unstructured{Object: w.parse(fmt.Sprintf(`{metadata: {namespace: %s, name: %s, finalizers: [%s]},
			spec: {providerRef: {name: p}, classRef: {name: c}, imageRef: {name: i}}}`, w.home, name, api.FinalizerVirtualMachine))}
		vm.SetGroupVersionKind(api.GroupVersion.WithKind("VirtualMachine"))
		w.await(w.add(vm), "Observed")
		return vm
	}
	web, unborn := restored("web"), restored("unborn")
	check.OK(t, w.api.Status().Patch(w.ctx(), web, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status": {"id": %q}}`, id))))
	w.awaitObserved(web, "spec.powerState")
	check.Equal(t, w.operator().Leftovers(), []string{"web"})
	w.accept(web, unborn)
	w.await(unborn, "Ready")
}
