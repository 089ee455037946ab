package blueprint

import (
	"cmp"
	"slices"

	"github.com/google/uuid"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Whereabouts is State.placement.
func Whereabouts(site inventory.Site, vm *inventory.VM, own Own) *driverv1.Placement {
	at := &driverv1.Placement{Cluster: site.ClusterOf(vm.Host), Host: site.Label(vm.Host), ResourcePool: site.Label(vm.Pool), Folder: site.Label(vm.Parent)}
	file := vm.File
	if boot := own.Disks[vm.Record.Applied.GetDisks()[0].GetId()]; boot != nil {
		file = File(boot)
	}
	if datastore := site.DatastoreOf(file, vm.Host); datastore != nil {
		at.Datastore, at.StoragePod = datastore.Label, site.PodOf(datastore)
	}
	return at
}

// Defaults is Info.defaults. A default that means several things, or none, stays as the Provider gives it.
func Defaults(site inventory.Site, usual driver.Defaults) *driverv1.Placement {
	sole := func(kind, name string, within inventory.Ref) *entity {
		found := answering(site, name, site.All(kind, func(e *entity) bool {
			return site.In(usual.Datacenter, e.Ref) && (within.Value == "" || site.Within(e.Ref, within))
		}))
		if len(found) == 1 {
			return found[0]
		}
		return &entity{Label: name}
	}
	at, compute := &driverv1.Placement{Cluster: usual.Cluster, Folder: usual.Folder}, sole(inventory.Compute, usual.Cluster, inventory.Ref{})
	if usual.ResourcePool != "" {
		pool := sole(inventory.Pool, usual.ResourcePool, compute.Ref)
		at.ResourcePool, compute = pool.Label, cmp.Or(site.Above(pool.Ref, inventory.Compute), compute)
	}
	if site[compute.Ref] != nil {
		at.Cluster, at.ResourcePool = site.ClusterOf(compute.Ref), cmp.Or(at.GetResourcePool(), site.Label(compute.Root))
	}
	datacenter := site.Above(compute.Ref, inventory.Datacenter)
	if datacenter == nil {
		datacenter = sole(inventory.Datacenter, "", inventory.Ref{})
	}
	if at.Folder = site.Label(datacenter.Root); usual.Folder != "" {
		at.Folder = sole(inventory.Folder, usual.Folder, datacenter.Root).Label
	}
	if usual.Datastore == "" && usual.StoragePod != "" {
		at.StoragePod = sole(inventory.Pod, usual.StoragePod, datacenter.Ref).Label
	} else {
		at.Datastore = sole(inventory.Datastore, usual.Datastore, datacenter.Ref).Label
	}
	return at
}

// Host is what the inventory says of one in Info. pools are the Labels of those that it serves.
func Host(site inventory.Site, e *entity, pools []string) *driverv1.Host {
	host := &driverv1.Host{Name: e.Label, Cluster: site.ClusterOf(e.Ref), ResourcePools: pools, Features: e.Features()}
	switch {
	case e.Away:
		host.Closed = "it is not connected to vCenter"
	case e.Resting:
		host.Closed = "it is in maintenance"
	}
	for _, ref := range slices.Concat(e.Datastores, e.Networks) {
		switch reached := site[ref]; {
		case reached == nil, isUplink(reached):
		case reached.Kind() == inventory.Datastore:
			host.Datastores = append(host.Datastores, reached.Label)
		default:
			host.Networks = append(host.Networks, reached.Label)
		}
	}
	slices.Sort(host.GetDatastores())
	slices.Sort(host.GetNetworks())
	host.Networks = slices.Compact(host.GetNetworks())
	return host
}

// Datastore is what the inventory says of one in Info.
func Datastore(site inventory.Site, e *entity) *driverv1.Datastore {
	datastore := &driverv1.Datastore{Name: e.Label, StoragePod: site.PodOf(e)}
	switch {
	case e.Away:
		datastore.Closed = "it is not accessible"
	case e.Resting:
		datastore.Closed = "it is in maintenance"
	}
	return datastore
}

// AsGuestSees turns a VM's UUID into the one in its SMBIOS, and back. From vmx-13 on, the first three groups are reversed there.
func AsGuestSees(text, hardware string) string {
	id, err := uuid.Parse(text)
	if err != nil || hardwareNumber(hardware) < 13 {
		return text
	}
	for _, group := range [][]byte{id[:4], id[4:6], id[6:8]} {
		slices.Reverse(group)
	}
	return id.String()
}
