// Package controller puts the controllers of all kinds into one manager. It and the packages below it know Kubernetes
// and the driver interface, and no hypervisor.
package controller

import (
	"context"
	"crypto/tls"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	deckhouse "github.com/drover-vm/drover/api/deckhouse/v1alpha1"
	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	instancetype "github.com/drover-vm/drover/api/instancetype/v1beta1"
	"github.com/drover-vm/drover/internal/controller/diskclaim"
	"github.com/drover-vm/drover/internal/controller/driverpod"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/inherit"
	"github.com/drover-vm/drover/internal/controller/ippool"
	"github.com/drover-vm/drover/internal/controller/keyring"
	"github.com/drover-vm/drover/internal/controller/ledger"
	"github.com/drover-vm/drover/internal/controller/migrationplan"
	"github.com/drover-vm/drover/internal/controller/networks"
	"github.com/drover-vm/drover/internal/controller/nodepool"
	"github.com/drover-vm/drover/internal/controller/provider"
	"github.com/drover-vm/drover/internal/controller/quota"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/sandboxes"
	"github.com/drover-vm/drover/internal/controller/shard"
	"github.com/drover-vm/drover/internal/controller/virtualmachine"
	"github.com/drover-vm/drover/internal/controller/vmclass"
	"github.com/drover-vm/drover/internal/controller/vmclone"
	"github.com/drover-vm/drover/internal/controller/vmimage"
	"github.com/drover-vm/drover/internal/controller/vmmigration"
	"github.com/drover-vm/drover/internal/controller/vmnetwork"
	"github.com/drover-vm/drover/internal/controller/vmplacementpolicy"
	"github.com/drover-vm/drover/internal/controller/vmset"
	"github.com/drover-vm/drover/internal/controller/vmsnapshot"
	"github.com/drover-vm/drover/internal/driver"
)

// Options configures a Manager.
type Options struct {
	// Home is the namespace whose Providers, classes and images are open to all.
	Home    string
	Openers map[api.ProviderType]driver.Opener
	Clock   clock.PassiveClock
	// LogPath is where the API server has a VM's serial log; nil without a gateway.
	LogPath func(client.ObjectKey) string
	// Member is nil for a manager that is alone, and needs no election.
	Member *shard.Member
	// Image is Drover's own. Without one, no driver is given a Deployment.
	Image string
	// StagingDir stands in for PersistentVolumeClaims where there are none.
	StagingDir string
	// Certificate is what the nodes of sandboxes know this manager by. Without one, their kinds are not served.
	Certificate func() (*tls.Certificate, error)
}

// Manager runs the controllers.
type Manager struct {
	// Sandboxes has no node but in the main shard.
	Sandboxes *sandboxes.Fleet

	manager  manager.Manager
	pool     *drivers.Pool
	resolver refs.Resolver
	keyring  *keyring.Keyring
	live     client.Client
	oracle   virtualmachine.Oracle
}

