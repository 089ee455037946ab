// Package refs knows what VMs, snapshots and clones refer to, who refers to an object, and which references may cross a
// namespace. It knows no controller.
package refs

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	instancetype "github.com/drover-vm/drover/api/instancetype/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Role is the part that an object plays for a VM.
type Role string

// The roles.
const (
	// Host is the Provider that the VM was given to.
	Host Role = "host"
	// Provider is the one that its spec names; AnyProvider if it names none and has no VM yet.
	Provider Role = "provider"
	Class    Role = "class"
	Image    Role = "image"
	Secret   Role = "secret"
	Network  Role = "network"
	Claim    Role = "claim"
	Policy   Role = "policy"
	// Instancetype has no namespace if it is cluster-wide.
	Instancetype Role = "instancetype"
	// Snapshot is one that the VM has yet to be reverted to.
	Snapshot Role = "snapshot"
	// LiveNetwork is a network of a VM that runs.
	LiveNetwork Role = "live-network"
)

// AnyProvider stands for every Provider.
var AnyProvider = client.ObjectKey{Name: "*"}

const index = "drover.dev/refs"

type ref struct {
	role Role
	key  client.ObjectKey
}

func (r ref) String() string { return string(r.role) + "/" + r.key.String() }

// Key returns where a reference from this namespace leads.
func Key(ref *api.ObjectRef, namespace string) client.ObjectKey {
	return client.ObjectKey{Namespace: cmp.Or(ref.Namespace, namespace), Name: ref.Name}
}

// HostOf returns the Provider that a VM was given to, by Drover or by VirtRigaud, if it has been.
func HostOf(vm *api.VirtualMachine) (client.ObjectKey, bool) {
	key := ParseKey(vm.Annotations[api.AnnotationProvider])
	if adoption.IsInherited(vm) && vm.Status.ID != "" && vm.Spec.ProviderRef != nil {
		key = Key(vm.Spec.ProviderRef, vm.Namespace)
	}
	return key, key.Name != ""
}

// Existing returns the Provider of a VM that snapshots and clones can be made of, or what they have to wait for.
func Existing(vm *api.VirtualMachine) (client.ObjectKey, error) {
	host, given := HostOf(vm)
	if err := status.Accepted("VirtualMachine", vm); err != nil {
		return host, err
	} else if !given || vm.Status.ID == "" || vm.Annotations[api.AnnotationID] == "" {
		return host, status.Waiting("waiting for the VM %s to be created", vm.Name)
	}
	return host, nil
}

// OwnerOf returns a VM's owner mark. Its ID is empty until the VM is first given to a Provider.
func OwnerOf(vm *api.VirtualMachine) *driverv1.Owner {
	return &driverv1.Owner{Id: vm.Annotations[api.AnnotationID], Namespace: vm.Namespace, Name: vm.Name}
}

// NetworksOf returns those that a VM's spec names, each once.
func NetworksOf(vm *api.VirtualMachine) (keys []client.ObjectKey) {
	for _, nic := range vm.Spec.Networks {
		if nic.NetworkRef != nil && !slices.Contains(keys, Key(nic.NetworkRef, vm.Namespace)) {
			keys = append(keys, Key(nic.NetworkRef, vm.Namespace))
		}
	}
	return keys
}

// ClaimsOf returns the names of the DiskClaims that a VM's spec names.
func ClaimsOf(vm *api.VirtualMachine) (names []string) {
	for _, disk := range vm.Spec.Disks {
		if disk.ClaimRef != nil && !slices.Contains(names, disk.ClaimRef.Name) {
			names = append(names, disk.ClaimRef.Name)
		}
	}
	return names
}

// InstancetypeOf is for a VM that names one.
func InstancetypeOf(vm *api.VirtualMachine) client.ObjectKey {
	key := client.ObjectKey{Name: vm.Spec.Instancetype.Name}
	if machine.InstancetypeKind(vm.Spec.Instancetype) == instancetype.Kind {
		key.Namespace = vm.Namespace
	}
	return key
}

// ParseKey reads NAMESPACE/NAME.
func ParseKey(text string) client.ObjectKey {
	namespace, name, _ := strings.Cut(text, "/")
	return client.ObjectKey{Namespace: namespace, Name: name}
}

