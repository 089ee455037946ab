// Package vcenter is govmomi's simulator, made more like a vCenter 8: it keeps all of a clone's spec, refuses what a
// running VM cannot take, checks passwords, has guests, snapshots and clones with their chains of files, exports
// disks and tracks their changes, and tells a property collector of every change. No guest runs. Any number can run in one process.
package vcenter

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"net/url"
	"os"
	"sync"

	"github.com/vmware/govmomi"
	pbm "github.com/vmware/govmomi/pbm/simulator"
	"github.com/vmware/govmomi/session"
	"github.com/vmware/govmomi/simulator"
	vapi "github.com/vmware/govmomi/vapi/simulator"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/test/sim/platter"
)

// The names of what a new VCenter has: one of each, so that a Provider needs no defaults. The cluster has two hosts,
// and the distributed switch no port group but that of its uplinks.
const (
	Datacenter = "dc"
	Cluster    = "cluster"
	Datastore  = "datastore"
	Network    = "VM Network"
	Switch     = "dvs"
	// Template has a disk of 1 GiB and a NIC.
	Template = "linux"
	// GPUProfile is offered by the first of Hosts alone.
	GPUProfile = "grid_t4-4q"
)

// Hosts are the cluster's.
var Hosts = []string{"esx-1", "esx-2"}

// The accounts: a Provider's at first, and one in every guest.
const (
	Username      = `VSPHERE.LOCAL\drover`
	Password      = "s1m <&> pass"
	GuestUsername = "root"
	GuestPassword = "guest-pass"

	// operator is the account of Client, and its user agent.
	operator = "operator"
)

type ref = types.ManagedObjectReference

// VCenter is one simulator on loopback.
type VCenter struct {
	// URL is https://Address, whose certificate CA signs, in PEM.
	URL, Address string
	CA           []byte
	// Client is an administrator's, whose requests are not recorded.
	Client *govmomi.Client

	model  *simulator.Model
	server *httptest.Server
	dir    string
	closed chan struct{}
	// world is held while one of our methods or tasks changes anything, and while a collector reads.
	world sync.Mutex
	work  sync.WaitGroup
	site  site
	// chains remembers what each detached disk is built on, by its file. world guards it, and held.
	chains map[string]*flat
	held   int
	// world guards these too. exports are by their leases.
	exports    map[string]export
	lastUpload string
	autostart  *types.HostAutoStartManagerConfig
	platters   platter.Store

	// mu guards the rest.
	mu         sync.Mutex
	password   string
	requests   []Request
	collectors map[ref]*collector
	faults     map[string][]types.BaseMethodFault
	holds      map[string]chan struct{}
	cancels    map[ref]func()
	serial     int
	guests     guests
	stock      bool
}

// Start returns a VCenter that is ready.
func Start() (_ *VCenter, err error) {
	v := &VCenter{
		model: simulator.VPX(), closed: make(chan struct{}), password: Password,
		collectors: map[ref]*collector{}, faults: map[string][]types.BaseMethodFault{}, holds: map[string]chan struct{}{},
		cancels: map[ref]func(){}, chains: map[string]*flat{}, exports: map[string]export{},
	}
	v.model.Datacenter = 0
	about := &v.model.ServiceContent.About
	about.Version, about.ApiVersion, about.FullName = "8.0.3", "8.0.3.0", "VMware vCenter Server 8.0.3 (simulated)"
	if v.dir, err = os.MkdirTemp("", "vcenter"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			v.Close()
		}
	}()
	v.platters = platter.Store(v.dir)
	if err := v.model.Create(); err != nil {
		return nil, err
	}
	v.serve()
	u := *v.model.Service.Listen
	client := soap.NewClient(&u, false)
	client.UserAgent = operator
	client.DefaultTransport().TLSClientConfig = &tls.Config{RootCAs: v.roots(), MinVersion: tls.VersionTLS12}
	inner, err := vim25.NewClient(context.Background(), client)
	if err != nil {
		return nil, err
	}
	v.Client = &govmomi.Client{Client: inner, SessionManager: session.NewManager(inner)}
	if err := v.Client.Login(context.Background(), u.User); err != nil {
		return nil, err
	}
	return v, v.furnish()
}

// OperatorLogin is that of Client, for the REST API.
func (v *VCenter) OperatorLogin() *url.Userinfo { return v.model.Service.Listen.User }

func (v *VCenter) registry() *simulator.Registry { return v.model.Map() }

// Advertise has uploads go to an address that leads here, for a client that cannot reach this loopback.
func (v *VCenter) Advertise(address string) {
	v.URL = "https://" + address
	v.registry().OptionManager().UpdateOptions(&types.UpdateOptions{ChangedValue: []types.BaseOptionValue{
		&types.OptionValue{Key: "vcsim.server.url", Value: v.URL + vim25.Path},
	}})
}

// serve puts the simulator behind a server of our own, which sees every request.
func (v *VCenter) serve() {
	service, registry := v.model.Service, v.registry()
	service.Listen = &url.URL{Host: "127.0.0.1:0", User: url.UserPassword(operator, operator)}
	// Only starting its own server sets its routes up.
	service.NewServer().Close()

	v.server = httptest.NewUnstartedServer(v)
	v.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	v.server.StartTLS()
	v.Address = v.server.Listener.Addr().String()
	v.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: v.server.Certificate().Raw})
	service.Listen.Scheme, service.Listen.Host = "https", v.Address
	v.Advertise(v.Address)
	registry.SessionManager().ValidLogin = func(login *types.Login) bool {
		v.mu.Lock()
		defer v.mu.Unlock()
		return login.UserName == Username && login.Password == v.password || login.UserName == operator && login.Password == operator
	}
	patterns, handler := vapi.New(service.Listen, registry)
	for _, pattern := range patterns {
		service.Handle(pattern, handler)
	}
	service.RegisterSDK(pbm.New())
	registry.Put(&extras{Self: extrasRef, VCenter: v})
	registry.AddHandler(listener{v})
	registry.Handler = v.route
}

// Close stops the server and removes the datastores.
func (v *VCenter) Close() {
	close(v.closed)
	if v.server != nil {
		v.server.CloseClientConnections()
		if v.stock {
			// Nothing ends a long poll of its collector early.
			go v.server.Close()
		} else {
			v.server.Close()
		}
	}
	v.work.Wait()
	if v.model.Service != nil {
		v.model.Remove()
	}
	_ = os.RemoveAll(v.dir)
}

// SetPassword changes that of Username. Its sessions go on.
func (v *VCenter) SetPassword(password string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.password = password
}

// UseStockCollector gives later clients govmomi's own property collector, which is slow, repeats itself, and leaves
// many changes out.
func (v *VCenter) UseStockCollector() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.stock = true
}

// Sessions returns the keys of those that Username has with the SOAP API.
func (v *VCenter) Sessions() (keys []string) {
	registry := v.registry()
	asker := &simulator.Session{Registry: simulator.NewRegistry(), Map: registry}
	for _, s := range asker.Get(registry.SessionManager().Self).(*simulator.SessionManager).SessionList {
		if s.UserName == Username {
			keys = append(keys, s.Key)
		}
	}
	return keys
}

// ExpireSessions ends those, and their long polls.
func (v *VCenter) ExpireSessions() error {
	keys := v.Sessions()
	if len(keys) == 0 {
		return errors.New("there is no session to expire")
	}
	err := v.Client.SessionManager.TerminateSession(context.Background(), keys)
	v.dropCollectors(keys...)
	return err
}
