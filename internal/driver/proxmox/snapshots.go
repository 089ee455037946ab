package proxmox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/proxmox/layout"
	"github.com/drover-vm/drover/internal/driver/proxmox/pve"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// nameOf is what Proxmox VE calls Drover's snapshot with an ID. It takes no two of one name, so none is taken twice.
func nameOf(id string) string { return fmt.Sprintf("drover-%.8x", sha256.Sum256([]byte(id))) }

// snapshot returns the one that a State lists with an ID, or nil, and its note if it is Drover's.
func (v *vm) snapshot(id string) (*pve.Snapshot, *layout.Note) {
	if listed := driver.FindSnapshot(v.state.GetSnapshots(), id); listed != nil {
		s := v.native(listed.GetNativeId())
		return s, layout.ReadNote(s.Description)
	}
	return nil, nil
}

func (v *vm) native(name string) *pve.Snapshot {
	if i := slices.IndexFunc(v.Snapshots, func(s pve.Snapshot) bool { return s.Name == name }); i >= 0 {
		return &v.Snapshots[i]
	}
	return nil
}

// records are the VM's own, if it has one, and those of its snapshots.
func (v *vm) records() (all []*layout.Record) {
	for _, s := range v.Snapshots {
		if note := layout.ReadNote(s.Description); note != nil {
			all = append(all, note.Record)
		}
	}
	return slices.DeleteFunc(append(all, v.Record), func(r *layout.Record) bool { return r == nil })
}

// CreateSnapshot implements driver.Snapshots. Proxmox VE freezes and thaws the guest within its task.
func (d *Driver) CreateSnapshot(ctx context.Context, owner *driverv1.Owner, spec *driverv1.SnapshotSpec) (*driverv1.State, error) {
	return d.alter(ctx, owner, "take "+spec.GetId(), func(ctx context.Context, v *vm) (err error) {
		name := nameOf(spec.GetId())
		if s, _ := v.snapshot(spec.GetId()); s != nil {
			return nil
		} else if err := driver.AdmitSnapshot(spec, v.Record.Applied.GetDisks(), len(v.state.GetSnapshots())); err != nil {
			return err
		}
		if v.native(name) != nil {
			// Nobody has seen how it ended.
			v, err = d.drop(ctx, v, name)
		}
		if err == nil && !v.Current.Runs() {
			v, err = d.catchUp(ctx, v)
		}
		if err != nil {
			return err
		}
		return d.take(ctx, v, name, spec)
	})
}

func (d *Driver) take(ctx context.Context, v *vm, name string, spec *driverv1.SnapshotSpec) error {
	note := layout.Note{Info: d.describeSnapshot(v, spec), Record: layout.Pin(&v.VM)}
	info, must := note.Info, spec.GetQuiesce() == driverv1.Quiesce_QUIESCE_MUST
	if info.GetConsistency() == driverv1.Consistency_CONSISTENCY_CRASH && spec.GetQuiesce() != driverv1.Quiesce_QUIESCE_UNSPECIFIED {
		if info.ConsistencyCause = d.whyNotQuiesce(ctx, v); must && info.GetConsistencyCause() != "" {
			return driver.NotQuiesced(info.GetConsistencyCause())
		}
		note.Unproven = info.GetConsistencyCause() == ""
	}
	text := strings.TrimSpace(cmp.Or(spec.GetName(), spec.GetObject()) + "\n\n" + spec.GetDescription())
	description, err := note.Describe(text)
	if err != nil {
		return err
	}
	memory := map[bool]int{true: 1}[info.GetConsistency() == driverv1.Consistency_CONSISTENCY_MEMORY]
	outcome, err := d.run(ctx, http.MethodPost, v.Path("snapshot"), pve.Form("snapname", name, "description", description, "vmstate", memory))
	if d.warn(v.VMID, outcome); err == nil && note.Unproven {
		var log []string
		if log, err = d.api.Log(ctx, outcome.Task); err != nil {
			return err
		} else if note.Unproven, info.ConsistencyCause = false, whyNotFrozen(log); info.GetConsistencyCause() == "" {
			info.Consistency = driverv1.Consistency_CONSISTENCY_QUIESCED
		} else if must {
			_, err = d.drop(ctx, v, name)
			return errors.Join(driver.NotQuiesced(info.GetConsistencyCause()), err)
		}
		if description, err = note.Describe(text); err == nil {
			_, err = d.run(ctx, http.MethodPut, v.Path("snapshot", name, "config"), pve.Form("description", description))
		}
	}
	_, err = d.again(ctx, v, settings|snapshots, err)
	return err
}

