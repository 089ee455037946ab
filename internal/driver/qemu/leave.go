package qemu

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/qemu/door"
	"github.com/drover-vm/drover/internal/driver/qemu/watchdog"
	"github.com/drover-vm/drover/internal/qmp"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Move implements driver.Live.
func (d *Driver) Move(ctx context.Context, request *driverv1.MoveRequest) (*driverv1.MoveResponse, error) {
	l := &leaving{rate: request.GetBytesPerSecond()}
	err := d.workThrough(ctx, request.GetOwner(), func(ctx context.Context, v *vm) error {
		l.v, l.run = v, v.running()
		if b := v.current().Boot; b != nil && b.Left {
			return v.kill(ctx)
		} else if l.run == nil {
			return driver.Errorf(driver.ErrInvalid, "the VM is off")
		} else if json.Unmarshal(request.GetInvitation(), &l.key) != nil {
			return driver.Errorf(driver.ErrUnsupported, "a QEMU Provider is one host, and a VM moves live only to another such Provider")
		}
		return l.leave(ctx)
	})
	return &driverv1.MoveResponse{DowntimeMs: uint64(l.paused.Milliseconds())}, err
}

// leaving is the source's side of a live move. QEMU mirrors the disks, then sends the memory, and pauses the guest
// while it ends both.
type leaving struct {
	v    *vm
	run  *instance
	key  door.Key
	rate uint64

	talk    talk
	answers chan struct{}
	// mirrors are the names of the jobs, and of the nodes that they write to.
	mirrors []string
	paused  time.Duration
}

const mirrorPrefix = "mirror-"

var errCutOff = driver.Errorf(driver.ErrUnavailable, "the connection to the target's host has broken, and the VM runs on where it was")

func (l *leaving) leave(caller context.Context) (err error) {
	open, err := l.v.settle(caller)
	if err != nil {
		return err
	}
	o, err := l.offer(caller)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(caller)
	defer func() {
		if refusal := (*qmp.Refusal)(nil); errors.As(err, &refusal) {
			// If the other host is the cause, it is about to say so.
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
			err = driver.Errorf(driver.ErrInvalid, "QEMU could not move the VM, which runs on where it was: %v", err)
		}
		if err != nil {
			err = cmp.Or(context.Cause(ctx), err)
		}
		end(nil)
		l.v.removeDoorSockets()
		l.v.recover(caller)
	}()
	if err := l.connect(ctx, end); err != nil {
		return err
	} else if err := l.say(ctx, o); err != nil {
		return err
	} else if err := l.v.amend(func(r *record) { r.Boot.Leaving = true }); err != nil {
		return err
	} else if err := l.mirror(ctx, open, o.Sizes); err != nil {
		return err
	} else if err := l.sendMemory(ctx); err != nil {
		return err
	}
	stopped := time.Now()
	if err := l.switchOver(ctx); err != nil {
		return err
	}
	if err := l.v.amend(func(r *record) { r.Boot.Left = true }); !l.v.current().Boot.Left {
		return err
	}
	// QEMU has flushed its disks, and closed them for writing.
	if err := l.v.halt(context.WithoutCancel(ctx), syscall.SIGKILL); err != nil {
		return err
	}
	if l.v.d.step("left"); l.say(ctx, struct{}{}) == nil {
		l.paused = time.Since(stopped)
	}
	return nil
}

func (l *leaving) offer(ctx context.Context) (*offer, error) {
	if cause, err := l.v.whyNoMemory(ctx, l.run); cause != "" || err != nil {
		return nil, cmp.Or(err, driver.Errorf(driver.ErrUnsupported, "the VM cannot move while it runs, as %s", cause))
	}
	r := l.v.current()
	portrait := &driverv1.Portrait{Platform: r.Boot.Machine.GetPlatform()}
	memory, memoryErr := l.v.describeMemory(ctx, l.run)
	features, err := l.run.cpuFeatures(ctx)
	if err := cmp.Or(memoryErr, err, l.v.portrayFirmware(portrait, "")); err != nil {
		return nil, err
	}
	o := &offer{Format: handoverFormat, Memory: *memory, MachineType: r.MachineType, Features: features, Sizes: map[string]uint64{}}
	o.Firmware.Message = portrait.GetFirmware()
	for _, d := range r.Boot.Machine.GetDisks() {
		volume, err := l.v.d.volume(r, d.GetId())
		if err != nil {
			return nil, err
		} else if o.Sizes[d.GetName()], err = disk.VirtualSize(volume.Top()); err != nil {
			return nil, err
		}
	}
	return o, nil
}

// connect opens the talk, and carries on whatever QEMU sends to its sockets. When the target refuses or hangs up, it
// calls end.
func (l *leaving) connect(ctx context.Context, end context.CancelCauseFunc) error {
	conn, err := l.key.Dial(ctx, forTalk)
	if err != nil {
		return err
	}
	l.talk, l.answers = newTalk(conn), make(chan struct{}, 3)
	go func() {
		for range cap(l.answers) {
			var a answer
			if l.talk.Decode(&a) != nil {
				end(errCutOff)
				return
			} else if a.Refusal != "" {
				end(driver.Errorf(driver.ErrInvalid, "the VM runs on where it was, as the target's host could not take it: %.600s", a.Refusal))
				return
			}
			l.answers <- struct{}{}
		}
	}()
	for purpose, socket := range doorSockets {
		listener, err := l.v.listen(socket)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		go func() {
			for local, err := listener.Accept(); err == nil; local, err = listener.Accept() {
				go l.carry(ctx, purpose, local)
			}
		}()
	}
	return nil
}

