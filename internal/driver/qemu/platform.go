package qemu

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
)

const (
	// hyperV are the enlightenments that any KVM has, and that cost a migration nothing.
	hyperV = ",hv-relaxed=on,hv-vapic=on,hv-spinlocks=0x1fff,hv-vpindex=on,hv-runtime=on,hv-time=on,hv-synic=on,hv-stimer=on,hv-tlbflush=on,hv-ipi=on"
)

// room is how far a VM can grow before it needs a restart.
type room struct {
	CPUs      uint32 `json:"cpus"`
	MemoryMiB uint64 `json:"memoryMiB"`
	Ports     int    `json:"ports"`
	// Queues is how many each virtio disk has. QEMU gives one for each CPU that it starts with.
	Queues uint32 `json:"queues,omitempty"`
	// Controllers gives the model of each SCSI controller.
	Controllers map[string]string `json:"controllers,omitempty"`
	// IO lists the ports that have I/O space. Virtio devices need none, and it would run out after a dozen.
	IO []int `json:"io,omitempty"`
}

// room is the one that the guest has started with, if it runs on from saved memory.
func (l launch) room() room {
	if l.saved != nil {
		return l.saved.Boot.Room
	}
	m := l.Machine
	space := room{Ports: min(len(l.Ports)+hardware.SparePorts, hardware.MaxPorts), Queues: m.GetCpus()}
	space.CPUs, space.MemoryMiB = hardware.Room(m.Machine)
	for device, port := range l.Ports {
		if space.Ports = max(space.Ports, port+1); strings.HasPrefix(device, "pci/") {
			space.IO = append(space.IO, port)
		}
	}
	for _, nic := range m.GetNics() {
		if nicModel(m.Machine, nic) != virtioNIC {
			space.IO = append(space.IO, l.Ports[nicKey(nic)])
		}
	}
	slices.Sort(space.IO)
	space.Controllers = map[string]string{}
	for _, d := range m.GetDisks() {
		if d.GetScsi() != nil {
			space.Controllers[scsiID(d.GetScsi())] = d.GetScsi().GetModel()
		}
	}
	return space
}

func (l launch) platform(c *commandLine) {
	m, space := l.Machine, l.room()
	accel, threads := "tcg", uint32(1)
	if l.kvm {
		accel = "kvm"
	}
	if m.GetPlatform().GetHyperThreading() {
		threads = 2
	}
	c.add("-name", "guest="+strings.ReplaceAll(m.GetDisplayName(), ",", ",,"),
		"-uuid", driver.UUIDOf(m.Machine).String(),
		"-machine", l.board(), "-accel", accel, "-cpu", l.cpu(),
		// One socket, as desktop Windows uses no more than two.
		"-smp", fmt.Sprintf("%d,maxcpus=%d,sockets=1,cores=%d,threads=%d", m.GetCpus(), space.CPUs, space.CPUs/threads, threads),
		"-m", l.memory(), "-boot", "strict=on",
		"-nodefaults", "-no-user-config", "-display", "none",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-pidfile", pidFile)
	if space.Queues > 0 && space.Queues != m.GetCpus() {
		c.add("-global", fmt.Sprint("virtio-blk-device.num-queues=", space.Queues), "-global", fmt.Sprint("virtio-scsi-device.num_queues=", space.Queues))
	}
	if m.GetWindows() {
		c.add("-rtc", "base=localtime,driftfix=slew")
	}
	// The IOMMU must come before every PCI device.
	if m.GetPlatform().GetIommu() {
		c.json("-device", object{"driver": "intel-iommu", "intremap": "on", "caching-mode": true})
	}
	for _, module := range l.modules() {
		id := path.Base(module.Backend)
		c.json("-object", object{"qom-type": "memory-backend-ram", "id": id, "size": module.Bytes})
		c.json("-device", object{"driver": "pc-dimm", "memdev": id, "addr": module.Address, "slot": module.Slot})
	}
	if m.GetPlatform().GetUefi() {
		l.firmware.args(c, varsFile(m.GetPlatform()))
	}
	if m.GetPlatform().GetTpm() != "" {
		c.add("-chardev", "socket,id=swtpm,fd=6", "-tpmdev", "emulator,id=tpm,chardev=swtpm")
		c.json("-device", object{"driver": "tpm-tis", "tpmdev": "tpm"})
	}
	if len(m.GetIgnition()) > 0 {
		for _, name := range hardware.IgnitionKeys {
			c.add("-fw_cfg", "name="+name+",file="+ignitionFile)
		}
	}
	c.json("-device", object{"driver": "virtio-rng-pci", "addr": address(slotRandom, 0)})
}

func (l launch) modules() []memoryModule {
	if l.saved == nil {
		return nil
	}
	return l.saved.Modules
}

func (l launch) memory() string {
	base := l.Machine.GetMemoryMib()
	for _, module := range l.modules() {
		base -= module.Bytes >> 20
	}
	if most := l.room().MemoryMiB; most > base {
		return fmt.Sprintf("%dM,slots=%d,maxmem=%dM", base, hardware.MemorySlots, most)
	}
	return fmt.Sprintf("%dM", base)
}

func (l launch) board() string {
	board := l.MachineType + ",smbus=off,usb=off,vmport=off,dump-guest-core=off"
	if l.Machine.GetWindows() {
		board += ",hpet=off"
	}
	if !driver.Emulated(l.Machine.Machine) {
		board += ",sata=off"
	}
	if l.Machine.GetPlatform().GetUefi() {
		board += ",pflash0=firmware,pflash1=variables"
	}
	if l.firmware.smm {
		board += ",smm=on"
	}
	if l.kvm && l.Machine.GetPlatform().GetIommu() {
		board += ",kernel-irqchip=split"
	}
	return board
}

// cpu is the best that the accelerator has: current distributions refuse QEMU's default. Five-level paging only slows
// emulation, and nested virtualization is for those who ask.
func (l launch) cpu() string {
	best := "max,la57=off"
	if l.kvm {
		best = "host"
	}
	cpu := cmp.Or(hardware.CPUModel(l.Machine.Machine), best)
	if !l.Machine.GetPlatform().GetNestedVirtualization() {
		cpu += ",vmx=off,svm=off"
	}
	if l.kvm && l.Machine.GetWindows() {
		cpu += hyperV
	}
	if l.kvm && l.Machine.GetPlatform().GetVbs() {
		cpu += ",hv-frequencies=on,hv-reenlightenment=on,hv-time=on"
	}
	return cpu
}
