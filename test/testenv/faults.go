package testenv

import (
	"context"
	"errors"
	"net/http"

	"github.com/drover-vm/drover/internal/driver"
)

// RoundTripper is a function as an http.RoundTripper.
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// Through lets a fault at a request, which it may hold back or whose reply it may lose.
func Through(fault driver.Interceptor, name string, next http.RoundTripper, r *http.Request) (response *http.Response, err error) {
	err = fault(r.Context(), name, func(context.Context) (err error) {
		response, err = next.RoundTrip(r) //nolint:bodyclose // It is returned, or closed below.
		return err
	})
	if err != nil && response != nil {
		return nil, errors.Join(err, response.Body.Close())
	}
	return response, err
}
