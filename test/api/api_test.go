// Package api_test holds the CRDs against a real API server, and against the API that they must be compatible with.
package api_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/crds"
	"github.com/drover-vm/drover/internal/manifest"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

var cluster *rest.Config

func TestMain(m *testing.M) {
	code, err := testenv.WithAPIServer(func(config *rest.Config) int {
		cluster = config
		return m.Run()
	})
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func dryRun(t *testing.T, dir string) {
	c := testenv.Client(t, cluster)
	paths := check.Must(filepath.Glob(filepath.Join(dir, "*.yaml")))(t)
	check.That(t, len(paths) > 0, "no manifests in %s", dir)
	for _, path := range paths {
		for _, obj := range check.Must(manifest.Parse(strings.NewReader(string(check.Must(os.ReadFile(path))(t)))))(t) {
			obj.SetNamespace("default")
			err := c.Create(t.Context(), obj, client.DryRunAll)
			check.That(t, err == nil, "%s: %v", path, err)
		}
	}
}

func TestOurExamplesPassAStrictDryRun(t *testing.T) { dryRun(t, host.Repo("examples")) }

func TestVirtRigaudsExamplesPassAStrictDryRun(t *testing.T) {
	dryRun(t, host.Shared(t, "data", "virtrigaud", "examples"))
}

func TestEveryFieldOfVirtRigaudIsServedAndNoStricter(t *testing.T) {
	var theirs apiextensionsv1.CustomResourceDefinitionList
	check.OK(t, json.Unmarshal(check.Must(os.ReadFile(host.Shared(t, "data", "virtrigaud", "crds.json")))(t), &theirs))
	ours := slices.DeleteFunc(check.Must(crds.All())(t), func(crd *apiextensionsv1.CustomResourceDefinition) bool {
		return crd.Spec.Group != theirs.Items[0].Spec.Group
	})
	check.Equal(t, len(ours), len(theirs.Items))
	for _, their := range theirs.Items {
		our := ours[slices.IndexFunc(ours, func(crd *apiextensionsv1.CustomResourceDefinition) bool { return crd.Name == their.Name })]
		their.Spec.Names.Categories = []string{"drover"}
		check.Equal(t, our.Spec.Names, their.Spec.Names)
		a, b := our.Spec.Versions[0], their.Spec.Versions[0]
		check.Equal(t, a.AdditionalPrinterColumns, b.AdditionalPrinterColumns)
		check.Equal(t, a.Subresources.Scale != nil, our.Spec.Names.Kind == "VMSet")
		// This one is in neither their reference nor their documented additions, and only their own manager writes it.
		delete(b.Schema.OpenAPIV3Schema.Properties["status"].Properties, "reportedCapabilities")
		compare(t, our.Spec.Names.Kind, a.Schema.OpenAPIV3Schema, b.Schema.OpenAPIV3Schema)
	}
}

func compare(t *testing.T, path string, ours, theirs *apiextensionsv1.JSONSchemaProps) {
	if ours.Type != theirs.Type {
		t.Errorf("%s has the type %q, want %q", path, ours.Type, theirs.Type)
		return
	}
	// An empty name is a reference to nothing.
	if theirs.Default != nil && string(theirs.Default.Raw) != `""` && (ours.Default == nil || string(ours.Default.Raw) != string(theirs.Default.Raw)) {
		t.Errorf("%s lacks the default %s", path, theirs.Default.Raw)
	}
	for _, name := range ours.Required {
		if !slices.Contains(theirs.Required, name) && !strings.HasSuffix(path, "tls.secretRef") {
			t.Errorf("%s.%s is required", path, name)
		}
	}
	for _, value := range theirs.Enum {
		same := func(v apiextensionsv1.JSON) bool {
			return strings.Trim(string(v.Raw), `"`) == strings.Trim(string(value.Raw), `"`)
		}
		if len(ours.Enum) > 0 && !slices.ContainsFunc(ours.Enum, same) {
			t.Errorf("%s refuses %s", path, value.Raw)
		}
	}
	for name, their := range theirs.Properties {
		our := ours.Properties[name]
		compare(t, path+"."+name, &our, &their)
	}
	if theirs.Items != nil {
		compare(t, path+"[]", ours.Items.Schema, theirs.Items.Schema)
	}
	if theirs.AdditionalProperties != nil {
		compare(t, path+"{}", ours.AdditionalProperties.Schema, theirs.AdditionalProperties.Schema)
	}
}

func TestEveryCRDFitsAClientSideApply(t *testing.T) {
	for _, crd := range check.Must(crds.All())(t) {
		size := len(check.Must(json.Marshal(crd))(t))
		check.That(t, size < apivalidation.TotalAnnotationSizeLimitB, "%s has %d bytes", crd.Name, size)
	}
}

func object(t *testing.T, kind, spec string) *unstructured.Unstructured {
	text := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {namespace: default, generateName: x}, spec: %s}", api.GroupVersion, kind, spec)
	obj := &unstructured.Unstructured{}
	check.OK(t, obj.UnmarshalJSON(check.Must(yaml.YAMLToJSON([]byte(text)))(t)))
	return obj
}

