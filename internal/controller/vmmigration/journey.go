package vmmigration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/memo"
)

// The API's defaults, for a section that is left out.
const defaultTimeout, defaultRetries = 4 * time.Hour, 3

// setback is the end of an attempt.
type setback struct {
	memo.Failure

	// final says that another would end the same way.
	final bool
}

func (s setback) Error() string { return s.Message }

func giveUp(reason, format string, args ...any) error {
	return setback{memo.Failure{Reason: reason, Message: fmt.Sprintf("%.800s", fmt.Sprintf(format, args...))}, true}
}

// judged makes a setback of a driver's failure, unless that may pass.
func judged(err error) error {
	if err == nil || haul.Passing(err) {
		return err
	}
	outcome := status.Of(err)
	return setback{memo.Failure{Reason: outcome.Reason, Message: fmt.Sprintf("%.800s", outcome.Message)}, outcome.Stalled}
}

// travel takes steps until one has to wait.
func (p *pass) travel(ctx context.Context) error {
	if p.j == nil {
		if err := p.begin(ctx); err != nil {
			return err
		}
	} else if memo.Restored(p.migration) {
		if err := p.distrust(ctx); err != nil {
			return err
		}
	}
	for {
		if err := p.heedRollback(ctx); err != nil {
			return err
		} else if p.j.Step == memo.Ended {
			if err := p.rest(ctx); err != nil || p.j.Step == memo.Ended {
				return err
			}
		}
		step, err := p.j.Step, p.interruption(ctx)
		if err == nil {
			err = p.bounded(p.step(ctx))
		}
		if ended := (setback{}); errors.As(err, &ended) && ctx.Err() == nil {
			p.fail(ended)
			if err = nil; !equality.Semantic.DeepEqual(p.next.ValidationResults, p.migration.Status.ValidationResults) {
				// Only the status has a check's verdict, so that is written before a conflict can end the pass.
				p.work.End(p.key)
				err = after(0, "%s", ended.Message)
			}
		}
		if status.Moot(ctx, err) {
			return err
		} else if err := cmp.Or(p.save(ctx), err); err != nil {
			return err
		} else if step != p.j.Step {
			p.work.End(p.key)
		}
	}
}

// step returns nil once it has noted another in the journey, or progress that must be stored before it goes on.
func (p *pass) step(ctx context.Context) error {
	switch p.j.Step {
	case memo.Placing:
		return p.place(ctx)
	case memo.Rounds:
		return p.rounds(ctx)
	case memo.Stopping:
		return p.stopSource(ctx)
	case memo.Final:
		return p.finalRound(ctx)
	case memo.Adapting:
		return p.adaptGuest(ctx)
	case memo.Creating:
		return p.create(ctx)
	case memo.Moving:
		return p.moveLive(ctx)
	case memo.Starting:
		return p.start(ctx)
	case memo.Checking:
		return p.check(ctx)
	case memo.Retiring:
		return p.retire(ctx)
	case memo.Tidying:
		return p.tidy(ctx)
	case memo.Undoing:
		return p.undo(ctx)
	}
	return status.Stalled(api.ReasonInvalid, "its journey has the step %.40q, which is not known", p.j.Step)
}

func (p *pass) committed() bool { return !p.j.Committed.IsZero() }

func (p *pass) winding() bool { return p.j.Step == memo.Tidying || p.j.Step == memo.Undoing }

// interruption returns the setback that someone else has caused.
func (p *pass) interruption(ctx context.Context) error {
	gone := func(vm *api.VirtualMachine) bool { return vm == nil || !vm.DeletionTimestamp.IsZero() }
	switch step := p.j.Step; {
	case p.winding():
	case gone(p.source) && step != memo.Retiring:
		if p.j.Host == "" && !slices.Contains([]memo.Step{memo.Placing, memo.Rounds, memo.Stopping, memo.Final, memo.Adapting}, step) {
			// The target may now be the only copy.
			p.commit()
		}
		return giveUp(api.ReasonFailed, "the VM %s was deleted before the migration had finished", p.migration.Spec.Source.VMRef.Name)
	case p.deleted():
		return giveUp(api.ReasonFailed, "it was deleted before it had finished")
	case p.j.Host != "":
	case gone(p.target) && (step != memo.Placing || p.target != nil):
		return giveUp(api.ReasonFailed, "the VM %s was deleted before it was finished", p.migration.Spec.Target.Name)
	case p.target != nil && memo.ArrivalOf(p.target) == nil:
		// It follows its own spec now, and may have run.
		p.commit()
		return giveUp(api.ReasonFailed, "someone has taken the annotation %s off the VM %s", memo.Arriving, p.target.Name)
	case p.target != nil && step != memo.Retiring:
		if trouble, final := haul.Trouble(p.target); trouble != nil {
			return setback{memo.Failure{Reason: trouble.Reason, Message: fmt.Sprintf("the VM %s: %.700s", p.target.Name, trouble.Message)}, final}
		}
	}
	return ctx.Err()
}

