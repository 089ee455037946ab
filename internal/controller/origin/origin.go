// Package origin finds what a VMClone copies, for the controller that orders the new VM and the one that makes it. It
// knows no controller.
package origin

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Source is a VM, one of its snapshots, or an image.
type Source struct {
	machine.CloneSource

	// Namespace is that of the object that was named.
	Namespace string
	// Owner is nil for an image, and Snapshot is empty for a VM as it is now.
	Owner    *driverv1.Owner
	Snapshot string
	// VM is set if a VirtualMachine was named.
	VM *api.VirtualMachine
	// Going says that it is being deleted, so no new clone starts from it.
	Going bool
}

// Provider is the one that has a source with an Owner.
func (s Source) Provider() client.ObjectKey { return refs.Key(s.Shape.ProviderRef, "") }

// Of returns a VMClone's source, within the walls between namespaces.
func Of(ctx context.Context, r refs.Resolver, clone *api.VMClone) (Source, error) {
	switch from := clone.Spec.Source; {
	case from.VMRef != nil:
		return ofVM(ctx, r, client.ObjectKey{Namespace: clone.Namespace, Name: from.VMRef.Name}, clone.Namespace)
	case from.SnapshotRef != nil:
		return ofSnapshot(ctx, r, client.ObjectKey{Namespace: clone.Namespace, Name: from.SnapshotRef.Name})
	case from.ImageRef != nil:
		return ofImage(ctx, r, from.ImageRef, clone.Namespace)
	case from.TemplateRef != nil:
		return ofTemplate(ctx, r, from.TemplateRef, clone.Namespace)
	}
	return Source{}, status.Stalled(api.ReasonInvalid, "spec.source: give one of vmRef, snapshotRef, templateRef and imageRef")
}

func ofTemplate(ctx context.Context, r refs.Resolver, ref *api.ObjectRef, from string) (Source, error) {
	key := refs.Key(ref, from)
	vmErr, imageErr := r.Reader.Get(ctx, key, &api.VirtualMachine{}), r.Reader.Get(ctx, key, &api.VMImage{})
	switch {
	case vmErr == nil && imageErr == nil:
		return Source{}, status.Stalled(api.ReasonInvalid, "spec.source.templateRef: %s is both a VirtualMachine and a VMImage; use vmRef or imageRef", key)
	case apierrors.IsNotFound(vmErr) && apierrors.IsNotFound(imageErr):
		return Source{}, status.Waiting("waiting for a VirtualMachine or VMImage %s, which does not exist; create it, or name another", key)
	case imageErr == nil:
		return ofImage(ctx, r, ref, from)
	}
	return ofVM(ctx, r, key, from)
}

func ofImage(ctx context.Context, r refs.Resolver, ref *api.ObjectRef, from string) (Source, error) {
	image := &api.VMImage{}
	if err := r.Shared(ctx, "VMImage", ref, from, image); err != nil {
		return Source{}, err
	}
	source := Source{Namespace: image.Namespace}
	source.Shape.ImageRef = &api.ObjectRef{Namespace: image.Namespace, Name: image.Name}
	return source, status.Accepted("VMImage", image)
}

func ofVM(ctx context.Context, r refs.Resolver, key client.ObjectKey, from string) (Source, error) {
	vm := &api.VirtualMachine{}
	if err := r.Get(ctx, "VirtualMachine", key, vm); err != nil {
		return Source{}, err
	}
	if err := refs.Granted("VirtualMachine", vm, from); err != nil {
		return Source{}, err
	}
	host, err := refs.Existing(vm)
	if err != nil {
		return Source{}, err
	}
	source := Source{Namespace: vm.Namespace, Owner: refs.OwnerOf(vm), VM: vm, Going: !vm.DeletionTimestamp.IsZero()}
	source.Shape = machine.Shape(vm)
	source.Shape.ProviderRef = &api.ObjectRef{Namespace: host.Namespace, Name: host.Name}
	return source, nil
}

func ofSnapshot(ctx context.Context, r refs.Resolver, key client.ObjectKey) (Source, error) {
	object := &api.VMSnapshot{}
	if err := r.Get(ctx, "VMSnapshot", key, object); err != nil {
		return Source{}, err
	}
	tie, tieErr := refs.Taken(object)
	shape, shapeErr := memo.ShapeOf(object)
	if err := cmp.Or(tieErr, shapeErr); err != nil {
		return Source{}, err
	}
	host := refs.ParseKey(tie.Provider)
	source := Source{Namespace: key.Namespace, Owner: tie.VM, Snapshot: tie.ID, Going: !object.DeletionTimestamp.IsZero()}
	// Its user can edit the annotation, so it gives no more than a VM would.
	source.Shape = machine.Shape(&api.VirtualMachine{ObjectMeta: object.ObjectMeta, Spec: shape})
	source.Shape.ProviderRef = &api.ObjectRef{Namespace: host.Namespace, Name: host.Name}
	if tie.Kept != nil {
		source.Owner, source.Snapshot, source.Disks = tie.Keeper(object), "", tie.Kept.GetDisks()
		return source, nil
	}
	vm := &api.VirtualMachine{}
	err := r.Reader.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: object.Spec.VMRef.Name}, vm)
	source.Going = source.Going || !vm.DeletionTimestamp.IsZero() && tie.VM.GetId() == vm.Annotations[api.AnnotationID]
	return source, client.IgnoreNotFound(err)
}