func TestValidation(t *testing.T) {
	c := testenv.Client(t, cluster)
	const class = "classRef: {name: c}, "
	for _, tc := range []struct{ kind, spec, refusal string }{
		{"Provider", "{type: qemu}", ""},
		{"Provider", "{type: kubevirt}", ""},
		{"Provider", `{type: vsphere, endpoint: "https://[2001:db8::1]/sdk"}`, ""},
		{"Provider", `{type: libvirt, endpoint: "qemu+ssh://u@h/system?socket=/s"}`, ""},
		{"Provider", `{type: libvirt, endpoint: "test:///default"}`, ""},
		{"Provider", "{type: vsphere}", "needs an endpoint"},
		{"Provider", "{type: qemu, allowedPaths: [relative]}", "allowedPaths"},
		{"VMClass", `{cpu: 1, memory: 1e9, securityProfile: {tpmVersion: "2.0"}}`, ""},
		{"VMClass", `{cpu: 1, memory: "1e1.5"}`, "spec.memory"},
		{"VMClass", `{cpu: 1, memory: "1e999999999"}`, "spec.memory"},
		{"VMClass", "{cpu: 1, memory: 1Gi, colour: red}", "unknown field"},
		{"VirtualMachine", "{classRef: {name: u1.small}}", ""},
		{"VirtualMachine", "{resources: {cpu: 1, memoryMiB: 256}}", ""},
		{"VirtualMachine", "{instancetype: {name: u1.small}}", ""},
		{"VirtualMachine", "{resources: {cpu: 1}}", "give classRef"},
		{"VirtualMachine", "{" + class + "instancetype: {name: i}}", "not both"},
		{"VirtualMachine", "{" + class + "providerRef: {name: p}, providerSelector: {}}", "not both"},
		{"VirtualMachine", "{" + class + "imageRef: {name: i}, importedDisk: {diskID: d}}", "not both"},
		{"VirtualMachine", "{" + class + "disks: [{name: a, sizeGiB: 1}, {name: a, sizeGiB: 2}]}", "name of its own"},
		{"VirtualMachine", "{" + class + "networks: [{name: a}, {name: a}]}", "name of its own"},
		{"VirtualMachine", "{" + class + "networks: [{name: a, prefix: 99999999999}]}", "prefix"},
		{"VirtualMachine", "{" + class + "lifecycle: {gracefulShutdownTimeout: 1d}}", "must be a duration"},
		{"VirtualMachine", "{" + class + "lifecycle: {gracefulShutdownTimeout: 99999999999h}}", "must be a duration"},
		{"VMNetworkAttachment", "{network: {}, security: {firewall: {rules: [{name: r, action: DROP, direction: in, ports: {start: 2, end: 1}}]}}}", "below start"},
		{"VMSnapshot", "{vmRef: {name: a}, schedule: {enabled: true}}", "needs cronSpec"},
		{"VMClone", "{source: {vmRef: {name: a}, imageRef: {name: i}}, target: {name: b}}", "exactly one"},
		{"VMMigration", "{source: {vmRef: {name: a}}, target: {name: b, providerRef: {name: p}}, storage: {type: s3}}", "needs the s3 section"},
		{"VMSet", "{selector: {}, template: {spec: {" + class + "}}, nodePool: {healthTimeout: 5s}}", "1m or more"},
		{"VMSet", "{selector: {}, template: {spec: {" + class + "}}, nodePool: {maxUnhealthy: half}}", "count or a percentage"},
		{"VMSet", "{selector: {}, template: {spec: {" + class + "}}, updateStrategy: {rollingUpdate: {maxSurge: 99999999999}}}", "count or a percentage"},
	} {
		t.Run(tc.kind+tc.spec, func(t *testing.T) {
			if err := c.Create(t.Context(), object(t, tc.kind, tc.spec), client.DryRunAll); tc.refusal == "" {
				check.OK(t, err)
			} else {
				check.Fails(t, err, tc.refusal)
			}
		})
	}
}

