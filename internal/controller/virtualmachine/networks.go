package virtualmachine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/networks"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// networks returns those that the spec names.
func (p *pass) networks(ctx context.Context) (map[string]*machine.Network, error) {
	all := map[string]*machine.Network{}
	var errs []error
	for _, key := range refs.NetworksOf(p.vm) {
		network, err := p.network(ctx, key)
		all[key.String()], errs = network, append(errs, err)
	}
	return all, status.All(errs...)
}

func (p *pass) network(ctx context.Context, key client.ObjectKey) (*machine.Network, error) {
	object := &api.VMNetworkAttachment{}
	if err := p.resolver.Get(ctx, networks.Kind, key, object); err != nil {
		return nil, err
	}
	if err := refs.Granted(networks.Kind, object, p.vm.Namespace); err != nil {
		return nil, err
	}
	isOnIt := slices.ContainsFunc(p.state.GetLeases(), func(lease *driverv1.Lease) bool { return lease.GetNetwork() == key.String() })
	if !object.DeletionTimestamp.IsZero() && !isOnIt {
		return nil, status.Waiting("the %s %s is being deleted; name another", networks.Kind, key)
	}
	network, err := networks.Load(ctx, p.resolver, object)
	if refusals := (machine.Refusals{}); errors.As(err, &refusals) {
		err = refusals.Of(networks.Kind, key.Name)
	}
	return network, err
}

// grantAddresses comes after claim, so that every address has an object whose deletion gives it back.
func (p *pass) grantAddresses(ctx context.Context, resolved machine.Resolved) error {
	if len(resolved.Wants) == 0 {
		return nil
	}
	addresses, err := p.book.Claim(ctx, client.ObjectKeyFromObject(p.vm), resolved.Wants, p.state.GetLeases())
	if err != nil {
		return err
	}
	return resolved.Grant(addresses)
}

// enforcePolicies brings a network's rules to a VM that is on it and did not get them with its Machine: no spec, be it
// wrong or changed, gets round them.
func (p *pass) enforcePolicies(ctx context.Context) (err error) {
	named := refs.NetworksOf(p.vm)
	var due, left []client.ObjectKey
	for _, lease := range p.state.GetLeases() {
		key := refs.ParseKey(lease.GetNetwork())
		if !slices.Contains(named, key) {
			left = append(left, key)
		}
		if (p.resolved == nil || !slices.Contains(named, key)) && !slices.Contains(due, key) {
			due = append(due, key)
		}
	}
	p.leavers.set(client.ObjectKeyFromObject(p.vm), left)
	for _, key := range due {
		err = errors.Join(err, p.enforcePolicy(ctx, key))
	}
	return err
}

func (p *pass) enforcePolicy(ctx context.Context, key client.ObjectKey) error {
	object := &api.VMNetworkAttachment{}
	if err := p.client.Get(ctx, key, object); err != nil {
		return client.IgnoreNotFound(err)
	}
	network, err := networks.Load(ctx, p.resolver, object)
	if err != nil {
		// The network's own status says what is wrong, and its last good rules stay.
		return nil
	}
	service, err := driver.Service[driver.Networks](p.host.driver)
	if err == nil {
		err = service.SetPolicy(ctx, p.owner, network.Name(), network.Policy())
	}
	if err != nil {
		return fmt.Errorf("the rules of the network %s cannot be applied: %w", key, err)
	}
	return nil
}

// leavers gives, for each VM that has any, the networks that it is on and no longer names. Its first reconcile after a
// restart puts it back here.
type leavers struct{ sync.Map }

func (l *leavers) set(vm client.ObjectKey, left []client.ObjectKey) {
	if len(left) == 0 {
		l.Delete(vm)
	} else {
		l.Store(vm, left)
	}
}

func (l *leavers) from(network client.ObjectKey) (vms []reconcile.Request) {
	for vm, left := range l.Range {
		if slices.Contains(left.([]client.ObjectKey), network) {
			vms = append(vms, reconcile.Request{NamespacedName: vm.(client.ObjectKey)})
		}
	}
	return vms
}
