// Package vmplacementpolicy says of each policy whether it can be used, which Providers can meet it, how its VMs fare,
// and which others it clashes with. The VMs' own controller obeys it.
package vmplacementpolicy

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/ledger"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/placement"
)

type reconciler struct {
	client   client.Client
	resolver refs.Resolver
	pool     *drivers.Pool
	ledger   *ledger.Ledger
	clock    clock.PassiveClock
}

// Setup adds the controller to mgr.
func Setup(mgr manager.Manager, resolver refs.Resolver, pool *drivers.Pool, ledger *ledger.Ledger, clock clock.PassiveClock) error {
	r := reconciler{client: mgr.GetClient(), resolver: resolver, pool: pool, ledger: ledger, clock: clock}
	policies := &api.VMPlacementPolicyList{}
	neighbours := refs.All(r.client, policies, func(policy, changed client.Object) bool { return policy.GetNamespace() == changed.GetNamespace() })
	return builder.ControllerManagedBy(mgr).
		For(&api.VMPlacementPolicy{}, builder.WithPredicates(status.Edited)).
		Watches(&api.VMPlacementPolicy{}, neighbours, builder.WithPredicates(status.Edited)).
		Watches(&api.VirtualMachine{}, r.recount()).
		Watches(&api.Provider{}, refs.All(r.client, policies, resolver.Nearby), builder.WithPredicates(refs.ProviderChanged)).
		Watches(&corev1.Namespace{}, refs.All(r.client, policies, refs.Always)).
		WatchesRawSource(pool.Probes(func(ctx context.Context, _ client.ObjectKey) []reconcile.Request {
			return refs.Requests(ctx, r.client, &api.VMPlacementPolicyList{}, func(client.Object) bool { return true })
		})).
		WithOptions(status.Options(8)).
		Complete(reconcile.AsReconciler(r.client, r))
}

// recount queues, shortly, the policies beside a VM that has one: its labels bear on their conflicts too.
func (r reconciler) recount() handler.EventHandler {
	return refs.OnChange(func(ctx context.Context, vm client.Object, q refs.Queue) {
		if vm.(*api.VirtualMachine).Spec.PlacementRef == nil {
			return
		}
		for _, request := range refs.Requests(ctx, r.client, &api.VMPlacementPolicyList{}, func(p client.Object) bool { return p.GetNamespace() == vm.GetNamespace() }) {
			q.AddAfter(request, refs.RecountDelay)
		}
	})
}

func (r reconciler) Reconcile(ctx context.Context, object *api.VMPlacementPolicy) (reconcile.Result, error) {
	key := client.ObjectKeyFromObject(object)
	policy, policyErr := r.ledger.Policy(ctx, key)
	users, usersErr := refs.Users(ctx, r.client, refs.Policy, key)
	if err := cmp.Or(policyErr, usersErr); err != nil || policy == nil {
		return reconcile.Result{}, err
	}
	next := api.VMPlacementPolicyStatus{ObservedGeneration: object.Generation, Conditions: slices.Clone(object.Status.Conditions)}
	next.UsedByVMs, next.PlacementStats = count(users)
	outcome := status.Of(ledger.Usable(policy, false))
	conditions := status.Conditions{List: &next.Conditions, Generation: object.Generation}
	conditions.Observed("VMPlacementPolicy", object, "let VMs that have been accepted use it")
	conditions.Summarize(outcome, "VMs can use the policy")

	again, verdictsErr := r.validate(ctx, object, policy, &next)
	var conflictsErr error
	if next.ConflictingPolicies, conflictsErr = r.conflicts(ctx, policy); cmp.Or(verdictsErr, conflictsErr) != nil {
		return reconcile.Result{}, cmp.Or(verdictsErr, conflictsErr)
	}
	return status.Finish(ctx, r.client, object, &object.Status, next, cmp.Or(again, outcome))
}

// validate returns a wait if a Provider has yet to answer.
func (r reconciler) validate(ctx context.Context, object *api.VMPlacementPolicy, policy *placement.Policy, next *api.VMPlacementPolicyStatus) (again *status.NotReady, _ error) {
	providers, err := r.resolver.Providers(ctx, object.Namespace)
	next.ValidationResults = map[string]api.PolicyValidationResult{}
	for _, provider := range providers {
		name := refs.NameOf(provider, object.Namespace)
		old, judged := object.Status.ValidationResults[name]
		verdict := old
		if !r.pool.Connecting(ctx, provider) {
			verdict = r.judge(ctx, policy, provider)
		} else if again = (&status.NotReady{After: time.Second}); !judged {
			continue
		}
		// The time moves only with the verdict, so that an idle policy causes no write.
		if verdict.LastValidated = old.LastValidated; !equality.Semantic.DeepEqual(verdict, old) {
			verdict.LastValidated = &metav1.Time{Time: r.clock.Now()}
		}
		next.ValidationResults[name] = verdict
	}
	return again, cmp.Or(err, ctx.Err())
}

func (r reconciler) judge(ctx context.Context, policy *placement.Policy, provider *api.Provider) (verdict api.PolicyValidationResult) {
	session, err := r.pool.Open(ctx, provider)
	if err = cmp.Or(ledger.Usable(policy, false), err); err == nil {
		health := session.Health(ctx)
		if r.ledger.Observe(provider, health); health.Info == nil {
			err = health.Err
		}
	}
	if err == nil {
		verdict, err = r.ledger.Validate(ctx, policy, client.ObjectKeyFromObject(provider))
	}
	if err != nil {
		verdict.Message = status.Of(err).Message
	}
	return verdict
}

func (r reconciler) conflicts(ctx context.Context, policy *placement.Policy) ([]api.PolicyConflict, error) {
	var (
		list   api.VMPlacementPolicyList
		others []*placement.Policy
		known  = map[string][]placement.VM{}
	)
	err := r.client.List(ctx, &list, client.InNamespace(policy.Namespace), client.UnsafeDisableDeepCopy)
	for i := range list.Items {
		other, readErr := r.ledger.Policy(ctx, client.ObjectKeyFromObject(&list.Items[i]))
		if err = cmp.Or(err, readErr); other != nil {
			others = append(others, other)
		}
	}
	conflicts := placement.Conflicts(policy, others, func(p *placement.Policy) []placement.VM {
		if known[p.Name] == nil {
			users, usersErr := refs.Users(ctx, r.client, refs.Policy, client.ObjectKey{Namespace: p.Namespace, Name: p.Name})
			err = cmp.Or(err, usersErr)
			for i := range users {
				known[p.Name] = append(known[p.Name], ledger.Subject(&users[i]))
			}
		}
		return known[p.Name]
	})
	return conflicts, err
}
