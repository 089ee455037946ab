// Package gateway serves VMs' streams, images' uploads and questions to Providers as the aggregated API subresources.drover.dev. It knows the
// driver interface, and no controller or hypervisor.
package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/fleet"
	"github.com/drover-vm/drover/internal/login"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/orphan"
	"github.com/drover-vm/drover/internal/placement"
)

// GroupVersion is the API that the gateway serves.
var GroupVersion = schema.GroupVersion{Group: "subresources.drover.dev", Version: "v1alpha1"}

// The subresources of virtualmachines, and the one of vmimages. They have the names of a Pod's, which are the ones
// that the API server lets run for as long as they like.
const (
	Exec        = "exec"
	Attach      = "attach"
	PortForward = "portforward"
	Log         = "log"
	upload      = "proxy"
)

const usage, forecast = "usage", "forecast"

const resource, imageResource = "virtualmachines", "vmimages"

func path(namespace, resource, name, subresource string) string {
	return "/apis/" + GroupVersion.String() + "/namespaces/" + namespace + "/" + resource + "/" + name + "/" + subresource
}

// Path is where a VM's subresource is served.
func Path(namespace, name, subresource string) string {
	return path(namespace, resource, name, subresource)
}

// LogPath is where a VM's serial log is served.
func LogPath(vm types.NamespacedName) string { return Path(vm.Namespace, vm.Name, Log) }

// UploadPath is where the file of a VMImage is put.
func UploadPath(namespace, name string) string { return path(namespace, imageResource, name, upload) }

// Gateway is the API. It believes the identity headers of a request, so its listener must admit only the API
// server's front proxy, which has also authorized the verb that goes with the method: get, update for an upload,
// delete for an orphan, or create for a trial, a ranking or a forecast.
type Gateway struct {
	Manager

	Sandboxes Sandboxes
	Reviews   authorizationv1.SubjectAccessReviewInterface
}

// Manager is what the gateway asks of the controllers.
type Manager interface {
	Home() string
	// Reach returns the way to a VirtualMachine's VM.
	Reach(ctx context.Context, vm types.NamespacedName) (login.Target, error)
	// Upload gives a VMImage's file to a Provider.
	Upload(ctx context.Context, image types.NamespacedName, provider string, content io.Reader) error
	// Census describes the VMs of one Provider, and another as their target.
	Census(ctx context.Context, from, to types.NamespacedName) (fleet.Census, error)
	// Discover plans the objects for those VMs of a Provider that have none.
	Discover(ctx context.Context, provider types.NamespacedName, filter adoption.Filter) (adoption.Plan, error)
	// Orphans lists what has an owner mark on a Provider's hypervisor, and no object.
	Orphans(ctx context.Context, provider types.NamespacedName) ([]orphan.Orphan, error)
	RemoveOrphan(ctx context.Context, provider types.NamespacedName, key string) error
	// Try connects to the hypervisor of a Provider that does not exist yet, and describes it.
	Try(ctx context.Context, provider *api.Provider, login, ca map[string][]byte) (string, error)
	// Preview ranks the places for a VM that is among some objects.
	Preview(ctx context.Context, vm types.NamespacedName, objects []*unstructured.Unstructured, most int) (placement.Ranking, error)
	// Foresee says what some objects would do to a VM that exists.
	Foresee(ctx context.Context, vm types.NamespacedName, objects []*unstructured.Unstructured) (machine.Forecast, error)
}

// Handler returns the API's routes.
func (g Gateway) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /apis/"+GroupVersion.String(), g.discovery)
	route := func(pattern string, serve func(http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				status := statusOf(err)
				writeJSON(w, int(status.Code), status)
			}
		})
	}
	for subresource, serve := range map[string]func(http.ResponseWriter, *http.Request, login.Target) error{
		Exec: exec, Attach: attach, PortForward: portForward, Log: log, usage: measure,
	} {
		route("GET "+Path("{namespace}", "{name}", subresource), func(w http.ResponseWriter, r *http.Request) error {
			if subresource != Log && subresource != usage {
				if err := g.authorize(r, resource, subresource); err != nil {
					return err
				}
			}
			target, err := g.Reach(r.Context(), keyOf(r))
			if err != nil {
				return err
			}
			return serve(w, r, target)
		})
	}
	route("PUT "+UploadPath("{namespace}", "{name}"), func(_ http.ResponseWriter, r *http.Request) error {
		return g.Upload(r.Context(), keyOf(r), r.URL.Query().Get("provider"), r.Body)
	})
	route("GET "+DiscoveryPath("{namespace}", "{name}"), g.discover)
	route("GET "+OrphansPath("{namespace}", "{name}"), g.listOrphans)
	route("DELETE "+OrphansPath("{namespace}", "{name}"), g.removeOrphan)
	route("POST "+TrialPath("{namespace}", "{name}"), g.try)
	route("POST "+RankingPath("{namespace}", "{name}"), g.rank)
	route("POST "+ForecastPath("{namespace}", "{name}"), g.foresee)
	g.routeSandboxes(route)
	return mux
}

