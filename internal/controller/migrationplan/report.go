package migrationplan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
)

// measuredRate is the median of all first rounds and rehearsals between the plan's Providers, its own or not.
func (p *pass) measuredRate(ctx context.Context, migrations []api.VMMigration) int64 {
	var rates []int64
	from, to := client.ObjectKey{Namespace: p.plan.Namespace, Name: p.plan.Spec.From}, refs.Key(&p.plan.Spec.To, p.plan.Namespace)
	for i := range migrations {
		m, source := &migrations[i], &api.VirtualMachine{}
		rate := cmp.Or(m.Status.Rehearsal, &api.MigrationRehearsal{}).TransferRate
		if rounds := m.Status.Rounds; len(rounds) > 0 && rounds[0].Number == 1 {
			rate = int64(float64(rounds[0].Bytes) / max(rounds[0].Duration.Duration, time.Millisecond).Seconds())
		}
		if rate == 0 || refs.Key(&m.Spec.Target.ProviderRef, m.Namespace) != to ||
			p.client.Get(ctx, client.ObjectKey{Namespace: m.Namespace, Name: m.Spec.Source.VMRef.Name}, source, client.UnsafeDisableDeepCopy) != nil {
			continue
		}
		if host, _ := refs.HostOf(source); host == from {
			rates = append(rates, rate)
		}
	}
	slices.Sort(rates)
	return append(rates, 0)[len(rates)/2]
}

// report completes the status, and returns nil once every VM has moved.
func (p *pass) report(err error) (outcome *status.NotReady) {
	next, count := &p.next, map[drover.PlanPhase]int{}
	if next.ObservedGeneration = p.plan.Generation; p.members != nil {
		next.VMs = nil
		for _, wave := range p.plan.Spec.Waves {
			for _, name := range wave.VMs {
				if m := p.members[name]; m != nil {
					next.VMs, p.members[name] = append(next.VMs, m.PlannedVMStatus), nil
					count[m.Phase]++
				}
			}
		}
	}
	progress := fmt.Sprintf("%d of %d VMs have moved", count[drover.PlanMoved], len(next.VMs))
	held := slices.IndexFunc(next.Waves, func(w drover.WaveStatus) bool { return w.Phase == drover.PlanFailed || w.Phase == drover.PlanBlocked })
	switch {
	case err != nil:
		outcome = status.Of(err)
		p.soon(briefly)
	case held >= 0:
		reason := map[bool]string{true: api.ReasonBlocked, false: api.ReasonFailed}[next.Waves[held].Phase == drover.PlanBlocked]
		outcome = status.Stalled(reason, "%s; the wave %s is held: %s", progress, next.Waves[held].Name, next.Waves[held].Message)
	case !slices.ContainsFunc(next.Waves, func(w drover.WaveStatus) bool { return w.Phase != drover.PlanMoved }):
	case p.plan.Spec.Paused:
		outcome = status.Waiting("%s, and it is paused", progress)
	case !p.plan.Spec.Started && count[drover.PlanPending] == len(next.VMs):
		outcome = &status.NotReady{Reason: api.ReasonPreflightPassed, Message: "nothing stands in its way; to begin, run: drover migrate start " + p.plan.Name}
	default:
		outcome = status.Waiting("%s, and %d wait for their cutover", progress, count[drover.PlanStaged])
	}
	if outcome != nil {
		outcome.After = status.Sooner(outcome.After, p.wake)
	}
	next.Message = status.Conditions{List: &next.Conditions, Generation: p.plan.Generation}.Summarize(outcome, progress)
	return outcome
}
