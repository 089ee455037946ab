// Package preflight says what would keep a VM from moving to another Provider, and what it would lose there. It is pure.
package preflight

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Findings are in the order in which they were made.
type Findings []api.MigrationFinding

// BlockIf adds a blocker if bad is true.
func (f *Findings) BlockIf(bad bool, cause, format string, args ...any) {
	f.add(bad, api.FindingBlocker, cause, format, args...)
}

// WarnIf adds a warning if set is true.
func (f *Findings) WarnIf(set bool, cause, format string, args ...any) {
	f.add(set, api.FindingWarning, cause, format, args...)
}

func (f *Findings) add(found bool, severity, cause, format string, args ...any) {
	if found {
		*f = append(*f, api.MigrationFinding{Severity: severity, Cause: cause, Message: fmt.Sprintf("%.1000s", fmt.Sprintf(format, args...))})
	}
}

// Blockers are in one sentence, which is empty if there are none.
func (f Findings) Blockers() string {
	var messages []string
	for _, finding := range f {
		if finding.Severity == api.FindingBlocker {
			messages = append(messages, finding.Message)
		}
	}
	return strings.Join(messages, "; ")
}

// Facts are what is known of both sides.
type Facts struct {
	machine.MigrationSource

	Spec api.VMMigrationSpec
	// Target is the VM that would be made, and Platform what its class gives it.
	Target   *api.VirtualMachine
	Platform *driverv1.Platform
	Intake   *driverv1.Intake
	// Left and Reached describe the two Providers. Datastore is where the target would be.
	Left, Reached *driverv1.Info
	Datastore     string
}

// Options returns a spec's, with the API's defaults for a section that is left out.
func Options(spec *api.VMMigrationSpec) api.MigrationOptions {
	options := *cmp.Or(spec.Options.DeepCopy(), &api.MigrationOptions{})
	options.Mode, options.CleanupPolicy = cmp.Or(options.Mode, api.MigrationCold), cmp.Or(options.CleanupPolicy, "OnSuccess")
	options.Cutover, options.RetryPolicy = cmp.Or(options.Cutover, &api.MigrationCutover{}), cmp.Or(options.RetryPolicy, &api.MigrationRetryPolicy{})
	checks := cmp.Or(options.ValidationChecks, &api.ValidationChecks{})
	checks.CheckDiskSize, checks.CheckChecksum = cmp.Or(checks.CheckDiskSize, new(true)), cmp.Or(checks.CheckChecksum, new(true))
	// Either of the two fields asks for it.
	options.ValidationChecks, options.VerifyChecksums = checks, new(*cmp.Or(options.VerifyChecksums, new(true)) || *checks.CheckChecksum)
	return options
}

// Moves says whether the target is to take the place of a source in this state.
func Moves(spec *api.VMMigrationSpec, source *driverv1.State) bool {
	return Options(spec).Mode != api.MigrationCold || spec.Source.PowerOffBeforeMigration ||
		source.GetPower() == driverv1.Power_POWER_OFF && spec.Source.SnapshotRef == nil
}

// Bytes is about how much there is to move.
func Bytes(p *driverv1.Portrait) (total uint64) {
	for _, disk := range p.GetDisks() {
		total += disk.GetDataBytes()
	}
	return total
}

// Has says whether a driver declares a capability.
func Has(info *driverv1.Info, capability driverv1.Capability) bool {
	return slices.Contains(info.GetCapabilities(), capability)
}

type judge struct {
	Facts
	Findings

	options api.MigrationOptions
}

// Judge is for a move to another Provider.
func Judge(facts Facts) Findings {
	j := &judge{Facts: facts, options: Options(&facts.Spec)}
	switch j.options.Mode {
	case api.MigrationLive:
		j.BlockIf(j.From != j.To || !Has(j.Left, driverv1.Capability_CAPABILITY_LIVE_PROVIDERS) || !Has(j.Reached, driverv1.Capability_CAPABILITY_LIVE_PROVIDERS), "Mode",
			"no hypervisor moves a running VM from this Provider to that one; use the mode Warm")
		j.Findings = append(j.Findings, Live(&j.Spec, j.State)...)
		j.BlockIf(j.Portrait.GetNoLive() != "", "Mode", "the VM cannot move while it runs, as %s; use the mode Warm", j.Portrait.GetNoLive())
		j.BlockIf(len(j.State.GetRestartFields()) > 0 || j.Spec.Target.ClassRef != nil || len(j.Spec.Target.Disks) > 0 || j.options.Devices != "", "Mode",
			"a VM that runs cannot change its hardware on the way; restart it if it has changes waiting, and leave out the target's class, disks and devices")
	default:
		j.transport()
		j.firmware()
	}
	j.copy()
	j.devices()
	j.network()
	j.space()
	return j.Findings
}