func keyOf(r *http.Request) types.NamespacedName {
	return types.NamespacedName{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
}

// HomeHeader names the home namespace in the API's discovery, which every user may read.
const HomeHeader = "Drover-Home"

func (g Gateway) discovery(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set(HomeHeader, g.Home())
	list := metav1.APIResourceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: GroupVersion.String()}
	for _, name := range []string{Attach, Exec, Log, PortForward, usage} {
		verbs := []string{"create", "get"}
		if name == Log || name == usage {
			verbs = []string{"get"}
		}
		list.APIResources = append(list.APIResources, metav1.APIResource{Name: resource + "/" + name, Namespaced: true, Kind: "VirtualMachine", Verbs: verbs})
	}
	list.APIResources = append(list.APIResources,
		metav1.APIResource{Name: resource + "/" + ranking, Namespaced: true, Kind: "VirtualMachine", Verbs: []string{"create"}},
		metav1.APIResource{Name: resource + "/" + forecast, Namespaced: true, Kind: "VirtualMachine", Verbs: []string{"create"}},
		metav1.APIResource{Name: imageResource + "/" + upload, Namespaced: true, Kind: "VMImage", Verbs: []string{"update"}},
		metav1.APIResource{Name: providerResource + "/" + discover, Namespaced: true, Kind: "Provider", Verbs: []string{"get"}},
		metav1.APIResource{Name: providerResource + "/" + orphans, Namespaced: true, Kind: "Provider", Verbs: []string{"delete", "get"}},
		metav1.APIResource{Name: providerResource + "/" + trial, Namespaced: true, Kind: "Provider", Verbs: []string{"create"}})
	list.APIResources = append(list.APIResources, sandboxResources()...)
	writeJSON(w, http.StatusOK, list)
}

// exec finds a way in before it upgrades the connection, so that a conflict tells a client that nothing has run.
func exec(w http.ResponseWriter, r *http.Request, target login.Target) error {
	session, err := target.Open(r.Context(), isSet(r, "tty"))
	if err != nil {
		return err
	}
	defer session.Close()
	stream(w, r, func(ctx context.Context, streams driver.Streams, sizes <-chan login.Size) (int, error) {
		var terminal *login.Terminal
		if isSet(r, "tty") {
			terminal = &login.Terminal{Type: cmp.Or(r.URL.Query().Get("term"), "xterm"), Sizes: sizes}
		}
		return session.Run(ctx, r.URL.Query()["command"], streams, terminal)
	})
	return nil
}

func attach(w http.ResponseWriter, r *http.Request, target login.Target) error {
	if !isSet(r, "stdin") {
		return apierrors.NewBadRequest("attach needs stdin=true; to watch only, follow the log")
	}
	console, err := driver.Service[driver.Console](target.Driver)
	if err != nil {
		return err
	}
	join := console.Attach
	if isSet(r, "screen") {
		join = console.Screen
	}
	stream(w, r, func(ctx context.Context, streams driver.Streams, _ <-chan login.Size) (int, error) {
		return 0, join(ctx, target.Owner, streams.In, streams.Out)
	})
	return nil
}

// portForward carries one TCP connection as standard input and output.
func portForward(w http.ResponseWriter, r *http.Request, target login.Target) error {
	port, err := strconv.ParseUint(r.URL.Query().Get("port"), 10, 16)
	if err != nil {
		return apierrors.NewBadRequest("portforward needs a port from 1 to 65535")
	}
	guest, err := driver.Service[driver.Guest](target.Driver)
	if err != nil {
		return err
	}
	conn, err := guest.Dial(r.Context(), target.Owner, uint16(port))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	stream(w, r, func(ctx context.Context, streams driver.Streams, _ <-chan login.Size) (int, error) {
		return 0, driver.Splice(ctx, conn, streams.In, streams.Out)
	})
	return nil
}

func log(w http.ResponseWriter, r *http.Request, target login.Target) error {
	console, err := driver.Service[driver.Console](target.Driver)
	if err != nil {
		return err
	}
	asText(w)
	out := &flusher{w: w}
	err = console.Log(r.Context(), target.Owner, isSet(r, "follow"), out)
	if err != nil && out.wrote {
		// Breaking the connection is the only way left to say that the log is not whole.
		panic(http.ErrAbortHandler)
	}
	return err
}

// asText is for what a guest has written: no browser may take it for a page.
func asText(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("X-Content-Type-Options", "nosniff")
}

type flusher struct {
	w     http.ResponseWriter
	wrote bool
}

func (f *flusher) Write(p []byte) (int, error) {
	f.wrote = true
	n, err := f.w.Write(p)
	return n, errors.Join(err, http.NewResponseController(f.w).Flush())
}

func isSet(r *http.Request, parameter string) bool {
	set, _ := strconv.ParseBool(r.URL.Query().Get(parameter))
	return set
}

func statusOf(err error) metav1.Status {
	status := metav1.Status{Status: metav1.StatusFailure, Code: http.StatusInternalServerError, Message: err.Error()}
	var fromAPI apierrors.APIStatus
	switch {
	case errors.As(err, &fromAPI):
		status = fromAPI.Status()
	case errors.Is(err, driver.ErrNotFound):
		status.Code, status.Reason = http.StatusNotFound, metav1.StatusReasonNotFound
	case errors.Is(err, driver.ErrInvalid), errors.Is(err, driver.ErrUnsupported):
		status.Code, status.Reason = http.StatusBadRequest, metav1.StatusReasonBadRequest
	case errors.Is(err, driver.ErrUnavailable), errors.Is(err, driver.ErrBusy), errors.Is(err, driver.ErrNotOurs),
		errors.Is(err, driver.ErrDuplicate), errors.Is(err, driver.ErrUnauthorized), errors.Is(err, driver.ErrUnderWay):
		status.Code, status.Reason = http.StatusConflict, metav1.StatusReasonConflict
	}
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return status
}

func writeJSON(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body)
}
