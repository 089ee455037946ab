// Package validate checks manifests against Drover's CRDs as an API server would, without one, and finds the line of
// each fault. Of Drover it imports only crds and manifest.
package validate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"github.com/drover-vm/drover/internal/crds"
	"github.com/drover-vm/drover/internal/manifest"
)

// Fault is one thing that is wrong.
type Fault struct {
	Line    int    `json:"line"`
	Message string `json:"message"`
}

// Result is about one file. Foreign counts the objects whose kinds are not Drover's.
type Result struct {
	Checked int     `json:"checked"`
	Foreign int     `json:"foreign"`
	Faults  []Fault `json:"faults,omitempty"`
}

// schemas has them by "apiVersion kind".
var schemas = sync.OnceValues(func() (map[string]*apiextensionsv1.JSONSchemaProps, error) {
	all, err := crds.All()
	found := map[string]*apiextensionsv1.JSONSchemaProps{}
	for _, crd := range all {
		for _, version := range crd.Spec.Versions {
			found[crd.Spec.Group+"/"+version.Name+" "+crd.Spec.Names.Kind] = version.Schema.OpenAPIV3Schema
		}
	}
	return found, err
})

var lineInError = regexp.MustCompile(`^yaml: line (\d+): `)

// File checks all documents up to the first that is no YAML.
func File(ctx context.Context, file io.Reader) (r Result, _ error) {
	text, readErr := manifest.Text(file)
	known, err := schemas()
	if err := cmp.Or(readErr, err); err != nil {
		return r, err
	}
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			slices.SortStableFunc(r.Faults, func(a, b Fault) int { return cmp.Compare(a.Line, b.Line) })
			return r, nil
		} else if err != nil {
			line, _ := strconv.Atoi(append(lineInError.FindStringSubmatch(err.Error()), "1", "1")[1])
			r.Faults = append(r.Faults, Fault{line, "it is no YAML: " + lineInError.ReplaceAllString(err.Error(), "")})
			return r, nil
		} else if err := r.document(ctx, document.Content[0], known); err != nil {
			return r, err
		}
	}
}

func (r *Result) document(ctx context.Context, root *yaml.Node, known map[string]*apiextensionsv1.JSONSchemaProps) error {
	if key := repeatedKey(root); key != nil {
		r.Faults = append(r.Faults, Fault{key.Line, fmt.Sprintf("the key %.100q is there twice", key.Value)})
		return nil
	}
	text, err := yaml.Marshal(root)
	if err != nil {
		return err
	}
	objects, err := manifest.Document(text)
	if err != nil {
		r.Faults = append(r.Faults, Fault{root.Line, err.Error()})
	}
	nodes := items(root)
	for i, obj := range objects {
		c := checker{Result: r, root: nodes[min(i, len(nodes)-1)]}
		kind := obj.GetAPIVersion() + " " + obj.GetKind()
		if schema := known[kind]; schema != nil {
			r.Checked++
			err = c.object(ctx, obj, schema)
		} else if near := nearest(kind, slices.Collect(maps.Keys(known)), 3); near != "" {
			c.add("kind", "there is no %.200s; did you mean %s?", kind, near)
		} else if group := obj.GroupVersionKind().Group; group == "infra.virtrigaud.io" || group == "drover.dev" {
			c.add("kind", "there is no %.200s", kind)
		} else {
			r.Foreign++
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type checker struct {
	*Result

	root *yaml.Node
}

func (c checker) add(path, format string, args ...any) {
	c.Faults = append(c.Faults, Fault{lineOf(c.root, path), fmt.Sprintf(format, args...)})
}

func (c checker) object(ctx context.Context, obj *unstructured.Unstructured, given *apiextensionsv1.JSONSchemaProps) error {
	var props apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(given, &props, nil); err != nil {
		return err
	}
	schema, schemaErr := structural.NewStructural(&props)
	validator, _, err := validation.NewSchemaValidator(&props)
	if err := cmp.Or(schemaErr, err); err != nil {
		return err
	}
	delete(obj.Object, "status")
	metadata, _, unknown, err := objectmeta.GetObjectMetaWithOptions(obj.Object, objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true})
	if err != nil {
		c.add("metadata", "metadata: %v", err)
		return nil
	}
	for _, path := range append(unknown, pruning.PruneWithOptions(obj.Object, schema, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})...) {
		c.add(path, "%.200s: there is no such field%s", path, suggestion(schema, path))
	}
	defaulting.PruneNonNullableNullsWithoutDefaults(obj.Object, schema)
	defaulting.Default(obj.Object, schema)
	errs := slices.Concat(validation.ValidateCustomResource(nil, obj.Object, validator), listtype.ValidateListSetsAndMaps(nil, schema, obj.Object),
		apivalidation.ValidateObjectMeta(metadata, metadata.Namespace != "", apivalidation.NameIsDNSSubdomain, field.NewPath("metadata")))
	if len(errs) == 0 {
		errs, _ = cel.NewValidator(schema, true, celconfig.PerCallLimit).Validate(ctx, nil, schema, obj.Object, nil, celconfig.RuntimeCELCostBudget)
	}
	for _, err := range errs {
		c.add(err.Field, "%.500s", strings.Replace(err.Error(), err.Field+" in body ", "it ", 1))
	}
	return nil
}

// suggestion names the field beside a path's last step that is most like it.
func suggestion(schema *structural.Structural, path string) string {
	all := steps(path)
	fields := []string{"name", "namespace", "labels", "annotations", "finalizers"}
	if len(all) != 2 || all[0] != "metadata" {
		for _, step := range all[:len(all)-1] {
			if child, known := schema.Properties[step]; known {
				schema = &child
			} else if schema.Items != nil {
				schema = schema.Items
			}
		}
		fields = slices.Collect(maps.Keys(schema.Properties))
	}
	if near := nearest(all[len(all)-1], fields, 2+len(all[len(all)-1])/4); near != "" {
		return "; did you mean " + near + "?"
	}
	return ""
}

// nearest is empty if none is within so many edits. Letter case counts for nothing.
func nearest(word string, among []string, most int) (best string) {
	for _, other := range slices.Sorted(slices.Values(among)) {
		if distance := levenshtein.ComputeDistance(strings.ToLower(fmt.Sprintf("%.200s", word)), strings.ToLower(other)); distance <= most {
			best, most = other, distance-1
		}
	}
	return best
}
