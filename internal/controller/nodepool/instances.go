package nodepool

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	deckhouse "github.com/drover-vm/drover/api/deckhouse/v1alpha1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
)

// instances follows all Instances, whoever's they are. It is a source of the controller.
type instances struct {
	mirror[*deckhouse.Instance]

	live     client.WithWatch
	cache    client.Reader
	clusters *clusters
	hurry    chan struct{}
}

// Start implements source.Source. Each Instance wakes its member, which is how strays are found.
func (i *instances) Start(ctx context.Context, queue refs.Queue) error {
	i.list = func(ctx context.Context) (client.ObjectList, error) {
		list := &deckhouse.InstanceList{}
		return list, i.live.List(ctx, list)
	}
	i.watch = func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		return i.live.Watch(ctx, &deckhouse.InstanceList{}, &client.ListOptions{Raw: &options})
	}
	i.keep, i.group = (*deckhouse.Instance).DeepCopy, (*deckhouse.Instance).GetName
	i.changed = func(instance *deckhouse.Instance) {
		member := refs.ParseKey(instance.Annotations[deckhouse.AnnotationMember])
		if dot := strings.LastIndex(instance.Name, "."); dot > 0 && instanceName(member) != instance.Name {
			// Someone else's Instance may be in a member's way.
			member = client.ObjectKey{Namespace: instance.Name[dot+1:], Name: instance.Name[:dot]}
		}
		if member.Name != "" {
			queue.Add(reconcile.Request{NamespacedName: member})
		}
	}
	i.turned = func() { i.clusters.wake(func(client.ObjectKey) bool { return true }) }
	go i.run(ctx, i.hurry)
	return nil
}

// redefined is told of each change to the CRD.
func (i *instances) redefined() {
	select {
	case i.hurry <- struct{}{}:
	default:
	}
	i.clusters.wake(func(client.ObjectKey) bool { return true })
}

func (i *instances) named(name string) *deckhouse.Instance {
	if found := i.find(name); len(found) > 0 {
		return found[0].DeepCopy()
	}
	return nil
}

// disowned says that the CRD is not, or no longer, one whose objects Drover may write.
type disowned struct{ error }

func definition() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"}}
}

func defined(ctx context.Context, reader client.Reader) error {
	crd := definition()
	switch err := reader.Get(ctx, client.ObjectKey{Name: deckhouse.DefinitionName}, crd); {
	case apierrors.IsNotFound(err), err == nil && isDeleted(crd):
		return disowned{fmt.Errorf("the CRD %s is not installed", deckhouse.DefinitionName)}
	case err == nil && !deckhouse.IsDrovers(crd):
		return disowned{fmt.Errorf("the CRD %s is not Drover's", deckhouse.DefinitionName)}
	default:
		return err
	}
}

// obeyInstance deletes a member whose Instance has been deleted. That is nobody's wish if it went with its CRD, or
// because Deckhouse has come and clears away the Instances that it does not know.
func (p *pass) obeyInstance(ctx context.Context) error {
	if instance := p.instances.named(instanceName(p.key)); !p.owns(instance) || !isDeleted(instance) || isDeleted(p.vm) {
		return nil
	}
	if err := defined(ctx, p.live); errors.As(err, new(disowned)) {
		return p.removeInstance(ctx)
	} else if err != nil {
		return err
	}
	if err := p.deleteMember(ctx); err != nil {
		return err
	}
	return p.client.Get(ctx, p.key, p.vm)
}

// removeInstance first parts the Instance from its member, so that its deletion cannot be taken for a user's.
func (p *pass) removeInstance(ctx context.Context) error {
	instance := p.instances.named(instanceName(p.key))
	if instance == nil || !deckhouse.IsDrovers(instance) {
		return nil
	}
	err := status.EditMetadata(ctx, p.live, instance, func() {
		controllerutil.RemoveFinalizer(instance, deckhouse.FinalizerInstance)
		delete(instance.Annotations, deckhouse.AnnotationMemberUID)
	})
	if err == nil && !isDeleted(instance) {
		err = p.live.Delete(ctx, instance, unchanged(instance))
	}
	return overtaken(err)
}

// overtaken drops the error of a write to an Instance that has changed since: the watch is about to say so.
func overtaken(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
