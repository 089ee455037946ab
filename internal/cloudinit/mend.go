package cloudinit

import (
	"bytes"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const cloudConfig = "#cloud-config"

var (
	scriptWithCRLF = regexp.MustCompile(`\A(#!|#cloud-boothook).*\r\n`)
	// configHeader allows for empty documents before the header.
	configHeader  = regexp.MustCompile(`\A(\s|---)*#cloud-config[ \t]*\r?\n`)
	documentStart = regexp.MustCompile(`(?m)^---[ \t]*\r?(\n|\z)`)
	contentLine   = regexp.MustCompile(`(?m)^[ \t]*([^#.\s]|\.[^.])`)
)

// Mend undoes what an editor did to a document, where the guest would otherwise skip it in silence: a byte order mark,
// CRLF in a script, and empty YAML documents around a cloud-config. Any other document is returned as it is.
func Mend(doc []byte) []byte {
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), doc); err == nil {
		doc = decoded
	}
	if scriptWithCRLF.Match(doc) {
		return bytes.ReplaceAll(doc, []byte("\r\n"), []byte("\n"))
	}
	header := configHeader.Find(doc)
	if header == nil {
		return doc
	}
	var full []string
	parts := documentStart.Split(string(doc[len(header):]), -1)
	for _, part := range parts {
		if contentLine.MatchString(part) {
			full = append(full, part)
		}
	}
	// Comments before the first --- are no document.
	single := len(parts) == 1 || len(parts) == 2 && !contentLine.MatchString(parts[0])
	if single && bytes.HasPrefix(bytes.TrimSpace(header), []byte(cloudConfig)) || len(full) != 1 {
		return doc
	}
	return []byte(cloudConfig + "\n" + full[0])
}
