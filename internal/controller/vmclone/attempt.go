package vmclone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/memo"
)

// The API's defaults, for a section that is left out.
const defaultTimeout, defaultRetries = 30 * time.Minute, 3

// atOnce has the next pass act on what this one has put into the status.
const atOnce = time.Millisecond

// setback is the end of an attempt.
type setback struct {
	*status.NotReady

	// final says that another would end the same way.
	final bool
}

func (s setback) Unwrap() error { return s.NotReady }

func giveUp(reason, format string, args ...any) setback {
	return setback{status.Stalled(reason, format, args...), true}
}

func tryAgain(reason, format string, args ...any) setback {
	return setback{status.Stalled(reason, format, args...), false}
}

func (p *pass) work(ctx context.Context) error {
	switch {
	case memo.Restored(p.clone):
		// Its VM may have been in use since, so that stays as it is.
		return cmp.Or(p.letGo(ctx, api.ClonePhaseFailed), error(status.Stalled(api.ReasonFailed,
			"it was unfinished when its backup was made, and does not run again; if the VM %s exists, it may lack its customization", p.clone.Spec.Target.Name)))
	case p.next.Phase == api.ClonePhaseFailed || p.next.NextRetryTime != nil:
		return p.recover(ctx)
	}
	err := p.attempt(ctx)
	if status.Moot(ctx, err) {
		return err
	}
	var ended setback
	if deadline, running := p.deadline(); !errors.As(err, &ended) && err != nil && running && memo.Outcome(p.clone) == "" {
		outcome, left := status.Of(err), deadline.Sub(p.clock.Now())
		if outcome.After = status.Sooner(outcome.After, left); left > 0 {
			return outcome
		}
		ended = tryAgain(api.ReasonFailed, "it was not finished within %s: %v", p.timeout(), err)
	}
	if ended.NotReady != nil {
		return p.fail(ended)
	}
	return err
}

func (p *pass) attempt(ctx context.Context) error {
	switch {
	case p.target != nil && !p.isMaking():
		return giveUp(api.ReasonConflict, "spec.target.name: there already is a VM %s, and it is never overwritten; choose another name", refs.TargetOf(p.clone))
	case p.target == nil && p.next.TargetRef == nil:
		return p.begin(ctx)
	case p.target == nil || !p.target.DeletionTimestamp.IsZero():
		return giveUp(api.ReasonFailed, "the VM %s was deleted before it was finished", p.clone.Spec.Target.Name)
	}
	return p.follow(ctx)
}

func (p *pass) timeout() time.Duration {
	return cmp.Or(cmp.Or(p.options().Timeout, &metav1.Duration{}).Duration, defaultTimeout)
}

func (p *pass) attemptStart() time.Time { return cmp.Or(p.next.LastRetryTime, p.next.StartTime).Time }

func (p *pass) deadline() (_ time.Time, running bool) {
	if p.next.TargetRef == nil || p.next.StartTime == nil {
		return time.Time{}, false
	}
	// A stored time has lost its fraction of a second.
	start := p.attemptStart().Add(time.Second)
	if p.started.After(start) {
		start = p.started
	}
	return start.Add(p.timeout()), true
}

// fail only records the setback. What the attempt made is removed once that is stored, so a crash cannot make it look
// as though someone else had deleted the VM.
func (p *pass) fail(ended setback) error {
	policy := cmp.Or(p.options().RetryPolicy, &api.CloneRetryPolicy{})
	outcome := *ended.NotReady
	outcome.After, p.next.Progress, p.next.TaskRef = atOnce, nil, ""
	if ended.final || p.next.RetryCount >= *cmp.Or(policy.MaxRetries, new(int32(defaultRetries))) {
		p.next.Phase = api.ClonePhaseFailed
		return &outcome
	}
	delay := status.Backoff(policy.RetryDelay, policy.BackoffMultiplier, p.next.RetryCount)
	p.next.Phase, p.next.NextRetryTime = api.ClonePhasePending, status.Time(p.clock.Now().Add(delay))
	outcome.Stalled, outcome.Message = false, fmt.Sprintf("%s; it is tried again at %s", outcome.Message, p.next.NextRetryTime.UTC().Format(time.RFC3339))
	return &outcome
}

// lastSetback is what the status says went wrong.
func (p *pass) lastSetback() *status.NotReady {
	ready := cmp.Or(meta.FindStatusCondition(p.next.Conditions, api.ConditionReady), &metav1.Condition{})
	return &status.NotReady{
		Reason: cmp.Or(ready.Reason, api.ReasonFailed), Message: cmp.Or(p.next.Message, "it has failed, and does not run again"),
		Stalled: p.next.Phase == api.ClonePhaseFailed,
	}
}

// recover removes what a failed attempt has made, and then ends, or begins the next in its time.
func (p *pass) recover(ctx context.Context) error {
	cause := p.lastSetback()
	if gone, err := p.discard(ctx); !gone {
		// An error here must not take the place of the cause.
		if cause.After = refs.RecountDelay; err != nil && !status.Moot(ctx, err) {
			p.warn(api.ReasonFailed, "The unfinished VM cannot be deleted: %.900v", err)
		}
		return cause
	}
	p.next.TargetRef, p.next.TargetVMID, p.next.ActualCloneType = nil, "", ""
	if p.next.Phase == api.ClonePhaseFailed {
		return p.finish(ctx, api.ClonePhaseFailed)
	}
	if cause.After = p.next.NextRetryTime.Sub(p.clock.Now()); cause.After > 0 {
		return cause
	}
	p.next.RetryCount++
	p.next.LastRetryTime, p.next.NextRetryTime, p.next.CustomizationStatus = status.Time(p.clock.Now()), nil, nil
	return &status.NotReady{Reason: api.ReasonWaiting, Message: "it is being tried again", After: atOnce}
}

// discard deletes the unfinished VM, whose own finalizer waits until nothing is left of it.
func (p *pass) discard(ctx context.Context) (gone bool, _ error) {
	p.steps.End(client.ObjectKeyFromObject(p.clone))
	if err := p.dropLoan(ctx); err != nil {
		return false, err
	}
	if !p.isMaking() || !p.target.DeletionTimestamp.IsZero() {
		return !p.isMaking(), nil
	}
	return false, client.IgnoreNotFound(p.client.Delete(ctx, p.target, client.Preconditions{UID: &p.target.UID}))
}
