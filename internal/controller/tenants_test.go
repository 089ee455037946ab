package controller_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/crds"
	"github.com/drover-vm/drover/test/check"
)

// crossings returns the fields of all specs that can name another namespace, such as "VMClone spec.target.namespace".
func crossings(t *testing.T) (found []string) {
	var walk func(path string, s *apiextensionsv1.JSONSchemaProps)
	walk = func(path string, s *apiextensionsv1.JSONSchemaProps) {
		if s.Items != nil {
			walk(path+"[]", s.Items.Schema)
		} else if s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
			walk(path+"{}", s.AdditionalProperties.Schema)
		}
		for name, child := range s.Properties {
			if strings.Contains(strings.ToLower(name), "namespace") {
				found = append(found, path+"."+name)
			} else {
				walk(path+"."+name, &child)
			}
		}
	}
	for _, crd := range check.Must(crds.All())(t) {
		walk(crd.Spec.Names.Kind+" spec", new(crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]))
	}
	return slices.Sorted(slices.Values(found))
}

// attempts has, for each field that is tried, a spec that reaches for the namespace THEIRS. HOME is open to all.
func attempts() map[string]string {
	const class, image, source = "classRef: {name: c, namespace: HOME}, ", "imageRef: {name: i, namespace: HOME}, ", "source: {imageRef: {name: i, namespace: HOME}}, "
	const theirs = "{name: theirs, namespace: THEIRS}"
	all := map[string]string{
		"Provider spec.credentialSecretRef.namespace":         "type: libvirt, endpoint: 'qemu+tcp://host.example.test/system', credentialSecretRef: " + theirs,
		"MigrationPlan spec.to.namespace":                     "from: own, to: " + theirs + ", vms: [{name: a, id: a}], waves: [{name: a, vms: [a]}]",
		"VMClone spec.source.imageRef.namespace":              "source: {imageRef: " + theirs + "}, target: {name: NAME, " + class + "}",
		"VMClone spec.source.templateRef.namespace":           "source: {templateRef: " + theirs + "}, target: {name: NAME, " + class + "}",
		"VMClone spec.target.namespace":                       source + "target: {name: NAME, namespace: THEIRS, " + class + "}",
		"VMClone spec.target.classRef.namespace":              source + "target: {name: NAME, classRef: " + theirs + "}",
		"VMClone spec.target.providerRef.namespace":           source + "target: {name: NAME, " + class + "providerRef: " + theirs + "}",
		"VMClone spec.target.networks[].networkRef.namespace": source + "target: {name: NAME, " + class + "networks: [{name: a, networkRef: " + theirs + "}]}",
	}
	const mine, next = "source: {vmRef: {name: mine}, powerOffBeforeMigration: true}, target: {name: NAME, ", "providerRef: {name: next, namespace: HOME}"
	for path, spec := range map[string]string{
		"target.namespace":                          "namespace: THEIRS, " + next + "}",
		"target.providerRef.namespace":              "providerRef: " + theirs + "}",
		"target.networks[].networkRef.namespace":    next + ", networks: [{name: a, networkRef: " + theirs + "}]}",
		"storage.s3.credentialsSecretRef.namespace": next + "}, storage: {type: s3, s3: {bucket: bucket, credentialsSecretRef: " + theirs + "}}",
	} {
		all["VMMigration spec."+path] = mine + spec
	}
	for path, spec := range map[string]string{
		"classRef":              image + "classRef: " + theirs,
		"imageRef":              class + "imageRef: " + theirs,
		"providerRef":           class + image + "providerRef: " + theirs,
		"cdroms[].imageRef":     class + image + "cdroms: [{name: a, imageRef: " + theirs + "}]",
		"networks[].networkRef": class + image + "networks: [{name: a, networkRef: " + theirs + "}]",
	} {
		all["VirtualMachine spec."+path+".namespace"] = spec
		all["VMSet spec.template.spec."+path+".namespace"] = "selector: {matchLabels: {a: NAME}}, template: {metadata: {labels: {a: NAME}}, spec: {" + spec + "}}"
	}
	const term = "topologyKey: kubernetes.io/hostname, labelSelector: {}, namespaces: [THEIRS]"
	for _, rule := range []string{"affinity.vmAffinity", "antiAffinity.vmAntiAffinity"} {
		outer, inner, _ := strings.Cut(rule, ".")
		all["VMPlacementPolicy spec."+rule+".requiredDuringScheduling[].namespaces"] = fmt.Sprintf("%s: {%s: {requiredDuringScheduling: [{%s}]}}", outer, inner, term)
		all["VMPlacementPolicy spec."+rule+".preferredDuringScheduling[].vmAffinityTerm.namespaces"] = fmt.Sprintf(
			"%s: {%s: {preferredDuringScheduling: [{weight: 1, vmAffinityTerm: {%s}}]}}", outer, inner, term)
	}
	return all
}

