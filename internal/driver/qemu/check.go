package qemu

import (
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// maxCPUs is the most that q35 takes without an IOMMU.
	maxCPUs = 255
	// minMemoryMiB is below what any guest needs, and above what the BIOS does.
	minMemoryMiB   = 16
	firstUserPort  = 1024
	onlyAtHome     = "only a VM in the home namespace may"
	nothingToTweak = "QEMU has no such setting"
)

// Check implements driver.Driver.
func (d *Driver) Check(_ context.Context, m *driverv1.Machine) (*driverv1.Findings, error) {
	findings := inspect(m)
	if len(findings.GetRefusals()) > 0 {
		return findings, nil
	}
	for i, wanted := range m.GetDisks() {
		volume, err := d.volumes.Open(wanted.GetId())
		if err != nil || wanted.GetSizeBytes() == 0 || volume.Owner != mark(m.GetOwner()) {
			continue
		}
		size, sizeErr := volume.SizeFor(wanted.GetSizeBytes())
		if actual, err := disk.VirtualSize(volume.Top()); err == nil && sizeErr == nil && size < actual {
			findings.Refusals = append(findings.Refusals, driver.Shrink(i, size, actual))
		}
	}
	return findings, nil
}

// checker collects findings.
type checker struct{ *driverv1.Findings }

func (c checker) refuseIf(bad bool, field, format string, args ...any) {
	if bad {
		c.Refusals = append(c.Refusals, driver.Finding(field, format, args...))
	}
}

func (c checker) hintIf(set bool, field, message string) {
	if set {
		c.Hints = append(c.Hints, driver.Finding(field, "%s", message))
	}
}

// inspect finds what is wrong with m on any host.
func inspect(m *driverv1.Machine) *driverv1.Findings {
	c := checker{&driverv1.Findings{}}
	c.refuseIf(m.GetCpus() < 1 || m.GetCpus() > maxCPUs, "cpus", "QEMU takes 1 to %d CPUs", maxCPUs)
	c.refuseIf(m.GetMemoryMib() < minMemoryMiB, "memory_mib", "no guest starts in less than %dMi; give a size with its unit, such as 512Mi", minMemoryMiB)
	c.refuseIf(len(m.GetDisks()) == 0, "disks", "a VM needs a boot disk")
	c.refuseIf(len(m.GetDisks())-1+len(m.GetNics()) > maxPorts, "disks", "a VM has room for %d data disks and NICs in all", maxPorts)
	c.disks(m.GetDisks())
	c.nics(m)
	c.hintIf(m.GetTuning().GetLatencySensitivity() != "", "tuning.latency_sensitivity", nothingToTweak)
	c.hintIf(m.GetTuning().GetHyperThreading() != "", "tuning.hyper_threading", nothingToTweak)
	c.hintIf(m.GetTuning().GetGuestTools() != "", "tuning.guest_tools", "the guest agent comes with the image")
	return c.Findings
}

func (c checker) disks(disks []*driverv1.Volume) {
	for i, d := range disks {
		field := fmt.Sprintf("disks[%d]", i)
		repeated := slices.ContainsFunc(disks[:i], func(other *driverv1.Volume) bool { return other.GetId() == d.GetId() })
		c.refuseIf(!disk.ValidID(d.GetId()) || repeated, field+".id", "%q cannot be the ID of a volume here", d.GetId())
		c.refuseIf(d.GetSizeBytes() > disk.MaxBytes, field+".size_bytes", "a disk holds at most %d TiB", disk.MaxBytes>>40)
		c.refuseIf(d.GetSizeBytes()%512 != 0, field+".size_bytes", "a disk holds whole sectors of 512 bytes")
	}
}

func (c checker) nics(m *driverv1.Machine) {
	seen := map[string]bool{}
	again := func(key string) bool {
		defer func() { seen[key] = true }()
		return seen[key]
	}
	for i, nic := range m.GetNics() {
		field := fmt.Sprintf("nics[%d]", i)
		mac, err := net.ParseMAC(nic.GetMac())
		usable := err == nil && len(mac) == 6 && mac.String() == nic.GetMac() && mac[0]&1 == 0 && slices.Max(mac) > 0
		c.refuseIf(again(nicKey(nic)), field+".name", "another NIC has this name")
		c.refuseIf(!usable, field+".mac", "%q is not a unicast MAC; start it with 52:54:00", nic.GetMac())
		c.refuseIf(again("mac/"+nic.GetMac()), field+".mac", "another NIC has this MAC")
		for j, f := range nic.GetForwards() {
			field, host := fmt.Sprintf("%s.forwards[%d]", field, j), hostAddress(f)
			c.refuseIf(!host.IsValid() || !validPort(f.GetGuestPort()), field, "a forward needs an IPv4 address and two ports")
			c.refuseIf(again(network(f)+"/"+host.String()), field+".host_port", "the VM forwards this port twice")
			if !m.GetHostAccess() && host.IsValid() {
				c.refuseIf(f.GetHostIp() != "127.0.0.1", field+".host_ip", "%s listen beyond 127.0.0.1", onlyAtHome)
				c.refuseIf(host.Port() < firstUserPort, field+".host_port", "%s take a port below %d", onlyAtHome, firstUserPort)
			}
		}
	}
}
