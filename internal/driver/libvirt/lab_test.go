package libvirt_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/utils/clock"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	"github.com/drover-vm/drover/internal/driver/libvirt"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/lab/libvirtd"
)

// lab is a host, and what a Provider says about it.
type lab struct {
	*libvirtd.Host

	t       *testing.T
	options libvirt.Options
	config  driver.Config
}

func newLab(t *testing.T) *lab { return labOn(t, libvirtd.Start(t)) }

func labOn(t *testing.T, h *libvirtd.Host) *lab {
	l := &lab{Host: h, t: t}
	l.options = libvirt.Options{DataDir: t.TempDir(), TinyCache: host.TinyCache(t), RestrictNetwork: true, Clock: clock.RealClock{}}
	l.config = driver.Config{Namespace: "a", Name: "lab", HostAccess: true, Endpoint: l.URI(), Connections: driver.DefaultConnections}
	return l
}

func (l *lab) open() driver.Driver {
	return check.Must(libvirt.Opener(l.options)(l.t.Context(), l.config))(l.t)
}

func (l *lab) rig() *drivertest.Rig { return drivertest.NewRig(l.t, l.open) }

// overSSH logs in with a key, through a link that the test can break.
func (l *lab) overSSH() *host.Relay {
	sshd := l.StartSSH()
	link := host.NewRelay(l.t, "tcp", sshd.Address)
	l.config.Endpoint = "qemu+ssh://" + link.Address + "/system"
	l.config.Login = driver.Secret{"username": []byte(libvirtd.User + "\n"), "ssh-privatekey": sshd.PrivateKey, "known_hosts": sshd.KnownHosts(link.Address)}
	return link
}

func (l *lab) overTCP() *host.Relay {
	link := host.NewRelay(l.t, "unix", l.Socket())
	l.config.Endpoint = "qemu+tcp://" + link.Address + "/system"
	return link
}

// hypervisor gives the case with a guest SSH, which alone leads to the guest's ports and screen.
func hypervisor(t *testing.T) drivertest.Hypervisor {
	t.Parallel()
	l := newLab(t)
	connect := l.overTCP
	if strings.Contains(t.Name(), "a_guest_answers") {
		connect = l.overSSH
	}
	l.usePool("open")
	return drivertest.Hypervisor{Link: connect(), Open: l.open, Operator: l.Host, DiskFile: l.top}
}

// usePool gives the Provider a pool in which the test can follow a chain of layers, and returns its directory.
func (l *lab) usePool(name string) string {
	l.config.Defaults.Datastore = name
	return l.AddOpenPool(name)
}

func (l *lab) record(state *driverv1.State) *domain.Record {
	_, r, err := domain.ReadMark(check.Must(l.Definition(state.GetId()).Marshal())(l.t))
	check.OK(l.t, err)
	return r
}

// top goes by the definition, which is what the next start opens.
func (l *lab) top(state *driverv1.State, volumeID string) string {
	return domain.SourceOf(l.record(state).DiskIn(l.Definition(state.GetId()), volumeID).Source)
}

func TestConformance(t *testing.T) { drivertest.RunDirect(t, hypervisor) }

// health is what a new driver says of its Provider.
func (l *lab) health() error {
	d := l.open()
	defer func() { check.OK(l.t, d.Close()) }()
	return check.Err(d.Describe(l.t.Context()))
}

func refusals(r *drivertest.Rig, m *driverv1.Machine) string {
	r.Helper()
	return fmt.Sprint(check.Must(r.Check(r.Context(), m))(r).GetRefusals())
}

// files lists those in the default pool whose names have a part.
func (l *lab) files(part string) []string {
	return slices.DeleteFunc(host.Entries(l.t, l.Path(libvirtd.Images)), func(name string) bool { return !strings.Contains(name, part) })
}

func (l *lab) deleteAll(r *drivertest.Rig, machines ...*driverv1.Machine) {
	for _, m := range machines {
		check.OK(l.t, r.Delete(l.t.Context(), m.GetOwner()))
	}
	check.Equal(l.t, l.Leftovers(), nil)
}

func onNetwork(m *driverv1.Machine, mac string, addresses ...string) *driverv1.Nic {
	nic := m.GetNics()[0]
	nic.Mac, nic.Ip = mac, &driverv1.IpConfig{Addresses: addresses}
	nic.Network = &driverv1.Network{Name: "a/n", Type: driverv1.NetworkType_NETWORK_TYPE_NAT, Subnets: []string{"10.9.0.0/24"}, Gateways: []string{"10.9.0.1"}}
	return nic
}
