package qemu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/qmp"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// liveChange brings a running QEMU towards its record. Each step asks QEMU what it has before it acts, and notes in
// has what it then knows; so the whole can be repeated after a crash at any point. What it leaves waits for a restart.
type liveChange struct {
	launch

	v   *vm
	run *instance
	has *boot
	// blocks are QEMU's disks and drives as the change began.
	blocks []block
}

type block struct {
	Device   string `json:"qdev"`
	Inserted struct {
		Node  string `json:"node-name"`
		Image struct {
			Size uint64 `json:"virtual-size"`
		} `json:"image"`
	} `json:"inserted"`
}

// catchUp makes the live changes that are due. The caller is inside change.
func (v *vm) catchUp(ctx context.Context, evenIfNoneIsKnown bool) error {
	if v.running() == nil || !v.current().Boot.Changing && !evenIfNoneIsKnown {
		return nil
	}
	if err := v.d.idle(ctx, v.current().Machine.GetOwner()); err != nil {
		return err
	}
	r, run := *v.current(), v.running()
	if run == nil {
		return nil
	}
	has := r.Boot.clone()
	has.Changing = false
	c := &liveChange{launch: v.d.launch(&r, has.KVM), v: v, run: run, has: has}
	c.restrictNetwork = has.Restricted
	ctx, cancel := context.WithTimeout(ctx, flushTime)
	defer cancel()
	run.wiring.Lock()
	defer run.wiring.Unlock()
	if run.unwired {
		return nil
	}
	rewireErr := c.rewire(ctx)
	_, err := v.settle(ctx)
	if r.history = v.current().history; err == nil {
		err = run.monitor.Run(ctx, "query-block", &c.blocks)
	}
	if err == nil {
		c.removeDisks(ctx)
		err = errors.Join(c.limits(), c.cpus(ctx), c.memory(ctx), c.plugNICs(ctx), c.addAndGrowDisks(ctx), c.changeDiscs(ctx))
	}
	err = errors.Join(rewireErr, err)
	if errors.Is(err, qmp.ErrClosed) {
		// The VM has just stopped, and its next start brings everything.
		return nil
	}
	has.Changing = has.Changing || err != nil
	if stored := v.current().Boot; has.Changing == stored.Changing && proto.Equal(has.Machine.Machine, stored.Machine.Machine) {
		return err
	}
	r.Boot = has
	defer v.rebook()
	return errors.Join(err, v.save(&r))
}

func (c *liveChange) call(ctx context.Context, command string, arguments object) error {
	return c.run.monitor.Call(ctx, command, arguments, nil)
}

// limits leaves a memory limit that is below what the guest still has for the restart that makes that less.
func (c *liveChange) limits() error {
	wanted, limit := c.Machine.GetLimits(), c.Machine.GetLimits().GetMemoryLimitMib()
	if proto.Equal(wanted, c.has.Machine.GetLimits()) || limit > 0 && limit < c.has.Machine.GetMemoryMib() {
		return nil
	}
	if err := confine(c.run.process.PID, c.Machine.Machine, c.has.KVM); err != nil {
		return err
	}
	c.has.Machine.Limits = wanted
	return nil
}

func (c *liveChange) cpus(ctx context.Context) error {
	if !hardware.AddsCPUs(c.has.Machine.Machine) {
		return nil
	}
	var sockets []struct {
		Type  string `json:"type"`
		Path  string `json:"qom-path"`
		Props object `json:"props"`
	}
	if err := c.run.monitor.Run(ctx, "query-hotpluggable-cpus", &sockets); err != nil {
		return err
	}
	var free []object
	// QEMU lists the last one first.
	for _, socket := range slices.Backward(sockets) {
		if socket.Path == "" {
			socket.Props["driver"] = socket.Type
			free = append(free, socket.Props)
		}
	}
	wanted := c.Machine.GetCpus()
	for c.has.Machine.Cpus = uint32(len(sockets) - len(free)); c.has.Machine.GetCpus() < wanted && int(wanted) <= len(sockets); free = free[1:] {
		if err := c.call(ctx, "device_add", free[0]); err != nil {
			return err
		}
		c.has.Machine.Cpus++
	}
	return nil
}

