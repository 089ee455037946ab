package machine

import (
	"fmt"
	"time"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

// This file lists the fields that the API serves and nothing honours yet. A line goes when its field starts to work;
// the test behind docs/fields.tsv fails for a field that is neither here nor in effect.

func pendingInVM(s *api.VirtualMachineSpec) (r Refusals) {
	lifecycle := orZero(s.Lifecycle)
	r.pending(s.Instancetype != nil, "spec.instancetype")
	r.pending(s.ImportedDisk != nil, "spec.importedDisk")
	r.pending(orZero(s.UserData).Ignition != nil, "spec.userData.ignition")
	r.pending(orZero(s.Placement) != api.Placement{}, "spec.placement")
	r.pending(s.PlacementRef != nil, "spec.placementRef")
	r.pending(len(s.Tags) > 0, "spec.tags")
	r.pending(orZero(s.Resources).GPU != nil, "spec.resources.gpu")
	r.pending(orZero(s.Snapshot).RevertToRef != nil, "spec.snapshot.revertToRef")
	r.pending(lifecycle.PostStart != nil, "spec.lifecycle.postStart")
	r.pending(lifecycle.PreStop != nil, "spec.lifecycle.preStop")
	for i, network := range s.Networks {
		at := fmt.Sprintf("spec.networks[%d].", i)
		r.pending(network.NetworkRef != nil, at+"networkRef")
		r.pending(network.IPAddress != "", at+"ipAddress")
		r.pending(network.Prefix != nil, at+"prefix")
		r.pending(network.Gateway != "", at+"gateway")
		r.pending(network.DNS != "", at+"dns")
	}
	for i, disk := range s.Disks {
		at := fmt.Sprintf("spec.disks[%d].", i)
		r.pending(departs(disk.Type, "thin"), at+"type")
		r.pending(departs(disk.ExpandPolicy, "Offline"), at+"expandPolicy")
		r.pending(disk.StorageClass != "", at+"storageClass")
		r.pending(disk.SCSI != nil, at+"scsi")
	}
	return r
}

func pendingInClass(s *api.VMClassSpec) (r Refusals) {
	disk, performance, security := orZero(s.DiskDefaults), orZero(s.PerformanceProfile), orZero(s.SecurityProfile)
	r.pending(departs(s.Firmware, api.FirmwareBIOS), "spec.firmware")
	r.pending(departs(disk.Type, api.DiskTypeThin), "spec.diskDefaults.type")
	r.pending(disk.IOPS != nil, "spec.diskDefaults.iops")
	r.pending(disk.StorageClass != "", "spec.diskDefaults.storageClass")
	r.pending(len(s.ExtraConfig) > 0, "spec.extraConfig")
	r.pending(orZero(s.ResourceLimits) != api.VMResourceLimits{}, "spec.resourceLimits")
	r.pending(performance.CPUHotAddEnabled, "spec.performanceProfile.cpuHotAddEnabled")
	r.pending(performance.MemoryHotAddEnabled, "spec.performanceProfile.memoryHotAddEnabled")
	r.pending(performance.VirtualizationBasedSecurity, "spec.performanceProfile.virtualizationBasedSecurity")
	r.pending(performance.NestedVirtualization, "spec.performanceProfile.nestedVirtualization")
	r.pending(performance.HyperThreadingPolicy == "require", "spec.performanceProfile.hyperThreadingPolicy")
	r.pending(security.SecureBoot, "spec.securityProfile.secureBoot")
	r.pending(security.TPMEnabled, "spec.securityProfile.tpmEnabled")
	r.pending(security.TPMVersion != "", "spec.securityProfile.tpmVersion")
	r.pending(security.VTDEnabled, "spec.securityProfile.vtdEnabled")
	r.pending(orZero(security.EncryptionPolicy) != api.EncryptionPolicy{}, "spec.securityProfile.encryptionPolicy")
	return r
}

func pendingInImage(s *api.VMImageSpec) (r Refusals) {
	file, prepare, os := orZero(s.Source.Libvirt), orZero(s.Prepare), orZero(s.Distribution)
	r.pending(s.Source.Catalog != "", "spec.source.catalog")
	r.pending(s.Source.HTTP != nil, "spec.source.http")
	r.pending(s.Source.Registry != nil, "spec.source.registry")
	r.pending(file.URL != "", "spec.source.libvirt.url")
	r.pending(file.StoragePool != "", "spec.source.libvirt.storagePool")
	r.pending(departs(file.Format, api.ImageFormatQCOW2) && file.Format != api.ImageFormatRaw, "spec.source.libvirt.format")
	r.pending(departs(prepare.OnMissing, api.ImageMissingActionImport), "spec.prepare.onMissing")
	r.pending(departs(orZero(prepare.Timeout).Duration, 30*time.Minute), "spec.prepare.timeout")
	r.pending(prepare.Retries != nil && *prepare.Retries != 3, "spec.prepare.retries")
	r.pending(prepare.Force, "spec.prepare.force")
	r.pending(orZero(prepare.Storage) != api.StoragePrepareOptions{}, "spec.prepare.storage")
	r.pending(orZero(prepare.Optimization) != api.ImageOptimization{}, "spec.prepare.optimization")
	// Windows needs other devices than every guest gets now.
	r.pending(os.Family == "windows", "spec.distribution.family")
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
