// Command manager is Drover's controllers with a hypervisor in memory for each Provider, so that a benchmark can weigh
// them in a process of their own. On its address, /restart starts them anew, /fingerprint tells whether any VM has
// changed, and /debug/pprof has profiles.
package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"net/http"
	_ "net/http/pprof"
	"os"
	"sync"

	"google.golang.org/protobuf/proto"
	"k8s.io/utils/clock"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/testenv"
)

type hypervisors struct {
	mu  sync.Mutex
	all map[string]*memory.Driver
}

func (h *hypervisors) open(_ context.Context, config driver.Config) (driver.Driver, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.all[config.Name] == nil {
		h.all[config.Name] = &memory.Driver{}
	}
	return seeded{h.all[config.Name]}, nil
}

// seeded keeps only a digest of a guest's documents. A real hypervisor has them on its disk, and not in the manager's memory.
type seeded struct{ *memory.Driver }

func (s seeded) Apply(ctx context.Context, m *driverv1.Machine, ifAbsent driverv1.IfAbsent) (*driverv1.State, error) {
	wire, _ := proto.MarshalOptions{Deterministic: true}.Marshal(&driverv1.Machine{CloudInit: m.GetCloudInit(), Ignition: m.GetIgnition()})
	sum, kept := sha256.Sum256(wire), proto.CloneOf(m)
	kept.CloudInit, kept.Ignition = nil, sum[:]
	return s.Driver.Apply(ctx, kept, ifAbsent)
}

func (h *hypervisors) fingerprint(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, d := range h.all {
		states, _ := d.List(r.Context())
		for _, state := range states {
			d.Tamper(state.GetOwner().GetNamespace(), state.GetOwner().GetName(), func(v *memory.VM) {
				wire, _ := proto.MarshalOptions{Deterministic: true}.Marshal(v.Machine)
				fmt.Fprintf(w, "%s/%s/%x\n", state.GetId(), state.GetBootId(), sha256.Sum256(wire))
			})
		}
	}
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: manager KUBECONFIG ADDRESS")
	}
	cluster, err := testenv.Config(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	h, restarts := &hypervisors{all: map[string]*memory.Driver{}}, make(chan struct{})
	http.HandleFunc("/fingerprint", h.fingerprint)
	http.HandleFunc("/restart", func(http.ResponseWriter, *http.Request) { restarts <- struct{}{} })
	go func() { log.Fatal(http.ListenAndServe(os.Args[2], nil)) }()
	for {
		ctx, stop := context.WithCancel(context.Background())
		go func() { <-restarts; stop() }()
		manager, err := controller.New(ctx, cluster, controller.Options{
			Home: "default", Clock: clock.RealClock{}, Openers: map[api.ProviderType]driver.Opener{api.ProviderTypeLibvirt: h.open},
		})
		if err == nil {
			err = manager.Run(ctx)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
