package sandboxes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/sandbox"
	"github.com/drover-vm/drover/internal/sandbox/podspec"
)

const (
	// bindTime is how long a sandbox that has been taken for a claim waits for its object.
	bindTime = 2 * time.Minute
	// restartPause is the least time between two starts under failedPodPolicy Recreate.
	restartPause = 10 * time.Second
)

// pass is one reconcile of a Sandbox.
type pass struct {
	*Fleet

	object *agents.Sandbox
	key    client.ObjectKey
	// on is nil while it has no node, and state is empty while that has nothing of it.
	on      *node
	state   sandbox.State
	expired bool
	// homeless says that no node takes it.
	homeless bool
}

func (f *Fleet) reconcileSandbox(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	p := &pass{Fleet: f, object: &agents.Sandbox{}, key: request.NamespacedName}
	err := f.client.Get(ctx, p.key, p.object)
	if client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	again, sweepErr := p.sweep(ctx)
	if err != nil || sweepErr != nil || !f.ours(&p.object.Spec.Blueprint) && !controllerutil.ContainsFinalizer(p.object, agents.Finalizer) {
		return again, sweepErr
	}
	if p.on, err = f.named(ctx, p.object.Annotations[agents.AnnotationNode]); err == nil && !p.object.DeletionTimestamp.IsZero() {
		if err = p.remove(ctx); err == nil {
			return again, nil
		}
	} else if err == nil {
		err = p.converge(ctx)
	}
	if status.Moot(ctx, err) {
		return reconcile.Result{}, err
	} else if errors.Is(err, driver.ErrUnavailable) && p.on != nil && !f.isAway(p.on) {
		// A node that restarts, or a sandbox that is slow to end, is no news.
		return reconcile.Result{RequeueAfter: time.Second}, nil
	}
	result, err := p.report(ctx, err)
	if err == nil {
		result.RequeueAfter = status.Sooner(result.RequeueAfter, again.RequeueAfter)
	}
	if at := p.object.Spec.ShutdownTime; err == nil && at != nil && !p.expired {
		result.RequeueAfter = status.Sooner(result.RequeueAfter, max(at.Sub(f.Clock.Now()), time.Millisecond))
	}
	return result, err
}

func (p *pass) id() string { return p.object.Annotations[agents.AnnotationID] }

// sweep ends what nodes have under this name, and no object stands for. One that has had an object keeps its volumes, as
// nobody has asked for their end.
func (p *pass) sweep(ctx context.Context) (result reconcile.Result, _ error) {
	for n, state := range p.holding(p.key) {
		stands := func(object *agents.Sandbox) bool {
			return object.Annotations[agents.AnnotationID] == state.ID && object.Annotations[agents.AnnotationNode] == n.Name
		}
		if state.Leased() || stands(p.object) || state.Bound && state.Precious && !state.Phase.Live() {
			continue
		} else if left := bindTime - p.Clock.Since(state.Taken); !state.Bound && left > 0 {
			result.RequeueAfter = left
			continue
		}
		now := &agents.Sandbox{}
		err := client.IgnoreNotFound(p.Live.Get(ctx, p.key, now))
		if err == nil && !stands(now) && state.Bound && state.Precious {
			_, err = n.Put(ctx, p.key, sandbox.Order{ID: state.ID})
		} else if err == nil && !stands(now) {
			err = n.Delete(ctx, p.key, state.ID)
		}
		if err != nil && !errors.Is(err, driver.ErrNotFound) && !errors.Is(err, driver.ErrNotOurs) {
			return reconcile.Result{}, err
		}
	}
	return result, nil
}

func (p *pass) remove(ctx context.Context) error {
	if p.on != nil && p.id() != "" {
		if err := p.on.Delete(ctx, p.key, p.id()); err != nil && !errors.Is(err, driver.ErrNotFound) {
			return err
		}
	}
	return client.IgnoreNotFound(status.EditMetadata(ctx, p.client, p.object, func() { controllerutil.RemoveFinalizer(p.object, agents.Finalizer) }))
}

func (p *pass) suspended() bool { return p.object.Spec.OperatingMode == "Suspended" }

