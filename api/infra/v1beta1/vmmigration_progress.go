package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The values of MigrationOptions.Mode.
const (
	MigrationCold = "Cold"
	MigrationWarm = "Warm"
	MigrationLive = "Live"
)

// MigrationCutover says when a warm migration stops its source. With neither field, that is once the rounds have converged.
// +kubebuilder:validation:XValidation:rule="!(has(self.at) && has(self.manual) && self.manual)",message="give at or manual, not both"
type MigrationCutover struct {
	// At this time, or after the first round if that is later.
	// +optional
	At *metav1.Time `json:"at,omitempty"`
	// Only on `drover migrate cutover`, which also comes before the other two.
	// +optional
	Manual bool `json:"manual,omitempty"`
}

// MigrationFinding is something that preflight has found.
type MigrationFinding struct {
	// A Blocker keeps the migration from starting, and a Warning does not.
	// +kubebuilder:validation:Enum=Blocker;Warning
	Severity string `json:"severity"`
	// What it is about, in one word, such as Firmware or Network.
	Cause string `json:"cause"`
	// What is the matter, and the fix.
	Message string `json:"message"`
}

// The values of MigrationFinding.Severity.
const (
	FindingBlocker = "Blocker"
	FindingWarning = "Warning"
)

// MigrationRound is one pass over the disks that has been verified.
type MigrationRound struct {
	// The first is 1, and copies everything.
	Number int32 `json:"number"`
	// Bytes that it covered.
	Bytes int64 `json:"bytes"`
	// How long it took.
	Duration metav1.Duration `json:"duration"`
}

// GuestAdaptation is what is known of a guest that is to be adapted.
type GuestAdaptation struct {
	// Those of its NICs that have static addresses.
	// +kubebuilder:validation:MaxItems=10
	// +optional
	NICs []StaticNIC `json:"nics,omitempty"`
}

// StaticNIC is a NIC whose addresses are set in its guest.
type StaticNIC struct {
	// Its MAC.
	// +kubebuilder:validation:MaxLength=17
	MAC string `json:"mac"`
	// Its addresses, each with its prefix length.
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:MinItems=1
	Addresses []string `json:"addresses"`
	// Its default gateways. Only Windows has to be told.
	// +kubebuilder:validation:MaxItems=2
	// +optional
	Gateways []string `json:"gateways,omitempty"`
	// Its name servers, likewise.
	// +kubebuilder:validation:MaxItems=8
	// +optional
	DNS []string `json:"dns,omitempty"`
}

// MigrationRehearsal is the outcome of booting a disposable copy while the source runs on.
type MigrationRehearsal struct {
	// The value of the annotation drover.dev/rehearse that asked for it.
	Request string `json:"request"`
	// The copy ran, and passed the checks that were asked for.
	Passed bool `json:"passed"`
	// What was seen.
	Message string `json:"message"`
	// The copy's screen at the end, as a JPEG.
	// +optional
	Screenshot []byte `json:"screenshot,omitempty"`
	// Bytes per second that were read from the source for it.
	// +optional
	TransferRate int64 `json:"transferRate,omitempty"`
}

const (
	// AnnotationRehearse asks a VMMigration that waits for its cutover for a rehearsal, once for each new value.
	AnnotationRehearse = "drover.dev/rehearse"
	// ConditionAwaitingCutover is true while only its cutover keeps a VMMigration from going on.
	ConditionAwaitingCutover = "AwaitingCutover"
)
