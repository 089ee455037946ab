package vmset

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/rollout"
)

const (
	// maxListed is the API's limit on each list.
	maxListed = 1000
	// maxNote keeps a status of that many members well below what the API server stores.
	maxNote = 200
)

// report works out the status after a pass, and what the set waits for if trouble is nil.
func (p *pass) report(trouble *status.NotReady) (api.VMSetStatus, *status.NotReady) {
	next := api.VMSetStatus{
		ObservedGeneration: p.set.Generation, Conditions: slices.Clone(p.set.Status.Conditions), Selector: metav1.FormatLabelSelector(&p.set.Spec.Selector),
		CurrentRevision: p.rules.Current, UpdateRevision: p.rules.Update, CollisionCount: p.collisions,
	}
	wait := p.awaited()
	if wait == nil && !slices.ContainsFunc(p.members, func(m member) bool { return m.Revision != p.rules.Update }) {
		next.CurrentRevision = p.rules.Update
	}
	last := map[string]api.VMSetVMStatus{}
	for _, entry := range p.set.Status.VMStatus {
		last[entry.Name] = entry
	}
	p.reportMembers(&next, last)
	next.UpdateStatus = p.reportUpdate(wait, last)
	outcome := cmp.Or(trouble, wait)
	for _, m := range p.members {
		if left := p.untilAvailable(m); m.Ready && !m.Available && outcome != nil {
			outcome.After = status.Sooner(outcome.After, max(left, 1))
		}
	}
	conditions := status.Conditions{List: &next.Conditions, Generation: p.set.Generation}
	conditions.Flag(api.ConditionHintsIgnored, len(p.hints) > 0, api.ReasonUnsupported, p.hints.Error())
	conditions.Observed("VMSet", p.set, "")
	before := cmp.Or(meta.FindStatusCondition(p.set.Status.Conditions, api.ConditionReady), &metav1.Condition{})
	message := conditions.Summarize(outcome, fmt.Sprintf("%d of %d members are available, and %d updated", next.AvailableReplicas, p.rules.Replicas, next.UpdatedReplicas))
	if outcome != nil && outcome.Reason != api.ReasonWaiting && outcome.Reason != before.Reason {
		p.events.Eventf(p.set, nil, corev1.EventTypeWarning, outcome.Reason, outcome.Reason, "%s", message)
	}
	return next, outcome
}

// awaited is nil if the members are as the spec says. Otherwise it tells of the one that matters most.
func (p *pass) awaited() *status.NotReady {
	var available, due int
	var faulty, unready, leaving *member
	for i := range p.members {
		m := &p.members[i]
		switch wanted := p.rules.Wants(m.Slot); {
		case m.Fault != "" && (wanted || m.Extra):
			faulty = cmp.Or(faulty, m)
		case !m.Available && (wanted || m.Extra):
			unready = cmp.Or(unready, m)
		case !wanted:
			leaving = m
		default:
			available++
		}
		if p.rules.IsDue(m.Member) {
			due++
		}
	}
	wait := status.Waiting("%d of %d members are available", available, p.rules.Replicas)
	if due > 0 {
		wait.Message += fmt.Sprintf(", and %d are to be updated", due)
	}
	switch {
	case faulty != nil:
		wait.Reason, wait.Message = api.ReasonFailed, fmt.Sprintf("%s; %s: %s", wait.Message, faulty.vm.Name, faulty.Message)
	case unready != nil:
		wait.Message += fmt.Sprintf("; %s: %s", unready.vm.Name, cmp.Or(unready.Message, "it has to stay ready for minReadySeconds"))
	case leaving != nil && due == 0:
		wait.Message += fmt.Sprintf("; %s is to be deleted", leaving.vm.Name)
	case available == p.rules.Replicas && due == 0:
		return nil
	}
	return wait
}

func (p *pass) reportMembers(next *api.VMSetStatus, last map[string]api.VMSetVMStatus) {
	count := func(n *int32, holds bool) {
		if holds {
			*n++
		}
	}
	for _, m := range p.members {
		next.Replicas++
		count(&next.ReadyReplicas, m.Ready)
		count(&next.AvailableReplicas, m.Available)
		count(&next.UpdatedReplicas, !m.Going && m.Revision == next.UpdateRevision)
		count(&next.CurrentReplicas, !m.Going && m.Revision == next.CurrentRevision)
		was := last[m.vm.Name]
		entry := api.VMSetVMStatus{
			Name: m.vm.Name, Phase: m.vm.Status.Phase, Ready: m.Ready, Revision: m.Revision, Message: fmt.Sprintf("%.*s", maxNote, m.Message),
			CreationTime: &m.vm.CreationTimestamp, LastUpdateTime: was.LastUpdateTime,
		}
		if was.CreationTime.Equal(entry.CreationTime) {
			was.CreationTime = entry.CreationTime
		}
		if entry != was {
			entry.LastUpdateTime = status.Time(p.clock.Now())
		}
		next.VMStatus = append(next.VMStatus, entry)
	}
	next.VMStatus = next.VMStatus[:min(len(next.VMStatus), maxListed)]
}

