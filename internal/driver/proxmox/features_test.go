package proxmox_test

import (
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	"github.com/drover-vm/drover/internal/driver/proxmox/layout"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/pvecluster"
)

func (r *rig) has(id string, want map[string]string) {
	r.Helper()
	settings := r.c.Settings(id)
	for key, part := range want {
		check.That(r, strings.Contains(settings[key], part) && (part == "") == (settings[key] == ""), "%s is %q, want %q", key, settings[key], part)
	}
}

// Keys travel in the seed, byte for byte, and that goes with the VM.
func TestTheSeedIsADiscThatFollowsTheMachine(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	seeds := func() (all []string) {
		for name, data := range r.c.Volumes() {
			if strings.Contains(name, "-seed-") {
				all = append(all, string(data))
			}
		}
		return all
	}
	const key = "ssh-ed25519 AAAA+b/c= me@home %20"
	m.CloudInit.UserData = []byte("#cloud-config\nssh_authorized_keys: ['" + key + "']\n")
	id := r.Launch(m).GetId()
	check.That(t, len(seeds()) == 1 && strings.Contains(seeds()[0], key), "no one seed has the key")
	check.That(t, !strings.Contains(fmt.Sprint(r.c.Settings(id)), "AAAA+b"), "the key is in the settings")
	m.CloudInit, m.Ignition = nil, []byte(`{"ignition":{"version":"3.4.0"}}`)
	r.Update(m)
	check.Equal(t, len(seeds()), 2)
	r.Stop(m)
	check.That(t, len(seeds()) == 1 && strings.Contains(seeds()[0], `{"ignition"`), "no one seed has the config")
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.Equal(t, seeds(), nil)
}

func TestTemplatesAreFoundAndCopiedOrLinked(t *testing.T) {
	r := newRig(t)
	r.c.CreateTemplate(9001, "local", "local-lvm")
	r.c.CreateTemplate(9002, "local", "nas")
	check.Is(t, check.Err(r.Images().PrepareImage(t.Context(), templateImage(&driverv1.ImageTemplate{Name: "absent"}))), driver.ErrNotFound, "template (9000)")
	check.Is(t, check.Err(r.Images().PrepareImage(t.Context(), templateImage(&driverv1.ImageTemplate{Name: "local"}))), driver.ErrInvalid, "9001 and 9002")

	full := r.fromTemplate("full", &driverv1.ImageTemplate{Id: 9002, Storage: "local-lvm"})
	full.Disks[0].SizeBytes, full.Placement = 3<<30, &driverv1.Placement{Host: "pve2", ResourcePool: pvecluster.Pool}
	r.has(r.Launch(full).GetId(), map[string]string{"node": "pve2", "pool": pvecluster.Pool, "scsi0": "local-lvm:", "status": "running", "ide2": "", "onboot": "1"})
	r.has(r.State(full).GetId(), map[string]string{"scsi0": "size=3G", "net0": "virtio=52:54:00:12:34:56"})

	linked := r.fromTemplate("linked", &driverv1.ImageTemplate{Id: 9001, Linked: true})
	linked.Placement = &driverv1.Placement{Host: "pve2"}
	check.Is(t, r.tryLaunch(linked), driver.ErrUnsupported, "stays on pve1")
	linked.Placement = nil
	r.has(r.Launch(linked).GetId(), map[string]string{"node": "pve1"})

	// Another template has taken its ID.
	late := r.fromTemplate("late", &driverv1.ImageTemplate{Id: 9002})
	r.c.Remove("9002")
	r.c.CreateTemplate(9002, "other", "nas")
	r.Reopen()
	check.Is(t, r.tryLaunch(late), driver.ErrBusy, "no longer the template")
}

