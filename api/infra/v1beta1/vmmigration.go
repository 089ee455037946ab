package v1beta1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// VMMigration is one move of a VM to another Provider.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:path=vmmigrations,shortName=vmmig,categories=drover
// +kubebuilder:printcolumn:name="Source",type=string,JSONPath=`.spec.source.vmRef.name`
// +kubebuilder:printcolumn:name="Target",type=string,JSONPath=`.spec.target.name`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Progress",type=string,JSONPath=`.status.progress.percentage`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type VMMigration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec VMMigrationSpec `json:"spec,omitzero"`
	// +kubebuilder:default={observedGeneration: 0}
	// +optional
	Status VMMigrationStatus `json:"status,omitzero"`
}

// VMMigrationList is a list of VMMigration objects.
// +kubebuilder:object:root=true
type VMMigrationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []VMMigration `json:"items"`
}

// VMMigrationSpec asks to move a VM to another Provider.
// +kubebuilder:validation:XValidation:rule="self.source.vmRef == oldSelf.source.vmRef",message="source.vmRef cannot change; create another VMMigration"
// +kubebuilder:validation:XValidation:rule="self.target.name == oldSelf.target.name",message="target.name cannot change; create another VMMigration"
// +kubebuilder:validation:XValidation:rule="self.target.providerRef == oldSelf.target.providerRef && has(self.target.__namespace__) == has(oldSelf.target.__namespace__) && (!has(self.target.__namespace__) || self.target.__namespace__ == oldSelf.target.__namespace__)",message="the target's Provider and namespace cannot change; create another VMMigration"
type VMMigrationSpec struct {
	// The VM to move.
	Source MigrationSource `json:"source"`
	// The VM to make.
	Target MigrationTarget `json:"target"`
	// How to move it.
	// +optional
	Options *MigrationOptions `json:"options,omitempty"`
	// Where disks rest on the way.
	// +optional
	Storage *MigrationStorage `json:"storage,omitempty"`
	// Notes for people.
	// +optional
	Metadata *MigrationMetadata `json:"metadata,omitempty"`
}

// MigrationSource is the VM that moves.
type MigrationSource struct {
	// The VirtualMachine.
	VMRef LocalObjectReference `json:"vmRef"`
	// Its Provider; found from the VM if unset.
	// +optional
	ProviderRef *ObjectRef `json:"providerRef,omitempty"`
	// A VMSnapshot to copy in place of its present state.
	// +optional
	SnapshotRef *LocalObjectReference `json:"snapshotRef,omitempty"`
	// Copy a source that runs on from a snapshot taken for the purpose. One that is off needs none.
	// +kubebuilder:default=true
	// +optional
	CreateSnapshot *bool `json:"createSnapshot,omitempty"`
	// Stop it before copying.
	// +kubebuilder:default=false
	// +optional
	PowerOffBeforeMigration bool `json:"powerOffBeforeMigration,omitempty"`
	// Delete it once the target is proven.
	// +kubebuilder:default=false
	// +optional
	DeleteAfterMigration bool `json:"deleteAfterMigration,omitempty"`
}

// MigrationTarget is the VM that a migration makes.
type MigrationTarget struct {
	// Its name, which must be free. For a live move within one Provider, it is the source's.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`
	// Its namespace; the migration's own if empty.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// Its Provider.
	ProviderRef ObjectRef `json:"providerRef"`
	// Its host; one that placement chooses if empty.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Host string `json:"host,omitempty"`
	// Its datastore; one that placement chooses if empty.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Datastore string `json:"datastore,omitempty"`
	// Its class; the source's if unset.
	// +optional
	ClassRef *LocalObjectReference `json:"classRef,omitempty"`
	// The VMImage to record for it.
	// +optional
	ImageRef *LocalObjectReference `json:"imageRef,omitempty"`
	// Its NICs.
	// +kubebuilder:validation:MaxItems=10
	// +optional
	Networks []VMNetworkRef `json:"networks,omitempty"`
	// Its data disks.
	// +kubebuilder:validation:MaxItems=20
	// +optional
	Disks []DiskSpec `json:"disks,omitempty"`
	// The VMPlacementPolicy to obey.
	// +optional
	PlacementRef *LocalObjectReference `json:"placementRef,omitempty"`
	// Start it.
	// +kubebuilder:default=false
	// +optional
	PowerOn bool `json:"powerOn,omitempty"`
	// Its labels.
	// +kubebuilder:validation:MaxProperties=50
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// Its annotations.
	// +kubebuilder:validation:MaxProperties=50
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
}

