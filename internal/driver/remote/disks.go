package remote

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Survey implements driver.Disks.
func (c *Client) Survey(ctx context.Context, owner *driverv1.Owner, snapshot string) (*driverv1.Portrait, error) {
	r, err := c.disks.Survey(ctx, &driverv1.SurveyRequest{Owner: owner, Snapshot: snapshot})
	return r.GetPortrait(), fromStatus(err)
}

// Intake implements driver.Disks.
func (c *Client) Intake(ctx context.Context) (*driverv1.Intake, error) {
	r, err := c.disks.Intake(ctx, &driverv1.IntakeRequest{})
	return r.GetIntake(), fromStatus(err)
}

// MapDisk implements driver.Disks.
func (c *Client) MapDisk(ctx context.Context, disk *driverv1.DiskRef, since string) ([]*driverv1.Extent, error) {
	r, err := c.disks.MapDisk(ctx, &driverv1.MapDiskRequest{Disk: disk, Since: since})
	return r.GetExtents(), fromStatus(err)
}

// follow hands each response of a stream to take.
func follow[Q, R any](ctx context.Context, open func(context.Context, *Q, ...grpc.CallOption) (grpc.ServerStreamingClient[R], error), request *Q, take func(*R) error) error {
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := open(call, request)
	for err == nil {
		var response *R
		if response, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			if err := take(response); err != nil {
				return err
			}
		}
	}
	return cutOff(ctx, err)
}

// cutOff tells a session that has ended under a stream from a caller that has given up.
func cutOff(ctx context.Context, err error) error {
	if err = fromStatus(err); errors.Is(err, context.Canceled) && ctx.Err() == nil {
		return driver.Errorf(driver.ErrUnavailable, "the driver's session has ended")
	}
	return err
}

// ReadDisk implements driver.Disks.
func (c *Client) ReadDisk(ctx context.Context, part *driverv1.DiskPart, take func(*driverv1.Chunk) error) error {
	return follow(ctx, c.disks.ReadDisk, &driverv1.ReadDiskRequest{Part: part}, func(r *driverv1.ReadDiskResponse) error {
		if err := transfer.Unpack(r.GetChunk(), part.GetCompress()); err != nil {
			return err
		}
		return take(r.GetChunk())
	})
}

// DigestDisk implements driver.Disks.
func (c *Client) DigestDisk(ctx context.Context, part *driverv1.DiskPart) (string, error) {
	r, err := c.disks.DigestDisk(ctx, &driverv1.DigestDiskRequest{Part: part})
	return r.GetSha256(), fromStatus(err)
}

// WriteDisk implements driver.Disks.
func (c *Client) WriteDisk(ctx context.Context, part *driverv1.DiskPart) (driver.DiskWriter, error) {
	stream, err := c.disks.WriteDisk(ctx)
	if err != nil {
		return nil, fromStatus(err)
	}
	w := &diskWriter{ctx: ctx, stream: stream, compress: part.GetCompress()}
	return w, w.send(&driverv1.WriteDiskRequest{Step: &driverv1.WriteDiskRequest_Open{Open: part}})
}

type diskWriter struct {
	ctx      context.Context
	stream   driverv1.DiskService_WriteDiskClient
	compress bool
}

func (w *diskWriter) send(r *driverv1.WriteDiskRequest) error {
	err := w.stream.Send(r)
	if errors.Is(err, io.EOF) {
		return w.answer()
	}
	return cutOff(w.ctx, err)
}

func (w *diskWriter) answer() error {
	_, err := w.stream.Recv()
	return cutOff(w.ctx, err)
}

func (w *diskWriter) Put(chunk *driverv1.Chunk) error {
	return w.send(&driverv1.WriteDiskRequest{Step: &driverv1.WriteDiskRequest_Chunk{Chunk: transfer.Pack(chunk, w.compress)}})
}

func (w *diskWriter) Sync() error {
	if err := w.send(&driverv1.WriteDiskRequest{Step: &driverv1.WriteDiskRequest_Sync{Sync: true}}); err != nil {
		return err
	}
	return w.answer()
}

