package vsphere

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/blueprint"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	"github.com/drover-vm/drover/internal/driver/vsphere/record"
	"github.com/drover-vm/drover/internal/driver/vsphere/vim"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// policyAge is how long a name that is no storage policy's is not asked for again.
const policyAge = time.Minute

// policies are outside the inventory, and so are read when one is first named.
type policies struct {
	mu     sync.Mutex
	byName map[string]string
	read   time.Time
}

// draw gives a blueprint the world as it is now.
func (d *Driver) draw(ctx context.Context, l *link, owner *driverv1.Owner, draw func(blueprint.World) *blueprint.Blueprint) (_ *blueprint.Blueprint, err error) {
	seen := d.shown.changes.Load()
	w := d.world(l)
	w.Policies = func(wanted string) map[string]string {
		p := &d.policies
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.byName[wanted] == "" && err == nil && (p.byName == nil || d.clock.Since(p.read) > policyAge) {
			var all map[string]string
			if all, err = l.Policies(ctx); err == nil {
				p.byName, p.read = all, d.clock.Now()
			}
		}
		return p.byName
	}
	b := draw(w)
	if err != nil {
		return nil, fmt.Errorf("list the storage policies: %w", err)
	}
	if len(b.Findings.GetRefusals()) > 0 {
		if d.shown.refused.Store(driver.Slot(owner), owner); d.shown.changes.Load() != seen {
			d.feed.Nudge(owner)
		}
	}
	return b, nil
}

func (d *Driver) world(l *link) blueprint.World {
	major, _, _ := strings.Cut(l.ServiceContent.About.ApiVersion, ".")
	release, _ := strconv.Atoi(major)
	return blueprint.World{Config: d.config, Site: l.Site(), Release: release, API: l.ServiceContent.About.ApiVersion, Image: d.template, Claimed: l.claimedDisk}
}

// Check implements driver.Driver.
func (d *Driver) Check(ctx context.Context, m *driverv1.Machine) (*driverv1.Findings, error) {
	l, vm, err := d.look(ctx, m.GetOwner())
	if err != nil && !errors.Is(err, driver.ErrNotFound) && !errors.Is(err, driver.ErrInvalid) {
		return nil, err
	}
	b, err := d.draw(ctx, l, m.GetOwner(), func(w blueprint.World) *blueprint.Blueprint {
		if vm == nil {
			return blueprint.New(w, m)
		}
		return blueprint.Edit(w, vm, m)
	})
	if err != nil {
		return nil, err
	}
	return b.Findings, nil
}

// ready returns a blueprint that has no refusal, and whose port groups are as it needs them.
func (d *Driver) ready(ctx context.Context, l *link, owner *driverv1.Owner, draw func(blueprint.World) *blueprint.Blueprint) (*blueprint.Blueprint, error) {
	for round := range 3 {
		b, err := d.draw(ctx, l, owner, draw)
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(driver.Refuse(b.Findings), b.Lacks); err != nil || len(b.Groups) == 0 {
			return b, err
		}
		if round == 0 {
			// Another VM may be making the same, so look again in turn.
			d.holds.Lock()
			defer d.holds.Unlock()
			continue
		}
		for _, group := range b.Groups {
			if err := l.makeGroup(ctx, group); err != nil {
				return nil, err
			}
		}
	}
	return nil, driver.Errorf(driver.ErrBusy, "vCenter does not show the VM's port group as it was asked for")
}

// Apply implements driver.Driver.
func (d *Driver) Apply(ctx context.Context, m *driverv1.Machine, ifAbsent driverv1.IfAbsent) (*driverv1.State, error) {
	err := d.run(ctx, m.GetOwner(), "Apply", func(ctx context.Context, l *link) error {
		var had *driverv1.Machine
		if vm, err := l.find(m.GetOwner()); err == nil {
			had = vm.Record.Wanted
		}
		return d.withClaims(ctx, l, m.GetOwner(), driver.NewClaims(m, had), func() error { return d.apply(ctx, l, m, ifAbsent) })
	})
	if err != nil {
		return nil, err
	}
	return d.Get(ctx, m.GetOwner())
}

