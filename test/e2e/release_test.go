package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

// tells starts a VM of a release's data directory, whose boot sector prints what its disk holds, and stops it again.
func tells(s *testenv.Standalone, vm, word string) {
	s.Helper()
	s.Do("start", vm)
	check.Eventually(s, word+" from "+vm, func() (bool, any) {
		log := s.Do("logs", vm)
		return strings.HasSuffix(strings.TrimSpace(log), word), log
	})
	s.Do("stop", "--force", vm)
}

// Each archive is what TestLongThisReleaseWritesItsDataDirectory made, and is never replaced.
func TestTheDataDirectoryOfEachReleaseOpensWhole(t *testing.T) {
	archives := check.Must(filepath.Glob("testdata/releases/*.tar.zst"))(t)
	check.That(t, len(archives) > 0, "there is no archive")
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) { opensWhole(t, archive) })
	}
}

func opensWhole(t *testing.T, archive string) {
	s := testenv.NewStandalone(t, t.TempDir())
	check.OK(t, os.MkdirAll(string(s.Dir), 0o700))
	check.OK(t, exec.Command("tar", "-C", string(s.Dir), "--zstd", "--no-same-owner", "-xf", archive).Run())
	s.Up()
	c, secret, claims := s.Client(), &corev1.Secret{}, &drover.IPClaimList{}
	check.OK(t, c.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "setup"}, secret))
	check.Equal(t, string(secret.Data["userdata"]), "#cloud-config\n")
	check.Contains(t, s.Do("doctor", "--orphans"), "no orphans")

	tells(s, "web", "CCCC")
	tells(s, "twin", "BBBB")
	s.Do("snapshot", "restore", "web", "first")
	tells(s, "web", "AAAA")
	check.OK(t, c.List(t.Context(), claims))
	check.That(t, len(claims.Items) == 2 && claims.Items[1].Spec.Address+claims.Items[1].Spec.VM == "192.0.2.9default/web", "the addresses are %v", claims.Items)
	disk := &drover.DiskClaim{}
	check.OK(t, c.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "data-store-0"}, disk))
	check.Equal(t, disk.Status.VM, "store-0")

	for _, kind := range []client.Object{&api.VMSet{}, &api.VirtualMachine{}, &drover.DiskClaim{}} {
		check.OK(t, c.DeleteAllOf(t.Context(), kind, client.InNamespace("default")))
	}
	check.Eventually(t, "the end of all disks", func() (bool, any) {
		left := host.Leftovers(t, s.Local())
		return left == nil, left
	})
	s.AssertEmpty()
}
