package vsphere_test

import (
	"testing"
	"time"

	"github.com/vmware/govmomi/simulator"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	"github.com/drover-vm/drover/internal/driver/vsphere"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/sim/vcenter"
)

func TestChangedBlocksAreReadThroughVDDK(t *testing.T) {
	t.Parallel()
	v := startVCenter(t)
	o, options := v.Operator(t), vsphere.Options{DataDir: t.TempDir(), TinyCache: host.EmptyTiny(t), Breath: time.Millisecond}
	r := drivertest.NewRig(t, func() driver.Driver { return check.Must(vsphere.Opener(options)(t.Context(), configFor(v)))(t) })
	m := r.Machine("a", "source")
	id, survey := r.Launch(m).GetId(), func() *driverv1.Portrait { return check.Must(r.Disks().Survey(t.Context(), m.GetOwner(), ""))(t) }
	check.Contains(t, survey().GetTransport()+": "+survey().GetNoChanges(), "NFC: ", "install nbdkit")
	options.NBDKit = v.NBDKit
	r.Reopen()
	check.Contains(t, survey().GetTransport()+": "+survey().GetNoChanges(), "VDDK: ", "changed block tracking is off")
	check.OK(t, vcenter.Edit(v, id, func(vm *simulator.VirtualMachine) { vm.Config.ChangeTrackingEnabled = new(true) }))
	check.Equal(t, survey().GetNoChanges(), "")

	landing := &driverv1.DiskRef{Owner: r.Machine("a", "target").GetOwner(), LandingBytes: survey().GetDisks()[0].GetSizeBytes()}
	round := func(snapshot, since string) uint64 {
		round := &transfer.Round{Route: transfer.Route{From: r.Disks(), To: r.Disks()}, Since: since, Verify: true, Whole: true}
		round.Add(&driverv1.DiskRef{Owner: m.GetOwner(), Snapshot: snapshot}, landing, transfer.Mark{})
		check.OK(t, round.Run(t.Context()))
		return round.Legs()[0].Total / transfer.Block
	}
	o.Fill(id, 0, 1, 0, 4*transfer.Block)
	first := r.Snapshot(m, drivertest.SnapshotSpec("first")).GetId()
	o.Fill(id, 0, 2, 1<<30-512, 512)
	o.Fill(id, 0, 0, transfer.Block, transfer.Block)
	check.Equal(t, round(first, ""), 4)
	second := r.Snapshot(m, drivertest.SnapshotSpec("second")).GetId()
	o.Fill(id, 0, 3, 512, 512)
	check.Equal(t, round(second, first), 2)
	r.Stop(m)
	check.Equal(t, round("", second), 1)

	// NFC sees the same.
	options.NBDKit = nil
	r.Reopen()
	check.OK(t, transfer.Compare(t.Context(), r.Disks(), r.Disks(), &driverv1.DiskRef{Owner: m.GetOwner()}, landing))

	starts := o.Autostart(id)
	m.Fence = "a/migration"
	r.Update(m)
	check.That(t, !starts(), "a fenced VM would start with its host")
	r.Reopen()
	m.Fence = ""
	r.Update(m)
	check.That(t, starts(), "a VM whose fence is lifted no longer starts with its host")
}
