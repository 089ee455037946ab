package transfer

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"io"

	"github.com/klauspost/compress/zlib"
)

var errNoVMDK = errors.New("what the host sends is no stream-optimized VMDK with grains of 64 KiB")

// ScanVMDK is Stream.Read for a stream-optimized VMDK, which only its last marker shows to be whole.
func ScanVMDK(stream io.Reader, size uint64, give func(offset uint64, data []byte) error) error {
	const sector, magic, compressedWithMarkers, markerBytes = 512, 0x564d444b, 3 << 16, 12
	var header struct {
		Magic, Version, Flags uint32
		Sectors, Grain        uint64
		_                     [36]byte
		Overhead              uint64
	}
	in := bufio.NewReaderSize(stream, MaxChunk)
	if err := binary.Read(in, binary.LittleEndian, &header); err != nil {
		return broken(err)
	} else if header.Magic != magic || header.Flags&compressedWithMarkers != compressedWithMarkers || header.Grain*sector != Block || header.Overhead == 0 {
		return errNoVMDK
	} else if header.Sectors*sector != size {
		return errors.New("what the host sends is a disk of another size")
	}
	// Grains that follow each other are given together.
	start, run := uint64(0), make([]byte, 0, MaxChunk)
	for skip := int(header.Overhead)*sector - binary.Size(header); ; {
		var marker struct {
			Value uint64
			Bytes uint32
		}
		_, err := in.Discard(skip)
		if err := cmp.Or(err, binary.Read(in, binary.LittleEndian, &marker)); err != nil {
			return broken(err)
		}
		if marker.Bytes == 0 {
			var kind uint32
			if err := binary.Read(in, binary.LittleEndian, &kind); err != nil {
				return broken(err)
			} else if kind == 0 {
				return give(start, run)
			}
			skip = sector - markerBytes - 4 + int(marker.Value)*sector
			continue
		} else if marker.Value >= header.Sectors || marker.Bytes > 2*Block {
			return errNoVMDK
		}
		if marker.Value*sector != start+uint64(len(run)) || len(run) == MaxChunk {
			if err := give(start, run); err != nil {
				return err
			}
			start, run = marker.Value*sector, run[:0]
		}
		packed, grain := &io.LimitedReader{R: in, N: int64(marker.Bytes)}, run[len(run):len(run)+int(min(Block, (header.Sectors-marker.Value)*sector))]
		unpacked, err := zlib.NewReader(packed)
		if err == nil {
			_, err = io.ReadFull(unpacked, grain)
		}
		if err != nil {
			return broken(err)
		}
		// This reaches the checksum.
		if _, err := io.CopyN(io.Discard, unpacked, Block); !errors.Is(err, io.EOF) {
			return broken(cmp.Or(err, errNoVMDK))
		}
		run, skip = run[:len(run)+len(grain)], int(packed.N)+int(-(markerBytes+marker.Bytes)%sector)
	}
}
