package daemon

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/internal/hypervisors"
	"github.com/drover-vm/drover/internal/sandbox/node"
)

func sandboxServeCommand() *cobra.Command {
	var (
		o                      hypervisors.SandboxNode
		s                      node.Server
		listen, router, subnet string
	)
	cmd := &cobra.Command{
		Use: "serve", Short: "Make this host a node for a cluster's sandboxes",
		Long: "Keep sandboxes on this host for the cluster of the kubeconfig, which has Drover's managers. Those in use keep running when it stops.",
	}
	hostname, _ := os.Hostname()
	flags := cmd.Flags()
	flags.StringVar(&o.Name, "node-name", strings.ToLower(hostname), "name of its NodeInventory")
	flags.StringToStringVar(&s.Labels, "label", nil, "KEY=VALUE for nodeSelectors")
	flags.StringVar(&listen, "listen", ":9444", "address for the managers, for leases and for the router, with TLS")
	flags.StringVar(&router, "router-address", ":8080", "address for the router alone, without TLS")
	flags.StringVar(&s.Host, "advertise", "127.0.0.1", "host at which others reach those")
	flags.StringVar(&o.Monitor, "monitor", "auto", "firecracker, qemu, or auto for the first where there are its programs, root and KVM")
	flags.StringVar(&subnet, "subnet", hypervisors.SandboxSubnet.String(), "addresses of its sandboxes; change it only while there are none")
	flags.Int64Var(&o.MemoryMiB, "memory-mib", 0, "memory of all of its sandboxes together (default: three quarters of the host's)")
	flags.BoolVar(&o.RestrictNetwork, "restrict-network", false, "give sandboxes no way out")
	return server(cmd, "drover-sandboxes", func(ctx context.Context, dir datadir.Dir) error {
		if !slices.Contains([]string{"auto", "firecracker", "qemu"}, o.Monitor) {
			return errors.New("--monitor: give auto, firecracker or qemu")
		} else if err := o.Subnet.UnmarshalText([]byte(subnet)); err != nil {
			return fmt.Errorf("--subnet: %w", err)
		}
		cluster, err := kubeconfigOf(cmd).ClientConfig()
		if err != nil {
			return err
		}
		var errs [3]error
		s.API, errs[0] = node.NewClient(cluster)
		s.TLS, errs[1] = net.Listen("tcp", listen)
		s.Plain, errs[2] = net.Listen("tcp", router)
		if err := cmp.Or(errs[:]...); err != nil {
			return err
		}
		s.Managers = managersOf(s.API)
		return o.Serve(ctx, dir, &s)
	})
}

// managersOf reads their authority where they give it to the API server. So a node has no key that is good elsewhere.
func managersOf(api client.Reader) func(context.Context) *x509.CertPool {
	var pool atomic.Pointer[x509.CertPool]
	sometimes := &rate.Sometimes{Interval: time.Second}
	return func(ctx context.Context) *x509.CertPool {
		sometimes.Do(func() {
			service := apiService()
			if api.Get(ctx, client.ObjectKeyFromObject(service), service) == nil {
				text, _, _ := unstructured.NestedString(service.Object, "spec", "caBundle")
				bundle, _ := base64.StdEncoding.DecodeString(text)
				fresh := x509.NewCertPool()
				fresh.AppendCertsFromPEM(bundle)
				pool.Store(fresh)
			}
		})
		return pool.Load()
	}
}

func apiService() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": map[string]any{"name": gateway.GroupVersion.Version + "." + gateway.GroupVersion.Group},
	}}
}
