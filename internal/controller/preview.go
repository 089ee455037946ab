package controller

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/placement"
)

// previewKinds are those that a preview may bring along. No Provider is among them: it would be connected to.
var previewKinds = []string{"VirtualMachine", "VMPlacementPolicy", "VMClass", "VMImage", "VMNetworkAttachment"}

// Preview ranks up to most places for the VM with this key, as though objects had been applied to its namespace. The VM
// is among them. Nothing is stored.
func (m *Manager) Preview(ctx context.Context, key client.ObjectKey, objects []*unstructured.Unstructured, most int) (ranking placement.Ranking, _ error) {
	vm, applied, err := m.suppose(ctx, key, objects)
	if err != nil {
		return ranking, err
	} else if ranking, err = m.oracle.Preview(ctx, vm, applied, most); err != nil {
		err = driver.Errorf(driver.ErrInvalid, "%v", err)
	}
	return ranking, err
}

// Foresee says what would become of a VM that exists, likewise.
func (m *Manager) Foresee(ctx context.Context, key client.ObjectKey, objects []*unstructured.Unstructured) (machine.Forecast, error) {
	vm, applied, err := m.suppose(ctx, key, objects)
	if err != nil {
		return machine.Forecast{}, err
	}
	return m.oracle.Foresee(ctx, vm, applied)
}

func (m *Manager) suppose(ctx context.Context, key client.ObjectKey, objects []*unstructured.Unstructured) (*api.VirtualMachine, overlay, error) {
	vm, applied := &api.VirtualMachine{}, overlay{m.manager.GetClient(), objects}
	for _, obj := range objects {
		kind := obj.GroupVersionKind()
		if kind != corev1.SchemeGroupVersion.WithKind("Secret") && (kind.GroupVersion() != api.GroupVersion || !slices.Contains(previewKinds, kind.Kind)) {
			return nil, applied, driver.Errorf(driver.ErrInvalid, "a preview takes no %.100s", kind.Kind)
		}
		// The API server checks it, and fills in its defaults.
		obj.SetNamespace(key.Namespace)
		if err := m.live.Apply(ctx, client.ApplyConfigurationFromUnstructured(obj), client.DryRunAll, client.ForceOwnership, client.FieldOwner("drover")); err != nil {
			return nil, applied, err
		}
	}
	return vm, applied, applied.Get(ctx, key, vm)
}

// overlay reads some objects in place of the stored ones.
type overlay struct {
	client.Client

	objects []*unstructured.Unstructured
}

func (o overlay) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	kind, err := o.GroupVersionKindFor(into)
	if err != nil {
		return err
	}
	for _, obj := range slices.Backward(o.objects) {
		if obj.GroupVersionKind() == kind && client.ObjectKeyFromObject(obj) == key {
			return runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, into)
		}
	}
	return o.Client.Get(ctx, key, into, options...)
}
