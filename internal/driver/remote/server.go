package remote

import (
	"context"
	"math"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Register serves d and whichever optional services it has.
func Register(registrar grpc.ServiceRegistrar, d driver.Driver) {
	s := server{driver: d}
	driverv1.RegisterDriverServiceServer(registrar, s)
	driverv1.RegisterImageServiceServer(registrar, s)
	driverv1.RegisterGuestServiceServer(registrar, s)
	driverv1.RegisterConsoleServiceServer(registrar, s)
	driverv1.RegisterNetworkServiceServer(registrar, s)
	driverv1.RegisterAdoptionServiceServer(registrar, s)
	driverv1.RegisterSnapshotServiceServer(registrar, s)
	driverv1.RegisterCloneServiceServer(registrar, s)
	driverv1.RegisterClaimServiceServer(registrar, s)
	driverv1.RegisterDiskServiceServer(registrar, s)
	driverv1.RegisterLiveServiceServer(registrar, s)
	driverv1.RegisterMeterServiceServer(registrar, s)
}

type server struct {
	driverv1.UnimplementedDriverServiceServer
	driverv1.UnimplementedImageServiceServer
	driverv1.UnimplementedGuestServiceServer
	driverv1.UnimplementedConsoleServiceServer
	driverv1.UnimplementedNetworkServiceServer
	driverv1.UnimplementedAdoptionServiceServer
	driverv1.UnimplementedSnapshotServiceServer
	driverv1.UnimplementedCloneServiceServer
	driverv1.UnimplementedClaimServiceServer
	driverv1.UnimplementedDiskServiceServer
	driverv1.UnimplementedLiveServiceServer
	driverv1.UnimplementedMeterServiceServer

	driver driver.Driver
}

// understood refuses a request from a newer manager with fields that this driver would drop in silence.
func understood(request proto.Message) error {
	return toStatus(protorange.Range(request.ProtoReflect(), func(at protopath.Values) error {
		if at.Index(-1).Step.Kind() == protopath.UnknownAccessStep {
			return driver.Errorf(driver.ErrUnsupported, "the driver is too old for some fields of this request; upgrade it")
		}
		return nil
	}))
}

func (s server) Describe(ctx context.Context, _ *driverv1.DescribeRequest) (*driverv1.DescribeResponse, error) {
	info, err := s.driver.Describe(ctx)
	return &driverv1.DescribeResponse{Info: info}, toStatus(err)
}

func (s server) Check(ctx context.Context, r *driverv1.CheckRequest) (*driverv1.CheckResponse, error) {
	if err := understood(r); err != nil {
		return nil, err
	}
	findings, err := s.driver.Check(ctx, r.GetMachine())
	return &driverv1.CheckResponse{Findings: findings}, toStatus(err)
}

func (s server) Apply(ctx context.Context, r *driverv1.ApplyRequest) (*driverv1.ApplyResponse, error) {
	if err := understood(r); err != nil {
		return nil, err
	}
	state, err := s.driver.Apply(ctx, r.GetMachine(), r.GetIfAbsent())
	return &driverv1.ApplyResponse{State: state}, toStatus(err)
}

func (s server) Get(ctx context.Context, r *driverv1.GetRequest) (*driverv1.GetResponse, error) {
	state, err := s.driver.Get(ctx, r.GetOwner())
	return &driverv1.GetResponse{State: state}, toStatus(err)
}

func (s server) List(ctx context.Context, _ *driverv1.ListRequest) (*driverv1.ListResponse, error) {
	states, err := s.driver.List(ctx)
	return &driverv1.ListResponse{States: states}, toStatus(err)
}

func (s server) Watch(_ *driverv1.WatchRequest, stream driverv1.DriverService_WatchServer) error {
	return toStatus(s.driver.Watch(stream.Context(), func(event *driverv1.Event) error {
		return stream.Send(&driverv1.WatchResponse{Event: event})
	}))
}

func (s server) SetPower(ctx context.Context, r *driverv1.SetPowerRequest) (*driverv1.SetPowerResponse, error) {
	state, err := s.driver.SetPower(ctx, r.GetOwner(), r.GetAction())
	return &driverv1.SetPowerResponse{State: state}, toStatus(err)
}

func (s server) Delete(ctx context.Context, r *driverv1.DeleteRequest) (*driverv1.DeleteResponse, error) {
	return &driverv1.DeleteResponse{}, toStatus(s.driver.Delete(ctx, r.GetOwner()))
}

func (s server) UploadImage(stream driverv1.ImageService_UploadImageServer) error {
	images, err := driver.Service[driver.Images](s.driver)
	if err != nil {
		return toStatus(err)
	}
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if err := understood(first); err != nil {
		return err
	}
	if err := images.UploadImage(stream.Context(), first.GetImage(), receive(stream, (*driverv1.UploadImageRequest).GetContent)); err != nil {
		return toStatus(err)
	}
	return stream.SendAndClose(&driverv1.UploadImageResponse{})
}

func (s server) Dial(stream driverv1.GuestService_DialServer) error {
	guest, err := driver.Service[driver.Guest](s.driver)
	if err != nil {
		return toStatus(err)
	}
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if first.GetPort() > math.MaxUint16 {
		return toStatus(driver.Errorf(driver.ErrInvalid, "%d is not a port", first.GetPort()))
	}
	conn, err := guest.Dial(stream.Context(), first.GetOwner(), uint16(first.GetPort()))
	if err != nil {
		return toStatus(err)
	}
	// If this cannot be sent, the call is over and Splice ends at once.
	_ = stream.Send(&driverv1.DialResponse{})
	out := sender(func(p []byte) error { return stream.Send(&driverv1.DialResponse{Data: p}) })
	return toStatus(driver.Splice(stream.Context(), conn, receive(stream, (*driverv1.DialRequest).GetData), out))
}

func (s server) Screen(stream driverv1.ConsoleService_ScreenServer) error {
	console, err := driver.Service[driver.Console](s.driver)
	if err != nil {
		return toStatus(err)
	}
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	out := sender(func(p []byte) error { return stream.Send(&driverv1.ScreenResponse{Output: p}) })
	return toStatus(console.Screen(stream.Context(), first.GetOwner(), receive(stream, (*driverv1.ScreenRequest).GetInput), out))
}

func (s server) Exec(stream driverv1.GuestService_ExecServer) error {
	guest, err := driver.Service[driver.Guest](s.driver)
	if err != nil {
		return toStatus(err)
	}
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	var sending sync.Mutex
	send := func(response *driverv1.ExecResponse) error {
		sending.Lock()
		defer sending.Unlock()
		return stream.Send(response)
	}
	code, err := guest.Exec(stream.Context(), first.GetOwner(), first.GetCommand(), driver.Streams{
		Login: first.GetLogin(),
		In:    receive(stream, (*driverv1.ExecRequest).GetStdin),
		Out: sender(func(p []byte) error {
			return send(&driverv1.ExecResponse{Kind: &driverv1.ExecResponse_Stdout{Stdout: p}})
		}),
		Err: sender(func(p []byte) error {
			return send(&driverv1.ExecResponse{Kind: &driverv1.ExecResponse_Stderr{Stderr: p}})
		}),
	})
	if err != nil {
		return toStatus(err)
	}
	return send(&driverv1.ExecResponse{Kind: &driverv1.ExecResponse_ExitCode{ExitCode: int32(code)}})
}

func (s server) Attach(stream driverv1.ConsoleService_AttachServer) error {
	console, err := driver.Service[driver.Console](s.driver)
	if err != nil {
		return toStatus(err)
	}
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	in := receive(stream, (*driverv1.AttachRequest).GetInput)
	out := sender(func(p []byte) error { return stream.Send(&driverv1.AttachResponse{Output: p}) })
	return toStatus(console.Attach(stream.Context(), first.GetOwner(), in, out))
}

func (s server) Log(r *driverv1.LogRequest, stream driverv1.ConsoleService_LogServer) error {
	console, err := driver.Service[driver.Console](s.driver)
	if err != nil {
		return toStatus(err)
	}
	out := sender(func(p []byte) error { return stream.Send(&driverv1.LogResponse{Output: p}) })
	return toStatus(console.Log(stream.Context(), r.GetOwner(), r.GetFollow(), out))
}

// serve hands a request that is understood to the optional service S.
func serve[S, T any](s server, request proto.Message, call func(S) (T, error)) (result T, _ error) {
	if err := understood(request); err != nil {
		return result, err
	}
	service, err := driver.Service[S](s.driver)
	if err == nil {
		result, err = call(service)
	}
	return result, toStatus(err)
}

func (s server) PrepareImage(ctx context.Context, r *driverv1.PrepareImageRequest) (*driverv1.PrepareImageResponse, error) {
	return serve(s, r, func(d driver.Images) (*driverv1.PrepareImageResponse, error) {
		state, err := d.PrepareImage(ctx, r.GetImage())
		return &driverv1.PrepareImageResponse{State: state}, err
	})
}

func (s server) ListImages(ctx context.Context, r *driverv1.ListImagesRequest) (*driverv1.ListImagesResponse, error) {
	return serve(s, r, func(d driver.Images) (*driverv1.ListImagesResponse, error) {
		refs, err := d.ListImages(ctx)
		return &driverv1.ListImagesResponse{Refs: refs}, err
	})
}

func (s server) ReleaseImages(ctx context.Context, r *driverv1.ReleaseImagesRequest) (*driverv1.ReleaseImagesResponse, error) {
	return serve(s, r, func(d driver.Images) (*driverv1.ReleaseImagesResponse, error) {
		return &driverv1.ReleaseImagesResponse{}, d.ReleaseImages(ctx, r.GetRefs())
	})
}

func (s server) SetPolicy(ctx context.Context, r *driverv1.SetPolicyRequest) (*driverv1.SetPolicyResponse, error) {
	return serve(s, r, func(d driver.Networks) (*driverv1.SetPolicyResponse, error) {
		return &driverv1.SetPolicyResponse{}, d.SetPolicy(ctx, r.GetOwner(), r.GetNetwork(), r.GetPolicy())
	})
}

func (s server) Discover(ctx context.Context, r *driverv1.DiscoverRequest) (*driverv1.DiscoverResponse, error) {
	return serve(s, r, func(d driver.Adoption) (*driverv1.DiscoverResponse, error) {
		found, err := d.Discover(ctx, r.GetId())
		return &driverv1.DiscoverResponse{Found: found}, err
	})
}

func (s server) Adopt(ctx context.Context, r *driverv1.AdoptRequest) (*driverv1.AdoptResponse, error) {
	return serve(s, r, func(d driver.Adoption) (*driverv1.AdoptResponse, error) {
		state, err := d.Adopt(ctx, r.GetId(), r.GetName(), r.GetMachine())
		return &driverv1.AdoptResponse{State: state}, err
	})
}
