package firecracker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	recordFile, recordFormat = "vm.json", 1
	// filesDir has all that a record names. As each name is new, one write of the record switches all disks at once.
	filesDir = "files"
	// seedKey is among the IDs of volumes, none of which has a slash.
	seedKey = "/seed"
)

// record is what is stored of a VM, which exists from the moment that this does. It is replaced, and never changed.
type record struct {
	Format int `json:"format"`
	// Machine is what the next start uses. It holds the owner mark.
	Machine driver.Stored[*driverv1.Machine] `json:"machine"`
	// Number gives the VM its monitor's user and its default network.
	Number int `json:"number"`
	// Files has the seed's, and that of each volume that the VM has ever had.
	Files map[string]string `json:"files"`
	Boot  boot              `json:"boot,omitzero"`
	// Snapshots has the oldest first.
	Snapshots  []snapshot `json:"snapshots,omitempty"`
	Current    string     `json:"current,omitempty"`
	LastRevert string     `json:"lastRevert,omitempty"`
}

// boot is the latest start, with the changes that have reached it since.
type boot struct {
	ID         string                           `json:"id"`
	Machine    driver.Stored[*driverv1.Machine] `json:"machine"`
	Restricted bool                             `json:"restricted,omitempty"`
}

type snapshot struct {
	Info  driver.Stored[*driverv1.Snapshot] `json:"info"`
	Files map[string]string                 `json:"files"`
	// Memory is a directory among the files, and Boot what its guest has seen.
	Memory string `json:"memory,omitempty"`
	Boot   boot   `json:"boot,omitzero"`
}

func readRecord(dir string) (*record, error) {
	path, r := filepath.Join(dir, recordFile), &record{}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, r)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the VM's record cannot be read: %w", err)
	}
	if r.Format > recordFormat {
		return nil, fmt.Errorf("%s has format %d, and this release reads %d; upgrade Drover", path, r.Format, recordFormat)
	} else if err != nil || r.Format != recordFormat || len(r.Machine.Message.GetDisks()) == 0 {
		return nil, fmt.Errorf("%s is gone or damaged; restore it and restart Drover. Its directory has the VM's disks", path)
	}
	return r, nil
}

func (r *record) write(dir string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, recordFile), data)
}

func (r *record) clone() *record {
	next := *r
	next.Files, next.Snapshots = maps.Clone(r.Files), slices.Clone(r.Snapshots)
	return &next
}

// snapshot returns the place of the one with this ID, or -1.
func (r *record) snapshot(id string) int {
	return slices.IndexFunc(r.Snapshots, func(s snapshot) bool { return s.Info.Message.GetId() == id })
}

func (r *record) names() []string {
	names := slices.Collect(maps.Values(r.Files))
	for _, s := range r.Snapshots {
		names = append(slices.AppendSeq(names, maps.Values(s.Files)), s.Memory)
	}
	return names
}
