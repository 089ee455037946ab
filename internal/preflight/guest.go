package preflight

import (
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Adaptation is what a target's driver can do for a guest.
type Adaptation struct {
	// None is why it can do nothing, and NoWindowsDrivers why it has none of those. Each has its fix.
	None, NoWindowsDrivers string
}

// GivesVirtio says that a guest which is adapted can drive virtio afterwards.
func (a Adaptation) GivesVirtio(guest *driverv1.Portrait) bool {
	return a.None == "" && (!guest.GetWindows() || a.NoWindowsDrivers == "")
}

// Judge says what a guest that is to be adapted goes without.
func (a Adaptation) Judge(guest *driverv1.Portrait, to api.ProviderType) (f Findings) {
	f.BlockIf(to == api.ProviderTypeVSphere, "Guest", "a guest is adapted to virtio, which vSphere does not have; leave that option out")
	f.WarnIf(a.None != "", "Guest", "the guest is not adapted, so it gets no virtio drivers and no qemu-guest-agent, keeps VMware Tools, and may lose static addresses: %s", a.None)
	f.WarnIf(a.None == "" && !a.GivesVirtio(guest), "Guest", "Windows gets no virtio drivers and no agent; %s", a.NoWindowsDrivers)
	return f
}
