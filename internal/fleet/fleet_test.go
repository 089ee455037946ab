package fleet_test

import (
	"encoding/csv"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/fleet"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func vm(name, network string, vlan int32) fleet.VM {
	v := fleet.VM{Name: name, ID: "id-" + name, Title: strings.ToUpper(name), Running: true, Datastores: []string{"Fast SSD"}, NICs: []fleet.NIC{{Name: "nic0", Network: network, VLAN: vlan}}}
	v.NICs[0].MAC = "00:50:56:00:00:01"
	v.Portrait.Message = &driverv1.Portrait{Transport: "VDDK", Disks: []*driverv1.SourceDisk{{SizeBytes: 100 << 30, DataBytes: 4 << 30}}}
	return v
}

func census(vms ...fleet.VM) fleet.Census {
	c := fleet.Census{VMs: vms, Target: fleet.Target{Type: api.ProviderTypeProxmox, Attachments: map[string]int32{"back-end": 0, "dmz": 30}}}
	c.Target.Intake.Message = &driverv1.Intake{SpoolFreeBytes: 1 << 40}
	c.Target.Info.Message = &driverv1.Info{
		Hosts:      []*driverv1.Host{{Networks: []string{"vmbr0", "vmbr9"}}, {Networks: []string{"vmbr0"}}},
		Datastores: []*driverv1.Datastore{{Name: "fast-ssd", Bytes: &driverv1.Share{Total: 20 << 30, Used: 10 << 30}}},
	}
	return c
}

func causes(spec *drover.MigrationPlanSpec, c fleet.Census) (all []string) {
	for _, f := range fleet.Judge(spec, c, func(string) bool { return false }) {
		all = append(all, fmt.Sprint(f.Severity, " ", f.Cause, " ", f.VMs))
	}
	return all
}

func TestNetworksAndStorageAreProposedByNameAndVLAN(t *testing.T) {
	c, plan := census(vm("a", "Back End", 20), vm("b", "Public", 30), vm("c", "VMBR0", 0), vm("d", "Office", 40), vm("e", "Lab", 0)), &drover.MigrationPlan{}
	c.VMs[0].NICs[0].Addresses = []string{"10.0.0.5/24"}
	fleet.Propose(c, &plan.Spec, 2)
	check.Equal(t, plan.Spec.Networks, []drover.NetworkMapping{
		{From: "Back End", NetworkRef: &api.LocalObjectReference{Name: "back-end"}}, {From: "Lab"}, {From: "Office", Bridge: "vmbr0", VLAN: 40},
		{From: "Public", NetworkRef: &api.LocalObjectReference{Name: "dmz"}}, {From: "VMBR0", Bridge: "vmbr0"},
	})
	check.Equal(t, plan.Spec.Storage, []drover.StorageMapping{{From: "Fast SSD", To: "fast-ssd"}})
	check.Equal(t, causes(&plan.Spec, c), []string{"Blocker Network [e]"})

	plan.Spec.Checks = &api.ValidationChecks{CheckBoot: true}
	migration, _ := fleet.Order(plan, plan.Spec.VMs[0], c.VMs[0], c.Target.Type)
	target, options := migration.Spec.Target, migration.Spec.Options
	check.Equal(t, []any{options.ValidationChecks, options.AdaptGuest.NICs}, []any{plan.Spec.Checks, plan.Spec.VMs[0].NICs})
	check.Equal(t, []string{options.Mode, options.AdaptGuest.NICs[0].Addresses[0], target.Datastore, target.Networks[0].IPAddress}, []string{"Warm", "10.0.0.5/24", "fast-ssd", "10.0.0.5"})
	migration, made := fleet.Order(plan, plan.Spec.VMs[3], c.VMs[3], c.Target.Type)
	network := made[0].Spec.Network
	check.Equal(t, []any{network.Proxmox.Bridge, *network.VLAN, made[0].Name}, []any{"vmbr0", int32(40), migration.Spec.Target.Networks[0].NetworkRef.Name})
}

