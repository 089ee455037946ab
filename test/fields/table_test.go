package fields_test

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

func rows(t *testing.T, path string) (all [][]string) {
	for line := range strings.Lines(string(check.Must(os.ReadFile(path))(t))) {
		all = append(all, strings.Split(strings.TrimSuffix(line, "\n"), "\t"))
	}
	return all[1:]
}

// allTests has the name of each, and "-".
func allTests(t *testing.T) map[string]bool {
	tests, declaration := map[string]bool{"-": true}, regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	repo := os.DirFS(host.Repo())
	for _, dir := range []string{"internal", "test"} {
		check.OK(t, fs.WalkDir(repo, dir, func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, "_test.go") {
				for _, match := range declaration.FindAllSubmatch(check.Must(fs.ReadFile(repo, path))(t), -1) {
					tests[string(match[1])] = true
				}
			}
			return err
		}))
	}
	return tests
}

func TestEveryProofIsATest(t *testing.T) {
	tests := allTests(t)
	for _, r := range rows(t, host.Repo("docs", "fields.tsv")) {
		check.That(t, tests[r[4]], "there is no test %s, which %s %s names", r[4], r[0], r[1])
	}
}

func TestTheTableCoversThePublishedAPI(t *testing.T) {
	listed := map[string]bool{}
	for _, r := range rows(t, host.Repo("docs", "fields.tsv")) {
		listed[r[0]+" "+r[1]] = true
	}
	for _, r := range slices.Concat(rows(t, host.Shared(t, "api", "fields.tsv")), rows(t, host.Shared(t, "api", "later-fields.tsv"))) {
		if !listed[r[0]+" "+r[1]] {
			t.Errorf("%s %s is not served", r[0], r[1])
		}
	}
}

func TestNoFieldIsPendingAndEachRefusalHasItsReason(t *testing.T) {
	reasons, refused := string(check.Must(os.ReadFile(host.Repo("docs", "limits.md")))(t)), map[string]bool{}
	for _, r := range rows(t, host.Repo("docs", "fields.tsv")) {
		check.That(t, r[2] != "pending", "%s %s is pending", r[0], r[1])
		if refused[r[0]+" "+r[1]] = r[2] == "refused" && r[3] != "section"; refused[r[0]+" "+r[1]] {
			check.Contains(t, reasons, "`"+r[1]+"`")
		}
	}
	published := slices.DeleteFunc(rows(t, host.Shared(t, "api", "fields.tsv")), func(r []string) bool { return !strings.HasPrefix(r[1], "spec.") || !refused[r[0]+" "+r[1]] })
	check.That(t, len(published) <= 12, "VirtRigaud's API has %d refused fields", len(published))
}
