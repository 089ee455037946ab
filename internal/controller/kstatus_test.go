package controller_test

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/crds"
	"github.com/drover-vm/drover/test/check"
)

// verdict is Flux's and Helm's.
func (w *world) verdict(obj client.Object) kstatus.Status {
	w.Helper()
	check.OK(w, w.api.Get(w.ctx(), client.ObjectKeyFromObject(obj), obj))
	return check.Must(kstatus.Compute(obj.(*unstructured.Unstructured)))(w).Status
}

func TestKstatusJudgesEveryKind(t *testing.T) {
	w := emptyWorld(t)
	const vm = "{classRef: {name: x}, imageRef: {name: x}}"
	specs := [][2]string{
		{"Provider", "type: qemu"},
		{"VMClass", "{cpu: 1, memory: 1Gi}"},
		{"VMImage", "source: {builtin: tiny}"},
		{"VMNetworkAttachment", "network: {type: nat}"},
		{"IPPool", "subnets: [{cidr: 192.0.2.0/24}]"},
		{"VMPlacementPolicy", "{}"},
		{"DiskClaim", ""},
		{"VirtualMachine", "{providerRef: {name: x}, classRef: {name: x}, imageRef: {name: x}, disks: [{name: d, sizeGiB: 1, claimRef: {name: x}}]}"},
		{"VMSet", "{selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: " + vm + "}}"},
		{"VMSnapshot", "vmRef: {name: x}"},
		{"VMClone", "{source: {imageRef: {name: x}}, target: {name: copy, classRef: {name: x}}}"},
		{"VMMigration", "{source: {vmRef: {name: x}}, target: {name: moved, providerRef: {name: other}}}"},
		{"MigrationPlan", "{from: x, to: {name: other}, waves: [], vms: []}"},
	}
	// These have no node here. TestSandboxesInACluster sees them become current.
	sandboxes := [][2]string{
		{"Sandbox", "podTemplate: {spec: {containers: [{name: a, image: tiny}]}}"},
		{"SandboxClaim", "warmPoolRef: {name: x}"},
		{"SandboxWarmPool", "sandboxTemplateRef: {name: x}"},
	}
	for _, crd := range check.Must(crds.All())(t) {
		_, hasStatus := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["status"]
		covered := slices.ContainsFunc(slices.Concat(specs, sandboxes), func(s [2]string) bool { return s[0] == crd.Spec.Names.Kind })
		check.That(t, covered || !hasStatus || crd.Spec.Group == "deckhouse.io", "%s is not tried", crd.Name)
	}
	await := func(obj client.Object, want kstatus.Status) {
		check.Eventually(t, string(want), func() (bool, any) { return w.verdict(obj) == want, obj })
	}

	w.create(w.home, "Provider", "other", "{type: qemu, allHosts: {taints: [{key: a, effect: PreferNoSchedule}]}}")
	// What no controller has seen is not healthy.
	w.stop()
	var objects []client.Object
	for _, s := range slices.Concat(specs, sandboxes) {
		objects = append(objects, w.create(w.home, s[0], "x", s[1]))
		check.Equal(t, s[0]+" "+w.verdict(objects[len(objects)-1]).String(), s[0]+" InProgress")
	}
	w.start()
	for _, obj := range objects[:len(specs)] {
		await(obj, kstatus.CurrentStatus)
	}
	waiting := w.create(w.home, "VirtualMachine", "waiting", "{classRef: {name: none}, imageRef: {name: x}}")
	w.await(waiting, "Waiting")
	check.Equal(t, w.verdict(waiting), kstatus.InProgressStatus)
	await(w.create(w.tenant, "Provider", "refused", "type: qemu"), kstatus.FailedStatus)
	for _, name := range []string{"copy", "x-0", "moved"} {
		w.made = append(w.made, &api.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: w.home, Name: name}})
	}
}
