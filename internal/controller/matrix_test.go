package controller_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// The crash matrix runs each operation once undisturbed, to learn its steps: the manager's API writes, and its calls of
// drivers and nodes. It then runs it again for each step and each kind of fault, and every run must leave the same picture.

var (
	matrixSeed  = flag.Uint64("matrix.seed", 1, "chooses the cases")
	matrixCases = flag.Int("matrix.cases", 2, "for each operation; 0 is all")
	matrixOnly  = flag.String("matrix.only", "", "takes the operations whose names match")
)

// batchSize trials share one manager, each in a namespace of its own. They go in step, so that none sees another's set-up.
const batchSize = 48

// laggard is how long trials that are cut off wait for one that may be stuck.
const laggard = 10 * time.Second

type fault string

const (
	undisturbed fault = ""
	// refused fails a step without taking it, and unanswered takes it and loses the reply.
	refused    fault = "refused"
	unanswered fault = "unanswered"
	// crashed takes a step, and lets nothing more from that manager through. Another then starts.
	crashed fault = "crashed"
)

// step is the nth write or call of one sort.
type step struct {
	name string
	nth  int
}

// trial is one run of an operation.
type trial struct {
	op    *operation
	part  string
	fault fault
	at    step

	mu                 sync.Mutex
	armed, struck, cut bool
	steps              []step
	counts             map[string]int
	last               time.Time
	// pairs has the VM that each mark was first seen on, and the mark that each VM first had.
	pairs  map[string]string
	wrongs []string
}

// around is the trial's driver.Interceptor.
func (c *trial) around(ctx context.Context, name string, call func(context.Context) error) error {
	if verb, path, isWrite := strings.Cut(name, " "); isWrite {
		// Names may differ from run to run.
		parts := strings.Split(path, "/")
		name = verb + " " + strings.Join(slices.Delete(parts, 1, min(2, len(parts))), "/")
	}
	c.mu.Lock()
	cut, strikes := c.cut, false
	if c.last = time.Now(); c.armed && !cut {
		c.counts[name]++
		c.steps = append(c.steps, step{name, c.counts[name]})
		strikes = c.fault != undisturbed && c.steps[len(c.steps)-1] == c.at
		c.struck, c.cut = c.struck || strikes, strikes && c.fault == crashed
	}
	c.mu.Unlock()
	if !cut && (!strikes || c.fault != refused) {
		if err := call(ctx); !strikes {
			return err
		}
	}
	return driver.Errorf(driver.ErrUnavailable, "the connection broke")
}

// census notes every mark that has had two VMs, at once or one after the other, and every VM that has had two marks.
func (c *trial) census(w *world) {
	for _, provider := range []string{"p", "q"} {
		states, _ := w.hypervisor(provider).List(context.Background())
		c.mu.Lock()
		for _, state := range states {
			mark, place := state.GetOwner().GetName()+" "+state.GetOwner().GetId(), provider+"/"+state.GetId()
			if state.GetOwner().GetId() == theirs && state.GetPower() != driverv1.Power_POWER_ON {
				c.wrongs = append(c.wrongs, "another Drover's VM has been stopped")
			}
			for what, pair := range map[string][2]string{"VMs": {mark, place}, "marks": {place, mark}} {
				if first, seen := c.pairs[pair[0]]; !seen {
					c.pairs[pair[0]] = pair[1]
				} else if first != pair[1] {
					c.wrongs = append(c.wrongs, fmt.Sprintf("%s has had two %s: %s and %s", pair[0], what, first, pair[1]))
				}
			}
		}
		c.mu.Unlock()
	}
}

func (c *trial) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// settled says that a retry, or a count that is written late, would have come by now.
func (c *trial) settled() (is bool) {
	c.locked(func() {
		is = !c.cut && time.Since(c.last) > map[bool]time.Duration{true: time.Second, false: refs.RecountDelay + time.Second/2}[c.struck]
	})
	return is
}

type matrix struct {
	*world
	*camera
}

var partCount atomic.Int32

