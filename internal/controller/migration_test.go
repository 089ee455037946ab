package controller_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// silence has a target start without a guest agent.
func (m move) silence(name string) {
	m.inject(func(ctx context.Context, method string, call func(context.Context) error) error {
		if method == "SetPower" {
			m.hypervisor("q").Tamper(m.home, name, func(v *memory.VM) { v.NoAgent = true })
		}
		return call(ctx)
	})
}

func TestAColdMoveKeepsTheMachineAndFencesItsSource(t *testing.T) {
	m := newMove(t, "networks: [{name: a, networkRef: {name: lan}}]", "disks: [{name: data, sizeGiB: 2}]")
	m.create(m.home, attachment, "lan", "network: {type: nat, subnets: [192.0.2.0/24]}")
	m.await(m.web, "Ready")
	source, address := m.real(m.web, writing(precious)).Machine, m.address(m.web)
	got := m.arrived(m.order("moved", stopFirst+", providerRef: {name: p}", poweredOn+", labels: {a: b}", "diskFormat: raw"), precious)

	vm, target := m.appeared("VirtualMachine", "moved"), m.there("moved").Booted
	m.await(vm, "Ready")
	same := func(m *driverv1.Machine) []any {
		return []any{driver.UUIDOf(m), m.GetNics()[0].GetMac(), m.GetCloudInit(), driver.Serial(m.GetDisks()[1]), driver.Serial(m.GetDisks()[0]), m.GetDisks()[1].GetSizeBytes()}
	}
	check.Equal(t, same(target), same(source))
	check.Equal(t, m.claims(), map[string]string{address: m.home + "/moved"})
	check.Equal(t, vm.GetLabels()["a"], "b")

	info := got.DiskInfo
	check.That(t, len(info.Checksum) == 64 && info.SourceChecksum == info.Checksum && info.TargetChecksum == info.Checksum, "the disks are %+v", info)
	check.That(t, info.SourceSize.Equal(*info.TargetSize) && info.SourceFormat+info.TargetFormat == "rawraw", "the disks are %+v", info)
	check.Equal(t, []string{info.SourceDiskID, info.TargetDiskID, info.TargetPath}, []string{source.GetDisks()[0].GetId(), target.GetDisks()[0].GetId(), target.GetDisks()[0].GetId()})
	check.Equal(t, got.ValidationResults, &api.ValidationResults{ChecksumMatch: new(true), DiskSizeMatch: new(true)})
	check.Equal(t, []string{string(got.Phase), string(got.Progress.CurrentPhase), got.TargetVMRef.Name, got.TargetVMID, got.ExportID, got.ImportID, got.Transport},
		[]string{"Ready", "Ready", "moved", m.status(vm).ID, m.status(m.web).ID, target.GetOwner().GetId(), "out by memory, in by memory"})
	check.Equal(t, []int64{got.Progress.TotalBytes, got.Progress.TransferredBytes, int64(got.Progress.Percentage)}, []int64{5 << 20, 5 << 20, 100})
	check.That(t, got.StartTime != nil && got.CommitTime != nil && got.Downtime != nil && got.Progress.PhaseStartTime != nil, "the status is %+v", got)

	// Git applies the source again, without a word of its fence; then someone starts it by hand.
	m.patch(m.web, fmt.Sprintf(`{metadata: {annotations: {%q: null}}, spec: {powerState: "On"}}`, api.AnnotationFence))
	m.settle(m.web)
	check.That(t, m.real(m.web).Starts == 1 && meta.IsStatusConditionTrue(m.status(m.web).Conditions, api.ConditionFenced), "the source has the status %+v", m.status(m.web))
	check.Must(m.hypervisor("p").SetPower(m.ctx(), source.GetOwner(), driverv1.PowerAction_POWER_ACTION_START))(t)
	check.Eventually(t, "the source's stop", func() (bool, any) { return m.real(m.web).Booted == nil, nil })
	m.await(m.order("again", stopFirst, "", ""), "Blocked", "fenced by the VMMigration")

	// The way back.
	migration := m.stock("moved")
	m.remove(m.stock("again"))
	m.annotate(migration, api.AnnotationRollback, "true")
	m.ended(migration, "RolledBack")
	m.unharmed()
	check.Equal(t, m.claims(), map[string]string{address: m.home + "/web"})
}

