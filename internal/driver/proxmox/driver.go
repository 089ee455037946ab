// Package proxmox runs VMs on a Proxmox VE cluster, through its API alone. All that it knows of a VM is in that VM's
// notes, as docs/providers/proxmox.md describes. It knows no controller.
package proxmox

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/proxmox/layout"
	"github.com/drover-vm/drover/internal/driver/proxmox/pve"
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
	// Interval is that between two lists of the cluster; zero for the usual one.
	Interval time.Duration
}

// usualInterval is half of that at which nodes tell the cluster of their VMs.
const usualInterval = 5 * time.Second

// Driver implements driver.Driver and its Images, Networks, Adoption, Snapshots, Clones, Claims, Disks, Live, Guest and Console services.
type Driver struct {
	*image.Mirror
	transfer.Service
	transfer.NoFirmware
	driver.NoInvitations

	options Options
	config  driver.Config
	api     *pve.Client
	scratch durable.Scratch
	feed    driver.Feed
	jobs    *driver.Jobs
	cache   cache
	makings *makings
	site    atomic.Pointer[layout.Site]
	// turns are those of slots. chores are those of listing, and of sending one file.
	turns, chores driver.Turns
	// tick orders readings.
	tick atomic.Uint64
	// started is the set of tasks that this driver has started, and shelved that of the image files which it has seen whole.
	started, shelved sync.Map
	// copiers has a semaphore for each storage.
	copiers sync.Map

	life *driver.Life
	// tried is closed when the first list has ended.
	tried chan struct{}

	mu      sync.Mutex
	failure error
	// listing belongs to whoever has its turn.
	listing listing
}

// Capabilities are those that the driver declares. Only a template can be linked to, which an image does.
func Capabilities() []driverv1.Capability {
	return []driverv1.Capability{
		driverv1.Capability_CAPABILITY_IMAGES, driverv1.Capability_CAPABILITY_GUEST, driverv1.Capability_CAPABILITY_CONSOLE,
		driverv1.Capability_CAPABILITY_NETWORKS, driverv1.Capability_CAPABILITY_SCREEN, driverv1.Capability_CAPABILITY_ADOPTION,
		driverv1.Capability_CAPABILITY_TEMPLATES, driverv1.Capability_CAPABILITY_GPUS, driverv1.Capability_CAPABILITY_SNAPSHOTS,
		driverv1.Capability_CAPABILITY_MEMORY_SNAPSHOTS, driverv1.Capability_CAPABILITY_CLONES, driverv1.Capability_CAPABILITY_CLAIMS,
		driverv1.Capability_CAPABILITY_MOVES, driverv1.Capability_CAPABILITY_DISKS, driverv1.Capability_CAPABILITY_LIVE_HOSTS, driverv1.Capability_CAPABILITY_METERS,
	}
}

// Opener opens drivers with these options. It fails only for a wrong Config, and connects in the background.
func Opener(options Options) driver.Opener {
	options.Clock, options.Interval = cmp.Or[clock.WithTicker](options.Clock, clock.RealClock{}), cmp.Or(options.Interval, usualInterval)
	return func(ctx context.Context, config driver.Config) (_ driver.Driver, err error) {
		d, dir := &Driver{options: options, config: config, tried: make(chan struct{})}, config.Dir(options.DataDir)
		if d.api, err = pve.New(config, options.Clock); err != nil {
			return nil, err
		} else if err := os.MkdirAll(filepath.Join(dir, "import"), 0o700); err != nil {
			return nil, err
		} else if d.scratch, err = durable.OpenScratch(filepath.Join(dir, "scratch")); err != nil {
			return nil, err
		} else if d.makings, err = openMakings(filepath.Join(dir, "making")); err != nil {
			return nil, err
		}
		d.Mirror, err = image.OpenMirror(image.Options{
			Dir: filepath.Join(dir, "images"), Scratch: d.scratch, Paths: image.Paths{Import: filepath.Join(dir, "import"), Private: options.DataDir},
			TinyCache: options.TinyCache, Clock: options.Clock, RetryPause: time.Second, Changed: d.feed.Image,
		}, shelf{d})
		if err != nil {
			return nil, err
		}
		d.Service = transfer.Service{OpenDisk: d.openDisk, OpenLanding: d.Mirror.OpenLanding}
		d.site.Store(&layout.Site{})
		d.life = driver.NewLife(ctx)
		d.jobs = &driver.Jobs{Life: d.life, Patience: driver.JobPatience}
		d.life.Go(d.makeRounds)
		return d, nil
	}
}

// Close implements driver.Driver.
func (d *Driver) Close() error {
	d.life.End(nil)
	d.Mirror.Close()
	d.life.Wait()
	d.api.Close()
	return nil
}

// ready waits for the first list. The cache counts only while the latest has succeeded.
func (d *Driver) ready(ctx context.Context) error {
	select {
	case <-d.tried:
	case <-ctx.Done():
		return driver.Errorf(driver.ErrUnavailable, "%s has not answered yet: %w", d.api.Endpoint, ctx.Err())
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.failure
}

func (d *Driver) lookUp(ctx context.Context, owner *driverv1.Owner) (*vm, error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	return d.find(owner)
}

// Get implements driver.Driver.
func (d *Driver) Get(ctx context.Context, owner *driverv1.Owner) (*driverv1.State, error) {
	v, err := d.lookUp(ctx, owner)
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
	return d.cache.states(), nil
}

// Watch implements driver.Driver.
func (d *Driver) Watch(ctx context.Context, send func(*driverv1.Event) error) error {
	if err := d.ready(ctx); err != nil {
		return err
	}
	return d.feed.WatchUntil(ctx, d.life, send)
}

// change has a job do work in a VM's turn. Watchers hear only of the outcome.
func (d *Driver) change(ctx context.Context, owner *driverv1.Owner, request string, work func(context.Context, *driver.Meter) error) error {
	if err := d.ready(ctx); err != nil {
		return err
	}
	end, err := d.turns.Take(ctx, owner)
	if err != nil {
		return err
	}
	defer end()
	return d.jobs.Run(ctx, owner, request, func(ctx context.Context, meter *driver.Meter) error {
		defer d.hush(driver.Slot(owner))()
		return work(ctx, meter)
	})
}

// alter is change for a VM that exists, as it is now.
func (d *Driver) alter(ctx context.Context, owner *driverv1.Owner, request string, work func(context.Context, *vm) error) (*driverv1.State, error) {
	if err := d.change(ctx, owner, request, func(ctx context.Context, _ *driver.Meter) error {
		v, err := d.whole(ctx, owner)
		if err != nil {
			return err
		}
		return work(ctx, v)
	}); err != nil {
		return nil, err
	}
	return d.Get(ctx, owner)
}