func (l *leaving) carry(ctx context.Context, purpose door.Purpose, local io.ReadWriteCloser) {
	defer func() { _ = local.Close() }()
	defer context.AfterFunc(ctx, func() { _ = local.Close() })()
	if conn, err := l.key.Dial(ctx, purpose); err == nil {
		_ = driver.Splice(ctx, conn, local, local)
	}
}

func (l *leaving) say(ctx context.Context, remark any) error {
	if l.talk.Encode(remark) != nil {
		return errCutOff
	}
	select {
	case <-l.answers:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// mirror returns once each disk has been copied, and only follows the guest's writes. It first blanks what an earlier
// try has left.
func (l *leaving) mirror(ctx context.Context, open chains, sizes map[string]uint64) error {
	disks := l.v.current().Boot.Machine.GetDisks()
	for i, d := range disks {
		name := fmt.Sprint(mirrorPrefix, i)
		l.mirrors = append(l.mirrors, name)
		if !open.isOpen(d.GetId()) {
			return driver.Errorf(driver.ErrBusy, "the guest is letting go of a disk")
		}
		// The target's disk may have been rounded up.
		if err := l.v.order(ctx, l.run, "blockdev-add", object{
			"driver": "raw", "node-name": name, "size": sizes[d.GetName()], "discard": "unmap",
			"file": object{"driver": "nbd", "export": exportName(d), "server": object{"type": "unix", "path": diskSocket}},
		}); err != nil {
			return err
		}
		if err := l.v.order(ctx, l.run, "blockdev-mirror", object{
			"job-id": name, "device": open.root(d.GetId()), "target": name, "sync": "full", "auto-dismiss": false,
			"speed": (l.rate + uint64(len(disks)) - 1) / uint64(len(disks)),
		}); err != nil {
			return err
		}
	}
	return poll(ctx, nil, func() (bool, error) { return l.mirrorsAre(ctx, "ready") })
}

func (l *leaving) mirrorsAre(ctx context.Context, status string) (bool, error) {
	jobs, err := l.run.jobs(ctx, mirrorPrefix)
	for _, job := range jobs {
		if job.Error != "" {
			return false, &qmp.Refusal{Command: "to copy a disk", Desc: job.Error}
		}
	}
	return len(jobs) == len(l.mirrors) && !slices.ContainsFunc(jobs, func(j qemuJob) bool { return j.Status != status }), err
}

func (v *vm) setCapabilities(ctx context.Context, run *instance, on bool) error {
	return v.order(ctx, run, "migrate-set-capabilities", object{"capabilities": []object{
		{"capability": "pause-before-switchover", "state": on}, {"capability": "auto-converge", "state": on},
	}})
}

// sendMemory returns once so little is left that QEMU has paused the guest.
func (l *leaving) sendMemory(ctx context.Context) error {
	if err := l.v.setCapabilities(ctx, l.run, true); err != nil {
		return err
	} else if err := l.v.order(ctx, l.run, "migrate-set-parameters", object{"max-bandwidth": cmp.Or(l.rate, unlimited)}); err != nil {
		return err
	} else if err := l.v.order(ctx, l.run, "migrate", object{"uri": "unix:" + memorySocket}); err != nil {
		return err
	}
	// The guest stands still until this notices, so it asks often.
	for tick := time.Tick(10 * time.Millisecond); ; <-tick {
		m, err := l.run.migration(ctx)
		if err != nil || m.Status == "pre-switchover" {
			return err
		} else if _, err := l.mirrorsAre(ctx, "ready"); err != nil {
			return err
		}
	}
}

// switchOver returns once the target has all of the guest.
func (l *leaving) switchOver(ctx context.Context) error {
	for _, name := range l.mirrors {
		// Cancelling a mirror that is ready has it copy the rest, flush that, and leave the VM on its own disk.
		if err := cmp.Or(l.v.order(ctx, l.run, "block-job-set-speed", object{"device": name, "speed": 0}), l.v.order(ctx, l.run, "block-job-cancel", object{"device": name})); err != nil {
			return err
		}
	}
	if err := poll(ctx, nil, func() (bool, error) { return l.mirrorsAre(ctx, "concluded") }); err != nil {
		return err
	} else if err := l.v.dropMirrors(ctx, l.run); err != nil {
		return err
	} else if err := l.v.order(ctx, l.run, "migrate-continue", object{"state": "pre-switchover"}); err != nil {
		return err
	} else if err := l.run.awaitMigration(ctx, nil, func(migration) {}); err != nil {
		return err
	}
	return l.say(ctx, struct{}{})
}

func (v *vm) dropMirrors(ctx context.Context, run *instance) error {
	if _, err := run.endJobs(ctx, mirrorPrefix, true); err != nil {
		return err
	}
	var nodes []nodeStats
	err := run.monitor.Call(ctx, "query-named-block-nodes", object{"flat": true}, &nodes)
	for _, n := range nodes {
		if err == nil && strings.HasPrefix(n.Name, mirrorPrefix) {
			err = v.order(ctx, run, "blockdev-del", object{"node-name": n.Name})
		}
	}
	return err
}

// stay takes back a move that has not been finished, wherever it has stopped.
func (v *vm) stay(ctx context.Context, run *instance) error {
	if b := v.current().Boot; !b.Leaving || b.Left {
		return nil
	}
	if err := watchdog.RunOn(ctx, run.monitor); err != nil {
		return err
	} else if err := cmp.Or(v.dropMirrors(ctx, run), v.setCapabilities(ctx, run, false)); err != nil {
		return err
	}
	return v.amend(func(r *record) { r.Boot.Leaving = false })
}
