package controller_test

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/orphan"
	"github.com/drover-vm/drover/test/check"
)

func TestOrphansAreListedAndGoOnlyOneByOne(t *testing.T) {
	w := newWorld(t)
	claim, provider := w.diskClaim("data"), client.ObjectKeyFromObject(w.stock("p"))
	web, left := w.running("web"), w.running("left", claimedDisk)
	dropped := w.snapshot(web, "dropped", "")
	w.snapshot(web, "wanted", "")
	w.operator().Create("a stranger's")
	list := func(provider client.ObjectKey) (names []string, all []orphan.Orphan) {
		all = check.Must(w.manager.Orphans(w.ctx(), provider))(t)
		for _, o := range all {
			names = append(names, o.Kind+" "+o.Name)
		}
		return names, all
	}
	names, _ := list(provider)
	check.Equal(t, names, nil)

	backup := w.backUp(left)
	w.stop()
	for _, obj := range []client.Object{claim, left, dropped} {
		w.patch(obj, "metadata: {finalizers: null}")
		w.remove(obj)
	}
	w.start()
	// A tenant's Provider leads to the same hypervisor, and learns nothing of other namespaces.
	tenants := w.create(w.tenant, "Provider", "p", "type: libvirt")
	w.await(tenants, "Ready")
	names, _ = list(client.ObjectKeyFromObject(tenants))
	check.Equal(t, names, nil)
	names, all := list(provider)
	check.Equal(t, names, []string{"DiskClaim data", "VMSnapshot dropped", "VirtualMachine left"})
	remove := func(i int) error { return w.manager.RemoveOrphan(w.ctx(), provider, all[i].Key) }
	check.Is(t, remove(0), driver.ErrBusy, "left")

	// Its object has come back since the list was made.
	backup.SetResourceVersion("")
	w.add(backup)
	check.Is(t, remove(2), driver.ErrNotFound)
	w.await(backup, "Waiting")
	w.patch(backup, "spec: {deletionPolicy: Orphan}")
	w.remove(backup)
	w.awaitGone(backup)

	for _, i := range []int{2, 1, 0} {
		check.OK(t, remove(i))
	}
	check.Equal(t, len(w.operator().Leftovers()), 2)
	check.Equal(t, []string{w.saved(web)[0].GetObject(), w.real(web).Data}, []string{"wanted", "wanted"})
	check.Equal(t, len(w.saved(web)), 1)
}
