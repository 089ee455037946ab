package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/image/tiny"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// source is where an image's content comes from.
type source struct {
	format, checksum string
	// activity says what preparing it involves.
	activity string
	// stamp is quick, and changes when the content may have.
	stamp func() (string, error)
	open  func(context.Context) (*os.File, error)
}

func (s *Store) source(image *driverv1.Image) (source, error) {
	switch {
	case image.GetBuiltin() == "tiny":
		return s.tinySource(), nil
	case image.GetFile() != nil:
		return s.fileSource(image.GetFile()), nil
	}
	return source{}, driver.Errorf(driver.ErrUnsupported, "this Provider takes a file or the built-in image tiny")
}

func (s *Store) tinySource() source {
	return source{
		format:   "qcow2",
		activity: "assembling it from the distribution's packages",
		stamp:    func() (string, error) { return tiny.Version(), nil },
		open: func(ctx context.Context) (*os.File, error) {
			path, err := tiny.Image(ctx, s.TinyCache)
			if errors.Is(err, syscall.ENOSPC) {
				return nil, driver.Errorf(driver.ErrExhausted, "the disk that holds %s is full; free some space there", s.TinyCache)
			} else if err != nil {
				return nil, err
			}
			return os.Open(path)
		},
	}
}

func (s *Store) fileSource(file *driverv1.ImageFile) source {
	return source{
		format:   file.GetFormat(),
		checksum: file.GetChecksum(),
		activity: "importing " + file.GetPath(),
		stamp: func() (string, error) {
			f, err := s.Paths.Open(file.GetPath())
			if err != nil {
				return "", err
			}
			defer f.Close()
			return stampOf(f)
		},
		open: func(context.Context) (*os.File, error) { return s.Paths.Open(file.GetPath()) },
	}
}

func stampOf(f *os.File) (string, error) {
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%d bytes at %d", info.Size(), info.ModTime().UnixNano()), nil
}
