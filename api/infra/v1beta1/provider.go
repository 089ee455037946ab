package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Provider is one hypervisor.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:path=providers,shortName=prov,categories=drover
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.spec.type`
// +kubebuilder:printcolumn:name="Endpoint",type=string,JSONPath=`.spec.endpoint`
// +kubebuilder:printcolumn:name="Healthy",type=boolean,JSONPath=`.status.healthy`
// +kubebuilder:printcolumn:name="Connected VMs",type=integer,JSONPath=`.status.connectedVMs`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Provider struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec ProviderSpec `json:"spec,omitzero"`
	// +kubebuilder:default={observedGeneration: 0}
	// +optional
	Status ProviderStatus `json:"status,omitzero"`
}

// ProviderList is a list of Provider objects.
// +kubebuilder:object:root=true
type ProviderList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Provider `json:"items"`
}

// ProviderSpec says how to reach one hypervisor and who may use it.
// +kubebuilder:validation:XValidation:rule="self.type == oldSelf.type",message="type cannot change; create another Provider"
// +kubebuilder:validation:XValidation:rule="self.type in ['qemu', 'firecracker', 'kubevirt', 'libvirt'] || has(self.endpoint)",message="this type of Provider needs an endpoint"
// +kubebuilder:validation:XValidation:rule="!has(self.remote) || !has(self.runtime)",message="give one of remote and runtime"
// +kubebuilder:validation:XValidation:rule="!(self.type in ['qemu', 'firecracker']) || has(self.remote) == has(oldSelf.remote)",message="this Provider's VMs are on one host; create another Provider"
type ProviderSpec struct {
	// Which driver serves this Provider.
	Type ProviderType `json:"type"`
	// Address of the hypervisor, in the form that its driver takes. Local drivers need none.
	// +kubebuilder:validation:Pattern=`^[a-z][a-z0-9+.-]*://.*$`
	// +optional
	Endpoint string `json:"endpoint,omitempty"`
	// Secret that holds the login.
	// +optional
	CredentialSecretRef *ObjectRef `json:"credentialSecretRef,omitempty"`
	// Accept any TLS certificate from the hypervisor.
	// +kubebuilder:default=false
	// +optional
	InsecureSkipVerify bool `json:"insecureSkipVerify,omitempty"`
	// Where VMs go when they do not say.
	// +optional
	Defaults *ProviderDefaults `json:"defaults,omitempty"`
	// Cap on calls to the hypervisor. Without it only concurrency is bounded.
	// +optional
	RateLimit *RateLimit `json:"rateLimit,omitempty"`
	// Run the driver in its own Deployment. A standalone runs it in its own process, and says so.
	// +optional
	Runtime *ProviderRuntimeSpec `json:"runtime,omitempty"`
	// The driver runs on a host of its own, which `drover provider enrol` has set up.
	// +optional
	Remote *ProviderRemote `json:"remote,omitempty"`
	// How the hypervisor is probed.
	// +optional
	HealthCheck *ProviderHealthCheck `json:"healthCheck,omitempty"`
	// Bounds on connections to the hypervisor.
	// +optional
	ConnectionPooling *ConnectionPooling `json:"connectionPooling,omitempty"`
	// Other namespaces that may use this Provider. Unset means all of them in the home namespace, and none elsewhere.
	// +optional
	AllowedNamespaces *metav1.LabelSelector `json:"allowedNamespaces,omitempty"`
	// How QEMU and libvirt run guest code. Auto, the default, takes KVM where it works.
	// +optional
	Accelerator Accelerator `json:"accelerator,omitempty"`
	// Host directories that path fields may name, besides the Provider's import directory.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=4096
	// +kubebuilder:validation:items:Pattern=`^/`
	// +optional
	AllowedPaths []string `json:"allowedPaths,omitempty"`
	// Devices of the host that VMs may ask for, by name, in hostDevices or as a GPU's type.
	// +kubebuilder:validation:MaxItems=256
	// +optional
	HostDevices []HostDevice `json:"hostDevices,omitempty"`
	// Secret whose ca.crt signs the hypervisor's certificate.
	// +optional
	CABundleRef *LocalObjectReference `json:"caBundleRef,omitempty"`
	// In the home namespace, the VMNetworkAttachment whose rules hold for sandboxes that leave theirs Unmanaged.
	// +optional
	SandboxNetworkRef *LocalObjectReference `json:"sandboxNetworkRef,omitempty"`
	// How VMs are made on KubeVirt.
	// +optional
	KubeVirt *KubeVirtSettings `json:"kubevirt,omitempty"`
	// What placement is to know of all its hosts.
	// +optional
	AllHosts *HostTraits `json:"allHosts,omitempty"`
	// The same for single clusters and hosts. Lists add up; otherwise a host's entry comes before its cluster's, and
	// that before allHosts.
	// +kubebuilder:validation:MaxItems=2000
	// +optional
	Hosts []ProviderHost `json:"hosts,omitempty"`
}

