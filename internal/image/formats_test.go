package image_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func ovf(href string) []byte {
	return fmt.Appendf(nil, `<?xml version="1.0" encoding="UTF-8"?>
<!-- exported -->
<Envelope xmlns="http://schemas.dmtf.org/ovf/envelope/1" xmlns:ovf="http://schemas.dmtf.org/ovf/envelope/1">
  <References><File ovf:id="nvram" ovf:href="vm.nvram"/><File ovf:id="file1" ovf:href="%s"/></References>
  <DiskSection><Disk ovf:diskId="blank"/><Disk ovf:diskId="one" ovf:fileRef="file1"/></DiskSection>
</Envelope>
`, href)
}

func crlf(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")) }

// disc is content with the volume descriptor of an ISO that has this many sectors.
func disc(sectors uint32) []byte {
	data := slices.Clone(content)
	descriptor := data[16*2048:]
	copy(descriptor, "\x01CD001")
	binary.LittleEndian.PutUint32(descriptor[80:], sectors)
	binary.LittleEndian.PutUint16(descriptor[128:], 2048)
	return data
}

func TestEveryFormatGivesTheSameDisk(t *testing.T) {
	r := newRig(t)
	stream := r.converted("stream.vmdk", "vmdk", "-o", "subformat=streamOptimized")
	r.write("open/a disk.vmdk", stream)
	flat := r.converted("flat.vmdk", "vmdk", "-o", "subformat=monolithicFlat")
	utf16 := check.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(ovf("stream.vmdk")))(t)
	for name, c := range map[string]struct {
		format string
		data   []byte
	}{
		"raw":                 {"raw", content},
		"qcow2":               {"qcow2", r.converted("a", "qcow2")},
		"old qcow2":           {"qcow2", r.converted("b", "qcow2", "-c", "-o", "compat=0.10")},
		"sparse vmdk":         {"vmdk", r.converted("c", "vmdk")},
		"stream vmdk":         {"vmdk", stream},
		"flat vmdk":           {"vmdk", flat},
		"flat vmdk with CRLF": {"vmdk", append([]byte("\ufeff"), crlf(flat)...)},
		"split vmdk":          {"vmdk", r.converted("split.vmdk", "vmdk", "-o", "subformat=twoGbMaxExtentSparse")},
		"vmdk in a tar":       {"vmdk", archive(t, entry{name: "vm/d.vmdk", data: flat}, entry{name: "vm/flat-flat.vmdk", data: content})},
		"dynamic vhd":         {"vhd", r.converted("d", "vpc", "-o", "force_size=on")},
		"fixed vhd":           {"vhd", r.converted("e", "vpc", "-o", "subformat=fixed,force_size=on")},
		"vhdx":                {"vhdx", r.converted("f", "vhdx")},
		"vdi":                 {"vdi", r.converted("g", "vdi")},
		"ovf":                 {"ovf", ovf("a%20disk.vmdk")},
		"ovf in UTF-16":       {"ovf", utf16},
		"ovf with CRLF":       {"ovf", append([]byte("\ufeff"), crlf(ovf("flat.vmdk"))...)},
		"ova": {"ova", archive(t, entry{name: "./._vm.ovf", data: []byte("x")}, entry{name: "./vm.ovf", data: ovf("disk.vmdk.gz")},
			entry{name: "vm.mf", data: []byte("x")}, entry{name: "disk.vmdk.gz", data: r.through(stream, "gzip")})},
	} {
		t.Run(name, func(t *testing.T) {
			r := r.in(t)
			path := r.write("open/"+name, c.data)
			state := r.gives(file(path, c.format), content)
			check.Equal(t, state.GetSizeBytes(), uint64(len(content)))
			check.Equal(t, state.GetDigest(), sha(c.data))
			check.That(t, r.allocated(state) < len(content)/2, "the image takes %d bytes", r.allocated(state))
			check.Equal(t, check.Must(r.prepare(file(path, "")))(t).GetId(), state.GetId())
		})
	}
	check.Equal(t, r.gives(file(r.write("open/iso", disc(2048)), "iso"), disc(2048)).GetFormat(), "raw")
}

