package domain

import (
	"google.golang.org/protobuf/proto"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/driver/libvirt/wiring"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Resumed edits the definition in a snapshot's memory file, whose record is then, for a VM that is being reverted to it.
// The guest keeps its hardware, and gets now's files and policies. It returns the record that the guest runs with.
func Resumed(saved *libvirtxml.Domain, then, now *Record, site wiring.Site, bootID string) (*Record, error) {
	booted := then.Clone()
	booted.Provider, booted.Disks, booted.History = now.Provider, now.Disks, History{}
	booted.Machine, booted.Boot = driver.WithPolicies(then.Machine, now.Machine), Boot{ID: bootID, Seen: now.Fingerprint(), Answered: then.Boot.Answered}
	for id, d := range now.Disks {
		if device := then.DiskIn(saved, id); device != nil {
			stack(device, d.Chain(d.Path))
		}
	}
	setVariables(saved, now.VariablesFor(then.Machine.GetPlatform()).Path)
	if drive := AnswersIn(saved); drive != nil {
		load(drive, File{})
	}
	ports := booted.Ports(site)
	for i, old := range then.Ports(site) {
		if nic := InterfaceIn(saved, old.Nic.GetMac()); nic != nil {
			if _, err := SetPolicy(nic, old, ports[i]); err != nil {
				return nil, err
			}
		}
	}
	booted.Into(saved)
	return booted, nil
}

// Counterpart returns the disk with the name of another VM's, or nil.
func Counterpart(disks []*driverv1.Volume, theirs *driverv1.Volume) *driverv1.Volume {
	return driver.Named(disks, (*driverv1.Volume).GetName, theirs.GetName())
}

// Difference names a field in which a guest that runs on from has's memory would meet other hardware in wants.
func Difference(has, wants *driverv1.Machine) string {
	shape := func(m *driverv1.Machine) *driverv1.Machine {
		s := &driverv1.Machine{Cpus: m.GetCpus(), MemoryMib: m.GetMemoryMib(), Platform: m.GetPlatform(), Gpus: m.GetGpus(), HostDevices: m.GetHostDevices()}
		s.Profile, s.ExtraConfig = hardware.Shape(m.GetProfile()), map[string]string{hardware.CPUModelKey: m.GetExtraConfig()[hardware.CPUModelKey]}
		for _, d := range m.GetDisks() {
			s.Disks = append(s.Disks, &driverv1.Volume{Id: d.GetName(), Scsi: d.GetScsi(), Medium: d.GetMedium()})
		}
		for _, nic := range m.GetNics() {
			s.Nics = append(s.Nics, &driverv1.Nic{Name: nic.GetName(), Model: nic.GetModel(), Tuning: nic.GetTuning(), Network: &driverv1.Network{Mtu: nic.GetNetwork().GetMtu()}})
		}
		for _, drive := range m.GetCdroms() {
			s.Cdroms = append(s.Cdroms, &driverv1.Cdrom{Name: drive.GetName(), ImageName: drive.GetImageName()})
		}
		return proto.CloneOf(s)
	}
	return append(driver.RestartFields(shape(has), shape(wants)), "")[0]
}

// Twin edits the definition in a source's memory file so that it is a clone's, whose own is def. Each device keeps the
// place that the guest knows it in. The two Machines have no Difference.
func Twin(saved *libvirtxml.Domain, source *Record, def *libvirtxml.Domain, clone *Record, bootID string) {
	saved.Name, saved.UUID, saved.Title, saved.Description, saved.Metadata = def.Name, def.UUID, def.Title, "", nil
	saved.SysInfo, saved.SecLabel, saved.CPUTune, saved.MemoryTune = def.SysInfo, def.SecLabel, def.CPUTune, def.MemoryTune
	setVariables(saved, Variables(def))
	devices, own := saved.Devices, def.Devices
	devices.Serials, devices.Consoles, devices.Graphics = own.Serials, own.Consoles, own.Graphics
	for _, channel := range devices.Channels {
		if channel.Source != nil && channel.Source.UNIX != nil {
			channel.Source.UNIX.Path = ""
		}
	}
	disks := map[*libvirtxml.DomainDisk]*libvirtxml.DomainDisk{}
	for i, device := range devices.Disks {
		disks[&devices.Disks[i]] = find(own.Disks, func(d libvirtxml.DomainDisk) bool { return device.Alias != nil && is(d.Alias, device.Alias) })
	}
	for _, wanted := range clone.Machine.GetDisks() {
		disks[source.DiskIn(saved, Counterpart(source.Machine.GetDisks(), wanted).GetId())] = clone.DiskIn(def, wanted.GetId())
	}
	for old, device := range disks {
		if old != nil && device != nil {
			placed := *device
			placed.Address, placed.Target, placed.Boot = old.Address, old.Target, old.Boot
			*old = placed
		}
	}
	nics := map[*libvirtxml.DomainInterface]*libvirtxml.DomainInterface{}
	for _, nic := range clone.Machine.GetNics() {
		nics[InterfaceIn(saved, hardware.NICNamed(source.Machine, nic.GetName()).GetMac())] = InterfaceIn(def, nic.GetMac())
	}
	for old, nic := range nics {
		if old != nil && nic != nil {
			placed := *nic
			placed.Address, placed.Boot = old.Address, old.Boot
			*old = placed
		}
	}
	booted := clone.Clone()
	booted.History, booted.Boot = History{}, Boot{ID: bootID, Seen: clone.Fingerprint()}
	booted.Into(saved)
}

// AnswersDisc is the file with Windows' answer file.
func (r *Record) AnswersDisc() File { return r.own("unattend.iso") }

// AnswersIn returns the drive for that in a definition, or nil.
func AnswersIn(def *libvirtxml.Domain) *libvirtxml.DomainDisk {
	own := alias("answers", "")
	return find(def.Devices.Disks, func(d libvirtxml.DomainDisk) bool { return is(d.Alias, own) })
}

// Emptied returns a drive without its disc.
func Emptied(drive libvirtxml.DomainDisk) *libvirtxml.DomainDisk {
	drive.Driver = nil
	load(&drive, File{})
	return &drive
}

func (e editor) answers() {
	if e.fresh && e.is.Answers != nil {
		drive := libvirtxml.DomainDisk{Device: "cdrom", Alias: alias("answers", ""), ReadOnly: &libvirtxml.DomainDiskReadOnly{}, Target: e.target(sata), Address: e.freeSATAPort()}
		load(&drive, e.is.AnswersDisc())
		e.def.Devices.Disks = append(e.def.Devices.Disks, drive)
	}
}