// New prepares a Manager for an API server that has the CRDs.
func New(ctx context.Context, cluster *rest.Config, options Options) (*Manager, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), api.AddToScheme(scheme), drover.AddToScheme(scheme), deckhouse.AddToScheme(scheme), instancetype.AddToScheme(scheme),
		agents.AddToScheme(scheme), ext.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	settings := manager.Options{
		Scheme:     scheme,
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
		Cache:      cache.Options{DefaultTransform: cache.TransformStripManagedFields(), ByObject: cached()},
		Client: client.Options{Cache: &client.CacheOptions{
			// No Secret's data is kept in memory.
			DisableFor: []client.Object{&corev1.Secret{}},
			// A reconcile never sees an object from before its own last write.
			EnableReadYourWritesConsistency: new(true),
		}},
	}
	vault := metav1.NamespaceSystem
	if member := options.Member; member != nil {
		lock, err := member.Lock(cluster)
		if err != nil {
			return nil, err
		}
		vault, settings.LeaderElectionResourceLockInterface, settings.LeaderElectionID = member.Namespace, lock, "drover"
		settings.LeaderElection, settings.LeaderElectionReleaseOnCancel = true, true
		settings.LeaseDuration, settings.RenewDeadline = new(shard.LeaseTime), new(shard.RenewTime)
	}
	// The Lease has a client of its own, which waits behind nothing.
	way := withPace(cluster)
	// The API server would compress every event of every watch by itself.
	way.DisableCompression = true
	mgr, err := manager.New(way, settings)
	if err != nil {
		return nil, err
	}
	book, err := networks.NewBook(ctx, mgr)
	if err != nil {
		return nil, err
	}
	places, err := ledger.New(ctx, mgr)
	if err != nil {
		return nil, err
	}
	live, err := client.New(cluster, client.Options{Scheme: scheme, Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient()})
	if err != nil {
		return nil, err
	}
	if err := inherit.Sweep(ctx, live); err != nil {
		return nil, err
	}
	resolver := refs.Resolver{Reader: mgr.GetClient(), Home: options.Home}
	pods := &driverpod.Runner{Image: options.Image, Home: options.Home, Cache: mgr.GetCache(), Live: live, Clock: options.Clock}
	pool := drivers.NewPool(drivers.Options{
		Openers: options.Openers, Resolver: resolver, Cache: mgr.GetCache(), Clock: options.Clock, Pods: pods, Member: options.Member,
	})
	keys := &keyring.Keyring{Client: mgr.GetClient(), Namespace: vault}
	oracle, err := virtualmachine.Setup(mgr, resolver, pool, keys, book, places, options.Clock)
	m := &Manager{Sandboxes: &sandboxes.Fleet{}, manager: mgr, pool: pool, resolver: resolver, keyring: keys, live: live, oracle: oracle}
	err = errors.Join(err, refs.Index(ctx, mgr.GetFieldIndexer()), provider.Setup(mgr, resolver, pool, places, pods),
		// The Lease is given up only once this has returned, so no two leaders' drivers are at work together.
		mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			<-ctx.Done()
			return pool.Close()
		})))
	if !options.Member.IsMain() {
		return m, err
	}
	if options.Certificate != nil && err == nil {
		m.Sandboxes, err = sandboxes.Setup(ctx, mgr, sandboxes.Options{Live: live, Resolver: resolver, Clock: options.Clock, Certificate: options.Certificate})
	}
	return m, errors.Join(
		err,
		quota.Setup(mgr),
		vmclass.Setup(mgr, resolver, pool, options.Clock),
		vmimage.Setup(mgr, resolver, pool, options.Clock),
		ippool.Setup(mgr),
		vmnetwork.Setup(mgr, resolver, pool, options.Clock),
		vmplacementpolicy.Setup(mgr, resolver, pool, places, options.Clock),
		vmsnapshot.Setup(mgr, resolver, pool, options.Clock),
		vmclone.Setup(mgr, resolver, pool, keys, options.Clock),
		diskclaim.Setup(mgr, pool),
		migrationplan.Setup(mgr, migrationplan.Options{Resolver: resolver, Pool: pool, Reach: m.Reach, Clock: options.Clock}),
		vmset.Setup(ctx, mgr, live, resolver, options.Clock),
		nodepool.Setup(ctx, mgr, resolver, pool, options.LogPath, options.Clock),
		vmmigration.Setup(ctx, mgr, vmmigration.Options{
			Live: live, Resolver: resolver, Pool: pool, Book: book, Preview: oracle.Preview, Clock: options.Clock, StagingDir: options.StagingDir,
		}),
	)
}

func cached() map[client.Object]cache.ByObject {
	ours, _ := labels.Parse(driverpod.Label)
	all := vmset.Cached()
	all[&corev1.Secret{}], all[&appsv1.Deployment{}] = drivers.CachedSecrets(), cache.ByObject{Label: ours}
	return all
}

// Home returns the home namespace.
func (m *Manager) Home() string { return m.resolver.Home }

// Leads says whether this manager's controllers have started.
func (m *Manager) Leads() bool {
	select {
	case <-m.manager.Elected():
		return true
	default:
		return false
	}
}

// Synced waits until the cache is filled, and says whether it is.
func (m *Manager) Synced(ctx context.Context) bool { return m.manager.GetCache().WaitForCacheSync(ctx) }

// Lend returns the driver of one of this shard's Providers, for another shard.
func (m *Manager) Lend(ctx context.Context, namespace, name string) (driver.Driver, error) {
	if !m.Leads() {
		return nil, driver.Errorf(driver.ErrUnavailable, "this manager does not lead its shard")
	}
	return m.pool.Lend(ctx, client.ObjectKey{Namespace: namespace, Name: name})
}

// Run runs the controllers until ctx ends. VMs keep running.
func (m *Manager) Run(ctx context.Context) error {
	return errors.Join(m.manager.Start(ctx), m.pool.Close())
}
