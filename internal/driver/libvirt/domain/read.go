package domain

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/wiring"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Parse reads a definition. Its Devices are never nil.
func Parse(text string) (*libvirtxml.Domain, error) {
	def := &libvirtxml.Domain{}
	err := def.Unmarshal(text)
	def.Devices = cmp.Or(def.Devices, &libvirtxml.DomainDeviceList{})
	return def, err
}

// Lossless fails if writing the definition back would lose any of it, as with a libvirt that is newer than Drover.
func Lossless(text string) error {
	def, err := Parse(text)
	if err != nil {
		return err
	}
	again, err := def.Marshal()
	if err != nil {
		return err
	}
	has, kept := settingsOf(text), settingsOf(again)
	for _, setting := range slices.Sorted(maps.Keys(has)) {
		if kept[setting] < has[setting] {
			return driver.Errorf(driver.ErrUnsupported, "the domain has %s, which this Drover does not know and would lose; upgrade it, or make the change in libvirt", setting)
		}
	}
	return nil
}

// settingsOf counts elements and attributes by their paths. An attribute that is zero is the same as none.
func settingsOf(text string) map[string]int {
	counts, at := map[string]int{}, ""
	for decoder := xml.NewDecoder(strings.NewReader(text)); ; {
		switch token, _ := decoder.Token(); token := token.(type) {
		case nil:
			return counts
		case xml.EndElement:
			at = at[:strings.LastIndex(at, "/")]
		case xml.StartElement:
			at += "/" + token.Name.Local
			counts[at]++
			for _, a := range token.Attr {
				if a.Name.Space != "xmlns" && a.Name.Local != "xmlns" && a.Value != "" && a.Value != "0" {
					counts[at+"/@"+a.Name.Local]++
				}
			}
		}
	}
}

const volumePrefix = "volume:"

func volumeKey(pool, name string) string { return volumePrefix + pool + "/" + name }

// SourceOf names where a disk's data is; empty for a drive with nothing in it.
func SourceOf(source *libvirtxml.DomainDiskSource) string {
	switch {
	case source == nil:
	case source.File != nil:
		return source.File.File
	case source.Block != nil:
		return source.Block.Dev
	case source.Volume != nil:
		return volumeKey(source.Volume.Pool, source.Volume.Volume)
	case source.Network != nil:
		return source.Network.Protocol + ":" + source.Network.Name
	}
	return ""
}

// Sources names the data that a definition refers to. def may be nil.
func Sources(def *libvirtxml.Domain) (sources []string) {
	if def == nil {
		return nil
	}
	for _, d := range def.Devices.Disks {
		sources = append(sources, SourceOf(d.Source))
		for below := d.BackingStore; below != nil; below = below.BackingStore {
			sources = append(sources, SourceOf(below.Source))
		}
	}
	for _, info := range def.SysInfo {
		for _, entry := range cmp.Or(info.FWCfg, &libvirtxml.DomainSysInfoFWCfg{}).Entry {
			sources = append(sources, entry.File)
		}
	}
	return slices.DeleteFunc(append(sources, Variables(def)), func(source string) bool { return source == "" })
}

// Variables is the file of a definition's UEFI variables, if it has one.
func Variables(def *libvirtxml.Domain) string {
	if def.OS == nil || def.OS.NVRam == nil {
		return ""
	}
	return cmp.Or(SourceOf(def.OS.NVRam.Source), strings.TrimSpace(def.OS.NVRam.NVRam))
}

// Wiring names the libvirt networks and filters that a definition refers to. def may be nil.
func Wiring(def *libvirtxml.Domain) (networks, filters []string) {
	if def == nil {
		return nil, nil
	}
	for _, nic := range def.Devices.Interfaces {
		if nic.Source != nil && nic.Source.Network != nil {
			networks = append(networks, nic.Source.Network.Network)
		}
		if nic.FilterRef != nil {
			filters = append(filters, nic.FilterRef.Filter)
		}
	}
	return networks, filters
}

// Size is a definition's processors and memory. libvirt writes memory in KiB.
func Size(def *libvirtxml.Domain) (cpus uint32, memoryMiB uint64) {
	if def.VCPU != nil {
		cpus = uint32(cmp.Or(def.VCPU.Current, def.VCPU.Value))
	}
	if def.Memory != nil {
		memoryMiB = uint64(def.Memory.Value) >> 10
	}
	return cpus, memoryMiB
}

// AgentIsConnected says that a running guest has opened its agent's port.
func AgentIsConnected(live *libvirtxml.Domain) bool {
	return slices.ContainsFunc(live.Devices.Channels, func(c libvirtxml.DomainChannel) bool {
		return c.Target != nil && c.Target.VirtIO != nil && c.Target.VirtIO.Name == AgentChannel && c.Target.VirtIO.State == "connected"
	})
}

