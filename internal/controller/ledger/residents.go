package ledger

import (
	"cmp"
	"context"
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/placement"
)

// entry is one VirtualMachine.
type entry struct {
	uid types.UID
	// recorded is the place that the cached object has. held is a decision that it does not show yet, and comes first.
	recorded, held *placement.Resident
	// wait is set while it fits nowhere.
	wait *wait
	// audited is the last question about its place, with the answer.
	audited *audited
}

type audited struct {
	vm     placement.Resident
	policy *placement.Policy
	result placement.Audit
}

// Subject returns what rules see of a VM, but for its size.
func Subject(vm *api.VirtualMachine) placement.VM {
	subject := placement.VM{Key: client.ObjectKeyFromObject(vm), Labels: maps.Clone(vm.Labels)}
	if ref := vm.Spec.PlacementRef; ref != nil {
		subject.PolicyName = ref.Name
	}
	return subject
}

// Decided returns the place that a VM's annotations give it, or nil.
func Decided(vm *api.VirtualMachine) *placement.Location {
	provider, given := refs.HostOf(vm)
	if !given {
		return nil
	}
	d := cmp.Or(memo.DecisionOf(vm), &memo.Decision{})
	return &placement.Location{Provider: provider.String(), Cluster: d.Cluster, Host: d.Host, Datastore: d.Datastore, Folder: d.Folder, ResourcePool: d.ResourcePool}
}

// residentOf goes by what the hypervisor has last said of a VM, and until then by the decision. Its user can edit that, so
// once there is a status it takes no more room than that allows.
func residentOf(vm *api.VirtualMachine) *placement.Resident {
	at, ready := Decided(vm), meta.FindStatusCondition(vm.Status.Conditions, api.ConditionReady)
	if at == nil || vm.Status.ID == "" && ready != nil && ready.Reason == api.ReasonForbidden {
		return nil
	}
	at.Provider = cmp.Or(vm.Status.HostedBy, at.Provider)
	r := &placement.Resident{VM: Subject(vm), At: *at, Exists: vm.Status.ID != ""}
	if d := memo.DecisionOf(vm); d != nil {
		r.Size = placement.Size{CPUs: int64(d.CPUs), MemoryMiB: int64(d.MemoryMiB), DiskMiB: int64(d.DiskMiB)}
	}
	if charged := cmp.Or(vm.Status.Charged, &api.Charge{}); ready != nil {
		var disks int64
		for _, size := range charged.DisksMiB {
			disks += size
		}
		r.Size = placement.Size{CPUs: min(r.Size.CPUs, charged.CPU), MemoryMiB: min(r.Size.MemoryMiB, charged.MemoryMiB), DiskMiB: min(r.Size.DiskMiB, disks)}
	}
	if has := vm.Status.CurrentResources; has != nil && has.CPU != nil && has.MemoryMiB != nil {
		r.Size.CPUs, r.Size.MemoryMiB = int64(*has.CPU), *has.MemoryMiB
	}
	if is := vm.Status.Placement; is != nil {
		r.At.Cluster, r.At.Host, r.At.Datastore = is.Cluster, is.Host, is.Datastore
	}
	return r
}

// record takes the cache's events, which come in order and may be older than a decision.
func (l *Ledger) record(vm *api.VirtualMachine, gone bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := client.ObjectKeyFromObject(vm)
	e := l.vms[key]
	if e != nil && e.uid != vm.UID && l.isCached(key, e.uid) {
		// The event is about a predecessor of the object that has been asking.
		return
	}
	if e = l.entry(vm); gone {
		l.forget(key)
		return
	}
	if e.recorded = residentOf(vm); e.held != nil && e.recorded != nil && (e.recorded.Exists || e.recorded.At == e.held.At && e.recorded.Size == e.held.Size) {
		e.held = nil
	}
	l.seat(key, e)
}

func (l *Ledger) isCached(key client.ObjectKey, uid types.UID) bool {
	var vm api.VirtualMachine
	return l.cache.Get(context.Background(), key, &vm, client.UnsafeDisableDeepCopy) == nil && vm.UID == uid
}

func (l *Ledger) entry(vm *api.VirtualMachine) *entry {
	key := client.ObjectKeyFromObject(vm)
	if e := l.vms[key]; e == nil || e.uid != vm.UID {
		l.forget(key)
		l.vms[key] = &entry{uid: vm.UID}
	}
	return l.vms[key]
}

// asking returns the entry for an object that a reconcile has read. It is nil if that has gone since: its last event may
// have passed, and nothing would ever remove what was noted for it.
func (l *Ledger) asking(vm *api.VirtualMachine) *entry {
	if !l.isCached(client.ObjectKeyFromObject(vm), vm.UID) {
		return nil
	}
	return l.entry(vm)
}

func (l *Ledger) forget(key client.ObjectKey) {
	delete(l.vms, key)
	delete(l.waiting, key)
	if l.scheduler.Remove(key) {
		l.changed()
	}
}

// seat tells the scheduler where an entry's VM is.
func (l *Ledger) seat(key client.ObjectKey, e *entry) {
	if r := cmp.Or(e.held, e.recorded); r == nil && l.scheduler.Remove(key) || r != nil && l.scheduler.Put(*r) {
		l.changed()
	}
}

// Audit judges the place at which a VM has been seen. The VM is queued when the answer has changed.
func (l *Ledger) Audit(ctx context.Context, vm *api.VirtualMachine, at placement.Location, policy *placement.Policy) (placement.Audit, error) {
	if err := l.lock(ctx); err != nil {
		return placement.Audit{}, err
	}
	defer l.mu.Unlock()
	a := &audited{vm: placement.Resident{VM: Subject(vm), At: at, Exists: true}, policy: policy}
	a.result = l.scheduler.Audit(a.vm, policy)
	if e := l.asking(vm); e != nil {
		e.audited, e.wait = a, nil
		delete(l.waiting, a.vm.Key)
	}
	return a.result, nil
}

// auditAgain holds the lock that every create needs, so it passes over the VMs of which nothing can be new: without a
// policy, other VMs do not matter.
func (l *Ledger) auditAgain() {
	defer clear(l.probed)
	for key, e := range l.vms {
		a := e.audited
		if a == nil || a.policy == nil && !l.probed[a.vm.At.Provider] {
			continue
		}
		if l.replaced(a.policy) || !reflect.DeepEqual(l.scheduler.Audit(a.vm, a.policy), a.result) {
			e.audited = nil
			l.wake(key)
		}
	}
}

// replaced says that a policy, which may be nil, has been edited or deleted.
func (l *Ledger) replaced(p *placement.Policy) bool {
	if p == nil {
		return false
	}
	now := l.policies[client.ObjectKey{Namespace: p.Namespace, Name: p.Name}]
	return now == nil || now.Policy != p
}
