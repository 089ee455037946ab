package driver

import (
	"context"
	"errors"
	"io"
	"time"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Interceptor runs around one call of the named method.
type Interceptor func(ctx context.Context, method string, call func(context.Context) error) error

// Deadline gives up on a call after limit. The outcome of that call is unknown.
func Deadline(limit time.Duration) Interceptor {
	return func(ctx context.Context, method string, call func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		err := call(ctx)
		if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return Errorf(ErrUnavailable, "the hypervisor did not finish %s within %s", method, limit)
		}
		return err
	}
}

// Decorate runs around each call of d, but for streams and those of Disks and Live.
func Decorate(d Driver, around Interceptor) Driver { return decorated{Driver: d, around: around} }

type decorated struct {
	Driver
	around Interceptor
}

func intercept[T any](ctx context.Context, d decorated, method string, call func(context.Context) (T, error)) (T, error) {
	var result T
	err := d.around(ctx, method, func(ctx context.Context) (err error) {
		result, err = call(ctx)
		return err
	})
	return result, err
}

func (d decorated) Unwrap() Driver { return d.Driver }

func (d decorated) Describe(ctx context.Context) (*driverv1.Info, error) {
	return intercept(ctx, d, "Describe", d.Driver.Describe)
}

func (d decorated) Check(ctx context.Context, m *driverv1.Machine) (*driverv1.Findings, error) {
	return intercept(ctx, d, "Check", func(ctx context.Context) (*driverv1.Findings, error) {
		return d.Driver.Check(ctx, m)
	})
}

func (d decorated) Apply(ctx context.Context, m *driverv1.Machine, ifAbsent driverv1.IfAbsent) (*driverv1.State, error) {
	return intercept(ctx, d, "Apply", func(ctx context.Context) (*driverv1.State, error) {
		return d.Driver.Apply(ctx, m, ifAbsent)
	})
}

func (d decorated) Get(ctx context.Context, owner *driverv1.Owner) (*driverv1.State, error) {
	return intercept(ctx, d, "Get", func(ctx context.Context) (*driverv1.State, error) {
		return d.Driver.Get(ctx, owner)
	})
}

func (d decorated) List(ctx context.Context) ([]*driverv1.State, error) {
	return intercept(ctx, d, "List", d.Driver.List)
}

func (d decorated) SetPower(ctx context.Context, owner *driverv1.Owner, action driverv1.PowerAction) (*driverv1.State, error) {
	return intercept(ctx, d, "SetPower", func(ctx context.Context) (*driverv1.State, error) {
		return d.Driver.SetPower(ctx, owner, action)
	})
}

func (d decorated) Delete(ctx context.Context, owner *driverv1.Owner) error {
	return d.around(ctx, "Delete", func(ctx context.Context) error { return d.Driver.Delete(ctx, owner) })
}

// within is intercept for a call of the optional service S.
func within[S, T any](ctx context.Context, d decorated, method string, call func(context.Context, S) (T, error)) (T, error) {
	return intercept(ctx, d, method, func(ctx context.Context) (result T, _ error) {
		service, err := Service[S](d.Driver)
		if err != nil {
			return result, err
		}
		return call(ctx, service)
	})
}

func (d decorated) PrepareImage(ctx context.Context, image *driverv1.Image) (*driverv1.ImageState, error) {
	return within(ctx, d, "PrepareImage", func(ctx context.Context, images Images) (*driverv1.ImageState, error) {
		return images.PrepareImage(ctx, image)
	})
}

func (d decorated) ListImages(ctx context.Context) ([]*driverv1.ImageRef, error) {
	return within(ctx, d, "ListImages", func(ctx context.Context, images Images) ([]*driverv1.ImageRef, error) {
		return images.ListImages(ctx)
	})
}

func (d decorated) ReleaseImages(ctx context.Context, refs []*driverv1.ImageRef) error {
	_, err := within(ctx, d, "ReleaseImages", func(ctx context.Context, images Images) (any, error) {
		return nil, images.ReleaseImages(ctx, refs)
	})
	return err
}

