package drivertest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/drover-vm/drover/internal/tool"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const (
	// dataBytes is small, as whole disks are compared.
	dataBytes = 4 << 20
	sector    = 512
	// cluster is qcow2's unit. A write to a part of one copies the rest from the layer below.
	cluster = 64 << 10
)

var (
	qemuImg = tool.Program{Name: "qemu-img", Package: "qemu-utils"}
	qemuIO  = tool.Program{Name: "qemu-io", Package: "qemu-utils"}
)

// contents are a VM's disks by Volume.name. A disk's bytes are replaced and never changed, so a copy of the map is a snapshot.
type contents map[string][]byte

// hasData says whether disks can be read and written. Where they cannot, the methods that would do so do nothing.
func (r *Rig) hasData() bool { return r.hypervisor.DiskFile != nil }

func (r *Rig) format() string { return cmp.Or(r.hypervisor.DiskFormat, "qcow2") }

func (r *Rig) fileOf(m *driverv1.Machine, disk *driverv1.Volume) string {
	r.Helper()
	state := r.State(m)
	check.That(r, state.GetPower() == off && state.GetLost() == "", "no disk can be opened in the state %v", state)
	return r.hypervisor.DiskFile(state, disk.GetId())
}

// fill writes one value over a part of a disk. Zeros go in as qcow2's marks, which must hide what is below them.
func (r *Rig) fill(m *driverv1.Machine, disk *driverv1.Volume, value byte, offset, length int) {
	r.Helper()
	if !r.hasData() {
		return
	}
	how := fmt.Sprint("-P ", value)
	if value == 0 {
		how = "-z"
	}
	check.Must(qemuIO.Run(r.Context(), "", "-f", r.format(), "-t", "unsafe", "-c", fmt.Sprint("write ", how, " ", offset, " ", length), r.fileOf(m, disk)))(r)
}

// scribble changes each of m's disks, partly over the last scribble, and returns what they then hold.
func (r *Rig) scribble(m *driverv1.Machine) contents {
	r.Helper()
	for _, disk := range m.GetDisks() {
		r.scribbles++
		r.fill(m, disk, byte(1+r.scribbles%255), sector+r.scribbles%24*cluster/2, 2*cluster)
	}
	return r.read(m)
}

func (r *Rig) read(m *driverv1.Machine) contents {
	r.Helper()
	all := contents{}
	if !r.hasData() {
		return all
	}
	for _, disk := range m.GetDisks() {
		all[disk.GetName()] = r.readDisk(m, disk)
	}
	return all
}

func (r *Rig) readDisk(m *driverv1.Machine, disk *driverv1.Volume) []byte {
	r.Helper()
	raw := filepath.Join(r.TempDir(), "raw")
	defer os.Remove(raw)
	check.Must(qemuImg.Run(r.Context(), "", "convert", "-f", r.format(), "-O", "raw", r.fileOf(m, disk), raw))(r)
	return check.Must(os.ReadFile(raw))(r)
}

// holds checks the size and every byte of each of m's disks.
func (r *Rig) holds(m *driverv1.Machine, want contents) {
	r.Helper()
	for name, got := range r.read(m) {
		wanted := want[name]
		if bytes.Equal(got, wanted) {
			continue
		}
		check.That(r, len(got) == len(wanted), "the disk %q of %s has %d bytes, want %d", name, m.GetDisplayName(), len(got), len(wanted))
		for i := range got {
			if got[i] != wanted[i] {
				r.Fatalf("the disk %q of %s has the value %d at byte %d, want %d", name, m.GetDisplayName(), got[i], i, wanted[i])
			}
		}
	}
}

// grown returns c with zeros added wherever m asks for more.
func (c contents) grown(m *driverv1.Machine) contents {
	c = maps.Clone(c)
	for _, disk := range m.GetDisks() {
		if missing := int(disk.GetSizeBytes()) - len(c[disk.GetName()]); missing > 0 {
			c[disk.GetName()] = slices.Concat(c[disk.GetName()], make([]byte, missing))
		}
	}
	return c
}

// layer is a file that a disk is read from.
type layer struct {
	Filename string `json:"filename"`
	Takes    int    `json:"actual-size"`
}

// layers returns those of all of m's disks, images included.
func (r *Rig) layers(m *driverv1.Machine) (all []layer) {
	r.Helper()
	if !r.hasData() {
		return nil
	}
	for _, disk := range m.GetDisks() {
		var chain []layer
		out := check.Must(qemuImg.Run(r.Context(), "", "info", "--backing-chain", "--output=json", "-f", r.format(), r.fileOf(m, disk)))(r)
		check.OK(r, json.Unmarshal(out, &chain))
		all = append(all, chain...)
	}
	return all
}

func (r *Rig) stat(l layer) os.FileInfo {
	r.Helper()
	return check.Must(os.Stat(l.Filename))(r)
}
