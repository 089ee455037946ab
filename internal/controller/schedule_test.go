package controller_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/test/check"
)

// hourly starts a schedule for the VM web at half past midnight of a day to come.
func (w *world) hourly(schedule, more string) (vm, series client.Object) {
	w.Helper()
	w.clock.SetTime(time.Date(2100, 1, 1, 0, 30, 0, 0, time.UTC))
	vm = w.running("web")
	series = w.orderSnapshot(vm, "s", fmt.Sprintf("schedule: {enabled: true, cronSpec: '@hourly', %s}, %s", schedule, more))
	w.await(series, "Ready", "2100-01-01T01:00:00Z")
	return vm, series
}

// awaitRuns waits until the schedule s has made just these, each given as its hour and phase.
func (w *world) awaitRuns(runs ...string) {
	w.Helper()
	check.Eventually(w, fmt.Sprint("the runs ", runs), func() (bool, any) {
		var list api.VMSnapshotList
		check.OK(w, w.api.List(w.ctx(), &list, client.InNamespace(w.home)))
		var have []string
		for _, item := range list.Items {
			if at, is := strings.CutPrefix(item.Name, "s-21000101-"); is {
				have = append(have, at[:2]+" "+string(item.Status.Phase))
			}
		}
		return slices.Equal(have, runs), have
	})
}

func (w *world) run(hour string) client.Object {
	return w.appeared("VMSnapshot", "s-21000101-"+hour+"00")
}

func TestAScheduleKeepsItsHistoryAndCatchesUpOnce(t *testing.T) {
	w := newWorld(t)
	vm, series := w.hourly("successfulJobsHistoryLimit: 2, failedJobsHistoryLimit: 2", "snapshotConfig: {includeMemory: true}")
	w.skip(time.Hour, series)
	w.awaitRuns("01 Ready")
	check.Equal(t, statusOf[api.VMSnapshotStatus](w, w.run("01")).Consistency, "WithMemory")
	w.stop()
	w.pass(5 * time.Hour)
	w.start()
	w.awaitRuns("01 Ready", "06 Ready")
	got := awaitStatus(w, series, "its children", func(s api.VMSnapshotStatus) bool { return len(s.Children) == 2 })
	check.Equal(t, got.NextScheduleTime.UTC().Hour(), 7)

	w.patch(series, "spec: {schedule: {suspend: true}}")
	w.await(series, "Ready", "no snapshots for now")
	w.pass(2 * time.Hour)
	w.settle(series)
	w.awaitRuns("01 Ready", "06 Ready")
	w.patch(series, "spec: {schedule: {suspend: false}}")
	w.awaitRuns("06 Ready", "08 Ready")

	// No number of failures pushes a good one out.
	w.inject(failing("CreateSnapshot", driver.Errorf(driver.ErrExhausted, "the disk is full")))
	for _, failed := range [][]string{{"09 Failed"}, {"09 Failed", "10 Failed"}, {"10 Failed", "11 Failed"}} {
		w.skip(time.Hour, series)
		w.awaitRuns(append([]string{"06 Ready", "08 Ready"}, failed...)...)
	}
	w.remove(series)
	w.awaitGone(series)
	check.Equal(t, len(w.saved(vm)), 2)
	w.remove(vm)
	w.awaitRuns()
}

func TestConcurrencyPolicies(t *testing.T) {
	w := newWorld(t)
	vm, series := w.hourly("", "")
	w.hypervisor("p").Hold(true)
	w.skip(time.Hour, series)
	w.awaitRuns("01 Creating")
	w.skip(time.Hour, series)
	w.awaitEvent(series, "Skipped")
	w.await(series, "Ready", "T03:00")
	w.patch(series, "spec: {schedule: {concurrencyPolicy: Replace}}")
	w.skip(time.Hour, series)
	w.awaitRuns("03 Creating")
	w.patch(series, "spec: {schedule: {concurrencyPolicy: Allow}}")
	w.await(series, "Ready")
	w.skip(time.Hour, series)
	w.awaitRuns("03 Creating", "04 Creating")
	w.hypervisor("p").Hold(false)
	w.awaitRuns("03 Ready", "04 Ready")
	w.remove(vm)
	w.awaitRuns()
}

