// Package kubevirt runs VMs as KubeVirt's VirtualMachines, in one namespace of a cluster. All that it knows of a VM is
// in that object's annotations, as docs/providers/kubevirt.md describes. It knows no controller.
package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/image"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Options is what the manager's host, and not the Provider, decides.
type Options struct {
	// DataDir is absolute. Images wait there on their way to the cluster.
	DataDir string
	// TinyCache is where the tiny guest is assembled.
	TinyCache string
	Clock     clock.WithTicker
	// Own is the manager's own cluster, if a Provider may use that.
	Own *rest.Config
	// Patience is how long a call waits for KubeVirt before it says that work is under way; zero for the usual time.
	Patience time.Duration
}

// Driver implements driver.Driver and its Images, Adoption, Snapshots, Clones, Claims, Disks, Live and Console services.
type Driver struct {
	*image.Mirror
	transfer.Service
	transfer.NoFirmware
	driver.NoInvitations
	*cluster

	options Options
	feed    driver.Feed
	// turns are those of VMs, and claims those of claimed volumes.
	turns, claims driver.Turns
	// sizes has that of each image that is a PVC in another namespace.
	sizes   sync.Map
	exports transfer.Shared[*export]

	life *driver.Life
	// retry cuts the pause after a broken watch short.
	retry chan struct{}

	mu sync.Mutex
	cache
}

// Capabilities are those that the driver declares.
func Capabilities() []driverv1.Capability {
	return []driverv1.Capability{
		driverv1.Capability_CAPABILITY_IMAGES, driverv1.Capability_CAPABILITY_CONSOLE, driverv1.Capability_CAPABILITY_SCREEN,
		driverv1.Capability_CAPABILITY_ADOPTION, driverv1.Capability_CAPABILITY_GPUS, driverv1.Capability_CAPABILITY_SNAPSHOTS,
		driverv1.Capability_CAPABILITY_CLONES, driverv1.Capability_CAPABILITY_CLAIMS, driverv1.Capability_CAPABILITY_DISKS, driverv1.Capability_CAPABILITY_LIVE_HOSTS,
	}
}

// Opener opens drivers with these options. It fails only for a wrong Config, and connects in the background.
func Opener(options Options) driver.Opener {
	options.Clock, options.Patience = cmp.Or[clock.WithTicker](options.Clock, clock.RealClock{}), cmp.Or(options.Patience, driver.JobPatience)
	return func(ctx context.Context, config driver.Config) (_ driver.Driver, err error) {
		d, dir := &Driver{options: options, retry: make(chan struct{}, 1), cache: newCache()}, config.Dir(options.DataDir)
		if d.cluster, err = connect(config, options.Own); err != nil {
			return nil, err
		} else if err := os.MkdirAll(filepath.Join(dir, "import"), 0o700); err != nil {
			return nil, err
		}
		scratch, err := durable.OpenScratch(filepath.Join(dir, "scratch"))
		if err != nil {
			return nil, err
		}
		d.Mirror, err = image.OpenMirror(image.Options{
			Dir: filepath.Join(dir, "images"), Scratch: scratch, Paths: image.Paths{Import: filepath.Join(dir, "import"), Private: options.DataDir},
			TinyCache: options.TinyCache, Clock: options.Clock, RetryPause: time.Second, Changed: d.feed.Image,
		}, shelf{d})
		if err != nil {
			return nil, err
		}
		d.Service = transfer.Service{OpenDisk: d.openDisk, OpenLanding: d.Mirror.OpenLanding}
		d.life = driver.NewLife(ctx)
		d.life.Go(d.keepWatching)
		return d, nil
	}
}

// Close implements driver.Driver.
func (d *Driver) Close() error {
	d.life.End(nil)
	d.Mirror.Close()
	d.life.Wait()
	utilnet.CloseIdleConnectionsFor(d.http.Transport)
	return nil
}

// Get implements driver.Driver.
func (d *Driver) Get(ctx context.Context, owner *driverv1.Owner) (*driverv1.State, error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	v, err := d.find(owner)
	if err != nil {
		return nil, err
	}
	return v.state, nil
}

// List implements driver.Driver.
func (d *Driver) List(ctx context.Context) ([]*driverv1.State, error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	return d.states(), nil
}

// Watch implements driver.Driver.
func (d *Driver) Watch(ctx context.Context, send func(*driverv1.Event) error) error {
	if err := d.ready(ctx); err != nil {
		return err
	}
	return d.feed.WatchUntil(ctx, d.life, send)
}

// change does work in a VM's turn, and again if that was done on an old reading. Watchers hear only of the outcome.
func (d *Driver) change(ctx context.Context, owner *driverv1.Owner, work func() error) error {
	if err := d.ready(ctx); err != nil {
		return err
	}
	end, err := d.turns.Take(ctx, owner)
	if err != nil {
		return err
	}
	defer end()
	defer d.hush(driver.Slot(owner))()
	for pause := time.Millisecond; ; pause *= 2 {
		if err = work(); !errors.Is(err, errStale) || pause > 2*time.Second {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// alter is change for a VM that exists. It first ends any work on the VM that an earlier call has left.
func (d *Driver) alter(ctx context.Context, owner *driverv1.Owner, work func(*vm) error) (*driverv1.State, error) {
	if err := d.change(ctx, owner, func() error {
		v, err := d.find(owner)
		if err == nil {
			v, err = d.settled(ctx, v)
		}
		if err != nil {
			return err
		}
		return work(v)
	}); err != nil {
		return nil, err
	}
	return d.Get(ctx, owner)
}
