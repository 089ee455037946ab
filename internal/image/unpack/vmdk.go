package unpack

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-vm/drover/internal/disk"
)

var (
	vmdkType   = regexp.MustCompile(`(?mi)^\s*createType\s*=`)
	vmdkParent = regexp.MustCompile(`(?mi)^\s*parentFileNameHint\s*=`)
	vmdkAccess = regexp.MustCompile(`(?i)^(RW|RDONLY|NOACCESS)\s`)
	vmdkExtent = regexp.MustCompile(`(?i)^\w+\s+(\d{1,12})\s+(FLAT|VMFS|SPARSE)\s+"(.*)"(\s+0)?$`)
)

func isVMDKDescriptor(text []byte) bool { return isText(text) && vmdkType.Match(text) }

// extentsOfVMDK reads a descriptor here, so that qemu-img never sees one.
func extentsOfVMDK(text []byte, beside Beside) (extents []disk.Extent, _ error) {
	if vmdkParent.Match(text) {
		return nil, invalid("it refers to a parent disk; flatten it with qemu-img convert")
	}
	var names []string
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(strings.TrimRight(line, "\x00")); !vmdkAccess.MatchString(line) {
			continue
		}
		match := vmdkExtent.FindStringSubmatch(line)
		if match == nil {
			return nil, invalid("it has the extent %.100q, and only whole flat or sparse files can be read; flatten it with qemu-img convert", line)
		}
		if slices.Contains(names, match[3]) || len(names) >= maxFiles {
			return nil, invalid("it names an extent twice, or more than %d of them", maxFiles)
		}
		names = append(names, match[3])
		content, err := sibling(beside, match[3])
		if err != nil {
			return nil, err
		}
		extent, err := vmdkExtentOf(content, match[2], match[1])
		if err != nil {
			return nil, err
		}
		extents = append(extents, extent)
	}
	if len(extents) == 0 {
		return nil, invalid("its VMDK descriptor names no extent")
	}
	return extents, nil
}

func vmdkExtentOf(content *Content, kind, sectors string) (disk.Extent, error) {
	if strings.EqualFold(kind, "SPARSE") {
		extent, err := gate(content, "vmdk")
		extent.Part = true
		return extent, err
	}
	// A flat extent is read as it is, whatever it looks like, so it needs no gate but its length.
	count, err := strconv.ParseInt(sectors, 10, 64)
	if err != nil || content.file == nil || count == 0 || size(content.file) != count*512 {
		return disk.Extent{}, invalid("one of its extents is cut short, or longer than its descriptor says")
	}
	return disk.Extent{File: content.file, Format: "raw"}, nil
}
