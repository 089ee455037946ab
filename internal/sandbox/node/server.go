package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	"github.com/drover-vm/drover/internal/agent/wire"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/pki"
	"github.com/drover-vm/drover/internal/sandbox"
	"github.com/drover-vm/drover/internal/sandbox/dial"
)

// maxOrder has room for the Specs of many pools, with their ConfigMaps.
const maxOrder, maxTerm = 64 << 20, 1 << 10

// Server is a node's face to the manager, to clients and to the SDKs.
type Server struct {
	// API reads without a cache.
	API client.Client
	// TLS takes all callers, and Plain is for the router alone.
	TLS, Plain net.Listener
	// Host is where others reach both.
	Host   string
	Labels map[string]string
	// Managers returns the authority of the managers' certificates.
	Managers func(context.Context) *x509.CertPool

	node      *Node
	guard     guard
	authority pki.Files
	others    others
}

// NewClient returns one for Server.API.
func NewClient(cluster *rest.Config) (client.Client, error) {
	scheme, config := runtime.NewScheme(), rest.CopyConfig(cluster)
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), agents.AddToScheme(scheme), ext.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	config.QPS = -1
	return client.New(config, client.Options{Scheme: scheme})
}

// Find returns a sandbox that has been given out.
func (n *Node) Find(key types.NamespacedName) (sandbox.Grant, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	b, err := n.given(key)
	if err != nil {
		return sandbox.Grant{}, err
	}
	return n.grant(b), nil
}

// Serve publishes the node's inventory, and answers until ctx ends.
func (s *Server) Serve(ctx context.Context, n *Node) error {
	s.node, s.guard = n, newGuard(s.API)
	text, err := durable.Keep(n.path("authority"), func() ([]byte, error) {
		files, err := pki.NewAuthorityFiles()
		text, _ := json.Marshal(files)
		return text, err
	})
	if err := cmp.Or(err, json.Unmarshal(text, &s.authority)); err != nil {
		return err
	}
	own, err := s.authority.Issue(dial.ServerName, time.Now().AddDate(10, 0, 0), x509.ExtKeyUsageServerAuth)
	identity, identityErr := own.Identity()
	if err := cmp.Or(err, identityErr); err != nil {
		return err
	}
	parts, ctx := errgroup.WithContext(ctx)
	serve := func(handler http.Handler, run func(*http.Server) error) {
		server := &http.Server{
			Handler: handler, BaseContext: func(net.Listener) context.Context { return ctx }, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10,
			ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug), HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second, MaxConcurrentStreams: 1000},
			TLSConfig: &tls.Config{Certificates: []tls.Certificate{identity.TLS}, ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS13},
		}
		context.AfterFunc(ctx, func() { _ = server.Close() })
		parts.Go(func() error {
			if err := run(server); ctx.Err() == nil {
				return err
			}
			return nil
		})
	}
	serve(s.routes(), func(server *http.Server) error { return server.ServeTLS(s.TLS, "", "") })
	serve(answering(s.route), func(server *http.Server) error { return server.Serve(s.Plain) })
	parts.Go(func() error { s.publish(ctx); return nil })
	return parts.Wait()
}

type answering func(http.ResponseWriter, *http.Request) error

func (a answering) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := a(w, r); err != nil {
		refuse(w, err)
	}
}

func refuse(w http.ResponseWriter, err error) {
	refused := refusal{dial.CodeOf(err), err.Error()}
	errors.As(err, &refused)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(refused.code)
	_ = json.NewEncoder(w).Encode(dial.Problem{Detail: refused.message})
}

