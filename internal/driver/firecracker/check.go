package firecracker

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-vm/drover/internal/cloudinit"
	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/hostnet"
	"github.com/drover-vm/drover/internal/hostnet/port"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	maxCPUs, minMemoryMiB = 32, 128
	// maxDevices is what Firecracker's interrupts leave beside the seed and vsock.
	maxDevices = 16
	lacks      = "Firecracker has no such thing; a qemu or libvirt Provider may"
)

// Check implements driver.Driver.
func (d *Driver) Check(_ context.Context, m *driverv1.Machine) (*driverv1.Findings, error) {
	c := inspect(m)
	if len(c.GetRefusals()) > 0 {
		return c.Findings, nil
	}
	v, err := d.find(m.GetOwner())
	for i, wanted := range m.GetDisks() {
		if err == nil {
			inspectSize(c, i, wanted, v.size(v.current(), wanted.GetId()), v.running() != nil)
		}
	}
	for i, p := range d.ports(m, 0, d.options.RestrictNetwork) {
		field := fmt.Sprintf("nics[%d]", i)
		c.RefuseIf(d.options.RestrictNetwork && (p.Network().GetType() != port.Isolated || p.Network().GetTunnel() != nil), field+".network.type",
			"Drover runs with --restrict-network, which leaves guests no way out; use a nat or isolated network without encryption")
		if m.GetNics()[i].GetNetwork() != nil {
			c.Refusals = append(c.Refusals, driver.Within(field, d.network.Check(p))...)
		}
	}
	return c.Findings, nil
}

// inspectSize judges a disk that has a size already, or else zero.
func inspectSize(c driver.Checker, i int, wanted *driverv1.Volume, has uint64, running bool) {
	size := wanted.GetSizeBytes()
	if size > 0 && size < has {
		c.Refusals = append(c.Refusals, driver.Shrink(i, size, has))
	}
	c.HintIf(running && has > 0 && size > has && wanted.GetGrowOnline(), fmt.Sprintf("disks[%d].grow_online", i), "the disk grows at the VM's next start")
}

// each notes every field that is set in a message, but for those named. So one that a later release adds is not ignored.
func each(note func(bool, string, string, ...any), prefix string, message proto.Message, why string, but ...protoreflect.Name) {
	m := message.ProtoReflect()
	for i := range m.Descriptor().Fields().Len() {
		f := m.Descriptor().Fields().Get(i)
		note(m.Has(f) && !slices.Contains(but, f.Name()), prefix+string(f.Name()), "%s", why)
	}
}

// inspect finds what is wrong with m, whatever the host has.
func inspect(m *driverv1.Machine) driver.Checker {
	c := driver.NewChecker()
	c.RefuseIf(m.GetCpus() < 1 || m.GetCpus() > maxCPUs, "cpus", "Firecracker takes 1 to %d CPUs", maxCPUs)
	c.RefuseIf(m.GetMemoryMib() < minMemoryMiB, "memory_mib", "the kernel needs %dMi; give a size with its unit, such as 512Mi", minMemoryMiB)
	c.RefuseIf(len(m.GetDisks()) == 0, "disks", "a VM needs a boot disk")
	c.RefuseIf(len(m.GetDisks())+len(m.GetNics()) > maxDevices, "disks", "a VM has room for %d disks and NICs in all", maxDevices)
	each(c.RefuseIf, "", m, lacks, "owner", "display_name", "cpus", "memory_mib", "disks", "nics", "cloud_init", "host_access", "tags", "fence", "group",
		"shutdown_seconds", "unseeded", "tuning", "platform", "limits", "profile", "placement", "extra_config", "boot_order")
	each(c.RefuseIf, "platform.", m.GetPlatform(), lacks, "cpu_hot_add", "memory_hot_add", "hyper_threading")
	each(c.HintIf, "platform.", m.GetPlatform(), lacks, "uefi", "secure_boot", "tpm", "iommu", "nested_virtualization", "vbs")
	each(c.RefuseIf, "limits.", m.GetLimits(), "this Provider limits the rates of disks and NICs alone", "cpu_reservation_mhz", "cpu_shares", "memory_reservation_mib")
	each(c.HintIf, "limits.", m.GetLimits(), "this Provider sets nothing aside for a VM", "cpu_limit_mhz", "memory_limit_mib")
	each(c.RefuseIf, "profile.", m.GetProfile(), lacks)
	each(c.HintIf, "tuning.", m.GetTuning(), "Firecracker has no such setting")
	c.HintIf(len(m.GetExtraConfig()) > 0, "extra_config", "this Provider reads none")
	c.RefuseIf(len(m.GetBootOrder()) > 0 && m.GetBootOrder()[0] != driverv1.BootDevice_BOOT_DEVICE_DISK, "boot_order", "Firecracker has no firmware, and boots only its first disk")
	c.HintIf(len(m.GetBootOrder()) > 1, "boot_order", "Firecracker has no firmware, and boots only its first disk")

	name, _ := os.Hostname()
	at := m.GetPlacement()
	c.OneHost(at)
	c.RefuseIf(at.GetDatastore() != "" && at.GetDatastore() != datastore, "placement.datastore", "this Provider has one, %s", datastore)
	c.RefuseIf(at.GetHost() != "" && !strings.EqualFold(at.GetHost(), name), "placement.host", "%s", driver.NoSuch("host", at.GetHost(), []string{name}))
	inspectDisks(c, m.GetDisks())
	inspectNICs(c, m)
	return c
}

