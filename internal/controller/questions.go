package controller

import (
	"context"
	"io"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/images"
	"github.com/drover-vm/drover/internal/controller/migrationplan"
	"github.com/drover-vm/drover/internal/controller/provider"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/fleet"
	"github.com/drover-vm/drover/internal/login"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// This file answers the gateway and `drover up`, which ask about Providers and VMs outside any reconcile.

// Describe says in one sentence what a Provider's hypervisor is now, or why it cannot be used. Just after a start,
// the Provider's status may still be that of the last run.
func (m *Manager) Describe(ctx context.Context, host *api.Provider) string {
	session, err := m.pool.Open(ctx, host)
	if err != nil {
		return err.Error()
	}
	health := session.Health(ctx)
	if health.Err != nil {
		return health.Err.Error()
	}
	_, sentence := provider.Summary(health.Info)
	return sentence
}

// Try is Describe for a Provider that does not exist yet, with the data of its Secrets.
func (m *Manager) Try(ctx context.Context, host *api.Provider, login, ca map[string][]byte) (string, error) {
	info, err := m.pool.Try(ctx, machine.ProviderInputs{Provider: host, Login: login, CA: ca, Home: m.resolver.Home})
	_, sentence := provider.Summary(info)
	return sentence, err
}

// Discover plans the objects for those VMs of a Provider that have none.
func (m *Manager) Discover(ctx context.Context, key client.ObjectKey, filter adoption.Filter) (adoption.Plan, error) {
	var host api.Provider
	if err := m.manager.GetAPIReader().Get(ctx, key, &host); err != nil {
		return adoption.Plan{}, err
	}
	return provider.Discover(ctx, refs.Resolver{Reader: m.manager.GetAPIReader(), Home: m.resolver.Home}, m.pool, &host, filter)
}

// Census describes the VMs of one Provider, and another as their target.
func (m *Manager) Census(ctx context.Context, from, to client.ObjectKey) (fleet.Census, error) {
	return migrationplan.Options{Resolver: refs.Resolver{Reader: m.manager.GetAPIReader(), Home: m.resolver.Home}, Pool: m.pool}.Census(ctx, from, to)
}

// CaughtUp says whether the status of every VM that can be reached tells of its present boot and guest.
func (m *Manager) CaughtUp(ctx context.Context) (bool, error) {
	var vms api.VirtualMachineList
	if err := m.manager.GetClient().List(ctx, &vms); err != nil {
		return false, err
	}
	return !slices.ContainsFunc(vms.Items, func(vm api.VirtualMachine) bool {
		d, owner, err := m.reach(ctx, &vm)
		if err != nil {
			return false
		}
		asking, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		state, err := d.Get(asking, owner)
		return err == nil && (state.GetBootId() != vm.Status.BootID ||
			state.GetGuestReady() != meta.IsStatusConditionTrue(vm.Status.Conditions, api.ConditionGuestReady))
	}), nil
}

// Reach returns the way to a VirtualMachine's VM.
func (m *Manager) Reach(ctx context.Context, key client.ObjectKey) (target login.Target, err error) {
	var vm api.VirtualMachine
	if err := m.manager.GetAPIReader().Get(ctx, key, &vm); err != nil {
		return target, err
	}
	if target.Driver, target.Owner, err = m.reach(ctx, &vm); err == nil {
		target.Keys, err = m.keyring.Keys(ctx, machine.Ancestor(&vm, target.Owner))
	}
	if err == nil {
		target.Account, err = m.resolver.GuestLogin(ctx, &vm)
	}
	return target, err
}

// Upload gives the file of a VMImage to one of the Providers that its status lists.
func (m *Manager) Upload(ctx context.Context, key client.ObjectKey, providerName string, content io.Reader) error {
	var image api.VMImage
	if err := m.manager.GetAPIReader().Get(ctx, key, &image); err != nil {
		return err
	}
	providers, err := m.resolver.Providers(ctx, key.Namespace)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(providers, func(p *api.Provider) bool { return refs.NameOf(p, key.Namespace) == providerName })
	if i < 0 {
		return driver.Errorf(driver.ErrInvalid, "no Provider %.300q serves the namespace %s", providerName, key.Namespace)
	}
	wanted, err := images.Load(ctx, m.resolver, &image, providers[i])
	if err != nil {
		return err
	}
	d, err := m.pool.Open(ctx, providers[i])
	if err != nil {
		return err
	}
	service, err := driver.Service[driver.Images](d)
	if err != nil {
		return err
	}
	return service.UploadImage(ctx, wanted.Image, content)
}

func (m *Manager) reach(ctx context.Context, vm *api.VirtualMachine) (driver.Driver, *driverv1.Owner, error) {
	var host api.Provider
	hostKey, given := refs.HostOf(vm)
	if !given || vm.Status.ID == "" {
		return nil, nil, driver.Errorf(driver.ErrUnavailable, "the VM has not been created yet: %s", vm.Status.Message)
	}
	if err := m.manager.GetClient().Get(ctx, hostKey, &host); err != nil {
		return nil, nil, err
	}
	session, err := m.pool.Open(ctx, &host)
	if err != nil {
		return nil, nil, err
	}
	return session, refs.OwnerOf(vm), nil
}