var compressors = [][]string{{"gzip"}, {"xz", "-0"}, {"zstd"}, {"bzip2", "-1"}}

func TestEveryCompressionIsUndone(t *testing.T) {
	r := newRig(t)
	for _, command := range compressors {
		t.Run(command[0], func(t *testing.T) {
			r := r.in(t)
			for _, plain := range [][]byte{content, r.converted("a", "qcow2"), archive(t, entry{name: "disk.raw", data: content})} {
				packed := r.through(plain, command...)
				r.gives(file(r.write("open/whole", packed), ""), content)
				r.refuses(file(r.write("open/cut", packed[:len(packed)-3]), ""), driver.ErrInvalid, "damaged or cut short")
			}
			// Parallel compressors write several streams.
			halves := slices.Concat(r.through(content[:1<<20], command...), r.through(content[1<<20:], command...))
			r.gives(file(r.write("open/halves", halves), ""), content)
		})
	}
}

func TestABadImageIsRefusedWithItsCause(t *testing.T) {
	r := newRig(t)
	secret := r.write("secret", content)
	created := func(args ...string) []byte {
		r.qemuImg(append([]string{"create", "new"}, args...)...)
		return r.read("open/new")
	}
	good, vmdk := r.converted("good", "qcow2"), r.converted("good.vmdk", "vmdk")
	short := func(data []byte) []byte { return data[:len(data)-100<<10] }
	descriptor := func(name string) []byte {
		return fmt.Appendf(nil, "createType=\"monolithicFlat\"\nRW 8192 FLAT %q 0\n", name)
	}
	partitioned := slices.Clone(content)
	copy(partitioned[446:], "\x80\x00\x00\x00\x83\x00\x00\x00\x00\x08\x00\x00\x00\x00\x01\x00")
	childVHD := r.converted("child.vhd", "vpc")
	childVHD[63], childVHD[len(childVHD)-512+63] = 4, 4
	check.OK(t, os.Symlink(secret, r.path("open/link")))
	for name, c := range map[string]struct {
		format, cause string
		data          []byte
	}{
		"backing file":          {"", "backing file", created("-f", "qcow2", "-b", secret, "-F", "raw")},
		"data file":             {"", "external data file", created("-f", "qcow2", "-o", "data_file=elsewhere", "1M")},
		"vmdk parent":           {"", "parent disk", created("-f", "vmdk", "-b", r.path("open/good.vmdk"), "-F", "vmdk")},
		"vhd parent":            {"", "parent disk", childVHD},
		"absolute extent":       {"", "outside its own directory", descriptor(secret)},
		"extent above":          {"", "outside its own directory", descriptor("../secret")},
		"extent by link":        {"", "spec.allowedPaths", descriptor("link")},
		"ovf with a path":       {"", "outside its own directory", ovf("..%2Fsecret")},
		"ovf with a URL":        {"", "outside its own directory", ovf("file://" + secret)},
		"ovf of itself":         {"", "no known disk format", ovf("ovf of itself")},
		"ova without its disk":  {"", "not in its archive", archive(t, entry{name: "vm.ovf", data: ovf("good.vmdk")})},
		"ova of two disks":      {"", "2 disks", bytes.Replace(ovf("good.vmdk"), []byte(`ovf:diskId="blank"`), []byte(`ovf:fileRef="nvram"`), 1)},
		"archive with dots":     {"", "leads outside", archive(t, entry{name: "../escaped", data: content})},
		"archive from the root": {"", "leads outside", archive(t, entry{name: r.path("escaped"), data: content})},
		"archive with a link":   {"", "is a link", archive(t, entry{name: "disk", link: secret})},
		"archive of two":        {"", "several files", archive(t, entry{name: "a", data: content}, entry{name: "b", data: content})},
		"deep archives":         {"", "nested", archive(t, entry{name: "a", data: archive(t, entry{name: "b", data: archive(t, entry{name: "c"})})})},
		"huge":                  {"", "the limit is", created("-f", "qcow2", "65T")},
		"other format":          {"raw", "set format to qcow2", good},
		"page":                  {"raw", "web page", []byte("\ufeff\n<!DOCTYPE html><html>404</html>")},
		"message":               {"", "no known disk format", []byte(`{"error": "denied"}`)},
		"empty":                 {"raw", "empty", nil},
		"qcow2 header only":     {"", "cut short", good[:200]},
		"short qcow2":           {"", "cut short", short(good)},
		"short vmdk":            {"", "cut short", short(vmdk)},
		"short stream vmdk":     {"", "cut short", short(r.converted("s", "vmdk", "-o", "subformat=streamOptimized"))},
		"short vhd":             {"", "cut short", short(r.converted("v", "vpc"))},
		"short vhdx":            {"", "cut short", r.converted("x", "vhdx")[:9<<20]},
		"short vdi":             {"", "cut short", short(r.converted("i", "vdi"))},
		"short iso":             {"", "cut short", disc(2049)},
		"short raw":             {"", "cut short", partitioned},
		"short archive":         {"", "cut short", short(archive(t, entry{name: "disk", data: content}))},
	} {
		t.Run(name, func(t *testing.T) {
			r.in(t).refuses(file(r.write("open/"+name, c.data), c.format), driver.ErrInvalid, c.cause)
		})
	}
	check.Is(t, check.Err(os.Stat(r.path("escaped"))), os.ErrNotExist)
}

