package hardware

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// minMemoryMiB is below what any guest needs, and above what the BIOS does.
	minMemoryMiB   = 16
	maxControllers = 4
	maxQueues      = 16
	nothingToTweak = "QEMU has no such setting"
)

// scsiDisks gives the controllers that QEMU has, with the disks that each takes.
var scsiDisks = map[string]int{"pvscsi": 64, "lsilogic": 7, "lsilogic-sas": 8}

type checker struct{ driver.Checker }

// Inspect finds what keeps any QEMU from running m. Storage and networks are left to the driver.
func Inspect(config driver.Config, m *driverv1.Machine) driver.Checker {
	c := checker{driver.NewChecker()}
	c.RefuseIf(m.GetCpus() < 1 || m.GetCpus() > maxCPUs, "cpus", "QEMU takes 1 to %d CPUs", maxCPUs)
	c.RefuseIf(m.GetMemoryMib() < minMemoryMiB, "memory_mib", "no guest starts in less than %dMi; give a size with its unit, such as 512Mi", minMemoryMiB)
	c.RefuseIf(len(m.GetDisks()) == 0, "disks", "a VM needs a boot disk")
	c.RefuseIf(len(m.GetDisks())-1+len(m.GetNics())+len(m.GetHostDevices())+int(m.GetGpus().GetCount()) > MaxPorts,
		"disks", "a VM has room for %d data disks, NICs, GPUs and host devices in all", MaxPorts)
	c.OneHost(m.GetPlacement())
	c.platform(m)
	c.profile(m.GetProfile())
	c.disks(m)
	c.drives(m.GetCdroms())
	InspectNICs(c.Checker, m.GetNics())
	c.hostDevices(config, m)
	c.HintIf(m.GetTuning().GetLatencySensitivity() != "", "tuning.latency_sensitivity", nothingToTweak)
	c.HintIf(m.GetTuning().GetHyperThreading() != "", "tuning.hyper_threading", nothingToTweak)
	c.HintIf(m.GetTuning().GetGuestTools() != "", "tuning.guest_tools", "the guest agent comes with the image")
	return c.Checker
}

