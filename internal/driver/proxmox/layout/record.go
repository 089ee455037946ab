// Package layout turns a Machine into a Proxmox VE configuration, or into refusals, and holds the record that Drover
// keeps in a VM's notes. It is pure.
package layout

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	format = "1"
	// maxNotes is what Proxmox VE takes.
	maxNotes = 8192
	// RevertTag is on a VM from before a rollback, which takes it off with all the other tags.
	RevertTag = "drover-reverting"
)

// Tag is on each VM of an owner's namespace and name. It is all that the cluster shows of one whose node is down.
func Tag(owner *driverv1.Owner) string { return "drover-" + driver.Slot(owner)[:8] }

// Prefix starts the names of an owner's files.
func Prefix(owner *driverv1.Owner) string {
	return "drover-" + driver.Derive(owner, "proxmox")[:24] + "-"
}

// Record says what Drover has done to a VM. One that is shared is never changed.
type Record struct {
	// Wanted is the last Machine that was applied, and Applied what the configuration has of it. Both are sealed.
	Wanted  *driverv1.Machine `json:"-"`
	Applied *driverv1.Machine `json:"-"`
	// Disks are by Volume.id, and stay when they leave the Machine.
	Disks map[string]Disk `json:"disks,omitempty"`
	// Owned are the other volumes that go with the VM.
	Owned []string `json:"owned,omitempty"`
	// Keys has that of each NIC and drive, under nic/NAME and cd/NAME. Inherited are those of devices that it came with.
	Keys      map[string]string `json:"keys,omitempty"`
	Inherited []string          `json:"inherited,omitempty"`
	// Seed is the one for Wanted, and Answers a disc for Windows' first start.
	Seed    File `json:"seed,omitzero"`
	Answers File `json:"answers,omitzero"`
	// Answered is when Windows was first started with those, in Unix time.
	Answered int64 `json:"answered,omitempty"`
	// Firewall is the digest of the rules that are in force, and HA says that Drover has made the VM an HA resource.
	Firewall string `json:"firewall,omitempty"`
	HA       bool   `json:"ha,omitempty"`
	// Origin is set from a clone's task until its first edit.
	Origin     *Origin `json:"origin,omitempty"`
	Cloned     *Cloned `json:"cloned,omitempty"`
	Revert     *Revert `json:"revert,omitempty"`
	LastRevert string  `json:"lastRevert,omitempty"`
	Adopted    bool    `json:"adopted,omitempty"`
	// Label says that the VM never runs, and only stands for the claimed volume that it owns.
	Label bool `json:"label,omitempty"`
}

// Disk is a volume of the Machine's.
type Disk struct {
	// Volume is empty until Proxmox VE has named it, and the record is written again.
	Volume string `json:"volume,omitempty"`
	// Floor is the size of what it was made from, and Bytes its own when it was last attached.
	Floor uint64 `json:"floor,omitempty"`
	Bytes uint64 `json:"bytes,omitempty"`
}

// File is an ISO image of one VM's.
type File struct {
	// Node is empty on shared storage.
	Node   string `json:"node,omitempty"`
	Volume string `json:"volume"`
}

// Origin says what a VM has from the one that it was cloned from.
type Origin struct {
	// Disks has the key of each volume that is copied, by Volume.id. Dropped are the copies that nobody has asked for.
	Disks   map[string]string `json:"disks"`
	Dropped []string          `json:"dropped,omitempty"`
	// Node is where it is to run.
	Node string `json:"node"`
}

// Cloned is a CloneInfo.
type Cloned struct {
	Kind driverv1.CloneKind `json:"kind"`
	// Hints has each one's message by its field.
	Hints map[string]string `json:"hints,omitempty"`
	// Pending says that the clone is not finished.
	Pending bool `json:"pending,omitempty"`
}

// Revert is one that has been begun.
type Revert struct {
	Snapshot string `json:"snapshot"`
	Request  string `json:"request"`
	Resume   bool   `json:"resume,omitempty"`
}

// Hidden says that the VM is none to any caller. r may be nil.
func (r *Record) Hidden() bool { return r != nil && (r.Label || r.Cloned != nil && r.Cloned.Pending) }

// Clone returns a Record that may be changed, except inside what it points to.
func (r *Record) Clone() *Record {
	next := *r
	next.Disks, next.Keys, next.Owned, next.Inherited = map[string]Disk{}, map[string]string{}, slices.Clone(r.Owned), slices.Clone(r.Inherited)
	maps.Copy(next.Disks, r.Disks)
	maps.Copy(next.Keys, r.Keys)
	return &next
}

type stored struct {
	*Record

	// Applied is left out if it is the same.
	Wanted  []byte `json:"wanted"`
	Applied []byte `json:"applied,omitzero"`
}

var encoding = base64.StdEncoding

func pack(value any) string {
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.BestCompression)
	_ = json.NewEncoder(w).Encode(value)
	_ = w.Close()
	return encoding.EncodeToString(packed.Bytes())
}

