package tarball_test

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/drover-vm/drover/internal/tarball"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

func TestATreeKeepsItsContentModesAndLinks(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	check.OK(t, os.Mkdir(filepath.Join(from, "a b"), 0o700))
	check.OK(t, os.WriteFile(filepath.Join(from, "a b", "run"), []byte("text"), 0o700))
	check.OK(t, os.Symlink("/elsewhere", filepath.Join(from, "link")))
	var packed bytes.Buffer
	check.OK(t, tarball.Pack(&packed, from, "tree"))
	check.OK(t, tarball.Unpack(&packed, to, "tree"))
	check.Equal(t, string(check.Must(os.ReadFile(filepath.Join(to, "tree/a b/run")))(t)), "text")
	check.Equal(t, check.Must(os.Stat(filepath.Join(to, "tree/a b/run")))(t).Mode(), 0o700)
	check.Equal(t, check.Must(os.Readlink(filepath.Join(to, "tree/link")))(t), "/elsewhere")

	check.OK(t, syscall.Mkfifo(filepath.Join(from, "pipe"), 0o600))
	check.Fails(t, tarball.Pack(&packed, from, "tree"), "cannot be copied")
}

func TestAGuestWritesNothingButTheTree(t *testing.T) {
	for _, entries := range [][]tar.Header{
		{{Name: "other"}},
		{{Name: "tree/../../outside"}},
		{{Name: "tree", Typeflag: tar.TypeSymlink, Linkname: "../mine"}},
		{{Name: "tree", Typeflag: tar.TypeDir}, {Name: "tree/up", Typeflag: tar.TypeSymlink, Linkname: "../.."}, {Name: "tree/up/outside"}},
		{{Name: "tree", Typeflag: tar.TypeLink, Linkname: "../mine"}},
		{{Name: "tree", Typeflag: tar.TypeChar}},
	} {
		var packed bytes.Buffer
		w, root := tar.NewWriter(&packed), t.TempDir()
		for _, header := range entries {
			check.OK(t, w.WriteHeader(&header))
		}
		check.OK(t, w.Close())
		check.OK(t, os.WriteFile(filepath.Join(root, "mine"), nil, 0o600))
		check.OK(t, os.Mkdir(filepath.Join(root, "stage"), 0o700))
		check.Fails(t, tarball.Unpack(&packed, filepath.Join(root, "stage"), "tree"))
		check.Equal(t, host.Entries(t, root), []string{"mine", "stage"})
	}
}
