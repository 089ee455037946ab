// Package status is how every controller ends a reconcile: the same conditions, one write and only if something has
// changed, and the same retries.
// It knows the errors of machine and driver, and no controller.
package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
)

// maxMessage is what an Event can hold.
const maxMessage = 1000

// NotReady is the outcome of a reconcile that did not get all the way.
type NotReady struct {
	Reason, Message string
	// Stalled says that only a change can help.
	Stalled bool
	// Unknown says that the object may well be ready, and its hypervisor cannot be asked.
	Unknown bool
	// After is when to look again even if no watch fires; zero is never.
	After time.Duration
	// retry asks for another try, with backoff.
	retry bool
}

func (n *NotReady) Error() string { return n.Message }

// Waiting is for an object that is missing or not ready, and whose coming a watch will report.
func Waiting(format string, args ...any) *NotReady {
	return &NotReady{Reason: api.ReasonWaiting, Message: fmt.Sprintf(format, args...)}
}

// Stalled is for what no retry can cure.
func Stalled(reason, format string, args ...any) *NotReady {
	return &NotReady{Reason: reason, Message: fmt.Sprintf(format, args...), Stalled: true}
}

// Of gives each kind of error its reaction. The message is all of err's. It returns nil for nil.
func Of(err error) *NotReady {
	if err == nil {
		return nil
	}
	var (
		outcome  NotReady
		explicit *NotReady
		refusals machine.Refusals
	)
	switch {
	case errors.As(err, &explicit):
		outcome = *explicit
	case errors.As(err, &refusals):
		outcome = NotReady{Reason: api.ReasonInvalid, Stalled: true}
		if slices.ContainsFunc(refusals, func(r machine.Refusal) bool { return r.Cause != machine.Invalid }) {
			outcome.Reason = api.ReasonUnsupported
		}
	case errors.Is(err, driver.ErrUnsupported):
		outcome = NotReady{Reason: api.ReasonUnsupported, Stalled: true}
	case errors.Is(err, driver.ErrInvalid):
		outcome = NotReady{Reason: api.ReasonInvalid, Stalled: true}
	case errors.Is(err, driver.ErrUnderWay):
		outcome = NotReady{Reason: api.ReasonWaiting, After: time.Second}
	case errors.Is(err, driver.ErrExhausted):
		outcome = NotReady{Reason: api.ReasonExhausted, retry: true}
	case errors.Is(err, driver.ErrDuplicate):
		// No event says that the other one has gone.
		outcome = NotReady{Reason: api.ReasonConflict, Stalled: true, After: 10 * time.Second}
	case errors.Is(err, driver.ErrUnauthorized):
		outcome = NotReady{Reason: api.ReasonUnauthorized, retry: true}
	case errors.Is(err, driver.ErrUnavailable), errors.Is(err, driver.ErrBusy):
		outcome = NotReady{Reason: api.ReasonUnavailable, retry: true}
	default:
		outcome = NotReady{Reason: api.ReasonFailed, retry: true}
	}
	outcome.Message = clip(err.Error())
	return &outcome
}

// All reports several errors in one sentence, with the reaction of the first.
func All(errs ...error) error {
	var all error
	for _, err := range errs {
		if all == nil {
			all = err
		} else if err != nil {
			all = fmt.Errorf("%w; %s", all, err.Error())
		}
	}
	return all
}

// Moot says that a reconcile was overtaken, by a newer version of its object or by shutdown, and has nothing to report.
func Moot(ctx context.Context, err error) bool { return ctx.Err() != nil || apierrors.IsConflict(err) }

// Conditions edits the conditions of one generation of an object.
type Conditions struct {
	List       *[]metav1.Condition
	Generation int64
}

// Set sets a condition.
func (c Conditions) Set(kind string, holds bool, reason, message string) {
	value := metav1.ConditionFalse
	if holds {
		value = metav1.ConditionTrue
	}
	c.set(kind, value, reason, message)
}

func (c Conditions) set(kind string, value metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(c.List, metav1.Condition{
		Type: kind, Status: value, Reason: reason, Message: clip(message), ObservedGeneration: c.Generation,
	})
}

// Flag sets a condition that is there only while it holds.
func (c Conditions) Flag(kind string, holds bool, reason, message string) {
	if holds {
		c.Set(kind, true, reason, message)
	} else {
		meta.RemoveStatusCondition(c.List, kind)
	}
}

// Doubt sets a condition of which nobody knows whether it holds.
func (c Conditions) Doubt(kind, reason, message string) {
	c.set(kind, metav1.ConditionUnknown, reason, message)
}

// Summarize sets Ready, and with one that is not true either Reconciling or Stalled. It returns Ready's message.
func (c Conditions) Summarize(outcome *NotReady, readyMessage string) string {
	said := NotReady{Reason: api.ConditionReady, Message: readyMessage}
	if outcome != nil {
		said = *outcome
	}
	if said.Unknown {
		c.Doubt(api.ConditionReady, said.Reason, said.Message)
	} else {
		c.Set(api.ConditionReady, outcome == nil, said.Reason, said.Message)
	}
	c.Flag(api.ConditionReconciling, outcome != nil && !said.Stalled, said.Reason, said.Message)
	c.Flag(api.ConditionStalled, said.Stalled, said.Reason, said.Message)
	return said.Message
}

// Finish ends a reconcile: it makes next the status of obj, whose status field is current, and says when to run again.
// It sends nothing if the two are equal.
func Finish[S any](ctx context.Context, c client.Client, obj client.Object, current *S, next S, outcome *NotReady) (reconcile.Result, error) {
	if !equality.Semantic.DeepEqual(*current, next) {
		*current = next
		if err := c.Status().Update(ctx, obj); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
	}
	switch {
	case outcome == nil:
		return reconcile.Result{}, nil
	case outcome.retry:
		return reconcile.Result{}, outcome
	}
	return reconcile.Result{RequeueAfter: outcome.After}, nil
}

// Sooner returns the shorter of two waits, of which zero is never.
func Sooner(a, b time.Duration) time.Duration { return min(cmp.Or(a, b), cmp.Or(b, a)) }

func clip(message string) string {
	if len(message) > maxMessage {
		message = message[:maxMessage-3] + "..."
	}
	return strings.ToValidUTF8(strings.ReplaceAll(message, "\n", "; "), "")
}
