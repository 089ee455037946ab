package driver_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

var (
	ourVM     = &driverv1.Owner{Id: "1", Namespace: "a", Name: "vm"}
	namesake  = &driverv1.Owner{Id: "2", Namespace: "a", Name: "vm"}
	neighbour = &driverv1.Owner{Id: "3", Namespace: "a", Name: "other"}

	errFull = errors.New("the disk is full")
)

// withJobs runs a test in which time passes only when everything waits.
func withJobs(t *testing.T, test func(*testing.T, *driver.Jobs)) {
	synctest.Test(t, func(t *testing.T) {
		life := driver.NewLife(t.Context())
		defer life.End(nil)
		test(t, &driver.Jobs{Life: life, Patience: driver.JobPatience})
	})
}

// slow is work that lasts until it is told how to end, or is cancelled.
type slow struct {
	outcome chan error
	meter   *driver.Meter
	stopped bool
}

// begin leaves slow work under way on ourVM.
func begin(t *testing.T, jobs *driver.Jobs, request string) *slow {
	t.Helper()
	s := &slow{outcome: make(chan error)}
	check.Is(t, jobs.Run(t.Context(), ourVM, request, s.work), driver.ErrUnderWay)
	synctest.Wait()
	return s
}

func (s *slow) work(ctx context.Context, meter *driver.Meter) error {
	s.meter = meter
	select {
	case err := <-s.outcome:
		return err
	case <-ctx.Done():
		s.stopped = true
		return ctx.Err()
	}
}

func (s *slow) end(err error) {
	s.outcome <- err
	synctest.Wait()
}

// quick is work that counts its runs, and succeeds.
type quick struct{ runs int }

func (q *quick) work(context.Context, *driver.Meter) error {
	q.runs++
	return nil
}

func TestQuickWorkGivesItsOutcomeToItsCall(t *testing.T) {
	withJobs(t, func(t *testing.T, jobs *driver.Jobs) {
		var q quick
		check.Is(t, jobs.Run(t.Context(), ourVM, "a", func(context.Context, *driver.Meter) error { return errFull }), errFull)
		check.OK(t, jobs.Run(t.Context(), ourVM, "a", q.work))
		check.Equal(t, q.runs, 1)
		check.OK(t, jobs.Idle(t.Context(), ourVM))
	})
}

func TestLongWorkHoldsOnlyItsFirstCallAndItsOwnVM(t *testing.T) {
	withJobs(t, func(t *testing.T, jobs *driver.Jobs) {
		var q quick
		start := time.Now()
		s := begin(t, jobs, "a")
		check.Equal(t, time.Since(start), driver.JobPatience)
		for _, request := range []string{"a", "b"} {
			check.Is(t, jobs.Run(t.Context(), ourVM, request, q.work), driver.ErrUnderWay)
		}
		check.Is(t, jobs.Idle(t.Context(), ourVM), driver.ErrUnderWay)
		check.Is(t, jobs.Idle(t.Context(), namesake), driver.ErrUnderWay)
		check.That(t, time.Since(start) < driver.JobPatience+time.Second, "the repeats were held for %v", time.Since(start)-driver.JobPatience)
		check.Equal(t, q.runs, 0)
		check.OK(t, jobs.Run(t.Context(), neighbour, "a", q.work))

		s.end(nil)
		check.OK(t, jobs.Run(t.Context(), ourVM, "a", q.work))
		check.Equal(t, q.runs, 2)
	})
}

func TestAFailureGoesOnceToItsOwnRequest(t *testing.T) {
	withJobs(t, func(t *testing.T, jobs *driver.Jobs) {
		var q quick
		begin(t, jobs, "a").end(errFull)
		check.OK(t, jobs.Idle(t.Context(), ourVM))
		check.OK(t, jobs.Run(t.Context(), ourVM, "b", q.work))
		check.OK(t, jobs.Run(t.Context(), neighbour, "a", q.work))
		check.Is(t, jobs.Run(t.Context(), ourVM, "a", q.work), errFull)
		check.Equal(t, q.runs, 2)
		check.OK(t, jobs.Run(t.Context(), ourVM, "a", q.work))
		check.Equal(t, q.runs, 3)
	})
}

