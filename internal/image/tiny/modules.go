package tiny

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

func moduleName(s string) string { return strings.ReplaceAll(s, "-", "_") }

// addModules puts the wanted modules and all they need into dir, with a file "order" that lists them as they must be
// loaded. A module that the packages lack is built into the kernel. Those in loaded are left out, and the rest added.
func addModules(t *tree, dir string, p parts, loaded map[string]bool, wanted ...string) error {
	var order strings.Builder
	var add func(name string) error
	add = func(name string) error {
		path, isModule := p.modules[name]
		if !isModule || loaded[name] {
			return nil
		}
		loaded[name] = true
		data, err := readModule(path)
		if err != nil {
			return fmt.Errorf("read module %s: %w", name, err)
		}
		needs, err := dependencies(data)
		if err != nil {
			return fmt.Errorf("read module %s: %w", name, err)
		}
		for _, need := range needs {
			if err := add(need); err != nil {
				return err
			}
		}
		t.file(filepath.Join(dir, name+".ko"), data)
		order.WriteString(name + ".ko\n")
		return nil
	}
	for _, name := range wanted {
		if err := add(name); err != nil {
			return err
		}
	}
	t.file(filepath.Join(dir, "order"), []byte(order.String()))
	return nil
}

// readModule decompresses here what an emulated guest would otherwise decompress on every boot.
func readModule(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	switch filepath.Ext(path) {
	case ".xz":
		r, err := xz.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(r)
	case ".zst":
		r, err := zstd.NewReader(nil)
		if err != nil {
			return nil, err
		}
		defer r.Close()
		return r.DecodeAll(data, nil)
	default:
		return data, nil
	}
}

func dependencies(module []byte) ([]string, error) {
	f, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, err
	}
	section := f.Section(".modinfo")
	if section == nil {
		return nil, nil
	}
	info, err := section.Data()
	if err != nil {
		return nil, err
	}
	for entry := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(entry, "depends="); ok && list != "" {
			return strings.Split(moduleName(list), ","), nil
		}
	}
	return nil, nil
}
