package unpack

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/drover-vm/drover/internal/disk"
)

// maxDescriptorBytes bounds an OVF or VMDK descriptor.
const maxDescriptorBytes = 4 << 20

// Beside returns the file with this name that lies beside a descriptor. The name has no directory.
type Beside func(name string) (*Content, error)

// Disk returns the extents of the one disk in c, each of which has passed the gate. format may be empty.
func Disk(c *Content, format string, beside Beside) ([]disk.Extent, error) {
	if c.file == nil {
		return diskInArchive(c, format)
	}
	text, err := readText(c.file)
	if err != nil {
		return nil, err
	}
	switch {
	case isOVF(text) && format != "" && format != "ovf" && format != "ova":
		return nil, invalid("it is an OVF package; set format to ova for an archive, or to ovf")
	case isOVF(text):
		return diskOfOVF(text, beside)
	case isVMDKDescriptor(text) && format != "" && format != "vmdk":
		return nil, invalid("it is a VMDK descriptor; set format to vmdk")
	case isVMDKDescriptor(text):
		return extentsOfVMDK(text, beside)
	}
	extent, err := gate(c, format)
	return []disk.Extent{extent}, err
}

func gate(c *Content, format string) (disk.Extent, error) {
	if c.file == nil {
		return disk.Extent{}, invalid("it has an archive in place of an extent")
	}
	foreign, err := disk.ReadForeign(c.file, size(c.file))
	if err != nil {
		return disk.Extent{}, err
	}
	format = cmp.Or(format, foreign.Format())
	if err := foreign.Gate(format); err != nil {
		return disk.Extent{}, invalid("%w", err)
	}
	return disk.Extent{File: c.file, Format: format}, nil
}

// size is zero for a file that cannot be asked, which is then refused as empty.
func size(f *os.File) int64 {
	info, err := f.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// readText returns nothing for a file that is too long to be a descriptor.
func readText(f *os.File) ([]byte, error) {
	if size(f) > maxDescriptorBytes {
		return nil, nil
	}
	return io.ReadAll(transform.NewReader(io.NewSectionReader(f, 0, maxDescriptorBytes), unicode.BOMOverride(transform.Nop)))
}

func diskInArchive(archive *Content, format string) ([]disk.Extent, error) {
	names := slices.Sorted(maps.Keys(archive.members))
	var packages, descriptors []string
	for _, name := range names {
		if member := archive.members[name]; member.file != nil {
			switch text, err := readText(member.file); {
			case err != nil:
				return nil, err
			case isOVF(text):
				packages = append(packages, name)
			case isVMDKDescriptor(text):
				descriptors = append(descriptors, name)
			}
		}
	}
	for _, candidates := range [][]string{packages, descriptors, names} {
		if len(candidates) > 1 {
			return nil, invalid("its archive has several files that could be the disk: %.200s", strings.Join(candidates, ", "))
		}
		if len(candidates) == 1 {
			return Disk(archive.members[candidates[0]], format, func(name string) (*Content, error) {
				member := archive.members[path.Join(path.Dir(candidates[0]), name)]
				if member == nil {
					return nil, invalid("it refers to %.100q, which is not in its archive", name)
				}
				return member, nil
			})
		}
	}
	return nil, invalid("its archive has no files")
}

// sibling follows a name in a descriptor, which may only be that of a file in the same directory.
func sibling(beside Beside, name string) (*Content, error) {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\\:\x00") {
		return nil, invalid("it refers to %.100q, which is outside its own directory or archive", name)
	}
	return beside(name)
}

// isText tells a descriptor from a small disk that happens to hold one. A VMDK descriptor may be padded with zeros.
func isText(content []byte) bool { return !bytes.Contains(bytes.TrimRight(content, "\x00"), []byte{0}) }
