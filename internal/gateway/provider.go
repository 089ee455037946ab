package gateway

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/fleet"
)

const providerResource, discover, trial, orphans = "providers", "discovery", "trial", "orphans"

// maxTrialBytes has room for two Secrets of the largest size.
const maxTrialBytes = 4 << 20

// DiscoveryPath is where the adoption.Plan for a Provider is served. The parameter match is a pattern for names.
// With the parameter target, a Provider as namespace/name, it is a fleet.Census instead.
func DiscoveryPath(namespace, name string) string {
	return path(namespace, providerResource, name, discover)
}

// OrphansPath is where a Provider's orphans are listed. A DELETE destroys the one that the parameter key names.
func OrphansPath(namespace, name string) string {
	return path(namespace, providerResource, name, orphans)
}

// TrialPath takes a Trial, and answers with a Status whose message describes the hypervisor.
func TrialPath(namespace, name string) string { return path(namespace, providerResource, name, trial) }

// Trial is a Provider that does not exist yet, with the data of its Secrets.
type Trial struct {
	Spec  api.ProviderSpec  `json:"spec"`
	Login map[string][]byte `json:"login,omitempty"`
	CA    map[string][]byte `json:"ca,omitempty"`
}

func (g Gateway) discover(w http.ResponseWriter, r *http.Request) error {
	pattern, err := regexp.Compile(r.URL.Query().Get("match"))
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if namespace, name, given := strings.Cut(r.URL.Query().Get("target"), "/"); given {
		census, err := g.Census(r.Context(), keyOf(r), types.NamespacedName{Namespace: namespace, Name: name})
		if census.VMs = slices.DeleteFunc(census.VMs, func(vm fleet.VM) bool { return !pattern.MatchString(vm.Title) }); err == nil {
			writeJSON(w, http.StatusOK, census)
		}
		return err
	}
	plan, err := g.Discover(r.Context(), keyOf(r), adoption.Filter{NamePattern: pattern})
	if err == nil {
		writeJSON(w, http.StatusOK, plan)
	}
	return err
}

func (g Gateway) try(w http.ResponseWriter, r *http.Request) error {
	var t Trial
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxTrialBytes)).Decode(&t) != nil {
		return apierrors.NewBadRequest("a trial is JSON of at most 4 MiB, with spec, login and ca")
	}
	key := keyOf(r)
	// No API server has looked at these, and a driver names a directory after them.
	if len(validation.IsDNS1123Label(key.Namespace))+len(validation.IsDNS1123Subdomain(key.Name)) > 0 {
		return apierrors.NewBadRequest("no Provider can have this name")
	}
	sentence, err := g.Try(r.Context(), &api.Provider{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Spec: t.Spec}, t.Login, t.CA)
	if err == nil {
		writeJSON(w, http.StatusOK, metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusSuccess, Message: sentence})
	}
	return err
}

func (g Gateway) listOrphans(w http.ResponseWriter, r *http.Request) error {
	all, err := g.Orphans(r.Context(), keyOf(r))
	if err == nil {
		writeJSON(w, http.StatusOK, all)
	}
	return err
}

func (g Gateway) removeOrphan(_ http.ResponseWriter, r *http.Request) error {
	return g.RemoveOrphan(r.Context(), keyOf(r), r.URL.Query().Get("key"))
}
