package qemu

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// virtualGPU is the type of GPU that needs no hardware. Any other names devices of the Provider.
	virtualGPU = "virtio"
	anyGPU     = "gpu"
	// usbPorts is the most that QEMU's controller has. The tablet may take one.
	usbPorts = 15
)

// hostDevice is a device of the host that a VM holds. One of its fields is set.
type hostDevice struct {
	PCI  string `json:"pci,omitempty"`
	USB  string `json:"usb,omitempty"`
	Disk string `json:"disk,omitempty"`
}

func (h hostDevice) key() string {
	switch {
	case h.PCI != "":
		return "pci/" + h.PCI
	case h.USB != "":
		return "usb/" + h.USB
	}
	return "block/" + h.Disk
}

func virtualGPUs(m *driverv1.Machine) uint32 {
	if m.GetGpus().GetType() == virtualGPU {
		return m.GetGpus().GetCount()
	}
	return 0
}

// gpusOf leaves out the memory of the host's GPUs, which is not known.
func gpusOf(m *driverv1.Machine) *driverv1.Gpus {
	if gpus := m.GetGpus(); gpus != nil && virtualGPUs(m) == 0 {
		return &driverv1.Gpus{Count: gpus.GetCount(), Type: gpus.GetType()}
	}
	return m.GetGpus()
}

// wantedDevices returns a name for each device of the host that m asks for: those of host_devices, then the GPUs.
func wantedDevices(m *driverv1.Machine) []string {
	gpus := slices.Repeat([]string{cmp.Or(m.GetGpus().GetType(), anyGPU)}, int(min(m.GetGpus().GetCount()-virtualGPUs(m), maxPorts)))
	return slices.Concat(m.GetHostDevices(), gpus)
}

// offered returns the devices of one name that m's namespace may have.
func offered(config driver.Config, m *driverv1.Machine, name string) (devices []hostDevice) {
	for _, d := range config.HostDevices {
		if d.Name == name && slices.Contains(d.Namespaces, m.GetOwner().GetNamespace()) {
			devices = append(devices, hostDevice{PCI: d.PCI, USB: d.USB, Disk: d.Disk})
		}
	}
	return devices
}

// deviceBook knows which VM holds each device, so that none is given twice.
type deviceBook struct {
	mu sync.Mutex
	// held is keyed by slot.
	held map[string][]hostDevice
}

func (b *deviceBook) set(slot string, devices []hostDevice) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held == nil {
		b.held = map[string][]hostDevice{}
	}
	if b.held[slot] = devices; len(devices) == 0 {
		delete(b.held, slot)
	}
}

// take books devices for m besides those that its VM holds, and prefers those.
func (b *deviceBook) take(config driver.Config, m *driverv1.Machine) (taken []hostDevice, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	slot, busy := driver.Slot(m.GetOwner()), map[hostDevice]bool{}
	for holder, devices := range b.held {
		for _, device := range devices {
			busy[device] = busy[device] || holder != slot
		}
	}
	for _, name := range wantedDevices(m) {
		free := slices.DeleteFunc(offered(config, m, name), func(d hostDevice) bool { return busy[d] })
		if len(free) == 0 {
			return nil, driver.Errorf(driver.ErrExhausted, "other VMs hold the Provider's devices named %s; take one from a VM, or offer more", name)
		}
		device := free[max(0, slices.IndexFunc(free, func(d hostDevice) bool { return slices.Contains(b.held[slot], d) }))]
		taken, busy[device] = append(taken, device), true
	}
	if len(taken) > 0 {
		if b.held == nil {
			b.held = map[string][]hostDevice{}
		}
		b.held[slot] = slices.Concat(b.held[slot], taken)
	}
	return taken, nil
}

// rebook holds the devices and addresses that the VM's record names or its QEMU still has, and gives up any other.
func (v *vm) rebook() {
	r := v.current()
	devices, entries := r.Devices, entriesOf(r.Machine.Machine)
	if v.running() != nil {
		devices, entries = slices.Concat(devices, r.Boot.Devices), append(entries, entriesOf(r.Boot.Machine.Machine)...)
	}
	v.d.devices.set(v.slot, devices)
	v.d.addresses.set(v.slot, entries)
}

// book takes m's addresses and devices for its VM. After a failure, rebook or unbook must follow.
func (d *Driver) book(m *driverv1.Machine) ([]hostDevice, error) {
	if err := d.addresses.take(m); err != nil {
		return nil, err
	}
	return d.devices.take(d.config, m)
}

func (d *Driver) unbook(slot string) {
	d.devices.set(slot, nil)
	d.addresses.set(slot, nil)
}

func (l launch) hostDevices(c *commandLine) {
	for _, d := range l.Devices {
		id, bus := shortID("host", d.key()), portID(l.Ports[d.key()])
		switch vendor, product, _ := strings.Cut(d.USB, ":"); {
		case d.PCI != "":
			c.json("-device", object{"driver": "vfio-pci", "id": id, "host": d.PCI, "bus": bus})
		case d.USB != "":
			c.json("-device", object{"driver": "usb-host", "id": id, "vendorid": hexID(vendor), "productid": hexID(product)})
		default:
			// As raw, whatever the guest writes to it.
			c.json("-blockdev", object{"driver": "raw", "node-name": id, "file": object{"driver": "host_device", "filename": d.Disk}})
			device := object{"driver": virtioDisk, "id": id, "drive": id, "serial": id[:maxSerial], "bus": bus}
			if l.Machine.GetWindows() {
				device["driver"] = nvmeDisk
			}
			c.json("-device", device)
		}
	}
	for n := range virtualGPUs(l.Machine.Machine) {
		gpu := object{"driver": "virtio-gpu-pci", "bus": portID(l.Ports[gpuKey(n)])}
		if mib := l.Machine.GetGpus().GetMemoryMib(); mib > 0 {
			gpu["max_hostmem"] = mib << 20
		}
		c.json("-device", gpu)
	}
}

func hexID(text string) uint64 {
	id, _ := strconv.ParseUint(text, 16, 16)
	return id
}
