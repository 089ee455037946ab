// Package durable changes files so that a crash or power cut leaves the old state or the new one, and so that the
// new one is on disk when a call returns. It imports nothing else of Drover's.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// WriteFile replaces path with data that only this user can read.
func WriteFile(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600)); err != nil {
		return err
	}
	return Flush(dir)
}

// Publish flushes the file or directory tree at staged, and then renames it to path.
func Publish(staged, path string) error {
	err := filepath.WalkDir(staged, func(p string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return Flush(p)
	})
	if err != nil {
		return err
	}
	if err := os.Rename(staged, path); err != nil {
		return err
	}
	return Flush(filepath.Dir(path))
}

// Scratch is a directory for things half made or half removed. What a crash leaves there is garbage.
type Scratch string

// OpenScratch creates dir, or empties it.
func OpenScratch(dir string) (Scratch, error) {
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	return Scratch(dir), os.MkdirAll(dir, 0o700)
}

// Build has fill make a directory out of sight, and publishes it at path if that succeeds.
func (s Scratch) Build(path string, fill func(dir string) error) error {
	dir, err := os.MkdirTemp(string(s), "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := fill(dir); err != nil {
		return err
	}
	return Publish(dir, path)
}

// Discard removes the tree at path, if there is one, all at once. It creates nothing, so it works on a full disk.
func (s Scratch) Discard(path string) error {
	trash := filepath.Join(string(s), "discard-"+filepath.Base(path))
	if err := os.RemoveAll(trash); err != nil {
		return err
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := os.Rename(path, trash); err != nil {
		return err
	}
	return errors.Join(Flush(filepath.Dir(path)), os.RemoveAll(trash))
}

// Flush writes one file or directory to disk.
func Flush(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

// Render returns what write puts in a file, which is gone again by then.
func (s Scratch) Render(write func(file, scratch string) error) ([]byte, error) {
	dir, err := os.MkdirTemp(string(s), "disc")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "disc.iso")
	if err := write(file, dir); err != nil {
		return nil, err
	}
	return os.ReadFile(file)
}

// Keep returns a file's content, and has it made if there is none.
func Keep(path string, create func() ([]byte, error)) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if data, err = create(); err == nil {
			err = WriteFile(path, data)
		}
	}
	return data, err
}
