package qemu

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/drover-vm/drover/internal/cgroup"
	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Check implements driver.Driver.
func (d *Driver) Check(ctx context.Context, m *driverv1.Machine) (*driverv1.Findings, error) {
	r := &record{Machine: storedMachine{m}}
	if v, err := d.find(m.GetOwner()); err == nil {
		r = v.current()
		m = driver.Inherit(m, r.Machine.Machine)
	}
	c := checker{driver.Checker{Findings: inspect(d.config, m)}}
	if len(c.GetRefusals()) > 0 {
		return c.Findings, nil
	}
	for i, wanted := range m.GetDisks() {
		volume, err := d.volume(r, wanted.GetId())
		if claim := wanted.GetClaim(); claim != nil {
			volume, err = d.openVolume(mark(claim), wanted.GetId())
		}
		if err == nil {
			c.existingDisk(i, wanted, volume)
		}
	}
	d.checkNetworks(c, m)
	if _, err := cgroup.Find(); err != nil {
		limits := m.GetLimits()
		c.RefuseIf(limits.GetCpuLimitMhz() > 0, "limits.cpu_limit_mhz", "%v", err)
		c.RefuseIf(limits.GetMemoryLimitMib() > 0, "limits.memory_limit_mib", "%v", err)
		c.HintIf(limits.GetCpuShares() > 0, "limits.cpu_shares", "%v", err)
		c.HintIf(limits.GetMemoryReservationMib() > 0, "limits.memory_reservation_mib", "%v", err)
	}
	if m.GetPlatform().GetNestedVirtualization() {
		h, err := d.probeHost(ctx)
		if err != nil {
			return nil, err
		}
		c.RefuseIf(h.kvm && !kvmNests(), "platform.nested_virtualization", "the host's KVM does not nest; load kvm_intel or kvm_amd with nested=1")
		c.RefuseIf(!h.kvm && m.GetPlatform().GetVbs(), "platform.vbs", "Windows' hypervisor needs KVM, and this Provider emulates")
	}
	return c.Findings, nil
}

func kvmNests() bool {
	return slices.ContainsFunc([]string{"kvm_intel", "kvm_amd"}, func(module string) bool {
		setting, _ := os.ReadFile("/sys/module/" + module + "/parameters/nested")
		return bytes.ContainsAny(setting, "Y1")
	})
}

func (c checker) existingDisk(i int, wanted *driverv1.Volume, volume *disk.Volume) {
	field, size := fmt.Sprintf("disks[%d]", i), volume.SizeFor(wanted.GetSizeBytes())
	if actual, err := disk.VirtualSize(volume.Top()); err == nil && wanted.GetSizeBytes() > 0 && size < actual && wanted.GetClaim() == nil {
		c.Refusals = append(c.Refusals, driver.Shrink(i, size, actual))
	}
	c.RefuseIf((wanted.GetKeyProvider() != "") != (volume.Key != ""), field+".key_provider",
		"a disk that exists is neither encrypted nor decrypted; set this back, or create another VM")
	c.HintIf(preallocations[wanted.GetAllocation()] != volume.Preallocation, field+".allocation", "a disk that exists keeps its allocation")
}

// checker collects findings.
type checker struct{ driver.Checker }

// inspect finds what is wrong with m, whatever the host has.
func inspect(config driver.Config, m *driverv1.Machine) *driverv1.Findings {
	c := checker{hardware.Inspect(config, m)}
	c.RefuseIf(m.GetProfile().GetHugepageKib() > 0, "profile.hugepage_kib", "a qemu Provider uses no huge pages; a libvirt one does")
	c.RefuseIf(m.GetPlacement().GetDatastore() != "" && m.GetPlacement().GetDatastore() != datastore, "placement.datastore", "this Provider has one, %s", datastore)
	if wanted := m.GetPlacement().GetHost(); wanted != "" {
		name, _ := os.Hostname()
		c.RefuseIf(!strings.EqualFold(wanted, name), "placement.host", "%s", driver.NoSuch("host", wanted, []string{name}))
	}
	for i, d := range m.GetDisks() {
		field, model := fmt.Sprintf("disks[%d]", i), diskModel(m, i)
		c.RefuseIf(d.GetStorageClass() != "" && d.GetStorageClass() != "default", field+".storage_class", "this Provider has one class of storage, default")
		c.RefuseIf(d.GetKeyProvider() != "" && d.GetKeyProvider() != "standard", field+".key_provider", "this Provider keeps keys in files of its own, which is standard")
		c.HintIf(hardware.RotationRates[d.GetMedium()] > 0 && model != scsiDisk && model != sataDisk, field+".medium", "only a SCSI or SATA disk tells a guest its medium")
	}
	c.nics(m)
	return c.Findings
}
