package orphan_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/orphan"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// objects are given as NAME=ID, or by name alone if they have not been given to a Provider.
func objects(all ...string) (list []metav1.PartialObjectMetadata) {
	for _, text := range all {
		name, id, given := strings.Cut(text, "=")
		obj := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name}}
		if given {
			obj.Annotations = map[string]string{api.AnnotationID: id, api.AnnotationProvider: "a/p"}
		}
		list = append(list, obj)
	}
	return list
}

func TestOnlyWhatNoObjectCanWantIsAnOrphan(t *testing.T) {
	mark := func(name string) *driverv1.Owner { return &driverv1.Owner{Id: "1", Namespace: "a", Name: name} }
	vm := func(name string, snapshots ...string) *driverv1.State {
		state := &driverv1.State{Owner: mark(name), Power: driverv1.Power_POWER_OFF}
		for _, object := range snapshots {
			state.Snapshots = append(state.Snapshots, &driverv1.Snapshot{Id: "s-" + object, Object: object})
		}
		return state
	}
	have := orphan.Objects{
		VMs: objects("owned=1", "replaced=2", "from-git", "half=1"), Snapshots: objects("kept=1", "taken=s-taken", "retaken=s-other"), Claims: objects("data=1", "other=2", "from-git"),
		Clones: objects("c"), Migrations: objects("m"),
	}
	have.VMs[3].Annotations[memo.Cloning] = "a/c"
	elsewhere := &driverv1.State{Owner: &driverv1.Owner{Id: "1", Namespace: "b", Name: "owned"}, Power: driverv1.Power_POWER_ON}
	var got []string
	keys := map[string]bool{}
	for _, o := range orphan.Find([]*driverv1.State{
		vm("owned", "", "taken", "retaken", "left", "clone-c", "migration-m", "rehearsal-m", "migration-gone"), vm("replaced"), vm("from-git", "unclaimed"), vm("half", "copied"),
		vm("gone", "with-it"), vm("snapshot/kept"), vm("snapshot/dropped"), elsewhere,
	}, []*driverv1.Owner{mark("claim/data"), mark("claim/other"), mark("claim/from-git"), mark("claim/lost"), {Id: "2"}, {Id: "3"}}, have) {
		got, keys[o.Key] = append(got, fmt.Sprint(o.Kind, " ", o.Namespace, "/", o.Name, " ", o.ID, " ", o.Of, map[bool]string{true: "runs"}[o.Running])), true
	}
	check.Equal(t, got, []string{
		"DiskClaim / 3 ", "VMSnapshot a/dropped 1 ", "VirtualMachine a/gone 1 ", "VMSnapshot a/left s-left owned", "DiskClaim a/lost 1 ", "VMSnapshot a/migration-gone s-migration-gone owned",
		"DiskClaim a/other 1 ", "VirtualMachine a/replaced 1 ", "VMSnapshot a/retaken s-retaken owned", "VirtualMachine b/owned 1 runs",
	})
	check.Equal(t, len(keys), len(got))
}
