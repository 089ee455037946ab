// Package fetch reads images from HTTP servers and OCI registries, as streams that outlast a broken connection. It
// knows the driver package's errors, and nothing of disks.
package fetch

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/urlguard"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Client fetches for one image.
type Client struct {
	Guard urlguard.Guard
	Login *driverv1.ImageLogin
	// Retries is how many failures in a row are put up with. Any progress starts the count afresh.
	Retries int
	// Pause comes before the first retry, and doubles with each further one.
	Pause time.Duration
	// Silence is how long a server may send nothing before its connection counts as broken.
	Silence time.Duration
	// Verified says that the content is checked against a checksum, so the way that it takes need not be trusted.
	Verified bool
}

func (c Client) over(transport http.RoundTripper) *http.Client {
	return &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if !c.Verified && via[0].URL.Scheme == "https" && next.URL.Scheme != "https" {
			return fmt.Errorf("a redirect from https to %s is %w without a checksum", next.URL.Scheme, urlguard.ErrRefused)
		}
		// It would pass on the query of the last URL, which may be a signature.
		next.Header.Del("Referer")
		return c.Guard.CheckRedirect(next, via)
	}}
}

// loginTransport gives headers and the client certificate to one origin, wherever redirects lead.
type loginTransport struct {
	origin      *url.URL
	headers     map[string]string
	home, other http.RoundTripper
}

func (c Client) loginAt(origin *url.URL) (http.RoundTripper, error) {
	anonymous := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca := c.Login.GetCa(); len(ca) > 0 {
		pool, err := x509.SystemCertPool()
		if err != nil {
			return nil, err
		}
		if !pool.AppendCertsFromPEM(ca) {
			return nil, driver.Errorf(driver.ErrInvalid, "the Secret's ca.crt holds no PEM certificate")
		}
		anonymous.RootCAs = pool
	}
	known := anonymous.Clone()
	if len(c.Login.GetClientCertificate()) > 0 {
		pair, err := tls.X509KeyPair(c.Login.GetClientCertificate(), c.Login.GetClientKey())
		if err != nil {
			return nil, driver.Errorf(driver.ErrInvalid, "the client certificate cannot be used: %w", err)
		}
		known.Certificates = []tls.Certificate{pair}
	}
	return loginTransport{origin, c.Login.GetHeaders(), c.Guard.Transport(known), c.Guard.Transport(anonymous)}, nil
}

func (t loginTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != t.origin.Scheme || r.URL.Host != t.origin.Host {
		return t.other.RoundTrip(r)
	}
	r = r.Clone(r.Context())
	for name, value := range t.headers {
		r.Header.Set(name, value)
	}
	r.Host = r.Header.Get("Host")
	return t.home.RoundTrip(r)
}

// passing says whether another attempt may end otherwise.
func passing(err error) bool { return errors.Is(err, driver.ErrUnavailable) }

// classify gives a kind to the failure of a request.
func classify(err error) error {
	var untrusted *tls.CertificateVerificationError
	if err = urlguard.Cause(err); errors.Is(err, urlguard.ErrRefused) || errors.As(err, &untrusted) {
		return driver.Errorf(driver.ErrInvalid, "%w", err)
	}
	return driver.Errorf(driver.ErrUnavailable, "%w", err)
}

// refusal is the error for an HTTP status. It quotes nothing that the server wrote.
func refusal(code int) error {
	answer := fmt.Sprintf("the server answered %d %s", code, http.StatusText(code))
	switch {
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return driver.Errorf(driver.ErrInvalid, "%s; check the login", answer)
	case code == http.StatusRequestTimeout, code == http.StatusTooManyRequests, code >= 500:
		return driver.Errorf(driver.ErrUnavailable, "%s", answer)
	}
	return driver.Errorf(driver.ErrInvalid, "%s; check the address", answer)
}
