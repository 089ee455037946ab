//go:build long

package console_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

var (
	verbList = regexp.MustCompile(`(?s)\nAvailable Commands:\n(.*?)\n\n`)
	// shellsPart is what follows the program's own words in an example.
	shellsPart = regexp.MustCompile(` ([<>|#&]|-- ).*`)
)

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	s := testenv.NewStandalone(t, t.TempDir())
	var describe func(path ...string) string
	describe = func(path ...string) string {
		name, help := strings.Join(append([]string{"drover"}, path...), " "), s.Do(append(path, "--help")...)
		help, _, _ = strings.Cut(help, "\nGlobal Flags:")
		text, verbs := fmt.Sprintf("\n## %s\n\n```\n%s\n```\n", name, strings.TrimSpace(help)), verbList.FindStringSubmatch(help)
		check.That(t, verbs != nil || strings.Contains(help, "\nExamples:\n"), "%s has no example", name)
		for line := range strings.Lines(help) {
			if words, isExample := strings.CutPrefix(line, "  drover "); isExample && !strings.Contains(words, "[") {
				s.Do(append(strings.Fields(shellsPart.ReplaceAllString(words, "")), "--help")...)
			}
		}
		for line := range strings.Lines(append(verbs, "", "")[1]) {
			if verb := strings.Fields(line)[0]; verb != "help" && verb != "completion" {
				text += describe(append(path[:len(path):len(path)], verb)...)
			}
		}
		return text
	}
	file, want := host.Repo("docs", "commands.md"), "# Command reference\n\n`make generate` writes this from the help texts. [Commands](cli.md) has what they share.\n"+describe()
	if *update {
		check.OK(t, os.WriteFile(file, []byte(want), 0o644))
	}
	check.Equal(t, string(check.Must(os.ReadFile(file))(t)), want)
}
