//go:build long

package libvirt_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/lab/libvirtd"
)

const (
	full    = driverv1.CloneKind_CLONE_KIND_FULL
	instant = driverv1.CloneKind_CLONE_KIND_INSTANT
)

func TestLongAnAdoptedDiskIsItsLowestLayer(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	adopt := func(id, name string) *driverv1.Machine {
		m := blank(r, name)
		m.CloudInit, m.Disks[0].SizeBytes = nil, 0
		check.Must(check.Must(driver.Service[driver.Adoption](r.Driver))(t).Adopt(t.Context(), id, name, m))(t)
		return m
	}
	const original = libvirtd.Images + "/old-disk.qcow2"
	id := l.CreateAsVirtRigaud("old")
	l.SetPower(id, true)
	m := adopt(id, "old")
	awake := r.Snapshot(m, drivertest.MemorySpec("memory")).GetId()
	check.Equal(t, len(r.State(m).GetForeign()), 1)
	r.Stop(m)
	l.write(r, m, 1)
	check.Equal(t, r.RevertTo(m, awake, true).GetPower(), driverv1.Power_POWER_ON)
	check.Equal(t, len(r.DropSnapshot(m, awake).GetForeign()), 1)
	r.Stop(m)
	check.Equal(t, l.bootFile(r, m), original)
	l.holds(r, m, 0)

	l.write(r, m, 2)
	clone := r.CloneOf(m, "clone", linked)
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	l.holds(r, clone, 2)
	check.OK(t, r.Delete(t.Context(), clone.GetOwner()))
	check.Equal(t, l.Leftovers(), []string{libvirtd.Images + "/old-cloud-init.iso"})

	def := l.Definition(l.Create("loose"))
	l.Sh("qemu-img create -qf qcow2 /var/lib/loose 8M")
	def.Devices.Disks[0].Source.File.File = "/var/lib/loose"
	check.Is(t, check.Err(r.TrySnapshot(adopt(l.Define(def), "loose"), drivertest.MemorySpec("memory"))), driver.ErrUnsupported, "storage pool")
}

func TestLongAFullPoolHarmsNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const dir = "/var/lib/small"
	l.Sh("mkdir " + dir + "; mount -t tmpfs -o size=128m small " + dir)
	l.AddPool("small", dir)
	r := l.rig()
	m := blank(r, "vm")
	m.Placement = &driverv1.Placement{Datastore: "small"}
	r.Create(m)
	l.Sh("qemu-io -f qcow2 -c 'write -P 1 0 32M' " + l.bootFile(r, m))
	fill := func() { l.Sh("cat /dev/zero >>" + dir + "/filler 2>/dev/null || true") }
	files := func() string { return l.Sh("rm -f " + dir + "/filler; ls " + dir + " /etc/libvirt/qemu") }
	before := files()
	unharmed := func(err error) {
		t.Helper()
		check.Is(t, err, driver.ErrExhausted)
		check.Eventually(t, "the files to be as they were", func() (bool, any) { now := files(); return now == before, now })
	}

	fill()
	unharmed(check.Err(r.TrySnapshot(m, drivertest.SnapshotSpec("s"))))
	fill()
	unharmed(check.Err(r.TryClone(drivertest.CloneSpec(m, "clone", linked))))
	started := r.Start(m)
	unharmed(check.Err(r.TrySnapshot(m, drivertest.MemorySpec("memory"))))
	check.Equal(t, r.State(m).GetBootId(), started.GetBootId())
	r.Stop(m)

	// The pool fills while the copy is under way.
	spec := drivertest.CloneSpec(m, "clone", full)
	spec.Copying = &driverv1.Copying{Iops: 32}
	failed := make(chan error, 1)
	go func() { failed <- check.Err(r.TryClone(spec)) }()
	check.Eventually(t, "the copy to begin", func() (bool, any) {
		progress := check.Must(r.Snapshots().Progress(t.Context(), spec.GetMachine().GetOwner()))(t)
		return len(progress.GetTransfers()) > 0 && progress.GetTransfers()[0].GetDoneBytes() > 0, progress
	})
	fill()
	unharmed(<-failed)
	l.holds(r, m, 1)

	// A merge that has no room is finished by a later try.
	id := r.Snapshot(m, drivertest.SnapshotSpec("s")).GetId()
	l.write(r, m, 2)
	fill()
	check.Is(t, dropError(r, m, id), driver.ErrExhausted)
	files()
	r.DropSnapshot(m, id)
	check.Equal(t, files(), before)
	l.holds(r, m, 2)
	l.deleteAll(r, m)
}

