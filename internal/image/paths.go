package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/drover-vm/drover/internal/driver"
)

// Paths says which files of the host users may name. All its directories are absolute.
type Paths struct {
	// Import is always open, and is where relative paths start.
	Import string
	// Allowed are open too, except for what lies in Private.
	Allowed []string
	// Private holds keys and other people's disks.
	Private string
}

// Open opens a regular file that lies, after all symbolic links, in an open directory. For a file that could lie
// there and does not, the error matches fs.ErrNotExist; outside, it tells nothing of what exists.
func (p Paths) Open(path string) (*os.File, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(p.Import, path)
	}
	path = filepath.Clean(path)
	outside := driver.Errorf(driver.ErrInvalid,
		"%s is not in a directory that the Provider allows; put the file in %s, or add its directory to spec.allowedPaths", path, p.Import)

	// O_PATH opens nothing, so a device or pipe is not disturbed. What is judged below is the very file that is read.
	handle, err := os.OpenFile(path, unix.O_PATH, 0)
	switch {
	case err != nil && !p.admits(resolve(path)):
		return nil, outside
	case errors.Is(err, fs.ErrNotExist):
		return nil, missingError(path)
	case err != nil:
		return nil, err
	}
	defer handle.Close()
	self := fmt.Sprintf("/proc/self/fd/%d", handle.Fd())
	actual, err := os.Readlink(self)
	if err != nil {
		return nil, err
	}
	if !p.admits(actual) {
		return nil, outside
	}
	if info, err := handle.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, driver.Errorf(driver.ErrInvalid, "%s is not a regular file", path)
	}
	f, err := os.Open(self)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", path, errors.Unwrap(err))
	}
	return f, nil
}

type missingError string

func (e missingError) Error() string {
	return "there is no file " + string(e) + "; put it there, or correct the path"
}
func (e missingError) Unwrap() error { return fs.ErrNotExist }

func (p Paths) admits(actual string) bool {
	within := func(dir string) bool { return strings.HasPrefix(actual, strings.TrimSuffix(resolve(dir), "/")+"/") }
	return within(p.Import) || !within(p.Private) && slices.ContainsFunc(p.Allowed, within)
}

// resolve follows the symbolic links in as much of path as exists.
func resolve(path string) string {
	if actual, err := filepath.EvalSymlinks(path); err == nil {
		return actual
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}
