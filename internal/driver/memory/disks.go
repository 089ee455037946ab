package memory

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/image"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// landing is also how a VM's disk is read: a boot disk holds VM.Data at its start, and any other what it arrived with.
type landing struct {
	d    *Driver
	key  string
	data []byte
	// span is what Map gives.
	span uint64
}

func (l *landing) Map() (transfer.Extents, error) {
	l.d.mu.Lock()
	defer l.d.mu.Unlock()
	return transfer.Extents{}.With(0, max(l.span, uint64(len(l.data)))).Between(0, math.MaxUint64), nil
}

func (l *landing) Scan(_ transfer.Extents, give func(uint64, []byte) error) error {
	l.d.mu.Lock()
	data := slices.Clone(l.data)
	l.d.mu.Unlock()
	return transfer.ScanRaw(bytes.NewReader(data), give)
}

func (l *landing) Put(chunk *driverv1.Chunk) error {
	l.d.mu.Lock()
	defer l.d.mu.Unlock()
	data := append(slices.Clone(chunk.GetData()), make([]byte, chunk.GetZeros())...)
	l.data = append(l.data, make([]byte, max(0, int(chunk.GetOffset())+len(data)-len(l.data)))...)
	copy(l.data[chunk.GetOffset():], data)
	return nil
}

func (*landing) Sync() error  { return nil }
func (*landing) Close() error { return nil }

func landingID(ref *driverv1.DiskRef) string {
	return driver.Derive(ref.GetOwner(), "landing/"+ref.GetName())
}

func (d *Driver) service() transfer.Service {
	return transfer.Service{OpenDisk: d.openDisk, OpenLanding: func(_ context.Context, ref *driverv1.DiskRef, _ bool) (transfer.Landing, error) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if listed := image.LandingImage(ref).GetRef(); d.landings[landingID(ref)] == nil && ref.GetCreate() {
			d.landings = maps.Collect(maps.All(d.landings))
			d.landings[landingID(ref)] = &landing{d: d, key: driver.ImageKey(listed)}
			d.keep(listed)
		} else if d.landings[landingID(ref)] == nil {
			return nil, errors.New("what had arrived of it is gone")
		}
		return d.landings[landingID(ref)], nil
	}}
}

func (d *Driver) openDisk(_ context.Context, ref *driverv1.DiskRef, since string) (transfer.Disk, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v, err := d.find(ref.GetOwner())
	if err != nil {
		return nil, err
	} else if volume, err := driver.Readable(v.state(), v.Machine, ref); err != nil || ref.GetName() != "" {
		if arrived := v.arrived[volume.GetId()]; arrived != nil && since == "" {
			return arrived, nil
		}
		return &landing{d: d}, err
	}
	data := cmp.Or(v.snapshot(ref.GetSnapshot()), &snapshot{data: v.Data}).data
	switch earlier := v.snapshot(since); {
	case since == "":
		return &landing{d: d, data: []byte(data)}, nil
	case earlier == nil:
		return nil, driver.NoSnapshot(since)
	case earlier.data == data:
		return &landing{d: d}, nil
	default:
		return &landing{d: d, span: uint64(max(len(earlier.data), len(data)))}, nil
	}
}

// Survey implements driver.Disks.
func (d *Driver) Survey(_ context.Context, owner *driverv1.Owner, snapshot string) (*driverv1.Portrait, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v, err := d.find(owner)
	if err != nil {
		return nil, err
	}
	disks, err := driver.DisksAt(v.state(), &driverv1.Machine{Disks: v.disks()}, snapshot)
	if err != nil {
		return nil, err
	}
	p, _ := driver.Portray(v.Machine, disks, func(volume *driverv1.Volume, found *driverv1.SourceDisk) error {
		if found.Id, found.Format, found.SizeBytes = volume.GetId(), "raw", volume.GetSizeBytes(); volume.GetName() == "" {
			found.DataBytes = uint64(len(v.Data))
		}
		return nil
	})
	p.Transport = "memory"
	return p, nil
}

// Intake implements driver.Disks.
func (*Driver) Intake(context.Context) (*driverv1.Intake, error) {
	return &driverv1.Intake{Transport: "memory", Format: "raw", InPlace: true}, nil
}

// Land implements driver.Disks.
func (*Driver) Land(_ context.Context, refs []*driverv1.DiskRef) (ids []string, _ error) {
	for _, ref := range refs {
		ids = append(ids, landingID(ref))
	}
	return ids, nil
}

// MapDisk implements driver.Disks.
func (d *Driver) MapDisk(ctx context.Context, ref *driverv1.DiskRef, since string) ([]*driverv1.Extent, error) {
	return d.service().MapDisk(ctx, ref, since)
}

// ReadDisk implements driver.Disks.
func (d *Driver) ReadDisk(ctx context.Context, part *driverv1.DiskPart, take func(*driverv1.Chunk) error) error {
	return d.service().ReadDisk(ctx, part, take)
}

// DigestDisk implements driver.Disks.
func (d *Driver) DigestDisk(ctx context.Context, part *driverv1.DiskPart) (string, error) {
	return d.service().DigestDisk(ctx, part)
}

// WriteDisk implements driver.Disks.
func (d *Driver) WriteDisk(ctx context.Context, part *driverv1.DiskPart) (driver.DiskWriter, error) {
	return d.service().WriteDisk(ctx, part)
}

// CopyDisk implements driver.Disks.
func (d *Driver) CopyDisk(ctx context.Context, order *driverv1.CopyOrder, report func(*driverv1.CopyDiskResponse)) error {
	return d.service().CopyDisk(ctx, order, report)
}

// AdaptGuest implements driver.Disks.
func (*Driver) AdaptGuest(context.Context, *driverv1.AdaptGuestRequest) (*driverv1.AdaptGuestResponse, error) {
	return nil, driver.Errorf(driver.ErrUnsupported, "this driver's disks have no guest")
}
