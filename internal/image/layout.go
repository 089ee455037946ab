package image

import (
	"cmp"
	"context"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

func (s *Store) inspect(image *driverv1.Image) *driverv1.Findings { return Inspect(image, s.Shelved) }

// Inspect finds what a Store cannot do for an image.
func Inspect(image *driverv1.Image, shelved bool) *driverv1.Findings {
	c, storage := driver.NewChecker(), image.GetStorage()
	const formats = "images are kept as qcow2 or raw here"
	c.HintIf(!storable(storage.GetFormat()) && storage.GetFormatIsHint(), "storage.format", formats)
	c.RefuseIf(!storable(storage.GetFormat()) && !storage.GetFormatIsHint(), "storage.format", formats)
	c.RefuseIf(!shelved && storage.GetPool() != "" && storage.GetPool() != "default", "storage.pool", "this Provider has one pool, default")
	c.RefuseIf(!slices.Contains([]string{"", "metadata", "falloc", "full"}, storage.GetPreallocation()), "storage.preallocation", "give metadata, falloc or full")
	c.RefuseIf(storage.GetCompress() && storage.GetPreallocation() != "", "storage.compress", "a compressed image cannot be preallocated")
	c.RefuseIf(storage.GetCompress() && storage.GetFormat() == "raw", "storage.compress", "a raw image cannot be compressed")
	return c.Findings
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

// PrepareWithoutLayout is PrepareImage for a Shelf that gives content its own form. findings are its driver's, and refuse nothing.
func (m *Mirror) PrepareWithoutLayout(ctx context.Context, image *driverv1.Image, findings *driverv1.Findings) (*driverv1.ImageState, error) {
	state, err := m.PrepareImage(ctx, withoutLayout(image))
	if state.GetId() != "" {
		state.Findings = findings
	}
	return state, err
}

// UploadWithoutLayout is UploadImage for such a Shelf, unless its driver's findings refuse the image.
func (m *Mirror) UploadWithoutLayout(ctx context.Context, image *driverv1.Image, findings *driverv1.Findings, content io.Reader) error {
	if err := driver.Refuse(findings); err != nil {
		return err
	}
	return m.UploadImage(ctx, withoutLayout(image), content)
}

// withoutLayout keeps only the pool.
func withoutLayout(image *driverv1.Image) *driverv1.Image {
	image = proto.CloneOf(image)
	image.Storage = &driverv1.ImageStorage{Pool: image.GetStorage().GetPool()}
	return image
}
