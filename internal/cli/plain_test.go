package cli

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/drover-vm/drover/test/check"
)

func TestALogGivesATerminalNoOrders(t *testing.T) {
	var shown strings.Builder
	log := "\x1bc\x1b[1;32mOK\x1b[0m\té\r\n# \x1b[6n\a\x1b[12\n\u009b6n°\xc2\xc2\x9dend"
	check.Must(io.Copy(&plainText{out: &shown}, iotest.OneByteReader(strings.NewReader(log))))(t)
	check.Equal(t, shown.String(), "OK\té\n# \n6n°end")
}

func TestTheDetachKeyEndsTheInput(t *testing.T) {
	check.Equal(t, string(check.Must(io.ReadAll(&keyboard{in: strings.NewReader("ls\r\x1dreboot\r")}))(t)), "ls\r")
}