func TestAnotherIDNeitherGetsNorDropsAFailure(t *testing.T) {
	withJobs(t, func(t *testing.T, jobs *driver.Jobs) {
		var q quick
		begin(t, jobs, "a").end(errFull)
		check.OK(t, jobs.Run(t.Context(), namesake, "a", q.work))
		jobs.Abandon(namesake)
		check.Is(t, jobs.Run(t.Context(), ourVM, "a", q.work), errFull)
	})
}

func TestWorkOutlastsItsCallerAndEndsWithTheDriver(t *testing.T) {
	withJobs(t, func(t *testing.T, jobs *driver.Jobs) {
		call, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		s := &slow{outcome: make(chan error)}
		check.Is(t, jobs.Run(call, ourVM, "a", s.work), context.DeadlineExceeded)
		check.Is(t, jobs.Idle(t.Context(), ourVM), driver.ErrUnderWay)
		jobs.Life.End(nil)
		jobs.Life.Wait()
		check.That(t, s.stopped, "the work goes on")
	})
}

func TestOnlyWhatIsMeantIsAbandoned(t *testing.T) {
	withJobs(t, func(t *testing.T, jobs *driver.Jobs) {
		var q quick
		for _, meant := range [][]string{nil, {"b", "a"}} {
			s := begin(t, jobs, "a")
			jobs.Abandon(namesake)
			jobs.Abandon(neighbour)
			jobs.Abandon(ourVM, "b")
			check.Is(t, jobs.Idle(t.Context(), ourVM), driver.ErrUnderWay)
			jobs.Abandon(ourVM, meant...)
			check.That(t, s.stopped, "the work goes on")
			check.OK(t, jobs.Run(t.Context(), ourVM, "a", q.work))
		}

		for _, request := range []string{"a", "b"} {
			begin(t, jobs, request).end(errFull)
		}
		check.OK(t, jobs.Idle(t.Context(), ourVM))
		jobs.Abandon(ourVM, "a")
		check.OK(t, jobs.Run(t.Context(), ourVM, "a", q.work))
		check.Is(t, jobs.Run(t.Context(), ourVM, "b", q.work), errFull)
	})
}

func TestAbandonWaitsForWorkToCleanUp(t *testing.T) {
	withJobs(t, func(t *testing.T, jobs *driver.Jobs) {
		var clean bool
		check.Is(t, jobs.Do(t.Context(), ourVM, func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(time.Hour)
			clean = true
			return ctx.Err()
		}), driver.ErrUnderWay)
		jobs.Abandon(ourVM)
		check.That(t, clean, "Abandon returned while the work still ran")
	})
}

func TestProgressIsTheOwnersAloneAndEndsWithTheWork(t *testing.T) {
	withJobs(t, func(t *testing.T, jobs *driver.Jobs) {
		check.Equal(t, jobs.Progress(ourVM), nil)
		s := begin(t, jobs, "a")
		check.Equal(t, jobs.Progress(ourVM), &driverv1.Progress{})
		s.meter.Set("second", 1, 10)
		s.meter.Set("first", 30, 20)
		earlier := jobs.Progress(ourVM)
		s.meter.Set("second", 5, 10)
		at := func(done uint64) *driverv1.Progress {
			return &driverv1.Progress{Transfers: []*driverv1.Transfer{{Name: "second", DoneBytes: done, TotalBytes: 10}, {Name: "first", DoneBytes: 20, TotalBytes: 20}}}
		}
		check.Equal(t, earlier, at(1))
		check.Equal(t, jobs.Progress(ourVM), at(5))
		check.Equal(t, jobs.Progress(namesake), nil)
		check.Equal(t, jobs.Progress(neighbour), nil)
		s.end(nil)
		check.Equal(t, jobs.Progress(ourVM), nil)
	})
}
