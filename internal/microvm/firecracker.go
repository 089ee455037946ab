package microvm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-vm/drover/internal/agent/wire"
	"github.com/drover-vm/drover/internal/process"
	"github.com/drover-vm/drover/internal/tool"
	"github.com/drover-vm/drover/internal/unixsock"
)

var (
	firecracker = tool.Program{Name: "firecracker"}
	jailer      = tool.Program{Name: "jailer"}
)

// Firecracker runs each VM in a jail of its own. A snapshot names its drives by their paths, so every jail has the same.
type Firecracker struct {
	path string
	// Version is its own word for that.
	Version string
}

// NewFirecracker says what this host lacks for it, but for KVM.
func NewFirecracker(ctx context.Context) (*Firecracker, error) {
	path, err := firecracker.Path()
	if _, jailerErr := jailer.Path(); err != nil || jailerErr != nil {
		return nil, fmt.Errorf("firecracker or its jailer is %w; put both into $PATH, from a release of 1.12 or later", tool.ErrMissing)
	} else if os.Geteuid() != 0 {
		return nil, errors.New("Firecracker's jailer and its taps need root") //nolint:staticcheck // It is a name.
	}
	version, err := firecracker.Run(ctx, "", "--version")
	first, _, _ := strings.Cut(string(version), "\n")
	return &Firecracker{path, first}, err
}

// Name implements Monitor.
func (*Firecracker) Name() string { return "firecracker" }

// FirecrackerVM is what its Start and Find return.
type FirecrackerVM struct {
	proc     *process.Process
	jail     string
	template bool
}

const jailID = "vm"

func jailOf(dir string) string { return filepath.Join(dir, firecracker.Name, jailID, "root") }

// Process implements VM.
func (v *FirecrackerVM) Process() *process.Process { return v.proc }

// dial follows no link, as the monitor owns its jail.
func (v *FirecrackerVM) dial(name string) (net.Conn, error) {
	socket, err := os.OpenFile(filepath.Join(v.jail, name), unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return net.Dial("unix", strings.TrimSuffix(unixsock.Address(socket, ""), "/"))
}

var errRefused = errors.New("was refused")

func (v *FirecrackerVM) call(ctx context.Context, method, path string, body object) error {
	text, _ := json.Marshal(body)
	request, err := http.NewRequestWithContext(ctx, method, "http://firecracker"+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return v.dial(monitorSocket) }}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var fault struct {
		Message string `json:"fault_message"`
	}
	if response.StatusCode == http.StatusNoContent {
		return nil
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 16<<10)).Decode(&fault)
	return fmt.Errorf("%s %s %w: %s", method, path, errRefused, cmp.Or(wire.Plain(fault.Message), response.Status))
}

// admit links a file into the jail. One that is written to becomes the monitor's.
func (v *FirecrackerVM) admit(file, name string, writer int) error {
	if err := os.Link(file, filepath.Join(v.jail, name)); err != nil {
		return err
	} else if writer == 0 {
		return os.Chmod(file, 0o444)
	}
	return os.Chown(file, writer, writer)
}

func driveName(i int) string { return fmt.Sprint("drive", i) }

// Start implements Monitor.
func (f *Firecracker) Start(ctx context.Context, c Config, from *Snapshot) (VM, error) {
	v := &FirecrackerVM{jail: jailOf(c.Dir), template: c.Template}
	err := cmp.Or(RemoveJail(c.Dir), os.MkdirAll(v.jail, 0o700))
	for i, d := range c.Drives {
		err = cmp.Or(err, v.admit(d.Path, driveName(i), map[bool]int{false: c.User}[d.ReadOnly]))
	}
	if from == nil {
		err = cmp.Or(err, v.admit(c.Boot.Kernel, "kernel", 0), v.admit(c.Boot.Initrd, "initrd", 0))
	} else {
		err = cmp.Or(err, v.admit(filepath.Join(from.Dir, stateFile), stateFile, 0), v.admit(filepath.Join(from.Dir, memoryFile), memoryFile, 0))
	}
	if user := fmt.Sprint(c.User); err == nil {
		v.proc, err = detach(jailer, c, c.Dir, []string{"--id", jailID, "--exec-file", f.path, "--uid", user, "--gid", user, "--chroot-base-dir", c.Dir, "--", "--api-sock", "/" + monitorSocket})
	}
	if err != nil {
		return nil, err
	}
	if err = poll(ctx, v.proc, func() (bool, error) {
		conn, err := v.dial(monitorSocket)
		return err == nil && conn.Close() == nil, nil
	}); err == nil && from == nil {
		err = v.boot(ctx, c)
	} else if err == nil {
		err = v.load(ctx, c)
	}
	if err != nil {
		return nil, failed(v, c, err)
	}
	return v, nil
}

