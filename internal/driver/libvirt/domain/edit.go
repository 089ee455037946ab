package domain

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/driver/libvirt/wiring"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// The types of domain.
const (
	KVM       = "kvm"
	Emulation = "qemu"
	Simulated = "test"
)

// PCI slots on the root bus. A guest finds disks in their order, so the boot disk is first and the seed last.
const (
	slotBootDisk  = 0x02
	slotSerial    = 0x03
	slotRandom    = 0x04
	slotTablet    = 0x05
	slotFirstSCSI = 0x10
	slotDrives    = 0x14
	slotSeedPort  = 0x1d

	// AgentChannel is where qemu-guest-agent listens.
	AgentChannel = "org.qemu.guest_agent.0"
	aliasPrefix  = "ua-drover-"
)

// Host is what a definition depends on besides its record.
type Host struct {
	wiring.Site

	// Type is that of a new domain.
	Type string
	// MHz is what one processor counts for.
	MHz uint32
	// Logs is zero where no serial log is kept.
	Logs Place
}

var unfitInName = regexp.MustCompile(`[/\pC]`)

// Names are the two that a new domain may have, the better first.
func Names(m *driverv1.Machine) []string {
	// libvirt makes file names of it.
	name := strings.ToValidUTF8(unfitInName.ReplaceAllString(m.GetDisplayName(), "-"), "")
	name = cmp.Or(strings.TrimLeft(strings.ToValidUTF8(name[:min(len(name), 200)], ""), ". "), "vm")
	return []string{name, name + "-" + driver.Derive(m.GetOwner(), "name")[:8]}
}

// Log is the file of a VM's serial log.
func (h Host) Log(owner *driverv1.Owner) File {
	return h.Logs.File(wiring.PrefixOf(owner)+"serial.log", "raw")
}

// New returns the definition of a new VM, without its record. libvirt completes it with the machine type's version and
// every PCI address, and keeps those.
func New(r *Record, h Host) (*libvirtxml.Domain, error) {
	m := r.Machine
	serial := libvirtxml.DomainSerial{Source: &libvirtxml.DomainChardevSource{Pty: &libvirtxml.DomainChardevSourcePty{}}}
	if h.Logs != (Place{}) {
		serial.Log = &libvirtxml.DomainChardevLog{File: h.Log(m.GetOwner()).Path, Append: "on"}
	}
	def := &libvirtxml.Domain{
		Type: h.Type, Name: Names(m)[0], UUID: driver.UUIDOf(m).String(),
		OS:       &libvirtxml.DomainOS{Type: &libvirtxml.DomainOSType{Type: "hvm", Arch: "x86_64", Machine: "q35"}},
		Features: &libvirtxml.DomainFeatureList{ACPI: &libvirtxml.DomainFeature{}, APIC: &libvirtxml.DomainFeatureAPIC{}, VMPort: state(false)},
		Clock:    &libvirtxml.DomainClock{Offset: "utc"},
		Devices: &libvirtxml.DomainDeviceList{
			Controllers: []libvirtxml.DomainController{
				{Type: "pci", Index: new(uint(0)), Model: "pcie-root"},
				{Type: "pci", Index: new(uint(1)), Model: rootPort, Address: pci(0, slotSeedPort)},
				{Type: "virtio-serial", Address: pci(0, slotSerial)},
				{Type: "usb", Model: "none"},
			},
			Serials: []libvirtxml.DomainSerial{serial},
			Channels: []libvirtxml.DomainChannel{{
				Source: &libvirtxml.DomainChardevSource{UNIX: &libvirtxml.DomainChardevSourceUNIX{Mode: "bind"}},
				Target: &libvirtxml.DomainChannelTarget{VirtIO: &libvirtxml.DomainChannelTargetVirtIO{Name: AgentChannel}},
			}},
			// The screen has no password, so it is on a socket that libvirt keeps from the host's other users.
			Graphics: []libvirtxml.DomainGraphic{{VNC: &libvirtxml.DomainGraphicVNC{
				Listeners: []libvirtxml.DomainGraphicListener{{Socket: &libvirtxml.DomainGraphicListenerSocket{}}},
			}}},
			Videos: []libvirtxml.DomainVideo{{Model: libvirtxml.DomainVideoModel{Type: "vga", Primary: "yes"}}},
			Inputs: []libvirtxml.DomainInput{{Type: "tablet", Bus: "virtio", Address: pci(0, slotTablet)}},
			RNGs: []libvirtxml.DomainRNG{{
				Model: "virtio", Backend: &libvirtxml.DomainRNGBackend{Random: &libvirtxml.DomainRNGBackendRandom{Device: "/dev/urandom"}}, Address: pci(0, slotRandom),
			}},
			MemBalloon: &libvirtxml.DomainMemBalloon{Model: "none"},
		},
	}
	if h.Type == Simulated {
		def.OS.Type = &libvirtxml.DomainOSType{Type: "hvm"}
	}
	e := editor{def: def, host: h, was: &Record{}, is: r, fresh: true}
	if m.GetWindows() {
		e.windows()
	}
	return def, e.edit()
}

