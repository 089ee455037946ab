package urlguard_test

import (
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"testing"

	"github.com/drover-vm/drover/internal/urlguard"
	"github.com/drover-vm/drover/test/check"
)

// These tests only ask the guard. None has a client or a dialer, so nothing is sent anywhere.

func TestEveryWayToAnAddressIsJudgedAlike(t *testing.T) {
	for _, c := range []struct {
		addresses         []string
		atHome, elsewhere bool
	}{
		{[]string{"192.0.2.1", "10.0.0.1", "2001:db8::1", "64:ff9b::c000:201"}, true, true},
		{[]string{"127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::"}, true, false},
		{[]string{"169.254.169.254", "::ffff:169.254.0.1", "64:ff9b::a9fe:a9fe", "fe80::1%eth0", "fd00:ec2::254", "100.100.100.200", "224.0.0.1"}, false, false},
	} {
		for _, address := range c.addresses {
			target := netip.AddrPortFrom(netip.MustParseAddr(address), 80).String()
			to := &url.URL{Scheme: "http", Host: target}
			for guard, allowed := range map[urlguard.Guard]bool{{Loopback: true}: c.atHome, {}: c.elsewhere} {
				for way, err := range map[string]error{
					"URL": guard.CheckURL(to), "redirect": guard.CheckRedirect(&http.Request{URL: to}, nil), "name": guard.Control("tcp", target, nil),
				} {
					check.That(t, allowed && err == nil || !allowed && errors.Is(err, urlguard.ErrRefused), "%+v on %s by %s: %v", guard, address, way, err)
				}
			}
		}
	}
}

func TestRedirectsAreFewAndStayWithHTTP(t *testing.T) {
	redirect := func(address string, before int) error {
		return urlguard.Guard{}.CheckRedirect(&http.Request{URL: check.Must(url.Parse(address))(t)}, make([]*http.Request, before))
	}
	check.OK(t, redirect("HTTPS://example.test", 10))
	check.Is(t, redirect("https://example.test", 11), urlguard.ErrRefused, "10 redirects")
	check.Is(t, redirect("file:///etc/hostname", 1), urlguard.ErrRefused, "scheme")
}
