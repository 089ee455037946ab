//go:build long

package e2e_test

import (
	"strings"
	"testing"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

func TestPacketsObeyTheKernel(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	s := newSite(t)
	s.up()
	s.obey(", libvirt: {bridge: {name: lab0}}", ", libvirt: {bridge: {name: back0}}")
}

func TestAGuestJoinsTheKernelsOtherNetworks(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	s := newSite(t)
	s.up()
	check.Contains(t, s.Refuse("network", "create", "x", "--type", "bridged", "--bridge", "br0"), "spec.network.libvirt.bridge.name: the host has no bridge br0")
	check.Contains(t, s.Refuse("network", "create", "x", "--subnet", "10.0.0.0/33"), "spec.network.subnets[0]", "not a CIDR")
	check.Contains(t, s.Do("network", "create", "only", "--type", "host-only", "--subnet", "10.7.0.0/24"), "only is ready 10.7.0.0/24")

	// The VM waits for a bridge that comes later.
	s.Apply(networkManifest("lan", `network: {libvirt: {bridge: {name: br0}, driver: {queues: 2, txMode: timer}}},
			ipAllocation: {type: Static, staticConfig: {address: 203.0.113.5/24, routes: [{destination: 192.0.2.0/24, gateway: 203.0.113.1, metric: 7}]}}`) +
		networkManifest("wan", "network: {type: external, uplink: up0}, ipAllocation: {type: Pool, poolConfig: {poolRef: {name: wan}}}") +
		networkManifest("old", "network: {type: isolated, libvirt: {model: rtl8139}}, ipAllocation: {type: None}") +
		"---\n{apiVersion: drover.dev/v1alpha1, kind: IPPool, metadata: {name: wan}, spec: {subnets: [{cidr: 198.51.100.0/24, ranges: [198.51.100.64/26]}]}}\n" +
		testenv.Manifest("web", `networks: [{name: a, networkRef: {name: lan}, macAddress: '52:54:00:00:00:01'}, {name: b, networkRef: {name: wan}},
			{name: c, networkRef: {name: only}}, {name: d, networkRef: {name: old}}], resources: {cpu: 2}, `+serve))
	s.Await("web", "its refusal", func(vm *api.VirtualMachine) bool { return strings.Contains(vm.Status.Message, "has no bridge br0") })
	host.Sh(t, "ip link add br0 up type bridge; ip addr add 203.0.113.1/24 dev br0")
	s.Await("web", "its start", func(vm *api.VirtualMachine) bool { return vm.Status.PowerState == api.PowerStateOn })
	s.await("web", "ask 203.0.113.1 8080; ask "+outside+" 80; ask 10.7.0.1 8080", "203.0.113.5 198.51.100.64 10.7.0.2")
	check.Equal(t, s.in("web", "ip route | grep 192.0.2; ls -d /sys/class/net/eth0/queues/rx* | wc -l; grep -l 0x8139 /sys/bus/pci/devices/*/device | wc -l"),
		"192.0.2.0/24 via 203.0.113.1 dev eth0 metric 7 2 1")
	check.Equal(t, s.in("web", "ip route add "+outside+" via 10.7.0.1; ask "+outside+" 80"), "no")

	s.Apply(networkManifest("lan2", "network: {libvirt: {bridge: {name: br0}}}") +
		testenv.Manifest("twin", "networks: [{name: a, networkRef: {name: lan2}, macAddress: '52:54:00:00:00:01'}]"))
	s.Await("twin", "its refusal", func(vm *api.VirtualMachine) bool {
		return strings.Contains(vm.Status.Message, "another VM on the same network has the MAC 52:54:00:00:00:01")
	})
	s.Do("delete", "web", "twin")
	s.assertClean("lo up0 br0")
}