// Edit changes a definition where is departs from was, and nowhere else. So what someone else has added or set stays,
// unless the very same thing has now been asked for anew.
func Edit(def *libvirtxml.Domain, was, is *Record, h Host) error {
	def.Devices, def.Features = cmp.Or(def.Devices, &libvirtxml.DomainDeviceList{}), cmp.Or(def.Features, &libvirtxml.DomainFeatureList{})
	def.OS = cmp.Or(def.OS, &libvirtxml.DomainOS{})
	return editor{def: def, host: h, was: was, is: is}.edit()
}

type editor struct {
	def     *libvirtxml.Domain
	host    Host
	was, is *Record
	// fresh says that everything is to be set.
	fresh bool
}

// differs says whether a part of the Machine is to be set.
func differs[T comparable](e editor, part func(*driverv1.Machine) T) bool {
	return e.fresh || part(e.was.Machine) != part(e.is.Machine)
}

func platformDiffers[T comparable](e editor, part func(*driverv1.Platform) T) bool {
	return differs(e, func(m *driverv1.Machine) T { return part(m.GetPlatform()) })
}

func (e editor) edit() error {
	if !e.is.Adopted && differs(e, (*driverv1.Machine).GetDisplayName) {
		e.def.Title = strings.Join(strings.Fields(e.is.Machine.GetDisplayName()), " ")
	}
	e.processors()
	e.processorModel()
	e.firmware()
	e.security()
	e.limits()
	e.ignition()
	e.disks()
	e.seed()
	e.answers()
	e.drives()
	e.hostDevices()
	e.gpus()
	if err := errors.Join(e.memory(), e.nics()); err != nil {
		return err
	}
	if e.fresh || !slices.Equal(deviceNames(e.was.Machine), deviceNames(e.is.Machine)) {
		e.sparePorts()
		if len(e.def.OS.BootDevices) == 0 && !e.is.Adopted {
			e.bootOrder()
		}
	}
	if !slices.Equal(e.was.Machine.GetBootOrder(), e.is.Machine.GetBootOrder()) {
		e.bootOrder()
	}
	return nil
}

func deviceNames(m *driverv1.Machine) (names []string) {
	for _, d := range m.GetDisks() {
		names = append(names, d.GetId())
	}
	for _, nic := range m.GetNics() {
		names = append(names, nic.GetName())
	}
	for _, drive := range m.GetCdroms() {
		names = append(names, drive.GetName())
	}
	return append(names, hardware.Wanted(m)...)
}

const rootPort = "pcie-root-port"

// sparePorts leaves room to plug devices in. libvirt would add only the ports that it needs now.
func (e editor) sparePorts() {
	if e.is.Adopted {
		return
	}
	devices := e.def.Devices
	// One is libvirt's for a USB controller or a bridge to older cards.
	lacking := 1 + hardware.SparePorts + len(devices.Interfaces) + len(devices.Hostdevs) + len(devices.Videos[min(1, len(devices.Videos)):])
	for _, d := range devices.Disks {
		if d.Target != nil && d.Target.Bus == virtio && !onRootBus(d.Address) {
			lacking++
		}
	}
	for _, c := range devices.Controllers {
		if c.Model == rootPort {
			lacking--
		}
	}
	for range lacking {
		devices.Controllers = append(devices.Controllers, libvirtxml.DomainController{Type: "pci", Model: rootPort})
	}
}