func (c *liveChange) memory(ctx context.Context) error {
	if !hardware.AddsMemory(c.has.Machine.Machine) {
		return nil
	}
	var (
		modules []struct{}
		size    struct {
			Base    uint64 `json:"base-memory"`
			Plugged uint64 `json:"plugged-memory"`
		}
	)
	if err := errors.Join(c.run.monitor.Run(ctx, "query-memory-size-summary", &size), c.run.monitor.Run(ctx, "query-memory-devices", &modules)); err != nil {
		return err
	}
	c.has.Machine.MemoryMib = (size.Base + size.Plugged) >> 20
	wanted, now := c.Machine.GetMemoryMib(), c.has.Machine.GetMemoryMib()
	if wanted <= now || wanted > c.has.Room.MemoryMiB || (wanted-now)%hardware.MemoryBlockMiB != 0 || len(modules) == hardware.MemorySlots {
		return nil
	}
	if err := hardware.AdmitMemory(c.Machine.Machine); err != nil {
		return err
	}
	id := fmt.Sprint("memory", len(modules))
	// An earlier try may have got as far as the object.
	_ = c.call(ctx, "object-del", object{"id": id})
	if err := c.call(ctx, "object-add", object{"qom-type": "memory-backend-ram", "id": id, "size": (wanted - now) << 20}); err != nil {
		return err
	}
	if err := c.call(ctx, "device_add", object{"driver": "pc-dimm", "memdev": id}); err != nil {
		return err
	}
	c.has.Machine.MemoryMib = wanted
	return nil
}

func (c *liveChange) block(id string) (block, bool) {
	i := slices.IndexFunc(c.blocks, func(b block) bool { return strings.Contains(b.Device, id) })
	if i < 0 {
		return block{}, false
	}
	return c.blocks[i], true
}

// removeDisks asks the guest to let go of disks. When it has, QEMU says so, and the change is run again to close them.
func (c *liveChange) removeDisks(ctx context.Context) {
	for _, volumeID := range c.Volumes {
		id, at := diskID(volumeID), hardware.DiskIndex(c.has.Machine.GetDisks(), volumeID)
		_, plugged := c.block(id)
		switch {
		case !plugged && at > 0:
			delete(c.has.Ports, diskKey(c.has.Machine.GetDisks()[at]))
			c.has.Machine.Disks = slices.Delete(c.has.Machine.Disks, at, at+1)
			c.closeDisk(ctx, id)
		case !plugged, hardware.DiskIndex(c.Machine.GetDisks(), volumeID) >= 0:
		case at < 0 || hardware.TellsOfChanges(c.has.Machine.GetDisks()[at].GetScsi()):
			// This fails while an earlier request is open, which does as well.
			_ = c.call(ctx, "device_del", object{"id": id})
			c.has.Changing = true
		}
	}
}

// closeDisk removes what there is of a disk's nodes and objects.
func (c *liveChange) closeDisk(ctx context.Context, id string) {
	key, throttle := objectIDs(id)
	_, _ = c.run.chains(ctx)
	_, _ = c.call(ctx, "object-del", object{"id": key}), c.call(ctx, "object-del", object{"id": throttle})
}

