package sandboxes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/sandbox"
	"github.com/drover-vm/drover/internal/sandbox/dial"
	"github.com/drover-vm/drover/internal/sandbox/podspec"
)

// The SDKs give up on first sight of these, so none is set from a cache alone.
const (
	reasonNoPool     = "WarmPoolNotFound"
	reasonNoTemplate = "TemplateNotFound"
	reasonExpired    = "ClaimExpired"
)

type claiming struct {
	*Fleet

	claim *ext.SandboxClaim
	next  ext.SandboxClaimStatus
	// owned has the oldest first. There is more than one only after a create whose reply was lost.
	owned []agents.Sandbox
}

func (f *Fleet) reconcileClaim(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var owned agents.SandboxList
	c := &claiming{Fleet: f, claim: &ext.SandboxClaim{}}
	if err := f.client.Get(ctx, request.NamespacedName, c.claim); err != nil || !c.claim.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	} else if err := f.client.List(ctx, &owned, client.InNamespace(request.Namespace), client.MatchingFields{byClaim: string(c.claim.UID)}); err != nil {
		return reconcile.Result{}, err
	}
	c.next, c.owned = *c.claim.Status.DeepCopy(), slices.SortedFunc(slices.Values(owned.Items), func(a, b agents.Sandbox) int {
		told := func(s agents.Sandbox) int { return map[bool]int{false: 1}[s.Name == c.claim.Status.Sandbox.Name] }
		return cmp.Or(told(a)-told(b), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	if f.shared && !c.isOurs(ctx) {
		return reconcile.Result{}, nil
	}
	c.next.ObservedGeneration = c.claim.Generation
	conditions := status.Conditions{List: &c.next.Conditions, Generation: c.claim.Generation}
	if left, ends := c.left(); ends && left <= 0 {
		c.next.Sandbox = ext.ClaimedSandbox{}
		summarize(conditions, status.Stalled(reasonExpired, "its time is up"))
		if _, err := status.Finish(ctx, f.client, c.claim, &c.claim.Status, c.next, nil); err != nil {
			return reconcile.Result{}, err
		}
		return reconcile.Result{}, c.expire(ctx)
	}
	var outcome *status.NotReady
	if err := c.provide(ctx, conditions); status.Moot(ctx, err) {
		return reconcile.Result{}, err
	} else if err != nil {
		if !errors.As(err, &outcome) {
			outcome = &status.NotReady{Reason: reasonError, Message: err.Error(), After: lookAgainAfter}
		}
		summarize(conditions, outcome)
	} else if len(c.next.Conditions) == 0 {
		// Its Sandbox is about to have something to tell, and a write before that would only delay it.
		c.next = c.claim.Status
	}
	result, err := status.Finish(ctx, f.client, c.claim, &c.claim.Status, c.next, outcome)
	if left, ends := c.left(); ends && err == nil {
		result.RequeueAfter = status.Sooner(result.RequeueAfter, max(left, time.Millisecond))
	}
	return result, err
}

func (c *claiming) isOurs(ctx context.Context) bool {
	if len(c.owned) > 0 {
		return c.ours(&c.owned[0].Spec.Blueprint)
	}
	_, template, err := c.source(ctx)
	return err == nil && c.ours(&template.Spec.Blueprint)
}

// left is the time until the claim expires, if it does.
func (c *claiming) left() (time.Duration, bool) {
	var ends []time.Duration
	life := cmp.Or(c.claim.Spec.Lifecycle, &ext.Lifecycle{})
	if life.ShutdownTime != nil {
		ends = append(ends, life.ShutdownTime.Sub(c.Clock.Now()))
	}
	if finished := meta.FindStatusCondition(c.next.Conditions, agents.ConditionFinished); life.TTLSecondsAfterFinished != nil && finished != nil && finished.Status == metav1.ConditionTrue {
		ends = append(ends, time.Duration(*life.TTLSecondsAfterFinished)*time.Second-c.Clock.Since(finished.LastTransitionTime.Time))
	}
	if len(ends) == 0 {
		return 0, false
	}
	return slices.Min(ends), true
}

func (c *claiming) expire(ctx context.Context) error {
	how, deletes := map[string]metav1.DeletionPropagation{"Delete": metav1.DeletePropagationBackground, "DeleteForeground": metav1.DeletePropagationForeground}[c.claim.Spec.Lifecycle.ShutdownPolicy]
	if deletes {
		return client.IgnoreNotFound(c.client.Delete(ctx, c.claim, client.Preconditions{UID: &c.claim.UID}, client.PropagationPolicy(how)))
	}
	return c.drop(ctx, c.owned)
}

func (c *claiming) drop(ctx context.Context, all []agents.Sandbox) (err error) {
	for i := range all {
		if all[i].DeletionTimestamp.IsZero() {
			err = errors.Join(err, client.IgnoreNotFound(c.client.Delete(ctx, &all[i], client.Preconditions{UID: &all[i].UID})))
		}
	}
	return err
}

func (c *claiming) source(ctx context.Context) (*ext.SandboxWarmPool, *ext.SandboxTemplate, error) {
	pool, template := &ext.SandboxWarmPool{}, &ext.SandboxTemplate{}
	err := c.certainly(ctx, client.ObjectKey{Namespace: c.claim.Namespace, Name: c.claim.Spec.WarmPoolRef.Name}, pool)
	if apierrors.IsNotFound(err) {
		return nil, nil, status.Stalled(reasonNoPool, "there is no SandboxWarmPool %s", c.claim.Spec.WarmPoolRef.Name)
	} else if err == nil {
		err = c.certainly(ctx, client.ObjectKey{Namespace: c.claim.Namespace, Name: pool.Spec.SandboxTemplateRef.Name}, template)
	}
	if apierrors.IsNotFound(err) {
		return nil, nil, status.Stalled(reasonNoTemplate, "there is no SandboxTemplate %s", pool.Spec.SandboxTemplateRef.Name)
	}
	return pool, template, err
}

// metadata is that of the claim's Pod.
func (c *claiming) metadata(template *ext.SandboxTemplate) (agents.PodMetadata, error) {
	all, rejection := podspec.Metadata(template.Spec.PodTemplate.Metadata, c.claim.Spec.AdditionalPodMetadata)
	if rejection != nil {
		return all, status.Stalled(rejection.Reason, "%s", rejection.Message)
	}
	own := agents.PodMetadata{Labels: map[string]string{}, Annotations: map[string]string{}}
	maps.Copy(own.Labels, all.Labels)
	maps.Copy(own.Annotations, all.Annotations)
	own.Labels[agents.LabelClaimUID], own.Labels[agents.LabelTemplate], own.Annotations[agents.AnnotationClaim] = string(c.claim.UID), hash(template.Name), c.claim.Name
	return own, nil
}

// provide sees that the claim has one Sandbox, and tells of that.
func (c *claiming) provide(ctx context.Context, conditions status.Conditions) error {
	if len(c.owned) == 0 {
		err := c.create(ctx)
		if c.next.Sandbox = (ext.ClaimedSandbox{}); err == nil && c.claim.Status.Sandbox.Name != "" {
			meta.RemoveStatusCondition(&c.next.Conditions, agents.ConditionFinished)
			return status.Stalled("SandboxMissing", "its Sandbox has gone, and is being replaced")
		}
		return err
	}
	s := &c.owned[0]
	if err := c.drop(ctx, c.owned[1:]); err != nil {
		return err
	}
	ready := meta.FindStatusCondition(s.Status.Conditions, agents.ConditionReady)
	if ready == nil {
		return nil
	}
	c.next.Sandbox = ext.ClaimedSandbox{Name: s.Name, PodIPs: s.Status.PodIPs, ServiceFQDN: s.Status.ServiceFQDN}
	for _, mirrored := range []*metav1.Condition{ready, meta.FindStatusCondition(s.Status.Conditions, agents.ConditionFinished)} {
		if mirrored != nil {
			conditions.Set(mirrored.Type, mirrored.Status == metav1.ConditionTrue, mirrored.Reason, mirrored.Message)
		}
	}
	if !s.DeletionTimestamp.IsZero() {
		return status.Stalled("SandboxNotReady", "its Sandbox is being deleted, and is replaced then")
	}
	template := &ext.SandboxTemplate{}
	if err := c.client.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: s.Annotations[agents.AnnotationTemplate]}, template); err != nil {
		return client.IgnoreNotFound(err)
	}
	metadata, err := c.metadata(template)
	if before := s.DeepCopy(); err == nil && !equality.Semantic.DeepEqual(metadata, s.Spec.PodTemplate.Metadata) {
		s.Spec.PodTemplate.Metadata = metadata
		return client.IgnoreNotFound(c.client.Patch(ctx, s, client.MergeFrom(before)))
	}
	return err
}

