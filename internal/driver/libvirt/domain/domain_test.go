package domain

import (
	"encoding/base64"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/driver/libvirt/wiring"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// format1 is what the first release wrote. It is never edited.
const format1 = `<domain type="kvm"><name>vm.a</name><metadata>
<drover:vm xmlns:drover="https://drover.dev/libvirt" format="1" id="1234" namespace="a" name="vm">{"provider":"default/kvm",
"home":{"pool":"default","dir":"/images"},
"disks":{"boot":{"pool":"default","path":"/images/top.qcow2","format":"qcow2","base":{"pool":"default","path":"/images/base.qcow2","format":"qcow2"},
"least":1024,"bytes":2048,"due":4096,"reserved":true,"secret":"s"},"old":{"path":"/dev/sdb","source":"/dev/sdb","bytes":512}},
"discs":{"i":{"pool":"default","path":"/images/i.raw","format":"raw"}},"macs":{"a":"52:54:00:00:00:09"},"devices":[{"pci":"0000:03:00.0"}],"hadUEFI":true,
"boot":{"id":"b","seen":"f","answered":true,"addresses":["10.9.0.2"]},
"machine":{"owner":{"id":"1234","namespace":"a","name":"vm"},"cpus":2,"disks":[{"id":"boot"}],"cloudInit":{"userData":"NIBCsQ0Z/TEBZY5t"},
"nics":[{"name":"a","mac":"52:54:00:00:00:01","network":{"name":"a/n","type":"NETWORK_TYPE_NAT","subnets":["10.9.0.0/24"],"gateways":["10.9.0.1"]}}]}}</drover:vm>
</metadata></domain>`

func TestARecordOfFormat1Opens(t *testing.T) {
	owner, r, err := ReadMark(format1)
	check.OK(t, err)
	check.Equal(t, owner, &driverv1.Owner{Id: "1234", Namespace: "a", Name: "vm"})
	file := func(name, format string) File { return File{Pool: "default", Path: "/images/" + name, Format: format} }
	check.Equal(t, r, &Record{
		Machine: &driverv1.Machine{
			Owner: owner, Cpus: 2, Disks: []*driverv1.Volume{{Id: "boot"}},
			CloudInit: &driverv1.CloudInit{UserData: check.Must(base64.StdEncoding.DecodeString("NIBCsQ0Z/TEBZY5t"))(t)},
			Nics: []*driverv1.Nic{{Name: "a", Mac: "52:54:00:00:00:01", Network: &driverv1.Network{
				Name: "a/n", Type: driverv1.NetworkType_NETWORK_TYPE_NAT, Subnets: []string{"10.9.0.0/24"}, Gateways: []string{"10.9.0.1"},
			}}},
		},
		Provider: "default/kvm", Home: Place{"default", "/images"}, HadUEFI: true,
		Disks: map[string]Disk{
			"boot": {File: file("top.qcow2", "qcow2"), Base: file("base.qcow2", "qcow2"), Least: 1024, Bytes: 2048, Due: 4096, Reserved: true, Secret: "s"},
			"old":  {File: File{Path: "/dev/sdb"}, Source: "/dev/sdb", Bytes: 512},
		},
		Discs: map[string]File{"i": file("i.raw", "raw")}, MACs: map[string]string{"a": "52:54:00:00:00:09"},
		Devices: []hardware.Device{{PCI: "0000:03:00.0"}}, Boot: Boot{ID: "b", Seen: "f", Answered: true, Addresses: []string{"10.9.0.2"}},
	})
	def := check.Must(Parse(format1))(t)
	r.Into(def)
	_, again, err := ReadMark(check.Must(def.Marshal())(t))
	check.OK(t, err)
	check.Equal(t, again, r)
}

// A VM's volumes, devices, network and filter are found again only by these.
func TestWhatIsDerivedNeverChanges(t *testing.T) {
	owner, r, _ := ReadMark(format1)
	m := proto.CloneOf(r.Machine)
	m.CloudInit.UserData = []byte("#cloud-config\n")
	port := r.Ports(wiring.Site{})[0]
	check.Equal(t, []string{
		driver.SystemUUID(owner).String(), r.Seed().Path, alias("disk", "boot").Name, port.NetworkName(), port.Network().UUID, port.FilterName(),
		base64.StdEncoding.EncodeToString(r.Redact(m).GetCloudInit().GetUserData()),
	}, []string{
		"14e9bb26-36bf-125a-69be-0d241f9e9ea4", "/images/drover-1026106574c93a13f41e1e23-seed-0982d1abe78cb107.iso", "ua-drover-disk-e50585501e59cb40",
		"drover-e8ae2c499033ef50", "7db76dcb-064f-54cf-8cb9-d6222c949a72", "drover-1026106574c93a13f41e1e23-7cce50a927b4962b", "Xw3V8cXG5TofIhWy",
	})
}

func TestAMarkThatCannotBeUsedStillSaysWhoseItIs(t *testing.T) {
	for _, edit := range [][2]string{{`format="1"`, `format="2"`}, {`"cpus"`, `"future"`}, {`{"provider"`, `{{`}, {`"id":"1234"`, `"id":"5678"`}} {
		owner, r, err := ReadMark(strings.Replace(format1, edit[0], edit[1], 1))
		check.Is(t, err, driver.ErrUnsupported, "later Drover")
		check.That(t, owner.GetId() == "1234" && r == nil, "the mark is %v and the record %v", owner, r)
	}
}

// desktop has what people who use a graphical tool end up with.
const desktop = `<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>desk</name><metadata><os:info xmlns:os="urn:os"><os:id name="debian"/></os:info></metadata>
  <memory unit='KiB'>4194304</memory><currentMemory unit='KiB'>2097152</currentMemory><vcpu placement='static'>4</vcpu>
  <os><type arch='x86_64' machine='pc-i440fx-6.2'>hvm</type><loader readonly='yes' type='pflash'>/ovmf</loader><nvram>/vars</nvram><boot dev='hd'/></os>
  <features><acpi/><apic/><vmport state='off'/></features>
  <cpu mode='host-model' check='partial'><topology sockets='2' dies='1' cores='1' threads='2'/></cpu>
  <clock offset='utc'><timer name='rtc' tickpolicy='catchup'/><timer name='hpet' present='no'/></clock>
  <pm><suspend-to-mem enabled='no'/></pm>
  <devices>
    <disk type='volume' device='disk'><driver name='qemu' type='qcow2'/><source pool='p' volume='v'/><backingStore/><target dev='hda' bus='ide'/>
      <address type='drive' controller='0' bus='0' target='0' unit='0'/></disk>
    <disk type='file' device='cdrom'><driver name='qemu' type='raw'/><target dev='hdb' bus='ide'/><readonly/></disk>
    <controller type='usb' index='0' model='ich9-uhci1'><master startport='0'/></controller>
    <interface type='bridge'><mac address='52:54:00:00:00:01'/><source bridge='br0'/><model type='e1000'/><filterref filter='clean-traffic'/></interface>
    <interface type='direct'><mac address='52:54:00:00:00:02'/><source dev='eth0' mode='bridge'/></interface>
    <serial type='pty'><target type='isa-serial' port='0'><model name='isa-serial'/></target></serial>
    <channel type='spicevmc'><target type='virtio' name='com.redhat.spice.0'/></channel>
    <graphics type='spice' autoport='yes' passwd='x'><listen type='address'/><image compression='off'/></graphics>
    <sound model='ich9'/><audio id='1' type='spice'/><redirdev bus='usb' type='spicevmc'><address type='usb' bus='0' port='2'/></redirdev>
    <video><model type='qxl' ram='65536' vram='65536' vgamem='16384' heads='1' primary='yes'/></video><memballoon model='virtio'/>
  </devices>
  <qemu:commandline><qemu:arg value='-x'/></qemu:commandline>
</domain>`

func adopted(t *testing.T) (*libvirtxml.Domain, *Record) {
	def := check.Must(Parse(desktop))(t)
	m := Describe(def)
	m.Owner, m.Disks = &driverv1.Owner{Id: "1", Namespace: "a", Name: "desk"}, []*driverv1.Volume{{Id: "boot"}}
	return def, &Record{Machine: m, Adopted: true, Disks: map[string]Disk{"boot": {Source: SourceOf(DataDisks(def)[0].Source)}}}
}

func TestAnEditChangesOnlyWhatDiffers(t *testing.T) {
	def, r := adopted(t)
	check.OK(t, Lossless(desktop))
	check.Equal(t, r.Machine.GetPlatform(), &driverv1.Platform{Uefi: true, HyperThreading: true})
	check.Equal(t, r.Foreign(def), []string{"cdrom hdb", "NIC 52:54:00:00:00:02"})
	check.OK(t, Edit(def, r, r.Next(r.Machine), Host{}))
	want := check.Must(Parse(desktop))(t)
	check.Equal(t, def, want)

	m := proto.CloneOf(r.Machine)
	m.MemoryMib, m.DisplayName = 1024, "new"
	check.OK(t, Edit(def, r, r.Next(m), Host{}))
	want.Memory.Value, want.CurrentMemory = 1<<20, nil
	check.Equal(t, def, want)
}

func TestWhatAnEditWouldLoseIsRefused(t *testing.T) {
	check.Is(t, Lossless(strings.Replace(desktop, "<sound ", "<teleporter/><sound ", 1)), driver.ErrUnsupported, "/domain/devices/teleporter")
	check.Is(t, Lossless(strings.Replace(desktop, "<sound ", "<sound volume='11' ", 1)), driver.ErrUnsupported, "sound/@volume")

	def, r := adopted(t)
	m := proto.CloneOf(r.Machine)
	m.Nics[0].Policy = &driverv1.NicPolicy{DeniedPeers: []string{"10.0.0.0/8"}}
	check.Is(t, Edit(def, r, r.Next(m), Host{}), driver.ErrUnsupported, "clean-traffic")
}
