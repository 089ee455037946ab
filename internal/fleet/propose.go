package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

// Propose fills in a spec for all VMs of a census, in waves of a size that wait for their cutovers.
func Propose(c Census, spec *drover.MigrationPlanSpec, waveSize int) {
	spec.Limits = drover.PlanLimits{Total: 16, PerHost: 4, PerDatastore: 8}
	networks, stores := map[string]int32{}, map[string]bool{}
	for i, vm := range c.VMs {
		planned := drover.PlannedVM{Name: vm.Name, ID: vm.ID, Title: vm.Title, Fingerprint: vm.Fingerprint(), Mode: api.MigrationCold}
		if p := vm.Portrait.Message; vm.Running && p.GetTransport() != "" && p.GetNoChanges() == "" && p.GetNoSnapshots() == "" {
			planned.Mode = api.MigrationWarm
		}
		for _, nic := range vm.NICs {
			if networks[nic.Network] = cmp.Or(networks[nic.Network], nic.VLAN); len(nic.Addresses) > 0 {
				planned.NICs = append(planned.NICs, nic.StaticNIC)
			}
		}
		// Adapting takes minutes, and a guest on virtio needs it only to keep an address.
		if c.Target.Type != api.ProviderTypeVSphere && (!vm.Portrait.Message.GetVirtio() || len(planned.NICs) > 0) {
			spec.AdaptGuests = true
		}
		if len(vm.Datastores) > 0 {
			stores[vm.Datastores[0]] = true
		}
		if i%waveSize == 0 {
			spec.Waves = append(spec.Waves, drover.Wave{Name: fmt.Sprint("wave-", len(spec.Waves)+1), Cutover: &api.MigrationCutover{Manual: true}})
		}
		wave := &spec.Waves[len(spec.Waves)-1]
		spec.VMs, wave.VMs = append(spec.VMs, planned), append(wave.VMs, vm.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(networks)) {
		spec.Networks = append(spec.Networks, c.Target.proposeNetwork(name, networks[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(stores)) {
		spec.Storage = append(spec.Storage, drover.StorageMapping{From: name, To: namesake(name, c.Target.datastores())})
	}
}

var punctuation = regexp.MustCompile(`[^\pL\pN]+`)

// namesake passes over case and punctuation.
func namesake(name string, among []string) string {
	for _, other := range among {
		if strings.EqualFold(punctuation.ReplaceAllString(name, ""), punctuation.ReplaceAllString(other, "")) {
			return other
		}
	}
	return ""
}

// proposeNetwork goes by name, and then by VLAN. It makes no guess where several would fit.
func (t Target) proposeNetwork(name string, vlan int32) drover.NetworkMapping {
	mapping, attachments, bridges := drover.NetworkMapping{From: name}, slices.Sorted(maps.Keys(t.Attachments)), t.bridges()
	onVLAN := slices.DeleteFunc(slices.Clone(attachments), func(name string) bool { return vlan == 0 || t.Attachments[name] != vlan })
	switch {
	case name == DefaultNetwork:
		mapping.Default = true
	case namesake(name, attachments) != "":
		mapping.NetworkRef = &api.LocalObjectReference{Name: namesake(name, attachments)}
	case len(onVLAN) == 1:
		mapping.NetworkRef = &api.LocalObjectReference{Name: onVLAN[0]}
	case namesake(name, bridges) != "":
		mapping.Bridge = namesake(name, bridges)
	case vlan > 0 && len(bridges) == 1:
		mapping.Bridge, mapping.VLAN = bridges[0], vlan
	default:
		mapping.VLAN = vlan
	}
	return mapping
}
