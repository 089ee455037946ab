package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	instancetype "github.com/drover-vm/drover/api/instancetype/v1beta1"
	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/internal/process"
)

// fieldManager is who the API server records as the author of what the command writes.
const fieldManager = "drover"

// kinds has each after those that it can refer to.
var kinds = []string{
	"Provider", "VMClass", "VMImage", "VMNetworkAttachment", "VMPlacementPolicy", "VirtualMachine", "VMSnapshot", "VMClone", "VMMigration", "VMSet",
}

// kindNamed finds the group of a kind, or of its list.
func kindNamed(kind string) schema.GroupVersionKind {
	return cmp.Or(map[string]schema.GroupVersion{
		"MigrationPlan": drover.GroupVersion, "DiskClaim": drover.GroupVersion, "Secret": corev1.SchemeGroupVersion, "Event": corev1.SchemeGroupVersion,
		"Sandbox": agents.GroupVersion, "SandboxWarmPool": ext.GroupVersion, "ControllerRevision": appsv1.SchemeGroupVersion,
	}[strings.TrimSuffix(kind, "List")], api.GroupVersion).WithKind(kind)
}

// session is a connection to an API server, in one namespace.
type session struct {
	*app

	config    *rest.Config
	client    client.WithWatch
	namespace string
	// knownHome is empty until home has asked.
	knownHome string
}

// home returns the home namespace, or the session's own while no manager says which that is.
func (s *session) home(ctx context.Context) string {
	if s.knownHome != "" {
		return s.knownHome
	}
	httpClient, clientErr := rest.HTTPClientFor(s.config)
	server, _, serverErr := rest.DefaultServerUrlFor(s.config)
	if cmp.Or(clientErr, serverErr) != nil {
		return s.namespace
	}
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("apis", gateway.GroupVersion.String()).String(), nil)
	if response, err := httpClient.Do(request); err == nil {
		s.knownHome, _ = response.Header.Get(gateway.HomeHeader), response.Body.Close()
	}
	return cmp.Or(s.knownHome, s.namespace)
}

func (a *app) connect() (*session, error) {
	silenceLibraries()
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = a.kubeconfig, nil
	if a.kubeconfig == "" && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		var err error
		if rules.ExplicitPath, err = a.standaloneKubeconfig(); err != nil {
			return nil, err
		}
	}
	overrides := &clientcmd.ConfigOverrides{}
	overrides.Context.Namespace = a.namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("there is no running standalone and no kubeconfig; start one with: drover up --detach")
	} else if err != nil {
		return nil, err
	}
	config.QPS, config.WarningHandler = -1, rest.NewWarningWriter(a.err, rest.WarningWriterOptions{Deduplicate: true})
	if a.dryRun {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return pretender{next, a.deeds} })
	}
	s := &session{app: a, config: config}
	if s.namespace, _, err = loader.Namespace(); err != nil {
		return nil, err
	}

	scheme := runtime.NewScheme()
	if err := errors.Join(api.AddToScheme(scheme), drover.AddToScheme(scheme), corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme), instancetype.AddToScheme(scheme),
		agents.AddToScheme(scheme), ext.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	// Knowing our own kinds saves a round of discovery.
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range kinds {
		mapper.Add(api.GroupVersion.WithKind(kind), meta.RESTScopeNamespace)
	}
	for _, kind := range []string{"MigrationPlan", "DiskClaim", "Secret", "Event"} {
		mapper.Add(kindNamed(kind), meta.RESTScopeNamespace)
	}
	mapper.Add(appsv1.SchemeGroupVersion.WithKind("ControllerRevision"), meta.RESTScopeNamespace)
	mapper.Add(instancetype.GroupVersion.WithKind(instancetype.Kind), meta.RESTScopeNamespace)
	mapper.Add(instancetype.GroupVersion.WithKind(instancetype.ClusterKind), meta.RESTScopeRoot)
	mapper.AddSpecific(agents.GroupVersion.WithKind("Sandbox"), agents.GroupVersion.WithResource("sandboxes"), agents.GroupVersion.WithResource("sandbox"), meta.RESTScopeNamespace)
	for _, kind := range []string{"SandboxTemplate", "SandboxWarmPool", "SandboxClaim"} {
		mapper.Add(ext.GroupVersion.WithKind(kind), meta.RESTScopeNamespace)
	}
	mapper.Add(ext.GroupVersion.WithKind("NodeInventory"), meta.RESTScopeRoot)
	s.client, err = client.NewWithWatch(config, client.Options{Scheme: scheme, Mapper: mapper, FieldOwner: fieldManager})
	return s, err
}

// standaloneKubeconfig returns that of the running standalone, or nothing. A standalone that was asked for by name
// never gives way to some cluster in ~/.kube/config.
func (a *app) standaloneKubeconfig() (string, error) {
	named := a.dataDir != "" || os.Getenv(datadir.Variable) != ""
	dir, err := datadir.Locate(a.dataDir)
	if err != nil && !named {
		return "", nil
	} else if err != nil {
		return "", err
	}
	holder, err := dir.Holder()
	switch {
	case err != nil && !named:
		return "", nil
	case errors.Is(err, process.ErrNone):
		return "", fmt.Errorf("no standalone is running in %s; start it with: drover up --detach", dir)
	case err != nil:
		return "", err
	}
	holder.Release()
	if _, err := os.Stat(dir.Kubeconfig()); err != nil {
		return "", fmt.Errorf("the standalone in %s is starting or stopping; try again in a few seconds", dir)
	}
	return dir.Kubeconfig(), nil
}

func (s *session) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: s.namespace, Name: name}
}

func (s *session) scope(allNamespaces bool) client.InNamespace {
	if allNamespaces {
		return ""
	}
	return client.InNamespace(s.namespace)
}

func (s *session) get(ctx context.Context, name string) (*api.VirtualMachine, error) {
	vm := &api.VirtualMachine{}
	err := s.client.Get(ctx, s.key(name), vm)
	if apierrors.IsNotFound(err) {
		return nil, noSuchVM(s.key(name))
	}
	return vm, err
}

func noSuchVM(key client.ObjectKey) error {
	return fmt.Errorf("there is no VM %s in the namespace %s; see: drover list", key.Name, key.Namespace)
}

// presentable restores the kind that a typed client drops, and hides bookkeeping as kubectl does.
func presentable[T client.Object](obj T) T {
	obj.GetObjectKind().SetGroupVersionKind(kindNamed(reflect.TypeOf(obj).Elem().Name()))
	obj.SetManagedFields(nil)
	return obj
}

// withSession makes a command's RunE from a function that needs the API server.
func (a *app) withSession(run func(ctx context.Context, s *session, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := a.connect()
		if err != nil {
			return err
		}
		return run(cmd.Context(), s, args)
	}
}
