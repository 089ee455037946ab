package vmmigration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/haul"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// Rounds have converged when one takes no longer than briefRound, or they have stopped shrinking.
	briefRound = 2 * time.Second
	// roundPause is between the rounds of a migration that waits for its cutover.
	roundPause = time.Minute
	// mostRounds is how many the status lists, and an automatic cutover waits for.
	mostRounds = 20
	// After peerTries, drivers that may not reach each other are relayed.
	peerTries = 3
)

func (p *pass) takesSnapshots() bool {
	return p.j.Mode == api.MigrationWarm || !p.j.Moves && p.j.Given == ""
}

func (p *pass) snapshotID(round int32) string {
	return driver.Derive(p.targetOwner(), fmt.Sprint("round/", round))
}

// finalSnapshot is what the target is a copy of; empty for the source as it has stopped.
func (p *pass) finalSnapshot() string {
	if p.j.Moves || p.j.Given != "" {
		return p.j.Given
	}
	return p.snapshotID(1)
}

// awaitsCutover says that only its user keeps the migration from going on.
func (p *pass) awaitsCutover() bool {
	cutover := p.options.Cutover
	return p.j.Step == memo.Rounds && (len(p.j.Done) > 0 || p.j.Mode == api.MigrationCold) && p.migration.Annotations[api.AnnotationCutover] != "true" &&
		(cutover.Manual || cutover.At != nil && cutover.At.After(p.Clock.Now()))
}

func converged(done []api.MigrationRound) bool {
	last := done[len(done)-1]
	return last.Duration.Duration <= briefRound || last.Number >= mostRounds || len(done) > 2 && last.Bytes*10 >= done[len(done)-2].Bytes*9
}

// hold is rounds for a cold migration, which has none. It only waits for its cutover.
func (p *pass) hold() error {
	if !p.awaitsCutover() {
		// The timeout starts with the cutover.
		p.j.Step, p.j.Began = memo.Stopping, p.Clock.Now()
		return nil
	} else if at := p.options.Cutover.At; at != nil {
		return after(at.Sub(p.Clock.Now()), "waiting for the cutover")
	}
	return status.Waiting("waiting for the cutover")
}

func (p *pass) rounds(ctx context.Context) error {
	if p.j.Rehearsal != nil || !p.j.InRound && p.awaitsCutover() && p.owesRehearsal() {
		return p.rehearse(ctx)
	} else if p.j.Mode == api.MigrationCold {
		return p.hold()
	}
	if p.awaitsCutover() {
		// The timeout starts anew with the cutover.
		p.j.Began = p.j.LastEnd.Add(roundPause)
	}
	if !p.j.InRound && len(p.j.Done) > 0 {
		// The next round needs only the last one's snapshot.
		if err := p.dropSnapshots(ctx, p.j.Round-1); err != nil {
			return err
		}
		switch age := p.Clock.Since(p.j.LastEnd); {
		case p.awaitsCutover() && age < roundPause:
			wait := roundPause - age
			if at := p.options.Cutover.At; at != nil {
				wait = min(wait, at.Sub(p.Clock.Now()))
			}
			return after(wait, "round %d is verified; waiting for the cutover", p.j.Round-1)
		case !p.awaitsCutover() && converged(p.j.Done) && (age < 5*briefRound || p.j.Hurried):
			p.j.Step = memo.Stopping
			return nil
		}
		p.j.Hurried = !p.awaitsCutover()
	}
	return p.round(ctx, p.snapshotID(p.j.Round))
}

func (p *pass) finalRound(ctx context.Context) error {
	err := p.round(ctx, p.finalSnapshot())
	if err == nil {
		p.j.Step = map[bool]memo.Step{true: memo.Adapting, false: memo.Creating}[p.j.Adapts]
	}
	return err
}