func unpack(text string, value any) error {
	return json.NewDecoder(io.LimitReader(flate.NewReader(base64.NewDecoder(encoding, strings.NewReader(text))), 1<<20)).Decode(value)
}

func wire(m proto.Message) []byte {
	// Text that is not UTF-8 gets past neither the API server nor gRPC.
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	return data
}

func (r *Record) stored() stored {
	s := stored{Record: r, Wanted: wire(r.Wanted)}
	if !proto.Equal(r.Wanted, r.Applied) {
		// One that has nothing is no bytes, and still is there.
		s.Applied = append([]byte{}, wire(r.Applied)...)
	}
	return s
}

func (s stored) open() (*Record, error) {
	if s.Record == nil {
		return nil, errors.New("no record")
	} else if s.Applied == nil {
		s.Applied = s.Wanted
	}
	r := s.Record
	r.Wanted, r.Applied = &driverv1.Machine{}, &driverv1.Machine{}
	return r, errors.Join(proto.Unmarshal(s.Wanted, r.Wanted), proto.Unmarshal(s.Applied, r.Applied))
}

// line is a comment, which the web interface does not show. Every format has its first three parts, so that a VM of a
// later release is never taken for absent.
var line = regexp.MustCompile(`\n?<!-- drover (\d+) (\S+) (\S*) -->\n?`)

// Text is what people have written in notes.
func Text(notes string) string {
	// Taking one line out can join the halves of another.
	for line.MatchString(notes) {
		notes = line.ReplaceAllString(notes, "")
	}
	return strings.TrimSuffix(notes, "\n")
}

func withLine(text, mark, packed string) (string, error) {
	notes := strings.TrimPrefix(Text(text)+"\n<!-- drover "+format+" "+mark+" "+packed+" -->", "\n")
	if len(notes) > maxNotes {
		return "", driver.Errorf(driver.ErrUnsupported, "Proxmox VE keeps %d bytes of notes, and these take %d with Drover's record; shorten them, or give the VM fewer rules and devices", maxNotes, len(notes))
	}
	return notes, nil
}

// Into returns notes with the record in place of any other.
func (r *Record) Into(notes string) (string, error) {
	owner := r.Wanted.GetOwner()
	mark, _ := json.Marshal([]string{owner.GetId(), owner.GetNamespace(), owner.GetName()})
	return withLine(notes, encoding.EncodeToString(mark), pack(r.stored()))
}

// Read returns the owner mark in a VM's notes, or nil. With a mark comes its record, or why that cannot be used.
func Read(notes string) (*driverv1.Owner, *Record, error) {
	var mark []string
	parts := line.FindStringSubmatch(notes)
	if parts == nil || json.NewDecoder(base64.NewDecoder(encoding, strings.NewReader(parts[2]))).Decode(&mark) != nil || len(mark) != 3 {
		return nil, nil, nil
	}
	owner := &driverv1.Owner{Id: mark[0], Namespace: mark[1], Name: mark[2]}
	if parts[1] != format {
		return owner, nil, driver.Errorf(driver.ErrUnsupported, "a later Drover wrote the VM's notes, in format %s; upgrade this one", parts[1])
	}
	var s stored
	err := unpack(parts[3], &s)
	r, openErr := s.open()
	if err != nil || openErr != nil || len(r.Wanted.GetDisks()) == 0 || !proto.Equal(r.Wanted.GetOwner(), owner) {
		return owner, nil, driver.Errorf(driver.ErrUnsupported, "Drover's line in the VM's notes is damaged; restore it, or remove it and adopt the VM")
	}
	return owner, r, nil
}

// Note is what Drover keeps with a snapshot.
type Note struct {
	Info *driverv1.Snapshot
	// Record is the VM's at that time.
	Record *Record
	// Unproven says that the guest had to be quiesced, and that nobody has seen yet that it was.
	Unproven bool
}

type storedNote struct {
	Info     []byte `json:"info"`
	Record   stored `json:"record"`
	Unproven bool   `json:"unproven,omitempty"`
}

// Describe returns the snapshot's description, which starts with a text for people.
func (n Note) Describe(text string) (string, error) {
	return withLine(text, "snapshot", pack(storedNote{wire(n.Info), n.Record.stored(), n.Unproven}))
}

// ReadNote returns nil for a snapshot that is not Drover's.
func ReadNote(description string) *Note {
	var s storedNote
	parts := line.FindStringSubmatch(description)
	if parts == nil || parts[1] != format || parts[2] != "snapshot" || unpack(parts[3], &s) != nil {
		return nil
	}
	r, err := s.Record.open()
	n := &Note{Info: &driverv1.Snapshot{}, Record: r, Unproven: s.Unproven}
	if err != nil || proto.Unmarshal(s.Info, n.Info) != nil {
		return nil
	}
	return n
}
