package libvirt_test

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/lab/libvirtd"
)

const linked = driverv1.CloneKind_CLONE_KIND_LINKED

// blank returns a Machine whose only disk is empty, so that it runs no guest and nothing but the test writes to it.
func blank(r *drivertest.Rig, name string) *driverv1.Machine {
	m := r.Machine("a", name)
	m.Disks[0].ImageId, m.Disks[0].ImageName, m.Disks[0].SizeBytes = "", "", 64<<20
	return m
}

func (l *lab) bootFile(r *drivertest.Rig, m *driverv1.Machine) string {
	return l.top(r.State(m), m.GetDisks()[0].GetId())
}

// write fills the first MiB of a stopped VM's boot disk with a value, and holds checks for it.
func (l *lab) write(r *drivertest.Rig, m *driverv1.Machine, value byte) {
	l.t.Helper()
	l.Sh(fmt.Sprintf("qemu-io -f qcow2 -c 'write -P %d 0 1M' %s", value, l.bootFile(r, m)))
}

func (l *lab) holds(r *drivertest.Rig, m *driverv1.Machine, value byte) {
	l.t.Helper()
	l.Sh(fmt.Sprintf("qemu-io -r -f qcow2 -c 'read -P %d 0 1M' %s", value, l.bootFile(r, m)))
}

func snapshotIDs(state *driverv1.State) (ids []string) {
	for _, s := range state.GetSnapshots() {
		ids = append(ids, s.GetId())
	}
	return ids
}

func dropError(r *drivertest.Rig, m *driverv1.Machine, id string) error {
	return check.Err(r.Finish(func() (*driverv1.State, error) { return r.Snapshots().DeleteSnapshot(r.Context(), m.GetOwner(), id) }))
}

func TestWhatOthersDidToADiskIsReportedAndNeverHarmed(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	m := blank(r, "vm")
	id := r.Create(m).GetId()
	l.write(r, m, 1)
	ours := r.Snapshot(m, drivertest.SnapshotSpec("ours")).GetId()
	refusesAll := func(part string) {
		t.Helper()
		left := l.Leftovers()
		check.Is(t, check.Err(r.TrySnapshot(m, drivertest.SnapshotSpec("s"))), driver.ErrUnsupported, part)
		check.Is(t, check.Err(r.TryRevert(m, &driverv1.RevertSpec{Snapshot: ours, Request: "1"})), driver.ErrUnsupported, part)
		check.Is(t, dropError(r, m, ours), driver.ErrUnsupported, part)
		check.Is(t, check.Err(r.TryClone(drivertest.CloneSpec(m, "clone", linked))), driver.ErrUnsupported, part)
		check.Equal(t, l.Leftovers(), left)
	}

	theirs := check.Must(l.Client().DomainSnapshotCreateXML(l.Domain(id), "<domainsnapshot><name>theirs</name><description>a &amp; b</description></domainsnapshot>", 0))(t)
	refusesAll("theirs")
	found := driver.FindSnapshot(r.State(m).GetSnapshots(), "theirs")
	check.That(t, found.GetDescription() == "a & b" && found.GetObject() == "" && found.GetTaken().GetSeconds() > 0, "it is reported as %v", found)
	check.Is(t, dropError(r, m, "theirs"), driver.ErrUnsupported, "leaves it alone")
	check.Is(t, check.Err(r.TryRevert(m, &driverv1.RevertSpec{Snapshot: "theirs", Request: "1"})), driver.ErrUnsupported, "leaves it alone")
	check.OK(t, l.Client().DomainSnapshotDelete(theirs, 0))

	def := l.Definition(id)
	top := def.Devices.Disks[0].Source.File.File
	l.Sh("cp " + top + " /var/lib/moved")
	def.Devices.Disks[0].Source.File.File = "/var/lib/moved"
	l.Define(def)
	refusesAll("/var/lib/moved")
	def.Devices.Disks[0].Source.File.File = top
	l.Define(def)

	// A layer that someone has built on is neither merged into nor removed.
	first := driver.FindSnapshot(r.State(m).GetSnapshots(), ours).GetPath()
	stranger := libvirtd.Images + "/stranger"
	l.Sh("qemu-img create -qf qcow2 -F qcow2 -b " + first + " " + stranger)
	l.write(r, m, 2)
	check.Equal(t, snapshotIDs(r.DropSnapshot(m, ours)), nil)
	check.Is(t, r.Delete(t.Context(), m.GetOwner()), driver.ErrBusy, stranger)
	l.Sh("qemu-io -r -f qcow2 -c 'read -P 1 0 1M' " + stranger + "; rm " + stranger)
	l.holds(r, m, 2)

	// A disk that someone attached is left out, with a hint.
	exists := l.AttachDisk(id)
	check.Contains(t, fmt.Sprint(r.Snapshot(m, drivertest.SnapshotSpec("s")).GetHints()), "vdx")
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.That(t, exists() && len(l.Leftovers()) == 1, "the host has %q", l.Leftovers())
}

