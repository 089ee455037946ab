package image

import (
	"cmp"
	"slices"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Inspect finds what a Store cannot do for an image.
func Inspect(image *driverv1.Image) *driverv1.Findings {
	findings, storage := &driverv1.Findings{}, image.GetStorage()
	refuseIf := func(bad bool, field, message string) {
		if bad {
			findings.Refusals = append(findings.Refusals, driver.Finding(field, "%s", message))
		}
	}
	const formats = "images are kept as qcow2 or raw here"
	if !storable(storage.GetFormat()) && storage.GetFormatIsHint() {
		findings.Hints = append(findings.Hints, driver.Finding("storage.format", formats))
	}
	refuseIf(!storable(storage.GetFormat()) && !storage.GetFormatIsHint(), "storage.format", formats)
	refuseIf(storage.GetPool() != "" && storage.GetPool() != "default", "storage.pool", "this Provider has one pool, default")
	refuseIf(!slices.Contains([]string{"", "metadata", "falloc", "full"}, storage.GetPreallocation()), "storage.preallocation", "give metadata, falloc or full")
	refuseIf(storage.GetCompress() && storage.GetPreallocation() != "", "storage.compress", "a compressed image cannot be preallocated")
	refuseIf(storage.GetCompress() && storage.GetFormat() == "raw", "storage.compress", "a raw image cannot be compressed")
	return findings
}

func storable(format string) bool { return format == "" || format == "qcow2" || format == "raw" }

// layoutOf is how content in the format source is stored.
func layoutOf(storage *driverv1.ImageStorage, source string) disk.Layout {
	layout := disk.Layout{Compress: storage.GetCompress(), Preallocation: storage.GetPreallocation()}
	if storable(storage.GetFormat()) {
		layout.Format = storage.GetFormat()
	}
	if layout.Format == "" && source == "iso" && !layout.Compress {
		layout.Format = "raw"
	}
	if layout.Format = cmp.Or(layout.Format, "qcow2"); layout.Format == "raw" && layout.Preallocation == "metadata" {
		// A raw file has none.
		layout.Preallocation = ""
	}
	return layout
}
