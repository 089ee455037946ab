package ledger

import (
	"context"
	"maps"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/placement"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// site is what the scheduler was last told of a Provider.
type site struct {
	provider *api.Provider
	info     *driverv1.Info
	probed   time.Time
}

// Observe takes a Provider and its latest probe. While a hypervisor does not answer, its last description stands.
func (l *Ledger) Observe(provider *api.Provider, health drivers.Health) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := client.ObjectKeyFromObject(provider)
	last := l.sites[key]
	if last.provider == nil || last.provider.UID != provider.UID {
		last = site{}
	}
	next := last
	if old := last.provider; old == nil || provider.Generation > old.Generation || provider.Generation == old.Generation && !maps.Equal(provider.Labels, old.Labels) {
		next.provider = provider.DeepCopy()
	}
	if health.Info != nil && health.Info != last.info && !health.At.Before(last.probed) {
		next.info, next.probed = health.Info, health.At
	}
	if next != last {
		l.sites[key], l.probed[key.String()] = next, true
		l.scheduler.SetProvider(key.String(), next.provider, next.info, next.probed.After(last.probed))
		l.changed()
	}
}

// Retire forgets a Provider that no longer exists.
func (l *Ledger) Retire(key client.ObjectKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.sites, key)
	l.probed[key.String()] = true
	l.scheduler.RemoveProvider(key.String())
}

// Validate says whether a Provider that has been observed could ever take a VM with a policy.
func (l *Ledger) Validate(ctx context.Context, policy *placement.Policy, provider client.ObjectKey) (api.PolicyValidationResult, error) {
	if err := l.lock(ctx); err != nil {
		return api.PolicyValidationResult{}, err
	}
	defer l.mu.Unlock()
	return l.scheduler.Validate(policy, provider.String()), nil
}
