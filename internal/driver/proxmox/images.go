package proxmox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/proxmox/layout"
	"github.com/drover-vm/drover/internal/driver/proxmox/pve"
	"github.com/drover-vm/drover/internal/image"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// InspectImage finds what no cluster can do for an image.
func InspectImage(wanted *driverv1.Image) *driverv1.Findings {
	c := driver.NewChecker()
	c.RefuseIf(wanted.GetLibraryItem() != nil, "library_item", "Proxmox VE has no content libraries")
	c.RefuseIf(wanted.GetVolume() != nil, "volume", "only KubeVirt has DataVolumes")
	c.RefuseIf(wanted.GetTemplate() != nil && wanted.GetChecksum() != "", "checksum", "only a file can be checked")
	c.LeavesLayout(wanted.GetStorage(), "each VM gets a copy in the form of its own storage")
	return c.Findings
}

// PrepareImage implements driver.Images.
func (d *Driver) PrepareImage(ctx context.Context, wanted *driverv1.Image) (*driverv1.ImageState, error) {
	findings := InspectImage(wanted)
	if err := d.ready(ctx); err != nil || len(findings.GetRefusals()) > 0 {
		return &driverv1.ImageState{Findings: findings}, err
	} else if wanted.GetTemplate() != nil {
		return d.findTemplate(ctx, wanted)
	}
	return d.PrepareWithoutLayout(ctx, wanted, findings)
}

// UploadImage implements driver.Images. The next PrepareImage sends it on to the cluster.
func (d *Driver) UploadImage(ctx context.Context, wanted *driverv1.Image, content io.Reader) error {
	return d.UploadWithoutLayout(ctx, wanted, InspectImage(wanted), content)
}

func (d *Driver) findTemplate(ctx context.Context, wanted *driverv1.Image) (*driverv1.ImageState, error) {
	t := wanted.GetTemplate()
	var (
		found []*vm
		names []string
	)
	for looked := false; ; looked = true {
		found, names = nil, nil
		for _, v := range d.cache.all() {
			name := cmp.Or(v.Config["name"], v.Name)
			if v.Template == 0 && v.Config["template"] != "1" {
				continue
			} else if names = append(names, fmt.Sprintf("%s (%d)", name, v.VMID)); cmp.Or(t.GetName(), name) == name &&
				cmp.Or(pve.Int(t.GetId()), v.VMID) == v.VMID && strings.EqualFold(cmp.Or(t.GetHost(), v.Node), v.Node) {
				found = append(found, v)
			}
		}
		if len(found) > 0 || looked {
			break
		} else if err := d.list(ctx); err != nil {
			return nil, err
		}
	}
	switch {
	case len(found) == 0:
		return nil, driver.Errorf(driver.ErrNotFound, "%s", driver.NoSuch("such template as", strings.TrimSuffix(fmt.Sprint(t.GetName(), " ", t.GetId()), " 0"), names))
	case len(found) > 1:
		return nil, driver.Errorf(driver.ErrInvalid, "the templates %d and %d both have this name; give templateID or node", found[0].VMID, found[1].VMID)
	case found[0].Config == nil:
		return nil, found[0].away
	case found[0].owner != nil && found[0].owner.GetNamespace() != wanted.GetRef().GetNamespace():
		return nil, driver.Errorf(driver.ErrInvalid, "the template was made from a VM of another namespace")
	case len(layout.Disks(found[0].Config)) == 0:
		return nil, driver.Errorf(driver.ErrInvalid, "the template has no disk")
	}
	v := found[0]
	size := pve.ParseProps(v.Config[layout.Disks(v.Config)[0]]).Size()
	id := layout.Image{Template: v.VMID, Identity: layout.IdentityOf(v.Config), Bytes: size, Linked: t.GetLinked(), Storage: t.GetStorage(), Format: t.GetFormat()}
	return &driverv1.ImageState{Id: id.ID(), SizeBytes: size, Path: fmt.Sprint(v.Node, "/", v.VMID)}, nil
}

// templateOf returns nil for a Machine whose image is none.
func (d *Driver) templateOf(ctx context.Context, m *driverv1.Machine) (*source, error) {
	if len(m.GetDisks()) == 0 {
		return nil, nil
	}
	i := layout.ParseImage(m.GetDisks()[0].GetImageId())
	if i.Template == 0 {
		return nil, nil
	}
	// The caller has just listed the cluster, and a task that replaced the template has had it read.
	v := cmp.Or(d.cache.get(i.Template), &vm{gone: true})
	if v.away != nil {
		return nil, v.away
	} else if v.gone || v.Config["template"] != "1" || layout.IdentityOf(v.Config) != i.Identity {
		return nil, driver.Errorf(driver.ErrBusy, "the VM %d is no longer the template that the image had found", i.Template)
	}
	return &source{v: v, config: v.Config, linked: i.Linked, storage: i.Storage, format: i.Format}, ctx.Err()
}

// shelf keeps the image store's content in one storage. A node that does not share that gets it with its first VM.
type shelf struct{ d *Driver }