func TestLongEncryptedLayersKeepTheirKey(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	m := r.Machine("a", "vm")
	drivertest.AddDisk(m, "data", 8<<20)
	m.Disks[1].KeyProvider = "standard"
	r.Launch(m)
	r.AwaitGuest(m)
	write := func(word string) { r.Shell(m, "yes "+word+"-in-the-clear | head -c 100000 >/dev/vdb; sync") }
	write("then")
	check.Is(t, check.Err(r.TrySnapshot(m, drivertest.MemorySpec("memory"))), driver.ErrUnsupported, "in the clear")
	then := r.Snapshot(m, drivertest.SnapshotSpec("then")).GetId()
	write("since")
	r.Stop(m)
	m.Disks[1].SizeBytes *= 2
	r.Update(m)

	spec := drivertest.CloneSpec(m, "clone", full)
	clone, twin := spec.GetMachine(), uuid.NewString()
	spec.Snapshots = []*driverv1.SnapshotCopy{{From: then, Id: twin}}
	check.Must(r.TryClone(spec))(t)
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	// The clone's first file goes, and the key that is named after it must stay.
	last := r.CloneOf(clone, "last", linked)
	r.RevertTo(clone, twin, false)
	shows := func(m *driverv1.Machine, want string) {
		t.Helper()
		r.Start(m)
		r.AwaitGuest(m)
		check.Equal(t, r.Shell(m, "head -n1 /dev/vdb; blockdev --getsize64 /dev/vdb"), want+"-in-the-clear\n16777216")
	}
	shows(clone, "then")
	check.Equal(t, l.Sh("grep -l in-the-clear "+libvirtd.Images+"/* || true"), "")
	check.OK(t, r.Delete(t.Context(), clone.GetOwner()))
	shows(last, "since")
	l.deleteAll(r, last)
}

func TestLongWishesForACloneAreMetOrHinted(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	m := r.Machine("a", "vm")
	drivertest.AddDisk(m, "data", 16<<20)
	r.Launch(m)
	r.AwaitGuest(m)
	r.Shell(m, "echo data >/dev/vdb; sync")

	spec := drivertest.CloneSpec(m, "thick", instant)
	spec.Machine.Disks[1].Allocation, spec.Copying = driverv1.Allocation_ALLOCATION_RESERVED, &driverv1.Copying{Disks: 2, Priority: "low", Compress: true}
	state := check.Must(r.TryClone(spec))(t)
	check.Equal(t, state.GetClone().GetKind(), full)
	check.Contains(t, fmt.Sprint(state.GetClone().GetHints()), "reserved", "copying.priority", "copying.compress")
	file := l.top(state, spec.GetMachine().GetDisks()[1].GetId())
	check.Equal(t, l.Sh("[ $(du -m "+file+" | cut -f1) -ge 16 ]; qemu-img dd -f qcow2 if="+file+" of=/run/head count=1; head -n1 /run/head"), "data")

	// A guest that cannot take a new identity is never let out as it is.
	r.Shell(m, "ip link set eth0 down; ip link set eth0 address 52:54:00:00:00:09")
	state = check.Must(r.TryClone(drivertest.CloneSpec(m, "stuck", instant)))(t)
	check.That(t, state.GetClone().GetKind() == linked && state.GetPower() == driverv1.Power_POWER_OFF, "the clone has the state %v", state)
	check.Contains(t, fmt.Sprint(state.GetClone().GetHints()), "new identity", "no interface has the MAC")
	check.Equal(t, len(l.files(".memory")), 0)
}

