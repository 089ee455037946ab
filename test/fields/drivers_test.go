package fields_test

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/firecracker"
	"github.com/drover-vm/drover/internal/driver/kubevirt"
	"github.com/drover-vm/drover/internal/driver/libvirt"
	"github.com/drover-vm/drover/internal/driver/proxmox"
	"github.com/drover-vm/drover/internal/driver/qemu"
	"github.com/drover-vm/drover/internal/driver/vsphere"
	store "github.com/drover-vm/drover/internal/image"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

const devices = "hostDevices: [{name: one, pci: '01:00.0'}, {name: two, usb: '0001:0002'}]"

const resources = "hostDevices: [{name: one, resource: a.test/one}, {name: two, resource: a.test/two}, {name: gpu, resource: a.test/gpu}]"

// realDriver is what can be asked of a driver without its hypervisor.
type realDriver struct {
	name api.ProviderType
	// section is the name of the sections that are its own.
	section string
	// bases and contexts take the place of the usual ones.
	bases, contexts map[string]string
	plan            func(driver.Config, *driverv1.Machine) (any, *driverv1.Findings)
	inspect         func(*driverv1.Image) *driverv1.Findings
	capabilities    []driverv1.Capability
}

var realDrivers = []realDriver{
	{
		name: api.ProviderTypeQEMU, section: "libvirt", capabilities: qemu.Capabilities(),
		plan: func(config driver.Config, m *driverv1.Machine) (any, *driverv1.Findings) {
			plan := qemu.PlanFor(config, m, true)
			return plan, plan.Findings
		},
		inspect: func(image *driverv1.Image) *driverv1.Findings { return store.Inspect(image, false) },
	},
	{
		name: api.ProviderTypeFirecracker, section: "libvirt", capabilities: firecracker.Capabilities(),
		bases: map[string]string{"Provider": "{metadata: {name: p, namespace: home}, spec: {type: firecracker}}"},
		plan: func(_ driver.Config, m *driverv1.Machine) (any, *driverv1.Findings) {
			plan := firecracker.PlanFor(m)
			return plan, plan.Findings
		},
		inspect: func(image *driverv1.Image) *driverv1.Findings { return store.Inspect(image, false) },
	},
	{
		name: api.ProviderTypeLibvirt, section: "libvirt", capabilities: libvirt.Capabilities(), inspect: libvirt.InspectImage,
		bases: map[string]string{"Provider": "{metadata: {name: p, namespace: home}, spec: {type: libvirt, endpoint: 'qemu+tls://kvm.test/system', " + devices + "}}"},
		contexts: map[string]string{
			"VMNetworkAttachment spec.network.uplink": "{network: {type: external, uplink: eth0}, security: {antiSpoofing: false}}",
			"VMNetworkAttachment spec.network.vlan":   "network: {libvirt: {bridge: {name: br0}}}",
		},
		plan: func(config driver.Config, m *driverv1.Machine) (any, *driverv1.Findings) {
			plan := libvirt.PlanFor(config, m)
			return plan, plan.Findings
		},
	},
	{
		name: api.ProviderTypeVSphere, section: "vsphere", capabilities: vsphere.Capabilities(), inspect: vsphere.InspectImage,
		bases: map[string]string{
			"Provider":            "{metadata: {name: p, namespace: home}, spec: {type: vsphere, endpoint: 'https://vcenter.test', " + devices + "}}",
			"VMImage":             "{metadata: {name: i}, spec: {source: {http: {url: 'https://example.test/base'}}}}",
			"VMNetworkAttachment": "{metadata: {name: net, namespace: home}, spec: {network: {subnets: [192.0.2.0/24], vsphere: {portgroup: lan}}}}",
		},
		contexts: map[string]string{
			"VMClass spec.performanceProfile.hyperThreadingPolicy": "{performanceProfile: {latencySensitivity: high}, resourceLimits: {cpuReservation: 4000}}",
			"VMClass spec.securityProfile.tpmEnabled":              "firmware: UEFI",
			"VMClass spec.securityProfile.tpmVersion":              "{firmware: UEFI, securityProfile: {tpmEnabled: true}}",
			"VMImage spec.prepare.validateChecksum":                "source: {http: {url: 'https://example.test/base', checksum: " + sum + "}}",
			"VMNetworkAttachment spec.network.vlan":                "network: {vsphere: {portgroup: lan}}",
			"VirtualMachine spec.disks[].scsi":                     "disks: [{name: a, sizeGiB: 1, type: eagerzeroedthick, scsi: {controller: 1}}]",
			"VirtualMachine spec.resources.gpu":                    "resources: {gpu: {count: 1}}",
		},
		plan: func(config driver.Config, m *driverv1.Machine) (any, *driverv1.Findings) {
			plan := vsphere.PlanFor(config, m)
			return plan, plan.Findings
		},
	},
	{
		name: api.ProviderTypeProxmox, section: "proxmox", capabilities: proxmox.Capabilities(), inspect: proxmox.InspectImage,
		bases: map[string]string{
			"Provider":            "{metadata: {name: p, namespace: home}, spec: {type: proxmox, endpoint: 'https://pve.test', " + resources + "}}",
			"VMImage":             "{metadata: {name: i}, spec: {source: {http: {url: 'https://example.test/base'}}}}",
			"VMNetworkAttachment": "{metadata: {name: net, namespace: home}, spec: {network: {subnets: [192.0.2.0/24], proxmox: {bridge: vmbr0}}}}",
		},
		contexts: map[string]string{
			"VMImage spec.prepare.validateChecksum":    "source: {http: {url: 'https://example.test/base', checksum: " + sum + "}}",
			"VMNetworkAttachment spec.network.vlan":    "network: {proxmox: {bridge: vmbr0}}",
			"VirtualMachine spec.resources.gpu":        "resources: {gpu: {count: 1}}",
			"VMNetworkAttachment spec.network.proxmox": "network: {proxmox: {bridge: vmbr0}}",
		},
		plan: func(config driver.Config, m *driverv1.Machine) (any, *driverv1.Findings) {
			plan := proxmox.PlanFor(config, m)
			return plan, plan.Findings
		},
	},
	{
		name: api.ProviderTypeKubeVirt, section: "kubevirt", capabilities: kubevirt.Capabilities(), inspect: kubevirt.InspectImage,
		bases: map[string]string{
			"Provider":            "{metadata: {name: p, namespace: home}, spec: {type: kubevirt, " + resources + "}}",
			"VMImage":             "{metadata: {name: i}, spec: {source: {http: {url: 'https://example.test/base'}}}}",
			"VMNetworkAttachment": "{metadata: {name: net, namespace: home}, spec: {network: {subnets: [192.0.2.0/24], kubevirt: {networkName: lan}}}}",
		},
		contexts: map[string]string{
			"VMImage spec.prepare.validateChecksum":              "source: {http: {url: 'https://example.test/base', checksum: " + sum + "}}",
			"VirtualMachine spec.resources.gpu":                  "resources: {gpu: {count: 1}}",
			"VMNetworkAttachment spec.security.firewall.enabled": "security: {firewall: {defaultPolicy: DROP}}",
			"VMNetworkAttachment spec.network.kubevirt":          "network: {kubevirt: {networkName: lan}}",
		},
		plan: func(config driver.Config, m *driverv1.Machine) (any, *driverv1.Findings) {
			plan := kubevirt.PlanFor(config, m)
			return plan, plan.Findings
		},
	},
}

