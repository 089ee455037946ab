package nodepool

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/kubeconfig"
	"github.com/drover-vm/drover/internal/urlguard"
)

// unusable says that a pool's settings lead to no cluster.
type unusable struct{ error }

// cluster is one that pools supply, as one set of credentials sees it.
type cluster struct {
	api   corev1client.CoreV1Interface
	nodes *mirror[*corev1.Node]
	stop  context.CancelFunc
	// digest is that of its kubeconfig, and version that of the Secret when it was last found to have this.
	digest  [sha256.Size]byte
	version string
}

// clusters keeps one watch for each, while any member uses it. It is a source of the controller.
type clusters struct {
	own      *rest.Config
	resolver refs.Resolver
	cache    client.Reader
	clock    clock.PassiveClock

	mu    sync.Mutex
	life  context.Context
	queue refs.Queue
	// open is by Secret, with the zero key for Drover's own cluster, and so are the values of uses, by member.
	open  map[client.ObjectKey]*cluster
	uses  map[client.ObjectKey]client.ObjectKey
	users map[client.ObjectKey]int
}

// Start implements source.Source.
func (c *clusters) Start(ctx context.Context, queue refs.Queue) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.life, c.queue = ctx, queue
	c.open, c.uses, c.users = map[client.ObjectKey]*cluster{}, map[client.ObjectKey]client.ObjectKey{}, map[client.ObjectKey]int{}
	return nil
}

// use returns a member's cluster, and has the member woken whenever that comes into sight or goes out of it.
func (c *clusters) use(ctx context.Context, member client.ObjectKey, pool *api.NodePool) (*cluster, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.resolver.MaySupply(pool, member.Namespace); err != nil {
		c.drop(member)
		return nil, unusable{err}
	}
	key := secretOf(member.Namespace, pool)
	if last, uses := c.uses[member]; !uses || last != key {
		c.drop(member)
		c.uses[member] = key
		c.users[key]++
	}
	if key.Name == "" && c.open[key] == nil {
		return c.connect(key, rest.CopyConfig(c.own))
	} else if key.Name == "" {
		return c.open[key], nil
	}
	return c.load(ctx, key)
}

// load reads a Secret only when it has changed, and connects anew only if its kubeconfig has.
func (c *clusters) load(ctx context.Context, key client.ObjectKey) (*cluster, error) {
	cached, current := drivers.SecretMetadata(), c.open[key]
	if c.cache.Get(ctx, key, cached) == nil && current != nil && current.version == cached.ResourceVersion {
		return current, nil
	}
	var secret corev1.Secret
	if err := c.resolver.Reader.Get(ctx, key, &secret); apierrors.IsNotFound(err) {
		c.close(key)
		return nil, unusable{fmt.Errorf("spec.nodePool.kubeconfigSecretRef: the Secret %s does not exist; create it, or name another", key.Name)}
	} else if err != nil {
		return nil, err
	}
	data := secret.Data[kubeconfig.Key]
	if current == nil || current.digest != sha256.Sum256(data) {
		c.close(key)
		config, err := kubeconfig.Load(data, urlguard.Guard{Loopback: key.Namespace == c.resolver.Home})
		if err == nil {
			current, err = c.connect(key, config)
		}
		if err != nil {
			return nil, unusable{fmt.Errorf("the key %s of the Secret %s: %w", kubeconfig.Key, key.Name, err)}
		}
	}
	current.digest, current.version = sha256.Sum256(data), secret.ResourceVersion
	return current, nil
}

func (c *clusters) connect(key client.ObjectKey, config *rest.Config) (*cluster, error) {
	config.QPS, config.Burst, config.ContentType = 50, 200, runtime.ContentTypeJSON
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(c.life)
	c.open[key] = &cluster{api: core, stop: stop, nodes: watchNodes(core.Nodes(), c.clock, func(node *corev1.Node) {
		for _, request := range members(ctx, c.cache, withUUID+uuidOf(node)) {
			c.queue.Add(request)
		}
	}, func() { c.wake(func(used client.ObjectKey) bool { return used == key }) })}
	go c.open[key].nodes.run(ctx, nil)
	return c.open[key], nil
}

// wake queues the members of some clusters.
func (c *clusters) wake(wanted func(client.ObjectKey) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for member, key := range c.uses {
		if wanted(key) {
			c.queue.Add(reconcile.Request{NamespacedName: member})
		}
	}
}

func (c *clusters) leave(member client.ObjectKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(member)
}

func (c *clusters) drop(member client.ObjectKey) {
	if key, uses := c.uses[member]; uses {
		delete(c.uses, member)
		if c.users[key]--; c.users[key] == 0 {
			delete(c.users, key)
			c.close(key)
		}
	}
}

func (c *clusters) close(key client.ObjectKey) {
	if open := c.open[key]; open != nil {
		open.stop()
		delete(c.open, key)
	}
}

func secretOf(namespace string, pool *api.NodePool) (key client.ObjectKey) {
	if ref := pool.KubeconfigSecretRef; ref != nil {
		key = client.ObjectKey{Namespace: namespace, Name: ref.Name}
	}
	return key
}