// untried has the starts or ends of the other fields, each with the reason why it lets nobody through.
var untried = map[string]string{
	"Provider spec.allowedNamespaces":                                 "it grants, and takes nothing",
	"Provider spec.hostDevices[].namespaces":                          "it grants, and takes nothing",
	"Provider spec.kubevirt.namespace":                                "outside the home namespace it is in the cluster of the tenant's own kubeconfig",
	"Provider spec.runtime.affinity.":                                 "Kubernetes gives any Pod the same",
	"VMImage spec.source.dataVolume.namespace":                        "the driver holds it: TestATenantReachesNeitherTheClustersURLsNorItsVolumes",
	"VMMigration spec.source.providerRef.namespace":                   "it must be the one that the VM is on: TestPreflightChangesNothing",
	"VMSet spec.template.metadata.namespace":                          "a member is in its set's namespace: below",
	"VMSet spec.volumeClaimTemplates[].metadata.namespace":            "a disk is in its set's namespace: below",
	"VMSet spec.volumeClaimTemplates[].spec.dataSourceRef.namespace":  "a source is refused: below",
	"Sandbox spec.volumeClaimTemplates[].spec.dataSourceRef.":         "a source is refused: TestSandboxesInACluster",
	"SandboxClaim spec.volumeClaimTemplates[].spec.dataSourceRef.":    "it becomes a Sandbox's",
	"SandboxTemplate spec.volumeClaimTemplates[].spec.dataSourceRef.": "it becomes a Sandbox's",
	"SandboxTemplate spec.networkPolicy.ingress[].":                   "it grants, and takes nothing",
	"SandboxTemplate spec.networkPolicy.egress[].":                    "the other sandbox must grant it too: TestASandboxReachesOnlyWhatItsRulesAllow",
	"Scheduling[].namespaceSelector":                                  "it matches only namespaces that allow it: TestAffinityRules",
	"Scheduling[].vmAffinityTerm.namespaceSelector":                   "it matches only namespaces that allow it: TestAffinityRules",
}

func TestNoReferenceCrossesANamespaceUnasked(t *testing.T) {
	w, specs := newWorld(t), attempts()
	// A refused Provider is kept apart, or it would be what refuses the VMs beside it.
	theirs, apart := w.tenant+"-theirs", w.tenant+"-apart"
	for _, name := range []string{theirs, apart} {
		check.OK(t, w.api.Create(w.ctx(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	w.add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: theirs, Name: "theirs"}})
	w.await(w.create(theirs, "Provider", "theirs", "{type: libvirt, endpoint: 'qemu+tcp://host.example.test/system'}"), "Ready")
	w.create(theirs, "VMClass", "theirs", "{cpu: 1, memory: 1Gi}")
	w.await(w.create(theirs, "VMImage", "theirs", "source: {builtin: tiny}"), "Ready")
	w.create(theirs, "VMNetworkAttachment", "theirs", "{network: {type: nat}}")

	w.await(w.create(w.home, "Provider", "next", "{type: qemu, allHosts: {taints: [{key: a, effect: PreferNoSchedule}]}}"), "Ready")
	w.await(w.vm(w.tenant, "mine"), "Ready")
	w.await(w.create(apart, "Provider", "own", "{type: libvirt, endpoint: 'qemu+tcp://host.example.test/system'}"), "Ready")
	made := map[string]client.Object{}
	for i, field := range crossings(t) {
		kind, _, _ := strings.Cut(field, " ")
		name := fmt.Sprint("attempt-", i, "x")
		spec := strings.NewReplacer("HOME", w.home, "THEIRS", theirs, "NAME", name).Replace("{" + specs[field] + "}")
		if _, tried := specs[field]; tried {
			if made[field] = w.create(map[bool]string{false: w.tenant, true: apart}[kind == "Provider" || kind == "MigrationPlan"], kind, name, spec); kind == "VMPlacementPolicy" {
				made[field] = w.vm(w.tenant, name, "placementRef: {name: "+name+"}")
			}
		} else if !slices.ContainsFunc(slices.Collect(maps.Keys(untried)), func(part string) bool { return strings.HasPrefix(field, part) || strings.HasSuffix(field, part) }) {
			t.Errorf("%s can name another namespace; add it to attempts", field)
		}
	}
	check.Equal(t, len(made), len(specs))
	for field, obj := range made {
		awaitStatus(w, obj, "the refusal of "+field, func(s anyStatus) bool {
			text := fmt.Sprint(s.Conditions)
			return meta.IsStatusConditionFalse(s.Conditions, api.ConditionReady) && strings.Contains(text, theirs) &&
				(strings.Contains(text, api.AnnotationAllowedNamespaces) || strings.Contains(text, "allowedNamespaces"))
		})
	}
	check.Equal(t, len(w.vmsOn("p"))+len(w.vmsOn("next"))+len(w.vmsOn("theirs")), 1)

	set := w.create(w.tenant, "VMSet", "s", fmt.Sprintf(`{selector: {matchLabels: {a: s}}, persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete},
template: {metadata: {namespace: %[1]s, labels: {a: s}}, spec: {classRef: {name: c, namespace: %[2]s}, imageRef: {name: i, namespace: %[2]s}}},
volumeClaimTemplates: [{metadata: {name: d, namespace: %[1]s}, spec: {resources: {requests: {storage: 1Gi}}}}]}`, theirs, w.home))
	w.await(set, "Ready")
	m := w.real(&api.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: w.tenant, Name: "s-0"}}).Machine
	check.Equal(t, m.GetDisks()[1].GetClaim().GetNamespace(), w.tenant)
	w.await(w.create(w.tenant, "VMSet", "sourced", fmt.Sprintf(`{selector: {matchLabels: {a: t}},
template: {metadata: {labels: {a: t}}, spec: {classRef: {name: c, namespace: %[2]s}, imageRef: {name: i, namespace: %[2]s}}},
volumeClaimTemplates: [{metadata: {name: d}, spec: {dataSourceRef: {kind: DiskClaim, name: theirs, namespace: %[1]s}, resources: {requests: {storage: 1Gi}}}}]}`,
		theirs, w.home)), "Unsupported", "dataSourceRef")
}

