package image

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// How long a failure stands before the work is tried again unasked. One that is the image's own fault stands for good.
const (
	afterHostFault     = 30 * time.Second
	afterRetriesAreOut = 15 * time.Minute
)

// task is the work on one object's image, under way or failed.
type task struct {
	id     string
	image  *driverv1.Image
	spec   string
	source source
	cancel context.CancelFunc

	transferred, total atomic.Uint64
	// started is the Unix time, in nanoseconds, of the latest attempt.
	started atomic.Int64

	// The rest is guarded by Store.mu.
	stage    driverv1.ImageStage
	err      error
	failedAt time.Time
}

func (t *task) restart(now time.Time) {
	t.transferred.Store(0)
	t.total.Store(0)
	t.started.Store(now.UnixNano())
}

func (t *task) input() uint64 { return max(t.transferred.Load(), t.total.Load()) }

// stands says whether t is still the answer to a request for image.
func (t *task) stands(image *driverv1.Image, spec string, src source, now time.Time) bool {
	switch age := now.Sub(t.failedAt); {
	case t.spec != spec:
		return false
	case t.err == nil:
		return true
	case t.source.stamp != src.stamp, !proto.Equal(t.image, image):
		return false
	case errors.Is(t.err, driver.ErrInvalid):
		return true
	case errors.Is(t.err, driver.ErrUnavailable):
		return age < afterRetriesAreOut
	default:
		return age < afterHostFault
	}
}

func (t *task) state(now time.Time) *driverv1.ImageState {
	progress := &driverv1.ImageProgress{Stage: t.stage, Task: t.id}
	if started := time.Unix(0, t.started.Load()); t.stage != driverv1.ImageStage_IMAGE_STAGE_UNSPECIFIED {
		progress.StartedUnix, progress.TransferredBytes, progress.TotalBytes = started.Unix(), t.transferred.Load(), t.total.Load()
		if elapsed := now.Sub(started); elapsed > 0 {
			progress.BytesPerSecond = uint64(float64(progress.GetTransferredBytes()) / elapsed.Seconds())
		}
	}
	return &driverv1.ImageState{Progress: progress, Activity: map[driverv1.ImageStage]string{
		driverv1.ImageStage_IMAGE_STAGE_UNSPECIFIED: "about to import ",
		driverv1.ImageStage_IMAGE_STAGE_DOWNLOADING: "downloading ",
		driverv1.ImageStage_IMAGE_STAGE_READING:     "importing ",
		driverv1.ImageStage_IMAGE_STAGE_CONVERTING:  "converting ",
		driverv1.ImageStage_IMAGE_STAGE_COMPRESSING: "compressing ",
	}[t.stage] + t.source.name}
}
