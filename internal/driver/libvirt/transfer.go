package libvirt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	transport = "volume streams"
	// maxFirmware bounds the UEFI variables and the TPM's state each, so that both fit one message.
	maxFirmware = 1 << 20
)

// chainAt returns a disk's files, from its top or a snapshot's layer down.
func (v *vm) chainAt(id, snapshot string) []domain.Link {
	d := v.record.Disks[id]
	if s := v.record.Snapshot(snapshot); s != nil {
		return d.Chain(s.Layers[id])
	} else if snapshot != "" {
		return nil
	}
	return d.Chain(d.Path)
}

// unreadable says why the record does not lead to a disk's content, if it does not.
func (v *vm) unreadable(id string) string {
	d, device := v.record.Disks[id], v.record.DiskIn(cmp.Or(v.live, v.def), id)
	switch {
	case d.Secret != "" || device != nil && (device.Encryption != nil || device.Source != nil && device.Source.Encryption != nil):
		return "is encrypted, and libvirt gives its key to nobody; make a full clone with a class without encryption, and move that"
	case device != nil && !slices.Contains(d.Keys(), domain.SourceOf(device.Source)):
		return "has been given another file in libvirt; put " + d.Path + " back"
	case !path.IsAbs(d.Path) || !slices.Contains([]string{"qcow2", "raw"}, cmp.Or(d.Format, "raw")):
		return "is neither a qcow2 nor a raw file or device of the host; copy it to one with virsh blockcopy, and adopt the VM again"
	}
	return ""
}

// Survey implements driver.Disks.
func (d *Driver) Survey(ctx context.Context, owner *driverv1.Owner, snapshot string) (p *driverv1.Portrait, _ error) {
	s, v, err := d.lookUp(ctx, owner)
	if err != nil {
		return nil, err
	}
	m := cmp.Or(v.booted, v.record).Machine
	disks, err := driver.DisksAt(v.state, m, snapshot)
	if err != nil {
		return nil, err
	}
	err = s.do(ctx, func(o op) error {
		var obstacles []string
		p, err = driver.Portray(m, disks, func(wanted *driverv1.Volume, found *driverv1.SourceDisk) error {
			if why := v.unreadable(wanted.GetId()); why != "" {
				obstacles = append(obstacles, "the "+transfer.Title(wanted.GetName())+" "+why)
				found.SizeBytes = v.record.Disks[wanted.GetId()].Bytes
				return nil
			}
			return o.portrayDisk(v, wanted.GetId(), snapshot, found)
		})
		if err != nil {
			return err
		}
		p.Transport, p.Obstacles = transport, obstacles
		return o.portrayRest(v, snapshot, p)
	})
	return p, err
}

func (o op) portrayDisk(v *vm, id, snapshot string, found *driverv1.SourceDisk) error {
	chain, image := v.chainAt(id, snapshot), v.record.Disks[id].Image()
	if len(chain) == 0 {
		return driver.Errorf(driver.ErrUnsupported, "Drover reads only the snapshots that it has taken")
	}
	found.Id, found.Format, found.Layered = chain[0].Path, cmp.Or(chain[0].Format, "raw"), image.Path != ""
	if device := v.record.DiskIn(v.def, id); device != nil {
		found.Serial = device.Serial
	}
	if found.GetLayered() {
		chain = append(chain, domain.Link{File: image})
	}
	for i, link := range chain {
		if err := o.visit(link.Path, func(volume lv.StorageVol) error {
			_, capacity, allocation, err := o.StorageVolGetInfo(volume)
			if found.DataBytes += allocation; i == 0 && found.GetFormat() == "raw" && err == nil {
				// A pool would take the size from whatever header the guest has written.
				_, _, capacity, err = o.StorageVolGetInfoFlags(volume, uint32(lv.StorageVolGetPhysical))
			}
			found.SizeBytes = cmp.Or(found.GetSizeBytes(), (capacity+511)&^511)
			return err
		}); err != nil {
			return fmt.Errorf("%s: %w", link.Path, err)
		}
	}
	found.DataBytes = min(found.GetDataBytes(), found.GetSizeBytes())
	return nil
}

