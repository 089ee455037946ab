package console_test

import (
	"flag"
	"path/filepath"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

var pictures = flag.String("pictures", "", "a directory for a picture of each page of the console, in both themes")

func TestTheConsole(t *testing.T) {
	s := testenv.Up(t)
	s.Apply(testenv.Object("Provider", "next", "type: qemu"), testenv.Object("VMImage", "template", "source: {vsphere: {templateName: debian}}"))
	s.InBrowser("console.mjs", s.Program, *pictures)

	s.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: viewer}, subjects: [{kind: User, name: viewer}],
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "drover:view"}}`)
	as := func(edit func(*clientcmdapi.AuthInfo)) {
		config, file := check.Must(clientcmd.LoadFromFile(s.Dir.Kubeconfig()))(t), filepath.Join(t.TempDir(), "kubeconfig")
		edit(config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo])
		check.OK(t, clientcmd.WriteToFile(*config, file))
		s.Env = append(s.Env, "KUBECONFIG="+file)
	}
	as(func(user *clientcmdapi.AuthInfo) { user.Impersonate = "viewer" })
	s.InBrowser("refused.mjs", "workers-0", "You are not allowed to do that")
	as(func(user *clientcmdapi.AuthInfo) { *user = clientcmdapi.AuthInfo{Token: "expired"} })
	s.InBrowser("refused.mjs", "", "may have expired")
	_, said, _ := s.Try("", "list")
	check.Contains(t, said, "may have expired")
}

func TestManyVMsAtOnceInTheConsole(t *testing.T) {
	s := testenv.Up(t)
	s.Apply(testenv.Object("Provider", "next", "type: qemu"))
	for _, name := range []string{"one", "two", "other"} {
		s.Feed(testenv.Manifest(name, `providerRef: {name: local}, powerState: "Off"`), "apply", "--wait", "-f", "-")
	}
	s.InBrowser("many.mjs", s.Program)
	var other api.VirtualMachine
	check.OK(t, s.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "other"}, &other))
	check.Equal(t, other.Generation, 1)
}
