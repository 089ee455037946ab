package vcenter

import (
	"crypto/x509"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

// Request is one that a client other than Client has sent.
type Request struct {
	// Method is a SOAP method or, for anything else, the HTTP method and the path's first part: "POST /rest".
	Method string
	// Body is a SOAP request as it arrived, such as a *types.CloneVM_Task.
	Body any
}

// Requests returns those since the start or Forget, in their order. With methods, it returns only those.
func (v *VCenter) Requests(methods ...string) []Request {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(v.requests), func(r Request) bool { return len(methods) > 0 && !slices.Contains(methods, r.Method) })
}

// Counts returns how many Requests there are of each method.
func (v *VCenter) Counts() map[string]int {
	counts := map[string]int{}
	for _, r := range v.Requests() {
		counts[r.Method]++
	}
	return counts
}

// Forget empties Requests.
func (v *VCenter) Forget() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.requests = nil
}

func (v *VCenter) note(r Request) {
	// A simulator that people leave running must not grow without end.
	const most = 100_000
	v.mu.Lock()
	defer v.mu.Unlock()
	v.requests = append(v.requests[max(len(v.requests)-most, 0):], r)
}

func (v *VCenter) roots() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(v.server.Certificate())
	return pool
}

// ServeHTTP implements http.Handler.
func (v *VCenter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	area, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	if r.URL.Path != vim25.Path && r.UserAgent() != operator {
		v.note(Request{Method: r.Method + " /" + area})
	}
	if item, ok := strings.CutPrefix(r.URL.Path, "/rest/vcenter/vm-template/library-items/"); ok && r.Method == http.MethodGet {
		v.serveLibraryTemplate(w, r, item)
		return
	}
	switch area {
	case "guestFile":
		v.serveGuestFile(w, r)
		return
	case "ticket":
		v.serveScreen(w, r)
		return
	case "folder":
		if _, err := r.Cookie("vmware_soap_session"); err != nil {
			http.Error(w, "no session", http.StatusUnauthorized)
			return
		}
	case "nfc":
		v.receive(w, r)
		return
	case "export":
		v.serveExport(w, r)
		return
	}
	v.model.Service.ServeMux.ServeHTTP(w, r)
}

// serveLibraryTemplate says which template is behind an item, which the simulator leaves out. It has the item's name.
func (v *VCenter) serveLibraryTemplate(w http.ResponseWriter, r *http.Request, item string) {
	lookup, answer := r.Clone(r.Context()), httptest.NewRecorder()
	lookup.URL.Path = "/rest/com/vmware/content/library/item/id:" + item
	v.model.Service.ServeMux.ServeHTTP(answer, lookup)
	var found struct{ Value struct{ Name string } }
	if answer.Code != http.StatusOK || json.NewDecoder(answer.Body).Decode(&found) != nil {
		http.Error(w, "no such item, or no session", max(answer.Code, http.StatusBadRequest))
		return
	}
	var id string
	_ = Edit(v, found.Value.Name, func(vm *machine) { id = vm.Self.Value })
	_ = json.NewEncoder(w).Encode(map[string]any{"value": map[string]string{"vm_template": id}})
}

// extras has the methods that stand in for the simulator's, whatever object they are called on.
type extras struct {
	Self ref
	*VCenter
}

var extrasRef = ref{Type: "Extras", Value: "extras"}

func (e *extras) Reference() ref { return e.Self }

// Lock and Unlock keep the simulator from serving these one at a time.
func (*extras) Lock()   {}
func (*extras) Unlock() {}

// route sees each SOAP request before the simulator does.
func (v *VCenter) route(ctx *simulator.Context, m *simulator.Method) (mo.Reference, types.BaseMethodFault) {
	login, _ := m.Body.(*types.Login)
	if ctx.Session != nil && ctx.Session.UserName == Username || ctx.Session == nil && (login == nil || login.UserName != operator) {
		v.note(Request{Method: m.Name, Body: deepCopy(m.Body)})
	}
	if ctx.Session == nil {
		return nil, nil
	}
	if _, leaves := m.Body.(*types.Logout); leaves {
		v.dropCollectors(ctx.Session.Key)
	}
	_, has := reflect.TypeFor[*extras]().MethodByName(strings.ToUpper(m.Name[:1]) + strings.Replace(m.Name[1:], "_Task", "Task", 1))
	v.mu.Lock()
	stock := v.stock
	v.mu.Unlock()
	switch m.This.Type {
	case "PropertyCollector", "PropertyFilter":
		has = has && (strings.HasPrefix(m.This.Value, ownPrefix) || m.Name == "CreatePropertyCollector" && !stock || m.Name == "RetrievePropertiesEx")
	case "VirtualMachine", "VirtualMachineSnapshot", "DistributedVirtualPortgroup", "HttpNfcLease":
		if ctx.Session.Get(m.This) == nil {
			return nil, &types.ManagedObjectNotFound{Obj: m.This}
		}
	default:
		has = has && m.Name != "Destroy_Task" && m.Name != "Rename_Task"
	}
	if has {
		m.This = extrasRef
	}
	return nil, nil
}
