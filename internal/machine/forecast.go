package machine

import (
	"slices"

	"github.com/drover-vm/drover/internal/driver"
)

// Forecast says what an edit would do to a VM that exists. The fields of its spec that are in no list act at once.
type Forecast struct {
	// Refused is why it would be.
	Refused string `json:"refused,omitempty"`
	// Restart has the fields that wait for the next start, and Hotplug those that do so only if the hypervisor or the
	// guest cannot take them at once.
	Restart []string `json:"restart,omitempty"`
	Hotplug []string `json:"hotplug,omitempty"`
}

// Foresee sorts the differences between two Machines of a VM that runs.
func Foresee(was, is Resolved) (f Forecast) {
	old, next := was.Machine, is.Machine
	for _, field := range driver.RestartFields(old, next) {
		into := &f.Restart
		if slices.Contains([]string{"disks[0]", "disks", "nics", "cdroms", "limits"}, field) ||
			field == "cpus" && old.GetPlatform().GetCpuHotAdd() && next.GetCpus() > old.GetCpus() ||
			field == "memory_mib" && old.GetPlatform().GetMemoryHotAdd() && next.GetMemoryMib() > old.GetMemoryMib() {
			into = &f.Hotplug
		}
		*into = slices.Compact(append(*into, is.Origin(field).String()))
	}
	return f
}
