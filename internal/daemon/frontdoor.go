package daemon

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/internal/controller"
	"github.com/drover-vm/drover/internal/controller/shard"
	"github.com/drover-vm/drover/internal/driver/remote"
	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/internal/pki"
)

// frontDoor is a manager's one port. The API server's front proxy comes to it for the gateway, and other managers for
// that and for drivers. Any replica answers, and hands on what only the leader can.
type frontDoor struct {
	live    client.Client
	manager *controller.Manager
	member  *shard.Member
	keys    keys
	peers   *x509.CertPool

	proxyCA      *dynamiccertificates.ConfigMapCAController
	proxyHeaders *headerrequest.RequestHeaderAuthRequestController
	proxy        authenticator.Request

	gateway, drivers http.Handler
}

func newFrontDoor(cluster *rest.Config, live client.Client, manager *controller.Manager, member *shard.Member, keys keys) (*frontDoor, error) {
	const settings = "extension-apiserver-authentication"
	clientset, err := kubernetes.NewForConfig(cluster)
	if err != nil {
		return nil, err
	}
	drivers := remote.NewServer()
	remote.Share(drivers, manager.Lend)
	d := &frontDoor{live: live, manager: manager, member: member, keys: keys, peers: x509.NewCertPool(), drivers: drivers}
	d.peers.AppendCertsFromPEM(keys.files[pki.CAFile])
	d.gateway = gateway.Gateway{Manager: manager, Sandboxes: manager.Sandboxes, Reviews: clientset.AuthorizationV1().SubjectAccessReviews()}.Handler()
	if d.proxyCA, err = dynamiccertificates.NewDynamicCAFromConfigMapController("front-proxy", metav1.NamespaceSystem, settings, "requestheader-client-ca-file", clientset); err != nil {
		return nil, err
	}
	h := headerrequest.NewRequestHeaderAuthRequestController(settings, metav1.NamespaceSystem, clientset, "requestheader-username-headers",
		"requestheader-uid-headers", "requestheader-group-headers", "requestheader-extra-headers-prefix", "requestheader-allowed-names")
	type list = headerrequest.StringSliceProviderFunc
	d.proxyHeaders, d.proxy = h, headerrequest.NewDynamicVerifyOptionsSecure(d.proxyCA.VerifyOptions,
		list(h.AllowedClientNames), list(h.UsernameHeaders), list(h.UIDHeaders), list(h.GroupHeaders), list(h.ExtraHeaderPrefixes))
	return d, nil
}

func (d *frontDoor) ready() bool {
	_, known := d.proxyCA.VerifyOptions()
	return known && len(d.proxyHeaders.UsernameHeaders()) > 0
}

func (d *frontDoor) serve(ctx context.Context, listener net.Listener) error {
	go d.proxyCA.Run(ctx, 1)
	go d.proxyHeaders.Run(ctx, 1)
	go wait.UntilWithContext(ctx, d.announce, 10*time.Second)
	server := &http.Server{
		Handler: d, BaseContext: func(net.Listener) context.Context { return ctx }, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute,
		HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second, MaxConcurrentStreams: 1000}, ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		TLSConfig: &tls.Config{
			MinVersion: tls.VersionTLS13, ClientAuth: tls.RequireAnyClientCert,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return d.keys.certificate() },
		},
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// announce has the API server trust the managers. The chart cannot: it would need another authority at each rendering.
func (d *frontDoor) announce(ctx context.Context) {
	if !d.member.IsMain() {
		return
	}
	service := apiService()
	err := d.live.Get(ctx, client.ObjectKeyFromObject(service), service)
	bundle := base64.StdEncoding.EncodeToString(d.keys.files[pki.CAFile])
	if has, _, _ := unstructured.NestedString(service.Object, "spec", "caBundle"); err == nil && has != bundle {
		err = d.live.Patch(ctx, service, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"caBundle": %q}}`, bundle)))
	}
	if err != nil && ctx.Err() == nil {
		slog.Warn("Consoles and uploads need the chart's APIService", "err", err)
	}
}

func (d *frontDoor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, err := r.TLS.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: d.peers, DNSName: d.keys.host, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	switch isPeer := err == nil; {
	case isPeer && strings.HasPrefix(r.URL.Path, "/drover.driver."):
		d.drivers.ServeHTTP(w, r)
	case !isPeer && !d.identify(r):
		http.Error(w, "only the API server may call", http.StatusUnauthorized)
	case d.member.IsMain() && d.manager.Leads(), !strings.Contains(r.URL.Path, "/namespaces/") && r.URL.Path != gateway.LeasesPath(""):
		d.gateway.ServeHTTP(w, r)
	case isPeer:
		http.Error(w, "the leader is changing; try again", http.StatusServiceUnavailable)
	default:
		d.forward(w, r)
	}
}

// identify leaves the user that the front proxy names in the gateway's own headers, and nothing else there.
func (d *frontDoor) identify(r *http.Request) bool {
	found, known, err := d.proxy.AuthenticateRequest(r)
	if err != nil || !known {
		return false
	}
	for name := range r.Header {
		if strings.HasPrefix(name, "X-Remote-") {
			delete(r.Header, name)
		}
	}
	r.Header[gateway.UserHeader], r.Header[gateway.GroupHeader] = []string{found.User.GetName()}, found.User.GetGroups()
	for key, values := range found.User.GetExtra() {
		r.Header[gateway.ExtraHeaderPrefix+strings.ReplaceAll(url.QueryEscape(key), "+", "%20")] = values
	}
	return true
}

func (d *frontDoor) forward(w http.ResponseWriter, r *http.Request) {
	address, err := d.member.Leader(r.Context(), shard.Main)
	config, tlsErr := d.keys.tls()
	if err := errors.Join(err, tlsErr); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	// A WebSocket needs HTTP/1.1.
	config.NextProtos = nil
	(&httputil.ReverseProxy{
		Rewrite:   func(p *httputil.ProxyRequest) { p.SetURL(&url.URL{Scheme: "https", Host: address}) },
		Transport: &http.Transport{TLSClientConfig: config, TLSHandshakeTimeout: 10 * time.Second, DisableKeepAlives: true}, FlushInterval: -1,
	}).ServeHTTP(w, r)
}