func TestABombIsRefused(t *testing.T) {
	r := newRig(t)
	// Each would expand to a TiB.
	zeros := bytes.Repeat(r.through(make([]byte, 256<<20), "zstd"), 4)
	r.refuses(file(r.write("open/inner", r.through(archive(t, entry{name: "disk", data: bytes.Repeat(zeros, 1024)}), "zstd")), "raw"),
		driver.ErrInvalid, "expands to more than")

	// These would take their memory before their first byte.
	r.refuses(file(r.write("open/window", r.through(content, "zstd", "--long=30")), ""), driver.ErrInvalid, "window")
	r.refuses(file(r.write("open/dictionary", r.through(content, "xz", "--lzma2=dict=200MiB,mf=hc3,mode=fast")), ""), driver.ErrInvalid, "limit")
}

func TestAnImageIsStoredAsAsked(t *testing.T) {
	r := newRig(t)
	text := slices.Concat(content[:512], bytes.Repeat([]byte("compressible...\n"), 1<<16-32), make([]byte, 3<<20))
	path := r.write("open/disk", text)
	stored := func(storage *driverv1.ImageStorage) (string, int) {
		i := file(path, "")
		i.Storage = storage
		state := r.gives(i, text)
		return state.GetFormat(), r.allocated(state) >> 20
	}
	for _, c := range []struct {
		storage *driverv1.ImageStorage
		format  string
		mib     int
	}{
		{nil, "qcow2", 1},
		{&driverv1.ImageStorage{Format: "raw"}, "raw", 1},
		{&driverv1.ImageStorage{Compress: true}, "qcow2", 0},
		{&driverv1.ImageStorage{Preallocation: "metadata"}, "qcow2", 1},
		{&driverv1.ImageStorage{Preallocation: "falloc"}, "qcow2", 4},
		{&driverv1.ImageStorage{Format: "raw", Preallocation: "full"}, "raw", 4},
		{&driverv1.ImageStorage{Format: "vmdk", FormatIsHint: true}, "qcow2", 1},
	} {
		format, mib := stored(c.storage)
		check.That(t, format == c.format && mib == c.mib, "%v gave a %s of %d MiB", c.storage, format, mib)
	}

	i := file(path, "")
	i.Storage = &driverv1.ImageStorage{Format: "vmdk", Pool: "fast"}
	var fields []string
	for _, refusal := range check.Must(r.prepare(i))(t).GetFindings().GetRefusals() {
		fields = append(fields, refusal.GetField())
	}
	check.Equal(t, strings.Join(fields, " "), "storage.format storage.pool")
}
