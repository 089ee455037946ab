package machine

import (
	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

// This file lists the fields that the API serves and nothing honours yet. A line goes when its field starts to work;
// the test behind docs/fields.tsv fails for a field that is neither here nor in effect.

func pendingInVM(s *api.VirtualMachineSpec) (r Refusals) {
	lifecycle := orZero(s.Lifecycle)
	r.pending(s.Instancetype != nil, "spec.instancetype")
	r.pending(orZero(s.Placement) != api.Placement{}, "spec.placement")
	r.pending(s.PlacementRef != nil, "spec.placementRef")
	r.pending(orZero(s.Snapshot).RevertToRef != nil, "spec.snapshot.revertToRef")
	r.pending(orZero(lifecycle.PostStart).Snapshot != nil, "spec.lifecycle.postStart.snapshot")
	r.pending(orZero(lifecycle.PreStop).Snapshot != nil, "spec.lifecycle.preStop.snapshot")
	return r
}

func pendingInNetwork(n *api.NetworkConfig) (r Refusals) {
	libvirt := orZero(n.Libvirt)
	r.pending(libvirt.NetworkName != "", "spec.network.libvirt.networkName")
	r.pending(libvirt.FilterRef != nil, "spec.network.libvirt.filterRef")
	// Another hypervisor's section is passed over, unless it is all that says what the network is.
	onlyElsewhere := n.Libvirt == nil && !departs(n.Type, api.NetworkTypeBridged)
	r.pending(onlyElsewhere && n.VSphere != nil, "spec.network.vsphere")
	r.pending(onlyElsewhere && n.Proxmox != nil, "spec.network.proxmox")
	return r
}

func pendingInProvider(s *api.ProviderSpec) (r Refusals) {
	r.pending(s.Endpoint != "", "spec.endpoint")
	r.pending(s.CredentialSecretRef != nil, "spec.credentialSecretRef")
	r.pending(s.CABundleRef != nil, "spec.caBundleRef")
	r.pending(s.InsecureSkipVerify, "spec.insecureSkipVerify")
	r.pending(orZero(s.Defaults) != api.ProviderDefaults{}, "spec.defaults")
	r.pending(s.RateLimit != nil, "spec.rateLimit")
	r.pending(s.Runtime != nil, "spec.runtime")
	r.pending(s.HealthCheck != nil, "spec.healthCheck")
	r.pending(s.ConnectionPooling != nil, "spec.connectionPooling")
	return r
}
