package cli

import (
	"io"
	"os"
	"strings"
	"unicode"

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
)

func (t *plainText) Write(p []byte) (int, error) {
	const escape, del = 0x1b, 0x7f
	text := make([]byte, 0, len(p))
	for _, b := range p {
		switch {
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