func (c *claiming) create(ctx context.Context) error {
	pool, template, err := c.source(ctx)
	if err != nil {
		return err
	}
	blueprint, err := c.blueprint(template)
	// The cache may have an old template.
	if err != nil && c.Live.Get(ctx, client.ObjectKeyFromObject(template), template) == nil {
		blueprint, err = c.blueprint(template)
	}
	if err != nil {
		return err
	}
	s := &agents.Sandbox{Spec: agents.SandboxSpec{Blueprint: blueprint}, ObjectMeta: metav1.ObjectMeta{
		Namespace: c.claim.Namespace, Name: c.claim.Name, Annotations: map[string]string{agents.AnnotationTemplate: template.Name},
		Labels:          map[string]string{agents.LabelClaimUID: string(c.claim.UID), agents.LabelTemplate: hash(template.Name), agents.LabelLaunchType: "cold"},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(c.claim, ext.GroupVersion.WithKind("SandboxClaim"))},
	}}
	if creator := c.claim.Labels[agents.LabelCreatedBy]; creator != "" {
		s.Labels[agents.LabelCreatedBy] = creator
	}
	if len(c.claim.Spec.Env)+len(c.claim.Spec.VolumeClaimTemplates) == 0 {
		if err := c.takeFor(ctx, s, pool, template); err != nil && !errors.Is(err, driver.ErrExhausted) {
			return err
		}
	}
	if err := c.client.Create(ctx, s); !apierrors.IsAlreadyExists(err) {
		return err
	} else if err := c.Live.Get(ctx, client.ObjectKeyFromObject(s), s); err != nil || metav1.IsControlledBy(s, c.claim) {
		return err
	}
	return &status.NotReady{Reason: "AdoptionConflict", Message: "another Sandbox has the name " + s.Name, After: time.Second}
}