func TestParallelCreatesStayWithinAQuota(t *testing.T) {
	const asked, fit = 12, 3
	for name, limit := range map[corev1.ResourceName]string{api.QuotaVMs: "3", api.QuotaCPU: "3", api.QuotaMemory: "3500Mi", api.QuotaDisk: "31Gi"} {
		t.Run(strings.TrimPrefix(string(name), "drover.dev/"), func(t *testing.T) {
			w := newWorld(t)
			quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: w.tenant, Name: "q"}}
			quota.Spec.Hard = corev1.ResourceList{name: resource.MustParse(limit)}
			w.add(quota)
			awaitObject(w, quota, w.tenant, "q", func(q *corev1.ResourceQuota) bool { return len(q.Status.Hard) == 1 })
			w.stop()
			for i := range asked {
				w.vm(w.tenant, fmt.Sprint("vm-", i), "bootDisk: {sizeGiB: 10}")
			}
			w.start()
			settled := func(want int) (ready []api.VirtualMachine) {
				check.Eventually(t, "every verdict", func() (bool, any) {
					var vms api.VirtualMachineList
					check.OK(t, w.api.List(w.ctx(), &vms, client.InNamespace(w.tenant)))
					check.That(t, len(w.vmsOn("p")) <= want, "the hypervisor has %d VMs", len(w.vmsOn("p")))
					by := map[string][]api.VirtualMachine{}
					for _, vm := range vms.Items {
						if c := meta.FindStatusCondition(vm.Status.Conditions, api.ConditionReady); c != nil && vm.DeletionTimestamp.IsZero() {
							by[c.Reason] = append(by[c.Reason], vm)
						}
					}
					ready = by["Ready"]
					return len(ready) == want && len(ready)+len(by[api.ReasonQuotaExceeded]) == len(vms.Items), vms.Items
				})
				return ready
			}
			ready := settled(fit)
			check.Equal(t, *ready[0].Status.Charged, api.Charge{CPU: 1, MemoryMiB: 1024, DisksMiB: map[string]int64{"boot": 10240}})
			used := resource.MustParse(map[corev1.ResourceName]string{api.QuotaVMs: "3", api.QuotaCPU: "3", api.QuotaMemory: "3Gi", api.QuotaDisk: "30Gi"}[name])
			awaitObject(w, quota, w.tenant, "q", func(q *corev1.ResourceQuota) bool { return used.Equal(q.Status.Used[name]) })

			// Room that comes free is taken, and growing needs room too.
			w.remove(&ready[0])
			w.awaitGone(&ready[0])
			if ready = settled(fit); name != api.QuotaVMs {
				vm := w.made[slices.IndexFunc(w.made, func(obj client.Object) bool { return obj.GetName() == ready[0].Name })]
				w.patch(vm, "spec: {resources: {cpu: 2, memoryMiB: 2048}, bootDisk: {sizeGiB: 20}}")
				w.await(vm, api.ReasonQuotaExceeded, string(name))
				check.Equal(t, w.real(vm).Machine.GetCpus(), 1)
			}
			w.remove(quota)
			check.Eventually(t, "the rest", func() (bool, any) { return len(w.vmsOn("p")) == asked-1, len(w.vmsOn("p")) })
		})
	}
}
