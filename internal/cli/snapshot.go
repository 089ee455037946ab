package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/memo"
)

func (a *app) snapshotCommand() *cobra.Command {
	return group("snapshot", "Take, list, restore and delete snapshots",
		a.createSnapshotCommand(), a.listSnapshotsCommand(), a.restoreCommand(), a.deleteSnapshotCommand())
}

var consistencyLevels = map[string]string{"crash": "CrashConsistent", "filesystem": "FilesystemConsistent", "application": "ApplicationConsistent"}

func (a *app) createSnapshotCommand() *cobra.Command {
	var (
		e      editing
		config api.SnapshotConfig
		level  string
	)
	cmd := &cobra.Command{
		Use: "create VM [NAME]", Short: "Take a snapshot of a VM, running or not", Args: names(1, 2),
		Example: "  drover snapshot create web before-upgrade\n  drover snapshot create web --memory",
	}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		name := memo.Name(args[0], time.Now().UTC().Format("20060102-150405"))
		if len(args) > 1 {
			name = args[1]
		}
		if config.ConsistencyLevel = consistencyLevels[strings.ToLower(level)]; config.ConsistencyLevel == "" {
			return errors.New("--consistency is crash, filesystem or application")
		}
		_, err := s.getAccepted(ctx, args[0])
		if err = cmp.Or(err, checkName("snapshot", name)); err != nil {
			return err
		}
		return s.takeSnapshot(ctx, e, &api.VMSnapshot{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name},
			Spec:       api.VMSnapshotSpec{VMRef: api.LocalObjectReference{Name: args[0]}, SnapshotConfig: &config},
		})
	})
	cmd.Flags().BoolVar(&config.IncludeMemory, "memory", false, "save the guest's memory too, so that it runs on from here when restored")
	cmd.Flags().StringVar(&level, "consistency", "filesystem", "crash never freezes the guest, filesystem tries to, and application fails if it cannot")
	cmd.Flags().StringVar(&config.Description, "description", "", "a note to keep with it")
	e.patience.addTo(cmd)
	e.output.addTo(cmd)
	return cmd
}

func (s *session) takeSnapshot(ctx context.Context, e editing, snapshot *api.VMSnapshot) error {
	if err := s.client.Create(ctx, snapshot); apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("there already is a snapshot %s in the namespace %s; choose another name", snapshot.Name, s.namespace)
	} else if err != nil {
		return err
	}
	if e.patience.noWait {
		return e.output.print(s.out, presentable(snapshot), snapshot.Name+": the request is stored\n")
	}
	waiting, cancel := e.patience.within(ctx)
	defer cancel()
	snapshot, err := track(waiting, s, snapshot.Name, snapshot, &api.VMSnapshotList{}, func(snapshot *api.VMSnapshot, m *meter) (bool, error) {
		if p := snapshot.Status.Progress; p != nil {
			m.show("saving", &api.ImageImportProgress{TotalBytes: p.TotalBytes, TransferredBytes: p.CompletedBytes, Percentage: p.Percentage, ETA: p.ETA})
		}
		return meta.IsStatusConditionTrue(snapshot.Status.Conditions, api.ConditionReady), obstacle(snapshot, snapshot.Status.Conditions)
	})
	if err != nil && meta.IsStatusConditionTrue(snapshot.Status.Conditions, api.ConditionStalled) {
		// Nothing was saved, so the name is free again.
		return errors.Join(err, s.removeSnapshot(waiting, snapshot))
	} else if err != nil {
		return err
	}
	s.tellOfHints(snapshot.Name, snapshot.Status.Conditions)
	return e.output.print(s.out, presentable(snapshot), fmt.Sprintf("%s is taken (%s)\n", snapshot.Name, snapshot.Status.Consistency))
}

// snapshotOf returns one of a VM's, which itself may be gone.
func (s *session) snapshotOf(ctx context.Context, vm, name string) (*api.VMSnapshot, error) {
	snapshot := &api.VMSnapshot{}
	switch err := s.client.Get(ctx, s.key(name), snapshot); {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("there is no snapshot %s in the namespace %s; see: drover snapshot list %s", name, s.namespace, vm)
	case err == nil && snapshot.Spec.VMRef.Name != vm:
		return nil, fmt.Errorf("%s is a snapshot of %s, and not of %s", name, snapshot.Spec.VMRef.Name, vm)
	default:
		return snapshot, err
	}
}

