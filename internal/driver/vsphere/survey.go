package vsphere

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/vmware/govmomi/property"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/blueprint"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// surveyed is what a migration must know, and the watch leaves out as it changes too often.
var surveyed = []string{"config.changeTrackingEnabled", "config.guestId", "layoutEx", "guest.ipStack"}

// Survey implements driver.Disks.
func (d *Driver) Survey(ctx context.Context, owner *driverv1.Owner, snapshot string) (*driverv1.Portrait, error) {
	l, at, err := d.momentOf(ctx, owner, snapshot)
	if err != nil {
		return nil, err
	}
	var more mo.VirtualMachine
	if err := property.DefaultCollector(l.Client.Client).RetrieveOne(ctx, at.now.Ref, surveyed, &more); err != nil {
		return nil, failed("read the VM", err)
	}
	var disks []*types.VirtualDisk
	p, _ := driver.Portray(at.then.Record.Applied, blueprint.Volumes(at.then), func(volume *driverv1.Volume, _ *driverv1.SourceDisk) error {
		disks = append(disks, at.disk(volume))
		return nil
	})
	for name, mac := range at.then.Record.NICs {
		p.Macs[name] = mac
	}
	p.Platform, p.NoSnapshots = platformToBoot(at.then), blueprint.WhyNoSnapshot(at.now)
	d.portray(p, at.now, disks, more)
	return p, nil
}

// portray completes p, which has an entry for each of these disks.
func (d *Driver) portray(p *driverv1.Portrait, vm *inventory.VM, disks []*types.VirtualDisk, more mo.VirtualMachine) {
	config, layout := cmp.Or(more.Config, &types.VirtualMachineConfigInfo{}), cmp.Or(more.LayoutEx, &types.VirtualMachineFileLayoutEx{})
	c := driver.NewChecker()
	for i, disk := range disks {
		found := p.GetDisks()[i]
		found.Id, found.Format, found.SizeBytes, found.Serial = blueprint.File(disk), "vmdk", blueprint.Size(disk), ""
		found.DataBytes = min(taken(layout, disk.Key), found.GetSizeBytes())
		_, mapped := disk.Backing.(*types.VirtualDiskRawDiskMappingVer1BackingInfo)
		flat, _ := disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo)
		c.RefuseIf(mapped, "RawDeviceMapping", "a disk is a raw device mapping; make it a VMDK with Storage vMotion")
		c.RefuseIf(flat != nil && flat.KeyId != nil && d.nbdkit() == nil, "EncryptedDisk", "a disk is encrypted, and vCenter exports no such disk; decrypt it, or %s", installVDDK)
		c.RefuseIf(blueprint.Shared(vm, disk), "SharedDisk", "other VMs may write to one of its disks; take that out, and move it by other means")
	}
	p.Virtio, p.Windows = false, p.GetWindows() || vm.Windows || strings.HasPrefix(config.GuestId, "win")
	if p.Transport, p.Blockers = "VDDK", c.GetRefusals(); d.nbdkit() == nil {
		p.Transport, p.NoChanges = "NFC", "NFC reads only whole disks; "+installVDDK
	} else if !*cmp.Or(config.ChangeTrackingEnabled, new(false)) {
		p.NoChanges = "changed block tracking is off; turn it on in vCenter while the VM has no snapshot"
	}
}

// taken is the space of all files of a disk's chain.
func taken(layout *types.VirtualMachineFileLayoutEx, key int32) (bytes uint64) {
	for _, disk := range layout.Disk {
		for _, unit := range disk.Chain {
			for _, file := range layout.File {
				if disk.Key == key && slices.Contains(unit.FileKey, file.Key) {
					bytes += uint64(file.Size)
				}
			}
		}
	}
	return bytes
}