func TestHardwareIsSetAndPluggedLive(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.config.HostDevices = []driver.HostDevice{{Name: "gpu", Resource: "nvidia.com/a100", Namespaces: []string{"a"}}, {Name: "card", PCI: "0000:01:00.0", Namespaces: []string{"a"}}}
	})
	m := r.Machine("a", "vm")
	m.MemoryMib, m.Tags, m.Gpus = 1024, []string{"Web"}, &driverv1.Gpus{Count: 1}
	m.Platform = &driverv1.Platform{Uefi: true, SecureBoot: true, Tpm: "2.0", Iommu: true, CpuHotAdd: true, MemoryHotAdd: true}
	m.Limits, m.Profile = &driverv1.Limits{CpuLimitMhz: 1200, CpuShares: 2048}, &driverv1.Profile{HugepageKib: 2048, CpuModel: "EPYC", Confidential: &driverv1.Confidential{Kind: "snp"}}
	m.HostDevices = []string{"card"}
	check.Is(t, r.tryLaunch(m), driver.ErrUnsupported, "root@pam", "resource mapping")
	m.HostDevices = nil
	booted := r.Launch(m)
	r.has(booted.GetId(), map[string]string{
		"bios": "ovmf", "efidisk0": "pre-enrolled-keys=1", "tpmstate0": "version=v2.0", "machine": "viommu=intel", "hostpci0": "mapping=a100", "tags": "web",
		"cpulimit": "0.50", "cpuunits": "200", "hugepages": "2", "cpu": "EPYC", "amd-sev": "type=snp",
	})
	m.Cpus, m.MemoryMib = 4, 2048
	drivertest.AddDisk(m, "data", 1<<30)
	m.Nics = append(m.Nics, &driverv1.Nic{Name: "lan", Mac: "52:54:00:00:00:02", Model: "e1000", Network: &driverv1.Network{Name: "home/lan", Existing: "vmbr1", Vlan: 7}})
	state := r.Update(m)
	check.Equal(t, []any{state.GetBootId(), state.GetRestartFields(), state.GetCpus(), state.GetMemoryMib()}, []any{booted.GetBootId(), []string(nil), uint32(4), uint64(2048)})
	r.has(state.GetId(), map[string]string{"scsi1": "serial=data", "net1": "e1000=52:54:00:00:00:02,bridge=vmbr1,tag=7"})
	m.Nics[1].Network.Existing = "vmbr9"
	check.Is(t, check.Err(r.Submit(m, driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED)), driver.ErrUnsupported, `"vmbr0", "vmbr1"`)
}

func TestRulesAndLimitsReachTheFirewall(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	m.Nics[0].Network, m.Nics[0].Ip = &driverv1.Network{Name: "a/n", Existing: "vmbr1"}, &driverv1.IpConfig{Addresses: []string{"192.0.2.2/24"}}
	m.Nics[0].Policy = &driverv1.NicPolicy{
		EgressBps: 16 << 20, DefaultVerdict: driverv1.Verdict_VERDICT_DROP, DeniedPeers: []string{"10.0.0.0/8"},
		Rules: []*driverv1.FirewallRule{{Verdict: driverv1.Verdict_VERDICT_ACCEPT, In: true, Protocol: "tcp", FirstPort: 80, LastPort: 81}},
	}
	r.c.Set(func(f *pvecluster.Faults) { f.NoFirewall = true })
	r.Reopen()
	check.Is(t, r.tryLaunch(m), driver.ErrUnsupported, "firewall is off")
	r.c.Mend()
	id := r.Launch(m).GetId()
	r.has(id, map[string]string{"net0": "firewall=1,rate=2"})
	check.Equal(t, r.c.Firewall(id), []string{
		"out DROP -iface net0 -proto udp -sport 67,547", "in DROP -iface net0 -source 10.0.0.0/8", "out DROP -iface net0 -dest 10.0.0.0/8",
		"in ACCEPT -iface net0 -proto tcp -dport 80:81", "in DROP -iface net0", "out DROP -iface net0", "ipfilter-net0 [192.0.2.2]",
	})
	check.OK(t, r.Driver.(driver.Networks).SetPolicy(t.Context(), m.GetOwner(), "a/n", &driverv1.NicPolicy{AnySource: true}))
	check.Equal(t, r.c.Firewall(id), nil)
	check.Equal(t, r.c.Settings(id)["net0"], "virtio=52:54:00:12:34:56,bridge=vmbr1")
}

func TestAVMMovesAndFollowsHAAndReturnsWithItsNode(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	m.Placement, m.ExtraConfig = &driverv1.Placement{Host: "pve1", Datastore: "local-lvm"}, map[string]string{layout.HAKey: "true"}
	id := r.Launch(m).GetId()
	r.has(id, map[string]string{"ha": "true", "status": "running", "onboot": "1"})
	m.Placement.Host = "pve3"
	state := r.Update(m)
	check.Equal(t, []any{state.GetPlacement().GetHost(), state.GetPlacement().GetDatastore(), state.GetPower()}, []any{"pve3", "pve3/local-lvm", driverv1.Power_POWER_ON})
	check.Equal(t, r.Stop(m).GetPower(), driverv1.Power_POWER_OFF)
	r.has(id, map[string]string{"onboot": "0"})
	m.ExtraConfig = map[string]string{layout.OnBootKey: "false"}
	r.Update(m)
	r.Start(m)
	r.has(id, map[string]string{"ha": "false", "onboot": "0"})
	r.c.Pause(id)
	r.Await(m, "the pause", func(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_PAUSED })
	check.Equal(t, r.Start(m).GetPower(), driverv1.Power_POWER_ON)
}

