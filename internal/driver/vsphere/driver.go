// Package vsphere runs VMs on a vCenter. It keeps nothing about them on the manager's host: a VM carries its owner mark
// and record, and one watch keeps a copy of the inventory from which every question is answered.
//
// vim is the session, inventory the copy, record what is stored, and blueprint decides what is asked for.
package vsphere

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"k8s.io/utils/clock"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	"github.com/drover-vm/drover/internal/driver/vsphere/vim"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/image"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// farewell is how long Close waits for vCenter to take the logout.
const farewell = 2 * time.Second

// Options are the same for every Provider.
type Options struct {
	// DataDir has each Provider's copies of its images, and TinyCache is where the tiny guest is assembled.
	DataDir, TinyCache string
	Clock              clock.WithTicker
	// Breath comes between the watch's polls, so that changes gather. Zero asks a busy vCenter at most 40 times a second.
	Breath time.Duration
	// NBDKit stands in for nbdkit with its VDDK plugin, in tests.
	NBDKit func(ctx context.Context, args ...string) *exec.Cmd
}

// Driver is one vCenter.
type Driver struct {
	transfer.Service
	transfer.NoFirmware
	driver.NoInvitations

	standInKit func(context.Context, ...string) *exec.Cmd
	leases     transfer.Shared[*export]

	clock   clock.WithTicker
	breath  time.Duration
	config  driver.Config
	session *vim.Session
	cache   inventory.Cache
	line    line
	feed    driver.Feed
	shown   shown
	jobs    jobs
	turns   driver.Turns

	scratch  durable.Scratch
	mirror   *image.Mirror
	stagings stagings
	policies policies
	tags     tagBook
	holds    holds
	// loans has the VMs that are being cloned, by managed object ID.
	loans      holds
	guestTurns chan struct{}

	life *driver.Life
}

var (
	_ driver.Images    = (*Driver)(nil)
	_ driver.Adoption  = (*Driver)(nil)
	_ driver.Guest     = (*Driver)(nil)
	_ driver.Console   = (*Driver)(nil)
	_ driver.Snapshots = (*Driver)(nil)
	_ driver.Clones    = (*Driver)(nil)
	_ driver.Disks     = (*Driver)(nil)
	_ driver.Live      = (*Driver)(nil)
)

var errClosed = driver.Errorf(driver.ErrUnavailable, "the Provider's driver has been closed")

// Capabilities are all that the driver declares.
func Capabilities() []driverv1.Capability {
	return []driverv1.Capability{
		driverv1.Capability_CAPABILITY_IMAGES, driverv1.Capability_CAPABILITY_GUEST, driverv1.Capability_CAPABILITY_SCREEN,
		driverv1.Capability_CAPABILITY_ADOPTION, driverv1.Capability_CAPABILITY_TEMPLATES, driverv1.Capability_CAPABILITY_GPUS,
		driverv1.Capability_CAPABILITY_SNAPSHOTS, driverv1.Capability_CAPABILITY_MEMORY_SNAPSHOTS,
		driverv1.Capability_CAPABILITY_CLONES, driverv1.Capability_CAPABILITY_LINKED_CLONES, driverv1.Capability_CAPABILITY_INSTANT_CLONES,
		driverv1.Capability_CAPABILITY_CLAIMS, driverv1.Capability_CAPABILITY_DISKS, driverv1.Capability_CAPABILITY_LIVE_HOSTS, driverv1.Capability_CAPABILITY_METERS,
	}
}

// Opener opens drivers with these options.
func Opener(options Options) driver.Opener {
	return func(ctx context.Context, config driver.Config) (driver.Driver, error) {
		d, err := Open(ctx, options, config)
		if err != nil {
			return nil, err
		}
		return d, nil
	}
}

// Open checks config, and connects in the background.
func Open(ctx context.Context, options Options, config driver.Config) (_ *Driver, err error) {
	d := &Driver{clock: cmp.Or[clock.WithTicker](options.Clock, clock.RealClock{}), breath: cmp.Or(options.Breath, 25*time.Millisecond), config: config}
	if d.session, err = vim.New(config, d.clock); err != nil {
		return nil, err
	}
	d.cache.Datacenter = config.Defaults.Datacenter
	d.guestTurns = make(chan struct{}, max(d.session.Connections.Max/2, 1))
	dir := config.Dir(options.DataDir)
	if err := os.MkdirAll(filepath.Join(dir, "import"), 0o700); err != nil {
		return nil, err
	}
	if d.scratch, err = durable.OpenScratch(filepath.Join(dir, "scratch")); err != nil {
		return nil, err
	}
	d.mirror, err = image.OpenMirror(image.Options{
		Dir: filepath.Join(dir, "images"), Scratch: d.scratch, Paths: image.Paths{Import: filepath.Join(dir, "import"), Private: options.DataDir},
		TinyCache: options.TinyCache, Clock: d.clock, RetryPause: time.Second, Changed: d.feed.Image,
	}, shelf{d})
	if err != nil {
		return nil, err
	}
	d.Service, d.standInKit = transfer.Service{OpenDisk: d.openDisk, OpenLanding: d.mirror.OpenLanding}, options.NBDKit
	d.life = driver.NewLife(ctx)
	d.line.tried, d.line.hurry = make(chan struct{}), make(chan struct{}, 1)
	d.life.Go(d.stayConnected)
	return d, nil
}

// Close implements driver.Driver. Tasks go on in vCenter, where the next driver finds them.
func (d *Driver) Close() error {
	if !d.life.End(errClosed) {
		return nil
	}
	d.mirror.Close()
	d.life.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	d.session.Close(ctx)
	return nil
}
