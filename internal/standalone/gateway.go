package standalone

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"

	"github.com/drover-vm/drover/internal/controller"
	"github.com/drover-vm/drover/internal/gateway"
)

// The Service through which the API server finds the gateway.
const gatewayNamespace, gatewayName = "kube-system", "drover-gateway"

// serveGateway listens on loopback for the API server's front proxy alone, and returns once that gets through.
func (p *controlPlane) serveGateway(ctx context.Context, manager *controller.Manager, parts *errgroup.Group) error {
	self, err := issueServer(p.pki.cluster, gatewayName+"."+gatewayNamespace+".svc")
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", net.JoinHostPort(loopback, "0"), &tls.Config{
		Certificates: []tls.Certificate{self.TLS}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: p.pki.frontProxy.Pool(), MinVersion: tls.VersionTLS13,
	})
	if err != nil {
		return err
	}
	routes := gateway.Gateway{Manager: manager, Sandboxes: manager.Sandboxes, Reviews: p.clientset.AuthorizationV1().SubjectAccessReviews()}
	server := &http.Server{
		Handler:           routes.Handler(),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 30 * time.Second,
		ErrorLog:          klog.NewStandardLogger("WARNING"),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	parts.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})

	if err := p.apply(ctx, p.gatewayObjects(listener.Addr().(*net.TCPAddr).Port)...); err != nil {
		return err
	}
	return p.await(ctx, gateway.GroupVersion.Group, func(ctx context.Context) error {
		return p.clientset.Discovery().RESTClient().Get().AbsPath("/apis", gateway.GroupVersion.String()).Do(ctx).Error()
	})
}

func (p *controlPlane) gatewayObjects(port int) []*unstructured.Unstructured {
	type fields = map[string]any
	group, version := gateway.GroupVersion.Group, gateway.GroupVersion.Version
	return []*unstructured.Unstructured{
		{Object: fields{
			"apiVersion": "v1", "kind": "Service",
			"metadata": fields{"namespace": gatewayNamespace, "name": gatewayName},
			"spec":     fields{"type": "ExternalName", "externalName": loopback},
		}},
		{Object: fields{
			"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
			"metadata": fields{"name": version + "." + group},
			"spec": fields{
				"group": group, "version": version, "groupPriorityMinimum": int64(1000), "versionPriority": int64(10),
				"service":  fields{"namespace": gatewayNamespace, "name": gatewayName, "port": int64(port)},
				"caBundle": base64.StdEncoding.EncodeToString(p.pki.cluster.CertPEM),
			},
		}},
	}
}
