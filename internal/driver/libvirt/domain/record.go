// Package domain reads and edits libvirt's definition of a VM, with the record that Drover keeps in it. It is pure.
package domain

import (
	"encoding/json"
	"encoding/xml"
	"maps"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/driver/libvirt/wiring"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// Namespace is that of Drover's element in a domain's metadata.
	Namespace = "https://drover.dev/libvirt"
	// Key is its prefix.
	Key    = "drover"
	format = 1
)

// Record is what Drover knows of a VM. libvirt copies a definition's metadata when it starts the domain, so the
// running domain's record says what it runs with, whoever started it. A Record that is shared is never changed.
type Record struct {
	// Machine is the last that was applied, with digests in place of its guest's documents.
	Machine *driverv1.Machine `json:"-"`
	// Provider is the one whose driver looks after the VM unasked.
	Provider string `json:"provider"`
	Adopted  bool   `json:"adopted,omitempty"`
	// Home holds the seed and the UEFI variables. An adopted VM has none.
	Home Place `json:"home,omitzero"`
	// Disks are by Volume.id, and stay when they leave the Machine.
	Disks map[string]Disk `json:"disks,omitempty"`
	// Discs are the images in CD drives, by their IDs.
	Discs map[string]File `json:"discs,omitempty"`
	// MACs are those that adopted NICs have, by name, until their Machine gives others.
	MACs    map[string]string `json:"macs,omitempty"`
	Devices []hardware.Device `json:"devices,omitempty"`
	// HadUEFI says that there may be variables in Home.
	HadUEFI bool `json:"hadUEFI,omitempty"`
	// Autostart says that a fence has turned that off.
	Autostart bool `json:"autostart,omitempty"`
	// Copied says that a live migration of Drover's has begun, after which the other host has disks of its own.
	Copied bool `json:"copied,omitempty"`
	// Boot is set only in a running domain.
	Boot Boot `json:"boot,omitzero"`
	History
}

// Place is a storage pool that is a directory.
type Place struct {
	Pool string `json:"pool"`
	Dir  string `json:"dir"`
}

// File returns the volume of a name there.
func (p Place) File(name, format string) File {
	return File{Pool: p.Pool, Path: path.Join(p.Dir, name), Format: format}
}

// File is a volume. That of an adopted disk may be in no pool.
type File struct {
	Pool   string `json:"pool,omitempty"`
	Path   string `json:"path,omitempty"`
	Format string `json:"format,omitempty"`
}

// Name is the volume's in its pool.
func (f File) Name() string { return path.Base(f.Path) }

// Keys are the ways in which Sources may name it.
func (f File) Keys() []string { return []string{f.Path, volumeKey(f.Pool, f.Name())} }

// Disk is a volume of the VM's. Its File is the top, which the guest writes to.
type Disk struct {
	File

	// Source finds an adopted disk in the definition, and stays its lowest layer. Those that Drover attaches have an alias.
	Source string `json:"source,omitempty"`
	// Below is the path of the layer under the top, and Layers has all that it and the snapshots are built on, by path.
	Below  string           `json:"below,omitempty"`
	Layers map[string]Layer `json:"layers,omitempty"`
	// Base is the image under it.
	Base File `json:"base,omitzero"`
	// Least is the size of the image that it was made from, and Bytes its own when that was last seen.
	Least uint64 `json:"least,omitempty"`
	Bytes uint64 `json:"bytes"`
	// Due is a size that it has yet to grow to.
	Due      uint64 `json:"due,omitempty"`
	Reserved bool   `json:"reserved,omitempty"`
	// Secret is the UUID of libvirt's secret for an encrypted one, and all its layers.
	Secret string `json:"secret,omitempty"`
	// Claimed says that its files have a claim's prefix, and outlive the VM.
	Claimed bool `json:"claimed,omitempty"`
}

// SizeFor is the size that it has for wanted.
func (d Disk) SizeFor(wanted *driverv1.Volume) uint64 { return max(wanted.GetSizeBytes(), d.Least) }

