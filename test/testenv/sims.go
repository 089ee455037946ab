package testenv

import (
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/sim/pvecluster"
	"github.com/drover-vm/drover/test/sim/standin"
	"github.com/drover-vm/drover/test/sim/vcenter"
)

func (s *Standalone) file(content []byte) string {
	path := filepath.Join(s.TempDir(), "file")
	check.OK(s, os.WriteFile(path, content, 0o600))
	return path
}

// NewVCenter starts a simulated one for the length of the test. flags are those of `provider add` that lead to it.
func (s *Standalone) NewVCenter() (_ *vcenter.VCenter, flags []string) {
	v := check.Must(vcenter.Start())(s)
	s.Cleanup(v.Close)
	return v, []string{"--endpoint", v.URL, "--ca-file", s.file(v.CA)}
}

// AddVCenter starts a simulated vCenter, and adds it as the Provider vcenter.
func (s *Standalone) AddVCenter() *vcenter.VCenter {
	s.Helper()
	v, flags := s.NewVCenter()
	s.Feed(vcenter.Username+"\n"+vcenter.Password+"\n", append([]string{"provider", "add", "vcenter"}, flags...)...)
	return v
}

// AddProxmox starts a simulated cluster, and adds it as the Provider pve.
func (s *Standalone) AddProxmox() *pvecluster.Cluster {
	s.Helper()
	c := check.Must(pvecluster.Start(host.SharedIfThere("data", "proxmox-ve", "api.json")))(s)
	s.Cleanup(func() {
		c.Close()
		check.Equal(s, c.Violations(), nil)
	})
	s.Feed(pvecluster.TokenID+"\n"+pvecluster.TokenSecret+"\n", "provider", "add", "pve", "--type", "proxmox", "--endpoint", c.URL, "--ca-file", s.file(c.CA))
	secret := &corev1.Secret{}
	provider, admin := &api.Provider{}, s.Client()
	check.OK(s, admin.Get(s.Context(), client.ObjectKey{Namespace: "default", Name: "pve"}, provider))
	secret.Namespace, secret.Name, secret.StringData = provider.Namespace, provider.Spec.CredentialSecretRef.Name, c.SSHLogin()
	check.OK(s, admin.Patch(s.Context(), secret, client.Merge))
	return c
}

// AddKubeVirt starts a stand-in on the standalone's own API server, and adds that through a kubeconfig as the Provider virt.
func (s *Standalone) AddKubeVirt() (*standin.KubeVirt, standin.Operator) {
	s.Helper()
	k := check.Must(standin.Start(check.Must(Config(s.Dir.Kubeconfig()))(s), host.SharedIfThere("data", "kubevirt")))(s)
	s.Cleanup(func() {
		k.Close()
		check.Equal(s, k.Violations(), nil)
	})
	in := k.NewNamespace()
	s.Do("provider", "add", "virt", "--cluster-kubeconfig", s.file(k.Kubeconfig(k.Address, in.Namespace, "")))
	return k, in
}
