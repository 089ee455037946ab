// Package haul copies a VM's disks from one Provider to another beside a controller's workers, for migrations and for
// clones. It knows no controller.
package haul

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/errand"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/internal/preflight"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Runner has one piece of work for each object. It is a source of its controller.
type Runner struct {
	errand.Runner

	// rounds has a *Running for each object.
	rounds sync.Map
}

// Running is a Round that has been started.
type Running struct {
	*transfer.Round

	Began    time.Time
	occasion string
}

// Do runs work once for an occasion. After a failure, the next call runs it again.
func (r *Runner) Do(object client.ObjectKey, occasion string, work func(context.Context) error) (ended bool, err error) {
	if ended, err = r.Once(object, "haul", occasion, math.MaxInt64, work); err != nil {
		r.End(object)
	}
	return ended, err
}

// Carry is Do for the Round that plan gives.
func (r *Runner) Carry(object client.ObjectKey, occasion string, plan func() (*transfer.Round, error)) (_ *Running, ended bool, _ error) {
	found, _ := r.rounds.Load(object)
	running, _ := found.(*Running)
	if running == nil || running.occasion != occasion {
		round, err := plan()
		if err != nil {
			return nil, false, err
		}
		running = &Running{Round: round, Began: time.Now(), occasion: occasion}
		r.rounds.Store(object, running)
	}
	ended, err := r.Do(object, occasion, running.Run)
	return running, ended, err
}

// End returns once an object's work has stopped, and forgets it.
func (r *Runner) End(object client.ObjectKey) {
	r.Runner.End(object)
	r.rounds.Delete(object)
}

// Tally is that of all legs.
func Tally(legs []transfer.Leg) (t status.Tally) {
	for _, l := range legs {
		t.Done, t.Total = t.Done+int64(l.Done), t.Total+int64(l.Total)
	}
	return t
}

// Passing says that a failure need not end an attempt: the work carries on when its cause has gone.
func Passing(err error) bool {
	for _, kind := range []error{driver.ErrUnavailable, driver.ErrBusy, driver.ErrUnderWay, driver.ErrUnauthorized, context.Canceled} {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}

// Side is a Provider with its open driver.
type Side struct {
	Provider *api.Provider
	*drivers.Session
	Disks driver.Disks
}

// Open fails for a Provider that does not serve the namespace, unless that is empty.
func Open(ctx context.Context, reader client.Reader, pool *drivers.Pool, key client.ObjectKey, namespace string) (s Side, err error) {
	if s.Session, err = pool.OpenFor(ctx, key, namespace); err != nil {
		return s, err
	}
	s.Provider = &api.Provider{}
	if s.Disks, err = driver.Service[driver.Disks](s.Session); err != nil {
		s.Disks = nil
	}
	return s, reader.Get(ctx, key, s.Provider)
}

// CanCopy says why the driver takes no part in a copy.
func (s Side) CanCopy(ctx context.Context) error {
	health := s.Health(ctx)
	if health.Err == nil && !slices.Contains(health.Info.GetCapabilities(), driverv1.Capability_CAPABILITY_DISKS) {
		return driver.Errorf(driver.ErrUnsupported, "the driver of the Provider %s neither reads nor writes disks", s.Provider.Name)
	}
	return health.Err
}

// Snapshot takes one for a copy, unless it is there.
func (s Side) Snapshot(ctx context.Context, owner *driverv1.Owner, spec *driverv1.SnapshotSpec) error {
	snapshots, err := driver.Service[driver.Snapshots](s.Session)
	if err == nil {
		_, err = snapshots.CreateSnapshot(ctx, owner, spec)
	}
	return err
}

// DropSnapshot passes over a VM that is gone.
func (s Side) DropSnapshot(ctx context.Context, owner *driverv1.Owner, id string) error {
	snapshots, err := driver.Service[driver.Snapshots](s.Session)
	if err == nil {
		_, err = snapshots.DeleteSnapshot(ctx, owner, id)
	}
	if errors.Is(err, driver.ErrNotFound) || errors.Is(err, driver.ErrNotOurs) {
		return nil
	}
	return err
}

// Instruct edits what the controller of an arriving VM is told.
func Instruct(ctx context.Context, c client.Client, vm *api.VirtualMachine, edit func(*memo.Arrival)) error {
	before, arrival := vm.DeepCopy(), cmp.Or(memo.ArrivalOf(vm), &memo.Arrival{})
	edit(arrival)
	if arrival.Note(vm); vm.Annotations[memo.Arriving] == before.Annotations[memo.Arriving] {
		return nil
	}
	// The VM's status changes all the time, so this patch asks for no version.
	return c.Patch(ctx, vm, client.MergeFrom(before))
}

// Trouble returns the Ready condition of an arriving VM if that says that it is not going to be made. A hypervisor that
// is away is waited for.
func Trouble(vm *api.VirtualMachine) (trouble *metav1.Condition, final bool) {
	switch ready := meta.FindStatusCondition(vm.Status.Conditions, api.ConditionReady); {
	case ready == nil || ready.Reason == api.ReasonObserved:
	case meta.IsStatusConditionTrue(vm.Status.Conditions, api.ConditionStalled):
		return ready, true
	case ready.Reason == api.ReasonExhausted || ready.Reason == api.ReasonFailed:
		return ready, false
	}
	return nil, false
}

// ReadBack returns what compares each disk of a new VM that is a copy of its landing with that landing, or nil if there
// is no such disk.
func (s Side) ReadBack(intake *driverv1.Intake, made *driverv1.Portrait, landings []*driverv1.DiskRef) func(context.Context) error {
	copied := slices.DeleteFunc(slices.Clone(landings), func(ref *driverv1.DiskRef) bool {
		return intake.GetInPlace() && driver.Named(made.GetDisks(), (*driverv1.SourceDisk).GetName, ref.GetName()).GetLayered()
	})
	if len(copied) == 0 {
		return nil
	}
	return func(ctx context.Context) (err error) {
		for _, ref := range copied {
			if err == nil {
				err = transfer.Compare(ctx, s.Disks, s.Disks, &driverv1.DiskRef{Owner: ref.GetOwner(), Name: ref.GetName()}, ref)
			}
		}
		return err
	}
}

// CopyFirmware gives a VM that has not run the state of its source's firmware, where both hypervisors allow.
func (s Side) CopyFirmware(ctx context.Context, from Side, source *driverv1.Owner, snapshot string, owner *driverv1.Owner) error {
	intake, err := s.Disks.Intake(ctx)
	if err != nil || !intake.GetTakesFirmware() {
		return err
	}
	portrait, err := from.Disks.Survey(ctx, source, snapshot)
	if err != nil || proto.Size(portrait.GetFirmware()) == 0 {
		return err
	}
	return s.Disks.PutFirmware(ctx, owner, portrait.GetFirmware())
}

// Adaptation asks what the driver can do for a guest that arrives.
func (s Side) Adaptation(ctx context.Context) (a preflight.Adaptation, _ error) {
	able, err := s.Disks.AdaptGuest(ctx, &driverv1.AdaptGuestRequest{})
	if a.NoWindowsDrivers = able.GetNoWindowsDrivers(); errors.Is(err, driver.ErrUnsupported) {
		a.None, err = err.Error(), nil
	}
	return a, err
}