// converge starts nothing whose rules are in doubt, and takes the network from what runs.
func (p *pass) converge(ctx context.Context) error {
	spec, labels := &p.object.Spec, map[string]string{}
	maps.Copy(labels, spec.PodTemplate.Metadata.Labels)
	labels[agents.LabelName], p.expired = hash(p.key.Name), spec.ShutdownTime != nil && !spec.ShutdownTime.After(p.Clock.Now())
	rules, rulesErr := p.rules(ctx, p.key.Namespace, p.object.Annotations[agents.AnnotationTemplate], labels)
	if rulesErr != nil && !errors.As(rulesErr, new(*status.NotReady)) {
		return rulesErr
	}
	order, hasVolumes := sandbox.Order{ID: p.id(), Rules: &rules, Run: !p.expired && !p.suspended()}, p.object.Annotations[agents.AnnotationVolumes] != ""
	var err error
	if p.on != nil {
		if p.state, err = p.on.Put(ctx, p.key, order); err != nil && !errors.Is(err, driver.ErrNotFound) {
			return err
		}
	}
	_, justStarted := p.recent.Get(p.object.UID)
	switch again := p.state.Phase == sandbox.Failed && spec.FailedPodPolicy == "Recreate"; {
	case p.state.ID == "" && hasVolumes && order.Run:
		return status.Stalled(reasonError, "its volumes were on the node %s, which is gone or does not have them; they are never made again blank", p.object.Annotations[agents.AnnotationNode])
	case p.expired && spec.ShutdownPolicy == "Delete":
		return client.IgnoreNotFound(p.client.Delete(ctx, p.object, client.Preconditions{UID: &p.object.UID}))
	case !order.Run:
		return nil
	case rulesErr != nil:
		return rulesErr
	case again && justStarted:
		p.state.Phase = sandbox.Stopped
		return waiting("it has failed, and is started again: " + p.state.Message)
	case again || p.state.ID == "" || p.state.Phase == sandbox.Stopped:
		p.recent.Set(p.object.UID, nil, restartPause)
		p.state.Phase = sandbox.Stopped
		return p.start(ctx, order)
	}
	return status.EditMetadata(ctx, p.client, p.object, func() {
		if controllerutil.AddFinalizer(p.object, agents.Finalizer); p.state.Precious {
			memo.Set(p.object, agents.AnnotationVolumes, "true")
		}
	})
}

// needNoVolumes keeps an object that has lost its annotations from starting blank on another node.
func (p *pass) needNoVolumes() error {
	if len(p.object.Spec.VolumeClaimTemplates) == 0 {
		return nil
	} else if p.isGreeting() {
		return errGreeting
	}
	for n, state := range p.holding(p.key) {
		if state.Bound && state.Precious {
			return waiting(fmt.Sprintf("the node %s has volumes under this name; to use them, set the annotations `%s: %[1]s` and `%[3]s: %s`",
				n.Name, agents.AnnotationNode, agents.AnnotationID, state.ID))
		}
	}
	return nil
}

// start notes the node before that is told, and chooses the one with most memory left.
func (p *pass) start(ctx context.Context, order sandbox.Order) error {
	r, err := p.resolve(ctx, p.key.Namespace, p.object.Spec.Blueprint)
	if err != nil {
		return err
	}
	nodes, nodesErr := p.all(ctx)
	limits, err := p.limits(ctx, p.key.Namespace, nodes)
	if err := cmp.Or(nodesErr, err); err != nil {
		return err
	}
	put := func(n *node, trial bool) (sandbox.State, error) {
		order.Spec, order.Limit, order.Trial = r.Spec, limits[n], trial
		state, err := n.Put(ctx, p.key, order)
		if p.homeless = errors.Is(err, driver.ErrExhausted) || trial && err != nil; p.homeless {
			return state, waiting(err.Error())
		}
		return state, err
	}
	if p.state.ID == "" {
		if err := p.needNoVolumes(); err != nil {
			return err
		}
		fitting := p.fitting(nodes, &r.Pod)
		p.mu.Lock()
		slices.SortStableFunc(fitting, func(a, b *node) int { return cmp.Compare(b.freeMiB, a.freeMiB) })
		p.mu.Unlock()
		p.on, order.ID, p.homeless, err = nil, uuid.NewString(), true, unschedulable(nodes, &r.Pod)
		for i := 0; i < len(fitting) && err != nil; i++ {
			if _, err = put(fitting[i], true); err == nil {
				p.on = fitting[i]
			}
		}
		if err != nil {
			return err
		} else if err := status.EditMetadata(ctx, p.client, p.object, func() {
			memo.Set(p.object, agents.AnnotationNode, p.on.Name)
			memo.Set(p.object, agents.AnnotationID, order.ID)
			controllerutil.AddFinalizer(p.object, agents.Finalizer)
		}); err != nil {
			return err
		}
	}
	state, err := put(p.on, false)
	if err == nil {
		p.state = state
	}
	return err
}