// Live judges what no live move can do.
func Live(spec *api.VMMigrationSpec, source *driverv1.State) (f Findings) {
	f.BlockIf(source.GetPower() != driverv1.Power_POWER_ON, "Mode", "the VM does not run; start it, or use the mode Cold")
	f.BlockIf(spec.Storage != nil || spec.Source.SnapshotRef != nil || spec.Source.PowerOffBeforeMigration, "Mode",
		"a live move has no staging storage, snapshot or power-off; leave those fields out")
	f.BlockIf(Options(spec).AdaptGuest != nil || *Options(spec).Cutover != api.MigrationCutover{}, "Mode", "a live move has no cutover, and changes nothing in its guest; leave those options out")
	f.WarnIf(Options(spec).Compress, "Mode", "the hypervisor decides whether a live move is compressed")
	return f
}

func (j *judge) transport() {
	for _, obstacle := range j.Portrait.GetObstacles() {
		j.BlockIf(true, "Transport", "the source cannot be read: %s", obstacle)
	}
	for _, obstacle := range j.Intake.GetUnreadable() {
		j.BlockIf(*j.options.VerifyChecksums, "Transport", "the target cannot be read back for its checksum: %s", obstacle)
	}
	warm := j.options.Mode == api.MigrationWarm
	if why := cmp.Or(j.Portrait.GetNoChanges(), j.Portrait.GetNoSnapshots()); warm && why != "" {
		j.BlockIf(true, "ChangeTracking", "the source's changes cannot be followed: %s; or use the mode Cold", why)
	}
	j.BlockIf(warm && j.Spec.Source.SnapshotRef != nil || warm && j.Spec.Source.PowerOffBeforeMigration, "Mode",
		"a warm migration copies the VM while it runs; leave out source.snapshotRef and source.powerOffBeforeMigration")
	j.WarnIf(warm && !j.Intake.GetInPlace(), "Transport", "the disks go on to this hypervisor only after the source has stopped, so the downtime grows with their size")
	j.BlockIf(!j.Moves && *j.options.Cutover != api.MigrationCutover{}, "Mode", "the source runs on, so there is no cutover; set source.powerOffBeforeMigration or the mode Warm")
	for _, blocker := range j.Portrait.GetBlockers() {
		j.BlockIf(true, blocker.GetField(), "%s", blocker.GetMessage())
	}
	wanted, format := j.options.DiskFormat, j.Intake.GetFormat()
	j.BlockIf(wanted != "" && format != "" && wanted != format, "Format", "options.diskFormat: this Provider keeps disks as %s; give that, or leave the field out", format)
	j.WarnIf(wanted != "" && format == "", "Format", "options.diskFormat: on this Provider the storage decides the format")
}

// copy judges a target that is not all that its source is.
func (j *judge) copy() {
	source := j.Spec.Source
	fromSnapshot := source.SnapshotRef != nil || !j.Moves
	j.BlockIf(fromSnapshot && source.DeleteAfterMigration, "Source",
		"the source would have data that the copy lacks, and is never deleted then; set source.powerOffBeforeMigration or the mode Warm, and name no snapshot")
	j.BlockIf(fromSnapshot && j.Portrait.GetNoSnapshots() != "", "Snapshots", "no snapshot of the source can be read: %s; or set source.powerOffBeforeMigration", j.Portrait.GetNoSnapshots())
	j.BlockIf(!j.Moves && source.SnapshotRef == nil && source.CreateSnapshot != nil && !*source.CreateSnapshot, "Source",
		"a VM that runs can be copied only from a snapshot; set source.createSnapshot or source.powerOffBeforeMigration")
	j.WarnIf(!j.Moves, "Source", "the source runs on, so the target gets no NICs; to move it, set source.powerOffBeforeMigration or the mode Warm")
	j.BlockIf(j.Target.Spec.Disconnected && j.options.ValidationChecks.CheckConnectivity, "Network", "a target without NICs cannot pass checkConnectivity; leave that out")
	if n := len(j.State.GetSnapshots()); n > 0 {
		j.WarnIf(true, "Snapshots", "the source's %d snapshots stay behind, and go when it is deleted; clone any that you need", n)
	}
	j.WarnIf(j.Target.Namespace != j.VM.Namespace, "Namespace",
		"in another namespace the VM loses its user data and guestSecretRef, and Drover's SSH key no longer lets it in; give it those again afterwards")
}

// Firmware judges a copy of a source's disks on a VM of another platform.
func Firmware(source *driverv1.Portrait, target *driverv1.Platform, intake *driverv1.Intake) (f Findings) {
	has, name := source.GetPlatform(), map[bool]string{true: "UEFI", false: "BIOS"}
	f.BlockIf(has.GetUefi() != target.GetUefi(), "Firmware", "the guest boots with %s, and the target's class has %s; name a class with the same firmware",
		name[has.GetUefi()], name[target.GetUefi()])
	f.BlockIf(has.GetUefi() && target.GetUefi() && has.GetSecureBoot() != target.GetSecureBoot(), "SecureBoot",
		"the target's class differs from the source in Secure Boot; name one that does not, and change the class afterwards")
	f.BlockIf(has.GetTpm() != "" && has.GetTpm() != target.GetTpm(), "TPM", "the source has a TPM %s, and the target's class has none such; name one that does", has.GetTpm())
	if source.GetFirmware() == nil || !intake.GetTakesFirmware() {
		f.WarnIf(has.GetUefi(), "Firmware", `the UEFI variables cannot come along, so the guest boots from \EFI\BOOT\BOOTX64.EFI with the usual Secure Boot keys; see that it has that file`)
		f.WarnIf(has.GetTpm() != "", "TPM", "the TPM's state cannot come along, so all that is sealed to it is lost; suspend BitLocker, and have the recovery keys at hand")
	} else {
		f.WarnIf(has.GetTpm() != "", "TPM", "the TPM's state comes along, but the guest measures other hardware; have the recovery keys at hand")
	}
	return f
}

