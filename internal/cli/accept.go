package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
)

var stopObserving = client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"annotations": {%q: null}}}`, api.AnnotationObserve))

// observation says what accepting an object would do.
func observation(conditions []metav1.Condition) string {
	return printable(cmp.Or(meta.FindStatusCondition(conditions, api.ConditionObserved), &metav1.Condition{Message: "Drover has not looked at it yet"}).Message)
}

func (o *adopt) acceptObjects(ctx context.Context, s *session, args []string) error {
	objects, err := s.observed(ctx, args)
	if err != nil {
		return err
	}
	var (
		text string
		vms  []*api.VirtualMachine
	)
	for _, obj := range objects {
		// Every kind has its conditions where a VM has.
		var vm api.VirtualMachine
		conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(map[string]any{"conditions": conditions}, &vm.Status); err != nil {
			return err
		}
		name := strings.ToLower(obj.GetKind()) + "/" + obj.GetName()
		if o.dryRun {
			text += name + ": " + observation(vm.Status.Conditions) + "\n"
			continue
		}
		if err := s.client.Patch(ctx, obj, stopObserving); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if text += name + " is accepted\n"; obj.GetKind() == "VirtualMachine" && obj.GetDeletionTimestamp() == nil {
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &vm); err != nil {
				return err
			}
			vms = append(vms, &vm)
		}
	}
	errs := []error{o.output.print(s.out, listOf(objects), cmp.Or(text, "there is nothing to accept\n"))}
	for _, vm := range vms {
		_, err := s.await(ctx, o.patience, vm, func(vm *api.VirtualMachine) (bool, error) {
			if adoption.IsObserved(vm) {
				return false, cmp.Or(trouble(vm), errors.New(vm.Name+" had not been found yet, and is observed again; see what would change, and accept it once more"))
			} else if meta.FindStatusCondition(vm.Status.Conditions, api.ConditionObserved) != nil || hasReason(vm, api.ReasonObserved) {
				return false, nil
			}
			return isReady(vm)
		})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// observed returns the observed objects among those named and what they refer to, or with no names all in the namespace.
// Each comes after those that it refers to.
func (s *session) observed(ctx context.Context, args []string) (objects []*unstructured.Unstructured, _ error) {
	add := func(obj *unstructured.Unstructured) {
		if adoption.IsObserved(obj) && !slices.ContainsFunc(objects, func(other *unstructured.Unstructured) bool { return other.GetUID() == obj.GetUID() }) {
			obj.SetManagedFields(nil)
			objects = append(objects, obj)
		}
	}
	get := func(kind string, key client.ObjectKey) error {
		obj := &unstructured.Unstructured{}
		obj.SetGroupVersionKind(api.GroupVersion.WithKind(kind))
		err := s.client.Get(ctx, key, obj)
		add(obj)
		return err
	}
	for _, kind := range kinds {
		if len(args) > 0 {
			break
		}
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(api.GroupVersion.WithKind(kind + "List"))
		if err := s.client.List(ctx, list, client.InNamespace(s.namespace)); err != nil {
			return nil, err
		}
		for i := range list.Items {
			add(&list.Items[i])
		}
	}
	for _, arg := range args {
		word, name, qualified := strings.Cut(arg, "/")
		if !qualified {
			word, name = "VirtualMachine", arg
		}
		i := slices.IndexFunc(kinds, func(kind string) bool { return strings.EqualFold(kind, word) })
		if i < 0 {
			return nil, fmt.Errorf("%q is not a kind; there are %s", word, strings.ToLower(strings.Join(kinds, ", ")))
		}
		if err := get(kinds[i], s.key(name)); apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("there is no %s %s in the namespace %s", kinds[i], name, s.namespace)
		} else if err != nil {
			return nil, err
		}
	}
	for _, obj := range slices.Clone(objects) {
		var vm api.VirtualMachine
		if obj.GetKind() != "VirtualMachine" {
			continue
		} else if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &vm); err != nil {
			return nil, err
		}
		for ref, kind := range needs(&vm) {
			// One that is missing, or another namespace's, is for the VM's status to tell of.
			if cmp.Or(ref.Namespace, s.namespace) != s.namespace {
				continue
			} else if err := get(kind, s.key(ref.Name)); client.IgnoreNotFound(err) != nil && !apierrors.IsForbidden(err) {
				return nil, err
			}
		}
	}
	slices.SortFunc(objects, func(a, b *unstructured.Unstructured) int {
		return cmp.Or(slices.Index(kinds, a.GetKind())-slices.Index(kinds, b.GetKind()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects, nil
}

// needs gives the kind of each object that a VM cannot do without. One that exists needs its boot image no longer.
func needs(vm *api.VirtualMachine) map[*api.ObjectRef]string {
	all := map[*api.ObjectRef]string{vm.Spec.ClassRef: "VMClass"}
	if vm.Status.ID == "" {
		all[vm.Spec.ImageRef] = "VMImage"
	}
	for _, drive := range vm.Spec.CDROMs {
		all[drive.ImageRef] = "VMImage"
	}
	for _, nic := range vm.Spec.Networks {
		all[nic.NetworkRef] = "VMNetworkAttachment"
	}
	delete(all, nil)
	return all
}
