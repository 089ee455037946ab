package hardware

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/hostnet/port"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Load has the processors' seconds at the last reading.
type Load struct {
	mu          sync.Mutex
	total, idle float64
}

// busy is the share of their time that the processors have worked since the last reading, or since the host started.
func (m *Load) busy(now procfs.CPUStat) float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	idle := now.Idle + now.Iowait
	total := idle + now.User + now.Nice + now.System + now.IRQ + now.SoftIRQ + now.Steal
	defer func() { m.total, m.idle = total, idle }()
	if total <= m.total {
		return 0
	}
	return min(max(1-(idle-m.idle)/(total-m.total), 0), 1)
}

// Usage is that of this host, and of the file system that holds dir. It leaves out what the host does not tell: that is no reason to call it unhealthy.
func (m *Load) Usage(dir string) *driverv1.Usage {
	usage := &driverv1.Usage{}
	if disk := (unix.Statfs_t{}); unix.Statfs(dir, &disk) == nil {
		usage.StorageBytes = &driverv1.Share{Total: disk.Blocks * uint64(disk.Bsize), Used: (disk.Blocks - disk.Bavail) * uint64(disk.Bsize)}
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return usage
	}
	if memory, err := proc.Meminfo(); err == nil && memory.MemTotalBytes != nil && memory.MemAvailableBytes != nil {
		usage.MemoryBytes = &driverv1.Share{Total: *memory.MemTotalBytes, Used: *memory.MemTotalBytes - *memory.MemAvailableBytes}
	}
	mhz, clockErr := HostMHz()
	if stat, err := proc.Stat(); err == nil && clockErr == nil {
		total := mhz * float64(runtime.NumCPU())
		usage.CpuMhz = &driverv1.Share{Total: uint64(total), Used: uint64(total * m.busy(stat.CPUTotal))}
	}
	return usage
}

var cpuinfoClock = regexp.MustCompile(`(?m)^cpu MHz\s*: ([1-9][\d.]*)`)

// HostMHz is what one of the host's processors counts for. The present clock, which drifts, serves where there is no other.
func HostMHz() (float64, error) {
	if text, err := os.ReadFile("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq"); err == nil {
		kHz, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
		return kHz / 1000, err
	}
	text, err := os.ReadFile("/proc/cpuinfo")
	if match := cpuinfoClock.FindSubmatch(text); match != nil {
		return strconv.ParseFloat(string(match[1]), 64)
	}
	return 0, errors.Join(errors.New("the host does not tell its clock rate"), err)
}

// HostMemoryMiB is all that this host has.
func HostMemoryMiB() (uint64, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return info.Totalram * uint64(info.Unit) >> 20, err
}

// AdmitMemory fails for a Machine that is larger than this host.
func AdmitMemory(m *driverv1.Machine) error {
	total, err := HostMemoryMiB()
	if err != nil {
		return err
	}
	if m.GetMemoryMib() > total {
		return driver.Errorf(driver.ErrExhausted,
			"the VM asks for %d MiB of memory and the host has %d MiB in all; give it less", m.GetMemoryMib(), total)
	}
	return nil
}

// Bridges are those of the host that Drover did not make.
func Bridges() (names []string) {
	found, _ := filepath.Glob("/sys/class/net/*/bridge")
	for _, path := range found {
		link := filepath.Dir(path)
		if alias, _ := os.ReadFile(filepath.Join(link, "ifalias")); !strings.HasPrefix(string(alias), port.LinkAlias) {
			names = append(names, filepath.Base(link))
		}
	}
	return names
}