func TestImmutability(t *testing.T) {
	c := testenv.Client(t, cluster)
	for _, tc := range []struct{ kind, spec, edit string }{
		{"Provider", "{type: qemu}", `{"type": "libvirt"}`},
		{"VMSnapshot", "{vmRef: {name: a}}", `{"vmRef": {"name": "z"}}`},
		{"VMClone", "{source: {vmRef: {name: a}}, target: {name: b}}", `{"source": {"vmRef": {"name": "z"}}}`},
		{"VMClone", "{source: {vmRef: {name: a}}, target: {name: b}}", `{"target": {"name": "z"}}`},
		{"VMClone", "{source: {vmRef: {name: a}}, target: {name: b}}", `{"target": {"namespace": "z"}}`},
		{"VMMigration", "{source: {vmRef: {name: a}}, target: {name: b, providerRef: {name: p}}}", `{"source": {"vmRef": {"name": "z"}}}`},
		{"VMSet", "{selector: {}, template: {spec: {classRef: {name: c}}}}", `{"selector": {"matchLabels": {"a": "b"}}}`},
	} {
		obj := object(t, tc.kind, tc.spec)
		check.OK(t, c.Create(t.Context(), obj))
		check.Fails(t, c.Patch(t.Context(), obj, client.RawPatch(types.MergePatchType, []byte(`{"spec": `+tc.edit+"}"))), "cannot change")
	}
}

func TestATemplateKeepsItsLabels(t *testing.T) {
	set := object(t, "VMSet", "{selector: {}, template: {metadata: {labels: {a: b}}, spec: {classRef: {name: c}}}}")
	check.OK(t, testenv.Client(t, cluster).Create(t.Context(), set, client.DryRunAll))
	label, _, _ := unstructured.NestedString(set.Object, "spec", "template", "metadata", "labels", "a")
	check.Equal(t, label, "b")
}

func TestKubernetesKeepsHouse(t *testing.T) {
	c := testenv.Client(t, cluster)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "doomed"}}
	check.OK(t, c.Create(t.Context(), namespace))
	owner, dependent, other := object(t, "VMPlacementPolicy", "{}"), object(t, "VMPlacementPolicy", "{}"), object(t, "VMPlacementPolicy", "{}")
	other.SetNamespace(namespace.Name)
	check.OK(t, errors.Join(c.Create(t.Context(), owner), c.Create(t.Context(), other)))
	dependent.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())})
	check.OK(t, c.Create(t.Context(), dependent))

	check.OK(t, errors.Join(c.Delete(t.Context(), owner), c.Delete(t.Context(), namespace)))
	for _, obj := range []client.Object{dependent, other, namespace} {
		testenv.AwaitGone(t, c, obj)
	}
}
