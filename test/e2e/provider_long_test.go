//go:build long

package e2e_test

import (
	"fmt"
	"slices"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/lab/libvirtd"
	"github.com/drover-vm/drover/test/testenv"
)

func TestLongOneManifestRunsOnEveryHypervisor(t *testing.T) {
	kvm, s := libvirtd.Start(t), testenv.Up(t)
	v := s.AddVCenter()
	s.Do("provider", "add", "kvm", "--endpoint", kvm.URI())
	const spec = `providerRef: {name: %s}, resources: {cpu: %d}, disks: [{name: data, sizeGiB: 1}], tags: ["a<b&c%%d/e"],
		userData: {cloudInit: {inline: "#!/bin/sh\necho once >>/told\n"}}`
	providers := []string{"local", "kvm", "vcenter"}
	apply := func(cpus int) {
		for _, name := range providers {
			s.Feed(testenv.Manifest(name, fmt.Sprintf(spec, name, cpus)), "apply", "--wait", "-f", "-")
		}
	}
	apply(1)
	for _, name := range providers {
		s.Await(name, "its guest", func(vm *api.VirtualMachine) bool { return len(vm.Status.IPs) > 0 })
	}
	apply(2)
	s.Kill()
	s.Up()
	s.Do(append([]string{"restart"}, providers...)...)
	for _, name := range providers {
		s.Await(name, "its new size", func(vm *api.VirtualMachine) bool {
			return *vm.Status.CurrentResources.CPU == 2 && len(vm.Status.IPs) > 0
		})
	}
	for _, name := range providers[:2] {
		check.Equal(t, s.Do("exec", name, "--", "sh", "-c", "cat /told; hostname; nproc; cat /sys/block/vdb/size"), "once\n"+name+"\n2\n2097152\n")
	}
	check.Contains(t, s.Do("logs", "kvm"), "tiny")
	var class api.VMClass
	check.OK(t, s.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "tiny"}, &class))
	check.Equal(t, class.Status.SupportedProviders, []string{"kvm", "local", "vcenter"})

	// A Provider writes its traffic with any other change.
	s.Feed(testenv.Manifest("counted", "providerRef: {name: kvm}, powerState: Off"), "apply", "--wait", "-f", "-")
	traffic := awaitProvider(s, "kvm", "its traffic", func(p api.ProviderStatus) bool {
		return p.ResourceUsage != nil && p.ResourceUsage.Network != nil && p.ResourceUsage.Network.PacketsSent > 0
	}).ResourceUsage.Network
	check.That(t, traffic.BytesSent > traffic.PacketsSent && traffic.BytesReceived > traffic.PacketsReceived && traffic.PacketsReceived > 0, "the traffic is %+v", traffic)

	s.Do(append([]string{"delete", "counted"}, providers...)...)
	s.AssertEmpty()
	check.Equal(t, slices.Concat(kvm.Leftovers(), v.Operator(t).Leftovers()), nil)
}
