package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/drover-vm/drover/internal/adapt"
	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/nbd"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// AdaptGuest implements driver.Disks. The guest's own programs run for this, so they write to a layer over each landing.
// That is dropped if they fail, and otherwise copied down.
func (s Service) AdaptGuest(ctx context.Context, request *driverv1.AdaptGuestRequest) (*driverv1.AdaptGuestResponse, error) {
	response := &driverv1.AdaptGuestResponse{NoWindowsDrivers: adapt.NoWindowsDrivers()}
	if err := adapt.Available(); err != nil {
		return nil, driver.Errorf(driver.ErrUnsupported, "%v, where the target's driver runs", err)
	} else if len(request.GetDisks()) == 0 {
		return response, nil
	}
	dir, err := os.MkdirTemp("", "drover-adapt")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	layers, err := s.adaptOnLayers(ctx, dir, request)
	for i, layer := range layers {
		if err == nil {
			err = s.copyDown(ctx, layer, request.GetDisks()[i])
		}
	}
	return response, err
}

func (s Service) adaptOnLayers(ctx context.Context, dir string, request *driverv1.AdaptGuestRequest) (layers []string, _ error) {
	for i, ref := range request.GetDisks() {
		if ref.GetLandingBytes() == 0 {
			return nil, driver.Errorf(driver.ErrInvalid, "only a guest on landings is adapted")
		}
		landing, err := s.OpenLanding(ctx, ref, false)
		if err != nil {
			return nil, err
		}
		defer func() { _ = landing.Close() }()
		socket, layer := filepath.Join(dir, fmt.Sprint(i, ".sock")), filepath.Join(dir, fmt.Sprint(i, ".qcow2"))
		listener, err := net.Listen("unix", socket)
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		go (&readOnly{device: landing.(*Device)}).serve(listener)
		if _, err := disk.QemuImg.Run(ctx, dir, "create", "-f", "qcow2", "-F", "raw", "-b", "nbd+unix:///?socket="+socket, layer); err != nil {
			return nil, err
		}
		layers = append(layers, layer)
	}
	return layers, adapt.Run(ctx, dir, layers, request.GetWindows(), request.GetNics())
}

// readOnly is a landing for the programs that read through a layer.
type readOnly struct {
	mu     sync.Mutex
	device *Device
}

func (r *readOnly) serve(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		go func() { _, _ = nbd.Serve(conn, r, r.device.Size), conn.Close() }()
	}
}

func (r *readOnly) Read(p []byte, offset uint64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.device.Read(p, offset)
}

func (*readOnly) Write([]byte, uint64) error { return os.ErrPermission }
func (*readOnly) Flush() error               { return nil }

// copyDown needs nothing below the layer, as that holds whole blocks.
func (s Service) copyDown(ctx context.Context, layer string, ref *driverv1.DiskRef) error {
	changes, err := Serving{Top: Over(nil, "qcow2", LocalFile(layer)), layers: new(uint32(1))}.Open(ctx)
	if err != nil {
		return err
	}
	extents, err := changes.Map()
	landing, writeErr := s.WriteDisk(ctx, &driverv1.DiskPart{Disk: ref})
	if writeErr != nil {
		return errors.Join(writeErr, changes.Close())
	} else if err == nil {
		err = changes.Scan(extents, func(offset uint64, data []byte) error {
			// Most of it is what has been trimmed.
			if !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
				return landing.Put(&driverv1.Chunk{Offset: offset, Zeros: uint64(len(data))})
			}
			return landing.Put(&driverv1.Chunk{Offset: offset, Data: data})
		})
	}
	return cmp.Or(err, landing.Close(), changes.Close())
}