// MigrationOptions says how a VM moves.
type MigrationOptions struct {
	// Whether the source is off (Cold, the default), runs until a cutover (Warm), or never stops (Live).
	// +kubebuilder:validation:Enum=Cold;Warm;Live
	// +optional
	Mode string `json:"mode,omitempty"`
	// When the source is stopped.
	// +optional
	Cutover *MigrationCutover `json:"cutover,omitempty"`
	// Report the findings, and move nothing until this is false.
	// +optional
	PreflightOnly bool `json:"preflightOnly,omitempty"`
	// Most bytes per second, for all disks together.
	// +optional
	BandwidthLimit *resource.Quantity `json:"bandwidthLimit,omitempty"`
	// The target's disks and NICs. Unset is Virtio for a guest that has run on those, and otherwise Emulated.
	// +optional
	Devices DeviceKind `json:"devices,omitempty"`
	// Have virt-v2v install virtio drivers and qemu-guest-agent, and keep the guest's static addresses.
	// +optional
	AdaptGuest *GuestAdaptation `json:"adaptGuest,omitempty"`
	// The VMNetworkAttachment for a rehearsal's copy, which must lead nowhere. Without one, that has no NICs.
	// +optional
	RehearsalNetworkRef *LocalObjectReference `json:"rehearsalNetworkRef,omitempty"`
	// Format of the target's disks.
	// +kubebuilder:validation:Enum=qcow2;vmdk;raw
	// +optional
	DiskFormat string `json:"diskFormat,omitempty"`
	// Compress data on the way.
	// +kubebuilder:default=false
	// +optional
	Compress bool `json:"compress,omitempty"`
	// Compare digests of both sides.
	// +kubebuilder:default=true
	// +optional
	VerifyChecksums *bool `json:"verifyChecksums,omitempty"`
	// Time that the migration may take.
	// +kubebuilder:default="4h"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 90s or 1h30m"
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`
	// What follows a failure.
	// +optional
	RetryPolicy *MigrationRetryPolicy `json:"retryPolicy,omitempty"`
	// When intermediate data is removed.
	// +kubebuilder:default="OnSuccess"
	// +kubebuilder:validation:Enum=Always;OnSuccess;Never
	// +optional
	CleanupPolicy string `json:"cleanupPolicy,omitempty"`
	// Proofs that the target must give.
	// +optional
	ValidationChecks *ValidationChecks `json:"validationChecks,omitempty"`
}

// MigrationRetryPolicy spaces out further attempts.
type MigrationRetryPolicy struct {
	// Attempts after the first.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10
	// +optional
	MaxRetries *int32 `json:"maxRetries,omitempty"`
	// Wait before the first of them.
	// +kubebuilder:default="5m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 90s or 1h30m"
	// +optional
	RetryDelay *metav1.Duration `json:"retryDelay,omitempty"`
	// Factor by which each wait grows.
	// +kubebuilder:default=2
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10
	// +optional
	BackoffMultiplier *int32 `json:"backoffMultiplier,omitempty"`
}

// ValidationChecks selects proofs of a target.
type ValidationChecks struct {
	// Its disks have the source's sizes.
	// +kubebuilder:default=true
	// +optional
	CheckDiskSize *bool `json:"checkDiskSize,omitempty"`
	// Its disks have the source's content.
	// +kubebuilder:default=true
	// +optional
	CheckChecksum *bool `json:"checkChecksum,omitempty"`
	// Its guest starts.
	// +kubebuilder:default=false
	// +optional
	CheckBoot bool `json:"checkBoot,omitempty"`
	// Its guest is reachable.
	// +kubebuilder:default=false
	// +optional
	CheckConnectivity bool `json:"checkConnectivity,omitempty"`
}

// MigrationMetadata describes a migration to people.
type MigrationMetadata struct {
	// Why it is done.
	// +kubebuilder:validation:Enum=disaster-recovery;cloud-migration;provider-change;testing;maintenance
	// +optional
	Purpose string `json:"purpose,omitempty"`
	// Who asked for it.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	CreatedBy string `json:"createdBy,omitempty"`
	// Project that it belongs to.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Project string `json:"project,omitempty"`
	// Stage that it belongs to.
	// +kubebuilder:validation:Enum=dev;staging;prod;test;qa;uat
	// +optional
	Environment string `json:"environment,omitempty"`
	// Labels for sorting migrations.
	// +kubebuilder:validation:MaxProperties=50
	// +optional
	Tags map[string]string `json:"tags,omitempty"`
}

// VMMigrationStatus is how far a migration has come.
type VMMigrationStatus struct {
	// One-word summary.
	// +optional
	Phase MigrationPhase `json:"phase,omitempty"`
	// The VirtualMachine that it made.
	// +optional
	TargetVMRef *LocalObjectReference `json:"targetVMRef,omitempty"`
	// The VMSnapshot being copied.
	// +optional
	SnapshotRef string `json:"snapshotRef,omitempty"`
	// What the source hypervisor calls that snapshot.
	// +optional
	SnapshotID string `json:"snapshotID,omitempty"`
	// The source's disks as they are read: a snapshot's ID, or the VM's.
	// +optional
	ExportID string `json:"exportID,omitempty"`
	// The ID that this attempt's target has, and marks its disks with.
	// +optional
	ImportID string `json:"importID,omitempty"`
	// The hypervisor's task under way.
	// +optional
	TaskRef string `json:"taskRef,omitempty"`
	// What the target hypervisor calls the new VM.
	// +optional
	TargetVMID string `json:"targetVMID,omitempty"`
	// When it began.
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`
	// When it ended.
	// +optional
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`
	// Progress of the copying.
	// +optional
	Progress *MigrationProgress `json:"progress,omitempty"`
	// The disk on both sides.
	// +optional
	DiskInfo *MigrationDiskInfo `json:"diskInfo,omitempty"`
	// The intermediate copy.
	// +optional
	StorageInfo *MigrationStorageInfo `json:"storageInfo,omitempty"`
	// The claim that holds that copy.
	// +optional
	StoragePVCName string `json:"storagePVCName,omitempty"`
	// Attempts after the first.
	// +optional
	RetryCount int32 `json:"retryCount,omitempty"`
	// When the latest of them began.
	// +optional
	LastRetryTime *metav1.Time `json:"lastRetryTime,omitempty"`
	// What preflight has found.
	// +optional
	Findings []MigrationFinding `json:"findings,omitempty"`
	// The way that the data takes.
	// +optional
	Transport string `json:"transport,omitempty"`
	// The latest 20 rounds.
	// +optional
	Rounds []MigrationRound `json:"rounds,omitempty"`
	// From asking the source to shut down until the target ran; for a live move, the hypervisor's figure.
	// +optional
	Downtime *metav1.Duration `json:"downtime,omitempty"`
	// From then on the target stays whatever fails, and only a rollback returns to the source.
	// +optional
	CommitTime *metav1.Time `json:"commitTime,omitempty"`
	// The latest rehearsal.
	// +optional
	Rehearsal *MigrationRehearsal `json:"rehearsal,omitempty"`
	// Outcome of the proofs.
	// +optional
	ValidationResults *ValidationResults `json:"validationResults,omitempty"`
	// The state in one sentence.
	// +optional
	Message string `json:"message,omitempty"`
	// Ready, and the conditions that explain it.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// The generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// MigrationProgress measures a migration.
type MigrationProgress struct {
	// The step under way.
	// +optional
	CurrentPhase MigrationPhase `json:"currentPhase,omitempty"`
	// Bytes to move.
	// +optional
	TotalBytes int64 `json:"totalBytes,omitempty"`
	// Bytes moved so far.
	// +optional
	TransferredBytes int64 `json:"transferredBytes,omitempty"`
	// Share that is done.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	// +optional
	Percentage int32 `json:"percentage,omitempty"`
	// Time left.
	// +optional
	ETA *metav1.Duration `json:"eta,omitempty"`
	// Bytes per second.
	// +optional
	TransferRate int64 `json:"transferRate,omitempty"`
	// When this step began.
	// +optional
	PhaseStartTime *metav1.Time `json:"phaseStartTime,omitempty"`
}

// MigrationDiskInfo compares the boot disk on both sides. Its checksums are those of the latest round.
type MigrationDiskInfo struct {
	// What the source calls it.
	// +optional
	SourceDiskID string `json:"sourceDiskID,omitempty"`
	// Its format there.
	// +optional
	SourceFormat string `json:"sourceFormat,omitempty"`
	// Its size there.
	// +optional
	SourceSize *resource.Quantity `json:"sourceSize,omitempty"`
	// What the target calls it.
	// +optional
	TargetDiskID string `json:"targetDiskID,omitempty"`
	// Its format there.
	// +optional
	TargetFormat string `json:"targetFormat,omitempty"`
	// Its size there.
	// +optional
	TargetSize *resource.Quantity `json:"targetSize,omitempty"`
	// SHA-256 of what was transferred.
	// +optional
	Checksum string `json:"checksum,omitempty"`
	// SHA-256 as read from the source.
	// +optional
	SourceChecksum string `json:"sourceChecksum,omitempty"`
	// SHA-256 as read from the target.
	// +optional
	TargetChecksum string `json:"targetChecksum,omitempty"`
	// Its file on the target.
	// +optional
	TargetPath string `json:"targetPath,omitempty"`
}

// ValidationResults is the outcome of a target's proofs.
type ValidationResults struct {
	// The sizes agree.
	// +optional
	DiskSizeMatch *bool `json:"diskSizeMatch,omitempty"`
	// The content agrees.
	// +optional
	ChecksumMatch *bool `json:"checksumMatch,omitempty"`
	// The guest started.
	// +optional
	BootSuccess *bool `json:"bootSuccess,omitempty"`
	// The guest was reachable.
	// +optional
	ConnectivitySuccess *bool `json:"connectivitySuccess,omitempty"`
	// What went wrong.
	// +optional
	ValidationErrors []string `json:"validationErrors,omitempty"`
}

// MigrationPhase is a step of a migration.
// +kubebuilder:validation:Enum=Pending;Validating;Snapshotting;Exporting;Transferring;Converting;Importing;Creating;Validating-Target;Ready;Failed
type MigrationPhase string

// The values of MigrationPhase.
const (
	MigrationPhasePending          MigrationPhase = "Pending"
	MigrationPhaseValidating       MigrationPhase = "Validating"
	MigrationPhaseSnapshotting     MigrationPhase = "Snapshotting"
	MigrationPhaseExporting        MigrationPhase = "Exporting"
	MigrationPhaseTransferring     MigrationPhase = "Transferring"
	MigrationPhaseConverting       MigrationPhase = "Converting"
	MigrationPhaseImporting        MigrationPhase = "Importing"
	MigrationPhaseCreating         MigrationPhase = "Creating"
	MigrationPhaseValidatingTarget MigrationPhase = "Validating-Target"
	MigrationPhaseReady            MigrationPhase = "Ready"
	MigrationPhaseFailed           MigrationPhase = "Failed"
)