func (o op) portrayRest(v *vm, snapshot string, p *driverv1.Portrait) (err error) {
	def := cmp.Or(v.live, v.def)
	for _, port := range cmp.Or(v.booted, v.record).Ports(o.d.site) {
		p.Macs[port.Nic.GetName()] = port.Nic.GetMac()
	}
	if boot := v.record.DiskIn(def, v.record.Machine.GetDisks()[0].GetId()); v.record.Adopted {
		p.Virtio = boot != nil && boot.Target.Bus == "virtio"
		p.Windows = def.Features != nil && def.Features.HyperV != nil
	}
	if len(v.theirs) > 0 {
		p.NoSnapshots = "it has snapshots that someone took in libvirt; remove them with virsh snapshot-delete"
	}
	version, hasTPM := o.tpmOf(def)
	variables, tpm := domain.Variables(def), tpmFile(v.handle.UUID, version)
	if s := v.record.Snapshot(snapshot); s != nil {
		p.Platform, variables, tpm, version = s.Info.Message.GetPlatform(), s.Variables.Path, s.TPM.Path, s.TPMVersion
	}
	if hasTPM && version == "" {
		return nil
	}
	p.Firmware = &driverv1.Firmware{}
	if p.Firmware.Variables, err = o.fetch(variables, maxFirmware); err == nil && version != "" {
		p.Firmware.Tpm, err = o.fetch(tpm, maxFirmware)
	}
	return err
}

// fetch returns up to most bytes of a file, and nothing of one that is not there.
func (o op) fetch(file string, most uint64) ([]byte, error) {
	var content bytes.Buffer
	if file == "" {
		return nil, nil
	}
	err := o.visit(file, func(volume lv.StorageVol) error {
		_, _, length, err := o.StorageVolGetInfoFlags(volume, uint32(lv.StorageVolGetPhysical))
		if err != nil || length == 0 {
			return err
		}
		return o.Download(volume, 0, min(length, most), &content)
	})
	if errors.Is(err, errNoFile) {
		return nil, nil
	}
	return content.Bytes(), err
}

// PutFirmware implements driver.Disks.
func (d *Driver) PutFirmware(ctx context.Context, owner *driverv1.Owner, given *driverv1.Firmware) error {
	return errorOf(d.changeVM(ctx, owner, func(o op, v *vm) error {
		if v.live != nil {
			return driver.Errorf(driver.ErrInvalid, "the VM has run, and keeps the firmware state that it has")
		}
		put := func(content []byte, place func(from string) error) error {
			if len(content) == 0 {
				return nil
			}
			passing := v.record.NewFile("firmware")
			err := o.upload(passing, false, bytes.NewReader(content), uint64(len(content)), uint64(len(content)))
			if err == nil {
				err = place(passing.Path)
			}
			return cmp.Or(err, o.removeFile(passing))
		}
		if platform := v.record.Machine.GetPlatform(); platform.GetUefi() {
			if err := put(given.GetVariables(), func(from string) error { return errorOf(o.copyFile(from, v.record.VariablesFor(platform))) }); err != nil {
				return err
			}
		}
		if version, _ := o.tpmOf(v.def); version != "" {
			return put(given.GetTpm(), func(from string) error { return o.copyTPM(from, tpmFile(v.handle.UUID, version)) })
		}
		return nil
	}))
}

// openDisk tells changes by the layers that hold them, as the QEMU driver does. A backup job would need a port of the
// host, and its checkpoints cannot be had together with snapshots.
func (d *Driver) openDisk(ctx context.Context, ref *driverv1.DiskRef, since string) (transfer.Disk, error) {
	s, v, err := d.lookUp(ctx, ref.GetOwner())
	if err != nil {
		return nil, err
	}
	wanted, err := driver.Readable(v.state, v.record.Machine, ref)
	if err != nil {
		return nil, err
	}
	id := wanted.GetId()
	chain := v.chainAt(id, ref.GetSnapshot())
	if why := v.unreadable(id); why != "" || len(chain) == 0 {
		return nil, driver.Errorf(driver.ErrUnsupported, "it %s", cmp.Or(why, "is not in that snapshot"))
	} else if v.record.Work != nil {
		return nil, errWorking
	}
	b, err := s.bridge(ctx)
	if err != nil {
		return nil, err
	}
	var serving transfer.Serving
	err = s.do(ctx, func(o op) error {
		chain, err := o.deepened(chain)
		var paths []string
		for _, link := range slices.Backward(chain) {
			var file transfer.Node
			if err == nil {
				file, err = o.offer(b, link.File)
			}
			serving.Top, paths = transfer.Over(serving.Top, cmp.Or(link.Format, "raw"), file), append(paths, link.Path)
		}
		if err != nil || since == "" {
			return err
		}
		return serving.Since(paths, append(v.chainAt(id, since), domain.Link{})[0].Path)
	})
	return b.open(serving, err)
}

