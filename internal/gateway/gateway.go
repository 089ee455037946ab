// Package gateway serves a VM's streams as the aggregated API subresources.drover.dev. It knows the driver interface,
// and no controller or hypervisor.
package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// GroupVersion is the API that the gateway serves.
var GroupVersion = schema.GroupVersion{Group: "subresources.drover.dev", Version: "v1alpha1"}

// The subresources of virtualmachines. They have the names of a Pod's, which are the ones that the API server lets
// run for as long as they like.
const (
	Exec   = "exec"
	Attach = "attach"
	Log    = "log"
)

const resource = "virtualmachines"

// Path is where a VM's subresource is served.
func Path(namespace, name, subresource string) string {
	return "/apis/" + GroupVersion.String() + "/namespaces/" + namespace + "/" + resource + "/" + name + "/" + subresource
}

// Gateway is the API. It believes the identity headers of a request, so its listener must admit only the API
// server's front proxy, which has also authorized the verb get.
type Gateway struct {
	// Reach returns the driver that has a VirtualMachine's VM, and the VM's owner mark.
	Reach   func(context.Context, types.NamespacedName) (driver.Driver, *driverv1.Owner, error)
	Reviews authorizationv1.SubjectAccessReviewInterface
}

// Handler returns the API's routes.
func (g Gateway) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /apis/"+GroupVersion.String(), discovery)
	for subresource, serve := range map[string]func(http.ResponseWriter, *http.Request) error{Exec: g.exec, Attach: g.attach, Log: g.log} {
		mux.HandleFunc("GET "+Path("{namespace}", "{name}", subresource), func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				status := statusOf(err)
				writeJSON(w, int(status.Code), status)
			}
		})
	}
	return mux
}

func discovery(w http.ResponseWriter, _ *http.Request) {
	list := metav1.APIResourceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: GroupVersion.String()}
	for _, name := range []string{Attach, Exec, Log} {
		verbs := []string{"create", "get"}
		if name == Log {
			verbs = []string{"get"}
		}
		list.APIResources = append(list.APIResources, metav1.APIResource{Name: resource + "/" + name, Namespaced: true, Kind: "VirtualMachine", Verbs: verbs})
	}
	writeJSON(w, http.StatusOK, list)
}

// service returns the optional service S of the driver that has the request's VM.
func service[S any](g Gateway, r *http.Request) (s S, _ *driverv1.Owner, _ error) {
	d, owner, err := g.Reach(r.Context(), types.NamespacedName{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")})
	if err == nil {
		s, err = driver.Service[S](d)
	}
	return s, owner, err
}

func (g Gateway) exec(w http.ResponseWriter, r *http.Request) error {
	if err := g.authorize(r, Exec); err != nil {
		return err
	}
	guest, owner, err := service[driver.Guest](g, r)
	if err != nil {
		return err
	}
	stream(w, r, func(ctx context.Context, streams driver.Streams) (int, error) {
		return guest.Exec(ctx, owner, r.URL.Query()["command"], streams)
	})
	return nil
}

func (g Gateway) attach(w http.ResponseWriter, r *http.Request) error {
	if err := g.authorize(r, Attach); err != nil {
		return err
	}
	if !isSet(r, "stdin") {
		return apierrors.NewBadRequest("attach needs stdin=true; to watch only, follow the log")
	}
	console, owner, err := service[driver.Console](g, r)
	if err != nil {
		return err
	}
	stream(w, r, func(ctx context.Context, streams driver.Streams) (int, error) {
		return 0, console.Attach(ctx, owner, streams.In, streams.Out)
	})
	return nil
}

func (g Gateway) log(w http.ResponseWriter, r *http.Request) error {
	console, owner, err := service[driver.Console](g, r)
	if err != nil {
		return err
	}
	// The guest wrote this: no browser may take it for a page.
	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	out := &flusher{w: w}
	err = console.Log(r.Context(), owner, isSet(r, "follow"), out)
	if err != nil && out.wrote {
		// Breaking the connection is the only way left to say that the log is not whole.
		panic(http.ErrAbortHandler)
	}
	return err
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
	case errors.Is(err, driver.ErrUnavailable), errors.Is(err, driver.ErrBusy), errors.Is(err, driver.ErrNotOurs):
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
