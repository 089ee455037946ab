package vsphere_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vmware/govmomi/vim25/types"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

var planConfig = driver.Config{Namespace: "home", Name: "vc", Endpoint: "https://vcenter.example"}

func planned() *driverv1.Machine {
	m := (&rig{image: "template:vm-1"}).machine("vm")
	m.Owner.Id, m.Disks = "id", append(m.Disks, dataDisk("data", gib))
	on(m, "lan", nil)
	return m
}

func TestWhatVSphereCannotHonourIsRefusedOrHinted(t *testing.T) {
	t.Parallel()
	check.Equal(t, vsphere.PlanFor(planConfig, planned()).Findings, &driverv1.Findings{})
	type edits = map[string]func(*driverv1.Machine, *driverv1.Nic)
	for field, edit := range (edits{
		"memory_mib":                     func(m *driverv1.Machine, _ *driverv1.Nic) { m.MemoryMib = 2 },
		"host_devices":                   func(m *driverv1.Machine, _ *driverv1.Nic) { m.HostDevices = []string{"a"} },
		"platform.tpm":                   func(m *driverv1.Machine, _ *driverv1.Nic) { m.Platform = &driverv1.Platform{Tpm: "2.0"} },
		"platform.hyper_threading":       func(m *driverv1.Machine, _ *driverv1.Nic) { m.Platform = &driverv1.Platform{HyperThreading: true} },
		"limits.memory_reservation_mib":  func(m *driverv1.Machine, _ *driverv1.Nic) { m.Limits = &driverv1.Limits{MemoryReservationMib: 512} },
		"disks[0].key_provider":          func(m *driverv1.Machine, _ *driverv1.Nic) { m.Disks[0].KeyProvider = "hardware" },
		"nics[0].mac":                    func(_ *driverv1.Machine, n *driverv1.Nic) { n.Mac = "01:00:00:00:00:01" },
		"nics[0].model":                  func(_ *driverv1.Machine, n *driverv1.Nic) { n.Model = "rtl8139" },
		"nics[0].forwards":               func(_ *driverv1.Machine, n *driverv1.Nic) { n.Forwards = []*driverv1.PortForward{{}} },
		"nics[0].network.type":           func(_ *driverv1.Machine, n *driverv1.Nic) { n.Network.Gateways = []string{"192.0.2.1"} },
		"nics[0].network.uplink":         func(_ *driverv1.Machine, n *driverv1.Nic) { n.Network.Uplink = "eth0" },
		"nics[0].network.tunnel":         func(_ *driverv1.Machine, n *driverv1.Nic) { n.Network.Tunnel = &driverv1.Tunnel{} },
		"nics[0].policy.rules":           func(_ *driverv1.Machine, n *driverv1.Nic) { n.Policy.Rules = []*driverv1.FirewallRule{{}} },
		"nics[0].policy.default_verdict": func(_ *driverv1.Machine, n *driverv1.Nic) { n.Policy.DefaultVerdict = driverv1.Verdict_VERDICT_DROP },
		"nics[0].policy.only_peers":      func(_ *driverv1.Machine, n *driverv1.Nic) { n.Policy.OnlyPeers = []string{"192.0.2.0/24"} },
		"nics[0].policy.egress_bps":      func(_ *driverv1.Machine, n *driverv1.Nic) { n.Policy.EgressBps = 1 },
		"cloud_init.user_data": func(m *driverv1.Machine, _ *driverv1.Nic) {
			m.CloudInit = &driverv1.CloudInit{UserData: make([]byte, 600<<10)}
			_, _ = rand.NewChaCha8([32]byte{}).Read(m.GetCloudInit().GetUserData())
		},
	}) {
		m := planned()
		edit(m, m.GetNics()[0])
		hasFinding(t, vsphere.PlanFor(planConfig, m).Findings.GetRefusals(), field)
	}
	for field, edit := range (edits{
		"tuning.latency_sensitivity": func(m *driverv1.Machine, _ *driverv1.Nic) { m.Tuning = &driverv1.Tuning{LatencySensitivity: "high"} },
		"extra_config":               func(m *driverv1.Machine, _ *driverv1.Nic) { m.ExtraConfig = map[string]string{"qemu.cpuModel": "a"} },
		"disks[0].medium":            func(m *driverv1.Machine, _ *driverv1.Nic) { m.Disks[0].Medium = driverv1.Medium_MEDIUM_NVME },
		"nics[0].network.mtu":        func(_ *driverv1.Machine, n *driverv1.Nic) { n.Network.Mtu = 9000 },
		"nics[0].policy.dscp":        func(_ *driverv1.Machine, n *driverv1.Nic) { n.Policy.Dscp = new(uint32(0)) },
		"cloud_init.network_config": func(m *driverv1.Machine, _ *driverv1.Nic) {
			m.CloudInit = &driverv1.CloudInit{MetaData: []byte("network: {}"), NetworkConfig: []byte("version: 2")}
		},
	}) {
		m := planned()
		edit(m, m.GetNics()[0])
		findings := vsphere.PlanFor(planConfig, m).Findings
		hasFinding(t, findings.GetHints(), field)
		check.Equal(t, findings.GetRefusals(), nil)
	}
}