func (j *judge) firmware() {
	j.Findings = append(j.Findings, Firmware(j.Portrait, j.Platform, j.Intake)...)
}

func (j *judge) devices() {
	spec, kept := &j.VM.Spec, j.Target.Spec.Identity
	j.BlockIf(len(spec.HostDevices) > 0, "Passthrough", "the VM has devices of its host; take them out of spec.hostDevices, and give the target its own afterwards")
	j.WarnIf(spec.Resources != nil && spec.Resources.GPU != nil, "Passthrough", "the target gets other GPUs; see that the guest has drivers for them")
	j.BlockIf(len(j.State.GetForeign()) > 0 && j.Spec.Source.DeleteAfterMigration, "Devices",
		"the source has devices that would not come along, and is not deleted with those: %s; remove them, or keep the source", strings.Join(j.State.GetForeign(), ", "))
	j.WarnIf(len(j.State.GetForeign()) > 0 && !j.Spec.Source.DeleteAfterMigration, "Devices",
		"these were added on the hypervisor, and stay behind: %s; see that the guest does without them", strings.Join(j.State.GetForeign(), ", "))
	for _, disk := range spec.Disks {
		j.BlockIf(disk.SCSI != nil && disk.SCSI.SharedBus != "" && disk.SCSI.SharedBus != "noSharing", "SharedDisk",
			"the disk %s is on a shared bus, where other VMs may write to it; take it out of the spec, and move it by other means", disk.Name)
		j.WarnIf(disk.ClaimRef != nil, "Disks", "the disk %s is a DiskClaim's, which stays behind; the target gets a copy of its own", disk.Name)
	}
	switch native := j.From == j.To; {
	case kept.Windows || j.GetsVirtio || native && j.options.Devices == "":
	case kept.Devices == api.DevicesEmulated || kept.Devices == api.DevicesVirtio && j.To == api.ProviderTypeVSphere:
		j.WarnIf(true, "Drivers", "the guest may lack drivers for this hypervisor's own devices, so it gets emulated ones, which are slower; "+
			"see that it has drivers for SATA and e1000e, which cloud kernels lack, or set options.devices to Native")
	case j.To == api.ProviderTypeVSphere:
		j.WarnIf(true, "Drivers", "the guest does not boot without drivers for PVSCSI and VMXNET3; set checkBoot to be sure")
	case !j.Portrait.GetVirtio() && machine.DevicesFor(j.MigrationSource) != api.DevicesVirtio:
		j.WarnIf(true, "Drivers", "the guest has not run on virtio, and does not boot without those drivers; set checkBoot to be sure")
	}
	j.WarnIf(j.To == api.ProviderTypeVSphere && len(kept.DiskSerials) > 0, "Disks", "vSphere gives disks no serial numbers; see that the guest mounts none by its ID")
	j.WarnIf(kept.Windows && j.From != j.To && kept.Devices != api.DevicesVirtio, "Drivers", "Windows gets emulated SATA disks and e1000e NICs, and may ask to be activated again; see that its SATA driver starts at boot")
}

func (j *judge) network() {
	if j.Target.Spec.Disconnected {
		return
	}
	nics := j.Target.Spec.Networks
	j.WarnIf(max(len(nics), 1) < len(j.Portrait.GetMacs()), "Network", "the source has %d NICs and the target fewer; list all in target.networks", len(j.Portrait.GetMacs()))
	if len(nics) == 0 {
		nics = []api.VMNetworkRef{{Name: "default"}}
	}
	for _, nic := range nics {
		j.WarnIf(nic.NetworkRef == nil, "Network", "the NIC %s goes onto the target's default network, where its address may change; to choose one, give target.networks", nic.Name)
	}
}

func (j *judge) space() {
	needed := Bytes(j.Portrait)
	store := driver.Named(j.Reached.GetDatastores(), (*driverv1.Datastore).GetName, j.Datastore)
	if share := store.GetBytes(); share.GetTotal() > 0 {
		free := share.GetTotal() - min(share.GetTotal(), share.GetUsed())
		j.BlockIf(free < needed, "Space", "the disks hold %d MiB, and %s has %d MiB free; free some space there", needed>>20, store.GetName(), free>>20)
	}
	j.BlockIf(j.options.Mode != api.MigrationLive && !j.Intake.GetInPlace() && j.Intake.GetSpoolFreeBytes() < needed, "Space",
		"the disks hold %d MiB and rest where the target's driver runs, which has %d MiB free; free some space there", needed>>20, j.Intake.GetSpoolFreeBytes()>>20)
}