func TestPreflightChangesNothing(t *testing.T) {
	m := newMove(t)
	m.await(m.create(m.home, "VMClass", "uefi", "{cpu: 1, memory: 1Gi, firmware: UEFI}"), "Ready")
	m.running("taken", "providerRef: {name: p}")
	for name, c := range map[string]struct{ source, target, options, want string }{
		"taken":     {stopFirst, "", "", "never overwritten"},
		"firmware":  {stopFirst, "classRef: {name: uefi}", "", "boots with BIOS"},
		"elsewhere": {"providerRef: {name: q}", "", "", "source.providerRef"},
		"format":    {stopFirst, "", "diskFormat: vmdk", "options.diskFormat"},
		"unsaved":   {"createSnapshot: false", "", "", "only from a snapshot"},
		"lossy":     {"deleteAfterMigration: true", "", "", "never deleted then"},
		"live":      {"", "", "mode: Live", "use the mode Warm"},
	} {
		migration := m.order(name, c.source, c.target, c.options)
		m.await(migration, "Blocked", c.want)
		check.Contains(t, fmt.Sprint(m.progress(migration).Findings), "Blocker", c.want)
	}
	migration := m.order("moved", stopFirst, "", "preflightOnly: true")
	m.await(migration, "PreflightPassed")
	got := m.progress(migration)
	check.Equal(t, got.Progress.TotalBytes, 5<<20)
	check.Equal(t, []string{got.Findings[0].Severity, got.Findings[0].Cause}, []string{"Warning", "Network"})
	m.unharmed()
	check.Equal(t, m.real(m.web).Starts, 1)
	m.patch(migration, "spec: {options: {preflightOnly: false}}")
	m.arrived(migration, precious)
	check.Equal(t, m.there("moved").Starts, 0)
}

func TestAWarmMoveFollowsItsSourceUntilTheCutover(t *testing.T) {
	m := newMove(t)
	rounds := func(migration client.Object, n int) api.VMMigrationStatus {
		return awaitStatus(m.world, migration, fmt.Sprint("round ", n), func(s api.VMMigrationStatus) bool {
			return len(s.Rounds) == n && strings.Contains(s.Message, "waiting for the cutover")
		})
	}
	migration := m.order("moved", "", poweredOn, "mode: Warm, timeout: 1h, cutover: {manual: true}")
	got := rounds(migration, 1)
	check.That(t, got.Rounds[0].Number == 1 && got.Rounds[0].Bytes == 5<<20 && got.SnapshotID == m.saved(m.web)[0].GetId(), "the status is %+v", got)
	m.real(m.web, writing("second"))
	// Waiting for its user takes none of its time.
	m.skip(2*time.Hour, migration)
	rounds(migration, 2)
	check.Equal(t, []int{len(m.saved(m.web)), len(m.vmsOn("q")), m.real(m.web, writing("last")).Starts}, []int{1, 0, 1})
	m.annotate(migration, api.AnnotationCutover, "true")
	m.arrived(migration, "last")
	check.That(t, m.there("moved").Booted != nil && m.real(m.web).Booted == nil, "the wrong VM runs")

	m.annotate(migration, api.AnnotationRollback, "true")
	m.ended(migration, "RolledBack")
	m.real(m.web, writing(precious))
	m.unharmed()
	timed := m.order("timed", "", "", "mode: Warm, cutover: {at: '"+m.clock.Now().Add(time.Hour).UTC().Format(time.RFC3339)+"'}")
	rounds(timed, 1)
	m.skip(time.Hour, timed)
	m.arrived(timed, precious)
}

func TestACopyOfARunningSourceHasNoNICs(t *testing.T) {
	m := newMove(t)
	m.arrived(m.order("copy", "", poweredOn, "verifyChecksums: false, validationChecks: {checkChecksum: false, checkDiskSize: false}"), precious)
	check.Equal(t, []int{len(m.there("copy").Booted.GetNics()), m.real(m.web).Starts, len(m.take(&m.calls, "DigestDisk"))}, []int{0, 1, 0})

	m.snapshot(m.web, "earlier", "")
	m.real(m.web, writing("later"))
	got := m.ended(m.order("past", "snapshotRef: {name: earlier}", "", ""), "Ready")
	check.Equal(t, []string{m.there("past").Data, got.SnapshotRef, got.SnapshotID}, []string{"earlier", "earlier", m.saved(m.web)[0].GetId()})
	check.That(t, m.real(m.web).Booted != nil, "the source has stopped")
}

