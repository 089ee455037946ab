package cli

import (
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// terminal returns the descriptor of a stream that is a terminal.
func terminal(stream any) (fd int, is bool) {
	f, isFile := stream.(*os.File)
	if !isFile {
		return 0, false
	}
	return int(f.Fd()), term.IsTerminal(int(f.Fd()))
}

// plainText drops escape sequences and control characters. A serial log is full of orders and questions to a terminal
// that has long gone, and the reader's own would obey them, and type its answers into the reader's shell.
type plainText struct {
	out   io.Writer
	state escapeState
}

type escapeState int

const (
	inText escapeState = iota
	afterEscape
	inControlSequence
	afterLead
)

func (t *plainText) Write(p []byte) (int, error) {
	// In UTF-8, lead and a byte below firstShown are a control character.
	const escape, del, lead, firstShown = 0x1b, 0x7f, 0xc2, 0xa0
	text := make([]byte, 0, len(p))
	for _, b := range p {
		if t.state == afterLead && utf8.RuneStart(b) {
			t.state = inText
		}
		switch {
		case t.state == afterLead:
			if t.state = inText; b >= firstShown {
				text = append(text, lead, b)
			}
		case t.state == inText && b == lead:
			t.state = afterLead
		case b == escape:
			t.state = afterEscape
		case b == '\n':
			t.state, text = inText, append(text, b)
		case t.state == afterEscape && b == '[':
			t.state = inControlSequence
		case t.state == afterEscape, t.state == inControlSequence && b >= '@':
			t.state = inText
		case t.state == inText && (b == '\t' || b >= ' ' && b != del):
			text = append(text, b)
		}
	}
	_, err := t.out.Write(text)
	return len(p), err
}

// printable keeps lines and tabs, and has a mark for any other character that would steer a terminal or turn text round.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
