package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

// sizing holds the flags that override a VM's class.
type sizing struct {
	cpus         int32
	memory, disk size
}

func (z *sizing) addTo(cmd *cobra.Command, usual string) {
	cmd.Flags().Int32Var(&z.cpus, "cpus", 0, "virtual CPUs (default: "+usual+")")
	cmd.Flags().Var(&z.memory, "memory", "memory, such as 512M or 4G (default: "+usual+")")
	cmd.Flags().Var(&z.disk, "disk", "size of the boot disk, such as 40G (default: "+usual+")")
}

func (z *sizing) applyTo(spec *api.VirtualMachineSpec) {
	resources := cmp.Or(spec.Resources, &api.VirtualMachineResources{})
	if z.cpus != 0 {
		resources.CPU, spec.Resources = new(z.cpus), resources
	}
	if z.memory != 0 {
		resources.MemoryMiB, spec.Resources = new(int64(z.memory)), resources
	}
	if z.disk != 0 {
		spec.BootDisk = cmp.Or(spec.BootDisk, &api.BootDisk{})
		spec.BootDisk.SizeGiB = new(int32((z.disk + 1023) / 1024))
	}
}

func (a *app) resizeCommand() *cobra.Command {
	var (
		z sizing
		e editing
	)
	cmd := &cobra.Command{Use: "set NAME...", Short: "Change the CPUs, memory or boot disk of VMs", Args: names(1, -1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		vms, err := s.getAll(ctx, args)
		if z == (sizing{}) {
			return exitError{exitUsage, errors.New("give --cpus, --memory or --disk")}
		} else if err = cmp.Or(err, accepted(vms...)); err != nil {
			return err
		}
		was := map[string]*api.VirtualMachine{}
		err = s.editAll(ctx, e, vms, func(vm *api.VirtualMachine) goal {
			was[vm.Name] = vm.DeepCopy()
			z.applyTo(&vm.Spec)
			return isReady
		})
		for _, vm := range vms {
			if waits := meta.FindStatusCondition(vm.Status.Conditions, api.ConditionRestartRequired); waits != nil && !e.patience.noWait {
				fmt.Fprintf(s.err, "%s: %s\n", vm.Name, printable(waits.Message))
			}
			// A VM whose spec is refused would not be started again.
			if old := was[vm.Name]; old != nil && !e.patience.noWait && vm.Generation == old.Generation+1 && hasReason(vm, api.ReasonInvalid, api.ReasonUnsupported) {
				refused := vm.DeepCopy()
				vm.Spec.Resources, vm.Spec.BootDisk = old.Spec.Resources, old.Spec.BootDisk
				err = errors.Join(err, cmp.Or(s.client.Patch(ctx, vm, client.MergeFrom(refused)), errors.New(vm.Name+" is as it was")))
			}
		}
		return err
	})
	z.addTo(cmd, "as it is")
	e.patience.addTo(cmd)
	e.output.addTo(cmd)
	return cmd
}
