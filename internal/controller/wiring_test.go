package controller_test

import (
	"context"
	"io"
	"net/http"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

// This file starts a world's manager, with its requests and its drivers' calls led past the world's faults.

var groupAndNamespace = regexp.MustCompile(`^/(api|apis/[^/]+)/[^/]+/(namespaces/[^/]+/)?`)

var partName = regexp.MustCompile(`part-\d+`)

// of returns the part that a text names, or else w.
func (w *world) of(text string) *world {
	if part, has := w.parts.Load(partName.FindString(text)); has {
		return part.(*world)
	}
	return w
}

// lag has the manager's cache of a resource stand still for a second, while the others go on.
func (w *world) lag(resource string) { w.lags.Store(resource, time.Now().Add(time.Second)) }

type watch struct {
	io.ReadCloser

	w        *world
	resource string
}

func (b watch) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if until, lags := b.w.lags.Load(b.resource); lags {
		time.Sleep(time.Until(until.(time.Time)))
	}
	return n, err
}

// send passes one of the manager's requests on.
func (w *world) send(next http.RoundTripper, r *http.Request) (response *http.Response, err error) {
	defer func() {
		if err == nil && response.StatusCode == http.StatusForbidden {
			w.note(&w.denied, r.Method+" "+r.URL.Path)
		}
	}()
	if r.URL.Query().Has("watch") {
		if response, err = next.RoundTrip(r); err == nil {
			response.Body = watch{response.Body, w, path.Base(r.URL.Path)}
		}
		return response, err
	} else if r.Method == http.MethodGet || strings.Contains(r.URL.Path, "/events") || r.URL.Query().Has("dryRun") {
		return next.RoundTrip(r)
	}
	write, about := r.Method+" "+groupAndNamespace.ReplaceAllString(r.URL.Path, ""), r.URL.Path
	if r.GetBody != nil && !strings.Contains(about, "/namespaces/") {
		body, _ := r.GetBody()
		text, _ := io.ReadAll(body)
		about += string(text)
	}
	part := w.of(about)
	if part.note(&part.writes, write); part.writeFault == nil {
		return next.RoundTrip(r)
	}
	return testenv.Through(part.writeFault, write, next, r)
}

func (w *world) start() {
	config := rest.CopyConfig(cluster)
	config.Impersonate.UserName = testenv.ManagerUser
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return testenv.RoundTripper(func(r *http.Request) (*http.Response, error) { return w.send(next, r) })
	})
	open := func(_ context.Context, config driver.Config) (driver.Driver, error) {
		w := w.of(config.Namespace)
		w.mu.Lock()
		w.configs = append(w.configs, config)
		w.mu.Unlock()
		return driver.Decorate(guests{w.hypervisor(config.Name), w}, func(ctx context.Context, method string, call func(context.Context) error) error {
			return w.intercept(context.WithValue(ctx, configKey{}, config), method, call)
		}), nil
	}
	ctx, cancel := context.WithCancel(w.ctx())
	manager := check.Must(controller.New(ctx, config, controller.Options{
		Home: w.home, Image: w.image, Clock: w.clock, StagingDir: w.staging, Certificate: w.certificate,
		Openers: map[api.ProviderType]driver.Opener{api.ProviderTypeQEMU: open, api.ProviderTypeLibvirt: open},
	}))(w)
	w.manager = manager
	ended := make(chan error, 1)
	go func() { ended <- manager.Run(ctx) }()
	w.stop = sync.OnceFunc(func() {
		cancel()
		check.OK(w, <-ended)
	})
}

// guests run no command, and note each. One with the word fail in it exits with 1, and one with hang never ends.
type guests struct {
	*memory.Driver

	w *world
}

func (g guests) Exec(ctx context.Context, _ *driverv1.Owner, command []string, streams driver.Streams) (int, error) {
	input, err := io.ReadAll(streams.In)
	line := strings.Join(command, " ")
	if g.w.note(&g.w.commands, line+string(input)); strings.Contains(line, "hang") {
		<-ctx.Done()
		return 0, ctx.Err()
	}
	return strings.Count(line, "fail"), err
}

func (guests) Dial(_ context.Context, owner *driverv1.Owner, port uint16) (driver.Conn, error) {
	if owner.GetName() == "reachable" && port == 22 {
		return closer{}, nil
	}
	return nil, driver.Errorf(driver.ErrUnavailable, "nothing listens")
}

type configKey struct{}

// configOf tells a fault which driver is being called.
func configOf(ctx context.Context) driver.Config { return ctx.Value(configKey{}).(driver.Config) }

func (w *world) intercept(ctx context.Context, method string, call func(context.Context) error) error {
	defer w.note(&w.calls, method)
	w.mu.Lock()
	fault := w.fault
	w.mu.Unlock()
	if fault != nil {
		return fault(ctx, method, call)
	}
	return call(ctx)
}