// perSecond is a bucket that is refilled with so many each second; none for zero.
func perSecond(count uint64) object {
	return object{"size": count, "refill_time": min(count, 1) * 1000}
}

func limitsOf(i int, nic NIC) object {
	policy := nic.Nic.GetPolicy()
	return object{
		"iface_id":        fmt.Sprint("nic", i),
		"rx_rate_limiter": object{"bandwidth": perSecond(policy.GetIngressBps() / 8)}, "tx_rate_limiter": object{"bandwidth": perSecond(policy.GetEgressBps() / 8)},
	}
}

func (v *FirecrackerVM) boot(ctx context.Context, c Config) (err error) {
	put := func(path string, body object) {
		if err == nil {
			err = v.call(ctx, http.MethodPut, path, body)
		}
	}
	put("/machine-config", object{"vcpu_count": c.CPUs, "mem_size_mib": c.MemoryMiB})
	put("/boot-source", object{"kernel_image_path": "/kernel", "initrd_path": "/initrd", "boot_args": Arguments + map[bool]string{true: " console=ttyS0 ", false: " "}[c.Console != nil] + c.Arguments})
	for i, d := range c.Drives {
		put("/drives/"+driveName(i), object{
			"drive_id": driveName(i), "path_on_host": "/" + driveName(i), "is_root_device": false, "is_read_only": d.ReadOnly,
			"cache_type": map[bool]string{true: "Writeback", false: "Unsafe"}[d.Precious], "rate_limiter": object{"ops": perSecond(uint64(d.IOPS))},
		})
	}
	for i, nic := range c.NICs {
		body := limitsOf(i, nic)
		body["host_dev_name"], body["guest_mac"] = nic.Tap, nic.Nic.GetMac()
		put(fmt.Sprint("/network-interfaces/", body["iface_id"]), body)
	}
	put("/vsock", object{"guest_cid": 3, "uds_path": "/" + agentSocket})
	put("/actions", object{"action_type": "InstanceStart"})
	return err
}

func (v *FirecrackerVM) load(ctx context.Context, c Config) error {
	taps := []object{}
	for i, nic := range c.NICs {
		taps = append(taps, object{"iface_id": fmt.Sprint("nic", i), "host_dev_name": nic.Tap})
	}
	return v.call(ctx, http.MethodPut, "/snapshot/load", object{
		"snapshot_path": "/" + stateFile, "mem_backend": object{"backend_type": "File", "backend_path": "/" + memoryFile}, "network_overrides": taps, "resume_vm": true,
	})
}

// Limit gives a VM that runs the rates of a Config.
func (v *FirecrackerVM) Limit(ctx context.Context, c Config) (err error) {
	for i, d := range c.Drives {
		err = cmp.Or(err, v.call(ctx, http.MethodPatch, "/drives/"+driveName(i), object{"drive_id": driveName(i), "rate_limiter": object{"ops": perSecond(uint64(d.IOPS))}}))
	}
	for i, nic := range c.NICs {
		err = cmp.Or(err, v.call(ctx, http.MethodPatch, fmt.Sprint("/network-interfaces/nic", i), limitsOf(i, nic)))
	}
	return err
}