func (d *Driver) describeSnapshot(v *vm, spec *driverv1.SnapshotSpec) *driverv1.Snapshot {
	c, keys := driver.NewChecker(), layout.Keys(&v.VM)
	c.HintIf(spec.GetMemory() && !v.Current.Runs(), "memory", "the VM is off, and has no memory to save")
	c.HintIf(spec.GetCompress(), "compress", "on Proxmox VE the storage decides what is compressed")
	info := &driverv1.Snapshot{
		Id: spec.GetId(), Object: spec.GetObject(), Name: spec.GetName(), Description: spec.GetDescription(), Hints: c.Hints,
		Taken: timestamppb.New(d.options.Clock.Now()), Platform: v.Record.Applied.GetPlatform(), Consistency: driverv1.Consistency_CONSISTENCY_CRASH,
	}
	if !v.Current.Runs() {
		info.Consistency = driverv1.Consistency_CONSISTENCY_OFF
	} else if spec.GetMemory() {
		info.Consistency = driverv1.Consistency_CONSISTENCY_MEMORY
	}
	for _, disk := range proto.CloneOf(v.Record.Applied).GetDisks() {
		if key := keys[disk.GetId()]; key != "" {
			disk.SizeBytes = pve.ParseProps(v.Config[key]).Size()
			info.Disks = append(info.Disks, disk)
		}
	}
	return info
}

// whyNotQuiesce asks first, as Proxmox VE takes a freeze of no file system for a success.
func (d *Driver) whyNotQuiesce(ctx context.Context, v *vm) string {
	var mounted []any
	if err := (agent{d, v}).Call(ctx, "guest-get-fsinfo", nil, &mounted); errors.Is(err, driver.ErrUnauthorized) {
		return err.Error()
	} else if err != nil {
		return "the guest agent does not answer; the guest must run qemu-guest-agent"
	} else if len(mounted) == 0 {
		return "the guest agent found no file system that it can freeze"
	}
	return ""
}

var freezeProblem = regexp.MustCompile(`fsfreeze-freeze problems|unable to freeze|skipping guest.*freeze`)

// whyNotFrozen goes by a snapshot's log: a freeze that fails does not fail its task.
func whyNotFrozen(log []string) string {
	if i := slices.IndexFunc(log, freezeProblem.MatchString); i >= 0 {
		return fmt.Sprintf("Proxmox VE says: %.300s", log[i])
	} else if !slices.ContainsFunc(log, func(line string) bool { return strings.Contains(line, "freeze guest filesystem") }) {
		return "Proxmox VE has not frozen it"
	}
	return ""
}

// DeleteSnapshot implements driver.Snapshots. Proxmox VE leaves a lock if the taking of one is stopped, so that is waited for.
func (d *Driver) DeleteSnapshot(ctx context.Context, owner *driverv1.Owner, id string) (*driverv1.State, error) {
	return d.alter(ctx, owner, "drop "+id, func(ctx context.Context, v *vm) (err error) {
		if s, _ := v.snapshot(id); s != nil {
			_, err = d.drop(ctx, v, s.Name)
		} else if v.native(nameOf(id)) != nil {
			_, err = d.drop(ctx, v, nameOf(id))
		}
		return err
	})
}

