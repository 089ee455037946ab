package machine_test

import (
	"testing"

	"sigs.k8s.io/yaml"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func cloneOf(t *testing.T, spec string) *api.VMClone {
	clone := &api.VMClone{}
	clone.Namespace, clone.Spec.Target.Name = "ns", "copy"
	check.OK(t, yaml.UnmarshalStrict([]byte(spec), &clone.Spec))
	return clone
}

func targetOf(t *testing.T, spec string) (api.VirtualMachineSpec, error) {
	source := inputs(t, "web", `{classRef: {name: c}, imageRef: {name: i}, tags: [a], disks: [{name: data, sizeGiB: 2}], placement: {folder: f},
  networks: [{name: lan, networkRef: {name: lan}, ipAddress: 192.0.2.5, macAddress: "52:54:00:00:00:01"}], userData: {cloudInit: {inline: x}}}`).VM
	vm, refusals := machine.CloneTarget(cloneOf(t, spec), machine.CloneSource{Shape: machine.Shape(source)})
	return vm.Spec, refusals.Err()
}

func TestATargetIsItsSourceWithTheClonesChanges(t *testing.T) {
	const plain = "classRef: {name: c}, tags: [a], disks: [{name: data, sizeGiB: 2}], placement: {folder: f}, networks: [{name: lan, networkRef: {name: lan}}]"
	for clone, changes := range map[string]string{
		"{}":                         "{}",
		"target: {namespace: other}": "{classRef: {name: c, namespace: ns}, networks: [{name: lan, networkRef: {name: lan, namespace: ns}}]}",
		"target: {classRef: {name: big}, disks: [{name: more, sizeGiB: 1}, {name: data, sizeGiB: 5}]}": "{classRef: {name: big}, disks: [{name: data, sizeGiB: 5}, {name: more, sizeGiB: 1}]}",
		"options: {storage: {preferThinProvisioning: false, storageClass: fast, datastore: d}}": `{bootDisk: {type: thick, storageClass: fast}, placement: {folder: f, datastore: d},
  disks: [{name: data, sizeGiB: 2, type: thick, storageClass: fast}]}`,
		`customization: {domain: Corp.Test., tags: [a, b], networks: [{name: lan, ipAddress: 192.0.2.6, subnetMask: 255.255.254.0, dns: [192.0.2.1, 192.0.2.2]}]}`: `{tags: [a, b],
  metaData: {cloudInit: {inline: "local-hostname: \"copy.corp.test\"\n"}},
  networks: [{name: lan, networkRef: {name: lan}, ipAddress: 192.0.2.6, prefix: 23, dns: "192.0.2.1,192.0.2.2"}]}`,
	} {
		want := inputs(t, "copy", "{"+plain+"}").VM.Spec
		check.OK(t, yaml.UnmarshalStrict([]byte(changes), &want))
		check.Equal(t, check.Must(targetOf(t, clone))(t), want)
	}
	for clone, says := range map[string]string{
		"target: {annotations: {drover.dev/id: x}}":                                  "spec.target.annotations",
		"customization: {domain: 'a b'}":                                             "not a name in DNS",
		"customization: {networks: [{name: wan}]}":                                   "lan",
		"customization: {networks: [{name: lan, subnetMask: 255.0.255.0}]}":          "not a subnet mask",
		"customization: {networks: [{name: lan, dhcp: true, ipAddress: 192.0.2.6}]}": "not both",
	} {
		check.Fails(t, check.Err(targetOf(t, clone)), says)
	}
}

func TestOnlyADepartureFromTheDefaultsIsAWishForCopying(t *testing.T) {
	for options, want := range map[string]*driverv1.Copying{
		"performance: {concurrentDisks: 2, priority: Normal}": {},
		"parallel: true": {Disks: 2},
		"performance: {concurrentDisks: 4, maxIOPS: 100}":                {Disks: 4},
		"performance: {ioThrottling: true, maxIOPS: 100, priority: Low}": {Iops: 100, Priority: "low"},
		"storage: {enableCompression: true}":                             {Compress: true},
	} {
		spec, refusals := machine.CloneOptions(cloneOf(t, "options: {"+options+"}"), nil)
		check.OK(t, refusals.Err())
		check.Equal(t, spec.GetCopying(), want)
	}
	for spec, says := range map[string]string{
		"options: {performance: {ioThrottling: true}}":                                         "needs maxIOPS",
		"{options: {type: InstantClone}, customization: {userData: {cloudInit: {inline: x}}}}": "does not boot",
		"customization: {hostname: sixteen-letters1, sysprep: {enabled: true}}":                "15 characters",
		"customization: {sysprep: {enabled: true, customCommands: [a]}}":                       "needs adminPassword",
		"customization: {sysprep: {enabled: true, adminPassword: {secretRef: {name: s}}}}":     "not text in UTF-8",
	} {
		_, refusals := machine.CloneOptions(cloneOf(t, spec), map[string]map[string][]byte{"s": {"password": {0xff, 0xfe, 'a', 0}}})
		check.Fails(t, refusals.Err(), says)
	}
}
