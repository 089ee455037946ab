package vmmigration

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adapt"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/preflight"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// judgeGuest completes the plan.
func (p *pass) judgeGuest(ctx context.Context, from, to haul.Side, state *driverv1.State, plan *memo.Journey) (f preflight.Findings, _ error) {
	if p.options.AdaptGuest == nil || p.options.Mode == api.MigrationLive {
		return nil, nil
	} else if err := cmp.Or(from.CanCopy(ctx), to.CanCopy(ctx)); err != nil {
		return nil, err
	}
	guest, err := from.Disks.Survey(ctx, state.GetOwner(), plan.Given)
	able, askErr := to.Adaptation(ctx)
	if err := cmp.Or(err, askErr); err != nil {
		return nil, err
	}
	plan.Adapts, plan.GetsVirtio, f = able.None == "", able.GivesVirtio(guest), able.Judge(guest, to.Provider.Spec.Type)
	f.BlockIf(plan.Adapts && p.migration.Spec.Source.DeleteAfterMigration, "Guest", "the source is the only copy of the guest as it was, and is not deleted; delete it once you trust the target")
	if err := adapt.Check(p.nicsOf(guest)); err != nil {
		f.BlockIf(true, "Address", "options.adaptGuest.nics: %.200v", err)
	}
	return f, nil
}

// nicsOf returns all of a guest's, as which name a NIC had may follow from there being no other.
func (p *pass) nicsOf(guest *driverv1.Portrait) (nics []*driverv1.Nic) {
	given := cmp.Or(p.options.AdaptGuest, &api.GuestAdaptation{}).NICs
	for _, mac := range slices.Sorted(maps.Values(guest.GetMacs())) {
		nic := &driverv1.Nic{Mac: mac}
		if i := slices.IndexFunc(given, func(static api.StaticNIC) bool { return strings.EqualFold(static.MAC, mac) }); i >= 0 {
			nic.Ip = &driverv1.IpConfig{Addresses: given[i].Addresses, DnsServers: given[i].DNS}
			for _, gateway := range given[i].Gateways {
				nic.Ip.Routes = append(nic.Ip.Routes, &driverv1.Route{Gateway: gateway})
			}
		}
		nics = append(nics, nic)
	}
	return nics
}

// adapting returns nil once the guest on these landings is adapted. One that was broken off is not repeated, as they may
// hold a part of it.
func (p *pass) adapting(ctx context.Context, landings []*driverv1.DiskRef) error {
	var request *driverv1.AdaptGuestRequest
	from, to, err := p.sides(ctx)
	if err != nil {
		return err
	} else if !p.j.Altering {
		guest, err := from.Disks.Survey(ctx, p.sourceOwner(), "")
		if err != nil {
			return judged(err)
		}
		request, p.j.Altering = &driverv1.AdaptGuestRequest{Disks: landings, Windows: guest.GetWindows(), Nics: p.nicsOf(guest)}, true
		if err := p.save(ctx); err != nil {
			return err
		}
	}
	ended, err := p.work.Do(p.key, "adapt", func(ctx context.Context) error {
		if request == nil {
			return errors.New("the adaptation of the guest was broken off")
		}
		_, err := to.Disks.AdaptGuest(ctx, request)
		return err
	})
	if !ended {
		return status.Waiting("adapting the guest")
	} else if err != nil {
		return judged(errors.New(err.Error()))
	}
	p.j.Altering = false
	return nil
}

func (p *pass) adaptGuest(ctx context.Context) error {
	err := p.adapting(ctx, memo.ArrivalOf(p.target).Landings(p.targetOwner()))
	if err == nil {
		p.j.Step = memo.Creating
	}
	return err
}