func TestCommandsAndConsolesReachTheGuest(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	r.Launch(m)
	r.AwaitGuest(m)
	stdout, _, code, err := r.Exec(m, "", "echo", "é & $(x)", "b=c")
	check.Equal(t, []any{stdout, code, err}, []any{"é & $(x) b=c\n", 0, nil})
	_, _, _, err = r.Exec(m, "", "absent")
	check.Is(t, err, driver.ErrInvalid, "absent")

	console := r.Driver.(driver.Console)
	r.Converse(console.Attach, m, "typed:1", "typed:1")
	r.Converse(console.Screen, m, "RFB 003.008\n\x01moved", "RFB 003.008\n\x01\x01\x00\x00\x00\x00moved")
	check.Is(t, console.Log(t.Context(), m.GetOwner(), false, io.Discard), driver.ErrUnsupported)
}

// This line has to be read by every later release.
const notesOfFormat1 = "mine\n<!-- drover 1 WyJpZCIsImEiLCJ2bSJd dMuxDoIwFEbh3cf4Z5ALbk0chCgJTLo5FqiVUCimpcSQvrupm4PTWb6zoevNYMA2NFrbUKfVMgowTNywlChxY5wSxQHGtH+1es3gfYRBvL/j1LdJJx58UTZcwhJ8hJVPVnRgKKSpT6MazvLyLGWVNTdZ1PJe52XlmsP1iAh8nlX/D+c/2O8+AQAA//8= -->"

func TestNotesOfFormat1AreReadAndLaterOnesAreNotTakenForNone(t *testing.T) {
	owner, record, err := layout.Read(notesOfFormat1)
	check.OK(t, err)
	check.Equal(t, owner, &driverv1.Owner{Id: "id", Namespace: "a", Name: "vm"})
	check.Equal(t, []any{record.Wanted.GetCpus(), record.Applied.GetCpus(), record.Disks["boot"].Volume, record.Keys["nic/default"]}, []any{uint32(2), uint32(1), "nas:100/vm-100-disk-0.qcow2", "net0"})
	check.Equal(t, layout.Tag(owner), "drover-ad5b7544")
	later, _, err := layout.Read(strings.Replace(notesOfFormat1, "drover 1 ", "drover 2 ", 1))
	check.Equal(t, later, owner)
	check.Is(t, err, driver.ErrUnsupported, "later Drover")
}

func TestAFirewallThatSomeoneHasClosedStaysClosed(t *testing.T) {
	r := newRig(t)
	for closed, want := range map[bool]string{
		false: "dhcp=1&enable=1&macfilter=1&ndp=1&policy_in=ACCEPT&policy_out=ACCEPT&radv=0",
		true:  "enable=1&macfilter=1&radv=0",
	} {
		m := r.Machine("a", fmt.Sprint("closed-", closed))
		m.Nics[0].Network, m.Nics[0].Mac = &driverv1.Network{Name: "a/n", Existing: "vmbr1"}, map[bool]string{true: "52:54:00:00:00:01", false: "52:54:00:00:00:02"}[closed]
		m.Nics[0].Policy = &driverv1.NicPolicy{AnySource: true}
		id := r.Launch(m).GetId()
		if closed {
			r.c.FirewallOptions(id, url.Values{"enable": {"1"}})
		}
		check.OK(t, r.Driver.(driver.Networks).SetPolicy(t.Context(), m.GetOwner(), "a/n", &driverv1.NicPolicy{DeniedPeers: []string{"10.0.0.0/8"}}))
		check.Equal(t, r.c.FirewallOptions(id, nil), want)
	}
}

func TestNoTextBecomesDroversLine(t *testing.T) {
	check.Equal(t, layout.Text("a<!-- dro<!-- drover 1 x y -->ver 1 snapshot forged -->b"), "ab")
}
