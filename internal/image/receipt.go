package image

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// receiptFormat is the version of a receipt. One of another version is as good as none.
const receiptFormat = 1

// receipt says which image one object's source gave. It is the only way from an object to an image, so nobody gets
// content that they could not read themselves.
type receipt struct {
	Format    int    `json:"format"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	OfVM      bool   `json:"ofVM,omitempty"`

	Spec     string `json:"spec"`
	Revision string `json:"revision,omitempty"`
	Stamp    string `json:"stamp,omitempty"`
	Version  string `json:"version,omitempty"`

	ID     string `json:"id"`
	Digest string `json:"digest"`
}

func (s *Store) receiptPath(ref *driverv1.ImageRef) string {
	return filepath.Join(s.Dir, "receipts", driver.ImageKey(ref)+".json")
}

func (s *Store) writeReceipt(t *task, r receipt) error {
	ref := t.image.GetRef()
	r.Format, r.Namespace, r.Name, r.OfVM = receiptFormat, ref.GetNamespace(), ref.GetName(), ref.GetOfVm()
	r.Spec, r.Revision, r.Stamp = t.spec, t.image.GetPolicy().GetRevision(), t.source.stamp
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(s.receiptPath(ref), data)
}

// readReceipt returns the zero receipt for a file that is gone or holds none.
func readReceipt(path string) (receipt, error) {
	var r receipt
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	if json.Unmarshal(data, &r) != nil || r.Format != receiptFormat {
		r = receipt{}
	}
	return r, nil
}

// prepared returns nothing unless both the receipt and its image can be read; importing again is always safe.
func (s *Store) prepared(ref *driverv1.ImageRef, spec string) (receipt, *driverv1.ImageState) {
	r, _ := readReceipt(s.receiptPath(ref))
	path, _ := s.Path(r.ID)
	size, err := disk.VirtualSize(path)
	if err != nil || r.Spec != spec {
		return receipt{}, nil
	}
	return r, &driverv1.ImageState{
		Id: r.ID, SizeBytes: size, Digest: r.Digest, Format: disk.FormatOf(path), Path: filepath.Join(filepath.Base(s.Dir), filepath.Base(path)),
	}
}

func (s *Store) receipts() (all []receipt, _ error) {
	entries, err := os.ReadDir(filepath.Join(s.Dir, "receipts"))
	for _, entry := range entries {
		r, err := readReceipt(filepath.Join(s.Dir, "receipts", entry.Name()))
		if err != nil {
			return nil, err
		}
		if r.ID != "" && filepath.Ext(entry.Name()) == ".json" {
			all = append(all, r)
		}
	}
	return all, err
}

// ListImages implements driver.Images.
func (s *Store) ListImages(context.Context) (refs []*driverv1.ImageRef, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tasks {
		refs = append(refs, t.image.GetRef())
	}
	receipts, err := s.receipts()
	for _, r := range receipts {
		if ref := (&driverv1.ImageRef{Namespace: r.Namespace, Name: r.Name, OfVm: r.OfVM}); s.tasks[driver.ImageKey(ref)] == nil {
			refs = append(refs, ref)
		}
	}
	return refs, err
}

// ReleaseImages implements driver.Images.
func (s *Store) ReleaseImages(_ context.Context, refs []*driverv1.ImageRef) error {
	for _, ref := range refs {
		if err := s.forget(ref); err != nil {
			return err
		}
		// If the object has come back since it was seen to be gone, this has it ask again.
		s.Changed(ref)
	}
	return s.collect()
}

func (s *Store) forget(ref *driverv1.ImageRef) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.tasks[driver.ImageKey(ref)]; t != nil {
		t.cancel()
		delete(s.tasks, driver.ImageKey(ref))
	}
	return s.Scratch.Discard(s.receiptPath(ref))
}

// Pin keeps images from being collected until release is called, by when a receipt or InUse must name them.
func (s *Store) Pin(ids ...string) (release func()) {
	count := func(step int) {
		s.shelf.Lock()
		defer s.shelf.Unlock()
		for _, id := range ids {
			if s.pins[id] += step; s.pins[id] == 0 {
				delete(s.pins, id)
			}
		}
	}
	count(1)
	return func() { count(-1) }
}

// collect removes the images that nothing needs, and none if it is in any doubt of what does.
func (s *Store) collect() error {
	s.shelf.Lock()
	defer s.shelf.Unlock()
	receipts, receiptsErr := s.receipts()
	entries, entriesErr := os.ReadDir(s.Dir)
	if err := errors.Join(receiptsErr, entriesErr); err != nil {
		return err
	}
	spare := map[string]string{}
	for _, entry := range entries {
		if id := IDOf(entry.Name()); id != "" && s.pins[id] == 0 {
			spare[id] = filepath.Join(s.Dir, entry.Name())
		}
	}
	for _, r := range receipts {
		delete(spare, r.ID)
	}
	if len(spare) == 0 {
		return nil
	}
	used, err := s.InUse()
	for id, path := range spare {
		if err == nil && !used[id] {
			err = os.Remove(path)
		}
	}
	return err
}

// IDOf returns the ID of the image at path, or nothing if no image has such a name.
func IDOf(path string) string {
	if id, format, _ := strings.Cut(filepath.Base(path), "."); imageID.MatchString(id) && format != "" && storable(format) {
		return id
	}
	return ""
}
