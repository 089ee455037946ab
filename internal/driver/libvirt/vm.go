package libvirt

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/driver/libvirt/rpc"
	"github.com/drover-vm/drover/internal/driver/libvirt/wiring"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// vm is one reading of a domain. Once it is in the cache it never changes.
type vm struct {
	handle lv.Domain
	host   string
	// text is the definition, with any password of its screen, and def the same parsed.
	text string
	def  *libvirtxml.Domain
	// live is nil while the domain is off.
	live   *libvirtxml.Domain
	status lv.DomainState
	reason int32

	// owner is nil for a domain without a mark. With one there is a record, or broken says why not.
	owner  *driverv1.Owner
	record *domain.Record
	broken error
	// booted is the record that a running domain has.
	booted *domain.Record
	// theirs are the snapshots that someone took in libvirt.
	theirs []*driverv1.Snapshot
	lost   string
	state  *driverv1.State

	// These are worked out once, as a change looks at those of all domains.
	sources                   []string
	networks, runningNetworks []string
	ports, runningPorts       []madePort
}

// madePort is one on a network that Drover makes.
type madePort struct {
	wiring.Port

	network string
}

func madePorts(site wiring.Site, r *domain.Record) (ports []madePort) {
	for _, p := range r.Ports(site) {
		if p.Made() {
			ports = append(ports, madePort{p, p.NetworkName()})
		}
	}
	return ports
}

// read returns nil for a domain that is certainly gone, and for a helper, whose files its VM's record holds.
func (o op) read(id lv.UUID) (*vm, error) {
	v, liveText := &vm{handle: lv.Domain{UUID: id}, host: o.facts().name}, ""
	var (
		status int32
		err    error
	)
	if v.text, err = o.DomainGetXMLDesc(v.handle, lv.DomainXMLInactive|lv.DomainXMLSecure); err == nil {
		status, v.reason, err = o.DomainGetState(v.handle, 0)
	}
	if v.status = lv.DomainState(status); err == nil && v.status != lv.DomainShutoff {
		liveText, err = o.DomainGetXMLDesc(v.handle, 0)
	}
	if err != nil {
		return nil, rpc.Except(err, lv.ErrNoDomain)
	}
	if v.parse(liveText, o.d.site); v.owner == nil && domain.IsHelper(v.handle.Name) {
		return nil, nil
	} else if v.record == nil {
		return v, nil
	}
	if v.theirs, err = o.theirSnapshots(v); err != nil {
		return nil, rpc.Except(err, lv.ErrNoDomain)
	}
	return v, nil
}

func (v *vm) parse(liveText string, site wiring.Site) {
	var defErr, liveErr error
	v.owner, v.record, v.broken = domain.ReadMark(v.text)
	v.def, defErr = domain.Parse(v.text)
	if v.handle.Name = v.def.Name; liveText != "" {
		v.live, liveErr = domain.Parse(liveText)
	}
	if err := cmp.Or(defErr, liveErr); err != nil {
		v.record, v.broken = nil, driver.Errorf(driver.ErrUnsupported, "this Drover cannot read the definition of the domain %q: %w", v.def.Name, err)
	} else if v.live != nil && v.live.ID == nil {
		// It stopped between two questions, and an event follows.
		v.live, v.status, v.reason = nil, lv.DomainShutoff, 0
	}
	v.sources = append(domain.Sources(v.def), domain.Sources(v.live)...)
	for _, file := range v.record.Files() {
		// An adopted disk that someone has taken out may have become something else.
		if !v.record.Adopts(file.Path) || slices.Contains(v.record.Stacked(), file) {
			v.sources = append(v.sources, file.Path)
		}
	}
	v.networks, _ = domain.Wiring(v.def)
	v.runningNetworks, _ = domain.Wiring(v.live)
	if v.record != nil && v.live != nil {
		owner, booted, _ := domain.ReadMark(liveText)
		// One that was adopted while it ran starts out with its definition's.
		if v.booted = booted; booted == nil || !proto.Equal(owner, v.owner) {
			v.booted = v.record
		}
	}
	v.ports, v.runningPorts = madePorts(site, v.record), madePorts(site, v.booted)
}

// reread only keeps the cache. The caller holds the domain's turn.
func (o op) reread(id lv.UUID) error {
	v, err := o.read(id)
	if err != nil {
		return err
	}
	if before := o.d.cache.get(id); before != nil && v != nil {
		v.lost = before.lost
	}
	o.d.store(id, v)
	return nil
}