// CtrlAltDel has a guest reboot, which ends its monitor. One that powered off would be left running.
func (v *FirecrackerVM) CtrlAltDel(ctx context.Context) error {
	return v.call(ctx, http.MethodPut, "/actions", object{"action_type": "SendCtrlAltDel"})
}

// Dial implements VM. Until the guest listens, Firecracker hangs up.
func (v *FirecrackerVM) Dial(ctx context.Context) (conn net.Conn, err error) {
	return conn, poll(ctx, v.proc, func() (bool, error) {
		if conn, err = v.dial(agentSocket); err != nil {
			return false, err
		}
		_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
		_, err = fmt.Fprintln(conn, "CONNECT", wire.VsockPort)
		// What follows the line is the guest's.
		var line []byte
		for next := []byte{0}; err == nil && next[0] != '\n' && len(line) < 32; line = append(line, next[0]) {
			_, err = conn.Read(next)
		}
		if err != nil || !bytes.HasPrefix(line, []byte("OK ")) {
			return false, conn.Close()
		}
		return true, conn.SetDeadline(time.Time{})
	})
}

func (v *FirecrackerVM) setState(ctx context.Context, state string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return v.call(ctx, http.MethodPatch, "/vm", object{"state": state})
}

// Paused runs do while the guest neither runs nor writes.
func (v *FirecrackerVM) Paused(ctx context.Context, do func() error) error {
	err := v.setState(ctx, "Paused")
	if err == nil {
		err = do()
	}
	return errors.Join(err, v.setState(ctx, "Resumed"))
}

// RemoveJail is for the directory of a VM that has ended. Until then the jail keeps its drives' space.
func RemoveJail(dir string) error { return os.RemoveAll(filepath.Join(dir, firecracker.Name)) }

// Save implements VM.
func (v *FirecrackerVM) Save(ctx context.Context, dir string, paused func() error) (*Snapshot, error) {
	const prefix = "new-"
	err := v.setState(ctx, "Paused")
	if err == nil {
		err = v.call(ctx, http.MethodPut, "/snapshot/create", object{"snapshot_type": "Full", "snapshot_path": "/" + prefix + stateFile, "mem_file_path": "/" + prefix + memoryFile})
	}
	if err == nil {
		err = paused()
	}
	if v.template {
		Kill(v)
	} else {
		err = errors.Join(err, v.setState(ctx, "Resumed"))
	}
	for _, name := range []string{stateFile, memoryFile} {
		saved := filepath.Join(dir, name)
		err = cmp.Or(err, os.Rename(filepath.Join(v.jail, prefix+name), saved))
		if info, statErr := os.Lstat(saved); err == nil && (statErr != nil || !info.Mode().IsRegular()) {
			err = errors.New("the monitor has written no snapshot")
		}
		err = cmp.Or(err, os.Lchown(saved, 0, 0))
	}
	return &Snapshot{Dir: dir}, err
}

// Find implements Monitor. The monitor is whoever listens on its socket, and a crash may have left the VM paused.
func (*Firecracker) Find(ctx context.Context, dir string) (VM, error) {
	v := &FirecrackerVM{jail: jailOf(dir)}
	conn, err := v.dial(monitorSocket)
	if nobodyListens(err) {
		return nil, process.ErrNone
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	var peer *unix.Ucred
	if err := cmp.Or(raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }), err); peer == nil {
		return nil, cmp.Or(err, process.ErrNone)
	}
	if v.proc, err = process.Open(int(peer.Pid)); err != nil {
		return nil, err
	}
	// Its answer also shows that the ID was still its own. One that was never started refuses.
	switch err := v.setState(ctx, "Resumed"); {
	case errors.Is(err, errRefused):
		Kill(v)
		return nil, process.ErrNone
	case nobodyListens(err):
		v.proc.Release()
		return nil, process.ErrNone
	}
	return v, nil
}

// nobodyListens is the only failure that shows a monitor to have ended. After any other, its disks may still be in use.
func nobodyListens(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED)
}
