// Package keyring keeps the one Secret that every VM's SSH keys come from. It knows no controller.
package keyring

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/internal/login"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// The Secret's name, and its key, which is the version of its format.
const secretName, secretKey = "drover-login", "v1"

// Keyring makes the Secret when it is first needed.
type Keyring struct {
	Client client.Client
	// Namespace is one that no user of VMs may read.
	Namespace string

	mu     sync.Mutex
	master []byte
}

// Keys returns an owner's.
func (k *Keyring) Keys(ctx context.Context, owner *driverv1.Owner) (login.Keys, error) {
	master, err := k.load(ctx)
	if err != nil {
		return login.Keys{}, fmt.Errorf("the Secret %s/%s cannot be used: %w", k.Namespace, secretName, err)
	}
	return login.Derive(master, owner)
}

func (k *Keyring) load(ctx context.Context) ([]byte, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.master != nil {
		return k.master, nil
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: k.Namespace, Name: secretName}}
	err := k.Client.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if apierrors.IsNotFound(err) {
		secret.Immutable, secret.Data = new(true), map[string][]byte{secretKey: make([]byte, login.MasterBytes)}
		_, _ = rand.Read(secret.Data[secretKey])
		err = k.Client.Create(ctx, secret)
	}
	if err != nil {
		return nil, err
	} else if len(secret.Data[secretKey]) != login.MasterBytes {
		return nil, fmt.Errorf("its key %s must hold %d bytes", secretKey, login.MasterBytes)
	}
	k.master = secret.Data[secretKey]
	return k.master, nil
}
