package standin

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/coder/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	kv "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	uploadv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/upload/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const token = "stand-in"

// Kubeconfig leads through an address to the front. as is a user to act as, or empty for an administrator.
func (k *KubeVirt) Kubeconfig(address, namespace, as string) []byte {
	return fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u, namespace: %q}}],
clusters: [{name: c, cluster: {server: "https://%s", certificate-authority-data: %s}}], users: [{name: u, user: {token: %s, as: %q}}]}
`, namespace, address, base64.StdEncoding.EncodeToString(k.ca), token, as)
}

// Requests counts those that have come to the front since the last call.
func (k *KubeVirt) Requests() int {
	return int(k.requests.Swap(0))
}

func (k *KubeVirt) serve(config *rest.Config) error {
	server, err := url.Parse(config.Host)
	if err != nil {
		return err
	}
	quiet, mux := log.New(io.Discard, "", 0), http.NewServeMux()
	proxy := &httputil.ReverseProxy{FlushInterval: -1, ErrorLog: quiet, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(server)
		r.Out.Header.Del("Authorization")
	}}
	if proxy.Transport, err = rest.TransportFor(config); err != nil {
		return err
	}
	const subresources = " /apis/subresources.kubevirt.io/v1/namespaces/{namespace}/"
	mux.Handle("/", proxy)
	mux.HandleFunc("PUT"+subresources+"virtualmachines/{name}/stop", k.onInstance(func(instance *kv.VirtualMachineInstance) {
		instance.Spec.TerminationGracePeriodSeconds = new(int64(0))
	}))
	mux.HandleFunc("PUT"+subresources+"virtualmachineinstances/{name}/unpause", k.onInstance(func(instance *kv.VirtualMachineInstance) {
		instance.Status.Conditions = connected
	}))
	mux.HandleFunc("GET"+subresources+"virtualmachineinstances/{name}/{stream}", echo)
	mux.HandleFunc("POST /apis/upload.cdi.kubevirt.io/v1beta1/namespaces/{namespace}/uploadtokenrequests", func(w http.ResponseWriter, r *http.Request) {
		var request uploadv1.UploadTokenRequest
		_ = json.NewDecoder(r.Body).Decode(&request)
		request.Status.Token = r.PathValue("namespace") + "/" + request.Spec.PvcName
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(request)
	})
	k.front = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		k.requests.Add(1)
		switch bearer := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "); {
		case r.URL.Path == "/v1beta1/upload":
			k.upload(w, r, bearer)
		case strings.HasPrefix(r.URL.Path, "/volumes/"):
			k.serveVolume(w, r)
		case bearer == token:
			mux.ServeHTTP(w, r)
		default:
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
		}
	}))
	k.front.Config.ErrorLog = quiet
	k.front.StartTLS()
	k.Address, k.ca = k.front.Listener.Addr().String(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: k.front.Certificate().Raw})
	return nil
}

func (k *KubeVirt) onInstance(edit func(*kv.VirtualMachineInstance)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := (Operator{k, r.PathValue("namespace")}).editInstance(r.PathValue("name"), edit); err != nil {
			http.Error(w, "VM is not running", http.StatusConflict)
		}
	}
}

// echo names its stream, and then sends back what it gets.
func echo(w http.ResponseWriter, r *http.Request) {
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"plain.kubevirt.io"}})
	if err != nil {
		return
	}
	conn := websocket.NetConn(r.Context(), socket, websocket.MessageBinary)
	defer func() { _ = conn.Close() }()
	_, _ = io.Copy(conn, io.MultiReader(strings.NewReader(r.PathValue("stream")+":"), conn))
}

func (k *KubeVirt) upload(w http.ResponseWriter, r *http.Request, token string) {
	namespace, name, _ := strings.Cut(token, "/")
	image, _, err := k.platters.Keep(r.Body)
	k.mu.Lock()
	defer k.mu.Unlock()
	var dv cdi.DataVolume
	if pvc := (&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}); err == nil {
		err = k.Client.Patch(k.ctx, pvc, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, contentKey, image)))
	}
	if err != nil || k.Client.Get(k.ctx, client.ObjectKey{Namespace: namespace, Name: name}, &dv) != nil || dv.Status.Phase != cdi.UploadReady {
		http.Error(w, "no volume waits for this", http.StatusBadRequest)
	} else if dv.Status.Phase = cdi.Succeeded; k.Client.Status().Update(k.ctx, &dv) != nil {
		http.Error(w, "the volume has changed", http.StatusInternalServerError)
	}
}
