package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
)

// selected returns the VMs that the selector takes, and without one all.
func (s *session) selected(ctx context.Context) (vms []*api.VirtualMachine, _ error) {
	var list api.VirtualMachineList
	err := s.client.List(ctx, &list, s.scope(false), &s.selector)
	for i := range list.Items {
		vms = append(vms, &list.Items[i])
	}
	if err == nil && len(vms) == 0 && s.selector.Selector != nil {
		return nil, fmt.Errorf("no VM in the namespace %s has the labels %s", s.namespace, s.selector.Selector)
	}
	return vms, err
}

// getAll fails before anything is done if one of the names is mistyped. A selector stands for names.
func (s *session) getAll(ctx context.Context, names []string) ([]*api.VirtualMachine, error) {
	if len(names) == 0 && s.selector.Selector != nil {
		return s.selected(ctx)
	}
	var vms []*api.VirtualMachine
	for _, name := range names {
		vm, err := s.get(ctx, name)
		if err != nil {
			return nil, err
		}
		vms = append(vms, vm)
	}
	return vms, nil
}

func accepted(vms ...*api.VirtualMachine) error {
	for _, vm := range vms {
		if adoption.IsObserved(vm) {
			return fmt.Errorf("%s is only observed; first run: drover adopt --accept %[1]s", vm.Name)
		}
	}
	return nil
}

// getAccepted returns a VM that Drover acts on.
func (s *session) getAccepted(ctx context.Context, name string) (*api.VirtualMachine, error) {
	vm, err := s.get(ctx, name)
	if err != nil {
		return nil, err
	}
	return vm, accepted(vm)
}

// editing holds the flags of a command that edits VMs.
type editing struct {
	patience patience
	output   format
}

// powerCommand runs editAll on VMs that Drover acts on.
func (a *app) powerCommand(use, short string, edit func(*api.VirtualMachine) goal) *cobra.Command {
	var e editing
	cmd := &cobra.Command{Use: use + " NAME...", Short: short, Args: names(1, -1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		vms, err := s.getAll(ctx, args)
		if err = cmp.Or(err, accepted(vms...)); err != nil {
			return err
		}
		return s.editAll(ctx, e, vms, edit)
	})
	e.patience.addTo(cmd)
	e.output.addTo(cmd)
	return cmd
}

// editAll edits every VM, and then waits for each to reach the goal that its edit returned.
func (s *session) editAll(ctx context.Context, e editing, vms []*api.VirtualMachine, edit func(*api.VirtualMachine) goal) error {
	goals := make([]goal, len(vms))
	for i, vm := range vms {
		before := vm.DeepCopy()
		goals[i] = edit(vm)
		if err := s.client.Patch(ctx, vm, client.MergeFrom(before)); err != nil {
			return err
		}
	}
	var (
		errs []error
		text string
	)
	for i := range vms {
		seen, err := s.await(ctx, e.patience, vms[i], goals[i])
		vms[i] = presentable(seen)
		if errs = append(errs, err); err == nil {
			text += summary(seen)
		}
	}
	return errors.Join(append(errs, e.output.print(s.out, oneOrList(vms), text))...)
}

func turnOn(vm *api.VirtualMachine) {
	// An unset state is On already, and leaving it unset keeps the object as its manifest has it.
	if vm.Spec.PowerState != "" {
		vm.Spec.PowerState = api.PowerStateOn
	}
}

func (a *app) startCommand() *cobra.Command {
	return a.powerCommand("start", "Power VMs on", func(vm *api.VirtualMachine) goal {
		turnOn(vm)
		return func(vm *api.VirtualMachine) (bool, error) {
			ready, err := isReady(vm)
			return ready, cmp.Or(fenced(vm), err)
		}
	})
}

