// Package catalog lists well-known cloud images. It fetches nothing, and imports nothing else of Drover's.
package catalog

import (
	_ "embed"
	"fmt"
	"net/url"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

//go:embed catalog.yaml
var data []byte

// Entry is one image.
type Entry struct {
	Name string `yaml:"name" json:"name"`
	URL  string `yaml:"url" json:"url"`
	// Checksums is the URL of the publisher's checksum file.
	Checksums string `yaml:"checksums" json:"checksums"`
}

// All returns every entry. The list must not be changed.
var All = sync.OnceValue(func() (entries []Entry) {
	if err := yaml.Unmarshal(data, &entries); err != nil {
		panic(err)
	}
	for i, entry := range entries {
		base, err := url.Parse(entry.URL)
		if err != nil {
			panic(err)
		}
		list, err := base.Parse(entry.Checksums)
		if err != nil {
			panic(err)
		}
		entries[i].Checksums = list.String()
	}
	return entries
})

// Find returns the entry with this name, in any letter case.
func Find(name string) (Entry, error) {
	var names []string
	for _, entry := range All() {
		if strings.EqualFold(entry.Name, name) {
			return entry, nil
		}
		names = append(names, entry.Name)
	}
	return Entry{}, fmt.Errorf("the catalog has no %q; choose from %s", name, strings.Join(names, ", "))
}
