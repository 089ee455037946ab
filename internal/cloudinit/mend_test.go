package cloudinit_test

import (
	"bytes"
	"encoding/base64"
	"io"
	"mime/multipart"
	"net/mail"
	"strings"
	"testing"
	"unicode"

	"github.com/drover-vm/drover/internal/cloudinit"
	"github.com/drover-vm/drover/test/check"
)

const config, script = "#cloud-config\nhostname: a\n", "#!/bin/sh\necho a\n"

var mended = map[string]string{
	"\ufeff" + config:                         config,
	"---\n" + config:                          config,
	"\n---\n---\n" + config + "---\n":         config,
	config + "---\n# nothing\n---\n":          config,
	"\ufeff#!/bin/sh\r\necho a\r\n":           script,
	"\xff\xfe#\x00!\x00a\x00\r\x00\n\x00":     "#!a\n",
	"#cloud-config\r\nhostname: a\r\n---\r\n": "#cloud-config\nhostname: a\r\n",
}

var untouched = []string{
	"", config, script, "#cloud-config\r\nhostname: a\r\n", "#cloud-config\n# a note\n---\nhostname: a", config + "---\nusers: []\n",
	config + "write_files:\n- content: |\n    ---\n    a\r\n", script + "printf 'a\r\n'\ncat <<E\n---\nE\n",
	"\x1f\x8b\x08\r\n\x00\xff", "## template: jinja\n" + config, "Content-Type: multipart/mixed\r\n\r\n#!/bin/sh\r\n",
}

func TestOnlyWhatAGuestWouldSkipIsMended(t *testing.T) {
	for saved, want := range mended {
		check.Equal(t, string(cloudinit.Mend([]byte(saved))), want)
	}
	for _, saved := range untouched {
		check.Equal(t, string(cloudinit.Mend([]byte(saved))), saved)
	}
}

func FuzzMend(f *testing.F) {
	for _, saved := range untouched {
		f.Add([]byte(saved))
	}
	f.Fuzz(func(t *testing.T, doc []byte) {
		plain := !bytes.ContainsAny(doc, "\r\ufeff\xff") && !bytes.Contains(doc, []byte("---"))
		if got := cloudinit.Mend(doc); plain {
			check.Equal(t, string(got), string(doc))
		}
	})
}

func TestTwoDocumentsKeepEveryByte(t *testing.T) {
	docs := [][]byte{[]byte(config + "# José, €" + strings.Repeat(" ", 200)), []byte("\x1f\x8b\x08\xff")}
	data := check.Must(cloudinit.UserData(docs...))(t)
	check.That(t, !bytes.ContainsFunc(data, func(r rune) bool { return r > unicode.MaxASCII }), "%q is not ASCII", data)
	message := check.Must(mail.ReadMessage(bytes.NewReader(data)))(t)
	_, boundary, _ := strings.Cut(message.Header.Get("Content-Type"), "boundary=")
	parts := multipart.NewReader(message.Body, boundary)
	for _, doc := range docs {
		check.Equal(t, check.Must(io.ReadAll(base64.NewDecoder(base64.StdEncoding, check.Must(parts.NextPart())(t))))(t), doc)
	}
}