func (a *app) stopCommand() *cobra.Command {
	var force bool
	cmd := a.powerCommand("stop", "Shut VMs down, and cut the power of those that take too long", func(vm *api.VirtualMachine) goal {
		if vm.Spec.PowerState = api.PowerStateOffGraceful; force {
			vm.Spec.PowerState = api.PowerStateOff
		}
		return func(vm *api.VirtualMachine) (bool, error) {
			if vm.Status.PowerState != api.PowerStateOn && vm.Status.Phase != api.VirtualMachinePhaseUnknown && !hasReason(vm, api.ReasonConflict) {
				return true, nil
			}
			return false, trouble(vm)
		}
	})
	cmd.Flags().BoolVarP(&force, "force", "f", false, "cut power without asking the guest")
	return cmd
}

func (a *app) restartCommand() *cobra.Command {
	return a.powerCommand("restart", "Shut VMs down and start them again, with any changes that wait for that", func(vm *api.VirtualMachine) goal {
		turnOn(vm)
		ended := vm.Status.BootID
		if ended != "" {
			metav1.SetMetaDataAnnotation(&vm.ObjectMeta, api.AnnotationRestart, ended)
		}
		return func(vm *api.VirtualMachine) (bool, error) {
			if vm.Status.BootID != "" && vm.Status.BootID != ended {
				return true, nil
			}
			if runsUndisturbed(vm) {
				return false, nil
			}
			return false, cmp.Or(fenced(vm), trouble(vm))
		}
	})
}

func fenced(vm *api.VirtualMachine) error {
	if fence := meta.FindStatusCondition(vm.Status.Conditions, api.ConditionFenced); fence != nil {
		return errors.New(vm.Name + ": " + fence.Message)
	}
	return nil
}

func (a *app) deleteCommand() *cobra.Command {
	var p patience
	cmd := &cobra.Command{Use: "delete NAME...", Short: "Destroy VMs, with their disks and snapshots", Args: names(1, -1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		vms, err := s.getAll(ctx, args)
		if err != nil {
			return err
		}
		var doomed []string
		for _, vm := range vms {
			if vm.Status.ID != "" && vm.Spec.DeletionPolicy != api.DeletionPolicyOrphan {
				doomed = append(doomed, vm.Name)
			}
		}
		if len(doomed) > 0 {
			if err := s.confirm(ctx, "the disks and snapshots of "+strings.Join(doomed, ", ")); err != nil {
				return err
			}
		}
		for _, vm := range vms {
			if err := s.client.Delete(ctx, vm, client.Preconditions{UID: &vm.UID}); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
		var errs []error
		for _, vm := range vms {
			switch err := s.awaitDeletion(ctx, p, vm); {
			case err != nil:
				errs = append(errs, err)
			case p.noWait:
				fmt.Fprintln(s.out, vm.Name, "is being deleted")
			case vm.Spec.DeletionPolicy == api.DeletionPolicyOrphan:
				fmt.Fprintln(s.out, vm.Name, "is deleted; its VM stays on the hypervisor, as deletionPolicy says")
			case hasReason(vm, api.ReasonConflict):
				fmt.Fprintln(s.out, vm.Name, "is deleted; the VM of that name has another ID, and stays on the hypervisor")
			case vm.Annotations[api.AnnotationForceDelete] == "true":
				fmt.Fprintln(s.out, vm.Name, "is deleted by force; its VM may still be on the hypervisor")
			default:
				fmt.Fprintln(s.out, vm.Name, "is deleted")
			}
		}
		return errors.Join(errs...)
	})
	p.addTo(cmd)
	return cmd
}

func (s *session) awaitDeletion(ctx context.Context, p patience, vm *api.VirtualMachine) error {
	_, err := s.await(ctx, p, vm, func(vm *api.VirtualMachine) (bool, error) {
		if vm.Status.Phase == api.VirtualMachinePhaseDeleting {
			return false, trouble(vm)
		}
		return false, nil
	})
	if errors.Is(err, errGone) {
		return nil
	}
	return err
}
