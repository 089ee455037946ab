// Package image keeps base images on a host: read-only qcow2 files named by the digest of their source. It knows the
// driver package's errors, and no particular driver.
package image

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/utils/clock"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// receiptFormat is the version of a receipt. One of another version is as good as none.
	receiptFormat = 1
	// retryAfter is how long a failure that is not the image's own fault stands before the work is tried again.
	retryAfter = 30 * time.Second
	// parallelImports bounds the conversions that run at once.
	parallelImports = 2
)

// Options configures a Store.
type Options struct {
	// Dir holds the images, and Scratch is on its file system.
	Dir     string
	Scratch durable.Scratch
	Paths   Paths
	// TinyCache is where the tiny guest is assembled.
	TinyCache string
	Clock     clock.PassiveClock
	// Ended is told when work on an image ends, well or badly.
	Ended func(*driverv1.ImageRef)
}

// Store prepares images in the background.
type Store struct {
	Options

	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
	turns   chan struct{}
	// publishing makes the test for an image and its arrival one step.
	publishing sync.Mutex

	mu    sync.Mutex
	tasks map[string]*task
}

// receipt says which image a source gave, so that it is not read again until it changes.
type receipt struct {
	Format int    `json:"format"`
	Stamp  string `json:"stamp"`
	Digest string `json:"digest"`
}

type task struct {
	stamp    string
	err      error
	failedAt time.Time
}

// Open returns the store in options.Dir.
func Open(options Options) (*Store, error) {
	if err := os.MkdirAll(filepath.Join(options.Dir, "receipts"), 0o700); err != nil {
		return nil, err
	}
	s := &Store{Options: options, tasks: map[string]*task{}, turns: make(chan struct{}, parallelImports)}
	s.life, s.end = context.WithCancel(context.Background())
	return s, nil
}

// Close abandons the work under way, and waits until it has stopped.
func (s *Store) Close() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.workers.Wait()
}

var imageID = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Path returns the file of a prepared image.
func (s *Store) Path(id string) (string, error) {
	if imageID.MatchString(id) {
		if _, err := os.Stat(s.path(id)); !errors.Is(err, fs.ErrNotExist) {
			return s.path(id), err
		}
	}
	return "", driver.Errorf(driver.ErrInvalid, "the image %q has not been prepared on this Provider", id)
}

func (s *Store) path(id string) string { return filepath.Join(s.Dir, id+".qcow2") }

// PrepareImage implements driver.Images.
func (s *Store) PrepareImage(_ context.Context, image *driverv1.Image) (*driverv1.ImageState, error) {
	src, err := s.source(image)
	if err != nil {
		return nil, err
	}
	// The key covers the object's name too, so that nobody gets an image without being able to read its source.
	spec, err := proto.MarshalOptions{Deterministic: true}.Marshal(image)
	if err != nil {
		return nil, err
	}
	key := fmt.Sprintf("%x", sha256.Sum256(spec))
	stamp, stampErr := src.stamp()

	s.mu.Lock()
	defer s.mu.Unlock()
	// An image outlives the file that it was imported from.
	if r, state := s.prepared(key); state != nil && (r.Stamp == stamp || errors.Is(stampErr, fs.ErrNotExist)) {
		return state, nil
	}
	if stampErr != nil {
		return nil, stampErr
	}
	t := s.tasks[key]
	if t == nil || t.err != nil && s.worthRetrying(t, stamp) {
		if err := s.life.Err(); err != nil {
			return nil, err
		}
		t = &task{stamp: stamp}
		s.tasks[key] = t
		s.workers.Go(func() { s.work(key, t, src, image.GetRef()) })
	}
	if t.err != nil {
		return nil, t.err
	}
	return &driverv1.ImageState{Activity: src.activity}, nil
}

func (s *Store) worthRetrying(t *task, stamp string) bool {
	return t.stamp != stamp || !errors.Is(t.err, driver.ErrInvalid) && s.Clock.Since(t.failedAt) >= retryAfter
}

func (s *Store) receiptPath(key string) string { return filepath.Join(s.Dir, "receipts", key+".json") }

// prepared returns no state unless both the receipt and its image can be read; importing again is always safe.
func (s *Store) prepared(key string) (receipt, *driverv1.ImageState) {
	var r receipt
	data, err := os.ReadFile(s.receiptPath(key))
	if err != nil || json.Unmarshal(data, &r) != nil || r.Format != receiptFormat {
		return r, nil
	}
	size, err := disk.VirtualSize(s.path(r.Digest))
	if err != nil {
		return r, nil
	}
	return r, &driverv1.ImageState{Id: r.Digest, SizeBytes: size, Digest: "sha256:" + r.Digest, Format: "qcow2"}
}

func (s *Store) work(key string, t *task, src source, ref *driverv1.ImageRef) {
	s.turns <- struct{}{}
	err := s.importAndRecord(key, t, src)
	<-s.turns

	s.mu.Lock()
	if err == nil {
		delete(s.tasks, key)
	} else {
		t.err, t.failedAt = err, s.Clock.Now()
	}
	s.mu.Unlock()
	s.Ended(ref)
}

func (s *Store) importAndRecord(key string, t *task, src source) error {
	f, err := src.open(s.life)
	if err != nil {
		return err
	}
	defer f.Close()
	digest, err := s.importFile(s.life, f, src.format, src.checksum)
	if err != nil {
		return err
	}
	data, err := json.Marshal(receipt{Format: receiptFormat, Stamp: t.stamp, Digest: digest})
	if err != nil {
		return err
	}
	return durable.WriteFile(s.receiptPath(key), data)
}