// HostDevice is a device that one VM at a time may have.
// +kubebuilder:validation:XValidation:rule="[has(self.pci), has(self.usb), has(self.disk)].filter(given, given).size() == 1 || has(self.resource) && !has(self.pci) && !has(self.usb) && !has(self.disk)",message="give one of pci, usb and disk, or a resource"
type HostDevice struct {
	// What VMs call it. Devices that are as good as one another may share a name.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-zA-Z0-9_-]+$`
	Name string `json:"name"`
	// Address of a PCI device that is bound to vfio-pci, such as 0000:01:00.0.
	// +kubebuilder:validation:Pattern=`^([0-9a-fA-F]{4}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$`
	// +optional
	PCI string `json:"pci,omitempty"`
	// Vendor and product of a USB device, such as 1050:0407.
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{4}:[0-9a-fA-F]{4}$`
	// +optional
	USB string `json:"usb,omitempty"`
	// Path of a block device, best one in /dev/disk/by-id. Its data outlives the VM.
	// +kubebuilder:validation:MaxLength=4096
	// +kubebuilder:validation:Pattern=`^/`
	// +optional
	Disk string `json:"disk,omitempty"`
	// What instance types call it. On KubeVirt it is a device plugin's resource, and on Proxmox VE a resource mapping:
	// usb/NAME for a USB device, and otherwise the part after the last slash.
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-zA-Z0-9.-]+/)?[a-zA-Z0-9_.-]+$`
	// +optional
	Resource string `json:"resource,omitempty"`
	// Namespaces besides the Provider's own whose VMs may have it.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	// +optional
	Namespaces []string `json:"namespaces,omitempty"`
}

// ProviderDefaults fills in what a VM leaves open.
type ProviderDefaults struct {
	// Datastore for disks.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Datastore string `json:"datastore,omitempty"`
	// Cluster to run in.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Cluster string `json:"cluster,omitempty"`
	// Inventory folder.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Folder string `json:"folder,omitempty"`
	// Resource pool to draw from.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	ResourcePool string `json:"resourcePool,omitempty"`
	// Network for NICs that name none.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Network string `json:"network,omitempty"`
	// Datastore cluster for disks.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	StoragePod string `json:"storagePod,omitempty"`
	// vCenter datacenter.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Datacenter string `json:"datacenter,omitempty"`
}

// RateLimit is a token bucket.
type RateLimit struct {
	// Calls per second, sustained.
	// +kubebuilder:default=10
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	// +optional
	QPS *int32 `json:"qps,omitempty"`
	// Calls allowed at once after a quiet spell.
	// +kubebuilder:default=20
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2000
	// +optional
	Burst *int32 `json:"burst,omitempty"`
}

