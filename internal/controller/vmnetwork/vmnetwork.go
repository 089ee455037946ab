// Package vmnetwork says of each VMNetworkAttachment which Providers can give it to VMs and who has which address, holds
// its VMs to its rules, and keeps it while they are on it. The networks themselves reach the drivers with the VMs.
package vmnetwork

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/networks"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// recheckAfter is how often a Provider that lacks something is asked again: no event says that a bridge has come.
const recheckAfter = 10 * time.Second

type reconciler struct {
	client   client.Client
	live     client.Reader
	resolver refs.Resolver
	pool     *drivers.Pool
	clock    clock.PassiveClock
	// enforced gives, for each network, a sync.Map from Providers to the version whose rules all of their VMs on it have.
	enforced *sync.Map
}

// Setup adds the controller to mgr.
func Setup(mgr manager.Manager, resolver refs.Resolver, pool *drivers.Pool, clock clock.PassiveClock) error {
	r := reconciler{client: mgr.GetClient(), live: mgr.GetAPIReader(), resolver: resolver, pool: pool, clock: clock, enforced: &sync.Map{}}
	edited, dependants := builder.WithPredicates(status.Edited), refs.All(r.client, &api.VMNetworkAttachmentList{}, networks.DrawsOn)
	return builder.ControllerManagedBy(mgr).
		For(&api.VMNetworkAttachment{}, edited).
		Watches(&api.VirtualMachine{}, refs.Recount(refs.Network)).
		Watches(&api.VirtualMachine{}, refs.Recount(refs.LiveNetwork)).
		Watches(&drover.IPClaim{}, networks.Recount(func(_ context.Context, claim *drover.IPClaim) []reconcile.Request {
			return []reconcile.Request{{NamespacedName: networks.NetworkOf(claim)}}
		})).
		Watches(&drover.IPPool{}, dependants, edited).
		WatchesMetadata(&corev1.Secret{}, dependants).
		Watches(&api.Provider{}, refs.All(r.client, &api.VMNetworkAttachmentList{}, refs.Always), builder.WithPredicates(refs.ProviderChanged)).
		WithOptions(status.Options(8)).
		Complete(reconcile.AsReconciler(r.client, r))
}

func (r reconciler) Reconcile(ctx context.Context, object *api.VMNetworkAttachment) (reconcile.Result, error) {
	claims, err := networks.Claims(ctx, r.client, networks.OnNetwork(client.ObjectKeyFromObject(object)))
	if err != nil {
		return reconcile.Result{}, err
	}
	members, err := r.members(ctx, object, claims)
	if err != nil {
		return reconcile.Result{}, err
	}
	deleting := !object.DeletionTimestamp.IsZero()
	if err := status.Hold(ctx, r.client, object, api.FinalizerNetwork, len(members) > 0); err != nil || deleting && len(members) == 0 {
		r.enforced.Delete(client.ObjectKeyFromObject(object))
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}

	next := api.VMNetworkAttachmentStatus{
		ConnectedVMs: int32(len(members)), ObservedGeneration: object.Generation, Conditions: slices.Clone(object.Status.Conditions),
	}
	for _, claim := range claims[:min(len(claims), networks.MaxListed)] {
		next.IPAllocations = append(next.IPAllocations, api.IPAllocation{
			VM: strings.TrimPrefix(claim.Spec.VM, object.Namespace+"/"), IP: claim.Spec.Address, MAC: claim.Spec.MAC, AllocatedAt: new(claim.CreationTimestamp),
		})
	}
	connecting := r.anyConnecting(ctx, object)
	network, err := networks.Load(ctx, r.resolver, object, likeliest(object))
	var hints machine.Refusals
	if err == nil {
		next.Subnets = network.Subnets()
		if hints, err = r.survey(ctx, object, members, &next); !adoption.IsObserved(object) {
			err = status.All(r.enforce(ctx, object, network), err)
		}
	}
	if status.Moot(ctx, err) {
		return reconcile.Result{}, err
	}
	if deleting {
		inUse := status.Stalled(api.ReasonInUse, "the network stays while VMs are on it: %s", namesOf(members, object.Namespace))
		// No event says that a VM without a claim has left.
		inUse.After, err = recheckAfter, inUse
	}
	outcome, conditions := status.Of(err), status.Conditions{List: &next.Conditions, Generation: object.Generation}
	conditions.Flag(api.ConditionHintsIgnored, len(hints) > 0, api.ReasonUnsupported, hints.Error())
	conditions.Observed(networks.Kind, object, "let VMs that have been accepted use it, and hold them to its rules")
	next.Ready, next.Phase = outcome == nil, phaseOf(outcome)
	next.Message = conditions.Summarize(outcome, "available on "+strings.Join(next.AvailableOn, ", "))
	result, err := status.Finish(ctx, r.client, object, &object.Status, next, outcome)
	if err == nil && (len(next.AvailableOn) < len(next.ProviderStatus) || connecting) {
		result.RequeueAfter = recheckAfter
	}
	return result, err
}

