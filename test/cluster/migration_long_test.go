//go:build long

package cluster_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/sim/vcenter"
	"github.com/drover-vm/drover/test/testenv"
)

func TestLongDriversInPodsCopyDirectlyOrThroughAClaim(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	host.Sh(t, "mount -t tmpfs claims /mnt")
	s, other := newSite(t), check.Must(vcenter.Start())(t)
	t.Cleanup(other.Close)
	s.StartManager().AwaitLead(t)
	s.furnish("default", inAPod)
	s.create("vm-", 1)
	s.settle(1)
	s.apply("default", testenv.Object("Provider", "next", "type: vsphere, endpoint: '"+other.URL+"', insecureSkipVerify: true, credentialSecretRef: {name: login}, "+inAPod))
	vm := &api.VirtualMachine{}
	check.OK(t, s.API.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "vm-0"}, vm))
	s.v.Operator(t).Fill(vm.Status.ID, 0, 7, 1<<20, 5<<20)

	claims := func() []corev1.PersistentVolumeClaim {
		var list corev1.PersistentVolumeClaimList
		check.OK(t, s.API.List(t.Context(), &list))
		return list.Items
	}
	var seen []corev1.PersistentVolumeClaim
	move := func(from, to, provider, more string) api.VMMigrationStatus {
		s.apply("default", testenv.Object("VMMigration", to, fmt.Sprintf("source: {vmRef: {name: %s}, powerOffBeforeMigration: true}, target: {name: %s, providerRef: {name: %s}}, %s", from, to, provider, more)))
		m := &api.VMMigration{}
		s.until("the end of "+to, func() (bool, any) {
			check.OK(t, s.API.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: to}, m))
			seen = append(seen, claims()...)
			return testenv.HasEnded(m.Status), m.Status
		})
		check.That(t, m.Status.Phase == api.MigrationPhaseReady, "the status is %+v", m.Status)
		return m.Status
	}
	// The status names the target's task too briefly for a poll.
	changes := check.Must(s.API.Watch(t.Context(), &api.VMMigrationList{}))(t)
	out, task := move("vm-0", "there", "next", ""), ""
	for change := range changes.ResultChan() {
		status := change.Object.(*api.VMMigration).Status
		if task = status.TaskRef; task != "" || testenv.HasEnded(status) {
			break
		}
	}
	changes.Stop()
	check.Contains(t, out.Transport+" "+task, "from driver to driver task-")

	back := move("there", "back", "vc", "storage: {type: pvc, pvc: {storageClassName: shared, size: 3Gi, accessMode: ReadWriteOnce, mountPath: /mnt/stage}}")
	check.Equal(t, back.DiskInfo.TargetChecksum, out.DiskInfo.SourceChecksum)
	spec := seen[0].Spec
	check.Equal(t, []string{seen[0].Name, *spec.StorageClassName, spec.Resources.Requests.Storage().String(), string(spec.AccessModes[0])}, []string{back.StoragePVCName, "shared", "3Gi", "ReadWriteOnce"})
	check.That(t, len(claims()) == 0 && len(host.Files(t, "/mnt/stage")) > 0, "the claim is left, or was not used")

	// One of the user's own is only emptied.
	own := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "own"}, Spec: spec}
	check.OK(t, s.API.Create(t.Context(), own))
	check.Equal(t, move("back", "again", "next", "storage: {type: pvc, pvc: {name: own}}").StoragePVCName, "own")
	check.Equal(t, []int{len(claims()), len(host.Entries(t, "/mnt/migration-storage/own"))}, []int{1, 0})
}