func of(obj client.Object) []ref {
	vm := obj.(*api.VirtualMachine)
	var all []ref
	if key, placed := HostOf(vm); placed {
		all = append(all, ref{Host, key})
	}
	if vm.Spec.ProviderRef == nil && vm.Status.ID == "" {
		all = append(all, ref{Provider, AnyProvider})
	}
	for role, r := range map[Role]*api.ObjectRef{Provider: vm.Spec.ProviderRef, Class: vm.Spec.ClassRef, Image: vm.Spec.ImageRef} {
		if r != nil {
			all = append(all, ref{role, Key(r, vm.Namespace)})
		}
	}
	for _, drive := range vm.Spec.CDROMs {
		if drive.ImageRef != nil {
			all = append(all, ref{Image, Key(drive.ImageRef, vm.Namespace)})
		}
	}
	for _, key := range NetworksOf(vm) {
		if all = append(all, ref{Network, key}); vm.Status.PowerState == api.PowerStateOn {
			all = append(all, ref{LiveNetwork, key})
		}
	}
	for _, r := range machine.SecretsOf(vm) {
		all = append(all, ref{Secret, client.ObjectKey{Namespace: vm.Namespace, Name: r.Name}})
	}
	for _, name := range ClaimsOf(vm) {
		all = append(all, ref{Claim, client.ObjectKey{Namespace: vm.Namespace, Name: name}})
	}
	if r := vm.Spec.PlacementRef; r != nil {
		all = append(all, ref{Policy, client.ObjectKey{Namespace: vm.Namespace, Name: r.Name}})
	}
	if vm.Spec.Instancetype != nil {
		all = append(all, ref{Instancetype, InstancetypeOf(vm)})
	}
	done, _ := memo.RevertsDone(vm)
	if name, _ := done.Next(memo.RevertsAsked(vm)); name != "" {
		all = append(all, ref{Snapshot, client.ObjectKey{Namespace: vm.Namespace, Name: name}})
	}
	return all
}

// Index lets the functions here find objects in a cache.
func Index(ctx context.Context, indexer client.FieldIndexer) error {
	if err := indexSnapshotsAndClones(ctx, indexer); err != nil {
		return err
	}
	return indexer.IndexField(ctx, &api.VirtualMachine{}, index, func(vm client.Object) (values []string) {
		for _, r := range of(vm) {
			values = append(values, r.String())
		}
		return values
	})
}

// Users returns the cached VMs for which an object plays a role. They must not be changed.
func Users(ctx context.Context, cache client.Reader, role Role, key client.ObjectKey) ([]api.VirtualMachine, error) {
	var vms api.VirtualMachineList
	err := cache.List(ctx, &vms, client.MatchingFields{index: ref{role, key}.String()}, client.UnsafeDisableDeepCopy)
	return vms.Items, err
}

// RecountDelay lets one write cover a burst of VMs.
const RecountDelay = 2 * time.Second

// Queue is a controller's.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// OnChange calls add with each object that comes or goes, and with both versions of one that changes.
func OnChange(add func(context.Context, client.Object, Queue)) handler.EventHandler {
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q Queue) { add(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q Queue) {
			add(ctx, e.ObjectOld, q)
			add(ctx, e.ObjectNew, q)
		},
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q Queue) { add(ctx, e.Object, q) },
	}
}

// Recount handles events of VMs: it queues, shortly, each object that has gained or lost a user in this role.
func Recount(role Role) handler.EventHandler {
	add := func(q Queue, refs, except []ref) {
		for _, r := range refs {
			if r.role == role && !slices.Contains(except, r) {
				q.AddAfter(reconcile.Request{NamespacedName: r.key}, RecountDelay)
			}
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q Queue) { add(q, of(e.Object), nil) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q Queue) { add(q, of(e.Object), nil) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q Queue) {
			before, after := of(e.ObjectOld), of(e.ObjectNew)
			add(q, before, after)
			add(q, after, before)
		},
	}
}

// ProviderChanged passes the events of a Provider that matter to its users: an edit, or another reason for Ready.
var ProviderChanged = predicate.Or(status.Edited, predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	reason := func(obj client.Object) string {
		conditions := obj.(*api.Provider).Status.Conditions
		return cmp.Or(meta.FindStatusCondition(conditions, api.ConditionReady), &metav1.Condition{}).Reason
	}
	return reason(e.ObjectOld) != reason(e.ObjectNew)
}})

// All handles any event by queueing every cached object of list's kind that concerns says it matters to.
func All(cache client.Reader, list client.ObjectList, concerns func(item, changed client.Object) bool) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, changed client.Object) []reconcile.Request {
		return Requests(ctx, cache, list.DeepCopyObject().(client.ObjectList), func(item client.Object) bool { return concerns(item, changed) })
	})
}

// Always is for All, where every object is concerned.
func Always(_, _ client.Object) bool { return true }

// Requests returns one for each cached object of list's kind that wanted accepts.
func Requests(ctx context.Context, cache client.Reader, list client.ObjectList, wanted func(client.Object) bool) (requests []reconcile.Request) {
	err := cache.List(ctx, list, client.UnsafeDisableDeepCopy)
	if err == nil {
		err = meta.EachListItem(list, func(item runtime.Object) error {
			if obj := item.(client.Object); wanted(obj) {
				requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(obj)})
			}
			return nil
		})
	}
	if err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Cannot list the cache")
	}
	return requests
}

// NameOf is what the status of an object in this namespace calls a Provider.
func NameOf(provider *api.Provider, namespace string) string {
	if provider.Namespace == namespace {
		return provider.Name
	}
	return client.ObjectKeyFromObject(provider).String()
}
