// Command dist is the part of hack/dist.sh that needs Go's libraries.
package main

import (
	"bufio"
	"cmp"
	"context"
	"debug/buildinfo"
	"encoding/json"
	"errors"
	"log"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/drover-vm/drover/internal/image/tiny"
)

func main() {
	err := errors.New("usage: dist tiny DIR | micro DIR | image NAME DIR LAYER... | sbom PROGRAM VERSION <PACKAGES")
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "tiny":
		err = copyTiny(args[1], tiny.Image)
	case len(args) == 2 && args[0] == "micro":
		err = copyTiny(args[1], tiny.Micro)
	case len(args) > 3 && args[0] == "image":
		err = writeImage(args[1], args[2], args[3:])
	case len(args) == 3 && args[0] == "sbom":
		err = writeSBOM(args[1], args[2])
	}
	if err != nil {
		log.Fatal(err)
	}
}

// copyTiny fills the cache of a container, which has no apt to assemble the guest with.
func copyTiny(dir string, assemble func(context.Context, string) (string, error)) error {
	cache, err := tiny.CacheDir()
	if err != nil {
		return err
	}
	path, err := assemble(context.Background(), cache)
	if err != nil {
		return err
	}
	return cmp.Or(os.MkdirAll(dir, 0o755), exec.Command("cp", "-r", path, dir).Run(), exec.Command("chmod", "-R", "a+rX", dir).Run())
}

func writeImage(name, dir string, layers []string) error {
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
		Entrypoint: []string{"/usr/bin/drover"}, Cmd: []string{"provider", "serve"}, User: "65532:65532",
		Env: []string{"PATH=/usr/bin:/usr/sbin", "XDG_CACHE_HOME=/usr/share/cache"},
	}})
	for _, path := range layers {
		layer, layerErr := tarball.LayerFromFile(path, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
		if err := cmp.Or(err, layerErr); err != nil {
			return err
		}
		image, err = mutate.AppendLayers(image, layer)
	}
	out, layoutErr := layout.Write(dir, empty.Index)
	if err := cmp.Or(err, layoutErr); err != nil {
		return err
	}
	return out.AppendImage(image, layout.WithAnnotations(map[string]string{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}))
}

// writeSBOM lists, in CycloneDX, the modules in a program, the packages in its console, and the Debian packages on standard input.
func writeSBOM(program, version string) error {
	type fields = map[string]any
	info, err := buildinfo.ReadFile(program)
	if err != nil {
		return err
	}
	var components []fields
	add := func(kind, name, version string) {
		components = append(components, fields{"type": "library", "name": name, "version": version, "purl": "pkg:" + kind + "/" + strings.ReplaceAll(name, "@", "%40") + "@" + url.QueryEscape(version)})
	}
	add("golang", "stdlib", info.GoVersion)
	for _, module := range info.Deps {
		add("golang", module.Path, module.Version)
	}
	var lock struct {
		Packages map[string]struct {
			Version string
			Dev     bool
		}
	}
	text, err := os.ReadFile("web/package-lock.json")
	if err := cmp.Or(err, json.Unmarshal(text, &lock)); err != nil {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(lock.Packages)) {
		if p := lock.Packages[path]; path != "" && !p.Dev {
			add("npm", strings.TrimPrefix(path, "node_modules/"), p.Version)
		}
	}
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		name, version, _ := strings.Cut(lines.Text(), "\t")
		name, _, _ = strings.Cut(name, ":")
		add("deb/debian", name, version)
	}
	return cmp.Or(lines.Err(), json.NewEncoder(os.Stdout).Encode(fields{
		"bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1, "components": components,
		"metadata": fields{"component": fields{"type": "application", "name": "drover", "version": version}},
	}))
}
