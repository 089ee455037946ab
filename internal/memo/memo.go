// Package memo is what controllers note on objects, in annotations, so that neither a crash nor a restore from a
// backup, which brings no status, has work done twice. Its names and forms are a stored format. It is pure.
package memo

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

// On a VirtualMachine.
const (
	// Cloning names, as namespace/name, the VMClone that is making the VM, until that has finished.
	Cloning = "drover.dev/cloning"
	// ClonedBy is the UID of the VMClone that may run first-boot commands in it.
	ClonedBy = "drover.dev/cloned-by"
	// Instancetype is the revision that it has pinned, as JSON.
	Instancetype = "drover.dev/instancetype"
	// reverted is a Reverts, as JSON.
	reverted = "drover.dev/reverted"
)

// On a VMSnapshot.
const (
	// vmID is the ID of its VM, and vmShape what a clone takes over from that VM's spec, as JSON.
	vmID    = "drover.dev/vm-id"
	vmShape = "drover.dev/vm-shape"
	// kept describes, as JSON, a snapshot that has been put where it outlives its VM.
	kept = "drover.dev/kept"
	// ExpiredAt is when retention found it expired, which starts its grace period.
	ExpiredAt = "drover.dev/expired-at"
	// ScheduledUntil is the time up to which its schedule's runs have been dealt with.
	ScheduledUntil = "drover.dev/scheduled-until"
)

// On a VMClone.
const (
	// Finished is Ready or Failed once it will do no more.
	Finished = "drover.dev/finished"
	// FirstBootDue is there while first-boot commands wait for the new VM's start.
	FirstBootDue = "drover.dev/first-boot-due"
)

// Lasting are the annotations that no edit of a manifest may take away.
var Lasting = []string{
	api.AnnotationID, api.AnnotationProvider, api.AnnotationObject, Instancetype, placed, reverted, vmID, vmShape, kept, Finished, journey, Arriving, MigratedBy,
	holder, made, waves,
}

// Set sets an annotation, or removes it if value is empty.
func Set(obj metav1.Object, key, value string) {
	annotations := obj.GetAnnotations()
	if delete(annotations, key); value == "" {
		return
	} else if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = value
	obj.SetAnnotations(annotations)
}

// Time reads an annotation that SetTime has written. It is zero if there is none.
func Time(obj metav1.Object, key string) time.Time {
	t, _ := time.Parse(time.RFC3339, obj.GetAnnotations()[key])
	return t
}

// SetTime notes a time, to the second. Zero removes the annotation.
func SetTime(obj metav1.Object, key string, t time.Time) {
	if Set(obj, key, ""); !t.IsZero() {
		Set(obj, key, t.UTC().Format(time.RFC3339))
	}
}

func prefix(obj metav1.Object) string { return obj.GetNamespace() + "/" + obj.GetName() + "/" }

// Claim notes that an object's annotations are its own. For one that is yet to be created, it comes to say Restored.
func Claim(obj metav1.Object) { Set(obj, api.AnnotationObject, prefix(obj)+string(obj.GetUID())) }

// Claimed says whether an object's annotations are its own, and not those of one whose manifest was copied.
func Claimed(obj metav1.Object) bool {
	return strings.HasPrefix(obj.GetAnnotations()[api.AnnotationObject], prefix(obj))
}

// Restored says that an earlier object of this name made the claim, so what it stands for has existed.
func Restored(obj metav1.Object) bool {
	return Claimed(obj) && obj.GetAnnotations()[api.AnnotationObject] != prefix(obj)+string(obj.GetUID())
}

// Name joins parts into an object's name. Where that takes other characters, or fewer, a digest keeps it apart.
func Name(parts ...string) string {
	const most, digits = 253, 8
	whole := strings.Join(parts, "-")
	name := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(whole))
	if name == whole && len(name) <= most {
		return name
	}
	return fmt.Sprintf("%s-%.*x", strings.TrimRight(name[:min(len(name), most-digits-1)], "-"), digits/2, sha256.Sum256([]byte(whole)))
}