// outcome is nil if it is ready.
func (p *pass) outcome(err error) *status.NotReady {
	var own *status.NotReady
	switch phase := p.state.Phase; {
	case errors.As(err, &own):
		return own
	case err != nil:
		return &status.NotReady{Reason: reasonError, Message: err.Error(), After: lookAgainAfter}
	case p.expired:
		return status.Stalled("SandboxExpired", "its shutdownTime has passed")
	case phase == sandbox.Stopping:
		return status.Stalled("PodTerminating", "its microVM is ending")
	case p.suspended():
		return status.Stalled("SandboxSuspended", "it is suspended")
	case phase == sandbox.Succeeded || phase == sandbox.Failed:
		return status.Stalled("Pod"+string(phase), "%s", p.state.Message)
	case phase != sandbox.Running:
		return status.Stalled(reasonWaiting, "%s", p.state.Message)
	}
	return nil
}

func (p *pass) report(ctx context.Context, err error) (reconcile.Result, error) {
	next, phase := *p.object.Status.DeepCopy(), p.state.Phase
	next.ObservedGeneration = p.object.Generation
	conditions, unknown := status.Conditions{List: &next.Conditions, Generation: p.object.Generation}, err != nil && p.on != nil && p.state.Phase == "" && !errors.As(err, new(*status.NotReady))
	if next.Selector = agents.LabelName + "=" + hash(p.key.Name); !unknown {
		if next.PodIPs, next.NodeName = nil, ""; phase.Live() {
			next.PodIPs, next.NodeName = []string{p.state.Address.String()}, p.on.Name
		}
		err = cmp.Or(err, p.serve(ctx, &next, err == nil && phase == sandbox.Running))
	}
	outcome, finished := p.outcome(err), phase == sandbox.Succeeded || phase == sandbox.Failed
	summarize(conditions, outcome)
	switch {
	case unknown:
		conditions.Doubt(agents.ConditionSuspended, "PodStateUnknown", outcome.Message)
		conditions.Doubt(agents.ConditionScheduled, "PodSchedulingUnknown", outcome.Message)
	default:
		ending := map[bool]string{true: "PodTerminating", false: "PodTerminated"}[phase.Live()]
		conditions.Set(agents.ConditionSuspended, p.suspended() && !phase.Live(), map[bool]string{true: ending, false: "NotSuspended"}[p.suspended()], "")
		conditions.Set(agents.ConditionScheduled, p.scheduling() == agents.ConditionScheduled, p.scheduling(), map[bool]string{true: fmt.Sprint(outcome)}[p.homeless])
		if finished {
			conditions.Set(agents.ConditionFinished, true, "Pod"+string(phase), p.state.Message)
		} else if !p.expired && meta.FindStatusCondition(next.Conditions, agents.ConditionFinished) != nil {
			conditions.Set(agents.ConditionFinished, false, "NotFinished", "")
		}
	}
	if had := meta.FindStatusCondition(p.object.Status.Conditions, agents.ConditionReady); had == nil || had.ObservedGeneration != p.object.Generation {
		// No hint depends on another object.
		r, _ := podspec.Resolve(podspec.Inputs{Blueprint: p.object.Spec.Blueprint, Data: func(string, string) (map[string][]byte, error) { return nil, nil }})
		conditions.Flag(api.ConditionHintsIgnored, len(r.Hints) > 0, api.ConditionHintsIgnored, strings.Join(r.Hints, "; "))
	}
	result, err := status.Finish(ctx, p.client, p.object, &p.object.Status, next, outcome)
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: 10 * time.Millisecond}, nil
	}
	return result, err
}

func (p *pass) scheduling() string {
	switch phase := p.state.Phase; {
	case p.expired:
		return "SandboxExpired"
	case p.homeless:
		return "Unschedulable"
	case phase == sandbox.Stopping:
		return "PodTerminating"
	case phase == "" || phase == sandbox.Stopped:
		return "PodAbsent"
	}
	return agents.ConditionScheduled
}
