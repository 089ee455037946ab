package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

func (a *app) listCommand() *cobra.Command {
	var (
		all    bool
		output format
	)
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List VMs", Args: names(0, 0)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, _ []string) error {
		scope := client.InNamespace(s.namespace)
		if all {
			scope = ""
		}
		var vms api.VirtualMachineList
		if err := s.client.List(ctx, &vms, scope); err != nil {
			return err
		}
		if len(vms.Items) == 0 && output == "" {
			fmt.Fprintln(s.err, "There are no VMs here. Make one with: drover launch NAME")
			return nil
		}
		for i := range vms.Items {
			presentable(&vms.Items[i])
		}
		return output.print(s.out, listOf(vms.Items), table(vms.Items, all, time.Now()))
	})
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "list the VMs of every namespace")
	output.addTo(cmd)
	return cmd
}

// table has a row for each VM and, below, what is the matter with any of them.
func table(vms []api.VirtualMachine, withNamespace bool, now time.Time) string {
	var text, notes strings.Builder
	rows := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	row := func(namespace string, cells ...string) {
		if withNamespace {
			cells = append([]string{namespace}, cells...)
		}
		for i := range cells {
			cells[i] = cmp.Or(cells[i], "-")
		}
		fmt.Fprintln(rows, strings.Join(cells, "\t"))
	}
	row("NAMESPACE", "NAME", "STATE", "CPUS", "MEMORY", "IMAGE", "ADDRESSES", "AGE")
	for _, vm := range vms {
		var cpus, memory, image string
		if size := vm.Status.CurrentResources; size != nil && size.CPU != nil && size.MemoryMiB != nil {
			cpus, memory = fmt.Sprint(*size.CPU), resource.NewQuantity(*size.MemoryMiB<<20, resource.BinarySI).String()
		}
		if vm.Spec.ImageRef != nil {
			image = vm.Spec.ImageRef.Name
		}
		row(vm.Namespace, vm.Name, string(cmp.Or(vm.Status.Phase, api.VirtualMachinePhasePending)), cpus, memory, image,
			strings.Join(vm.Status.IPs, ","), duration.HumanDuration(now.Sub(vm.CreationTimestamp.Time)))

		name := vm.Name
		if withNamespace {
			name = vm.Namespace + "/" + name
		}
		for _, kind := range []string{api.ConditionStalled, api.ConditionReconciling, api.ConditionRestartRequired} {
			if condition := meta.FindStatusCondition(vm.Status.Conditions, kind); condition != nil {
				fmt.Fprintf(&notes, "%s: %s: %s\n", name, condition.Reason, condition.Message)
			}
		}
	}
	_ = rows.Flush()
	if notes.Len() > 0 {
		text.WriteString("\n" + notes.String())
	}
	return text.String()
}
