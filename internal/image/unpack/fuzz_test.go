package unpack_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/image/unpack"
	"github.com/drover-vm/drover/test/check"
)

const (
	ovf  = `<Envelope><References><File id="f" href="a.vmdk"/></References><DiskSection><Disk fileRef="f"/></DiskSection></Envelope>`
	vmdk = "createType=\"monolithicFlat\"\nRW 1 FLAT \"a\" 0\n"
)

// Whatever comes in, no name leads elsewhere, every failure is the content's fault, and the disk is in our own files.
func FuzzDisk(f *testing.F) {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, file := range [][2]string{{"vm.ovf", ovf}, {"a.vmdk", vmdk}, {"a", strings.Repeat("\x00", 512)}} {
		check.OK(f, w.WriteHeader(&tar.Header{Name: file[0], Size: int64(len(file[1]))}))
		check.Must(io.WriteString(w, file[1]))(f)
	}
	check.OK(f, w.Close())
	for _, seed := range []string{
		ovf, vmdk, packed.String(), "QFI\xfb\x00\x00\x00\x03", "KDMV\x01", "conectix", "vhdxfile", "\x1f\x8b\x08", "\x28\xb5\x2f\xfd", "BZh91AY&SY\x00",
		strings.Repeat("\x00", 510) + "\x55\xaaEFI PART", strings.Repeat("\x00", 0x40) + "\x7f\x10\xda\xbe",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		u := &unpack.Unpacker{Dir: t.TempDir(), Input: func() uint64 { return uint64(len(data)) }}
		defer u.Close()
		content, err := u.Read(t.Context(), bytes.NewReader(data), nil, "")
		if err != nil {
			check.Is(t, err, driver.ErrInvalid)
			return
		}
		extents, err := unpack.Disk(content, "", func(name string) (*unpack.Content, error) {
			check.That(t, filepath.IsLocal(name) && filepath.Base(name) == name, "%q was asked for", name)
			return content, nil
		})
		check.That(t, errors.Is(err, driver.ErrInvalid) || err == nil && len(extents) > 0, "%d extents and the error %v", len(extents), err)
		if err == nil {
			check.Equal(t, filepath.Dir(extents[0].File.Name()), u.Dir)
		}
	})
}
