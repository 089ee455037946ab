//go:build long

package e2e_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/lab/libvirtd"
	"github.com/drover-vm/drover/test/testenv"
)

// exampleSet has more lines in its template's spec, and deletes its claims with it.
func exampleSet(t *testing.T, more ...string) string {
	text := string(check.Must(os.ReadFile(host.Repo("examples", "set.yaml")))(t))
	text = strings.Replace(text, "      classRef:", "      "+strings.Join(append(more, "classRef:"), "\n      "), 1)
	return text + "  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}\n"
}

func deleteSet(s *testenv.Standalone) {
	c, set := s.Client(), &api.VMSet{}
	set.Namespace, set.Name = "default", "store"
	check.OK(s, c.Delete(s.Context(), set))
	check.Eventually(s, "the end of the claims", func() (bool, any) {
		var claims drover.DiskClaimList
		check.OK(s, c.List(s.Context(), &claims))
		return len(claims.Items) == 0, claims.Items
	})
	s.AssertEmpty()
}

func revisionNumber(n int) string {
	return fmt.Sprintf(`userData: {cloudInit: {inline: "#!/bin/sh\necho %d >>/revision\n"}}`, n)
}

// mark writes a member's name to its claimed disk.
func mark(s *testenv.Standalone, name string) {
	s.Do("exec", name, "--", "sh", "-c", "hostname | dd of=/dev/vdb conv=fsync 2>/dev/null")
}

func assertRolled(s *testenv.Standalone, name string) {
	s.Helper()
	check.Equal(s, s.InGuest(name, "test -s /revision; cat /revision; head -n1 /dev/vdb"), "2\n"+name+"\n")
}

func TestLongASetRollsAndKeepsItsData(t *testing.T) {
	s, members := testenv.Up(t), []string{"store-0", "store-1", "store-2"}
	s.Feed(exampleSet(t, revisionNumber(1)), "apply", "--wait", "-f", "-")
	for _, name := range members {
		mark(s, name)
	}
	// What a member writes after a snapshot lies in a layer above it.
	s.Do("snapshot", "create", "store-1")
	s.Do("exec", "store-1", "--", "sh", "-c", "echo later | dd of=/dev/vdb bs=1M seek=1 conv=fsync 2>/dev/null")

	first := s.QEMUs()
	s.Apply(exampleSet(t, revisionNumber(2)))
	check.Eventually(t, "the first replacement", func() (bool, any) { return !slices.Equal(s.QEMUs(), first), nil })
	s.Kill()
	s.Up()
	s.Do("rollout", "status", "store")
	for _, name := range members {
		assertRolled(s, name)
	}
	check.Equal(t, s.Do("exec", "store-1", "--", "sh", "-c", "dd if=/dev/vdb bs=1M skip=1 count=1 2>/dev/null | head -n1"), "later\n")
	var claim drover.DiskClaim
	check.OK(t, s.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "data-store-0"}, &claim))
	check.That(t, claim.Status.Datastore != "" && claim.Status.VM == "store-0", "the claim is %+v", claim.Status)
	deleteSet(s)
}

func TestLongOneSetSpreadsOverEveryHypervisor(t *testing.T) {
	kvm, s := libvirtd.Start(t), testenv.Up(t)
	v := s.AddVCenter()
	s.Do("provider", "add", "kvm", "--endpoint", kvm.URI())
	s.Apply(testenv.Object("VMPlacementPolicy", "apart", `antiAffinity: {vmAntiAffinity: {
  requiredDuringScheduling: [{labelSelector: {matchLabels: {app: store}}, topologyKey: drover.dev/provider}]}}`))
	apply := func(revision int) (hosts []string) {
		s.Feed(exampleSet(t, "placementRef: {name: apart}", revisionNumber(revision))+"  updateStrategy: {rollingUpdate: {podManagementPolicy: Parallel}}\n", "apply", "--wait", "-f", "-")
		for i := range 3 {
			hosts = append(hosts, s.Await(fmt.Sprint("store-", i), "its host", hasReason("Ready")).Status.HostedBy)
		}
		return hosts
	}
	hosts := apply(1)
	check.Equal(t, slices.Sorted(slices.Values(hosts)), []string{"default/kvm", "default/local", "default/vcenter"})
	onKVM := fmt.Sprint("store-", slices.Index(hosts, "default/kvm"))
	mark(s, onKVM)
	check.Equal(t, apply(2), hosts)
	assertRolled(s, onKVM)
	deleteSet(s)
	check.Equal(t, slices.Concat(kvm.Leftovers(), v.Operator(t).Leftovers()), nil)
}