func (p *pass) timeout() time.Duration {
	return cmp.Or(cmp.Or(p.options.Timeout, &metav1.Duration{}).Duration, defaultTimeout)
}

// bounded turns a wait into a setback once the attempt's time is up. Waiting for a cutover that its user has put off
// takes none of that.
func (p *pass) bounded(err error) error {
	if err == nil || errors.As(err, &setback{}) || apierrors.IsConflict(err) || p.winding() || p.j.Step == memo.Retiring || p.awaitsCutover() || p.j.Rehearsal != nil {
		return err
	}
	timeout, from := p.timeout(), p.j.Began
	if p.started.After(from) {
		from = p.started
	}
	outcome, left := status.Of(err), timeout-p.Clock.Since(from)
	if outcome.After = status.Sooner(outcome.After, left); left > 0 {
		return outcome
	}
	return setback{Failure: memo.Failure{Reason: api.ReasonFailed, Message: fmt.Sprintf("it was not finished within %s: %.700v", timeout, err)}}
}

func (p *pass) commit() {
	if !p.committed() {
		p.j.Committed = p.Clock.Now()
	}
}

// fail only records the setback. Its work is undone once that is stored.
func (p *pass) fail(ended setback) {
	p.events.Eventf(p.migration, nil, corev1.EventTypeWarning, ended.Reason, ended.Reason, "%s", ended.Message)
	if p.j.Failure, p.j.Step = &ended.Failure, memo.Undoing; p.committed() {
		p.j.Step = memo.Tidying
	} else if policy := p.options.RetryPolicy; !ended.final && p.j.Retries < *cmp.Or(policy.MaxRetries, new(int32(defaultRetries))) {
		p.j.RetryAt = p.Clock.Now().Add(status.Backoff(policy.RetryDelay, policy.BackoffMultiplier, p.j.Retries))
	}
}

// distrust ends a journey that has come from a backup: either VM may have been in use since, so both stay as they are.
func (p *pass) distrust(ctx context.Context) error {
	if p.j.Step != memo.Ended {
		p.commit()
		p.j.Failure = &memo.Failure{Reason: api.ReasonFailed, Message: fmt.Sprintf(
			"it was unfinished when its backup was made, and does not run again; to keep the VM %s, take its annotation %s off", p.migration.Spec.Target.Name, memo.Arriving)}
	}
	p.j.Step, p.j.RetryAt, p.j.Staged = memo.Ended, time.Time{}, false
	return p.save(ctx, func() { memo.Claim(p.migration) })
}

// rest is all that is done for an attempt that has ended. It may begin the next.
func (p *pass) rest(ctx context.Context) error {
	var failure *status.NotReady
	if p.j.Failure != nil {
		failure = status.Stalled(p.j.Failure.Reason, "%s", p.j.Failure.Message)
	}
	if wait := p.j.RetryAt.Sub(p.Clock.Now()); failure != nil && !p.j.RetryAt.IsZero() && !p.deleted() {
		if wait <= 0 {
			return p.begin(ctx)
		}
		return &status.NotReady{Reason: failure.Reason, After: wait, Message: failure.Message + "; it is tried again at " + p.j.RetryAt.UTC().Format(time.RFC3339)}
	}
	if err := p.clearStage(ctx); err != nil {
		return err
	}
	// What OnSuccess keeps of a failure goes with the object.
	if !p.j.Staged || p.options.CleanupPolicy == "Never" {
		if err := p.release(ctx); err != nil {
			return err
		}
	}
	switch {
	case failure == nil:
		return nil
	case p.committed() && p.j.Host == "" && failure.Reason != api.ReasonRolledBack:
		failure.Message += fmt.Sprintf("; the VM %s stays, and to return to the source, run: drover migrate rollback %s", p.migration.Spec.Target.Name, p.migration.Name)
	}
	return failure
}
