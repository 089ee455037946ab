package image_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/image"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// content is a disk of 4 MiB with a boot sector, data at both ends and nothing between.
var content = func() []byte {
	data, noise := make([]byte, 4<<20), rand.NewChaCha8([32]byte{})
	_, _ = noise.Read(data[1024 : 256<<10])
	_, _ = noise.Read(data[len(data)-256<<10:])
	copy(data[510:], "\x55\xaa")
	return data
}()

func sha(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// rig is a store in root/data, which may read all of root/open and, were it not private, all of root/data.
type rig struct {
	*testing.T
	*image.Store

	root  string
	clock *clocktesting.FakePassiveClock
	// inUse is what the VMs need, and doubt why that is not known.
	inUse map[string]bool
	doubt error
}

func newRig(t *testing.T) *rig { return newRigIn(t, t.TempDir()) }

func newRigIn(t *testing.T, root string) *rig {
	r := &rig{T: t, root: root, clock: clocktesting.NewFakePassiveClock(time.Now()), inUse: map[string]bool{}}
	for _, dir := range []string{"data/import", "open", "open-too-not"} {
		check.OK(t, os.MkdirAll(r.path(dir), 0o700))
	}
	r.open()
	t.Cleanup(func() {
		r.Close()
		check.Equal(t, host.Files(t, r.path("data/scratch")), nil)
	})
	return r
}

func (r *rig) open() {
	r.Store = check.Must(image.Open(image.Options{
		Dir: r.path("data/images"), Scratch: check.Must(durable.OpenScratch(r.path("data/scratch")))(r), Clock: r.clock,
		Paths:      image.Paths{Import: r.path("data/import"), Allowed: []string{r.path("open"), r.path("data")}, Private: r.path("data")},
		RetryPause: time.Millisecond, Changed: func(*driverv1.ImageRef) {},
		InUse: func() (map[string]bool, error) { return r.inUse, r.doubt },
	}))(r)
}

// in is the rig for a subtest.
func (r *rig) in(t *testing.T) *rig {
	sub := *r
	sub.T = t
	return &sub
}

func (r *rig) path(name string) string { return filepath.Join(r.root, name) }

func (r *rig) write(name string, data []byte) string {
	check.OK(r, os.WriteFile(r.path(name), data, 0o600))
	return r.path(name)
}

func (r *rig) read(name string) []byte { return check.Must(os.ReadFile(r.path(name)))(r) }

func (r *rig) qemuImg(args ...string) {
	r.Helper()
	check.Must(disk.QemuImg.Run(r.Context(), r.path("open"), args...))(r)
}

// converted writes content to open/name in one of qemu-img's formats, and returns that file's bytes.
func (r *rig) converted(name string, args ...string) []byte {
	r.qemuImg(append([]string{"convert", "-f", "raw", r.write("content", content), name, "-O"}, args...)...)
	return r.read("open/" + name)
}

// through runs data through a real compressor.
func (r *rig) through(data []byte, command ...string) []byte {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin = bytes.NewReader(data)
	return check.Must(cmd.Output())(r)
}

var objects atomic.Int32

// named gives an image an object of its own.
func named(i *driverv1.Image) *driverv1.Image {
	i.Ref, i.Policy = &driverv1.ImageRef{Namespace: "a", Name: fmt.Sprint("image-", objects.Add(1))}, &driverv1.ImagePolicy{}
	return i
}

func file(path, format string) *driverv1.Image {
	return named(&driverv1.Image{Source: &driverv1.Image_File{File: &driverv1.ImageFile{Path: path}}, Format: format})
}

func (r *rig) prepare(i *driverv1.Image) (state *driverv1.ImageState, err error) {
	r.Helper()
	check.Eventually(r, "the import", func() (bool, any) {
		state, err = r.PrepareImage(r.Context(), i)
		return state.GetProgress() == nil, state
	})
	return state, err
}

// gives checks that an image is prepared, and holds want.
func (r *rig) gives(i *driverv1.Image, want []byte) *driverv1.ImageState {
	r.Helper()
	state := check.Must(r.prepare(i))(r)
	r.qemuImg("compare", "-f", "raw", "-F", state.GetFormat(), r.write("want", want), r.stored(state))
	return state
}

func (r *rig) refuses(i *driverv1.Image, kind error, parts ...string) {
	r.Helper()
	before := r.shelf()
	check.Is(r, check.Err(r.prepare(i)), kind, parts...)
	check.Equal(r, r.shelf(), before)
	check.Equal(r, host.Files(r, r.path("data/scratch")), nil)
}

func (r *rig) stored(state *driverv1.ImageState) string { return check.Must(r.Path(state.GetId()))(r) }

func (r *rig) shelf() []string { return host.Files(r, r.path("data/images")) }

func (r *rig) allocated(state *driverv1.ImageState) int {
	return int(check.Must(os.Stat(r.stored(state)))(r).Sys().(*syscall.Stat_t).Blocks * 512)
}

// entry is a file in an archive or, with a link, a symbolic link.
type entry struct {
	name string
	data []byte
	link string
}

func archive(t check.T, entries ...entry) []byte {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Size: int64(len(e.data)), Mode: 0o644}
		if e.link != "" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, e.link
		}
		check.OK(t, errors.Join(w.WriteHeader(header), check.Err(w.Write(e.data))))
	}
	check.OK(t, w.Close())
	return packed.Bytes()
}
