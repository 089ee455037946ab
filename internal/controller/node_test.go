package controller_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	"github.com/drover-vm/drover/internal/pki"
	"github.com/drover-vm/drover/internal/sandbox/dial"
	"github.com/drover-vm/drover/internal/sandbox/node"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/memguest"
	"github.com/drover-vm/drover/test/testenv"
)

// startNode has the manager reach a node of sandboxes through a proxy, in which each part's faults apply.
func startNode(ctx context.Context, w *world) *memguest.Runtime {
	guests, config, front := memguest.New(), testenv.NodeConfig(w, "node"), httptest.NewUnstartedServer(nil)
	issue := func(authority pki.Files, name string, use x509.ExtKeyUsage) pki.Identity {
		return check.Must(check.Must(authority.Issue(name, time.Now().Add(24*time.Hour), use))(w).Identity())(w)
	}
	managers, listen := check.Must(pki.NewAuthorityFiles())(w), func() net.Listener { return check.Must(net.Listen("tcp", "127.0.0.1:0"))(w) }
	manager, pool, back := issue(managers, "manager", x509.ExtKeyUsageClientAuth), x509.NewCertPool(), listen()
	pool.AppendCertsFromPEM(managers[pki.CAFile])
	server := &node.Server{
		API: check.Must(node.NewClient(cluster))(w), TLS: behind{back, front.Listener.Addr()}, Plain: listen(), Host: "127.0.0.1", Managers: func(context.Context) *x509.CertPool { return pool },
	}
	stop := testenv.ServeNode(w, server, config, guests)
	inventory, own := &ext.NodeInventory{}, pki.Files{}
	check.Eventually(w, "the inventory", func() (bool, any) { return w.api.Get(ctx, client.ObjectKey{Name: "node"}, inventory) == nil, nil })
	check.OK(w, json.Unmarshal(check.Must(os.ReadFile(filepath.Join(config.Dir, "authority")))(w), &own))

	w.certificate = func() (*tls.Certificate, error) { return &manager.TLS, nil }
	proxy, direct := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: back.Addr().String()}), dial.New(inventory, w.certificate, "").Transport()
	proxy.ErrorLog, proxy.FlushInterval = log.New(io.Discard, "", 0), -1
	proxy.Transport = testenv.RoundTripper(func(r *http.Request) (*http.Response, error) {
		if part := w.of(r.URL.Path); part != w {
			return testenv.Through(part.writeFault, r.Method+" node:"+strings.TrimLeft(strings.TrimPrefix(r.URL.Path, "/v1/namespaces/"+part.home), "/"), direct, r)
		}
		return direct.RoundTrip(r)
	})
	front.Config.Handler, front.Config.ErrorLog = proxy, proxy.ErrorLog
	front.TLS = &tls.Config{Certificates: []tls.Certificate{issue(own, dial.ServerName, x509.ExtKeyUsageServerAuth).TLS}}
	front.StartTLS()
	w.Cleanup(func() {
		stop()
		front.Close()
		w.remove(inventory)
	})
	w.stop()
	w.start()
	return guests
}

// behind is a listener that is reached at another address.
type behind struct {
	net.Listener
	front net.Addr
}

func (b behind) Addr() net.Addr { return b.front }
