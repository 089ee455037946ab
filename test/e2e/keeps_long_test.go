//go:build long

package e2e_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

func TestLongABackupOfFormat1IsRestored(t *testing.T) {
	s, dir := testenv.NewStandalone(t, t.TempDir()), t.TempDir()
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	pack := func(format string) string {
		check.OK(t, os.WriteFile(filepath.Join(dir, "drover-backup"), []byte(format+"\n"), 0o600))
		check.OK(t, exec.Command("tar", "-C", dir, "--zstd", "-cf", filepath.Join(dir, format), "drover-backup", "objects", "pki").Run())
		return filepath.Join(dir, format)
	}
	check.OK(t, os.Mkdir(filepath.Join(dir, "pki"), 0o700))
	// The Secret is from before they were encrypted.
	check.OK(t, os.WriteFile(filepath.Join(dir, "objects"), fmt.Appendf(nil, `[{"key": %q, "value": %q}]`, encode("/registry/secrets/default/old"),
		encode(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "default", "name": "old"}, "data": {"a": "a2VwdA=="}}`)), 0o600))
	check.Contains(t, s.Refuse("restore", pack("2")), "newer Drover")
	s.Do("restore", pack("1"))
	s.Up()
	secret := &corev1.Secret{}
	check.OK(t, s.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "old"}, secret))
	check.Equal(t, string(secret.Data["a"]), "kept")
}

func TestLongTheDatabaseGivesItsRoomBack(t *testing.T) {
	s := testenv.Up(t)
	c, big := s.Client(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "big"}}
	check.OK(t, c.Create(t.Context(), big))
	for i := range 100 {
		big.Data = map[string]string{"a": fmt.Sprint(i, strings.Repeat("x", 500<<10))}
		check.OK(t, c.Update(t.Context(), big))
	}
	s.Do("down")
	size := func() int64 { return check.Must(os.Stat(s.Dir.Path("etcd", "member", "snap", "db")))(t).Size() }
	before := size()
	s.Up()
	check.That(t, size() < before/4, "the database went from %d to %d bytes", before, size())
	check.OK(t, s.Client().Get(t.Context(), client.ObjectKeyFromObject(big), big))
	check.That(t, strings.HasPrefix(big.Data["a"], "99x"), "the last write is lost")
}