// Foreign lists the devices of a definition that are not the record's.
func (r *Record) Foreign(def *libvirtxml.Domain) (foreign []string) {
	own := map[any]bool{}
	for id := range r.Disks {
		own[r.DiskIn(def, id)] = true
	}
	for _, p := range r.Ports(wiring.Site{}) {
		own[InterfaceIn(def, p.Nic.GetMac())] = true
	}
	note := func(mine bool, format string, args ...any) {
		if !mine {
			foreign = append(foreign, fmt.Sprintf(format, args...))
		}
	}
	devices := def.Devices
	for i, d := range devices.Disks {
		note(own[&devices.Disks[i]] || ours(d.Alias, ""), "%s %s", cmp.Or(d.Device, "disk"),
			strings.TrimSpace(fmt.Sprintf("%s %.200s", cmp.Or(d.Target, &libvirtxml.DomainDiskTarget{}).Dev, SourceOf(d.Source))))
	}
	for i, nic := range devices.Interfaces {
		note(own[&devices.Interfaces[i]], "NIC %s", cmp.Or(nic.MAC, &libvirtxml.DomainInterfaceMAC{}).Address)
	}
	for i, d := range devices.Hostdevs {
		note(ours(d.Alias, ""), "host device %d", i+1)
	}
	for _, share := range devices.Filesystems {
		note(false, "shared folder %.80s", cmp.Or(share.Target, &libvirtxml.DomainFilesystemTarget{}).Dir)
	}
	// An adopted VM came with its lesser devices.
	note(r.Adopted || len(devices.Sounds) == 0, "sound card")
	note(r.Adopted || len(devices.RedirDevs) == 0, "USB redirection")
	note(r.Adopted || len(devices.Shmems) == 0, "shared memory")
	note(r.Adopted || devices.VSock == nil, "vsock")
	note(r.Adopted || len(devices.Graphics) < 2, "second screen")
	return foreign
}

// DataDisks are a definition's writable disks, with the one that boots first.
func DataDisks(def *libvirtxml.Domain) []libvirtxml.DomainDisk {
	disks := slices.DeleteFunc(slices.Clone(def.Devices.Disks), func(d libvirtxml.DomainDisk) bool {
		return cmp.Or(d.Device, "disk") != "disk" || d.ReadOnly != nil || d.Target == nil || SourceOf(d.Source) == ""
	})
	last := &libvirtxml.DomainDeviceBoot{Order: math.MaxUint}
	slices.SortStableFunc(disks, func(a, b libvirtxml.DomainDisk) int {
		return cmp.Compare(cmp.Or(a.Boot, last).Order, cmp.Or(b.Boot, last).Order)
	})
	return disks
}

// Describe returns what adoption.proto says of a VM, but for its disks.
func Describe(def *libvirtxml.Domain) *driverv1.Machine {
	m, platform := &driverv1.Machine{}, &driverv1.Platform{Iommu: def.Devices.IOMMU != nil || len(def.Devices.IOMMUs) > 0}
	m.Cpus, m.MemoryMib = Size(def)
	if boot := def.OS; boot != nil {
		loader := cmp.Or(boot.Loader, &libvirtxml.DomainLoader{})
		platform.Uefi = boot.Firmware == "efi" || loader.Type == "pflash"
		platform.SecureBoot = platform.GetUefi() && (loader.Secure == "yes" || boot.FirmwareInfo != nil &&
			slices.Contains(boot.FirmwareInfo.Features, libvirtxml.DomainOSFirmwareFeature{Name: "secure-boot", Enabled: "yes"}))
	}
	for _, tpm := range def.Devices.TPMs {
		if tpm.Backend != nil && tpm.Backend.Emulator != nil {
			platform.Tpm = cmp.Or(tpm.Backend.Emulator.Version, "2.0")
		}
	}
	platform.CpuHotAdd = def.VCPU != nil && uint(m.GetCpus()) < def.VCPU.Value
	platform.MemoryHotAdd = def.MaximumMemory != nil
	platform.HyperThreading = def.CPU != nil && def.CPU.Topology != nil && def.CPU.Topology.Threads == 2 && m.GetCpus()%2 == 0
	if proto.Size(platform) > 0 {
		m.Platform = platform
	}
	for _, nic := range NamedInterfaces(def) {
		found := &driverv1.Nic{Mac: nic.MAC.Address, Model: cmp.Or(nic.Model, &libvirtxml.DomainInterfaceModel{}).Type, Network: &driverv1.Network{}}
		if nic.Source.Network != nil {
			found.Network.Existing = nic.Source.Network.Network
		} else {
			found.Network.Bridge = nic.Source.Bridge.Bridge
		}
		m.Nics = append(m.Nics, found)
	}
	return m
}

// NamedInterfaces are those on a libvirt network or a bridge, which are the ones that a Machine can describe.
func NamedInterfaces(def *libvirtxml.Domain) []libvirtxml.DomainInterface {
	return slices.DeleteFunc(slices.Clone(def.Devices.Interfaces), func(nic libvirtxml.DomainInterface) bool {
		return nic.MAC == nil || nic.Source == nil || nic.Source.Network == nil && nic.Source.Bridge == nil
	})
}

// VolumeOf takes apart a source that names a pool and a volume.
func VolumeOf(source string) (pool, name string, ok bool) {
	if rest, isVolume := strings.CutPrefix(source, volumePrefix); isVolume {
		return strings.Cut(rest, "/")
	}
	return "", "", false
}
