package datadir_test

import (
	"io/fs"
	"os"
	"testing"

	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

func prepare(t *testing.T, files map[string]string) datadir.Dir {
	dir := datadir.Dir(t.TempDir())
	check.OK(t, os.Chmod(string(dir), 0o755))
	for name, content := range files {
		check.OK(t, os.WriteFile(dir.Path(name), []byte(content), 0o644))
	}
	return dir
}

func mode(t *testing.T, dir datadir.Dir) fs.FileMode {
	return check.Must(os.Stat(string(dir)))(t).Mode().Perm()
}

func TestADirectoryIsMadePrivateAndVersioned(t *testing.T) {
	for _, dir := range []datadir.Dir{
		datadir.Dir(prepare(t, nil).Path("new", "deep")),
		prepare(t, nil),
		prepare(t, map[string]string{"lock": "", ".format123": ""}),
		prepare(t, map[string]string{"format": "1\r\n", "drover.log": ""}),
	} {
		check.OK(t, check.Must(dir.Acquire())(t)())
		check.Equal(t, mode(t, dir), 0o700)
		check.Contains(t, string(check.Must(os.ReadFile(dir.Path("format")))(t)), "1")
	}
}

func TestADirectoryThatIsNotOursIsLeftUntouched(t *testing.T) {
	for _, c := range []struct{ name, content, cause string }{
		{"format", "2\n", "newer Drover"},
		{"format", "", "format number"},
		{"thesis.tex", "", "not a Drover data directory"},
	} {
		dir := prepare(t, map[string]string{c.name: c.content})
		check.Fails(t, check.Err(dir.Acquire()), c.cause)
		check.Equal(t, host.Files(t, string(dir)), []string{c.name})
		check.Equal(t, mode(t, dir), 0o755)
	}
}