func (c *claiming) blueprint(template *ext.SandboxTemplate) (b agents.Blueprint, err error) {
	b, rejection := podspec.ForClaim(&template.Spec, &c.claim.Spec)
	if rejection != nil {
		return b, status.Stalled(rejection.Reason, "%s", rejection.Message)
	}
	b.PodTemplate.Metadata, err = c.metadata(template)
	return b, err
}

// takeFor makes s the object of a member of the pool. One that a crash leaves without its object is ended, and never
// given to another.
func (c *claiming) takeFor(ctx context.Context, s *agents.Sandbox, pool *ext.SandboxWarmPool, template *ext.SandboxTemplate) error {
	key, take := client.ObjectKeyFromObject(pool), sandbox.Take{Claim: string(c.claim.UID), ClaimName: c.claim.Name}
	if recreates(pool) {
		take.Origin = originOf(template)
	}
	spares, err := c.spares(ctx, key)
	if err != nil {
		return err
	} else if c.isGreeting() {
		// The last manager may have taken a member for this claim from that very node.
		return errGreeting
	} else if last, known := c.recent.Get(c.claim.UID); known {
		spares = map[*dial.Node]int{last.(*dial.Node): 1}
	}
	grant, err := dial.Pick(spares, func(n *dial.Node) (sandbox.Grant, error) {
		grant, err := n.Take(ctx, key, take)
		if errors.Is(err, driver.ErrUnavailable) {
			// If only the reply was lost, this gets the same member, which would otherwise be wasted.
			grant, err = n.Take(ctx, key, take)
		}
		if err == nil {
			c.recent.Set(c.claim.UID, n, bindTime)
		}
		return grant, err
	})
	var from origin
	if err := cmp.Or(err, json.Unmarshal(grant.Origin, &from)); err != nil {
		return err
	}
	// The object shows what runs, which may be of an earlier template.
	from.Blueprint.PodTemplate.Metadata = s.Spec.PodTemplate.Metadata
	s.Name, s.Spec.Blueprint, s.Finalizers, s.Labels[agents.LabelLaunchType] = grant.Name, from.Blueprint, []string{agents.Finalizer}, "warm"
	if s.Annotations[agents.AnnotationNode], s.Annotations[agents.AnnotationID] = grant.Node, grant.ID; grant.Precious {
		s.Annotations[agents.AnnotationVolumes] = "true"
	}
	return nil
}
