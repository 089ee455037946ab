package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

const (
	sector = 512
	// headBytes reaches the volume descriptor of an ISO, and covers all that QEMU takes for a VMDK's descriptor.
	headBytes = 64 << 10

	isoDescriptor = 16 * 2048
	vhdCookie     = "conectix"
	vdiSignature  = 0xbeda107f
)

var (
	errCutShort = errors.New("it is cut short; fetch it again")
	le, be      = binary.LittleEndian, binary.BigEndian
)

// Foreign is the start and end of an image that someone else made. It is judged from these bytes, and never by
// qemu-img, because even `qemu-img info` has opened the host files that an image names.
type Foreign struct {
	head, tail []byte
	length     uint64
}

// ReadForeign reads what Format and Gate need.
func ReadForeign(image io.ReaderAt, length int64) (Foreign, error) {
	f := Foreign{head: make([]byte, headBytes), tail: make([]byte, sector), length: uint64(length)}
	for offset, part := range map[int64][]byte{0: f.head, max(length-sector, 1): f.tail} {
		if _, err := image.ReadAt(part, offset); err != nil && !errors.Is(err, io.EOF) {
			return f, err
		}
	}
	return f, nil
}

func (f Foreign) has(offset int, signature string) bool {
	return bytes.HasPrefix(f.head[offset:], []byte(signature))
}

// Format is the one that the content shows, or empty. A raw disk shows only by its boot sector.
func (f Foreign) Format() string {
	switch {
	case be.Uint32(f.head) == qcow2Magic:
		return "qcow2"
	case f.has(0, "KDMV"):
		return "vmdk"
	case f.has(0, "vhdxfile"):
		return "vhdx"
	case f.has(0, vhdCookie), bytes.HasPrefix(f.tail, []byte(vhdCookie)):
		return "vhd"
	case le.Uint32(f.head[0x40:]) == vdiSignature:
		return "vdi"
	case f.has(isoDescriptor+1, "CD001"), f.has(isoDescriptor+1, "BEA01"):
		return "iso"
	case f.has(510, "\x55\xaa"):
		return "raw"
	}
	return ""
}

// Gate returns why the image must not be handed to qemu-img as format, or nil.
func (f Foreign) Gate(format string) error {
	shown := f.Format()
	switch {
	case f.length == 0:
		return errors.New("it is empty")
	case format == "raw" && (shown == "" || shown == "iso"):
	case shown == "" && format == "":
		return errors.New("it is in no known disk format; if it is a plain disk without a partition table, set format to raw")
	case shown == "":
		return fmt.Errorf("it is not a %s file, or is cut short; if it is a plain disk, set format to raw", format)
	case shown != format:
		return fmt.Errorf("it is not a %s file but a %s one; set format to %[2]s", format, shown)
	}
	size, err := f.length, error(nil)
	switch shown {
	case "qcow2":
		size, err = f.gateQcow2()
	case "vmdk":
		size, err = f.gateVMDK()
	case "vhd":
		size, err = f.gateVHD()
	case "vdi":
		size, err = le.Uint64(f.head[0x170:]), f.reaches(f.u32(0x158)+f.u32(0x178)*f.u32(0x184))
	case "iso":
		if f.has(isoDescriptor, "\x01CD001") {
			err = f.reaches(f.u32(isoDescriptor+80) * uint64(le.Uint16(f.head[isoDescriptor+128:])))
		}
	case "raw":
		err = f.reaches(f.partitionsEnd())
	}
	if err == nil && size > MaxBytes {
		return fmt.Errorf("it holds a disk of %d GiB, and the limit is %d", size>>30, MaxBytes>>30)
	}
	return err
}

func (f Foreign) u32(offset int) uint64 { return uint64(le.Uint32(f.head[offset:])) }

func (f Foreign) reaches(end uint64) error {
	if f.length < end {
		return errCutShort
	}
	return nil
}

func (f Foreign) gateQcow2() (uint64, error) {
	h, err := readHeader(bytes.NewReader(f.head))
	switch {
	case h.BackingOffset != 0:
		err = errors.New("it refers to a backing file; flatten it with qemu-img convert")
	case h.Version >= 3 && h.Incompatible&externalDataFile != 0:
		err = errors.New("it refers to an external data file; flatten it with qemu-img convert")
	case h.Encryption != 0:
		err = errors.New("it is encrypted; decrypt it with qemu-img convert")
	}
	return h.Size, err
}

func (f Foreign) gateVMDK() (uint64, error) {
	sectors := le.Uint64(f.head[12:])
	switch {
	case sectors == 0:
		// QEMU would read the embedded descriptor, and open whatever that names.
		return 0, errors.New("it refers to extents in other files; flatten it with qemu-img convert")
	case bytes.Contains(f.head[:sector+20*sector], []byte("parentFileNameHint")):
		return 0, errors.New("it refers to a parent disk; flatten it with qemu-img convert")
	}
	return min(sectors, MaxBytes) * sector, nil
}

func (f Foreign) gateVHD() (uint64, error) {
	const differencing = 4
	switch {
	case !bytes.HasPrefix(f.tail, []byte(vhdCookie)):
		return 0, errCutShort
	case be.Uint32(f.tail[60:]) == differencing, f.has(0, vhdCookie) && be.Uint32(f.head[60:]) == differencing:
		return 0, errors.New("it refers to a parent disk; merge the two first")
	}
	return be.Uint64(f.tail[48:]), nil
}

// partitionsEnd is how long a disk's partition table says that it is; zero if there is no table.
func (f Foreign) partitionsEnd() (end uint64) {
	const table, entryBytes, active, protective = 446, 16, 0x80, 0xee
	if f.has(sector, "EFI PART") {
		// The backup header is the last sector.
		return (min(le.Uint64(f.head[sector+32:]), MaxBytes) + 1) * sector
	}
	for entry := range slices.Chunk(f.head[table:table+4*entryBytes], entryBytes) {
		if entry[0]&^active != 0 {
			return 0
		}
		if entry[4] != 0 && entry[4] != protective {
			end = max(end, (uint64(le.Uint32(entry[8:]))+uint64(le.Uint32(entry[12:])))*sector)
		}
	}
	return end
}
