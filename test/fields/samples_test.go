package fields_test

import "strings"

var sum = strings.Repeat("a", 64)

// samples replace the values that a field's schema suggests, where those would be refused or mean nothing.
var samples = map[string][]any{
	"IPPool spec.subnets[].cidr":                                              {"198.51.100.0/24"},
	"IPPool spec.subnets[].gateway":                                           {"192.0.2.9"},
	"IPPool spec.subnets[].ranges":                                            {[]any{"192.0.2.9"}},
	"IPPool spec.subnets[].exclude":                                           {[]any{"192.0.2.2"}},
	"VMNetworkAttachment spec.ipAllocation.dhcpConfig.clientID":               {"duid"},
	"VMNetworkAttachment spec.ipAllocation.dhcpConfig.options":                {map[string]any{"ntp-server": "192.0.2.9"}},
	"VMNetworkAttachment spec.ipAllocation.dnsConfig.servers":                 {[]any{"192.0.2.9"}},
	"VMNetworkAttachment spec.ipAllocation.poolConfig.preferredIP":            {"192.0.2.9"},
	"VMNetworkAttachment spec.ipAllocation.staticConfig.address":              {"192.0.2.9/24"},
	"VMNetworkAttachment spec.ipAllocation.staticConfig.gateway":              {"192.0.2.9"},
	"VMNetworkAttachment spec.ipAllocation.staticConfig.routes[].destination": {"203.0.113.0/24"},
	"VMNetworkAttachment spec.ipAllocation.staticConfig.routes[].gateway":     {"192.0.2.9"},
	"VMNetworkAttachment spec.network.libvirt.bridge.delay":                   {9},
	"VMNetworkAttachment spec.network.subnets":                                {[]any{"198.51.100.0/24"}},
	"VMNetworkAttachment spec.security.firewall.rules[].destinationCIDR":      {"192.0.2.9"},
	"VMNetworkAttachment spec.security.firewall.rules[].sourceCIDR":           {"192.0.2.9"},
	"VMNetworkAttachment spec.security.isolation.allowedNetworks":             {[]any{"203.0.113.0/24"}},
	"VMNetworkAttachment spec.security.isolation.deniedNetworks":              {[]any{"203.0.113.0/24"}},
	"VirtualMachine spec.networks[].dns":                                      {"192.0.2.9"},
	"VirtualMachine spec.networks[].gateway":                                  {"192.0.2.9"},
	"VirtualMachine spec.networks[].prefix":                                   {25},
	"VMClass spec.extraConfig":                                                {map[string]any{"qemu.cpuModel": "EPYC"}},
	"VMImage spec.source.catalog":                                             {"debian:13"},
	"VMImage spec.source.http.checksum":                                       {sum},
	"VMImage spec.source.http.url":                                            {"https://example.test/other"},
	"VMImage spec.source.libvirt.checksum":                                    {sum},
	"VMImage spec.source.upload.checksum":                                     {strings.Repeat("b", 64)},
	"VMNetworkAttachment spec.network.proxmox.bridge":                         {"vmbr0"},
	"VirtualMachine spec.bootOrder":                                           {[]any{"Network"}},
	"VirtualMachine spec.metaData.cloudInit.inline":                           {"key: value"},
	"VirtualMachine spec.resources.gpu.type":                                  {"one"},
	"VirtualMachine spec.userData.ignition.inline":                            {`{"ignition": {"version": "3.4.0"}}`},
}

// contexts are parts of a spec without which a field, and all below it, has nothing to act on.
var contexts = map[string]string{
	"VMNetworkAttachment spec.ipAllocation.poolConfig":          "ipAllocation: {type: Pool, poolConfig: {poolRef: {name: p}}}",
	"VMNetworkAttachment spec.ipAllocation.staticConfig":        "ipAllocation: {type: Static, staticConfig: {address: 192.0.2.5/24, routes: [{destination: 10.0.0.0/8, gateway: 192.0.2.1}]}}",
	"VMNetworkAttachment spec.network.libvirt.bridge.delay":     "network: {type: nat, libvirt: {bridge: {name: b, stp: true}}}",
	"VMNetworkAttachment spec.network.libvirt.driver":           "network: {type: host-only}",
	"VMNetworkAttachment spec.network.proxmox":                  "network: {}",
	"VMNetworkAttachment spec.network.vsphere":                  "network: {}",
	"VMNetworkAttachment spec.network.uplink":                   "network: {type: external, uplink: eth0}",
	"VMNetworkAttachment spec.network.vlan":                     "network: {type: external, uplink: eth0}",
	"VMNetworkAttachment spec.security.encryption.keyRef":       "security: {encryption: {enabled: true}}",
	"VMNetworkAttachment spec.security.encryption.protocol":     "security: {encryption: {enabled: true}}",
	"VMNetworkAttachment spec.security.firewall.defaultPolicy":  "security: {firewall: {enabled: true}}",
	"VMNetworkAttachment spec.security.firewall.rules":          "security: {firewall: {enabled: true, rules: [{name: a, action: DROP, direction: in}, {name: b, action: REJECT, direction: in, priority: 9}]}}",
	"VirtualMachine spec.networks[].gateway":                    "networks: [{name: a, ipAddress: 192.0.2.5}]",
	"VirtualMachine spec.networks[].prefix":                     "networks: [{name: a, ipAddress: 192.0.2.5}]",
	"VMClass spec.securityProfile.tpmVersion":                   "securityProfile: {tpmEnabled: true}",
	"VMClass spec.securityProfile.encryptionPolicy.keyProvider": "securityProfile: {encryptionPolicy: {enabled: true}}",
	"VMImage spec.prepare.optimization.removeUnusedSpace":       "prepare: {storage: {libvirt: {preallocation: full}}}",
	"VMImage spec.prepare.validateChecksum":                     "source: {libvirt: {path: /base, checksum: " + sum + "}}",
	"VMImage spec.source.http.checksumType":                     "source: {http: {url: 'https://example.test/base', checksum: " + sum[:32] + "}}",
	"VMImage spec.source.libvirt.checksumType":                  "source: {libvirt: {path: /base, checksum: " + sum[:32] + "}}",
	"VMImage spec.source.upload":                                "source: {upload: {checksum: " + sum + "}}",
	"VirtualMachine spec.resources.gpu":                         "resources: {gpu: {count: 1, type: virtio}}",
}
