package rollout_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/rollout"
	"github.com/drover-vm/drover/test/check"
)

// vm is a member with the version that a write must name.
type vm struct {
	rollout.Member

	version int
}

// cluster is a set's members, and every state that they have been in, any of which a cache may show.
type cluster struct {
	*rapid.T

	rules   rollout.Rules
	vms     map[rollout.Slot]vm
	past    []map[rollout.Slot]vm
	cache   int
	version int
}

// A revision's first letter is its template, apart from size. One with "bad" in it never becomes ready.
var revisions = []string{"a", "a-larger", "a-bad", "b", "b-larger", "c-bad"}

func (c *cluster) put(m rollout.Member) {
	c.version++
	c.vms[m.Slot] = vm{m, c.version}
	c.past = append(c.past, maps.Clone(c.vms))
}

func sorted(vms map[rollout.Slot]vm) []vm {
	return slices.SortedFunc(maps.Values(vms), func(a, b vm) int { return cmp.Compare(a.String(), b.String()) })
}

func (c *cluster) plan(view map[rollout.Slot]vm) []rollout.Step {
	var members []rollout.Member
	for _, v := range sorted(view) {
		v.InPlace = v.Revision[0] == c.rules.Update[0]
		members = append(members, v.Member)
	}
	return rollout.Plan(c.rules, members)
}

func (c *cluster) count(is func(vm) bool) int {
	return len(slices.DeleteFunc(sorted(c.vms), func(v vm) bool { return !is(v) }))
}

// reconcile takes those of the planned steps that happen says, as a crash would have it, and holds each to the rules.
func (c *cluster) reconcile(happen func() bool) (planned int) {
	view := c.past[c.cache]
	steps := check.Must(rollout.Confirm(c.rules, c.plan(view), func() ([]rollout.Step, error) {
		view = maps.Clone(c.vms)
		return c.plan(view), nil
	}))(c)
	for _, step := range steps {
		// The API server refuses a name that is taken, and a version that is not the latest.
		if now := c.vms[step.Slot]; happen() && now.version == view[step.Slot].version {
			c.take(step, now.Member)
		}
	}
	return len(steps)
}

func (c *cluster) take(step rollout.Step, was rollout.Member) {
	r := c.rules
	switch step.Verb {
	case rollout.Create:
		c.put(rollout.Member{Slot: step.Slot, Revision: step.Revision})
		extras := c.count(func(v vm) bool { return v.Extra })
		check.That(c, r.Wants(step.Slot) || step.Extra && extras <= r.MaxSurge, "%v makes %d extra members", step, extras)
		old := c.count(func(v vm) bool { return r.Wants(v.Slot) && v.Revision[0] != step.Revision[0] })
		check.That(c, r.Strategy != api.VMSetUpdateStrategyRecreate || old == 0, "%v comes before %d old members are gone", step, old)
		return
	case rollout.Change:
		check.Equal(c, was.Revision[0], r.Update[0])
		c.put(rollout.Member{Slot: step.Slot, Revision: r.Update})
	default:
		c.put(rollout.Member{Slot: step.Slot, Revision: was.Revision, Going: true})
	}
	if r.Wants(step.Slot) {
		check.That(c, step.Verb != rollout.Remove && r.IsDue(was) && !was.Going, "%v befalls %+v", step, was)
	}
	if available := c.count(func(v vm) bool { return v.Available && (v.Extra || r.Wants(v.Slot)) }); r.Strategy == api.VMSetUpdateStrategyRecreate {
		return
	} else if was.Ready && r.Wants(step.Slot) || was.Available && step.Extra {
		check.That(c, available >= r.Replicas-r.MaxUnavailable, "%v leaves %d available", step, available)
	}
	if unproven := c.count(func(v vm) bool { return r.Wants(v.Slot) && (v.Going || v.Revision == r.Update && !v.Available) }); !was.Ready && r.Wants(step.Slot) {
		check.That(c, unproven <= max(r.MaxUnavailable, 1), "%v gives up a member that is down, with %d on their way", step, unproven)
	}
}

// advance does what comes next for a member by itself.
func (c *cluster) advance(v vm) bool {
	switch {
	case v.Going:
		delete(c.vms, v.Slot)
		c.past = append(c.past, maps.Clone(c.vms))
		return true
	case v.Available || strings.Contains(v.Revision, "bad"):
		return false
	}
	v.Ready, v.Available = true, v.Ready
	c.put(v.Member)
	return true
}

func (c *cluster) settle() {
	for round, busy := 0, true; busy; round++ {
		check.That(c, round < 200, "it never ends: %v", sorted(c.vms))
		c.cache = len(c.past) - 1
		busy = c.reconcile(func() bool { return true }) > 0
		for _, v := range sorted(c.vms) {
			busy = c.advance(v) || busy
		}
	}
}

