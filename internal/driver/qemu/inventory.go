package qemu

import (
	"github.com/prometheus/procfs"

	"github.com/drover-vm/drover/internal/driver/hardware"
)

// datastore is the name of the Provider's directory, its only one.
const datastore = "default"

// offer looks each time, so that a package is found as soon as it is installed.
func (h *installation) offer() hardware.Offer {
	_, noFirmware := findFirmware(true, 0)
	_, noTPM := swtpm.Path()
	offer := hardware.Offer{KVM: h.kvm, Nested: !h.kvm || kvmNests(), SecureBoot: noFirmware == nil, TPM: noTPM == nil}
	if proc, err := procfs.NewDefaultFS(); err == nil && h.kvm {
		if cpus, _ := proc.CPUInfo(); len(cpus) > 0 {
			offer.Flags = cpus[0].Flags
		}
	}
	return offer
}
