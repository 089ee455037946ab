package image_test

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/image"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// shelf is a map. Each Put ends with the next of answers.
type shelf struct {
	answers chan error

	mu   sync.Mutex
	kept map[string]bool
}

func (s *shelf) Place(_ context.Context, content string, _ *driverv1.Image) (id, path string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept[content] {
		path = "there"
	}
	return "on/" + content, path, nil
}

func (s *shelf) Put(ctx context.Context, content string, _ *driverv1.Image, _ string, progress func(sent, total uint64)) error {
	progress(1, 2)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-s.answers:
		s.mu.Lock()
		defer s.mu.Unlock()
		if err == nil {
			s.kept[content] = true
		}
		return err
	}
}

func (s *shelf) Sweep(_ context.Context, keep func(string) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.kept, func(content string, _ bool) bool { return !keep(content) })
	return nil
}

func TestAMirrorSendsEachContentOnce(t *testing.T) {
	there, clock := &shelf{answers: make(chan error), kept: map[string]bool{}}, clocktesting.NewFakePassiveClock(time.Now())
	m := check.Must(image.OpenMirror(image.Options{
		Dir: t.TempDir(), Scratch: check.Must(durable.OpenScratch(t.TempDir()))(t), Clock: clock, Changed: func(*driverv1.ImageRef) {},
	}, there))(t)
	defer m.Close()
	var twins []*driverv1.Image
	for _, name := range []string{"a", "b"} {
		twin := &driverv1.Image{
			Ref: &driverv1.ImageRef{Namespace: "n", Name: name}, Source: &driverv1.Image_Upload{Upload: &driverv1.ImageUpload{}}, Format: "raw", Checksum: sha(content),
			Storage: &driverv1.ImageStorage{Pool: "any"},
		}
		check.OK(t, m.UploadImage(t.Context(), twin, bytes.NewReader(content)))
		twins = append(twins, twin)
	}
	await := func(what string, wanted func(*driverv1.ImageState, error) bool) {
		t.Helper()
		check.Eventually(t, what, func() (bool, any) {
			return !slices.ContainsFunc(twins, func(twin *driverv1.Image) bool { return !wanted(m.PrepareImage(t.Context(), twin)) }), nil
		})
	}
	sending := func(s *driverv1.ImageState, _ error) bool {
		return s.GetId() == "" && s.GetProgress().GetTotalBytes() == 2
	}
	ready := func(s *driverv1.ImageState, _ error) bool {
		return s.GetPath() == "there" && s.GetSizeBytes() == uint64(len(content))
	}
	release := func(twin *driverv1.Image) {
		check.Eventually(t, "the release", func() (bool, any) {
			err := m.ReleaseImages(t.Context(), []*driverv1.ImageRef{twin.GetRef()})
			return err == nil, err
		})
	}

	await("the sending", sending)
	there.answers <- driver.Errorf(driver.ErrExhausted, "full")
	await("the failure", func(_ *driverv1.ImageState, err error) bool { return err != nil })
	clock.SetTime(clock.Now().Add(time.Minute))
	await("the second try", sending)
	there.answers <- nil
	await("the image", ready)

	release(twins[0])
	twins = twins[1:]
	await("what another object needs", ready)

	// A copy that someone has removed is sent again, and that ends with the last object that waits for it.
	check.OK(t, there.Sweep(t.Context(), func(string) bool { return false }))
	await("the sending", sending)
	there.kept["stale"] = true
	release(twins[0])
	check.Equal(t, len(there.kept), 0)
}
