//go:build long

package long_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// edit replaces a text that a file has once.
type edit struct{ file, old, new string }

// mutantsMatrix runs all cases of one operation on a build with these edits, which must fail. No file of the tree changes.
func mutantsMatrix(t *testing.T, operation string, edits ...edit) string {
	dir, replaced := t.TempDir(), map[string]string{}
	for _, e := range edits {
		text, mutant := string(check.Must(os.ReadFile(host.Repo(e.file)))(t)), filepath.Join(dir, filepath.Base(e.file))
		check.Equal(t, strings.Count(text, e.old), 1)
		check.OK(t, os.WriteFile(mutant, []byte(strings.Replace(text, e.old, e.new, 1)), 0o600))
		replaced[host.Repo(e.file)] = mutant
	}
	overlay := filepath.Join(dir, "overlay.json")
	check.OK(t, os.WriteFile(overlay, check.Must(json.Marshal(map[string]any{"Replace": replaced}))(t), 0o600))
	cmd := exec.Command("go", "test", "-vet=off", "-count=1", "-overlay", overlay, "-run", "TestEveryOperation", "./internal/controller", "-matrix.cases=0", "-matrix.only="+operation)
	cmd.Dir = host.Repo()
	out, err := cmd.CombinedOutput()
	check.That(t, err != nil, "the matrix has passed:\n%s", out)
	t.Logf("%d cases have failed", strings.Count(string(out), "--- FAIL")-1)
	return string(out)
}

func TestTheCrashMatrixNoticesAMissingOwnerCheck(t *testing.T) {
	out := mutantsMatrix(t, "meet a namesake", edit{"internal/driver/errors.go", "case !proto.Equal(want, found):", "case !proto.Equal(want, found) && false:"})
	check.Contains(t, out, "another Drover's VM has been stopped")
}

// Both the controller and the driver look, and either is enough. Without faults, a build in which neither does makes one VM.
func TestTheCrashMatrixNoticesACreateThatDoesNotLook(t *testing.T) {
	out := mutantsMatrix(t, "create on one of two",
		edit{"internal/controller/virtualmachine/locate.go", "state, err := h.driver.Get(ctx, p.owner)\n", "state, err := h.driver.Get(ctx, p.owner)\nif p.vm.Status.ID == \"\" {\nerr = driver.ErrNotFound\n}\n"},
		edit{"internal/driver/memory/memory.go", "absent := errors.Is(err, driver.ErrNotFound) &&", "absent :="})
	check.Contains(t, out, "has had two VMs", "Crash matrix:")
}