// dropSnapshots removes those of the rounds before one.
func (p *pass) dropSnapshots(ctx context.Context, before int32) error {
	for ; p.j.Kept < before && p.source != nil && p.takesSnapshots(); p.j.Kept++ {
		from, err := p.left(ctx)
		if err == nil {
			err = from.DropSnapshot(ctx, p.sourceOwner(), p.snapshotID(p.j.Kept))
		}
		if err != nil {
			return fmt.Errorf("its snapshot of the source is being removed: %w", err)
		}
	}
	return nil
}

// round returns nil once the landings hold what the source does at a snapshot, or as it has stopped.
func (p *pass) round(ctx context.Context, snapshot string) error {
	running, ended, err := p.work.Carry(p.key, p.snapshotID(p.j.Round), func() (*transfer.Round, error) { return p.planRound(ctx, snapshot) })
	if running == nil {
		return err
	}
	legs := running.Legs()
	p.j.Marks = nil
	for _, l := range legs {
		p.j.Marks = append(p.j.Marks, l.Mark)
	}
	switch p.reportRound(running, legs, err); {
	case err != nil:
		return judged(err)
	case !ended && p.j.Mode == api.MigrationWarm:
		return after(time.Second, "copying round %d", p.j.Round)
	case !ended:
		return after(time.Second, "copying the disks")
	}
	p.j.Done = append(p.j.Done[max(0, len(p.j.Done)+1-mostRounds):], api.MigrationRound{
		Number: p.j.Round, Bytes: haul.Tally(legs).Total, Duration: metav1.Duration{Duration: time.Since(running.Began).Round(time.Millisecond)},
	})
	p.j.Round, p.j.InRound, p.j.Starts, p.j.Marks, p.j.LastEnd = p.j.Round+1, false, 0, nil, p.Clock.Now()
	return nil
}

func (p *pass) planRound(ctx context.Context, snapshot string) (*transfer.Round, error) {
	from, to, err := p.sides(ctx)
	if err != nil {
		return nil, err
	}
	source := p.sourceOwner()
	if p.next.SnapshotID = snapshot; snapshot != "" && snapshot != p.j.Given {
		p.j.InRound, p.next.Phase = true, api.MigrationPhaseSnapshotting
		spec := &driverv1.SnapshotSpec{Id: snapshot, Object: memo.Name(memo.MigrationLoan, p.migration.Name), Description: "Drover removes it when the VMMigration has ended"}
		if spec.Name = spec.GetObject(); !p.j.Moves {
			spec.Quiesce = driverv1.Quiesce_QUIESCE_TRY
		}
		if err := from.Snapshot(ctx, source, spec); err != nil {
			return nil, judged(err)
		}
	}
	portrait, err := from.Disks.Survey(ctx, source, snapshot)
	if err != nil {
		return nil, judged(err)
	}
	arrival := memo.ArrivalOf(p.target)
	if !slices.Equal(memo.ArrivalFor(portrait).Disks, arrival.Disks) {
		return nil, judged(errors.New("the source's disks were added to, removed or grown while they were being copied"))
	}
	// What a break has left of a round is not trusted, nor is what the target's host may have lost in it.
	p.j.Starts++
	round := &transfer.Round{Name: p.snapshotID(p.j.Round), Verify: *p.options.VerifyChecksums, Whole: p.j.Starts > 1}
	if round.Route, err = p.route(ctx, from, to, portrait); err != nil {
		return nil, err
	} else if p.j.Round > 1 {
		round.Since = p.snapshotID(p.j.Round - 1)
	}
	for i, landing := range arrival.Landings(p.targetOwner()) {
		round.Add(&driverv1.DiskRef{Owner: source, Name: landing.GetName(), Snapshot: snapshot}, landing, slices.Concat(p.j.Marks, make([]transfer.Mark, i+1))[i])
	}
	p.reportSource(portrait, snapshot)
	p.j.Staged = p.j.Staged || round.Stage != nil
	return round, p.save(ctx)
}
