package firecracker

import (
	"cmp"
	"context"
	"crypto/rand"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-vm/drover/internal/agent/wire"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/microvm"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const cannotFreeze = "on Firecracker no agent freezes a guest's file systems"

// CreateSnapshot implements driver.Snapshots. Firecracker's disks are raw, so each is copied while the guest is paused.
func (d *Driver) CreateSnapshot(ctx context.Context, owner *driverv1.Owner, spec *driverv1.SnapshotSpec) (*driverv1.State, error) {
	taken := func(v *vm) bool { return v.current().snapshot(spec.GetId()) >= 0 }
	return d.work(ctx, owner, "snapshot/"+spec.GetId(), taken, func(ctx context.Context, v *vm, meter *driver.Meter) error {
		r, run := v.current().clone(), v.running()
		s, err := v.describe(r, run != nil, spec)
		if err != nil {
			return err
		}
		copyAll := func() (err error) {
			s.Files, err = v.copyFiles(ctx, s, meter)
			return err
		}
		switch {
		case run == nil:
			err = copyAll()
		case s.Memory == "":
			err = run.vm.Paused(ctx, copyAll)
		default:
			if err = os.Mkdir(v.file(s.Memory), 0o700); err == nil {
				_, err = run.vm.Save(ctx, v.file(s.Memory), copyAll)
			}
		}
		if err != nil {
			return err
		} else if s.Info.Message.SizeBytes, err = v.flush(append(slices.Collect(maps.Values(s.Files)), s.Memory)); err != nil {
			return err
		}
		r.Snapshots, r.Current = append(r.Snapshots, s), spec.GetId()
		return v.save(r)
	})
}

// describe returns the snapshot that spec asks for, with the files that it is to have copies of.
func (v *vm) describe(r *record, running bool, spec *driverv1.SnapshotSpec) (s snapshot, _ error) {
	m, info := r.Machine.Message, &driverv1.Snapshot{
		Id: spec.GetId(), NativeId: spec.GetId(), Object: spec.GetObject(), Name: spec.GetName(), Description: spec.GetDescription(), Parent: r.Current,
		Taken: timestamppb.Now(), Consistency: driverv1.Consistency_CONSISTENCY_CRASH,
	}
	s.Info.Message, s.Files = info, map[string]string{}
	switch {
	case !running:
		if info.Consistency = driverv1.Consistency_CONSISTENCY_OFF; spec.GetMemory() {
			info.Hints = append(info.Hints, driver.Finding("memory", "the VM was off"))
		}
	case spec.GetMemory():
		info.Consistency, s.Memory, s.Boot, s.Files[seedKey] = driverv1.Consistency_CONSISTENCY_MEMORY, rand.Text(), r.Boot, r.Files[seedKey]
	case spec.GetQuiesce() == driverv1.Quiesce_QUIESCE_MUST:
		return s, driver.NotQuiesced(cannotFreeze)
	case spec.GetQuiesce() == driverv1.Quiesce_QUIESCE_TRY:
		info.ConsistencyCause = cannotFreeze
	}
	if spec.GetCompress() {
		info.Hints = append(info.Hints, driver.Finding("compress", "Firecracker reads its disks and its memory from plain files"))
	}
	if running {
		m = r.Boot.Machine.Message
	}
	for _, d := range m.GetDisks() {
		d = proto.CloneOf(d)
		d.SizeBytes, s.Files[d.GetId()] = v.size(r, d.GetId()), r.Files[d.GetId()]
		info.Disks = append(info.Disks, d)
	}
	if lost := v.lost(r); lost != "" {
		return s, driver.Errorf(driver.ErrInvalid, "%s", lost)
	}
	return s, driver.AdmitSnapshot(spec, m.GetDisks(), len(r.Snapshots))
}

// copyFiles returns new names for a snapshot's files.
func (v *vm) copyFiles(ctx context.Context, s snapshot, meter *driver.Meter) (map[string]string, error) {
	copies := map[string]string{}
	report := func() {
		for _, d := range s.Info.Message.GetDisks() {
			meter.Set(driver.TransferName(d), map[bool]uint64{true: d.GetSizeBytes()}[copies[d.GetId()] != ""], d.GetSizeBytes())
		}
	}
	defer report()
	for key, original := range s.Files {
		report()
		name := rand.Text()
		if err := cmp.Or(ctx.Err(), durable.Room(v.dir, takes(v.file(original)))); err != nil {
			return nil, err
		} else if err := microvm.CopyDrive(v.file(original), v.file(name)); err != nil {
			return nil, err
		}
		copies[key] = name
	}
	return copies, nil
}

func takes(file string) uint64 {
	var info syscall.Stat_t
	_ = syscall.Stat(file, &info)
	return uint64(info.Blocks) * 512
}

// flush returns the space that these files and directories take.
func (v *vm) flush(names []string) (bytes uint64, err error) {
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "" }) {
		err = cmp.Or(err, filepath.WalkDir(v.file(name), func(path string, _ fs.DirEntry, err error) error {
			bytes += takes(path)
			return cmp.Or(err, durable.Flush(path))
		}))
	}
	return bytes, err
}