func (d realDriver) base(kind string) string { return cmp.Or(d.bases[kind], bases[kind]) }

// passesOver says that a path is within another hypervisor's section.
func (d realDriver) passesOver(path string) bool {
	if d.name.RunsOnItsHost() && strings.HasSuffix(path, ".libvirt.networkName") {
		return true
	}
	return slices.ContainsFunc(strings.Split(path, "."), func(name string) bool {
		name = strings.Replace(name, "dataVolume", "kubevirt", 1)
		return name != d.section && slices.Contains([]string{"libvirt", "vsphere", "proxmox", "kubevirt"}, name)
	})
}

var meanings = map[driverv1.Capability]string{
	driverv1.Capability_CAPABILITY_IMAGES:    "Any VMImage, by download, upload or registry",
	driverv1.Capability_CAPABILITY_GUEST:     "`exec`, `cp`, `port-forward` and hooks",
	driverv1.Capability_CAPABILITY_CONSOLE:   "Serial console",
	driverv1.Capability_CAPABILITY_NETWORKS:  "A network's firewall and limits, changed at once",
	driverv1.Capability_CAPABILITY_SCREEN:    "`vnc`",
	driverv1.Capability_CAPABILITY_ADOPTION:  "Adopting existing VMs",
	driverv1.Capability_CAPABILITY_TEMPLATES: "Templates and content libraries",
	driverv1.Capability_CAPABILITY_GPUS:      "GPUs",
	driverv1.Capability_CAPABILITY_METERS:    "`top`, and a VM's graphs",

	driverv1.Capability_CAPABILITY_SNAPSHOTS:        "Snapshots",
	driverv1.Capability_CAPABILITY_MEMORY_SNAPSHOTS: "Snapshots with memory",
	driverv1.Capability_CAPABILITY_CLONES:           "Full clones",
	driverv1.Capability_CAPABILITY_LINKED_CLONES:    "Linked clones",
	driverv1.Capability_CAPABILITY_INSTANT_CLONES:   "Instant clones",
	driverv1.Capability_CAPABILITY_SNAPSHOT_COPIES:  "Clones with `includeSnapshots`",
	driverv1.Capability_CAPABILITY_CLAIMS:           "Disks that outlive their VM",
	driverv1.Capability_CAPABILITY_LOG:              "`logs`",
	driverv1.Capability_CAPABILITY_MOVES:            "Moving a VM by editing `placement.host`",

	driverv1.Capability_CAPABILITY_DISKS:          "Migration to and from other Providers",
	driverv1.Capability_CAPABILITY_LIVE_HOSTS:     "Live migration between its hosts",
	driverv1.Capability_CAPABILITY_LIVE_PROVIDERS: "Live migration to another Provider of this type",
}

