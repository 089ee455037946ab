package qemu

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"os"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/qemu/door"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// A live move is three remarks of the source's driver, each answered by the target's:
//
//	the offer      the target has a QEMU that waits, and exports its disks
//	all is sent    the target has loaded the memory, and flushed the disks
//	mine is dead   the guest runs on the target
//
// The source puts on record that it has left before it ends its QEMU, and the target runs the guest only after the
// third. So it never runs twice. If that remark is lost the target has whole disks, and starts as after a power cut.
const (
	forTalk   door.Purpose = 't'
	forDisk   door.Purpose = 'd'
	forMemory door.Purpose = 'm'

	// diskSocket carries NBD between a QEMU and its driver.
	diskSocket = "disk.sock"
	// handoverFormat is the version of the talk, and maxTalk bounds all that one side says.
	handoverFormat, maxTalk = 1, 32 << 20
)

var doorSockets = map[door.Purpose]string{forDisk: diskSocket, forMemory: memorySocket}

func (v *vm) removeDoorSockets() {
	for _, socket := range doorSockets {
		_ = os.Remove(v.path(socket))
	}
}

type offer struct {
	Format      int                               `json:"format"`
	Memory      savedMemory                       `json:"memory"`
	MachineType string                            `json:"machineType"`
	Firmware    driver.Stored[*driverv1.Firmware] `json:"firmware"`
	// Sizes has each disk's, by its name.
	Sizes    map[string]uint64 `json:"sizes"`
	Features []cpuFeatures     `json:"features"`
}

type answer struct {
	Refusal string `json:"refusal,omitempty"`
}

type talk struct {
	*json.Encoder
	*json.Decoder
}

func newTalk(conn net.Conn) talk {
	return talk{json.NewEncoder(conn), json.NewDecoder(io.LimitReader(conn, maxTalk))}
}

// cpuFeatures is one register of CPUID.
type cpuFeatures struct {
	Leaf     uint32 `json:"cpuid-input-eax"`
	Subleaf  uint32 `json:"cpuid-input-ecx"`
	Register string `json:"cpuid-register"`
	Bits     uint64 `json:"features"`
}

func (run *instance) cpuFeatures(ctx context.Context) (features []cpuFeatures, _ error) {
	var cpus [1]struct {
		Path string `json:"qom-path"`
	}
	if err := run.monitor.Run(ctx, "query-cpus-fast", &cpus); err != nil {
		return nil, err
	}
	err := run.monitor.Call(ctx, "qom-get", object{"path": cpus[0].Path, "property": "feature-words"}, &features)
	return features, err
}

// needFeatures fails for a CPU that lacks what a guest has seen. QEMU does not, and the guest would crash some time later.
func needFeatures(has, seen []cpuFeatures) error {
	for _, s := range seen {
		for _, h := range has {
			if h.Leaf == s.Leaf && h.Subleaf == s.Subleaf && h.Register == s.Register {
				s.Bits &^= h.Bits
			}
		}
		if s.Bits != 0 {
			return driver.Errorf(driver.ErrUnsupported, "its CPU lacks features that the guest has seen (CPUID %#x, %.3s, %#x); give the VM a CPU model that both hosts have, or move it warm",
				s.Leaf, s.Register, s.Bits)
		}
	}
	return nil
}