// refresh is reread, with what follows from the reading: a new boot gets its ID, and what is no longer needed goes.
func (o op) refresh(id lv.UUID) (*vm, error) {
	before := o.d.cache.get(id)
	v, err := o.read(id)
	if err != nil {
		return nil, err
	}
	if o.d.tends(v) {
		if changed, err := o.tendAnswers(v); err != nil && !o.Broken() {
			klog.ErrorS(err, "Cannot remove a VM's answer file", "vm", klog.KRef(v.owner.GetNamespace(), v.owner.GetName()))
		} else if changed && err == nil {
			return o.refresh(id)
		}
	}
	tended := o.d.tends(v)
	if tended && v.live != nil && !v.stamped() {
		stamped := v.booted.Clone()
		stamped.Boot = domain.Boot{ID: uuid.NewString()}
		// The domain may have stopped again.
		if err := o.writeRecord(v, stamped, lv.DomainAffectLive); err == nil {
			v.booted = stamped
		} else if !rpc.Refused(err) {
			return nil, err
		}
	}
	if tended && before != nil && before.lost != "" {
		if v.lost, err = o.missingFile(v, true); err != nil {
			return nil, err
		}
	}
	if o.d.store(id, v); !tended {
		return v, nil
	}
	if before != nil && before.record != nil {
		o.tidy(before, v)
	}
	if v.live != nil && (before == nil || before.live == nil || before.bootID() != v.bootID() || domain.AgentIsConnected(before.live) != domain.AgentIsConnected(v.live)) {
		o.s.follow(id)
	}
	return v, nil
}

// tends says whether the driver may write to a domain unasked.
func (d *Driver) tends(v *vm) bool {
	return v != nil && v.record != nil && v.record.Provider == d.provider() &&
		!slices.ContainsFunc(marked(d.cache.inSlot(v.owner), v.owner), func(other *vm) bool { return other.handle.UUID != v.handle.UUID })
}

func (o op) writeRecord(v *vm, r *domain.Record, where lv.DomainModificationImpact) error {
	return o.DomainSetMetadata(v.handle, int32(lv.DomainMetadataElement), lv.OptString{r.Metadata()}, lv.OptString{domain.Key}, lv.OptString{domain.Namespace}, where)
}

func (v *vm) stamped() bool { return v.booted.Boot.ID != "" }

// bootID falls back on libvirt's number, which starts anew with the host.
func (v *vm) bootID() string {
	if v.booted != nil && v.stamped() {
		return v.booted.Boot.ID
	}
	return fmt.Sprint(*v.live.ID)
}

var (
	pauseCauses = map[lv.DomainPausedReason]string{
		lv.DomainPausedIoerror:  "a write to a disk failed, as when its pool is full; free some space there",
		lv.DomainPausedWatchdog: "its watchdog fired",
		lv.DomainPausedCrashed:  "the guest crashed",
	}
	// passing are pauses that libvirt ends by itself.
	passing = []lv.DomainPausedReason{
		lv.DomainPausedStartingUp, lv.DomainPausedShuttingDown, lv.DomainPausedMigration, lv.DomainPausedSave, lv.DomainPausedDump, lv.DomainPausedSnapshot,
	}
	stopCauses = map[lv.DomainShutoffReason]string{
		lv.DomainShutoffShutdown: "the guest powered itself off",
		lv.DomainShutoffCrashed:  "QEMU or the guest crashed",
		lv.DomainShutoffFailed:   "QEMU failed; see its log on the host",
		lv.DomainShutoffMigrated: "it was migrated to another host",
		lv.DomainShutoffSaved:    "its memory was saved in libvirt",
	}
)

// migrated is an error if the domain was last seen leaving for another host, whose guest may be writing to its disks.
// v may be nil.
func (v *vm) migrated() error {
	if v == nil || v.live != nil || lv.DomainShutoffReason(v.reason) != lv.DomainShutoffMigrated || v.record != nil && v.record.Copied {
		return nil
	}
	return driver.Errorf(driver.ErrInvalid, "the VM was migrated to another host, and may use its disks there; migrate it back, or let go of it with deletionPolicy: Orphan")
}

