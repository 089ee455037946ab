package qemu

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/image"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const transport = "NBD"

// volumeAt returns a volume as it is now, or was at a snapshot.
func (v *vm) volumeAt(id, snapshotID string) (*disk.Volume, error) {
	r := v.current()
	volume, err := v.d.volume(r, id)
	if err != nil || snapshotID == "" {
		return volume, err
	}
	s, err := r.snapshot(snapshotID)
	if err != nil {
		return nil, err
	}
	return volume.At(s.Layers[id])
}

// Survey implements driver.Disks.
func (d *Driver) Survey(ctx context.Context, owner *driverv1.Owner, snapshotID string) (*driverv1.Portrait, error) {
	v, err := d.find(owner)
	if err != nil {
		return nil, err
	}
	m, run := v.has()
	disks, err := driver.DisksAt(v.observe(nil), m, snapshotID)
	if err != nil {
		return nil, err
	}
	p, err := driver.Portray(m, disks, func(wanted *driverv1.Volume, found *driverv1.SourceDisk) error {
		volume, err := v.volumeAt(wanted.GetId(), snapshotID)
		if err != nil {
			return err
		}
		found.Id, found.Format, found.Layered = volume.Top(), "qcow2", image.IDOf(volume.Layers[0]) != ""
		found.SizeBytes, err = disk.VirtualSize(volume.Top())
		for _, layer := range volume.Layers {
			found.DataBytes = min(found.GetDataBytes()+volume.Takes(layer), found.GetSizeBytes())
		}
		return err
	})
	if err != nil {
		return nil, d.explain(err)
	}
	if p.Transport = transport; run != nil {
		// A QEMU that does not answer can still be stopped and copied.
		ctx, cancel := context.WithTimeout(ctx, answerTime)
		defer cancel()
		p.NoLive, _ = v.whyNoMemory(ctx, run)
	}
	return p, v.portrayFirmware(p, snapshotID)
}

// tpmState is the file that swtpm keeps all that lasts in.
func tpmState(platform *driverv1.Platform) string {
	return filepath.Join(tpmDir(platform.GetTpm()), driver.TPMState(platform.GetTpm()))
}

func (v *vm) portrayFirmware(p *driverv1.Portrait, snapshotID string) (err error) {
	var state guestState
	if s, absent := v.current().snapshot(snapshotID); absent == nil {
		p.Platform = s.Info.Message.GetPlatform()
		state, err = v.readState(s)
	} else if len(v.current().Kept) > 0 || v.hasFirmware() {
		state.Files, err = v.readPlatform(p.GetPlatform())
	}
	p.Firmware = &driverv1.Firmware{Variables: state.Files[varsFile(p.GetPlatform())], Tpm: state.Files[tpmState(p.GetPlatform())]}
	return err
}

// hasFirmware is true of a VM that has been given its firmware's state, though it may never have run.
func (v *vm) hasFirmware() bool {
	return slices.ContainsFunc(keptFiles(v.current().Machine.GetPlatform()), func(name string) bool {
		_, err := os.Stat(v.path(name))
		return err == nil
	})
}

// PutFirmware implements driver.Disks.
func (d *Driver) PutFirmware(ctx context.Context, owner *driverv1.Owner, given *driverv1.Firmware) error {
	return d.change(ctx, owner, func() error {
		v, err := d.find(owner)
		if err != nil {
			return err
		} else if v.current().Boot != nil {
			return driver.Errorf(driver.ErrInvalid, "the VM has run, and keeps the firmware state that it has")
		}
		return v.putFirmware(given)
	})
}

func (v *vm) putFirmware(given *driverv1.Firmware) error {
	platform, files := v.current().Machine.GetPlatform(), map[string][]byte{}
	if variables := given.GetVariables(); platform.GetUefi() && len(variables) > 0 {
		if _, err := findFirmware(platform.GetSecureBoot(), int64(len(variables))); err != nil {
			return driver.Errorf(driver.ErrUnsupported, "no UEFI firmware on this host reads a variable store of %d bytes; install the OVMF build that the source has", len(variables))
		}
		files[varsFile(platform)] = variables
	}
	if platform.GetTpm() != "" && len(given.GetTpm()) > 0 {
		files[tpmState(platform)] = given.GetTpm()
	}
	return v.writePlatform(platform, files)
}

// Intake implements driver.Disks.
func (*Driver) Intake(context.Context) (*driverv1.Intake, error) {
	return &driverv1.Intake{Transport: transport, InPlace: true, Format: "qcow2", TakesFirmware: true}, nil
}

// Land implements driver.Disks.
func (d *Driver) Land(ctx context.Context, disks []*driverv1.DiskRef) ([]string, error) {
	return d.images.Land(ctx, disks)
}

// openDisk tells changes by the layers that hold them. Unlike a dirty bitmap, those outlast a crash of QEMU or its
// host. While qemu-nbd has the files, its locks keep a start or a merge from writing to them.
func (d *Driver) openDisk(ctx context.Context, ref *driverv1.DiskRef, since string) (opened transfer.Disk, _ error) {
	err := d.change(ctx, ref.GetOwner(), func() error {
		v, err := d.find(ref.GetOwner())
		if err != nil {
			return err
		} else if err := d.idle(ctx, ref.GetOwner()); err != nil {
			return err
		}
		wanted, err := driver.Readable(v.observe(nil), v.current().Machine.Machine, ref)
		if err != nil {
			return err
		}
		serving, err := v.serving(wanted.GetId(), ref.GetSnapshot(), since)
		if err == nil {
			opened, err = serving.Open(ctx)
		}
		return err
	})
	return opened, err
}

func (v *vm) serving(id, snapshotID, since string) (s transfer.Serving, _ error) {
	volume, err := v.volumeAt(id, snapshotID)
	if err != nil {
		return s, err
	}
	for _, layer := range volume.Layers {
		if s.Top = transfer.Over(s.Top, disk.FormatOf(layer), transfer.LocalFile(layer)); volume.Key != "" && !disk.IsImage(layer) {
			s.Top["encrypt"], s.Objects = object{"format": "luks", "key-secret": "key"}, []string{"secret,id=key,file=" + volume.Key}
		}
	}
	if s.Dir = filepath.Dir(volume.Top()); since == "" {
		return s, nil
	}
	then, err := v.current().snapshot(since)
	return s, cmp.Or(err, s.Since(volume.Layers, then.Layers[id]))
}
