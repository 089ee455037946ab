package daemon

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller"
	"github.com/drover-vm/drover/internal/controller/shard"
	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/internal/hypervisors"
	"github.com/drover-vm/drover/internal/pki"
	"github.com/drover-vm/drover/internal/stock"
	"github.com/drover-vm/drover/internal/telemetry"
)

// The chart's Service, and the Secret with the authority that managers know each other by.
const serviceName, authorityName = "drover", "drover-manager"

type managerFlags struct {
	home, shard, image, listen, advertise, metrics string
}

func managerCommand() *cobra.Command {
	var f managerFlags
	cmd := &cobra.Command{
		Use: "manager", Short: "Run Drover's controllers in a cluster",
		Long: "Run the controllers against a cluster that has Drover's chart. --namespace is where the managers keep their Leases and keys.",
	}
	cmd.Flags().StringVar(&f.home, "home", "", "namespace whose Providers, classes and images are open to all (default: --namespace)")
	cmd.Flags().StringVar(&f.shard, "shard", "", "take the Providers that have this in the label "+api.LabelShard+" (default: those without)")
	cmd.Flags().StringVar(&f.image, "provider-image", "", "Drover's own image; without it every driver runs in this process")
	cmd.Flags().StringVar(&f.listen, "listen", ":8443", "address to serve the API server and the other managers on")
	cmd.Flags().StringVar(&f.advertise, "advertise", "127.0.0.1", "IP address at which the other managers reach this one")
	cmd.Flags().StringVar(&f.metrics, "metrics-address", "", "address for /metrics, /healthz and /readyz")
	return server(cmd, "drover-manager", func(ctx context.Context, dir datadir.Dir) error {
		return f.run(ctx, dir, kubeconfigOf(cmd))
	})
}

func kubeconfigOf(cmd *cobra.Command) clientcmd.ClientConfig {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	rules.ExplicitPath, overrides.Context.Namespace = cmd.Flag("kubeconfig").Value.String(), cmd.Flag("namespace").Value.String()
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

func (f *managerFlags) run(ctx context.Context, dir datadir.Dir, loader clientcmd.ClientConfig) error {
	if faults := validation.IsDNS1123Label(cmp.Or(f.shard, "none")); len(faults) > 0 {
		return fmt.Errorf("--shard: %s", faults[0])
	}
	cluster, err := loader.ClientConfig()
	namespace, _, namespaceErr := loader.Namespace()
	if err := cmp.Or(err, namespaceErr); err != nil {
		return err
	}
	// The API server's own fairness applies.
	cluster.QPS = -1
	live, err := client.New(cluster, client.Options{})
	if err != nil {
		return err
	}
	keys, err := loadKeys(ctx, live, namespace)
	if err != nil {
		return err
	}
	f.home = cmp.Or(f.home, namespace)
	if err := addClasses(ctx, live, f.home); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", f.listen)
	if err != nil {
		return err
	}
	member := &shard.Member{
		Shard: f.shard, Namespace: namespace, Leases: live, TLS: keys.tls,
		Address: net.JoinHostPort(f.advertise, fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)),
	}
	openers := hypervisors.Openers(dir, false, cluster)
	openers[api.ProviderTypeQEMU] = func(context.Context, driver.Config) (driver.Driver, error) {
		return nil, driver.Errorf(driver.ErrUnsupported, "spec.type: its VMs would end with the manager's Pod; give them a host with: drover provider enrol")
	}
	openers[api.ProviderTypeFirecracker] = openers[api.ProviderTypeQEMU]
	manager, err := controller.New(ctx, cluster, controller.Options{
		Home: f.home, Openers: openers, Clock: clock.RealClock{}, LogPath: gateway.LogPath, Member: member, Image: f.image, Certificate: keys.certificate,
	})
	if err != nil {
		return err
	}
	door, err := newFrontDoor(cluster, live, manager, member, keys)
	if err != nil {
		return err
	}
	parts, running := errgroup.WithContext(ctx)
	if err := telemetry.Serve(running, f.metrics, manager.Metrics(), func(ctx context.Context) bool { return door.ready() && manager.Synced(ctx) }); err != nil {
		return err
	}
	parts.Go(func() error { return door.serve(running, listener) })
	parts.Go(func() error { return manager.Run(running) })
	return parts.Wait()
}

// addClasses gives a home namespace that has no class the stock ones. A chart cannot hold objects beside their CRD.
func addClasses(ctx context.Context, live client.Client, home string) error {
	var have metav1.PartialObjectMetadataList
	have.SetGroupVersionKind(api.GroupVersion.WithKind("VMClassList"))
	objects, err := stock.Objects()
	if err = cmp.Or(err, live.List(ctx, &have, client.InNamespace(home), client.Limit(1))); err != nil || len(have.Items) > 0 {
		return err
	}
	for _, obj := range objects {
		if obj.SetNamespace(home); obj.GetKind() == "VMClass" {
			err = cmp.Or(err, client.IgnoreAlreadyExists(live.Create(ctx, obj)))
		}
	}
	return err
}

// keys are the authority of one installation's managers.
type keys struct {
	files pki.Files
	host  string
}

func loadKeys(ctx context.Context, live client.Client, namespace string) (keys, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: authorityName}, Immutable: new(true)}
	err := live.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if apierrors.IsNotFound(err) {
		if secret.Data, err = pki.NewAuthorityFiles(); err == nil {
			err = live.Create(ctx, secret)
		}
		if apierrors.IsAlreadyExists(err) {
			return loadKeys(ctx, live, namespace)
		}
	}
	k := keys{files: secret.Data, host: serviceName + "." + namespace + ".svc"}
	if err == nil {
		_, err = k.tls()
	}
	if err != nil {
		return k, fmt.Errorf("the Secret %s/%s cannot be used: %w", namespace, authorityName, err)
	}
	return k, nil
}

// tls has a new certificate each time, so none is ever kept until it expires.
func (k keys) tls() (*tls.Config, error) {
	files, err := k.files.Issue(k.host, time.Now().Add(24*time.Hour), x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
	if err != nil {
		return nil, err
	}
	return files.TLS()
}

func (k keys) certificate() (*tls.Certificate, error) {
	config, err := k.tls()
	if err != nil {
		return nil, err
	}
	return &config.Certificates[0], nil
}
