package libvirt

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/driver/libvirt/rpc"
	"github.com/drover-vm/drover/internal/driver/libvirt/wiring"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/image"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// An image is a volume, and an empty one with doneSuffix beside it once it is whole: libvirt renames no volume.
const doneSuffix = ".done"

const imagesPrefix = wiring.Prefix + "image-"

// base is an image on the host.
type base struct {
	domain.File

	// bytes is its size as a guest sees it.
	bytes uint64
}

// shelf implements image.Shelf and image.Files.
type shelf struct{ d *Driver }

func (d *Driver) openImages(dir string) (err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if d.scratch, err = durable.OpenScratch(filepath.Join(dir, "scratch")); err != nil {
		return err
	}
	d.Mirror, err = image.OpenMirror(image.Options{
		Dir: filepath.Join(dir, "images"), Scratch: d.scratch, Files: shelf{d}, TinyCache: d.options.TinyCache,
		Clock: d.options.Clock, RetryPause: time.Second, Changed: d.feed.Image,
	}, shelf{d})
	return err
}

// InspectImage finds what no libvirt host can do for an image.
func InspectImage(wanted *driverv1.Image) *driverv1.Findings {
	c := driver.Checker{Findings: image.Inspect(wanted, true)}
	c.RefuseIf(wanted.GetTemplate() != nil, "template", "libvirt has no templates; give the image's path on the host, or a URL")
	c.RefuseIf(wanted.GetLibraryItem() != nil, "library_item", "libvirt has no content libraries; give the image's path on the host, or a URL")
	c.HintIf(wanted.GetStorage().GetFolder() != "", "storage.folder", "libvirt has no folders")
	return c.Findings
}

// PrepareImage implements driver.Images.
func (d *Driver) PrepareImage(ctx context.Context, wanted *driverv1.Image) (*driverv1.ImageState, error) {
	c := driver.Checker{Findings: InspectImage(wanted)}
	if len(c.GetRefusals()) == 0 {
		_, problem, err := d.imagePool(ctx, wanted)
		if err != nil {
			return nil, err
		}
		c.RefuseIf(problem != "", "storage.pool", "%s", problem)
	}
	if len(c.GetRefusals()) > 0 {
		return &driverv1.ImageState{Findings: c.Findings}, nil
	}
	state, err := d.Mirror.PrepareImage(ctx, wanted)
	if state.GetId() != "" {
		state.Findings = c.Findings
	}
	return state, err
}

func (d *Driver) imagePool(ctx context.Context, wanted *driverv1.Image) (place domain.Place, problem string, _ error) {
	s, err := d.connected(ctx)
	if err != nil {
		return place, "", err
	}
	if inv := s.inventory.Load(); inv != nil {
		if place, problem = inv.place(wanted.GetStorage().GetPool()); problem == "" {
			return place, "", nil
		}
	}
	err = s.do(ctx, func(o op) error {
		inv, err := o.takeInventory()
		if err == nil {
			place, problem = inv.place(wanted.GetStorage().GetPool())
		}
		return err
	})
	return place, problem, err
}

// imagePrefix keeps the images of two Providers on one host apart, as each removes those that it does not need.
func (d *Driver) imagePrefix() string {
	return imagesPrefix + wiring.Digest(d.provider())[:8] + "-"
}

func (b base) id() string { return fmt.Sprintf("%s/%s/%d", b.Pool, b.Name(), b.bytes) }

func (b base) done() domain.File {
	return domain.File{Pool: b.Pool, Path: b.Path + doneSuffix, Format: "raw"}
}

// baseOf reads an ImageState.id, which can name nothing but one of this Provider's images.
func (d *Driver) baseOf(inv *inventory, id string) (base, error) {
	if parts := strings.Split(id, "/"); len(parts) == 3 {
		name, isOurs := strings.CutPrefix(parts[1], d.imagePrefix())
		size, err := strconv.ParseUint(parts[2], 10, 64)
		if p := inv.pools[parts[0]]; isOurs && image.IDOf(name) != "" && err == nil && p.holdsFiles() {
			return base{p.File(parts[1], disk.FormatOf(name)), size}, nil
		}
	}
	return base{}, driver.Errorf(driver.ErrInvalid, "the image %.200q has not been prepared on this Provider", id)
}