func (r reconciler) anyConnecting(ctx context.Context, object *api.VMNetworkAttachment) bool {
	providers, _ := r.resolver.Providers(ctx, object.Namespace)
	return slices.ContainsFunc(providers, func(provider *api.Provider) bool { return r.pool.Connecting(ctx, provider) })
}

// likeliest is a type of Provider that a network has a section for. What the network says of itself is read as for that.
func likeliest(object *api.VMNetworkAttachment) api.ProviderType {
	switch config := &object.Spec.Network; {
	case config.Libvirt != nil:
	case config.VSphere != nil:
		return api.ProviderTypeVSphere
	case config.Proxmox != nil:
		return api.ProviderTypeProxmox
	case config.KubeVirt != nil:
		return api.ProviderTypeKubeVirt
	}
	return api.ProviderTypeLibvirt
}

func phaseOf(outcome *status.NotReady) api.NetworkAttachmentPhase {
	switch {
	case outcome == nil:
		return api.NetworkAttachmentPhaseReady
	case outcome.Reason == api.ReasonWaiting, outcome.Reason == api.ReasonInUse:
		return api.NetworkAttachmentPhasePending
	}
	return api.NetworkAttachmentPhaseFailed
}

func namesOf(vms []api.VirtualMachine, namespace string) string {
	const shown = 10
	var names []string
	for _, vm := range vms {
		names = append(names, strings.TrimPrefix(vm.Namespace+"/"+vm.Name, namespace+"/"))
	}
	if slices.Sort(names); len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// members returns the VMs that have an address on the network, or name it and may. Before a network goes, no cache is
// trusted with that, and the Providers are asked too.
func (r reconciler) members(ctx context.Context, object *api.VMNetworkAttachment, claims []*drover.IPClaim) ([]api.VirtualMachine, error) {
	key, holders := client.ObjectKeyFromObject(object), map[client.ObjectKey]bool{}
	for _, claim := range claims {
		holders[refs.ParseKey(claim.Spec.VM)] = true
	}
	vms, err := refs.Users(ctx, r.client, refs.Network, key)
	if !object.DeletionTimestamp.IsZero() {
		var all api.VirtualMachineList
		var mu sync.Mutex
		err = status.All(r.live.List(ctx, &all), r.onEachProvider(ctx, object, func(_ *api.Provider, _ driver.Driver, plugged []*driverv1.State) error {
			mu.Lock()
			defer mu.Unlock()
			for _, state := range plugged {
				holders[keyOf(state)] = true
			}
			return nil
		}))
		vms = all.Items
	}
	return slices.DeleteFunc(vms, func(vm api.VirtualMachine) bool {
		named := slices.Contains(refs.NetworksOf(&vm), key) && refs.Granted(networks.Kind, object, vm.Namespace) == nil
		return !named && !holders[client.ObjectKeyFromObject(&vm)]
	}), err
}

// survey asks each Provider, and returns an error if none can have the network.
func (r reconciler) survey(
	ctx context.Context, object *api.VMNetworkAttachment, members []api.VirtualMachine, next *api.VMNetworkAttachmentStatus,
) (hints machine.Refusals, _ error) {
	providers, err := r.resolver.Providers(ctx, object.Namespace)
	if err != nil {
		return nil, err
	}
	var first error
	next.ProviderStatus = map[string]api.ProviderNetworkStatus{}
	for _, provider := range providers {
		name, entry := refs.NameOf(provider, object.Namespace), api.ProviderNetworkStatus{}
		old := object.Status.ProviderStatus[name]
		var ignored machine.Refusals
		network, err := networks.Load(ctx, r.resolver, object, provider.Spec.Type)
		if err == nil && !r.pool.Connecting(ctx, provider) {
			ignored, err = r.pool.Judge(ctx, provider, machine.OfNetwork(network))
		} else if err == nil && !old.Available {
			err = status.Waiting("waiting for the Provider %s to answer", name)
		}
		if err != nil {
			first, entry.Message = cmp.Or(first, err), status.Of(err).Message
		} else {
			next.AvailableOn, hints = append(next.AvailableOn, name), append(hints, ignored...)
			entry = api.ProviderNetworkStatus{Available: true, ID: network.Name(), State: stateOn(provider, members)}
		}
		// The time moves only with the entry, so that an idle network causes no write.
		if entry.LastUpdated = old.LastUpdated; entry != old {
			entry.LastUpdated = &metav1.Time{Time: r.clock.Now()}
		}
		next.ProviderStatus[name] = entry
	}
	if len(next.AvailableOn) > 0 {
		return hints, nil
	}
	return nil, cmp.Or[error](first, status.Waiting("waiting for a Provider that serves the namespace %s; create one", object.Namespace))
}

func stateOn(provider *api.Provider, members []api.VirtualMachine) string {
	for _, vm := range members {
		if host, _ := refs.HostOf(&vm); host == client.ObjectKeyFromObject(provider) && vm.Status.PowerState == api.PowerStateOn {
			return "Active"
		}
	}
	return "Inactive"
}
