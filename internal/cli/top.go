package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/gateway"
)

// Each VM costs its hypervisor two readings.
const maxMeasured, measuredAtOnce = 200, 32

type load struct {
	gateway.Usage

	Name  string `json:"name"`
	Error string `json:"error,omitempty"`
}

func (a *app) topCommand() *cobra.Command {
	var output format
	cmd := &cobra.Command{Use: "top [NAME...]", Short: "Show the load of running VMs, the busiest first"}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		vms, err := s.getAll(ctx, args)
		if vms == nil && err == nil {
			vms, err = s.selected(ctx)
		}
		if vms = slices.DeleteFunc(vms, func(vm *api.VirtualMachine) bool { return len(args) == 0 && vm.Status.PowerState != api.PowerStateOn }); err != nil {
			return err
		} else if len(vms) > maxMeasured {
			return fmt.Errorf("%d VMs run here, and at most %d are measured at once; choose some by name or with -l", len(vms), maxMeasured)
		}
		loads, readers := make([]load, len(vms)), errgroup.Group{}
		readers.SetLimit(measuredAtOnce)
		for i, vm := range vms {
			readers.Go(func() error {
				body, err := s.ask(ctx, http.MethodGet, gateway.UsagePath(vm.Namespace, vm.Name), nil)
				if loads[i].Name, err = vm.Name, cmp.Or(err, json.Unmarshal(body, &loads[i].Usage)); err != nil {
					loads[i].Error = explain(err)
				}
				return nil
			})
		}
		_ = readers.Wait()
		slices.SortStableFunc(loads, func(a, b load) int { return cmp.Compare(*cmp.Or(b.CPUs, new(-1.0)), *cmp.Or(a.CPUs, new(-1.0))) })
		return output.print(s.out, loads, loadTable(loads))
	})
	output.addTo(cmd)
	return cmd
}

func loadTable(loads []load) string {
	rows := newTable(false)
	rows.add("", "NAME", "CPU", "MEMORY", "READ", "WRITTEN", "RECEIVED", "SENT")
	for _, l := range loads {
		cells := []string{l.Name, "", "", "", "", "", ""}
		if l.CPUs != nil {
			cells[1] = fmt.Sprintf("%.0f%%", *l.CPUs*100)
		}
		if l.MemoryBytes != nil {
			cells[2] = inBytes(int64(*l.MemoryBytes))
		}
		for i, rate := range []*float64{l.Read, l.Written, l.Received, l.Sent} {
			if rate != nil {
				cells[3+i] = inBytes(int64(*rate)) + "/s"
			}
		}
		if rows.add("", cells...); l.Error != "" {
			fmt.Fprintf(&rows.notes, "%s: %s\n", l.Name, l.Error)
		}
	}
	return rows.String()
}