func (c *cluster) drawRules() {
	r := &c.rules
	r.Start, r.Replicas, r.Ordered = rapid.IntRange(0, 2).Draw(c.T, "start"), rapid.IntRange(0, 7).Draw(c.T, "replicas"), rapid.Bool().Draw(c.T, "ordered")
	r.Strategy = rapid.SampledFrom([]api.VMSetUpdateStrategyType{"RollingUpdate", "RollingUpdate", "RollingUpdate", "Recreate", "OnDelete"}).Draw(c.T, "strategy")
	if r.MaxUnavailable, r.MaxSurge, r.Partition = 1, 0, 0; r.Strategy == api.VMSetUpdateStrategyRollingUpdate {
		r.MaxSurge, r.Partition = rapid.IntRange(0, 3).Draw(c.T, "surge"), max(rapid.IntRange(-6, 5).Draw(c.T, "partition"), 0)
		r.MaxUnavailable = rapid.IntRange(max(1-r.MaxSurge, 0), 3).Draw(c.T, "unavailable")
	}
}

func TestNoRolloutExceedsItsBudgets(t *testing.T) {
	check.Seeded(t, 7, "checks=1000", "steps=60")
	rapid.Check(t, func(t *rapid.T) {
		c := &cluster{T: t, rules: rollout.Rules{Current: "a", Update: "a"}, vms: map[rollout.Slot]vm{}, past: []map[rollout.Slot]vm{{}}}
		c.drawRules()
		c.settle()
		some := func() vm {
			if len(c.vms) == 0 {
				t.Skip()
			}
			return rapid.SampledFrom(sorted(c.vms)).Draw(t, "member")
		}
		t.Repeat(map[string]func(*rapid.T){
			"template":  func(*rapid.T) { c.rules.Update = rapid.SampledFrom(revisions).Draw(t, "revision") },
			"rules":     func(*rapid.T) { c.drawRules() },
			"reconcile": func(*rapid.T) { c.reconcile(func() bool { return true }) },
			"crash":     func(*rapid.T) { c.reconcile(func() bool { return rapid.Bool().Draw(t, "written") }) },
			"cache":     func(*rapid.T) { c.cache = rapid.IntRange(c.cache, len(c.past)-1).Draw(t, "seen") },
			"advance":   func(*rapid.T) { c.advance(some()) },
			"settle":    func(*rapid.T) { c.settle() },
			"fail": func(*rapid.T) {
				v := some()
				c.put(rollout.Member{Slot: v.Slot, Revision: v.Revision, Going: v.Going || rapid.Bool().Draw(t, "deleted")})
			},
		})

		// A good template then goes through, and nobody has to delete anything.
		c.rules.Update, c.rules.Partition = "b", 0
		if c.rules.Strategy == api.VMSetUpdateStrategyOnDelete {
			c.rules.Strategy = api.VMSetUpdateStrategyRollingUpdate
		}
		c.settle()
		good := c.count(func(v vm) bool { return c.rules.Wants(v.Slot) && v.Available && v.Revision == "b" })
		check.That(t, good == c.rules.Replicas && len(c.vms) == good, "%+v ends with %+v", c.rules, sorted(c.vms))
	})
}

func TestTheOrderOfSteps(t *testing.T) {
	ordered := rollout.Rules{Replicas: 3, Ordered: true, Strategy: "RollingUpdate", MaxUnavailable: 1, Current: "a", Update: "b"}
	for _, c := range []struct {
		change func(*rollout.Rules)
		// members has a word for each ordinal: - for none, or a revision, with ? if it is not ready.
		members, steps string
	}{
		{nil, "", "create 0 b"},
		{nil, "b b?", ""},
		{nil, "b - b", "create 1 b"},
		{func(r *rollout.Rules) { r.Ordered, r.Partition = false, 1 }, "", "create 0 a, create 1 b, create 2 b"},
		{nil, "b b b b b", "remove 4"},
		{nil, "b? b b b b", ""},
		{func(r *rollout.Rules) { r.Ordered = false }, "b? b b b b", "remove 4, remove 3"},
		{nil, "a a a", "replace 2"},
		{nil, "a a b?", ""},
		{nil, "a? a? a?", "replace 2"},
		{nil, "a? a a", "replace 0"},
		{func(r *rollout.Rules) { r.Partition = 2 }, "a a b", ""},
		{func(r *rollout.Rules) { r.MaxUnavailable, r.MaxSurge = 0, 5 }, "a a b", "create extra-0 b, create extra-1 b"},
		{func(r *rollout.Rules) { r.Strategy = "Recreate" }, "a - a", "replace 2, replace 0"},
		{func(r *rollout.Rules) { r.Strategy = "OnDelete" }, "a - a", "create 1 b"},
	} {
		rules := ordered
		if c.change != nil {
			c.change(&rules)
		}
		var (
			members []rollout.Member
			steps   []string
		)
		for i, word := range strings.Fields(c.members) {
			if word != "-" {
				members = append(members, rollout.Member{Slot: rollout.Slot{Number: i}, Revision: word[:1], Ready: len(word) == 1, Available: len(word) == 1})
			}
		}
		for _, step := range rollout.Plan(rules, members) {
			steps = append(steps, strings.TrimSpace(fmt.Sprint([]string{"create ", "change ", "replace ", "remove "}[step.Verb], step.Slot, " ", step.Revision)))
		}
		check.Equal(t, c.members+": "+strings.Join(steps, ", "), c.members+": "+c.steps)
	}
}