func TestABadScheduleIsRefused(t *testing.T) {
	w := newWorld(t)
	vm, series := w.hourly("", "")
	for patch, says := range map[string]string{
		"{cronSpec: '61 * * * *', timezone: UTC}":      "spec.schedule.cronSpec",
		"{cronSpec: '0 0 30 2 *', timezone: UTC}":      "no such date",
		"{cronSpec: '@daily', timezone: Mars/Olympus}": "spec.schedule.timezone",
	} {
		w.patch(series, "spec: {schedule: "+patch+"}")
		w.await(series, "Invalid", says)
	}
	w.patch(series, "spec: {schedule: {cronSpec: '0 9 * * *', timezone: Asia/Kolkata}}")
	w.await(series, "Ready", "2100-01-01T09:00:00+05:30")
	w.patch(series, "spec: {schedule: {enabled: false}}")
	w.await(series, "Ready", "no snapshots for now")
	w.annotate(vm, api.AnnotationRevert, "s/1")
	w.await(vm, "Invalid", "is a schedule")
	check.Equal(t, len(w.saved(vm)), 0)
}

func TestRetentionSparesThePinnedTheNeededAndTheLastGood(t *testing.T) {
	w := newWorld(t)
	vm, series := w.hourly("successfulJobsHistoryLimit: 1", "retentionPolicy: {maxCount: 2, gracePeriod: 30m}")
	check.Contains(t, meta.FindStatusCondition(statusOf[api.VMSnapshotStatus](w, series).Conditions, api.ConditionHintsIgnored).Message, "successfulJobsHistoryLimit")
	for _, runs := range [][]string{{"01 Ready"}, {"01 Ready", "02 Ready"}, {"01 Expired", "02 Ready", "03 Ready"}} {
		w.skip(time.Hour, series)
		w.awaitRuns(runs...)
	}
	check.Equal(t, statusOf[api.VMSnapshotStatus](w, w.run("01")).ExpiryTime.UTC(), w.clock.Now())
	w.patch(w.run("01"), "spec: {metadata: {pinned: true}}")
	w.awaitRuns("01 Ready", "02 Ready", "03 Ready")

	clone := w.create(w.home, "VMClone", "c1", "{source: {snapshotRef: {name: s-21000101-0200}}, target: {name: copy, classRef: {name: missing}}}")
	w.await(clone, "Waiting", "missing")
	w.patch(series, "spec: {schedule: {suspend: true}, retentionPolicy: {maxAge: 1h}}")
	w.awaitRuns("01 Ready", "02 Expired", "03 Ready")
	w.pass(31 * time.Minute)
	w.settle(w.run("02"))
	w.awaitRuns("01 Ready", "02 Expired", "03 Ready")
	w.remove(clone)
	w.awaitGone(clone)
	w.skip(time.Minute, series)
	w.awaitRuns("01 Ready", "03 Ready")

	w.patch(series, "spec: {retentionPolicy: {preservePinned: false, gracePeriod: 0s, deleteOnVMDelete: false}}")
	w.awaitRuns("03 Ready")
	w.remove(vm)
	w.awaitGone(vm)
	w.await(w.run("03"), "Ready", "kept")
}

func TestASingleSnapshotExpiresByItsOwnPolicy(t *testing.T) {
	w := newWorld(t)
	vm := w.running("web")
	aged := w.snapshot(vm, "aged", "retentionPolicy: {maxAge: 1h}")
	counted := w.snapshot(vm, "counted", "retentionPolicy: {maxCount: 1, gracePeriod: 0s}")
	got := statusOf[api.VMSnapshotStatus](w, aged)
	check.Equal(t, got.ExpiryTime.Sub(got.CreationTime.Time), time.Hour)
	w.snapshot(vm, "plain", "")
	w.awaitGone(counted)

	// A long pause does not use the grace period up.
	w.skip(100*time.Hour, aged)
	w.await(aged, "Ready", "has expired")
	w.pass(23 * time.Hour)
	w.settle(aged)
	w.skip(time.Hour, aged)
	w.awaitGone(aged)
	check.Equal(t, len(w.saved(vm)), 1)
}
