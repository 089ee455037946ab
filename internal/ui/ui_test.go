package ui

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"

	"k8s.io/client-go/rest"

	"github.com/drover-vm/drover/test/check"
)

func TestOnlyItsOwnPageGetsThrough(t *testing.T) {
	const address, vms = "127.0.0.1:8080", "/apis/infra.virtrigaud.io/v1beta1/virtualmachines"
	var arrived []http.Header
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { arrived = append(arrived, r.Header) }))
	defer server.Close()
	config := &rest.Config{Host: server.URL, BearerToken: "the user's"}
	check.Fails(t, check.Err(newConsole(fstest.MapFS{}, config, address, Site{}, nil)), "run make build")
	console := check.Must(newConsole(fstest.MapFS{"index.html": {Data: []byte("<p>NONCE")}}, config, address, Site{}, nil))(t)
	ask := func(method, url, secret string, header ...string) *httptest.ResponseRecorder {
		r, w := httptest.NewRequestWithContext(t.Context(), method, "http://"+url, nil), httptest.NewRecorder()
		r.Header.Set("Authorization", "Bearer "+secret)
		for i := 0; i < len(header); i += 2 {
			r.Header.Set(header[i], header[i+1])
		}
		console.ServeHTTP(w, r)
		return w
	}
	page := ask("GET", address+"/", "")
	check.Contains(t, page.Header().Get("Content-Security-Policy"), "default-src 'none'", "'nonce-"+strings.TrimPrefix(page.Body.String(), "<p>")+"'")

	var secret string
	_, token, _ := strings.Cut(console.Invite(), "#token=")
	check.Equal(t, ask("GET", address+vms, token).Code, http.StatusUnauthorized)
	check.OK(t, json.Unmarshal(ask("POST", address+"/session", token).Body.Bytes(), &secret))
	for name, c := range map[string]struct {
		got  *httptest.ResponseRecorder
		want int
	}{
		"a used link":      {ask("POST", address+"/session", token), http.StatusUnauthorized},
		"no secret":        {ask("GET", address+vms, ""), http.StatusUnauthorized},
		"one in the query": {ask("GET", address+vms+"?session="+secret, ""), http.StatusUnauthorized},
		"another name":     {ask("GET", "example.test:8080"+vms, secret), http.StatusForbidden},
		"another page":     {ask("GET", address+vms, secret, "Origin", "http://127.0.0.1:8081"), http.StatusForbidden},
		"Secrets":          {ask("GET", address+"/api/v1/secrets", secret), http.StatusNotFound},
		"a way round":      {ask("GET", address+"/apis/drover.dev/%2e%2e/%2e%2e/api/v1/secrets", secret), http.StatusBadRequest},
	} {
		check.That(t, c.got.Code == c.want, "%s gives %d", name, c.got.Code)
	}
	check.Equal(t, len(arrived), 0)
	check.Equal(t, ask("GET", address+vms, secret, "Origin", "http://"+address, "Impersonate-User", "admin").Code, http.StatusOK)
	check.Equal(t, []string{arrived[0].Get("Authorization"), arrived[0].Get("Impersonate-User")}, []string{"Bearer the user's", ""})
	server.Close()
	check.Contains(t, ask("GET", address+vms, secret).Body.String(), "the API server cannot be reached")
}