func (c *liveChange) addAndGrowDisks(ctx context.Context) error {
	for i, wanted := range c.Machine.GetDisks() {
		volume, err := c.v.d.volume(c.record, wanted.GetId())
		if err != nil {
			return err
		}
		c.volumes[wanted.GetId()] = volume
		b, plugged := c.block(diskID(wanted.GetId()))
		if !plugged && !c.canPlug(wanted) {
			continue
		}
		if !plugged {
			if err := c.plug(ctx, i); err != nil {
				return err
			}
		}
		at := hardware.DiskIndex(c.has.Machine.GetDisks(), wanted.GetId())
		if at < 0 {
			c.has.Machine.Disks = append(c.has.Machine.Disks, proto.CloneOf(wanted))
			if wanted.GetScsi() == nil {
				c.has.Ports[diskKey(wanted)] = c.Ports[diskKey(wanted)]
			} else {
				c.has.Units[unitKey(wanted)] = c.Units[unitKey(wanted)]
			}
			continue
		}
		if size := volume.SizeFor(wanted.GetSizeBytes()); size > b.Inserted.Image.Size {
			if !growsLive(c.has.Machine.Machine, at, wanted, volume) {
				continue
			}
			if err := c.call(ctx, "block_resize", object{"node-name": b.Inserted.Node, "size": size}); err != nil {
				return err
			}
		}
		c.has.Machine.Disks[at].SizeBytes = wanted.GetSizeBytes()
	}
	return nil
}

// growsLive is about disk i of running. A running QEMU cannot preallocate.
func growsLive(running *driverv1.Machine, i int, wanted *driverv1.Volume, volume *disk.Volume) bool {
	model := diskModel(running, i)
	return wanted.GetGrowOnline() && volume.Preallocation == "" &&
		(model == virtioDisk || model == scsiDisk && hardware.TellsOfChanges(running.GetDisks()[i].GetScsi()))
}

// canPlug says whether the disk's place exists and is free. One that a leaving disk still has is tried again later.
func (c *liveChange) canPlug(wanted *driverv1.Volume) bool {
	if scsi := wanted.GetScsi(); scsi != nil {
		return hardware.TellsOfChanges(scsi) && c.has.Room.Controllers[scsiID(scsi)] == scsi.GetModel() &&
			!slices.ContainsFunc(c.has.Machine.GetDisks(), func(d *driverv1.Volume) bool {
				stays := hardware.DiskIndex(c.Machine.GetDisks(), d.GetId())
				return d.GetScsi() != nil && (stays < 0 || !proto.Equal(d.GetScsi(), c.Machine.GetDisks()[stays].GetScsi()))
			})
	}
	return c.portIsFree(c.Ports[diskKey(wanted)])
}

func (c *liveChange) plug(ctx context.Context, i int) error {
	wanted, a := c.Machine.GetDisks()[i], c.attach(i)
	c.closeDisk(ctx, diskID(wanted.GetId()))
	if err := c.v.growVolume(ctx, wanted); err != nil {
		return err
	}
	for _, o := range a.objects {
		if err := c.call(ctx, "object-add", o); err != nil {
			return err
		}
	}
	for _, n := range a.nodes {
		if err := c.call(ctx, "blockdev-add", n); err != nil {
			return err
		}
	}
	return c.call(ctx, "device_add", a.device)
}

// changeDiscs acts on edits alone: a disc that the guest has ejected stays out until the next start.
func (c *liveChange) changeDiscs(ctx context.Context) error {
	files, err := c.v.d.discs(c.Machine.Machine)
	if err != nil {
		return err
	}
	for _, wanted := range c.Machine.GetCdroms() {
		at := slices.IndexFunc(c.has.Machine.GetCdroms(), func(d *driverv1.Cdrom) bool { return d.GetName() == wanted.GetName() })
		if at < 0 || proto.Equal(c.has.Machine.GetCdroms()[at], wanted) {
			continue
		}
		id, file := driveID(wanted), files[wanted.GetImageId()]
		if err := c.call(ctx, "eject", object{"id": id, "force": true}); err != nil {
			return err
		}
		if file != "" {
			err = c.call(ctx, "blockdev-change-medium", object{"id": id, "filename": file, "format": disk.FormatOf(file), "read-only-mode": "read-only"})
		} else {
			err = c.call(ctx, "blockdev-close-tray", object{"id": id})
		}
		if err != nil {
			return err
		}
		c.has.Machine.Cdroms[at] = wanted
	}
	return nil
}
