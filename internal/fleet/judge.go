package fleet

import (
	"cmp"
	"slices"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/preflight"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Judge returns the findings about the VMs that have not begun, blockers first. No message names a VM, so that those
// with one cause share it.
func Judge(spec *drover.MigrationPlanSpec, c Census, begun func(name string) bool) (grouped []drover.PlanFinding) {
	j := judge{spec: spec, target: c.Target, vms: c.ByID(), planned: map[string]drover.PlannedVM{}, waves: map[string]int{}}
	for _, planned := range spec.VMs {
		j.planned[planned.Name] = planned
	}
	for _, wave := range spec.Waves {
		for _, name := range wave.VMs {
			j.waves[cmp.Or(j.planned[name].ID, name)]++
		}
	}
	places := map[api.MigrationFinding]int{}
	add := func(name string, findings preflight.Findings) {
		for _, f := range findings {
			if _, known := places[f]; !known {
				places[f], grouped = len(grouped), append(grouped, drover.PlanFinding{MigrationFinding: f})
			}
			if vms := &grouped[places[f]].VMs; !slices.Contains(*vms, name) {
				*vms = append(*vms, name)
			}
		}
	}
	for _, wave := range spec.Waves {
		waiting := slices.DeleteFunc(slices.Clone(wave.VMs), begun)
		space := j.space(wave.Name, waiting)
		for _, name := range waiting {
			add(name, append(j.vm(name), space[j.destination(name)]...))
		}
	}
	for _, planned := range spec.VMs {
		var f preflight.Findings
		f.WarnIf(j.waves[planned.ID] == 0, "Waves", "the VM is in no wave, and stays where it is")
		add(planned.Name, f)
	}
	slices.SortStableFunc(grouped, func(a, b drover.PlanFinding) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(a.Cause, b.Cause))
	})
	return grouped
}

type judge struct {
	spec    *drover.MigrationPlanSpec
	target  Target
	vms     map[string]VM
	planned map[string]drover.PlannedVM
	// waves counts those that each ID is in.
	waves map[string]int
}

func (j judge) vm(name string) (f preflight.Findings) {
	planned, listed := j.planned[name]
	vm, exists := j.vms[planned.ID]
	f.BlockIf(!listed, "Waves", "a wave names a VM that is not in spec.vms; plan it, or take it out of the wave")
	f.BlockIf(listed && !exists, "Vanished", "the VM is no longer on the Provider, or has moved on; take it out of its wave")
	f.BlockIf(vm.Obstacle != "", "Adoption", "the VM can have no object: %s", vm.Obstacle)
	if len(f) > 0 {
		return f
	}
	p, warm := vm.Portrait.Message, planned.Mode == api.MigrationWarm
	f.BlockIf(j.waves[planned.ID] > 1, "Waves", "the VM is in two waves, or twice in one; leave it in one")
	f.BlockIf(vm.Adopted && vm.Name != name, "Changed", "the VM has an object of another name; plan it anew")
	f.BlockIf(planned.Fingerprint != "" && planned.Fingerprint != vm.Fingerprint(), "Changed",
		"the VM's firmware, disks or NICs have changed since the plan; plan it anew, or take its fingerprint out")
	for _, blocker := range p.GetBlockers() {
		f.BlockIf(true, blocker.GetField(), "%s", blocker.GetMessage())
	}
	for _, obstacle := range slices.Concat(p.GetObstacles(), j.target.Intake.Message.GetUnreadable()) {
		f.BlockIf(true, "Transport", "%s", obstacle)
	}
	f.BlockIf(warm && p.GetNoChanges() != "", "ChangeTracking", "its changes cannot be followed: %s; or use the mode Cold", p.GetNoChanges())
	f.WarnIf(!warm && vm.Running && p.GetNoChanges() != "", "ChangeTracking", "it is down for its whole copy, as %s", p.GetNoChanges())
	f.BlockIf(warm && p.GetNoSnapshots() != "", "IndependentDisk", "%s; or use the mode Cold", p.GetNoSnapshots())
	f.WarnIf(!warm && p.GetNoSnapshots() != "", "IndependentDisk", "it cannot be rehearsed, as %s", p.GetNoSnapshots())
	f.WarnIf(vm.Snapshots > 0, "Snapshots", "its snapshots stay behind; clone any that you need")
	f.WarnIf(len(vm.Datastores) > 1, "Storage", "its disks are on several datastores, and all go where its boot disk does")
	f = append(f, preflight.Firmware(p, p.GetPlatform(), j.target.Intake.Message)...)
	if j.spec.AdaptGuests {
		f = append(f, j.target.Adaptation.Judge(p, j.target.Type)...)
		f.WarnIf(p.GetWindows() && len(planned.NICs) == 0 && len(vm.NICs) > 0, "Address", "Windows has told of no static address, and so gets none back; if it has any, list them in its nics")
	}
	if to := j.destination(name); to != "" && len(j.target.datastores()) > 0 {
		f.BlockIf(!slices.Contains(j.target.datastores(), to), "Storage", "spec.storage: %s", driver.NoSuch("open datastore", to, j.target.datastores()))
	}
	for _, nic := range vm.NICs {
		f = append(f, j.network(nic.Network)...)
	}
	return f
}