// Boot is what lasts from one power-on to the power-off.
type Boot struct {
	ID string `json:"id"`
	// Seen is the Fingerprint of the record that live changes were last made for.
	Seen string `json:"seen,omitempty"`
	// Answered and Addresses are what the guest last said, so that a new driver need not ask every guest first.
	Answered  bool     `json:"answered,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
}

// element is the metadata. A later format keeps its attributes, so that every release knows whose a VM is.
type element struct {
	XMLName   xml.Name
	Format    int    `xml:"format,attr"`
	ID        string `xml:"id,attr"`
	Namespace string `xml:"namespace,attr"`
	Name      string `xml:"name,attr"`
	JSON      []byte `xml:",chardata"`
}

type stored struct {
	*Record

	Machine json.RawMessage `json:"machine"`
}

// ReadMark returns a domain's owner mark, or nil. With a mark comes its record, or why that cannot be used.
func ReadMark(domainXML string) (*driverv1.Owner, *Record, error) {
	var doc struct {
		Metadata struct {
			Mark *element `xml:"https://drover.dev/libvirt vm"`
		} `xml:"metadata"`
	}
	if err := xml.Unmarshal([]byte(domainXML), &doc); err != nil || doc.Metadata.Mark == nil {
		return nil, nil, err
	}
	e := doc.Metadata.Mark
	owner := &driverv1.Owner{Id: e.ID, Namespace: e.Namespace, Name: e.Name}
	if e.Format > format {
		return owner, nil, driver.Errorf(driver.ErrUnsupported, "a later Drover wrote the VM's metadata, in format %d; upgrade this one", e.Format)
	}
	s, m := stored{Record: &Record{}}, &driverv1.Machine{}
	if e.Format < 1 || json.Unmarshal(e.JSON, &s) != nil || protojson.Unmarshal(s.Machine, m) != nil || len(m.GetDisks()) == 0 || !proto.Equal(m.GetOwner(), owner) {
		return owner, nil, driver.Errorf(driver.ErrUnsupported, "Drover's metadata in the domain is damaged, or from a later Drover; restore it, or remove it and adopt the VM")
	}
	s.Record.Machine = m
	return owner, s.Record, nil
}

func (r *Record) json() []byte {
	machine, err := protojson.Marshal(r.Machine)
	if err != nil {
		// Text that is not UTF-8 gets past neither the API server nor gRPC.
		panic(err)
	}
	text, _ := json.Marshal(stored{r, machine})
	return text
}

// Metadata is the record as libvirt's call to set metadata takes it.
func (r *Record) Metadata() string { return r.element(xml.Name{Local: "vm"}, r.json()) }

func (r *Record) element(name xml.Name, content []byte) string {
	owner := r.Machine.GetOwner()
	text, _ := xml.Marshal(element{name, format, owner.GetId(), owner.GetNamespace(), owner.GetName(), content})
	return string(text)
}

// Into puts the record into a definition in place of any other, and leaves other programs' metadata as it is.
func (r *Record) Into(def *libvirtxml.Domain) {
	var kept strings.Builder
	if def.Metadata != nil {
		text := def.Metadata.XML
		for decoder := xml.NewDecoder(strings.NewReader(text)); ; {
			from := decoder.InputOffset()
			token, err := decoder.Token()
			if err != nil {
				break
			}
			if start, ok := token.(xml.StartElement); ok && decoder.Skip() == nil && start.Name.Space != Namespace {
				kept.WriteString(text[from:decoder.InputOffset()])
			}
		}
	}
	def.Metadata = &libvirtxml.DomainMetadata{XML: kept.String() + r.element(xml.Name{Space: Namespace, Local: "vm"}, r.json())}
}

// Clone returns a Record that may be changed.
func (r *Record) Clone() *Record {
	c := *r
	c.Machine, c.Disks, c.Discs, c.MACs = proto.CloneOf(r.Machine), map[string]Disk{}, map[string]File{}, map[string]string{}
	maps.Copy(c.Disks, r.Disks)
	maps.Copy(c.Discs, r.Discs)
	maps.Copy(c.MACs, r.MACs)
	c.History = r.clone()
	return &c
}

// Fingerprint stands for the record's Machine.
func (r *Record) Fingerprint() string {
	return wiring.Digest(string((&Record{Machine: r.Machine}).json()))
}

// Next returns the record for m, without the volumes and devices that are new.
func (r *Record) Next(m *driverv1.Machine) *Record {
	next := r.Clone()
	next.Machine = r.Redact(m)
	next.HadUEFI = r.HadUEFI || m.GetPlatform().GetUefi()
	for _, wanted := range m.GetDisks() {
		if d, known := next.Disks[wanted.GetId()]; known && r.Resizes(wanted) {
			if d.Due = d.SizeFor(wanted); d.Due <= d.Bytes {
				d.Due = 0
			}
			next.Disks[wanted.GetId()] = d
		}
	}
	maps.DeleteFunc(next.MACs, func(name, _ string) bool {
		nic := hardware.NICNamed(m, name)
		return nic == nil || nic.GetMac() != hardware.NICNamed(r.Machine, name).GetMac()
	})
	maps.DeleteFunc(next.Discs, func(id string, _ File) bool {
		return !slices.ContainsFunc(next.Machine.GetCdroms(), func(drive *driverv1.Cdrom) bool { return drive.GetImageId() == id })
	})
	return next
}

// Growing says that a disk of the Machine's has yet to reach its size.
func (r *Record) Growing() bool {
	return slices.ContainsFunc(r.Machine.GetDisks(), func(d *driverv1.Volume) bool { return r.Disks[d.GetId()].Due > 0 })
}

// Resizes says that a disk's size is asked for anew. One that someone else has grown is left at that.
func (r *Record) Resizes(wanted *driverv1.Volume) bool {
	at := hardware.DiskIndex(r.Machine.GetDisks(), wanted.GetId())
	return at < 0 || r.Machine.GetDisks()[at].GetSizeBytes() != wanted.GetSizeBytes()
}

// Redact returns m as the record would have it. Whoever may list a host's domains can read their metadata, and a
// guest's documents hold passwords.
func (r *Record) Redact(m *driverv1.Machine) *driverv1.Machine {
	return driver.SealedTo(driver.Inherit(m, r.Machine), 12)
}

// own returns the file in Home whose name ends like this.
func (r *Record) own(name string) File {
	return r.Home.File(wiring.PrefixOf(r.Machine.GetOwner())+name, "raw")
}

// Seed is named after its content, so that a running VM's is never written to. An adopted VM has none.
func (r *Record) Seed() File {
	if r.Adopted || r.Machine.GetUnseeded() {
		return File{}
	}
	seed := r.Machine.GetCloudInit()
	return r.own("seed-" + wiring.Digest(string(seed.GetUserData()), string(seed.GetMetaData()), string(seed.GetNetworkConfig()), string(seed.GetVendorData())) + ".iso")
}

// Ignition is like Seed, and zero if there is no config.
func (r *Record) Ignition() File {
	if r.Adopted || len(r.Machine.GetIgnition()) == 0 {
		return File{}
	}
	return r.own("ignition-" + wiring.Digest(string(r.Machine.GetIgnition())) + ".json")
}

// Ports are the Machine's NICs, with the MACs that they really have.
func (r *Record) Ports(site wiring.Site) (ports []wiring.Port) {
	if r == nil {
		return nil
	}
	for _, nic := range r.Machine.GetNics() {
		if mac, adopted := r.MACs[nic.GetName()]; adopted {
			nic = proto.CloneOf(nic)
			nic.Mac = mac
		}
		ports = append(ports, site.Port(r.Machine, nic))
	}
	return ports
}
