package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/gateway"
)

type adopt struct {
	editing

	match                        string
	dryRun, reclaim, accept, all bool
}

func (a *app) adoptCommand() *cobra.Command {
	var o adopt
	cmd := &cobra.Command{
		Use:   "adopt PROVIDER | --accept [KIND/]NAME... | --reclaim NAME...",
		Short: "Give objects to the VMs that a Provider already has, and change nothing about them",
		Example: "  drover adopt vcenter --match '^web-' --dry-run\n  drover adopt vcenter --dry-run -o yaml >vms.yaml\n" +
			"  drover adopt --accept web vmimage/ubuntu\n  drover adopt --reclaim web",
		RunE: a.withSession(o.run),
	}
	cmd.Flags().StringVar(&o.match, "match", "", "adopt only the VMs whose names match this regular expression")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "show what would be done, and do nothing")
	cmd.Flags().BoolVar(&o.accept, "accept", false, "have Drover act on objects that it only observes, and on those that they refer to")
	cmd.Flags().BoolVar(&o.all, "all", false, "with --accept, every object in the namespace")
	cmd.Flags().BoolVar(&o.reclaim, "reclaim", false, "give objects that have lost their IDs the VMs that are marked with their names")
	cmd.MarkFlagsMutuallyExclusive("match", "accept", "reclaim")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "reclaim")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case o.all && !o.accept:
			return errors.New("--all goes with --accept; without --match, all of a Provider's VMs are adopted")
		case o.all:
			return names(0, 0)(cmd, args)
		case o.accept || o.reclaim:
			return names(1, -1)(cmd, args)
		}
		return names(1, 1)(cmd, args)
	}
	o.patience.addTo(cmd)
	o.output.addTo(cmd)
	return cmd
}

func (o *adopt) run(ctx context.Context, s *session, args []string) error {
	switch {
	case o.accept:
		return o.acceptObjects(ctx, s, args)
	case o.reclaim:
		vms, err := s.getAll(ctx, args)
		if err != nil {
			return err
		}
		return s.editAll(ctx, o.editing, vms, reclaim)
	}
	plan, err := o.discover(ctx, s, args[0])
	if err != nil {
		return err
	}
	for _, why := range plan.Skipped {
		fmt.Fprintln(s.err, "passed over", printable(why))
	}
	if len(plan.VMs) == 0 {
		fmt.Fprintln(s.err, "the Provider", args[0], "has no such VM that is free to adopt")
		return o.output.print(s.out, listOf(plan.Objects()), "")
	}
	// The manifests stay as they were planned, fit to be kept in Git.
	if !o.dryRun {
		err = o.create(ctx, s, plan)
	}
	return errors.Join(err, o.output.print(s.out, listOf(plan.Objects()), describePlan(plan, o.dryRun)))
}

func reclaim(vm *api.VirtualMachine) goal {
	if vm.Status.ID == "" || hasReason(vm, api.ReasonConflict) {
		metav1.SetMetaDataAnnotation(&vm.ObjectMeta, api.AnnotationReclaim, "true")
	}
	return func(vm *api.VirtualMachine) (bool, error) {
		if hasReason(vm, api.ReasonConflict) {
			return false, nil
		}
		return isReady(vm)
	}
}

func (o *adopt) discover(ctx context.Context, s *session, provider string) (plan adoption.Plan, _ error) {
	if _, err := regexp.Compile(o.match); err != nil {
		return plan, fmt.Errorf("--match: %w", err)
	}
	data, err := s.ask(ctx, http.MethodGet, gateway.DiscoveryPath(s.namespace, provider), url.Values{"match": {o.match}})
	if apierrors.IsNotFound(err) {
		return plan, fmt.Errorf("there is no Provider %s in the namespace %s; see: drover provider list", provider, s.namespace)
	} else if err != nil {
		return plan, fmt.Errorf("%s: %w", provider, err)
	}
	return plan, json.Unmarshal(data, &plan)
}

// create goes on after a failure, so that one odd VM holds up no other.
func (o *adopt) create(ctx context.Context, s *session, plan adoption.Plan) error {
	var (
		errs []error
		vms  []*api.VirtualMachine
	)
	for _, planned := range plan.Objects() {
		obj := planned.DeepCopyObject().(client.Object)
		vm, isVM := obj.(*api.VirtualMachine)
		if err := s.client.Create(ctx, obj); err != nil && (isVM || !apierrors.IsAlreadyExists(err)) {
			errs = append(errs, fmt.Errorf("%s: %w", obj.GetName(), err))
		} else if isVM {
			vms = append(vms, vm)
		}
	}
	for _, vm := range vms {
		seen, err := s.await(ctx, o.patience, vm, isReady)
		if errs = append(errs, err); err == nil && adoption.IsObserved(seen) {
			fmt.Fprintf(s.err, "%s: %s\n", vm.Name, observation(seen.Status.Conditions))
		}
	}
	return errors.Join(errs...)
}

func describePlan(plan adoption.Plan, dryRun bool) string {
	rows := newTable(false)
	rows.add("", "NAME", "ON THE HYPERVISOR", "POWER", "CPUS", "MEMORY", "DISKS", "NICS")
	for _, vm := range plan.VMs {
		disks := []string{fmt.Sprint(*vm.Spec.BootDisk.SizeGiB, "G")}
		for _, disk := range vm.Spec.Disks {
			disks = append(disks, fmt.Sprint(disk.SizeGiB, "G"))
		}
		rows.add("", vm.Name, fmt.Sprintf("%q", vm.Annotations[api.AnnotationAdoptName]), string(vm.Spec.PowerState), fmt.Sprint(*vm.Spec.Resources.CPU),
			fmt.Sprint(*vm.Spec.Resources.MemoryMiB, "M"), strings.Join(disks, ","), fmt.Sprint(len(vm.Spec.Networks)))
	}
	if dryRun {
		return rows.String() + "\nnothing was adopted, as this is a dry run\n"
	}
	return rows.String()
}
