package standalone

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/durable"
)

// The files in pki. The first three last, so that kubeconfigs and tokens do; the rest are made anew at each start.
const (
	clusterCAFile      = "ca.pem"
	frontProxyCAFile   = "front-proxy-ca.pem"
	serviceAccountFile = "service-account.key"
	servingFile        = "apiserver.pem"
	frontProxyFile     = "front-proxy.pem"
	// The API server republishes the CA files that it is given, so it gets ones that hold no key.
	clusterTrustFile    = "ca.crt"
	frontProxyTrustFile = "front-proxy-ca.crt"
)

const (
	validity       = 10 * 365 * 24 * time.Hour
	frontProxyName = "front-proxy"
)

// identity is a certificate and its key.
type identity struct {
	certPEM, keyPEM []byte
	tls             tls.Certificate
}

func (i identity) bundle() []byte { return append(append([]byte{}, i.certPEM...), i.keyPEM...) }

// pki has two authorities, so that no user's certificate can pass for the front proxy's and claim to be anyone.
type pki struct {
	dir                 datadir.Dir
	cluster, frontProxy identity
}

func (p *pki) path(name string) string { return p.dir.Path("pki", name) }

func openPKI(dir datadir.Dir) (p *pki, err error) {
	p = &pki{dir: dir}
	if err := os.MkdirAll(p.path(""), 0o700); err != nil {
		return nil, err
	}
	if p.cluster, err = p.authority(clusterCAFile, "drover"); err != nil {
		return nil, err
	}
	if p.frontProxy, err = p.authority(frontProxyCAFile, "drover-front-proxy"); err != nil {
		return nil, err
	}
	if _, err := p.keep(serviceAccountFile, keyutil.MakeEllipticPrivateKeyPEM); err != nil {
		return nil, err
	}
	serving, servingErr := p.cluster.issueServer("localhost")
	proxy, proxyErr := p.frontProxy.issueClient(frontProxyName)
	if err := errors.Join(servingErr, proxyErr); err != nil {
		return nil, err
	}
	for name, data := range map[string][]byte{
		servingFile: serving.bundle(), frontProxyFile: proxy.bundle(),
		clusterTrustFile: p.cluster.certPEM, frontProxyTrustFile: p.frontProxy.certPEM,
	} {
		if err := durable.WriteFile(p.path(name), data); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// keep returns a file's content, which it makes on the first start.
func (p *pki) keep(name string, create func() ([]byte, error)) ([]byte, error) {
	data, err := os.ReadFile(p.path(name))
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	if data, err = create(); err != nil {
		return nil, err
	}
	return data, durable.WriteFile(p.path(name), data)
}

func (p *pki) authority(file, name string) (identity, error) {
	bundle, err := p.keep(file, func() ([]byte, error) {
		ca, err := identity{}.issue(&x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign})
		return ca.bundle(), err
	})
	if err != nil {
		return identity{}, err
	}
	pair, err := tls.X509KeyPair(bundle, bundle)
	if err != nil {
		return identity{}, fmt.Errorf("%s is damaged (%w); remove it to get a new one, which ends all old kubeconfigs", p.path(file), err)
	}
	return newIdentity(pair.Leaf, pair.PrivateKey)
}

func (i identity) issueServer(name string) (identity, error) {
	return i.issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, IPAddresses: []net.IP{net.ParseIP(loopback)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
}

func (i identity) issueClient(user string, groups ...string) (identity, error) {
	return i.issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: user, Organization: groups}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// issue signs a certificate for a new key. The zero identity makes one that signs itself.
func (i identity) issue(template *x509.Certificate) (identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return identity{}, err
	}
	// A day's grace lets the host's clock be set back.
	template.NotBefore, template.NotAfter = time.Now().Add(-24*time.Hour), time.Now().Add(validity)
	template.KeyUsage |= x509.KeyUsageDigitalSignature
	template.BasicConstraintsValid = true
	parent, signer := i.tls.Leaf, i.tls.PrivateKey
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return identity{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return identity{}, err
	}
	return newIdentity(leaf, key)
}

func newIdentity(leaf *x509.Certificate, key crypto.PrivateKey) (identity, error) {
	certPEM, certErr := cert.EncodeCertificates(leaf)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	pair := tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}
	return identity{certPEM: certPEM, keyPEM: keyPEM, tls: pair}, errors.Join(certErr, keyErr)
}
