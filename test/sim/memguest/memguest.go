// Package memguest is a sandbox node's runtime without VMs, for tests with more sandboxes than a host could run.
package memguest

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/drover-vm/drover/internal/agent/wire"
	"github.com/drover-vm/drover/internal/sandbox/node"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Runtime outlasts the nodes that use it. A guest is ready at once, unless its first image is called unready; one called
// broken does not start.
type Runtime struct {
	mu      sync.Mutex
	guests  map[string]*Guest
	volumes map[string]bool
	starts  map[string]int
}

// New returns one that has no guest.
func New() *Runtime {
	return &Runtime{guests: map[string]*Guest{}, volumes: map[string]bool{}, starts: map[string]int{}}
}

// Guest implements node.Guest. Its Launch has the policy that it was last given.
type Guest struct {
	node.Launch

	r        *Runtime
	ended    chan struct{}
	finished chan string
}

// Start implements node.Runtime.
func (r *Runtime) Start(_ context.Context, l node.Launch) (node.Guest, wire.Status, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.starts[l.ID]++; l.Spec.Programs[0].Image == "broken" {
		return nil, wire.Status{}, errors.New("it is broken")
	}
	if r.guests[l.ID] = (&Guest{l, r, make(chan struct{}), make(chan string, 1)}); len(l.Spec.Claims) > 0 {
		r.volumes[l.ID] = true
	}
	return r.guests[l.ID], wire.Status{Version: 1, Ready: l.Spec.Programs[0].Image != "unready"}, nil
}

// Recover implements node.Runtime.
func (r *Runtime) Recover(_ context.Context, wanted map[string]node.Launch) (map[string]node.Guest, error) {
	found := map[string]node.Guest{}
	r.mu.Lock()
	guests := maps.Clone(r.guests)
	r.mu.Unlock()
	for id, g := range guests {
		if _, stays := wanted[id]; stays {
			found[id] = g
		} else {
			g.End()
		}
	}
	return found, nil
}

func (r *Runtime) guest(id string) *Guest {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.guests[id]
}

// Running has them by their names.
func (r *Runtime) Running() map[string]node.Launch {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := map[string]node.Launch{}
	for _, g := range r.guests {
		all[g.Name] = g.Launch
	}
	return all
}

// In returns the names of those that run in a namespace.
func (r *Runtime) In(namespace string) (names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, g := range r.guests {
		if g.Namespace == namespace {
			names = append(names, g.Name)
		}
	}
	return names
}

// Starts counts those of one sandbox.
func (r *Runtime) Starts(id string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.starts[id]
}

// Crash ends a VM.
func (r *Runtime) Crash(id string) { r.guest(id).End() }

// Finish ends a Pod.
func (r *Runtime) Finish(id string, failed bool) {
	r.guest(id).finished <- map[bool]string{true: "true", false: "false"}[failed]
}

// Repair implements node.Runtime.
func (*Runtime) Repair(context.Context) error { return nil }

// Volumes implements node.Runtime.
func (r *Runtime) Volumes() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.volumes))
}

// Discard implements node.Runtime.
func (r *Runtime) Discard(id string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.volumes, id)
	return nil
}

// Agent implements node.Guest.
func (g *Guest) Agent() wire.Agent { return wire.Agent{RoundTripper: g} }

// RoundTrip is the agent. Every port answers with the guest's name.
func (g *Guest) RoundTrip(r *http.Request) (*http.Response, error) {
	answer := `{"version": 1, "ready": true}`
	if r.URL.Path == wire.PathPort {
		asked, tell := io.Pipe()
		go func() {
			_, _ = r.Body.Read(make([]byte, 1<<16))
			_, _ = io.WriteString(tell, "HTTP/1.0 200 OK\r\n\r\n"+g.Name)
			_ = tell.Close()
		}()
		return &http.Response{StatusCode: http.StatusOK, Body: asked}, nil
	} else if known, _ := io.ReadAll(r.Body); strings.Contains(string(known), `"version":1`) {
		select {
		case <-r.Context().Done():
			return nil, r.Context().Err()
		case failed := <-g.finished:
			answer = `{"version": 2, "finished": true, "failed": ` + failed + `}`
		}
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(answer))}, nil
}

// Ended implements node.Guest.
func (g *Guest) Ended() <-chan struct{} { return g.ended }

// SetPolicy implements node.Guest.
func (g *Guest) SetPolicy(_ context.Context, policy *driverv1.NicPolicy) error {
	g.r.mu.Lock()
	defer g.r.mu.Unlock()
	g.Policy = policy
	return nil
}

// End implements node.Guest.
func (g *Guest) End() {
	g.r.mu.Lock()
	defer g.r.mu.Unlock()
	if g.r.guests[g.ID] == g {
		delete(g.r.guests, g.ID)
		close(g.ended)
	}
}

// Release implements node.Guest.
func (*Guest) Release() {}
