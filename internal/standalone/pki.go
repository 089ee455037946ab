package standalone

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/pki"
)

// The files in pki. The first four last, so that kubeconfigs, tokens and Secrets do; the rest are made anew at each start.
const (
	clusterCAFile      = "ca.pem"
	frontProxyCAFile   = "front-proxy-ca.pem"
	serviceAccountFile = "service-account.key"
	encryptionFile     = "encryption.yaml"
	servingFile        = "apiserver.pem"
	frontProxyFile     = "front-proxy.pem"
	// The API server republishes the CA files that it is given, so it gets ones that hold no key.
	clusterTrustFile    = "ca.crt"
	frontProxyTrustFile = "front-proxy-ca.crt"
)

const (
	validity       = 10 * pki.Year
	frontProxyName = "front-proxy"
)

// keys has two authorities, so that no user's certificate can pass for the front proxy's and claim to be anyone.
type keys struct {
	dir                 datadir.Dir
	cluster, frontProxy pki.Identity
}

func (p *keys) path(name string) string { return p.dir.Path("pki", name) }

func openKeys(dir datadir.Dir) (p *keys, err error) {
	p = &keys{dir: dir}
	if err := os.MkdirAll(p.path(""), 0o700); err != nil {
		return nil, err
	}
	if p.cluster, err = p.authority(clusterCAFile, "drover"); err != nil {
		return nil, err
	}
	if p.frontProxy, err = p.authority(frontProxyCAFile, "drover-front-proxy"); err != nil {
		return nil, err
	}
	_, accountErr := p.keep(serviceAccountFile, keyutil.MakeEllipticPrivateKeyPEM)
	serving, servingErr := issueServer(p.cluster, "localhost")
	proxy, proxyErr := issueClient(p.frontProxy, frontProxyName)
	if err := errors.Join(accountErr, servingErr, proxyErr, p.keepEncryption()); err != nil {
		return nil, err
	}
	for name, data := range map[string][]byte{
		servingFile: serving.Bundle(), frontProxyFile: proxy.Bundle(),
		clusterTrustFile: p.cluster.CertPEM, frontProxyTrustFile: p.frontProxy.CertPEM,
	} {
		if err := durable.WriteFile(p.path(name), data); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// keep returns a file's content, which it makes on the first start.
func (p *keys) keep(name string, create func() ([]byte, error)) ([]byte, error) {
	return durable.Keep(p.path(name), create)
}

// encryptedMark, in the data directory, says that etcd has Secrets that need encryptionFile.
const encryptedMark = "etcd/encrypted"

// keepEncryption never replaces a key that is missing: that may be only a volume that has not been mounted.
func (p *keys) keepEncryption() error {
	_, err := p.keep(encryptionFile, func() ([]byte, error) {
		if _, err := os.Stat(p.dir.Path(encryptedMark)); err == nil {
			return nil, fmt.Errorf("%s is missing, and no Secret can be read without it; put it back", p.path(encryptionFile))
		}
		key := make([]byte, 32)
		_, _ = rand.Read(key)
		return fmt.Appendf(nil, `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - secretbox: {keys: [{name: "1", secret: %q}]}
      - identity: {}
`, base64.StdEncoding.EncodeToString(key)), nil
	})
	if err != nil {
		return err
	}
	return cmp.Or(os.MkdirAll(p.dir.Path("etcd"), 0o700), os.WriteFile(p.dir.Path(encryptedMark), nil, 0o600))
}

// authority gives one that is due its ten years again, with the same key, so that kubeconfigs stay good.
func (p *keys) authority(file, name string) (pki.Identity, error) {
	end := time.Now().Add(validity)
	bundle, err := p.keep(file, func() ([]byte, error) {
		ca, err := pki.NewAuthority(name, end)
		return ca.Bundle(), err
	})
	if err != nil {
		return pki.Identity{}, err
	}
	ca, err := pki.Parse(bundle, bundle)
	if err != nil {
		return ca, fmt.Errorf("%s is damaged (%w); remove it to get a new one, which ends all old kubeconfigs", p.path(file), err)
	} else if time.Until(ca.TLS.Leaf.NotAfter) > validity/3 {
		return ca, nil
	}
	if ca, err = ca.Extended(end); err != nil {
		return ca, err
	}
	return ca, durable.WriteFile(p.path(file), ca.Bundle())
}

func issueServer(ca pki.Identity, name string) (pki.Identity, error) {
	template := pki.For(name, x509.ExtKeyUsageServerAuth)
	template.IPAddresses = []net.IP{net.ParseIP(loopback)}
	return ca.Issue(template, time.Now().Add(validity))
}

func issueClient(ca pki.Identity, user string, groups ...string) (pki.Identity, error) {
	return ca.Issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: user, Organization: groups}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, time.Now().Add(validity))
}
