package unpack

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/drover-vm/drover/internal/durable"
)

const (
	blockBytes = 1 << 20
	pageBytes  = 4 << 10

	// An image may expand to freeBytes and maxRatio times its own size. A disk of 100 GiB with 200 MiB of compressed
	// data is within that; a file of compressed zeros, at 1000 to 1 or more, is not.
	freeBytes = 512 << 20
	maxRatio  = 500

	// roomInterval is how much is written between looks at the free space.
	roomInterval = 64 << 20
)

// Admit returns an error if size is more than the input may expand to.
func (u *Unpacker) Admit(size uint64) error {
	if limit := freeBytes + maxRatio*u.Input(); size > limit {
		return invalid("it expands to more than %d MiB, and the limit is %d MiB and %d times its size; unpack it first", limit>>20, freeBytes>>20, maxRatio)
	}
	return nil
}

// bounded adds what it reads to a total that Admit must accept.
type bounded struct {
	io.Reader

	u     *Unpacker
	total *uint64
}

func (b bounded) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	*b.total += uint64(n)
	if refusal := b.u.Admit(*b.total); refusal != nil {
		return 0, refusal
	}
	return n, err
}

// store copies r to a new file, with holes for its zeros.
func (u *Unpacker) store(r io.Reader) (*os.File, error) {
	if len(u.files) >= maxFiles {
		return nil, invalid("it has more than %d files", maxFiles)
	}
	f, err := os.CreateTemp(u.Dir, "")
	if err != nil {
		return nil, err
	}
	u.files = append(u.files, f)
	r = bounded{r, u, &u.stored}
	block := make([]byte, blockBytes)
	for offset := int64(0); ; offset += blockBytes {
		if offset%roomInterval == 0 {
			if err := durable.Room(u.Dir, 0); err != nil {
				return nil, err
			}
		}
		n, readErr := io.ReadFull(r, block)
		ended := readErr == io.EOF || readErr == io.ErrUnexpectedEOF // Only ReadFull's own, unwrapped, mean the end.
		if readErr != nil && !ended {
			return nil, readErr
		}
		if err := writeSparse(f, block[:n], offset); err != nil || ended {
			return f, errors.Join(err, f.Truncate(offset+int64(n)))
		}
	}
}

var zeroPage [pageBytes]byte

func writeSparse(f *os.File, block []byte, offset int64) error {
	start, end := 0, 0
	for page := range slices.Chunk(block, pageBytes) {
		if bytes.Equal(page, zeroPage[:len(page)]) {
			if _, err := f.WriteAt(block[start:end], offset+int64(start)); err != nil {
				return err
			}
			start = end + len(page)
		}
		end += len(page)
	}
	_, err := f.WriteAt(block[start:end], offset+int64(start))
	return err
}