func TestLongAResumedGuestKeepsItsMediaAndGetsTodaysRules(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	m := blank(r, "vm")
	onNetwork(m, "52:54:00:00:00:02", "10.9.0.2/24")
	id := r.Launch(m).GetId()
	awake := r.Snapshot(m, drivertest.MemorySpec("memory")).GetId()
	r.Stop(m)
	m.CloudInit.UserData, m.Nics[0].Policy = []byte("#cloud-config\n"), &driverv1.NicPolicy{DeniedPeers: []string{"10.9.0.77/32"}}
	r.Update(m)
	check.Equal(t, r.RevertTo(m, awake, true).GetRestartFields(), []string{"cloud_init.user_data"})
	check.Contains(t, l.Sh("ebtables-save; iptables-save"), "10.9.0.77")
	r.Stop(m)

	// Memory that QEMU cannot load leaves the disks as they were.
	l.write(r, m, 1)
	before := l.Leftovers()
	l.Sh("truncate -s 200000 " + libvirtd.Images + "/*.memory")
	check.Fails(t, check.Err(r.TryRevert(m, &driverv1.RevertSpec{Snapshot: awake, Request: "broken", Resume: true})))
	state := r.State(m)
	check.That(t, state.GetLastRevert() != "broken" && state.GetPower() == driverv1.Power_POWER_OFF, "the state is %v", state)
	check.Equal(t, l.Leftovers(), before)
	l.holds(r, m, 1)
	r.DropSnapshot(m, awake)
	check.Equal(t, len(l.files("-seed-")), 1)

	r.Start(m)
	check.OK(t, l.Client().DomainManagedSave(l.Domain(id), 0))
	check.Is(t, check.Err(r.TrySnapshot(m, drivertest.MemorySpec("memory"))), driver.ErrUnsupported, "saved the VM's memory")
	l.deleteAll(r, m)
}

// Each call loses one of its answers, and then the driver restarts. The VM runs, so libvirtd goes on with what it began.
func TestLongWorkOnARunningVMSurvivesACrash(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	link := l.overTCP()
	r := l.rig()
	m := blank(r, "vm")
	id := r.Create(m).GetId()
	// QEMU's monitor writes as a guest would, to whichever file is the top.
	value := byte(0)
	write := func() {
		value++
		qdev := "/machine/peripheral/" + l.Definition(id).Devices.Disks[0].Alias.Name + "/virtio-backend"
		said := l.ask(r.State(m), fmt.Sprintf(`qemu-io -d %s "write -P %d 0 1M"`, qdev, value))
		check.That(t, !strings.Contains(said, "rror"), "QEMU said %s", said)
	}
	n := 1
	for broke := true; broke; n += 1 + n/4 {
		broke = false
		crash := func(call func() (*driverv1.State, error)) {
			link.CutAt(n)
			broke = check.Err(call()) != nil || broke
			r.Reopen(link.Mend)
			check.Eventually(t, fmt.Sprint("the try after losing answer ", n), func() (bool, any) {
				err := check.Err(call())
				check.That(t, err == nil || errors.Is(err, driver.ErrUnderWay) || errors.Is(err, driver.ErrBusy), "the error is %v", err)
				return err == nil, err
			})
		}
		r.Start(m)
		write()
		spec, then := drivertest.MemorySpec("memory"), value
		crash(func() (*driverv1.State, error) { return r.Snapshots().CreateSnapshot(t.Context(), m.GetOwner(), spec) })
		write()
		revert := &driverv1.RevertSpec{Snapshot: spec.GetId(), Request: spec.GetId(), Resume: true}
		crash(func() (*driverv1.State, error) { return r.Snapshots().Revert(t.Context(), m.GetOwner(), revert) })
		status, _, err := l.Client().DomainGetState(l.Domain(id), 0)
		check.That(t, err == nil && lv.DomainState(status) == lv.DomainRunning, "after losing answer %d the domain has the state %d, %v", n, status, err)
		l.Sh(fmt.Sprintf("qemu-io -r -U -f qcow2 -c 'read -P %d 0 1M' %s", then, l.bootFile(r, m)))
		write()
		crash(func() (*driverv1.State, error) {
			return r.Snapshots().DeleteSnapshot(t.Context(), m.GetOwner(), spec.GetId())
		})
		r.Stop(m)
		l.holds(r, m, value)
		check.Equal(t, len(l.files(m.GetDisks()[0].GetId()))+len(l.files(".memory")), 1)
	}
	check.That(t, n > 3, "no call has lost more than its first answer")
	l.deleteAll(r, m)
}

func TestLongSnapshotsOutlastLibvirtd(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	m := blank(r, "vm")
	r.Create(m)
	l.write(r, m, 1)
	started := r.Start(m)
	first, second := r.Snapshot(m, drivertest.SnapshotSpec("first")).GetId(), r.Snapshot(m, drivertest.SnapshotSpec("second")).GetId()
	r.Reopen(l.Restart)
	check.Equal(t, snapshotIDs(r.DropSnapshot(m, first)), []string{second})
	check.Equal(t, r.DropSnapshot(m, second).GetBootId(), started.GetBootId())
	r.Stop(m)
	l.holds(r, m, 1)
	check.Equal(t, len(l.files(m.GetDisks()[0].GetId())), 1)
}
