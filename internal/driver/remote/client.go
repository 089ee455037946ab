package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/unixsock"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Client is the driver at the other end of a connection. It has every optional service; those that the other end
// lacks fail as unsupported.
type Client struct {
	conn    Conn
	driver  driverv1.DriverServiceClient
	images  driverv1.ImageServiceClient
	guest   driverv1.GuestServiceClient
	console driverv1.ConsoleServiceClient
	network driverv1.NetworkServiceClient
	adopter driverv1.AdoptionServiceClient
	saver   driverv1.SnapshotServiceClient
	cloner  driverv1.CloneServiceClient
	claims  driverv1.ClaimServiceClient
	disks   driverv1.DiskServiceClient
	live    driverv1.LiveServiceClient
	meters  driverv1.MeterServiceClient
}

// Conn carries a Client's calls.
type Conn interface {
	grpc.ClientConnInterface
	io.Closer
}

// NewClient takes over conn.
func NewClient(conn Conn) *Client {
	return &Client{
		conn:    conn,
		driver:  driverv1.NewDriverServiceClient(conn),
		images:  driverv1.NewImageServiceClient(conn),
		guest:   driverv1.NewGuestServiceClient(conn),
		console: driverv1.NewConsoleServiceClient(conn),
		network: driverv1.NewNetworkServiceClient(conn),
		adopter: driverv1.NewAdoptionServiceClient(conn),
		saver:   driverv1.NewSnapshotServiceClient(conn),
		cloner:  driverv1.NewCloneServiceClient(conn),
		claims:  driverv1.NewClaimServiceClient(conn),
		disks:   driverv1.NewDiskServiceClient(conn),
		live:    driverv1.NewLiveServiceClient(conn),
		meters:  driverv1.NewMeterServiceClient(conn),
	}
}

// Close implements driver.Driver.
func (c *Client) Close() error { return c.conn.Close() }

// Describe implements driver.Driver.
func (c *Client) Describe(ctx context.Context) (*driverv1.Info, error) {
	r, err := c.driver.Describe(ctx, &driverv1.DescribeRequest{})
	return r.GetInfo(), fromStatus(err)
}

// Check implements driver.Driver.
func (c *Client) Check(ctx context.Context, m *driverv1.Machine) (*driverv1.Findings, error) {
	r, err := c.driver.Check(ctx, &driverv1.CheckRequest{Machine: m})
	return r.GetFindings(), fromStatus(err)
}

// Apply implements driver.Driver.
func (c *Client) Apply(ctx context.Context, m *driverv1.Machine, ifAbsent driverv1.IfAbsent) (*driverv1.State, error) {
	r, err := c.driver.Apply(ctx, &driverv1.ApplyRequest{Machine: m, IfAbsent: ifAbsent})
	return r.GetState(), fromStatus(err)
}

// Get implements driver.Driver.
func (c *Client) Get(ctx context.Context, owner *driverv1.Owner) (*driverv1.State, error) {
	r, err := c.driver.Get(ctx, &driverv1.GetRequest{Owner: owner})
	return r.GetState(), fromStatus(err)
}

// List implements driver.Driver.
func (c *Client) List(ctx context.Context) ([]*driverv1.State, error) {
	r, err := c.driver.List(ctx, &driverv1.ListRequest{})
	return r.GetStates(), fromStatus(err)
}

// SetPower implements driver.Driver.
func (c *Client) SetPower(ctx context.Context, owner *driverv1.Owner, action driverv1.PowerAction) (*driverv1.State, error) {
	r, err := c.driver.SetPower(ctx, &driverv1.SetPowerRequest{Owner: owner, Action: action})
	return r.GetState(), fromStatus(err)
}

// Delete implements driver.Driver.
func (c *Client) Delete(ctx context.Context, owner *driverv1.Owner) error {
	_, err := c.driver.Delete(ctx, &driverv1.DeleteRequest{Owner: owner})
	return fromStatus(err)
}

