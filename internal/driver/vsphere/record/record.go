// Package record is all that the vSphere driver stores on vCenter: a VM's owner mark and record, and the marks on the
// snapshots, templates and port groups that it makes. It holds no secret, and sends nothing.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Format is the version of all that is stored. What has a later one is refused, and left alone.
const Format = 1

// The keys in a VM's extraConfig. A guest can read and write only those that start with guestinfo.
const (
	Prefix    = "drover."
	OwnerKey  = Prefix + "owner"
	RecordKey = Prefix + "record"
)

// mark keeps these fields in every format, so that a VM of a later release is never taken for absent.
type mark struct {
	Format    int    `json:"format"`
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Mark returns the value of OwnerKey.
func Mark(owner *driverv1.Owner) string {
	return encode(mark{Format, owner.GetId(), owner.GetNamespace(), owner.GetName()})
}

// encode is for types that always marshal.
func encode(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// Record says what Drover has done to a VM, which tells its own devices and settings from other people's.
type Record struct {
	// Wanted is the last Machine that was applied, and Applied what the VM has of it. Both are Sealed.
	Wanted, Applied *driverv1.Machine `json:"-"`
	// Disks are by Volume.id. Those that a template has beside its first are here too.
	Disks map[string]Disk `json:"disks"`
	// NICs has each NIC's MAC, and Drives each CD drive's slot, by name.
	NICs   map[string]string `json:"nics,omitempty"`
	Drives map[string]string `json:"drives,omitempty"`
	// GPU is the profile of the vGPUs that Applied counts.
	GPU string `json:"gpu,omitempty"`
	// Inherited has the keys of the other devices that the VM came with.
	Inherited []int32 `json:"inherited,omitempty"`
	// EFI says that the VM came with it, so that the disk would not boot without.
	EFI     bool `json:"efi,omitempty"`
	Adopted bool `json:"adopted,omitempty"`
	// Unordered says that the boot order of Applied has yet to be set.
	Unordered bool `json:"unordered,omitempty"`
	// LastRevert is the request of the latest revert, and Journal the ID of that revert's journal.
	LastRevert string `json:"lastRevert,omitempty"`
	Journal    string `json:"journal,omitempty"`
	// Cloned is set for a VM that Clone has made.
	Cloned *Cloned `json:"cloned,omitempty"`
	// Autostart is the place that a fenced VM had among those that start with their host.
	Autostart *int32 `json:"autostart,omitempty"`
	// Lent says that a linked clone of the VM has been asked for.
	Lent bool `json:"lent,omitempty"`
	// KeptBy is the Provider that keeps the VM only because linked clones are built on its disks.
	KeptBy string `json:"keptBy,omitempty"`
	// Label says that the VM only stands for a claimed disk. It has the claim's mark, and the disk as a detached one.
	Label bool `json:"label,omitempty"`
}

// Cloned is a CloneInfo.
type Cloned struct {
	Kind driverv1.CloneKind `json:"kind"`
	// Hints has each one's message by its field.
	Hints map[string]string `json:"hints,omitempty"`
	// Pending says that the clone is not finished.
	Pending bool `json:"pending,omitempty"`
}

// Unfinished says that the VM is a clone that is still being made. r may be nil.
func (r *Record) Unfinished() bool { return r != nil && r.Cloned != nil && r.Cloned.Pending }

// Kept says that the VM is there only for linked clones. r may be nil.
func (r *Record) Kept() bool { return r != nil && r.KeptBy != "" }

// Hidden says that the VM is none to any caller. r may be nil.
func (r *Record) Hidden() bool { return r != nil && (r.Kept() || r.Label) }

// Disk is a disk that goes with the VM, unless it is Claimed.
type Disk struct {
	// Slot is as in a .vmx file: scsi0:1.
	Slot string `json:"slot,omitempty"`
	// Identity is empty until vCenter has made the disk, and the record has been written again.
	Identity string `json:"identity,omitempty"`
	// Detached is the file of a disk that has left the Machine, and Bytes is then its size.
	Detached string `json:"detached,omitempty"`
	Bytes    uint64 `json:"bytes,omitempty"`
	Claimed  bool   `json:"claimed,omitempty"`

	// The rest is as at its creation. Floor is the size of its image.
	Floor      uint64              `json:"floor,omitempty"`
	Allocation driverv1.Allocation `json:"allocation,omitempty"`
	Class      string              `json:"class,omitempty"`
	Encrypted  bool                `json:"encrypted,omitempty"`
}

type stored struct {
	*Record

	// Applied is left out if it is the same.
	Wanted  []byte `json:"wanted"`
	Applied []byte `json:"applied,omitempty"`
}

// Encode returns the value of RecordKey.
func (r *Record) Encode() (string, error) {
	s, options := stored{Record: r}, proto.MarshalOptions{Deterministic: true}
	var wantedErr, appliedErr error
	if s.Wanted, wantedErr = options.Marshal(r.Wanted); !proto.Equal(r.Wanted, r.Applied) {
		s.Applied, appliedErr = options.Marshal(r.Applied)
	}
	return encode(s), errors.Join(wantedErr, appliedErr)
}

// Parse reads the two keys. The owner is nil for a VM without a mark; with an error, the VM must be left alone.
func Parse(markText, recordText string) (*driverv1.Owner, *Record, error) {
	var m mark
	if markText == "" {
		return nil, nil, nil
	} else if json.Unmarshal([]byte(markText), &m) != nil || m.ID == "" || m.Namespace == "" || m.Name == "" {
		return nil, nil, fmt.Errorf("its advanced setting %s is damaged", OwnerKey)
	}
	owner := &driverv1.Owner{Id: m.ID, Namespace: m.Namespace, Name: m.Name}
	if m.Format != Format {
		return owner, nil, fmt.Errorf("its owner mark has the format %d, and this release of Drover reads %d; upgrade Drover", m.Format, Format)
	}
	r := &Record{Wanted: &driverv1.Machine{}, Applied: &driverv1.Machine{}}
	s := stored{Record: r}
	err := json.Unmarshal([]byte(recordText), &s)
	if s.Applied == nil {
		s.Applied = s.Wanted
	}
	err = errors.Join(err, proto.Unmarshal(s.Wanted, r.Wanted), proto.Unmarshal(s.Applied, r.Applied))
	if err != nil || len(r.Wanted.GetDisks()) == 0 || len(r.Applied.GetDisks()) == 0 {
		return owner, nil, fmt.Errorf("its advanced setting %s is damaged; remove that and %s in vCenter, and adopt the VM", RecordKey, OwnerKey)
	}
	return owner, r, nil
}

// Clone returns a Record that may be changed, except inside its Machines and Cloned. r may be nil.
func (r *Record) Clone() *Record {
	next := &Record{}
	if r != nil {
		*next = *r
	}
	next.Disks, next.NICs, next.Drives, next.Inherited = filled(next.Disks), filled(next.NICs), filled(next.Drives), slices.Clone(next.Inherited)
	return next
}

func filled[V any](from map[string]V) map[string]V {
	to := make(map[string]V, len(from))
	maps.Copy(to, from)
	return to
}
