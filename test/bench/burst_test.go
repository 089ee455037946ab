//go:build bench

package bench_test

import (
	"context"
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
)

// newVM has the class tiny and an image of the home namespace.
func newVM(namespace, name, provider, image string) *api.VirtualMachine {
	at := func(name string) *api.ObjectRef { return &api.ObjectRef{Namespace: "default", Name: name} }
	return &api.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       api.VirtualMachineSpec{ProviderRef: at(provider), ClassRef: at("tiny"), ImageRef: at(image)},
	}
}

// burst has so many writers send VMs of one namespace, and returns once a watch has shown them all Ready.
func burst(t testing.TB, c client.WithWatch, writers, count int, vm func(int) *api.VirtualMachine, send func(context.Context, *api.VirtualMachine) error) float64 {
	waiting, scope := map[string]bool{}, client.InNamespace(vm(0).Namespace)
	for i := range count {
		waiting[vm(i).Name] = true
	}
	// Without a version, a watch begins with every VM that there is.
	var now api.VirtualMachineList
	check.OK(t, c.List(t.Context(), &now, scope, client.Limit(1)))
	watcher, ctx := errgroup.WithContext(t.Context())
	events := check.Must(c.Watch(ctx, &now, scope, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: now.ResourceVersion}}))(t)
	defer events.Stop()
	watcher.Go(func() error {
		for event := range events.ResultChan() {
			if vm, is := event.Object.(*api.VirtualMachine); is && meta.IsStatusConditionTrue(vm.Status.Conditions, api.ConditionReady) {
				if delete(waiting, vm.Name); len(waiting) == 0 {
					return nil
				}
			}
		}
		return fmt.Errorf("the watch has ended before %d VMs", len(waiting))
	})
	return timed(func() {
		senders := errgroup.Group{}
		senders.SetLimit(writers)
		for i := range count {
			senders.Go(func() error { return send(ctx, vm(i)) })
		}
		check.OK(t, senders.Wait())
		check.OK(t, watcher.Wait())
	})
}

func creating(c client.Client) func(context.Context, *api.VirtualMachine) error {
	return func(ctx context.Context, vm *api.VirtualMachine) error { return c.Create(ctx, vm) }
}
