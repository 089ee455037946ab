package remote

import (
	"context"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// CreateSnapshot implements driver.Snapshots.
func (c *Client) CreateSnapshot(ctx context.Context, owner *driverv1.Owner, spec *driverv1.SnapshotSpec) (*driverv1.State, error) {
	r, err := c.saver.CreateSnapshot(ctx, &driverv1.CreateSnapshotRequest{Owner: owner, Spec: spec})
	return r.GetState(), fromStatus(err)
}

// DeleteSnapshot implements driver.Snapshots.
func (c *Client) DeleteSnapshot(ctx context.Context, owner *driverv1.Owner, id string) (*driverv1.State, error) {
	r, err := c.saver.DeleteSnapshot(ctx, &driverv1.DeleteSnapshotRequest{Owner: owner, Id: id})
	return r.GetState(), fromStatus(err)
}

// Revert implements driver.Snapshots.
func (c *Client) Revert(ctx context.Context, owner *driverv1.Owner, spec *driverv1.RevertSpec) (*driverv1.State, error) {
	r, err := c.saver.Revert(ctx, &driverv1.RevertRequest{Owner: owner, Spec: spec})
	return r.GetState(), fromStatus(err)
}

// Progress implements driver.Snapshots.
func (c *Client) Progress(ctx context.Context, owner *driverv1.Owner) (*driverv1.Progress, error) {
	r, err := c.saver.GetProgress(ctx, &driverv1.GetProgressRequest{Owner: owner})
	return r.GetProgress(), fromStatus(err)
}

// Clone implements driver.Clones.
func (c *Client) Clone(ctx context.Context, spec *driverv1.CloneSpec) (*driverv1.State, error) {
	r, err := c.cloner.Clone(ctx, &driverv1.CloneRequest{Spec: spec})
	return r.GetState(), fromStatus(err)
}

func (s server) CreateSnapshot(ctx context.Context, r *driverv1.CreateSnapshotRequest) (*driverv1.CreateSnapshotResponse, error) {
	state, err := serve(s, r, func(d driver.Snapshots) (*driverv1.State, error) {
		return d.CreateSnapshot(ctx, r.GetOwner(), r.GetSpec())
	})
	return &driverv1.CreateSnapshotResponse{State: state}, err
}

func (s server) DeleteSnapshot(ctx context.Context, r *driverv1.DeleteSnapshotRequest) (*driverv1.DeleteSnapshotResponse, error) {
	state, err := serve(s, r, func(d driver.Snapshots) (*driverv1.State, error) {
		return d.DeleteSnapshot(ctx, r.GetOwner(), r.GetId())
	})
	return &driverv1.DeleteSnapshotResponse{State: state}, err
}

func (s server) Revert(ctx context.Context, r *driverv1.RevertRequest) (*driverv1.RevertResponse, error) {
	state, err := serve(s, r, func(d driver.Snapshots) (*driverv1.State, error) { return d.Revert(ctx, r.GetOwner(), r.GetSpec()) })
	return &driverv1.RevertResponse{State: state}, err
}

func (s server) GetProgress(ctx context.Context, r *driverv1.GetProgressRequest) (*driverv1.GetProgressResponse, error) {
	progress, err := serve(s, r, func(d driver.Snapshots) (*driverv1.Progress, error) { return d.Progress(ctx, r.GetOwner()) })
	return &driverv1.GetProgressResponse{Progress: progress}, err
}

func (s server) Clone(ctx context.Context, r *driverv1.CloneRequest) (*driverv1.CloneResponse, error) {
	state, err := serve(s, r, func(d driver.Clones) (*driverv1.State, error) { return d.Clone(ctx, r.GetSpec()) })
	return &driverv1.CloneResponse{State: state}, err
}
