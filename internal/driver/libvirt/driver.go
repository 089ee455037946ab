// Package libvirt runs VMs on a libvirt host, through its RPC protocol alone. All that it knows of a VM is in the
// domain's metadata, as docs/providers/libvirt.md describes. It knows no controller.
package libvirt

import (
	"context"
	"sync"

	"k8s.io/utils/clock"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/driver/libvirt/rpc"
	"github.com/drover-vm/drover/internal/driver/libvirt/wiring"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/image"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Options is what the manager's host, and not the Provider, decides.
type Options struct {
	// DataDir is absolute. Images wait there on their way to the hypervisor.
	DataDir string
	// TinyCache is where the tiny guest is assembled.
	TinyCache string
	// RestrictNetwork leaves every guest that is started without a way out.
	RestrictNetwork bool
	Clock           clock.WithTicker
}

// Driver implements driver.Driver and its Images, Networks, Adoption, Snapshots, Clones, Claims, Disks, Live, Meters, Guest and Console services.
type Driver struct {
	*image.Mirror
	transfer.Service

	options Options
	site    wiring.Site
	dialer  *rpc.Dialer
	scratch durable.Scratch
	feed    driver.Feed
	jobs    *driver.Jobs
	devices hardware.Book
	cache   cache

	// A change takes its slot's turn, and then its domain's. Whoever reads a domain into the cache takes the latter, so
	// nobody sees half a change.
	slots, domains driver.Turns
	// networks is held while one that Drover makes is changed, and visits while a directory is made a pool.
	networks, visits sync.Mutex
	visitors         map[string]int
	// bases is shared from when a VM is given an image until its definition says so, and held while images are removed.
	bases sync.RWMutex
	// sharing is held from when a VM that goes asks who else needs its layers until it has gone, so that of two that let go
	// of a layer at once, one finds itself the last.
	sharing sync.Mutex
	// mending is the set of slots whose half-done work is being tried again.
	mending sync.Map

	life *driver.Life
	// tried is closed when the first attempt to connect has ended.
	tried chan struct{}

	mu sync.Mutex
	// Exactly one of these is set once tried is closed.
	session *session
	failure error
}

// Capabilities are all that the driver can declare. The screen needs a unix or ssh endpoint.
func Capabilities() []driverv1.Capability {
	return append([]driverv1.Capability{
		driverv1.Capability_CAPABILITY_IMAGES, driverv1.Capability_CAPABILITY_GUEST, driverv1.Capability_CAPABILITY_CONSOLE, driverv1.Capability_CAPABILITY_LOG,
		driverv1.Capability_CAPABILITY_NETWORKS, driverv1.Capability_CAPABILITY_SCREEN, driverv1.Capability_CAPABILITY_ADOPTION,
		driverv1.Capability_CAPABILITY_GPUS,
	}, withDisks...)
}

// withDisks are the capabilities that libvirt's test driver lacks.
var withDisks = []driverv1.Capability{
	driverv1.Capability_CAPABILITY_SNAPSHOTS, driverv1.Capability_CAPABILITY_MEMORY_SNAPSHOTS, driverv1.Capability_CAPABILITY_CLONES,
	driverv1.Capability_CAPABILITY_LINKED_CLONES, driverv1.Capability_CAPABILITY_INSTANT_CLONES, driverv1.Capability_CAPABILITY_SNAPSHOT_COPIES,
	driverv1.Capability_CAPABILITY_CLAIMS, driverv1.Capability_CAPABILITY_DISKS, driverv1.Capability_CAPABILITY_LIVE_PROVIDERS,
	driverv1.Capability_CAPABILITY_METERS,
}

// Opener opens drivers with these options. It fails only for a wrong Config, and connects in the background.
func Opener(options Options) driver.Opener {
	if options.Clock == nil {
		options.Clock = clock.RealClock{}
	}
	return func(ctx context.Context, config driver.Config) (_ driver.Driver, err error) {
		d := &Driver{options: options, site: wiring.Site{Config: config, Restrict: options.RestrictNetwork}, tried: make(chan struct{}), visitors: map[string]int{}}
		if d.dialer, err = rpc.NewDialer(config, options.Clock); err != nil {
			return nil, err
		}
		if err := d.openImages(config.Dir(options.DataDir)); err != nil {
			return nil, err
		}
		d.Service = transfer.Service{OpenDisk: d.openDisk, OpenLanding: d.openLanding}
		d.life = driver.NewLife(ctx)
		d.jobs = &driver.Jobs{Life: d.life, Patience: driver.JobPatience}
		d.life.Go(d.stayConnected)
		ticker := options.Clock.NewTicker(roundInterval)
		d.life.Go(func() { d.makeRounds(ticker) })
		return d, nil
	}
}

var errClosed = driver.Errorf(driver.ErrUnavailable, "the libvirt driver has been closed")

// Close implements driver.Driver.
func (d *Driver) Close() error {
	d.life.End(errClosed)
	d.Mirror.Close()
	d.life.Wait()
	return nil
}

// provider is what records call this driver's Provider.
func (d *Driver) provider() string { return d.site.Config.Namespace + "/" + d.site.Config.Name }

// Get implements driver.Driver.
func (d *Driver) Get(ctx context.Context, owner *driverv1.Owner) (*driverv1.State, error) {
	_, v, err := d.lookUp(ctx, owner)
	if err != nil {
		return nil, err
	}
	return v.state, nil
}

// lookUp asks the cache, which counts only while there is a session to keep it.
func (d *Driver) lookUp(ctx context.Context, owner *driverv1.Owner) (*session, *vm, error) {
	s, err := d.connected(ctx)
	if err != nil {
		return nil, nil, err
	}
	v, err := d.cache.find(owner)
	return s, v, err
}

// List implements driver.Driver.
func (d *Driver) List(ctx context.Context) ([]*driverv1.State, error) {
	if _, err := d.connected(ctx); err != nil {
		return nil, err
	}
	return d.cache.states(), nil
}

// Watch implements driver.Driver.
func (d *Driver) Watch(ctx context.Context, send func(*driverv1.Event) error) error {
	s, err := d.connected(ctx)
	if err != nil {
		return err
	}
	if err := d.feed.WatchUntil(ctx, s.Life(), send); ctx.Err() != nil || s.Life().Err() == nil {
		return err
	}
	return context.Cause(s.Life())
}