// Mapping is that of one of the source's networks, and is empty if there is none.
func Mapping(spec *drover.MigrationPlanSpec, network string) (mapping drover.NetworkMapping) {
	if i := slices.IndexFunc(spec.Networks, func(m drover.NetworkMapping) bool { return m.From == network }); i >= 0 {
		mapping = spec.Networks[i]
	}
	return mapping
}

func (j judge) network(name string) (f preflight.Findings) {
	switch m, bridges := Mapping(j.spec, name), j.target.bridges(); {
	case m.NetworkRef != nil:
		_, usable := j.target.Attachments[m.NetworkRef.Name]
		f.BlockIf(!usable, "Network", "spec.networks: there is no VMNetworkAttachment %.100q for the target; create it, or name another", m.NetworkRef.Name)
	case m.Bridge != "":
		f.BlockIf(len(bridges) > 0 && !slices.Contains(bridges, m.Bridge), "Network", "spec.networks: %s", driver.NoSuch("bridge on all hosts", m.Bridge, bridges))
	default:
		f.BlockIf(!m.Default, "Network", "the network %.100q is not mapped; give it a networkRef or a bridge in spec.networks", name)
	}
	return f
}

// Destination is the target's datastore for a VM, and empty if placement is to choose.
func Destination(spec *drover.MigrationPlanSpec, vm VM) string {
	if i := slices.IndexFunc(spec.Storage, func(m drover.StorageMapping) bool { return len(vm.Datastores) > 0 && m.From == vm.Datastores[0] }); i >= 0 {
		return spec.Storage[i].To
	}
	return ""
}

func (j judge) destination(name string) string { return Destination(j.spec, j.vms[j.planned[name].ID]) }

// space judges the sum of a wave's VMs, by their destinations.
func (j judge) space(wave string, names []string) map[string]preflight.Findings {
	needed, total := map[string]int64{}, int64(0)
	for _, name := range names {
		bytes := j.vms[j.planned[name].ID].Bytes()
		needed[j.destination(name)], total = needed[j.destination(name)]+bytes, total+bytes
	}
	findings, intake := map[string]preflight.Findings{}, j.target.Intake.Message
	for to, bytes := range needed {
		var (
			f     preflight.Findings
			share driverv1.Share
		)
		for _, store := range j.target.Info.Message.GetDatastores() {
			if store.GetName() == to || to == "" && store.GetClosed() == "" {
				share.Total, share.Used = share.GetTotal()+store.GetBytes().GetTotal(), share.GetUsed()+store.GetBytes().GetUsed()
			}
		}
		if to == "" {
			bytes = total
		}
		free := int64(share.GetTotal() - min(share.GetTotal(), share.GetUsed()))
		f.BlockIf(share.GetTotal() > 0 && free < bytes, "Space", "the wave %s needs %d GiB on %s, which has %d GiB free; free some, or split the wave", wave, bytes>>30+1, cmp.Or(to, "the target"), free>>30)
		f.BlockIf(!intake.GetInPlace() && int64(intake.GetSpoolFreeBytes()) < total, "Space",
			"the %d GiB of the wave %s rest where the target's driver runs, which has %d GiB free; free some, or split the wave", total>>30+1, wave, intake.GetSpoolFreeBytes()>>30)
		findings[to] = f
	}
	return findings
}
