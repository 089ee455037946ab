package controller_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/sim/nfsd"
)

func TestAMigrationOutlivesACrashAfterEachCall(t *testing.T) {
	m := newMove(t)
	m.stop()
	m.staging = filepath.Join(t.TempDir(), "staging")
	migration := m.order("moved", "deleteAfterMigration: true", poweredOn, "mode: Warm, validationChecks: {checkBoot: true}", "storage: {type: pvc}")
	var (
		tried   sync.Map
		both    atomic.Bool
		crashes = make(chan string, 100)
	)
	runs := func(provider string) bool {
		return slices.ContainsFunc(m.vmsOn(provider), func(s *driverv1.State) bool { return s.GetPower() != driverv1.Power_POWER_OFF })
	}
	m.inject(func(ctx context.Context, method string, call func(context.Context) error) error {
		// The step is read first, as the call's effect may end it.
		now := &api.VMMigration{}
		if !slices.Contains([]string{"Watch", "Describe", "Check", "List", "Get"}, method) {
			_ = m.api.Get(m.ctx(), client.ObjectKey{Namespace: m.home, Name: "moved"}, now)
		}
		err := call(ctx)
		both.CompareAndSwap(false, runs("q") && runs("p"))
		if j, _ := memo.JourneyOf(now); j != nil && j.Step != memo.Ended {
			at := fmt.Sprint(j.Step, " ", method)
			if _, again := tried.LoadOrStore(at, true); !again {
				crashes <- at
				<-ctx.Done()
				return ctx.Err()
			}
		}
		return err
	})
	m.start()
	var seen []string
	check.Eventually(t, "its end", func() (bool, any) {
		if len(crashes) > 0 {
			m.stop()
			for len(crashes) > 0 {
				seen = append(seen, <-crashes)
			}
			m.start()
		}
		status := m.progress(migration)
		return status.CompletionTime != nil, []any{seen, status}
	})
	m.inject(nil)
	check.Contains(t, fmt.Sprint(seen), "rounds CreateSnapshot", "rounds ReadDisk", "stopping Apply", "stopping SetPower", "creating Land", "starting SetPower", "retiring DigestDisk")
	m.awaitGone(m.web)
	check.Equal(t, m.arrived(migration, precious).RetryCount, 0)
	check.That(t, !both.Load(), "both VMs ran at once")
	check.Equal(t, host.Entries(t, m.staging), nil)
}

func TestAFaultEndsInAVerifiedTargetOrAnUnharmedSource(t *testing.T) {
	m := newMove(t)
	const once = "retryPolicy: {maxRetries: 0}"
	flip := func(times int) {
		m.spoiling(func(chunk *driverv1.Chunk) error {
			if times--; times >= 0 {
				chunk.Data[7] ^= 1
			}
			return nil
		})
	}
	flip(1 << 10)
	got := m.ended(m.order("flipped", stopFirst, poweredOn, once), "Failed", "differs from its source")
	check.That(t, !*got.ValidationResults.ChecksumMatch && got.DiskInfo.SourceChecksum != got.DiskInfo.TargetChecksum, "the status is %+v", got)
	m.unharmed()
	m.spoiling(nil)

	m.inject(failing("WriteDisk", driver.Errorf(driver.ErrExhausted, "the storage is full")))
	m.ended(m.order("full", "", poweredOn, "mode: Warm, "+once), "Exhausted", "the storage is full")
	m.unharmed()

	// Either hypervisor goes away, at each step before the commit point, until the time is up or its user gives up.
	for i, method := range []string{"CreateSnapshot", "ReadDisk", "DigestDisk", "Land"} {
		m.inject(failing(method, driver.Errorf(driver.ErrUnavailable, "it is away")))
		migration := m.order(strings.ToLower(method), "", poweredOn, "mode: Warm, timeout: 1h, "+once)
		awaitStatus(m.world, migration, "the wait", func(s api.VMMigrationStatus) bool { return strings.Contains(s.Message, "it is away") })
		if i%2 == 0 {
			m.skip(2*time.Hour, migration)
			m.ended(migration, "Failed", "not finished within 1h")
		}
		m.remove(migration)
		m.awaitGone(migration)
		m.unharmed()
	}

	m.inject(failing("WriteDisk", errors.New("the disk has failed")))
	migration := m.order("moved", stopFirst, poweredOn, "retryPolicy: {maxRetries: 2, retryDelay: 1m, backoffMultiplier: 3}")
	for retries, delay := range []time.Duration{time.Minute, 3 * time.Minute} {
		m.await(migration, "Failed", "the disk has failed", "tried again at "+m.clock.Now().Add(delay).UTC().Format(time.RFC3339))
		if m.unharmed(); retries == 1 {
			// One stream is cut, and a byte of the next is flipped.
			m.inject(losingReply("ReadDisk"))
			flip(4)
		}
		m.skip(delay, migration)
	}
	got = m.arrived(migration, precious)
	check.That(t, got.RetryCount == 2 && got.LastRetryTime != nil, "the status is %+v", got)
}

