//go:build long

package long_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image/jpeg"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"libvirt.org/go/libvirtxml"
	"sigs.k8s.io/yaml"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/fleet"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/lab/libvirtd"
	"github.com/drover-vm/drover/test/testenv"
)

// installByHand writes Debian to a file as someone would have set it up: without cloud-init, and with an address for the
// name that its NIC has there.
func installByHand(t *testing.T, file, dir string) {
	run(t, dir, nil, "qemu-img", "convert", "-O", "raw", host.Repo("bin", "test", "debian.qcow2"), "raw")
	run(t, dir, nil, "ssh-keygen", "-t", "ed25519", "-N", "", "-f", "key")
	check.OK(t, os.WriteFile(filepath.Join(dir, "lan"), []byte("[Match]\nName=ens9\n[Network]\nAddress=10.9.0.77/24\n"), 0o600))
	check.OK(t, os.WriteFile(filepath.Join(dir, "edits"), []byte("write lan /etc/systemd/network/lan.network\nsif /etc/systemd/network/lan.network mode 0100644\n"+
		"write lan /etc/cloud/cloud-init.disabled\nwrite key /etc/ssh/ssh_host_ed25519_key\nmkdir /root/.ssh\nwrite key.pub /root/.ssh/authorized_keys\n"), 0o600))
	run(t, dir, nil, "/usr/sbin/debugfs", "-w", "-f", "edits", "raw?offset=1048576")
	run(t, dir, nil, "qemu-img", "convert", "-f", "raw", "-O", "qcow2", "raw", file)
}

func TestAGuestWithAStaticAddressIsRehearsedAndMovesToVirtio(t *testing.T) {
	old, s, dir := libvirtd.Start(t), testenv.NewStandalone(t, t.TempDir()), t.TempDir()
	def := old.Definition(old.Create("Old DB"))
	disk, nic := &def.Devices.Disks[0], &def.Devices.Interfaces[0]
	installByHand(t, old.Path(disk.Source.File.File), dir)
	disk.Target, disk.Address, nic.Model.Type = &libvirtxml.DomainDiskTarget{Dev: "sda", Bus: "scsi"}, nil, "e1000"
	nic.Address.PCI.Slot, def.Memory.Value, def.CurrentMemory = new(uint(9)), 768<<10, nil
	def.Devices.Controllers = append(def.Devices.Controllers, libvirtxml.DomainController{Type: "scsi", Model: "lsilogic"})
	old.SetPower(old.Define(def), true)

	s.Up()
	s.Do("provider", "add", "old", "--endpoint", old.URI())
	s.Do("network", "create", "lan", "--subnet", "10.9.0.0/24")
	s.Do("network", "create", "stage", "--type", "isolated", "--subnet", "10.9.0.0/24")
	var plan drover.MigrationPlan
	check.OK(t, yaml.UnmarshalStrict([]byte(s.Do("migrate", "plan", "--from", "old", "--to", "local", "--name", "out")), &plan))
	plan.Spec.VMs[0].NICs = []api.StaticNIC{{MAC: nic.MAC.Address, Addresses: []string{"10.9.0.77/24"}}}
	plan.Spec.Networks[0] = drover.NetworkMapping{From: libvirtd.Network, NetworkRef: &api.LocalObjectReference{Name: "lan"}}
	plan.Spec.RehearsalNetworkRef, plan.Spec.Checks = &api.LocalObjectReference{Name: "stage"}, &api.ValidationChecks{CheckConnectivity: true}
	check.OK(t, s.Client().Create(t.Context(), &plan))

	s.Do("migrate", "start", "out", "--test", "--timeout", "25m")
	var report fleet.Report
	check.OK(t, json.Unmarshal([]byte(s.Do("migrate", "report", "out", "-o", "json")), &report))
	rehearsal := report.VMs[0].Rehearsal
	check.Equal(t, rehearsal.Message, "the guest is reached at 10.9.0.77")
	check.That(t, check.Must(jpeg.Decode(bytes.NewReader(rehearsal.Screenshot)))(t).Bounds().Dx() >= 320, "the screenshot is tiny")
	check.Equal(t, s.Await("old-db", "the source", func(*api.VirtualMachine) bool { return true }).Status.PowerState, api.PowerStateOn)

	s.Do("migrate", "cutover", "out", "--timeout", "25m")
	port, free := host.Listen(t)
	free()
	testenv.Start(t, s.Command("port-forward", "old-db-local", fmt.Sprint(port, ":22")))
	var said []byte
	check.Eventually(t, "a login", func() (ok bool, _ any) {
		said, _ = exec.Command("ssh", "-F", "none", "-i", filepath.Join(dir, "key"), "-p", fmt.Sprint(port), "-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "StrictHostKeyChecking=no",
			"-o", "UserKnownHostsFile="+filepath.Join(dir, "known"), "root@127.0.0.1",
			"ip -br addr; readlink /sys/class/net/ens9/device/driver; findmnt -no SOURCE /; grep -rl qemu-guest-agent /usr/lib/virt-sysprep; echo done").CombinedOutput()
		return strings.Contains(string(said), "done"), string(said)
	})
	check.Contains(t, string(said), "10.9.0.77/24", "virtio_net", "/dev/vda1", "/usr/lib/virt-sysprep/scripts")
	s.Do("delete", "old-db-local")
}
