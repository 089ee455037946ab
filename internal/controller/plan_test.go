package controller_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	"github.com/drover-vm/drover/internal/driver/memory"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// exodus is a plan from p to q.
type exodus struct {
	move
	plan client.Object
}

// plan has web and these other VMs run, and plans them all in one mode.
func (m move) plan(mode, spec string, others ...string) exodus {
	m.Helper()
	vms := []string{fmt.Sprintf("{name: web, id: %q, mode: %s}", m.status(m.web).ID, mode)}
	for _, name := range others {
		vm := m.running(name, "providerRef: {name: p}")
		m.real(vm, writing(name))
		vms = append(vms, fmt.Sprintf("{name: %s, id: %q, mode: %s}", name, m.status(vm).ID, mode))
	}
	plan := m.create(m.home, "MigrationPlan", "out", fmt.Sprintf("{from: p, to: {name: q}, vms: [%s], networks: [{from: (default), default: true}], %s}", strings.Join(vms, ", "), spec))
	m.Cleanup(func() { check.OK(m, client.IgnoreNotFound(m.api.Delete(m.ctx(), plan))) })
	return exodus{m, plan}
}

func (e exodus) ask(request string) { e.annotate(e.plan, drover.AnnotationRequest, request) }

// reaches waits until the waves are in these phases.
func (e exodus) reaches(phases ...drover.PlanPhase) drover.MigrationPlanStatus {
	e.Helper()
	return awaitStatus(e.world, e.plan, fmt.Sprint(phases), func(s drover.MigrationPlanStatus) bool {
		return s.ObservedGeneration == e.plan.GetGeneration() && e.plan.GetAnnotations()[drover.AnnotationRequest] == "" &&
			slices.EqualFunc(s.Waves, phases, func(w drover.WaveStatus, phase drover.PlanPhase) bool { return w.Phase == phase })
	})
}

// booted names the VMs that run, on either Provider.
func (e exodus) booted() (names []string) {
	for _, provider := range []string{"p", "q"} {
		for _, state := range e.vmsOn(provider) {
			e.hypervisor(provider).Tamper(e.home, state.GetOwner().GetName(), func(v *memory.VM) {
				if v.Booted != nil {
					names = append(names, state.GetOwner().GetName())
				}
			})
		}
	}
	return slices.Sorted(slices.Values(names))
}

func TestAPlanMovesNothingWhileItIsBlocked(t *testing.T) {
	e := newMove(t).plan("Cold", "started: true, waves: [{name: one, vms: [web, db]}, {name: two, vms: [db]}]", "db")
	got := e.reaches(drover.PlanBlocked, drover.PlanBlocked)
	f := got.Findings[0]
	check.Equal(t, []any{f.Severity, f.Cause, f.VMs, got.Waves[0].Name, got.Waves[0].Bytes}, []any{"Blocker", "Waves", []string{"db"}, "one", int64(5<<20 + 2)})
	check.Equal(t, got.VMs, []drover.PlannedVMStatus{{Name: "web", Phase: drover.PlanPending, Bytes: 5 << 20}, {Name: "db", Phase: drover.PlanBlocked, Bytes: 2, Message: "Waves"}})
	check.Contains(t, f.Message+got.Message+got.Waves[0].Message, "in two waves", "0 of 2 VMs have moved; the wave one is held", "db: Waves")

	web := fmt.Sprintf("{name: web, id: %q, mode: Cold", e.status(e.web).ID)
	for want, spec := range map[string]string{
		"is not mapped":               "networks: [], vms: [" + web + "}]",
		"no VMNetworkAttachment":      "networks: [{from: (default), networkRef: {name: none}}], vms: [" + web + "}]",
		"have changed since the plan": "vms: [" + web + ", fingerprint: other}]",
		"no longer on the Provider":   "vms: [{name: web, id: gone}]",
	} {
		e.patch(e.plan, "spec: {waves: [{name: one, vms: [web]}], "+spec+"}")
		check.Contains(t, fmt.Sprint(e.reaches(drover.PlanBlocked).Findings), want)
	}
	check.Equal(t, e.take(&e.calls, "Disk"), nil)

	e.patch(e.plan, "spec: {paused: true, adaptGuests: true, networks: [{from: (default), default: true}], vms: ["+web+"}]}")
	check.Contains(t, fmt.Sprint(e.reaches(drover.PlanPending)), "it is paused", "the guest is not adapted")
	e.unharmed()
	e.patch(e.plan, "spec: {paused: false}")
	e.reaches(drover.PlanMoved)
	e.await(e.plan, "Ready", "1 of 1 VMs have moved")
	check.That(t, e.there("web-q").Data == precious, "the target has other data than its source")
}

