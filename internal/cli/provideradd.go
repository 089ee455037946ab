package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/gateway"
)

type newProvider struct {
	kind, endpoint, username string
	// files gives, for a key of the login's Secret, the file that holds its value.
	files    map[string]*string
	ca       string
	insecure bool
	defaults api.ProviderDefaults
	output   format
}

func (a *app) addProviderCommand() *cobra.Command {
	n := newProvider{files: map[string]*string{}}
	cmd := &cobra.Command{
		Use: "add NAME", Short: "Test the login to a hypervisor, and add it as a Provider", Args: names(1, 1),
		Long: "Test the login to a hypervisor, and add it as a Provider.\n\n" +
			"What the flags leave out is asked for. A password is never a flag: it is asked for, or read as a line of standard input.",
		Example: "  drover provider add vcenter --endpoint https://vcenter.example.com --ca-file ca.pem\n" +
			"  drover provider add kvm1 --endpoint qemu+ssh://ops@kvm1/system --ssh-key ~/.ssh/drover --known-hosts ~/.ssh/known_hosts",
		RunE: a.withSession(func(ctx context.Context, s *session, args []string) error { return n.run(ctx, s, args[0]) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&n.kind, "type", "", "vsphere, proxmox, kubevirt, libvirt or qemu (default: what the endpoint or --cluster-kubeconfig shows)")
	flags.StringVar(&n.endpoint, "endpoint", "", "https://VCENTER, https://NODE:8006, or a libvirt URI such as qemu:///system")
	flags.StringVar(&n.username, "username", "", "user to log in as, or the ID of an API token of Proxmox VE")
	n.files["kubeconfig"] = flags.String("cluster-kubeconfig", "", "kubeconfig of KubeVirt's cluster (default: Drover's own cluster)")
	n.files["ssh-privatekey"] = flags.String("ssh-key", "", "file with a private key for SSH, in place of a password")
	n.files["known_hosts"] = flags.String("known-hosts", "", "known_hosts file with the host's key")
	n.files["tls.crt"] = flags.String("client-cert", "", "file with a client certificate, for qemu+tls")
	n.files["tls.key"] = flags.String("client-key", "", "file with that certificate's key")
	flags.StringVar(&n.ca, "ca-file", "", "file with the authority that signs the hypervisor's certificate")
	flags.BoolVar(&n.insecure, "insecure", false, "accept any certificate or host key")
	for flag, value := range map[string]*string{
		"datacenter": &n.defaults.Datacenter, "cluster": &n.defaults.Cluster, "resource-pool": &n.defaults.ResourcePool, "folder": &n.defaults.Folder,
		"datastore": &n.defaults.Datastore, "storage-pod": &n.defaults.StoragePod, "network": &n.defaults.Network,
	} {
		flags.StringVar(value, flag, "", "the "+strings.ReplaceAll(flag, "-", " ")+" of VMs that name none")
	}
	cmd.MarkFlagsRequiredTogether("client-cert", "client-key")
	n.output.addTo(cmd)
	return cmd
}

// run stores nothing before the manager has logged in, from where it runs.
func (n *newProvider) run(ctx context.Context, s *session, name string) error {
	if err := s.client.Get(ctx, s.key(name), &api.Provider{}); err == nil {
		return fmt.Errorf("there already is a Provider %s; choose another name, or edit that one", name)
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	for _, suffix := range []string{loginSuffix, caSuffix} {
		if s.client.Get(ctx, s.key(name+suffix), &corev1.Secret{}) == nil {
			return fmt.Errorf("there already is a Secret %s, perhaps of a Provider that has been deleted; delete it too, or choose another name", name+suffix)
		}
	}
	trial, err := n.gather(ctx, s.prompter(), name)
	if err != nil {
		return err
	}
	provider := &api.Provider{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name}, Spec: trial.Spec}
	if err := s.client.Create(ctx, provider.DeepCopy(), client.DryRunAll); err != nil {
		return err
	}
	hypervisor, err := s.try(ctx, name, trial)
	if err != nil {
		return fmt.Errorf("%s was not added: %w", name, err)
	}
	var objects []client.Object
	for suffix, data := range map[string]map[string][]byte{loginSuffix: trial.Login, caSuffix: trial.CA} {
		if len(data) > 0 {
			objects = append(objects, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name + suffix}, Data: data})
		}
	}
	if err := s.createAll(ctx, append(objects, provider)); err != nil {
		return err
	}
	return n.output.print(s.out, presentable(provider),
		fmt.Sprintf("%s is added: %s\nto see the VMs that it has, run: drover adopt %[1]s --dry-run\n", name, hypervisor))
}

