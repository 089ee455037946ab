// Package unpack finds the disk in what people publish: compressed files, archives, OVF packages and VMDK descriptors.
// No name in them ever becomes a path on this host. It knows disk and the driver package's errors, and no source.
package unpack

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/drover-vm/drover/internal/driver"
)

const (
	// maxArchiveDepth allows for an OVA inside an OCI layer.
	maxArchiveDepth = 2
	// maxFiles is enough for a disk of 1 TiB in extents of 2 GiB.
	maxFiles   = 520
	maxEntries = 100_000
	// sniffBytes is a tar header.
	sniffBytes = 512
)

// Unpacker works on one image.
type Unpacker struct {
	// Dir is for its own files.
	Dir string
	// Input returns how many bytes the source has given or promised, which bounds what they may expand to.
	Input func() uint64

	files            []*os.File
	inflated, stored uint64
}

// Content is a file, or the files of an archive by name.
type Content struct {
	file    *os.File
	members map[string]*Content
}

// Empty says that c is an archive without any file.
func (c *Content) Empty() bool { return c.file == nil && len(c.members) == 0 }

// Close closes the files of every Content.
func (u *Unpacker) Close() {
	for _, f := range u.files {
		_ = f.Close()
	}
}

func invalid(format string, args ...any) error {
	return driver.Errorf(driver.ErrInvalid, format, args...)
}

// Read reads r to its end. If r reads the file local and that needs no unpacking, no copy is made. Of an archive, it
// takes only the files in the directory within, unless that is empty.
func (u *Unpacker) Read(ctx context.Context, r io.Reader, local *os.File, within string) (*Content, error) {
	return u.read(ctx, r, local, within, 0)
}

func (u *Unpacker) read(ctx context.Context, r io.Reader, local *os.File, within string, depth int) (*Content, error) {
	source := bufio.NewReaderSize(r, blockBytes)
	plain := source
	inflater, err := decompress(ctx, source)
	if err != nil {
		return nil, err
	} else if inflater != nil {
		defer inflater.Close()
		plain, local = bufio.NewReaderSize(bounded{inflater, u, &u.inflated}, blockBytes), nil
	}
	head, err := peek(plain)
	content := &Content{file: local}
	switch {
	case err != nil:
	case len(head) == sniffBytes && string(head[257:262]) == "ustar":
		content, err = u.readArchive(ctx, tar.NewReader(plain), within, depth)
	case within != "":
		// A layer that is no tar archive, as an empty one is not, holds no files.
		content = &Content{}
	case depth == 0 && isWebPage(head):
		err = invalid("it is a web page and not a disk image; check the address, and whether it needs a login")
	case local == nil:
		content.file, err = u.store(plain)
	}
	// Checksums, the compressor's own among them, cover what follows the content too.
	for _, rest := range []io.Reader{plain, source} {
		if err == nil {
			_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{rest}, make([]byte, blockBytes))
		}
	}
	return content, err
}

func peek(r *bufio.Reader) ([]byte, error) {
	head, err := r.Peek(sniffBytes)
	if errors.Is(err, io.EOF) {
		return head, nil
	}
	return head, err
}

func isWebPage(head []byte) bool {
	text := strings.TrimPrefix(string(head), "\ufeff")
	// An OVF descriptor may begin with a comment, which passes for HTML.
	return strings.HasPrefix(http.DetectContentType([]byte(text)), "text/html") && !strings.HasPrefix(strings.TrimSpace(text), "<!--")
}

func (u *Unpacker) readArchive(ctx context.Context, archive *tar.Reader, within string, depth int) (*Content, error) {
	if depth >= maxArchiveDepth {
		return nil, invalid("its archives are nested more than %d deep", maxArchiveDepth)
	}
	content := &Content{members: map[string]*Content{}}
	for range maxEntries {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return content, nil
		} else if err != nil {
			return nil, damaged("archive", err)
		}
		name := path.Clean(entry.Name)
		if within != "" {
			// Some builders write a layer's paths from its root.
			name = strings.TrimPrefix(name, "/")
		}
		switch kind := entry.Typeflag; {
		case !fs.ValidPath(name) && name != "":
			return nil, invalid("its archive has the path %.100q, which leads outside", entry.Name)
		case kind == tar.TypeDir, kind == tar.TypeXGlobalHeader, within != "" && path.Dir(name) != within, strings.HasPrefix(path.Base(name), "."):
			// Hidden files are whiteouts, or the attributes that macOS adds.
		case kind != tar.TypeReg && kind != tar.TypeGNUSparse:
			return nil, invalid("%.100q in its archive is a link or a device, and not a file", entry.Name)
		case content.members[name] != nil:
			return nil, invalid("its archive has %.100q twice", entry.Name)
		default:
			if content.members[name], err = u.read(ctx, blamed{archive, "archive"}, nil, "", depth+1); err != nil {
				return nil, err
			}
		}
	}
	return nil, invalid("its archive has more than %d entries", maxEntries)
}

// damaged is the error for what a decoder could not read. An error that has a kind already came from further down.
func damaged(what string, err error) error {
	if errors.Is(err, driver.ErrInvalid) {
		return err
	}
	return fmt.Errorf("%w (%s)", invalid("its %s is damaged or cut short", what), err.Error())
}

// blamed is a decoder whose errors are the content's fault.
type blamed struct {
	io.Reader

	what string
}

func (b blamed) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(b.what, err)
	}
	return n, err
}
