package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/memo"
)

type apply struct {
	files    manifests
	wait     bool
	patience patience
	output   format
}

func (a *app) applyCommand() *cobra.Command {
	var p apply
	cmd := &cobra.Command{
		Use:     "apply -f FILE",
		Short:   "Create or update the objects in manifests",
		Example: "  drover apply -f examples/hello.yaml --wait",
		Args:    names(0, 0),
		RunE:    a.withSession(p.run),
	}
	p.files.addTo(cmd)
	cmd.Flags().BoolVar(&p.wait, "wait", false, "wait until the VMs and VMSets among them are ready")
	p.patience.addTimeoutTo(cmd)
	p.output.addTo(cmd)
	return cmd
}

// run reads every file before it sends anything, so that a slip in the last one changes nothing.
func (p *apply) run(ctx context.Context, s *session, _ []string) error {
	objects, err := p.files.objects(s.in)
	if err != nil {
		return err
	}
	slices.SortStableFunc(objects, func(a, b *unstructured.Unstructured) int { return cmp.Compare(rank(a), rank(b)) })

	// Unlike the session's client, this one asks the server which kinds there are.
	anyKind, err := client.New(s.config, client.Options{FieldOwner: fieldManager})
	if err != nil {
		return err
	}
	var (
		applied []*unstructured.Unstructured
		errs    []error
	)
	for _, obj := range objects {
		name := strings.ToLower(obj.GetKind()) + "/" + obj.GetName()
		before, err := s.applyOne(ctx, anyKind, obj)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
			continue
		}
		if applied = append(applied, obj); p.output == "" {
			fmt.Fprintln(s.out, name, effectOn(before, obj))
		}
	}
	if len(errs) == 0 && p.wait {
		errs = p.awaitVMs(ctx, s, applied)
	}
	return errors.Join(append(errs, p.output.print(s.out, listOf(applied), ""))...)
}

// effectOn leaves out the status, which a controller may write at any time.
func effectOn(before, after *unstructured.Unstructured) string {
	content := func(obj *unstructured.Unstructured) map[string]any {
		obj = obj.DeepCopy()
		dropServerFields(obj)
		delete(obj.Object, "status")
		return obj.Object
	}
	switch {
	case before.GetResourceVersion() == "":
		return "created"
	case reflect.DeepEqual(content(before), content(after)):
		return "unchanged"
	}
	return "configured"
}

// rank puts Namespaces first, as nothing can be stored in one that is missing, and VMs last, so that they find all
// that they need and start with it.
func rank(obj *unstructured.Unstructured) int {
	return map[string]int{"Namespace": -1, "VirtualMachine": 1, "VMSet": 1}[obj.GetKind()]
}

// applyOne returns the object as it was, and leaves obj as it is now.
func (s *session) applyOne(ctx context.Context, c client.Client, obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	namespaced, err := c.IsObjectNamespaced(obj)
	switch {
	case meta.IsNoMatchError(err):
		return nil, fmt.Errorf("the API server has no kind %q in %q; check the spelling and letter case", obj.GetKind(), obj.GetAPIVersion())
	case err != nil:
		return nil, err
	case namespaced && obj.GetNamespace() == "":
		obj.SetNamespace(s.namespace)
	case namespaced && s.app.namespace != "" && obj.GetNamespace() != s.namespace:
		return nil, fmt.Errorf("it is in the namespace %s and -n says %s; leave one out", obj.GetNamespace(), s.namespace)
	}
	before := &unstructured.Unstructured{}
	before.SetGroupVersionKind(obj.GroupVersionKind())
	if err := c.Get(ctx, client.ObjectKeyFromObject(obj), before); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	dropServerFields(obj)
	keepClaim(obj, before)
	// The manifest wins over `drover stop` and the like, as it does with a plain `kubectl apply`.
	if err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(obj), client.ForceOwnership); err != nil {
		return nil, err
	}
	obj.SetManagedFields(nil)
	return before, nil
}

// dropServerFields removes what `list -o yaml` adds to a manifest, which is not the user's to set.
func dropServerFields(obj *unstructured.Unstructured) {
	for _, field := range []string{"managedFields", "resourceVersion", "uid", "creationTimestamp", "generation"} {
		unstructured.RemoveNestedField(obj.Object, "metadata", field)
	}
}

// keepClaim carries over what ties an object to its VM, where an earlier manifest, such as a backup, had it. The API
// server would take it away with the first manifest that does not.
func keepClaim(obj, live *unstructured.Unstructured) {
	applied := func(name string) bool {
		return slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == fieldManager && entry.Operation == metav1.ManagedFieldsOperationApply &&
				entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.String(), name)
		})
	}
	for _, key := range memo.Lasting {
		if annotations := obj.GetAnnotations(); annotations[key] == "" && applied(key) {
			obj.SetAnnotations(labels.Merge(annotations, labels.Set{key: live.GetAnnotations()[key]}))
		}
	}
	for _, finalizer := range []string{api.FinalizerVirtualMachine, api.FinalizerSnapshot, api.FinalizerClone, api.FinalizerMigration, api.FinalizerDiskClaim} {
		if applied(finalizer) && !slices.Contains(obj.GetFinalizers(), finalizer) {
			obj.SetFinalizers(append(obj.GetFinalizers(), finalizer))
		}
	}
}

func (p *apply) awaitVMs(ctx context.Context, s *session, objects []*unstructured.Unstructured) (errs []error) {
	for _, obj := range objects {
		if obj.GroupVersionKind() == api.GroupVersion.WithKind("VMSet") {
			errs = append(errs, p.awaitSet(ctx, s, client.ObjectKeyFromObject(obj)))
		}
		if obj.GroupVersionKind() != api.GroupVersion.WithKind("VirtualMachine") {
			continue
		}
		vm := &api.VirtualMachine{}
		err := s.client.Get(ctx, client.ObjectKeyFromObject(obj), vm)
		if err == nil {
			vm, err = s.await(ctx, p.patience, vm, isReady)
		}
		if errs = append(errs, err); err == nil && p.output == "" {
			fmt.Fprint(s.out, summary(vm))
		}
	}
	return errs
}

func (p *apply) awaitSet(ctx context.Context, s *session, key client.ObjectKey) error {
	set := &api.VMSet{}
	if err := s.client.Get(ctx, key, set); err != nil {
		return err
	}
	_, text, err := s.awaitSet(ctx, p.patience, set)
	if err == nil && p.output == "" {
		fmt.Fprint(s.out, text)
	}
	return err
}
