package wire

import (
	"net/netip"
	"time"
)

// A guest runs on through an upgrade of its host, with the agent that it has. So routes and fields are only added.
const (
	PathPrepare = "/v1/prepare"
	PathStart   = "/v1/start"
	PathStatus  = "/v1/status"
	PathStop    = "/v1/stop"
	PathExec    = "/v1/exec"
	PathPort    = "/v1/port"
	PathLog     = "/v1/log"
	PathClock   = "/v1/clock"
)

// MachineRole is the kernel argument for a guest that runs its first drive's own operating system. It serves only
// PathStatus, PathClock, PathExec and PathPort.
const MachineRole = "drover_role=machine"

// RuntimePort is where the SDKs look for the runtime API. The agent answers there unless a container does.
const RuntimePort = 8888

// The limits of the runtime API, which are the SDKs'.
const (
	MaxFileBytes   = 256 << 20
	MaxCommandTime = 300 * time.Second
)

// DriveSerial and its number name each drive on a monitor that does not keep their order.
const DriveSerial = "drover-"

// Layout is all that is done before a snapshot, and so is the same in every guest that is restored from it. Drive 0
// takes all writes.
type Layout struct {
	// Roots has the drive with each container's image.
	Roots []int `json:"roots"`
}

// Start makes a guest itself. A fork has its Pod already.
type Start struct {
	Entropy  []byte       `json:"entropy"`
	Time     time.Time    `json:"time"`
	Hostname string       `json:"hostname"`
	MAC      string       `json:"mac"`
	Address  netip.Prefix `json:"address"`
	Gateway  netip.Addr   `json:"gateway"`
	// Hosts and Resolver are the files of these names in /etc.
	Hosts    string `json:"hosts"`
	Resolver string `json:"resolver"`
	Pod      *Pod   `json:"pod,omitempty"`
}

// Pod is what runs in a guest.
type Pod struct {
	// Containers has the init containers first.
	Containers []Container       `json:"containers"`
	Volumes    []Volume          `json:"volumes,omitempty"`
	Restart    string            `json:"restart"`
	FSGroup    *int64            `json:"fsGroup,omitempty"`
	Sysctls    map[string]string `json:"sysctls,omitempty"`
	// OwnRuntime lets the agent's runtime API answer probes.
	OwnRuntime bool `json:"ownRuntime,omitempty"`
}

// The values of Pod.Restart.
const (
	Always    = "Always"
	OnFailure = "OnFailure"
	Never     = "Never"
)

// Container is a process with a root of its own.
type Container struct {
	Name string `json:"name"`
	// One that is Init must succeed before the next starts or, as a Sidecar, have started.
	Init    bool     `json:"init,omitempty"`
	Sidecar bool     `json:"sidecar,omitempty"`
	Command []string `json:"command,omitempty"`
	Env     []string `json:"env,omitempty"`
	Dir     string   `json:"dir,omitempty"`
	// User and Group are names or numbers. Without the second, it is the user's.
	User   string   `json:"user,omitempty"`
	Group  string   `json:"group,omitempty"`
	Groups []uint32 `json:"groups,omitempty"`
	// Capabilities has a bit for each that it may ever have.
	Capabilities    uint64 `json:"capabilities"`
	NonRoot         bool   `json:"nonRoot,omitempty"`
	NoNewPrivileges bool   `json:"noNewPrivileges,omitempty"`
	ReadOnly        bool   `json:"readOnly,omitempty"`
	Stdin           bool   `json:"stdin,omitempty"`
	Terminal        bool   `json:"terminal,omitempty"`
	// Zero is no limit but the guest's size.
	MemoryBytes int64   `json:"memoryBytes,omitempty"`
	MilliCPU    int64   `json:"milliCPU,omitempty"`
	Mounts      []Mount `json:"mounts,omitempty"`
	Startup     *Probe  `json:"startup,omitempty"`
	Readiness   *Probe  `json:"readiness,omitempty"`
	Liveness    *Probe  `json:"liveness,omitempty"`
}

// Volume is a drive, memory or a directory on drive 0.
type Volume struct {
	Name     string          `json:"name"`
	Drive    int             `json:"drive,omitempty"`
	InMemory bool            `json:"inMemory,omitempty"`
	Bytes    int64           `json:"bytes,omitempty"`
	Files    map[string]File `json:"files,omitempty"`
}

// File is one in a Volume, by its path there.
type File struct {
	Data []byte `json:"data"`
	Mode uint32 `json:"mode"`
}

// Mount puts a Volume, or a path in it, into a container.
type Mount struct {
	Volume   string `json:"volume"`
	SubPath  string `json:"subPath,omitempty"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// Probe runs Command, or else gets URL, or else connects to Port.
type Probe struct {
	Command   []string            `json:"command,omitempty"`
	URL       string              `json:"url,omitempty"`
	Header    map[string][]string `json:"header,omitempty"`
	Port      int                 `json:"port,omitempty"`
	Delay     time.Duration       `json:"delay,omitempty"`
	Period    time.Duration       `json:"period"`
	Timeout   time.Duration       `json:"timeout"`
	Successes int                 `json:"successes"`
	Failures  int                 `json:"failures"`
}

// Status is how a Pod stands. A request with a Version waits for another.
type Status struct {
	Version  int    `json:"version"`
	Ready    bool   `json:"ready,omitempty"`
	Finished bool   `json:"finished,omitempty"`
	Failed   bool   `json:"failed,omitempty"`
	Message  string `json:"message,omitempty"`
	// Addresses has a line for each of a machine's: the MAC, a space and the address.
	Addresses string `json:"addresses,omitempty"`
}

// Underway ends the Message of a Pod that is on its way, while nothing is amiss.
const Underway = "it is starting"

// Command is the first message of PathExec. Without a Container it runs in the first that is not Init.
type Command struct {
	Container string   `json:"container,omitempty"`
	Words     []string `json:"words"`
	// Terminal is its type; empty for none.
	Terminal string `json:"terminal,omitempty"`
}

// Size is a terminal's.
type Size struct{ Width, Height int }
