package testenv

import (
	"os"
	"os/exec"
	"regexp"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

var invitation = regexp.MustCompile(`http://\S+#token=\w+\n`)

// InBrowser runs a script of web/test with the link of a new `drover ui` and more arguments, and returns its output.
func (s *Standalone) InBrowser(script string, args ...string) string {
	s.Helper()
	console := Start(s, s.Command("ui"))
	check.Eventually(s, "the console's link", func() (bool, any) { return invitation.MatchString(console.Output()), console.Output() })
	link := invitation.FindString(console.Output())
	cmd := exec.Command("node", append([]string{host.Repo("web", "test", script), link[:len(link)-1]}, args...)...)
	cmd.Env = append(os.Environ(), s.Env...)
	said, err := cmd.CombinedOutput()
	check.That(s, err == nil, "%s has failed: %v\n%s", script, err, said)
	return string(said)
}
