package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-vm/drover/internal/agent/wire"
)

const (
	companionName = "drover-agent-companion"
	machineRoot   = "/machine"
	machineInit   = "/sbin/init"
	// networkTime is how long a guest gets for its addresses before it counts as ready without them.
	networkTime = time.Minute
)

var machineEnv = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root"}

// bootMachine gives way to the disk's own init, and leaves a copy of this program beside it. Without one it waits, as
// firmware does, so that the cause stays on the console.
func bootMachine() error {
	err := mountRoot()
	for _, dir := range []string{"/dev", "/proc", "/sys"} {
		if err == nil {
			err = mount(dir, machineRoot+dir, "", unix.MS_MOVE, "")
		}
	}
	if err == nil {
		err = cmp.Or(os.Chdir(machineRoot), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."))
	}
	if err == nil {
		_, err = syscall.ForkExec("/proc/self/exe", []string{companionName}, &syscall.ProcAttr{Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setsid: true}})
	}
	if err == nil {
		err = syscall.Exec(machineInit, []string{machineInit}, machineEnv)
	}
	for fmt.Println("drover-agent: the VM cannot boot:", err); ; {
		time.Sleep(time.Hour)
	}
}

// mountRoot takes the whole boot disk, or else the first of its partitions that has an init.
func mountRoot() error {
	partitions, _ := filepath.Glob("/dev/vda[0-9]*")
	for _, device := range append([]string{"/dev/vda"}, partitions...) {
		for _, kind := range []string{"ext4", "xfs"} {
			if mount(device, machineRoot, kind, 0, "") != nil {
				continue
			} else if inRoot(machineRoot, func() error { return unix.Access(machineInit, unix.X_OK) }) == nil {
				return nil
			} else if err := unix.Unmount(machineRoot, unix.MNT_DETACH); err != nil {
				return err
			}
		}
	}
	return errors.New("its boot disk has no ext4 or XFS file system with " + machineInit)
}

func accompany() error {
	go reap()
	began, root := time.Now(), &place{root: "/", dir: "/", env: machineEnv, capabilities: ^uint64(0)}
	mux := http.NewServeMux()
	mux.HandleFunc(wire.PathStatus, func(w http.ResponseWriter, r *http.Request) { serveMachineStatus(w, r, began) })
	mux.HandleFunc(wire.PathClock, func(w http.ResponseWriter, r *http.Request) {
		var now time.Time
		if json.NewDecoder(r.Body).Decode(&now) == nil && unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano()))) == nil {
			_ = json.NewEncoder(w).Encode(machineStatus(began))
		}
	})
	mux.HandleFunc(wire.PathExec, func(w http.ResponseWriter, r *http.Request) {
		serveExec(w, r, func(string) (*place, error) { return root, nil })
	})
	mux.HandleFunc(wire.PathPort, func(w http.ResponseWriter, r *http.Request) { servePort(w, r, dialGuest) })
	return listen(mux)
}

// serveMachineStatus answers once the status is another than the one in the request, so an idle guest costs its host nothing.
func serveMachineStatus(w http.ResponseWriter, r *http.Request, began time.Time) {
	var known wire.Status
	_ = json.NewDecoder(r.Body).Decode(&known)
	for r.Context().Err() == nil {
		now := machineStatus(began)
		if now != known {
			_ = json.NewEncoder(w).Encode(now)
			return
		}
		time.Sleep(map[bool]time.Duration{true: 2 * time.Second, false: 200 * time.Millisecond}[now.Ready])
	}
}

func machineStatus(began time.Time) wire.Status {
	status := wire.Status{Version: 1, Ready: true}
	nics, _ := net.Interfaces()
	for _, nic := range nics {
		// Only those that the host has given have a device.
		if _, err := os.Stat(filepath.Join("/sys/class/net", nic.Name, "device")); err != nil {
			continue
		}
		all, _ := nic.Addrs()
		before := status.Addresses
		for _, address := range all {
			if ip := address.(*net.IPNet).IP; ip.IsGlobalUnicast() {
				status.Addresses += fmt.Sprintln(nic.HardwareAddr, ip)
			}
		}
		status.Ready = status.Ready && (status.Addresses != before || time.Since(began) > networkTime)
	}
	return status
}
