package unpack

import (
	"bytes"
	"encoding/xml"
	"io"
	"net/url"
	"regexp"

	"github.com/drover-vm/drover/internal/disk"
)

var ovfRoot = regexp.MustCompile(`<(\w+:)?Envelope\b`)

func isOVF(text []byte) bool {
	return isText(text) && bytes.HasPrefix(bytes.TrimSpace(text), []byte("<")) && ovfRoot.Match(text)
}

// envelope is the part of an OVF descriptor that leads to disks. The hardware that it describes is a VMClass's to give.
type envelope struct {
	Files []struct {
		ID      string `xml:"id,attr"`
		Href    string `xml:"href,attr"`
		Size    int64  `xml:"size,attr"`
		Packing string `xml:"compression,attr"`
	} `xml:"References>File"`
	Disks []struct {
		File   string `xml:"fileRef,attr"`
		Parent string `xml:"parentRef,attr"`
	} `xml:"DiskSection>Disk"`
}

func diskOfOVF(text []byte, beside Beside) ([]disk.Extent, error) {
	var e envelope
	decoder := xml.NewDecoder(bytes.NewReader(text))
	// A byte order mark has been acted on already, whatever the declaration says.
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	if err := decoder.Decode(&e); err != nil {
		return nil, invalid("its OVF descriptor is malformed: %.200v", err)
	}
	var filled []string
	for _, d := range e.Disks {
		if d.Parent != "" {
			return nil, invalid("its disk refers to a parent disk; export the VM without snapshots")
		}
		if d.File != "" {
			filled = append(filled, d.File)
		}
	}
	if len(filled) != 1 {
		return nil, invalid("it has %d disks with content, and an image is one disk; unpack it and import the one that boots", len(filled))
	}
	for _, file := range e.Files {
		if file.ID != filled[0] {
			continue
		}
		name, err := url.PathUnescape(file.Href)
		if err != nil {
			name = file.Href
		}
		content, err := sibling(beside, name)
		if err != nil {
			return nil, err
		}
		if content.file != nil && file.Packing == "" && size(content.file) < file.Size {
			return nil, invalid("its disk %.100q is cut short; fetch it again", name)
		}
		return diskOfPackage(content, beside)
	}
	return nil, invalid("its OVF descriptor does not say which file holds the disk")
}

// diskOfPackage takes no further OVF, which could refer to itself.
func diskOfPackage(content *Content, beside Beside) ([]disk.Extent, error) {
	if content.file != nil {
		if text, err := readText(content.file); err != nil {
			return nil, err
		} else if isVMDKDescriptor(text) {
			return extentsOfVMDK(text, beside)
		}
	}
	extent, err := gate(content, "")
	return []disk.Extent{extent}, err
}
