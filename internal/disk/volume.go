package disk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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
	// Those in volume.json are the ones that it was made with, or that SetTop last found; At follows the chain from a later top.
	Layers []string `json:"layers"`
	// Image is the file name of the image that it was made from. ImageBytes is the size of that, or of the disk that it
	// is a clone of.
	Image      string `json:"image,omitempty"`
	ImageBytes uint64 `json:"imageBytes,omitempty"`
	// Preallocation is falloc or full for a volume that holds all its space, and otherwise empty.
	Preallocation string `json:"preallocation,omitempty"`
	// Key is the path, from the volume's directory, of the passphrase of a volume that is encrypted.
	Key string `json:"key,omitempty"`

	dir string
}

// Top is the path of the writable layer.
func (v *Volume) Top() string { return filepath.Join(v.dir, v.Layers[len(v.Layers)-1]) }

// Whole returns an error that matches fs.ErrNotExist if a layer or the key is gone.
func (v *Volume) Whole() error {
	for _, file := range append([]string{v.Key}, v.Layers...) {
		if _, err := os.Stat(filepath.Join(v.dir, file)); err != nil {
			return err
		}
	}
	return nil
}

// SizeFor is the size that a request for size leads to, as a volume is never smaller than its image.
func (v *Volume) SizeFor(size uint64) uint64 {
	return max(size, v.ImageBytes)
}

// Grow brings the volume, which no VM may have open, to at least size.
func (v *Volume) Grow(ctx context.Context, size uint64) error {
	actual, err := VirtualSize(v.Top())
	if err != nil || actual >= size {
		return err
	}
	preallocation := "off"
	// Space that is allocated and never written would decrypt to noise, or hide the layers below.
	if v.Preallocation != "" && v.Key == "" && len(v.Layers) == 1 {
		if err := durable.Room(v.dir, size-actual); err != nil {
			return err
		}
		preallocation = v.Preallocation
	}
	return v.run(ctx, "resize", "--preallocation", preallocation, "-f", "qcow2", v.named(ownKey), strconv.FormatUint(size, 10))
}

// SetTop stores which layer is the top, for whoever opens the volume next. No VM may have it open. A chain that cannot
// be read stays as it is, to be repaired.
func (v *Volume) SetTop(top string) error {
	if top == v.TopLayer() {
		return nil
	}
	if at, err := v.At(top); err == nil {
		v.Layers = at.Layers
	} else {
		v.Layers = []string{top}
	}
	meta, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(v.path("volume.json"), meta)
}

// Store is a directory of volumes, one subdirectory each. Dir is absolute, and Scratch is on its file system.
type Store struct {
	Dir     string
	Scratch durable.Scratch
	// Keys is a directory beside Dir, so that it can be kept on other storage and out of the disks' backups.
	Keys string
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

// Remove destroys a volume, if it exists. The key goes last: a volume is never without it.
func (s Store) Remove(id string) error {
	if err := s.Scratch.Discard(filepath.Join(s.Dir, id)); err != nil {
		return err
	}
	return s.removeKeys("*." + id)
}

// Layers returns every layer of every volume, or an error if one cannot be read.
func (s Store) Layers() (layers []string, _ error) {
	entries, err := os.ReadDir(s.Dir)
	for _, entry := range entries {
		v, err := s.Open(entry.Name())
		if err != nil {
			return nil, err
		}
		layers = append(layers, v.Layers...)
	}
	return layers, err
}

// Marks returns each volume's, by its ID. One whose mark cannot be read may be anyone's, and is left out.
func (s Store) Marks() (map[string]Mark, error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	marks := map[string]Mark{}
	for _, entry := range entries {
		if v, err := s.Open(entry.Name()); err == nil {
			marks[entry.Name()] = v.Owner
		}
	}
	return marks, err
}

// Owned returns the IDs of the volumes that have owner's mark.
func (s Store) Owned(owner Mark) ([]string, error) {
	marks, err := s.Marks()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(marks)), func(id string) bool { return marks[id] != owner }), err
}

// RemoveOwned destroys every volume that has owner's mark.
func (s Store) RemoveOwned(owner Mark) error {
	ids, err := s.Owned(owner)
	for _, id := range ids {
		err = errors.Join(err, s.Remove(id))
	}
	if err != nil {
		return err
	}
	return s.removeKeys(owner.digest() + ".*")
}
