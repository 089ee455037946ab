package controller_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// This file lets faults at the disks, which no decorator sees, and plays a hypervisor's own migration.

func (g guests) ReadDisk(ctx context.Context, part *driverv1.DiskPart, take func(*driverv1.Chunk) error) error {
	return g.w.intercept(ctx, "ReadDisk", func(ctx context.Context) error {
		return g.Driver.ReadDisk(ctx, part, func(chunk *driverv1.Chunk) error {
			g.w.mu.Lock()
			var err error
			if g.w.spoil != nil {
				err = g.w.spoil(chunk)
			}
			g.w.mu.Unlock()
			if err != nil {
				return err
			}
			return take(chunk)
		})
	})
}

func (g guests) DigestDisk(ctx context.Context, part *driverv1.DiskPart) (sum string, _ error) {
	return sum, g.w.intercept(ctx, "DigestDisk", func(ctx context.Context) (err error) {
		sum, err = g.Driver.DigestDisk(ctx, part)
		return err
	})
}

func (g guests) WriteDisk(ctx context.Context, part *driverv1.DiskPart) (w driver.DiskWriter, _ error) {
	return w, g.w.intercept(ctx, "WriteDisk", func(ctx context.Context) (err error) {
		w, err = g.Driver.WriteDisk(ctx, part)
		return err
	})
}

func (g guests) Land(ctx context.Context, refs []*driverv1.DiskRef) (ids []string, _ error) {
	return ids, g.w.intercept(ctx, "Land", func(ctx context.Context) (err error) {
		ids, err = g.Driver.Land(ctx, refs)
		return err
	})
}

func (g guests) Survey(ctx context.Context, owner *driverv1.Owner, snapshot string) (portrait *driverv1.Portrait, _ error) {
	return portrait, g.w.intercept(ctx, "Survey", func(ctx context.Context) (err error) {
		portrait, err = g.Driver.Survey(ctx, owner, snapshot)
		return err
	})
}

func (g guests) MapDisk(ctx context.Context, ref *driverv1.DiskRef, since string) (extents []*driverv1.Extent, _ error) {
	return extents, g.w.intercept(ctx, "MapDisk", func(ctx context.Context) (err error) {
		extents, err = g.Driver.MapDisk(ctx, ref, since)
		return err
	})
}

func (guests) Invite(context.Context, *driverv1.Owner) ([]byte, error) {
	return nil, driver.ErrUnsupported
}

func (g guests) Move(ctx context.Context, request *driverv1.MoveRequest) (*driverv1.MoveResponse, error) {
	return &driverv1.MoveResponse{DowntimeMs: 30}, g.w.intercept(ctx, "Move", func(context.Context) error {
		g.Tamper(request.GetOwner().GetNamespace(), request.GetOwner().GetName(), func(v *memory.VM) { v.MovedTo = &driverv1.Placement{Host: request.GetHost()} })
		return nil
	})
}

func (w *world) spoiling(spoil func(*driverv1.Chunk) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spoil = spoil
}

// precious is more than two chunks.
var precious = strings.Repeat("precious", 5<<20/8)

// move has the VM web running on the Provider p, and the Provider q to move it to.
type move struct {
	*world
	web client.Object
}

func newMove(t *testing.T, spec ...string) move {
	w := newWorld(t)
	w.await(w.create(w.home, "Provider", "q", "type: qemu"), "Ready")
	m := move{w, w.vm(w.home, "web", append(spec, "providerRef: {name: p}")...)}
	if len(spec) == 0 {
		w.await(m.web, "Ready")
		w.real(m.web, writing(precious))
	}
	t.Cleanup(func() {
		w.spoiling(nil)
		w.inject(nil)
		check.OK(t, w.api.DeleteAllOf(w.ctx(), &api.VMMigration{}, client.InNamespace(w.home)))
		check.Eventually(t, "the end of all VMs", func() (bool, any) {
			var vms api.VirtualMachineList
			check.OK(t, cmp.Or(w.api.DeleteAllOf(w.ctx(), &api.VirtualMachine{}, client.InNamespace(w.home)), w.api.List(w.ctx(), &vms, client.InNamespace(w.home))))
			return len(vms.Items) == 0, vms.Items
		})
	})
	return m
}

const stopFirst, poweredOn = "powerOffBeforeMigration: true", "powerOn: true"

// order creates a VMMigration of web to a VM of its own name on q.
func (m move) order(name, source, target, options string, more ...string) client.Object {
	m.Helper()
	return m.create(m.home, "VMMigration", name, fmt.Sprintf("{source: {vmRef: {name: web}, %s}, target: {name: %s, providerRef: {name: q}, %s}, options: {%s}, %s}",
		source, name, target, options, strings.Join(more, ", ")))
}

func (m move) progress(migration client.Object) api.VMMigrationStatus {
	m.Helper()
	return statusOf[api.VMMigrationStatus](m.world, migration)
}

func (m move) ended(migration client.Object, reason string, parts ...string) api.VMMigrationStatus {
	m.Helper()
	m.await(migration, reason, parts...)
	return awaitStatus(m.world, migration, "its end", func(s api.VMMigrationStatus) bool { return s.CompletionTime != nil })
}

func (m move) there(name string) (found memory.VM) {
	m.Helper()
	check.That(m, m.hypervisor("q").Tamper(m.home, name, func(v *memory.VM) { found = *v }), "q has no VM %s", name)
	return found
}

// tidy checks that no snapshot or landing is left.
func (m move) tidy() {
	m.Helper()
	for _, state := range m.vmsOn("p") {
		check.Equal(m, state.GetSnapshots(), nil)
	}
	images := check.Must(m.hypervisor("q").ListImages(m.ctx()))(m)
	check.That(m, !slices.ContainsFunc(images, (*driverv1.ImageRef).GetOfVm), "q still has %v", images)
}

func (m move) arrived(migration client.Object, data string) api.VMMigrationStatus {
	m.Helper()
	status := m.ended(migration, "Ready")
	check.That(m, m.there(migration.GetName()).Data == data, "the target has other data than its source")
	m.tidy()
	return status
}

// unharmed checks that the source runs with its data, and that nothing else is left.
func (m move) unharmed() {
	m.Helper()
	m.await(m.web, "Ready")
	check.Eventually(m, "the source's start", func() (bool, any) { return m.real(m.web).Booted != nil, m.status(m.web) })
	source := m.real(m.web)
	check.That(m, source.Data == precious && source.Machine.GetFence() == "", "the source is %v", source.Machine)
	check.Equal(m, len(m.vmsOn("q")), 0)
	m.tidy()
}
