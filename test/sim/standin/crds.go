package standin

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	clonev1 "kubevirt.io/api/clone/v1beta1"
	kv "kubevirt.io/api/core/v1"
	exportv1 "kubevirt.io/api/export/v1"
	snapshotv1 "kubevirt.io/api/snapshot/v1beta1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// kinds are those of KubeVirt and CDI that the stand-in acts on.
func kinds() []client.Object {
	return []client.Object{
		&kv.VirtualMachine{}, &kv.VirtualMachineInstance{}, &cdi.DataVolume{}, &snapshotv1.VirtualMachineSnapshot{}, &snapshotv1.VirtualMachineRestore{},
		&clonev1.VirtualMachineClone{}, &exportv1.VirtualMachineExport{}, &kv.VirtualMachineInstanceMigration{},
	}
}

func (k *KubeVirt) install(dir string) error {
	var lists []*metav1.PartialObjectMetadataList
	for _, obj := range append(kinds(), &cdi.CDIConfig{}) {
		kind, _ := k.Client.GroupVersionKindFor(obj)
		plural, root := strings.ToLower(kind.Kind)+"s", schemaOf(reflect.TypeOf(obj))
		root.Properties["metadata"] = apiextensionsv1.JSONSchemaProps{Type: "object"}
		crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: plural + "." + kind.Group}, Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: kind.Group, Scope: apiextensionsv1.NamespaceScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind.Kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{Name: kind.Version, Served: true, Storage: true, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &root}}},
		}}
		if kind.Kind == "CDIConfig" {
			crd.Spec.Scope = apiextensionsv1.ClusterScoped
		} else if kind.Kind != "VirtualMachineInstance" {
			crd.Spec.Versions[0].Subresources = &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}}
		}
		if text, err := os.ReadFile(filepath.Join(dir, kind.Group+"_"+plural+".yaml")); err == nil && dir != "" {
			*crd = apiextensionsv1.CustomResourceDefinition{}
			if err := yaml.Unmarshal(text, crd); err != nil {
				return err
			}
		}
		if err := k.Client.Create(k.ctx, crd); err != nil {
			return err
		}
		lists = append(lists, &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind + "List"}})
	}
	return wait.PollUntilContextTimeout(k.ctx, 50*time.Millisecond, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		for len(lists) > 0 && k.Client.List(ctx, lists[0]) == nil {
			lists = lists[1:]
		}
		return len(lists) == 0, nil
	})
}

// schemaOf knows every field and its type, and no rule.
func schemaOf(t reflect.Type) apiextensionsv1.JSONSchemaProps {
	s := apiextensionsv1.JSONSchemaProps{}
	switch kind := t.Kind().String(); {
	case t.Kind() == reflect.Pointer:
		return schemaOf(t.Elem())
	case t.Implements(reflect.TypeFor[json.Marshaler]()), t == reflect.TypeFor[[]byte]():
		s.XPreserveUnknownFields, s.Nullable = new(true), true
	case t.Kind() == reflect.Slice:
		s.Type, s.Nullable, s.Items = "array", true, &apiextensionsv1.JSONSchemaPropsOrArray{Schema: new(schemaOf(t.Elem()))}
	case t.Kind() == reflect.Map:
		s.Type, s.AdditionalProperties = "object", &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: new(schemaOf(t.Elem()))}
	case t.Kind() == reflect.Struct:
		s.Type, s.Properties = "object", map[string]apiextensionsv1.JSONSchemaProps{}
		for field := range t.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name == "" && field.Anonymous {
				maps.Copy(s.Properties, schemaOf(field.Type).Properties)
			} else if name != "" && name != "-" {
				s.Properties[name] = schemaOf(field.Type)
			}
		}
	case strings.Contains(kind, "int"):
		s.Type = "integer"
	default:
		s.Type = map[string]string{"string": "string", "bool": "boolean", "float64": "number"}[kind]
	}
	return s
}
