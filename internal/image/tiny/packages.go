package tiny

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/tool"
)

var (
	aptCache = tool.Program{Name: "apt-cache", Package: "apt"}
	aptGet   = tool.Program{Name: "apt-get", Package: "apt"}
	dpkgDeb  = tool.Program{Name: "dpkg-deb", Package: "dpkg"}
)

// kernelFlavours are the packages that stand for the current kernel for VMs: Debian's, then Ubuntu's.
var kernelFlavours = []string{"linux-image-cloud-amd64", "linux-image-virtual"}

// kernelPart matches a dependency on a package that holds one kernel version's image or modules.
var kernelPart = regexp.MustCompile(`(?m)^\s*Depends: (linux-(?:image|binary|modules)-\d\S*)$`)

// fetchPackages returns the .deb files in dir, and downloads them first if it does not exist. Nothing is installed.
func fetchPackages(ctx context.Context, dir string, scratch durable.Scratch) ([]string, error) {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := scratch.Build(dir, func(staged string) error { return download(ctx, staged) }); err != nil {
			return nil, err
		}
	}
	return find(dir, "*.deb")
}

func download(ctx context.Context, dir string) error {
	if _, err := aptGet.Path(); err != nil {
		return errors.New("tiny is assembled from Debian or Ubuntu packages and this host has no apt-get; use an image file")
	}
	kernel, err := kernelPackages(ctx)
	if err != nil {
		return err
	}
	if _, err := aptGet.Run(ctx, dir, append([]string{"download", "busybox-static", "qemu-guest-agent", "shim-signed", "grub-efi-amd64-signed"}, kernel...)...); err != nil {
		return fmt.Errorf("download tiny's packages: %w; check the network and run: sudo apt-get update", err)
	}
	return nil
}

func kernelPackages(ctx context.Context) ([]string, error) {
	for _, flavour := range kernelFlavours {
		var found []string
		// Ubuntu's modules are a dependency of the image, which is one of the flavour.
		for queue := []string{flavour}; len(queue) > 0; queue = queue[1:] {
			out, err := aptCache.Run(ctx, "", "depends", queue[0])
			if err != nil {
				break
			}
			for _, match := range kernelPart.FindAllStringSubmatch(string(out), -1) {
				if name := match[1]; !slices.Contains(found, name) {
					found, queue = append(found, name), append(queue, name)
				}
			}
		}
		if len(found) > 0 {
			return found, nil
		}
	}
	return nil, fmt.Errorf("apt knows neither of %s; run: sudo apt-get update", strings.Join(kernelFlavours, " and "))
}

// parts are the paths of what tiny takes from the unpacked packages.
type parts struct {
	kernel, busybox, agent, shim, grub string
	// modules maps a module's name, with underscores, to its file.
	modules map[string]string
}

func unpack(ctx context.Context, dir string, debs []string) (parts, error) {
	for _, deb := range debs {
		if _, err := dpkgDeb.Run(ctx, "", "--extract", deb, dir); err != nil {
			return parts{}, fmt.Errorf("unpack tiny's packages: %w", err)
		}
	}
	p := parts{modules: map[string]string{}}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		name, inBin := entry.Name(), strings.HasSuffix(filepath.Dir(path), "bin")
		module, _, isModule := strings.Cut(name, ".ko")
		switch {
		case strings.HasPrefix(name, "vmlinuz"):
			p.kernel = path
		case inBin && name == "busybox":
			p.busybox = path
		case inBin && name == "qemu-ga":
			p.agent = path
		case name == "shimx64.efi.signed", name == "shimx64.efi.signed.latest":
			p.shim = path
		case name == "gcdx64.efi.signed":
			p.grub = path
		case isModule:
			p.modules[moduleName(module)] = path
		}
		return nil
	})
	if err == nil && slices.Contains([]string{p.kernel, p.busybox, p.agent, p.shim, p.grub}, "") {
		err = fmt.Errorf("tiny's packages lack a kernel, busybox, qemu-ga, shim or GRUB; remove %v", debs)
	}
	return p, err
}

// find globs within dir, whose own name may hold any character.
func find(dir, pattern string) ([]string, error) {
	names, err := fs.Glob(os.DirFS(dir), pattern)
	for i, name := range names {
		names[i] = filepath.Join(dir, name)
	}
	return names, err
}