// bootOrder numbers the VM's own devices, around the numbers that other devices have.
func (e editor) bootOrder() {
	own := map[driverv1.BootDevice][]**libvirtxml.DomainDeviceBoot{}
	m := e.is.Machine
	if d := e.is.DiskIn(e.def, m.GetDisks()[0].GetId()); d != nil {
		own[driverv1.BootDevice_BOOT_DEVICE_DISK] = []**libvirtxml.DomainDeviceBoot{&d.Boot}
	}
	for _, drive := range m.GetCdroms() {
		if d := DriveIn(e.def, drive.GetName()); d != nil {
			own[driverv1.BootDevice_BOOT_DEVICE_CDROM] = append(own[driverv1.BootDevice_BOOT_DEVICE_CDROM], &d.Boot)
		}
	}
	for _, p := range e.is.Ports(e.host.Site) {
		if nic := InterfaceIn(e.def, p.Nic.GetMac()); nic != nil {
			own[driverv1.BootDevice_BOOT_DEVICE_NETWORK] = append(own[driverv1.BootDevice_BOOT_DEVICE_NETWORK], &nic.Boot)
		}
	}
	for _, boot := range slices.Concat(slices.Collect(maps.Values(own))...) {
		*boot = nil
	}
	taken, order := bootNumbers(e.def), uint(0)
	for _, kind := range hardware.BootOrder(m) {
		for _, boot := range own[kind] {
			order++
			for taken[order] {
				order++
			}
			*boot = &libvirtxml.DomainDeviceBoot{Order: order}
		}
		delete(own, kind)
	}
	e.def.OS.BootDevices = nil
}

func bootNumbers(def *libvirtxml.Domain) map[uint]bool {
	taken := map[uint]bool{}
	note := func(boot *libvirtxml.DomainDeviceBoot) {
		if boot != nil {
			taken[boot.Order] = true
		}
	}
	for _, d := range def.Devices.Disks {
		note(d.Boot)
	}
	for _, nic := range def.Devices.Interfaces {
		note(nic.Boot)
	}
	for _, device := range def.Devices.Hostdevs {
		note(device.Boot)
	}
	return taken
}

func pci(bus, slot uint) *libvirtxml.DomainAddress {
	return &libvirtxml.DomainAddress{PCI: &libvirtxml.DomainAddressPCI{Domain: new(uint(0)), Bus: &bus, Slot: &slot, Function: new(uint(0))}}
}

func onRootBus(address *libvirtxml.DomainAddress) bool {
	return address != nil && address.PCI != nil && address.PCI.Bus != nil && *address.PCI.Bus == 0
}

func state(on bool) *libvirtxml.DomainFeatureState {
	return &libvirtxml.DomainFeatureState{State: map[bool]string{true: "on", false: "off"}[on]}
}

// alias marks a device as Drover's.
func alias(kind, key string) *libvirtxml.DomainAlias {
	return &libvirtxml.DomainAlias{Name: aliasPrefix + kind + "-" + wiring.Digest(key)}
}

func is(a, b *libvirtxml.DomainAlias) bool { return a != nil && *a == *b }

func ours(a *libvirtxml.DomainAlias, kind string) bool {
	return a != nil && strings.HasPrefix(a.Name, aliasPrefix+kind)
}

// find returns the first of devices that matches, or nil.
func find[T any](devices []T, matches func(T) bool) *T {
	if i := slices.IndexFunc(devices, matches); i >= 0 {
		return &devices[i]
	}
	return nil
}

// remove takes out a device that find has returned.
func remove[T any](devices *[]T, device *T) {
	for i := range *devices {
		if &(*devices)[i] == device {
			*devices = slices.Delete(*devices, i, i+1)
			return
		}
	}
}