func (s *Server) isManager(r *http.Request) bool {
	if len(r.TLS.PeerCertificates) == 0 {
		return false
	}
	leaf := r.TLS.PeerCertificates[0]
	if _, known := s.guard.verdicts.Get(string(leaf.Raw)); known {
		return true
	}
	_, err := leaf.Verify(x509.VerifyOptions{Roots: cmp.Or(s.Managers(r.Context()), x509.NewCertPool()), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if err == nil {
		s.guard.verdicts.Add(string(leaf.Raw), nil, time.Minute)
	}
	return err == nil
}

func keyOf(r *http.Request) types.NamespacedName {
	return types.NamespacedName{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
}

// asking is a route with JSON both ways. An empty body is the zero value.
func asking[Q, A any](limit int64, do func(*http.Request, Q) (A, error)) answering {
	return func(w http.ResponseWriter, r *http.Request) error {
		var question Q
		if err := json.NewDecoder(io.LimitReader(r.Body, limit)).Decode(&question); err != nil && !errors.Is(err, io.EOF) {
			return driver.Errorf(driver.ErrInvalid, "the body is not JSON of at most %d bytes, as this route takes it", limit)
		}
		answer, err := do(r, question)
		if err == nil {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(answer)
		}
		return err
	}
}

func (s *Server) routes() http.Handler {
	type none = struct{}
	const namespace = "/v1/namespaces/{namespace}"
	const pool, lease, box = namespace + "/pools/{pool}", namespace + "/leases/{name}", namespace + "/sandboxes/{name}"
	mux, n := http.NewServeMux(), s.node
	// A route that needs no right is the manager's alone.
	route := func(pattern string, needed right, serve answering) {
		mux.Handle(pattern, answering(func(w http.ResponseWriter, r *http.Request) error {
			if !s.isManager(r) && needed == (right{}) {
				return refusal{http.StatusForbidden, "only Drover's manager may call this"}
			} else if !s.isManager(r) {
				if err := s.allow(r, needed, keyOf(r)); err != nil {
					return err
				}
			}
			return serve(w, r)
		}))
	}
	route("POST "+pool+"/leases", right{verb: "create", resource: "sandboxleases"}, asking(maxTerm, func(r *http.Request, term sandbox.Term) (sandbox.Grant, error) {
		return n.Take(r.PathValue("namespace"), r.PathValue("pool"), sandbox.Take{}, term)
	}))
	route("PUT "+lease, right{verb: "update", resource: "sandboxleases"}, asking(maxTerm, func(r *http.Request, term sandbox.Term) (sandbox.Grant, error) { return n.Renew(keyOf(r), term) }))
	route("DELETE "+lease, right{verb: "delete", resource: "sandboxleases", own: true}, asking(maxTerm, func(r *http.Request, _ none) (none, error) {
		return none{}, n.Delete(r.Context(), keyOf(r), "")
	}))
	route("POST "+box+"/forks", right{verb: "create", resource: "sandboxes", subresource: "fork"}, asking(maxTerm, func(r *http.Request, term sandbox.Term) (sandbox.Grant, error) {
		return n.Fork(r.Context(), keyOf(r), term)
	}))
	route("PUT "+namespace, right{}, asking(maxOrder, func(r *http.Request, wish sandbox.Wish) (none, error) {
		return none{}, n.Wish(r.PathValue("namespace"), wish)
	}))
	route("POST "+pool+"/claims", right{}, asking(maxOrder, func(r *http.Request, take sandbox.Take) (sandbox.Grant, error) {
		return n.Take(r.PathValue("namespace"), r.PathValue("pool"), take, sandbox.Term{})
	}))
	route("GET "+box, right{}, asking(maxTerm, func(r *http.Request, _ none) (sandbox.Grant, error) { return n.Find(keyOf(r)) }))
	route("PUT "+box, right{}, asking(maxOrder, func(r *http.Request, order sandbox.Order) (sandbox.State, error) { return n.Put(keyOf(r), order) }))
	route("DELETE "+box, right{}, asking(maxTerm, func(r *http.Request, id string) (none, error) { return none{}, n.Delete(r.Context(), keyOf(r), id) }))
	route("POST "+box+"/agent/{route...}", right{}, s.passToAgent)
	route("GET /v1/watch", right{}, func(w http.ResponseWriter, r *http.Request) error {
		_ = n.Watch(r.Context(), func(u sandbox.Update) error {
			return cmp.Or(json.NewEncoder(w).Encode(u), http.NewResponseController(w).Flush())
		})
		return nil
	})
	return answering(func(w http.ResponseWriter, r *http.Request) error {
		if r.Header.Get(headerID) != "" || r.URL.Path == healthPath {
			return s.route(w, r)
		}
		mux.ServeHTTP(w, r)
		return nil
	})
}

// maxRequests is how many one sandbox may have open.
const maxRequests = 64

// reach returns the agent of a sandbox that has a VM. The caller calls done.
func (n *Node) reach(key types.NamespacedName) (_ wire.Agent, done func(), _ error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	b, err := n.given(key)
	switch {
	case err != nil:
		return wire.Agent{}, nil, err
	case b.guest == nil || b.Phase == sandbox.Stopping:
		return wire.Agent{}, nil, driver.Errorf(driver.ErrBusy, "the sandbox %s does not run: %s", key.Name, cmp.Or(b.Message, string(b.Phase)))
	case b.requests.Load() >= maxRequests:
		return wire.Agent{}, nil, refusal{http.StatusTooManyRequests, "the sandbox has 64 requests open, which is the limit"}
	}
	b.requests.Add(1)
	return b.guest.Agent(), func() { b.requests.Add(-1) }, nil
}

func (s *Server) passToAgent(w http.ResponseWriter, r *http.Request) error {
	agent, done, err := s.node.reach(keyOf(r))
	if err != nil {
		// An Agent reads this as text.
		http.Error(w, err.Error(), dial.CodeOf(err))
		return nil
	}
	defer done()
	proxy(agent, func(out *httputil.ProxyRequest) {
		out.Out.URL.Scheme, out.Out.URL.Host, out.Out.URL.Path, out.Out.URL.RawPath = "http", "agent", "/"+r.PathValue("route"), ""
	}).ServeHTTP(w, r)
	return nil
}