// The names of a Provider's Secrets end in these.
const loginSuffix, caSuffix = "-login", "-ca"

func (n *newProvider) gather(ctx context.Context, p prompter, name string) (t gateway.Trial, err error) {
	if *n.files["kubeconfig"] != "" {
		n.kind = cmp.Or(n.kind, string(api.ProviderTypeKubeVirt))
	}
	if n.kind = strings.ToLower(n.kind); !api.ProviderType(n.kind).RunsOnItsHost() && n.kind != string(api.ProviderTypeKubeVirt) {
		if err := p.ask(ctx, &n.endpoint, "Endpoint (https://VCENTER, qemu+ssh://USER@HOST/system, qemu:///system)", "--endpoint", false); err != nil {
			return t, err
		}
	}
	if n.endpoint != "" && !strings.Contains(n.endpoint, "://") {
		n.endpoint = fmt.Sprintf(cmp.Or(map[string]string{"libvirt": "qemu+ssh://%s/system"}[n.kind], "https://%s"), n.endpoint)
	}
	address, err := url.Parse(n.endpoint)
	if err != nil {
		return t, errors.New("the endpoint is not a URL")
	}
	n.kind = cmp.Or(n.kind, map[string]string{"8006": "proxmox"}[address.Port()], map[bool]string{true: "vsphere", false: "libvirt"}[strings.HasPrefix(address.Scheme, "http")])
	t.Spec = api.ProviderSpec{Type: api.ProviderType(n.kind), Endpoint: n.endpoint, InsecureSkipVerify: n.insecure}
	if n.defaults != (api.ProviderDefaults{}) {
		t.Spec.Defaults = &n.defaults
	}

	t.Login = map[string][]byte{}
	for key, file := range n.files {
		if *file == "" {
			continue
		} else if t.Login[key], err = os.ReadFile(*file); err != nil {
			return t, err
		}
	}
	if n.ca != "" {
		t.CA, t.Spec.CABundleRef = map[string][]byte{}, &api.LocalObjectReference{Name: name + caSuffix}
		if t.CA["ca.crt"], err = os.ReadFile(n.ca); err != nil {
			return t, err
		}
	}
	if t.Spec.Type == api.ProviderTypeVSphere || t.Spec.Type == api.ProviderTypeProxmox || strings.HasSuffix(address.Scheme, "ssh") {
		err = n.askForLogin(ctx, p, address, t.Login)
	}
	if len(t.Login) > 0 {
		t.Spec.CredentialSecretRef = &api.ObjectRef{Name: name + loginSuffix}
	}
	return t, err
}

func (n *newProvider) askForLogin(ctx context.Context, p prompter, address *url.URL, login map[string][]byte) error {
	n.username = cmp.Or(n.username, address.User.Username())
	err := p.ask(ctx, &n.username, "User", "--username", false)
	if login["username"] = []byte(n.username); err != nil || login["ssh-privatekey"] != nil {
		return err
	}
	var password string
	err = p.ask(ctx, &password, "Password", "it as a line of standard input", true)
	if login["password"] = []byte(password); n.kind == string(api.ProviderTypeProxmox) && strings.Contains(n.username, "!") {
		clear(login)
		login["token_id"], login["token_secret"] = []byte(n.username), []byte(password)
	}
	return err
}

func (s *session) try(ctx context.Context, name string, trial gateway.Trial) (hypervisor string, _ error) {
	var status metav1.Status
	err := s.post(ctx, gateway.TrialPath(s.namespace, name), trial, &status)
	return status.Message, err
}

// createAll makes all of the objects or none.
func (s *session) createAll(ctx context.Context, objects []client.Object) error {
	for i, obj := range objects {
		if err := s.client.Create(ctx, obj); err != nil {
			for _, made := range slices.Backward(objects[:i]) {
				err = errors.Join(err, s.client.Delete(context.WithoutCancel(ctx), made))
			}
			return err
		}
	}
	return nil
}
