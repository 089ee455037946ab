// Package vmclass says of each VMClass which Providers can run it, and by how many VMs it is used.
package vmclass

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/machine"
)

// recheckAfter is how often a Provider that cannot run a class is asked again: no event says that its hosts have changed.
const recheckAfter = 30 * time.Second

type reconciler struct {
	client   client.Client
	resolver refs.Resolver
	pool     *drivers.Pool
	clock    clock.PassiveClock
}

// Setup adds the controller to mgr.
func Setup(mgr manager.Manager, resolver refs.Resolver, pool *drivers.Pool, clock clock.PassiveClock) error {
	r := reconciler{client: mgr.GetClient(), resolver: resolver, pool: pool, clock: clock}
	return builder.ControllerManagedBy(mgr).
		For(&api.VMClass{}, builder.WithPredicates(status.Edited)).
		Watches(&api.VirtualMachine{}, refs.Recount(refs.Class)).
		Watches(&api.Provider{}, refs.All(r.client, &api.VMClassList{}, resolver.Nearby), builder.WithPredicates(refs.ProviderChanged)).
		WithOptions(status.Options(8)).
		Complete(reconcile.AsReconciler(r.client, r))
}

func (r reconciler) Reconcile(ctx context.Context, class *api.VMClass) (reconcile.Result, error) {
	users, usersErr := refs.Users(ctx, r.client, refs.Class, client.ObjectKeyFromObject(class))
	providers, providersErr := r.resolver.Providers(ctx, class.Namespace)
	if err := cmp.Or(usersErr, providersErr); err != nil {
		return reconcile.Result{}, err
	}
	next := api.VMClassStatus{
		UsedByVMs: int32(len(users)), ObservedGeneration: class.Generation, Conditions: slices.Clone(class.Status.Conditions),
		ValidationResults: map[string]api.ValidationResult{},
	}
	outcome := status.Of(machine.CheckClass(&class.Spec).Err())
	var again *status.NotReady
	for _, provider := range providers {
		name := refs.NameOf(provider, class.Namespace)
		old, judged := class.Status.ValidationResults[name]
		verdict := old
		if !r.pool.Connecting(ctx, provider) {
			if verdict = r.judge(ctx, class, provider); !verdict.Valid {
				again = cmp.Or(again, &status.NotReady{After: recheckAfter})
			}
		} else if again = (&status.NotReady{After: time.Second}); !judged {
			continue
		}
		// The time moves only with the verdict, so that an idle class causes no write.
		if verdict.LastValidated = old.LastValidated; !equality.Semantic.DeepEqual(verdict, old) {
			verdict.LastValidated = &metav1.Time{Time: r.clock.Now()}
		}
		if next.ValidationResults[name] = verdict; verdict.Valid {
			next.SupportedProviders = append(next.SupportedProviders, name)
		}
	}
	if ctx.Err() != nil {
		return reconcile.Result{}, ctx.Err()
	}
	conditions := status.Conditions{List: &next.Conditions, Generation: class.Generation}
	conditions.Observed("VMClass", class, "let VMs that have been accepted use it")
	conditions.Summarize(outcome, "VMs can use the class")
	return status.Finish(ctx, r.client, class, &class.Status, next, cmp.Or(again, outcome))
}

func (r reconciler) judge(ctx context.Context, class *api.VMClass, provider *api.Provider) api.ValidationResult {
	var hints machine.Refusals
	resolved, err := machine.OfClass(class)
	if err == nil {
		hints, err = r.pool.Judge(ctx, provider, resolved)
	}
	if err != nil {
		return api.ValidationResult{Message: status.Of(err).Message}
	}
	verdict := api.ValidationResult{Valid: true, Message: "the Provider can run the class"}
	for _, hint := range hints {
		verdict.Warnings = append(verdict.Warnings, machine.Refusals{hint}.Error())
	}
	return verdict
}