// ProviderHealthCheck tunes the probe of a hypervisor.
type ProviderHealthCheck struct {
	// Probe at all.
	// +kubebuilder:default=true
	// +optional
	Enabled *bool `json:"enabled,omitempty"`
	// Time between probes.
	// +kubebuilder:default="30s"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 90s or 1h30m"
	// +optional
	Interval *metav1.Duration `json:"interval,omitempty"`
	// Time one probe may take.
	// +kubebuilder:default="10s"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 90s or 1h30m"
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`
	// Failures in a row that make the Provider unhealthy.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10
	// +optional
	FailureThreshold *int32 `json:"failureThreshold,omitempty"`
	// Successes in a row that make it healthy again.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10
	// +optional
	SuccessThreshold *int32 `json:"successThreshold,omitempty"`
}

// ConnectionPooling bounds the connections to a hypervisor.
type ConnectionPooling struct {
	// Most connections open at once.
	// +kubebuilder:default=10
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	// +optional
	MaxConnections *int32 `json:"maxConnections,omitempty"`
	// Most unused connections kept open.
	// +kubebuilder:default=5
	// +kubebuilder:validation:Minimum=1
	// +optional
	MaxIdleConnections *int32 `json:"maxIdleConnections,omitempty"`
	// Time allowed for connecting.
	// +kubebuilder:default="30s"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 90s or 1h30m"
	// +optional
	ConnectionTimeout *metav1.Duration `json:"connectionTimeout,omitempty"`
	// Time after which an unused connection closes.
	// +kubebuilder:default="5m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 90s or 1h30m"
	// +optional
	IdleTimeout *metav1.Duration `json:"idleTimeout,omitempty"`
}

// ProviderStatus is what is known about a hypervisor.
type ProviderStatus struct {
	// The hypervisor answers and can run VMs.
	// +optional
	Healthy bool `json:"healthy,omitempty"`
	// Time of the latest recorded probe.
	// +optional
	LastHealthCheck *metav1.Time `json:"lastHealthCheck,omitempty"`
	// State of the driver's Deployment.
	// +optional
	Runtime *ProviderRuntimeStatus `json:"runtime,omitempty"`
	// What the driver can do here.
	// +optional
	Capabilities []ProviderCapability `json:"capabilities,omitempty"`
	// The hypervisor's name and version.
	// +optional
	Version string `json:"version,omitempty"`
	// Number of our VMs on the hypervisor.
	// +optional
	ConnectedVMs int32 `json:"connectedVMs,omitempty"`
	// Capacity, and how much of it is taken.
	// +optional
	ResourceUsage *ProviderResourceUsage `json:"resourceUsage,omitempty"`
	// Outcome of adopting existing VMs.
	// +optional
	Adoption *ProviderAdoptionStatus `json:"adoption,omitempty"`
	// The accelerator in use: KVM or Emulation.
	// +optional
	Accelerator Accelerator `json:"accelerator,omitempty"`
	// Ready, and the conditions that explain it.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// The generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// ProviderResourceUsage is a hypervisor's load.
type ProviderResourceUsage struct {
	// Processor capacity, in MHz.
	// +optional
	CPU *ResourceUsageStats `json:"cpu,omitempty"`
	// Memory, in bytes.
	// +optional
	Memory *ResourceUsageStats `json:"memory,omitempty"`
	// Storage, in bytes.
	// +optional
	Storage *ResourceUsageStats `json:"storage,omitempty"`
	// Traffic counters.
	// +optional
	Network *NetworkUsageStats `json:"network,omitempty"`
}

// ResourceUsageStats is the use of one resource.
type ResourceUsageStats struct {
	// All there is.
	// +optional
	Total int64 `json:"total,omitempty"`
	// The part that is taken.
	// +optional
	Used int64 `json:"used,omitempty"`
	// The part that is free.
	// +optional
	Available int64 `json:"available,omitempty"`
	// Used as a share of total.
	// +optional
	UsagePercent int32 `json:"usagePercent,omitempty"`
}

// NetworkUsageStats counts traffic.
type NetworkUsageStats struct {
	// Bytes in.
	// +optional
	BytesReceived int64 `json:"bytesReceived,omitempty"`
	// Bytes out.
	// +optional
	BytesSent int64 `json:"bytesSent,omitempty"`
	// Packets in.
	// +optional
	PacketsReceived int64 `json:"packetsReceived,omitempty"`
	// Packets out.
	// +optional
	PacketsSent int64 `json:"packetsSent,omitempty"`
}

// ProviderAdoptionStatus sums up the search for VMs to adopt.
type ProviderAdoptionStatus struct {
	// Time of the latest search.
	// +optional
	LastDiscoveryTime *metav1.Time `json:"lastDiscoveryTime,omitempty"`
	// VMs that it found.
	// +optional
	DiscoveredVMs int32 `json:"discoveredVMs,omitempty"`
	// VMs that now have an object.
	// +optional
	AdoptedVMs int32 `json:"adoptedVMs,omitempty"`
	// VMs that could not be given one.
	// +optional
	FailedAdoptions int32 `json:"failedAdoptions,omitempty"`
	// The state in one sentence.
	// +optional
	Message string `json:"message,omitempty"`
}

// ProviderType names a driver.
// +kubebuilder:validation:Enum=vsphere;libvirt;firecracker;qemu;proxmox;kubevirt
type ProviderType string

// The values of ProviderType.
const (
	ProviderTypeVSphere     ProviderType = "vsphere"
	ProviderTypeLibvirt     ProviderType = "libvirt"
	ProviderTypeFirecracker ProviderType = "firecracker"
	ProviderTypeQEMU        ProviderType = "qemu"
	ProviderTypeProxmox     ProviderType = "proxmox"
	ProviderTypeKubeVirt    ProviderType = "kubevirt"
)

// ProviderCapability is something that a driver can do.
// +kubebuilder:validation:Enum=VirtualMachines;Snapshots;Cloning;LiveMigration;ConsoleAccess;DiskManagement;NetworkManagement;GPUPassthrough;HighAvailability;Backup;Templates
type ProviderCapability string

// The values of ProviderCapability.
const (
	ProviderCapabilityVirtualMachines   ProviderCapability = "VirtualMachines"
	ProviderCapabilitySnapshots         ProviderCapability = "Snapshots"
	ProviderCapabilityCloning           ProviderCapability = "Cloning"
	ProviderCapabilityLiveMigration     ProviderCapability = "LiveMigration"
	ProviderCapabilityConsoleAccess     ProviderCapability = "ConsoleAccess"
	ProviderCapabilityDiskManagement    ProviderCapability = "DiskManagement"
	ProviderCapabilityNetworkManagement ProviderCapability = "NetworkManagement"
	ProviderCapabilityGPUPassthrough    ProviderCapability = "GPUPassthrough"
	ProviderCapabilityHighAvailability  ProviderCapability = "HighAvailability"
	ProviderCapabilityBackup            ProviderCapability = "Backup"
	ProviderCapabilityTemplates         ProviderCapability = "Templates"
)

// Accelerator says how guest code is run.
// +kubebuilder:validation:Enum=Auto;KVM;Emulation
type Accelerator string

// The values of Accelerator.
const (
	AcceleratorAuto      Accelerator = "Auto"
	AcceleratorKVM       Accelerator = "KVM"
	AcceleratorEmulation Accelerator = "Emulation"
)

// RunsOnItsHost says that the VMs of such a Provider are processes where its driver runs.
func (t ProviderType) RunsOnItsHost() bool {
	return t == ProviderTypeQEMU || t == ProviderTypeFirecracker
}