// part has what newWorld has, the Provider q, and a stranger's running VM.
func (m matrix) part(t *testing.T, c *trial) (w *world, stranger string) {
	name := c.part
	w = &world{T: t, api: patient{m.api, m.cache}, home: name, tenant: name, clock: m.clock, hypervisors: map[string]*memory.Driver{}, writeFault: c.around}
	w.fault = func(ctx context.Context, method string, call func(context.Context) error) error {
		defer c.census(w)
		return c.around(ctx, method, call)
	}
	m.parts.Store(name, w)
	t.Cleanup(func() { m.parts.Delete(name) })
	stranger = w.operator().Create("web." + name)
	w.operator().SetPower(stranger, true)
	check.OK(t, w.api.Create(w.ctx(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	for _, provider := range map[bool][]string{false: {"p"}, true: {"p", "q"}}[c.op.twoProviders] {
		w.create(name, "Provider", provider, fmt.Sprintf("{type: libvirt, endpoint: 'qemu+tcp://%s.%s.test/system', allowedNamespaces: {matchLabels: {serves: nobody}}}", provider, name))
	}
	w.create(name, "VMClass", "c", "{cpu: 1, memory: 1Gi}")
	w.create(name, "VMImage", "i", "source: {builtin: tiny}")
	for _, obj := range w.made {
		w.await(obj, "Ready")
	}
	return w, stranger
}

// try calls prepared and then converged, which wait for the rest of its batch.
func (m matrix) try(t *testing.T, c *trial, prepared, converged func()) {
	w, stranger := m.part(t, c)
	defer func() {
		c.locked(func() { c.armed, c.cut = false, false })
		m.clear(w)
	}()
	act, hardware := c.op.prepare(w), w.operator().Hardware(stranger)
	c.census(w)
	check.Eventually(t, "the end of the set-up", func() (bool, any) { return c.settled(), nil })
	prepared()
	c.locked(func() { c.armed, c.last = true, time.Now() })
	act()
	check.Eventually(t, "the picture\n"+c.op.leaves+"\n", func() (bool, any) {
		if c.locked(func() { check.That(t, c.wrongs == nil, "%q", c.wrongs) }); !c.settled() {
			return false, "steps without end"
		}
		picture := m.picture(w)
		return picture == c.op.leaves, "\n" + picture
	})
	c.locked(func() { c.armed = false })
	check.Equal(t, w.operator().Hardware(stranger), hardware)
	converged()
}

func (m matrix) runAll(trials []*trial) {
	atHome := slices.DeleteFunc(slices.Clone(trials), func(c *trial) bool { return !c.op.atHome })
	others := slices.DeleteFunc(slices.Clone(trials), func(c *trial) bool { return c.op.atHome })
	for len(atHome)+len(others) > 0 {
		one, more := min(len(atHome), 1), min(len(others), batchSize)
		m.run(slices.Concat(atHome[:one], others[:more]))
		atHome, others = atHome[one:], others[more:]
	}
}

// run restarts the manager once each trial has either been cut off or has converged.
func (m matrix) run(batch []*trial) {
	var all, preparing, converging sync.WaitGroup
	preparing.Add(len(batch))
	converging.Add(len(batch))
	over := make([]atomic.Bool, len(batch))
	for _, c := range batch {
		if c.part, c.counts, c.pairs = fmt.Sprint("part-", partCount.Add(1)), map[string]int{}, map[string]string{}; c.op.atHome {
			m.stop()
			m.home = c.part
			m.start()
		}
	}
	for i, c := range batch {
		prepared, converged := sync.OnceFunc(preparing.Done), sync.OnceFunc(func() { over[i].Store(true); converging.Done() })
		all.Go(func() {
			defer prepared()
			defer converged()
			name := c.op.name
			if c.fault != undisturbed {
				name = fmt.Sprint(name, "/", strings.ReplaceAll(c.at.name, "/", " "), " ", c.at.nth, " ", c.fault)
			}
			m.Run(name, func(t *testing.T) {
				m.try(t, c, func() { prepared(); preparing.Wait() }, func() { converged(); converging.Wait() })
			})
		})
	}
	for waiting := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		var cut, ended int
		for i, c := range batch {
			c.locked(func() {
				if over[i].Load() {
					ended++
				} else if c.cut {
					cut++
				}
			})
		}
		switch {
		case ended == len(batch):
			all.Wait()
			return
		case cut == 0:
			waiting = time.Now()
		case cut+ended == len(batch) || time.Since(waiting) > laggard:
			m.stop()
			for _, c := range batch {
				c.locked(func() { c.cut, c.last = false, time.Now() })
			}
			m.start()
			waiting = time.Now()
		}
	}
}

func TestEveryOperationOutlivesAFaultAtAnyStep(t *testing.T) {
	w := emptyWorld(t)
	m := matrix{w, newCamera(w)}
	var models, trials []*trial
	for _, op := range operations {
		if regexp.MustCompile(*matrixOnly).MatchString(op.name) {
			models = append(models, &trial{op: op})
		}
	}
	m.runAll(models)
	check.That(t, len(models) > 0 && !t.Failed(), "the operations have to work without faults first")

	random, steps := rand.New(rand.NewPCG(*matrixSeed, 0)), 0
	for _, model := range models {
		var cases []*trial
		t.Log(model.op.name, "has the steps", model.steps)
		slices.SortFunc(model.steps, func(a, b step) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		for _, f := range []fault{refused, unanswered, crashed} {
			for _, at := range model.steps {
				cases = append(cases, &trial{op: model.op, fault: f, at: at})
			}
		}
		if steps += len(model.steps); *matrixCases > 0 {
			random.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
			cases = cases[:min(len(cases), *matrixCases)]
		}
		trials = append(trials, cases...)
	}
	m.runAll(trials)
	struck := len(slices.DeleteFunc(slices.Clone(trials), func(c *trial) bool { return !c.struck }))
	fmt.Printf("Crash matrix: %d cases ran, of %d operations with %d steps; in %d more runs the step did not come again\n", struck, len(models), steps, len(trials)-struck)
	check.That(t, 2*struck > len(trials), "most faults did not strike")
}

const theirs = "theirs"

// plant makes a VM that another Drover has marked with one of w's names.
func (w *world) plant(name, data string) {
	owner := &driverv1.Owner{Id: theirs, Namespace: w.home, Name: name}
	m := &driverv1.Machine{Owner: owner, Cpus: 1, MemoryMib: 1024, Disks: []*driverv1.Volume{{Id: "boot", ImageName: "i"}}}
	check.Must(w.hypervisor("p").Apply(w.ctx(), m, driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START))(w)
	w.hypervisor("p").Tamper(w.home, name, writing(data))
}
