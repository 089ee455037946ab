package tiny

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// The files in the directory that Micro returns. The names of the modules begin with their order.
const (
	MicroKernel  = "vmlinux"
	MicroModules = "modules"
	// MachineModules are what an operating system may need beyond a container.
	MachineModules = "more-modules"
	MicroBusybox   = "busybox"
)

// Micro returns a directory in cache with what a microVM needs of the same packages, and fills it first if need be.
func Micro(ctx context.Context, cache string) (string, error) {
	return cached(ctx, cache, "micro-"+Version(), func(dir string, p parts) (string, error) {
		t := &tree{root: filepath.Join(dir, "micro")}
		kernel, err := uncompressed(p.kernel)
		t.file(MicroKernel, kernel)
		t.copy(MicroBusybox, p.busybox)
		loaded := map[string]bool{}
		for _, set := range [][]string{
			{MicroModules, "virtio_mmio", "virtio_blk", "virtio_net", "virtio_console", "vmw_vsock_virtio_transport", "crc32c_generic", "ext4", "squashfs", "overlay", "isofs"},
			{MachineModules, "xfs", "vfat", "nls_cp437", "nls_ascii", "nls_iso8859_1", "nls_utf8", "autofs4"},
		} {
			modules := &tree{root: dir}
			err = cmp.Or(err, addModules(modules, set[0], p, loaded, set[1:]...), modules.err)
			order, orderErr := os.ReadFile(filepath.Join(dir, set[0], "order"))
			for i, name := range strings.Fields(string(order)) {
				t.copy(fmt.Sprintf("%s/%02d-%s", set[0], i, name), filepath.Join(dir, set[0], name))
			}
			err = cmp.Or(err, orderErr)
		}
		return t.root, cmp.Or(err, t.err)
	})
}

// uncompressed returns the ELF kernel in a bzImage, which is the only kind that Firecracker starts.
func uncompressed(bzImage string) ([]byte, error) {
	const setupSectors, payloadOffset, payloadLength = 0x1f1, 0x248, 0x24c
	image, err := os.ReadFile(bzImage)
	if err != nil || len(image) < payloadLength+4 {
		return nil, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	start := (int(image[setupSectors])+1)*sector + int(binary.LittleEndian.Uint32(image[payloadOffset:]))
	// The payload ends with its size.
	end := start + int(binary.LittleEndian.Uint32(image[payloadLength:])) - 4
	if end <= start+4 || end > len(image) {
		return nil, errors.New("the kernel is no bzImage")
	} else if payload := image[start:end]; bytes.HasPrefix(payload, []byte("\x02\x21\x4c\x18")) {
		return io.ReadAll(lz4.NewReader(bytes.NewReader(payload)))
	}
	// Debian takes LZ4, and Ubuntu this.
	decoder, err := zstd.NewReader(nil)
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	return decoder.DecodeAll(image[start:end], nil)
}
