package sandboxes

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/networks"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/sandbox"
	"github.com/drover-vm/drover/internal/sandbox/podspec"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// The reasons that agent-sandbox's clients know, and that several kinds have. They give up at the first.
const (
	reasonInvalid = "InvalidConfiguration"
	reasonReady   = "DependenciesReady"
	reasonWaiting = "DependenciesNotReady"
	reasonError   = "ReconcilerError"
)

// lookAgainAfter is how often a Secret or ConfigMap that is missing is looked for, and room on a node.
const lookAgainAfter = 5 * time.Second

var errGreeting = &status.NotReady{Reason: reasonWaiting, Message: "a node has yet to be heard; " + sandbox.Underway, After: 100 * time.Millisecond}

func waiting(message string) *status.NotReady {
	return &status.NotReady{Reason: reasonWaiting, Message: message, After: lookAgainAfter}
}

func refused(refusals []string) error {
	if len(refusals) == 0 {
		return nil
	}
	return status.Stalled(reasonInvalid, "%s", strings.Join(slices.Sorted(slices.Values(refusals)), "; "))
}

// resolve fails with a NotReady for a Blueprint that cannot be started now.
func (f *Fleet) resolve(ctx context.Context, namespace string, b agents.Blueprint) (podspec.Resolved, error) {
	r, err := podspec.Resolve(podspec.Inputs{Blueprint: b, Namespace: namespace, AtHome: namespace == f.Resolver.Home, Data: func(kind, name string) (map[string][]byte, error) {
		var (
			secret    corev1.Secret
			configMap corev1.ConfigMap
		)
		if len(name) == 0 || strings.ContainsAny(name, "/%") {
			return nil, nil
		}
		err := f.Live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, map[string]client.Object{"Secret": &secret, "ConfigMap": &configMap}[kind])
		if err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		data := map[string][]byte{}
		for key, text := range configMap.Data {
			data[key] = []byte(text)
		}
		maps.Copy(data, configMap.BinaryData)
		maps.Copy(data, secret.Data)
		return data, nil
	}})
	if err := cmp.Or(err, refused(r.Refusals)); err != nil || len(r.Missing) == 0 {
		return r, err
	}
	return r, waiting(strings.Join(r.Missing, "; "))
}

// rules let nothing pass if they come with an error. template is empty for none.
func (f *Fleet) rules(ctx context.Context, namespace, template string, labels map[string]string) (rules sandbox.Rules, err error) {
	var (
		found    ext.SandboxTemplate
		within   corev1.Namespace
		refusals []string
	)
	if template != "" {
		err = f.certainly(ctx, client.ObjectKey{Namespace: namespace, Name: template}, &found)
	}
	switch {
	case apierrors.IsNotFound(err):
		err = status.Stalled(reasonWaiting, "its SandboxTemplate %s is gone, so it reaches no address", template)
	case err != nil:
	case found.Spec.NetworkPolicyManagement == "Unmanaged":
		rules.Network, err = f.unmanaged(ctx)
	default:
		rules, refusals = podspec.Rules(&found.Spec)
		err = refused(refusals)
	}
	if namespaceErr := f.certainly(ctx, client.ObjectKey{Name: namespace}, &within); namespaceErr != nil {
		return sandbox.Rules{}, namespaceErr
	}
	rules.Labels, rules.NamespaceLabels = labels, within.Labels
	return rules, err
}

// unmanaged is the policy of the network that the home namespace's first Provider with one names.
func (f *Fleet) unmanaged(ctx context.Context) ([]byte, error) {
	var providers api.ProviderList
	if err := f.client.List(ctx, &providers, client.InNamespace(f.Resolver.Home), client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	naming := slices.DeleteFunc(providers.Items, func(p api.Provider) bool { return p.Spec.SandboxNetworkRef == nil })
	if len(naming) == 0 {
		return nil, refused([]string{"spec.networkPolicyManagement: Unmanaged takes the rules of the network in a Provider's sandboxNetworkRef, and none has one"})
	}
	var object api.VMNetworkAttachment
	name := slices.MinFunc(naming, func(a, b api.Provider) int { return cmp.Compare(a.Name, b.Name) }).Spec.SandboxNetworkRef.Name
	if err := f.Resolver.Get(ctx, "VMNetworkAttachment", client.ObjectKey{Namespace: f.Resolver.Home, Name: name}, &object); err != nil {
		return nil, waiting(err.Error())
	}
	network, err := networks.Load(ctx, f.Resolver, &object, api.ProviderTypeQEMU)
	if err != nil {
		return nil, waiting("the VMNetworkAttachment " + name + " cannot be used: " + err.Error())
	}
	// This is taken back on the node, and keeps a policy without rules from being empty.
	policy := cmp.Or(proto.CloneOf(network.Policy()), &driverv1.NicPolicy{})
	policy.AnySource = true
	return proto.MarshalOptions{Deterministic: true}.Marshal(policy)
}

// share is that of the ith among so many.
func share(total int64, i, among int) int64 { return (total + int64(among-1-i)) / int64(among) }

// limits are each node's even share of a namespace's quotas, so that no node has to ask another.
func (f *Fleet) limits(ctx context.Context, namespace string, nodes []*node) (map[*node]sandbox.Budget, error) {
	var quotas corev1.ResourceQuotaList
	err := f.client.List(ctx, &quotas, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	least := func(line corev1.ResourceName, shift, i int) (limit *int64) {
		const most = 1 << 60
		for _, quota := range quotas.Items {
			if hard, has := quota.Spec.Hard[line]; has && hard.CmpInt64(most) < 0 {
				limit = new(min(share(hard.Value()>>shift, i, len(nodes)), *cmp.Or(limit, new(int64(most)))))
			}
		}
		return limit
	}
	limits := map[*node]sandbox.Budget{}
	for i, n := range nodes {
		limits[n] = sandbox.Budget{Count: least(agents.QuotaSandboxes, 0, i), MemoryMiB: least(agents.QuotaMemory, 20, i)}
	}
	return limits, err
}