func (d decorated) UploadImage(ctx context.Context, image *driverv1.Image, content io.Reader) error {
	images, err := Service[Images](d.Driver)
	if err != nil {
		return err
	}
	return images.UploadImage(ctx, image, content)
}

func (d decorated) SetPolicy(ctx context.Context, owner *driverv1.Owner, network string, policy *driverv1.NicPolicy) error {
	networks, err := Service[Networks](d.Driver)
	if err != nil {
		return err
	}
	return d.around(ctx, "SetPolicy", func(ctx context.Context) error { return networks.SetPolicy(ctx, owner, network, policy) })
}

func (d decorated) Discover(ctx context.Context, id string) ([]*driverv1.Found, error) {
	return within(ctx, d, "Discover", func(ctx context.Context, adoption Adoption) ([]*driverv1.Found, error) {
		return adoption.Discover(ctx, id)
	})
}

func (d decorated) Adopt(ctx context.Context, id, name string, m *driverv1.Machine) (*driverv1.State, error) {
	return within(ctx, d, "Adopt", func(ctx context.Context, adoption Adoption) (*driverv1.State, error) {
		return adoption.Adopt(ctx, id, name, m)
	})
}

func (d decorated) CreateSnapshot(ctx context.Context, owner *driverv1.Owner, spec *driverv1.SnapshotSpec) (*driverv1.State, error) {
	return within(ctx, d, "CreateSnapshot", func(ctx context.Context, snapshots Snapshots) (*driverv1.State, error) {
		return snapshots.CreateSnapshot(ctx, owner, spec)
	})
}

func (d decorated) DeleteSnapshot(ctx context.Context, owner *driverv1.Owner, id string) (*driverv1.State, error) {
	return within(ctx, d, "DeleteSnapshot", func(ctx context.Context, snapshots Snapshots) (*driverv1.State, error) {
		return snapshots.DeleteSnapshot(ctx, owner, id)
	})
}

func (d decorated) Revert(ctx context.Context, owner *driverv1.Owner, spec *driverv1.RevertSpec) (*driverv1.State, error) {
	return within(ctx, d, "Revert", func(ctx context.Context, snapshots Snapshots) (*driverv1.State, error) {
		return snapshots.Revert(ctx, owner, spec)
	})
}

func (d decorated) Progress(ctx context.Context, owner *driverv1.Owner) (*driverv1.Progress, error) {
	return within(ctx, d, "Progress", func(ctx context.Context, snapshots Snapshots) (*driverv1.Progress, error) {
		return snapshots.Progress(ctx, owner)
	})
}

func (d decorated) Clone(ctx context.Context, spec *driverv1.CloneSpec) (*driverv1.State, error) {
	return within(ctx, d, "Clone", func(ctx context.Context, clones Clones) (*driverv1.State, error) {
		return clones.Clone(ctx, spec)
	})
}

func (d decorated) FindClaim(ctx context.Context, claim *driverv1.Owner) (*driverv1.ClaimState, error) {
	return within(ctx, d, "FindClaim", func(ctx context.Context, claims Claims) (*driverv1.ClaimState, error) {
		return claims.FindClaim(ctx, claim)
	})
}

func (d decorated) DeleteClaim(ctx context.Context, claim *driverv1.Owner) error {
	_, err := within(ctx, d, "DeleteClaim", func(ctx context.Context, claims Claims) (any, error) { return nil, claims.DeleteClaim(ctx, claim) })
	return err
}

func (d decorated) ListClaims(ctx context.Context) ([]*driverv1.Owner, error) {
	return within(ctx, d, "ListClaims", func(ctx context.Context, claims Claims) ([]*driverv1.Owner, error) { return claims.ListClaims(ctx) })
}

func (d decorated) Measure(ctx context.Context, owner *driverv1.Owner) (*driverv1.Counters, error) {
	return within(ctx, d, "Measure", func(ctx context.Context, meters Meters) (*driverv1.Counters, error) {
		return meters.Measure(ctx, owner)
	})
}
