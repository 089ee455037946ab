package fields_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// pairProofs name the test that moves a VM in a mode from one type of Provider to another, or "*" for every other.
var pairProofs = map[string]string{
	"Cold qemu *":            "TestLongADiskGoesBetweenEveryPairAndBoots",
	"Cold libvirt *":         "TestLongADiskGoesBetweenEveryPairAndBoots",
	"Cold vsphere *":         "TestLongADiskGoesBetweenEveryPairAndBoots",
	"Cold proxmox *":         "TestLongADiskGoesBetweenEveryPairAndBoots",
	"Cold kubevirt *":        "TestLongADiskGoesBetweenEveryPairAndBoots",
	"Cold vsphere vsphere":   "TestLongDriversInPodsCopyDirectlyOrThroughAClaim",
	"Warm qemu libvirt":      "TestAGuestMovesWarmToLibvirtAndBack",
	"Warm libvirt qemu":      "TestAGuestMovesWarmToLibvirtAndBack",
	"Warm qemu qemu":         "TestLongACopyBetweenHostsOutlivesKillsAndAFullDisk",
	"Warm qemu vsphere":      "TestLongAGuestLeavesWarmForEachSimulator",
	"Warm qemu proxmox":      "TestLongAGuestLeavesWarmForEachSimulator",
	"Warm qemu kubevirt":     "TestLongAGuestLeavesWarmForEachSimulator",
	"Live qemu qemu":         "TestLongAGuestMovesLiveBetweenTwoQEMUHosts",
	"Live libvirt libvirt":   "TestLongAGuestMovesLiveBetweenTwoLibvirtHosts",
	"Live vsphere vsphere":   "TestLongAHostIsDrainedOnEachSimulator",
	"Live proxmox proxmox":   "TestLongAHostIsDrainedOnEachSimulator",
	"Live kubevirt kubevirt": "TestLongAHostIsDrainedOnEachSimulator",
}

// hypervisors says of each whether it runs in the tests, and whether its driver can ever tell a disk's changes.
var hypervisors = map[api.ProviderType]struct {
	title        string
	real, tracks bool
}{
	api.ProviderTypeQEMU: {"QEMU", true, true}, api.ProviderTypeLibvirt: {"libvirt", true, true}, api.ProviderTypeVSphere: {"vSphere", false, true},
	api.ProviderTypeProxmox: {title: "Proxmox VE"}, api.ProviderTypeKubeVirt: {title: "KubeVirt"},
}

func (d realDriver) has(capability driverv1.Capability) bool {
	return slices.Contains(d.capabilities, capability)
}

func (d realDriver) reaches(to realDriver, mode string) bool {
	if mode == api.MigrationLive {
		return d.name == to.name && (d.has(driverv1.Capability_CAPABILITY_LIVE_HOSTS) || d.has(driverv1.Capability_CAPABILITY_LIVE_PROVIDERS))
	}
	return mode == api.MigrationCold || hypervisors[d.name].tracks
}

func TestThePageOnMigrationHasEveryPair(t *testing.T) {
	tests, text := allTests(t), "| From | To | Cold | Warm | Live |\n|---|---|---|---|---|\n"
	movers := slices.DeleteFunc(slices.Clone(realDrivers), func(d realDriver) bool { return !d.has(driverv1.Capability_CAPABILITY_DISKS) })
	for _, from := range movers {
		for _, to := range movers {
			a, b := hypervisors[from.name], hypervisors[to.name]
			cells := []string{a.title, b.title}
			for _, mode := range []string{api.MigrationCold, api.MigrationWarm, api.MigrationLive} {
				proof, cell := pairProofs[fmt.Sprint(mode, " ", from.name, " ", to.name)], "Simulated"
				if a != b {
					proof = cmp.Or(proof, pairProofs[fmt.Sprint(mode, " ", from.name, " *")])
				}
				check.That(t, proof == "" || tests[proof] && from.reaches(to, mode), "%s does not show %s from %s to %s", proof, mode, a.title, b.title)
				switch {
				case !from.reaches(to, mode):
					cell = "Not possible"
				case proof == "":
					cell = "Ends only"
				case a.real && b.real:
					cell = "Real"
				}
				cells = append(cells, cell)
			}
			text += "| " + strings.Join(cells, " | ") + " |\n"
		}
	}
	hasGenerated(t, host.Repo("docs", "migration.md"), "pairs", text)
}