func (s shelf) locate(content string, wanted *driverv1.Image) (layout.Image, layout.Store, error) {
	file, err := s.d.Path(content)
	if err != nil {
		return layout.Image{}, layout.Store{}, err
	}
	// Left to choose, the store keeps an ISO image raw, and any other as qcow2.
	i := layout.Image{Content: content, Format: strings.Replace(disk.FormatOf(file), "raw", "iso", 1), Storage: wanted.GetStorage().GetPool()}
	if i.Bytes, err = disk.VirtualSize(file); err != nil {
		return i, layout.Store{}, err
	}
	site, problem := s.d.site.Load(), "no node is up"
	for _, node := range site.Up() {
		var store layout.Store
		if store, problem = i.StoreOn(site, node); problem == "" {
			return i, store, nil
		}
	}
	return i, layout.Store{}, driver.Errorf(driver.ErrUnsupported, "%s", problem)
}

// Place implements image.Shelf.
func (s shelf) Place(ctx context.Context, content string, wanted *driverv1.Image) (id, path string, _ error) {
	i, store, err := s.locate(content, wanted)
	if errors.Is(err, driver.ErrUnsupported) && s.d.resurvey(ctx) == nil {
		i, store, err = s.locate(content, wanted)
	}
	if err != nil {
		return "", "", err
	}
	if whole, err := s.d.hasImage(ctx, store, i); !whole {
		return i.ID(), "", err
	}
	return i.ID(), store.File(i.Kind(), i.Name(s.d.config)).Volume, nil
}

// Put implements image.Shelf.
func (s shelf) Put(ctx context.Context, content string, wanted *driverv1.Image, _ string, progress func(sent, total uint64)) error {
	i, store, err := s.locate(content, wanted)
	if err != nil {
		return err
	}
	return s.d.sendImage(ctx, store, i, progress)
}

// Sweep implements image.Shelf. A disk is a copy, so only a drive needs an image.
func (s shelf) Sweep(ctx context.Context, keep func(content string) bool) error {
	if err := s.d.list(ctx); err != nil {
		return err
	}
	needed, prefix := map[string]bool{}, layout.ImagePrefix(s.d.config)
	contentOf := func(volume string) string {
		content, _, _ := strings.Cut(strings.TrimPrefix(path.Base(volume), prefix), ".")
		return content
	}
	for _, v := range s.d.cache.all() {
		for _, volume := range layout.Volumes(v.Config) {
			needed[contentOf(volume)] = true
		}
		for _, r := range v.records() {
			for _, drive := range slices.Concat(r.Wanted.GetCdroms(), r.Applied.GetCdroms()) {
				needed[layout.ParseImage(drive.GetImageId()).Content] = true
			}
		}
	}
	sweep := func(store layout.Store, volume string) error {
		if content := contentOf(volume); keep(content) || needed[content] {
			return nil
		}
		s.d.shelved.Clear()
		return s.d.removeFile(ctx, store.Node, volume)
	}
	// A receipt sorts before its file.
	return cmp.Or(s.d.eachFile(ctx, "import", prefix, sweep), s.d.eachFile(ctx, "iso", prefix, sweep))
}

func (d *Driver) hasImage(ctx context.Context, store layout.Store, i layout.Image) (bool, error) {
	file := store.File(i.Kind(), i.Name(d.config))
	if _, known := d.shelved.Load(file); known {
		return true, nil
	}
	volumes, err := d.filesIn(ctx, store, i.Kind())
	whole := slices.Contains(volumes, file.Volume) && slices.Contains(volumes, store.File(i.Kind(), i.Receipt(d.config)).Volume)
	if whole {
		d.shelved.Store(file, true)
	}
	return whole, err
}

// sendImage does nothing if the storage has the image.
func (d *Driver) sendImage(ctx context.Context, store layout.Store, i layout.Image, progress func(sent, total uint64)) error {
	end, err := d.chores.Take(ctx, &driverv1.Owner{Namespace: store.Label(), Name: i.Content})
	if err != nil {
		return err
	}
	defer end()
	if whole, err := d.hasImage(ctx, store, i); whole || err != nil {
		return err
	}
	defer d.Pin(i.Content)()
	local, err := d.Path(i.Content)
	if err != nil {
		return err
	}
	content, err := image.OpenMetered(local, progress)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	if err := d.api.Upload(ctx, store.Node, store.Storage, pve.File{Kind: i.Kind(), Name: i.Name(d.config), Size: int64(content.Total), Content: content}); err != nil {
		return err
	}
	return d.api.Upload(ctx, store.Node, store.Storage, pve.File{Kind: i.Kind(), Name: i.Receipt(d.config), Size: 512, Content: bytes.NewReader(make([]byte, 512))})
}

// provideImages has a node's storage hold these.
func (d *Driver) provideImages(ctx context.Context, node string, images []layout.Image) error {
	for _, i := range images {
		store, _ := i.StoreOn(d.site.Load(), node)
		if err := d.sendImage(ctx, store, i, func(uint64, uint64) {}); err != nil {
			return err
		}
	}
	return nil
}
