package disk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/drover-vm/drover/internal/durable"
)

// volumeFormat is the version of volume.json and of the files that it lists.
const volumeFormat = 1

// Mark says whose a volume is.
type Mark struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Volume is a disk: a chain of qcow2 layers of which only the last is ever written.
type Volume struct {
	Format int  `json:"format"`
	Owner  Mark `json:"owner"`
	// Layers are paths from the volume's directory, so that the whole tree can be moved. The lowest comes first.
	Layers []string `json:"layers"`

	dir string
}

// Top is the path of the writable layer.
func (v *Volume) Top() string { return filepath.Join(v.dir, v.Layers[len(v.Layers)-1]) }

// Whole returns an error that matches fs.ErrNotExist if a layer is gone.
func (v *Volume) Whole() error {
	for _, layer := range v.Layers {
		if _, err := os.Stat(filepath.Join(v.dir, layer)); err != nil {
			return err
		}
	}
	return nil
}

// SizeFor is the size that a request for size leads to, as a volume is never smaller than what it is built on.
func (v *Volume) SizeFor(size uint64) (uint64, error) {
	if len(v.Layers) == 1 {
		return size, nil
	}
	base, err := VirtualSize(filepath.Join(v.dir, v.Layers[0]))
	return max(size, base), err
}

// Grow brings the volume, which no VM may have open, to at least size.
func (v *Volume) Grow(ctx context.Context, size uint64) error {
	actual, err := VirtualSize(v.Top())
	if err != nil || actual >= size {
		return err
	}
	_, err = QemuImg.Run(ctx, "", "resize", "-f", "qcow2", v.Top(), strconv.FormatUint(size, 10))
	return err
}

// Store is a directory of volumes, one subdirectory each. Dir is absolute, and Scratch is on its file system.
type Store struct {
	Dir     string
	Scratch durable.Scratch
}

var volumeID = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9-]{0,63}$`)

// ValidID says whether id can name a volume.
func ValidID(id string) bool { return volumeID.MatchString(id) }

// Open returns a volume, or an error that matches fs.ErrNotExist.
func (s Store) Open(id string) (*Volume, error) {
	if !ValidID(id) {
		return nil, fmt.Errorf("%q is not a volume ID", id)
	}
	v := &Volume{dir: filepath.Join(s.Dir, id)}
	path := filepath.Join(v.dir, "volume.json")
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if v.Format != volumeFormat || len(v.Layers) == 0 {
		return nil, fmt.Errorf("%s has format %d, and this release reads %d; upgrade Drover", path, v.Format, volumeFormat)
	}
	return v, nil
}

// Create makes a volume of at least size on the image at base, or a blank one if that is empty.
// It appears whole, marked and flushed, or not at all.
func (s Store) Create(ctx context.Context, id string, owner Mark, base string, size uint64) error {
	if !ValidID(id) {
		return fmt.Errorf("%q is not a volume ID", id)
	}
	const top = "0.qcow2"
	v := &Volume{Format: volumeFormat, Owner: owner, Layers: []string{top}, dir: filepath.Join(s.Dir, id)}
	args := []string{"create", "-f", "qcow2"}
	if base != "" {
		below, err := filepath.Rel(v.dir, base)
		if err != nil {
			return err
		}
		v.Layers = []string{below, top}
		args = append(args, "-u", "-b", below, "-F", "qcow2")
	}
	size, err := v.SizeFor(size)
	if err != nil {
		return err
	}
	meta, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return s.Scratch.Build(v.dir, func(dir string) error {
		if _, err := QemuImg.Run(ctx, dir, append(args, top, strconv.FormatUint(size, 10))...); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, "volume.json"), meta, 0o600)
	})
}

// Remove destroys a volume, if it exists.
func (s Store) Remove(id string) error { return s.Scratch.Discard(filepath.Join(s.Dir, id)) }

// Owned returns the IDs of the volumes that have owner's mark. One whose mark cannot be read may be anyone's.
func (s Store) Owned(owner Mark) (ids []string, _ error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if v, err := s.Open(entry.Name()); err == nil && v.Owner == owner {
			ids = append(ids, entry.Name())
		}
	}
	return ids, err
}

// RemoveOwned destroys every volume that has owner's mark.
func (s Store) RemoveOwned(owner Mark) error {
	ids, err := s.Owned(owner)
	for _, id := range ids {
		err = errors.Join(err, s.Remove(id))
	}
	return err
}
