package qemu

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/drover-vm/drover/internal/image"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// PrepareImage implements driver.Images.
func (d *Driver) PrepareImage(ctx context.Context, image *driverv1.Image) (*driverv1.ImageState, error) {
	state, err := d.images.PrepareImage(ctx, image)
	return state, d.explain(err)
}

// UploadImage implements driver.Images.
func (d *Driver) UploadImage(ctx context.Context, image *driverv1.Image, content io.Reader) error {
	return d.explain(d.images.UploadImage(ctx, image, content))
}

// ListImages implements driver.Images.
func (d *Driver) ListImages(ctx context.Context) ([]*driverv1.ImageRef, error) {
	return d.images.ListImages(ctx)
}

// ReleaseImages implements driver.Images.
func (d *Driver) ReleaseImages(ctx context.Context, refs []*driverv1.ImageRef) error {
	return d.images.ReleaseImages(ctx, refs)
}

// imagesInUse are those under any volume, attached or not, and those in the CD drives of VMs and of saved memory.
func (d *Driver) imagesInUse() (map[string]bool, error) {
	layers, err := d.volumes.Layers()
	if err != nil {
		return nil, fmt.Errorf("no image is removed while a volume cannot be read: %w", err)
	}
	used := map[string]bool{}
	for _, layer := range layers {
		used[image.IDOf(layer)] = true
	}
	vms, err := d.vms.Readable()
	if err != nil {
		return nil, fmt.Errorf("no image is removed while a VM cannot be read: %w", err)
	}
	for _, v := range vms {
		has, _ := v.has()
		ids := append(discIDs(has), discIDs(v.current().Machine.Machine)...)
		for _, s := range v.current().Snapshots {
			ids = append(ids, s.Discs...)
		}
		for _, id := range ids {
			used[id] = true
		}
	}
	return used, nil
}

func discIDs(m *driverv1.Machine) (ids []string) {
	for _, drive := range m.GetCdroms() {
		if drive.GetImageName() != "" {
			ids = append(ids, drive.GetImageId())
		}
	}
	return ids
}

// discs returns the file of each image in m's CD drives, as seen from a VM's directory.
func (d *Driver) discs(m *driverv1.Machine) (map[string]string, error) {
	files := map[string]string{}
	for _, id := range discIDs(m) {
		path, err := d.images.Path(id)
		if err != nil {
			return nil, err
		}
		files[id] = filepath.Join("../../images", filepath.Base(path))
	}
	return files, nil
}