// surveyAll adds what a plan needs to VMs that were found, with one request for them all.
func (d *Driver) surveyAll(ctx context.Context, l *link, found map[inventory.Ref]*driverv1.Found) error {
	var all []mo.VirtualMachine
	if len(found) == 0 {
		return nil
	} else if err := property.DefaultCollector(l.Client.Client).Retrieve(ctx, slices.Collect(maps.Keys(found)), surveyed, &all); err != nil {
		return failed("read the VMs", err)
	}
	site := l.Site()
	for _, more := range all {
		f, vm := found[inventory.Plain(more.Self)], l.VM(more.Self.Value)
		if f == nil || vm == nil || f.GetObstacle() != "" {
			continue
		}
		disks := blueprint.Disks(vm.Devices)
		f.Portrait, f.Snapshots = &driverv1.Portrait{Platform: blueprint.PlatformOf(vm), NoSnapshots: blueprint.WhyNoSnapshot(vm)}, uint32(len(vm.Snapshots))
		for _, disk := range disks {
			f.Portrait.Disks = append(f.Portrait.Disks, &driverv1.SourceDisk{})
			if store := site.DatastoreOf(blueprint.File(disk), vm.Host); store != nil && !slices.Contains(f.GetDatastores(), store.Label) {
				f.Datastores = append(f.Datastores, store.Label)
			}
		}
		d.portray(f.GetPortrait(), vm, disks, more)
		f.Placement, f.Nics = &driverv1.Placement{Host: site.Label(vm.Host)}, asItIs(site, vm).GetNics()
		for i, card := range cardsOf(vm) {
			if nic := f.GetNics()[i]; nic.GetNetwork() != nil {
				nic.Network.Vlan = vlanOf(site, vm, card)
			}
			f.Nics[i].Ip = staticIP(vm, f.GetNics()[i].GetMac(), cmp.Or(more.Guest, &types.GuestInfo{}).IpStack)
		}
	}
	return nil
}

// vlanOf is zero for none, and for a trunk.
func vlanOf(site inventory.Site, vm *inventory.VM, card types.BaseVirtualEthernetCard) uint32 {
	network := blueprint.NetworkOf(site, card)
	if network.Group != nil {
		if setting, _ := network.Group.DefaultPortConfig.(*types.VMwareDVSPortSetting); setting != nil {
			if vlan, single := setting.Vlan.(*types.VmwareDistributedVirtualSwitchVlanIdSpec); single {
				return uint32(vlan.VlanId)
			}
		}
	} else if host := site[vm.Host]; host != nil {
		const trunk = 4095
		if i := slices.IndexFunc(host.PortGroups, func(g types.HostPortGroup) bool { return g.Spec.Name == network.Name }); i >= 0 {
			return uint32(host.PortGroups[i].Spec.VlanId) % trunk
		}
	}
	return 0
}

// staticIP is what VMware Tools says of a NIC, or nil. Only Windows tells where an address has come from; Linux keeps
// its own settings, and needs an address only for the NIC to be recognised.
func staticIP(vm *inventory.VM, mac string, stacks []types.GuestStackInfo) *driverv1.IpConfig {
	ip := &driverv1.IpConfig{}
	at := slices.IndexFunc(vm.Net, func(nic types.GuestNicInfo) bool {
		return strings.EqualFold(nic.MacAddress, mac) && nic.IpConfig != nil
	})
	if at < 0 {
		return nil
	}
	for _, given := range vm.Net[at].IpConfig.IpAddress {
		address, err := netip.ParsePrefix(fmt.Sprint(given.IpAddress, "/", given.PrefixLength))
		if err == nil && address.Addr().IsGlobalUnicast() && (given.Origin == "manual" || given.Origin == "" && !vm.Windows) {
			ip.Addresses = append(ip.Addresses, address.String())
		}
	}
	for _, stack := range stacks {
		for _, route := range cmp.Or(stack.IpRouteConfig, &types.NetIpRouteConfigInfo{}).IpRoute {
			if gateway, err := netip.ParseAddr(route.Gateway.IpAddress); err == nil && route.PrefixLength == 0 && route.Gateway.Device == fmt.Sprint(at) {
				ip.Routes = append(ip.Routes, &driverv1.Route{Gateway: gateway.String()})
			}
		}
	}
	if ip.DnsServers = cmp.Or(vm.Net[at].DnsConfig, &types.NetDnsConfigInfo{}).IpAddress; len(ip.GetAddresses()) == 0 {
		return nil
	}
	return ip
}