func TestACloneWithoutItsDomainKeepsItsLayers(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	source := blank(r, "source")
	sourceID := r.Create(source).GetId()
	l.write(r, source, 1)
	clone := r.CloneOf(source, "clone", linked)
	// A source that has not run since gets no deeper.
	other := r.CloneOf(source, "other", linked)
	check.Equal(t, len(l.files(source.GetDisks()[0].GetId())), 2)
	check.OK(t, r.Delete(t.Context(), other.GetOwner()))

	top, cloneID := l.bootFile(r, clone), r.State(clone).GetId()
	r.Reopen(func() { l.Remove(sourceID); l.Remove(cloneID) })
	left := l.Leftovers()
	check.Is(t, check.Err(r.Submit(source, driverv1.IfAbsent_IF_ABSENT_CREATE)), driver.ErrInvalid, "under snapshots or clones")
	check.Contains(t, strings.Join(l.Leftovers(), "\n"), left...)
	clone.Disks[0].SizeBytes = 1 << 20
	check.Is(t, check.Err(r.TryClone(&driverv1.CloneSpec{Machine: clone})), driver.ErrInvalid, "overwrites nothing")
	for range 2 {
		check.OK(t, r.Delete(t.Context(), source.GetOwner()))
		l.Sh("qemu-io -r -f qcow2 -c 'read -P 1 0 1M' " + top)
	}
	l.deleteAll(r, clone)
}

func TestVariablesThatPoseAsALayerAreNotCopied(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	m := blank(r, "vm")
	m.Platform = &driverv1.Platform{Uefi: true}
	variables := l.Definition(r.Create(m).GetId()).OS.NVRam.NVRam
	l.Sh("echo private >/var/lib/private; qemu-img create -qf qcow2 -F raw -b /var/lib/private " + variables)
	left := l.Leftovers()
	check.Is(t, check.Err(r.TrySnapshot(m, drivertest.SnapshotSpec("s"))), driver.ErrUnsupported, path.Base(variables), "qcow2")
	check.Equal(t, l.Leftovers(), left)
	l.deleteAll(r, m)
}

func TestTheAnswerFileGoesWithTheFirstRun(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	now := clocktesting.NewFakeClock(time.Now())
	l.options.Clock = now
	r := l.rig()
	for _, end := range []func(*driverv1.Machine){func(m *driverv1.Machine) { r.Stop(m) }, func(*driverv1.Machine) { now.Step(time.Hour) }} {
		m := blank(r, "windows")
		m.Windows = true
		state := check.Must(r.TryClone(&driverv1.CloneSpec{Machine: m, Kind: linked, Sysprep: &driverv1.Sysprep{ComputerName: "PC-7"}}))(t)
		disc := libvirtd.Images + "/" + l.files("unattend")[0]
		check.Contains(t, string(check.Must(os.ReadFile(l.Path(disc)))(t)), "PC-7")
		r.Start(m)
		check.Contains(t, check.Must(l.Client().DomainGetXMLDesc(l.Domain(state.GetId()), 0))(t), disc)
		end(m)
		check.Eventually(t, "the disc to go", func() (bool, any) { return len(l.files("unattend")) == 0, l.Leftovers() })
		check.That(t, !strings.Contains(l.Hardware(state.GetId()), disc), "the domain still has the disc")
		check.Equal(t, r.Update(m).GetForeign(), nil)
		l.deleteAll(r, m)
	}
}