// hasGenerated holds the part of a page after a comment against its text, or with -update rewrites it.
func hasGenerated(t *testing.T, path, comment, text string) {
	part, page := regexp.MustCompile(`(?s)<!-- `+comment+` -->.*?<!-- end -->`), string(check.Must(os.ReadFile(path))(t))
	if text = "<!-- " + comment + " -->\n" + text + "<!-- end -->"; *update {
		page = part.ReplaceAllLiteralString(page, text)
		check.OK(t, os.WriteFile(path, []byte(page), 0o644))
	}
	check.Equal(t, part.FindString(page), text)
}

func TestEachDriversPageHasItsCapabilities(t *testing.T) {
	for _, d := range realDrivers {
		text := "| | |\n|---|---|\n"
		for i := 1; i < len(driverv1.Capability_name); i++ {
			capability := driverv1.Capability(i)
			check.That(t, meanings[capability] != "", "%v has no meaning here", capability)
			text += fmt.Sprintf("| %s | %s |\n", meanings[capability], map[bool]string{true: "yes", false: "no"}[slices.Contains(d.capabilities, capability)])
		}
		text += "\n[`fields.tsv`](../fields.tsv) says of each field whether this driver honours it, refuses it or takes it as a hint.\n"
		hasGenerated(t, host.Repo("docs", "providers", string(d.name)+".md"), "capabilities", text)
	}
}

// A base that a driver refuses would have it seem to refuse every field.
func TestEveryDriverTakesTheBases(t *testing.T) {
	for _, d := range realDrivers {
		for kind := range bases {
			var obj map[string]any
			check.OK(t, yaml.Unmarshal([]byte(d.base(kind)), &obj))
			if o := run(t, d, kind, obj); len(o.Refusals)+len(o.Hints) > 0 {
				t.Errorf("%s does not take the base %s: %v; %v", d.name, kind, o.Refusals, o.Hints)
			}
		}
	}
}
