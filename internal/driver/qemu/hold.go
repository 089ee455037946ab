package qemu

import (
	"cmp"
	"context"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/qemu/watchdog"
	"github.com/drover-vm/drover/internal/guest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// silence says why a running guest's agent cannot be asked, if it cannot.
func (v *vm) silence() string {
	switch state := v.observe(nil); {
	case state.GetPower() == driverv1.Power_POWER_PAUSED:
		return "the VM is paused"
	case !state.GetGuestReady():
		return "the guest agent does not answer"
	}
	return ""
}

// quiesced notes in info what was reached. A thaw that is refused counts against that: Windows thaws by itself after a
// while, and tells of it so.
func (v *vm) quiesced(ctx context.Context, run *instance, info *driverv1.Snapshot, quiesce driverv1.Quiesce, take func() error) (err error) {
	cause, taken := v.silence(), false
	if cause == "" {
		holdErr := v.hold(ctx, run, watchdog.Frozen, func() error {
			freezeErr := guest.Freeze(ctx, run.agent)
			if v.d.step("freeze"); freezeErr == nil {
				taken, err = true, take()
			}
			return freezeErr
		})
		if holdErr != nil {
			cause = holdErr.Error()
		}
	}
	switch {
	case err != nil:
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case cause == "":
		info.Consistency = driverv1.Consistency_CONSISTENCY_QUIESCED
		return nil
	case quiesce == driverv1.Quiesce_QUIESCE_MUST:
		return driver.NotQuiesced(cause)
	}
	if info.Consistency, info.ConsistencyCause = driverv1.Consistency_CONSISTENCY_CRASH, cause; taken {
		return nil
	}
	return take()
}

// hold runs during, which holds the guest in this way, and then lets the guest go. Meanwhile the VM's state stays as it
// is. If letting go fails, each later look tries again.
func (v *vm) hold(ctx context.Context, run *instance, how watchdog.Hold, during func() error) error {
	end, err := run.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer end()
	run.looking.Lock()
	defer run.lookAgain()
	defer run.looking.Unlock()
	socket := map[watchdog.Hold]string{watchdog.Frozen: agentSocket, watchdog.Paused: monitorSocket}[how]
	if err := how.Begin(v.dir, socket, run.monitor.Closed()); err != nil {
		return err
	}
	err = during()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTime)
	defer cancel()
	if how == watchdog.Frozen {
		return cmp.Or(err, watchdog.Thaw(ctx, v.dir, run.agent))
	}
	return cmp.Or(err, watchdog.Resume(ctx, v.dir, run.monitor))
}

func (run *instance) takeTurn(ctx context.Context) (end func(), _ error) {
	select {
	case run.turn <- struct{}{}:
		return func() { <-run.turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// patientAgent waits while the guest is held. A frozen agent refuses to tell of a command that is running.
type patientAgent struct{ run *instance }

func (a patientAgent) Call(ctx context.Context, command string, arguments, result any) error {
	end, err := a.run.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer end()
	return a.run.agent.Call(ctx, command, arguments, result)
}
