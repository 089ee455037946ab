package qemu

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"runtime"
	"sync"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/kvm"
	"github.com/drover-vm/drover/internal/tool"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

var qemuSystem = tool.Program{Name: "qemu-system-x86_64", Package: "qemu-system-x86"}

// installation is what this host's QEMU can do.
type installation struct {
	version, machineType string
	kvm                  bool
	// noKVM is why not, unless emulation was asked for.
	noKVM string
}

// hostProbe remembers an installation once it is usable, so that a missing QEMU is found as soon as it is installed.
type hostProbe struct {
	mu    sync.Mutex
	known *installation
}

var (
	versionLine = regexp.MustCompile(`version (\d\S*)`)
	q35Line     = regexp.MustCompile(`(?m)^q35 .*alias of ([\w.-]+)`)
)

func (d *Driver) probeHost(ctx context.Context) (*installation, error) {
	for _, program := range []tool.Program{qemuSystem, disk.QemuImg} {
		if _, err := program.Path(); err != nil {
			return nil, d.explain(err)
		}
	}
	d.host.mu.Lock()
	defer d.host.mu.Unlock()
	if d.host.known != nil {
		return d.host.known, nil
	}
	version, versionErr := ask(ctx, versionLine, "-version")
	machineType, typeErr := ask(ctx, q35Line, "-machine", "help")
	if err := cmp.Or(versionErr, typeErr); err != nil {
		return nil, driver.Errorf(driver.ErrUnavailable, "QEMU does not work: %w", err)
	}
	h := &installation{version: "QEMU " + version, machineType: machineType}
	if d.config.Accelerator != driverv1.Accelerator_ACCELERATOR_EMULATION {
		err := kvm.Probe(ctx, d.scratch)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err == nil:
			h.kvm = true
		case d.config.Accelerator == driverv1.Accelerator_ACCELERATOR_KVM:
			return nil, driver.Errorf(driver.ErrUnavailable, "the Provider asks for KVM, but %w; or set spec.accelerator to Auto", err)
		default:
			h.noKVM = err.Error()
		}
	}
	d.host.known = h
	return h, nil
}

// ask returns the first group of pattern in what QEMU prints.
func ask(ctx context.Context, pattern *regexp.Regexp, args ...string) (string, error) {
	out, err := qemuSystem.Run(ctx, "", args...)
	if err != nil {
		return "", err
	}
	match := pattern.FindSubmatch(out)
	if match == nil {
		return "", fmt.Errorf("its answer to %v is not understood", args)
	}
	return string(match[1]), nil
}

// Capabilities are those that the driver declares.
func Capabilities() []driverv1.Capability {
	return []driverv1.Capability{
		driverv1.Capability_CAPABILITY_IMAGES, driverv1.Capability_CAPABILITY_GUEST, driverv1.Capability_CAPABILITY_CONSOLE, driverv1.Capability_CAPABILITY_LOG,
		driverv1.Capability_CAPABILITY_SCREEN, driverv1.Capability_CAPABILITY_NETWORKS, driverv1.Capability_CAPABILITY_GPUS,
		driverv1.Capability_CAPABILITY_SNAPSHOTS, driverv1.Capability_CAPABILITY_MEMORY_SNAPSHOTS, driverv1.Capability_CAPABILITY_SNAPSHOT_COPIES,
		driverv1.Capability_CAPABILITY_CLONES, driverv1.Capability_CAPABILITY_LINKED_CLONES, driverv1.Capability_CAPABILITY_INSTANT_CLONES,
		driverv1.Capability_CAPABILITY_CLAIMS, driverv1.Capability_CAPABILITY_DISKS, driverv1.Capability_CAPABILITY_LIVE_PROVIDERS, driverv1.Capability_CAPABILITY_METERS,
	}
}

// Describe implements driver.Driver.
func (d *Driver) Describe(ctx context.Context) (*driverv1.Info, error) {
	h, err := d.probeHost(ctx)
	if err != nil {
		return nil, err
	}
	memory, err := hardware.HostMemoryMiB()
	if err != nil {
		return nil, err
	}
	accelerator := driverv1.Accelerator_ACCELERATOR_EMULATION
	if h.kvm {
		accelerator = driverv1.Accelerator_ACCELERATOR_KVM
	}
	info := &driverv1.Info{Version: h.version, Capabilities: Capabilities(), Usage: d.cpu.Usage(d.dir)}
	info.Datastores = []*driverv1.Datastore{{Name: datastore, Bytes: info.GetUsage().GetStorageBytes()}}
	hardware.OnlyHost(info, &driverv1.Host{
		Name: d.hostName, Cpus: uint32(runtime.NumCPU()), MemoryMib: memory, Accelerator: accelerator, AcceleratorCause: h.noKVM,
		Networks: hardware.Bridges(), Features: h.offer().Features(d.config),
	}, datastore)
	return info, nil
}