// PrepareImage implements driver.Images.
func (c *Client) PrepareImage(ctx context.Context, image *driverv1.Image) (*driverv1.ImageState, error) {
	r, err := c.images.PrepareImage(ctx, &driverv1.PrepareImageRequest{Image: image})
	return r.GetState(), fromStatus(err)
}

// UploadImage implements driver.Images.
func (c *Client) UploadImage(ctx context.Context, image *driverv1.Image, content io.Reader) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := c.images.UploadImage(ctx)
	if err != nil {
		return fromStatus(err)
	}
	feed(stream, cancel, &driverv1.UploadImageRequest{Image: image}, content,
		func(p []byte) *driverv1.UploadImageRequest { return &driverv1.UploadImageRequest{Content: p} })
	_, err = stream.CloseAndRecv()
	return cmp.Or(context.Cause(ctx), fromStatus(err))
}

// ListImages implements driver.Images.
func (c *Client) ListImages(ctx context.Context) ([]*driverv1.ImageRef, error) {
	r, err := c.images.ListImages(ctx, &driverv1.ListImagesRequest{})
	return r.GetRefs(), fromStatus(err)
}

// ReleaseImages implements driver.Images.
func (c *Client) ReleaseImages(ctx context.Context, refs []*driverv1.ImageRef) error {
	_, err := c.images.ReleaseImages(ctx, &driverv1.ReleaseImagesRequest{Refs: refs})
	return fromStatus(err)
}

// SetPolicy implements driver.Networks.
func (c *Client) SetPolicy(ctx context.Context, owner *driverv1.Owner, network string, policy *driverv1.NicPolicy) error {
	_, err := c.network.SetPolicy(ctx, &driverv1.SetPolicyRequest{Owner: owner, Network: network, Policy: policy})
	return fromStatus(err)
}

// Discover implements driver.Adoption.
func (c *Client) Discover(ctx context.Context, id string) ([]*driverv1.Found, error) {
	r, err := c.adopter.Discover(ctx, &driverv1.DiscoverRequest{Id: id})
	return r.GetFound(), fromStatus(err)
}

// Adopt implements driver.Adoption.
func (c *Client) Adopt(ctx context.Context, id, name string, m *driverv1.Machine) (*driverv1.State, error) {
	r, err := c.adopter.Adopt(ctx, &driverv1.AdoptRequest{Id: id, Name: name, Machine: m})
	return r.GetState(), fromStatus(err)
}

// Watch implements driver.Driver.
func (c *Client) Watch(ctx context.Context, send func(*driverv1.Event) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.driver.Watch(ctx, &driverv1.WatchRequest{})
	if err != nil {
		return fromStatus(err)
	}
	if err := drain(stream, func(r *driverv1.WatchResponse) error { return send(r.GetEvent()) }); err != nil {
		return err
	}
	return driver.Errorf(driver.ErrUnavailable, "the driver ended the watch")
}

// Exec implements driver.Guest.
func (c *Client) Exec(ctx context.Context, owner *driverv1.Owner, command []string, streams driver.Streams) (int, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := c.guest.Exec(ctx)
	if err != nil {
		return 0, fromStatus(err)
	}
	go feed(stream, cancel, &driverv1.ExecRequest{Owner: owner, Command: command, Login: streams.Login}, streams.In,
		func(p []byte) *driverv1.ExecRequest { return &driverv1.ExecRequest{Stdin: p} })
	var exit *driverv1.ExecResponse_ExitCode
	err = drain(stream, func(r *driverv1.ExecResponse) (err error) {
		switch kind := r.GetKind().(type) {
		case *driverv1.ExecResponse_Stdout:
			_, err = streams.Out.Write(kind.Stdout)
		case *driverv1.ExecResponse_Stderr:
			_, err = streams.Err.Write(kind.Stderr)
		case *driverv1.ExecResponse_ExitCode:
			exit = kind
		}
		return err
	})
	if err != nil || exit == nil {
		return 0, cmp.Or(context.Cause(ctx), err, errors.New("the driver gave no exit code"))
	}
	return int(exit.ExitCode), nil
}

