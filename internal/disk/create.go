package disk

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/drover-vm/drover/internal/durable"
)

const firstLayer = "0.qcow2"

// Spec describes a new volume.
type Spec struct {
	// Image is the path of its first content; empty for a blank one.
	Image string
	// Bytes is its least size.
	Bytes uint64
	// Preallocation is falloc, full or empty.
	Preallocation string
	Encrypted     bool
}

// Create makes a volume, which appears whole, marked and flushed, or not at all. A plain one is an empty layer over
// its image. One that is preallocated or encrypted is a copy, so that this holds for all of its content.
func (s Store) Create(ctx context.Context, id string, owner Mark, spec Spec) (err error) {
	if !ValidID(id) {
		return fmt.Errorf("%q is not a volume ID", id)
	}
	v := &Volume{Format: volumeFormat, Owner: owner, Layers: []string{firstLayer}, Preallocation: spec.Preallocation, dir: filepath.Join(s.Dir, id)}
	if _, err := os.Lstat(v.dir); err == nil {
		// Its key must not be replaced.
		return fmt.Errorf("%s is there and has no volume.json; restore that file, or remove the directory", v.dir)
	}
	copied := spec.Encrypted || spec.Preallocation != ""
	create := []string{"create", "-f", "qcow2"}
	if spec.Image != "" {
		if v.ImageBytes, err = VirtualSize(spec.Image); err != nil {
			return err
		}
		below := spec.Image
		v.Image = filepath.Base(spec.Image)
		if !copied {
			if below, err = filepath.Rel(v.dir, spec.Image); err != nil {
				return err
			}
			v.Layers = []string{below, firstLayer}
		}
		create = append(create, "-u", "-b", below, "-F", FormatOf(spec.Image))
	}
	if err := s.admit(v, spec); err != nil {
		return err
	}
	return s.Scratch.Build(v.dir, func(dir string) (err error) {
		if _, err := QemuImg.Run(ctx, dir, append(create, firstLayer, strconv.FormatUint(v.SizeFor(spec.Bytes), 10))...); err != nil {
			return err
		}
		if spec.Encrypted {
			if v.Key, err = s.newKey(v, id); err != nil {
				return err
			}
		}
		if copied {
			if err := v.flatten(ctx, dir); err != nil {
				return errors.Join(err, s.removeKeys("*."+id))
			}
		}
		meta, err := json.MarshalIndent(v, "", "  ")
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, "volume.json"), meta, 0o600)
	})
}

// admit keeps a copy from taking the space that running VMs need.
func (s Store) admit(v *Volume, spec Spec) error {
	switch {
	case spec.Preallocation != "":
		return durable.Room(s.Dir, v.SizeFor(spec.Bytes))
	case !spec.Encrypted || spec.Image == "":
		return nil
	}
	var image unix.Stat_t
	if err := unix.Stat(spec.Image, &image); err != nil {
		return err
	}
	return durable.Room(s.Dir, uint64(image.Blocks)*sector)
}

// flatten replaces the plain layer in dir by a copy that is allocated and encrypted as v says.
func (v *Volume) flatten(ctx context.Context, dir string) error {
	args := []string{"convert", "-f", "qcow2", "-O", "qcow2"}
	if v.Preallocation != "" {
		args = append(args, "-o", "preallocation="+v.Preallocation)
	}
	if v.Key != "" {
		// The passphrase is random, so stretching it would only slow every start.
		args = append(args, "--object", "secret,id=key,file="+strings.ReplaceAll(filepath.Join(v.dir, v.Key), ",", ",,"),
			"-o", "encrypt.format=luks,encrypt.key-secret=key,encrypt.hash-alg=sha512,encrypt.iter-time=10")
	}
	if v.Key != "" && v.Preallocation != "" {
		// Space that is allocated and never written would decrypt to noise.
		args = append(args, "-S", "0")
	}
	if _, err := QemuImg.Run(ctx, dir, append(args, firstLayer, "copy")...); err != nil {
		return err
	}
	return os.Rename(filepath.Join(dir, "copy"), filepath.Join(dir, firstLayer))
}

// digest starts the names of an owner's keys, so that one whose volume never came to be is still removed with its VM.
func (m Mark) digest() string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", m.ID, m.Namespace, m.Name)))
}

func (s Store) newKey(v *Volume, id string) (string, error) {
	path := filepath.Join(s.Keys, v.Owner.digest()+"."+id)
	if err := durable.WriteFile(path, []byte(rand.Text()+rand.Text())); err != nil {
		return "", err
	}
	return filepath.Rel(v.dir, path)
}

// removeKeys spares the key of any volume that is still there, even one that cannot be read.
func (s Store) removeKeys(pattern string) error {
	names, err := fs.Glob(os.DirFS(s.Keys), pattern)
	for _, name := range names {
		_, id, _ := strings.Cut(name, ".")
		if _, statErr := os.Lstat(filepath.Join(s.Dir, id)); errors.Is(statErr, fs.ErrNotExist) {
			err = errors.Join(err, os.Remove(filepath.Join(s.Keys, name)))
		}
	}
	return err
}
