package qemu

import (
	"context"
	"errors"
	"testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// journey is a VM that runs and holds "abb" in two layers, and its blank twin on another host.
type journey struct {
	from, to lab
	m, twin  *driverv1.Machine
}

func newJourney(from, to lab, edit func(twin *driverv1.Machine)) journey {
	j := journey{from, to, from.inert("vm"), to.inert("twin")}
	j.m.Disks[1].Iops, j.twin.Disks[1].SizeBytes = 100000, 16*stripe
	edit(j.twin)
	from.Launch(j.m)
	from.write(j.m, "aaa")
	from.take(j.m)
	from.write(j.m, ".bb")
	to.Create(j.twin)
	return j
}

func (j journey) request() *driverv1.MoveRequest {
	key := check.Must(j.to.Driver.(*Driver).Invite(driver.WithReachedAt(j.to.Context(), "127.0.0.1"), j.twin.GetOwner()))(j.to)
	return &driverv1.MoveRequest{Owner: j.m.GetOwner(), Invitation: key}
}

func (j journey) move(ctx context.Context, request *driverv1.MoveRequest) error {
	return check.Err(j.from.Driver.(*Driver).Move(ctx, request))
}

func isOn(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_ON }

func (j journey) hasStayed() {
	j.from.Helper()
	j.to.Await(j.twin, "the target to give up", isOff)
	j.from.Await(j.m, "the guest to run", isOn)
}

func TestAGuestMovesLiveOnlyOnceAndWhole(t *testing.T) {
	j := newJourney(newLab(t), newLab(t), func(*driverv1.Machine) {})
	slow := j.request()
	slow.BytesPerSecond = 1
	ctx, giveUp := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- j.move(ctx, slow) }()
	check.Eventually(t, "the mirrors", func() (bool, any) {
		v := check.Must(j.from.Driver.(*Driver).find(j.m.GetOwner()))(t)
		jobs, err := v.running().jobs(t.Context(), mirrorPrefix)
		return len(jobs) == 2, err
	})
	check.Equal(t, j.to.State(j.twin).GetPower(), driverv1.Power_POWER_PAUSED)
	giveUp()
	check.That(t, errors.Is(<-ended, context.Canceled), "the move has not been given up")
	j.hasStayed()
	// Saving memory goes through the same part of QEMU.
	j.from.Snapshot(j.m, drivertest.MemorySpec("s"))

	// What the first try has copied is gone from the source.
	for i := range j.m.GetDisks() {
		j.from.io(j.m, i, "write -z -u 0 %d", stripe)
	}
	check.OK(t, j.move(t.Context(), j.request()))
	check.That(t, isOff(j.from.State(j.m)), "the source runs on")
	j.to.Await(j.twin, "the guest to run", isOn)
	j.to.write(j.twin, "...d")
	check.Equal(t, j.to.content(j.twin), ".bbd")
	check.Equal(t, j.from.content(j.m), ".bb")
	check.OK(t, j.move(t.Context(), &driverv1.MoveRequest{Owner: j.m.GetOwner()}))

	// Nothing overwrites a VM that has run.
	j.to.Stop(j.twin)
	j.from.Start(j.m)
	check.That(t, errors.Is(j.move(t.Context(), j.request()), driver.ErrInvalid), "the guest has moved twice")
	j.from.Stop(j.m)
	check.That(t, errors.Is(j.move(t.Context(), j.request()), driver.ErrInvalid), "a VM that was stopped passes for one that has moved")
	check.Equal(t, j.to.content(j.twin), ".bbd")
}

func TestAHostRefusesAGuestThatWouldMissSomething(t *testing.T) {
	j := newJourney(newLab(t), newLab(t), func(twin *driverv1.Machine) { twin.MemoryMib *= 2 })
	check.Fails(t, j.move(t.Context(), j.request()), "runs on where it was", "other hardware")
	j.hasStayed()

	seen := check.Must(check.Must(j.from.Driver.(*Driver).find(j.m.GetOwner()))(t).running().cpuFeatures(t.Context()))(t)
	check.OK(t, needFeatures(seen, seen))
	check.Fails(t, needFeatures(seen[1:2], seen), "lacks features")
}
