package validate

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// steps splits a path such as spec.disks[0].name.
func steps(path string) []string {
	if all := strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune(".[]", r) }); len(all) > 0 {
		return all
	}
	return []string{path}
}

// child returns the node that names a step, and its value.
func child(node *yaml.Node, step string) (key, value *yaml.Node) {
	if i, err := strconv.Atoi(step); node.Kind == yaml.SequenceNode && err == nil && i >= 0 && i < len(node.Content) {
		return node.Content[i], node.Content[i]
	}
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		if node.Content[i].Value == step {
			return node.Content[i], node.Content[i+1]
		}
	}
	return nil, nil
}

// lineOf follows a path as far as it is there.
func lineOf(node *yaml.Node, path string) int {
	line := node.Line
	for _, step := range steps(path) {
		key, value := child(node, step)
		if key == nil {
			break
		}
		line, node = key.Line, value
	}
	return line
}

// items opens Lists, as manifest does.
func items(node *yaml.Node) (all []*yaml.Node) {
	_, list := child(node, "items")
	if list == nil || list.Kind != yaml.SequenceNode {
		return []*yaml.Node{node}
	}
	for _, item := range list.Content {
		all = append(all, items(item)...)
	}
	return all
}

func repeatedKey(node *yaml.Node) *yaml.Node {
	seen := map[string]bool{}
	for i, part := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; isKey && seen[part.Value] {
			return part
		} else if isKey {
			seen[part.Value] = true
		} else if key := repeatedKey(part); key != nil {
			return key
		}
	}
	return nil
}
