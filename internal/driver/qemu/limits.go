package qemu

import (
	"errors"
	"fmt"

	"github.com/drover-vm/drover/internal/cgroup"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

func cgroupLimits(wanted *driverv1.Limits, kvm bool, mhz float64) cgroup.Limits {
	limits := cgroup.Limits{
		CPUs: float64(wanted.GetCpuLimitMhz()) / mhz, Shares: uint64(wanted.GetCpuShares()), ReservedBytes: wanted.GetMemoryReservationMib() << 20,
	}
	if mib := wanted.GetMemoryLimitMib(); mib > 0 {
		limits.MemoryBytes = hardware.ProcessMiB(mib, kvm) << 20
	}
	return limits
}

func cgroupName(owner *driverv1.Owner) string { return "drover-" + driver.Derive(owner, "cgroup") }

// confine gives a QEMU the limits of m. Check has refused those that bind, if the host has no cgroups for them.
func confine(pid int, m *driverv1.Machine, kvm bool) error {
	tree, err := cgroup.Find()
	if err != nil && m.GetLimits().GetCpuLimitMhz() == 0 && m.GetLimits().GetMemoryLimitMib() == 0 {
		return nil
	}
	mhz, clockErr := hardware.HostMHz()
	if err = errors.Join(err, clockErr); err == nil {
		err = tree.Confine(cgroupName(m.GetOwner()), pid, cgroupLimits(m.GetLimits(), kvm, mhz))
	}
	if err != nil {
		return fmt.Errorf("the VM's limits cannot be set: %w", err)
	}
	return nil
}

func removeCgroup(owner *driverv1.Owner) {
	if tree, err := cgroup.Find(); err == nil {
		tree.Remove(cgroupName(owner))
	}
}
