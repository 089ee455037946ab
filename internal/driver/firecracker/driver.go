// Package firecracker runs VMs as jailed Firecracker processes on this host. Its whole state is one directory, laid out as
// docs/providers/firecracker.md describes. It knows no controller.
package firecracker

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"k8s.io/utils/clock"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/hostnet"
	"github.com/drover-vm/drover/internal/image"
	"github.com/drover-vm/drover/internal/image/tiny"
	"github.com/drover-vm/drover/internal/microvm"
	"github.com/drover-vm/drover/internal/tool"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// VMsDir is in the Provider's directory, and tells it from a QEMU Provider's.
const VMsDir = "microvms"

const datastore = "default"

// Options is what the host, and not the Provider, decides.
type Options struct {
	DataDir, TinyCache string
	// RestrictNetwork leaves every guest that is started without a way out.
	RestrictNetwork bool
}

// Driver implements driver.Driver and its Images, Networks, Guest, Console and Snapshots services.
type Driver struct {
	driver.Images

	options       Options
	dir, hostName string
	scratch       durable.Scratch
	images        *image.Store
	network       *hostnet.Host
	feed          driver.Feed
	turns         driver.Turns
	jobs          *driver.Jobs
	load          hardware.Load

	life *driver.Life

	// setUp guards what is found when it is first needed, so that VMs can be stopped and deleted without Firecracker.
	setUp   sync.Mutex
	monitor *microvm.Firecracker
	boot    microvm.Boot

	vms driver.Table[*vm]
	mu  sync.Mutex
	// numbers has those that the VMs hold or are about to.
	numbers map[int]bool
}

// Opener opens drivers with these options.
func Opener(options Options) driver.Opener {
	return func(ctx context.Context, config driver.Config) (driver.Driver, error) {
		return Open(ctx, options, config)
	}
}

