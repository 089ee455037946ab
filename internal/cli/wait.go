package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

const (
	defaultTimeout = 5 * time.Minute
	// quietTime keeps progress out of the output of commands that finish at once.
	quietTime = 500 * time.Millisecond
)

// patience holds the flags of a command that waits.
type patience struct {
	timeout time.Duration
	noWait  bool
}

func (p *patience) addTo(cmd *cobra.Command) {
	p.addTimeoutTo(cmd)
	cmd.Flags().BoolVar(&p.noWait, "no-wait", false, "return once the request is stored")
}

func (p *patience) addTimeoutTo(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&p.timeout, "timeout", defaultTimeout, "how long to wait for the VM")
}

// goal says whether a VM has got where it should, or why it will not. It is asked only of a status that is up to date.
type goal func(*api.VirtualMachine) (bool, error)

// failed is a VM's own account of why it is not ready.
type failed struct{ vm *api.VirtualMachine }

func (f failed) Error() string { return f.vm.Name + ": " + f.vm.Status.Message }

// trouble returns an error unless the VM is ready or on its way.
func trouble(vm *api.VirtualMachine) error {
	if len(vm.Status.Conditions) == 0 || hasReason(vm, api.ConditionReady, api.ReasonWaiting, api.ReasonShuttingDown) {
		return nil
	}
	return failed{vm}
}

func hasReason(vm *api.VirtualMachine, reasons ...string) bool {
	ready := meta.FindStatusCondition(vm.Status.Conditions, api.ConditionReady)
	return ready != nil && slices.Contains(reasons, ready.Reason)
}

// runsUndisturbed says that a VM runs and can be reached, whatever is wrong with its spec.
func runsUndisturbed(vm *api.VirtualMachine) bool {
	return vm.Status.Phase == api.VirtualMachinePhaseRunning && !hasReason(vm, api.ReasonForbidden, api.ReasonUnavailable, api.ReasonFailed)
}

func isReady(vm *api.VirtualMachine) (bool, error) {
	return meta.IsStatusConditionTrue(vm.Status.Conditions, api.ConditionReady), trouble(vm)
}

func guestAnswers(vm *api.VirtualMachine) (bool, error) {
	if meta.IsStatusConditionTrue(vm.Status.Conditions, api.ConditionGuestReady) {
		return true, nil
	}
	if vm.Status.Phase == api.VirtualMachinePhaseStopped {
		return false, fmt.Errorf("%s is off; start it with: drover start %[1]s", vm.Name)
	}
	if runsUndisturbed(vm) {
		return false, nil
	}
	return false, trouble(vm)
}

// isUp is for what a guest may answer without an agent.
func isUp(vm *api.VirtualMachine) (bool, error) {
	answers, err := guestAnswers(vm)
	return answers || runsUndisturbed(vm), err
}

// activity says what a VM is waiting for.
func activity(vm *api.VirtualMachine) string {
	switch {
	case !vm.DeletionTimestamp.IsZero():
		return "being deleted"
	case vm.Status.ObservedGeneration != vm.Generation:
		return "waiting for Drover's controller"
	case vm.Status.Phase == api.VirtualMachinePhaseRunning && meta.IsStatusConditionTrue(vm.Status.Conditions, api.ConditionReady):
		return "waiting for the guest; `drover logs " + vm.Name + "` shows the boot"
	}
	return vm.Status.Message
}

var errGone = errors.New("it has been deleted")

// await follows a VM until it reaches a goal, and shows what it waits for meanwhile. It returns the VM as last seen.
func (s *session) await(ctx context.Context, p patience, vm *api.VirtualMachine, reached goal) (*api.VirtualMachine, error) {
	if p.noWait {
		return vm, nil
	}
	waiting, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	versions, ended := make(chan *api.VirtualMachine), make(chan error, 1)
	go func(vm *api.VirtualMachine) { ended <- follow(waiting, s, vm, &api.VirtualMachineList{}, versions) }(vm)

	var shown string
	for quiet := time.After(quietTime); ; {
		if vm.Status.ObservedGeneration == vm.Generation {
			if done, err := reached(vm); done || err != nil {
				return vm, err
			}
		}
		if now := activity(vm); quiet == nil && now != shown {
			fmt.Fprintf(s.err, "%s: %s\n", vm.Name, printable(now))
			shown = now
		}
		select {
		case vm = <-versions:
		case <-quiet:
			quiet = nil
		case err := <-ended:
			if waiting.Err() != nil && ctx.Err() == nil {
				return vm, fmt.Errorf("%s: gave up after %s, still %s", vm.Name, p.timeout, activity(vm))
			}
			return vm, fmt.Errorf("%s: %w", vm.Name, err)
		}
	}
}

// follow sends each version of an object, and returns errGone after the last. empty is a list of its kind.
func follow[T client.Object](ctx context.Context, s *session, obj T, empty client.ObjectList, versions chan<- T) error {
	scope := []client.ListOption{client.InNamespace(obj.GetNamespace()), client.MatchingFields{"metadata.name": obj.GetName()}}
	send := func(version runtime.Object) {
		select {
		case versions <- version.(T):
		case <-ctx.Done():
		}
	}
	for {
		list := empty.DeepCopyObject().(client.ObjectList)
		if err := s.client.List(ctx, list, scope...); err != nil {
			return err
		}
		items, err := meta.ExtractList(list)
		if err != nil {
			return err
		}
		if len(items) == 0 || items[0].(T).GetUID() != obj.GetUID() {
			return errGone
		}
		send(items[0])
		since := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}}
		events, err := s.client.Watch(ctx, empty, append(scope, since)...)
		if err != nil {
			return err
		}
		for event := range events.ResultChan() {
			if event.Type != watch.Modified {
				break
			}
			send(event.Object)
		}
		events.Stop()
	}
}