func (s *session) usableSnapshot(ctx context.Context, vm, name string) error {
	snapshot, err := s.snapshotOf(ctx, vm, name)
	if err == nil && (snapshot.Status.SnapshotID == "" || !meta.IsStatusConditionTrue(snapshot.Status.Conditions, api.ConditionReady)) {
		return fmt.Errorf("%s is no snapshot that can be used now: %s; see: drover snapshot list %s", name, cmp.Or(snapshot.Status.Message, "it has not been taken yet"), vm)
	}
	return err
}

func (a *app) restoreCommand() *cobra.Command {
	var e editing
	cmd := &cobra.Command{Use: "restore VM SNAPSHOT", Short: "Take a VM back to a snapshot; what it has written since is lost", Args: names(2, 2)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		vm, vmErr := s.getAccepted(ctx, args[0])
		err := s.usableSnapshot(ctx, args[0], args[1])
		if err = cmp.Or(vmErr, err); err != nil {
			return err
		}
		return s.restore(ctx, e, vm, args[1])
	})
	e.patience.addTo(cmd)
	e.output.addTo(cmd)
	return cmd
}

func (s *session) restore(ctx context.Context, e editing, vm *api.VirtualMachine, snapshot string) error {
	// The spec stays as its manifest has it: applying that again must not look like a new request.
	request, before := snapshot+"/"+uuid.NewString(), vm.Status.Message
	var done, refused bool
	err := s.editAll(ctx, e, []*api.VirtualMachine{vm}, func(vm *api.VirtualMachine) goal {
		memo.Set(vm, api.AnnotationRevert, request)
		return func(vm *api.VirtualMachine) (bool, error) {
			if done = vm.Status.LastRevertRequest == request; done {
				return isReady(vm)
			} else if vm.Status.Message == before && !hasReason(vm, api.ReasonUnavailable, api.ReasonUnauthorized, api.ReasonConflict) {
				return false, nil
			}
			refused = trouble(vm) != nil
			return false, trouble(vm)
		}
	})
	if err == nil || done {
		return err
	}
	// A request that was left there would be carried out whenever it could be, however much later.
	withdraw := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: null}}}`, api.AnnotationRevert)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if failure := client.IgnoreNotFound(s.client.Patch(ctx, vm, client.RawPatch(types.MergePatchType, withdraw))); failure != nil {
		return fmt.Errorf("%w; the request may still stand, until the annotation %s is removed: %w", err, api.AnnotationRevert, failure)
	} else if !refused {
		return fmt.Errorf("%w; the request is withdrawn, but a restore that has begun goes on", err)
	}
	return err
}

func (a *app) deleteSnapshotCommand() *cobra.Command {
	var p patience
	cmd := &cobra.Command{Use: "delete VM SNAPSHOT...", Short: "Delete snapshots; the VM, its other snapshots and its clones keep their data", Args: names(2, -1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		var snapshots []*api.VMSnapshot
		for _, name := range args[1:] {
			snapshot, err := s.snapshotOf(ctx, args[0], name)
			if err != nil {
				return err
			}
			snapshots = append(snapshots, snapshot)
		}
		for _, snapshot := range snapshots {
			if err := s.client.Delete(ctx, snapshot, client.Preconditions{UID: &snapshot.UID}); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
		waiting, cancel := p.within(ctx)
		defer cancel()
		var errs []error
		for _, snapshot := range snapshots {
			if p.noWait {
				fmt.Fprintln(s.out, snapshot.Name, "is being deleted")
			} else if err := s.awaitSnapshotsEnd(waiting, snapshot); err != nil {
				errs = append(errs, err)
			} else {
				fmt.Fprintln(s.out, snapshot.Name, "is deleted")
			}
		}
		return errors.Join(errs...)
	})
	p.addTo(cmd)
	return cmd
}

func (s *session) removeSnapshot(ctx context.Context, snapshot *api.VMSnapshot) error {
	if err := s.client.Delete(ctx, snapshot, client.Preconditions{ResourceVersion: &snapshot.ResourceVersion}); err != nil {
		return fmt.Errorf("the object %s was not removed: %w", snapshot.Name, err)
	}
	return s.awaitSnapshotsEnd(ctx, snapshot)
}

func (s *session) awaitSnapshotsEnd(ctx context.Context, snapshot *api.VMSnapshot) error {
	_, err := track(ctx, s, snapshot.Name, snapshot, &api.VMSnapshotList{}, func(snapshot *api.VMSnapshot, m *meter) (bool, error) {
		if snapshot.Status.Phase != api.SnapshotPhaseDeleting {
			return false, nil
		} else if err := obstacle(snapshot, snapshot.Status.Conditions); err != nil {
			return false, err
		}
		m.show(snapshot.Status.Message, nil)
		return false, nil
	})
	if errors.Is(err, errGone) {
		return nil
	}
	return err
}
