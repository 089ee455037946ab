package qemu

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// firmwareDescriptors is where every distribution describes its firmware, in order of preference.
const firmwareDescriptors = "/usr/share/qemu/firmware/*.json"

// firmware is a build of OVMF.
type firmware struct {
	code, template flashFile
	smm            bool
}

type flashFile struct {
	Filename string `json:"filename"`
	Format   string `json:"format"`
}

type descriptor struct {
	Interfaces []string `json:"interface-types"`
	Mapping    struct {
		Code     flashFile `json:"executable"`
		Template flashFile `json:"nvram-template"`
	} `json:"mapping"`
	Targets  []target `json:"targets"`
	Features []string `json:"features"`
}

type target struct {
	Architecture string   `json:"architecture"`
	Machines     []string `json:"machines"`
}

func (d descriptor) suits(secure bool) bool {
	has := func(feature string) bool { return slices.Contains(d.Features, feature) }
	return slices.Contains(d.Interfaces, "uefi") && d.Mapping.Template.Format == "raw" &&
		has("secure-boot") == secure && has("enrolled-keys") == secure &&
		slices.ContainsFunc(d.Targets, func(t target) bool {
			return t.Architecture == "x86_64" && slices.ContainsFunc(t.Machines, func(m string) bool { return strings.HasPrefix(m, "pc-q35") })
		})
}

// findFirmware returns the first build that suits, and that can read a variable store of varsBytes unless that is zero.
func findFirmware(secure bool, varsBytes int64) (firmware, error) {
	paths, _ := filepath.Glob(firmwareDescriptors)
	for _, path := range paths {
		var d descriptor
		if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &d) != nil || !d.suits(secure) {
			continue
		}
		if template, err := os.Stat(d.Mapping.Template.Filename); err == nil && (varsBytes == 0 || varsBytes == template.Size()) {
			return firmware{d.Mapping.Code, d.Mapping.Template, slices.Contains(d.Features, "requires-smm")}, nil
		}
	}
	return firmware{}, driver.Errorf(driver.ErrUnavailable, "no UEFI firmware for this VM is installed; on Debian or Ubuntu, run: sudo apt-get install ovmf")
}

// varsFile differs with Secure Boot, whose keys are in the variables: turning it on must never find a store without them.
func varsFile(platform *driverv1.Platform) string {
	if platform.GetSecureBoot() {
		return "uefi-secure.vars"
	}
	return "uefi.vars"
}

func (f firmware) args(c *commandLine, vars string) {
	c.json("-blockdev", readOnly("firmware", f.code.Format, f.code.Filename))
	c.json("-blockdev", object{"driver": "raw", "node-name": "variables", "file": object{"driver": "file", "filename": vars}})
	if f.smm {
		c.add("-global", "driver=cfi.pflash01,property=secure,value=on")
	}
}

// prepareFirmware gives the VM variables of its own, if it has none yet.
func (v *vm) prepareFirmware(platform *driverv1.Platform) (firmware, error) {
	path := v.path(varsFile(platform))
	if vars, err := os.Stat(path); err == nil {
		return findFirmware(platform.GetSecureBoot(), vars.Size())
	} else if !errors.Is(err, fs.ErrNotExist) {
		return firmware{}, err
	}
	f, err := findFirmware(platform.GetSecureBoot(), 0)
	if err != nil {
		return f, err
	}
	template, err := os.ReadFile(f.template.Filename)
	if err != nil {
		return f, err
	}
	return f, durable.WriteFile(path, template)
}

// keptFiles are those, besides its disks, in which a guest on this platform stores what cannot be made again.
func keptFiles(platform *driverv1.Platform) (names []string) {
	if platform.GetUefi() {
		names = append(names, varsFile(platform))
	}
	if platform.GetTpm() != "" {
		names = append(names, tpmDir(platform.GetTpm()))
	}
	return names
}
