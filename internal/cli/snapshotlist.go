package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/memo"
)

func (a *app) listSnapshotsCommand() *cobra.Command {
	var (
		all    bool
		output format
	)
	cmd := &cobra.Command{Use: "list [VM]", Aliases: []string{"ls"}, Short: "Show snapshots as a tree; * is the one that the VM builds on", Args: names(0, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		var (
			snapshots api.VMSnapshotList
			vms       api.VirtualMachineList
		)
		if err := cmp.Or(s.client.List(ctx, &snapshots, s.scope(all), &s.selector), s.client.List(ctx, &vms, s.scope(all))); err != nil {
			return err
		}
		items := slices.DeleteFunc(snapshots.Items, func(item api.VMSnapshot) bool { return len(args) > 0 && item.Spec.VMRef.Name != args[0] })
		if len(args) > 0 && len(items) == 0 && !slices.ContainsFunc(vms.Items, func(vm api.VirtualMachine) bool { return vm.Name == args[0] }) {
			return noSuchVM(s.key(args[0]))
		} else if len(items) == 0 && output == "" {
			fmt.Fprintln(s.err, "There are no snapshots here. Take one with: drover snapshot create VM")
			return nil
		}
		for i := range items {
			presentable(&items[i])
		}
		return output.print(s.out, listOf(items), snapshotTree(items, vms.Items, all, time.Now()))
	})
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "list the snapshots of every namespace")
	output.addTo(cmd)
	return cmd
}

// deepest is the indent, in levels, from which an only child stands right below its parent: a schedule makes long chains.
const deepest = 8

// tree draws snapshots.
type tree struct {
	*table

	children map[client.ObjectKey][]*api.VMSnapshot
	current  map[client.ObjectKey]bool
	now      time.Time
}

func snapshotTree(snapshots []api.VMSnapshot, vms []api.VirtualMachine, withNamespace bool, now time.Time) string {
	t := tree{table: newTable(withNamespace), children: map[client.ObjectKey][]*api.VMSnapshot{}, current: map[client.ObjectKey]bool{}, now: now}
	for _, vm := range vms {
		t.current[client.ObjectKey{Namespace: vm.Namespace, Name: vm.Status.CurrentSnapshot}] = true
	}
	slices.SortFunc(snapshots, func(a, b api.VMSnapshot) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Spec.VMRef.Name, b.Spec.VMRef.Name), takenAt(&a).Compare(takenAt(&b)), cmp.Compare(a.Name, b.Name))
	})
	var roots []*api.VMSnapshot
	for i := range snapshots {
		parent := cmp.Or(snapshots[i].Status.Parent, &api.SnapshotRef{})
		key := client.ObjectKey{Namespace: snapshots[i].Namespace, Name: parent.Name}
		if slices.ContainsFunc(snapshots, func(other api.VMSnapshot) bool { return client.ObjectKeyFromObject(&other) == key }) {
			t.children[key] = append(t.children[key], &snapshots[i])
		} else {
			roots = append(roots, &snapshots[i])
		}
	}
	t.add("NAMESPACE", "VM", "SNAPSHOT", "STATE", "CONSISTENCY", "SIZE", "AGE")
	for _, root := range roots {
		t.draw(root, "", "")
	}
	return t.String()
}

func takenAt(snapshot *api.VMSnapshot) time.Time {
	return cmp.Or(snapshot.Status.CreationTime, &snapshot.CreationTimestamp).Time
}

func (t tree) draw(snapshot *api.VMSnapshot, own, below string) {
	key, status := client.ObjectKeyFromObject(snapshot), &snapshot.Status
	name, state, size := own+snapshot.Name, string(cmp.Or(status.Phase, api.SnapshotPhasePending)), ""
	if t.current[key] {
		name += " *"
	}
	if memo.IsSchedule(snapshot) && status.Phase == api.SnapshotPhaseReady {
		state = "Schedule"
	}
	if status.Size != nil {
		size = inBytes(status.Size.Value())
	}
	t.add(snapshot.Namespace, snapshot.Spec.VMRef.Name, name, state, status.Consistency, size, duration.HumanDuration(t.now.Sub(takenAt(snapshot))))
	t.note(snapshot, status.Conditions)
	children := t.children[key]
	for i, child := range children {
		switch {
		case len(children) == 1 && utf8.RuneCountInString(below) >= 3*deepest:
			t.draw(child, below, below)
		case i == len(children)-1:
			t.draw(child, below+"└─ ", below+"   ")
		default:
			t.draw(child, below+"├─ ", below+"│  ")
		}
	}
}
