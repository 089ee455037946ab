package vmnetwork

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/networks"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

func keyOf(state *driverv1.State) client.ObjectKey {
	return client.ObjectKey{Namespace: state.GetOwner().GetNamespace(), Name: state.GetOwner().GetName()}
}

// onEachProvider calls do, for all Providers at once, with the VMs that each has on a network, whatever has become of
// their objects. A Provider that cannot be used is passed over: its return brings another reconcile.
func (r reconciler) onEachProvider(ctx context.Context, object *api.VMNetworkAttachment, do func(*api.Provider, driver.Driver, []*driverv1.State) error) error {
	var all api.ProviderList
	network, err := client.ObjectKeyFromObject(object), r.client.List(ctx, &all)
	// A VM of a namespace that may use the network is on a Provider of its own, or on one at home.
	providers := slices.DeleteFunc(all.Items, func(p api.Provider) bool {
		return p.Namespace != r.resolver.Home && refs.Granted(networks.Kind, object, p.Namespace) != nil
	})
	errs := make([]error, len(providers))
	var asking sync.WaitGroup
	for i := range providers {
		asking.Go(func() {
			provider := &providers[i]
			d, err := r.pool.Open(ctx, provider)
			if err != nil || r.pool.Connecting(ctx, provider) {
				return
			}
			if states, err := d.List(ctx); err == nil {
				errs[i] = do(provider, d, slices.DeleteFunc(slices.Clone(states), func(state *driverv1.State) bool {
					return !slices.ContainsFunc(state.GetLeases(), func(lease *driverv1.Lease) bool { return lease.GetNetwork() == network.String() })
				}))
			} else if d.Health(ctx).Err == nil {
				errs[i] = err
			}
		})
	}
	asking.Wait()
	return errors.Join(append(errs, err)...)
}

// enforce brings a network's rules to all that are on it. Most get them with their Machine too; this is so that no spec
// or annotation, be it wrong, changed or deleted, gets round them.
func (r reconciler) enforce(ctx context.Context, object *api.VMNetworkAttachment, network *machine.Network) error {
	stored, _ := r.enforced.LoadOrStore(client.ObjectKeyFromObject(object), &sync.Map{})
	enforced, version := stored.(*sync.Map), fmt.Sprint(object.UID, object.Generation, network.Subnets())
	return r.onEachProvider(ctx, object, func(provider *api.Provider, d driver.Driver, plugged []*driverv1.State) error {
		if done, _ := enforced.Load(provider.UID); done == version {
			return nil
		}
		var errs []error
		for _, state := range plugged {
			errs = append(errs, r.setPolicy(ctx, d, state, network))
		}
		err := errors.Join(errs...)
		if err == nil {
			enforced.Store(provider.UID, version)
		}
		return err
	})
}

func (r reconciler) setPolicy(ctx context.Context, d driver.Driver, state *driverv1.State, network *machine.Network) error {
	if vm := (&api.VirtualMachine{}); state.GetAdopted() != nil && r.client.Get(ctx, keyOf(state), vm) == nil && adoption.IsObserved(vm) {
		return nil
	}
	service, err := driver.Service[driver.Networks](d)
	if err == nil {
		err = service.SetPolicy(ctx, state.GetOwner(), network.Name(), network.Policy())
	}
	// A driver without the service refuses a VM whose network has rules, and says so in that VM's status.
	if err != nil && !errors.Is(err, driver.ErrNotFound) && !errors.Is(err, driver.ErrUnsupported) {
		return fmt.Errorf("the VM %s does not have the network's rules yet: %w", keyOf(state), err)
	}
	return nil
}