func TestACopyKeepsItsLimitAndShowsItsProgress(t *testing.T) {
	m := newMove(t)
	migration := m.order("slow", stopFirst, "", "bandwidthLimit: 1Mi")
	got := awaitStatus(m.world, migration, "its rate", func(s api.VMMigrationStatus) bool {
		return s.Progress != nil && s.Progress.ETA != nil && s.Progress.TransferredBytes > 0
	})
	check.That(t, got.Phase == api.MigrationPhaseTransferring && got.Progress.TransferRate > 0 && got.Progress.TransferredBytes < 5<<20, "the progress is %+v", got.Progress)
	m.remove(migration)
	m.awaitGone(migration)
	m.unharmed()
}

func TestAStagedCopyFollowsItsCleanupPolicy(t *testing.T) {
	m, server := newMove(t), nfsd.Start(t)
	link := host.NewRelay(t, "tcp", server.Address)
	storage := func(more string) string {
		return fmt.Sprintf("storage: {type: nfs, %s nfs: {server: %q, export: /export, path: a/b, uid: 7, gid: 8}}", more, link.Address)
	}
	m.await(m.order("read-only", "", "", "", "storage: {type: nfs, nfs: {server: a, export: /a, readOnly: true}}"), "Blocked", "read-only")

	// The store is away at first.
	link.Cut()
	migration := m.order("kept", "", "", "cleanupPolicy: Never, compress: true", storage(""))
	m.await(migration, "Unavailable", "the staging storage cannot be used")
	link.Mend()
	info := m.arrived(migration, precious).StorageInfo
	check.That(t, !info.CleanedUp && info.UploadedAt != nil && info.Size.Value() == 5<<20, "the storage is %+v", info)
	files := host.Files(t, server.Dir)
	check.That(t, len(files) > 0 && server.Bytes() < 1<<20, "the store has %q in %d bytes", files, server.Bytes())
	check.Contains(t, files[0], strings.TrimPrefix(info.URL, "nfs://"+link.Address+"/export/"), "a/b/drover-")
	check.Equal(t, server.Identity(), [2]uint32{7, 8})

	check.That(t, m.arrived(m.order("cleared", "", "", "", storage("transferMode: relay,")), precious).StorageInfo.CleanedUp, "it is not cleaned up")
	check.Equal(t, host.Files(t, server.Dir), files)

	m.inject(failing("Land", errors.New("no luck")))
	for policy, keeps := range map[string]bool{"Always": false, "OnSuccess": true} {
		failed := m.order(strings.ToLower(policy), "", "", "retryPolicy: {maxRetries: 0}, cleanupPolicy: "+policy, storage(""))
		m.ended(failed, "Failed", "no luck")
		check.Equal(t, len(host.Files(t, server.Dir)) > len(files), keeps)
		m.remove(failed)
		m.awaitGone(failed)
		check.Equal(t, host.Files(t, server.Dir), files)
	}
}

func TestAMigrationFromABackupTouchesNeitherVM(t *testing.T) {
	m := newMove(t)
	migration := m.order("moved", "", poweredOn, "mode: Warm, cutover: {manual: true}")
	m.await(migration, "Waiting", "waiting for the cutover")
	backup := m.backUp(migration)
	m.annotate(migration, api.AnnotationCutover, "true")
	m.arrived(migration, precious)
	m.restore(backup)
	m.ended(backup, "Failed", "its backup")
	m.remove(backup)
	m.awaitGone(backup)
	check.That(t, m.there("moved").Booted != nil && m.real(m.web).Booted == nil, "the wrong VM runs")
}

func TestATargetOutlastsItsSourceAndItsMigrationTogether(t *testing.T) {
	m := newMove(t)
	m.silence("moved")
	migration := m.order("moved", stopFirst, "", "validationChecks: {checkBoot: true}")
	m.await(migration, "Waiting", "agent has not answered")
	m.stop()
	m.remove(m.web)
	m.remove(migration)
	m.start()
	m.awaitGone(migration)
	m.awaitGone(m.web)
	check.Equal(t, m.there("moved").Data, precious)
}