// deepened adds the files that only headers name: an image, or whatever an adopted disk was built on.
func (o op) deepened(chain []domain.Link) ([]domain.Link, error) {
	for last := chain[len(chain)-1]; last.Format == "qcow2"; last = chain[len(chain)-1] {
		start, err := o.fetch(last.Path, transfer.Block)
		if err != nil {
			return nil, err
		}
		name, format, err := disk.Below(start)
		if name == "" && err == nil {
			break
		}
		if err != nil || format != "qcow2" && format != "raw" || len(chain) > 2*domain.MaxDepth {
			return nil, driver.Errorf(driver.ErrUnsupported, "%s is gone, or does not say that what lies under it is qcow2 or raw", last.Path)
		} else if !path.IsAbs(name) {
			name = path.Join(path.Dir(last.Path), name)
		}
		chain = append(chain, domain.Link{File: domain.File{Path: name, Format: format}})
	}
	return chain, nil
}

// offer keeps a file's directory a pool for as long as the bridge stands.
func (o op) offer(b *bridge, file domain.File) (node transfer.Node, _ error) {
	if !strings.HasPrefix(file.Path, "/dev/") {
		_, leave, err := o.enter(path.Dir(file.Path), 0)
		if err != nil {
			return nil, err
		}
		defer func() { b.undo = append(b.undo, leave) }()
	}
	err := o.visit(file.Path, func(volume lv.StorageVol) error {
		_, _, length, err := o.StorageVolGetInfoFlags(volume, uint32(lv.StorageVolGetPhysical))
		if err == nil {
			node, err = b.offer(volume, file.Format, length, 0)
		}
		return err
	})
	return node, err
}

// Intake implements driver.Disks.
func (d *Driver) Intake(context.Context) (*driverv1.Intake, error) {
	return &driverv1.Intake{Transport: transport, InPlace: true, Format: "qcow2", TakesFirmware: d.dialer.System()}, nil
}

// landing is an image's volume that has yet to get its doneSuffix. The Store has a blank one for it, which keeps it from
// being swept.
func (d *Driver) landing(ctx context.Context, ref *driverv1.DiskRef, write bool) (base, error) {
	content, err := d.Landing(ctx, ref, write)
	if err != nil {
		return base{}, err
	}
	return shelf{d}.locate(ctx, content, &driverv1.Image{Storage: &driverv1.ImageStorage{Pool: ref.GetDatastore()}})
}

func (d *Driver) openLanding(ctx context.Context, ref *driverv1.DiskRef, write bool) (transfer.Landing, error) {
	image, err := d.landing(ctx, ref, write)
	s, connectErr := d.connected(ctx)
	if err := cmp.Or(err, connectErr); err != nil {
		return nil, err
	}
	b, err := s.bridge(ctx)
	if err != nil {
		return nil, err
	}
	serving := transfer.Serving{Write: write}
	err = s.do(ctx, func(o op) error {
		volume, found, err := o.volume(image.File)
		if err == nil && !found && ref.GetCreate() {
			volume, err = o.createVolume(image.Pool, volumeOf(image.File, image.bytes), 0)
		} else if err == nil && !found {
			err = fmt.Errorf("what had arrived of it, %s, is gone", image.Path)
		}
		if err != nil {
			return err
		}
		_, _, length, err := o.StorageVolGetInfoFlags(volume, uint32(lv.StorageVolGetPhysical))
		var file transfer.Node
		if err == nil {
			file, err = b.offer(volume, "qcow2", length, map[bool]uint64{true: 2*image.bytes + 1<<30}[write])
		}
		serving.Top = transfer.Over(nil, "qcow2", file)
		return err
	})
	device, err := b.open(serving, err)
	if err == nil && write {
		device.Then(func() error { return s.do(ctx, func(o op) error { return o.flush(image) }) })
	}
	return device, err
}

// Land implements driver.Disks.
func (d *Driver) Land(ctx context.Context, refs []*driverv1.DiskRef) (ids []string, _ error) {
	if _, err := d.Store.Land(ctx, refs); err != nil {
		return nil, err
	}
	for _, ref := range refs {
		image, err := d.landing(ctx, ref, false)
		if err == nil {
			err = d.do(ctx, func(o op) error {
				if whole, err := o.whole(image.File); whole || err != nil {
					return err
				}
				return errorOf(o.createVolume(image.Pool, volumeOf(image.done(), 0), 0))
			})
		}
		if ids = append(ids, image.id()); err != nil {
			return nil, err
		}
	}
	return ids, nil
}