func (d *Driver) apply(ctx context.Context, l *link, m *driverv1.Machine, ifAbsent driverv1.IfAbsent) error {
	release := sync.OnceFunc(d.holds.take(needs(m)))
	defer release()
	vm, err := d.whole(ctx, l, m.GetOwner())
	if errors.Is(err, driver.ErrNotFound) && ifAbsent != driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED {
		if err = d.create(ctx, l, m, ifAbsent == driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START); err == nil || errors.Is(err, driver.ErrUnderWay) {
			return err
		}
		release()
		return errors.Join(err, d.sweepGroups(ctx, l))
	} else if err != nil {
		return err
	} else if vm, err = d.tidied(ctx, l, vm); err != nil {
		return err
	} else if m.GetFence() != "" && vm.Record.Wanted.GetFence() == "" {
		err = l.suspendAutostart(ctx, vm)
	} else if m.GetFence() == "" && vm.Record.Wanted.GetFence() != "" {
		err = l.resumeAutostart(ctx, vm)
	}
	if err != nil {
		return err
	}
	return d.edit(ctx, l, vm.Owner, func(w blueprint.World, vm *inventory.VM) *blueprint.Blueprint { return blueprint.Edit(w, vm, m) })
}

// edit changes a VM until nothing is left to do. A new disk takes a second round, which stores its identity.
func (d *Driver) edit(ctx context.Context, l *link, owner *driverv1.Owner, draw func(blueprint.World, *inventory.VM) *blueprint.Blueprint) error {
	recabled := false
	for range 6 {
		vm, err := l.find(owner)
		if err != nil {
			return err
		}
		b, err := d.ready(ctx, l, owner, func(w blueprint.World) *blueprint.Blueprint { return draw(w, vm) })
		switch {
		case err != nil:
		case len(b.Labels) > 0:
			err = l.makeLabels(ctx, b.Labels)
		case b.Upgrade != "":
			err = l.upgrade(ctx, vm, b.Upgrade)
		case b.Idle && recabled:
			return d.sweepGroups(ctx, l)
		case b.Idle:
			return nil
		default:
			recabled = recabled || !slices.Equal(needs(vm.Record.Applied), needs(b.Record.Applied)) || !slices.Equal(needs(vm.Record.Wanted), needs(b.Record.Wanted))
			// The record says which tags are on, and so comes after them.
			if err = d.retag(ctx, l, vm.Ref, vm.Record.Applied.GetTags(), b.Record.Applied.GetTags()); err == nil {
				err = l.reconfigure(ctx, vm, b.Config, b.Record)
			}
		}
		if vim.Is[*types.ConcurrentAccess](err) {
			err = l.Sync(ctx)
		}
		if err != nil {
			return err
		}
	}
	return driver.Errorf(driver.ErrBusy, "someone else keeps changing the VM")
}

// withRecord puts a record into the very call that it describes, so that neither is ever there without the other.
func withRecord(spec types.VirtualMachineConfigSpec, r *record.Record) (_ types.VirtualMachineConfigSpec, text string, _ error) {
	text, err := r.Encode()
	spec.ExtraConfig = append(slices.Clip(spec.ExtraConfig), &types.OptionValue{Key: record.RecordKey, Value: text})
	return spec, text, err
}

// reconfigure fails if the VM is no longer as it was seen, its mark included.
func (l *link) reconfigure(ctx context.Context, vm *inventory.VM, spec types.VirtualMachineConfigSpec, r *record.Record) error {
	spec, text, err := withRecord(spec, r)
	if err != nil {
		return err
	}
	spec.ChangeVersion = vm.Version
	res, err := methods.ReconfigVM_Task(ctx, l, &types.ReconfigVM_Task{This: vm.Ref, Spec: spec})
	if err == nil {
		err = l.see(ctx, res.Returnval, vm, func(now *inventory.VM) bool { return now.Version != vm.Version && now.RecordText == text })
	}
	return failed("reconfigure the VM", err)
}

func (l *link) upgrade(ctx context.Context, vm *inventory.VM, version string) error {
	res, err := methods.UpgradeVM_Task(ctx, l, &types.UpgradeVM_Task{This: vm.Ref, Version: version})
	if err == nil {
		err = l.see(ctx, res.Returnval, vm, func(now *inventory.VM) bool { return now.Hardware == version })
	}
	return failed("upgrade the VM to "+version, err)
}

// see waits for a task on a VM, and for the cache to show its effect or that the VM is gone.
func (l *link) see(ctx context.Context, task inventory.Ref, vm *inventory.VM, effect func(*inventory.VM) bool) error {
	if _, err := l.finish(ctx, task); err != nil {
		return err
	}
	return l.Expect(ctx, func() bool {
		now := l.VM(vm.Ref.Value)
		return now == nil || effect(now)
	})
}

func failed(what string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}