func TestAPlanShowsThePrimaryVLANThatTheSwitchMustHave(t *testing.T) {
	t.Parallel()
	for _, primary := range []uint32{0, 8} {
		m := planned()
		on(m, "lan", &driverv1.PortGroup{Vlan: &driverv1.PortGroupVlan{Secondary: 9, Primary: primary}})
		plan := vsphere.PlanFor(planConfig, m)
		check.Equal(t, plan.Findings, &driverv1.Findings{})
		check.Equal(t, plan.PortGroups[0].Primary, primary)
	}
}

func TestASettingWhoseKeyChangesCaseIsKept(t *testing.T) {
	r := newRig(t)
	m := r.machine("vm")
	m.ExtraConfig = map[string]string{"disk.enableuuid": "TRUE"}
	r.apply(m, create)
	m.ExtraConfig = map[string]string{"disk.EnableUUID": "TRUE"}
	r.apply(m, existing)
	var sent []any
	for _, option := range last[types.ReconfigVM_Task](r, "ReconfigVM_Task").Spec.ExtraConfig {
		if o := option.GetOptionValue(); strings.EqualFold(o.Key, "disk.enableuuid") {
			sent = append(sent, o.Value)
		}
	}
	// An empty value would remove it, in whichever case it is written.
	check.Equal(t, sent, []any{"TRUE"})
}

func TestExtraConfigSetsNoMarkAndNamesNoFile(t *testing.T) {
	t.Parallel()
	refused := func(namespace, key, value string) bool {
		m := planned()
		m.Owner.Namespace, m.ExtraConfig = namespace, map[string]string{key: value}
		return len(vsphere.PlanFor(planConfig, m).Findings.GetRefusals()) > 0
	}
	for _, pair := range []string{
		"drover.owner=x", "DROVER.Record=x", "guestinfo.userdata=x", "guestinfo.metadata.encoding=x", "serial0.fileName=log", "scsi0:1.present=TRUE",
		"ethernet1.networkName=x", "nvram=x", "sched.swap.dir=x", "anything=/etc/passwd", "anything=[ds] a", "a b=x", "vsphere.hardwareVersion=new",
	} {
		key, value, _ := strings.Cut(pair, "=")
		check.That(t, refused("home", key, value), "%s is let through", pair)
	}
	check.That(t, refused("tenant", "RemoteDisplay.vnc.enabled", "TRUE") && !refused("home", "RemoteDisplay.vnc.enabled", "TRUE"), "trust makes no difference")
	check.That(t, !refused("tenant", "guestinfo.hostname", "a/b") && !refused("tenant", "tools.syncTime", "true"), "a harmless setting is refused")
}

// alter changes a field that is no message.
func alter(m protoreflect.Message, field protoreflect.FieldDescriptor) {
	value := func(field protoreflect.FieldDescriptor, old protoreflect.Value) protoreflect.Value {
		return map[protoreflect.Kind]func() protoreflect.Value{
			protoreflect.BoolKind:   func() protoreflect.Value { return protoreflect.ValueOfBool(!old.Bool()) },
			protoreflect.EnumKind:   func() protoreflect.Value { return protoreflect.ValueOfEnum(old.Enum() + 1) },
			protoreflect.StringKind: func() protoreflect.Value { return protoreflect.ValueOfString(old.String() + "x") },
			protoreflect.BytesKind:  func() protoreflect.Value { return protoreflect.ValueOfBytes([]byte("x: y")) },
			protoreflect.Uint32Kind: func() protoreflect.Value { return protoreflect.ValueOfUint32(uint32(old.Uint()) + 2) },
			protoreflect.Uint64Kind: func() protoreflect.Value { return protoreflect.ValueOfUint64(old.Uint() + 4<<30) },
		}[field.Kind()]()
	}
	switch {
	case field.IsMap():
		m.Mutable(field).Map().Set(value(field.MapKey(), field.MapKey().Default()).MapKey(), value(field.MapValue(), field.MapValue().Default()))
	case field.IsList():
		list := m.Mutable(field).List()
		list.Append(value(field, list.NewElement()))
	default:
		m.Set(field, value(field, m.Get(field)))
	}
}

