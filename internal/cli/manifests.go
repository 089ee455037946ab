package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/drover-vm/drover/internal/manifest"
)

// manifests is the flag --filename.
type manifests []string

func (m *manifests) addTo(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP((*[]string)(m), "filename", "f", nil, "a YAML or JSON file, a directory of them, or - for standard input")
}

// each opens every file, the manifests directly in every directory, and for "-" stdin.
func (m manifests) each(stdin io.Reader, read func(name string, file io.Reader) error) error {
	if len(m) == 0 {
		return exitError{exitUsage, errors.New("name a manifest with -f FILE")}
	}
	for _, given := range m {
		names := []string{given}
		if entries, err := os.ReadDir(given); err == nil {
			names = nil
			for _, entry := range entries {
				if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
					names = append(names, filepath.Join(given, entry.Name()))
				}
			}
		}
		for _, name := range names {
			if err := readOne(name, stdin, read); err != nil {
				return err
			}
		}
	}
	return nil
}

func readOne(name string, file io.Reader, read func(string, io.Reader) error) error {
	if name == "-" {
		name = "standard input"
	} else {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		file = f
	}
	if err := read(name, file); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (m manifests) objects(stdin io.Reader) (objects []*unstructured.Unstructured, _ error) {
	if len(m) == 0 {
		return nil, m.each(nil, nil)
	}
	for _, given := range m {
		before := len(objects)
		err := manifests{given}.each(stdin, func(_ string, file io.Reader) error {
			more, err := manifest.Parse(file)
			objects = append(objects, more...)
			return err
		})
		if err != nil {
			return nil, err
		} else if len(objects) == before {
			return nil, fmt.Errorf("%s holds no objects", given)
		}
	}
	return objects, nil
}