var cpuModel = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,63}$`)

func (c checker) platform(m *driverv1.Machine) {
	platform, limits := m.GetPlatform(), m.GetLimits()
	c.RefuseIf(platform.GetSecureBoot() && !platform.GetUefi(), "platform.secure_boot", "Secure Boot needs UEFI")
	c.RefuseIf(platform.GetTpm() != "" && !slices.Contains(TPMVersions, platform.GetTpm()), "platform.tpm", "a TPM is of version 1.2 or 2.0")
	c.RefuseIf(platform.GetHyperThreading() && m.GetCpus()%2 != 0, "platform.hyper_threading", "two threads on each core need an even number of CPUs")
	c.RefuseIf(limits.GetMemoryLimitMib() > 0 && limits.GetMemoryLimitMib() < m.GetMemoryMib(), "limits.memory_limit_mib",
		"the host would kill or stall a guest that used its %d MiB; give at least that, or less memory", m.GetMemoryMib())
	c.HintIf(limits.GetCpuReservationMhz() > 0, "limits.cpu_reservation_mhz", "Linux sets no processor time aside; cpuShares gives priority")
	var foreign []string
	for key, value := range m.GetExtraConfig() {
		if key == CPUModelKey {
			c.RefuseIf(!cpuModel.MatchString(value), "extra_config", "%s takes the name of a model alone, such as EPYC-v2", key)
		} else {
			foreign = append(foreign, key)
		}
	}
	slices.Sort(foreign)
	c.HintIf(len(foreign) > 0, "extra_config", "QEMU reads only %s, and not %.200s", CPUModelKey, strings.Join(foreign, ", "))
}

func (c checker) profile(p *driverv1.Profile) {
	c.RefuseIf(p.GetCpuModel() != "" && !cpuModel.MatchString(p.GetCpuModel()), "profile.cpu_model", "give the name of a model alone, such as EPYC-v2")
	c.HintIf(p.GetOvercommitPercent() > 0, "profile.overcommit_percent", "placement counts all of a guest's memory here, though the host gives only what is used")
	c.NoPinning(p, "this Provider gives no CPU to one VM alone")
	c.NoConfidential(p)
	c.NoIOThreads(p)
	c.NoPod(p)
}

func (c checker) disks(m *driverv1.Machine) {
	controllers := map[uint32][]*driverv1.Scsi{}
	for i, d := range m.GetDisks() {
		field := fmt.Sprintf("disks[%d]", i)
		c.RefuseIf(!disk.ValidID(d.GetId()) || DiskIndex(m.GetDisks(), d.GetId()) < i, field+".id", "%q cannot be the ID of a volume here", d.GetId())
		c.RefuseIf(d.GetSizeBytes() > disk.MaxBytes, field+".size_bytes", "a disk holds at most %d TiB", disk.MaxBytes>>40)
		c.RefuseIf(d.GetSizeBytes()%512 != 0, field+".size_bytes", "a disk holds whole sectors of 512 bytes")
		c.Claim(m, i)

		scsi := d.GetScsi()
		if scsi == nil {
			continue
		}
		sharers := append(controllers[scsi.GetController()], scsi) //nolint:gocritic // It is stored below.
		controllers[scsi.GetController()] = sharers
		room, known := scsiDisks[scsi.GetModel()]
		c.RefuseIf(i == 0 || scsi.GetController() >= maxControllers, field+".scsi", "data disks can be on the controllers 0 to %d", maxControllers-1)
		c.RefuseIf(!known, field+".scsi.model", "QEMU has pvscsi, lsilogic and lsilogic-sas")
		c.RefuseIf(sharers[0].GetModel() != scsi.GetModel(), field+".scsi.model", "another disk makes this controller a %s", sharers[0].GetModel())
		c.RefuseIf(known && len(sharers) > room, field+".scsi", "such a controller takes %d disks", room)
		c.RefuseIf(scsi.GetSharing() != "", field+".scsi.sharing", "a disk belongs to one VM here")
	}
}

func (c checker) drives(drives []*driverv1.Cdrom) {
	c.RefuseIf(len(drives) > MaxDrives, "cdroms", "a VM has room for %d CD drives", MaxDrives)
	for i, drive := range drives {
		repeated := slices.ContainsFunc(drives[:i], func(other *driverv1.Cdrom) bool { return other.GetName() == drive.GetName() })
		c.RefuseIf(repeated, fmt.Sprintf("cdroms[%d].name", i), "another drive has this name")
	}
}

func (c checker) hostDevices(config driver.Config, m *driverv1.Machine) {
	asked, usb := map[string]int{}, 0
	for i, name := range Wanted(m) {
		field, fix, devices := fmt.Sprintf("host_devices[%d]", i), "", Offered(config, m, name)
		if i >= len(m.GetHostDevices()) {
			field, fix = "gpus.type", ", or ask for the type "+VirtualGPU
		}
		asked[name]++
		c.RefuseIf(asked[name] == len(devices)+1, field,
			"the Provider offers this namespace %d devices named %s; add to its spec.hostDevices%s", len(devices), name, fix)
		if len(devices) > 0 && devices[0].USB != "" {
			usb++
			c.RefuseIf(usb == USBPorts, field, "a VM has room for %d USB devices", USBPorts-1)
		}
	}
	c.HintIf(m.GetGpus().GetMemoryMib() > 0 && VirtualGPUs(m) == 0, "gpus.memory_mib", "a GPU of the host is passed whole, with the memory that it has")
}

// InspectNICs judges their names and MACs.
func InspectNICs(c driver.Checker, nics []*driverv1.Nic) {
	for i, nic := range nics {
		field := fmt.Sprintf("nics[%d]", i)
		mac, err := net.ParseMAC(nic.GetMac())
		usable := err == nil && len(mac) == 6 && mac.String() == nic.GetMac() && mac[0]&1 == 0 && slices.Max(mac) > 0
		c.RefuseIf(slices.ContainsFunc(nics[:i], func(other *driverv1.Nic) bool { return other.GetName() == nic.GetName() }), field+".name", "another NIC has this name")
		c.RefuseIf(!usable, field+".mac", "%q is not a unicast MAC; start it with 52:54:00", nic.GetMac())
		c.RefuseIf(slices.ContainsFunc(nics[:i], func(other *driverv1.Nic) bool { return other.GetMac() == nic.GetMac() }), field+".mac", "another NIC has this MAC")
	}
}

// InspectTuning judges the tuning of the NIC at field, but for whether its network has several queues.
func InspectTuning(c driver.Checker, field string, tuning *driverv1.NicTuning, virtio bool) {
	if tuning == nil {
		return
	}
	const notVirtio = "only a virtio NIC has this setting"
	field += ".tuning."
	c.RefuseIf(tuning.GetBackend() != "" && tuning.GetBackend() != "kvm", field+"backend", "to give a VM a NIC of the host, use its hostDevices")
	c.RefuseIf(tuning.GetQueues() > maxQueues, field+"queues", "a NIC has %d at most", maxQueues)
	c.RefuseIf(!slices.Contains([]string{"", "iothread", "timer"}, tuning.GetTxMode()), field+"tx_mode", "QEMU has iothread and timer")
	c.HintIf(!virtio && tuning.GetTxMode() != "", field+"tx_mode", notVirtio)
	c.HintIf(!virtio && tuning.IoEventFd != nil, field+"io_event_fd", notVirtio)
	c.HintIf(!virtio && tuning.EventIdx != nil, field+"event_idx", notVirtio)
	c.HintIf(len(tuning.GetResolverOptions()) > 0, field+"resolver_options", "neither DHCP nor cloud-init's network configuration carries them; use user data")
}
