// Package version says what this program was built from. It needs no linker flags, so `go install` gets it right.
package version

import (
	"cmp"
	"runtime"
	"runtime/debug"
)

// Info lists the versions that make up this program.
type Info struct {
	Drover     string `json:"drover"`
	Kubernetes string `json:"kubernetes"`
	Go         string `json:"go"`
}

// Get returns this program's Info.
func Get() Info {
	info := Info{Go: runtime.Version()}
	if build, ok := debug.ReadBuildInfo(); ok {
		info.Drover = build.Main.Version
		for _, dep := range build.Deps {
			if dep.Path == "k8s.io/kubernetes" {
				info.Kubernetes = dep.Version
			}
		}
	}
	info.Drover = cmp.Or(info.Drover, "(devel)")
	return info
}