func TestASourceIsDeletedOnlyAfterEveryCheck(t *testing.T) {
	m := newMove(t)
	const source = stopFirst + ", deleteAfterMigration: true"
	awaitCheck := func(migration client.Object, part string) {
		m.await(migration, "Waiting", part)
		m.skip(11*time.Minute, migration)
	}
	// Before the commit point the target runs without NICs, and a failure undoes all.
	m.silence("silent")
	silent := m.order("silent", source, "", "validationChecks: {checkBoot: true}")
	m.await(silent, "Waiting", "agent has not answered")
	check.Equal(t, len(m.there("silent").Booted.GetNics()), 0)
	awaitCheck(silent, "agent has not answered")
	got := m.ended(silent, "Failed", "agent has not answered")
	check.That(t, !*got.ValidationResults.BootSuccess && len(got.ValidationResults.ValidationErrors) == 1 && got.CommitTime == nil, "the status is %+v", got)
	m.unharmed()

	// After it both stay, until someone chooses.
	closed := m.order("closed", source, poweredOn, "validationChecks: {checkConnectivity: true}")
	awaitCheck(closed, "port 22")
	got = m.ended(closed, "Failed", "drover migrate rollback closed")
	check.That(t, !*got.ValidationResults.ConnectivitySuccess && m.there("closed").Booted != nil && m.real(m.web).Booted == nil, "the status is %+v", got)
	m.annotate(closed, api.AnnotationRollback, "true")
	m.ended(closed, "RolledBack")
	m.unharmed()

	// A source that has run on has data that the target lacks.
	m.inject(func(ctx context.Context, method string, call func(context.Context) error) error {
		if method == "Land" {
			m.real(m.web, writing("written later"))
		}
		return call(ctx)
	})
	late := m.order("late", source, "", "")
	m.ended(late, "Failed", "the source is not deleted")
	m.inject(nil)
	m.annotate(late, api.AnnotationRollback, "true")
	m.ended(late, "RolledBack")
	m.real(m.web, writing(precious))
	m.unharmed()

	migration := m.order("reachable", source, poweredOn, "validationChecks: {checkBoot: true, checkConnectivity: true}")
	results := m.arrived(migration, precious).ValidationResults
	check.That(t, *results.BootSuccess && *results.ConnectivitySuccess, "the results are %+v", results)
	m.awaitGone(m.web)
	m.annotate(migration, api.AnnotationRollback, "true")
	awaitStatus(m.world, migration, "the refusal", func(s api.VMMigrationStatus) bool {
		return meta.IsStatusConditionTrue(s.Conditions, api.ConditionRollbackRefused)
	})
	m.remove(migration)
	m.awaitGone(migration)
	check.That(t, m.there("reachable").Booted != nil, "the only copy has stopped")
}

func TestALiveMoveBetweenHostsKeepsTheVM(t *testing.T) {
	w := newSite(t)
	w.policy("any", "hard: {hosts: [a, b, c]}")
	vm := w.running("web", under("any"))
	check.Equal(t, w.hostOf(vm), "a")
	order := func(name, host string) client.Object {
		return w.create(w.home, "VMMigration", name, "{source: {vmRef: {name: web}}, target: {name: web, providerRef: {name: p}, host: '"+host+"'}, options: {mode: Live}}")
	}
	w.await(order("still", "a"), "Blocked", "no move to a")
	w.remove(w.stock("still"))
	w.inject(losingReply("Move"))
	for _, c := range [][2]string{{"", "b"}, {"c", "c"}} {
		migration := order("to-"+c[1], c[0])
		w.await(migration, "Ready", "on the host "+c[1])
		check.Equal(t, statusOf[api.VMMigrationStatus](w, migration).Downtime.Duration, 30*time.Millisecond)
		awaitStatus(w, vm, "its new host", func(s api.VirtualMachineStatus) bool { return s.Placement.Host == c[1] })
	}
	check.Equal(t, w.real(vm).Starts, 1)
}

func TestACloneGoesToAnotherProvider(t *testing.T) {
	m := newMove(t)
	m.inject(losingReply("ReadDisk"))
	m.cloned("copy", fromWeb, "target: {name: copy, providerRef: {name: q}}", "options: {powerOn: true}")
	source, clone := m.real(m.web), m.there("copy")
	check.That(t, clone.Data == precious && source.Booted != nil, "the clone has other data, or its source has stopped")
	check.That(t, driver.UUIDOf(clone.Machine) != driver.UUIDOf(source.Machine) && clone.Booted.GetNics()[0].GetMac() != source.Machine.GetNics()[0].GetMac(), "the clone is %v", clone.Machine)
	m.tidy()
}