func (d *Driver) drop(ctx context.Context, v *vm, name string) (*vm, error) {
	outcome, err := d.run(ctx, http.MethodDelete, v.Path("snapshot", name), nil)
	if d.warn(v.VMID, outcome); errors.Is(err, pve.ErrAbsent) {
		err = nil
	}
	return d.again(ctx, v, settings|snapshots, err)
}

// Progress implements driver.Snapshots.
func (d *Driver) Progress(_ context.Context, owner *driverv1.Owner) (*driverv1.Progress, error) {
	progress := d.jobs.Progress(owner)
	d.makings.with(func(all map[string]*making) {
		if m := all[driver.Slot(owner)]; m != nil && progress != nil {
			progress.Task = string(m.task)
		}
	})
	return progress, nil
}

// Revert implements driver.Snapshots.
//
// A rollback keeps a VM's notes, and puts the snapshot's settings in place of all others. So the record says first that
// one is under way, and a tag that is set in the same call tells afterwards whether it has happened.
func (d *Driver) Revert(ctx context.Context, owner *driverv1.Owner, spec *driverv1.RevertSpec) (*driverv1.State, error) {
	return d.alter(ctx, owner, "revert "+spec.GetRequest(), func(ctx context.Context, v *vm) (err error) {
		s, _ := v.snapshot(spec.GetSnapshot())
		if spec.GetRequest() != "" && spec.GetRequest() == v.Record.LastRevert {
			return nil
		} else if s == nil {
			return driver.NoSnapshot(spec.GetSnapshot())
		}
		tags := pve.Config{"tags": strings.Join(append(pve.List(v.Config["tags"]), layout.RevertTag), ";")}
		v, err = d.note(ctx, v, tags, func(r *layout.Record) {
			r.Revert = &layout.Revert{Snapshot: s.Name, Request: spec.GetRequest(), Resume: spec.GetResume()}
		})
		if err == nil && v.Current.HA.Managed != 0 {
			// HA would start it again amid the rollback.
			v, err = d.stop(ctx, v)
		}
		if err != nil {
			return err
		}
		outcome, failure := d.run(ctx, http.MethodPost, v.Path("snapshot", s.Name, "rollback"), nil)
		if d.warn(v.VMID, outcome); failure != nil && !pve.Refused(failure) {
			return failure
		} else if v, err = d.again(ctx, v, everything, nil); err == nil {
			v, err = d.concluded(ctx, v)
		}
		// A task that fails to resume the guest has still reverted its disks.
		if err != nil || failure != nil && (spec.GetRequest() == "" || v.Record.LastRevert != spec.GetRequest()) {
			return cmp.Or(failure, err)
		}
		return nil
	})
}

// conclude ends a revert: forwards if Proxmox VE has carried it out, and otherwise back.
func (d *Driver) conclude(ctx context.Context, v *vm) (_ *vm, err error) {
	asked, tags := v.Record.Revert, pve.List(v.Config["tags"])
	if i := slices.Index(tags, layout.RevertTag); i >= 0 {
		return d.note(ctx, v, pve.Config{"tags": strings.Join(slices.Delete(tags, i, i+1), ";")}, func(r *layout.Record) { r.Revert = nil })
	}
	if !asked.Resume {
		// Proxmox VE always runs on from a snapshot's memory.
		if v, err = d.stop(ctx, v); err != nil {
			return nil, err
		}
	}
	var note *layout.Note
	if s := v.native(asked.Snapshot); s != nil {
		note = layout.ReadNote(s.Description)
	}
	r := layout.Rewound(&v.VM, note)
	r.Revert, r.LastRevert = nil, asked.Request
	if v, err = d.write(ctx, v, &layout.Change{Record: r, Set: onBoot(r.Wanted, v.Current.Runs())}); err != nil {
		return nil, err
	}
	return d.catchUp(ctx, v)
}
