package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infra "github.com/drover-vm/drover/api/infra/v1beta1"
)

// MigrationPlan moves many VMs from one Provider to another, in waves. Until it is started it only reports.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:path=migrationplans,categories=drover
// +kubebuilder:printcolumn:name="From",type=string,JSONPath=`.spec.from`
// +kubebuilder:printcolumn:name="To",type=string,JSONPath=`.spec.to.name`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type MigrationPlan struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec MigrationPlanSpec `json:"spec"`
	// +kubebuilder:default={observedGeneration: 0}
	// +optional
	Status MigrationPlanStatus `json:"status,omitzero"`
}

// MigrationPlanList is a list of MigrationPlan objects.
// +kubebuilder:object:root=true
type MigrationPlanList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []MigrationPlan `json:"items"`
}

// MigrationPlanSpec says what moves where, and in which order. An edit holds for the VMs that have yet to begin.
// +kubebuilder:validation:XValidation:rule="self.from == oldSelf.from && self.to == oldSelf.to",message="from and to cannot change; create another MigrationPlan"
type MigrationPlanSpec struct {
	// The Provider that the VMs leave, in this namespace.
	// +kubebuilder:validation:MaxLength=253
	From string `json:"from"`
	// The Provider that they go to.
	To infra.ObjectRef `json:"to"`
	// Copy, and cut each wave over when it is due.
	// +optional
	Started bool `json:"started,omitempty"`
	// Begin nothing more. What is under way goes on.
	// +optional
	Paused bool `json:"paused,omitempty"`
	// Have virt-v2v make each guest fit for virtio, and keep its static addresses.
	// +optional
	AdaptGuests bool `json:"adaptGuests,omitempty"`
	// Proofs that each VM must give, in a rehearsal too.
	// +optional
	Checks *infra.ValidationChecks `json:"checks,omitempty"`
	// The VMNetworkAttachment for a rehearsal's copies, which must lead nowhere. Without one they have no NICs.
	// +optional
	RehearsalNetworkRef *infra.LocalObjectReference `json:"rehearsalNetworkRef,omitempty"`
	// How much goes on at once.
	// +kubebuilder:default={}
	// +optional
	Limits PlanLimits `json:"limits,omitzero"`
	// Where each of the source's networks leads.
	// +listType=map
	// +listMapKey=from
	// +kubebuilder:validation:MaxItems=1000
	// +optional
	Networks []NetworkMapping `json:"networks,omitempty"`
	// Where the VMs of each datastore go.
	// +listType=map
	// +listMapKey=from
	// +kubebuilder:validation:MaxItems=1000
	// +optional
	Storage []StorageMapping `json:"storage,omitempty"`
	// The waves, in their order.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=100
	Waves []Wave `json:"waves"`
	// The VMs as they were when they were planned.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=2000
	VMs []PlannedVM `json:"vms"`
}

// PlanLimits bound the VMs that are being copied, rehearsed or cut over. Those that wait for their cutover do not count.
type PlanLimits struct {
	// In all.
	// +kubebuilder:default=16
	// +kubebuilder:validation:Minimum=1
	// +optional
	Total int32 `json:"total,omitempty"`
	// On one of the source's hosts.
	// +kubebuilder:default=4
	// +kubebuilder:validation:Minimum=1
	// +optional
	PerHost int32 `json:"perHost,omitempty"`
	// On one of its datastores.
	// +kubebuilder:default=8
	// +kubebuilder:validation:Minimum=1
	// +optional
	PerDatastore int32 `json:"perDatastore,omitempty"`
	// Most bytes per second for each.
	// +optional
	Bandwidth *resource.Quantity `json:"bandwidth,omitempty"`
}

// NetworkMapping is unmapped until it has one of networkRef, bridge and default.
// +kubebuilder:validation:XValidation:rule="[has(self.networkRef), has(self.bridge), has(self.default)].filter(x, x).size() <= 1",message="give one of networkRef, bridge and default"
type NetworkMapping struct {
	// The source's port group, bridge or network.
	From string `json:"from"`
	// A VMNetworkAttachment for the target.
	// +optional
	NetworkRef *infra.LocalObjectReference `json:"networkRef,omitempty"`
	// A bridge or network of the target's, for which the plan makes one.
	// +optional
	Bridge string `json:"bridge,omitempty"`
	// The VLAN on that bridge.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=4094
	// +optional
	VLAN int32 `json:"vlan,omitempty"`
	// The target's default network, where addresses change.
	// +optional
	Default bool `json:"default,omitempty"`
}

// StorageMapping holds for all disks of a VM whose boot disk is on a datastore.
type StorageMapping struct {
	// The source's datastore.
	From string `json:"from"`
	// The target's; one that placement chooses if empty.
	// +optional
	To string `json:"to,omitempty"`
}

