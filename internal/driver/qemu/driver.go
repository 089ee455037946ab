// Package qemu runs VMs as QEMU processes on this host, with no privilege. Its whole state is one directory,
// laid out as docs/providers/qemu.md describes. It knows no controller.
package qemu

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/hostnet"
	"github.com/drover-vm/drover/internal/image"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Options is what the host, and not the Provider, decides.
type Options struct {
	// DataDir is absolute. Each Provider has DataDir/providers/NAME, and no user may name any other file in DataDir.
	DataDir string
	// TinyCache is where the tiny guest is assembled.
	TinyCache string
	// RestrictNetwork leaves every guest that is started without a way out.
	RestrictNetwork bool
	Clock           clock.WithTicker
	// JobPatience and RetryPause shorten two waits in tests. Zero is the usual time.
	JobPatience, RetryPause time.Duration

	// afterStep is called at each point at which a crash leaves something else behind, so that a test can crash there.
	afterStep func(name string)
}

// Driver implements driver.Driver and its Images, Networks, Guest, Console, Snapshots, Clones, Claims, Disks and Live services.
type Driver struct {
	transfer.Service

	options   Options
	config    driver.Config
	dir       string
	hostName  string
	scratch   durable.Scratch
	volumes   disk.Store
	images    *image.Store
	feed      driver.Feed
	turns     driver.Turns
	jobs      *driver.Jobs
	host      hostProbe
	cpu       hardware.Load
	devices   hardware.Book
	addresses addressBook
	network   *hostnet.Host
	// resumed is closed once network knows the ports of all VMs, and can tell which interfaces nobody needs.
	resumed chan struct{}

	life *driver.Life
	vms  driver.Table[*vm]
}

// Opener opens drivers with these options.
func Opener(options Options) driver.Opener {
	return func(ctx context.Context, config driver.Config) (driver.Driver, error) {
		return Open(ctx, options, config)
	}
}

// Open finds a Provider's VMs again, running or not. It works without QEMU, so that they can still be deleted.
func Open(ctx context.Context, options Options, config driver.Config) (_ *Driver, err error) {
	d := &Driver{
		options: options,
		config:  config,
		dir:     filepath.Join(options.DataDir, "providers", config.Name),
		resumed: make(chan struct{}),
	}
	defer func() { err = d.explain(err) }()
	if d.hostName, err = os.Hostname(); err != nil {
		return nil, err
	}
	for _, name := range []string{"vms", "volumes", "keys", "import"} {
		if err := os.MkdirAll(filepath.Join(d.dir, name), 0o700); err != nil {
			return nil, err
		}
	}
	if d.scratch, err = durable.OpenScratch(filepath.Join(d.dir, "scratch")); err != nil {
		return nil, err
	}
	if d.network, err = hostnet.Open(filepath.Join(d.dir, networkDir)); err != nil {
		return nil, err
	}
	d.volumes = disk.Store{Dir: filepath.Join(d.dir, "volumes"), Keys: filepath.Join(d.dir, "keys"), Scratch: d.scratch}
	d.images, err = image.Open(image.Options{
		Dir:        filepath.Join(d.dir, "images"),
		Scratch:    d.scratch,
		Paths:      image.Paths{Import: filepath.Join(d.dir, "import"), Allowed: config.AllowedPaths, Private: options.DataDir},
		TinyCache:  options.TinyCache,
		Clock:      options.Clock,
		Changed:    d.feed.Image,
		InUse:      d.imagesInUse,
		RetryPause: cmp.Or(options.RetryPause, time.Second),
	})
	if err != nil {
		return nil, err
	}
	d.Service = transfer.Service{OpenDisk: d.openDisk, OpenLanding: d.images.OpenLanding}
	d.life = driver.NewLife(ctx)
	d.jobs = &driver.Jobs{Life: d.life, Patience: cmp.Or(options.JobPatience, driver.JobPatience)}
	if err := d.load(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	ticker := options.Clock.NewTicker(roundInterval)
	d.life.Go(func() { d.makeRounds(ticker) })
	return d, nil
}

// load reads every record, and attaches to the QEMUs that run, all at once so that a hung one delays no other.
func (d *Driver) load(ctx context.Context) error {
	entries, err := os.ReadDir(filepath.Join(d.dir, "vms"))
	if err != nil {
		return err
	}
	var loading sync.WaitGroup
	for _, entry := range entries {
		v := d.newVM(entry.Name())
		if v.record, v.broken = readRecord(v.dir); v.broken == nil && v.record.Unfinished {
			if v.broken = d.discardUnfinished(ctx, v.slot, nil); v.broken == nil {
				continue
			}
		}
		d.vms.Put(v.slot, v)
		loading.Go(func() {
			if v.broken == nil {
				v.broken = v.reattach(ctx)
			}
			if v.broken == nil {
				v.rebook()
				v.show()
			}
		})
	}
	loading.Wait()
	d.resumeNetworks()
	return ctx.Err()
}

// Close implements driver.Driver.
func (d *Driver) Close() error {
	d.life.End(nil)
	d.images.Close()
	d.life.Wait()
	d.network.Close()
	return nil
}

// Get implements driver.Driver.
func (d *Driver) Get(_ context.Context, owner *driverv1.Owner) (*driverv1.State, error) {
	v, err := d.find(owner)
	if err != nil {
		return nil, err
	}
	return v.observe(nil), nil
}

// List implements driver.Driver.
func (d *Driver) List(context.Context) ([]*driverv1.State, error) {
	var states []*driverv1.State
	vms, _ := d.vms.Readable()
	for _, v := range vms {
		states = append(states, v.observe(nil))
	}
	return states, nil
}

// Watch implements driver.Driver.
func (d *Driver) Watch(ctx context.Context, send func(*driverv1.Event) error) error {
	return d.feed.Watch(ctx, send)
}

var errClosed = driver.Errorf(driver.ErrUnavailable, "the QEMU driver has been closed")

func (d *Driver) find(owner *driverv1.Owner) (*vm, error) {
	if d.life.Err() != nil {
		return nil, errClosed
	}
	return d.vms.Find(owner)
}

// register makes a new VM known.
func (d *Driver) register(v *vm) {
	d.vms.Put(v.slot, v)
	v.show()
}

func (d *Driver) step(name string) {
	if d.options.afterStep != nil {
		d.options.afterStep(name)
	}
}

// change runs do while no other change to the VM in owner's slot does.
func (d *Driver) change(ctx context.Context, owner *driverv1.Owner, do func() error) error {
	end, err := d.turns.Take(ctx, owner)
	if err != nil {
		return err
	}
	defer end()
	done, err := d.life.Join()
	if err != nil {
		return errClosed
	}
	defer done()
	return d.explain(do())
}