func TestARehearsalLeavesItsSourceRunningAndKeepsWhatItCopied(t *testing.T) {
	m := newMove(t)
	m.await(m.create(m.home, attachment, "stage", "network: {type: isolated, subnets: [192.0.2.0/24]}"), "Ready")
	m.await(m.create(m.home, attachment, "open", "network: {type: nat, subnets: [198.51.100.0/24]}"), "Ready")
	e := m.plan("Warm", "checks: {checkBoot: true}, rehearsalNetworkRef: {name: open}, limits: {bandwidth: 10Mi}, waves: [{name: one, vms: [web]}]")
	e.ask("test one")
	check.Contains(t, e.reaches(drover.PlanFailed).VMs[0].Message, "give the rehearsal an isolated one")
	e.ask("rollback one")
	e.reaches(drover.PlanRolledBack)

	var copied atomic.Pointer[memory.VM]
	e.inject(func(ctx context.Context, method string, call func(context.Context) error) error {
		if method == "Delete" {
			e.hypervisor("q").Tamper(e.home, "web-q-test", func(v *memory.VM) { copied.Store(new(*v)) })
		}
		return call(ctx)
	})
	e.patch(e.plan, "spec: {rehearsalNetworkRef: {name: stage}}")
	e.ask("test one")
	got, migration := e.reaches(drover.PlanStaged), e.appeared("VMMigration", "out-web")
	rehearsal := e.progress(migration).Rehearsal
	check.That(t, rehearsal.Passed && rehearsal.Request != "" && got.VMs[0].Message == rehearsal.Message, "the rehearsal is %+v", rehearsal)
	check.That(t, got.TransferRate > 0 && got.TransferRate < 20<<20 && got.Waves[0].Estimate != nil, "the status is %+v", got)
	check.That(t, copied.Load().Data == precious && copied.Load().Starts == 1, "the copy has other data, or never ran")
	check.Contains(t, copied.Load().Machine.GetNics()[0].String(), "192.0.2.")
	check.Equal(t, []any{e.booted(), e.real(e.web).Starts, len(e.vmsOn("q"))}, []any{[]string{"web"}, 1, 0})

	first := e.progress(migration).Rounds[0]
	e.real(e.web, writing("last"))
	e.patch(e.plan, "spec: {started: true}")
	check.Equal(t, e.reaches(drover.PlanMoved).VMs[0].Percentage, 100)
	check.Equal(t, []any{e.booted(), e.there("web-q").Data, e.progress(migration).Rounds[0]}, []any{[]string{"web-q"}, "last", first})
	e.tidy()
}

