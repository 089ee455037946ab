// Package manifest reads Kubernetes objects from YAML or JSON as people save it. It imports nothing else of Drover's.
package manifest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// MaxBytes bounds one file.
const MaxBytes = 16 << 20

// Text reads a file as UTF-8.
func Text(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	if err == nil && len(text) > MaxBytes {
		return nil, fmt.Errorf("it is longer than %d MiB; split it", MaxBytes>>20)
	}
	return text, err
}

// Document returns the objects in one.
func Document(text []byte) ([]*unstructured.Unstructured, error) { return appendDocument(nil, text) }

// Parse returns the objects in a stream of documents, with Lists opened and empty documents left out.
func Parse(r io.Reader) ([]*unstructured.Unstructured, error) {
	text, err := Text(r)
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		} else if err == nil {
			objects, err = appendDocument(objects, document)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
	}
}

func appendDocument(objects []*unstructured.Unstructured, document []byte) ([]*unstructured.Unstructured, error) {
	data, err := yaml.YAMLToJSONStrict(document)
	if err != nil {
		return nil, errors.New(strings.Join(strings.Fields(err.Error()), " "))
	}
	var value any
	if err := utiljson.Unmarshal(data, &value); err != nil || value == nil {
		return objects, err
	}
	return appendValue(objects, value)
}

func appendValue(objects []*unstructured.Unstructured, value any) ([]*unstructured.Unstructured, error) {
	fields, _ := value.(map[string]any)
	obj := &unstructured.Unstructured{Object: fields}
	switch {
	case obj.GetAPIVersion() == "" || obj.GetKind() == "":
		return nil, errors.New("it is not a Kubernetes object: it needs apiVersion and kind")
	case obj.IsList():
		for _, item := range fields["items"].([]any) {
			var err error
			if objects, err = appendValue(objects, item); err != nil {
				return nil, err
			}
		}
		return objects, nil
	case obj.GetName() == "":
		return nil, fmt.Errorf("the %s needs a metadata.name, in quotes if it looks like a number", obj.GetKind())
	}
	restoreWords(obj)
	return append(objects, obj), nil
}

// words lists the fields whose values YAML 1.1 takes for booleans when they have no quotes.
var words = []struct {
	kind, path string
	values     map[bool]string
}{
	{"VirtualMachine", "spec.powerState", map[bool]string{true: "On", false: "Off"}},
	{"VMSet", "spec.template.spec.powerState", map[bool]string{true: "On", false: "Off"}},
	{"VMImage", "spec.prepare.storage.libvirt.preallocation", map[bool]string{false: "off"}},
}

func restoreWords(obj *unstructured.Unstructured) {
	for _, w := range words {
		if obj.GetKind() != w.kind || obj.GroupVersionKind().Group != "infra.virtrigaud.io" {
			continue
		}
		path := strings.Split(w.path, ".")
		if value, found, _ := unstructured.NestedBool(obj.Object, path...); found && w.values[value] != "" {
			// The path has just been found, so this cannot fail.
			_ = unstructured.SetNestedField(obj.Object, w.values[value], path...)
		}
	}
}