// test/fields goes from the API. This goes through the Machine itself, so that a new field is noticed here.
func TestEveryFieldOfAMachineChangesThePlan(t *testing.T) {
	t.Parallel()
	base := planned()
	base.Gpus, base.Cdroms = &driverv1.Gpus{Count: 1}, []*driverv1.Cdrom{{Name: "cd", ImageName: "home/iso", ImageId: "iso"}}
	base.Disks[1].Scsi = &driverv1.Scsi{Controller: 1, Model: "pvscsi"}
	on(base, "lan", &driverv1.PortGroup{Vlan: &driverv1.PortGroupVlan{}, Shaping: &driverv1.PortGroupShaping{Enabled: true}})
	before := vsphere.PlanFor(planConfig, base)
	check.Equal(t, before.Findings, &driverv1.Findings{})
	var (
		idle []string
		walk func(path string, find func(protoreflect.Message) protoreflect.Message)
	)
	walk = func(path string, find func(protoreflect.Message) protoreflect.Message) {
		fields := find(proto.CloneOf(base).ProtoReflect()).Descriptor().Fields()
		for i := range fields.Len() {
			field := fields.Get(i)
			if field.Message() != nil && !field.IsMap() {
				walk(fmt.Sprint(path, field.Name(), "."), func(root protoreflect.Message) protoreflect.Message {
					value := find(root).Mutable(field)
					if !field.IsList() {
						return value.Message()
					} else if list := value.List(); list.Len() > 0 {
						return list.Get(list.Len() - 1).Message()
					}
					return value.List().AppendMutable().Message()
				})
				continue
			}
			m := proto.CloneOf(base)
			alter(find(m.ProtoReflect()), field)
			if cmp.Equal(before, vsphere.PlanFor(planConfig, m), protocmp.Transform()) {
				idle = append(idle, fmt.Sprint(path, field.Name()))
			}
		}
	}
	walk("", func(root protoreflect.Message) protoreflect.Message { return root })
	check.Equal(t, idle, []string{
		// Names that only the record holds, and a data disk has no image.
		"disks.id", "disks.name", "disks.image_name",
		// A port group is what it is, whatever its network's type, and subnets serve Dial.
		"nics.network.type", "nics.network.subnets",
		// Trust matters only outside the Provider's namespace.
		"nics.network.host_access",
		// The guest is told these in cloud_init and ignition.
		"nics.ip.routes.destination", "nics.ip.routes.gateway", "nics.ip.routes.metric", "nics.ip.dns_servers", "nics.ip.search_domains",
		// Only a network's Proxmox section sets it.
		"nics.firewall",
		"host_access",
		// Placement follows it.
		"profile.node_selector",
		// They come with host_devices, which are refused.
		"profile.devices.name", "profile.devices.gpu",
		// The manager spreads a set, and times a shutdown.
		"group", "shutdown_seconds",
		// There is no disc to leave out, and a fence is in the record.
		"unseeded", "fence",
		// vSphere has no virtio, and preflight lets no guest be adapted for it.
		"virtio",
	})
}

func TestWhatCannotBeDoneForAnImageIsRefusedOrHinted(t *testing.T) {
	t.Parallel()
	image := templateImage("linux")
	image.Checksum, image.Storage = "sha256:00", &driverv1.ImageStorage{Format: "qcow2", Pool: "a", Folder: "b", Compress: true, Preallocation: "full"}
	findings := vsphere.InspectImage(image)
	for _, field := range []string{"checksum", "storage.format"} {
		hasFinding(t, findings.GetRefusals(), field)
	}
	for _, field := range []string{"storage.pool", "storage.folder", "storage.compress", "storage.preallocation"} {
		hasFinding(t, findings.GetHints(), field)
	}
	hasFinding(t, vsphere.InspectImage(&driverv1.Image{Source: &driverv1.Image_Upload{}, Format: "ova"}).GetHints(), "format", "only the disk", "firmware")
}
