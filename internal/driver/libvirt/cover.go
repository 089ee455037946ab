package libvirt

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/driver/libvirt/rpc"
	"github.com/drover-vm/drover/internal/guest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// cut says how an instant is to be caught.
type cut struct {
	quiesce driverv1.Quiesce
	// memory is where that of a running guest goes; zero for none.
	memory domain.File
	// sparing leaves a blank top as it is, so that many clones of a VM that is off do not deepen its chain.
	sparing bool
}

// attached is the Machine that a VM has now.
func (v *vm) attached() *driverv1.Machine {
	if v.live != nil {
		return v.runsWith()
	}
	return proto.CloneOf(v.record.Machine)
}

// boot is empty for a VM that is off.
func (v *vm) boot() string {
	if v.live == nil {
		return ""
	}
	return v.bootID()
}

var errPowerChanged = driver.Errorf(driver.ErrBusy, "the VM was started or stopped meanwhile")

// cover gives the VM's disks new tops at one instant, and returns that instant, whose layers never change from then
// on. keep is given it in the write that ends the work; unless it names the layers, they are merged away again.
func (t *task) cover(how cut, keep func(*domain.Record, domain.Snapshot)) (s domain.Snapshot, _ error) {
	m, boot := t.v.attached(), t.v.boot()
	info := &driverv1.Snapshot{Disks: m.GetDisks(), Platform: m.GetPlatform(), Consistency: driverv1.Consistency_CONSISTENCY_OFF}
	s.Info.Message, s.Layers = info, map[string]string{}
	tops, err := t.prepareTops(s, how)
	if err != nil {
		return s, err
	}
	quiesces := false
	if boot != "" && how.memory.Path == "" && how.quiesce != driverv1.Quiesce_QUIESCE_UNSPECIFIED {
		info.ConsistencyCause = t.whyNotQuiesce()
		if quiesces = info.GetConsistencyCause() == ""; !quiesces && how.quiesce == driverv1.Quiesce_QUIESCE_MUST {
			return s, driver.NotQuiesced(info.GetConsistencyCause())
		}
	}
	// The definition comes first. A blank top shows what the layer under it does even while that changes, so wherever
	// this stops, and whoever starts the VM next, no write is lost.
	work := &domain.Work{Covering: slices.Sorted(maps.Keys(tops)), Quiescing: quiesces, Saving: how.memory.Path != ""}
	if err := t.amend(func(r *domain.Record) {
		for id, top := range tops {
			r.Disks[id] = r.Disks[id].Covered(top)
		}
		r.Work = work
	}); err != nil {
		return s, err
	}
	if info.Taken = timestamppb.New(t.d.options.Clock.Now()); boot != "" && t.v.boot() == boot {
		err = t.moveGuest(work, how, info)
	}
	if err = cmp.Or(err, t.look()); err != nil || t.v.boot() != boot {
		return s, cmp.Or(err, errPowerChanged)
	}
	takes := map[string]uint64{}
	for id := range tops {
		e, err := t.measure(t.v.record.Disks[id].Layers[s.Layers[id]].File)
		if takes[id] = e.takes; err != nil {
			return s, err
		}
	}
	if s.Memory = how.memory; s.Memory.Path != "" {
		e, err := t.measure(s.Memory)
		if s.Takes = e.takes; err != nil {
			return s, err
		}
	}
	return s, t.amend(func(r *domain.Record) {
		for id := range tops {
			layer := r.Disks[id].Layers[s.Layers[id]]
			layer.Takes = takes[id]
			r.Disks[id] = r.Disks[id].With(layer)
		}
		r.Work = nil
		keep(r, s)
	})
}

// prepareTops makes the new files, and notes in s the layers and their sizes.
func (t *task) prepareTops(s domain.Snapshot, how cut) (map[string]domain.File, error) {
	pools, err := t.pools()
	if err != nil {
		return nil, err
	}
	tops, disks := map[string]domain.File{}, s.Info.Message.GetDisks()
	for _, wanted := range disks {
		if err := t.coverable(wanted, pools); err != nil {
			return nil, err
		}
		tops[wanted.GetId()] = t.v.record.NewLayer(wanted.GetId())
	}
	boot := t.v.boot()
	if err := t.announce(slices.Collect(maps.Values(tops))...); err != nil || t.v.boot() != boot {
		return nil, cmp.Or(err, errPowerChanged)
	}
	for _, wanted := range disks {
		id, d := wanted.GetId(), t.v.record.Disks[wanted.GetId()]
		device := t.v.record.DiskIn(cmp.Or(t.v.live, t.v.def), id)
		if device == nil {
			return nil, driver.Errorf(driver.ErrBusy, "a disk has left the VM meanwhile")
		}
		e, err := t.measure(d.File)
		// The pool's size is a guess from content that may be the guest's.
		if err == nil {
			_, wanted.SizeBytes, _, err = t.DomainGetBlockInfo(t.v.handle, device.Target.Dev, 0)
		}
		if s.Layers[id] = d.Path; how.sparing && boot == "" && domain.Maker(d.Path) != "" && e.blank() {
			s.Layers[id] = d.Below
			delete(tops, id)
		} else if err == nil {
			err = t.createLayer(domain.Link{File: tops[id], Secret: d.Secret}, wanted.GetSizeBytes(), d.File, false)
		}
		if err != nil {
			return nil, err
		}
	}
	return tops, nil
}

