package e2e_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/image/tiny"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

// otherTiny is tiny with a checksum of its own.
func otherTiny(t *testing.T) []byte {
	return append(check.Must(os.ReadFile(check.Must(tiny.Image(t.Context(), host.TinyCache(t)))(t)))(t), make([]byte, 1<<16)...)
}

func awaitImages(s *testenv.Standalone, count int) {
	s.Helper()
	check.Eventually(s, "the collection", func() (bool, any) {
		files := check.Must(fs.Glob(os.DirFS(s.Local("images")), "*.*"))(s)
		return len(files) == count, files
	})
}

func TestAnImageIsDownloadedOnceWithItsLogin(t *testing.T) {
	s, content, gate := testenv.Up(t), otherTiny(t), make(chan struct{})
	var downloads atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "hunter2" || r.Header.Get("X-Team") != "web" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		downloads.Add(1)
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		_, _ = io.Copy(w, bytes.NewReader(content[:len(content)/2]))
		select {
		case <-gate:
			_, _ = w.Write(content[len(content)/2:])
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	s.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {username: me, password: "hunter2\n"}}
---
apiVersion: infra.virtrigaud.io/v1beta1
kind: VMImage
metadata: {name: private}
spec:
  source:
    http: {url: %q, checksum: "SHA256:%X", headers: {x-team: web}, authentication: {basicAuth: {secretRef: {name: login}}}}
`, server.URL, sha256.Sum256(content)))
	for _, name := range []string{"a", "b", "c"} {
		s.Do("launch", name, "--image", "private", "--class", "tiny", "--no-wait")
		s.Await(name, "the wait for the download", func(vm *api.VirtualMachine) bool {
			return hasReason("Waiting")(vm) && strings.Contains(vm.Status.Message, "downloading "+server.URL)
		})
	}

	var image api.VMImage
	await := func(wanted func() bool) {
		check.Eventually(t, "the image", func() (bool, any) {
			image = api.VMImage{}
			check.OK(t, s.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "private"}, &image))
			return wanted(), image.Status
		})
	}
	await(func() bool { return image.Status.ImportProgress != nil && image.Status.ImportProgress.Percentage >= 49 })
	progress := image.Status.ImportProgress
	check.That(t, image.Status.Phase == "Downloading" && image.Status.PrepareTaskRef != "" && progress.TotalBytes == int64(len(content)) &&
		progress.TransferredBytes > 0 && progress.TransferRate > 0 && progress.ETA != nil && progress.StartTime != nil, "the status is %+v, %+v", image.Status, progress)
	check.Contains(t, s.Do("image", "list"), "Downloading", "% of", "/s", " left")

	close(gate)
	await(func() bool { return image.Status.Ready })
	check.Equal(t, image.Status.ImportProgress, nil)
	path := s.Local(image.Status.ProviderStatus["local"].Path)
	check.Equal(t, s.Do("exec", "c", "--", "hostname"), "c\n")
	s.Do("delete", "a", "b")
	check.Equal(t, downloads.Load(), 1)

	// The content stays for as long as a disk stands on it.
	s.Do("image", "delete", "private")
	check.Eventually(t, "the release", func() (bool, any) { return len(host.Entries(t, s.Local("images/receipts"))) == 1, nil })
	s.Do("restart", "c")
	check.Must(os.Stat(path))(t)
	s.Do("delete", "c")
	awaitImages(s, 1)
}

func TestImagesFromTheCommandLine(t *testing.T) {
	s, content, dir := testenv.Up(t), otherTiny(t), t.TempDir()
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(server.Close)
	write := func(name string, data []byte) string {
		check.OK(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	check.Contains(t, s.Refuse("image", "import", write("short.qcow2", content[:1<<20])), "cut short")
	check.Contains(t, s.Refuse("image", "import", write("page.img", []byte("<html>Sign in</html>"))), "web page")
	check.Contains(t, s.Refuse("image", "pull", "ubuntu"), "choose from", "ubuntu:24.04")
	check.Contains(t, s.Refuse("image", "pull", server.URL+"/web.qcow2"), "404")
	check.Contains(t, s.Do("image", "list", "--catalog"), "flatcar:stable")

	write("web.qcow2", content)
	check.Contains(t, s.Refuse("image", "pull", server.URL+"/web.qcow2", "--checksum", strings.Repeat("0", 64)), "correct the checksum")
	for range 2 {
		check.Contains(t, s.Do("image", "pull", server.URL+"/web.qcow2"), "web is ready")
		check.Contains(t, s.Do("image", "import", write("My Disk.QCOW2", content)), "my-disk is ready")
	}
	check.Contains(t, s.Refuse("image", "pull", server.URL+"/other/web.qcow2"), "from another source")
	check.Equal(t, strings.Count(s.Do("image", "list"), "\n"), len([]string{"heading", "my-disk", "tiny", "web"}))
	awaitImages(s, 2)

	s.Do("down")
	s.Up()
	s.Do("launch", "vm", "--image", "my-disk", "--memory", "256M")
	s.Do("delete", "vm")
	s.Do("image", "delete", "web", "my-disk")
	awaitImages(s, 1)
	s.AssertEmpty()
}

func TestAnImportedDiskIsCopied(t *testing.T) {
	s, content := testenv.Up(t), otherTiny(t)
	vm := func(name, disk string) string {
		return testenv.Object("VirtualMachine", name, "classRef: {name: tiny}, importedDisk: "+disk)
	}
	path := s.Local("import", "old.qcow2")
	check.OK(t, os.WriteFile(path, content, 0o600))
	s.Apply(vm("wrong", "{diskID: a, path: old.qcow2, format: vmdk}"))
	check.Contains(t, s.Await("wrong", "the refusal", hasReason("Invalid")).Status.Message, "spec.importedDisk", "set format to qcow2")
	s.Feed(vm("moved", "{diskID: old, sizeGiB: 2}"), "apply", "--wait", "-f", "-")
	check.Equal(t, s.Do("exec", "moved", "--", "sh", "-c", "echo new >file; blockdev --getsize64 /dev/vda"), "2147483648\n")
	check.That(t, bytes.Equal(check.Must(os.ReadFile(path))(t), content), "the original was changed")

	check.OK(t, os.Remove(path))
	s.Do("restart", "moved")
	check.Equal(t, s.Do("exec", "moved", "--", "cat", "file"), "new\n")
	s.Do("delete", "moved", "wrong")
	awaitImages(s, 1)
}
