package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/lab/libvirtd"
	"github.com/drover-vm/drover/test/testenv"
)

// whoAmI is all that tells a guest which machine it is on.
const whoAmI = "hostname; cat /sys/class/dmi/id/product_uuid /sys/class/net/eth0/address /sys/block/vd[ab]/serial"

// hasRecords checks that none up to one that was acknowledged is missing.
func hasRecords(s *testenv.Standalone, vm, file string, acknowledged int) {
	s.Helper()
	records := strings.Fields(s.InGuest(vm, "cat /root/"+file))
	check.That(s, acknowledged > 0 && len(records) >= acknowledged, "%s has %d records of %d", vm, len(records), acknowledged)
	for i, record := range records[:acknowledged] {
		check.Equal(s, record, fmt.Sprint(i+1))
	}
}

func TestAGuestMovesWarmToLibvirtAndBack(t *testing.T) {
	kvm, s := libvirtd.Start(t), testenv.Up(t)
	s.Do("provider", "add", "kvm", "--endpoint", kvm.URI())
	s.Feed(testenv.Manifest("web", "providerRef: {name: local}, disks: [{name: data, sizeGiB: 1}]"), "apply", "--wait", "-f", "-")
	self := s.InGuest("web", whoAmI)
	s.Do("exec", "web", "--", "sh", "-c", "echo precious | dd of=/dev/vdb conv=fsync")
	s.StartRecords("web", "out", 20)
	check.Contains(t, s.Do("migrate", "web", "--to", "kvm", "--warm", "--dry-run"), "warning: Network", "web can move", "out by NBD, in by volume streams")
	stdout, _, code := s.Try("", "migrate", "web", "--to", "kvm", "--name", "web", "--live")
	check.That(t, code == 1 && stdout == "" && len(kvm.Leftovers()) == 0, "a blocked migration exited with %d: %s", code, stdout)

	check.Contains(t, s.Do("migrate", "web", "--to", "kvm", "--warm", "--cutover", "manual"), "drover migrate cutover web")
	copied := s.Acknowledged("web", "out")
	check.Eventually(t, "more records", func() (bool, any) { return s.Acknowledged("web", "out") > copied, nil })
	manifest := s.Do("migrate", "cutover", "web")
	hasRecords(s, "web-kvm", "out", s.Acknowledged("web", "out"))
	check.Equal(t, s.InGuest("web-kvm", whoAmI), self)
	made := s.Await("web-kvm", "its state", hasReason("Ready"))
	check.Contains(t, s.Feed(manifest, "apply", "-f", "-"), "virtualmachine/web-kvm")
	check.Equal(t, s.Await("web-kvm", "its state", hasReason("Ready")).Spec, made.Spec)
	check.Contains(t, s.Refuse("start", "web"), "keeps it off")
	check.Equal(t, s.QEMUs(), nil)

	s.StartRecords("web-kvm", "back", 20)
	s.Do("migrate", "web-kvm", "--to", "local", "--warm", "--check-boot")
	hasRecords(s, "web-local", "back", s.Acknowledged("web-kvm", "back"))
	hasRecords(s, "web-local", "out", s.Acknowledged("web", "out"))
	check.Equal(t, s.InGuest("web-local", whoAmI+"; head -c9 /dev/vdb"), self+"precious\n")
	status := s.AwaitMigration("web-kvm", "its end", testenv.HasEnded)
	rounds := status.Rounds
	check.That(t, len(rounds) > 1 && rounds[len(rounds)-1].Bytes < rounds[0].Bytes/4 && status.Downtime.Duration > 0, "the status is %+v", status)

	check.Contains(t, s.Refuse("migrate", "rollback", "web", "--yes"), "roll that migration back first")
	check.Contains(t, s.Refuse("migrate", "rollback", "web-local"), "--yes")
	s.Do("migrate", "rollback", "web-local", "--yes")
	s.Await("web-kvm", "its start", func(vm *api.VirtualMachine) bool { return vm.Status.PowerState == api.PowerStateOn })
	s.Do("delete", "web", "web-kvm")
	check.Equal(t, kvm.Leftovers(), nil)
	s.AssertEmpty()
}
