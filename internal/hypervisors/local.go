package hypervisors

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/firecracker"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// EachRunning calls do, all at once, for the QEMU and Firecracker VMs of a data directory that are not off. The caller has its lock.
func EachRunning(ctx context.Context, dir datadir.Dir, do func(driver.Driver, *driverv1.Owner) error) error {
	found, err := fs.Glob(os.DirFS(dir.Path("providers")), "*/*vms")
	var (
		work sync.WaitGroup
		mu   sync.Mutex
		errs = []error{err}
	)
	note := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		errs = append(errs, err)
	}
	for _, vms := range found {
		work.Go(func() {
			kind := api.ProviderTypeQEMU
			if path.Base(vms) == firecracker.VMsDir {
				kind = api.ProviderTypeFirecracker
			}
			d, err := Openers(dir, true, nil)[kind](ctx, driver.Config{Name: path.Dir(vms), HostAccess: true})
			if err != nil {
				note(err)
				return
			}
			var each sync.WaitGroup
			states, err := d.List(ctx)
			for _, state := range slices.DeleteFunc(states, func(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_OFF }) {
				each.Go(func() { note(do(d, state.GetOwner())) })
			}
			each.Wait()
			note(errors.Join(err, d.Close()))
		})
	}
	work.Wait()
	return errors.Join(errs...)
}