func TestAFailureHoldsItsWaveAndNothingElse(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer server.Close()
	m := newMove(t)
	host, port, _ := strings.Cut(server.Listener.Addr().String(), ":")
	waves := fmt.Sprintf(`waves: [{name: one, vms: [web, db], before: {exec: {command: [VERB]}}, after: {httpGet: {host: %s, port: %s}}},
{name: two, vms: [mail], cutover: {at: %q}}, {name: three, vms: [wiki], cutover: {manual: true}}]`, host, port, m.clock.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	e := m.plan("Cold", "started: true, "+strings.Replace(waves, "VERB", "fail", 1), "db", "mail", "wiki")
	check.Contains(t, e.reaches(drover.PlanFailed, drover.PlanStaged, drover.PlanStaged).Waves[0].Message, "the hook before it has failed")
	e.await(e.plan, "Failed", "2 of its VMs hold it")
	check.Equal(t, e.booted(), []string{"db", "mail", "web", "wiki"})
	e.skip(time.Hour, e.plan)
	e.reaches(drover.PlanFailed, drover.PlanMoved, drover.PlanStaged)
	check.Equal(t, e.booted(), []string{"db", "mail-q", "web", "wiki"})

	e.patch(e.plan, "spec: {"+strings.Replace(waves, "VERB", "drain", 1)+"}")
	e.ask("start one")
	e.reaches(drover.PlanMoved, drover.PlanMoved, drover.PlanStaged)
	check.Equal(t, []any{e.booted(), len(e.take(&e.commands, "drain")), requests.Load()}, []any{[]string{"db-q", "mail-q", "web-q", "wiki"}, 2, int32(2)})

	e.stop()
	e.ask("rollback one")
	e.start()
	e.reaches(drover.PlanRolledBack, drover.PlanMoved, drover.PlanStaged)
	e.ask("cutover three")
	e.reaches(drover.PlanRolledBack, drover.PlanMoved, drover.PlanMoved)
	check.Eventually(t, "the sources' start", func() (bool, any) {
		return slices.Equal(e.booted(), []string{"db", "mail-q", "web", "wiki-q"}), e.booted()
	})
	check.That(t, e.real(e.web).Data == precious, "the source has lost its data")
}

func TestAHookThatEndsInAHeldWaveIsNotRunAgain(t *testing.T) {
	var requests atomic.Int32
	held := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch requests.Add(1) {
		case 1:
			w.WriteHeader(http.StatusInternalServerError)
		case 2:
			select {
			case <-held:
			case <-r.Context().Done():
			}
		}
	}))
	t.Cleanup(server.Close)
	host, port, _ := strings.Cut(server.Listener.Addr().String(), ":")
	e := newMove(t).plan("Cold", fmt.Sprintf("started: true, waves: [{name: one, vms: [web, db], before: {httpGet: {host: %s, port: %s}}}]", host, port), "db")
	e.reaches(drover.PlanFailed)
	close(held)
	for _, name := range []string{"out-web", "out-db"} {
		migration := e.appeared("VMMigration", name)
		check.Eventually(t, "the note of its hook", func() (bool, any) {
			hooks := memo.PlannedOf(e.backUp(migration)).Hooks
			return len(hooks) == 1, hooks
		})
	}
	e.stop()
	e.ask("start one")
	e.start()
	e.reaches(drover.PlanMoved)
	check.Equal(t, requests.Load(), 3)
}

func TestAPlanKeepsItsLimitsFull(t *testing.T) {
	for _, limit := range []string{"total", "perHost", "perDatastore"} {
		t.Run(limit, func(t *testing.T) {
			m := newMove(t)
			e := m.plan("Warm", "limits: {"+limit+": 2}, waves: [{name: one, vms: [a, b, web], cutover: {manual: true}}]", "a", "b")
			for _, name := range []string{"a", "b", "web"} {
				m.hypervisor("p").Tamper(m.home, name, func(v *memory.VM) { v.MovedTo = &driverv1.Placement{Host: "a", Datastore: "shared"} })
			}
			gate := make(chan struct{})
			e.inject(func(ctx context.Context, method string, call func(context.Context) error) error {
				if method == "ReadDisk" {
					e.note(&e.commands, "read")
					select {
					case <-gate:
					case <-ctx.Done():
					}
				}
				return call(ctx)
			})
			e.patch(e.plan, "spec: {started: true}")
			reads := 0
			check.Eventually(t, "two copies", func() (bool, any) {
				reads += len(e.take(&e.commands, "read"))
				return reads >= 2, reads
			})
			vms := e.reaches(drover.PlanCopying).VMs
			check.Equal(t, []drover.PlanPhase{vms[0].Phase, vms[1].Phase, vms[2].Phase}, []drover.PlanPhase{drover.PlanCopying, drover.PlanCopying, drover.PlanPending})
			close(gate)
			e.reaches(drover.PlanStaged)
		})
	}
}
