package vsphere_test

import (
	"testing"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/vcenter"
)

func TestPlacement(t *testing.T) {
	var folder, pool, pod types.ManagedObjectReference
	r := newRig(t, func(r *rig) {
		_, top, resources := r.v.TemplateLocation()
		for _, name := range []string{"a", "b"} {
			parent := check.Must(object.NewFolder(r.v.Client.Client, top).CreateFolder(t.Context(), name))(t)
			folder = check.Must(parent.CreateFolder(t.Context(), "web"))(t).Reference()
		}
		pool = check.Must(object.NewResourcePool(r.v.Client.Client, resources).Create(t.Context(), "gold", types.DefaultResourceConfigSpec()))(t).Reference()
		check.OK(t, r.v.AddDatastore("small"))
		check.OK(t, r.v.AddDatastore("large"))
		var members []types.ManagedObjectReference
		for name, free := range map[string]int64{"small": 1 << 30, "large": 1 << 40} {
			check.OK(t, vcenter.Edit(r.v, name, func(d *simulator.Datastore) {
				members, pod, d.Summary.FreeSpace = append(members, d.Self), *d.Parent, free
			}))
		}
		cluster := check.Must(object.NewFolder(r.v.Client.Client, pod).CreateStoragePod(t.Context(), "pod"))(t)
		check.OK(t, check.Must(cluster.MoveInto(t.Context(), members))(t).Wait(t.Context()))
		r.config.Defaults = driver.Defaults{Datacenter: vcenter.Datacenter, ResourcePool: "gold"}
	})
	m := r.machine("vm")
	r.refuses(m, "placement.datastore", "more than one datastore", `"large", "small"`, "defaults.datastore")
	for field, c := range map[string]struct {
		placement *driverv1.Placement
		lists     string
	}{
		"cluster": {&driverv1.Placement{Cluster: "x"}, vcenter.Cluster}, "host": {&driverv1.Placement{Host: "x"}, vcenter.Hosts[1]},
		"resource_pool": {&driverv1.Placement{ResourcePool: "x"}, "gold"}, "folder": {&driverv1.Placement{Folder: "web"}, `"/dc/vm/a/web", "/dc/vm/b/web"`},
		"datastore": {&driverv1.Placement{Datastore: "x"}, "small"}, "storage_pod": {&driverv1.Placement{StoragePod: "x"}, `"pod"`},
	} {
		m.Placement = c.placement
		r.refuses(m, "placement."+field, c.lists)
	}

	m.Placement = &driverv1.Placement{Folder: "b/web", StoragePod: "pod"}
	id := r.apply(m, create).GetId()
	at := r.lastClone().Location
	check.That(t, *at.Folder == folder && *at.Pool == pool && at.Host == nil, "the VM went to %+v", at)
	check.Contains(t, r.operator.Config(id).Files.VmPathName, "[large] ")
	check.Equal(t, last[types.RecommendDatastores](r, "RecommendDatastores").StorageSpec.CloneName, "vm.home")

	// Without DRS a host must be named, and one in maintenance will not do.
	check.OK(t, vcenter.Edit(r.v, vcenter.Cluster, func(c *simulator.ClusterComputeResource) { c.Configuration.DrsConfig.Enabled = new(false) }))
	check.OK(t, vcenter.Edit(r.v, vcenter.Hosts[0], func(h *simulator.HostSystem) { h.Runtime.InMaintenanceMode = true }))
	r.catchUp()
	m = r.machine("second")
	m.Placement = &driverv1.Placement{Datastore: "small"}
	check.Equal(t, r.apply(m, create).GetDetails()["host"], vcenter.Hosts[1])
	check.That(t, r.lastClone().Location.Host != nil, "the clone names no host")
}

func TestARefusedVMIsLookedAtAgainWhenTheInventoryChanges(t *testing.T) {
	r := newRig(t)
	m, await := r.machine("vm"), r.events()
	m.Placement = &driverv1.Placement{Datastore: "later"}
	r.refuses(m, "placement.datastore", `no datastore "later"`, `there are "datastore"`)
	check.OK(t, r.v.AddDatastore("later"))
	await("the nudge", func(e *driverv1.Event) bool { return e.GetGone().GetId() == m.GetOwner().GetId() })
	r.catchUp()
	check.Contains(t, r.operator.Config(r.apply(m, create).GetId()).Files.VmPathName, "[later] ")
}
