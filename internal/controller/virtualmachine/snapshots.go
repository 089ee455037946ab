package virtualmachine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// revert takes the VM back once for each new request. The driver remembers the last that it has carried out, which
// covers a crash before the note on the object; the note covers all that came before.
func (p *pass) revert(ctx context.Context) error {
	asked := memo.RevertsAsked(p.vm)
	done, noted := memo.RevertsDone(p.vm)
	if !noted && p.state.GetLastRevert() != "" {
		// The note is lost, and a guess must not cost data.
		done = asked
	}
	name, then := done.Next(asked)
	if name != "" {
		if err := p.revertTo(ctx, name, then.Token(p.owner)); err != nil {
			return fmt.Errorf("the revert to %s: %w", name, err)
		}
		p.reverted = true
		p.note("Reverted", "Reverted to the snapshot %s", name)
	}
	return status.EditMetadata(ctx, p.client, p.vm, func() { memo.NoteReverts(p.vm, then, p.state) })
}

func (p *pass) revertTo(ctx context.Context, name, token string) error {
	snapshots, err := driver.Service[driver.Snapshots](p.host.driver)
	if err != nil || p.state.GetLastRevert() == token {
		return err
	}
	object := &api.VMSnapshot{}
	if err := p.resolver.Get(ctx, "VMSnapshot", client.ObjectKey{Namespace: p.vm.Namespace, Name: name}, object); err != nil {
		return err
	}
	if object.Spec.VMRef.Name != p.vm.Name {
		return status.Stalled(api.ReasonInvalid, "it is a snapshot of the VM %s; to get its data, clone it", object.Spec.VMRef.Name)
	}
	tie, err := refs.Taken(object)
	if err != nil {
		return err
	}
	if !proto.Equal(tie.VM, p.owner) || tie.Among(p.state, object) == nil {
		return status.Stalled(api.ReasonInvalid, "it is a snapshot of an earlier VM with this name; to get its data, clone it")
	}
	state, err := snapshots.Revert(ctx, p.owner, &driverv1.RevertSpec{Snapshot: tie.ID, Request: token, Resume: p.wantsOn()})
	if err == nil {
		p.state = state
	}
	return err
}

// hookSnapshot has a name that depends on the power-on, so a hook that runs again takes no second snapshot.
func (p *pass) hookSnapshot(kind string, action *api.SnapshotAction) *api.VMSnapshot {
	object := &api.VMSnapshot{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.vm.Namespace, Name: memo.Name(p.vm.Name, action.Name, driver.Derive(p.owner, kind+p.state.GetBootId())[:8])},
		Spec: api.VMSnapshotSpec{
			VMRef:          api.LocalObjectReference{Name: p.vm.Name},
			SnapshotConfig: &api.SnapshotConfig{IncludeMemory: action.IncludeMemory, Description: action.Description},
		},
	}
	if !p.vm.DeletionTimestamp.IsZero() {
		// Otherwise it would go at once.
		object.Spec.RetentionPolicy = &api.SnapshotRetentionPolicy{DeleteOnVMDelete: new(false)}
	}
	return object
}

// takeSnapshot runs beside the workers, and returns once the snapshot is whole. It may be a VM's last, so only a refusal
// or the end of the hook's time makes it give up.
func (r *reconciler) takeSnapshot(ctx context.Context, wanted *api.VMSnapshot) error {
	var pending error
	err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		object := wanted.DeepCopy()
		if pending = r.client.Get(ctx, client.ObjectKeyFromObject(object), object); apierrors.IsNotFound(pending) {
			pending = r.client.Create(ctx, object)
			return apierrors.IsInvalid(pending) || apierrors.IsForbidden(pending), nil
		} else if pending != nil {
			return false, nil
		}
		_, pending = refs.Taken(object)
		return pending == nil || status.Of(pending).Stalled, nil
	})
	return errors.Join(err, pending)
}

// spareSnapshots holds a VM's deletion while a clone is being made of it, or a snapshot that is to outlive it has not
// been put aside.
func (p *pass) spareSnapshots(ctx context.Context) error {
	key := client.ObjectKeyFromObject(p.vm)
	if err := refs.NotBeingCloned(ctx, p.client, p.vm); err != nil {
		return err
	}
	objects, err := refs.SnapshotsOf(ctx, p.client, key)
	for i := range objects {
		object := &objects[i]
		tie := memo.TieOf(object)
		switch {
		case !memo.OutlivesVM(object, objects), !object.DeletionTimestamp.IsZero(), object.Status.Phase == api.SnapshotPhaseFailed:
		case tie == nil && memo.IsSchedule(object) && object.Status.SnapshotID == "":
		case tie == nil || tie.Kept == nil && proto.Equal(tie.VM, p.owner):
			return cmp.Or(status.Accepted("VMSnapshot", object),
				error(status.Waiting("waiting until the VMSnapshot %s, which is to outlive the VM, has been put aside; its status says how that stands", object.Name)))
		}
	}
	return err
}

func (p *pass) reportSnapshots(next *api.VirtualMachineStatus) {
	done, _ := memo.RevertsDone(p.vm)
	next.Snapshots, next.CurrentSnapshot, next.LastRevertRequest = nil, "", done.Request
	for _, s := range p.state.GetSnapshots() {
		info := api.VMSnapshotInfo{
			ID: s.GetNativeId(), Name: cmp.Or(s.GetObject(), s.GetName()), Description: s.GetDescription(), SizeBytes: int64(s.GetSizeBytes()),
			CreationTime: *status.Time(s.GetTaken().AsTime()), HasMemory: s.GetConsistency() == driverv1.Consistency_CONSISTENCY_MEMORY,
		}
		if next.Snapshots = append(next.Snapshots, info); s.GetId() == p.state.GetCurrentSnapshot() {
			next.CurrentSnapshot = info.Name
		}
	}
}