func (w *diskWriter) Close() error {
	_ = w.stream.CloseSend()
	if _, err := w.stream.Recv(); !errors.Is(err, io.EOF) {
		return cutOff(w.ctx, err)
	}
	return nil
}

// Land implements driver.Disks.
func (c *Client) Land(ctx context.Context, disks []*driverv1.DiskRef) ([]string, error) {
	r, err := c.disks.Land(ctx, &driverv1.LandRequest{Disks: disks})
	return r.GetImageIds(), fromStatus(err)
}

// AdaptGuest implements driver.Disks.
func (c *Client) AdaptGuest(ctx context.Context, request *driverv1.AdaptGuestRequest) (*driverv1.AdaptGuestResponse, error) {
	r, err := c.disks.AdaptGuest(ctx, request)
	return r, fromStatus(err)
}

// PutFirmware implements driver.Disks.
func (c *Client) PutFirmware(ctx context.Context, owner *driverv1.Owner, firmware *driverv1.Firmware) error {
	_, err := c.disks.PutFirmware(ctx, &driverv1.PutFirmwareRequest{Owner: owner, Firmware: firmware})
	return fromStatus(err)
}

// CopyDisk implements driver.Disks.
func (c *Client) CopyDisk(ctx context.Context, order *driverv1.CopyOrder, report func(*driverv1.CopyDiskResponse)) error {
	return follow(ctx, c.disks.CopyDisk, &driverv1.CopyDiskRequest{Order: order}, func(r *driverv1.CopyDiskResponse) error { report(r); return nil })
}

// Invite implements driver.Live.
func (c *Client) Invite(ctx context.Context, owner *driverv1.Owner) ([]byte, error) {
	r, err := c.live.Invite(ctx, &driverv1.InviteRequest{Owner: owner})
	return r.GetInvitation(), fromStatus(err)
}

// Move implements driver.Live.
func (c *Client) Move(ctx context.Context, request *driverv1.MoveRequest) (*driverv1.MoveResponse, error) {
	r, err := c.live.Move(ctx, request)
	return r, fromStatus(err)
}

func (s server) Survey(ctx context.Context, r *driverv1.SurveyRequest) (*driverv1.SurveyResponse, error) {
	portrait, err := serve(s, r, func(d driver.Disks) (*driverv1.Portrait, error) {
		portrait, err := d.Survey(ctx, r.GetOwner(), r.GetSnapshot())
		if _, further := d.(*Client); err == nil && !further {
			portrait.ServesPeers = true
		}
		return portrait, err
	})
	return &driverv1.SurveyResponse{Portrait: portrait}, err
}

func (s server) Intake(ctx context.Context, r *driverv1.IntakeRequest) (*driverv1.IntakeResponse, error) {
	intake, err := serve(s, r, func(d driver.Disks) (*driverv1.Intake, error) { return d.Intake(ctx) })
	return &driverv1.IntakeResponse{Intake: intake}, err
}

func (s server) MapDisk(ctx context.Context, r *driverv1.MapDiskRequest) (*driverv1.MapDiskResponse, error) {
	extents, err := serve(s, r, func(d driver.Disks) ([]*driverv1.Extent, error) { return d.MapDisk(ctx, r.GetDisk(), r.GetSince()) })
	return &driverv1.MapDiskResponse{Extents: extents}, err
}

func (s server) ReadDisk(r *driverv1.ReadDiskRequest, stream driverv1.DiskService_ReadDiskServer) error {
	disk := r.GetPart().GetDisk()
	if id, isPeer := readerOf(stream.Context()); isPeer && (id != disk.GetOwner().GetId() || disk.GetLandingBytes() > 0) {
		return errPeer
	}
	_, err := serve(s, r, func(d driver.Disks) (any, error) {
		return nil, d.ReadDisk(stream.Context(), r.GetPart(), func(chunk *driverv1.Chunk) error {
			return stream.Send(&driverv1.ReadDiskResponse{Chunk: transfer.Pack(chunk, r.GetPart().GetCompress())})
		})
	})
	return err
}

