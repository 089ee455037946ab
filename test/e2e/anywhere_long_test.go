//go:build long

package e2e_test

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/lab/libvirtd"
	"github.com/drover-vm/drover/test/testenv"
)

func TestLongOneManifestIsReadyOnAllFiveDrivers(t *testing.T) {
	kvm, s := libvirtd.Start(t), testenv.Up(t)
	v, pve := s.AddVCenter(), s.AddProxmox()
	_, virt := s.AddKubeVirt()
	s.Do("provider", "add", "kvm", "--endpoint", kvm.URI())
	example := string(check.Must(os.ReadFile(host.Repo("examples", "anywhere.yaml")))(t))
	for _, provider := range []string{"local", "kvm", "vcenter", "pve", "virt"} {
		s.Feed(example+"  providerRef: {name: "+provider+"}\n", "apply", "--wait", "-f", "-")
		vm := s.Await("anywhere", "its address", func(vm *api.VirtualMachine) bool { return hasReason("Ready")(vm) && len(vm.Status.IPs) > 0 })
		check.Equal(t, vm.Status.HostedBy, "default/"+provider)
		switch provider {
		case "local", "kvm":
			check.Eventually(t, "the greeting", func() (bool, any) {
				out, said, _ := s.Try("", "exec", "anywhere", "--", "cat", "/root/greeting")
				return out == "Hello from anywhere.\n", said
			})
		case "pve":
			seeds := pve.Volumes()
			maps.DeleteFunc(seeds, func(name string, _ []byte) bool { return !strings.Contains(name, "-seed-") })
			check.Equal(t, len(seeds), 1)
			check.That(t, bytes.Contains(slices.Collect(maps.Values(seeds))[0], []byte("Hello from")), "the seed lacks the user data")
		case "virt":
			spec := virt.VM(vm.Status.ID).Spec.Template.Spec
			check.Equal(t, []any{spec.NodeSelector[corev1.LabelHostname], spec.Volumes[2].Secret.VolumeLabel}, []any{"", "cidata"})
		}
		s.Do("snapshot", "create", "anywhere", "s")
		s.Do("clone", "anywhere", "copy")
		s.Do("snapshot", "restore", "anywhere", "s")
		s.Do("delete", "anywhere", "copy")
	}
	check.Equal(t, slices.Concat(kvm.Leftovers(), v.Operator(t).Leftovers(), pve.Leftovers(), virt.Leftovers()), nil)
	s.AssertEmpty()
}

func TestLongProxmoxAndKubeVirtTakePartInAdoptionAndPlacement(t *testing.T) {
	s := testenv.Up(t)
	pve := s.AddProxmox()
	_, virt := s.AddKubeVirt()
	old, older := pve.Create("old"), virt.Create("older")
	pve.Edit(old, "net0", "e1000=BC:24:11:00:00:01,bridge=vmbr1,tag=7")
	before := []string{pve.Hardware(old), virt.Hardware(older)}
	s.Do("adopt", "pve")
	s.Do("adopt", "virt")
	s.Await("old", "its adoption", hasReason("Ready"))
	s.Await("older", "its adoption", hasReason("Ready"))
	check.Equal(t, []string{pve.Hardware(old), virt.Hardware(older)}, before)

	for name, hard := range map[string]string{"on-pve": "hosts: [pve3]", "on-virt": "zones: [zone-2]"} {
		s.Feed(testenv.Object("VMPlacementPolicy", name, "hard: {"+hard+"}")+testenv.Manifest(name, "placementRef: {name: "+name+"}"), "apply", "--wait", "-f", "-")
	}
	check.Equal(t, pve.Settings(s.Await("on-pve", "its host", hasReason("Ready")).Status.ID)["node"], "pve3")
	check.Equal(t, s.Await("on-virt", "its host", hasReason("Ready")).Status.Placement.Host, "node-2")
}

func TestLongInstancetypesFromTheCommandLine(t *testing.T) {
	s := testenv.Up(t)
	s.Apply("{apiVersion: instancetype.kubevirt.io/v1beta1, kind: VirtualMachineClusterInstancetype, metadata: {name: u1.pico}, spec: {cpu: {guest: 1, maxSockets: 3, model: Nehalem}, memory: {guest: 256Mi}}}")
	check.Contains(t, s.Refuse("launch", "web", "--instancetype", "absent"), `no instance type "absent"`)
	s.Do("launch", "web", "--instancetype", "u1.pico")
	check.Contains(t, s.Do("exec", "web", "--", "cat", "/sys/devices/system/cpu/possible", "/proc/cpuinfo"), "0-2\n", "Nehalem")

	assertAStartLeaves(s, "virtualmachineclusterinstancetypes.instancetype.kubevirt.io", `{"app.kubernetes.io/managed-by": "virt-operator"}`)
	s.Do("delete", "web")
}

func TestLongAConvertedMachineDeploymentIsAccepted(t *testing.T) {
	s := testenv.Up(t)
	pool := s.Feed("---\n"+`{apiVersion: cluster.k8s.io/v1alpha1, kind: MachineDeployment, metadata: {name: workers}, spec: {replicas: 0, selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}},
  spec: {providerSpec: {value: {cloudProvider: kubevirt, cloudProviderSpec: {auth: {kubeconfig: e30=}, virtualMachine: {template: {cpus: "2", memory: 2048M, primaryDisk: {osImage: golden, size: 10Gi}}}}}}}}}}`+"\n",
		"convert", "-f", "-")
	check.Equal(t, s.Feed(pool, "apply", "-f", "-"), "secret/workers-kubeconfig created\nprovider/workers created\nvmimage/workers created\nvmset/workers created\n")
}
