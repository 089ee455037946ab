// Package urlguard keeps the URLs that users give away from addresses that trust whoever can reach them. It imports
// nothing else of Drover's.
package urlguard

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
	"time"
)

const (
	maxRedirects = 10
	connectTime  = 30 * time.Second
)

// ErrRefused marks a request that the guard has stopped.
var ErrRefused = errors.New("not allowed")

// MetadataServices are those of the clouds that keep theirs outside the link-local ranges: AWS, Google and Alibaba.
var MetadataServices = []netip.Addr{
	netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("fd20:ce::254"), netip.MustParseAddr("100.100.100.200"),
}

// nat64 is where a gateway maps all of IPv4.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// Guard is a policy.
type Guard struct {
	// Loopback lets requests reach this host's loopback.
	Loopback bool
}

// Check returns why no request may go to addr, or nil.
func (g Guard) Check(addr netip.Addr) error {
	addr = addr.WithZone("").Unmap()
	if nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	switch {
	case addr.IsLinkLocalUnicast(), addr.IsMulticast(), slices.Contains(MetadataServices, addr):
		return fmt.Errorf("%s is a link-local, multicast or metadata address, which is %w in a URL", addr, ErrRefused)
	case !g.Loopback && (addr.IsLoopback() || addr.IsUnspecified()):
		return fmt.Errorf("%s is Drover's own host, which is %w in a URL outside the home namespace", addr, ErrRefused)
	}
	return nil
}

// CheckURL judges what can be judged without looking a name up.
func (g Guard) CheckURL(u *url.URL) error {
	if u.Scheme != "http" && u.Scheme != "https" {
		return fmt.Errorf("the scheme %q is %w; use http or https", u.Scheme, ErrRefused)
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil {
		return g.Check(addr)
	}
	return nil
}

// CheckRedirect is for an http.Client.
func (g Guard) CheckRedirect(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return fmt.Errorf("more than %d redirects are %w", maxRedirects, ErrRefused)
	}
	return g.CheckURL(next.URL)
}

// Control is for a net.Dialer. It sees the very address that is dialled, so no answer of a name server gets round it.
func (g Guard) Control(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return g.Check(target.Addr())
}

// Transport returns a guarded transport, which keeps no idle connection. config may be nil.
func (g Guard) Transport(config *tls.Config) http.RoundTripper {
	build := func(dialer *net.Dialer) *http.Transport {
		return &http.Transport{
			DialContext: dialer.DialContext, TLSClientConfig: config, TLSHandshakeTimeout: connectTime,
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		}
	}
	t := transport{guard: g, direct: build(&net.Dialer{Timeout: connectTime, Control: g.Control}), proxied: build(&net.Dialer{Timeout: connectTime})}
	t.proxied.Proxy = http.ProxyFromEnvironment
	return t
}

type transport struct {
	guard           Guard
	direct, proxied *http.Transport
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := t.guard.CheckURL(r.URL); err != nil {
		return nil, err
	}
	if proxy, err := t.proxied.Proxy(r); err != nil {
		return nil, err
	} else if proxy == nil {
		return t.direct.RoundTrip(r)
	}
	// The proxy does the dialling. A name that only it can look up is left to its own rules.
	addrs, _ := net.DefaultResolver.LookupNetIP(r.Context(), "ip", r.URL.Hostname())
	for _, addr := range addrs {
		if err := t.guard.Check(addr); err != nil {
			return nil, err
		}
	}
	return t.proxied.RoundTrip(r)
}

// Redact returns a URL without the parts that may hold a secret: its login and its query.
func Redact(raw string) string {
	u, err := url.Parse(raw)
	if err != nil {
		return "the URL"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// Cause strips an http.Client's error of the URL that it quotes in full.
func Cause(err error) error {
	if quoting := (*url.Error)(nil); errors.As(err, &quoting) {
		return quoting.Err
	}
	return err
}
