package tiny

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/drover-vm/drover/test/check"
)

// The QEMU driver's tests boot the image.
func TestTheImageIsAssembledOnceInAnyDirectory(t *testing.T) {
	cache := filepath.Join(t.TempDir(), "a, b: [c]")
	check.OK(t, os.Mkdir(cache, 0o700))
	packages := filepath.Join(check.Must(CacheDir())(t), "packages")
	_, err := os.Stat(packages)
	check.That(t, err == nil, "the packages are not there; run: make test-deps")
	check.OK(t, os.Symlink(packages, filepath.Join(cache, "packages")))

	path := check.Must(Image(t.Context(), cache))(t)
	check.Must(qemuImg.Run(t.Context(), "", "check", "-f", "qcow2", path))(t)
	t.Setenv("PATH", "")
	check.Equal(t, check.Must(Image(t.Context(), cache))(t), path)
	check.Equal(t, len(check.Must(os.ReadDir(cache))(t)), len([]string{"lock", "packages", path}))
}

func TestUbuntusKernelPackagesAreFound(t *testing.T) {
	dir := t.TempDir()
	check.OK(t, os.WriteFile(filepath.Join(dir, "apt-cache"), []byte(`#!/bin/sh
case $2 in
linux-image-virtual) echo "$2"; echo "  Depends: linux-image-6.8.0-51-generic" ;;
linux-image-6.8.0-51-generic) printf '%s\n' "$2" "  Depends: kmod" "  Depends: linux-modules-6.8.0-51-generic" "  Suggests: linux-modules-extra-6.8.0-51-generic" ;;
linux-modules-*) printf '%s\n' "$2" " |Depends: linux-image-6.8.0-51-generic" "  Depends: linux-image-unsigned-6.8.0-51-generic" ;;
*) echo "E: No packages found" >&2; exit 100 ;;
esac
`), 0o700))
	t.Setenv("PATH", dir)
	check.Equal(t, check.Must(kernelPackages(t.Context()))(t), []string{"linux-image-6.8.0-51-generic", "linux-modules-6.8.0-51-generic"})
}

func TestCompressedModulesAreRead(t *testing.T) {
	module := []byte("a module")
	var asXZ bytes.Buffer
	w := check.Must(xz.NewWriter(&asXZ))(t)
	check.OK(t, errors.Join(check.Err(w.Write(module)), w.Close()))
	for name, data := range map[string][]byte{"m.ko.xz": asXZ.Bytes(), "m.ko.zst": check.Must(zstd.NewWriter(nil))(t).EncodeAll(module, nil)} {
		path := filepath.Join(t.TempDir(), name)
		check.OK(t, os.WriteFile(path, data, 0o600))
		check.Equal(t, check.Must(readModule(path))(t), module)
	}
}
