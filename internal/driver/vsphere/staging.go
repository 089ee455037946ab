package vsphere

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/blueprint"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	"github.com/drover-vm/drover/internal/driver/vsphere/record"
	"github.com/drover-vm/drover/internal/urlguard"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// failureAge is how long a failure stands that may pass.
	failureAge = 30 * time.Second
	// libraryAge is how long an item's latest version is taken to be that.
	libraryAge = 10 * time.Minute
)

// stagings is the work on appliances and library items, which vCenter reads itself. Each becomes a template that is
// its object's alone, and whose note says so: nothing is kept on the manager.
type stagings struct {
	// arrivals has an arrival for the driver.ImageKey of its boot disk's landing.
	arrivals sync.Map
	mu       sync.Mutex
	byKey    map[string]*staging
	// storage has each mirrored image's ImageStorage, by driver.ImageKey, and putting the IDs that are being sent.
	storage, putting sync.Map
}

// staging is the work on one object's image. What is below done is for whoever has seen that closed.
type staging struct {
	image       *driverv1.Image
	task        string
	started     time.Time
	sent, total atomic.Uint64
	// last is the ID that serves meanwhile, if there is one.
	last   string
	cancel context.CancelFunc
	done   chan struct{}

	id    string
	err   error
	ended time.Time
}

func (s *stagings) refs() (refs []*driverv1.ImageRef) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, work := range s.byKey {
		refs = append(refs, work.image.GetRef())
	}
	return refs
}

func (s *stagings) abandon(ref *driverv1.ImageRef) {
	s.mu.Lock()
	work := s.byKey[driver.ImageKey(ref)]
	delete(s.byKey, driver.ImageKey(ref))
	if s.mu.Unlock(); work != nil {
		work.cancel()
		<-work.done
	}
}

// ownMark is the note of a template that one object has for a source.
func (d *Driver) ownMark(i *driverv1.Image, source ...string) record.Made {
	ref, storage, revision := i.GetRef(), i.GetStorage(), ""
	if i.GetPolicy().GetForce() {
		revision = i.GetPolicy().GetRevision()
	}
	made := d.newMark(imageID(driver.ImageKey(ref), source, revision, storage.GetPool(), storage.GetFolder(), allocationFor(storage)))
	made.For = &record.Object{Namespace: ref.GetNamespace(), Name: ref.GetName(), OfVM: ref.GetOfVm()}
	return made
}

func (d *Driver) applianceMark(i *driverv1.Image) record.Made {
	return d.ownMark(i, i.GetDownload().GetUrl(), i.GetChecksum(), i.GetFormat())
}

// stage never waits.
func (d *Driver) stage(l *link, i *driverv1.Image) (*driverv1.ImageState, error) {
	if isAppliance(i) {
		id := d.applianceMark(i).Image
		if template := d.template(id); template != nil {
			return imageState(l, id, template), nil
		} else if i.GetPolicy().GetOffline() {
			return nil, driver.Errorf(driver.ErrNotFound, "%s has not been imported", urlguard.Redact(i.GetDownload().GetUrl()))
		} else if at, findings := blueprint.PlaceImage(d.world(l), i.GetStorage()); at == nil {
			return nil, refusal{findings}
		}
	}
	s, key := &d.stagings, driver.ImageKey(i.GetRef())
	s.mu.Lock()
	defer s.mu.Unlock()
	work, last := s.byKey[key], ""
	again := work == nil || !proto.Equal(work.image, i)
	if !again {
		select {
		case <-work.done:
			age := d.clock.Since(work.ended)
			last = cmp.Or(work.id, work.last)
			again = work.err == nil && (d.template(last) == nil || age > libraryAge) || work.err != nil && age > failureAge && !errors.Is(work.err, driver.ErrInvalid)
			if !again && work.err != nil && d.template(last) == nil {
				return nil, work.err
			}
		default:
			last = work.last
		}
	}
	if again {
		var err error
		if work, err = d.beginStaging(i, work, last); err != nil {
			return nil, err
		}
		if s.byKey == nil {
			s.byKey = map[string]*staging{}
		}
		s.byKey[key] = work
	}
	if template := d.template(last); template != nil {
		return imageState(l, last, template), nil
	}
	return work.state(d.clock.Since(work.started)), nil
}

func (s *staging) state(elapsed time.Duration) *driverv1.ImageState {
	state := &driverv1.ImageState{Activity: "reading the content library", Progress: &driverv1.ImageProgress{
		Stage: driverv1.ImageStage_IMAGE_STAGE_SENDING, Task: s.task, StartedUnix: s.started.Unix(), TransferredBytes: s.sent.Load(), TotalBytes: s.total.Load(),
	}}
	if isAppliance(s.image) {
		state.Activity = "sending " + urlguard.Redact(s.image.GetDownload().GetUrl()) + " to vCenter"
	}
	if elapsed > 0 {
		state.Progress.BytesPerSecond = uint64(float64(s.sent.Load()) / elapsed.Seconds())
	}
	return state
}

// beginStaging begins after the end of before, which may be nil.
func (d *Driver) beginStaging(i *driverv1.Image, before *staging, last string) (*staging, error) {
	ctx, cancel := context.WithCancel(d.life)
	work := &staging{image: i, task: uuid.NewString(), started: d.clock.Now(), last: last, cancel: cancel, done: make(chan struct{})}
	return work, d.life.TryGo(func() {
		defer d.feed.Image(i.GetRef())
		defer close(work.done)
		defer cancel()
		if before != nil {
			before.cancel()
			<-before.done
		}
		ctx, stop := within(ctx, i.GetPolicy().GetTimeoutMs(), "prepare.timeout")
		defer stop()
		work.err = d.withLink(ctx, func(ctx context.Context, l *link) (err error) {
			if isAppliance(i) {
				work.id, err = d.importAppliance(ctx, l, work)
			} else {
				work.id, err = d.fromLibrary(ctx, l, i)
			}
			if err != nil {
				return err
			}
			// What is left of this goes with the object.
			_ = d.sweepTemplates(ctx, l, func(vm *inventory.VM) bool {
				return vm.Made.For != nil && proto.Equal(refOf(vm), i.GetRef()) && vm.Made.Image != work.id
			})
			return nil
		})
		if work.ended = d.clock.Now(); work.err != nil {
			work.id, work.err = "", cmp.Or(context.Cause(ctx), work.err)
		}
	})
}

func within(ctx context.Context, milliseconds uint64, field string) (context.Context, context.CancelFunc) {
	if limit := time.Duration(milliseconds) * time.Millisecond; limit > 0 {
		return context.WithTimeoutCause(ctx, limit, driver.Errorf(driver.ErrUnavailable, "the import has outlasted the %s of %s", limit, field))
	}
	return context.WithCancel(ctx)
}
