//go:build long

// Package soak_test has a user do things at random to real guests while things break, and checks that no data is lost
// and nothing piles up. The controllers and the QEMU driver run in its process, so that the race detector sees them.
package soak_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/qemu"
	"github.com/drover-vm/drover/internal/hostnet/netd"
	"github.com/drover-vm/drover/internal/stock"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

var (
	length = flag.Duration("soak.time", 20*time.Minute, "how long the user is at work")
	seed   = flag.Uint64("soak.seed", 1, "chooses the actions and the faults")
)

// Each of the rounds ends with no VM. The manager is replaced only in the first two, and the later ones are held against
// the second: a new manager would hide what the last had leaked, and one that stops leaves a goroutine of controller-runtime's.
const rounds, roundsWithRestarts = 5, 2

// One in faultOdds API writes and driver calls fails, half of them after it has been carried out.
const faultOdds = 25

func TestMain(m *testing.M) {
	netd.Intercept()
	m.Run()
}

// site is a manager with the Provider local, on an API server of its own.
type site struct {
	*testing.T

	cluster *rest.Config
	api     client.Client
	dir     string
	manager *controller.Manager
	stop    func()

	faults atomic.Int32
	mu     sync.Mutex
	luck   *rand.Rand
}

func (s *site) sometimes(ctx context.Context, _ string, call func(context.Context) error) error {
	s.mu.Lock()
	draw := s.luck.IntN(2 * faultOdds)
	s.mu.Unlock()
	if draw > 1 {
		return call(ctx)
	} else if s.faults.Add(1); draw == 1 {
		_ = call(ctx)
	}
	return driver.Errorf(driver.ErrUnavailable, "the connection broke")
}

// unreliable is the way to the API server.
func (s *site) unreliable(next http.RoundTripper) http.RoundTripper {
	return testenv.RoundTripper(func(r *http.Request) (*http.Response, error) {
		if r.Method == http.MethodGet {
			return next.RoundTrip(r)
		}
		return testenv.Through(s.sometimes, "", next, r)
	})
}

func (s *site) start() {
	config, open := rest.CopyConfig(s.cluster), qemu.Opener(qemu.Options{DataDir: s.dir, TinyCache: host.TinyCache(s), RestrictNetwork: true, Clock: clock.RealClock{}})
	config.Wrap(s.unreliable)
	ctx, cancel := context.WithCancel(context.Background())
	s.manager = check.Must(controller.New(ctx, config, controller.Options{Home: "default", Clock: clock.RealClock{}, Openers: map[api.ProviderType]driver.Opener{
		api.ProviderTypeQEMU: func(ctx context.Context, config driver.Config) (driver.Driver, error) {
			d, err := open(ctx, config)
			return driver.Decorate(d, s.sometimes), err
		},
	}}))(s)
	manager, ended := s.manager, make(chan error, 1)
	go func() { ended <- manager.Run(ctx) }()
	s.stop = func() { cancel(); check.OK(s, <-ended) }
}

// weight is what the process holds.
type weight struct{ goroutines, descriptors, heapKiB int }

func (s *site) weigh() weight {
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	return weight{runtime.NumGoroutine(), len(host.Entries(s, "/proc/self/fd")), int(memory.HeapAlloc >> 10)}
}

func TestSoak(t *testing.T) {
	check.Must(testenv.WithAPIServer(func(cluster *rest.Config) int {
		s := &site{T: t, cluster: cluster, api: testenv.Client(t, cluster), dir: host.Dir(t), luck: rand.New(rand.NewPCG(*seed, 1))}
		for _, obj := range check.Must(stock.Objects())(t) {
			obj.SetNamespace("default")
			check.OK(t, s.api.Create(t.Context(), obj))
		}
		s.start()
		defer func() { s.stop() }()
		u := &user{site: s, random: rand.New(rand.NewPCG(*seed, 2)), vms: map[string]*guest{}, done: map[string]int{}}
		var first weight
		for round := range rounds {
			for end := time.Now().Add(*length / rounds); time.Now().Before(end); {
				u.act(round < roundsWithRestarts)
			}
			u.leave()
			// Connections close, and the notes on recent Events expire, in their own time.
			var now weight
			check.Eventually(t, fmt.Sprintf("no more than %+v", first), func() (bool, any) {
				time.Sleep(5 * time.Second)
				var stacks strings.Builder
				check.OK(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
				now = s.weigh()
				return round < roundsWithRestarts || now.goroutines <= first.goroutines+5 && now.descriptors <= first.descriptors+4 && now.heapKiB <= first.heapKiB*5/4, fmt.Sprintf("%+v\n%s", now, &stacks)
			})
			if fmt.Printf("Soak, round %d: %+v\n", round+1, now); round < roundsWithRestarts {
				first = now
			}
		}
		fmt.Printf("Soak: %d failed writes and calls, during %v\n", s.faults.Load(), u.done)
		return 0
	}))(t)
}
