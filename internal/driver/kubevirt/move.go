package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kv "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Move implements driver.Live. A VM that is off is on no node.
func (d *Driver) Move(ctx context.Context, request *driverv1.MoveRequest) (*driverv1.MoveResponse, error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	v, err := d.find(request.GetOwner())
	if err != nil || !v.runs() || v.instance.Status.NodeName == request.GetHost() {
		return &driverv1.MoveResponse{}, err
	}
	var nodes corev1.NodeList
	if err := d.list(ctx, &nodes, client.MatchingFields{"metadata.name": request.GetHost()}); err != nil || len(nodes.Items) == 0 {
		return nil, cmp.Or(err, driver.Errorf(driver.ErrInvalid, "the cluster has no node %.200q", request.GetHost()))
	}
	migration := &kv.VirtualMachineInstanceMigration{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("drover-%.16s", driver.Derive(v.owner, "move/"+request.GetHost())), OwnerReferences: v.asOwner()},
		Spec:       kv.VirtualMachineInstanceMigrationSpec{VMIName: v.Name, AddedNodeSelector: map[string]string{corev1.LabelHostname: nodes.Items[0].Labels[corev1.LabelHostname]}},
	}
	if err := d.create(ctx, migration); err != nil && !errors.Is(err, errStale) {
		return nil, err
	}
	// Deleting one that is under way calls it off.
	defer d.discard(ctx, migration)
	if err := d.poll(ctx, migration, migration.IsFinal); err != nil {
		return nil, err
	} else if migration.Status.Phase != kv.MigrationSucceeded {
		return nil, fmt.Errorf("KubeVirt could not move the VM, which runs on where it was: %.500s", cmp.Or(migration.Status.MigrationState, &kv.VirtualMachineInstanceMigrationState{}).FailureReason)
	}
	_, err = d.until(ctx, v, "KubeVirt is moving it", func(now *vm) bool { return !now.runs() || now.instance.Status.NodeName != v.instance.Status.NodeName })
	return &driverv1.MoveResponse{}, err
}
