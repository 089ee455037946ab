package manifest_test

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/drover-vm/drover/internal/manifest"
	"github.com/drover-vm/drover/test/check"
)

const clean = `apiVersion: infra.virtrigaud.io/v1beta1
kind: VirtualMachine
metadata:
  name: a
spec:
  powerState: "Off"
  userData:
    cloudInit:
      inline: |
        #!/bin/sh
        ---
        echo é
---
{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "b"}, "immutable": true}
`

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	want := check.Must(manifest.Parse(strings.NewReader(clean)))(t)
	check.Equal(t, len(want), 2)
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":             "\ufeff" + clean,
		"BOM and marker":  "\ufeff---\r\n" + clean,
		"UTF-16":          check.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean))(t),
		"empty documents": "---\n# a comment\n---\n\n--- # another\n" + clean + "---\n",
		"no last newline": strings.TrimSuffix(clean, "\n"),
		"unquoted Off":    strings.Replace(clean, `"Off"`, "Off", 1),
		"a List":          "apiVersion: v1\nkind: List\nitems:\n- " + strings.Replace(strings.ReplaceAll(clean, "\n", "\n  "), "\n  ---\n  {", "\n- {", 1),
	} {
		t.Run(name, func(t *testing.T) { check.Equal(t, check.Must(manifest.Parse(strings.NewReader(text)))(t), want) })
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	bomb := "a: &a [x, x, x, x, x, x, x, x, x]\n"
	for c := 'b'; c <= 'j'; c++ {
		bomb += string(c) + ": &" + string(c) + " [" + strings.Repeat("*"+string(c-1)+", ", 9) + "x]\n"
	}
	for cause, text := range map[string]string{
		"document 3: it is not a Kubernetes object": clean + "---\njust words",
		`key "kind" already set`:                    "kind: A\nkind: B\n",
		"line 2":                                    "a:\n\tb: c\n",
		"in quotes if it looks like a number":       "{apiVersion: v1, kind: Secret, metadata: {name: 7}}",
		"longer than 16 MiB":                        strings.Repeat("#\n", manifest.MaxBytes),
		"excessive aliasing":                        bomb,
		"max depth":                                 strings.Repeat("[", 20000),
	} {
		check.Fails(t, check.Err(manifest.Parse(strings.NewReader(text))), cause)
	}
}
