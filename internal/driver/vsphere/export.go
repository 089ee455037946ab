package vsphere

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/blueprint"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	"github.com/drover-vm/drover/internal/driver/vsphere/vim"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// moment is a VM as it is now, or was at a snapshot.
type moment struct {
	// then has the devices of that time.
	now, then *inventory.VM
	snapshot  *inventory.Ref
}

func (d *Driver) momentOf(ctx context.Context, owner *driverv1.Owner, snapshot string) (l *link, at moment, err error) {
	if l, at.now, err = d.look(ctx, owner); err != nil {
		return nil, at, err
	} else if at.then = at.now; snapshot == "" {
		return l, at, nil
	}
	s := at.now.Listed(snapshot)
	if s == nil {
		return nil, at, driver.NoSnapshot(snapshot)
	}
	at.snapshot = &s.Ref
	at.then, err = blueprint.At(at.now, s)
	return l, at, err
}

func (at moment) disk(volume *driverv1.Volume) *types.VirtualDisk {
	return blueprint.OwnOf(at.then).Disks[volume.GetId()]
}

func (d *Driver) openDisk(ctx context.Context, ref *driverv1.DiskRef, since string) (transfer.Disk, error) {
	l, at, err := d.momentOf(ctx, ref.GetOwner(), ref.GetSnapshot())
	if err != nil {
		return nil, err
	}
	volume, err := driver.Readable(d.stateOf(l, at.now), &driverv1.Machine{Disks: blueprint.Volumes(at.now)}, ref)
	if err != nil {
		return nil, err
	}
	disk := at.disk(volume)
	switch {
	case d.nbdkit() == nil && since != "":
		return nil, driver.Errorf(driver.ErrUnsupported, "NFC reads only whole disks; %s", installVDDK)
	case since != "":
		_, earlier, err := d.momentOf(ctx, ref.GetOwner(), since)
		if err != nil {
			return nil, err
		}
		return l.changes(ctx, at, disk, earlier.disk(volume))
	case d.nbdkit() != nil:
		return d.openWithVDDK(ctx, l, at, disk)
	}
	return transfer.Stream{Size: blueprint.Size(disk), Read: func(give func(uint64, []byte) error) error {
		open := func() (*export, func(), error) { return l.export(ctx, at) }
		return d.leases.Use(ctx, cmp.Or(at.snapshot, &at.now.Ref).Value, open, func(e *export) error { return l.download(ctx, e, at, disk, give) })
	}}, nil
}

// export is a lease on all of a VM's disks, of which vCenter gives one at a time.
type export struct {
	disks []types.HttpNfcLeaseDeviceUrl
	// A disk's turn is held while it is downloaded.
	turns driver.Turns
}

func (l *link) export(ctx context.Context, at moment) (*export, func(), error) {
	var (
		lease inventory.Ref
		err   error
	)
	// The answer is waited for, as a lease that nobody knows of holds the VM until it times out.
	asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if at.snapshot != nil {
		res, exportErr := methods.ExportSnapshot(asking, l, &types.ExportSnapshot{This: *at.snapshot})
		lease, err = cmp.Or(res, &types.ExportSnapshotResponse{}).Returnval, exportErr
	} else {
		res, exportErr := methods.ExportVm(asking, l, &types.ExportVm{This: at.now.Ref})
		lease, err = cmp.Or(res, &types.ExportVmResponse{}).Returnval, exportErr
	}
	if err != nil {
		return nil, nil, failed("export the VM", err)
	}
	info, end, err := l.hold(ctx, lease)
	if err != nil {
		return nil, nil, failed("export the VM", err)
	}
	disks := slices.DeleteFunc(info.DeviceUrl, func(u types.HttpNfcLeaseDeviceUrl) bool { return u.Disk != nil && !*u.Disk })
	return &export{disks: disks}, func() { _ = end(true) }, nil
}

// download finds a disk by its key, which ends in the type and number of its controller, and its unit.
func (l *link) download(ctx context.Context, e *export, at moment, disk *types.VirtualDisk, give func(uint64, []byte) error) error {
	controller, seat := at.then.Devices.FindByKey(disk.ControllerKey), "none"
	if c, is := controller.(types.BaseVirtualController); is && disk.UnitNumber != nil {
		seat = strings.ToLower(fmt.Sprintf("/%s%d:%d", at.then.Devices.TypeName(controller), c.GetVirtualController().BusNumber, *disk.UnitNumber))
	}
	i := slices.IndexFunc(e.disks, func(u types.HttpNfcLeaseDeviceUrl) bool {
		return strings.HasSuffix(strings.ToLower(u.Key), seat) || len(blueprint.Disks(at.then.Devices)) == 1
	})
	if i < 0 {
		return errors.New("vCenter's export gives no address for it")
	}
	address, err := l.ParseURL(e.disks[i].Url)
	if err != nil {
		return errors.New("vCenter gives a malformed address for it")
	}
	endTurn, err := e.turns.Take(ctx, &driverv1.Owner{Name: seat})
	if err != nil {
		return err
	}
	defer endTurn()
	content, receiving := io.Pipe()
	var receiver sync.WaitGroup
	defer receiver.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer func() { _ = content.Close() }()
	receiver.Go(func() {
		request := &http.Request{Method: http.MethodGet, URL: address, Header: http.Header{}}
		receiving.CloseWithError(vim.Transfer(ctx, l.Session.HostClient(e.disks[i].SslThumbprint), request, receiving))
	})
	return transfer.ScanVMDK(content, blueprint.Size(disk), give)
}
