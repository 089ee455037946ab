// Package login runs commands in guests: over SSH, with keys that Drover gave them, or else through their agents. It
// knows the driver interface, and no controller or hypervisor.
package login

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/drover-vm/drover/internal/cloudinit"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// MasterBytes is the length of the secret that all keys come from.
const MasterBytes = 32

// Keys are one VM's. They are worked out and not stored, so a VM costs no Secret, and no guest learns another's.
type Keys struct {
	client, host ssh.Signer
	// ForGuest is what the guest must be given.
	ForGuest cloudinit.Login
}

// Derive returns an owner's keys. How it does so is part of the stored format, as guests keep them. They are ECDSA
// keys because those have an encoding without random bytes, and work in FIPS mode.
func Derive(master []byte, owner *driverv1.Owner) (Keys, error) {
	client, clientErr := deriveKey(master, driver.Derive(owner, "ssh client"))
	host, hostErr := deriveKey(master, driver.Derive(owner, "ssh host"))
	if err := errors.Join(clientErr, hostErr); err != nil {
		return Keys{}, err
	}
	var k Keys
	k.client, clientErr = ssh.NewSignerFromKey(client)
	k.host, hostErr = ssh.NewSignerFromKey(host)
	der, err := x509.MarshalECPrivateKey(host)
	if err := errors.Join(clientErr, hostErr, err); err != nil {
		return Keys{}, err
	}
	line := func(s ssh.Signer) string { return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(s.PublicKey()))) }
	k.ForGuest = cloudinit.Login{
		AuthorizedKey:  line(k.client) + " drover",
		HostPublicKey:  line(k.host),
		HostPrivateKey: string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})),
	}
	return k, nil
}

func deriveKey(master []byte, purpose string) (*ecdsa.PrivateKey, error) {
	scalar, err := hkdf.Key(sha256.New, master, nil, purpose, 32)
	if err != nil {
		return nil, err
	}
	// This keeps it below the order of the curve.
	scalar[0] &= 0x7f
	return ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
}
