//go:build long

package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/fleet"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

const planName = "vcenter-to-pve"

func reportOf(s *testenv.Standalone) (r fleet.Report) {
	check.OK(s, json.Unmarshal([]byte(s.Do("migrate", "report", planName, "-o", "json")), &r))
	return r
}

// powers counts the VMs that each Provider has by their power.
func powers(s *testenv.Standalone) map[string]int {
	var vms api.VirtualMachineList
	check.OK(s, s.Client().List(s.Context(), &vms))
	counts := map[string]int{}
	for _, vm := range vms.Items {
		if vm.Status.ID != "" {
			counts[fmt.Sprint(filepath.Base(vm.Status.HostedBy), " ", vm.Status.PowerState)]++
		}
	}
	return counts
}

// leave moves so many VMs in three waves.
func leave(t *testing.T, count int) {
	s, wave := testenv.Up(t), count/3
	v, pve := s.AddVCenter(), s.AddProxmox()
	operator := v.Operator(t)
	ids := operator.Populate(count)
	list := filepath.Join(t.TempDir(), "list.csv")
	check.OK(t, os.WriteFile(list, []byte("\ufeffVM;Powerstate\r\nAPP-001;poweredOn\r\n;\r\nmail;poweredOn\r\n"), 0o600))
	_, said, _ := s.Try("", "migrate", "plan", "--from", "vcenter", "--to", "pve", "--list", list)
	check.Contains(t, said, `no VM of these names: "mail"`)

	before := operator.Hardware(ids[0])
	manifest := s.Do("migrate", "plan", "--from", "vcenter", "--to", "pve", "--match", "^app-", "--wave-size", fmt.Sprint(wave))
	check.Contains(t, manifest, "- 198.18.", "- from: VM Network")
	// These disks hold no guest.
	manifest = strings.Replace(manifest, "adaptGuests: true", "adaptGuests: false", 1)
	s.Apply(manifest)
	check.Contains(t, s.Do("migrate", "report", planName), `blocker: Network: the network "VM Network" is not mapped`, "warning: ChangeTracking")
	_, said, code := s.Try("", "migrate", "start", planName, "--test", "--wave", "wave-1")
	check.That(t, code != 0 && len(powers(s)) == 0 && operator.Hardware(ids[0]) == before, "a blocked plan has exited with %d, and has the VMs %v: %s", code, powers(s), said)
	check.Contains(t, said, "wave-1: ", "see: drover migrate status")
	s.Do("migrate", "pause", planName)
	manifest = strings.Replace(manifest, "- from: VM Network", "- from: VM Network\n    bridge: vmbr1\n    vlan: 20", 1)
	s.Apply(manifest)

	s.Do("migrate", "start", planName, "--test", "--wave", "wave-1")
	report := reportOf(s)
	check.That(t, report.VMs[0].Rehearsal.Passed && report.TransferRate > 0 && report.Waves[2].Estimate != nil, "the report is %+v", report)
	check.Equal(t, powers(s), map[string]int{"vcenter On": wave})
	check.That(t, len(pve.Leftovers()) == 0, "the rehearsal has left %v", pve.Leftovers())

	s.Do("migrate", "start", planName)
	s.Do("migrate", "cutover", planName, "--no-wait")
	check.Eventually(t, "a VM that has moved", func() (bool, any) { return powers(s)["pve On"] > 0, powers(s) })
	s.Kill()
	s.Up()
	s.Do("migrate", "cutover", planName, "--wave", "wave-1,wave-2")
	check.Equal(t, powers(s), map[string]int{"vcenter On": wave, "vcenter Off": 2 * wave, "pve On": 2 * wave})

	s.Do("migrate", "rollback", planName, "--wave", "wave-2", "--yes", "--timeout", "20m")
	check.Eventually(t, "the sources", func() (bool, any) { return powers(s)["vcenter On"] == 2*wave && powers(s)["pve On"] == wave, powers(s) })
	s.Do("migrate", "start", planName, "--wave", "wave-2")
	s.Do("migrate", "cutover", planName, "--wave", "wave-2,wave-3")
	check.Equal(t, powers(s), map[string]int{"vcenter Off": count, "pve On": count})
	check.Contains(t, s.Do("migrate", "status", planName), fmt.Sprint(count, " of ", count, " VMs have moved"))

	var migrations api.VMMigrationList
	check.OK(t, s.Client().List(t.Context(), &migrations))
	sums := map[string]bool{}
	for _, m := range migrations.Items {
		check.That(t, *m.Status.ValidationResults.ChecksumMatch, "%s is not verified", m.Name)
		sums[m.Status.DiskInfo.TargetChecksum] = true
	}
	check.Equal(t, len(sums), count)
	target := s.Await("app-000-pve", "its state", hasReason("Ready"))
	check.Contains(t, strings.ToLower(pve.Settings(target.Status.ID)["net0"]), "bridge=vmbr1", "tag=20", strings.ToLower(target.Spec.Networks[0].MACAddress))

	// The VMs outlive their plan.
	plan := &drover.MigrationPlan{}
	check.OK(t, s.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: planName}, plan))
	check.OK(t, s.Client().Delete(t.Context(), plan))
	check.Eventually(t, "the migrations' end", func() (bool, any) {
		return s.Client().List(t.Context(), &migrations) == nil && len(migrations.Items) == 0, len(migrations.Items)
	})
	check.Equal(t, powers(s), map[string]int{"vcenter Off": count, "pve On": count})
}

func TestLongSixVMsLeaveVSphere(t *testing.T) { leave(t, 6) }

func TestLongThreeHundredVMsLeaveVSphere(t *testing.T) { leave(t, 300) }

func TestLongTheGuideToLeavingVSphereRuns(t *testing.T) {
	s, dir := testenv.Up(t), t.TempDir()
	check.OK(t, os.Symlink(filepath.Dir(s.Program), filepath.Join(dir, "bin")))
	estate, providers := check.Must(testenv.Build("bin/test/estate"))(t), filepath.Join(dir, "providers.yaml")
	simulators := testenv.Start(t, exec.Command(estate, "-vms", "12", "-providers", providers))
	check.Eventually(t, "the simulators", func() (bool, any) { return strings.Contains(simulators.Output(), "are running"), simulators.Output() })
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(check.Must(os.ReadFile(host.Repo("docs", "leaving-vsphere.md")))(t)), -1) {
		for line := range strings.Lines(block[1]) {
			if cmd := exec.Command("sh", "-c", line); !strings.Contains(line, "--detach") && !strings.HasPrefix(line, "go run") {
				cmd.Dir, cmd.Env = dir, s.Env
				said, err := cmd.CombinedOutput()
				t.Logf("$ %s%s", line, said)
				check.OK(t, err)
			}
		}
	}
	check.Equal(t, powers(s), map[string]int{"vcenter Off": 12, "pve On": 12})
}
