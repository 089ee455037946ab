// Package provider reports on each Provider's hypervisor, and keeps a Provider while VMs live on it.
package provider

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

type reconciler struct {
	client client.Client
	live   client.Reader
	pool   *drivers.Pool
}

// Setup adds the controller to mgr.
func Setup(mgr manager.Manager, pool *drivers.Pool) error {
	return builder.ControllerManagedBy(mgr).
		For(&api.Provider{}, builder.WithPredicates(status.Edited)).
		Watches(&api.VirtualMachine{}, refs.Recount(refs.Host)).
		WithOptions(status.Options(4)).
		Complete(&reconciler{client: mgr.GetClient(), live: mgr.GetAPIReader(), pool: pool})
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	provider := &api.Provider{}
	if err := r.client.Get(ctx, request.NamespacedName, provider); apierrors.IsNotFound(err) {
		return reconcile.Result{}, r.pool.Release(request.NamespacedName)
	} else if err != nil {
		return reconcile.Result{}, err
	}
	guests, err := r.guests(ctx, provider)
	if err != nil {
		return reconcile.Result{}, err
	}
	deleting := !provider.DeletionTimestamp.IsZero()
	if err := status.Hold(ctx, r.client, provider, api.FinalizerProvider, len(guests) > 0); err != nil || deleting && len(guests) == 0 {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}

	info, err := r.pool.Describe(ctx, provider)
	if status.Moot(ctx, err) {
		return reconcile.Result{}, err
	}
	next := api.ProviderStatus{
		Healthy: err == nil, Version: info.GetVersion(), Capabilities: capabilities(info), ConnectedVMs: int32(len(guests)),
		ObservedGeneration: provider.Generation, Conditions: slices.Clone(provider.Status.Conditions),
	}
	var message string
	next.Accelerator, message = Summary(info)
	if deleting {
		err = status.Stalled(api.ReasonInUse, "the Provider stays until its %d VMs are deleted, among them %s",
			len(guests), client.ObjectKeyFromObject(&guests[0]))
	}
	outcome := status.Of(err)
	status.Conditions{List: &next.Conditions, Generation: provider.Generation}.Summarize(outcome, message)
	return status.Finish(ctx, r.client, provider, &provider.Status, next, outcome)
}

// guests returns the VMs that live on provider. Before a Provider goes, no cache is trusted with that.
func (r *reconciler) guests(ctx context.Context, provider *api.Provider) ([]api.VirtualMachine, error) {
	key := client.ObjectKeyFromObject(provider)
	if provider.DeletionTimestamp.IsZero() {
		return refs.Users(ctx, r.client, refs.Host, key)
	}
	var all api.VirtualMachineList
	err := r.live.List(ctx, &all)
	return slices.DeleteFunc(all.Items, func(vm api.VirtualMachine) bool {
		host, _ := refs.HostOf(&vm)
		return host != key
	}), err
}

func capabilities(info *driverv1.Info) []api.ProviderCapability {
	if info == nil {
		return nil
	}
	list := []api.ProviderCapability{api.ProviderCapabilityVirtualMachines}
	if slices.Contains(info.GetCapabilities(), driverv1.Capability_CAPABILITY_CONSOLE) {
		list = append(list, api.ProviderCapabilityConsoleAccess)
	}
	return list
}

// Summary returns the accelerator of the first host, and a sentence on the hypervisor that says why.
func Summary(info *driverv1.Info) (api.Accelerator, string) {
	for _, host := range info.GetHosts() {
		for name, accelerator := range machine.Accelerators {
			if accelerator != host.GetAccelerator() {
				continue
			}
			message := fmt.Sprintf("%s with accelerator %s", info.GetVersion(), name)
			if cause := host.GetAcceleratorCause(); cause != "" {
				message += "; KVM is not used because " + cause
			}
			return name, message
		}
	}
	return "", info.GetVersion()
}