// Wave is VMs that are cut over together, once all of them are ready for that.
type Wave struct {
	// Its name.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// When; as soon as it can if unset.
	// +optional
	Cutover *infra.MigrationCutover `json:"cutover,omitempty"`
	// For each source that runs, before any is stopped.
	// +optional
	Before *WaveHook `json:"before,omitempty"`
	// For each target that runs, once all have moved.
	// +optional
	After *WaveHook `json:"after,omitempty"`
	// Names from spec.vms.
	// +kubebuilder:validation:MaxItems=2000
	VMs []string `json:"vms"`
}

// WaveHook runs its command and then makes its request.
type WaveHook struct {
	// Run a command in the guest.
	// +optional
	Exec *infra.ExecAction `json:"exec,omitempty"`
	// Request a URL.
	// +optional
	HTTPGet *infra.HTTPGetAction `json:"httpGet,omitempty"`
}

// PlannedVM is one of the source's VMs.
type PlannedVM struct {
	// The name of its VirtualMachine, which the plan makes if there is none. Its target's has the Provider's name added.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`
	// Its ID on the hypervisor.
	ID string `json:"id"`
	// Its name there, for people.
	// +optional
	Title string `json:"title,omitempty"`
	// A digest of its firmware, disks and NICs. If those change it is blocked; without one, it is taken as it is.
	// +optional
	Fingerprint string `json:"fingerprint,omitempty"`
	// Whether it is copied after its cutover (Cold, the default), or before.
	// +kubebuilder:validation:Enum=Cold;Warm
	// +optional
	Mode string `json:"mode,omitempty"`
	// Those of its NICs that have static addresses.
	// +kubebuilder:validation:MaxItems=10
	// +optional
	NICs []infra.StaticNIC `json:"nics,omitempty"`
}

// MigrationPlanStatus is a plan's report and its progress.
type MigrationPlanStatus struct {
	// What preflight has found about the VMs that have yet to begin.
	// +optional
	Findings []PlanFinding `json:"findings,omitempty"`
	// Bytes per second that one VM has been copied at between these Providers; zero until one has.
	// +optional
	TransferRate int64 `json:"transferRate,omitempty"`
	// Each wave.
	// +optional
	Waves []WaveStatus `json:"waves,omitempty"`
	// Each VM that is in one.
	// +optional
	VMs []PlannedVMStatus `json:"vms,omitempty"`
	// The state in one sentence.
	// +optional
	Message string `json:"message,omitempty"`
	// Ready, and the conditions that explain it.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// The generation that this status is about.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// PlanFinding is one that some VMs share.
type PlanFinding struct {
	infra.MigrationFinding `json:",inline"`

	// Their names.
	// +optional
	VMs []string `json:"vms,omitempty"`
}

// WaveStatus is how far a wave has come.
type WaveStatus struct {
	// Its name.
	Name string `json:"name"`
	// One word for it.
	Phase PlanPhase `json:"phase"`
	// About how much its disks hold.
	// +optional
	Bytes int64 `json:"bytes,omitempty"`
	// The time for that at transferRate, one VM after another.
	// +optional
	Estimate *metav1.Duration `json:"estimate,omitempty"`
	// What holds it.
	// +optional
	Message string `json:"message,omitempty"`
}

// PlannedVMStatus is how far a VM has come.
type PlannedVMStatus struct {
	// Its name.
	Name string `json:"name"`
	// One word for it.
	Phase PlanPhase `json:"phase"`
	// About how much its disks hold.
	// +optional
	Bytes int64 `json:"bytes,omitempty"`
	// The share of its present copy that is done.
	// +optional
	Percentage int32 `json:"percentage,omitempty"`
	// Why it has failed, or how its rehearsal went.
	// +optional
	Message string `json:"message,omitempty"`
}

// PlanPhase is the state of a wave or of a VM.
// +kubebuilder:validation:Enum=Pending;Blocked;Copying;Rehearsing;Staged;CuttingOver;Moved;Failed;RollingBack;RolledBack
type PlanPhase string

// The values of PlanPhase. What is Staged waits only for its cutover.
const (
	PlanPending     PlanPhase = "Pending"
	PlanBlocked     PlanPhase = "Blocked"
	PlanCopying     PlanPhase = "Copying"
	PlanRehearsing  PlanPhase = "Rehearsing"
	PlanStaged      PlanPhase = "Staged"
	PlanCuttingOver PlanPhase = "CuttingOver"
	PlanMoved       PlanPhase = "Moved"
	PlanFailed      PlanPhase = "Failed"
	PlanRollingBack PlanPhase = "RollingBack"
	PlanRolledBack  PlanPhase = "RolledBack"
)

// AnnotationRequest asks a MigrationPlan for one thing, and is taken off when that is noted: start, test, cutover or
// rollback, a space, and names of waves with spaces between them.
const AnnotationRequest = "drover.dev/request"
