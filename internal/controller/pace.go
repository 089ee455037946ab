package controller

import (
	"net/http"
	"regexp"
	"sync"

	"k8s.io/client-go/rest"
)

// writesAtOnce is how many of the manager's writes to one kind in one namespace the API server has at a time. To its own fairness all
// of them are one user's, so a burst would otherwise fill its queue ahead of every other namespace.
const writesAtOnce = 4

// lineInPath tells kinds apart because a read waits for the last write to its object, and all VMs read the home namespace's
// classes and Providers.
var lineInPath = regexp.MustCompile(`/namespaces/[^/]+/[^/]+`)

// pacer has writes wait their turn in the manager.
type pacer struct {
	mu    sync.Mutex
	lines map[string]*line
}

type line struct {
	places chan struct{}
	// users is guarded by pacer.mu.
	users int
}

func (p *pacer) join(name string) (_ *line, leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lines[name] == nil {
		p.lines[name] = &line{places: make(chan struct{}, writesAtOnce)}
	}
	l := p.lines[name]
	l.users++
	return l, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(p.lines, name)
		}
	}
}

// paced is one client's way to the API server.
type paced struct {
	*pacer
	next http.RoundTripper
}

func (p paced) RoundTrip(r *http.Request) (*http.Response, error) {
	name := lineInPath.FindString(r.URL.Path)
	if r.Method == http.MethodGet || name == "" {
		return p.next.RoundTrip(r)
	}
	l, leave := p.join(name)
	defer leave()
	select {
	case l.places <- struct{}{}:
		defer func() { <-l.places }()
		return p.next.RoundTrip(r)
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

// withPace returns a copy of a config whose clients share one pacer.
func withPace(cluster *rest.Config) *rest.Config {
	p, config := &pacer{lines: map[string]*line{}}, rest.CopyConfig(cluster)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return paced{p, next} })
	return config
}
