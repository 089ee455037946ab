package image_test

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha512"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"testing"
	"testing/iotest"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

var other = slices.Concat(content, content)

func TestAFileIsImported(t *testing.T) {
	r := newRig(t)
	path, i := r.write("data/import/a,b: c.img", content), file("a,b: c.img", "raw")
	first := r.gives(i, content)
	check.Equal(t, check.Must(os.Stat(r.stored(first)))(t).Mode(), 0o400)

	// A new file is a new image, and VMs built on the old one keep it.
	r.write("data/import/a,b: c.img", other)
	second := r.gives(i, other)
	r.qemuImg("compare", r.write("want", content), r.stored(first))

	check.OK(t, os.Remove(path))
	r.Close()
	r.open()
	check.Equal(t, check.Must(r.prepare(i))(t), second)
	check.Is(t, check.Err(r.Path("../../open/disk")), driver.ErrInvalid)
}

func TestChecksums(t *testing.T) {
	r := newRig(t)
	path := r.write("open/disk", content)
	for _, checksum := range []string{
		fmt.Sprintf("md5:%x", md5.Sum(content)), fmt.Sprintf("sha1:%x", sha1.Sum(content)), sha(content), fmt.Sprintf("sha512:%x", sha512.Sum512(content)),
	} {
		good, bad := file(path, "raw"), file(path, "raw")
		good.Checksum, bad.Checksum = checksum, checksum[:len(checksum)-4]+"0000"
		check.Equal(t, r.gives(good, content).GetDigest(), sha(content))
		r.refuses(bad, driver.ErrInvalid, checksum[len(checksum)-32:], "correct the checksum")
	}
}

func TestOnlyAllowedFilesAreRead(t *testing.T) {
	r := newRig(t)
	check.OK(t, os.Symlink(r.write("secret", content), r.path("open/link")))
	check.OK(t, os.Symlink(r.root, r.path("open/up")))
	for _, path := range []string{
		r.path("secret"), r.path("open/link"), r.path("open/up/secret"), "../../secret",
		r.write("open-too-not/disk", content), r.write("data/ca.pem", content), r.path("absent"), r.path("open/up/absent"),
	} {
		r.refuses(file(path, "raw"), driver.ErrInvalid, "spec.allowedPaths")
	}
	check.OK(t, syscall.Mkfifo(r.path("open/pipe"), 0o600))
	r.refuses(file(r.path("open/pipe"), "raw"), driver.ErrInvalid, "not a regular file")
	r.refuses(file("absent", "raw"), driver.ErrNotFound, "put it there")

	check.OK(t, os.Symlink(r.write("open/disk", content), r.path("data/import/link")))
	r.refuses(file(r.stored(r.gives(file("link", "raw"), content)), ""), driver.ErrInvalid, "spec.allowedPaths")
}

func upload(checksum string) *driverv1.Image {
	return named(&driverv1.Image{Source: &driverv1.Image_Upload{Upload: &driverv1.ImageUpload{}}, Checksum: checksum})
}

func TestAnUploadIsWholeOrAbsent(t *testing.T) {
	r := newRig(t)
	i, broken := upload(sha(content)), errors.New("the sender has gone")
	check.Is(t, r.UploadImage(t.Context(), i, io.MultiReader(bytes.NewReader(content[:1<<20]), iotest.ErrReader(broken))), broken)
	check.Is(t, r.UploadImage(t.Context(), i, bytes.NewReader(other)), driver.ErrInvalid, "checksum")
	r.refuses(i, driver.ErrNotFound, "drover image import")
	check.Equal(t, r.shelf(), nil)
	check.OK(t, r.UploadImage(t.Context(), i, bytes.NewReader(content)))
	r.gives(i, content)

	// Knowing an image's checksum does not give it.
	stranger := proto.CloneOf(i)
	stranger.Ref.Namespace = "b"
	r.refuses(stranger, driver.ErrNotFound)
}

func TestOnlyWhatNothingNeedsIsCollected(t *testing.T) {
	r := newRig(t)
	a, b, kept := file(r.write("open/a", content), ""), file(r.write("open/b", content), ""), file(r.write("open/c", other), "")
	state := r.gives(a, content)
	check.Equal(t, r.gives(b, content).GetId(), state.GetId())
	r.gives(kept, other)
	check.Equal(t, len(check.Must(r.ListImages(t.Context()))(t)), 3)
	path := r.stored(state)
	stays := func(refs ...*driverv1.ImageRef) {
		t.Helper()
		check.That(t, errors.Is(r.ReleaseImages(t.Context(), refs), r.doubt), "the doubt was not reported")
		check.Must(os.Stat(path))(t)
	}
	stays(a.GetRef())
	r.inUse[state.GetId()] = true
	stays(b.GetRef())
	r.inUse, r.doubt = nil, errors.New("a volume cannot be read")
	stays()
	r.doubt = nil
	release := r.Pin(state.GetId())
	stays()
	release()

	check.OK(t, r.ReleaseImages(t.Context(), nil))
	check.Is(t, check.Err(os.Stat(path)), fs.ErrNotExist)
	check.Equal(t, check.Must(r.ListImages(t.Context()))(t), []*driverv1.ImageRef{kept.GetRef()})
	check.Equal(t, len(r.shelf()), 2)
}

func TestAnImportLeavesRoomForRunningVMs(t *testing.T) {
	r := newRigIn(t, host.SmallDisk(t, 16))
	dense := slices.Concat(content[:512], bytes.Repeat([]byte{1}, 10<<20))
	r.refuses(file(r.write("open/disk", dense), ""), syscall.ENOSPC)
}

// An upload has no source to be read again from, so its receipt must be understood by every later release.
func TestAReceiptOfFormat1Opens(t *testing.T) {
	r := newRig(t)
	const id = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	i := upload("sha256:" + id)
	i.Ref.Name, i.HostAccess, i.Storage = "old", true, &driverv1.ImageStorage{}
	r.write("data/images/"+id+".raw", content)
	r.write("data/images/receipts/f2198eb3bd14885a75e88928c60570dd.json", []byte(`{"format": 1, "namespace": "a", "name": "old",
		"spec": "2d8f2fedaefc5ea25eba2815a62059f4d86ac813c463ac5e9e1f81e2090dd061", "id": "`+id+`", "digest": "sha256:`+id+`"}`))
	r.gives(i, content)
}
