package remote

import (
	"context"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// FindClaim implements driver.Claims.
func (c *Client) FindClaim(ctx context.Context, claim *driverv1.Owner) (*driverv1.ClaimState, error) {
	r, err := c.claims.FindClaim(ctx, &driverv1.FindClaimRequest{Claim: claim})
	return r.GetState(), fromStatus(err)
}

// ListClaims implements driver.Claims.
func (c *Client) ListClaims(ctx context.Context) ([]*driverv1.Owner, error) {
	r, err := c.claims.ListClaims(ctx, &driverv1.ListClaimsRequest{})
	return r.GetClaims(), fromStatus(err)
}

// DeleteClaim implements driver.Claims.
func (c *Client) DeleteClaim(ctx context.Context, claim *driverv1.Owner) error {
	_, err := c.claims.DeleteClaim(ctx, &driverv1.DeleteClaimRequest{Claim: claim})
	return fromStatus(err)
}

func (s server) FindClaim(ctx context.Context, r *driverv1.FindClaimRequest) (*driverv1.FindClaimResponse, error) {
	state, err := serve(s, r, func(d driver.Claims) (*driverv1.ClaimState, error) { return d.FindClaim(ctx, r.GetClaim()) })
	return &driverv1.FindClaimResponse{State: state}, err
}

func (s server) DeleteClaim(ctx context.Context, r *driverv1.DeleteClaimRequest) (*driverv1.DeleteClaimResponse, error) {
	return serve(s, r, func(d driver.Claims) (*driverv1.DeleteClaimResponse, error) {
		return &driverv1.DeleteClaimResponse{}, d.DeleteClaim(ctx, r.GetClaim())
	})
}

func (s server) ListClaims(ctx context.Context, r *driverv1.ListClaimsRequest) (*driverv1.ListClaimsResponse, error) {
	claims, err := serve(s, r, func(d driver.Claims) ([]*driverv1.Owner, error) { return d.ListClaims(ctx) })
	return &driverv1.ListClaimsResponse{Claims: claims}, err
}
