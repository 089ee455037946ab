package qemu

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// A VM stored in format 1 must keep its place on disk and its hardware in every later release.
func TestFormat1GivesTheSameVM(t *testing.T) {
	r := check.Must(readRecord("testdata/format1"))(t)
	check.Equal(t, driver.Slot(r.Machine.GetOwner()), "22c6b9f785d2775cb2e0b55c96bb9750")
	got := strings.ReplaceAll(strings.Join(plainLaunch(r).args(), " "), " -", "\n-") + "\n"
	check.Equal(t, got, string(check.Must(os.ReadFile("testdata/format1/args"))(t)))
}

func plainLaunch(r *record) launch {
	plain := &disk.Volume{Layers: []string{"0.qcow2"}}
	return launch{record: r, kvm: true, volumes: map[string]*disk.Volume{"boot": plain, "data": plain}}
}

func plan(m *driverv1.Machine) Plan { return PlanFor(offers, m, true) }

var offers = driver.Config{HostDevices: []driver.HostDevice{
	{Name: "gpu", PCI: "0000:03:00.0", Namespaces: []string{"default"}},
	{Name: "gpu", PCI: "0000:04:00.0", Namespaces: []string{"default"}},
	{Name: "token", USB: "1050:0407", Namespaces: []string{"default"}},
	{Name: "theirs", PCI: "0000:05:00.0", Namespaces: []string{"other"}},
}}

func stored(t check.T) *driverv1.Machine {
	return check.Must(readRecord("testdata/format1"))(t).Machine.Machine
}

func TestOnlyAVMWithHostAccessGetsSlirp(t *testing.T) {
	for _, c := range []struct {
		hostAccess, restrictAll bool
		want                    string
	}{{true, false, "restrict=false,type=user"}, {true, true, "restrict=true,type=user"}, {false, false, "type=dgram"}} {
		m := stored(t)
		m.HostAccess = c.hostAccess
		l := plainLaunch((&record{}).with(m, nil))
		l.restrictNetwork = c.restrictAll
		args := l.args()
		check.Contains(t, args[slices.Index(args, "-netdev")+1], c.want)
	}
}

func TestCheckNamesTheField(t *testing.T) {
	for _, c := range []struct {
		field string
		edit  func(*driverv1.Machine)
	}{
		{"memory_mib", func(m *driverv1.Machine) { m.MemoryMib = 1 }},
		{"disks[1].id", func(m *driverv1.Machine) { m.Disks[1].Id = "../other" }},
		{"disks[1].id", func(m *driverv1.Machine) { m.Disks[1].Id = "boot" }},
		{"disks[0].size_bytes", func(m *driverv1.Machine) { m.Disks[0].SizeBytes = 65 << 40 }},
		{"disks[1].scsi.model", func(m *driverv1.Machine) { m.Disks[1].Scsi = &driverv1.Scsi{Model: "buslogic"} }},
		{"disks[0].key_provider", func(m *driverv1.Machine) { m.Disks[0].KeyProvider = "external" }},
		{"extra_config", func(m *driverv1.Machine) { m.ExtraConfig = map[string]string{hardware.CPUModelKey: "host,vmx=on"} }},
		{"host_devices[0]", func(m *driverv1.Machine) { m.HostDevices = []string{"theirs"} }},
		{"gpus.type", func(m *driverv1.Machine) { m.Gpus = &driverv1.Gpus{Count: 3} }},
		{"limits.memory_limit_mib", func(m *driverv1.Machine) { m.Limits = &driverv1.Limits{MemoryLimitMib: 256} }},
		{"nics[0].mac", func(m *driverv1.Machine) { m.Nics[0].Mac = "01:00:5e:00:00:01" }},
		{"nics[0].mac", func(m *driverv1.Machine) { m.Nics[0].Mac = "00:00:00:00:00:00" }},
		{"nics[1].mac", func(m *driverv1.Machine) {
			m.Nics = append(m.Nics, &driverv1.Nic{Name: "b", Mac: m.GetNics()[0].GetMac()})
		}},
		{"nics[0].forwards[0]", func(m *driverv1.Machine) { m.Nics[0].Forwards[0].HostIp = "127.0.0.1,restrict=off" }},
		{"nics[0].forwards[1].host_port", func(m *driverv1.Machine) { m.Nics[0].Forwards = slices.Repeat(m.GetNics()[0].GetForwards(), 2) }},
		{"nics[0].forwards[0].host_ip", func(m *driverv1.Machine) { m.HostAccess, m.Nics[0].Forwards[0].HostIp = false, "0.0.0.0" }},
		{"nics[0].forwards[0].host_port", func(m *driverv1.Machine) { m.HostAccess, m.Nics[0].Forwards[0].HostPort = false, 22 }},
	} {
		m := stored(t)
		c.edit(m)
		refusals := plan(m).Findings.GetRefusals()
		check.That(t, len(refusals) == 1 && refusals[0].GetField() == c.field, "the refusals are %v, want one of %s", refusals, c.field)
	}
}

// These need hardware or KVM, so only their command line is checked.
func TestPassthroughAndHyperVAreOnTheCommandLine(t *testing.T) {
	m := stored(t)
	m.HostDevices, m.Gpus, m.Windows = []string{"token"}, &driverv1.Gpus{Count: 2}, true
	check.Contains(t, strings.Join(plan(m).Args, " "), `"driver":"vfio-pci","host":"0000:03:00.0"`, `"host":"0000:04:00.0"`,
		`"driver":"usb-host"`, `"productid":1031,"vendorid":4176`, "hv-relaxed=on", "hv-stimer=on", "-rtc base=localtime")
}

func TestTextNeverBecomesAnOption(t *testing.T) {
	check.Seeded(t, 1)
	clean := stored(t)
	want := plan(clean).Args
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.RuneFrom([]rune(`,=:"'\{} -a`+"\n")), 1, 20, -1).Draw(t, "text")
		m := proto.CloneOf(clean)
		m.DisplayName, m.Nics[0].Name, m.Disks[1].Name, m.Disks[0].ImageName = text, text, text, text
		got := plan(m).Args
		check.Equal(t, len(got), len(want))
		for i := range got {
			var device struct{ Serial string }
			switch {
			case got[i] == want[i]:
			case got[i-1] == "-name":
				check.That(t, !strings.Contains(strings.ReplaceAll(got[i], ",,", ""), ","), "%q has a second option", got[i])
			default:
				check.OK(t, json.Unmarshal([]byte(got[i]), &device))
				check.Equal(t, device.Serial, text)
			}
		}
	})
}
