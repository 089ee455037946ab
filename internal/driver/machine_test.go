package driver_test

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func TestASealedMachineHoldsNoSecret(t *testing.T) {
	secret := []byte("hunter2")
	m := &driverv1.Machine{
		Ignition: secret, CloudInit: &driverv1.CloudInit{UserData: secret, MetaData: secret, NetworkConfig: secret, VendorData: secret},
		Nics: []*driverv1.Nic{{Network: &driverv1.Network{Tunnel: &driverv1.Tunnel{Secret: secret}}}},
	}
	sealed := driver.Sealed(m)
	check.That(t, !bytes.Contains(check.Must(proto.Marshal(sealed))(t), secret), "the secret is in %v", sealed)
	m.CloudInit.UserData = []byte("other")
	check.That(t, !proto.Equal(driver.Sealed(m), sealed), "a change does not show")
}