// DeleteSnapshot implements driver.Snapshots.
func (d *Driver) DeleteSnapshot(ctx context.Context, owner *driverv1.Owner, id string) (*driverv1.State, error) {
	if _, err := d.change(ctx, owner, func() error { d.jobs.Abandon(owner, "snapshot/"+id); return nil }); err != nil {
		return nil, err
	}
	return d.work(ctx, owner, "drop/"+id, func(v *vm) bool { return v.current().snapshot(id) < 0 }, func(_ context.Context, v *vm, _ *driver.Meter) error {
		r := v.current().clone()
		at := r.snapshot(id)
		parent := r.Snapshots[at].Info.Message.GetParent()
		r.Snapshots = slices.Delete(r.Snapshots, at, at+1)
		for i, s := range r.Snapshots {
			if info := proto.CloneOf(s.Info.Message); info.GetParent() == id {
				info.Parent, r.Snapshots[i].Info.Message = parent, info
			}
		}
		if r.Current == id {
			r.Current = parent
		}
		return v.save(r)
	})
}

// Revert implements driver.Snapshots. The copies are made before the power is cut, so a lack of space costs nothing.
func (d *Driver) Revert(ctx context.Context, owner *driverv1.Owner, spec *driverv1.RevertSpec) (*driverv1.State, error) {
	done := func(v *vm) bool { return spec.GetRequest() != "" && v.current().LastRevert == spec.GetRequest() }
	return d.work(ctx, owner, "revert/"+spec.GetRequest(), done, func(ctx context.Context, v *vm, meter *driver.Meter) error {
		r := v.current().clone()
		at := r.snapshot(spec.GetSnapshot())
		if at < 0 {
			return driver.NoSnapshot(spec.GetSnapshot())
		}
		s := r.Snapshots[at]
		copies, err := v.copyFiles(ctx, s, meter)
		if err != nil {
			return err
		} else if _, err := v.flush(slices.Collect(maps.Values(copies))); err != nil {
			return err
		} else if err := v.stop(ctx); err != nil {
			return err
		}
		maps.Copy(r.Files, copies)
		if r.Current, r.LastRevert = spec.GetSnapshot(), spec.GetRequest(); !spec.GetResume() || s.Memory == "" {
			return cmp.Or(v.growDisks(r), v.save(r))
		}
		r.Boot = boot{Restricted: d.options.RestrictNetwork}
		r.Boot.Machine.Message = withRates(s.Boot.Machine.Message, r.Machine.Message)
		return v.resume(ctx, r, s)
	})
}

func (v *vm) resume(ctx context.Context, r *record, s snapshot) error {
	if err := v.launch(ctx, r, &microvm.Snapshot{Dir: v.file(s.Memory)}); err != nil {
		return err
	} else if run := v.running(); run != nil {
		// A guest without an agent keeps its old clock.
		_, _ = run.ask(ctx, wire.PathClock, time.Now())
		return run.vm.Limit(ctx, v.config(r))
	}
	return nil
}

// Progress implements driver.Snapshots.
func (d *Driver) Progress(_ context.Context, owner *driverv1.Owner) (*driverv1.Progress, error) {
	return d.jobs.Progress(owner), nil
}
