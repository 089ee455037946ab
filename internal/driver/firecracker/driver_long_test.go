//go:build long

package firecracker

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	"github.com/drover-vm/drover/internal/hostnet/netd"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

func TestMain(m *testing.M) {
	netd.Intercept()
	m.Run()
}

// onPath puts the agent there and, unless the real one is, the simulator.
func onPath(t *testing.T) (simulated bool) {
	path := filepath.Dir(check.Must(testenv.Build("bin/drover-agent"))(t)) + ":" + os.Getenv("PATH")
	if _, err := exec.LookPath("firecracker"); err != nil {
		t.Log("there is no firecracker in $PATH, so this runs against the simulator")
		path, simulated = testenv.Firecracker(t)+":"+path, true
	}
	t.Setenv("PATH", path)
	return simulated
}

func hypervisorIn(t *testing.T, dataDir string) drivertest.Hypervisor {
	dir := filepath.Join(dataDir, "providers", "local")
	t.Cleanup(func() { check.Equal(t, host.Files(t, filepath.Join(dir, VMsDir)), nil) })
	return drivertest.Hypervisor{
		NoFirmware: true, HomeNetworks: true, DiskFormat: "raw",
		Open: func() driver.Driver {
			return check.Must(Open(t.Context(), Options{DataDir: dataDir, TinyCache: host.TinyCache(t), RestrictNetwork: true}, driver.Config{Name: "local"}))(t)
		},
		DiskFile: func(state *driverv1.State, volumeID string) string {
			vm := filepath.Join(dir, VMsDir, state.GetId())
			return filepath.Join(vm, filesDir, check.Must(readRecord(vm))(t).Files[volumeID])
		},
	}
}

func TestLongConformance(t *testing.T) {
	if host.InNamespace(t) {
		onPath(t)
		drivertest.Run(t, func(t *testing.T) drivertest.Hypervisor { return hypervisorIn(t, host.Dir(t)) })
	}
}

func TestLongAGuestPowersOffRebootsAndRunsOnFromMemory(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	simulated, dir := onPath(t), host.Dir(t)
	r := drivertest.NewRig(t, hypervisorIn(t, dir).Open)
	m := r.Machine("a", "vm")
	drivertest.AddDisk(m, "data", 1<<20)
	r.Launch(m)
	check.Equal(t, r.AwaitGuest(m).GetAddresses(), []string{"10.214.0.2"})
	r.AwaitShell(m, "hostname; cat /sys/block/vdb/size", "guest\n2048")

	m.Disks[1].Iops = 700
	check.Equal(t, r.Update(m).GetRestartFields(), nil)
	if calls, _ := filepath.Glob(filepath.Join(dir, "providers/local/microvms/*/firecracker/vm/root/calls")); simulated {
		check.Contains(t, string(check.Must(os.ReadFile(calls[0]))(t)), `"cache_type":"Writeback"`, `PATCH /drives/drive1 {"drive_id":"drive1","rate_limiter":{"ops":{"refill_time":1000,"size":700}}}`)
	}

	r.Shell(m, "echo then | tee /root/file >/tmp/memory; sync; date -s @1000000000")
	spec := drivertest.MemorySpec("awake")
	r.Snapshot(m, spec)
	r.Shell(m, "echo now | tee /root/file >/tmp/memory; sync")
	r.RevertTo(m, spec.GetId(), true)
	r.AwaitShell(m, "echo 3 >/proc/sys/vm/drop_caches; cat /root/file /tmp/memory; [ $(date +%s) -gt 1700000000 ] && echo right", "then\nthen\nright")

	check.Must(r.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_SHUTDOWN))(t)
	check.Equal(t, r.Await(m, "its shutdown", func(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_OFF }).GetPowerCause(), "")
	for command, cause := range map[string]string{"poweroff": "powered itself off", "reboot": "when its guest reboots"} {
		r.Start(m)
		r.AwaitGuest(m)
		// The guest may be gone before it has answered.
		_, _, _, _ = r.Exec(m, "", command)
		r.Await(m, "its "+command, func(s *driverv1.State) bool { return strings.Contains(s.GetPowerCause(), cause) })
	}
}
