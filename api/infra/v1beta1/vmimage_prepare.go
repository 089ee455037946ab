package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ImagePrepare controls how an image reaches a Provider.
type ImagePrepare struct {
	// What to do where the image is absent: download it, fail, or wait for its file.
	// +kubebuilder:default="Import"
	// +optional
	OnMissing ImageMissingAction `json:"onMissing,omitempty"`
	// Compare the content with the given digest.
	// +kubebuilder:default=true
	// +optional
	ValidateChecksum *bool `json:"validateChecksum,omitempty"`
	// Time that preparation may take.
	// +kubebuilder:default="30m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 90s or 1h30m"
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`
	// Further attempts after a failure.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10
	// +optional
	Retries *int32 `json:"retries,omitempty"`
	// Import again, once for each edit of the spec, although the image is there.
	// +optional
	Force bool `json:"force,omitempty"`
	// Where and how it is stored.
	// +optional
	Storage *StoragePrepareOptions `json:"storage,omitempty"`
	// Processing after the import.
	// +optional
	Optimization *ImageOptimization `json:"optimization,omitempty"`
}

// StoragePrepareOptions says how an image is stored.
type StoragePrepareOptions struct {
	// Options for vSphere.
	// +optional
	VSphere *VSphereStorageOptions `json:"vsphere,omitempty"`
	// Options for libvirt and QEMU.
	// +optional
	Libvirt *LibvirtStorageOptions `json:"libvirt,omitempty"`
	// Format to store, where there is a choice.
	// +optional
	PreferredFormat ImageFormat `json:"preferredFormat,omitempty"`
	// Store it compressed.
	// +kubebuilder:default=false
	// +optional
	Compression bool `json:"compression,omitempty"`
}

// VSphereStorageOptions places an import on vSphere.
type VSphereStorageOptions struct {
	// Datastore to import to.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Datastore string `json:"datastore,omitempty"`
	// Folder for the template.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Folder string `json:"folder,omitempty"`
	// Allocate space only as it is written.
	// +optional
	ThinProvisioned *bool `json:"thinProvisioned,omitempty"`
	// How space is allocated.
	// +kubebuilder:validation:Enum=thin;thick;eagerzeroedthick
	// +optional
	DiskType string `json:"diskType,omitempty"`
}

// LibvirtStorageOptions places an import in a pool.
type LibvirtStorageOptions struct {
	// Pool to import to.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	StoragePool string `json:"storagePool,omitempty"`
	// Allocate space at once or as it is written.
	// +kubebuilder:validation:Enum=eager;lazy
	// +optional
	AllocationPolicy string `json:"allocationPolicy,omitempty"`
	// The qemu-img preallocation mode.
	// +kubebuilder:validation:Enum="off";metadata;falloc;full
	// +optional
	Preallocation string `json:"preallocation,omitempty"`
}

// ImageOptimization lists processing after an import.
type ImageOptimization struct {
	// Compress the result.
	// +kubebuilder:default=false
	// +optional
	EnableCompression bool `json:"enableCompression,omitempty"`
	// Store no block that holds only zeros. It overrides preallocation.
	// +kubebuilder:default=false
	// +optional
	RemoveUnusedSpace bool `json:"removeUnusedSpace,omitempty"`
	// Format to convert to.
	// +optional
	ConvertFormat ImageFormat `json:"convertFormat,omitempty"`
	// With force, fetch the source only if it has changed.
	// +kubebuilder:default=false
	// +optional
	EnableDeltaSync bool `json:"enableDeltaSync,omitempty"`
}

// ImageMissingAction says what to do where an image is absent.
// +kubebuilder:validation:Enum=Import;Fail;Wait
type ImageMissingAction string

// The values of ImageMissingAction.
const (
	ImageMissingActionImport ImageMissingAction = "Import"
	ImageMissingActionFail   ImageMissingAction = "Fail"
	ImageMissingActionWait   ImageMissingAction = "Wait"
)
