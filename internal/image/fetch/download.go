package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/urlguard"
)

const longestPause = 30 * time.Second

// ErrStartOver says that a download cannot go on from where it broke off. Another, from the start, may succeed.
var ErrStartOver = errors.New("the download broke off and cannot be resumed")

// Download is the content of one URL.
type Download struct {
	// Size is zero if the server does not tell.
	Size int64
	// Version changes when the content does. It is empty if the server gives nothing that would show that.
	Version string

	ctx    context.Context
	client Client
	http   *http.Client
	url    string

	offset   int64
	failures int
	// body is nil between connections. watchdog ends the connection when it fires, and so does hangUp.
	body     io.ReadCloser
	watchdog *time.Timer
	hangUp   context.CancelCauseFunc
}

// Get begins to download a URL.
func (c Client) Get(ctx context.Context, address string) (*Download, error) {
	origin, err := url.Parse(address)
	if err != nil {
		return nil, driver.Errorf(driver.ErrInvalid, "the URL is malformed: %w", urlguard.Cause(err))
	}
	transport, err := c.loginAt(origin)
	if err != nil {
		return nil, err
	}
	return c.download(ctx, transport, address)
}

func (c Client) download(ctx context.Context, transport http.RoundTripper, address string) (*Download, error) {
	d := &Download{ctx: ctx, client: c, http: c.over(transport), url: address}
	return d, d.reconnect(nil)
}

// reconnect tries until there is a body or the retries are spent. cause is why the last connection ended, if any did.
func (d *Download) reconnect(cause error) error {
	for ; ; d.failures++ {
		if cause != nil {
			if err := d.client.backOff(d.ctx, d.failures, cause); err != nil {
				return fmt.Errorf("download %s: %w", urlguard.Redact(d.url), err)
			}
		}
		if cause = d.connect(); cause == nil {
			return nil
		}
		_ = d.Close()
	}
}

// backOff waits before the next attempt, or returns why there is none.
func (c Client) backOff(ctx context.Context, failures int, cause error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !passing(cause):
		return cause
	case failures > c.Retries:
		return fmt.Errorf("%w, and prepare.retries allows no more than %d retries", cause, c.Retries)
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(min(c.Pause<<(failures-1), longestPause)):
		return nil
	}
}

func (d *Download) connect() error {
	ctx, hangUp := context.WithCancelCause(d.ctx)
	silent := fmt.Errorf("the server sent nothing for %s", d.client.Silence)
	d.hangUp, d.watchdog = hangUp, time.AfterFunc(d.client.Silence, func() { hangUp(silent) })
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, d.url, nil)
	if err != nil {
		return driver.Errorf(driver.ErrInvalid, "%w", urlguard.Cause(err))
	}
	if d.offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", d.offset))
	}
	response, err := d.http.Do(request) //nolint:bodyclose // Close does.
	if d.watchdog.Stop(); err != nil {
		return classify(err)
	}
	d.body = response.Body
	if response.StatusCode != http.StatusOK && (response.StatusCode != http.StatusPartialContent || d.offset == 0) {
		return refusal(response.StatusCode)
	}
	if d.offset == 0 {
		d.Size, d.Version = max(response.ContentLength, 0), versionOf(response)
		return nil
	}
	return d.resume(response)
}

// resume accepts a response only if it is certain to continue the same content, or if a checksum will tell.
func (d *Download) resume(response *http.Response) error {
	var start, end, size int64
	_, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-%d/%d", &start, &end, &size)
	same := d.client.Verified || d.Version != "" && d.Version == versionOf(response)
	if err != nil || response.StatusCode != http.StatusPartialContent || start != d.offset || d.Size != 0 && size != d.Size || !same {
		return ErrStartOver
	}
	d.Size = size
	return nil
}

func versionOf(response *http.Response) string {
	if tag := response.Header.Get("ETag"); tag != "" && !strings.HasPrefix(tag, "W/") {
		return tag
	}
	return response.Header.Get("Last-Modified")
}

// Read never takes a connection's end for the content's, where the size is known.
func (d *Download) Read(p []byte) (int, error) {
	for d.body != nil {
		// The clock runs only while the server is waited for, so a slow reader is no broken connection.
		d.watchdog.Reset(d.client.Silence)
		n, err := d.body.Read(p)
		d.watchdog.Stop()
		d.offset += int64(n)
		switch {
		case n > 0:
			d.failures = 0
			return n, nil
		case err == nil:
			return 0, nil
		case errors.Is(err, io.EOF) && d.offset >= d.Size:
			return 0, io.EOF
		}
		_ = d.Close()
		d.failures++
		// err is not wrapped: it must not read as the end of the content.
		if err := d.reconnect(driver.Errorf(driver.ErrUnavailable, "the connection broke after %d bytes (%s)", d.offset, err.Error())); err != nil {
			return 0, err
		}
	}
	return 0, http.ErrBodyReadAfterClose
}

// Close ends the download.
func (d *Download) Close() error {
	d.watchdog.Stop()
	d.hangUp(nil)
	if d.body == nil {
		return nil
	}
	defer func() { d.body = nil }()
	return d.body.Close()
}
