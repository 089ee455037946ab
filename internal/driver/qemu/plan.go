package qemu

import (
	"github.com/drover-vm/drover/internal/cloudinit"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Plan is all that the driver would make of a new Machine, and so the measure of whether a field has any effect.
type Plan struct {
	Findings *driverv1.Findings
	Args     []string
	Seed     map[string][]byte
	Disks    []PlannedDisk
}

// PlannedDisk is what qemu-img is asked to create.
type PlannedDisk struct {
	ImageID string
	Bytes   uint64
}

// PlanFor works out a Plan with the code that a real start uses, and touches nothing.
func PlanFor(m *driverv1.Machine) Plan {
	plan := Plan{Findings: inspect(m)}
	if len(plan.Findings.GetRefusals()) > 0 {
		return plan
	}
	plan.Args = launch{record: (&record{MachineType: "q35"}).with(m)}.args()
	plan.Seed = cloudinit.Files(m.GetCloudInit())
	for _, disk := range m.GetDisks() {
		plan.Disks = append(plan.Disks, PlannedDisk{ImageID: disk.GetImageId(), Bytes: disk.GetSizeBytes()})
	}
	return plan
}
