// Package disk keeps volumes as chains of qcow2 files, and guards the way in for foreign disk images. It knows no
// driver.
package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/drover-vm/drover/internal/tool"
)

// QemuImg does all the writing of images.
var QemuImg = tool.Program{Name: "qemu-img", Package: "qemu-utils"}

// MaxBytes is the size of the largest disk.
const MaxBytes = 64 << 40

const (
	qcow2Magic = 0x514649fb
	// externalDataFile is the incompatible-feature bit of an image whose clusters are in another file.
	externalDataFile = 1 << 2
)

// header is the start of a qcow2 file.
type header struct {
	Magic, Version uint32
	BackingOffset  uint64
	_, _           uint32
	Size           uint64
	Encryption     uint32
	_              [36]byte
	// Incompatible is there from version 3.
	Incompatible uint64
}

// readHeader returns the zero header for a file too short to have one.
func readHeader(r io.ReaderAt) (header, error) {
	var h header
	err := binary.Read(io.NewSectionReader(r, 0, int64(binary.Size(h))), binary.BigEndian, &h)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return header{}, nil
	}
	return h, err
}

// VirtualSize is the size that a guest sees in one of our own qcow2 files. It takes no lock, so the VM may run.
func VirtualSize(path string) (uint64, error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	h, err := readHeader(f)
	if err == nil && h.Magic != qcow2Magic {
		err = fmt.Errorf("%s is damaged: it has no qcow2 header", path)
	}
	return h.Size, err
}

// Gate returns why a foreign image must not be handed to qemu-img as format, or nil. It reads the header itself,
// because even `qemu-img info` has opened the host files that an image names.
func Gate(image io.ReaderAt, length int64, format string) error {
	h, err := readHeader(image)
	if err != nil {
		return err
	}
	isQcow2, size := h.Magic == qcow2Magic, uint64(length)
	if isQcow2 {
		size = h.Size
	}
	switch {
	case format != "raw" && format != "qcow2":
		return fmt.Errorf("its format is %q, and only qcow2 and raw can be read", format)
	case length == 0:
		return errors.New("it is empty")
	case format == "raw" && isQcow2:
		return errors.New("it is a qcow2 file; set format to qcow2")
	case format == "qcow2" && !isQcow2:
		return errors.New("it is not a qcow2 file; if it is a plain disk, set format to raw")
	case size > MaxBytes:
		return fmt.Errorf("it holds a disk of %d GiB, and the limit is %d", size>>30, MaxBytes>>30)
	case !isQcow2:
		return nil
	case h.BackingOffset != 0:
		return errors.New("it refers to a backing file; flatten it with qemu-img convert")
	case h.Version >= 3 && h.Incompatible&externalDataFile != 0:
		return errors.New("it refers to an external data file; flatten it with qemu-img convert")
	case h.Encryption != 0:
		return errors.New("it is encrypted; decrypt it with qemu-img convert")
	}
	return nil
}