// whole says whether an image is on the host.
func (o op) whole(file domain.File) (bool, error) {
	_, found, err := o.volume(base{File: file}.done())
	if found {
		_, found, err = o.volume(file)
	}
	return found, err
}

// needImage passes over a zero file.
func (o op) needImage(file domain.File) error {
	if file.Path == "" {
		return nil
	}
	if whole, err := o.whole(file); whole || err != nil {
		return err
	}
	o.s.shelved.Delete(file)
	return driver.Errorf(driver.ErrBusy, "the image %s is no longer on the host, and has to be sent again", file.Path)
}

// locate says where content from the Store belongs.
func (s shelf) locate(ctx context.Context, content string, wanted *driverv1.Image) (base, error) {
	place, problem, err := s.d.imagePool(ctx, wanted)
	if err != nil || problem != "" {
		return base{}, cmp.Or(err, driver.Errorf(driver.ErrInvalid, "%s", problem))
	}
	local, err := s.d.Path(content)
	if err != nil {
		return base{}, err
	}
	size, err := disk.VirtualSize(local)
	return base{place.File(s.d.imagePrefix()+filepath.Base(local), disk.FormatOf(local)), size}, err
}

// Place implements image.Shelf.
func (s shelf) Place(ctx context.Context, content string, wanted *driverv1.Image) (id, path string, _ error) {
	b, err := s.locate(ctx, content, wanted)
	if err != nil {
		return "", "", err
	}
	session, err := s.d.connected(ctx)
	if err != nil {
		return "", "", err
	}
	_, whole := session.shelved.Load(b.File)
	if !whole {
		err = session.do(ctx, func(o op) (err error) {
			whole, err = o.whole(b.File)
			return err
		})
	}
	if !whole {
		return b.id(), "", err
	}
	session.shelved.Store(b.File, true)
	return b.id(), b.Path, nil
}

// Put implements image.Shelf.
func (s shelf) Put(ctx context.Context, content string, wanted *driverv1.Image, file string, progress func(sent, total uint64)) error {
	b, err := s.locate(ctx, content, wanted)
	if err != nil {
		return err
	}
	sending, err := image.OpenMetered(file, progress)
	if err != nil {
		return err
	}
	defer func() { _ = sending.Close() }()
	return s.d.do(ctx, func(o op) error {
		if err := o.removeFile(b.done()); err != nil {
			return err
		}
		_, found, err := o.volume(b.File)
		var needed map[string]bool
		if err == nil && found {
			needed, err = o.neededImages([]string{b.Path})
		}
		// One that a disk is built on was whole then, and is never written again.
		if err == nil && !needed[b.Path] {
			err = o.send(b, found, sending)
		}
		if err != nil {
			return err
		}
		return errorOf(o.createVolume(b.Pool, volumeOf(b.done(), 0), 0))
	})
}

func (o op) send(b base, replace bool, content *image.Metered) error {
	if err := o.upload(b.File, replace, content, content.Total, b.bytes); err != nil || b.Format != "qcow2" {
		return err
	}
	return o.flush(b)
}

// flush is needed as libvirt flushes no upload. qemu-img does flush a file when it sets its size, even to the one that
// it has. libvirt refuses that if the file is fuller than its disk is large. Then the disk is grown, and its size put
// back in its header; a crash that loses this leaves only blank space at its end.
func (o op) flush(b base) error {
	const qcow2Size = 24
	volume := handleOf(b.File)
	resize := func(bytes uint64) error {
		return o.Within(copyTime, func() error { return o.StorageVolResize(volume, bytes, lv.StorageVolResizeShrink) })
	}
	if err := resize(b.bytes); !rpc.Refused(err) {
		return err
	} else if rpc.Is(err, lv.ErrNoSupport) {
		return nil
	}
	_, _, taken, err := o.StorageVolGetInfo(volume)
	if err == nil {
		err = resize(max(taken, b.bytes)&^511 + 1<<20)
	}
	if err == nil {
		err = o.WriteFrom(volume, qcow2Size, bytes.NewReader(binary.BigEndian.AppendUint64(nil, b.bytes)))
	}
	return err
}
