package qemu

import (
	"cmp"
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

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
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
	// Ports gives devices their PCIe root ports, and Units their places on SCSI and CD buses, so that one device's
	// coming or going renames no other.
	Ports map[string]int `json:"ports"`
	Units map[string]int `json:"units,omitempty"`
	// Devices are those of the host that the VM holds, on or off.
	Devices []hardware.Device `json:"devices,omitempty"`
	// Kept lists the UEFI variable stores and TPM states that the VM has had. One that is gone is lost too.
	Kept []string `json:"kept,omitempty"`
	// Volumes lists all that the VM has ever had. One of these that is gone is lost, and not made again.
	Volumes []string `json:"volumes"`
	// Claims has the marks of those that are claimed. Such a volume leaves the record when it is wanted elsewhere.
	Claims map[string]disk.Mark `json:"claims,omitempty"`
	// Boot is the latest start.
	Boot *boot `json:"boot,omitempty"`

	history
}

// boot is what one QEMU was started with, and the changes that have reached it since.
type boot struct {
	ID      string            `json:"id"`
	KVM     bool              `json:"kvm"`
	Machine storedMachine     `json:"machine"`
	Ports   map[string]int    `json:"ports,omitempty"`
	Units   map[string]int    `json:"units,omitempty"`
	Devices []hardware.Device `json:"devices,omitempty"`
	Room    room              `json:"room,omitzero"`
	// Restricted says that its guest was given no way out.
	Restricted bool `json:"restricted,omitempty"`
	// Answers says that it has a drive for Windows' answer file.
	Answers bool `json:"answers,omitempty"`
	// Loading says that it waits for saved memory. Its guest has not run.
	Loading bool `json:"loading,omitempty"`
	// Leaving says that QEMU may have been told to move the guest to another host, and Left that the other has all of it.
	Leaving bool `json:"leaving,omitempty"`
	Left    bool `json:"left,omitempty"`
	// Changing is set before anything is changed live, and cleared once Machine is known to be true again.
	Changing bool `json:"changing,omitempty"`
}

func (b *boot) clone() *boot {
	clone := *b
	clone.Machine.Machine, clone.Ports, clone.Units = proto.CloneOf(b.Machine.Machine), map[string]int{}, map[string]int{}
	maps.Copy(clone.Units, b.Units)
	maps.Copy(clone.Ports, b.Ports)
	return &clone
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

// markOf is the one that a volume of the VM's has.
func (r *record) markOf(id string) disk.Mark { return cmp.Or(r.Claims[id], mark(r.Machine.GetOwner())) }

func nicKey(nic *driverv1.Nic) string       { return "nic/" + nic.GetName() }
func diskKey(disk *driverv1.Volume) string  { return "disk/" + disk.GetId() }
func driveKey(drive *driverv1.Cdrom) string { return "cd/" + drive.GetName() }
func gpuKey(n uint32) string                { return fmt.Sprint("gpu/", n) }

func unitKey(disk *driverv1.Volume) string {
	return fmt.Sprintf("scsi%d/%s", disk.GetScsi().GetController(), disk.GetId())
}

// with returns the record for m, with these devices of the host. Devices that stay keep their places.
func (r *record) with(m *driverv1.Machine, devices []hardware.Device) *record {
	m = driver.Inherit(m, r.Machine.Machine)
	next := *r
	next.Format, next.Machine, next.Volumes, next.Devices = recordFormat, storedMachine{m}, slices.Clone(r.Volumes), devices
	next.Claims = map[string]disk.Mark{}
	maps.Copy(next.Claims, r.Claims)

	var onPorts []string
	onBuses := map[string][]string{}
	for _, nic := range m.GetNics() {
		onPorts = append(onPorts, nicKey(nic))
	}
	for i, disk := range m.GetDisks() {
		if i > 0 && disk.GetScsi() != nil {
			bus := scsiID(disk.GetScsi())
			onBuses[bus] = append(onBuses[bus], unitKey(disk))
		} else if i > 0 {
			onPorts = append(onPorts, diskKey(disk))
		}
		if !slices.Contains(next.Volumes, disk.GetId()) {
			next.Volumes = append(next.Volumes, disk.GetId())
		}
		if claim := disk.GetClaim(); claim != nil {
			next.Claims[disk.GetId()] = mark(claim)
		}
	}
	for _, drive := range m.GetCdroms() {
		onBuses["cd"] = append(onBuses["cd"], driveKey(drive))
	}
	for _, device := range devices {
		if device.USB == "" {
			onPorts = append(onPorts, device.Key())
		}
	}
	for n := range hardware.VirtualGPUs(m) {
		onPorts = append(onPorts, gpuKey(n))
	}
	next.Ports, next.Units = place(onPorts, r.Ports), map[string]int{}
	for _, onBus := range onBuses {
		maps.Copy(next.Units, place(onBus, r.Units))
	}
	return &next
}

// place gives each device the number that it had, or else the lowest that is free.
func place(devices []string, had map[string]int) map[string]int {
	places := map[string]int{}
	for _, device := range devices {
		if number, stays := had[device]; stays {
			places[device] = number
		}
	}
	for _, device := range devices {
		if _, placed := places[device]; !placed {
			places[device] = lowestFree(slices.Collect(maps.Values(places)))
		}
	}
	return places
}

func lowestFree(taken []int) int {
	port := 0
	for slices.Contains(taken, port) {
		port++
	}
	return port
}