// whyNotQuiesce asks first, as libvirt takes a freeze of no file system for a success.
func (t *task) whyNotQuiesce() string {
	const silent = "the guest agent does not answer; the guest must run qemu-guest-agent"
	if t.v.status != lv.DomainRunning {
		return "the VM is paused"
	} else if !domain.AgentIsConnected(t.v.live) {
		return silent
	}
	var mounted []any
	switch err := (agent{t.s, t.v.handle, commandTime}).Call(t.ctx, "guest-get-fsinfo", nil, &mounted); {
	case err == nil && len(mounted) == 0:
		return "the guest agent found no file system that it can freeze"
	case err != nil && !errors.As(err, new(*guest.Refusal)):
		return silent
	}
	return ""
}

// moveGuest is one call, in which libvirtd freezes or pauses the guest, moves all its disks, and lets it go on, whether
// or not Drover lives to hear of it.
func (t *task) moveGuest(work *domain.Work, how cut, info *driverv1.Snapshot) error {
	request := written(t.v.record.Cover(t.v.live, work.Covering, how.memory))
	move := func(flags lv.DomainSnapshotCreateFlags) error {
		flags |= lv.DomainSnapshotCreateNoMetadata | lv.DomainSnapshotCreateReuseExt | lv.DomainSnapshotCreateAtomic
		return t.Within(copyTime, func() error { return errorOf(t.DomainSnapshotCreateXML(t.v.handle, request, uint32(flags))) })
	}
	if work.Saving {
		info.Consistency = driverv1.Consistency_CONSISTENCY_MEMORY
		defer t.meterMemory()()
		return move(0)
	}
	if work.Quiescing {
		info.Consistency = driverv1.Consistency_CONSISTENCY_QUIESCED
		err := move(lv.DomainSnapshotCreateDiskOnly | lv.DomainSnapshotCreateQuiesce)
		if !rpc.Refused(err) || !strings.Contains(err.Error(), "agent") {
			return err
		}
		t.thaw()
		id := work.Covering[0]
		if lookErr := t.look(); lookErr != nil || t.v.live == nil || slices.Contains(domain.ChainOf(t.v.record.DiskIn(t.v.live, id)), t.v.record.Disks[id].Path) {
			return err
		}
		if info.ConsistencyCause = err.Error(); how.quiesce == driverv1.Quiesce_QUIESCE_MUST {
			return driver.NotQuiesced(info.GetConsistencyCause())
		}
	}
	info.Consistency = driverv1.Consistency_CONSISTENCY_CRASH
	return move(lv.DomainSnapshotCreateDiskOnly)
}

// meterMemory reports on the saving of memory until it is told to stop.
func (t *task) meterMemory() (stop func()) {
	_, mib := domain.Size(t.v.live)
	handle := t.v.handle
	t.meter.Set(driver.MemoryTransfer, 0, mib<<20)
	// It waits on a context of its own, as a call that is given up costs its connection.
	saving, saved := context.WithCancel(t.ctx)
	var asking sync.WaitGroup
	asking.Go(func() {
		for sleep(saving, time.Second/2) {
			_ = t.s.do(t.ctx, func(o op) error {
				_, _, _, total, _, left, _, _, _, _, _, _, err := o.DomainGetJobInfo(handle)
				if err == nil && total > 0 {
					t.meter.Set(driver.MemoryTransfer, total-min(left, total), total)
				}
				return err
			})
		}
	})
	return func() {
		saved()
		asking.Wait()
	}
}

// prepareMemory makes the file for a running guest's memory, so that its pool lists it.
func (t *task) prepareMemory(file domain.File) error {
	_, mib := domain.Size(t.v.live)
	if err := t.needRoom(file.Pool, mib<<20); err != nil {
		return err
	}
	return errorOf(t.createVolume(file.Pool, volumeOf(file, 0), 0))
}

// whyNotMemory says why a running guest's memory cannot be saved, if it cannot.
func (v *vm) whyNotMemory() string {
	for _, d := range v.record.Disks {
		if d.Secret != "" {
			return "the VM has encrypted disks, and libvirt would store its memory in the clear"
		}
	}
	if others := v.record.OthersDisks(v.live); len(others) > 0 {
		return "the guest can write to " + others[0] + ", which is not the VM's own disk and would not go back with its memory"
	} else if len(v.live.Devices.Hostdevs) > 0 {
		return "the VM has a device of its host"
	}
	return ""
}
