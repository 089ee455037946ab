package preflight_test

import (
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/preflight"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// plain is a cold move between two hypervisors that can do all, in which nothing is amiss.
func plain() preflight.Facts {
	f := preflight.Facts{
		Target: &api.VirtualMachine{Spec: api.VirtualMachineSpec{Identity: &api.VMIdentity{}, Networks: []api.VMNetworkRef{{Name: "a", NetworkRef: &api.ObjectRef{}}}}},
		Intake: &driverv1.Intake{InPlace: true, TakesFirmware: true}, Reached: &driverv1.Info{}, Datastore: "d", Platform: &driverv1.Platform{},
	}
	f.VM, f.State, f.From, f.To, f.Moves = &api.VirtualMachine{}, &driverv1.State{Power: driverv1.Power_POWER_ON}, api.ProviderTypeQEMU, api.ProviderTypeLibvirt, true
	f.Portrait = &driverv1.Portrait{Virtio: true, Platform: &driverv1.Platform{}, Firmware: &driverv1.Firmware{}, Disks: []*driverv1.SourceDisk{{DataBytes: 3 << 20}}}
	f.Spec.Options = &api.MigrationOptions{}
	return f
}

func TestEachFindingHasItsCauseAndItsFix(t *testing.T) {
	type facts = preflight.Facts
	check.Equal(t, preflight.Judge(plain()), nil)
	for _, c := range []struct {
		want string
		edit func(*facts)
	}{
		{"Blocker Firmware", func(f *facts) { f.Portrait.Platform.Uefi = true }},
		{"Blocker SecureBoot", func(f *facts) { f.Portrait.Platform.Uefi, f.Platform.Uefi, f.Platform.SecureBoot = true, true, true }},
		{"Warning Firmware", func(f *facts) { f.Portrait.Platform.Uefi, f.Platform.Uefi, f.Intake.TakesFirmware = true, true, false }},
		{"Blocker TPM Warning TPM", func(f *facts) { f.Portrait.Platform.Tpm = "2.0" }},
		{"Warning Drivers", func(f *facts) { f.Target.Spec.Identity.Devices = api.DevicesEmulated }},
		{"Warning Drivers", func(f *facts) { f.Portrait.Virtio = false }},
		{"Warning Drivers", func(f *facts) { f.Target.Spec.Identity.Windows = true }},
		{"Warning Drivers", func(f *facts) { f.To, f.Target.Spec.Identity.Devices = api.ProviderTypeVSphere, api.DevicesNative }},
		{"Blocker Passthrough", func(f *facts) { f.VM.Spec.HostDevices = slices.Grow(f.VM.Spec.HostDevices, 1)[:1] }},
		{"Blocker SharedDisk", func(f *facts) {
			check.OK(t, yaml.Unmarshal([]byte("disks: [{scsi: {sharedBus: physicalSharing}}]"), &f.VM.Spec))
		}},
		{"Warning Devices", func(f *facts) { f.State.Foreign = []string{"a disk"} }},
		{"Blocker Devices", func(f *facts) { f.State.Foreign, f.Spec.Source.DeleteAfterMigration = []string{"a disk"}, true }},
		{"Warning Snapshots", func(f *facts) { f.State.Snapshots = []*driverv1.Snapshot{{}} }},
		{"Warning Network", func(f *facts) { f.Target.Spec.Networks = nil }},
		{"Warning Network", func(f *facts) { f.Portrait.Macs = map[string]string{"a": "", "b": ""} }},
		{"Blocker Space", func(f *facts) {
			f.Reached.Datastores = []*driverv1.Datastore{{Name: "d", Bytes: &driverv1.Share{Total: 9 << 20, Used: 7 << 20}}}
		}},
		{"Blocker Space", func(f *facts) { f.Intake.InPlace = false }},
		{"Blocker Transport", func(f *facts) { f.Portrait.Obstacles = []string{"no login; give one"} }},
		{"Blocker Transport", func(f *facts) { f.Intake.Unreadable = []string{"no login; give one"} }},
		{"Blocker ChangeTracking", func(f *facts) { f.Portrait.NoChanges, f.Spec.Options.Mode = "it is off", api.MigrationWarm }},
		{"Blocker Mode Warning Source", func(f *facts) { f.Moves, f.Spec.Options.Cutover = false, &api.MigrationCutover{Manual: true} }},
		{"Blocker Mode", func(f *facts) { f.Spec.Options.Mode = api.MigrationLive }},
		{"Blocker Snapshots Warning Source", func(f *facts) { f.Moves, f.Portrait.NoSnapshots = false, "never" }},
		{"Warning Namespace", func(f *facts) { f.Target.Namespace = "other" }},
	} {
		f, got := plain(), []string{}
		c.edit(&f)
		for _, finding := range preflight.Judge(f) {
			got = append(got, finding.Severity, finding.Cause)
			check.Contains(t, finding.Message, "; ")
		}
		check.Equal(t, strings.Join(got, " "), c.want)
	}
}