func (v *vm) power() (driverv1.Power, string) {
	switch reason := lv.DomainPausedReason(v.reason); {
	case v.live == nil:
		return driverv1.Power_POWER_OFF, stopCauses[lv.DomainShutoffReason(v.reason)]
	case v.record != nil && v.record.Work != nil && (v.record.Work.Restoring || v.record.Work.Resuming):
	case v.status == lv.DomainPaused && !slices.Contains(passing, reason):
		return driverv1.Power_POWER_PAUSED, cmp.Or(pauseCauses[reason], "it was paused in libvirt")
	case v.status == lv.DomainPmsuspended:
		return driverv1.Power_POWER_PAUSED, "the guest suspended itself"
	case v.status == lv.DomainCrashed:
		return driverv1.Power_POWER_PAUSED, pauseCauses[lv.DomainPausedCrashed]
	}
	return driverv1.Power_POWER_ON, ""
}

func (v *vm) describe(askedToShutDown bool) *driverv1.State {
	wanted, def := v.record.Machine, cmp.Or(v.live, v.def)
	state := &driverv1.State{
		Owner: v.owner, Id: uuid.UUID(v.handle.UUID).String(), ImageName: wanted.GetDisks()[0].GetImageName(), Lost: v.lost, Fence: wanted.GetFence(),
		Details: map[string]string{"domain": v.def.Name}, Media: driver.Media(wanted), Foreign: v.record.Foreign(v.def),
		Snapshots: v.snapshots(), CurrentSnapshot: v.record.Current, LastRevert: v.record.LastRevert, Clone: v.record.Cloned.Message,
		Placement: &driverv1.Placement{Host: v.host, Datastore: v.record.Disks[wanted.GetDisks()[0].GetId()].Pool},
	}
	state.Details[driver.DetailSystemUUID] = state.GetId()
	state.Power, state.PowerCause = v.power()
	state.Cpus, state.MemoryMib = domain.Size(def)
	if def.OS != nil && def.OS.Type != nil && def.OS.Type.Machine != "" {
		state.Details["machineType"] = def.OS.Type.Machine
	}
	if tags := wanted.GetTags(); len(tags) > 0 {
		state.Details["tags"] = strings.Join(tags, ",")
	}
	if v.record.Adopted {
		state.Adopted = wanted
	}
	if v.live == nil {
		if askedToShutDown && lv.DomainShutoffReason(v.reason) == lv.DomainShutoffShutdown {
			state.PowerCause = ""
		}
		state.Gpus, state.Leases = hardware.GPUs(wanted), driver.Leases(wanted, nil)
		return state
	}
	has, boot := v.runsWith(), v.booted.Boot
	state.BootId, state.Gpus = v.bootID(), hardware.GPUs(has)
	state.RestartFields, state.Leases = driver.RestartFields(has, wanted), driver.Leases(wanted, has)
	state.GuestReady, state.Addresses = boot.Answered && domain.AgentIsConnected(v.live), boot.Addresses
	if !state.GetGuestReady() && len(boot.Addresses) == 0 {
		for _, nic := range has.GetNics() {
			state.Addresses = append(state.Addresses, driver.GivenAddresses(nic)...)
		}
	}
	for _, device := range v.booted.Foreign(v.live) {
		if !slices.Contains(state.GetForeign(), device) {
			state.Foreign = append(state.Foreign, device)
		}
	}
	if accelerator := map[string]string{domain.KVM: "KVM", domain.Emulation: "Emulation"}[def.Type]; accelerator != "" {
		state.Details["accelerator"] = accelerator
	}
	return state
}

// runsWith is the Machine of a running VM, without the devices that its guest has let go of. One that is wanted and is
// not in the definition either stays, as no restart would bring it.
func (v *vm) runsWith() *driverv1.Machine {
	has, wanted := proto.CloneOf(v.booted.Machine), v.record.Machine
	boot := has.GetDisks()[0]
	has.Disks = slices.DeleteFunc(has.GetDisks(), func(d *driverv1.Volume) bool {
		return d != boot && v.booted.DiskIn(v.live, d.GetId()) == nil &&
			(hardware.DiskIndex(wanted.GetDisks(), d.GetId()) < 0 || v.record.DiskIn(v.def, d.GetId()) != nil)
	})
	has.Nics = slices.DeleteFunc(has.GetNics(), func(nic *driverv1.Nic) bool {
		mac := cmp.Or(v.booted.MACs[nic.GetName()], nic.GetMac())
		return domain.InterfaceIn(v.live, mac) == nil && (hardware.NICNamed(wanted, nic.GetName()) == nil || domain.InterfaceIn(v.def, mac) != nil)
	})
	return has
}
