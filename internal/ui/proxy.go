package ui

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"

	"k8s.io/client-go/rest"
)

const (
	secretParameter = "session"
	streams         = "/apis/subresources.drover.dev/"
)

// proxied is all that the page needs. A kubeconfig may reach much more, Secrets above all.
var proxied = []string{
	"/apis/infra.virtrigaud.io/", "/apis/drover.dev/", "GET /apis/extensions.agents.x-k8s.io/", "GET /api/v1/namespaces/{namespace}/events",
	"GET " + streams + "v1alpha1/namespaces/{namespace}/virtualmachines/{name}/attach", "GET " + streams + "v1alpha1/namespaces/{namespace}/virtualmachines/{name}/log",
	"GET " + streams + "v1alpha1/namespaces/{namespace}/virtualmachines/{name}/usage", "POST " + streams + "v1alpha1/namespaces/{namespace}/virtualmachines/{name}/ranking",
}

// passed are the headers that reach the API server. No page can name another user.
var passed = []string{"Accept", "Content-Type", "Connection", "Upgrade", "Sec-Websocket-Key", "Sec-Websocket-Version", "Sec-Websocket-Protocol"}

func newProxy(config *rest.Config) (http.Handler, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(config)
	proxy := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(server)
			query, header := r.Out.URL.Query(), http.Header{}
			query.Del(secretParameter)
			for _, name := range passed {
				if values := r.Out.Header.Values(name); values != nil {
					header[name] = values
				}
			}
			// A watch insists on an origin, and a stream on none but its own.
			if header.Get("Upgrade") != "" && !strings.HasPrefix(r.In.URL.Path, streams) {
				header.Set("Origin", server.String())
			}
			r.Out.URL.RawQuery, r.Out.Header = query.Encode(), header
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			refuse(w, http.StatusBadGateway, "Unreachable", "the API server cannot be reached: "+err.Error())
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The routes see an escaped dot or slash as part of a name, and a server on the way might not.
		if r.URL.RawPath != "" {
			refuse(w, http.StatusBadRequest, "BadRequest", "no name needs escaping")
			return
		}
		proxy.ServeHTTP(w, r)
	}), err
}