func (s server) DigestDisk(ctx context.Context, r *driverv1.DigestDiskRequest) (*driverv1.DigestDiskResponse, error) {
	sum, err := serve(s, r, func(d driver.Disks) (string, error) { return d.DigestDisk(ctx, r.GetPart()) })
	return &driverv1.DigestDiskResponse{Sha256: sum}, err
}

func (s server) WriteDisk(stream driverv1.DiskService_WriteDiskServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	_, err = serve(s, first, func(d driver.Disks) (any, error) {
		w, err := d.WriteDisk(stream.Context(), first.GetOpen())
		if err != nil {
			return nil, err
		}
		for err == nil {
			var r *driverv1.WriteDiskRequest
			switch r, err = stream.Recv(); {
			case errors.Is(err, io.EOF):
				return nil, w.Close()
			case r.GetSync():
				if err = w.Sync(); err == nil {
					err = stream.Send(&driverv1.WriteDiskResponse{})
				}
			case err == nil:
				if err = transfer.Unpack(r.GetChunk(), first.GetOpen().GetCompress()); err == nil {
					err = w.Put(r.GetChunk())
				}
			}
		}
		return nil, cmp.Or(w.Close(), err)
	})
	return err
}

func (s server) Land(ctx context.Context, r *driverv1.LandRequest) (*driverv1.LandResponse, error) {
	ids, err := serve(s, r, func(d driver.Disks) ([]string, error) { return d.Land(ctx, r.GetDisks()) })
	return &driverv1.LandResponse{ImageIds: ids}, err
}

func (s server) AdaptGuest(ctx context.Context, r *driverv1.AdaptGuestRequest) (*driverv1.AdaptGuestResponse, error) {
	return serve(s, r, func(d driver.Disks) (*driverv1.AdaptGuestResponse, error) { return d.AdaptGuest(ctx, r) })
}

func (s server) PutFirmware(ctx context.Context, r *driverv1.PutFirmwareRequest) (*driverv1.PutFirmwareResponse, error) {
	return serve(s, r, func(d driver.Disks) (*driverv1.PutFirmwareResponse, error) {
		return &driverv1.PutFirmwareResponse{}, d.PutFirmware(ctx, r.GetOwner(), r.GetFirmware())
	})
}

func (s server) CopyDisk(r *driverv1.CopyDiskRequest, stream driverv1.DiskService_CopyDiskServer) error {
	ctx, order, report := stream.Context(), r.GetOrder(), func(progress *driverv1.CopyDiskResponse) { _ = stream.Send(progress) }
	_, err := serve(s, r, func(d driver.Disks) (any, error) {
		if _, further := d.(*Client); further || order.GetPeer() == nil {
			return nil, d.CopyDisk(ctx, order, report)
		}
		source, err := dialPeer(order.GetPeer())
		if err != nil {
			return nil, err
		}
		defer func() { _ = source.Close() }()
		return nil, transfer.Copy(ctx, order, source, d, report)
	})
	return err
}

func (s server) Invite(ctx context.Context, r *driverv1.InviteRequest) (*driverv1.InviteResponse, error) {
	if caller, known := peer.FromContext(ctx); known {
		if own, overTCP := caller.LocalAddr.(*net.TCPAddr); overTCP {
			ctx = driver.WithReachedAt(ctx, own.IP.String())
		}
	}
	invitation, err := serve(s, r, func(d driver.Live) ([]byte, error) { return d.Invite(ctx, r.GetOwner()) })
	return &driverv1.InviteResponse{Invitation: invitation}, err
}

func (s server) Move(ctx context.Context, r *driverv1.MoveRequest) (*driverv1.MoveResponse, error) {
	return serve(s, r, func(d driver.Live) (*driverv1.MoveResponse, error) { return d.Move(ctx, r) })
}
