// Package docs_test holds the manual to the program: its manifests are valid, its commands exist, and its links lead somewhere.
package docs_test

import (
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/validate"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

var (
	block   = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")
	span    = regexp.MustCompile("`(drover [^`]+)`")
	command = regexp.MustCompile(`(?m)(?:^|\$ |\$\(|&& |\| |')(?:bin/)?drover ([^|&>#;')\n]+)`)
	link    = regexp.MustCompile(`\]\(([^)#:]*)(#[^)]*)?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)`)
)

// pages leaves out the command reference, which is checked as it is generated.
func pages(t *testing.T) map[string]string {
	repo, all := os.DirFS(host.Repo()), map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		for _, name := range check.Must(fs.Glob(repo, pattern))(t) {
			all[name] = string(check.Must(fs.ReadFile(repo, name))(t))
		}
	}
	delete(all, "docs/commands.md")
	return all
}

func TestEveryManifestInTheDocsIsValid(t *testing.T) {
	checked := 0
	for name, text := range pages(t) {
		for _, match := range block.FindAllStringSubmatch(text, -1) {
			if match[1] == "yaml" {
				result := check.Must(validate.File(t.Context(), strings.NewReader(match[2])))(t)
				if checked += result.Checked; len(result.Faults) > 0 {
					t.Errorf("%s: %v", name, result.Faults)
				}
			}
		}
	}
	check.That(t, checked > 10, "only %d objects were checked", checked)
}

func TestEveryCommandInTheDocsHasItsVerbAndFlags(t *testing.T) {
	s, seen := testenv.NewStandalone(t, t.TempDir()), map[string]bool{}
	for name, text := range pages(t) {
		var lines []string
		for _, match := range block.FindAllStringSubmatch(text, -1) {
			if match[1] == "sh" || match[1] == "console" {
				lines = append(lines, match[2])
			}
		}
		for _, match := range span.FindAllStringSubmatch(block.ReplaceAllString(text, ""), -1) {
			lines = append(lines, match[1])
		}
		for _, match := range command.FindAllStringSubmatch(strings.Join(lines, "\n"), -1) {
			own, _, _ := strings.Cut(match[1], " -- ")
			if words := strings.Fields(own); !seen[own] {
				// The second takes the place of a value that a flag lacks.
				cmd := s.Command(append(words, "--help", "--help")...)
				var complaint strings.Builder
				cmd.Stdout, cmd.Stderr, seen[own] = io.Discard, &complaint, true
				if cmd.Run() != nil && !strings.Contains(complaint.String(), `invalid argument "--help"`) {
					t.Errorf("%s: drover %s: %s", name, own, &complaint)
				}
			}
		}
	}
	check.That(t, len(seen) > 50, "only %d commands were checked", len(seen))
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	dropped := regexp.MustCompile(`[^\w -]`)
	for name, text := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(block.ReplaceAllString(text, ""), -1) {
			target := path.Join(path.Dir(name), match[1])
			if match[1] == "" {
				target = name
			}
			if _, err := os.Stat(host.Repo(target)); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if match[2] != "" && !slices.ContainsFunc(heading.FindAllSubmatch(check.Must(os.ReadFile(host.Repo(target)))(t), -1), func(h [][]byte) bool {
				return "#"+strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(string(h[1])), ""), " ", "-") == match[2]
			}) {
				t.Errorf("%s: %s has no %s", name, target, match[2])
			}
		}
	}
}
