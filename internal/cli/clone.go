package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

const maxClones = 1000

type cloning struct {
	editing

	linked, instant, start bool
	count                  int
	snapshot, class        string
}

func (a *app) cloneCommand() *cobra.Command {
	var c cloning
	cmd := &cobra.Command{
		Use: "clone SOURCE NAME", Short: "Copy a VM, running or not, under a new identity", Args: names(2, 2),
		Example: "  drover clone web web-test --start\n  drover clone web worker --instant --count 3",
	}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		targets := args[1:]
		if c.count < 1 || c.count > maxClones {
			return fmt.Errorf("--count is from 1 to %d", maxClones)
		} else if cmd.Flags().Changed("count") {
			targets = nil
			for i := range c.count {
				targets = append(targets, fmt.Sprint(args[1], "-", i+1))
			}
		}
		return c.run(ctx, s, args[0], targets)
	})
	cmd.Flags().BoolVar(&c.linked, "linked", false, "share the data that both have, and store only changes")
	cmd.Flags().BoolVar(&c.instant, "instant", false, "like --linked, and run on from the source's memory")
	cmd.MarkFlagsMutuallyExclusive("linked", "instant")
	cmd.Flags().IntVar(&c.count, "count", 1, "make this many, as NAME-1, NAME-2 and so on")
	cmd.Flags().StringVar(&c.snapshot, "snapshot", "", "copy this snapshot of the source, and not its present state")
	cmd.Flags().StringVar(&c.class, "class", "", "VMClass of the copy (default: the source's)")
	cmd.Flags().BoolVar(&c.start, "start", false, "power the copy on")
	c.patience.addTo(cmd)
	c.output.addTo(cmd)
	return cmd
}

func (c *cloning) spec(ctx context.Context, s *session, source string) (spec api.VMCloneSpec, err error) {
	// Whoever is waiting would rather hear of a failure than sit through retries.
	spec.Options = &api.CloneOptions{Type: api.CloneTypeFullClone, PowerOn: c.start, RetryPolicy: &api.CloneRetryPolicy{MaxRetries: new(int32(0))}}
	if c.patience.timeout > defaultTimeout {
		spec.Options.Timeout = &metav1.Duration{Duration: max(c.patience.timeout, 6*defaultTimeout)}
	}
	if c.linked {
		spec.Options.Type = api.CloneTypeLinkedClone
	} else if c.instant {
		spec.Options.Type = api.CloneTypeInstantClone
	}
	if c.snapshot != "" {
		spec.Source.SnapshotRef, err = &api.LocalObjectReference{Name: c.snapshot}, s.usableSnapshot(ctx, source, c.snapshot)
	} else {
		spec.Source.VMRef = &api.LocalObjectReference{Name: source}
		_, err = s.getAccepted(ctx, source)
	}
	if err == nil && c.class != "" {
		spec.Target.ClassRef, err = s.find(ctx, "VMClass", c.class, &api.VMClassList{})
	}
	return spec, err
}

// run looks at every name before it makes anything.
func (c *cloning) run(ctx context.Context, s *session, source string, targets []string) error {
	spec, err := c.spec(ctx, s, source)
	if err != nil {
		return err
	}
	for _, name := range targets {
		if err := checkName("VM", name); err != nil {
			return err
		} else if err := s.client.Get(ctx, s.key(name), &api.VirtualMachine{}); !apierrors.IsNotFound(err) {
			return cmp.Or(err, fmt.Errorf("there already is a VM %s; choose another name", name))
		}
	}
	var clones []*api.VMClone
	for _, name := range targets {
		clone := &api.VMClone{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace}, Spec: *spec.DeepCopy()}
		clone.GenerateName = strings.TrimRight(name[:min(len(name), 50)], ".-") + "-"
		clone.Spec.Target.Name = name
		if err := s.client.Create(ctx, clone); err != nil {
			return err
		}
		clones = append(clones, clone)
	}
	if c.patience.noWait {
		var text string
		for _, clone := range clones {
			presentable(clone)
			text += fmt.Sprintf("%s: the request is stored, as the VMClone %s\n", clone.Spec.Target.Name, clone.Name)
		}
		return c.output.print(s.out, oneOrList(clones), text)
	}
	return c.awaitAll(ctx, s, clones)
}

func (c *cloning) awaitAll(ctx context.Context, s *session, clones []*api.VMClone) error {
	waiting, cancel := c.patience.within(ctx)
	defer cancel()
	var (
		errs []error
		vms  []*api.VirtualMachine
		text string
	)
	for _, clone := range clones {
		clone, err := s.awaitClone(waiting, clone)
		var vm *api.VirtualMachine
		if err == nil {
			vm, err = s.get(ctx, clone.Spec.Target.Name)
		}
		if errs = append(errs, err); err == nil {
			s.tellOfHints(vm.Name, clone.Status.Conditions)
			kind := strings.ToLower(strings.TrimSuffix(string(clone.Status.ActualCloneType), "Clone"))
			vms, text = append(vms, presentable(vm)), text+fmt.Sprintf("%s (%s clone)\n", strings.TrimSpace(summary(vm)), kind)
		}
	}
	return errors.Join(append(errs, c.output.print(s.out, oneOrList(vms), text))...)
}

// awaitClone deletes the VMClone once it has nothing more to do.
func (s *session) awaitClone(ctx context.Context, clone *api.VMClone) (*api.VMClone, error) {
	var ended bool
	clone, err := track(ctx, s, clone.Spec.Target.Name, clone, &api.VMCloneList{}, func(clone *api.VMClone, m *meter) (bool, error) {
		status := &clone.Status
		refused := status.TargetRef == nil && meta.IsStatusConditionTrue(status.Conditions, api.ConditionStalled)
		if ended = status.CompletionTime != nil || refused; ended {
			return true, obstacle(clone, status.Conditions)
		}
		if p := status.Progress; p != nil && p.CurrentDisk != nil {
			disk := p.CurrentDisk
			m.show("copying "+disk.Name, &api.ImageImportProgress{
				TotalBytes: disk.TotalBytes, TransferredBytes: disk.CompletedBytes, Percentage: disk.Percentage, TransferRate: disk.TransferRate, ETA: p.ETA,
			})
		} else if status.Phase == api.ClonePhasePending || status.Phase != api.ClonePhaseFailed && obstacle(clone, status.Conditions) != nil {
			m.show(status.Message, nil)
		}
		return false, nil
	})
	if ended {
		return clone, errors.Join(err, client.IgnoreNotFound(s.client.Delete(ctx, clone)))
	} else if err != nil && !errors.Is(err, errGone) {
		err = fmt.Errorf("%w, as the VMClone %s: %s", err, clone.Name, clone.Status.Message)
	}
	return clone, err
}
