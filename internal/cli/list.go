package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/duration"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

func (a *app) listCommand() *cobra.Command {
	var (
		all    bool
		output format
	)
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List VMs", Args: names(0, 0)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, _ []string) error {
		var vms api.VirtualMachineList
		if err := s.client.List(ctx, &vms, s.scope(all), &s.selector); err != nil {
			return err
		}
		if len(vms.Items) == 0 && output == "" {
			fmt.Fprintln(s.err, "There are no VMs here. Make one with: drover launch NAME")
			return nil
		}
		for i := range vms.Items {
			presentable(&vms.Items[i])
		}
		return output.print(s.out, listOf(vms.Items), vmTable(vms.Items, all, time.Now()))
	})
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "list the VMs of every namespace")
	output.addTo(cmd)
	return cmd
}

func vmTable(vms []api.VirtualMachine, withNamespace bool, now time.Time) string {
	rows := newTable(withNamespace)
	rows.add("NAMESPACE", "NAME", "STATE", "CPUS", "MEMORY", "IMAGE", "ADDRESSES", "AGE")
	for _, vm := range vms {
		cpus, memory := sizeOf(&vm)
		image := ""
		if vm.Spec.ImageRef != nil {
			image = vm.Spec.ImageRef.Name
		}
		rows.add(vm.Namespace, vm.Name, string(cmp.Or(vm.Status.Phase, api.VirtualMachinePhasePending)), cpus, memory, image,
			strings.Join(vm.Status.IPs, ","), duration.HumanDuration(now.Sub(vm.CreationTimestamp.Time)))
		rows.note(&vm, vm.Status.Conditions)
	}
	return rows.String()
}

func sizeOf(vm *api.VirtualMachine) (cpus, memory string) {
	if size := vm.Status.CurrentResources; size != nil && size.CPU != nil && size.MemoryMiB != nil {
		return fmt.Sprint(*size.CPU), resource.NewQuantity(*size.MemoryMiB<<20, resource.BinarySI).String()
	}
	return "", ""
}