func (p *pass) reportUpdate(wait *status.NotReady, were map[string]api.VMSetVMStatus) *api.VMSetUpdateStatus {
	if p.rules.Update == "" {
		return nil
	}
	last := cmp.Or(p.set.Status.UpdateStatus, &api.VMSetUpdateStatus{})
	next := &api.VMSetUpdateStatus{StartTime: status.Time(p.clock.Now())}
	if p.set.Status.UpdateRevision == p.rules.Update && last.StartTime != nil {
		next.StartTime, next.CompletionTime = last.StartTime, last.CompletionTime
	}
	failing := false
	for _, m := range p.members {
		switch {
		case !p.rules.Wants(m.Slot):
		case m.Revision == p.rules.Update && (m.Available || next.CompletionTime != nil):
			next.UpdatedVMs = append(next.UpdatedVMs, m.vm.Name)
		default:
			next.PendingVMs = append(next.PendingVMs, m.vm.Name)
		}
		if entry := p.failure(m, were[m.vm.Name], last.FailedVMs, next.StartTime); entry != nil && next.CompletionTime == nil && len(next.FailedVMs) < maxListed {
			next.FailedVMs, failing = append(next.FailedVMs, *entry), failing || m.Fault != "" && m.Revision == p.rules.Update
		}
	}
	if next.CompletionTime == nil {
		next.FailedVMs = append(p.beingReplaced(last.FailedVMs, were), next.FailedVMs...)
		next.FailedVMs = next.FailedVMs[:min(len(next.FailedVMs), maxListed)]
	}
	switch {
	case next.CompletionTime != nil || wait == nil && len(next.PendingVMs) == 0:
		next.Phase, next.Message = api.VMSetUpdatePhaseCompleted, "every member has been given the template"
		next.CompletionTime = cmp.Or(next.CompletionTime, status.Time(p.clock.Now()))
	case failing:
		next.Phase, next.Message = api.VMSetUpdatePhaseFailed, "the rollout goes no further until the member recovers or the template is corrected: "+wait.Message
	case wait != nil:
		next.Phase, next.Message = api.VMSetUpdatePhaseInProgress, wait.Message
	case p.rules.Strategy == api.VMSetUpdateStrategyOnDelete:
		next.Phase, next.Message = api.VMSetUpdatePhasePending, fmt.Sprintf("%d members get the template when they are deleted", len(next.PendingVMs))
	default:
		next.Phase, next.Message = api.VMSetUpdatePhasePaused, fmt.Sprintf("%d members below the partition keep their template", len(next.PendingVMs))
	}
	return next
}

// beingReplaced returns the entries of ordinals whose next VM is not there yet, so that their counts go on.
func (p *pass) beingReplaced(last []api.VMSetFailedVM, were map[string]api.VMSetVMStatus) (entries []api.VMSetFailedVM) {
	for _, entry := range last {
		slot, named := rollout.SlotOf(p.set.Name, entry.Name)
		if !named || !p.rules.Wants(slot) || slices.ContainsFunc(p.members, func(m member) bool { return m.Slot == slot }) {
			continue
		}
		if _, justGone := were[entry.Name]; justGone {
			entry.RetryCount, entry.LastAttempt = entry.RetryCount+1, status.Time(p.clock.Now())
		}
		entries = append(entries, entry)
	}
	return entries
}

// failure returns a member's entry from its first fault at the update revision until it is ready. was is what the last
// status said of the member, and start is when the rollout began.
func (p *pass) failure(m member, was api.VMSetVMStatus, last []api.VMSetFailedVM, start *metav1.Time) *api.VMSetFailedVM {
	var entry *api.VMSetFailedVM
	attempt := &m.vm.CreationTimestamp
	if m.vm.Annotations[memo.Updating] != "" {
		attempt = start
	}
	if i := slices.IndexFunc(last, func(f api.VMSetFailedVM) bool { return f.Name == m.vm.Name }); i >= 0 && !m.Ready {
		if entry = last[i].DeepCopy(); was.Name != "" && (was.Revision != m.Revision || !was.CreationTime.Equal(&m.vm.CreationTimestamp)) {
			entry.RetryCount, entry.LastAttempt = entry.RetryCount+1, attempt
		}
	}
	if m.Fault != "" && m.Revision == p.rules.Update {
		entry = cmp.Or(entry, &api.VMSetFailedVM{Name: m.vm.Name, LastAttempt: attempt})
		entry.Reason, entry.Message = m.Fault, fmt.Sprintf("%.*s", maxNote, m.Message)
	}
	return entry
}
