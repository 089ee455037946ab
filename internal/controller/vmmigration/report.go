package vmmigration

import (
	"cmp"
	"errors"
	"path"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

func (p *pass) conditions() status.Conditions {
	return status.Conditions{List: &p.next.Conditions, Generation: p.migration.Generation}
}

// phases are those of the steps that set none themselves.
var phases = map[memo.Step]api.MigrationPhase{
	memo.Placing: api.MigrationPhaseValidating, memo.Stopping: api.MigrationPhaseTransferring, memo.Adapting: api.MigrationPhaseConverting, memo.Starting: api.MigrationPhaseValidatingTarget,
	memo.Checking: api.MigrationPhaseValidatingTarget, memo.Retiring: api.MigrationPhaseValidatingTarget,
}

func (p *pass) report(outcome *status.NotReady) api.VMMigrationStatus {
	next := &p.next
	next.ObservedGeneration, next.Phase = p.migration.Generation, cmp.Or(next.Phase, api.MigrationPhasePending)
	done := "the VM " + p.migration.Spec.Target.Name + " is on the Provider " + p.targetProvider().String()
	if p.j != nil {
		if p.reportJourney(); p.j.Host != "" {
			done = "the VM " + p.migration.Spec.Target.Name + " is on the host " + p.j.Host
		}
	}
	if progress := next.Progress; progress != nil && progress.CurrentPhase != next.Phase {
		progress.CurrentPhase, progress.PhaseStartTime = next.Phase, status.Time(p.Clock.Now())
	}
	p.conditions().Observed("VMMigration", p.migration, "")
	next.Message = p.conditions().Summarize(outcome, done)
	return *next
}

func (p *pass) reportJourney() {
	next, j := &p.next, p.j
	next.Phase, next.Rounds, next.ImportID = cmp.Or(phases[j.Step], next.Phase), j.Done, p.targetOwner().GetId()
	next.StartTime, next.CompletionTime, next.CommitTime = cmp.Or(next.StartTime, status.Time(j.Began)), nil, nil
	if j.Retries != next.RetryCount {
		next.RetryCount, next.LastRetryTime = j.Retries, status.Time(j.Began)
	}
	if ref := p.migration.Spec.Source.SnapshotRef; ref != nil {
		next.SnapshotRef = ref.Name
	}
	if next.TargetVMRef, next.TargetVMID, next.TaskRef = nil, "", ""; j.Host != "" {
		p.target = p.source
	}
	if p.target != nil {
		next.TargetVMRef, next.TargetVMID = &api.LocalObjectReference{Name: p.target.Name}, p.target.Status.ID
	}
	if j.Proven && *p.options.VerifyChecksums {
		p.results().ChecksumMatch = new(true)
	}
	if j.Proven && *p.options.ValidationChecks.CheckDiskSize {
		p.results().DiskSizeMatch = new(true)
	}
	p.conditions().Flag(api.ConditionAwaitingCutover, p.awaitsCutover() && j.Rehearsal == nil && !p.owesRehearsal(), api.ConditionAwaitingCutover, "it is ready for its cutover")
	if p.reportRehearsal(); p.committed() {
		next.CommitTime = status.Time(j.Committed)
	}
	if j.Paused > 0 {
		next.Downtime = &metav1.Duration{Duration: j.Paused}
	} else if j.Mode != api.MigrationLive && !j.Stopped.IsZero() && !j.Started.IsZero() {
		next.Downtime = &metav1.Duration{Duration: j.Started.Sub(j.Stopped).Round(time.Millisecond)}
	}
	switch {
	case j.Step != memo.Ended:
		if p.target != nil {
			next.TaskRef = p.target.Status.LastTaskRef
		}
		if next.Phase == api.MigrationPhaseReady || next.Phase == api.MigrationPhaseFailed {
			next.Phase = api.MigrationPhasePending
		}
	case !j.RetryAt.IsZero():
		next.Phase = api.MigrationPhasePending
	case j.Failure != nil:
		next.Phase, next.CompletionTime = api.MigrationPhaseFailed, status.Time(j.LastEnd)
	default:
		next.Phase, next.CompletionTime = api.MigrationPhaseReady, status.Time(j.LastEnd)
	}
}

func sizeOf(bytes uint64) *resource.Quantity {
	return resource.NewQuantity(int64(bytes), resource.BinarySI)
}

func (p *pass) diskInfo() *api.MigrationDiskInfo {
	p.next.DiskInfo = cmp.Or(p.next.DiskInfo, &api.MigrationDiskInfo{})
	return p.next.DiskInfo
}

func (p *pass) reportSource(source *driverv1.Portrait, snapshot string) {
	boot, info := source.GetDisks()[0], p.diskInfo()
	info.SourceDiskID, info.SourceFormat, info.SourceSize = boot.GetId(), boot.GetFormat(), sizeOf(boot.GetSizeBytes())
	p.next.ExportID = cmp.Or(snapshot, p.source.Status.ID)
}

func (p *pass) reportTarget(made *driverv1.Portrait) {
	if info := p.diskInfo(); len(made.GetDisks()) > 0 {
		boot := made.GetDisks()[0]
		info.TargetDiskID, info.TargetPath, info.TargetFormat, info.TargetSize = path.Base(boot.GetId()), boot.GetId(), boot.GetFormat(), sizeOf(boot.GetSizeBytes())
	}
}

func (p *pass) reportRound(running *haul.Running, legs []transfer.Leg, failure error) {
	all, elapsed, last := haul.Tally(legs), time.Since(running.Began), cmp.Or(p.next.Progress, &api.MigrationProgress{})
	p.next.Progress = &api.MigrationProgress{
		CurrentPhase: last.CurrentPhase, PhaseStartTime: last.PhaseStartTime,
		TotalBytes: all.Total, TransferredBytes: all.Done, Percentage: all.Percentage(), TransferRate: all.Rate(elapsed), ETA: all.ETA(elapsed),
	}
	if boot, info := legs[0], p.diskInfo(); boot.SourceSum != "" {
		info.Checksum, info.SourceChecksum, info.TargetChecksum = boot.SourceSum, boot.SourceSum, boot.TargetSum
	}
	if errors.Is(failure, transfer.ErrMismatch) {
		p.results().ChecksumMatch = new(false)
		_ = p.disproved(failure)
	}
	if p.next.Phase = api.MigrationPhaseTransferring; running.Stage == nil || p.next.StorageInfo == nil {
		return
	}
	var stored uint64
	for _, l := range legs {
		stored += l.Stored
	}
	info := p.next.StorageInfo
	if p.next.Phase, info.Size, info.CleanedUp = api.MigrationPhaseExporting, sizeOf(stored), false; all.Total > 0 && int64(stored) == all.Total {
		p.next.Phase, info.UploadedAt = api.MigrationPhaseImporting, cmp.Or(info.UploadedAt, status.Time(p.Clock.Now()))
	}
}
