// Package ui serves the web console on loopback, and passes its requests on to the API server as the user who runs it.
//
// A page proves itself with a secret in a header, and not with a cookie, which a browser would also give to any other
// port on loopback.
package ui

import (
	"bytes"
	"context"
	"crypto/rand"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
)

//go:embed all:dist
var built embed.FS

const (
	invitationTime = 10 * time.Minute
	maxBodyBytes   = 4 << 20
	policy         = "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-%s'; img-src 'self' data: blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

// Site tells the page where it is.
type Site struct {
	Server    string `json:"server"`
	Namespace string `json:"namespace"`
	Home      string `json:"home"`
	// Confined keeps it to Namespace, though its user may see others.
	Confined bool `json:"confined"`
}

// PlanRequest asks for a MigrationPlan of some of a Provider's VMs, or of all. Nothing is stored.
type PlanRequest struct {
	Namespace string   `json:"namespace"`
	From      string   `json:"from"`
	To        string   `json:"to"`
	VMs       []string `json:"vms"`
}

// Planner answers a PlanRequest.
type Planner func(context.Context, PlanRequest) (*drover.MigrationPlan, error)

// Console is the server.
type Console struct {
	address string
	routes  *http.ServeMux
	// invitations has when each token ends, and sessions the secrets that they were traded for.
	invitations, sessions sync.Map
}

// New returns one for the address that it will listen on.
func New(config *rest.Config, address string, site Site, plan Planner) (*Console, error) {
	files, _ := fs.Sub(built, "dist")
	return newConsole(files, config, address, site, plan)
}

func newConsole(files fs.FS, config *rest.Config, address string, site Site, plan Planner) (*Console, error) {
	page, err := fs.ReadFile(files, "index.html")
	if err != nil {
		return nil, errors.New("this binary was built without the web console; install Node.js with npm and run make build, or take a released one")
	}
	proxy, err := newProxy(config)
	if err != nil {
		return nil, err
	}
	c := &Console{address: address, routes: http.NewServeMux()}
	c.routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		// The terminal makes style sheets as it runs.
		nonce := rand.Text()
		w.Header().Set("Content-Security-Policy", fmt.Sprintf(policy, nonce))
		_, _ = w.Write(bytes.ReplaceAll(page, []byte("NONCE"), []byte(nonce)))
	})
	c.routes.Handle("GET /assets/", http.FileServerFS(files))
	c.routes.HandleFunc("POST /session", c.admit)
	c.routes.Handle("GET /site", c.guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, site) })))
	c.routes.Handle("POST /plan", c.guard(plan))
	for _, pattern := range proxied {
		c.routes.Handle(pattern, c.guard(proxy))
	}
	return c, nil
}

// Invite returns a link that lets one browser in. Its token is in the fragment, which no request carries.
func (c *Console) Invite() string {
	token := rand.Text()
	c.invitations.Store(token, time.Now().Add(invitationTime))
	return "http://" + c.address + "/#token=" + token
}

// Serve returns when ctx ends.
func (c *Console) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: c, ReadHeaderTimeout: 10 * time.Second, BaseContext: func(net.Listener) context.Context { return ctx }}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return errors.Join(server.Serve(listener), ctx.Err())
}

// ServeHTTP refuses a name that merely resolves to loopback, and any page but its own.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": "default-src 'none'; sandbox", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer", "Cache-Control": "no-store",
		"Cross-Origin-Resource-Policy": "same-origin", "Cross-Origin-Opener-Policy": "same-origin",
	} {
		w.Header().Set(name, value)
	}
	_, port, _ := net.SplitHostPort(c.address)
	if origin := r.Header.Get("Origin"); r.Host != c.address && r.Host != "localhost:"+port || origin != "" && origin != "http://"+r.Host {
		refuse(w, http.StatusForbidden, "Forbidden", "the console answers only its own page, at http://"+c.address)
		return
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	c.routes.ServeHTTP(w, r)
}

func secretOf(r *http.Request) string {
	// A browser can put no header on a WebSocket.
	if r.Header.Get("Upgrade") != "" {
		return r.URL.Query().Get(secretParameter)
	}
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

func (c *Console) admit(w http.ResponseWriter, r *http.Request) {
	if ends, known := c.invitations.LoadAndDelete(secretOf(r)); !known || time.Now().After(ends.(time.Time)) {
		refuse(w, http.StatusUnauthorized, noSession, "this link has been used, or is too old")
		return
	}
	secret := rand.Text()
	c.sessions.Store(secret, true)
	reply(w, http.StatusOK, secret)
}

// noSession is the reason that tells the console's own refusal from the API server's.
const noSession = "NoSession"

func (c *Console) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, known := c.sessions.Load(secretOf(r)); known {
			next.ServeHTTP(w, r)
		} else {
			refuse(w, http.StatusUnauthorized, noSession, "this browser has not been let in")
		}
	})
}

func (plan Planner) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request PlanRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		refuse(w, http.StatusBadRequest, "BadRequest", err.Error())
	} else if answer, err := plan(r.Context(), request); err != nil {
		refuse(w, http.StatusBadRequest, "BadRequest", err.Error())
	} else {
		reply(w, http.StatusOK, answer)
	}
}

func reply(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body)
}

// refuse answers as the API server would.
func refuse(w http.ResponseWriter, code int, reason, message string) {
	reply(w, code, map[string]any{"kind": "Status", "code": code, "reason": reason, "message": message})
}
