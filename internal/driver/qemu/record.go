package qemu

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/durable"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// recordFormat is the version of vm.json.
const recordFormat = 1

// record is what is stored of a VM. The VM exists from the moment that its record does.
type record struct {
	Format int `json:"format"`
	// Machine is what the next start uses. It holds the owner mark.
	Machine storedMachine `json:"machine"`
	// MachineType is the versioned type of the first start, so that upgrading QEMU changes no hardware.
	MachineType string `json:"machineType"`
	// Ports gives each NIC and data disk its PCIe root port, so that one device's coming or going renames no other.
	Ports map[string]int `json:"ports"`
	// Volumes lists all that the VM has ever had. One of these that is gone is lost, and not made again.
	Volumes []string `json:"volumes"`
	// Boot is the latest start.
	Boot *boot `json:"boot,omitempty"`
}

type boot struct {
	ID      string        `json:"id"`
	KVM     bool          `json:"kvm"`
	Machine storedMachine `json:"machine"`
}

type storedMachine struct{ *driverv1.Machine }

func (m storedMachine) MarshalJSON() ([]byte, error) { return protojson.Marshal(m.Machine) }

func (m *storedMachine) UnmarshalJSON(data []byte) error {
	m.Machine = &driverv1.Machine{}
	return protojson.Unmarshal(data, m.Machine)
}

var errNoRecord = errors.New("gone or damaged")

func readRecord(dir string) (*record, error) {
	path := filepath.Join(dir, recordFile)
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the VM's record cannot be read: %w", err)
	}
	var version struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &version) == nil && version.Format > recordFormat {
		return nil, fmt.Errorf("%s has format %d, and this release reads %d; upgrade Drover", path, version.Format, recordFormat)
	}
	r := &record{}
	if err := json.Unmarshal(data, r); err != nil || r.Format != recordFormat || len(r.Machine.GetDisks()) == 0 {
		return nil, fmt.Errorf("%s is %w; restore it and restart Drover, or delete the VM", path, errNoRecord)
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

func nicKey(nic *driverv1.Nic) string      { return "nic/" + nic.GetName() }
func diskKey(disk *driverv1.Volume) string { return "disk/" + disk.GetId() }

// with returns the record for m. Devices that stay keep their ports, and volumes the image that they came from.
func (r *record) with(m *driverv1.Machine) *record {
	m = proto.CloneOf(m)
	next := *r
	next.Format, next.Machine, next.Volumes, next.Ports = recordFormat, storedMachine{m}, slices.Clone(r.Volumes), map[string]int{}

	var devices []string
	for _, nic := range m.GetNics() {
		devices = append(devices, nicKey(nic))
	}
	for i, disk := range m.GetDisks() {
		if i > 0 {
			devices = append(devices, diskKey(disk))
		}
		if !slices.Contains(next.Volumes, disk.GetId()) {
			next.Volumes = append(next.Volumes, disk.GetId())
		}
		for _, old := range r.Machine.GetDisks() {
			if old.GetId() == disk.GetId() {
				disk.ImageId, disk.ImageName = old.GetImageId(), old.GetImageName()
			}
		}
	}
	for _, device := range devices {
		if port, had := r.Ports[device]; had {
			next.Ports[device] = port
		}
	}
	for _, device := range devices {
		if _, placed := next.Ports[device]; !placed {
			next.Ports[device] = lowestFree(slices.Collect(maps.Values(next.Ports)))
		}
	}
	return &next
}

func lowestFree(taken []int) int {
	port := 0
	for slices.Contains(taken, port) {
		port++
	}
	return port
}
