// Package virtualmachine keeps each VM as its object says. A reconcile observes the hypervisor, acts, and reports once;
// all that it must remember is in the object or on the hypervisor.
package virtualmachine

import (
	"cmp"
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/errand"
	"github.com/drover-vm/drover/internal/controller/keyring"
	"github.com/drover-vm/drover/internal/controller/ledger"
	"github.com/drover-vm/drover/internal/controller/networks"
	"github.com/drover-vm/drover/internal/controller/quota"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

type reconciler struct {
	client     client.Client
	resolver   refs.Resolver
	pool       *drivers.Pool
	events     events.EventRecorder
	clock      clock.PassiveClock
	keyring    *keyring.Keyring
	book       *networks.Book
	ledger     *ledger.Ledger
	recoveries recoveries
	hooks      errand.Runner
	lanes      lanes
	quota      *quota.Keeper
	// released has the UID of each object that has been let go, for as long as the cache may still show it.
	released sync.Map
}

// pass is one reconcile. Its steps leave vm.Status as it was read, and put what they learn here.
type pass struct {
	*reconciler

	vm    *api.VirtualMachine
	owner *driverv1.Owner
	// host and state are set once the VM has been found or made.
	host  host
	state *driverv1.State
	// unseen says that the Provider that has the VM could not be asked about it.
	unseen bool
	// changes are what accepting an observed VM would bring.
	changes []string
	// resolved and hints are set once the driver has accepted the spec.
	resolved *machine.Resolved
	hints    machine.Refusals
	// shutdownDeadline is set while the guest is being waited for.
	shutdownDeadline *metav1.Time
	// hookConditions are those of the hooks that this pass has looked at.
	hookConditions []metav1.Condition
	// claims are the DiskClaims that the spec names, once they have been read.
	claims []*diskClaim
	// reverted says that this pass has taken the VM back to a snapshot.
	reverted bool
	// decision is where a new VM is to go. inLedger says that it has a place there, or waits for one.
	decision *memo.Decision
	inLedger bool
	// standing is set once the place of a VM that exists has been judged.
	standing *standing
	// imageBytes is the size of a new VM's image, and charge is set once the quota has been asked.
	imageBytes uint64
	charge     *api.Charge
	// arrival is set while a migration or clone is making the VM from another Provider's.
	arrival *memo.Arrival
	// previewing says that the VM is not going to be made.
	previewing bool
}

// host is a Provider with its open driver.
type host struct {
	*api.Provider

	driver *drivers.Session
}

func (h host) key() client.ObjectKey { return client.ObjectKeyFromObject(h.Provider) }

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	vm := &api.VirtualMachine{}
	err := r.client.Get(ctx, request.NamespacedName, vm)
	leave := r.lanes.enter(request, laneOf(vm))
	if leave == nil {
		return reconcile.Result{}, nil
	}
	defer leave()
	if err == nil && !r.tends(ctx, vm) {
		r.hooks.Drop(request.NamespacedName)
		return reconcile.Result{}, nil
	}
	if apierrors.IsNotFound(err) {
		r.recoveries.forget(request.NamespacedName)
		r.released.Delete(request)
		r.hooks.Drop(request.NamespacedName)
		return reconcile.Result{}, nil
	} else if uid, _ := r.released.Load(request); err != nil || uid == vm.UID {
		return reconcile.Result{}, err
	}
	p := &pass{reconciler: r, vm: vm, owner: refs.OwnerOf(vm), arrival: memo.ArrivalOf(vm)}

	if vm.DeletionTimestamp.IsZero() {
		err = p.converge(ctx)
	} else if err = p.finalize(ctx); err == nil {
		r.released.Store(request, vm.UID)
		return reconcile.Result{}, nil
	}
	if p.state != nil {
		err = cmp.Or(p.audit(ctx), err)
	} else if !status.Moot(ctx, err) && (!p.inLedger || p.decision != nil && status.Of(err).Stalled) {
		r.ledger.Withdraw(vm)
	}
	if status.Moot(ctx, err) {
		return reconcile.Result{}, err
	}
	outcome := status.Of(err)
	if outcome != nil {
		outcome.Unknown = p.unseen && vm.Status.ID != ""
	}
	result, err := status.Finish(ctx, r.client, vm, &vm.Status, p.report(outcome), outcome)
	if s := p.standing; err == nil && s != nil && s.lasts > 0 {
		result.RequeueAfter = status.Sooner(result.RequeueAfter, s.lasts)
	}
	return result, err
}

// tends says whether a VM is this shard's. The main one makes every VM, so that one ledger has all reservations, and
// then leaves it to the shard of its Provider.
func (r *reconciler) tends(ctx context.Context, vm *api.VirtualMachine) bool {
	member, provider := r.pool.Member(), &api.Provider{}
	if key, given := refs.HostOf(vm); member == nil || !given || vm.Status.ID == "" || r.client.Get(ctx, key, provider) != nil {
		return member.IsMain()
	}
	return member.Holds(provider)
}

func (p *pass) converge(ctx context.Context) error {
	candidates, err := p.find(ctx)
	if err != nil {
		return err
	}
	if adoption.IsObserved(p.vm) {
		if accepted, err := p.observe(ctx); !accepted {
			return err
		}
	}
	if p.state == nil {
		if err := p.create(ctx, candidates); err != nil {
			return err
		}
		return p.postStart(ctx)
	}
	if held, err := p.hold(ctx); held || err != nil {
		return err
	}
	revertErr := p.revert(ctx)
	if errors.Is(revertErr, driver.ErrUnderWay) || status.Moot(ctx, revertErr) {
		return revertErr
	}
	// A VM can be stopped whatever is wrong with its spec.
	specErr := p.configure(ctx)
	powerErr := p.setPower(ctx, specErr == nil)
	return cmp.Or(revertErr, powerErr, p.lost(), specErr, p.postStart(ctx))
}

// find is locate, with a claim on the VM if there is one: ours already, or one to adopt.
func (p *pass) find(ctx context.Context) ([]host, error) {
	candidates, err := p.locate(ctx)
	switch {
	case err != nil:
	case p.state != nil && p.isCloning() && p.state.GetClone() == nil:
		// Half a clone is no VM yet.
		candidates, p.state = []host{p.host}, nil
	case p.state != nil:
		err = p.claim(ctx)
	case adoption.ClaimOf(p.vm) != "":
		err = p.adopt(ctx, candidates)
	case adoption.IsInherited(p.vm):
		err = p.holdBack(ctx)
	}
	return candidates, err
}

func (p *pass) note(reason, format string, args ...any) {
	p.events.Eventf(p.vm, nil, corev1.EventTypeNormal, reason, reason, format, args...)
}

func (p *pass) warn(reason, format string, args ...any) {
	p.events.Eventf(p.vm, nil, corev1.EventTypeWarning, reason, reason, format, args...)
}