func inspectDisks(c driver.Checker, disks []*driverv1.Volume) {
	for i, d := range disks {
		field := fmt.Sprintf("disks[%d].", i)
		c.RefuseIf(!disk.ValidID(d.GetId()) || hardware.DiskIndex(disks, d.GetId()) < i, field+"id", "%q cannot be the ID of a volume here", d.GetId())
		c.RefuseIf(d.GetSizeBytes() > disk.MaxBytes || d.GetSizeBytes()%512 != 0, field+"size_bytes", "a disk holds whole sectors of 512 bytes, and at most %d TiB", disk.MaxBytes>>40)
		each(c.RefuseIf, field, d, lacks, "id", "name", "size_bytes", "image_id", "image_name", "iops", "medium", "grow_online", "storage_class")
		c.RefuseIf(d.GetStorageClass() != "" && d.GetStorageClass() != datastore, field+"storage_class", "this Provider has one class of storage, default")
		c.RefuseIf(d.GetMedium() == driverv1.Medium_MEDIUM_NVME, field+"medium", lacks)
		c.HintIf(hardware.RotationRates[d.GetMedium()] > 0, field+"medium", "a virtio disk does not tell a guest its medium")
	}
}

func inspectNICs(c driver.Checker, m *driverv1.Machine) {
	hardware.InspectNICs(c, m.GetNics())
	forwards := map[string]bool{}
	for i, p := range new(Driver).ports(m, 0, false) {
		field, nic := fmt.Sprintf("nics[%d]", i), m.GetNics()[i]
		hardware.InspectForwards(c, field, m, nic, forwards)
		each(c.RefuseIf, field+".", nic, lacks, "name", "mac", "forwards", "network", "ip", "policy", "tuning", "model")
		each(c.HintIf, field+".tuning.", nic.GetTuning(), "Firecracker has no such setting", "backend")
		c.RefuseIf(nic.GetTuning().GetBackend() != "" && nic.GetTuning().GetBackend() != "kvm", field+".tuning.backend", lacks)
		c.RefuseIf(nic.GetModel() != "" && nic.GetModel() != "virtio", field+".model", "Firecracker's NICs are virtio")
		switch network := nic.GetNetwork(); {
		case network == nil:
			c.RefuseIf(slices.IndexFunc(m.GetNics(), func(n *driverv1.Nic) bool { return n.GetNetwork() == nil }) < i, field, "a VM has one NIC on the default network; name a network for this one")
			c.RefuseIf(len(nic.GetIp().GetAddresses()) > 0, field+".ip.addresses", "the default network gives the address; name a network to choose one")
			c.RefuseIf(nic.GetPolicy() != nil, field+".policy", "only a named network has one")
		case network.GetExisting() != "":
			c.RefuseIf(true, field+".network.existing", "this Provider has no libvirt; name a bridge, or leave the network to Drover")
		case !network.GetHostAccess():
			c.RefuseIf(true, field+".network.type", "Firecracker's NICs are interfaces of the host, which only a network in the home namespace may use")
		case network.GetType() == port.External:
			c.RefuseIf(true, field+".network.type", "Firecracker cannot open a macvtap; use a bridged network")
		default:
			found := hostnet.Inspect(p)
			c.Refusals, c.Hints = append(c.Refusals, driver.Within(field, found.GetRefusals())...), append(c.Hints, driver.Within(field, found.GetHints())...)
		}
	}
}

// Plan is all that the driver would make of a new Machine, and so the measure of whether a field has any effect.
type Plan struct {
	Findings        *driverv1.Findings
	CPUs, MemoryMiB int
	// Disks has each one's image, size and rate.
	Disks []string
	// Growing is what would be found if they were smaller, and in use.
	Growing  *driverv1.Findings
	Seed     map[string][]byte
	Networks []hostnet.Plan
}

// PlanFor touches nothing.
func PlanFor(m *driverv1.Machine) Plan {
	plan := Plan{Findings: inspect(m).Findings}
	if len(plan.Findings.GetRefusals()) > 0 {
		return plan
	}
	c := (&vm{}).shape(&record{}, m)
	plan.CPUs, plan.MemoryMiB, plan.Seed = c.CPUs, c.MemoryMiB, cloudinit.Files(m.GetCloudInit())
	plan.Growing = &driverv1.Findings{}
	for i, d := range m.GetDisks() {
		inspectSize(driver.Checker{Findings: plan.Growing}, i, d, 1, true)
		plan.Disks = append(plan.Disks, fmt.Sprintln(d.GetId(), d.GetImageId(), d.GetSizeBytes(), c.Drives[i].IOPS))
	}
	for _, p := range new(Driver).ports(m, 0, false) {
		plan.Networks = append(plan.Networks, hostnet.PlanFor(p))
	}
	return plan
}
