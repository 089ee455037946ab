package schedule

import (
	"time"

	"k8s.io/utils/ptr"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

// The API's defaults, for a section that is left out.
const (
	defaultGrace     = 24 * time.Hour
	defaultSuccesses = 3
	defaultFailures  = 1
)

// Retention says when snapshots expire. Zero is no limit.
type Retention struct {
	MaxAge, Grace time.Duration
	MaxCount      int
	// MaxFailures is how many runs that failed are kept.
	MaxFailures  int
	expirePinned bool
	series       bool
}

// RetentionOf returns that of a single snapshot, or with series that of the snapshots which its schedule makes.
func RetentionOf(spec *api.VMSnapshotSpec, series bool) Retention {
	r := Retention{series: series}
	if policy := spec.RetentionPolicy; policy != nil {
		r.Grace, r.MaxCount, r.expirePinned = defaultGrace, int(ptr.Deref(policy.MaxCount, 0)), !ptr.Deref(policy.PreservePinned, true)
		if policy.GracePeriod != nil {
			r.Grace = policy.GracePeriod.Duration
		}
		if policy.MaxAge != nil {
			r.MaxAge = policy.MaxAge.Duration
		}
	}
	if limits := spec.Schedule; series && limits != nil {
		// The history limit has a default, which must not cut short what the retention policy asks for.
		if r.MaxFailures = int(ptr.Deref(limits.FailedJobsHistoryLimit, defaultFailures)); r.MaxAge == 0 && r.MaxCount == 0 {
			r.MaxCount = max(1, int(ptr.Deref(limits.SuccessfulJobsHistoryLimit, defaultSuccesses)))
		}
	}
	return r
}

// HistoryIsOverruled says that a schedule has a successfulJobsHistoryLimit of its own, and that it has no effect.
func HistoryIsOverruled(spec *api.VMSnapshotSpec) bool {
	r := RetentionOf(spec, false)
	return spec.Schedule != nil && ptr.Deref(spec.Schedule.SuccessfulJobsHistoryLimit, defaultSuccesses) != defaultSuccesses && (r.MaxAge > 0 || r.MaxCount > 0)
}

// Good is a snapshot that is whole.
type Good struct {
	Taken  time.Time
	Pinned bool
	// Newer counts the good ones that came after it: those of its schedule or, for a single one, of its VM.
	Newer int
}

// Spares says that a snapshot neither expires nor counts towards the limit.
func (r Retention) Spares(pinned bool) bool { return pinned && !r.expirePinned }

// Expiry returns when a snapshot expires, which is now for one too many. The newest of a schedule never does.
func (r Retention) Expiry(s Good, now time.Time) (at time.Time, expires bool) {
	switch {
	case r.Spares(s.Pinned), r.series && s.Newer == 0:
		return at, false
	case r.MaxCount > 0 && s.Newer >= r.MaxCount:
		return now, true
	}
	return s.Taken.Add(r.MaxAge), r.MaxAge > 0
}