// Attach implements driver.Console.
func (c *Client) Attach(ctx context.Context, owner *driverv1.Owner, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := c.console.Attach(ctx)
	if err != nil {
		return fromStatus(err)
	}
	go feed(stream, cancel, &driverv1.AttachRequest{Owner: owner}, in,
		func(p []byte) *driverv1.AttachRequest { return &driverv1.AttachRequest{Input: p} })
	return drain(stream, func(r *driverv1.AttachResponse) error {
		_, err := out.Write(r.GetOutput())
		return err
	})
}

// Screen implements driver.Console.
func (c *Client) Screen(ctx context.Context, owner *driverv1.Owner, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := c.console.Screen(ctx)
	if err != nil {
		return fromStatus(err)
	}
	go feed(stream, cancel, &driverv1.ScreenRequest{Owner: owner}, in,
		func(p []byte) *driverv1.ScreenRequest { return &driverv1.ScreenRequest{Input: p} })
	return drain(stream, func(r *driverv1.ScreenResponse) error {
		_, err := out.Write(r.GetOutput())
		return err
	})
}

// Dial implements driver.Guest.
func (c *Client) Dial(ctx context.Context, owner *driverv1.Owner, port uint16) (driver.Conn, error) {
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { end(ctx.Err()) })()
	near, far, err := unixsock.Pair()
	if err != nil {
		end(nil)
		return nil, err
	}
	stream, err := c.guest.Dial(life)
	if err == nil {
		go feed(stream, end, &driverv1.DialRequest{Owner: owner, Port: uint32(port)}, far,
			func(p []byte) *driverv1.DialRequest { return &driverv1.DialRequest{Data: p} })
		_, err = stream.Recv()
	}
	if err != nil {
		end(nil)
		return nil, errors.Join(fromStatus(err), near.Close(), far.Close())
	}
	go func() {
		_ = drain(stream, func(r *driverv1.DialResponse) error {
			_, err := far.Write(r.GetData())
			return err
		})
		_ = far.Close()
		end(nil)
	}()
	return tunnel{near, end}, nil
}

// tunnel is a connection whose Close also ends the call that carries it.
type tunnel struct {
	driver.Conn

	end func(error)
}

func (t tunnel) Close() error {
	t.end(nil)
	return t.Conn.Close()
}

// Log implements driver.Console.
func (c *Client) Log(ctx context.Context, owner *driverv1.Owner, follow bool, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.console.Log(ctx, &driverv1.LogRequest{Owner: owner, Follow: follow})
	if err != nil {
		return fromStatus(err)
	}
	return drain(stream, func(r *driverv1.LogResponse) error {
		_, err := out.Write(r.GetOutput())
		return err
	})
}

type requests[Request any] interface {
	Send(*Request) error
	CloseSend() error
}

// feed sends first and then in. Input that breaks off aborts the call, so that it is not taken for all there is.
// io.EOF from Send says that the call is over, and Recv has the reason.
func feed[Request any](stream requests[Request], abort func(error), first *Request, in io.Reader, wrap func([]byte) *Request) {
	err := stream.Send(first)
	if err == nil {
		_, err = io.Copy(sender(func(p []byte) error { return stream.Send(wrap(p)) }), in)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		abort(fmt.Errorf("send the input: %w", err))
		return
	}
	_ = stream.CloseSend()
}

// drain hands each response to use, until the stream ends.
func drain[Response any](stream interface{ Recv() (*Response, error) }, use func(*Response) error) error {
	for {
		r, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fromStatus(err)
		}
		if err := use(r); err != nil {
			return err
		}
	}
}
