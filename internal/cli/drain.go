package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
)

// drainedTaint keeps placement from what has been drained.
var drainedTaint = api.HostTaint{Key: "drover.dev/drained", Effect: "NoSchedule"}

type draining struct {
	host               string
	dryRun, undo, cold bool
	timeout            time.Duration
}

func (a *app) drainCommand() *cobra.Command {
	var d draining
	cmd := &cobra.Command{
		Use: "drain PROVIDER", Short: "Close a Provider or one of its hosts to new VMs, and move its VMs to where placement says", Args: names(1, 1),
		Long: "Each VM moves live if it can, and otherwise warm. One that would be down for its whole copy moves only with --cold.\n" +
			"On another Provider it becomes a new VM, whose manifest is printed; its source stays, fenced.",
		Example: "  drover provider drain vcenter --host esx-3\n  drover provider drain vcenter --host esx-3 --undo",
		RunE:    a.withSession(d.run),
	}
	cmd.Flags().StringVar(&d.host, "host", "", "empty only this host")
	cmd.Flags().BoolVar(&d.cold, "cold", false, "also move VMs that must be stopped for all of their copy")
	cmd.Flags().BoolVar(&d.dryRun, "dry-run", false, "show where each VM would go, and change nothing")
	cmd.Flags().BoolVar(&d.undo, "undo", false, "open it to new VMs again, and move none")
	cmd.MarkFlagsMutuallyExclusive("undo", "dry-run")
	cmd.Flags().DurationVar(&d.timeout, "timeout", migrationTimeout, "how long to wait for each VM")
	return cmd
}

// taint edits the traits of the host, or of all.
func (d *draining) taint(spec *api.ProviderSpec) {
	traits := cmp.Or(spec.AllHosts, &api.HostTraits{})
	if d.host == "" {
		spec.AllHosts = traits
	} else {
		at := slices.IndexFunc(spec.Hosts, func(host api.ProviderHost) bool { return host.Name == d.host })
		if at < 0 {
			at, spec.Hosts = len(spec.Hosts), append(spec.Hosts, api.ProviderHost{Name: d.host})
		}
		traits = &spec.Hosts[at].HostTraits
	}
	if traits.Taints = slices.DeleteFunc(traits.Taints, func(t api.HostTaint) bool { return t == drainedTaint }); !d.undo {
		traits.Taints = append(traits.Taints, drainedTaint)
	}
	spec.Hosts = slices.DeleteFunc(spec.Hosts, func(host api.ProviderHost) bool {
		return host.Name == d.host && equality.Semantic.DeepEqual(host.HostTraits, api.HostTraits{})
	})
}

func (d *draining) run(ctx context.Context, s *session, args []string) error {
	ref, err := s.find(ctx, "Provider", args[0], &api.ProviderList{})
	if err != nil {
		return err
	}
	key := client.ObjectKey{Namespace: cmp.Or(ref.Namespace, s.namespace), Name: ref.Name}
	if !d.dryRun {
		// The patch replaces the list of hosts, in which another drain may be setting its own taint.
		if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			provider := &api.Provider{}
			if err := s.client.Get(ctx, key, provider); err != nil {
				return err
			}
			before := provider.DeepCopy()
			d.taint(&provider.Spec)
			return s.client.Patch(ctx, provider, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
		}); err != nil || d.undo {
			return err
		}
	}
	// The list follows the taint, or it would miss a VM that arrives between the two.
	var vms api.VirtualMachineList
	if err := s.client.List(ctx, &vms); err != nil {
		return err
	}
	here := slices.DeleteFunc(vms.Items, func(vm api.VirtualMachine) bool {
		return vm.Status.HostedBy != key.String() || fenced(&vm) != nil || d.host != "" && cmp.Or(vm.Status.Placement, &api.PlacementStatus{}).Host != d.host
	})
	var errs []error
	for i := range here {
		within := *s
		within.namespace = here[i].Namespace
		if err := d.move(ctx, &within, &here[i]); err != nil {
			errs = append(errs, fmt.Errorf("%s/%s stays: %w", here[i].Namespace, here[i].Name, err))
		}
	}
	if len(here) == 0 {
		fmt.Fprintf(s.err, "no VM is on %s\n", cmp.Or(d.host, args[0]))
	}
	return errors.Join(errs...)
}

// places ranks the Providers for a VM that brings its disks along. Its own comes first if only a host is drained.
func (d *draining) places(ctx context.Context, s *session, vm *api.VirtualMachine) (providers []string, _ error) {
	// Under its own name it would be taken for an edit of the VM.
	draft := &api.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: vm.Namespace, Name: memo.Name("draft", string(vm.UID)), Labels: vm.Labels}, Spec: machine.Shape(vm)}
	draft.Spec.Placement, draft.Spec.PlacementRef, draft.Spec.ProviderSelector = nil, vm.Spec.PlacementRef, vm.Spec.ProviderSelector
	(&memo.Arrival{}).Note(draft)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(presentable(draft))
	if delete(fields, "status"); err != nil {
		return nil, err
	}
	answer, err := (&place{top: gateway.MaxRanked}).ask(ctx, s, &unstructured.Unstructured{Object: fields}, nil)
	if d.host != "" {
		providers, err = []string{vm.Status.HostedBy}, nil
	}
	for _, c := range answer.Best {
		if c.Provider != vm.Status.HostedBy && !slices.Contains(providers, c.Provider) {
			providers = append(providers, c.Provider)
		}
	}
	if len(providers) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("placement has no other Provider for it: %s", answer.Complaint()))
	}
	return providers, nil
}

// move takes the gentlest mode that any place allows.
func (d *draining) move(ctx context.Context, s *session, vm *api.VirtualMachine) error {
	providers, err := d.places(ctx, s, vm)
	if err != nil {
		return err
	}
	ctx, cancel := patience{timeout: d.timeout}.within(ctx)
	defer cancel()
	modes := []string{api.MigrationLive, api.MigrationWarm}
	if vm.Status.PowerState != api.PowerStateOn {
		modes = []string{api.MigrationCold}
	} else if d.cold {
		modes = append(modes, api.MigrationCold)
	}
	var refusals []error
	for _, mode := range modes {
		for _, provider := range providers {
			namespace, name, _ := strings.Cut(provider, "/")
			migration := newMigration(vm, api.ObjectRef{Namespace: namespace, Name: name}, mode, d.timeout)
			if migration.Spec.Options.PreflightOnly = d.dryRun; provider != vm.Status.HostedBy {
				migration.Spec.Target.PlacementRef = vm.Spec.PlacementRef
			}
			migration, began, err := s.tryMigration(ctx, migration)
			if how := fmt.Sprintf("%s to %s", strings.ToLower(mode), name); err != nil && !began {
				refusals = append(refusals, fmt.Errorf("  %s: %w", how, err))
				continue
			} else if !began {
				_, err = fmt.Fprintf(s.out, "%s/%s would move %s\n", vm.Namespace, vm.Name, how)
				return err
			}
			if fmt.Fprint(s.err, describeFindings(migration)); provider != vm.Status.HostedBy {
				fmt.Fprintln(s.out, "---")
			}
			return s.seeThrough(ctx, migration, "")
		}
	}
	return fmt.Errorf("no way is open\n%w", errors.Join(refusals...))
}
