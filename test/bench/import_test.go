//go:build bench

package bench_test

import (
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

// It needs 35 GiB of free disk.
func TestImport(t *testing.T) {
	s, dir := testenv.Up(t), t.TempDir()
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer server.Close()
	run := func(command ...string) string {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Dir, cmd.Stderr = dir, os.Stderr
		return string(check.Must(cmd.Output())(t))
	}
	// Each run starts with nothing waiting to be written, or to be removed.
	forget := func(name string) {
		s.Do("image", "delete", name)
		check.Eventually(t, "the collection", func() (bool, any) { return len(host.Files(t, s.Local("images"))) == 2, nil })
		syscall.Sync()
	}

	for _, size := range []struct{ gib, pairs int }{{1, 7}, {10, 3}} {
		writeDisk(t, filepath.Join(dir, "raw"), int64(size.gib)<<30, int64(size.gib)<<30)
		run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", "raw", "disk.qcow2")
		run("rm", "raw")
		sum, _, _ := strings.Cut(run("openssl", "dgst", "-sha256", "-r", "disk.qcow2"), " ")
		syscall.Sync()
		var most float64
		compare(fmt.Sprintf("import of %d GiB / by hand", size.gib), 1.2, size.pairs, func() float64 {
			defer forget("disk")
			growth := watchMemory(t, s)
			defer func() { most = max(most, growth()) }()
			return timed(func() { s.Do("image", "pull", server.URL+"/disk.qcow2", "--checksum", sum) })
		}, func() float64 {
			defer syscall.Sync()
			defer run("rm", "fetched", "converted")
			return timed(func() {
				run("curl", "--silent", "--fail", "--noproxy", "*", "--output", "fetched", server.URL+"/disk.qcow2")
				check.Contains(t, run("openssl", "dgst", "-sha256", "fetched"), sum)
				run("qemu-img", "convert", "-t", "writeback", "-f", "qcow2", "-O", "qcow2", "fetched", "converted")
			})
		})
		row(fmt.Sprintf("MiB of memory for an import of %d GiB", size.gib), most, 100, "most of all runs")
	}

	s.Do("image", "pull", server.URL+"/disk.qcow2")
	create := func(image string) func() float64 {
		return func() float64 {
			defer s.Do("delete", "timed")
			return timed(func() { s.Feed(testenv.ManifestFrom(image, "timed", ""), "apply", "--wait", "-f", "-") })
		}
	}
	compare("create from 10 GiB of data / from tiny", 1.2, pairs, create("disk"), create("tiny"))
	forget("disk")

	const data = 64 << 20
	writeDisk(t, filepath.Join(dir, "sparse.raw"), data, 10<<30)
	before := allocated(t, s.Local())
	s.Do("image", "pull", server.URL+"/sparse.raw")
	row("space for a sparse image / its data", (allocated(t, s.Local())-before)/data, 1.1, "a raw file of 10 GiB with 64 MiB of data")
}

// writeDisk writes a raw disk that begins with this much noise.
func writeDisk(t *testing.T, path string, data, size int64) {
	f := check.Must(os.Create(path))(t)
	check.Must(io.CopyN(f, rand.NewChaCha8([32]byte{}), data))(t)
	check.Must(f.WriteAt(append(make([]byte, 510), 0x55, 0xaa), 0))(t)
	check.OK(t, f.Truncate(size))
	check.OK(t, f.Close())
}

func allocated(t *testing.T, dir string) (bytes float64) {
	for _, name := range host.Files(t, dir) {
		bytes += float64(check.Must(fs.Stat(os.DirFS(dir), name))(t).Sys().(*syscall.Stat_t).Blocks * 512)
	}
	return bytes
}
