// Package seriallog reads and bounds the file that a VM on this host writes its serial port to.
package seriallog

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// KeptBytes is how much of a log survives Trim.
	KeptBytes      = 4 << 20
	followInterval = 100 * time.Millisecond
)

// Follow copies a log from offset on, and then what is added to it for as long as more says so.
func Follow(ctx context.Context, out io.Writer, path string, offset int64, more func() bool) (err error) {
	for {
		if offset, err = copyLog(out, path, offset); err != nil || !more() {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(followInterval):
		}
	}
}

// copyLog copies what is kept of a log from offset on, and returns where it ended.
func copyLog(out io.Writer, path string, offset int64) (int64, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return offset, nil
	} else if err != nil {
		return offset, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return offset, err
	}
	offset = min(max(offset, info.Size()-KeptBytes), info.Size())
	n, err := io.Copy(out, io.NewSectionReader(f, offset, info.Size()-offset))
	return offset + n, err
}

// Trim frees all but the end of a log. A hole keeps offsets as they are, so neither the writer nor a reader notices.
// On a file system without holes the log stays whole.
func Trim(path string) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.Size() > KeptBytes {
		_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, info.Size()-KeptBytes)
	}
}
