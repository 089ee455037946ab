package firecracker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/durable"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Apply implements driver.Driver.
func (d *Driver) Apply(ctx context.Context, m *driverv1.Machine, ifAbsent driverv1.IfAbsent) (*driverv1.State, error) {
	return d.change(ctx, m.GetOwner(), func() error {
		v, err := d.find(m.GetOwner())
		if err != nil && (!errors.Is(err, driver.ErrNotFound) || ifAbsent == driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED) {
			return err
		}
		findings, checkErr := d.Check(ctx, m)
		if refusal := cmp.Or(checkErr, driver.Refuse(findings)); refusal != nil || err == nil && v.has(m) {
			return refusal
		}
		return d.jobs.Do(ctx, m.GetOwner(), func(ctx context.Context) error {
			v, err := d.find(m.GetOwner())
			if errors.Is(err, driver.ErrNotFound) {
				return d.create(ctx, m, ifAbsent == driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START)
			} else if err != nil {
				return err
			}
			return errors.Join(v.update(ctx, m), v.sweep())
		})
	})
}

// has says that applying m would change nothing.
func (v *vm) has(m *driverv1.Machine) bool {
	r := v.current()
	return proto.Equal(driver.Inherit(m, r.Machine.Message), r.Machine.Message) && (v.running() != nil || !v.isSmall(r))
}

func (v *vm) isSmall(r *record) (small bool) {
	for _, d := range r.Machine.Message.GetDisks() {
		size := v.size(r, d.GetId())
		small = small || size > 0 && size < d.GetSizeBytes()
	}
	return small
}

func (d *Driver) takeNumber() (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for n := range numbers {
		if !d.numbers[n] {
			d.numbers[n] = true
			return n, nil
		}
	}
	return 0, driver.Errorf(driver.ErrExhausted, "the Provider has %d VMs, which is its limit", numbers)
}

func (d *Driver) forget(slot string, number int) {
	d.vms.Remove(slot)
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.numbers, number)
}

// create makes the whole directory aside, so a crash leaves a VM or nothing.
func (d *Driver) create(ctx context.Context, m *driverv1.Machine, start bool) error {
	if err := hardware.AdmitMemory(m); start && err != nil {
		return err
	}
	number, err := d.takeNumber()
	if err != nil {
		return err
	}
	slot, r := driver.Slot(m.GetOwner()), &record{Format: recordFormat, Number: number, Files: map[string]string{}}
	r.Machine.Message = proto.CloneOf(m)
	v := &vm{d: d, dir: d.path(VMsDir, slot), record: r}
	if err := d.scratch.Build(v.dir, func(dir string) error {
		files := filepath.Join(dir, filesDir)
		if err := cmp.Or(os.Mkdir(files, 0o700), d.makeDisks(ctx, r, files), durable.Flush(files)); err != nil {
			return err
		}
		return r.write(dir)
	}); err != nil {
		d.forget(slot, number)
		return err
	}
	d.vms.Put(slot, v)
	if v.observe(nil); start {
		return v.start(ctx)
	}
	return nil
}

// makeDisks adds those of r's Machine that have never existed.
func (d *Driver) makeDisks(ctx context.Context, r *record, dir string) error {
	for _, wanted := range r.Machine.Message.GetDisks() {
		if r.Files[wanted.GetId()] == "" {
			r.Files[wanted.GetId()] = rand.Text()
			if err := d.makeDisk(ctx, wanted, filepath.Join(dir, r.Files[wanted.GetId()])); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Driver) makeDisk(ctx context.Context, wanted *driverv1.Volume, file string) error {
	id, size := wanted.GetImageId(), wanted.GetSizeBytes()
	if id == "" && size == 0 {
		return driver.Errorf(driver.ErrInvalid, "a new disk needs an image or a size")
	} else if err := os.WriteFile(file, nil, 0o600); err != nil {
		return err
	} else if id == "" {
		return grow(file, size)
	}
	defer d.images.Pin(id)()
	image, err := d.images.Path(id)
	if err == nil {
		_, err = disk.QemuImg.Run(ctx, "", "convert", "-f", disk.FormatOf(image), "-O", "raw", image, file)
	}
	if err != nil {
		return err
	}
	return grow(file, size)
}

// grow never shortens a file, and flushes it.
func grow(file string, size uint64) error {
	info, err := os.Stat(file)
	if err == nil && uint64(info.Size()) < size {
		err = os.Truncate(file, int64(size))
	}
	return cmp.Or(err, durable.Flush(file))
}

func (v *vm) growDisks(r *record) (err error) {
	for _, d := range r.Machine.Message.GetDisks() {
		if size := v.size(r, d.GetId()); size > 0 && size < d.GetSizeBytes() {
			err = cmp.Or(err, grow(v.file(r.Files[d.GetId()]), d.GetSizeBytes()))
		}
	}
	return err
}

// update stores m for the next start. A VM that runs takes its rules and rates at once, before they are on record, so
// that a failure or a crash has this repeated.
func (v *vm) update(ctx context.Context, m *driverv1.Machine) error {
	r := v.current().clone()
	if m.GetDisks()[0].GetId() != r.Machine.Message.GetDisks()[0].GetId() {
		return driver.Errorf(driver.ErrUnsupported, "a VM's boot disk cannot be exchanged")
	}
	r.Machine.Message = driver.Inherit(m, r.Machine.Message)
	if err := v.d.makeDisks(ctx, r, v.file("")); err != nil {
		return err
	}
	run := v.running()
	if run == nil {
		return cmp.Or(v.growDisks(r), v.save(r))
	}
	r.Boot.Machine.Message = withRates(r.Boot.Machine.Message, m)
	run.wiring.Lock()
	defer run.wiring.Unlock()
	if !run.unwired {
		if err := cmp.Or(v.attach(ctx, r), run.vm.Limit(ctx, v.config(r))); err != nil {
			return err
		}
	}
	return v.save(r)
}

func withRates(booted, wanted *driverv1.Machine) *driverv1.Machine {
	booted = proto.CloneOf(driver.WithPolicies(booted, wanted))
	for _, d := range booted.GetDisks() {
		if i := hardware.DiskIndex(wanted.GetDisks(), d.GetId()); i >= 0 {
			d.Iops = wanted.GetDisks()[i].GetIops()
		}
	}
	return booted
}

// Delete implements driver.Driver.
func (d *Driver) Delete(ctx context.Context, owner *driverv1.Owner) error {
	_, err := d.change(ctx, owner, func() error {
		d.jobs.Abandon(owner)
		v, err := d.find(owner)
		if err != nil {
			return err
		} else if err := v.stop(ctx); err != nil {
			return err
		} else if err := d.scratch.Discard(v.dir); err != nil {
			return err
		}
		d.forget(driver.Slot(owner), v.current().Number)
		v.observe(func() { v.gone = true })
		d.feed.Gone(owner)
		return nil
	})
	if errors.Is(err, driver.ErrNotFound) {
		return nil
	}
	return err
}