// Open finds a Provider's VMs again, running or not.
func Open(ctx context.Context, options Options, config driver.Config) (_ *Driver, err error) {
	d := &Driver{options: options, dir: filepath.Join(options.DataDir, "providers", config.Name), numbers: map[int]bool{}}
	if err := cmp.Or(os.MkdirAll(d.path(VMsDir), 0o700), os.MkdirAll(d.path("import"), 0o700)); err != nil {
		return nil, err
	} else if d.hostName, err = os.Hostname(); err != nil {
		return nil, err
	} else if d.scratch, err = durable.OpenScratch(d.path("scratch")); err != nil {
		return nil, err
	} else if d.network, err = hostnet.Open(d.path("network")); err != nil {
		return nil, err
	}
	if d.images, err = image.Open(image.Options{
		Dir: d.path("images"), Scratch: d.scratch, Paths: image.Paths{Import: d.path("import"), Allowed: config.AllowedPaths, Private: options.DataDir},
		TinyCache: options.TinyCache, Clock: clock.RealClock{}, Changed: d.feed.Image, RetryPause: time.Second,
		// Each disk is a whole copy.
		InUse: func() (map[string]bool, error) { return map[string]bool{}, nil },
	}); err != nil {
		return nil, err
	}
	d.Images = d.images
	d.life = driver.NewLife(ctx)
	d.jobs = &driver.Jobs{Life: d.life, Patience: driver.JobPatience}
	if err := d.takeUp(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.life.Go(d.makeRounds)
	return d, nil
}

func (d *Driver) path(names ...string) string { return filepath.Join(d.dir, filepath.Join(names...)) }

// Close implements driver.Driver.
func (d *Driver) Close() error {
	d.life.End(nil)
	d.images.Close()
	d.life.Wait()
	d.network.Close()
	return nil
}

func (d *Driver) findMonitor(ctx context.Context) (*microvm.Firecracker, error) {
	d.setUp.Lock()
	defer d.setUp.Unlock()
	if d.monitor == nil {
		monitor, err := microvm.NewFirecracker(ctx)
		if err != nil {
			return nil, driver.Errorf(driver.ErrUnavailable, "%w", err)
		}
		d.monitor = monitor
	}
	return d.monitor, nil
}

func (d *Driver) findKernel(ctx context.Context) (microvm.Boot, error) {
	d.setUp.Lock()
	defer d.setUp.Unlock()
	if d.boot.Kernel == "" {
		boot, err := microvm.Assemble(ctx, d.options.TinyCache, d.path("boot"), tiny.MachineModules)
		if err != nil {
			return boot, err
		}
		d.boot = boot
	}
	return d.boot, nil
}

// Capabilities are those that the driver declares.
func Capabilities() []driverv1.Capability {
	return []driverv1.Capability{
		driverv1.Capability_CAPABILITY_IMAGES, driverv1.Capability_CAPABILITY_GUEST, driverv1.Capability_CAPABILITY_CONSOLE, driverv1.Capability_CAPABILITY_LOG,
		driverv1.Capability_CAPABILITY_NETWORKS, driverv1.Capability_CAPABILITY_SNAPSHOTS, driverv1.Capability_CAPABILITY_MEMORY_SNAPSHOTS,
	}
}

// Describe implements driver.Driver.
func (d *Driver) Describe(ctx context.Context) (*driverv1.Info, error) {
	monitor, err := d.findMonitor(ctx)
	memory, memoryErr := hardware.HostMemoryMiB()
	if err := cmp.Or(err, memoryErr); err != nil {
		return nil, err
	}
	info := &driverv1.Info{Version: monitor.Version, Capabilities: Capabilities(), Usage: d.load.Usage(d.dir)}
	info.Datastores = []*driverv1.Datastore{{Name: datastore, Bytes: info.GetUsage().GetStorageBytes()}}
	hardware.OnlyHost(info, &driverv1.Host{
		Name: d.hostName, Cpus: uint32(runtime.NumCPU()), MemoryMib: memory, Accelerator: driverv1.Accelerator_ACCELERATOR_KVM, Networks: hardware.Bridges(),
	}, datastore)
	return info, nil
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
func (d *Driver) List(context.Context) (states []*driverv1.State, _ error) {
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

var errClosed = driver.Errorf(driver.ErrUnavailable, "the Firecracker driver has been closed")

func (d *Driver) find(owner *driverv1.Owner) (*vm, error) {
	if d.life.Err() != nil {
		return nil, errClosed
	}
	return d.vms.Find(owner)
}

// change runs do in the turn of owner's slot, and returns the state after it.
func (d *Driver) change(ctx context.Context, owner *driverv1.Owner, do func() error) (*driverv1.State, error) {
	end, err := d.turns.Take(ctx, owner)
	if err != nil {
		return nil, err
	}
	defer end()
	done, err := d.life.Join()
	if err != nil {
		return nil, errClosed
	}
	defer done()
	switch err := do(); {
	case errors.Is(err, syscall.ENOSPC):
		return nil, driver.Errorf(driver.ErrExhausted, "the disk that holds %s is full; free some space there", d.dir)
	case errors.Is(err, tool.ErrMissing):
		return nil, driver.Errorf(driver.ErrUnavailable, "%w", err)
	case err != nil:
		return nil, err
	}
	return d.Get(ctx, owner)
}

// work is change for a job on a VM, unless that is done. Only jobs write a VM's record, and one runs at a time.
func (d *Driver) work(ctx context.Context, owner *driverv1.Owner, request string, done func(*vm) bool, job func(context.Context, *vm, *driver.Meter) error) (*driverv1.State, error) {
	return d.change(ctx, owner, func() error {
		v, err := d.find(owner)
		if err != nil || done(v) {
			return err
		}
		return d.jobs.Run(ctx, owner, request, func(ctx context.Context, meter *driver.Meter) error {
			if done(v) {
				return nil
			}
			return errors.Join(job(ctx, v, meter), v.sweep())
		})
	})
}
