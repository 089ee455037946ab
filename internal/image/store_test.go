package image_test

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/utils/clock"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/image"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// rig is a store in root/data, which may read all of root/open and, were it not private, all of root/data.
type rig struct {
	*testing.T
	*image.Store

	root  string
	ended chan struct{}
}

func newRig(t *testing.T) rig {
	r := rig{T: t, root: t.TempDir(), ended: make(chan struct{}, 1)}
	for _, dir := range []string{"data/import", "open", "open-too-not"} {
		check.OK(t, os.MkdirAll(r.path(dir), 0o700))
	}
	r.Store = check.Must(image.Open(image.Options{
		Dir: r.path("data/images"), Scratch: check.Must(durable.OpenScratch(r.path("data/scratch")))(t), Clock: clock.RealClock{},
		Paths: image.Paths{Import: r.path("data/import"), Allowed: []string{r.path("open"), r.path("data")}, Private: r.path("data")},
		Ended: func(*driverv1.ImageRef) { r.ended <- struct{}{} },
	}))(t)
	t.Cleanup(func() {
		r.Close()
		check.Equal(t, host.Files(t, r.path("data/scratch")), nil)
	})
	return r
}

func (r rig) path(name string) string { return filepath.Join(r.root, name) }

func (r rig) write(name string, data []byte) string {
	check.OK(r, os.WriteFile(r.path(name), data, 0o600))
	return r.path(name)
}

func (r rig) qemuImg(args ...string) {
	check.Must(disk.QemuImg.Run(r.Context(), r.path("open"), args...))(r)
}

func (r rig) prepare(path, format, checksum string) (*driverv1.ImageState, error) {
	for {
		state, err := r.PrepareImage(r.Context(), &driverv1.Image{
			Source: &driverv1.Image_File{File: &driverv1.ImageFile{Path: path, Format: format, Checksum: checksum}},
		})
		if err != nil || state.GetId() != "" {
			return state, err
		}
		<-r.ended
	}
}

var content = bytes.Repeat([]byte("a disk's "), 512)

func TestAFileIsImported(t *testing.T) {
	r := newRig(t)
	raw := r.write("data/import/a,b: c.img", content)
	r.qemuImg("convert", "-f", "raw", "-O", "qcow2", raw, "disk.qcow2")
	first := check.Must(r.prepare("a,b: c.img", "raw", ""))(t)
	for _, state := range []*driverv1.ImageState{first, check.Must(r.prepare(r.path("open/disk.qcow2"), "qcow2", ""))(t)} {
		stored := check.Must(r.Path(state.GetId()))(t)
		r.qemuImg("compare", "-f", "raw", "-F", "qcow2", raw, stored)
		check.Equal(t, state.GetSizeBytes(), uint64(len(content)))
		check.Equal(t, check.Must(os.Stat(stored))(t).Mode(), 0o400)
	}

	// A new file is a new image, and VMs built on the old one keep it.
	r.write("data/import/a,b: c.img", bytes.Repeat(content, 2))
	second := check.Must(r.prepare("a,b: c.img", "raw", ""))(t)
	check.That(t, second.GetId() != first.GetId(), "the changed file gave the same image")
	check.Equal(t, check.Must(disk.VirtualSize(check.Must(r.Path(first.GetId()))(t)))(t), uint64(len(content)))

	check.OK(t, os.Remove(raw))
	check.Equal(t, check.Must(r.prepare("a,b: c.img", "raw", ""))(t), second)
	check.Is(t, check.Err(r.Path("../../open/disk")), driver.ErrInvalid)
}

func TestChecksums(t *testing.T) {
	r := newRig(t)
	path := r.write("open/disk", content)
	for _, checksum := range []string{
		fmt.Sprintf("md5:%x", md5.Sum(content)), fmt.Sprintf("sha1:%x", sha1.Sum(content)),
		fmt.Sprintf("sha256:%x", sha256.Sum256(content)), fmt.Sprintf("sha512:%x", sha512.Sum512(content)),
	} {
		check.Equal(t, check.Must(r.prepare(path, "raw", checksum))(t).GetDigest(), fmt.Sprintf("sha256:%x", sha256.Sum256(content)))
		_, digits, _ := strings.Cut(checksum, ":")
		check.Is(t, check.Err(r.prepare(path, "raw", checksum[:len(checksum)-4]+"0000")), driver.ErrInvalid, digits)
	}
}

func TestABadImageIsRefusedWithItsCause(t *testing.T) {
	r := newRig(t)
	secret := r.write("secret", content)
	r.qemuImg("create", "-f", "qcow2", "-b", secret, "-F", "raw", "backed")
	r.qemuImg("create", "-f", "qcow2", "-o", "data_file=elsewhere", "external", "1M")
	r.qemuImg("create", "-f", "qcow2", "huge", "65T")
	r.qemuImg("convert", "-f", "raw", "-O", "qcow2", secret, "good")
	good := check.Must(os.ReadFile(r.path("open/good")))(t)
	r.write("open/header", good[:200])
	r.write("open/tables", good[:len(good)-2<<16])
	r.write("open/data", good[:len(good)-1<<16])
	r.write("open/page", []byte("<html>404</html>"))
	r.write("open/empty", nil)
	for _, c := range []struct{ name, format, cause string }{
		{"backed", "qcow2", "backing file"},
		{"external", "qcow2", "external data file"},
		{"huge", "qcow2", "the limit is"},
		{"good", "raw", "set format to qcow2"},
		{"good", "vmdk", "only qcow2 and raw"},
		{"page", "qcow2", "not a qcow2 file"},
		{"header", "qcow2", "cut short"},
		{"tables", "qcow2", "cut short"},
		{"data", "qcow2", "cut short"},
		{"empty", "raw", "empty"},
	} {
		t.Run(c.name, func(t *testing.T) {
			check.Is(t, check.Err(r.prepare(r.path("open/"+c.name), c.format, "")), driver.ErrInvalid, c.cause)
		})
	}
	check.Equal(t, host.Files(t, r.path("data/images")), nil)
}

func TestOnlyAllowedFilesAreRead(t *testing.T) {
	r := newRig(t)
	check.OK(t, os.Symlink(r.write("secret", content), r.path("open/link")))
	check.OK(t, os.Symlink(r.root, r.path("open/up")))
	for _, path := range []string{
		r.path("secret"), r.path("open/link"), r.path("open/up/secret"), "../../secret",
		r.write("open-too-not/disk", content), r.write("data/ca.pem", content), r.path("absent"), r.path("open/up/absent"),
	} {
		check.Is(t, check.Err(r.prepare(path, "raw", "")), driver.ErrInvalid, "spec.allowedPaths")
	}
	check.OK(t, syscall.Mkfifo(r.path("open/pipe"), 0o600))
	check.Is(t, check.Err(r.prepare(r.path("open/pipe"), "raw", "")), driver.ErrInvalid, "not a regular file")
	check.Is(t, check.Err(r.prepare("absent", "raw", "")), fs.ErrNotExist, "put it there")

	check.OK(t, os.Symlink(r.write("open/disk", content), r.path("data/import/link")))
	check.Must(r.prepare("link", "raw", ""))(t)
}