func TestWhatIsWrongWithAPlanIsGroupedByCause(t *testing.T) {
	c, spec := census(), &drover.MigrationPlanSpec{}
	for _, name := range strings.Split("abcdefgh", "") {
		c.VMs = append(c.VMs, vm(name, "dmz", 0))
	}
	fleet.Propose(c, spec, 2)
	check.Equal(t, causes(spec, c), nil)

	spec.Waves[0].VMs, spec.Waves[3].VMs = append(spec.Waves[0].VMs, "c"), []string{"g", "typo"}
	c.VMs[3].Portrait.Message.Disks[0].SizeBytes++
	c.VMs[4].ID = "another"
	c.VMs[5].Portrait.Message.NoChanges, c.VMs[5].Portrait.Message.NoSnapshots, c.VMs[5].Snapshots = "tracking is off", "a disk is independent", 2
	c.VMs[6].Portrait.Message.Blockers, c.VMs[6].Portrait.Message.Platform = []*driverv1.Finding{{Field: "RawDeviceMapping"}}, &driverv1.Platform{Tpm: "2.0"}
	check.Equal(t, causes(spec, c), []string{
		"Blocker ChangeTracking [f]", "Blocker Changed [d]", "Blocker IndependentDisk [f]", "Blocker RawDeviceMapping [g]", "Blocker Space [a b c]", "Blocker Vanished [e]",
		"Blocker Waves [c]", "Blocker Waves [typo]", "Warning Snapshots [f]", "Warning TPM [g]", "Warning Waves [h]",
	})
}

func TestListsAsSpreadsheetsSaveThem(t *testing.T) {
	for _, text := range []string{
		"A\n\"B, old\"\n", "\ufeffVM,Powerstate\r\nA,poweredOn\r\n,\r\n\r\n\"B, old\",poweredOff\r\n", "Cluster;Name\nx;A\n;\nx; B, old \n", "\n\nvm\tHost\nA\nB, old",
		check.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("VM\r\nA\r\nB, old\r\n"))(t),
	} {
		check.Equal(t, check.Must(fleet.ReadNames(strings.NewReader(text)))(t), []string{"A", "B, old"})
	}
	for text, want := range map[string]string{"": "no names", "PK\x03\x04": "workbook", "VM\n\"A": "line 2", strings.Repeat("a\n", 9<<20): "larger than"} {
		check.Fails(t, check.Err(fleet.ReadNames(strings.NewReader(text))), want)
	}
	c := census(vm("a", "", 0), vm("b", "", 0), vm("c", "", 0))
	check.Fails(t, c.Select([]string{"C", "gone", "a", "A", "lost"}), `"gone", "lost"`)
	check.Equal(t, []any{len(c.VMs), c.VMs[0].Name, c.VMs[1].Name}, []any{2, "c", "a"})
}

func TestGuestsAreAdaptedOnlyIfOneNeedsIt(t *testing.T) {
	adapts := func(virtio bool, addresses ...string) bool {
		v, spec := vm("a", "", 0), &drover.MigrationPlanSpec{}
		v.Portrait.Message.Virtio, v.NICs[0].Addresses = virtio, addresses
		fleet.Propose(census(v), spec, 1)
		return spec.AdaptGuests
	}
	check.Equal(t, []bool{adapts(false), adapts(true), adapts(true, "10.0.0.5/24")}, []bool{true, false, true})
}

func TestObjectsAreNotMistakenForVMsWithTheirNames(t *testing.T) {
	c := census(fleet.VM{Name: "web", Title: "Web", Adopted: true}, fleet.VM{Name: "web-2", Title: "web"})
	check.OK(t, c.SelectObjects([]string{"web"}))
	check.Equal(t, []any{len(c.VMs), c.VMs[0].Title}, []any{1, "Web"})
	check.Fails(t, c.SelectObjects([]string{"web", "db"}), `"db"`)
}

func TestNamesStayTextInAReport(t *testing.T) {
	const name = `=1+1,"<script>alert(1)</script>`
	plan := &drover.MigrationPlan{Spec: drover.MigrationPlanSpec{VMs: []drover.PlannedVM{{Name: "a", Title: name}}}}
	plan.Name, plan.Status.VMs = "p", []drover.PlannedVMStatus{{Name: "a"}}
	plan.Status.Findings = []drover.PlanFinding{{MigrationFinding: api.MigrationFinding{Severity: "Blocker", Cause: "Network", Message: name}, VMs: []string{"a"}}}
	rehearsed := api.VMMigration{Status: api.VMMigrationStatus{Rehearsal: &api.MigrationRehearsal{Screenshot: []byte("JPEG")}}}
	rehearsed.Name, rehearsed.Spec.Source.VMRef.Name = "p-a", "a"
	var page, sheet strings.Builder
	report := fleet.NewReport(plan, []api.VMMigration{rehearsed})
	check.OK(t, report.HTML(&page))
	check.Contains(t, page.String(), "&lt;script&gt;", `src="data:image/jpeg;base64,SlBFRw=="`)
	check.That(t, !strings.Contains(page.String(), "<script"), "the page has a script")
	check.OK(t, report.CSV(&sheet))
	row := check.Must(csv.NewReader(strings.NewReader(sheet.String())).ReadAll())(t)[1]
	check.Equal(t, []string{row[0], row[6]}, []string{"'" + name, "Network: " + name})
}
