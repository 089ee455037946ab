package rootfs

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/test/check"
)

func TestAnOldImageStaysWhileAVMHasIt(t *testing.T) {
	dir := t.TempDir()
	s := &Store{Dir: dir, Scratch: check.Must(durable.OpenScratch(t.TempDir()))(t), InUse: func() []string { return []string{filepath.Join(dir, "used", driveFile)} }}
	for name, age := range map[string]time.Duration{"used": 2 * keepTime, "old": 2 * keepTime, "new": 0} {
		check.OK(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		check.OK(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Now().Add(-age)))
	}
	s.collect()
	check.Equal(t, check.Must(filepath.Glob(dir+"/*"))(t), []string{dir + "/new", dir + "/used"})
}
